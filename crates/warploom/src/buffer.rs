//! Memory that a Rust program owns, on either kind of device.

use std::cell::UnsafeCell;
use std::{iter, ptr, slice};

use warploom_cuda::{Gpu, Memory};

use crate::{DType, Device, Error, Tensor};

/// An array of one dtype on one device.
#[derive(Debug)]
pub struct Buffer {
    device: Device,
    dtype: DType,
    len: usize,
    storage: Storage,
}

#[derive(Debug)]
enum Storage {
    Host(Box<[Line]>),
    Gpu(Memory),
}

impl Storage {
    /// Each line starts with one of `chunks`, and ends with zeros.
    fn host<'a>(bytes: usize, chunks: impl Iterator<Item = &'a [u8]>) -> Result<Self, Error> {
        let (count, mut lines) = (bytes.div_ceil(size_of::<Line>()), Vec::new());
        let shortage = |_| Error::Device(format!("the host is out of memory: {bytes} bytes were asked for"));
        lines.try_reserve_exact(count).map_err(shortage)?;
        lines.extend(chunks.take(count).map(|chunk| {
            let mut line = [0; 256];
            line[..chunk.len()].copy_from_slice(chunk);
            Line(UnsafeCell::new(line))
        }));
        Ok(Self::Host(lines.into()))
    }
}

/// Host memory is aligned as a GPU's is, so that both compile the same variants.
#[derive(Debug)]
#[repr(align(256))]
struct Line(#[expect(dead_code, reason = "it is reached through pointers")] UnsafeCell<[u8; 256]>);

// SAFETY: only kernels write to a buffer, and whoever launches one promises that it races with nothing.
unsafe impl Sync for Line {}

/// The integers and floats. Types that Rust lacks, such as bfloat16, travel as integers of their width.
pub trait Plain: Copy + Default + sealed::Sealed {
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! plain {
    ($($ty:ty: $dtype:ident),*) => {$(
        impl sealed::Sealed for $ty {}
        impl Plain for $ty {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}
plain!(u8: U8, u16: U16, u32: U32, u64: U64, i8: I8, i16: I16, i32: I32, i64: I64, f32: F32, f64: F64);

impl Buffer {
    /// Copies `data` to the device. `T` must have the size of `dtype`.
    pub fn new<T: Plain>(device: Device, dtype: DType, data: &[T]) -> Result<Self, Error> {
        same_size::<T>(dtype)?;
        // SAFETY: a plain number has no padding.
        let bytes = unsafe { slice::from_raw_parts(data.as_ptr().cast::<u8>(), size_of_val(data)) };
        Self::from_bytes(device, dtype, bytes)
    }

    /// Allocates `len` zeros.
    pub fn zeros(device: Device, dtype: DType, len: usize) -> Result<Self, Error> {
        let bytes = len.saturating_mul(dtype.bytes() as usize);
        let storage = match device {
            Device::Gpu(ordinal) => Storage::Gpu(Memory::zeroed(Gpu::get(ordinal)?, bytes)?),
            Device::Simulator => Storage::host(bytes, iter::repeat(&[][..]))?,
        };
        Ok(Self { device, dtype, len, storage })
    }

    /// As [`Buffer::new`], whatever the dtype.
    #[doc(hidden)]
    pub fn from_bytes(device: Device, dtype: DType, bytes: &[u8]) -> Result<Self, Error> {
        let storage = match device {
            Device::Gpu(ordinal) => Storage::Gpu(Memory::copy_of(Gpu::get(ordinal)?, bytes)?),
            Device::Simulator => Storage::host(bytes.len(), bytes.chunks(size_of::<Line>()))?,
        };
        Ok(Self { device, dtype, len: bytes.len() / dtype.bytes() as usize, storage })
    }

    #[doc(hidden)]
    pub fn device(&self) -> Device {
        self.device
    }

    #[doc(hidden)]
    pub fn address(&self) -> u64 {
        Tensor::from(self).address
    }

    /// Waits for the device's launches, then copies the elements out. `T` must have the size of the dtype.
    pub fn read<T: Plain>(&self) -> Result<Vec<T>, Error> {
        same_size::<T>(self.dtype)?;
        let mut data = vec![T::default(); self.len];
        // SAFETY: any bytes make a plain number.
        self.copy_to(unsafe { slice::from_raw_parts_mut(data.as_mut_ptr().cast::<u8>(), size_of_val(&data[..])) })?;
        Ok(data)
    }

    /// As [`Buffer::read`], whatever the dtype.
    #[doc(hidden)]
    pub fn read_bytes(&self) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; self.len * self.dtype.bytes() as usize];
        self.copy_to(&mut bytes)?;
        Ok(bytes)
    }

    /// `bytes` has the size of the buffer.
    fn copy_to(&self, bytes: &mut [u8]) -> Result<(), Error> {
        match &self.storage {
            Storage::Gpu(memory) => memory.read(bytes)?,
            // SAFETY: the lines are adjacent, and hold at least as many bytes.
            Storage::Host(lines) => unsafe {
                ptr::copy_nonoverlapping(lines.as_ptr().cast(), bytes.as_mut_ptr(), bytes.len());
            },
        }
        Ok(())
    }
}

impl<'a> From<&'a Buffer> for Tensor<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        let address = match &buffer.storage {
            Storage::Host(lines) => lines.as_ptr().expose_provenance() as u64,
            Storage::Gpu(memory) => memory.address(),
        };
        let bytes = buffer.len as u64 * u64::from(buffer.dtype.bytes());
        // SAFETY: the buffer owns these bytes for as long as it is borrowed.
        unsafe { Self::from_raw(buffer.device, buffer.dtype, address, address..address + bytes) }
    }
}

pub(crate) fn same_size<T>(dtype: DType) -> Result<(), Error> {
    match size_of::<T>() == dtype.bytes() as usize {
        true => Ok(()),
        false => Err(Error::Invalid(format!("{dtype} does not have the size of {}", std::any::type_name::<T>()))),
    }
}
