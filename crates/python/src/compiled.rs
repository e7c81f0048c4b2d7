//! The compiled kernel that a launch returns. It can be inspected, and launched again.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyTuple};
use warploom::binding::Rule;
use warploom::{Device, Options, Usage};
use warploom_front::{Annotation, Argument};
use warploom_ir::Elem;

use crate::arguments::Converter;
use crate::failure::Outcome;
use crate::signature::{Signature, Values};
use crate::{devices, dispatch};

const SIMULATOR: usize = usize::MAX;

/// One variant of a kernel.
#[pyclass(frozen, weakref, module = "warploom._native")]
pub struct CompiledKernel {
    pub inner: warploom::CompiledKernel,
    signature: Arc<Signature>,
    arguments: Vec<Argument>,
    /// The signature's rules, with each scalar's type fixed as it was compiled.
    rules: Vec<Rule>,
    options: Options,
    /// The ordinal of the GPU that it was last wanted for, or [`SIMULATOR`].
    device: AtomicUsize,
}

/// The functions that are called with each kernel as soon as it is compiled.
pub fn hooks(py: Python<'_>) -> &Bound<'_, PyList> {
    static HOOKS: PyOnceLock<Py<PyList>> = PyOnceLock::new();
    HOOKS.get_or_init(py, || PyList::empty(py).unbind()).bind(py)
}

impl CompiledKernel {
    /// Wraps a new variant, and shows it to the hooks.
    pub fn announce(
        py: Python<'_>,
        inner: warploom::CompiledKernel,
        signature: Arc<Signature>,
        arguments: &[Argument],
        options: &Options,
    ) -> PyResult<Py<Self>> {
        let fixed = |(rule, argument): (&Rule, &Argument)| match *argument {
            Argument::Value { elem: Elem::Num(dtype), .. } => {
                Rule { annotation: Annotation::Scalar(dtype), ..rule.clone() }
            }
            _ => rule.clone(),
        };
        let rules = signature.rules.iter().zip(arguments).map(fixed).collect();
        let (arguments, device) = (arguments.to_vec(), SIMULATOR.into());
        let kernel = Py::new(py, Self { inner, signature, arguments, rules, options: *options, device })?;
        for hook in hooks(py) {
            hook.call1((&kernel,))?;
        }
        Ok(kernel)
    }

    #[inline]
    pub fn remember(&self, device: Device) {
        self.device.store(devices::ordinal(device).unwrap_or(SIMULATOR), Ordering::Relaxed);
    }

    fn last_device(&self) -> Device {
        match self.device.load(Ordering::Relaxed) {
            SIMULATOR => Device::Simulator,
            ordinal => Device::Gpu(ordinal),
        }
    }

    fn usage(&self, py: Python<'_>) -> Outcome<Option<Usage>> {
        Ok(py.detach(|| self.inner.load(self.last_device()))?)
    }
}

#[pymethods]
impl CompiledKernel {
    /// The name of the entry point.
    #[getter]
    fn name(&self) -> &str {
        self.inner.entry()
    }

    /// The code, by the name of its language: `asm["ptx"]`.
    #[getter]
    fn asm<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let asm = PyDict::new(py);
        asm.set_item("ptx", self.inner.ptx())?;
        Ok(asm)
    }

    /// The registers that each thread starts with. The simulator allocates none, and says 0.
    #[getter]
    fn n_regs(&self, py: Python<'_>) -> Outcome<u32> {
        Ok(self.usage(py)?.map_or(0, |usage| usage.registers))
    }

    /// The words of local memory that each thread has, which is where registers spill.
    #[getter]
    fn n_spills(&self, py: Python<'_>) -> Outcome<u32> {
        Ok(self.usage(py)?.map_or(0, |usage| usage.local_bytes / 4))
    }

    /// What it was compiled with, and the `shared` bytes and `num_warps` that a block has.
    #[getter]
    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (fields, options) = (PyDict::new(py), &self.options);
        fields.set_item("name", self.inner.entry())?;
        fields.set_item("arch", self.inner.target())?;
        fields.set_item("shared", self.inner.shared_bytes())?;
        fields.set_item("num_warps", self.inner.threads() / 32)?;
        fields.set_item("loops", self.inner.loops())?;
        fields.set_item("num_stages", options.num_stages)?;
        fields.set_item("num_ctas", 1)?;
        fields.set_item("cluster", options.cluster)?;
        fields.set_item("maxnreg", options.max_registers)?;
        fields.set_item("enable_fp_fusion", options.fuse_multiply_add)?;
        fields.set_item("debug", options.debug)?;
        fields.set_item("launch_pdl", options.programmatic)?;
        fields.set_item("launch_cooperative_grid", options.cooperative)?;
        py.import("types")?.getattr("SimpleNamespace")?.call((), Some(&fields))
    }

    /// The GPU that it was last launched or warmed up for, or `None` for the simulator.
    #[getter]
    fn _device(&self) -> Option<usize> {
        devices::ordinal(self.last_device())
    }

    /// How many of its blocks the card holds at once, in whole clusters. The simulator says `None`.
    #[getter]
    fn _resident_blocks(&self, py: Python<'_>) -> Outcome<Option<u32>> {
        Ok(self.usage(py)?.map(|usage| usage.resident_blocks))
    }

    /// The names of the arguments that it may write through.
    #[getter]
    fn _written(&self) -> Vec<&str> {
        let written = self.rules.iter().enumerate().filter(|(index, _)| self.inner.writes(*index));
        written.map(|(_, rule)| rule.name.as_str()).collect()
    }

    /// Loads it on its device now, rather than at the first launch.
    fn _init_handles(&self, py: Python<'_>) -> Outcome<()> {
        self.usage(py).map(drop)
    }

    /// A copy for which the simulator runs other PTX.
    fn _simulating(&self, ptx: &str) -> Outcome<Self> {
        let (inner, signature) = (self.inner.simulating(ptx)?, self.signature.clone());
        let (arguments, rules) = (self.arguments.clone(), self.rules.clone());
        Ok(Self { inner, signature, arguments, rules, options: self.options, device: SIMULATOR.into() })
    }

    /// Launches this very variant, if the arguments, constexprs included, are such as it was compiled for.
    #[pyo3(signature = (grid, /, *args, **kwargs))]
    fn _launch<'py>(
        &self,
        grid: &Bound<'py, PyAny>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Outcome<()> {
        let py = grid.py();
        let mut values = Values::new();
        self.signature.bind(args, kwargs, &mut values)?;
        let grid = self.signature.grid(grid, &values)?;
        let mut converter = Converter::default();
        for (index, (rule, value)) in self.rules.iter().zip(values.iter().flatten()).enumerate() {
            converter.push(rule, value)?;
            if !admits(&self.arguments[index], &converter.call.arguments()[index]) {
                let problem = "its type, alignment or constant value is not what this variant was compiled for";
                return Err(PyValueError::new_err(format!("argument `{}`: {problem}", rule.name)).into());
            }
        }
        let device = converter.call.device().unwrap_or_else(|| self.last_device());
        // SAFETY: every argument has been compared with what the variant was compiled for.
        let launch = || unsafe { dispatch::launch(py, &self.inner, &converter.call, device, grid) };
        crate::foreign::in_order(py, &converter.loans, device, launch)
    }

    fn __getitem__<'py>(this: &Bound<'py, Self>, grid: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        static PARTIAL: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = this.py();
        PARTIAL.import(py, "functools", "partial")?.call1((this.getattr(pyo3::intern!(py, "_launch"))?, grid))
    }

    fn __repr__(&self) -> String {
        format!("<CompiledKernel {} for {}>", self.signature.kernel, self.inner.target())
    }
}

/// Whether code compiled for one argument is right for another.
fn admits(compiled: &Argument, given: &Argument) -> bool {
    match (compiled, given) {
        (Argument::Value { elem, divisor }, Argument::Value { elem: given, divisor: multiple }) => {
            elem == given && multiple >= divisor
        }
        (Argument::Tuple(items), Argument::Tuple(given)) => {
            items.len() == given.len() && items.iter().zip(given).all(|(item, given)| admits(item, given))
        }
        (Argument::Named(fields, tuple), Argument::Named(names, given)) => fields == names && admits(tuple, given),
        _ => compiled == given,
    }
}
