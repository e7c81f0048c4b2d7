//! Warploom's passes and its PTX emitter.
//!
//! [`compile`] runs the list in `pipeline.rs` over a `Unit`: the function, and the side tables that the
//! passes fill in. The emitter then prints what the passes decided, and decides nothing about memory or
//! synchronization itself.

mod analysis;
mod emit;
mod error;
mod fold;
mod kernel;
mod options;
mod passes;
mod pipeline;
mod tensor_memory;
mod threads;
mod unit;

pub use error::Error;
pub use kernel::{Assertion, BarrierInfo, BarrierPurpose, HostExpr, Kernel, KernelParam, RoleInfo, TensorMapPlan};
pub use options::{Issuing, Options, Target};
pub use pipeline::compile;
pub use threads::{SplitBarrier, ThreadFacts};
