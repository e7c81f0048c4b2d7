//! Runs PTX on the host and reports its faults.
//!
//! `Program::load(ptx: &str) -> Result<Program, LoadError>` decodes a kernel once, and
//! `unsafe Program::run(&self, &Launch) -> Result<(), Fault>` executes it, from any number of threads.

mod fault;
mod launch;
mod tensor_map;

pub use fault::{BlockedWarp, Fault, FaultKind, LoadError, Location, Site, SourceLocation, Wait};
pub use launch::{Launch, MAX_SHARED_BYTES, MULTIPROCESSORS, Region};
pub use tensor_map::{Swizzle, TensorElement, TensorMap, TensorMapError};
