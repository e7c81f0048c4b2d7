//! DLPack's C exchange API: the cheapest way to learn a tensor's address, dtype and device.
//!
//! A tensor's type offers a table of C functions. One of them describes a tensor in place, with no Python call and no
//! allocation. The layouts here are those of `dlpack.h`, major version 1.

mod capsules;

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::slice;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyType;
use warploom::{DType, Device};

pub use self::capsules::{Contents, export, open, place};

#[repr(C)]
struct Table {
    major: u32,
    minor: u32,
    previous: *const c_void,
    /// Three functions that allocate or transfer ownership.
    owning: [*const c_void; 3],
    describe: Option<Describe>,
}

type Describe = unsafe extern "C" fn(*mut ffi::PyObject, *mut Description) -> c_int;

#[repr(C)]
struct Description {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// Describes the tensors of one type.
#[derive(Clone, Copy)]
pub struct Exchange(Describe);

/// A tensor's facts. The slices are the tensor's own, and last until Python code runs.
pub struct View<'a> {
    pub device: Device,
    pub dtype: DType,
    pub address: u64,
    pub shape: &'a [i64],
    /// In elements.
    pub strides: &'a [i64],
}

impl Exchange {
    pub fn of(class: &Bound<'_, PyType>) -> Option<Self> {
        let capsule = class.getattr("__dlpack_c_exchange_api__").ok()?;
        let name = c"dlpack_exchange_api".as_ptr();
        // SAFETY: a capsule of this name holds a table that lives for ever and that starts with its version.
        unsafe {
            if ffi::PyCapsule_IsValid(capsule.as_ptr(), name) == 0 {
                return None;
            }
            let table = ffi::PyCapsule_GetPointer(capsule.as_ptr(), name).cast::<Table>();
            if (*table).major == 1 { (*table).describe.map(Self) } else { None }
        }
    }

    /// `None` for whatever is unusual, which a slower path then accepts or explains.
    ///
    /// # Safety
    ///
    /// `tensor` is an instance of the type that this came from.
    #[inline]
    pub unsafe fn view<'a>(self, tensor: &'a Bound<'_, PyAny>) -> Option<View<'a>> {
        let mut description = MaybeUninit::<Description>::zeroed();
        // SAFETY: the caller's promise; and all zeros is a valid description.
        let description = unsafe {
            if (self.0)(tensor.as_ptr(), description.as_mut_ptr()) != 0 {
                ffi::PyErr_Clear();
                return None;
            }
            description.assume_init()
        };
        // SAFETY: the arrays are the tensor's own.
        unsafe { description.view() }
    }
}

impl Description {
    /// # Safety
    ///
    /// Its arrays are null or have one entry for each axis, and last for `'a`.
    #[inline]
    unsafe fn view<'a>(&self) -> Option<View<'a>> {
        let device = match self.device_type {
            // Pageable and pinned host memory.
            1 | 3 => Device::Simulator,
            2 => Device::Gpu(usize::try_from(self.device_id).ok()?),
            _ => return None,
        };
        let dtype = match (self.code, self.bits, self.lanes) {
            (0, 8, 1) => DType::I8,
            (0, 16, 1) => DType::I16,
            (0, 32, 1) => DType::I32,
            (0, 64, 1) => DType::I64,
            (1, 8, 1) => DType::U8,
            (1, 16, 1) => DType::U16,
            (1, 32, 1) => DType::U32,
            (1, 64, 1) => DType::U64,
            (2, 16, 1) => DType::F16,
            (2, 32, 1) => DType::F32,
            (2, 64, 1) => DType::F64,
            (4, 16, 1) => DType::BF16,
            (6, 8, 1) => DType::Bool,
            (10, 8, 1) => DType::F8E4M3,
            (12, 8, 1) => DType::F8E5M2,
            _ => return None,
        };
        let axes = |numbers: *const i64| match usize::try_from(self.rank).ok()? {
            0 => Some(&[][..]),
            // SAFETY: an array that is not null has one entry for each axis.
            rank => (!numbers.is_null()).then(|| unsafe { slice::from_raw_parts(numbers, rank) }),
        };
        let address = (self.data as u64).wrapping_add(self.byte_offset);
        Some(View { device, dtype, address, shape: axes(self.shape)?, strides: axes(self.strides)? })
    }
}
