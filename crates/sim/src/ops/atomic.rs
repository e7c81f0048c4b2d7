//! Atomics, and the operations that they share with bulk reductions and `redux`.

use std::sync::{Mutex, MutexGuard, PoisonError};

use warploom_ptx::{Access, Address, AtomicOp, Mods, Operand, Reg, Ty};

use super::float::{Float, maximum, minimum};
use super::integer::Int;
use super::load_store::{read, vector_bytes, write};
use super::real::Real;
use crate::Wait;
use crate::check::Strength;
use crate::decode::{Decoded, Decoder, unsupported};
use crate::lanes::{Slot, each};
use crate::memory::Intent;
use crate::program::Action;

/// Makes an update atomic with respect to launches on other threads, whatever its width.
pub(super) fn lock() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An operation on a type for which it is defined.
#[derive(Clone, Copy)]
pub(super) struct Combine {
    op: AtomicOp,
    pub ty: Ty,
    float: Float,
}

impl Combine {
    pub fn new(op: AtomicOp, ty: Ty) -> Decoded<Combine> {
        let is_arithmetic = matches!(op, AtomicOp::Add | AtomicOp::Min | AtomicOp::Max);
        if ty.half().unwrap_or(ty).bits() < 16 || ty.is_float() && !is_arithmetic {
            return unsupported();
        }
        Ok(Combine { op, ty, float: Float::new(ty, Mods::NONE) })
    }

    pub fn apply(self, old: u64, value: u64, compare: u64) -> u64 {
        if self.ty.is_float() {
            let half = |at: u32| {
                let (old, value) = (self.float.read(old >> at), self.float.read(value >> at));
                let result = match self.op {
                    AtomicOp::Min => minimum(old, value, false).into(),
                    AtomicOp::Max => maximum(old, value, false).into(),
                    _ => Real::sum(old, value),
                };
                self.float.write(result) << at
            };
            return if self.ty.half().is_some() { half(0) | half(16) } else { half(0) };
        }
        let int = Int::new(self.ty);
        let (old, value) = (int.value(old), int.value(value));
        let result = match self.op {
            AtomicOp::Add => old + value,
            AtomicOp::Min => old.min(value),
            AtomicOp::Max => old.max(value),
            AtomicOp::Inc if old >= value => 0,
            AtomicOp::Inc => old + 1,
            AtomicOp::Dec if old == 0 || old > value => value,
            AtomicOp::Dec => old - 1,
            AtomicOp::And => old & value,
            AtomicOp::Or => old | value,
            AtomicOp::Xor => old ^ value,
            AtomicOp::Cas if old != int.value(compare) => old,
            AtomicOp::Cas | AtomicOp::Exch => value,
        };
        Int { signed: false, ..int }.extend(result as u64)
    }
}

pub(super) fn decode(
    dec: &mut Decoder,
    combine: Combine,
    access: &Access,
    d: &[Reg],
    addr: Address,
    compare: Option<Operand>,
    values: &[Operand],
) -> Decoded<Action> {
    let (ty, bytes, returns) = (combine.ty, combine.ty.bytes() as usize, !d.is_empty());
    let (size, at) = (vector_bytes(ty, values.len())?, dec.pointer(addr)?);
    let (values, compare) = (dec.sources(values, ty)?, dec.optional(compare, ty)?.unwrap_or(Slot::ZERO));
    let d = if returns { dec.results(d, ty)? } else { vec![Slot::DISCARD; values.len()] };
    let (space, strength) = (access.space, Strength::of_atomic(access));
    Ok(Action::effect(move |cx, lanes| {
        let pointers = cx.access(space, at, size, Intent::Write, lanes)?;
        if let Some(check) = &mut cx.check {
            check.atomic(strength, returns, &at.generic(&cx.warp.regs, space), size, lanes)?;
        }
        let _atomically = lock();
        for lane in each(lanes) {
            // A result may share its register with a later element's operand.
            let mut olds = [0; 16];
            for (index, (&value, old)) in values.iter().zip(&mut olds).enumerate() {
                let pointer = pointers[lane].wrapping_add(index * bytes);
                // SAFETY: `access` checked the whole vector for writing.
                *old = unsafe { read(pointer, bytes) };
                let new = combine.apply(*old, cx.warp.regs.get(value, lane), cx.warp.regs.get(compare, lane));
                if new != *old {
                    // SAFETY: as above.
                    unsafe { write(pointer, bytes, new) };
                    cx.device.progress += 1;
                } else if returns {
                    cx.poll(Wait::Memory);
                }
            }
            d.iter().zip(olds).for_each(|(&d, old)| cx.warp.regs.set(d, lane, old));
        }
        Ok(())
    }))
}
