//! Runs PTX on the host and reports its faults.
//!
//! [`Program::load`] decodes a kernel once, into one closure per instruction (`decode`, `ops`). [`Program::run`] then
//! executes it a warp at a time (`warp`), giving turns to every resident warp (`machine`) until the grid is done or
//! nothing can change any more (`stall`).
//!
//! Wherever the hardware may choose, the simulator makes the choice that exposes a missing wait: asynchronous work
//! finishes only when something waits for it, and its destination holds garbage until then. On request, `check` also
//! finds the races that this one schedule does not expose, and `count` adds up what each instruction costs.
//!
//! The crate reads PTX text and shares no logic with the compiler, so the two can disagree.

mod check;
mod cluster;
mod count;
mod decode;
mod fault;
mod format;
mod geometry;
mod groups;
mod lanes;
mod launch;
mod limits;
mod machine;
mod memory;
mod ops;
mod program;
mod stall;
mod tensor_map;
mod unstarted;
mod warp;
mod workers;

pub use count::Counters;
pub use fault::{BlockedWarp, Fault, FaultKind, LoadError, Location, Site, SourceLocation, Wait};
pub use launch::{Launch, MAX_SHARED_BYTES, MULTIPROCESSORS, Region};
pub use limits::MAX_STEPS;
pub use program::Program;
pub use tensor_map::{Swizzle, TensorElement, TensorMap, TensorMapError};
