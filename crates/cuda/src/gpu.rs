//! Finds the driver and its cards, and makes a card's primary context current for as long as a call needs it.

use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::ptr;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUcontext, CUdevice, CUdevice_attribute as Attribute, CUresult};

use crate::code::Retired;
use crate::error::{Error, call};

/// The first driver that assembles the oldest PTX that Warploom emits. It also has every function that this crate
/// calls; a missing one would panic in `cudarc`.
const OLDEST_DRIVER: u32 = 12_040;

/// One card. It lives as long as the process.
#[derive(Debug)]
pub struct Gpu {
    ordinal: usize,
    device: CUdevice,
    properties: Properties,
    /// The primary context, as an address. It takes device memory, so questions about the card do not create it.
    context: OnceLock<usize>,
    /// Where [`crate::Scratch`] comes from, as an address.
    pub(crate) pool: OnceLock<usize>,
    pub(crate) retired: Retired,
}

#[derive(Clone, Debug)]
pub struct Properties {
    pub name: String,
    /// The compute capability, as (major, minor).
    pub capability: (u32, u32),
    pub multiprocessors: u32,
    /// The most shared memory that a block can opt in to.
    pub shared_bytes: u32,
    pub registers_per_block: u32,
    pub clock_khz: u32,
    pub memory_clock_khz: u32,
    pub memory_bus_bits: u32,
}

impl Gpu {
    /// Every card that the driver sees.
    pub fn all() -> Result<&'static [Gpu], Error> {
        static GPUS: OnceLock<Result<Vec<Gpu>, Error>> = OnceLock::new();
        GPUS.get_or_init(discover).as_deref().map_err(Clone::clone)
    }

    pub fn get(ordinal: usize) -> Result<&'static Gpu, Error> {
        let gpus = Self::all()?;
        gpus.get(ordinal).ok_or(Error::NoSuchGpu { ordinal, count: gpus.len() })
    }

    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    /// Waits for all the work in every stream of this card.
    pub fn synchronize(&self) -> Result<(), Error> {
        let _current = self.enter()?;
        // SAFETY: a context is current.
        self.retired.unload_after(|| unsafe { call!(cuCtxSynchronize()) })
    }

    /// Makes the primary context current until the guard is dropped. Usually it is already, and nothing changes.
    #[inline]
    pub(crate) fn enter(&self) -> Result<Current, Error> {
        let context = self.context()?;
        let mut current = ptr::null_mut();
        // SAFETY: the driver is initialized, and the context is retained for ever.
        unsafe {
            call!(cuCtxGetCurrent(&mut current))?;
            if current != context {
                call!(cuCtxPushCurrent_v2(context))?;
            }
        }
        Ok(Current { pushed: current != context, thread: PhantomData })
    }

    fn context(&self) -> Result<CUcontext, Error> {
        if let Some(&context) = self.context.get() {
            return Ok(context as CUcontext);
        }
        let mut context = ptr::null_mut();
        // SAFETY: the device came from the driver. Threads that race here retain the same context.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, self.device))? };
        Ok(*self.context.get_or_init(|| context as usize) as CUcontext)
    }
}

/// Restores the context that was current on this thread.
pub(crate) struct Current {
    pushed: bool,
    thread: PhantomData<*const ()>,
}

impl Drop for Current {
    #[inline]
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: this guard pushed the context that is on top of this thread's stack.
            unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
        }
    }
}

/// The latest CUDA that the driver supports, as 1000 times the major version plus 10 times the minor one.
pub fn driver_version() -> Result<u32, Error> {
    let mut version = 0;
    // SAFETY: loading the driver runs only its own initializers. The query needs no `cuInit`, and writes one integer.
    unsafe {
        if ["libcuda.so", "libcuda.so.1", "nvcuda.dll"].into_iter().all(|name| libloading::Library::new(name).is_err())
        {
            return Err(Error::NoDriver);
        }
        match call!(cuDriverGetVersion(&mut version)) {
            Err(Error::Call { code, .. }) if code == CUresult::CUDA_ERROR_STUB_LIBRARY as u32 => Err(Error::NoDriver),
            status => status.map(|()| version as u32),
        }
    }
}

fn discover() -> Result<Vec<Gpu>, Error> {
    let (version, mut count) = (driver_version()?, 0);
    // SAFETY: the driver is loaded, and the query writes one integer.
    unsafe {
        match call!(cuInit(0)) {
            Err(Error::Call { code, .. }) if code == CUresult::CUDA_ERROR_NO_DEVICE as u32 => return Ok(Vec::new()),
            Err(Error::Call { code, .. }) if code == CUresult::CUDA_ERROR_STUB_LIBRARY as u32 => {
                return Err(Error::NoDriver);
            }
            status => status?,
        }
        call!(cuDeviceGetCount(&mut count))?;
    }
    if version < OLDEST_DRIVER {
        return Err(Error::OldDriver { version });
    }
    (0..count).map(describe).collect()
}

fn describe(ordinal: i32) -> Result<Gpu, Error> {
    let mut device = 0;
    let mut name = [0u8; 256];
    // SAFETY: the driver is initialized, and writes no more of the name than the length given.
    unsafe {
        call!(cuDeviceGet(&mut device, ordinal))?;
        call!(cuDeviceGetName(name.as_mut_ptr().cast::<c_char>(), name.len() as i32 - 1, device))?;
    }
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: the query writes one integer.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value as u32)
    };
    let properties = Properties {
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        capability: (
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ),
        multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        shared_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        registers_per_block: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK)?,
        // These only inform, so a driver that no longer reports them costs nothing.
        clock_khz: attribute(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE).unwrap_or(0),
        memory_clock_khz: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE).unwrap_or(0),
        memory_bus_bits: attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH).unwrap_or(0),
    };
    Ok(Gpu {
        ordinal: ordinal as usize,
        device,
        properties,
        context: OnceLock::new(),
        pool: OnceLock::new(),
        retired: Retired::default(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_driver_or_card_is_an_error() {
        let error = Gpu::get(usize::MAX).unwrap_err();
        assert!(matches!(error, Error::NoDriver | Error::OldDriver { .. } | Error::NoSuchGpu { .. }), "{error}");
    }
}
