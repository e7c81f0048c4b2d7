//! The Python binding of Warploom: the module `warploom._native`.
//!
//! `kernel[grid](...)` runs no Python code of ours: [`dispatch`] receives the call, [`signature`] sorts its arguments
//! and options, [`arguments`] converts them, and the `warploom` crate does the rest.

mod arguments;
mod array;
mod compiled;
mod devices;
mod dispatch;
mod dlpack;
mod failure;
mod foreign;
mod fusion;
mod observe;
mod outside;
mod resolve;
mod signature;
mod simulate;
mod tensors;
mod tiling;
mod tuning;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    warploom::binding::set_library(&module.filename()?.extract::<std::path::PathBuf>()?);
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("compile_hooks", compiled::hooks(module.py()))?;
    module.add_class::<dispatch::Dispatcher>()?;
    module.add_class::<compiled::CompiledKernel>()?;
    module.add_class::<dispatch::Domain>()?;
    module.add_class::<array::Array>()?;
    module.add_function(wrap_pyfunction!(devices::choose_stream, module)?)?;
    module.add_function(wrap_pyfunction!(devices::synchronize, module)?)?;
    module.add_function(wrap_pyfunction!(devices::default_device, module)?)?;
    module.add_function(wrap_pyfunction!(devices::device_facts, module)?)?;
    fusion::register(module)?;
    observe::register(module)?;
    tiling::register(module)?;
    module.add_function(wrap_pyfunction!(simulate::run_ptx, module)?)?;
    module.add_function(wrap_pyfunction!(simulate::simulate_ptx, module)?)?;
    module.add_function(wrap_pyfunction!(tuning::load_timings, module)?)?;
    module.add_function(wrap_pyfunction!(tuning::save_timings, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    Ok(())
}

/// Runs the `warploom` command, and returns its exit code.
#[pyfunction]
fn command(py: Python<'_>, words: Vec<std::ffi::OsString>) -> u8 {
    py.detach(|| warploom_cli::main(words))
}
