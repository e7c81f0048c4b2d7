//! DLPack's capsules, with a version and without: reading another library's, and making our own.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;

use pyo3::ffi;
use pyo3::prelude::*;
use warploom::{Buffer, DType, Device};

use super::Description;
use crate::foreign::row_major;

const PLAIN: &CStr = c"dltensor";
const VERSIONED: &CStr = c"dltensor_versioned";
const READ_ONLY: u64 = 1;

#[repr(C)]
struct Plain {
    description: Description,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Plain),
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Versioned),
    flags: u64,
    description: Description,
}

pub struct Contents {
    pub device: Device,
    pub dtype: DType,
    pub address: u64,
    pub shape: Vec<i64>,
    /// In elements.
    pub strides: Vec<i64>,
    /// Only a capsule with a version says.
    pub writable: Option<bool>,
}

/// Reads a capsule without consuming it, so that it still releases its tensor when it is dropped.
pub fn open(capsule: &Bound<'_, PyAny>) -> Option<Contents> {
    // SAFETY: a capsule of either name holds that structure, whose arrays have one entry for each axis.
    unsafe {
        let (mut description, writable) =
            match (inside::<Versioned>(capsule.as_ptr(), VERSIONED), inside::<Plain>(capsule.as_ptr(), PLAIN)) {
                (Some(managed), _) if (*managed).version[0] == 1 => {
                    (ptr::read(&raw const (*managed).description), Some((*managed).flags & READ_ONLY == 0))
                }
                (_, managed) => (ptr::read(&raw const (*managed?).description), None),
            };
        // Older producers give a dense tensor no strides.
        let dense = description.strides.is_null();
        if dense {
            description.strides = description.shape;
        }
        let view = description.view()?;
        let strides = if dense { row_major(view.shape) } else { view.strides.to_vec() };
        let (device, dtype, address) = (view.device, view.dtype, view.address);
        Some(Contents { device, dtype, address, shape: view.shape.to_vec(), strides, writable })
    }
}

/// # Safety
///
/// `capsule` is a live object.
unsafe fn inside<T>(capsule: *mut ffi::PyObject, name: &CStr) -> Option<*mut T> {
    // SAFETY: the caller's promise; asking a valid capsule for its pointer cannot fail.
    unsafe {
        let valid = ffi::PyCapsule_IsValid(capsule, name.as_ptr()) != 0;
        valid.then(|| ffi::PyCapsule_GetPointer(capsule, name.as_ptr()).cast())
    }
}

/// A structure of DLPack's, followed by all that it points to.
#[repr(C)]
struct Export<T> {
    managed: T,
    _owned: (Arc<Buffer>, [Vec<i64>; 2]),
}

/// DLPack's type of device, and its ordinal.
pub fn place(device: Device) -> (i32, i32) {
    if let Device::Gpu(ordinal) = device { (2, ordinal as i32) } else { (1, 0) }
}

/// A capsule that shares a dense, row-major buffer.
pub fn export<'py>(
    py: Python<'py>,
    buffer: Arc<Buffer>,
    dtype: DType,
    shape: Vec<i64>,
    versioned: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let code = match dtype {
        DType::Bool => 6,
        DType::BF16 => 4,
        DType::F8E4M3 => 10,
        DType::F8E5M2 => 12,
        _ if dtype.is_float() => 2,
        _ => u8::from(!dtype.is_signed()),
    };
    let (strides, (device_type, device_id)) = (row_major(&shape), place(buffer.device()));
    let description = Description {
        data: buffer.address() as *mut c_void,
        device_type,
        device_id,
        rank: shape.len() as i32,
        code,
        bits: 8 * dtype.bytes() as u8,
        lanes: 1,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let (context, _owned) = (ptr::null_mut(), (buffer, [shape, strides]));
    let (pointer, name) = if versioned {
        let managed = Versioned { version: [1, 0], context, deleter: delete, flags: 0, description };
        (Box::into_raw(Box::new(Export { managed, _owned })).cast(), VERSIONED)
    } else {
        let managed = Plain { description, context, deleter: delete };
        (Box::into_raw(Box::new(Export { managed, _owned })).cast(), PLAIN)
    };
    // SAFETY: the name is static, and the pointer lives until its deleter runs.
    unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyCapsule_New(pointer, name.as_ptr(), Some(discard))) }
}

unsafe extern "C" fn delete<T>(managed: *mut T) {
    // SAFETY: it is the first field of a boxed `Export`, and is deleted once.
    drop(unsafe { Box::from_raw(managed.cast::<Export<T>>()) });
}

/// A consumer renames the capsule, and then calls the deleter itself.
unsafe extern "C" fn discard(capsule: *mut ffi::PyObject) {
    // SAFETY: this is one of our capsules, and under its first name it still owns its export.
    unsafe {
        inside::<Versioned>(capsule, VERSIONED).into_iter().for_each(|managed| delete(managed));
        inside::<Plain>(capsule, PLAIN).into_iter().for_each(|managed| delete(managed));
    }
}
