//! Tensor memory, 512 columns of 128 lanes of 32 bits for each block, and its allocation.

use std::ops::Range;

use warploom_ptx::{Address, CtaGroup, Operand, Space, Ty};

use super::ranks;
use crate::decode::{Decoded, Decoder};
use crate::lanes::{GARBAGE, Mask, each};
use crate::memory::check_alignment;
use crate::ops::mma::whole_warp;
use crate::program::Action;
use crate::warp::{Context, Origin, Step, Stop, fault};
use crate::{FaultKind, Wait};

pub(crate) const COLUMNS: u32 = 512;
/// Every instruction touches whole strips of 16 lanes.
pub(crate) const STRIPS: usize = 8;

/// One column, by strip and lane.
pub(super) type Column = [[u32; 16]; STRIPS];

/// Some strips of some columns.
#[derive(Clone)]
pub(crate) struct Patch {
    /// One bit for each.
    pub strips: Mask,
    pub columns: Range<u32>,
}

impl Patch {
    pub(super) const ALL_STRIPS: Mask = (1 << STRIPS) - 1;

    pub(super) fn new(strips: Mask, first: u32, columns: u32) -> Patch {
        Patch { strips, columns: first..first.saturating_add(columns) }
    }
}

/// Splits an address into its lane and its column.
pub(super) fn split(address: u64) -> (u32, u32) {
    (address as u32 >> 16, address as u32 & 0xFFFF)
}

#[derive(Default)]
pub(super) struct TensorMemory {
    /// Empty until the first allocation.
    columns: Vec<Column>,
    allocations: Vec<(Range<u32>, Origin)>,
    /// The size of the latest allocation, which no later one may exceed.
    latest: Option<u32>,
    has_relinquished: bool,
    /// How many instructions of a pair of blocks this one has reached, and the warps that wait in one.
    collectives: u64,
    waiting: u32,
}

impl TensorMemory {
    /// The columns, which must lie in one allocation.
    pub fn range(&mut self, columns: &Range<u32>) -> Step<&mut [Column]> {
        if !self.allocations.iter().any(|(held, _)| held.start <= columns.start && columns.end <= held.end) {
            let held: Vec<_> = self.allocations.iter().map(|(held, _)| held).collect();
            let message = format!("columns {columns:?} of tensor memory, of which the block has allocated {held:?}");
            return fault(FaultKind::OutOfBounds, message);
        }
        Ok(&mut self.columns[columns.start as usize..columns.end as usize])
    }

    pub fn check_all_freed(&self) -> Step {
        self.allocations.first().map_or(Ok(()), |&(_, origin)| {
            fault(FaultKind::Barrier, "the block exited without freeing this tensor memory").map_err(|s| s.at(origin))
        })
    }

    /// The highest free place, so that a kernel which takes its address for 0 is wrong.
    fn find_room(&self, count: u32) -> Option<Range<u32>> {
        let mut places = (0..COLUMNS / count).rev().map(|index| index * count..(index + 1) * count);
        places.find(|place| self.allocations.iter().all(|(held, _)| held.end <= place.start || place.end <= held.start))
    }
}

/// The value that every lane must give.
pub(super) fn uniform(values: [u64; 32], what: &str) -> Step<u64> {
    if values.iter().all(|&value| value == values[0]) {
        return Ok(values[0]);
    }
    fault(FaultKind::IllegalInstruction, format!("the lanes of a warp give different {what}"))
}

/// The hardware may hold a warp until the peer's has come too, so it always does. Returns the blocks that take part.
fn meet_peer(cx: &mut Context<'_>, group: CtaGroup) -> Step<Mask> {
    let (rank, bit) = (cx.warp.rank, 1 << cx.warp.index);
    if group == CtaGroup::One {
        return Ok(1 << rank);
    }
    if cx.block().tensor_core.memory.waiting & bit == 0 {
        ranks(cx, group)?;
        cx.device.progress += 1;
        let memory = &mut cx.block().tensor_core.memory;
        (memory.collectives, memory.waiting) = (memory.collectives + 1, memory.waiting | bit);
    }
    if cx.blocks[rank ^ 1].tensor_core.memory.collectives < cx.blocks[rank].tensor_core.memory.collectives {
        return Err(Stop::Wait(Wait::Peer));
    }
    cx.block().tensor_core.memory.waiting &= !bit;
    Ok(3 << (rank & !1))
}

pub(super) fn alloc(dec: &mut Decoder, group: CtaGroup, dst: Address, columns: Operand) -> Decoded<Action> {
    let (dst, columns) = (dec.pointer(dst)?, dec.source(columns, Ty::U32)?);
    Ok(Action::effect(move |cx, lanes| {
        whole_warp(cx, lanes)?;
        let count = uniform(cx.warp.regs.read(columns), "numbers of columns")? as u32;
        let (place, origin) = (cx.shared_place(Space::Shared, dst.get(&cx.warp.regs, 0))?, cx.origin(0));
        check_alignment(place.offset.into(), 4, "the address of an allocation")?;
        let memory = &cx.block().tensor_core.memory;
        let problem = match memory.latest {
            _ if !(count.is_power_of_two() && (32..=COLUMNS).contains(&count)) => "is no power of 2 from 32 to 512",
            _ if memory.has_relinquished => "comes after the block gave up its permit",
            Some(latest) if count > latest => "is larger than the one before it",
            _ => "",
        };
        if !problem.is_empty() {
            return fault(FaultKind::IllegalInstruction, format!("an allocation of {count} columns {problem}"));
        }
        let range = memory.find_room(count).ok_or(Stop::Wait(Wait::TensorMemory { columns: count }))?;
        meet_peer(cx, group)?;

        let block = &mut cx.blocks[place.rank];
        let (memory, address) = (&mut block.tensor_core.memory, range.start.to_le_bytes());
        memory.columns.resize(COLUMNS as usize, Column::default());
        memory.allocations.push((range.clone(), origin));
        memory.latest = Some(count);
        memory.range(&range)?.fill([[GARBAGE; 16]; STRIPS]);
        let word = block.shared.range(place.offset, 4)?;
        if let Some(check) = &mut cx.check {
            check.allocate_tensor_memory(range);
            // SAFETY: `word` has the four bytes.
            unsafe { check.visit(lanes).store(place.address(), lanes, word.as_mut_ptr(), &address) }?;
        }
        word.copy_from_slice(&address);
        cx.device.progress += 1;
        Ok(())
    }))
}

pub(super) fn dealloc(dec: &mut Decoder, group: CtaGroup, tmem: Operand, columns: Operand) -> Decoded<Action> {
    let (tmem, columns) = (dec.source(tmem, Ty::U32)?, dec.source(columns, Ty::U32)?);
    Ok(Action::effect(move |cx, lanes| {
        whole_warp(cx, lanes)?;
        let start = uniform(cx.warp.regs.read(tmem), "addresses in tensor memory")? as u32;
        let count = uniform(cx.warp.regs.read(columns), "numbers of columns")? as u32;
        let patch = Patch::new(Patch::ALL_STRIPS, start, count);
        let allocations = &cx.block().tensor_core.memory.allocations;
        let Some(index) = allocations.iter().position(|(held, _)| *held == patch.columns) else {
            let message = format!("{count} columns at {start:#x} of tensor memory are freed, but are no allocation");
            return fault(FaultKind::IllegalInstruction, message);
        };
        let ranks = meet_peer(cx, group)?;
        if let Some(check) = &mut cx.check {
            each(ranks).try_for_each(|rank| check.free_tensor_memory(rank, &patch))?;
        }
        cx.block().tensor_core.memory.allocations.remove(index);
        cx.device.progress += 1;
        Ok(())
    }))
}

pub(super) fn relinquish(group: CtaGroup) -> Action {
    Action::effect(move |cx, lanes| {
        whole_warp(cx, lanes)?;
        meet_peer(cx, group)?;
        cx.block().tensor_core.memory.has_relinquished = true;
        Ok(())
    })
}
