//! Finds the memory behind PyTorch's tensors, NumPy's arrays and their lookalikes, without importing either.

use std::ops::Range;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;
use warploom::{DType, Device, Tensor};
use warploom_front::Constant;
use warploom_ir::Elem;

use crate::devices;
use crate::dlpack::Exchange;
use crate::foreign::{self, Loan};

/// How the instances of a type tell us about their memory.
#[derive(Clone, Copy)]
pub enum Protocol {
    Exchange(Exchange),
    /// `data_ptr()`, `dtype` and, if it knows, `device`.
    DataPointer,
    /// NumPy's `__array_interface__`.
    ArrayInterface,
    /// `__dlpack__` or `__cuda_array_interface__`.
    Foreign,
}

pub enum Found {
    Memory(Tensor<'static>),
    /// The memory lasts as long as the loan.
    Lent(Box<Loan>),
    /// Only a dtype: a `MockTensor`, for compiling ahead of a launch.
    Placeholder(DType),
}

impl Protocol {
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let class = object.get_type();
        if object.hasattr("data_ptr")? && object.hasattr("dtype")? {
            // A subclass may have no memory of its own, and say so only through its Python methods.
            let plain =
                matches!(&*class.fully_qualified_name()?.to_cow()?, "torch.Tensor" | "torch.nn.parameter.Parameter");
            return Ok(Some(plain.then(|| Exchange::of(&class)).flatten().map_or(Self::DataPointer, Self::Exchange)));
        }
        // NumPy's scalars have the interface too, but no length.
        let is_array =
            class.hasattr("__len__")? && object.hasattr("__array_interface__")? && object.hasattr("dtype")?;
        Ok(is_array.then_some(Self::ArrayInterface).or(foreign::is_lender(object)?.then_some(Self::Foreign)))
    }

    /// The memory lasts as long as `object`, which the caller holds until its launch returns.
    ///
    /// # Safety
    ///
    /// This is the protocol of the object's type.
    #[inline]
    pub unsafe fn find(self, name: &str, object: &Bound<'_, PyAny>) -> PyResult<Found> {
        if let Self::Exchange(exchange) = self
            // SAFETY: the caller's promise.
            && let Some(view) = unsafe { exchange.view(object) }
        {
            let span = span(view.address, view.dtype.bytes(), view.shape, view.strides, view.dtype.bytes());
            // SAFETY: the span is the view's own.
            return Ok(Found::Memory(unsafe { Tensor::from_raw(view.device, view.dtype, view.address, span) }));
        }
        match self {
            Self::Foreign => foreign::borrow(name, object).map(|loan| Found::Lent(loan.into())),
            Self::ArrayInterface => from_array_interface(name, object).map(Found::Memory),
            _ => from_data_pointer(name, object),
        }
    }
}

fn from_data_pointer(name: &str, object: &Bound<'_, PyAny>) -> PyResult<Found> {
    let py = object.py();
    let dtype = dtype_of(name, &object.getattr(intern!(py, "dtype"))?)?;
    let address: u64 =
        object.call_method0(intern!(py, "data_ptr")).and_then(|address| address.extract()).map_err(|cause| {
            let error = PyValueError::new_err(format!("argument `{name}`: it has no memory that a kernel can address"));
            error.set_cause(py, Some(cause));
            error
        })?;
    let device = match object.getattr_opt(intern!(py, "device"))? {
        None if address == 0 => return Ok(Found::Placeholder(dtype)),
        None => devices::default(py)?,
        Some(device) => match &*device.getattr(intern!(py, "type"))?.str()?.to_cow()? {
            "cpu" => Device::Simulator,
            "cuda" => Device::Gpu(device.getattr(intern!(py, "index"))?.extract::<Option<usize>>()?.unwrap_or(0)),
            _ => {
                let problem = format!("argument `{name}`: it is on the device {device}, not on the host or a GPU");
                return Err(PyValueError::new_err(problem));
            }
        },
    };
    let mut bytes = 0..0;
    if device == Device::Simulator && object.hasattr(intern!(py, "stride"))? {
        let shape: Vec<i64> = object.getattr(intern!(py, "shape"))?.extract()?;
        let strides: Vec<i64> = object.call_method0(intern!(py, "stride"))?.extract()?;
        // A reinterpreted tensor counts in the elements that it was allocated with.
        let unit: u32 = object.call_method0(intern!(py, "element_size"))?.extract()?;
        bytes = span(address, unit, &shape, &strides, unit);
    }
    // SAFETY: the span is what the object says that it covers.
    Ok(Found::Memory(unsafe { Tensor::from_raw(device, dtype, address, bytes) }))
}

fn from_array_interface(name: &str, array: &Bound<'_, PyAny>) -> PyResult<Tensor<'static>> {
    // The interface calls the types of `ml_dtypes` opaque, so the dtype's own name decides. One in the other byte order
    // has a name such as `>f4`, and is refused.
    let dtype = dtype_of(name, &array.getattr("dtype")?)?;
    let interface = array.getattr("__array_interface__")?;
    let (address, read_only): (u64, bool) = interface.get_item("data")?.extract()?;
    let shape: Vec<i64> = interface.get_item("shape")?.extract()?;
    let bytes = match interface.call_method1("get", ("strides",))?.extract::<Option<Vec<i64>>>()? {
        Some(strides) => span(address, dtype.bytes(), &shape, &strides, 1),
        None => span(address, dtype.bytes(), &[shape.iter().product()], &[1], dtype.bytes()),
    };
    // SAFETY: the span is the array's own.
    let tensor = unsafe { Tensor::from_raw(Device::Simulator, dtype, address, bytes) };
    Ok(if read_only { tensor.read_only() } else { tensor })
}

/// From a view's lowest byte to past its highest. An element has `element` bytes; a stride counts `unit` bytes, and may be negative.
pub fn span(address: u64, element: u32, shape: &[i64], strides: &[i64], unit: u32) -> Range<u64> {
    if shape.contains(&0) || address == 0 {
        return address..address;
    }
    let (mut start, mut end) = (address, address + u64::from(element));
    for (extent, stride) in shape.iter().zip(strides) {
        let reach = (extent - 1).saturating_mul(*stride).saturating_mul(unit.into());
        start = start.saturating_add_signed(reach.min(0));
        end = end.saturating_add_signed(reach.max(0));
    }
    start..end
}

/// Understands the dtypes of PyTorch, NumPy, `ml_dtypes` and the language by their names.
pub fn dtype_of(name: &str, dtype: &Bound<'_, PyAny>) -> PyResult<DType> {
    let text: Bound<'_, PyString> = dtype.str()?;
    let text = text.to_cow()?;
    let known = match text.strip_prefix("torch.").unwrap_or(&text) {
        "bool" => Some(DType::Bool.into()),
        "float8_e4m3fn" => Some(DType::F8E4M3.into()),
        "float8_e5m2" => Some(DType::F8E5M2.into()),
        other => Constant::dtype_named(other),
    };
    match known {
        Some(Constant::Type(tile)) if let Elem::Num(dtype) = tile.elem => Ok(dtype),
        _ => Err(PyTypeError::new_err(format!("argument `{name}`: kernels cannot use the dtype {text}"))),
    }
}
