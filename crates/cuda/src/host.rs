//! Host memory that kernels write directly.

use std::ptr;

use cudarc::driver::sys;

use crate::Gpu;
use crate::code::RelaxedCapture;
use crate::error::{Error, call};

/// Pinned memory, with one address on the host and on every card. It is never freed, and can be read after a fault.
#[derive(Debug)]
pub struct HostMemory {
    address: usize,
    bytes: usize,
}

impl HostMemory {
    pub fn zeros(gpu: &'static Gpu, bytes: usize) -> Result<Self, Error> {
        let _current = gpu.enter()?;
        let _relaxed = RelaxedCapture::new()?;
        let mut start = ptr::null_mut();
        // SAFETY: a context is current, and the allocation has that many bytes.
        unsafe {
            call!(cuMemHostAlloc(&mut start, bytes, sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
            start.cast::<u8>().write_bytes(0, bytes);
        }
        Ok(Self { address: start.expose_provenance(), bytes })
    }

    /// Writes the first 8 bytes, at once.
    pub fn set_first(&mut self, value: u64) {
        assert!(self.bytes >= 8);
        // SAFETY: the memory is never freed, and starts on a page.
        unsafe { ptr::with_exposed_provenance_mut::<u64>(self.address).write_volatile(value) };
    }

    pub fn address(&self) -> u64 {
        self.address as u64
    }

    /// What it holds now. This waits for nothing.
    pub fn read(&self) -> Vec<u8> {
        let start = ptr::with_exposed_provenance::<u8>(self.address);
        // SAFETY: the allocation lives as long as the primary context, which is retained for ever.
        (0..self.bytes).map(|offset| unsafe { start.add(offset).read_volatile() }).collect()
    }
}
