//! `wl.check()` and `wl.profile()`: their scopes, and a profile's numbers as attributes.

use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use warploom::Counters;
use warploom::binding::{self, Recorder};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(begin_check, module)?)?;
    module.add_function(wrap_pyfunction!(end_check, module)?)?;
    module.add_class::<Profile>()?;
    module.add_class::<Costs>()?;
    module.add_class::<KernelProfile>()?;
    module.add_class::<LineProfile>()
}

#[pyfunction]
fn begin_check() {
    binding::begin_check();
}

#[pyfunction]
fn end_check() {
    binding::end_check();
}

/// What the launches within a `with wl.profile()` cost. It prints as a table for each.
#[pyclass(frozen, module = "warploom._native")]
struct Profile(Recorder);

#[pymethods]
impl Profile {
    #[new]
    fn new() -> Self {
        Self(Recorder::default())
    }

    fn _begin(&self) {
        self.0.begin();
    }

    fn _end(&self) {
        self.0.end();
    }

    /// One for each launch so far, in order.
    #[getter]
    fn kernels(&self, py: Python<'_>) -> PyResult<Vec<Py<KernelProfile>>> {
        let wrap = |kernel: warploom::KernelProfile| {
            Py::new(py, PyClassInitializer::from(Costs(kernel.counters)).add_subclass(KernelProfile(kernel)))
        };
        self.0.profile().kernels.into_iter().map(wrap).collect()
    }

    /// Writes it to a file whose name ends in `.json`.
    fn save(&self, path: PathBuf) -> PyResult<()> {
        if path.extension().is_none_or(|extension| extension != "json") {
            let path = path.display();
            return Err(PyValueError::new_err(format!("cannot save a profile as {path}: the name must end in .json")));
        }
        Ok(std::fs::write(path, self.0.profile().to_json())?)
    }

    fn __str__(&self) -> String {
        self.0.profile().to_string()
    }
}

/// The counters that a kernel and a line both have.
#[pyclass(frozen, subclass, module = "warploom._native")]
struct Costs(Counters);

macro_rules! counters {
    ($($name:ident),*) => {
        #[pymethods]
        impl Costs {
            $(#[getter]
            fn $name(&self) -> u64 {
                self.0.$name
            })*

            #[getter]
            fn instructions(&self) -> u64 {
                self.0.instructions()
            }

            #[getter]
            fn instruction_mix<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
                self.0.instruction_mix().into_py_dict(py)
            }
        }
    };
}

counters! {
    shared_requests, shared_wavefronts, bank_conflicts, global_requests, global_sectors, bytes_read, bytes_written,
    divergent_branches, flops
}

/// What one launch cost.
#[pyclass(frozen, extends = Costs, module = "warploom._native")]
struct KernelProfile(warploom::KernelProfile);

#[pymethods]
impl KernelProfile {
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    #[getter]
    fn grid(&self) -> (u64, u64, u64) {
        self.0.grid.into()
    }

    /// The source lines that any warp reached, by path and line.
    #[getter]
    fn lines(&self, py: Python<'_>) -> PyResult<Vec<Py<LineProfile>>> {
        let wrap = |line: &warploom::LineProfile| {
            let place = LineProfile { path: line.path.clone(), line: line.line, text: line.text.clone() };
            Py::new(py, PyClassInitializer::from(Costs(line.counters)).add_subclass(place))
        };
        self.0.lines.iter().map(wrap).collect()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("<KernelProfile of {}>", self.0.name)
    }
}

/// What one source line cost in one launch.
#[pyclass(frozen, get_all, extends = Costs, module = "warploom._native")]
struct LineProfile {
    path: String,
    line: u32,
    text: String,
}

#[pymethods]
impl LineProfile {
    fn __repr__(&self) -> String {
        format!("<LineProfile of {}:{}>", self.path, self.line)
    }
}
