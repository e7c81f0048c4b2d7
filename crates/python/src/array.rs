//! The native half of `wl.array`: dense memory that Warploom owns, on either kind of device.

use std::ffi::c_void;
use std::sync::Arc;

use pyo3::exceptions::{PyBufferError, PyMemoryError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use warploom::{Buffer, DType, Device, Stream, Tensor, binding};
use warploom_front::Item;

use crate::failure::Outcome;
use crate::foreign::DEFAULT_STREAM;
use crate::{devices, dlpack};

#[pyclass(subclass, frozen, module = "warploom._native")]
pub struct Array {
    buffer: Arc<Buffer>,
    pub item: Item,
    shape: Vec<u32>,
}

impl Array {
    /// The shape, followed by that of one item.
    pub fn numbers_shape(&self) -> Vec<i64> {
        self.shape.iter().chain(&self.item.shape()).map(|&extent| extent.into()).collect()
    }

    pub fn tensor(&self) -> Tensor<'static> {
        let (start, numbers) = (self.buffer.address(), self.numbers_shape().iter().product::<i64>() as u64);
        let span = start..start + numbers * u64::from(self.item.dtype.bytes());
        // SAFETY: the buffer has these bytes, and a launch holds the array.
        unsafe { Tensor::from_raw(self.buffer.device(), self.item.dtype, start, span) }
    }
}

#[pymethods]
impl Array {
    /// With no `data`, it holds zeros.
    #[new]
    fn new(py: Python<'_>, item: &str, shape: Vec<u32>, data: Option<&[u8]>, device: Option<&str>) -> Outcome<Self> {
        let item = Item::named(item).ok_or_else(|| PyValueError::new_err(format!("an array cannot hold {item}")))?;
        let each = (item.count() * item.dtype.bytes()) as usize;
        let bytes = shape.iter().fold(each, |bytes, &extent| bytes.saturating_mul(extent as usize));
        if !(1..=4).contains(&shape.len()) || data.is_some_and(|data| data.len() != bytes) {
            let problem = format!("an array has 1 to 4 axes, and data that fills them; the shape is {shape:?}");
            return Err(PyValueError::new_err(problem).into());
        }
        let device = device.map_or_else(|| Ok(Device::best()), devices::named)?;
        let allocate = || match data {
            Some(data) => Buffer::new(device, DType::U8, data),
            None => Buffer::zeros(device, DType::U8, bytes),
        };
        let buffer = match py.detach(allocate) {
            Err(error) if device == Device::Simulator => return Err(PyMemoryError::new_err(error.to_string()).into()),
            outcome => outcome?,
        };
        Ok(Self { buffer: buffer.into(), item, shape })
    }

    /// `"cpu"`, where kernels run on the simulator, or such as `"cuda:0"`.
    #[getter]
    fn device(&self) -> String {
        devices::ordinal(self.buffer.device()).map_or("cpu".into(), |ordinal| format!("cuda:{ordinal}"))
    }

    /// Waits for the device, and copies the contents.
    fn _bytes<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &py.detach(|| self.buffer.read::<u8>())?))
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        dlpack::place(self.buffer.device())
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> Outcome<Bound<'py, PyAny>> {
        if copy == Some(true) || dl_device.is_some_and(|wanted| wanted != self.__dlpack_device__()) {
            return Err(PyBufferError::new_err("an array is exported in place, never as a copy").into());
        }
        // Every launch on this array is in order with the default stream.
        if let Some(handle) = stream.filter(|&handle| handle > DEFAULT_STREAM as isize) {
            // SAFETY: the protocol has the consumer name a live stream of the array's device.
            let theirs = unsafe { Stream::from_raw(handle as *mut c_void) };
            binding::order_streams(self.buffer.device(), Stream::default(), theirs)?;
        }
        let versioned = max_version.is_some_and(|(major, _)| major >= 1);
        Ok(dlpack::export(py, self.buffer.clone(), self.item.dtype, self.numbers_shape(), versioned)?)
    }
}
