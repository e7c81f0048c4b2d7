//! Rewrites the graph before anything is fused: drops what nothing needs, cuts long reductions into parts, and pads
//! the rows that a GEMM reads or writes to the alignment that its copies need.

use crate::functions::Function;
use crate::graph::{Argument, Graph, Node, NodeId, Op, View, order};
use crate::size::Size;

/// What a descriptor asks of a row, and the cache line that padding rounds up to.
pub const ALIGNMENT: i64 = 16;
const LINE: i64 = 128;

pub fn run(mut graph: Graph) -> Graph {
    let old = std::mem::take(&mut graph.nodes);
    let (needed, spread) = uses(&old, &graph.outputs);
    let mut products = vec![0; old.len()];
    for node in old.iter().filter(|node| matches!(node.op, Op::Matmul { .. })) {
        node.op.inputs().into_iter().for_each(|input| products[input] += 1);
    }
    let (mut renamed, mut copies) = (vec![0; old.len()], vec![None; old.len()]);
    for (id, mut node) in old.into_iter().enumerate().filter(|(id, _)| needed[*id]) {
        let multiplies = matches!(node.op, Op::Matmul { .. });
        for input in node.op.inputs_mut() {
            let (shared, source) = (multiplies && products[*input] > 1, renamed[*input]);
            let given = &graph.nodes[source];
            // The GEMM would make such a copy itself, but once for each product.
            *input = if shared && given.is_given() && given.whole(source).is_dense() && padding(given).is_some() {
                let copy = Op::Map { function: Function::named("copy"), operands: vec![given.whole(source)] };
                let copy = Node { op: copy, origin: node.origin, ..given.clone() };
                *copies[*input].get_or_insert_with(|| push(&mut graph, copy))
            } else {
                source
            };
        }
        let node = split(&mut graph, node, spread[id]);
        renamed[id] = push(&mut graph, node);
    }
    graph.outputs.iter_mut().filter_map(Argument::node_mut).for_each(|node| *node = renamed[*node]);
    pad(&mut graph);
    graph
}

fn push(graph: &mut Graph, node: Node) -> NodeId {
    graph.nodes.push(node);
    graph.nodes.len() - 1
}

/// Which nodes are needed, and the most elements that element-wise operations broadcast each to.
fn uses(nodes: &[Node], outputs: &[Argument]) -> (Vec<bool>, Vec<i64>) {
    let mut needed: Vec<bool> = nodes.iter().map(Node::is_given).collect();
    let mut spread: Vec<i64> = nodes.iter().map(|node| node.elements().hint()).collect();
    outputs.iter().filter_map(Argument::node).for_each(|node| needed[node] = true);
    for (id, node) in nodes.iter().enumerate().rev() {
        for input in node.op.inputs() {
            needed[input] |= needed[id];
            if matches!(node.op, Op::Map { .. }) {
                spread[input] = spread[input].max(spread[id]);
            }
        }
    }
    (needed, spread)
}

/// A reduction with too few results to fill the card first makes several of each. Returns what folds those.
fn split(graph: &mut Graph, node: Node, spread: i64) -> Node {
    let Op::Reduce { fold, source, kept, .. } = node.op.clone() else { return node };
    let (results, length) = (node.elements(), Size::product(&source.shape[kept..]).hint());
    let across = order(&source.shape, &source.strides).first().is_some_and(|&fastest| fastest < kept);
    let blocks = 2 * graph.multiprocessors;
    let parts = match results.hint().max(1) {
        // A softmax or a norm that stays whole is one kernel, which is worth some idle multiprocessors.
        results if spread >= results * length && length < if across { 1 << 13 } else { 1 << 18 } => 1,
        results if across && length >= 512 => (blocks * 4096 / results).min(blocks).min(length / 16),
        results if !across && length >= 1 << 15 && results < blocks => (2 * blocks / results).min(length / 8192),
        _ => 1,
    };
    if parts < 2 {
        return node;
    }
    let (shape, strides) = (vec![parts.into(), results.clone()], vec![results.clone(), 1.into()]);
    let (op, dtype) = (Op::Reduce { fold, source, kept, parts: Some(parts) }, crate::value::in_registers(node.dtype));
    let partial = push(graph, Node { op, dtype, shape, strides, ..node.clone() });
    let (shape, strides) = (vec![results.clone(), parts.into()], vec![1.into(), results]);
    let source = View { node: partial, shape, strides, offset: 0.into() };
    Node { op: Op::Reduce { fold, source, kept: 1, parts: None }, ..node }
}

/// Only what nobody else sees can be padded.
fn pad(graph: &mut Graph) {
    let mut wanted = vec![None; graph.nodes.len()];
    let mut seen: Vec<NodeId> = graph.outputs.iter().filter_map(Argument::node).collect();
    for (id, node) in graph.nodes.iter().enumerate() {
        match &node.op {
            Op::Call { .. } => seen.extend(node.op.inputs()),
            Op::Matmul { a, b } => {
                for view in [a, b, &node.whole(id)] {
                    let operand = &graph.nodes[view.node];
                    let fits = |&(width, pitch): &(i64, i64)| padded(view, width, pitch).is_some();
                    wanted[view.node] = padding(operand).filter(|_| !operand.is_given()).filter(fits);
                    seen.extend(wanted[view.node].is_none().then_some(view.node));
                }
            }
            _ => {}
        }
    }
    seen.into_iter().for_each(|node| wanted[node] = None);
    graph.nodes.iter_mut().zip(wanted).for_each(|(node, padding)| node.padding = padding);
}

fn padding(node: &Node) -> Option<(i64, i64)> {
    let (order, bytes) = (node.order(), i64::from(node.dtype.bytes()));
    let width = node.shape[*order.first()?].constant().filter(|width| order.len() > 1 && width * bytes > LINE)?;
    (width * bytes % ALIGNMENT != 0).then(|| (width, (width * bytes + LINE - 1) / LINE * LINE / bytes))
}

/// The same view of a buffer whose rows are `pitch` apart, if strides can still describe it.
pub fn padded(view: &View, width: i64, pitch: i64) -> Option<View> {
    let (rows, mut last) = view.offset.divide(&width.into());
    let offset = Some(&rows.times(pitch) + &last).filter(|_| last.is_natural())?;
    let mut strides = view.strides.clone();
    for (extent, stride) in view.shape.iter().zip(&mut strides) {
        match stride.over(&width.into()) {
            Some(rows) => *stride = rows.times(pitch),
            None => last = &last + &(&extent.plus(-1) * stride),
        }
    }
    last.is_below(&width.into()).then(|| View { strides, offset, ..view.clone() })
}
