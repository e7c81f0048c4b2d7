//! Borrows the tensors of JAX, TensorFlow, CuPy and any other library that speaks DLPack or the CUDA array interface,
//! and keeps a launch in order with the work that their owners have queued.
//!
//! An owner that names its stream is joined to ours by events, before the launch and after it, so the host waits for
//! nothing. One that does not could reuse the memory as soon as we let go, so the launch is awaited.

use std::ffi::c_void;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use warploom::{Device, Stream, Tensor, binding};
use warploom_front::Item;

use crate::array::Array;
use crate::failure::Outcome;
use crate::{devices, dlpack, tensors};

/// The number by which both protocols name the default stream.
pub const DEFAULT_STREAM: usize = 1;
const DLPACK_CUDA: i32 = 2;

pub struct Loan {
    pub tensor: Tensor<'static>,
    pub shape: Vec<i64>,
    /// In elements.
    pub strides: Vec<i64>,
    /// What it holds, if it knows better than its dtype.
    pub item: Option<Item>,
    order: Order,
    /// The memory lasts as long as this does.
    _owner: Py<PyAny>,
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Free,
    /// The owner works in this stream.
    Stream(usize),
    /// The owner has made our stream wait for its own.
    Announced,
    Unknown,
}

pub fn is_lender(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(object.get_type().hasattr("__dlpack__")? || object.hasattr("__cuda_array_interface__").unwrap_or(false))
}

pub fn borrow(name: &str, object: &Bound<'_, PyAny>) -> PyResult<Loan> {
    let py = object.py();
    if let Ok(array) = object.cast::<Array>() {
        let (array, _owner) = (array.get(), object.clone().unbind());
        let (shape, order) = (array.numbers_shape(), Order::Stream(DEFAULT_STREAM));
        let (tensor, strides) = (array.tensor(), row_major(&shape));
        return Ok(Loan { tensor, shape, strides, item: Some(array.item), order, _owner });
    }
    let has_capsules = object.hasattr(intern!(py, "__dlpack__"))?;
    // Only the interface says which stream its owner works in, and only from its third version on.
    let interface = object.getattr(intern!(py, "__cuda_array_interface__")).ok();
    match interface.filter(|interface| !has_capsules || interface.get_item("stream").is_ok_and(|s| !s.is_none())) {
        Some(interface) => from_interface(name, object, &interface),
        None => from_capsule(name, object),
    }
}

fn from_interface(name: &str, object: &Bound<'_, PyAny>, interface: &Bound<'_, PyAny>) -> PyResult<Loan> {
    let code: String = interface.get_item("typestr")?.extract()?;
    let sized = |kind: &str| code.get(2..)?.parse::<u8>().ok().map(|bytes| format!("{kind}{}", 8 * u32::from(bytes)));
    let spelled = match code.as_bytes() {
        [b'<' | b'|' | b'=', b'f', ..] => sized("float"),
        [b'<' | b'|' | b'=', b'i', ..] => sized("int"),
        [b'<' | b'|' | b'=', b'u', ..] => sized("uint"),
        [_, b'b', b'1'] => Some("bool".into()),
        _ => None,
    };
    let dtype = match spelled.as_deref().and_then(Item::named) {
        Some(item) => item.dtype,
        None => tensors::dtype_of(name, &object.getattr("dtype").or_else(|_| interface.get_item("typestr"))?)?,
    };
    let (address, read_only): (u64, bool) = interface.get_item("data")?.extract()?;
    let shape: Vec<i64> = interface.get_item("shape")?.extract()?;
    let strides = strides_of(name, interface, &shape, dtype.bytes())?;
    let order = match interface.get_item("stream") {
        Ok(stream) => stream.extract::<Option<usize>>()?.map_or(Order::Free, Order::Stream),
        Err(_) => Order::Unknown,
    };
    let device = Device::Gpu(place_of(object).map_or(0, |(_, ordinal)| ordinal));
    // SAFETY: an empty span borrows nothing, and only the simulator reads spans.
    let tensor = unsafe { Tensor::from_raw(device, dtype, address, 0..0) };
    let tensor = if read_only { tensor.read_only() } else { tensor };
    Ok(Loan { tensor, shape, strides, item: None, order, _owner: object.clone().unbind() })
}

fn from_capsule(name: &str, object: &Bound<'_, PyAny>) -> PyResult<Loan> {
    let py = object.py();
    let stream = match place_of(object) {
        Some((DLPACK_CUDA, ordinal)) => Some(devices::stream(py, Device::Gpu(ordinal))?.handle().max(DEFAULT_STREAM)),
        _ => None,
    };
    let export = |stream: Option<usize>, versioned: bool| {
        let keywords = PyDict::new(py);
        stream.map(|stream| keywords.set_item("stream", stream)).transpose()?;
        versioned.then(|| keywords.set_item("max_version", (1, 0))).transpose()?;
        object.call_method(intern!(py, "__dlpack__"), (), Some(&keywords))
    };
    // Older libraries know no versions, and TensorFlow takes no stream.
    let announced = export(stream, true).or_else(|_| export(stream, false)).map(|capsule| (capsule, Order::Announced));
    let (capsule, order) = announced.or_else(|_| Ok((export(None, false)?, Order::Unknown))).map_err(|cause| {
        let error = PyValueError::new_err(format!("argument `{name}`: it has no memory that a kernel can address"));
        error.set_cause(py, Some(cause));
        error
    })?;
    let contents = dlpack::open(&capsule).ok_or_else(|| {
        PyTypeError::new_err(format!("argument `{name}`: kernels cannot use its dtype or its device"))
    })?;
    let dlpack::Contents { device, dtype, address, shape, strides, writable } = contents;
    // A capsule with no version cannot say that it is read-only, and those of JAX and TensorFlow are.
    let says_so = || object.getattr(intern!(py, "writeable")).and_then(|flag| flag.is_truthy()).unwrap_or(false);
    let span = tensors::span(address, dtype.bytes(), &shape, &strides, dtype.bytes());
    // SAFETY: the span is the capsule's own, and the loan holds the capsule.
    let tensor = unsafe { Tensor::from_raw(device, dtype, address, span) };
    let tensor = if writable.unwrap_or_else(says_so) { tensor } else { tensor.read_only() };
    Ok(Loan { tensor, shape, strides, item: None, order, _owner: capsule.unbind() })
}

/// DLPack's type of device, and its ordinal.
fn place_of(object: &Bound<'_, PyAny>) -> Option<(i32, usize)> {
    object.call_method0(intern!(object.py(), "__dlpack_device__")).ok()?.extract().ok()
}

/// The strides, in elements, that either array interface gives in bytes.
pub fn strides_of(name: &str, interface: &Bound<'_, PyAny>, shape: &[i64], bytes: u32) -> PyResult<Vec<i64>> {
    let bytes = i64::from(bytes);
    match interface.call_method1("get", ("strides",))?.extract::<Option<Vec<i64>>>()? {
        None => Ok(row_major(shape)),
        Some(strides) if strides.len() == shape.len() && strides.iter().all(|stride| stride % bytes == 0) => {
            Ok(strides.into_iter().map(|stride| stride / bytes).collect())
        }
        Some(strides) => Err(PyValueError::new_err(format!(
            "argument `{name}`: its strides {strides:?} are not whole elements of {bytes} bytes"
        ))),
    }
}

pub fn row_major(shape: &[i64]) -> Vec<i64> {
    (1..=shape.len()).map(|next| shape[next..].iter().fold(1, |size: i64, &n| size.saturating_mul(n))).collect()
}

/// Runs a launch after what the owners of its tensors have queued, and before what they queue next.
#[inline]
pub fn in_order(py: Python<'_>, loans: &[Loan], device: Device, launch: impl FnOnce() -> Outcome<()>) -> Outcome<()> {
    if loans.is_empty() || device == Device::Simulator {
        return launch();
    }
    let ours = devices::stream(py, device)?;
    let mut others: Vec<usize> = loans
        .iter()
        .filter_map(|loan| if let Order::Stream(handle) = loan.order { Some(handle) } else { None })
        .collect();
    others.retain(|&handle| handle.max(DEFAULT_STREAM) != ours.handle().max(DEFAULT_STREAM));
    others.dedup();
    // SAFETY: whoever lends a tensor keeps the stream that it names alive.
    let others = others.into_iter().map(|handle| unsafe { Stream::from_raw(handle as *mut c_void) });
    // Inside `wl.on_stream`, the caller vouches that the owners work in that stream.
    let has = |order: Order| !devices::stream_is_chosen() && loans.iter().any(|loan| loan.order == order);
    let (unknown, announced) = (has(Order::Unknown), has(Order::Announced));
    if unknown {
        py.detach(|| device.synchronize())?;
    }
    others.clone().try_for_each(|theirs| binding::order_streams(device, theirs, ours))?;
    launch()?;
    others.into_iter().try_for_each(|theirs| binding::order_streams(device, ours, theirs))?;
    if unknown || announced {
        py.detach(|| binding::finish_stream(device, ours))?;
    }
    Ok(())
}
