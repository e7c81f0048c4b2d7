//! Code that the driver has assembled, and when it may be unloaded.
//!
//! A queued launch outlives the handle that made it, and a captured graph may launch at any later time. So a handle
//! that is dropped only retires its code. That is unloaded once the streams that ran it are known to have drained: when
//! the card is synchronized, or when much has piled up. Code that a graph has captured stays for ever.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{mem, ptr};

use cudarc::driver::sys::{self, CUfunction, CUjit_option, CUstreamCaptureStatus};

use crate::error::{Error, call};
use crate::{Gpu, Stream};

/// So much retired code makes a kernel's first launch wait for its stream, which costs less than assembling it did.
const BACKLOG: usize = 64;

// Where code has run: in the stream with that handle, or one of these.
const NOWHERE: usize = usize::MAX - 2;
const SEVERAL_STREAMS: usize = usize::MAX - 1;
const CAPTURED: usize = usize::MAX;

/// This handle means another stream on each thread.
const PER_THREAD_STREAM: usize = 2;

#[derive(Debug)]
pub(crate) struct Code {
    gpu: &'static Gpu,
    image: Image,
    ran: AtomicUsize,
}

/// The driver's handle, as an address.
#[derive(Clone, Copy, Debug)]
enum Image {
    Library(usize),
    Module(usize),
}

/// The code of one card that nothing can launch again, and where it ran.
#[derive(Debug, Default)]
pub(crate) struct Retired(Mutex<Vec<(Image, usize)>>);

impl Code {
    /// Runs the JIT for the current context, which is the card's.
    pub fn load(gpu: &'static Gpu, ptx: &CStr, entry: &CStr) -> Result<(Self, CUfunction), Error> {
        Self::load_as_library(gpu, ptx, entry).or_else(|_| Self::load_as_module(gpu, ptx, entry))
    }

    /// Threads can load libraries side by side, whereas they load modules one at a time.
    fn load_as_library(gpu: &'static Gpu, ptx: &CStr, entry: &CStr) -> Result<(Self, CUfunction), Error> {
        let (mut library, mut kernel, mut function) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        let (text, no_values) = (ptx.as_ptr().cast(), ptr::null_mut());
        // SAFETY: both strings end in a zero, the driver copies the text, and each handle is set before it is used.
        unsafe {
            call!(cuLibraryLoadData(&mut library, text, ptr::null_mut(), no_values, 0, ptr::null_mut(), no_values, 0))?;
            let code = Self { gpu, image: Image::Library(library as usize), ran: NOWHERE.into() };
            call!(cuLibraryGetKernel(&mut kernel, library, entry.as_ptr()))?;
            call!(cuKernelGetFunction(&mut function, kernel))?;
            Ok((code, function))
        }
    }

    /// Runs the JIT again, for its log. A library cannot lend it a buffer, being assembled whenever the driver likes.
    fn load_as_module(gpu: &'static Gpu, ptx: &CStr, entry: &CStr) -> Result<(Self, CUfunction), Error> {
        let mut log = vec![0u8; 16 * 1024];
        let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        // An option that is a number travels in the bits of its pointer.
        let mut values = [log.as_mut_ptr().cast::<c_void>(), ptr::without_provenance_mut(log.len() - 1)];
        let (mut module, mut function) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the text ends in a zero, and the log is at least as long as the driver is told.
        let status = unsafe {
            call!(cuModuleLoadDataEx(&mut module, ptx.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr()))
        };
        status.map_err(|error| match error {
            Error::Call { reason, .. } if log[0] != 0 => Error::Jit {
                reason,
                log: CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into(),
            },
            error => error,
        })?;
        let code = Self { gpu, image: Image::Module(module as usize), ran: NOWHERE.into() };
        // SAFETY: the module is loaded in the current context.
        unsafe { call!(cuModuleGetFunction(&mut function, module, entry.as_ptr()))? };
        Ok((code, function))
    }

    /// To be called before each launch, with the card's context current.
    #[inline]
    pub fn will_run(&self, stream: Stream) -> Result<(), Error> {
        let ran = self.ran.load(Relaxed);
        // The default stream cannot be captured.
        if ran != CAPTURED && stream != Stream::default() {
            let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
            // SAFETY: the stream's maker vouched for it, and the query writes one value.
            unsafe { call!(cuStreamIsCapturing(stream.raw(), &mut status))? };
            if status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE {
                self.ran.store(CAPTURED, Relaxed);
                return Ok(());
            }
        }
        if ran == stream.handle() || ran >= SEVERAL_STREAMS { Ok(()) } else { self.enters(stream) }
    }

    #[cold]
    fn enters(&self, stream: Stream) -> Result<(), Error> {
        let place = if stream.handle() == PER_THREAD_STREAM { SEVERAL_STREAMS } else { stream.handle() };
        if self.ran.compare_exchange(NOWHERE, place, Relaxed, Relaxed).is_err_and(|ran| ran != place) {
            self.ran.fetch_max(SEVERAL_STREAMS, Relaxed);
        }
        let mut retired = self.gpu.retired.lock();
        let behind = |ran: usize| ran == NOWHERE || ran == stream.handle();
        if retired.iter().filter(|(_, ran)| behind(*ran)).count() < BACKLOG {
            return Ok(());
        }
        let batch = retired.extract_if(.., |(_, ran)| behind(*ran)).collect();
        drop(retired);
        let _relaxed = RelaxedCapture::new()?;
        // SAFETY: a context is current, and the stream's maker vouched for it.
        unload_after(batch, || unsafe { call!(cuStreamSynchronize(stream.raw())) })
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        let ran = *self.ran.get_mut();
        if ran != CAPTURED {
            self.gpu.retired.lock().push((self.image, ran));
        }
    }
}

impl Retired {
    /// Unloads what was retired before `wait`, which waits for every stream of the current context.
    pub fn unload_after(&self, wait: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        let batch = mem::take(&mut *self.lock());
        unload_after(batch, wait)
    }

    fn lock(&self) -> MutexGuard<'_, Vec<(Image, usize)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn unload_after(batch: Vec<(Image, usize)>, wait: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
    wait()?;
    // SAFETY: no handle to this code is left, and its launches have ended.
    batch.into_iter().try_for_each(|(image, _)| unsafe {
        match image {
            Image::Library(library) => call!(cuLibraryUnload(library as sys::CUlibrary)),
            Image::Module(module) => call!(cuModuleUnload(module as sys::CUmodule)),
        }
    })
}

/// While it lives, this thread may allocate although a graph is being captured: a kernel's first launch may be there.
pub(crate) struct RelaxedCapture(sys::CUstreamCaptureMode);

impl RelaxedCapture {
    pub fn new() -> Result<Self, Error> {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the call swaps one value with this thread's mode.
        unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut mode))? };
        Ok(Self(mode))
    }
}

impl Drop for RelaxedCapture {
    fn drop(&mut self) {
        // SAFETY: as in `new`.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut self.0) };
    }
}
