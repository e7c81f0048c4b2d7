//! Keeps the host out of a launch's time.
//!
//! A GPU that has caught up with the host reaches the first event at once, and then waits for the kernel to be queued.
//! So a small kernel holds the stream until both are. It gives up after a while, in case the driver waits for it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use warploom_cuda::{Function, Gpu, HostMemory, Launch, Stream};

use crate::Error;

const PTX: &str = "
.version 7.0
.target sm_80
.address_size 64
.visible .entry wl_gate(.param .u64 opened, .param .u64 ticket) {
    .reg .b64 %flag, %ticket, %opened, %start, %cycles; .reg .pred %closed;
    ld.param.u64 %flag, [opened]; ld.param.u64 %ticket, [ticket]; mov.u64 %start, %clock64;
again:
    ld.volatile.global.u64 %opened, [%flag]; setp.lt.u64 %closed, %opened, %ticket;
    mov.u64 %cycles, %clock64; sub.s64 %cycles, %cycles, %start; setp.lt.and.s64 %closed, %cycles, 2000000, %closed;
    @%closed bra again;
}";

struct Keeper {
    ordinal: usize,
    function: Function,
    /// The highest ticket that may pass.
    opened: HostMemory,
    tickets: u64,
}

static KEEPERS: Mutex<Vec<Keeper>> = Mutex::new(Vec::new());

/// It opens when it is dropped.
pub(super) struct Gate {
    keeper: usize,
}

impl Gate {
    pub fn close(gpu: &'static Gpu, stream: Stream) -> Result<Self, Error> {
        let (mut keepers, ordinal) = (keepers(), gpu.ordinal());
        let index = keepers.iter().position(|keeper| keeper.ordinal == ordinal).unwrap_or(keepers.len());
        if index == keepers.len() {
            let (function, opened) = (Function::load(gpu, PTX, "wl_gate", 1, 0, 1)?, HostMemory::zeros(gpu, 8)?);
            keepers.push(Keeper { ordinal, function, opened, tickets: 0 });
        }
        let keeper = &mut keepers[index];
        keeper.tickets += 1;
        let values = [keeper.opened.address(), keeper.tickets];
        let params = values.each_ref().map(|value| std::ptr::from_ref(value).cast());
        // SAFETY: the kernel only reads the word, which is never freed.
        unsafe { keeper.function.launch(&Launch { grid: [1; 3], stream, ..Launch::default() }, &params)? };
        Ok(Self { keeper: index })
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        let keeper = &mut keepers()[self.keeper];
        keeper.opened.set_first(keeper.tickets);
    }
}

fn keepers() -> MutexGuard<'static, Vec<Keeper>> {
    KEEPERS.lock().unwrap_or_else(PoisonError::into_inner)
}
