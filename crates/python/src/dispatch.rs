//! The native half of `JITFunction`: from `kernel[grid](...)` to the launch of the right variant.

mod recording;
mod rehearsal;
mod threads;

use std::cell::Cell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};
use warploom::binding::{self, Call, Draft, Launch, Variants};
use warploom::{Device, Options};
use warploom_front::{Argument, Definition};

pub use self::recording::{Recording, record};
pub use self::rehearsal::{Pending, rehearse};
pub use self::threads::Domain;
use crate::arguments::{Converter, Expected};
use crate::compiled::CompiledKernel;
use crate::failure::Outcome;
use crate::outside::Outside;
use crate::signature::{Signature, Values};
use crate::{devices, foreign, resolve};

/// The base class of `JITFunction`.
#[pyclass(subclass, frozen, module = "warploom._native")]
#[derive(Default)]
pub struct Dispatcher {
    /// Nothing is parsed until the first launch.
    prepared: Mutex<Option<Arc<Prepared>>>,
}

struct Prepared {
    definition: Definition,
    outside: Outside,
    signature: Arc<Signature>,
    /// Only of a thread-level kernel.
    expected: Option<Vec<Expected>>,
    variants: Variants<Py<CompiledKernel>>,
}

/// What `kernel[grid]` is.
#[pyclass(frozen, module = "warploom._native")]
pub struct Launcher {
    kernel: Py<Dispatcher>,
    grid: Py<PyAny>,
}

#[pymethods]
impl Dispatcher {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self::default()
    }

    fn __getitem__<'py>(this: &Bound<'py, Self>, grid: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        // Libraries override and patch `run`, and expect every launch to pass through it.
        if !this.getattr(intern!(py, "run"))?.is_instance_of::<PyCFunction>() {
            return this.call_method1(intern!(py, "_through_run"), (grid,));
        }
        Ok(Bound::new(py, Launcher { kernel: this.clone().unbind(), grid: grid.unbind() })?.into_any())
    }

    /// Launches the kernel, or with `warmup` only compiles it. Returns the compiled kernel.
    #[pyo3(signature = (*args, grid, warmup, **kwargs))]
    fn run<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        grid: &Bound<'py, PyAny>,
        warmup: &Bound<'py, PyAny>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Outcome<Option<Py<CompiledKernel>>> {
        dispatch(this, (!warmup.is_truthy()?).then_some(grid), args, kwargs)
    }

    /// A kernel is usually one of the globals that it watches.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        match self.prepared.try_lock().as_deref() {
            Ok(Some(prepared)) => prepared.outside.traverse(&visit),
            _ => Ok(()),
        }
    }

    fn __clear__(&self) {
        self._forget();
    }

    /// Forgets the parsed source and every compiled variant.
    fn _forget(&self) {
        let forgotten = self.lock().take();
        drop(forgotten);
    }
}

#[pymethods]
impl Launcher {
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Outcome<Option<Py<CompiledKernel>>> {
        dispatch(self.kernel.bind(args.py()), Some(self.grid.bind(args.py())), args, kwargs)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.kernel)?;
        visit.call(&self.grid)
    }
}

impl Dispatcher {
    #[inline]
    fn prepared(this: &Bound<'_, Self>) -> PyResult<Arc<Prepared>> {
        let known = this.get().lock().clone();
        match known {
            Some(prepared) if prepared.outside.is_unchanged(this.py()) => return Ok(prepared),
            Some(_) => this.get()._forget(),
            None => {}
        }
        let definition = resolve::definition(this.as_any())?;
        let signature = Arc::new(Signature::new(this.as_any(), &definition)?);
        let outside = Outside::default();
        let expected = definition.is_thread_level().then(|| Expected::of(this.as_any())).transpose()?;
        let prepared = Arc::new(Prepared { definition, expected, outside, signature, variants: Variants::default() });
        Ok(this.get().lock().get_or_insert_with(|| prepared.clone()).clone())
    }

    /// No Python code may run while this is held.
    fn lock(&self) -> MutexGuard<'_, Option<Arc<Prepared>>> {
        self.prepared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Prepared {
    fn draft(&self, arguments: &[Argument], options: &Options, device: Device) -> Result<Draft, warploom::Error> {
        self.outside.watch(|| Draft::new(&self.definition, arguments, options, binding::target(device)?))
    }
}

/// Finds or compiles the variant, and launches it if there is a grid. A rehearsed launch has no result.
fn dispatch<'py>(
    kernel: &Bound<'py, Dispatcher>,
    grid: Option<&Bound<'py, PyAny>>,
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> Outcome<Option<Py<CompiledKernel>>> {
    let py = kernel.py();
    let prepared = Dispatcher::prepared(kernel)?;
    if let Some(expected) = &prepared.expected {
        return threads::dispatch(&prepared, expected, grid, args, kwargs).map(Some);
    }
    let signature = &prepared.signature;
    let mut values = Values::new();
    let options = signature.bind(args, kwargs, &mut values)?;
    let grid = grid.map(|grid| signature.grid(grid, &values)).transpose()?;
    let mut converter = Converter::default();
    for (rule, value) in signature.rules.iter().zip(values.iter().flatten()) {
        converter.push(rule, value)?;
    }
    let call = &converter.call;
    let device = call.device().map_or_else(|| devices::default(py), Ok)?;
    if grid.is_some() && rehearsal::is_on() {
        return rehearsal::note(&prepared, call, &options, device).map(|()| None);
    }
    let compiled = prepared.variants.get_or_make(
        call.arguments(),
        &options,
        binding::target(device)?,
        || compile(py, &prepared, call, &options, device),
        |compiled| compiled.clone_ref(py),
    )?;
    compiled.get().remember(device);
    if let Some(grid) = grid {
        // SAFETY: the variant was found by this call's arguments.
        let launch = || unsafe { launch(py, &compiled.get().inner, call, device, grid) };
        foreign::in_order(py, &converter.loans, device, launch)?;
        recording::note(py, &compiled, call, device, grid);
    }
    Ok(Some(compiled))
}

#[cold]
fn compile(
    py: Python<'_>,
    prepared: &Prepared,
    call: &Call<'_>,
    options: &Options,
    device: Device,
) -> Outcome<Py<CompiledKernel>> {
    let draft = prepared.draft(call.arguments(), options, device)?;
    let compiled = py.detach(|| draft.compile())?;
    Ok(CompiledKernel::announce(py, compiled, prepared.signature.clone(), call.arguments(), options)?)
}

/// Launches in the current stream, and lets other threads run meanwhile: a full queue makes even a GPU's launch wait.
///
/// # Safety
///
/// `kernel` was compiled for the call's arguments. What it then does to their memory is, as with any native code that
/// Python runs, up to its author.
#[inline]
pub unsafe fn launch(
    py: Python<'_>,
    kernel: &warploom::CompiledKernel,
    call: &Call<'_>,
    device: Device,
    grid: [u64; 3],
) -> Outcome<()> {
    let stream = devices::stream(py, device)?;
    py.detach(|| {
        let raised = Cell::new(None);
        let interrupted = || Python::attach(|py| py.check_signals()).map_err(|error| raised.set(Some(error))).is_err();
        let launch = Launch { device, grid, stream, interrupted: Some(&interrupted) };
        // SAFETY: the caller's promise.
        let outcome = unsafe { binding::launch(kernel, call, &launch) };
        raised.take().map_or_else(|| Ok(outcome?), |error| Err(error.into()))
    })
}
