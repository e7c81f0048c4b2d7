//! The native half of the `torch.compile` backend.

use pyo3::prelude::*;
use warploom::Error;
use warploom::binding::contain;

use crate::dispatch;
use crate::failure::Outcome;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<dispatch::Pending>()?;
    module.add_class::<dispatch::Recording>()?;
    module.add_function(wrap_pyfunction!(dispatch::rehearse, module)?)?;
    module.add_function(wrap_pyfunction!(dispatch::record, module)?)?;
    module.add_function(wrap_pyfunction!(plan_fusion, module)?)
}

/// From a graph to its plan, both as JSON.
#[pyfunction]
fn plan_fusion(py: Python<'_>, graph: &str) -> Outcome<String> {
    let plan = || warploom_fuse::plan(graph).map_err(|error| Error::Internal(format!("a malformed graph: {error}")));
    Ok(py.detach(|| contain("the fusion planner", plan))?)
}
