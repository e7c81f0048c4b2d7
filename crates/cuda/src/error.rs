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
    use CUresult::*;
    const ADVICE: &[(&[CUresult], &str)] = &[
        (&[CUDA_ERROR_OUT_OF_MEMORY], "The GPU has no room for the context, the kernel's code or its local memory"),
        (&[CUDA_ERROR_NOT_INITIALIZED], "CUDA does not survive a fork: if this is a child process, spawn it instead"),
        (&[CUDA_ERROR_DEVICE_UNAVAILABLE], "Another process may have the GPU to itself: see its compute mode"),
        (&[CUDA_ERROR_UNSUPPORTED_PTX_VERSION], "The driver is too old for this target: update it"),
        (
            &[CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE],
            "libcuda and the kernel's module differ in version, as after an update with no reboot",
        ),
        (
            &[CUDA_ERROR_JIT_COMPILER_NOT_FOUND, CUDA_ERROR_JIT_COMPILATION_DISABLED],
            "Warploom needs the driver's assembler: install libnvidia-ptxjitcompiler, and unset CUDA_DISABLE_PTX_JIT",
        ),
        (
            &[CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE],
            "A cooperative launch needs all its blocks resident at once: make the grid smaller",
        ),
        (
            &[
                CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
                CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
            ],
            "While a graph is captured, launch only in its stream, and make, read or free no array of Warploom's own",
        ),
        (
            &[CUDA_ERROR_LAUNCH_TIMEOUT],
            "A kernel outlasted the display's watchdog, and this process has lost the GPU. If it hangs, run it on host \
             tensors, and the simulator will say where",
        ),
        (
            &[
                CUDA_ERROR_ILLEGAL_ADDRESS,
                CUDA_ERROR_ASSERT,
                CUDA_ERROR_HARDWARE_STACK_ERROR,
                CUDA_ERROR_ILLEGAL_INSTRUCTION,
                CUDA_ERROR_MISALIGNED_ADDRESS,
                CUDA_ERROR_INVALID_ADDRESS_SPACE,
                CUDA_ERROR_INVALID_PC,
                CUDA_ERROR_LAUNCH_FAILED,
                CUDA_ERROR_TENSOR_MEMORY_LEAK,
            ],
            "An earlier kernel faulted, and this process has lost the GPU. Run it on host tensors, and the simulator \
             will name the line",
        ),
    ];
    // A newer driver has codes that the enum lacks, so a status is only ever compared as a number.
    ADVICE.iter().find(|(codes, _)| codes.iter().any(|&known| known as u32 == code)).map(|(_, advice)| *advice)
}
