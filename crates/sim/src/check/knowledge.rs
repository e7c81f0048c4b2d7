//! What the lanes of one warp know.
//!
//! Lanes are not ordered with each other unless they synchronize, yet nearly always they know the same of everybody
//! else. So they share one [`View`], or a few, and what each knows of itself alone is kept apart.

use std::rc::Rc;

use super::clock::{Fact, Order, View};
use super::graph::{Graph, Link, Snapshot};
use crate::lanes::{Mask, each};

pub(super) struct Knowledge {
    /// The warp's place in the cluster's clocks.
    agent: u32,
    /// Of the accesses that it makes now. It advances whenever they are passed on.
    pub time: u32,
    /// The lanes that have accessed memory since the warp last synchronized.
    pub busy: Mask,
    /// Divides the 32 lanes.
    views: Vec<(Mask, Rc<View>)>,
    own: Vec<OwnFact>,
    /// What each lane has acquired through memory, beyond its view's link.
    pub links: [Link; 32],
    /// Only a warp that uses fences, or reads a flag without acquiring, has any.
    pub fences: Option<Box<Fences>>,
}

/// For each [`super::Distance`], for each lane, half of a synchronization.
#[derive(Default)]
pub(super) struct Fences {
    /// What a fence has released, which later strong writes will carry that far.
    pub released: [[Link; 32]; 3],
    /// What strong reads have found, which a later fence that reaches that far will acquire.
    pub observed: [[Link; 32]; 3],
}

/// A fact that each of its lanes knows only of itself.
#[derive(Clone, Copy)]
pub(super) struct OwnFact {
    pub order: Order,
    pub fact: Fact,
    /// Lanes that did nothing, for which any other can vouch. This keeps most facts whole.
    pub idle: Mask,
}

impl OwnFact {
    pub fn told_by(self, lanes: Mask) -> Option<Fact> {
        (self.fact.lanes & lanes != 0).then_some(Fact { lanes: self.fact.lanes & lanes | self.idle, ..self.fact })
    }
}

impl Knowledge {
    pub fn new(agent: u32) -> Knowledge {
        let (views, links) = (vec![(Mask::MAX, Rc::default())], [Link::NONE; 32]);
        Knowledge { agent, time: 1, busy: 0, views, own: Vec::new(), links, fences: None }
    }

    /// What the lanes know now, to be asked later.
    pub fn frozen(&self) -> Knowledge {
        Knowledge { views: self.views.clone(), own: self.own.clone(), fences: None, ..*self }
    }

    /// Program order.
    pub fn present(&self, order: Order, lanes: Mask) -> OwnFact {
        OwnFact { order, fact: Fact { agent: self.agent, time: self.time, lanes }, idle: !self.busy }
    }

    fn own_facts(&self) -> impl Iterator<Item = OwnFact> {
        self.own.iter().copied().chain([self.present(Order::Ordinary, Mask::MAX)])
    }

    /// Adds what these lanes know to a view.
    pub fn tell(&mut self, lanes: Mask, view: &mut View, graph: &mut Graph) {
        self.views.iter().filter(|(holders, _)| holders & lanes != 0).for_each(|(_, mine)| view.join(mine, graph));
        for own in self.own_facts() {
            own.told_by(lanes).into_iter().for_each(|fact| view[own.order].add(fact));
        }
        if self.links != [Link::NONE; 32] {
            each(lanes).for_each(|lane| view.link = graph.join(view.link, self.links[lane]));
        }
        self.time += 1;
    }

    /// Adds only the completions that these lanes have observed, which need no release.
    pub fn tell_finished(&self, lanes: Mask, view: &mut View) {
        let clock = &mut view[Order::Finished];
        let views = self.views.iter().filter(|(holders, _)| holders & lanes != 0);
        views.for_each(|(_, mine)| clock.join(&mine[Order::Finished]));
        let own = self.own.iter().filter(|own| own.order == Order::Finished);
        own.filter_map(|own| own.told_by(lanes)).for_each(|fact| clock.add(fact));
    }

    /// Freezes what these lanes know, and gives the snapshot of each. The caller advances the time.
    pub fn snapshots(&self, lanes: Mask, cluster: u64, graph: &mut Graph) -> [u32; 32] {
        let mut snapshots = [0; 32];
        for (holders, view) in self.views.iter().filter(|(holders, _)| holders & lanes != 0) {
            let snapshot = graph.snapshot(Snapshot { cluster, view: view.clone(), own: self.own_facts().collect() });
            each(holders & lanes).for_each(|lane| snapshots[lane] = snapshot);
        }
        snapshots
    }

    /// Changes the view of these lanes.
    pub fn learn(&mut self, lanes: Mask, mut change: impl FnMut(&mut View)) {
        for index in 0..self.views.len() {
            let (holders, view) = &mut self.views[index];
            let (others, learners) = (*holders & !lanes, *holders & lanes);
            if learners == 0 {
                continue;
            }
            let unchanged = (others != 0).then(|| (others, view.clone()));
            *holders = learners;
            change(Rc::make_mut(view));
            self.views.extend(unchanged);
        }
    }

    pub fn learn_own(&mut self, new: OwnFact) {
        self.own.retain_mut(|OwnFact { order, fact, .. }| {
            if (*order, fact.agent) == (new.order, new.fact.agent) && fact.time <= new.fact.time {
                fact.lanes &= !new.fact.lanes;
            }
            fact.lanes != 0
        });
        self.own.push(new);
    }

    /// Starts afresh from a view that has been told all that the live lanes know.
    pub fn adopt(&mut self, live: Mask, view: Rc<View>) {
        self.views.clear();
        self.views.push((Mask::MAX, view));
        self.own.clear();
        self.links = [Link::NONE; 32];
        self.busy &= !live;
    }

    pub fn proxy_fence(&mut self, lanes: Mask, order: Order, graph: &mut Graph) {
        self.learn(lanes, |view| view.fence(order, graph));
        let ordinary = self.own_facts().filter(|own| own.order == Order::Ordinary && own.fact.lanes & lanes != 0);
        for OwnFact { fact, idle, .. } in ordinary.collect::<Vec<_>>() {
            self.learn_own(OwnFact { order, fact: Fact { lanes: fact.lanes & lanes, ..fact }, idle });
        }
        each(lanes).for_each(|lane| self.links[lane] = graph.fence(self.links[lane], order));
        self.time += 1;
    }

    /// The quick answer for an agent of the warp's own cluster: every lane knows of every lane's accesses.
    #[inline]
    pub fn all_know(&self, order: Order, agent: u32, time: u32) -> bool {
        self.views.iter().all(|(_, view)| view[order].lanes(agent, time) == Mask::MAX)
    }

    /// Those of `lanes` that do not know of an access.
    #[inline]
    pub fn unaware(&self, lanes: Mask, question: Question, graph: &mut Graph) -> Mask {
        let Question { order, fact, is_local, any, .. } = question;
        let mut unaware = 0;
        for (holders, view) in self.views.iter().filter(|(holders, _)| holders & lanes != 0) {
            let known = if is_local { view[order].lanes(fact.agent, fact.time) } else { 0 };
            if !answers(known, fact.lanes, any) {
                let is_unaware = |&lane: &usize| !self.lane_knows(lane, view, known, question, graph);
                unaware = each(holders & lanes).filter(is_unaware).fold(unaware, |mask, lane| mask | 1 << lane);
            }
        }
        unaware
    }

    fn lane_knows(&self, lane: usize, view: &View, mut known: Mask, question: Question, graph: &mut Graph) -> bool {
        let Question { order, cluster, fact, is_local, any } = question;
        let covers = |own: OwnFact| {
            (own.order, own.fact.agent) == (order, fact.agent)
                && own.fact.time >= fact.time
                && own.fact.lanes >> lane & 1 != 0
        };
        if is_local && self.own_facts().any(covers) {
            known |= 1 << lane;
        }
        answers(known, fact.lanes, any) || {
            let wanted = Fact { lanes: fact.lanes & !known, ..fact };
            answers(known | graph.search([view.link, self.links[lane]], order, cluster, wanted), fact.lanes, any)
        }
    }
}

/// Whether an access is known.
#[derive(Clone, Copy)]
pub(super) struct Question {
    pub order: Order,
    pub cluster: u64,
    pub fact: Fact,
    /// That cluster is the asking warp's own.
    pub is_local: bool,
    /// It is enough to know of one of the lanes.
    pub any: bool,
}

#[inline]
fn answers(known: Mask, wanted: Mask, any: bool) -> bool {
    if any { wanted & known != 0 } else { wanted & !known == 0 }
}
