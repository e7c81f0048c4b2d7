//! The algebra of tile layouts, in registers, shared memory and tensor memory.
//!
//! Take a 4 x 6 tile. Write an element's row-major index in digits: the column, 6 = 2 x 3, is a bit and a ternary
//! digit, and the row is two more bits. Those four digits are the tile's *places*. Write a thread's index, a
//! register's index and an address in digits too. A layout then only says which digit goes where: "lane bit 0 is the
//! column's bit, lane bits 1 and 2 are the row, and the three registers are the ternary digit".
//!
//! A binary digit may go to several places at once, where contributions combine by XOR: that is a swizzle. It may go
//! to none, which is a broadcast. An odd digit goes to one place of its own radix, or to none. So each layout is a
//! [`Map`] that is linear over bits, and odd digits ride along as unit vectors that nothing mixes with.
//!
//! Everything else comes from composing and inverting these maps: how wide an access can be, whether `ldmatrix`
//! applies, which swizzle avoids bank conflicts, what box TMA copies, what a matrix descriptor holds, and whether a
//! conversion needs shuffles or shared memory.
//!
//! The limit: an axis's odd digits are its most significant ones. Halving an axis of 176, or reshaping 192 to 64 x 3,
//! is not a map of digits; the functions here return `None`, and the caller goes through plain memory.

mod access;
mod conversion;
mod map;
mod register;
mod shared;
mod space;
mod tensor_core;
mod tensor_memory;
mod tma;

pub use access::{Access, AccessKind, Step, Term};
pub use conversion::{Exchange, Source, staging_layout};
pub use map::{DigitSet, Digits, Map, members};
pub use register::{LANE_DIGITS, RegisterLayout};
pub use shared::SharedLayout;
pub use space::{Relation, Space};
pub use tensor_core::{MatrixDescriptor, Operand, Product};
pub use tensor_memory::{TensorLayout, Transfers};
pub use tma::Boxes;
