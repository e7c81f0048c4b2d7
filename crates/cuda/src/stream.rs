//! Streams, which belong to the caller, and events that time them.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::{self, CUevent, CUstream};

use crate::Gpu;
use crate::error::{Error, call};

/// A queue of work on a GPU. The default is the card's default stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stream(usize);

impl Stream {
    /// Borrows a `CUstream` or a `cudaStream_t`.
    ///
    /// # Safety
    ///
    /// The stream belongs to the primary context of the card that it is used with, and outlives its uses.
    pub unsafe fn from_raw(stream: *mut c_void) -> Self {
        Self(stream as usize)
    }

    /// What [`Stream::from_raw`] was given, as a number.
    #[doc(hidden)]
    pub fn handle(self) -> usize {
        self.0
    }

    /// Whether what it is given goes into a graph, instead of running.
    #[doc(hidden)]
    pub fn is_capturing(self, gpu: &Gpu) -> Result<bool, Error> {
        let _current = gpu.enter()?;
        let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream's maker vouched for it, and the query writes one value.
        unsafe { call!(cuStreamIsCapturing(self.raw(), &mut status))? };
        Ok(status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    pub(crate) fn raw(self) -> CUstream {
        self.0 as CUstream
    }
}

/// A launch in the stream must come while it exists.
impl From<&CudaStream> for Stream {
    fn from(stream: &CudaStream) -> Self {
        Self(stream.cu_stream() as usize)
    }
}

impl From<&Arc<CudaStream>> for Stream {
    fn from(stream: &Arc<CudaStream>) -> Self {
        Self::from(&**stream)
    }
}

/// A moment in a stream.
#[derive(Debug)]
pub struct Event {
    gpu: &'static Gpu,
    handle: CUevent,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Event {}

impl Event {
    /// The moment when the work now in `stream` ends.
    pub fn record(gpu: &'static Gpu, stream: Stream) -> Result<Self, Error> {
        let _current = gpu.enter()?;
        let mut handle = ptr::null_mut();
        // SAFETY: a context is current.
        unsafe { call!(cuEventCreate(&mut handle, 0))? };
        let event = Self { gpu, handle };
        // SAFETY: the event is new, and the stream's maker vouched for it.
        unsafe { call!(cuEventRecord(handle, stream.raw()))? };
        Ok(event)
    }

    /// Makes what is queued in `stream` from now on wait for this event.
    pub fn hold_up(&self, stream: Stream) -> Result<(), Error> {
        let _current = self.gpu.enter()?;
        // SAFETY: the event is alive, and the stream's maker vouched for it.
        unsafe { call!(cuStreamWaitEvent(stream.raw(), self.handle, 0)) }
    }

    /// Blocks until the event has happened.
    pub fn wait(&self) -> Result<(), Error> {
        let _current = self.gpu.enter()?;
        // SAFETY: the event is alive and recorded.
        unsafe { call!(cuEventSynchronize(self.handle)) }
    }

    /// Waits for this event, and gives the time since an earlier one.
    pub fn since(&self, start: &Event) -> Result<Duration, Error> {
        let _current = self.gpu.enter()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive and recorded.
        unsafe {
            call!(cuEventSynchronize(self.handle))?;
            call!(cuEventElapsedTime(&mut milliseconds, start.handle, self.handle))?;
        }
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if let Ok(_current) = self.gpu.enter() {
            // SAFETY: the event is ours. If it is pending, the driver frees it later.
            unsafe { sys::cuEventDestroy_v2(self.handle) };
        }
    }
}
