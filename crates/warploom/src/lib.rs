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

mod ahead;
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
mod loan;
pub mod ops;
mod options;
mod probe;
mod profile;
mod simulator;
mod tensor_map;
mod toolkit;
mod variants;

pub use arg::{Arg, Array, Descriptor, Holds, Tensor};
pub use buffer::{Buffer, Plain};
pub use check::check;
pub use compile::CompiledKernel;
/// The release of `cudarc` whose slices and streams [`Loan`] and [`Stream`] take.
pub use cudarc;
pub use device::Device;
pub use error::{CompilationError, Error, KernelFault, OutOfResources};
pub use foreign::{NamedBuffer, PtxLaunch};
pub use gpu::Usage;
pub use kernel::{Kernel, Threads};
pub use loan::Loan;
pub use options::Options;
pub use probe::bound_waits;
pub use profile::{KernelProfile, LineProfile, Profile, profile};
pub use warploom_cuda::Stream;
pub use warploom_ir::{DType, Padding};
/// Checks a kernel while the crate builds, and defines a function that launches it.
///
/// ```
/// use warploom::{Buffer, DType, Device, Stream};
///
/// warploom::include_kernel!("../examples/softmax.py");
///
/// let x = Buffer::new(Device::best(), DType::F32, &[7f32; 3 * 4])?;
/// let y = Buffer::zeros(Device::best(), DType::F32, 3 * 4)?;
/// // SAFETY: each of three programs touches one row of four.
/// unsafe { softmax([3, 1, 1], &x, &y, 4, Stream::default())? };
/// assert_eq!(y.read::<f32>()?, [0.25; 12]);
/// # Ok::<(), warploom::Error>(())
/// ```
///
/// The path is taken from the Rust file's folder, or else the package's. In full, the macro is
///
/// ```text
/// include_kernel!("kernels.py", scale as scale_half(x = "*fp16", n = "i32", BLOCK = 1024), num_warps = 8);
/// ```
///
/// The kernel's name is needed if the file has several, and `as` renames the function. The options are the fields of
/// [`Options`], and `target`, the architecture to check for. A launch compiles for its own device and alignment.
///
/// The function takes the grid (for a `@wl.kernel`, [`Threads`]), one argument for each parameter that is not a
/// constant, and the stream. A parameter's type is the one in the macro, or else its annotation's or its default's:
///
/// | In the macro | As an annotation | In Rust |
/// |---|---|---|
/// | `"*fp32"` | `tl.pointer_type(tl.float32)` | `impl Holds<f32>`; for types that Rust lacks, `impl Into<Tensor>` |
/// | `"i32"`, `"fp32"` | `tl.int32`, `float` | `i32`, `f32` |
/// | `"tensordesc<bf16[128,64]>"` | The same string | [`Descriptor`] |
/// | `"array<fp32,2>"` | `wl.array2d(dtype=float)` | [`Array`]; with one axis, also a buffer |
/// | `"vec3"` | `wl.vec3` | `[f32; 3]` |
/// | `1024`, `true`, `"None"`, `"'gelu'"` | `tl.constexpr`, with a default | No argument |
/// | Nothing | None | `impl Into<Arg>` |
///
/// If every parameter has a type or a value, the build runs the whole compiler, and any mistake fails it with the
/// kernel's own line. Otherwise it can check only the syntax and the names, and the first launch finds the rest.
#[cfg(feature = "macros")]
pub use warploom_macros::include_kernel;
pub use warploom_sim::Counters;

/// The manual's examples, as tests.
#[cfg(all(doctest, feature = "macros"))]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;

/// The steps of a launch, for bindings that convert their own language's values. This is not a stable interface.
#[doc(hidden)]
pub mod binding {
    pub use crate::ahead::{Ahead, CFiles};
    pub use crate::cache::{Entry, Shelf, folder as cache_folder, set_library, shelves};
    pub use crate::call::{ArrayType, Call, Rule};
    pub use crate::check::{begin_check, end_check};
    pub use crate::compile::Draft;
    pub use crate::device::{DeviceFacts, driver_version, facts, finish_stream, gpus, order_streams, target};
    pub use crate::error::contain;
    pub use crate::kernel::{Included, launch_on, open};
    pub use crate::launch::{Launch, launch};
    pub use crate::ops::tiling;
    pub use crate::probe::{begin_bounds, end_bounds, probed_ptx};
    pub use crate::profile::{Recorder, unprofiled};
    pub use crate::simulator::skip_announcement;
    pub use crate::toolkit::{assemble, find as find_tool, set_package_roots};
    pub use crate::variants::Variants;
}
