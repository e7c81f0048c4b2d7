//! The front end: from kernels in Python syntax to Warploom's IR, with no Python interpreter.
//!
//! A [`Definition`] is one parsed function, with a [`Resolver`] for the names outside it; a [`Module`] makes them
//! from a source file. [`build`] runs a definition at compile time on given [`Argument`]s: whatever is constant is
//! computed, whatever is not becomes an instruction, helpers are inlined, and code that is not reached is never read.

mod builtins;
mod constant;
mod declared;
mod definition;
mod error;
mod eval;
mod limits;
mod module;
mod names;
mod number;
mod parse;
mod prelude;
mod spelling;
mod syntax;
mod threads;

use std::sync::Arc;

use warploom_ir::{DType, Elem, Function, Padding, Shape};

pub use constant::{Constant, Object, Resolver};
pub use declared::Declared;
pub use definition::{Annotation, Definition, Parameter};
pub use error::Error;
pub use limits::SOURCE_BYTES;
pub use module::Module;
pub use names::{Builtin, Namespace};
pub use threads::{Form, Item, ThreadArgument};

/// What a kernel is compiled for, for one of its parameters.
///
/// The function's `params` are the arguments that are not constants, flattened in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    Constant(Constant),
    /// A scalar or a pointer: one param. `divisor` is a power of two that divides the integer or the address.
    Value {
        elem: Elem,
        divisor: u32,
    },
    /// A tensor descriptor. Its params are the base pointer, which has the argument's name, then an `int32` extent for
    /// each axis of `block`, then an `int64` stride for each.
    Descriptor {
        dtype: DType,
        block: Shape,
        padding: Padding,
        /// Whether its rows may end within a 16-byte vector, which matters where pointers stand in for TMA.
        ragged: bool,
    },
    Tuple(Vec<Argument>),
    Thread(ThreadArgument),
    /// The names of a named tuple's fields, and the tuple.
    Named(Arc<[String]>, Box<Argument>),
}

/// What a kernel can learn about its launch at compile time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    pub num_warps: u32,
    /// The blocks in a cluster.
    pub cluster: u32,
    /// The target's compute capability, as ten times the major version plus the minor one.
    pub capability: u32,
    /// Whether `assert` and `device_assert` are checked.
    pub debug: bool,
    /// The `input_precision` of a dot that names none, if not `tf32`.
    pub default_precision: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { num_warps: 4, cluster: 1, capability: 90, debug: false, default_precision: None }
    }
}

/// Builds the IR of a kernel. There is one argument for each parameter; trailing ones with defaults may be left out.
pub fn build(definition: &Definition, arguments: &[Argument], options: &Options) -> Result<Function, Error> {
    eval::kernel(definition, arguments, options)
}
