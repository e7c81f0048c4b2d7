//! The two launches of a thread-level kernel: `kernel[grid, block](...)`, and `wl.launch`.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use smallvec::SmallVec;
use warploom::{Device, binding};

use super::Prepared;
use crate::arguments::{Converter, Expected};
use crate::compiled::CompiledKernel;
use crate::failure::Outcome;
use crate::signature::Values;
use crate::{devices, foreign};

/// What `wl.launch` passes for a grid.
#[pyclass(frozen, module = "warploom._native")]
pub struct Domain {
    extents: SmallVec<[u64; 4]>,
    block: u64,
    device: Option<Device>,
}

#[pymethods]
impl Domain {
    #[new]
    fn new(dim: &Bound<'_, PyAny>, block: u64, device: Option<&str>) -> PyResult<Self> {
        Ok(Self { extents: sizes("`dim`", dim)?, block, device: device.map(devices::named).transpose()? })
    }
}

pub(super) fn dispatch<'py>(
    prepared: &Prepared,
    expected: &[Expected],
    shape: Option<&Bound<'py, PyAny>>,
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> Outcome<Py<CompiledKernel>> {
    let (py, signature) = (args.py(), &prepared.signature);
    let mut values = Values::new();
    let options = signature.bind(args, kwargs, &mut values)?;
    let mut converter = Converter::default();
    for ((rule, expected), value) in signature.rules.iter().zip(expected).zip(values.iter().flatten()) {
        converter.push_for_threads(rule, *expected, value)?;
    }
    let (call, mut asked) = (&mut converter.call, None);
    let grid = match shape.map(|shape| shape.cast::<Domain>().map_err(|_| shape)) {
        None => None,
        Some(Ok(domain)) => {
            let Domain { extents, block, device } = domain.get();
            (call.block, asked) = (Some([*block, 1, 1]), *device);
            let blocks = call.domain(extents)?.div_ceil((*block).max(1));
            Some([blocks.next_multiple_of(options.cluster.max(1).into()), 1, 1])
        }
        Some(Err(shape)) => {
            let (grid, block): (Bound<'_, PyAny>, Bound<'_, PyAny>) = shape.extract().map_err(|_| {
                let name = &signature.kernel;
                PyTypeError::new_err(format!("launch `{name}` as `{name}[grid, block](...)`, or with `wl.launch`"))
            })?;
            call.block = (!block.is_none()).then(|| three_sizes("a block", &block)).transpose()?;
            Some(if grid.is_callable() { signature.grid(&grid, &values)? } else { three_sizes("a grid", &grid)? })
        }
    };
    let call = &converter.call;
    let device = call.device().or(asked).map_or_else(|| devices::default(py), Ok)?;
    if let Some(asked) = asked.filter(|&asked| asked != device) {
        return Err(PyValueError::new_err(format!("`device` names {asked}, and the arrays are on {device}")).into());
    }
    let compiled = prepared.variants.get_or_make(
        call.arguments(),
        &options,
        binding::target(device)?,
        || super::compile(py, prepared, call, &options, device),
        |compiled| compiled.clone_ref(py),
    )?;
    compiled.get().remember(device);
    if let Some(grid) = grid {
        // SAFETY: the variant was found by this call's arguments.
        let launch = || unsafe { super::launch(py, &compiled.get().inner, call, device, grid) };
        foreign::in_order(py, &converter.loans, device, launch)?;
    }
    Ok(compiled)
}

/// One size, or a sequence of them.
fn sizes(what: &str, given: &Bound<'_, PyAny>) -> PyResult<SmallVec<[u64; 4]>> {
    let sizes = given.extract().map(|size| smallvec::smallvec![size]);
    sizes.or_else(|_: PyErr| given.extract::<Vec<u64>>().map(Into::into)).map_err(|_| {
        PyValueError::new_err(format!("{what} is a size or a tuple of sizes, none negative, and not {given:?}"))
    })
}

fn three_sizes(what: &str, given: &Bound<'_, PyAny>) -> PyResult<[u64; 3]> {
    match sizes(what, given)?[..] {
        [x] => Ok([x, 1, 1]),
        [x, y] => Ok([x, y, 1]),
        [x, y, z] => Ok([x, y, z]),
        _ => Err(PyValueError::new_err(format!("{what} has one to three sizes, and this one is {given:?}"))),
    }
}
