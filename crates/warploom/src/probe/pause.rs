//! Keeps the host out of a launch's time.
//!
//! An idle GPU reaches the first event at once, and then waits for the host to queue the kernel. A short pause before
//! the event lets the host queue both, and takes only time in which the GPU had nothing to do.

use std::sync::{Mutex, PoisonError};

use warploom_cuda::{Function, Gpu, Launch, Stream};

use crate::Error;

const PTX: &str = "
.version 7.0
.target sm_80
.address_size 64
.visible .entry wl_pause() {
    .reg .b64 %start, %cycles; .reg .pred %early;
    mov.u64 %start, %clock64;
again:
    mov.u64 %cycles, %clock64; sub.s64 %cycles, %cycles, %start;
    setp.lt.s64 %early, %cycles, 50000; @%early bra again;
}";

/// By the ordinal of their GPU.
static PAUSES: Mutex<Vec<(usize, Function)>> = Mutex::new(Vec::new());

pub(super) fn pause_if_idle(gpu: &'static Gpu, stream: Stream) -> Result<(), Error> {
    let mut pauses = PAUSES.lock().unwrap_or_else(PoisonError::into_inner);
    let index = match pauses.iter().position(|(ordinal, _)| *ordinal == gpu.ordinal()) {
        Some(index) => index,
        None => {
            pauses.push((gpu.ordinal(), Function::load(gpu, PTX, "wl_pause", 1, 0, 1)?));
            pauses.len() - 1
        }
    };
    if stream.is_idle(gpu)? {
        // SAFETY: the kernel has no parameters, and touches no memory.
        unsafe { pauses[index].1.launch(&Launch { grid: [1; 3], stream, ..Launch::default() }, &[])? };
    }
    Ok(())
}
