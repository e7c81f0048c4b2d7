//! Strong accesses and fences: synchronization through memory.
//!
//! A release, or a strong write after a fence, leaves what its lane knows with the location. Atomics add to that and
//! plain strong stores replace it. An acquire, or a strong read before a fence, takes it, if both scopes reach.

use warploom_ptx::{Access, Scope, Sem, Space};

use super::clock::Order;
use super::graph::Link;
use super::records::Manner;
use super::shadow::Shadow;
use super::visit::Visit;
use super::{Agent, Checker, Distance};
use crate::lanes::{Mask, each};
use crate::memory::is_in;
use crate::warp::Step;

/// The ordering suffixes of a strong access or a fence.
#[derive(Clone, Copy)]
pub(crate) struct Strength {
    pub(super) acquires: bool,
    pub(super) releases: bool,
    pub(super) scope: Distance,
}

impl Strength {
    pub fn new(sem: Sem, scope: Scope) -> Strength {
        let both = matches!(sem, Sem::AcqRel | Sem::Sc);
        Strength { acquires: both || sem == Sem::Acquire, releases: both || sem == Sem::Release, scope: scope.into() }
    }

    /// `None` for a weak load or store.
    pub fn of(access: &Access) -> Option<Strength> {
        access.sem.filter(|&sem| sem != Sem::Weak).map(|_| Strength::of_atomic(access))
    }

    pub fn of_atomic(access: &Access) -> Strength {
        Strength::new(access.sem.unwrap_or(Sem::Relaxed), access.scope.unwrap_or(Scope::Gpu))
    }
}

/// The releases that a location carries.
pub(super) struct Flag {
    /// For each [`Distance`], those whose scope reaches that far.
    links: [Link; 3],
    /// The first that released, and how far from it the others were.
    home: Agent,
    spread: Distance,
}

impl Checker<'_> {
    pub fn load(&mut self, strength: Option<Strength>, addresses: &[u64; 32], len: u64, lanes: Mask) -> Step {
        if let Some(strength) = strength {
            each(lanes).for_each(|lane| self.observe(strength, addresses[lane], lane));
        }
        let manner = Manner::new(self.pc, strength.map(|strength| strength.scope), 0);
        self.visit_by_threads(lanes, manner).read_each(addresses, len, lanes)
    }

    /// The caller makes the store through the visit.
    pub fn store(&mut self, strength: Option<Strength>, addresses: &[u64; 32], lanes: Mask) -> Visit<'_> {
        let Some(strength) = strength else { return self.visit(lanes) };
        let (snapshots, time) = self.prepare_release(strength, lanes);
        for lane in each(lanes) {
            self.shadow(addresses[lane]).flags.remove(&addresses[lane]);
            self.publish(strength, addresses[lane], lane, snapshots[lane]);
        }
        let agent = self.warp().agent;
        self.visit_as(agent, time, Manner::new(self.pc, Some(strength.scope), 0))
    }

    /// An `atom` if it `returns` the old value, or else a `red`.
    pub fn atomic(&mut self, strength: Strength, returns: bool, addresses: &[u64; 32], len: u64, lanes: Mask) -> Step {
        let (snapshots, time) = self.prepare_release(strength, lanes);
        let (agent, manner) = (self.warp().agent, Manner::new(self.pc, Some(strength.scope), Manner::UPDATES));
        for lane in each(lanes) {
            if returns {
                self.observe(strength, addresses[lane], lane);
            }
            self.publish(strength, addresses[lane], lane, snapshots[lane]);
        }
        let mut visit = self.visit_as(agent, time, manner);
        each(lanes).try_for_each(|lane| visit.update(addresses[lane], len, 1 << lane, returns))
    }

    pub fn fence(&mut self, strength: Strength, lanes: Mask) {
        let (cluster, reach) = (self.cluster.index, strength.scope as usize + 1);
        let (knowledge, graph) = self.knowledge();
        let snapshots = knowledge.snapshots(if strength.releases { lanes } else { 0 }, cluster, graph);
        let fences = knowledge.fences.get_or_insert_default();
        for lane in each(lanes) {
            let link = &mut knowledge.links[lane];
            for observed in fences.observed[..reach].iter_mut().filter(|_| strength.acquires) {
                *link = graph.join(*link, std::mem::take(&mut observed[lane]));
            }
            if strength.releases {
                let release = graph.release(snapshots[lane], lane, *link);
                fences.released[..reach].iter_mut().for_each(|released| released[lane] = release);
            }
        }
        knowledge.time += 1;
    }

    pub fn proxy_fence(&mut self, space: Space, lanes: Mask) {
        let (knowledge, graph) = self.knowledge();
        if space != Space::Global {
            knowledge.proxy_fence(lanes, Order::FencedShared, graph);
        }
        if matches!(space, Space::Global | Space::Generic) {
            knowledge.proxy_fence(lanes, Order::FencedGlobal, graph);
        }
    }

    pub fn mbarrier_init_fence(&mut self, lanes: Mask) {
        let knowledge = &mut self.warp().knowledge;
        let mut inits = knowledge.present(Order::Finished, lanes);
        // The fence covers only each lane's own initializations, even those that other lanes know of.
        inits.idle = 0;
        knowledge.learn_own(inits);
        knowledge.time += 1;
    }

    /// Returns each lane's snapshot, and the time of the write itself, which the release includes.
    fn prepare_release(&mut self, strength: Strength, lanes: Mask) -> ([u32; 32], u32) {
        let cluster = self.cluster.index;
        let (knowledge, graph) = self.knowledge();
        knowledge.busy |= lanes;
        let prepared = (knowledge.snapshots(if strength.releases { lanes } else { 0 }, cluster, graph), knowledge.time);
        knowledge.time += u32::from(strength.releases);
        prepared
    }

    fn observe(&mut self, strength: Strength, address: u64, lane: usize) {
        let agent = self.agent();
        let Some(flag) = self.shadow(address).flags.get(&address) else { return };
        let distance = flag.spread.max(flag.home.distance(agent));
        let link = flag.links[distance as usize];
        self.receive(link, distance, strength, lane);
    }

    /// A lane has read what carries a release from that far away.
    pub(super) fn receive(&mut self, link: Link, distance: Distance, strength: Strength, lane: usize) {
        let (knowledge, graph) = self.knowledge();
        let held = match strength.acquires && strength.scope >= distance {
            true => &mut knowledge.links[lane],
            false => &mut knowledge.fences.get_or_insert_default().observed[distance as usize][lane],
        };
        *held = graph.join(*held, link);
    }

    fn publish(&mut self, strength: Strength, address: u64, lane: usize, snapshot: u32) {
        let home = self.agent();
        let (knowledge, graph) = self.knowledge();
        let mut links = knowledge.fences.as_ref().map_or([Link::NONE; 3], |f| [0, 1, 2].map(|d| f.released[d][lane]));
        if strength.releases {
            links[..=strength.scope as usize].fill(graph.release(snapshot, lane, knowledge.links[lane]));
        }
        if links == [Link::NONE; 3] {
            return;
        }
        let shadow = if is_in(Space::Shared, address) { &mut self.cluster.shared } else { &mut self.launch.global };
        let flag = shadow.flags.entry(address).or_insert(Flag { links, home, spread: Distance::Block });
        flag.spread = flag.spread.max(flag.home.distance(home));
        flag.links.iter_mut().zip(links).for_each(|(held, link)| *held = self.launch.graph.join(*held, link));
    }

    fn shadow(&mut self, address: u64) -> &mut Shadow {
        if is_in(Space::Shared, address) { &mut self.cluster.shared } else { &mut self.launch.global }
    }
}
