//! What instructions do, one file per family. Each turns a parsed instruction into an [`Action`].

mod atomic;
mod barrier;
mod convert;
mod cp_async;
mod descriptor;
mod float;
mod integer;
mod launch_control;
mod load_store;
mod mbarrier;
mod mma;
mod multicast;
mod print;
mod real;
mod shuffle;
mod tcgen05;
mod tensor_core;
mod tma;
mod wgmma;

pub(crate) use barrier::{Barriers, ClusterBarrier};
pub(crate) use cp_async::Copies;
pub(crate) use mbarrier::Mbarriers;
pub(crate) use multicast::watch_multicast;
pub(crate) use tcgen05::{COLUMNS, Patch, STRIPS, TensorCore};
pub(crate) use tma::Stores;
use warploom_ptx::{Arith, BoolOp, Control, Instr, Matrix, Memory, Ty};
pub(crate) use wgmma::{PendingWgmma, WgmmaTally};

use crate::FaultKind;
use crate::cluster::Block;
use crate::decode::{Decoded, Decoder, unsupported};
use crate::lanes::{Slot, first, map};
use crate::program::Action;
use crate::warp::{Step, fault};

pub(crate) fn decode(dec: &mut Decoder, instr: &Instr) -> Decoded<Action> {
    match instr {
        Instr::Arith(instr) => arith(dec, instr),
        Instr::Convert(instr) => convert::decode(dec, instr),
        Instr::Memory(instr) => memory(dec, instr),
        Instr::Barrier(instr) => barrier::decode(dec, instr),
        Instr::Mbarrier(instr) => mbarrier::decode(dec, instr),
        Instr::Warp(instr) => shuffle::decode(dec, instr),
        Instr::Tma(instr) => tma::decode(dec, instr),
        Instr::Matrix(instr) => matrix(dec, instr),
        Instr::Tcgen05(instr) => tcgen05::decode(dec, instr),
        Instr::LaunchControl(instr) => launch_control::decode(dec, instr),
        Instr::Control(instr) => control(dec, instr),
    }
}

/// Checks what a block leaves behind when its last warp exits, and lets its stores land.
pub(crate) fn retire(blocks: &mut [Block], rank: usize) -> Step {
    mbarrier::check_nothing_inbound(blocks, rank)?;
    tcgen05::retire(blocks, rank)?;
    let block = &mut blocks[rank];
    wgmma::check_warpgroups(block)?;
    tma::check_stores_have_read(block)?;
    drain(block);
    Ok(())
}

/// Finishes a block's outstanding copies to and from global memory. Returns whether there were any.
pub(crate) fn drain(block: &mut Block) -> bool {
    tma::drain(block) | cp_async::drain(block)
}

fn nothing() -> Action {
    Action::compute(|_, _| {})
}

fn arith(dec: &mut Decoder, instr: &Arith) -> Decoded<Action> {
    match *instr {
        Arith::Unary { op, ty, mods, d, a } if ty.is_float() => float::unary(dec, op, ty, mods, d, a),
        Arith::Unary { op, ty, d, a, .. } => integer::unary(dec, op, ty, d, a),
        Arith::Binary { op, ty, mods, d, a, b } if ty.is_float() => float::binary(dec, op, ty, mods, d, [a, b]),
        Arith::Binary { op, ty, mods, d, a, b } => integer::binary(dec, op, ty, mods, d, [a, b]),
        Arith::Ternary { op, ty, mods, d, a, b, c } if ty.is_float() => float::ternary(dec, op, ty, mods, d, [a, b, c]),
        Arith::Ternary { op, ty, mods, d, a, b, c } => integer::ternary(dec, op, ty, mods, d, [a, b, c]),
        Arith::Bfi { ty, d, insert, base, pos, len } => integer::bfi(dec, ty, d, [insert, base, pos, len]),
        Arith::Lop3 { d, a, b, c, table } => integer::lop3(dec, d, [a, b, c], table),
        Arith::Setp { cmp, ty, ftz, d, a, b, combine } => {
            let d = dec.result(d, Ty::Pred)?;
            // The predicate to combine with may be `d` itself, so the comparison must not land there first.
            let holds = if combine.is_some() { Slot::SCRATCH_PRED } else { d };
            let slots = [holds, dec.source(a, ty)?, dec.source(b, ty)?, Slot::ZERO];
            let compare =
                if ty.is_float() { float::setp(cmp, ty, ftz, slots)? } else { integer::setp(cmp, ty, slots)? };
            match (combine, compare) {
                (Some((op, p)), Action::Compute(compare)) => {
                    let p = dec.guard(p)?;
                    Ok(Action::compute(move |regs, lanes| {
                        compare(regs, lanes);
                        let combined = match op {
                            BoolOp::And => regs.pred(holds) & p.lanes(regs),
                            BoolOp::Or => regs.pred(holds) | p.lanes(regs),
                            BoolOp::Xor => regs.pred(holds) ^ p.lanes(regs),
                        };
                        regs.set_pred(d, combined, lanes);
                    }))
                }
                (_, compare) => Ok(compare),
            }
        }
        Arith::Selp { ty: Ty::Pred, .. } => unsupported(),
        Arith::Selp { ty, d, a, b, p } => {
            let slots = [dec.result(d, ty)?, dec.source(a, ty)?, dec.source(b, ty)?, dec.source(p, Ty::Pred)?];
            Ok(match ty.bits() {
                64 => map(slots, |a: u64, b: u64, p: bool| if p { a } else { b }),
                _ => map(slots, |a: u32, b: u32, p: bool| if p { a } else { b }),
            })
        }
    }
}

fn memory(dec: &mut Decoder, instr: &Memory) -> Decoded<Action> {
    match instr {
        Memory::Load { access, ty, d, addr } => load_store::load(dec, access, *ty, d, *addr),
        Memory::Store { access, ty, addr, values } => load_store::store(dec, access, *ty, *addr, values),
        Memory::Atomic { op, access, ty, d, addr, compare, values } => {
            atomic::decode(dec, atomic::Combine::new(*op, *ty)?, access, d, *addr, *compare, values)
        }
        Memory::StoreAsync { ty, addr, values, mbar } => load_store::store_async(dec, *ty, *addr, values, *mbar),
        Memory::CpAsync { dst, src, bytes, src_bytes, .. } => cp_async::copy(dec, *dst, *src, *bytes, *src_bytes),
        Memory::CpAsyncCommit => Ok(cp_async::commit()),
        Memory::CpAsyncWait { pending } => Ok(cp_async::wait(Some(*pending))),
        Memory::CpAsyncWaitAll => Ok(cp_async::wait(None)),
        Memory::CpAsyncArrive { noinc, mbar } => cp_async::arrive(dec, *noinc, *mbar),
        // There are no caches to steer.
        Memory::CreatePolicy { .. } | Memory::Prefetch { .. } => Ok(nothing()),
    }
}

fn matrix(dec: &mut Decoder, instr: &Matrix) -> Decoded<Action> {
    match instr {
        Matrix::Ldmatrix { trans, d, addr } => mma::ldmatrix(dec, *trans, d, *addr),
        Matrix::Stmatrix { trans, addr, values } => mma::stmatrix(dec, *trans, *addr, values),
        Matrix::Mma(instr) => mma::decode(dec, instr),
        Matrix::Wgmma(instr) => wgmma::decode(dec, instr),
        Matrix::WgmmaFence => Ok(wgmma::fence()),
        Matrix::WgmmaCommit => Ok(wgmma::commit()),
        Matrix::WgmmaWait { pending } => Ok(wgmma::wait(*pending)),
    }
}

fn control(dec: &mut Decoder, instr: &Control) -> Decoded<Action> {
    Ok(match *instr {
        Control::Bra { target, .. } => Action::Branch(dec.label(target)),
        Control::Ret | Control::Exit => Action::Exit,
        Control::Vprintf { d, format, args } => print::decode(dec, d, format, args)?,
        Control::Trap => Action::effect(|_, _| fault(FaultKind::Trap, "the kernel executed `trap`")),
        Control::Nanosleep { ns } => {
            let ns = dec.source(ns, Ty::U32)?;
            Action::effect(move |cx, lanes| {
                // The ISA caps a sleep at a millisecond.
                cx.device.nanoseconds += u64::from(cx.warp.regs.row(ns)[first(lanes)].min(1_000_000));
                Ok(())
            })
        }
        Control::Setmaxnreg { increase, count } => barrier::setmaxnreg(increase, count)?,
        // The launch before this one has finished, and the next starts when this one returns.
        Control::GriddepWait | Control::GriddepLaunchDependents | Control::Pmevent { .. } => nothing(),
    })
}
