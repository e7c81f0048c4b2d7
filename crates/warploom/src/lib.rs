//! Compiles GPU kernels written in Python syntax, and runs them on a GPU or on a simulator. It needs no Python, no
//! CUDA toolkit, and for the simulator no driver.
//!
//! A [`Kernel`] compiles on its first launch, and again for each new combination of argument types and constants. It
//! runs where its tensors are.
//!
//! ```
//! use warploom::{Buffer, DType, Device, Kernel, Options};
//!
//! let source = "
//! import warploom as wl
//! import warploom.language as tl
//!
//! @wl.jit
//! def scale(x, factor, n, BLOCK: tl.constexpr):
//!     i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
//!     tl.store(x + i, factor * tl.load(x + i, mask=i < n), mask=i < n)
//! ";
//! let scale = Kernel::from_source("scale.py", source, "scale")?;
//! let x = Buffer::new(Device::best(), DType::F32, &[1.0f32, 2.0, 3.0])?;
//! // SAFETY: the kernel touches only the first three elements of `x`.
//! unsafe { scale.launch([1, 1, 1], &[(&x).into(), 2.0.into(), 3.into(), 128.into()], &Options::default())? };
//! assert_eq!(x.read::<f32>()?, [2.0, 4.0, 6.0]);
//! # Ok::<(), warploom::Error>(())
//! ```
//!
//! `WARPLOOM_TARGET` names the architecture to compile for, `WARPLOOM_CACHE_DIR` the folder where compiled kernels are
//! kept, and `WARPLOOM_DUMP` a folder for the IR after each pass.

mod arg;
mod buffer;
mod cache;
mod call;
mod check;
mod compile;
mod device;
mod error;
mod fault;
mod foreign;
mod gpu;
mod kernel;
mod launch;
mod options;
mod profile;
mod simulator;
mod tensor_map;
mod variants;

pub use arg::{Arg, Descriptor, Tensor};
pub use buffer::{Buffer, Plain};
pub use check::check;
pub use compile::CompiledKernel;
pub use device::Device;
pub use error::{CompilationError, Error, KernelFault, OutOfResources};
pub use foreign::{NamedBuffer, PtxLaunch};
pub use gpu::Usage;
pub use kernel::Kernel;
pub use options::Options;
pub use profile::{KernelProfile, LineProfile, Profile, profile};
pub use warploom_cuda::Stream;
pub use warploom_ir::{DType, Padding};
pub use warploom_sim::Counters;

/// The steps of a launch, for bindings that convert their own language's values. This is not a stable interface.
#[doc(hidden)]
pub mod binding {
    pub use crate::cache::{Entry, set_library};
    pub use crate::call::{ArrayType, Call, Rule};
    pub use crate::check::{begin_check, end_check};
    pub use crate::compile::Draft;
    pub use crate::device::{DeviceFacts, facts, finish_stream, order_streams, target};
    pub use crate::error::contain;
    pub use crate::launch::{Launch, launch};
    pub use crate::profile::Recorder;
    pub use crate::variants::Variants;
}
