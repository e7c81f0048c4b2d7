//! Encodes the 128 opaque bytes that tell TMA about a tensor.

use std::mem::MaybeUninit;
use std::ptr;

use cudarc::driver::sys::{
    CUtensorMap, CUtensorMapDataType as DataType, CUtensorMapFloatOOBfill as Fill, CUtensorMapInterleave,
    CUtensorMapL2promotion, CUtensorMapSwizzle as Swizzle,
};

use crate::Gpu;
use crate::error::{Error, call};

/// The types that TMA knows. A copy needs only the size, but a reduction and a fill of NaN need the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TensorElement {
    U8,
    U16,
    U32,
    I32,
    U64,
    I64,
    F16,
    BF16,
    F32,
    F64,
}

/// A tiled tensor. Axes are in the hardware's order, the contiguous one first; entries past `rank` are ignored.
#[derive(Clone, Copy, Debug)]
pub struct TensorMap {
    pub element: TensorElement,
    pub address: u64,
    pub rank: usize,
    pub extents: [u64; 5],
    /// In bytes, for every axis but the first.
    pub strides: [u64; 4],
    pub box_extents: [u32; 5],
    /// 32, 64 or 128; anything else means none.
    pub swizzle_bytes: u32,
    /// Whether elements out of bounds read as NaN rather than zero.
    pub fill_nan: bool,
}

impl TensorMap {
    /// The value of a kernel's tensor-map parameter. The driver checks the description, but not the address.
    pub fn encode(&self, gpu: &Gpu) -> Result<[u8; 128], Error> {
        let element = match self.element {
            TensorElement::U8 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT8,
            TensorElement::U16 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
            TensorElement::U32 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT32,
            TensorElement::I32 => DataType::CU_TENSOR_MAP_DATA_TYPE_INT32,
            TensorElement::U64 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT64,
            TensorElement::I64 => DataType::CU_TENSOR_MAP_DATA_TYPE_INT64,
            TensorElement::F16 => DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
            TensorElement::BF16 => DataType::CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
            TensorElement::F32 => DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
            TensorElement::F64 => DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
        };
        let swizzle = match self.swizzle_bytes {
            32 => Swizzle::CU_TENSOR_MAP_SWIZZLE_32B,
            64 => Swizzle::CU_TENSOR_MAP_SWIZZLE_64B,
            128 => Swizzle::CU_TENSOR_MAP_SWIZZLE_128B,
            _ => Swizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
        };
        let fill = match self.fill_nan {
            true => Fill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA,
            false => Fill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        };
        // The driver refuses a rank of zero, and so never reads past the arrays.
        let rank = if self.rank <= self.extents.len() { self.rank as u32 } else { 0 };
        let element_steps = [1u32; 5];
        let mut map = MaybeUninit::<CUtensorMap>::zeroed();
        let _current = gpu.enter()?;
        // SAFETY: the arrays cover the rank, and `map` has the alignment that the driver asks for and 128 bytes.
        unsafe {
            call!(cuTensorMapEncodeTiled(
                map.as_mut_ptr(),
                element,
                rank,
                ptr::without_provenance_mut(self.address as usize),
                self.extents.as_ptr(),
                self.strides.as_ptr(),
                self.box_extents.as_ptr(),
                element_steps.as_ptr(),
                CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                swizzle,
                CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                fill,
            ))?;
            Ok(map.as_ptr().cast::<[u8; 128]>().read())
        }
    }
}
