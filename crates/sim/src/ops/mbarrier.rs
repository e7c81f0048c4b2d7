//! mbarriers, and the asynchronous work that completes on them.
//!
//! Work that is bound for an mbarrier stays in flight until a wait on that very barrier fails.

use rustc_hash::FxHashMap;
use warploom_ptx::{Mbarrier, MbarrierOp, Operand, Reg, Scope, Sem, Space, Ty};

use super::tma::Transfer;
use super::{cp_async, tcgen05};
use crate::check::{Commitment, Completion, Phases, Stream, Strength};
use crate::cluster::Block;
use crate::decode::{Decoded, Decoder, Pointer};
use crate::lanes::{Mask, Slot, each, first};
use crate::memory::{SharedPlace, check_alignment, spoil};
use crate::program::Action;
use crate::warp::{Context, Origin, Step, fault};
use crate::{FaultKind, Wait};

/// Arrival counts and byte counts have 20 bits.
const MAX_COUNT: i64 = (1 << 20) - 1;

/// What an mbarrier's eight bytes hold, so that overwriting them is noticed. The state itself is kept aside.
const MARK: [u8; 8] = *b"mbarrier";

/// The mbarriers of one block, by offset, and the work on its way to them.
#[derive(Default)]
pub(crate) struct Mbarriers {
    states: FxHashMap<u32, State>,
    inbound: Vec<Inbound>,
}

impl Mbarriers {
    pub fn pending(&self) -> usize {
        self.inbound.len()
    }
}

struct State {
    expected: i64,
    pending: i64,
    /// Negative when bytes land before they are expected.
    bytes: i64,
    /// Of the phase that is under way.
    parity: u32,
    /// Only in a checked launch.
    phases: Option<Box<Phases>>,
}

struct Inbound {
    mbar: u32,
    origin: Origin,
    delivery: Delivery,
    completion: Option<Completion>,
}

pub(super) enum Delivery {
    /// To the block of this rank.
    Bulk(Transfer, usize),
    Bytes {
        offset: u32,
        data: Vec<u8>,
    },
    /// To a `try_cancel`, which unlike `st.async` writes through the asynchronous proxy.
    Response {
        offset: u32,
        data: Vec<u8>,
    },
    /// An arrival, once these lanes' `cp.async` copies numbered below this have finished.
    ArrivalAfterCopies(Mask, u64),
}

impl State {
    /// Takes `arrivals` off the pending count and adds `bytes` to those expected. Returns the parity before.
    fn update(&mut self, arrivals: i64, bytes: i64) -> Step<u32> {
        if arrivals > self.pending {
            let State { expected, pending, bytes, .. } = *self;
            let message = format!(
                "{arrivals} more arrivals on an mbarrier that awaits {pending} of {expected}, and {bytes} bytes"
            );
            return fault(FaultKind::Barrier, message);
        }
        (self.pending, self.bytes) = (self.pending - arrivals, self.bytes + bytes);
        if self.bytes.abs() > MAX_COUNT || self.pending > MAX_COUNT {
            return fault(FaultKind::Barrier, "an mbarrier's count has left its 20 bits");
        }
        let parity = self.parity;
        if self.pending == 0 && self.bytes == 0 {
            (self.pending, self.parity) = (self.expected, parity ^ 1);
            self.phases.iter_mut().for_each(|phases| phases.complete_phase());
        }
        Ok(parity)
    }
}

fn state(block: &mut Block, offset: u32) -> Step<&mut State> {
    check_alignment(offset.into(), 8, "an mbarrier")?;
    let is_marked = block.shared.range(offset, 8)? == MARK;
    match block.mbarriers.states.get_mut(&offset) {
        Some(state) if is_marked => Ok(state),
        Some(_) => fault(FaultKind::Barrier, "the mbarrier's memory has been overwritten"),
        None => fault(FaultKind::Barrier, "the mbarrier has not been initialized"),
    }
}

/// Adds one to the arrivals that the current phase needs.
pub(super) fn expect_arrival(block: &mut Block, offset: u32) -> Step {
    state(block, offset)?.update(-1, 0).map(drop)
}

/// Checks that a lane may name this barrier in a `tcgen05.commit`.
pub(super) fn check_usable(cx: &mut Context<'_>, lane: usize, mbar: SharedPlace) -> Step {
    state(&mut cx.blocks[mbar.rank], mbar.offset)?;
    cx.check.as_mut().map_or(Ok(()), |check| check.use_mbarrier(mbar, 1 << lane))
}

/// The arrival of a `tcgen05.commit`.
pub(super) fn arrive_committed(block: &mut Block, offset: u32, commitment: Option<&Commitment>) -> Step {
    let state = state(block, offset)?;
    if let (Some(phases), Some(commitment)) = (&mut state.phases, commitment) {
        phases.complete_commit(commitment);
    }
    state.update(1, 0).map(drop)
}

/// The places of an asynchronous write and of its mbarrier, which must be in one block.
pub(super) fn destination(cx: &Context<'_>, data: u64, mbar: u64) -> Step<(SharedPlace, SharedPlace)> {
    let (data, mbar) = (cx.shared_place(Space::SharedCluster, data)?, cx.shared_place(Space::SharedCluster, mbar)?);
    if data.rank != mbar.rank {
        return fault(FaultKind::IllegalInstruction, "the destination and its mbarrier are in different blocks");
    }
    Ok((data, mbar))
}

/// Starts work that will complete on `mbar`.
pub(super) fn send(cx: &mut Context<'_>, lane: usize, mbar: SharedPlace, delivery: Delivery) -> Step {
    let origin = cx.origin(lane);
    let block = &mut cx.blocks[mbar.rank];
    let mut completion = None;
    if let (Some(phases), Some(check)) = (&mut state(block, mbar.offset)?.phases, &mut cx.check) {
        check.use_mbarrier(mbar, 1 << lane)?;
        completion = Some(match &delivery {
            Delivery::Bulk(transfer, rank) => {
                let (completion, mut visit) = check.send(phases, Stream::Loads);
                transfer.spans().try_for_each(|(address, len)| visit.read(address, len, 1 << lane))?;
                let (address, len) = transfer.place(*rank);
                visit.write(address, len, 1 << lane).map(|()| completion)?
            }
            Delivery::Bytes { offset, data } | Delivery::Response { offset, data } => {
                let stream = if matches!(delivery, Delivery::Bytes { .. }) { Stream::Sends } else { Stream::Responses };
                let (completion, mut visit) = check.send(phases, stream);
                let address = SharedPlace { offset: *offset, ..mbar }.address();
                visit.write(address, data.len() as u64, 1 << lane).map(|()| completion)?
            }
            Delivery::ArrivalAfterCopies(..) => check.send_copies(lane),
        });
    }
    block.mbarriers.inbound.push(Inbound { mbar: mbar.offset, origin, delivery, completion });
    cx.device.progress += 1;
    Ok(())
}

/// Finishes the work bound for a barrier, oldest first, until its phase completes. Returns whether there was any.
fn deliver(blocks: &mut [Block], SharedPlace { rank, offset: mbar }: SharedPlace) -> Step<bool> {
    let (mut inbound, mut outcome, mut is_open) =
        (std::mem::take(&mut blocks[rank].mbarriers.inbound), Ok(false), true);
    inbound.retain(|item| {
        if !is_open || item.mbar != mbar {
            return true;
        }
        let completed = finish(blocks, rank, item).map_err(|stop| stop.at(item.origin));
        is_open = matches!(completed, Ok(false));
        outcome = completed.map(|_| true);
        false
    });
    blocks[rank].mbarriers.inbound = inbound;
    outcome
}

/// Returns whether this completed the phase.
fn finish(blocks: &mut [Block], rank: usize, Inbound { mbar, origin, delivery, completion }: &Inbound) -> Step<bool> {
    let (arrivals, bytes) = match delivery {
        Delivery::Bulk(transfer, rank) => (0, transfer.load(&mut blocks[*rank].shared)?),
        Delivery::Bytes { offset, data } | Delivery::Response { offset, data } => {
            blocks[rank].shared.range(*offset, data.len() as u64)?.copy_from_slice(data);
            (0, data.len() as u32)
        }
        Delivery::ArrivalAfterCopies(lanes, before) => {
            cp_async::finish_before(&mut blocks[rank], origin.warp, *lanes, *before);
            (1, 0)
        }
    };
    let state = state(&mut blocks[rank], *mbar)?;
    if let (Some(phases), Some(completion)) = (&mut state.phases, completion) {
        phases.complete_work(*completion);
    }
    Ok(state.update(arrivals, -i64::from(bytes))? != state.parity)
}

/// A write that lands after its block has gone corrupts whichever block has the memory next.
pub(super) fn check_nothing_inbound(blocks: &[Block], rank: usize) -> Step {
    let own =
        blocks[rank].mbarriers.inbound.iter().filter(|item| !matches!(item.delivery, Delivery::ArrivalAfterCopies(..)));
    let peers = blocks.get(rank ^ 1).into_iter().flat_map(|peer| &peer.mbarriers.inbound);
    match own.chain(peers.filter(|item| matches!(item.delivery, Delivery::Bulk(_, to) if to == rank))).next() {
        Some(item) => fault(FaultKind::Barrier, "a block exited without waiting for this copy into its shared memory")
            .map_err(|stop| stop.at(item.origin)),
        None => Ok(()),
    }
}

pub(super) fn decode(dec: &mut Decoder, &Mbarrier { op, space, addr, order }: &Mbarrier) -> Decoded<Action> {
    let (at, zero, one) = (dec.pointer(addr)?, Operand::Int(0), Operand::Int(1));
    let strength = order.map_or(Strength::new(Sem::AcqRel, Scope::Cta), |(sem, scope)| Strength::new(sem, scope));
    match op {
        MbarrierOp::Init { count } => {
            let count = dec.source(count, Ty::U32)?;
            Ok(per_lane(space, at, move |cx, lane, place| {
                let expected = i64::from(cx.warp.regs.row(count)[lane]);
                if !(1..=MAX_COUNT).contains(&expected) {
                    return fault(FaultKind::Barrier, format!("an mbarrier cannot expect {expected} arrivals"));
                }
                check_alignment(place.offset.into(), 8, "an mbarrier")?;
                let block = &mut cx.blocks[place.rank];
                let memory = block.shared.range(place.offset, 8)?;
                if let Some(check) = &mut cx.check {
                    // SAFETY: `memory` has the eight bytes.
                    unsafe { check.visit(1 << lane).store(place.address(), 1 << lane, memory.as_mut_ptr(), &MARK) }?;
                }
                memory.copy_from_slice(&MARK);
                let phases = cx.check.is_some().then(Box::default);
                block
                    .mbarriers
                    .states
                    .insert(place.offset, State { expected, pending: expected, bytes: 0, parity: 0, phases });
                Ok(())
            }))
        }
        MbarrierOp::Inval => Ok(per_lane(space, at, |cx, _, place| {
            let block = &mut cx.blocks[place.rank];
            spoil(block.shared.range(place.offset, 8)?);
            block.mbarriers.states.remove(&place.offset);
            Ok(())
        })),
        MbarrierOp::Arrive { state, count } => {
            update(dec, space, at, Some(strength), state, count.unwrap_or(one), zero)
        }
        MbarrierOp::ArriveExpectTx { state, bytes } => update(dec, space, at, Some(strength), state, one, bytes),
        MbarrierOp::ExpectTx { bytes } => update(dec, space, at, None, None, zero, bytes),
        // The token of a phase is its parity, so both kinds of wait are one.
        MbarrierOp::TryWaitParity { d, parity: phase, .. }
        | MbarrierOp::TestWaitParity { d, parity: phase }
        | MbarrierOp::TryWait { d, state: phase, .. }
        | MbarrierOp::TestWait { d, state: phase } => {
            let (d, phase) = (dec.result(d, Ty::Pred)?, dec.source(phase, Ty::U32)?);
            Ok(Action::effect(move |cx, lanes| test(cx, space, at, strength, phase, d, lanes)))
        }
    }
}

fn per_lane(
    space: Space,
    at: Pointer,
    f: impl Fn(&mut Context<'_>, usize, SharedPlace) -> Step + Send + Sync + 'static,
) -> Action {
    Action::effect(move |cx, lanes| {
        cx.device.progress += 1;
        cx.for_each_lane(lanes, |cx, lane| f(cx, lane, cx.shared_place(space, at.get(&cx.warp.regs, lane))?))
    })
}

/// `strength` is that of the arrival, if there is one.
fn update(
    dec: &mut Decoder,
    space: Space,
    at: Pointer,
    strength: Option<Strength>,
    token: Option<Reg>,
    arrivals: Operand,
    bytes: Operand,
) -> Decoded<Action> {
    let token = dec.optional_result(token, Ty::B64)?;
    let (arrivals, bytes) = (dec.source(arrivals, Ty::U32)?, dec.source(bytes, Ty::U32)?);
    Ok(per_lane(space, at, move |cx, lane, place| {
        let (state, regs) = (state(&mut cx.blocks[place.rank], place.offset)?, &mut cx.warp.regs);
        if let (Some(phases), Some(check)) = (&mut state.phases, &mut cx.check) {
            check.use_mbarrier(place, 1 << lane)?;
            strength.into_iter().for_each(|strength| check.arrive_mbarrier(phases, place.rank, strength, lane));
        }
        let parity = state.update(regs.row(arrivals)[lane].into(), regs.row(bytes)[lane].into())?;
        regs.set(token, lane, parity.into());
        Ok(())
    }))
}

fn test(
    cx: &mut Context<'_>,
    space: Space,
    at: Pointer,
    strength: Strength,
    phase: Slot,
    d: Slot,
    lanes: Mask,
) -> Step {
    let (addresses, phases) = (at.all(&cx.warp.regs), *cx.warp.regs.row(phase));
    let (mut rest, mut passed) = (lanes, 0);
    while rest != 0 {
        // Lanes that ask the same question get the same answer, or a warp would split at every wait.
        let lane = first(rest);
        let same = |other: &usize| (addresses[*other], phases[*other]) == (addresses[lane], phases[lane]);
        let team = each(rest).filter(same).fold(0, |team, lane| team | 1 << lane);
        let completed = (cx.shared_place(space, addresses[lane]))
            .and_then(|place| has_completed(cx, place, phases[lane] & 1, strength, team));
        if completed.map_err(|stop| stop.in_lane(lane))? {
            passed |= team;
        }
        rest &= !team;
    }
    cx.warp.regs.set_pred(d, passed, lanes);
    Ok(())
}

fn has_completed(cx: &mut Context<'_>, place: SharedPlace, parity: u32, strength: Strength, lanes: Mask) -> Step<bool> {
    let SharedPlace { rank, offset } = place;
    if rank != cx.warp.rank {
        return fault(FaultKind::Barrier, "a wait on an mbarrier of another block");
    }
    let state = state(&mut cx.blocks[rank], offset)?;
    if let (Some(phases), Some(check)) = (&state.phases, &mut cx.check) {
        check.use_mbarrier(place, lanes)?;
        if state.parity != parity {
            check.await_mbarrier(phases, strength, lanes);
        }
    }
    if state.parity != parity {
        return Ok(true);
    }
    cx.device.progress += u64::from(deliver(cx.blocks, place)? || tcgen05::advance(cx.blocks, place)?);
    cx.poll(Wait::Mbarrier { offset: offset as i32 - cx.device.dynamic_shared as i32, parity });
    Ok(false)
}
