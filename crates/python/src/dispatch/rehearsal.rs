//! Rehearsals, in which launches only say which variants they lack. Those can then all be compiled at once.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use warploom::binding::{self, Call, Draft};
use warploom::{Device, Options};
use warploom_front::Argument;

use super::Prepared;
use crate::compiled::CompiledKernel;
use crate::failure::Outcome;

thread_local! {
    static MISSING: RefCell<Option<Vec<Pending>>> = const { RefCell::new(None) };
}

/// A variant that a rehearsed launch needs.
#[pyclass(frozen, module = "warploom._native")]
pub struct Pending {
    prepared: Arc<Prepared>,
    arguments: Vec<Argument>,
    options: Options,
    device: Device,
    draft: Mutex<Option<Draft>>,
}

/// Calls `work`, during which this thread's launches of tile kernels do nothing and return `None`.
#[pyfunction]
pub fn rehearse(work: &Bound<'_, PyAny>) -> PyResult<Vec<Pending>> {
    let outer = MISSING.replace(Some(Vec::new()));
    let outcome = work.call0();
    let missing = MISSING.replace(outer);
    outcome.map(|_| missing.unwrap_or_default())
}

#[inline]
pub fn is_on() -> bool {
    MISSING.with_borrow(Option::is_some)
}

#[cold]
pub(super) fn note(prepared: &Arc<Prepared>, call: &Call<'_>, options: &Options, device: Device) -> Outcome<()> {
    let (arguments, target) = (call.arguments(), binding::target(device)?);
    let same = |other: &Pending| {
        Arc::ptr_eq(&other.prepared, prepared) && other.options == *options && other.arguments == arguments
    };
    // Comparing constants and building may run Python code, so the list is not borrowed meanwhile.
    let mut missing = MISSING.take().unwrap_or_default();
    let known = prepared.variants.get_or_make(arguments, options, target, || Err(()), |_| ()).is_ok();
    let draft = (!known && !missing.iter().any(same)).then(|| prepared.draft(arguments, options, device));
    let outcome = draft.transpose().map(|draft| {
        missing.extend(draft.map(|draft| {
            let (prepared, arguments, draft) = (prepared.clone(), arguments.to_vec(), Some(draft).into());
            Pending { prepared, arguments, options: *options, device, draft }
        }));
    });
    MISSING.set(Some(missing));
    Ok(outcome?)
}

#[pymethods]
impl Pending {
    /// Compiles the variant and loads it on its device, while other threads run.
    fn compile(&self, py: Python<'_>) -> Outcome<()> {
        let Some(draft) = self.draft.lock().unwrap_or_else(PoisonError::into_inner).take() else { return Ok(()) };
        let Self { prepared, arguments, options, device, .. } = self;
        let make = || -> Outcome<_> {
            let compiled = py.detach(|| {
                let compiled = draft.compile()?;
                compiled.load(*device).map(|_| compiled)
            })?;
            Ok(CompiledKernel::announce(py, compiled, prepared.signature.clone(), arguments, options)?)
        };
        prepared.variants.get_or_make(arguments, options, binding::target(*device)?, make, |_| ())
    }
}
