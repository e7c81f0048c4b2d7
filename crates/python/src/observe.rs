//! `wl.check()` and `wl.profile()`: their scopes, and a profile's numbers as attributes.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use pyo3::exceptions::{PyAttributeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use warploom::Counters;
use warploom::binding::{self, Recorder};

use crate::compiled::CompiledKernel;
use crate::failure::Outcome;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(begin_check, module)?)?;
    module.add_function(wrap_pyfunction!(end_check, module)?)?;
    module.add_function(wrap_pyfunction!(begin_bounds, module)?)?;
    module.add_function(wrap_pyfunction!(end_bounds, module)?)?;
    module.add_function(wrap_pyfunction!(probed_ptx, module)?)?;
    module.add_function(wrap_pyfunction!(unprofiled, module)?)?;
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

#[pyfunction]
fn begin_bounds(seconds: f64) -> PyResult<()> {
    let refuse = || PyValueError::new_err(format!("a timeout is a number of seconds above zero, not {seconds}"));
    binding::begin_bounds(
        Duration::try_from_secs_f64(seconds).ok().filter(|limit| !limit.is_zero()).ok_or_else(refuse)?,
    );
    Ok(())
}

#[pyfunction]
fn end_bounds(py: Python<'_>) -> Outcome<()> {
    Ok(py.detach(binding::end_bounds)?)
}

#[pyfunction]
fn unprofiled<'py>(work: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    binding::unprofiled(|| work.call0())
}

/// What a GPU runs in place of the kernel, in a profile or with a timeout.
#[pyfunction]
#[pyo3(name = "_probed_ptx")]
fn probed_ptx(kernel: &CompiledKernel, trace: bool, bound: bool) -> Outcome<String> {
    Ok(binding::probed_ptx(&kernel.inner, trace, bound)?)
}

/// A name or contents that will not do are the caller's mistake, and not the system's.
fn raised(error: io::Error) -> PyErr {
    match error.kind() {
        io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => PyValueError::new_err(error.to_string()),
        _ => error.into(),
    }
}

/// What the launches within a `with wl.profile()` cost. It prints as a report on each.
#[pyclass(frozen, module = "warploom._native")]
struct Profile(Recorder);

#[pymethods]
impl Profile {
    #[new]
    fn new() -> Self {
        Self(Recorder::default())
    }

    #[staticmethod]
    fn _open(path: PathBuf) -> PyResult<Self> {
        Ok(Self(warploom::Profile::open(path).map_err(raised)?.into()))
    }

    fn _begin(&self, probes: bool, package_roots: Vec<PathBuf>) {
        binding::set_package_roots(package_roots);
        self.0.begin(probes);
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
        py.detach(|| self.0.profile()).kernels.into_iter().map(wrap).collect()
    }

    /// Writes what the file's name asks for: `.json`, a page in `.html`, or the timelines for Perfetto in `.trace`.
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.profile().save(path)).map_err(raised)
    }

    fn __str__(&self, py: Python<'_>) -> String {
        py.detach(|| self.0.profile().to_string())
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

    /// The seconds that a GPU took over it, or `None` from the simulator.
    #[getter]
    fn time(&self) -> Option<f64> {
        self.0.time.map(|time| time.as_secs_f64())
    }

    /// The rest are as in the JSON, with attributes for keys.
    fn __getattr__<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let missing = || PyAttributeError::new_err(format!("a kernel's profile has no attribute '{name}'"));
        py.import("warploom._observe")?.call_method1("_from_json", (self.0.detail(name).ok_or_else(missing)?,))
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
