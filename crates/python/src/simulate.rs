//! Runs bare PTX: as a launch description says, or on a test's own tensors.

use std::cell::Cell;
use std::path::PathBuf;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use warploom::{NamedBuffer, PtxLaunch};
use warploom_sim::{Launch, Program, Region, Swizzle, TensorElement, TensorMap};

use crate::devices;
use crate::failure::{Failure, Outcome};

/// Returns what each buffer of the description holds afterwards, by name.
#[pyfunction]
pub(crate) fn run_ptx<'py>(
    py: Python<'py>,
    ptx: &str,
    description: &str,
    folder: PathBuf,
    device: &str,
) -> Outcome<Vec<(String, Bound<'py, PyBytes>)>> {
    let device = devices::named(device)?;
    let buffers = py.detach(|| {
        let raised = Cell::new(None);
        let interrupted = || Python::attach(|py| py.check_signals()).map_err(|error| raised.set(Some(error))).is_err();
        // SAFETY: what a kernel does on a GPU is, as with any native code that Python runs, up to its author.
        let outcome = unsafe { PtxLaunch::from_source(ptx, description, folder)?.run_on(device, Some(&interrupted)) };
        raised.take().map_or_else(|| Ok(outcome?), |error| Err(Failure::from(error)))
    })?;
    let contents = |NamedBuffer { name, buffer, .. }| Ok((name, PyBytes::new(py, &buffer.read_bytes()?)));
    buffers.into_iter().map(contents).collect()
}

/// A kernel parameter: its bytes, or a tensor map to encode.
#[derive(FromPyObject)]
pub(crate) enum Param {
    Bytes(Vec<u8>),
    /// The arguments of `cuTensorMapEncodeTiled`, with its numbers for the element type and the swizzle.
    #[pyo3(from_item_all)]
    Map {
        element: usize,
        address: u64,
        dims: Vec<u64>,
        strides: Vec<u64>,
        box_dims: Vec<u32>,
        swizzle: usize,
    },
}

/// `regions` holds the address and length of each writable range of host memory. Nothing checks that they are real,
/// which is why this function is private.
#[pyfunction]
#[pyo3(name = "_simulate_ptx")]
pub(crate) fn simulate_ptx(
    py: Python<'_>,
    ptx: &str,
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared_bytes: u32,
    params: Vec<Param>,
    regions: Vec<(u64, u64)>,
) -> PyResult<()> {
    let program = Program::load(ptx).map_err(|error| PyValueError::new_err(error.to_string()))?;
    let params = params.into_iter().map(encode).collect::<PyResult<Vec<_>>>()?;
    let params: Vec<_> = params.iter().map(Vec::as_slice).collect();
    let regions: Vec<_> =
        regions.into_iter().map(|(address, len)| Region { address, len, writable: true, name: "a tensor" }).collect();
    let signal = Cell::new(None);
    let interrupted = || py.check_signals().map_err(|error| signal.set(Some(error))).is_err();
    let (params, regions, cancel) = (&params[..], &regions[..], Some(&interrupted as &dyn Fn() -> bool));
    let launch = Launch { grid, block, dynamic_shared_bytes, params, regions, cancel, ..Launch::default() };
    // SAFETY: the caller vouches for the regions, and holds the tensors that own them during the call.
    unsafe { program.run(&launch) }
        .map_err(|fault| signal.take().unwrap_or_else(|| PyRuntimeError::new_err(fault.to_string())))
}

fn encode(param: Param) -> PyResult<Vec<u8>> {
    fn padded<T: Copy + Default, const N: usize>(values: &[T]) -> [T; N] {
        std::array::from_fn(|index| values.get(index).copied().unwrap_or_default())
    }
    use TensorElement::*;
    match param {
        Param::Bytes(bytes) => Ok(bytes),
        Param::Map { element, address, dims, strides, box_dims, swizzle } => {
            let unknown = || PyValueError::new_err("unknown element type or swizzle");
            let swizzles = [Swizzle::None, Swizzle::Bytes32, Swizzle::Bytes64, Swizzle::Bytes128];
            let map = TensorMap {
                element: *[U8, U16, U32, S32, U64, S64, F16, F32, F64, Bf16].get(element).ok_or_else(unknown)?,
                rank: dims.len(),
                address,
                dims: padded(&dims),
                strides: padded(&strides),
                box_dims: padded(&box_dims),
                element_strides: [1; 5],
                swizzle: *swizzles.get(swizzle).ok_or_else(unknown)?,
                fill_nan: false,
            };
            map.encode().map(Vec::from).map_err(|error| PyValueError::new_err(error.to_string()))
        }
    }
}
