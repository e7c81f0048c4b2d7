//! `cp.async`: each thread's small copies from global to shared memory.

use warploom_ptx::{Address, Operand, Space, Ty};

use super::mbarrier::{self, Delivery};
use crate::FaultKind;
use crate::check::Stream;
use crate::cluster::Block;
use crate::decode::{Decoded, Decoder};
use crate::groups::Groups;
use crate::lanes::{Mask, each};
use crate::memory::{Intent, check_alignment, spoil};
use crate::program::Action;
use crate::warp::{Context, fault};

/// The unfinished copies of one warp.
#[derive(Default)]
pub(crate) struct Copies {
    groups: Groups<PendingCopy>,
    issued: u64,
}

impl Copies {
    pub fn pending(&self) -> usize {
        self.groups.pending()
    }
}

struct PendingCopy {
    /// Counts the warp's `cp.async` instructions.
    number: u64,
    to: *mut u8,
    from: *const u8,
    bytes: u8,
    /// The rest is filled with zeros.
    bytes_read: u8,
}

impl PendingCopy {
    fn finish(self) {
        let (bytes, read) = (usize::from(self.bytes), usize::from(self.bytes_read));
        // SAFETY: both ranges were checked at issue, and the block that holds this copy also owns the destination.
        unsafe {
            self.to.write_bytes(0, bytes);
            if read > 0 {
                self.to.copy_from(self.from, read);
            }
        }
    }
}

fn copies<'a>(cx: &'a mut Context<'_>) -> &'a mut Copies {
    &mut cx.blocks[cx.warp.rank].warps[cx.warp.index].copies
}

pub(super) fn copy(
    dec: &mut Decoder,
    dst: Address,
    src: Address,
    bytes: u32,
    read: Option<Operand>,
) -> Decoded<Action> {
    if !matches!(bytes, 4 | 8 | 16) {
        return Err("the size must be 4, 8 or 16".into());
    }
    let (dst, src, read) = (dec.pointer(dst)?, dec.pointer(src)?, dec.source(read.unwrap_or(bytes.into()), Ty::U32)?);
    Ok(Action::effect(move |cx, lanes| {
        let read = *cx.warp.regs.row(read);
        let whole: Mask = each(lanes).filter(|&lane| read[lane] == bytes).fold(0, |mask, lane| mask | 1 << lane);
        let mut from = [std::ptr::null_mut(); 32];
        if whole != 0 {
            from = cx.access(Space::Global, src, bytes.into(), Intent::Read, whole)?;
        }
        cx.for_each_lane(lanes & !whole, |cx, lane| {
            let address = src.get(&cx.warp.regs, lane);
            if read[lane] > bytes {
                return fault(FaultKind::IllegalInstruction, format!("a copy of {bytes} bytes reads {}", read[lane]));
            } else if read[lane] > 0 {
                check_alignment(address, bytes.into(), "the access")?;
                from[lane] = cx.device.global(address, read[lane].into(), Intent::Read)?;
                cx.meter().into_iter().for_each(|meter| meter.transfer(read[lane].into(), Intent::Read));
            }
            Ok(())
        })?;
        let to = cx.access(Space::Shared, dst, bytes.into(), Intent::Write, lanes)?;
        if let Some(check) = &mut cx.check {
            let (sources, targets) = (src.all(&cx.warp.regs), dst.generic(&cx.warp.regs, Space::Shared));
            let mut visit = check.issue(Stream::Copies, lanes);
            // The checker finds a missing wait by itself, and needs the bytes now to compare one copy with another.
            for lane in each(lanes) {
                let (mut data, bytes_read) = ([0; 16], read[lane] as u8);
                PendingCopy { number: 0, to: data.as_mut_ptr(), from: from[lane], bytes: 16, bytes_read }.finish();
                visit.read(sources[lane], bytes_read.into(), 1 << lane)?;
                // SAFETY: `access` checked the range.
                unsafe { visit.store(targets[lane], 1 << lane, to[lane], &data[..bytes as usize]) }?;
            }
        } else {
            // SAFETY: `access` checked the range, and no reference to shared memory is alive.
            each(lanes).for_each(|lane| spoil(unsafe { std::slice::from_raw_parts_mut(to[lane], bytes as usize) }));
        }
        let copies = copies(cx);
        for lane in each(lanes) {
            let (number, bytes, bytes_read) = (copies.issued, bytes as u8, read[lane] as u8);
            copies.groups.push(lane, PendingCopy { number, to: to[lane], from: from[lane], bytes, bytes_read });
        }
        copies.issued += 1;
        cx.device.progress += 1;
        Ok(())
    }))
}

pub(super) fn commit() -> Action {
    Action::effect(|cx, lanes| {
        close_group(cx, lanes);
        Ok(())
    })
}

fn close_group(cx: &mut Context<'_>, lanes: Mask) {
    copies(cx).groups.commit(lanes);
    if let Some(check) = &mut cx.check {
        check.commit(Stream::Copies, lanes);
    }
}

/// With `None`, waits for every copy, committed or not.
pub(super) fn wait(keep: Option<u32>) -> Action {
    Action::effect(move |cx, lanes| {
        if keep.is_none() {
            close_group(cx, lanes);
        }
        copies(cx).groups.take_due(lanes, keep.unwrap_or(0)).for_each(PendingCopy::finish);
        if let Some(check) = &mut cx.check {
            check.await_groups(Stream::Copies, lanes, keep.unwrap_or(0));
        }
        Ok(())
    })
}

pub(super) fn arrive(dec: &mut Decoder, noinc: bool, mbar: Address) -> Decoded<Action> {
    let mbar = dec.pointer(mbar)?;
    Ok(Action::effect(move |cx, lanes| {
        let (addresses, mut rest) = (mbar.all(&cx.warp.regs), lanes);
        cx.for_each_lane(lanes, |cx, lane| {
            // The first arrival on a barrier finishes the copies for those that follow it, in one pass over the queue.
            let team = each(rest).filter(|&other| addresses[other] == addresses[lane]).fold(0, |team, l| team | 1 << l);
            rest &= !team;
            let place = cx.shared_place(Space::Shared, addresses[lane])?;
            if !noinc {
                mbarrier::expect_arrival(cx.block(), place.offset)?;
            }
            let issued = copies(cx).issued;
            mbarrier::send(cx, lane, place, Delivery::ArrivalAfterCopies(team, issued))
        })
    }))
}

pub(super) fn finish_before(block: &mut Block, warp: usize, lanes: Mask, number: u64) {
    if lanes != 0 {
        let groups = &mut block.warps[warp].copies.groups;
        groups.take_if(|lane, copy| lanes >> lane & 1 != 0 && copy.number < number).for_each(PendingCopy::finish);
    }
}

pub(super) fn drain(block: &mut Block) -> bool {
    let copies = block.warps.iter_mut().flat_map(|work| work.copies.groups.take_if(|_, _| true));
    copies.map(PendingCopy::finish).count() > 0
}
