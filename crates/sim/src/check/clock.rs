//! Vector clocks over the agents of one cluster.
//!
//! A clock has one time for each agent, not for each thread. Lanes appear only while some are known further than the
//! rest of their warp, as after one of them has arrived on an mbarrier with no `bar.warp.sync` before it.

use std::ops::{Index, IndexMut};

use super::graph::{Graph, Link};
use crate::lanes::Mask;

/// These lanes of an agent have made all their accesses up to this time. Times start at 1.
#[derive(Clone, Copy)]
pub(super) struct Fact {
    pub agent: u32,
    pub time: u32,
    pub lanes: Mask,
}

#[derive(Clone, Default)]
pub(super) struct Clock {
    whole: Vec<u32>,
    /// Each is later than its agent's entry in `whole`.
    partial: Vec<Fact>,
}

impl Clock {
    /// The lanes whose accesses at this time are known.
    #[inline]
    pub fn lanes(&self, agent: u32, time: u32) -> Mask {
        if self.whole.get(agent as usize).is_some_and(|&known| known >= time) {
            return Mask::MAX;
        }
        let later = self.partial.iter().filter(|fact| fact.agent == agent && fact.time >= time);
        later.fold(0, |lanes, fact| lanes | fact.lanes)
    }

    pub fn add(&mut self, mut new: Fact) {
        let known = self.lanes(new.agent, new.time);
        if new.lanes & !known == 0 {
            return;
        }
        if new.lanes | known == Mask::MAX {
            self.grow(new.agent as usize + 1);
            self.whole[new.agent as usize] = new.time;
            self.partial.retain(|fact| fact.agent != new.agent || fact.time > new.time);
            return;
        }
        new.lanes |= known;
        self.partial.retain_mut(|fact| {
            if fact.agent == new.agent && fact.time <= new.time {
                fact.lanes &= !new.lanes;
            }
            fact.lanes != 0
        });
        self.partial.push(new);
    }

    pub fn join(&mut self, other: &Clock) {
        self.grow(other.whole.len());
        self.whole.iter_mut().zip(&other.whole).for_each(|(mine, &theirs)| *mine = theirs.max(*mine));
        self.partial.retain(|fact| self.whole.get(fact.agent as usize).is_none_or(|&known| known < fact.time));
        other.partial.iter().for_each(|&fact| self.add(fact));
    }

    fn grow(&mut self, len: usize) {
        if self.whole.len() < len {
            self.whole.resize(len, 0);
        }
    }
}

/// The ways in which an access can be known.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Order {
    /// An access through the generic proxy, which came before.
    Ordinary,
    /// The same, with a proxy fence for shared memory on the way.
    FencedShared,
    /// The same, with a proxy fence for global memory on the way.
    FencedGlobal,
    /// Asynchronous work whose completion was observed, or an `mbarrier.init` that `fence.mbarrier_init` followed.
    Finished,
}

/// All that a thread knows, or that a barrier passes on.
#[derive(Clone, Default)]
pub(super) struct View {
    clocks: [Clock; 4],
    /// What was acquired through memory.
    pub link: Link,
}

impl View {
    pub fn join(&mut self, other: &View, graph: &mut Graph) {
        self.clocks.iter_mut().zip(&other.clocks).for_each(|(mine, theirs)| mine.join(theirs));
        self.link = graph.join(self.link, other.link);
    }

    /// `order` is one of the two fenced ones.
    pub fn fence(&mut self, order: Order, graph: &mut Graph) {
        let [ordinary, fenced @ ..] = &mut self.clocks;
        fenced[order as usize - 1].join(ordinary);
        self.link = graph.fence(self.link, order);
    }
}

impl Index<Order> for View {
    type Output = Clock;

    fn index(&self, order: Order) -> &Clock {
        &self.clocks[order as usize]
    }
}

impl IndexMut<Order> for View {
    fn index_mut(&mut self, order: Order) -> &mut Clock {
        &mut self.clocks[order as usize]
    }
}
