//! Cluster launch control: a running cluster cancels one that has not started, and learns which.

use warploom_ptx::{CancelQuery, LaunchControl, Space, Ty};

use super::mbarrier::{self, Delivery};
use crate::FaultKind;
use crate::decode::{Decoded, Decoder};
use crate::lanes::{Slot, each};
use crate::memory::{SharedPlace, check_alignment, spoil};
use crate::program::Action;
use crate::warp::{Context, Step, fault};

/// A response is opaque, so ours has a layout of its own: one of these, and then the block's z, y and x.
const CANCELLED: u32 = u32::from_le_bytes(*b"took");
const REFUSED: u32 = u32::from_le_bytes(*b"none");

pub(super) fn decode(dec: &mut Decoder, instr: &LaunchControl) -> Decoded<Action> {
    Ok(match *instr {
        LaunchControl::TryCancel { dst, mbar, multicast } => {
            let (dst, mbar) = (dec.pointer(dst)?, dec.pointer(mbar)?);
            Action::effect(move |cx, lanes| {
                cx.for_each_lane(lanes, |cx, lane| {
                    let [dst, mbar] = [dst, mbar].map(|at| cx.shared_place(Space::Shared, at.get(&cx.warp.regs, lane)));
                    try_cancel(cx, lane, dst?.offset, mbar?.offset, multicast)
                })
            })
        }
        LaunchControl::QueryCancel { query, d, response: [low, high] } => {
            let d = dec.result(d, if query == CancelQuery::IsCanceled { Ty::Pred } else { Ty::B32 })?;
            let halves = [dec.source(low, Ty::B64)?, dec.source(high, Ty::B64)?];
            Action::effect(move |cx, lanes| cx.for_each_lane(lanes, |cx, lane| answer(cx, lane, query, halves, d)))
        }
    })
}

fn try_cancel(cx: &mut Context<'_>, lane: usize, offset: u32, mbar: u32, multicast: bool) -> Step {
    if cx.block().has_seen_refusal {
        return fault(FaultKind::IllegalInstruction, "a try_cancel after the block has seen one fail");
    }
    check_alignment(offset.into(), 16, "the response to a try_cancel")?;
    let words = cx.device.unstarted.cancel().map_or([REFUSED, 0, 0, 0], |[x, y, z]| [CANCELLED, z, y, x]);
    let data = words.map(u32::to_le_bytes).as_flattened().to_vec();
    each(if multicast { (1 << cx.blocks.len()) - 1 } else { 1 << cx.warp.rank }).try_for_each(|rank| {
        cx.peer(rank)?;
        spoil(cx.blocks[rank].shared.range(offset, 16)?);
        mbarrier::send(cx, lane, SharedPlace { rank, offset: mbar }, Delivery::Response { offset, data: data.clone() })
    })
}

fn answer(cx: &mut Context<'_>, lane: usize, query: CancelQuery, halves: [Slot; 2], d: Slot) -> Step {
    let [low, high] = halves.map(|half| cx.warp.regs.get(half, lane));
    match (query, low as u32) {
        (CancelQuery::IsCanceled, outcome @ (CANCELLED | REFUSED)) => {
            cx.block().has_seen_refusal |= outcome == REFUSED;
            cx.warp.regs.write(d, [outcome == CANCELLED; 32], 1 << lane);
        }
        (CancelQuery::FirstCtaidX, CANCELLED) => cx.warp.regs.set(d, lane, high >> 32),
        (CancelQuery::FirstCtaidY, CANCELLED) => cx.warp.regs.set(d, lane, high),
        (CancelQuery::FirstCtaidZ, CANCELLED) => cx.warp.regs.set(d, lane, low >> 32),
        (_, REFUSED) => return fault(FaultKind::IllegalInstruction, "a try_cancel that failed names no block"),
        _ => return fault(FaultKind::IllegalInstruction, "query_cancel is given something that is no response"),
    }
    Ok(())
}
