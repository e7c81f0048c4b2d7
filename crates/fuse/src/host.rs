//! Writes the Python function that runs the groups. It drops each buffer after its last use.
//!
//! The caller supplies its globals: `sizes(inputs)`, the values of the symbols; `empty(shape, strides, dtype)`;
//! `view(tensor, shape, strides, offset)`; `laid_out(tensor, shape, strides, dtype)`, a copy with those strides; `k0`,
//! `k1`, ..., the plan's functions; and `m0`, `m1`, ..., each of which takes `(a, b, outputs, epilogue, arguments)` and
//! multiplies. A call takes its arguments and the layouts of its results, as two tuples; its `fill` takes the results
//! themselves. `r0`, `r1`, ... take `(sizes, work, buffers...)`, and may replay the launches that `work` once made.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::body::Body;
use crate::domain::Kind;
use crate::graph::{Argument, Graph, NodeId, Op, View};
use crate::realize::Analysis;
use crate::size::Size;
use crate::value::{Value, dtype_name};
use crate::{epilogue, prepare, source};

#[derive(Default, Serialize)]
pub struct Plan {
    /// Defines `run(inputs, calls)`, which empties the list of inputs.
    program: String,
    functions: Vec<Source>,
    launches: Vec<Launch>,
    replayed: usize,
}

#[derive(PartialEq, Serialize)]
struct Source {
    name: String,
    text: String,
    general: Vec<String>,
}

#[derive(Serialize)]
struct Launch {
    kind: &'static str,
    /// Its kernel, or its epilogue.
    function: Option<usize>,
    origins: BTreeSet<usize>,
    /// What it reads and writes, and what its operators would if each ran by itself.
    bytes: i64,
    bytes_unfused: i64,
}

pub fn write(analysis: &Analysis<'_>, groups: &[Vec<NodeId>]) -> Plan {
    let graph = analysis.graph;
    let inputs: Vec<NodeId> = (0..graph.nodes.len()).filter(|&id| matches!(graph.nodes[id].op, Op::Input)).collect();
    let symbols = tuple((0..graph.specialized.len()).map(|id| format!("s{id}")));
    let mut opening = vec![
        format!("{symbols} = key = sizes(inputs)"),
        format!("{} = inputs", names(&inputs)),
        "inputs.clear()".into(),
    ];
    for &id in inputs.iter().filter(|&&id| !graph.nodes[id].shape.is_empty()) {
        let (strides, layout) = (sizes(&graph.nodes[id].strides), layout(graph, id));
        opening.push(format!("if t{id}.stride() != {strides}: t{id} = laid_out(t{id}, {layout})"));
    }
    let (mut plan, mut steps) = (Plan::default(), vec![(opening, inputs)]);
    for members in groups {
        let mut touched: Vec<NodeId> =
            members.iter().flat_map(|&member| analysis.reads[member].keys()).copied().collect();
        touched.retain(|node| !members.contains(node));
        let allocation = |&node: &NodeId| format!("t{node} = empty({})", layout(graph, node));
        let (made, line, replayed) = if let Op::Call { index, arguments, fills, .. } = &graph.nodes[members[0]].op {
            let (results, arguments) = (&members[1..], tuple(arguments.iter().map(|argument| passed(graph, argument))));
            touched.extend(results);
            if *fills {
                (results.to_vec(), format!("calls[{index}].fill({arguments}, {})", names(results)), true)
            } else {
                let layouts = tuple(results.iter().map(|&result| format!("({})", layout(graph, result))));
                (Vec::new(), format!("{} = calls[{index}]({arguments}, {layouts})", names(results)), false)
            }
        } else {
            let body = Body::build(analysis, members).expect("a group's body was built when it formed");
            let stored: Vec<NodeId> = body.stores.iter().map(|store| store.node).collect();
            touched.extend(&stored);
            (stored, plan.launch(analysis, &body), matches!(body.domain.kind, Kind::Matmul(_)))
        };
        touched.sort_unstable();
        touched.dedup();
        let mut lines: Vec<String> = made.iter().map(allocation).collect();
        if replayed {
            let buffers: Vec<String> = touched.iter().map(|node| format!("t{node}")).collect();
            lines.push(format!("r{}(key, lambda: {line}, {})", plan.replayed, buffers.join(", ")));
            plan.replayed += 1;
        } else {
            lines.push(line);
        }
        steps.push((lines, touched));
    }

    let mut later: BTreeSet<NodeId> = graph.outputs.iter().filter_map(Argument::node).collect();
    for (lines, touched) in steps.iter_mut().rev() {
        touched.retain(|&node| later.insert(node));
        lines.extend((!touched.is_empty()).then(|| format!("del {}", names(touched))));
    }
    let outputs: Vec<String> = graph.outputs.iter().map(|output| passed(graph, output)).collect();
    let lines = steps.into_iter().flat_map(|(lines, _)| lines).chain([format!("return [{}]", outputs.join(", "))]);
    plan.program = lines.fold("def run(inputs, calls):\n".to_owned(), |program, line| program + "    " + &line + "\n");
    plan
}

impl Plan {
    fn launch(&mut self, analysis: &Analysis<'_>, body: &Body) -> String {
        let graph = analysis.graph;
        let mut read: BTreeSet<NodeId> = body.loads().map(|(_, node, _)| node).collect();
        let (kind, function, line) = if let Kind::Matmul(product) = body.domain.kind {
            let view = |node, at| viewed(graph, &epilogue::view(analysis, product, node, at));
            let operands = graph.nodes[product].op.views().into_iter().map(|view| {
                let padded =
                    graph.nodes[view.node].padding.and_then(|(width, pitch)| prepare::padded(view, width, pitch));
                viewed(graph, padded.as_ref().unwrap_or(view))
            });
            let arguments = epilogue::parameters(body).into_iter().map(|id| match &body.values[id].value {
                Value::Load { node, at } => view(*node, at),
                Value::Size(size) => size.to_string(),
                _ => unreachable!("a parameter is a load or a size"),
            });
            let function =
                epilogue::write(body).map(|(name, text)| self.function(Source { name, text, general: Vec::new() }));
            let line = format!(
                "m{}({}, {}, {}, {})",
                self.launches.len(),
                operands.collect::<Vec<_>>().join(", "),
                tuple(body.stores.iter().map(|store| view(store.node, &store.at))),
                function.map_or("None".to_owned(), |function| format!("k{function}")),
                tuple(arguments),
            );
            read.extend(graph.nodes[product].op.inputs());
            ("matmul", function, line)
        } else {
            let source::Kernel { name, text, grid, buffers, arguments, general } = source::write(graph, body);
            let function = self.function(Source { name, text, general });
            let arguments: Vec<String> = buffers.iter().map(|node| format!("t{node}")).chain(arguments).collect();
            let kind = if body.domain.kind == Kind::Pointwise { "pointwise" } else { "reduction" };
            (kind, Some(function), format!("k{function}[({grid},)]({})", arguments.join(", ")))
        };
        let bytes =
            read.into_iter().chain(body.stores.iter().map(|store| store.node)).map(|id| graph.nodes[id].bytes());
        let origins = body.covered.iter().map(|&node| graph.nodes[node].origin).collect();
        self.launches.push(Launch { kind, function, origins, bytes: bytes.sum(), bytes_unfused: unfused(graph, body) });
        line
    }

    fn function(&mut self, source: Source) -> usize {
        self.functions.iter().position(|known| *known == source).unwrap_or_else(|| {
            self.functions.push(source);
            self.functions.len() - 1
        })
    }
}

/// Each operator reads its operands and writes its result. What passes between the nodes of one operator is free.
fn unfused(graph: &Graph, body: &Body) -> i64 {
    let mut moves: BTreeSet<(usize, NodeId)> =
        body.stores.iter().map(|s| (graph.nodes[s.node].origin, s.node)).collect();
    for node in body.covered.iter().map(|&id| &graph.nodes[id]) {
        for input in node.op.inputs() {
            let (maker, inside) = (graph.nodes[input].origin, body.covered.contains(&input));
            moves.extend((maker != node.origin || !inside).then_some((node.origin, input)));
            moves.extend((maker != node.origin && inside).then_some((maker, input)));
        }
    }
    moves.into_iter().map(|(_, node)| graph.nodes[node].bytes()).sum()
}

fn layout(graph: &Graph, id: NodeId) -> String {
    let node = &graph.nodes[id];
    let (shape, strides) = match node.padding {
        Some(_) => (sizes(&[node.span()]), sizes(&[1.into()])),
        None => (sizes(&node.shape), sizes(&node.strides)),
    };
    format!("{shape}, {strides}, {}", dtype_name(node.dtype))
}

fn passed(graph: &Graph, argument: &Argument) -> String {
    match argument {
        Argument::View(view) => viewed(graph, view),
        Argument::Whole(node) => format!("t{node}"),
        Argument::Size(size) => size.to_string(),
    }
}

fn viewed(graph: &Graph, View { node, shape, strides, offset }: &View) -> String {
    let base = &graph.nodes[*node];
    if base.padding.is_none() && offset.is(0) && (shape, strides) == (&base.shape, &base.strides) {
        return format!("t{node}");
    }
    format!("view(t{node}, {}, {}, {offset})", sizes(shape), sizes(strides))
}

fn names(nodes: &[NodeId]) -> String {
    tuple(nodes.iter().map(|node| format!("t{node}")))
}

fn sizes(sizes: &[Size]) -> String {
    tuple(sizes.iter().map(Size::to_string))
}

fn tuple(items: impl IntoIterator<Item = String>) -> String {
    match &items.into_iter().collect::<Vec<_>>()[..] {
        [only] => format!("({only},)"),
        items => format!("({})", items.join(", ")),
    }
}
