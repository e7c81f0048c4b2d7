//! What can go wrong in the driver, in words.

use std::ffi::{CStr, c_char};
use std::ptr;

use cudarc::driver::sys::{self, CUresult};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("no NVIDIA driver is installed: libcuda could not be loaded")]
    NoDriver,
    #[error(
        "the NVIDIA driver is too old: it supports CUDA {}.{}, and 12.4 or later is needed (driver 550)",
        .version / 1000,
        .version % 1000 / 10
    )]
    OldDriver { version: u32 },
    #[error("there is no GPU {ordinal}: the driver sees {count}")]
    NoSuchGpu { ordinal: usize, count: usize },
    #[error("GPU {ordinal} is out of memory: {bytes} bytes were asked for, and {free} of its {total} are free")]
    OutOfMemory { ordinal: usize, bytes: usize, free: usize, total: usize },
    #[error("the driver refused the PTX ({reason}):\n{log}")]
    Jit { reason: String, log: String },
    #[error("{call} failed with {reason}")]
    Call { call: &'static str, code: u32, reason: String },
}

/// Calls a function of the driver and turns its status into a `Result`. The caller supplies the `unsafe`.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::error::check(stringify!($name), cudarc::driver::sys::$name($($argument),*))
    };
}
pub(crate) use call;

#[inline]
pub(crate) fn check(call: &'static str, status: CUresult) -> Result<(), Error> {
    if status as u32 == 0 { Ok(()) } else { Err(failure(call, status)) }
}

#[cold]
fn failure(call: &'static str, status: CUresult) -> Error {
    let code = status as u32;
    let text = |query: unsafe fn(CUresult, *mut *const c_char) -> CUresult| {
        let mut text = ptr::null();
        // SAFETY: a status came from the driver, so it is loaded; it answers with a static string, or with null.
        unsafe {
            query(status, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
        }
    };
    let mut reason = match (text(sys::cuGetErrorName), text(sys::cuGetErrorString)) {
        (Some(name), Some(description)) => format!("{name}: {description}"),
        _ => format!("error {code}"),
    };
    if let Some(advice) = advice(code) {
        reason = format!("{reason}. {advice}");
    }
    Error::Call { call, code, reason }
}

fn advice(code: u32) -> Option<&'static str> {
    const NOT_INITIALIZED: u32 = CUresult::CUDA_ERROR_NOT_INITIALIZED as u32;
    const PTX_VERSION: u32 = CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION as u32;
    const ILLEGAL_ADDRESS: u32 = CUresult::CUDA_ERROR_ILLEGAL_ADDRESS as u32;
    const ILLEGAL_INSTRUCTION: u32 = CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION as u32;
    const LAUNCH_FAILED: u32 = CUresult::CUDA_ERROR_LAUNCH_FAILED as u32;
    const OUT_OF_MEMORY: u32 = CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32;
    const DRIVER_MISMATCH: u32 = CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH as u32;
    const TOO_LARGE: u32 = CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE as u32;
    match code {
        OUT_OF_MEMORY => Some("The GPU has no room for the context, the kernel's code or its local memory"),
        DRIVER_MISMATCH => Some("libcuda and the kernel's module differ in version, as after an update with no reboot"),
        TOO_LARGE => Some("A cooperative launch needs all its blocks resident at once: make the grid smaller"),
        NOT_INITIALIZED => Some("CUDA does not survive a fork: if this is a child process, spawn it instead"),
        PTX_VERSION => Some("The driver is too old for this target: update it"),
        ILLEGAL_ADDRESS | ILLEGAL_INSTRUCTION..=LAUNCH_FAILED => Some(
            "An earlier kernel faulted, and this process has lost the GPU. Run it on host tensors, and the \
                  simulator will name the line",
        ),
        _ => None,
    }
}
