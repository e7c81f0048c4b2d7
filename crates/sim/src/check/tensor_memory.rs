//! The rules for tensor memory, which only `tcgen05` instructions reach.
//!
//! Two accesses conflict if they overlap and one writes. A conflict is a race unless one of these holds:
//!
//! - The earlier is a load or a store of the same warp, which has waited for it.
//! - The later thread knew at its last `fence::after_thread_sync` that the earlier had finished. That is told by a
//!   commit or, for a load or a store, by its wait and then a `fence::before_thread_sync`.
//! - The two form a pipeline, and one thread issues both or the same two fences stand between their issues.

use std::ops::Range;

use super::barriers::Commitment;
use super::clock::{Fact, Order, View};
use super::knowledge::{Knowledge, OwnFact, Question};
use super::report::origin;
use super::{Checker, Stream};
use crate::FaultKind;
use crate::lanes::{Mask, each, first};
use crate::memory::Intent;
use crate::ops::{COLUMNS, Patch, STRIPS};
use crate::warp::{Misstep, Step, Stop};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TensorUse {
    Load,
    Store,
    Copy,
    /// With the first column and the shape of its accumulator.
    Mma {
        column: u16,
        shape: [u16; 2],
    },
    Dealloc,
}

impl TensorUse {
    fn stream(self) -> Stream {
        match self {
            TensorUse::Load => Stream::TensorLoads,
            TensorUse::Store => Stream::TensorStores,
            _ => Stream::TensorCore,
        }
    }

    /// The ISA names only a copy before a product, but NVIDIA's own kernels also copy new scale factors over those that
    /// an unfinished product reads.
    fn is_pipelined_with(self, later: TensorUse) -> bool {
        use TensorUse::{Copy, Mma};
        matches!((self, later), (Copy, Copy | Mma { .. }) | (Mma { .. }, Copy))
            || matches!(self, Mma { .. }) && self == later
    }

    fn describe(self, intent: Intent) -> String {
        let name = match self {
            TensorUse::Load => "ld",
            TensorUse::Store => "st",
            TensorUse::Copy => "cp",
            TensorUse::Mma { .. } => "mma",
            TensorUse::Dealloc => return "a tcgen05.dealloc".into(),
        };
        format!("a tcgen05.{name}'s {}", if intent == Intent::Read { "read" } else { "write" })
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Access {
    usage: TensorUse,
    /// Its warp's position in the cluster.
    position: u16,
    time: u32,
    lanes: Mask,
    pc: u32,
}

/// The latest accesses to one strip of one column.
#[derive(Clone, Default)]
pub(super) struct Cell {
    write: Option<Access>,
    reads: Vec<Access>,
}

/// What a warp's fences have done.
#[derive(Default)]
pub(super) struct ThreadSyncFences {
    /// Up to when its loads and its stores had been waited for at a `fence::before_thread_sync`.
    told: [u32; 2],
    /// What each lane knew at its last `fence::after_thread_sync`.
    admitted: Vec<(Mask, Knowledge)>,
}

impl Checker<'_> {
    pub fn allocate_tensor_memory(&mut self, columns: Range<u32>) {
        let rank = self.agent().rank.into();
        self.tensor_cells(rank)[columns.start as usize * STRIPS..columns.end as usize * STRIPS].fill(Cell::default());
    }

    pub fn free_tensor_memory(&mut self, rank: usize, patch: &Patch) -> Step {
        let access = self.access(TensorUse::Dealloc, Mask::MAX, 0);
        self.hold_against_earlier(access, rank, patch, Intent::Write)
    }

    pub fn use_tensor_memory(
        &mut self,
        usage: TensorUse,
        lanes: Mask,
        rank: usize,
        patch: &Patch,
        intent: Intent,
    ) -> Step {
        let time = self.queue(usage.stream()).time;
        let (access, mut unwritten) = (self.access(usage, lanes, time), None);
        self.hold_against_earlier(access, rank, patch, intent)?;
        let cells = self.tensor_cells(rank);
        for index in indices(patch) {
            let cell = &mut cells[index];
            if intent == Intent::Write {
                cell.write = Some(access);
                cell.reads.clear();
                continue;
            }
            unwritten = unwritten.or(cell.write.is_none().then_some(index));
            // Whoever knows that a thread's read has finished knows it of its earlier ones too.
            let is_like = |old: &&mut Access| (old.position, old.lanes, old.usage) == (access.position, lanes, usage);
            match cell.reads.iter_mut().find(is_like) {
                Some(old) => *old = access,
                None => cell.reads.push(access),
            }
        }
        if let Some(index) = unwritten.filter(|_| self.cluster.unwritten.is_none()) {
            let message =
                format!("{} of {}, which nothing has written", usage.describe(intent), self.name(rank, index));
            let origin = Some(origin(self.agent(), first(lanes), self.pc));
            self.cluster.unwritten =
                Some(Box::new(Misstep { origin, ..Misstep::new(FaultKind::Uninitialized, message) }));
        }
        Ok(())
    }

    /// For `tcgen05.wait`.
    pub fn await_tensor_moves(&mut self, stream: Stream) {
        let queue = self.queue(stream);
        (queue.finished, queue.time) = (queue.time, queue.time + 1);
    }

    pub fn fence_before_sync(&mut self, lanes: Mask) {
        for (side, stream) in [Stream::TensorLoads, Stream::TensorStores].into_iter().enumerate() {
            let warp = self.warp();
            let Some(queue) = warp.queues[stream as usize].as_ref().filter(|queue| queue.finished > 0) else {
                continue;
            };
            let fact = Fact { agent: queue.index, time: queue.finished, lanes: Mask::MAX };
            warp.thread_sync.told[side] = fact.time;
            warp.knowledge.learn(lanes, |view| view[Order::Finished].add(fact));
        }
        if let Some(queue) = &mut self.warp().queues[Stream::TensorCore as usize] {
            let (time, idle) = (queue.time, !queue.busy);
            queue.time += 1;
            let fact = Fact { agent: self.queue(Stream::TensorIssues).index, time, lanes };
            self.warp().knowledge.learn_own(OwnFact { order: Order::Finished, fact, idle });
        }
    }

    pub fn fence_after_sync(&mut self, lanes: Mask) {
        let warp = self.warp();
        let admitted = &mut warp.thread_sync.admitted;
        admitted.iter_mut().for_each(|(holders, _)| *holders &= !lanes);
        admitted.retain(|&(holders, _)| holders != 0);
        admitted.push((lanes, warp.knowledge.frozen()));
    }

    /// A commit is no release. It tells of the lane's own work, and of all that this work could have followed: whatever
    /// the lane knows to have finished, or to have passed a proxy fence.
    pub fn commit_tensor_work(&mut self, lane: usize) -> Commitment {
        let queue = self.queue(Stream::TensorCore);
        let fact = Fact { agent: queue.index, time: queue.time, lanes: 1 << lane | !queue.busy };
        self.fence_before_sync(1 << lane);
        let ((knowledge, graph), mut known) = (self.knowledge(), View::default());
        knowledge.tell(1 << lane, &mut known, graph);
        known[Order::Finished].add(fact);
        Commitment {
            finished: std::mem::take(&mut known[Order::Finished]),
            fenced: std::mem::take(&mut known[Order::FencedShared]),
        }
    }

    fn access(&self, usage: TensorUse, lanes: Mask, time: u32) -> Access {
        Access { usage, position: self.position as u16, time, lanes, pc: self.pc }
    }

    fn tensor_cells(&mut self, rank: usize) -> &mut [Cell] {
        let (cells, len) = (&mut self.cluster.tensor_cells, COLUMNS as usize * STRIPS);
        if cells.len() < (rank + 1) * len {
            cells.resize((rank + 1) * len, Cell::default());
        }
        &mut cells[rank * len..][..len]
    }

    fn hold_against_earlier(&mut self, access: Access, rank: usize, patch: &Patch, intent: Intent) -> Step {
        // Neighbouring cells have mostly seen the same few accesses.
        let (cells, mut earlier) = (self.tensor_cells(rank), Vec::<(Access, Intent, usize)>::new());
        for index in indices(patch) {
            let reads = cells[index].reads.iter().filter(|_| intent == Intent::Write).map(|read| (read, Intent::Read));
            for (old, intent) in cells[index].write.iter().map(|write| (write, Intent::Write)).chain(reads) {
                if !earlier.iter().rev().take(STRIPS).any(|(seen, ..)| seen == old) {
                    earlier.push((*old, intent, index));
                }
            }
        }
        for (old, old_intent, index) in earlier {
            let Some(reason) = self.disorder(old, access) else { continue };
            let (this, that) = (access.usage.describe(intent), old.usage.describe(old_intent));
            let message = format!("{this} of {} races with {that}: {reason}", self.name(rank, index));
            let other = self.launch.agents[self.cluster.warps[usize::from(old.position)].agent as usize];
            let earlier = Some((self.cluster.index, origin(other, first(old.lanes), old.pc)));
            return Err(Stop::Fault(Box::new(Misstep { earlier, ..Misstep::new(FaultKind::Race, message) })));
        }
        Ok(())
    }

    /// Why a new access does not follow an old one, if it does not.
    fn disorder(&mut self, old: Access, new: Access) -> Option<&'static str> {
        let (stream, is_pipelined) = (old.usage.stream(), old.usage.is_pipelined_with(new.usage));
        let (own, other) = (&self.cluster.warps[self.position], &self.cluster.warps[usize::from(old.position)]);
        let (is_move, is_own) = (stream != Stream::TensorCore, old.position == new.position);
        let was_awaited = other.queues[stream as usize].as_ref().is_some_and(|queue| queue.finished >= old.time);
        if is_own && if is_move { was_awaited } else { is_pipelined && old.lanes == new.lanes } {
            return None;
        }
        let witnesses = [Some(stream), is_pipelined.then_some(Stream::TensorIssues)];
        let mut knows = |knowledge: &Knowledge, lanes: Mask| {
            witnesses.iter().flatten().filter_map(|&stream| other.queues[stream as usize].as_ref()).any(|queue| {
                let fact = Fact { agent: queue.index, time: old.time, lanes: old.lanes };
                let question =
                    Question { order: Order::Finished, cluster: self.cluster.index, fact, is_local: true, any: false };
                knowledge.unaware(lanes, question, &mut self.launch.graph) == 0
            })
        };
        let admitted =
            own.thread_sync.admitted.iter().filter(|(holders, knowledge)| knows(knowledge, holders & new.lanes));
        if admitted.fold(new.lanes, |unaware, (holders, _)| unaware & !holders) == 0 {
            return None;
        }
        Some(match knows(&own.knowledge, new.lanes) {
            // Freeing is synchronous, so it cannot start before the wait that precedes it.
            true if new.usage == TensorUse::Dealloc => return None,
            true => "there is no tcgen05.fence::after_thread_sync before this",
            false if !is_move => "no wait for its commit comes before this",
            false if !was_awaited => "no tcgen05.wait for that comes before this",
            false if other.thread_sync.told[usize::from(old.usage == TensorUse::Store)] < old.time => {
                "no tcgen05.fence::before_thread_sync follows the wait for that"
            }
            false => "nothing orders them, with its wait and then tcgen05.fence::before_thread_sync first",
        })
    }

    fn name(&self, rank: usize, index: usize) -> String {
        let place = format!("column {} and lane {} of tensor memory", index / STRIPS, index % STRIPS * 16);
        if rank == self.agent().rank.into() { place } else { format!("{place} in the block of rank {rank}") }
    }
}

fn indices(patch: &Patch) -> impl Iterator<Item = usize> {
    patch.columns.clone().flat_map(|column| each(patch.strips).map(move |strip| column as usize * STRIPS + strip))
}
