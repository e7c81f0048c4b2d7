//! Named barriers, the cluster's barrier, fences and `setmaxnreg`.
//!
//! Barriers count whole warps, as the hardware does. Warps run one at a time and see each other's writes at once, so
//! within a launch fences matter only to the checker.

use std::sync::atomic::{Ordering, fence};

use warploom_ptx::{Barrier, BarrierOp, Operand, Ty};

use super::shuffle;
use crate::check::Strength;
use crate::decode::{Decoded, Decoder};
use crate::lanes::{Mask, Slot, first};
use crate::program::Action;
use crate::warp::{Context, Step, Stop, fault};
use crate::{FaultKind, Wait};

/// The barriers of one block.
#[derive(Default, Hash)]
pub(crate) struct Barriers {
    named: [Rendezvous; 16],
    warpgroups: [Rendezvous; 8],
    /// The registers a thread that `setmaxnreg` has freed. Each of a warpgroup's four warps has its own file.
    spare_registers: [u32; 4],
}

#[derive(Default, Hash)]
struct Rendezvous {
    arrivals: u32,
    /// The warps that this use needs; `None` for all that have not exited.
    needed: Option<u32>,
    /// One bit a warp.
    waiting: u32,
    released: u32,
    /// The threads that arrived with a true predicate, and all that arrived.
    votes: (u32, u32),
    last_votes: (u32, u32),
    /// The instruction by which the latest warp arrived.
    pc: u32,
}

impl Rendezvous {
    fn arrive(&mut self, needed: Option<u32>, votes: (u32, u32)) -> Step {
        if self.arrivals > 0 && self.needed != needed {
            let threads = |warps: Option<u32>| warps.map_or("all".into(), |warps| (32 * warps).to_string());
            let (here, there) = (threads(needed), threads(self.needed));
            return fault(
                FaultKind::Barrier,
                format!("the barrier is used for {here} threads while {there} are awaited"),
            );
        }
        self.needed = needed;
        self.arrivals += 1;
        self.votes = (self.votes.0 + votes.0, self.votes.1 + votes.1);
        Ok(())
    }

    fn release_if_complete(&mut self, live_warps: u32) {
        if self.arrivals >= self.needed.unwrap_or(live_warps) {
            let released = self.released | self.waiting;
            *self = Rendezvous { released, last_votes: self.votes, ..Rendezvous::default() };
        }
    }

    fn holds(&self, warp: usize) -> bool {
        (self.waiting | self.released) >> warp & 1 != 0
    }

    /// Arrives, unless the warp is here already, and says whether it may go on.
    fn sync(&mut self, warp: usize, needed: Option<u32>, votes: (u32, u32), live_warps: u32) -> Step<bool> {
        let bit = 1 << warp;
        if !self.holds(warp) {
            self.arrive(needed, votes)?;
            self.waiting |= bit;
        }
        self.release_if_complete(live_warps);
        let passes = self.released & bit != 0;
        self.released &= !bit;
        Ok(passes)
    }
}

#[derive(Default)]
pub(crate) struct ClusterBarrier {
    generation: u64,
    live: usize,
    missing: usize,
}

/// The generation is left out: it grows even while the cluster goes round in circles.
impl std::hash::Hash for ClusterBarrier {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        self.missing.hash(hasher);
    }
}

impl ClusterBarrier {
    pub fn new(warps: usize) -> ClusterBarrier {
        ClusterBarrier { generation: 0, live: warps, missing: warps }
    }

    /// A warp that exits counts as having arrived, now and from now on.
    pub fn leave(&mut self, arrival: Option<u64>) {
        self.live -= 1;
        if arrival != Some(self.generation) {
            self.arrive();
        }
    }

    fn arrive(&mut self) {
        self.missing -= 1;
        if self.missing == 0 {
            (self.generation, self.missing) = (self.generation + 1, self.live);
        }
    }
}

/// The operands that choose a named barrier and its number of threads.
#[derive(Clone, Copy)]
struct Named {
    id: Slot,
    threads: Option<Slot>,
}

impl Named {
    fn new(dec: &mut Decoder, id: Operand, threads: Option<Operand>) -> Decoded<Named> {
        Ok(Named { id: dec.source(id, Ty::U32)?, threads: dec.optional(threads, Ty::U32)? })
    }

    /// The barrier's id and the warps that it needs.
    fn read(self, cx: &mut Context<'_>, lanes: Mask) -> Step<(u32, Option<u32>)> {
        cx.converge(lanes, Mask::MAX)?;
        let value = |slot| cx.warp.regs.row(slot)[first(lanes)];
        let (id, threads) = (value(self.id), self.threads.map(value));
        let all = 32 * cx.block().warps.len() as u32;
        match threads {
            _ if id >= 16 => fault(FaultKind::Barrier, format!("there is no barrier {id}: a block has 16")),
            Some(threads) if threads == 0 || threads % 32 != 0 || threads > all => {
                let message = format!("a barrier for {threads} threads: it takes a multiple of 32, up to {all}");
                fault(FaultKind::Barrier, message)
            }
            _ => Ok((id, threads.filter(|&threads| threads != all).map(|threads| threads / 32))),
        }
    }

    /// Returns the votes of all who took part.
    fn sync(self, cx: &mut Context<'_>, lanes: Mask, ayes: Mask) -> Step<(u32, u32)> {
        let ((id, needed), warp) = (self.read(cx, lanes)?, cx.warp.index);
        let block = &mut cx.blocks[cx.warp.rank];
        let barrier = &mut block.barriers.named[id as usize];
        if let Some(check) = cx.check.as_mut().filter(|_| !barrier.holds(warp)) {
            check.arrive_named(id, lanes, true)?;
        }
        let whole = cx.device.whole_block.map(|threads| needed.map_or(threads, |warps| 32 * warps));
        if !barrier.holds(warp) {
            let (others, pc) = (barrier.arrivals > 0, std::mem::replace(&mut barrier.pc, cx.path.pc));
            if whole.is_some() && others && pc != cx.path.pc {
                return fault(FaultKind::Barrier, "only some threads reach this barrier: others wait at another");
            }
        }
        let passes = barrier.sync(warp, needed, (ayes.count_ones(), lanes.count_ones()), block.live_warps)?;
        if let Some(whole) = whole.filter(|&whole| passes && barrier.last_votes.1 != whole) {
            let message = format!("only {} of {whole} threads reach this barrier", barrier.last_votes.1);
            return fault(FaultKind::Barrier, message);
        }
        if let Some(check) = cx.check.as_mut().filter(|_| barrier.arrivals == 0) {
            check.complete_named(id);
        }
        if passes { Ok(barrier.last_votes) } else { Err(Stop::Wait(Wait::NamedBarrier { id })) }
    }
}

pub(super) fn decode(dec: &mut Decoder, instr: &Barrier) -> Decoded<Action> {
    Ok(match *instr {
        Barrier::Sync { id, threads } => {
            let named = Named::new(dec, id, threads)?;
            Action::effect(move |cx, lanes| named.sync(cx, lanes, 0).map(drop))
        }
        Barrier::Arrive { id, threads } => {
            let named = Named::new(dec, id, Some(threads))?;
            Action::effect(move |cx, lanes| {
                let ((id, needed), block) = (named.read(cx, lanes)?, &mut cx.blocks[cx.warp.rank]);
                let barrier = &mut block.barriers.named[id as usize];
                barrier.arrive(needed, (0, 0))?;
                barrier.release_if_complete(block.live_warps);
                if let Some(check) = &mut cx.check {
                    check.arrive_named(id, lanes, false)?;
                    if barrier.arrivals == 0 {
                        check.complete_named(id);
                    }
                }
                Ok(())
            })
        }
        Barrier::Reduce { op, d, id, threads, p } => {
            let (named, p) = (Named::new(dec, id, threads)?, dec.guard(p)?);
            let d = dec.result(d, if op == BarrierOp::Popc { Ty::U32 } else { Ty::Pred })?;
            Action::effect(move |cx, lanes| {
                let (ayes, all) = named.sync(cx, lanes, p.lanes(&cx.warp.regs) & lanes)?;
                match op {
                    BarrierOp::Popc => cx.warp.regs.write(d, [ayes; 32], lanes),
                    BarrierOp::And => cx.warp.regs.write(d, [ayes == all; 32], lanes),
                    BarrierOp::Or => cx.warp.regs.write(d, [ayes > 0; 32], lanes),
                }
                Ok(())
            })
        }
        Barrier::WarpSync { mask } => {
            let mask = dec.source(mask, Ty::B32)?;
            Action::effect(move |cx, lanes| warp_sync(cx, mask, lanes))
        }
        Barrier::ClusterArrive { relaxed, .. } => Action::effect(move |cx, lanes| {
            cx.converge(lanes, Mask::MAX)?;
            if cx.warp.cluster_arrival.replace(cx.cluster_barrier.generation).is_some() {
                return fault(FaultKind::Barrier, "a second arrival on the cluster's barrier, with no wait in between");
            }
            if let Some(check) = &mut cx.check {
                check.arrive_cluster(cx.cluster_barrier.generation, relaxed, lanes);
            }
            cx.cluster_barrier.arrive();
            Ok(())
        }),
        Barrier::ClusterWait { .. } => Action::effect(|cx, lanes| {
            cx.converge(lanes, Mask::MAX)?;
            if cx.warp.cluster_arrival.is_none_or(|generation| generation == cx.cluster_barrier.generation) {
                return Err(Stop::Wait(Wait::ClusterBarrier));
            }
            if let (Some(generation), Some(check)) = (cx.warp.cluster_arrival.take(), &mut cx.check) {
                check.await_cluster(generation, lanes);
            }
            Ok(())
        }),
        Barrier::Fence { sem, scope } => Action::effect(move |cx, lanes| {
            fence(Ordering::SeqCst);
            cx.check.iter_mut().for_each(|check| check.fence(Strength::new(sem, scope), lanes));
            Ok(())
        }),
        Barrier::FenceProxyAsync { space } => Action::effect(move |cx, lanes| {
            cx.check.iter_mut().for_each(|check| check.proxy_fence(space, lanes));
            Ok(())
        }),
        Barrier::FenceMbarrierInit => Action::effect(|cx, lanes| {
            cx.check.iter_mut().for_each(|check| check.mbarrier_init_fence(lanes));
            Ok(())
        }),
    })
}

/// Unlike other collectives, this one may be a different instruction for each path that takes part.
fn warp_sync(cx: &mut Context<'_>, mask: Slot, lanes: Mask) -> Step {
    let members = shuffle::members(cx, mask, lanes)? & cx.warp.live;
    let warp = &mut *cx.warp;
    if members & !(warp.syncing | lanes) != 0 {
        warp.syncing |= lanes;
        return Err(Stop::Wait(Wait::Lanes));
    }
    for path in warp.paths.iter_mut().filter(|path| path.lanes & members != 0) {
        (path.pc, path.parked) = (path.pc + 1, false);
        warp.syncing &= !path.lanes;
    }
    warp.syncing &= !members;
    if let Some(check) = &mut cx.check {
        let mut rest = lanes;
        while rest != 0 {
            let team = warp.regs.row(mask)[first(rest)] & warp.live;
            check.sync_warp(team, warp.live);
            rest &= !team;
        }
    }
    Ok(())
}

pub(super) fn setmaxnreg(increase: bool, count: u32) -> Decoded<Action> {
    if !(24..=256).contains(&count) || !count.is_multiple_of(8) {
        return Err("the count must be a multiple of 8 from 24 to 256".into());
    }
    Ok(Action::effect(move |cx, lanes| {
        cx.converge(lanes, Mask::MAX)?;
        let (warp, current) = (cx.warp.index, cx.warp.register_limit);
        if count != current && increase != (count > current) {
            let verb = if increase { "raise" } else { "lower" };
            return fault(FaultKind::IllegalInstruction, format!("cannot {verb} {current} registers to {count}"));
        }
        let spare = &mut cx.block().barriers.spare_registers[warp % 4];
        *spare = (*spare + current).checked_sub(count).ok_or(Stop::Wait(Wait::Registers { count }))?;
        cx.warp.register_limit = count;
        let passes = cx.block().barriers.warpgroups[warp / 4].sync(warp, Some(4), (0, 0), 4)?;
        if passes { Ok(()) } else { Err(Stop::Wait(Wait::Warpgroup)) }
    }))
}
