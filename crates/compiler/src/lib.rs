//! Warploom's passes and its PTX emitter.

mod fold;
mod kernel;
mod options;

pub use fold::compare;
pub use kernel::{Assertion, BarrierInfo, BarrierPurpose, HostExpr, Kernel, KernelParam, RoleInfo, TensorMapPlan};
pub use options::{Options, Target};
use warploom_ir::{Diagnostic, Function};

/// Why a function did not compile.
#[derive(Clone, Debug)]
pub enum Error {
    /// A mistake in the kernel.
    Kernel(Diagnostic),
    /// The kernel needs more of something than the target has.
    OutOfResources { diagnostic: Diagnostic, resource: &'static str, required: u32, limit: u32 },
    /// A fault of the compiler's own, with the pass and the IR.
    Internal(String),
}

/// Compiles a function. It never panics.
pub fn compile(_function: Function, _options: &Options) -> Result<Kernel, Error> {
    Err(Error::Internal("the passes are being written".into()))
}
