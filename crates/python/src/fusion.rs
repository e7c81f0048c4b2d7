//! The planner of the `torch.compile` backend.

use pyo3::prelude::*;
use warploom::Error;
use warploom::binding::contain;

use crate::failure::Outcome;

/// From a graph to its plan, both as JSON.
#[pyfunction]
pub fn plan_fusion(py: Python<'_>, graph: &str) -> Outcome<String> {
    let plan = || warploom_fuse::plan(graph).map_err(|error| Error::Internal(format!("a malformed graph: {error}")));
    Ok(py.detach(|| contain("the fusion planner", plan))?)
}
