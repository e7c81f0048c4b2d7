//! Device memory that we own.

use cudarc::driver::sys;

use crate::Gpu;
use crate::error::{Error, call};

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
        let mut address = 0;
        // SAFETY: a context is current. The driver refuses a size of zero.
        unsafe { call!(cuMemAlloc_v2(&mut address, data.len().max(1)))? };
        let memory = Self { gpu, address, bytes: data.len() };
        if !data.is_empty() {
            // SAFETY: both sides hold `data.len()` bytes.
            unsafe { call!(cuMemcpyHtoD_v2(address, data.as_ptr().cast(), data.len()))? };
        }
        // A copy from pageable memory returns once it is staged, which may be before it has arrived.
        gpu.synchronize()?;
        Ok(memory)
    }

    pub fn address(&self) -> u64 {
        self.address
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
