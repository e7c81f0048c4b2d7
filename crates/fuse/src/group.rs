//! Gathers realized nodes into groups, each of which is one launch or one call, and puts the groups in order.
//!
//! Each node in turn joins the groups that compute its operands, and then those that read the same large buffers. A
//! merge needs a body that builds, and no path between the two groups through a third.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use crate::body::Body;
use crate::domain::Kind;
use crate::epilogue;
use crate::graph::{NodeId, Op};
use crate::realize::Analysis;

/// Limits on one kernel, which keep it within its registers and ptxas quick.
const MEMBERS: usize = 32;
const ACCESSES: usize = 48;
const VALUES: usize = 400;
/// How many of a buffer's latest readers a node tries to join.
const SIBLINGS: usize = 4;

/// The sorted members of each group, in the order of running. Inputs are in none.
pub fn run(analysis: &Analysis<'_>) -> Vec<Vec<NodeId>> {
    let nodes = &analysis.graph.nodes;
    let mut groups = Groups {
        analysis,
        home: (0..nodes.len()).collect(),
        members: vec![Vec::new(); nodes.len()],
        before: vec![BTreeSet::new(); nodes.len()],
    };
    let (mut last_ordered, mut last_finish) = (None, BTreeMap::new());
    for (id, node) in nodes.iter().enumerate().filter(|(id, _)| analysis.realized[*id]) {
        match node.op {
            Op::Input => continue,
            Op::Result { call } => groups.home[id] = call,
            _ => groups.before[id]
                .extend(analysis.reads[id].keys().filter(|&&read| !matches!(nodes[read].op, Op::Input))),
        }
        groups.members[groups.home[id]].push(id);
        match &node.op {
            Op::Call { ordered: true, .. } => groups.before[id].extend(last_ordered.replace(id)),
            Op::Call { .. } | Op::Result { .. } | Op::Matmul { .. } => {}
            // Folding parts takes less time than a launch, so such kernels gather whatever they read.
            Op::Reduce { source, .. } if matches!(nodes[source.node].op, Op::Reduce { parts: Some(_), .. }) => {
                last_finish.insert(source.shape.clone(), id).into_iter().for_each(|other| groups.merge(id, other));
            }
            _ => groups.partners(id).into_iter().for_each(|other| groups.merge(id, other)),
        }
    }
    groups.ordered()
}

/// A group is named after one of its members.
struct Groups<'a> {
    analysis: &'a Analysis<'a>,
    home: Vec<NodeId>,
    members: Vec<Vec<NodeId>>,
    /// Nodes that must be done before each group.
    before: Vec<BTreeSet<NodeId>>,
}

impl Groups<'_> {
    /// The nodes whose kernels this one would gain by joining, the best first.
    fn partners(&self, id: NodeId) -> Vec<NodeId> {
        let (analysis, nodes) = (self.analysis, &self.analysis.graph.nodes);
        let mut reads: Vec<(NodeId, i64)> = analysis.reads[id].iter().map(|(node, bytes)| (*node, *bytes)).collect();
        reads.sort_by_key(|&(node, bytes)| Reverse((bytes, node)));
        let mut partners: Vec<NodeId> =
            reads.iter().map(|read| read.0).filter(|&node| !nodes[node].is_given()).collect();
        for &(shared, _) in reads.iter().filter(|(_, bytes)| 4 * bytes >= reads[0].1) {
            let earlier = analysis.readers[shared].iter().rev().filter(|&&reader| reader < id);
            partners.extend(earlier.filter(|&&reader| !self.is_opaque(self.home[reader])).take(SIBLINGS));
        }
        let mut seen = BTreeSet::new();
        partners.retain(|&partner| seen.insert(self.home[partner]));
        partners
    }

    fn is_opaque(&self, group: NodeId) -> bool {
        let nodes = &self.analysis.graph.nodes;
        self.members[group].iter().any(|&member| matches!(nodes[member].op, Op::Call { .. } | Op::Matmul { .. }))
    }

    fn merge(&mut self, a: NodeId, b: NodeId) {
        let (a, b) = (self.home[a], self.home[b]);
        let mut members = [&self.members[a][..], &self.members[b][..]].concat();
        members.sort_unstable();
        if a == b || members.len() > MEMBERS || self.detours(a, b) || self.detours(b, a) || !self.fits(&members) {
            return;
        }
        members.iter().for_each(|&member| self.home[member] = b);
        (self.members[a], self.members[b]) = (Vec::new(), members);
        let before = std::mem::take(&mut self.before[a]);
        self.before[b].extend(before);
    }

    fn fits(&self, members: &[NodeId]) -> bool {
        let Some(body) = Body::build(self.analysis, members) else { return false };
        let small = body.loads().count() + body.stores.len() <= ACCESSES && body.used.len() <= VALUES;
        small && (!matches!(body.domain.kind, Kind::Matmul(_)) || epilogue::fits(self.analysis, &body, members))
    }

    fn earlier(&self, group: NodeId) -> BTreeSet<NodeId> {
        self.before[group].iter().map(|&node| self.home[node]).filter(|&other| other != group).collect()
    }

    /// Whether `late` waits for a third group that waits for `early`.
    fn detours(&self, late: NodeId, early: NodeId) -> bool {
        let mut seen = vec![false; self.home.len()];
        let mut stack: Vec<NodeId> = self.earlier(late).into_iter().filter(|&group| group != early).collect();
        while let Some(group) = stack.pop() {
            if group == early {
                return true;
            }
            if !std::mem::replace(&mut seen[group], true) {
                stack.extend(self.before[group].iter().map(|&node| self.home[node]));
            }
        }
        false
    }

    /// As near to the graph's own order as the merges allow, which keeps its use of memory.
    fn ordered(mut self) -> Vec<Vec<NodeId>> {
        let (mut waiting, mut later) = (vec![0; self.home.len()], vec![Vec::new(); self.home.len()]);
        let (mut ready, mut order) = (BinaryHeap::new(), Vec::new());
        for group in (0..self.home.len()).filter(|&group| !self.members[group].is_empty()) {
            let earlier = self.earlier(group);
            waiting[group] = earlier.len();
            earlier.into_iter().for_each(|other| later[other].push(group));
            ready.extend((waiting[group] == 0).then_some(Reverse((self.members[group][0], group))));
        }
        while let Some(Reverse((_, group))) = ready.pop() {
            for &next in &later[group] {
                waiting[next] -= 1;
                ready.extend((waiting[next] == 0).then_some(Reverse((self.members[next][0], next))));
            }
            order.push(std::mem::take(&mut self.members[group]));
        }
        order
    }
}
