//! Device memory that we own.

use std::{mem, ptr};

use cudarc::driver::sys::{self, CUresult};

use crate::code::RelaxedCapture;
use crate::error::{Error, call};
use crate::{Gpu, Stream};

/// An allocation on one card, aligned to 256 bytes.
#[derive(Debug)]
pub struct Memory {
    gpu: &'static Gpu,
    address: u64,
    bytes: usize,
}

impl Memory {
    /// Allocates a copy of `data`, which kernels in any stream can read as soon as this returns.
    pub fn copy_of(gpu: &'static Gpu, data: &[u8]) -> Result<Self, Error> {
        let _current = gpu.enter()?;
        let memory = Self::new(gpu, data.len())?;
        if !data.is_empty() {
            // SAFETY: both sides hold `data.len()` bytes.
            unsafe { call!(cuMemcpyHtoD_v2(memory.address, data.as_ptr().cast(), data.len()))? };
        }
        // A copy from pageable memory returns once it is staged, which may be before it has arrived.
        gpu.synchronize()?;
        Ok(memory)
    }

    /// Allocates zeros, which kernels in any stream can read as soon as this returns.
    pub fn zeroed(gpu: &'static Gpu, bytes: usize) -> Result<Self, Error> {
        let _current = gpu.enter()?;
        let memory = Self::new(gpu, bytes)?;
        // SAFETY: the allocation has that many bytes.
        unsafe { call!(cuMemsetD8_v2(memory.address, 0, bytes))? };
        gpu.synchronize()?;
        Ok(memory)
    }

    /// Allocates memory that may hold anything, and waits for nothing.
    pub fn new(gpu: &'static Gpu, bytes: usize) -> Result<Self, Error> {
        let _current = gpu.enter()?;
        let mut address = 0;
        // SAFETY: a context is current. The driver refuses a size of zero.
        unsafe { call!(cuMemAlloc_v2(&mut address, bytes.max(1))) }.map_err(|error| shortage(gpu, bytes, error))?;
        Ok(Self { gpu, address, bytes })
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_on(&self, gpu: &Gpu) -> bool {
        self.gpu.ordinal() == gpu.ordinal()
    }

    /// Queues the zeroing of its first bytes.
    pub fn clear(&self, bytes: usize, stream: Stream) -> Result<(), Error> {
        let _current = self.gpu.enter()?;
        // SAFETY: the allocation has that many bytes, and the stream's maker vouched for it.
        unsafe { call!(cuMemsetD8Async(self.address, 0, bytes.min(self.bytes), stream.raw())) }
    }

    /// Copies as many of these bytes as there are. The caller has waited for whatever writes them.
    pub fn read_part(&self, offset: usize, bytes: usize) -> Result<Vec<u8>, Error> {
        let _current = self.gpu.enter()?;
        let mut data = vec![0u8; bytes.min(self.bytes.saturating_sub(offset))];
        if !data.is_empty() {
            // SAFETY: both sides hold that many bytes.
            unsafe { call!(cuMemcpyDtoH_v2(data.as_mut_ptr().cast(), self.address + offset as u64, data.len()))? };
        }
        Ok(data)
    }

    /// Waits for the card's work, then copies as much of the allocation as fits in `data`.
    pub fn read(&self, data: &mut [u8]) -> Result<(), Error> {
        let _current = self.gpu.enter()?;
        self.gpu.synchronize()?;
        match self.bytes.min(data.len()) {
            0 => Ok(()),
            // SAFETY: both sides hold that many bytes.
            bytes => unsafe { call!(cuMemcpyDtoH_v2(data.as_mut_ptr().cast(), self.address, bytes)) },
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // Failures here repeat a kernel's fault, after which the context is lost with all its memory.
        if let Ok(_current) = self.gpu.enter() {
            // SAFETY: the allocation is ours, and no queued kernel uses it after the wait.
            unsafe {
                sys::cuCtxSynchronize();
                sys::cuMemFree_v2(self.address);
            }
        }
    }
}

/// Memory for the launches that one stream is given while this lives. It never waits, and a graph can capture it.
#[derive(Debug)]
pub struct Scratch {
    gpu: &'static Gpu,
    address: u64,
    stream: Stream,
}

impl Scratch {
    pub fn new(gpu: &'static Gpu, bytes: usize, stream: Stream) -> Result<Self, Error> {
        let _current = gpu.enter()?;
        let (mut address, pool) = (0, pool(gpu)?);
        // SAFETY: a context is current, and the stream's maker vouched for it.
        let status = unsafe { call!(cuMemAllocFromPoolAsync(&mut address, bytes.max(1), pool, stream.raw())) };
        status.map_err(|error| shortage(gpu, bytes, error))?;
        Ok(Self { gpu, address, stream })
    }

    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Ok(_current) = self.gpu.enter() {
            // SAFETY: the allocation is ours, and the stream frees it after the launches that use it.
            unsafe { sys::cuMemFreeAsync(self.address, self.stream.raw()) };
        }
    }
}

/// The card's default pool gives its memory back at every wait, and takes far longer than a launch to get it again.
fn pool(gpu: &Gpu) -> Result<sys::CUmemoryPool, Error> {
    if let Some(&pool) = gpu.pool.get() {
        return Ok(pool as _);
    }
    let _relaxed = RelaxedCapture::new()?;
    let (mut pool, mut kept_bytes) = (ptr::null_mut(), 256u64 << 20);
    // SAFETY: zeros are valid properties, and the attribute is a 64-bit integer.
    unsafe {
        let mut properties: sys::CUmemPoolProps = mem::zeroed();
        properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        properties.location.id = gpu.ordinal() as i32;
        call!(cuMemPoolCreate(&mut pool, &properties))?;
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        call!(cuMemPoolSetAttribute(pool, threshold, (&raw mut kept_bytes).cast()))?;
    }
    // A pool that loses a race here is never used, and holds no memory.
    Ok(*gpu.pool.get_or_init(|| pool as usize) as _)
}

/// Adds the sizes to a failure for lack of memory. The card's context is current.
fn shortage(gpu: &Gpu, bytes: usize, error: Error) -> Error {
    let (mut free, mut total) = (0, 0);
    let is_shortage = matches!(error, Error::Call { code, .. } if code == CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32);
    // SAFETY: the query writes two integers.
    match is_shortage && unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }.is_ok() {
        true => Error::OutOfMemory { ordinal: gpu.ordinal(), bytes, free, total },
        false => error,
    }
}
