//! The kernel library's matmul, attention and softmax: the same kernel files and the same choice of tiles as Python's
//! `warploom.ops`.
//!
//! Each function describes a computation, and its `launch` queues that in a stream, on the device of the arrays.
//!
//! ```
//! use warploom::ops::{self, Activation};
//! use warploom::{Array, Buffer, DType, Device, Stream};
//!
//! let upload = |data: &[f32]| Buffer::new(Device::best(), DType::F32, data);
//! let (x, weight, y) = (upload(&[1.0, 2.0])?, upload(&[3.0, 4.0, 5.0, -6.0])?, upload(&[0.0; 2])?);
//! let layer = ops::matmul(Array::new(&x, &[1, 2]), Array::new(&weight, &[2, 2]).transposed(0, 1));
//! // SAFETY: the buffers outlive the launch, and nothing else uses them.
//! unsafe { layer.activation(Activation::Relu).launch(Array::new(&y, &[1, 2]), Stream::default())? };
//! assert_eq!(y.read::<f32>()?, [11.0, 0.0]);
//! # Ok::<(), warploom::Error>(())
//! ```
//!
//! An array may have any strides that are not negative. One that a kernel cannot take as it lies passes through a
//! copy. Memory for that and for partial sums is allocated in the stream, so a launch does not wait for the GPU.
//!
//! # Safety
//!
//! A launch checks that every array lies within its memory, and that no input lies between the first element of the
//! result and its last. The kernels stay within the arrays. That leaves the caller three of the four promises of
//! [`Kernel::launch`](crate::Kernel::launch): lifetime, exclusion and the stream.

mod arrays;
mod attention;
mod matmul;
mod queue;
mod softmax;
#[doc(hidden)]
pub mod tiling;

pub use self::attention::{Attention, attention};
pub use self::matmul::{Activation, Matmul, matmul};
pub use self::softmax::{Softmax, softmax};
