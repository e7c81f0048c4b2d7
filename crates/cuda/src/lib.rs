//! A safe skin over the CUDA driver, which is loaded at run time.
//!
//! Everything starts from [`Gpu::get`], which fails with a plain error on a machine without a driver. All work happens
//! in a card's primary context, the one that PyTorch and the CUDA runtime use, so their memory and streams are valid
//! here. No call changes which context is current for its caller.

mod code;
mod error;
mod function;
mod gpu;
mod host;
mod memory;
mod stream;
mod tensor_map;

pub use error::Error;
pub use function::{Function, Launch};
pub use gpu::{Gpu, Properties, driver_version};
pub use host::HostMemory;
pub use memory::{Memory, Scratch};
pub use stream::{Event, Stream};
pub use tensor_map::{TensorElement, TensorMap};
