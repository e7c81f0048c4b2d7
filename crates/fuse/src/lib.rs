//! The fusion planner: from a graph of tensor operations to kernels, and a host program that launches them.
//!
//! It knows nothing of PyTorch. Every result is a flat buffer, and every operand a [view](graph::View) of one, so no
//! operation reshapes, slices or broadcasts: those are strides. Sizes may be symbols.
//!
//! | Step | Decides |
//! |---|---|
//! | `prepare` | Which long reductions take two kernels, and which rows are padded for the GEMM |
//! | `realize` | Which results are computed once, rather than again at each use |
//! | `group` | Which of those share a kernel, and the order of the kernels |
//! | `body` | What a kernel computes at each row and column. A group is legal exactly if its body can be built |
//! | `tiling`, `source`, `statements` | Its tile and its text, in the language, which the front end turns into IR |
//! | `host` | The Python function that allocates, launches and frees |
//!
//! No text of the graph reaches generated code: it is made of numbers, and of the entries of `functions`.

mod body;
mod domain;
mod epilogue;
mod functions;
mod graph;
mod group;
mod host;
mod index;
mod prepare;
mod realize;
mod size;
mod source;
mod statements;
mod tiling;
mod value;

/// Plans a [graph](graph::Graph) given as JSON, and returns the [plan](host::Plan) as JSON. Neither form is stored.
pub fn plan(graph: &str) -> Result<String, serde_json::Error> {
    let graph = prepare::run(serde_json::from_str(graph)?);
    let analysis = realize::Analysis::of(&graph);
    let groups = group::run(&analysis);
    serde_json::to_string(&host::write(&analysis, &groups))
}
