//! Writes a body as a kernel of the language. Parameters are named by position, so equal layers get equal text.

use std::collections::BTreeSet;

use crate::body::Body;
use crate::graph::{Graph, NodeId};
use crate::size::Size;
use crate::statements;
use crate::tiling::Tiling;
use crate::value::Value;

/// Positions are 32-bit up to here, which leaves room for the tiles that reach past the end.
const NARROW: i64 = (1 << 31) - (1 << 24);

pub struct Kernel {
    pub name: String,
    pub text: String,
    /// The host's expressions for the number of programs, and for the arguments and options that follow the buffers.
    pub grid: String,
    pub buffers: Vec<NodeId>,
    pub arguments: Vec<String>,
    /// The parameters whose values must select no variant.
    pub general: Vec<String>,
}

pub fn write(graph: &Graph, body: &Body) -> Kernel {
    let mut buffers = Vec::new();
    for node in body.loads().map(|(_, node, _)| node).chain(body.stores.iter().map(|store| store.node)) {
        buffers.extend((!buffers.contains(&node)).then_some(node));
    }
    let tiling = Tiling::of(graph, body);
    let (lines, grid) = statements::write(graph, body, &tiling, &buffers);

    let mut parameters: Vec<String> = (0..buffers.len()).map(|at| format!("p{at}")).collect();
    let (mut arguments, mut general, mut opening) = (Vec::new(), Vec::new(), Vec::new());
    let words: BTreeSet<&str> = lines.iter().flat_map(|line| line.split(|c: char| !c.is_alphanumeric())).collect();
    for (symbol, specialized) in graph.specialized.iter().enumerate().map(|(id, flag)| (format!("s{id}"), flag)) {
        if words.contains(&*symbol) {
            opening.push(format!("    {symbol} = tl.cast({symbol}, INDEX)"));
            general.extend((!specialized).then(|| symbol.clone()));
            parameters.push(symbol.clone());
            arguments.push(symbol);
        }
    }
    for &id in &body.used {
        if let Value::Size(size) = &body.values[id].value {
            parameters.push(format!("n{id}: tl.int64"));
            general.push(format!("n{id}"));
            arguments.push(size.to_string());
        }
    }
    let spans = body.covered.iter().chain(&buffers).map(|&node| graph.nodes[node].span());
    let mut spans: BTreeSet<Size> = spans.chain([body.domain.elements.clone()]).collect();
    spans.retain(|span| span.constant().is_none_or(|span| span > NARROW));
    if spans.iter().all(|span| span.constant().is_none()) && !spans.is_empty() {
        parameters.push("INDEX: tl.constexpr".to_owned());
        let tests: Vec<String> = spans.iter().map(|span| format!("{span} > {NARROW}")).collect();
        arguments.push(format!("tl.int64 if {} else tl.int32", tests.join(" or ")));
    } else {
        opening.insert(0, format!("    INDEX: tl.constexpr = tl.int{}", if spans.is_empty() { 32 } else { 64 }));
    }
    arguments.push(format!("num_warps={}", tiling.warps));
    if body.used.iter().any(|&id| matches!(body.values[id].value, Value::Checked { .. })) {
        arguments.push("debug=True".to_owned());
    }
    if graph.overlap {
        opening.push("    fn.follow_previous_kernel()".to_owned());
        arguments.push("launch_pdl=True".to_owned());
    }
    let name = body.values.name(&body.used, "fused");
    let text = format!("def {name}({}):\n{}\n", parameters.join(", "), [opening, lines].concat().join("\n"));
    Kernel { name, text, grid, buffers, arguments, general }
}
