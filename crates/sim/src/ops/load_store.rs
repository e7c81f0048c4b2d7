//! Loads and stores.

use std::sync::atomic::{Ordering, fence};

use warploom_ptx::{Access, Address, Operand, Reg, RegClass, Space, Ty};

use super::integer::Int;
use super::mbarrier::{self, Delivery};
use crate::Wait;
use crate::check::Strength;
use crate::decode::{Decoded, Decoder, unsupported};
use crate::lanes::{Mask, Registers, Slot, build, each, vectorized};
use crate::memory::{Intent, check_alignment, spoil};
use crate::program::Action;

/// The size of a whole vector, which is also its alignment.
pub(super) fn vector_bytes(ty: Ty, len: usize) -> Decoded<u64> {
    let bytes = u64::from(ty.bytes()) * len as u64;
    if ty == Ty::Pred || !bytes.is_power_of_two() || bytes > 32 { unsupported() } else { Ok(bytes) }
}

/// # Safety
///
/// `pointer` must be valid for reads of `bytes`, which is 1, 2, 4 or 8.
#[inline(always)]
pub(super) unsafe fn read(pointer: *const u8, bytes: usize) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        match bytes {
            1 => pointer.read().into(),
            2 => u16::from_le_bytes(pointer.cast::<[u8; 2]>().read()).into(),
            4 => u32::from_le_bytes(pointer.cast::<[u8; 4]>().read()).into(),
            _ => u64::from_le_bytes(pointer.cast::<[u8; 8]>().read()),
        }
    }
}

/// # Safety
///
/// `pointer` must be valid for writes of `bytes`, which is 1, 2, 4 or 8.
#[inline(always)]
pub(super) unsafe fn write(pointer: *mut u8, bytes: usize, value: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        match bytes {
            1 => pointer.write(value as u8),
            2 => pointer.cast::<[u8; 2]>().write((value as u16).to_le_bytes()),
            4 => pointer.cast::<[u8; 4]>().write((value as u32).to_le_bytes()),
            _ => pointer.cast::<[u8; 8]>().write(value.to_le_bytes()),
        }
    }
}

pub(super) fn load(dec: &mut Decoder, access: &Access, ty: Ty, d: &[Reg], addr: Address) -> Decoded<Action> {
    let (size, at, space, strength) =
        (vector_bytes(ty, d.len())?, dec.pointer(addr)?, access.space, Strength::of(access));
    let words = ty.bits() == 32 && d.iter().all(|reg| reg.class() == RegClass::B32);
    let d = d.iter().map(|&reg| dec.extended_result(reg, ty)).collect::<Decoded<Vec<_>>>()?;
    let (int, bytes) = (Int::new(ty), ty.bytes() as usize);
    Ok(Action::effect(move |cx, lanes| {
        vectorized(
            #[inline(always)]
            || {
                let pointers = cx.access(space, at, size, Intent::Read, lanes)?;
                if let Some(check) = &mut cx.check {
                    check.load(strength, &at.generic(&cx.warp.regs, space), size, lanes)?;
                }
                for (index, &d) in d.iter().enumerate() {
                    // SAFETY: `access` checked the whole vector, for every pointer that it returned.
                    let element = |lane: usize, bytes| unsafe { read(pointers[lane].add(index * bytes), bytes) };
                    if words {
                        cx.warp.regs.write(d, build(|lane| element(lane, 4) as u32), lanes);
                    } else {
                        cx.warp.regs.write(d, build(|lane| int.extend(element(lane, bytes))), lanes);
                    }
                }
                if strength.is_some() {
                    fence(Ordering::Acquire);
                    cx.poll(Wait::Memory);
                }
                Ok(())
            },
        )
    }))
}

pub(super) fn store(dec: &mut Decoder, access: &Access, ty: Ty, addr: Address, values: &[Operand]) -> Decoded<Action> {
    let (size, at, space) = (vector_bytes(ty, values.len())?, dec.pointer(addr)?, access.space);
    let (values, bytes, strength) = (dec.sources(values, ty)?, ty.bytes() as usize, Strength::of(access));
    let may_be_global = matches!(space, Space::Global | Space::Generic);
    if space == Space::Const {
        return unsupported();
    }
    Ok(Action::effect(move |cx, lanes| {
        if strength.is_some() && !may_be_global {
            cx.delay_flag()?;
        }
        vectorized(
            #[inline(always)]
            || {
                let pointers = cx.access(space, at, size, Intent::Write, lanes)?;
                if strength.is_some() {
                    fence(Ordering::Release);
                }
                cx.device.progress += u64::from(may_be_global);
                let regs = &cx.warp.regs;
                let Some(check) = &mut cx.check else {
                    // SAFETY: `access` checked the whole vector.
                    unsafe { scatter(regs, &values, bytes, &pointers, lanes) };
                    return Ok(());
                };
                let addresses = at.generic(regs, space);
                let mut visit = check.store(strength, &addresses, lanes);
                let plain = if may_be_global { visit.plain_stores(&addresses, size, lanes) } else { 0 };
                // SAFETY: as above.
                unsafe { scatter(regs, &values, bytes, &pointers, plain) };
                for lane in each(lanes & !plain) {
                    let data = vector(regs, &values, bytes, lane);
                    // SAFETY: as above.
                    unsafe { visit.store(addresses[lane], 1 << lane, pointers[lane], &data[..size as usize]) }?;
                }
                Ok(())
            },
        )
    }))
}

/// # Safety
///
/// Each of the lanes' pointers must be valid for writes of all the values, of `bytes` each.
#[inline(always)]
unsafe fn scatter(regs: &Registers, values: &[Slot], bytes: usize, pointers: &[*mut u8; 32], lanes: Mask) {
    for (index, &value) in values.iter().enumerate() {
        let values = regs.read::<u64>(value);
        // SAFETY: the caller's promise.
        let put = |lane: usize, bytes| unsafe { write(pointers[lane].add(index * bytes), bytes, values[lane]) };
        match bytes {
            4 => each(lanes).for_each(|lane| put(lane, 4)),
            _ => each(lanes).for_each(|lane| put(lane, bytes)),
        }
    }
}

/// One lane's elements of `bytes` each, as they lie in memory, and then padding.
#[inline(always)]
fn vector(regs: &Registers, values: &[Slot], bytes: usize, lane: usize) -> [u8; 40] {
    let mut data = [0; 40];
    for (index, &value) in values.iter().enumerate() {
        data[index * bytes..][..8].copy_from_slice(&regs.get(value, lane).to_le_bytes());
    }
    data
}

pub(super) fn store_async(
    dec: &mut Decoder,
    ty: Ty,
    addr: Address,
    values: &[Operand],
    mbar: Address,
) -> Decoded<Action> {
    let (size, at, mbar) = (vector_bytes(ty, values.len())?, dec.pointer(addr)?, dec.pointer(mbar)?);
    let (values, bytes) = (dec.sources(values, ty)?, ty.bytes() as usize);
    Ok(Action::effect(move |cx, lanes| {
        cx.for_each_lane(lanes, |cx, lane| {
            let regs = &cx.warp.regs;
            let data = vector(regs, &values, bytes, lane)[..size as usize].to_vec();
            let (address, mbar) = (at.get(regs, lane), mbar.get(regs, lane));
            check_alignment(address, size, "the access")?;
            let (place, mbar) = mbarrier::destination(cx, address, mbar)?;
            spoil(cx.blocks[place.rank].shared.range(place.offset, size)?);
            mbarrier::send(cx, lane, mbar, Delivery::Bytes { offset: place.offset, data })
        })
    }))
}
