//! What barriers and mbarriers pass on.
//!
//! An arrival that is relaxed, or whose scope is too narrow, orders no ordinary access. It still passes on that
//! asynchronous work has finished, since no later write can reach back into a read that is over.

use std::rc::Rc;

use super::clock::{Clock, Fact, Order, View};
use super::graph::Snapshot;
use super::records::Manner;
use super::visit::Visit;
use super::{Checker, ClusterHistory, Distance, Stream, Strength};
use crate::FaultKind;
use crate::lanes::{Mask, each};
use crate::memory::SharedPlace;
use crate::warp::{Misstep, Origin, Step, Stop, fault};

/// The current use of a named barrier.
#[derive(Default)]
pub(super) struct Meeting {
    view: View,
    /// One bit a warp.
    arrived: u32,
    /// The warps that wait, by their position in the cluster, with their live lanes.
    waiting: Vec<(usize, Mask)>,
    last: Option<Origin>,
}

/// What an mbarrier has gathered. All of it accumulates, since each arrival reads the one before.
#[derive(Default)]
pub(crate) struct Phases {
    current: Arrivals,
    completed: Arrivals,
    /// For each warp that sends work here: its position, the kind of work, its agent, and how much it has sent.
    senders: Vec<(usize, Stream, (u32, u32), u32)>,
}

#[derive(Clone, Default)]
struct Arrivals {
    /// What any wait gets.
    finished: View,
    /// What the barrier's own block and the other blocks have released.
    released: [Option<Rc<View>>; 2],
}

/// What an mbarrier learns when some asynchronous work completes on it.
#[derive(Clone, Copy)]
pub(crate) struct Completion(Order, Fact);

/// What an mbarrier learns from a `tcgen05.commit`: work that has finished, and accesses behind a proxy fence.
pub(crate) struct Commitment {
    pub(super) finished: Clock,
    pub(super) fenced: Clock,
}

impl Phases {
    pub fn complete_commit(&mut self, Commitment { finished, fenced }: &Commitment) {
        for (order, clock) in [(Order::Finished, finished), (Order::FencedShared, fenced), (Order::Ordinary, fenced)] {
            self.current.finished[order].join(clock);
        }
    }

    pub fn complete_work(&mut self, Completion(order, fact): Completion) {
        self.current.finished[order].add(fact);
    }

    pub fn complete_phase(&mut self) {
        self.completed = self.current.clone();
    }
}

impl ClusterHistory {
    /// To be called when a block has exited.
    pub fn check_barriers(&self, rank: usize) -> Step {
        match (0..).zip(&self.meetings[rank]).find_map(|(id, meeting)| Some((id, meeting.last?))) {
            Some((id, origin)) => {
                let message = format!("the block exited, and nothing ever matched this arrival on barrier {id}");
                fault(FaultKind::Barrier, message).map_err(|stop| stop.at(origin))
            }
            None => Ok(()),
        }
    }
}

impl Checker<'_> {
    pub fn sync_warp(&mut self, members: Mask, live: Mask) {
        let ((knowledge, graph), mut view) = (self.knowledge(), View::default());
        knowledge.tell(members, &mut view, graph);
        if members == live {
            knowledge.adopt(live, Rc::new(view));
        } else {
            knowledge.learn(members, |own| own.clone_from(&view));
        }
    }

    pub fn arrive_named(&mut self, id: u32, lanes: Mask, waits: bool) -> Step {
        let agent = self.agent();
        let meeting = &mut self.cluster.meetings[usize::from(agent.rank)][id as usize];
        if meeting.arrived >> agent.warp & 1 != 0 {
            let message = format!("a warp arrives on barrier {id} again before the other warps have");
            return Err(Stop::Fault(Box::new(Misstep::new(FaultKind::Barrier, message))));
        }
        meeting.arrived |= 1 << agent.warp;
        meeting.last = Some(super::report::origin(agent, 0, self.pc));
        meeting.waiting.extend(waits.then_some((self.position, lanes)));
        self.cluster.warps[self.position].knowledge.tell(lanes, &mut meeting.view, &mut self.launch.graph);
        Ok(())
    }

    pub fn complete_named(&mut self, id: u32) {
        let rank = usize::from(self.agent().rank);
        let Meeting { view, waiting, .. } = std::mem::take(&mut self.cluster.meetings[rank][id as usize]);
        let view = Rc::new(view);
        waiting.into_iter().for_each(|(warp, live)| self.cluster.warps[warp].knowledge.adopt(live, view.clone()));
    }

    pub fn arrive_cluster(&mut self, generation: u64, relaxed: bool, lanes: Mask) {
        let mut view = std::mem::take(&mut self.cluster.generations[generation as usize % 2]);
        self.warp().knowledge.tell_finished(lanes, &mut view);
        self.release_into(&mut view, !relaxed, Distance::Cluster, lanes);
        self.cluster.generations[generation as usize % 2] = view;
    }

    pub fn await_cluster(&mut self, generation: u64, lanes: Mask) {
        let view = &self.cluster.generations[generation as usize % 2];
        self.cluster.warps[self.position].knowledge.learn(lanes, |own| own.join(view, &mut self.launch.graph));
    }

    /// Checks that the lanes may use an mbarrier at all.
    pub fn use_mbarrier(&mut self, mbar: SharedPlace, lanes: Mask) -> Step {
        self.visit(0).use_mbarrier(mbar.address(), lanes)
    }

    pub fn arrive_mbarrier(&mut self, phases: &mut Phases, rank: usize, strength: Strength, lane: usize) {
        let distance = if rank == self.agent().rank.into() { Distance::Block } else { Distance::Cluster };
        let releases = strength.releases && strength.scope >= distance;
        self.warp().knowledge.tell_finished(1 << lane, &mut phases.current.finished);
        if releases || self.warp().knowledge.fences.is_some() {
            let view = Rc::make_mut(phases.current.released[distance as usize].get_or_insert_default());
            self.release_into(view, releases, distance, 1 << lane);
        }
    }

    /// The lanes have seen the latest phase complete.
    pub fn await_mbarrier(&mut self, phases: &Phases, strength: Strength, lanes: Mask) {
        let (Arrivals { finished, released }, cluster) = (&phases.completed, self.cluster.index);
        let (knowledge, graph) = self.knowledge();
        knowledge.learn(lanes, |own| own.join(finished, graph));
        for (view, distance) in released.iter().zip([Distance::Block, Distance::Cluster]) {
            let (Some(view), (knowledge, graph)) = (view, self.knowledge()) else { continue };
            if strength.acquires && strength.scope >= distance {
                knowledge.learn(lanes, |own| own.join(view, graph));
            } else {
                let snapshot = graph.snapshot(Snapshot { cluster, view: view.clone(), own: Box::default() });
                let link = graph.release(snapshot, 0, Default::default());
                each(lanes).for_each(|lane| self.receive(link, distance, strength, lane));
            }
        }
    }

    /// Starts a bulk load or an `st.async`. Its completion tells of its own accesses, and of nothing before it.
    pub fn send(&mut self, phases: &mut Phases, stream: Stream) -> (Completion, Visit<'_>) {
        let known = phases.senders.iter().position(|sender| (sender.0, sender.1) == (self.position, stream));
        let sender = known.unwrap_or_else(|| {
            let agent = self.launch.enlist(self.cluster, self.position, Some(stream));
            phases.senders.push((self.position, stream, agent, 0));
            phases.senders.len() - 1
        });
        let (_, _, (agent, index), sent) = &mut phases.senders[sender];
        *sent += 1;
        let order = if stream == Stream::Sends { Order::Ordinary } else { Order::Finished };
        let completion = Completion(order, Fact { agent: *index, time: *sent, lanes: Mask::MAX });
        (completion, self.visit_as(*agent, *sent, Manner::new(self.pc, None, 0)))
    }

    /// For `cp.async.mbarrier.arrive`.
    pub fn send_copies(&mut self, lane: usize) -> Completion {
        Completion(Order::Ordinary, self.copies_so_far(lane))
    }

    /// An arrival that does not release still carries what an earlier fence released.
    fn release_into(&mut self, view: &mut View, releases: bool, distance: Distance, lanes: Mask) {
        let (knowledge, graph) = self.knowledge();
        if releases {
            knowledge.tell(lanes, view, graph);
        } else if let Some(fences) = &knowledge.fences {
            each(lanes).for_each(|lane| view.link = graph.join(view.link, fences.released[distance as usize][lane]));
        }
    }
}
