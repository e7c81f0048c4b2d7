//! Asynchronous work that is committed in groups.
//!
//! Its accesses are recorded at issue, by an agent of their own, at a time that nobody knows of. The wait that covers
//! their group teaches that time to the waiting lane. So they conflict with all that lies between issue and wait.

use super::Checker;
use super::Distance;
use super::clock::{Fact, Order};
use super::knowledge::OwnFact;
use super::records::Manner;
use super::visit::Visit;
use crate::lanes::{Mask, each};
use crate::warp::Step;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stream {
    /// `cp.async`.
    Copies,
    Wgmma,
    /// The two halves of bulk stores, which can be waited for apart.
    StoreReads,
    StoreWrites,
    /// `tcgen05.mma` and `tcgen05.cp`, and the mere fact that they have been issued.
    TensorCore,
    TensorIssues,
    TensorLoads,
    TensorStores,
    /// Bulk loads, `st.async` and `try_cancel`, which complete on an mbarrier and have no queue.
    Loads,
    Sends,
    Responses,
}

/// One stream of one warp.
pub(super) struct Queue {
    /// In the launch, and in the cluster.
    agent: u32,
    pub index: u32,
    /// Of the work that is issued now.
    pub time: u32,
    /// Up to when any lane has waited.
    pub finished: u32,
    /// Whether any was issued since an mbarrier was last told to track it.
    has_new_work: bool,
    /// The lanes that have ever issued any.
    pub busy: Mask,
    /// The time of each group and the lanes that have yet to wait for it, oldest first.
    groups: Vec<(u32, Mask)>,
}

impl Checker<'_> {
    pub fn issue(&mut self, stream: Stream, lanes: Mask) -> Visit<'_> {
        self.issue_as(stream, lanes, Manner::new(self.pc, None, 0))
    }

    /// The writes of a bulk reduction are relaxed, at the scope of the GPU.
    pub fn issue_reduction(&mut self, lane: usize, mut spans: impl Iterator<Item = (u64, u64)>) -> Step {
        let manner = Manner::new(self.pc, Some(Distance::Grid), Manner::UPDATES);
        let mut visit = self.issue_as(Stream::StoreWrites, 1 << lane, manner);
        spans.try_for_each(|(address, len)| visit.update(address, len, 1 << lane, false))
    }

    fn issue_as(&mut self, stream: Stream, lanes: Mask, manner: Manner) -> Visit<'_> {
        let queue = self.queue(stream);
        (queue.busy, queue.has_new_work) = (queue.busy | lanes, true);
        let (agent, time) = (queue.agent, queue.time);
        self.visit_as(agent, time, manner)
    }

    pub fn commit(&mut self, stream: Stream, lanes: Mask) {
        let queue = self.queue(stream);
        queue.groups.push((queue.time, lanes));
        queue.time += 1;
    }

    /// The lanes have waited for all but their latest `keep` groups.
    pub fn await_groups(&mut self, stream: Stream, lanes: Mask, keep: u32) {
        let queue = self.queue(stream);
        let (mut newer, mut facts, mut undecided) = ([0; 32], Vec::new(), lanes);
        for (time, waiting) in queue.groups.iter_mut().rev() {
            let mut due = 0;
            for lane in each(*waiting & lanes) {
                due |= Mask::from(newer[lane] >= keep) << lane;
                newer[lane] += 1;
            }
            if due & undecided != 0 {
                facts.push(Fact { agent: queue.index, time: *time, lanes: due & undecided });
                queue.finished = queue.finished.max(*time);
            }
            (*waiting, undecided) = (*waiting & !due, undecided & !due);
        }
        queue.groups.retain(|&(_, waiting)| waiting != 0);
        let (idle, knowledge) = (!queue.busy, &mut self.warp().knowledge);
        for fact in facts {
            match stream {
                // The lanes of a warp compute and wait together.
                Stream::Wgmma => knowledge.learn(lanes, |view| view[Order::Finished].add(fact)),
                Stream::Copies => knowledge.learn_own(OwnFact { order: Order::Ordinary, fact, idle }),
                _ => knowledge.learn_own(OwnFact { order: Order::Finished, fact, idle }),
            }
        }
    }

    /// That a lane's `cp.async` copies so far have finished.
    pub(super) fn copies_so_far(&mut self, lane: usize) -> Fact {
        let queue = self.queue(Stream::Copies);
        // The lanes of one instruction get one time, so that their facts merge into one about the whole warp.
        queue.time += u32::from(std::mem::take(&mut queue.has_new_work));
        Fact { agent: queue.index, time: queue.time - 1, lanes: 1 << lane | !queue.busy }
    }

    pub(super) fn queue(&mut self, stream: Stream) -> &mut Queue {
        if self.warp().queues[stream as usize].is_none() {
            let (agent, index) = self.launch.enlist(self.cluster, self.position, Some(stream));
            let queue = Queue { agent, index, time: 1, finished: 0, has_new_work: false, busy: 0, groups: Vec::new() };
            return self.warp().queues[stream as usize].insert(queue);
        }
        self.warp().queues[stream as usize].as_mut().expect("it was just found")
    }
}
