//! What releases and acquires pass on, kept as a graph and searched only on demand.
//!
//! Any lane of the grid can synchronize with any other through memory. A clock for that would grow with the grid, and
//! be copied by every atomic of a histogram that never needs it. So a release only adds a node that points at what its
//! lane knew, and the graph is searched when an access conflicts with one that no barrier orders.

use std::collections::BinaryHeap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::clock::{Clock, Fact, Order, View};
use super::knowledge::OwnFact;
use crate::lanes::Mask;

/// Beyond this many unfinished searches, all are forgotten.
const MAX_SEARCHES: usize = 256;

/// A node and all that it reaches. A node is newer, and so greater, than those that it points at.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Link(u32);

impl Link {
    pub const NONE: Link = Link(0);
}

#[derive(Clone, Copy)]
enum Node {
    Join(Link, Link),
    Release { snapshot: u32, lane: u8, before: Link },
    ProxyFence { order: Order, before: Link },
}

/// What some lanes of a warp knew at a release.
pub(super) struct Snapshot {
    pub cluster: u64,
    pub view: Rc<View>,
    pub own: Box<[OwnFact]>,
}

#[derive(Default)]
pub(super) struct Graph {
    nodes: Vec<Node>,
    snapshots: Vec<Snapshot>,
    searches: FxHashMap<([Link; 2], Order), Search>,
}

/// A search, newest node first, that stops at the answer to one question and resumes for the next.
#[derive(Default)]
struct Search {
    /// Each with whether the path to it has passed the proxy fence that is wanted.
    frontier: BinaryHeap<(Link, bool)>,
    last: (Link, bool),
    found: FxHashMap<u64, Clock>,
}

impl Graph {
    pub fn join(&mut self, a: Link, b: Link) -> Link {
        let (old, new) = (a.min(b), a.max(b));
        if old == Link::NONE || old == new {
            return new;
        }
        // A polling loop makes the same join again and again, and so do the lanes of one warp.
        match (self.node(new), self.nodes.last()) {
            (Node::Join(x, y), _) if x == old || y == old => new,
            (Node::Release { before, .. } | Node::ProxyFence { before, .. }, _) if before == old => new,
            (_, Some(&Node::Join(x, y))) if (x, y) == (old, new) => Link(self.nodes.len() as u32),
            _ => self.push(Node::Join(old, new)),
        }
    }

    pub fn fence(&mut self, before: Link, order: Order) -> Link {
        if before == Link::NONE || matches!(self.node(before), Node::ProxyFence { order: last, .. } if last == order) {
            return before;
        }
        self.push(Node::ProxyFence { order, before })
    }

    pub fn snapshot(&mut self, snapshot: Snapshot) -> u32 {
        self.snapshots.push(snapshot);
        self.snapshots.len() as u32 - 1
    }

    pub fn release(&mut self, snapshot: u32, lane: usize, before: Link) -> Link {
        self.push(Node::Release { snapshot, lane: lane as u8, before })
    }

    /// Those of the wanted lanes, of an agent of that cluster, that the roots know of.
    pub fn search(&mut self, roots: [Link; 2], order: Order, cluster: u64, wanted: Fact) -> Mask {
        if roots == [Link::NONE; 2] {
            return 0;
        }
        if self.searches.len() > MAX_SEARCHES {
            self.searches.clear();
        }
        let start = || Search { frontier: roots.map(|root| (root, false)).into(), ..Search::default() };
        let search = self.searches.entry((roots, order)).or_insert_with(start);
        loop {
            let known = search.found.get(&cluster).map_or(0, |clock| clock.lanes(wanted.agent, wanted.time));
            if wanted.lanes & !known == 0 || !search.advance(&self.nodes, &self.snapshots, order) {
                return wanted.lanes & known;
            }
        }
    }

    fn node(&self, link: Link) -> Node {
        self.nodes[link.0 as usize - 1]
    }

    fn push(&mut self, node: Node) -> Link {
        self.nodes.push(node);
        Link(self.nodes.len() as u32)
    }
}

impl Search {
    /// Visits one more node. Returns false if there is none.
    fn advance(&mut self, nodes: &[Node], snapshots: &[Snapshot], order: Order) -> bool {
        let Some((link, fenced)) = self.frontier.pop() else { return false };
        // All the paths to a node are in the heap before it comes out, so repeats come out together.
        if link == Link::NONE || std::mem::replace(&mut self.last, (link, fenced)) == (link, fenced) {
            return true;
        }
        match nodes[link.0 as usize - 1] {
            Node::Join(a, b) => self.frontier.extend([(a, fenced), (b, fenced)]),
            Node::ProxyFence { order: passed, before } => self.frontier.push((before, fenced || passed == order)),
            Node::Release { snapshot, lane, before } => {
                let Snapshot { cluster, view, own } = &snapshots[snapshot as usize];
                let (clock, order) =
                    (self.found.entry(*cluster).or_default(), if fenced { Order::Ordinary } else { order });
                clock.join(&view[order]);
                let own = own.iter().filter(|own| own.order == order);
                own.filter_map(|own| own.told_by(1 << lane)).for_each(|fact| clock.add(fact));
                self.frontier.extend([(before, fenced), (view.link, fenced)]);
            }
        }
        true
    }
}
