//! Decides which results are *realized*: computed once, by one kernel. The others are computed again in each use.
//!
//! A realized result reaches memory only if something outside its kernel reads it.

use std::collections::BTreeMap;

use crate::graph::{Argument, Fold, Graph, NodeId, Op};

/// Instructions that are not worth repeating in a second kernel, or for each element of a broadcast.
const DEAR_TO_SHARE: u32 = 48;
const DEAR_TO_BROADCAST: u32 = 8;
/// The longest chain that is left unbroken, and the most buffers that it may read.
const DEPTH: u32 = 48;
const READS: usize = 24;

pub struct Analysis<'a> {
    pub graph: &'a Graph,
    pub realized: Vec<bool>,
    /// Whether a result is rounded to its own type even in registers, because its last bit decides something.
    pub exact: Vec<bool>,
    /// The realized nodes that each node reads, with the bytes that it reads of each.
    pub reads: Vec<BTreeMap<NodeId, i64>>,
    /// The realized nodes that read each.
    pub readers: Vec<Vec<NodeId>>,
    pub returned: Vec<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Consumers {
    None,
    One(NodeId),
    Many,
}

impl<'a> Analysis<'a> {
    pub fn of(graph: &'a Graph) -> Self {
        let (nodes, count) = (&graph.nodes, graph.nodes.len());
        let mut returned = vec![false; count];
        graph.outputs.iter().filter_map(Argument::node).for_each(|node| returned[node] = true);
        let (mut realized, mut exact) = (returned.clone(), vec![false; count]);
        let (mut consumers, mut broadcast) = (vec![Consumers::None; count], vec![false; count]);
        for (id, node) in nodes.iter().enumerate().rev() {
            realized[id] |= node.keep || !node.is_pointwise();
            let own = if realized[id] { Consumers::One(id) } else { consumers[id] };
            let decides = match node.op {
                Op::Map { function, .. } => function.jumps() || node.dtype.is_int() || exact[id],
                // The gradient of a maximum compares the operand with the result.
                Op::Reduce { fold, .. } => matches!(fold, Fold::Max | Fold::Min),
                _ => node.is_pointwise() && exact[id],
            };
            for input in node.op.inputs() {
                realized[input] |= matches!(node.op, Op::Call { .. } | Op::Matmul { .. });
                exact[input] |= decides;
                let alone = [Consumers::None, own].contains(&consumers[input]);
                consumers[input] = if alone { own } else { Consumers::Many };
            }
            node.op.views().into_iter().for_each(|view| broadcast[view.node] |= view.repeats() > 1);
        }

        let (mut reads, mut readers) = (Vec::<BTreeMap<NodeId, i64>>::new(), vec![Vec::new(); count]);
        let (mut costs, mut depths) = (vec![0u32; count], vec![0; count]);
        for (id, node) in nodes.iter().enumerate() {
            let (mut own, mut inputs) = (BTreeMap::new(), node.op.inputs());
            inputs.dedup();
            for input in inputs {
                if realized[input] {
                    let most = node.elements().hint().saturating_mul(nodes[input].dtype.bytes().into());
                    own.insert(input, nodes[input].bytes().min(if node.is_pointwise() { most } else { i64::MAX }));
                } else {
                    own.extend(&reads[input]);
                    costs[id] = costs[id].saturating_add(costs[input]);
                    depths[id] = depths[id].max(depths[input] + 1);
                }
            }
            costs[id] = costs[id].saturating_add(match &node.op {
                Op::Map { function, .. } => function.cost(),
                Op::Gather { .. } | Op::Concat { .. } => 4,
                _ => 0,
            });
            // Storing it costs one write and then a read for each use, against reading its operands for each use.
            let heavy = own.values().sum::<i64>() >= 2 * node.bytes() && own.len() > 1 && !node.elements().is(1);
            realized[id] |= (consumers[id] == Consumers::Many && (heavy || costs[id] > DEAR_TO_SHARE))
                || (broadcast[id] && (own.len() > 2 || costs[id] > DEAR_TO_BROADCAST))
                || depths[id] > DEPTH
                || own.len() > READS;
            if realized[id] {
                own.keys().for_each(|&input| readers[input].push(id));
            }
            reads.push(own);
        }
        Self { graph, realized, exact, reads, readers, returned }
    }

    /// Whether a member of a group, which is sorted, must reach memory.
    pub fn is_stored(&self, node: NodeId, group: &[NodeId]) -> bool {
        self.returned[node] || self.readers[node].iter().any(|reader| group.binary_search(reader).is_err())
    }
}
