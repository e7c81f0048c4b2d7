//! The functions that the front end implements itself: those that make one IR operation, and those that every kernel
//! calls and so must be cheap. The rest of the language is the prelude.

mod arguments;
pub mod arithmetic;
pub mod create;
pub mod dot;
pub mod hardware;
pub mod memory;
pub mod meta;
pub mod python;
pub mod reduce;
pub mod roles;
pub mod shape;
pub mod window;

use crate::error::Fallible;
use crate::eval::{Arg, Builder, Val};
use crate::{Builtin, Constant};

pub struct Native {
    pub name: &'static str,
    /// Separated by spaces. `mask?` may be left out, and is then `None`; `*shape` collects arguments into a tuple.
    pub parameters: &'static str,
    /// Gets one argument for each parameter.
    pub run: Run,
}

type Run = fn(&mut Builder, &[Arg]) -> Fallible<Val>;

pub const fn native(name: &'static str, parameters: &'static str, run: Run) -> Native {
    Native { name, parameters, run }
}

pub fn find(table: &'static [Native], name: &str) -> Option<Constant> {
    table.iter().find(|native| native.name == name).map(|native| Constant::Builtin(Builtin(native)))
}

/// Names a builtin's arguments.
fn unpack<const N: usize>(args: &[Arg]) -> [&Arg; N] {
    std::array::from_fn(|index| &args[index])
}
