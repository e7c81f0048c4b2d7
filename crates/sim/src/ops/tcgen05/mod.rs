//! `tcgen05`: Blackwell's asynchronous tensor cores.
//!
//! Products and copies join their block's queue, and nothing happens at issue but the reading of descriptors. The queue
//! runs, in order, when a wait fails on an mbarrier that one of its commits names, and only as far as that commit.

mod copy;
mod instruction;
mod memory;
mod mma;
mod product;
mod registers;

use std::collections::VecDeque;

pub(crate) use memory::{COLUMNS, Patch, STRIPS};
use warploom_ptx::{CtaGroup, Space, Tcgen05, Ty};

use self::memory::TensorMemory;
use super::mbarrier;
use super::mma::whole_warp;
use crate::FaultKind;
use crate::check::{Commitment, Stream};
use crate::cluster::Block;
use crate::decode::{Decoded, Decoder};
use crate::lanes::{Mask, each};
use crate::memory::SharedPlace;
use crate::program::Action;
use crate::warp::{Context, Origin, Step, fault};

/// One block's tensor memory, and the work that its threads have issued.
#[derive(Default)]
pub(crate) struct TensorCore {
    memory: TensorMemory,
    queue: VecDeque<Issued>,
    stores: Vec<registers::Store>,
}

struct Issued {
    work: Work,
    /// The blocks that it acts on, one bit a rank.
    ranks: Mask,
    origin: Origin,
}

enum Work {
    Mma(mma::Mma),
    Copy(copy::TileCopy),
    Commit { mbar: u32, commitment: Option<Commitment> },
}

pub(super) fn decode(dec: &mut Decoder, instr: &Tcgen05) -> Decoded<Action> {
    Ok(match *instr {
        Tcgen05::Alloc { group, dst, columns } => memory::alloc(dec, group, dst, columns)?,
        Tcgen05::Dealloc { group, tmem, columns } => memory::dealloc(dec, group, tmem, columns)?,
        Tcgen05::RelinquishAllocPermit { group } => memory::relinquish(group),
        Tcgen05::Mma(ref instr) => mma::decode(dec, instr)?,
        Tcgen05::Cp { group, shape, tmem, descriptor } => copy::decode(dec, group, shape, tmem, descriptor)?,
        Tcgen05::Commit { mbar, multicast, .. } => {
            let (mbar, multicast) = (dec.pointer(mbar)?, dec.optional(multicast, Ty::B16)?);
            per_lane(move |cx, lane| {
                // Only the low 32 bits count, even of a generic address: Triton passes a shared one as that.
                let place = cx.shared_place(Space::SharedCluster, mbar.get(&cx.warp.regs, lane))?;
                let ranks = multicast.map_or(1 << place.rank, |mask| cx.warp.regs.row(mask)[lane] & 0xFFFF);
                commit(cx, lane, place.offset, ranks)
            })
        }
        Tcgen05::Ld { shape, pack, ref d, tmem } => registers::load(dec, shape, pack, d, tmem)?,
        Tcgen05::St { shape, unpack, tmem, ref values } => registers::store(dec, shape, unpack, tmem, values)?,
        Tcgen05::WaitLd => Action::effect(|cx, lanes| {
            whole_warp(cx, lanes)?;
            cx.check.iter_mut().for_each(|check| check.await_tensor_moves(Stream::TensorLoads));
            Ok(())
        }),
        Tcgen05::WaitSt => Action::effect(registers::await_stores),
        Tcgen05::FenceBeforeThreadSync => Action::effect(|cx, lanes| {
            cx.check.iter_mut().for_each(|check| check.fence_before_sync(lanes));
            Ok(())
        }),
        Tcgen05::FenceAfterThreadSync => Action::effect(|cx, lanes| {
            cx.check.iter_mut().for_each(|check| check.fence_after_sync(lanes));
            Ok(())
        }),
    })
}

fn per_lane(f: impl Fn(&mut Context<'_>, usize) -> Step + Send + Sync + 'static) -> Action {
    Action::effect(move |cx, lanes| cx.for_each_lane(lanes, &f))
}

/// The blocks that an instruction of the running warp acts on.
fn ranks(cx: &Context<'_>, group: CtaGroup) -> Step<Mask> {
    match group {
        CtaGroup::One => Ok(1 << cx.warp.rank),
        CtaGroup::Two => cx.peer(cx.warp.rank ^ 1).map(|()| 3 << (cx.warp.rank & !1)),
    }
}

fn enqueue(cx: &mut Context<'_>, lane: usize, ranks: Mask, work: Work) {
    let origin = cx.origin(lane);
    cx.block().tensor_core.queue.push_back(Issued { work, ranks, origin });
    cx.device.progress += 1;
}

fn commit(cx: &mut Context<'_>, lane: usize, mbar: u32, ranks: Mask) -> Step {
    for rank in each(ranks) {
        cx.peer(rank)?;
        mbarrier::check_usable(cx, lane, SharedPlace { rank, offset: mbar })?;
    }
    let commitment = cx.check.as_mut().map(|check| check.commit_tensor_work(lane));
    enqueue(cx, lane, ranks, Work::Commit { mbar, commitment });
    run(cx.blocks, cx.warp.rank, 0)
}

/// Finishes the work up to the oldest commit that will arrive on a barrier. Returns whether there was one.
pub(super) fn advance(blocks: &mut [Block], barrier: SharedPlace) -> Step<bool> {
    let arrives = |issued: &Issued| {
        matches!(issued.work, Work::Commit { mbar, .. } if mbar == barrier.offset)
            && issued.ranks >> barrier.rank & 1 != 0
    };
    let find = |(rank, block): (usize, &Block)| Some((rank, block.tensor_core.queue.iter().position(arrives)?));
    let Some((rank, count)) = blocks.iter().enumerate().find_map(find) else { return Ok(false) };
    run(blocks, rank, count).map(|()| true)
}

/// Runs this many items of a block's queue, and then the commits that have nothing left to wait for.
fn run(blocks: &mut [Block], rank: usize, count: usize) -> Step {
    for index in 0.. {
        let is_due = |issued: &mut Issued| index < count || matches!(issued.work, Work::Commit { .. });
        let Some(Issued { work, ranks, origin }) = blocks[rank].tensor_core.queue.pop_front_if(is_due) else { break };
        let outcome = match work {
            Work::Mma(mma) => mma.run(blocks, ranks),
            Work::Copy(copy) => each(ranks).try_for_each(|rank| copy.run(&mut blocks[rank])),
            Work::Commit { mbar, commitment } => each(ranks)
                .try_for_each(|rank| mbarrier::arrive_committed(&mut blocks[rank], mbar, commitment.as_ref())),
        };
        outcome.map_err(|stop| stop.at(origin))?;
    }
    Ok(())
}

/// Checks that a block that exits has no work left, and no tensor memory.
pub(super) fn retire(blocks: &[Block], rank: usize) -> Step {
    let mut unfinished = blocks.iter().flat_map(|block| &block.tensor_core.queue);
    if let Some(issued) = unfinished.find(|issued| issued.origin.rank == rank || issued.ranks >> rank & 1 != 0) {
        let message = "a block exited without waiting for this work of its tensor cores";
        return fault(FaultKind::Barrier, message).map_err(|stop| stop.at(issued.origin));
    }
    blocks[rank].tensor_core.memory.check_all_freed()
}
