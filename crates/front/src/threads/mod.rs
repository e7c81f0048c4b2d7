//! The thread level's values and functions: arrays, small vectors and matrices, and what threads do together.
//!
//! Its control flow and its operators are in [`crate::eval`], and its mathematics is in the prelude.

mod array;
mod atomic;
pub mod group;
mod item;
pub mod print;
mod vector;

use std::f64::consts;

pub use self::array::Array;
pub use self::item::{Form, Item, ThreadArgument};
pub use self::vector::{Vector, component};
use crate::builtins::{self, Native};
use crate::{Constant, prelude};

static NATIVES: [&[Native]; 6] = [group::ROOT, array::ROOT, atomic::ROOT, vector::TYPES, vector::PRIVATE, print::ROOT];

static FILES: [&prelude::File; 2] = [&prelude::THREADS, &prelude::VECTORS];

const TYPES: &str = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64";

/// What the thread level takes from `libdevice` as it is.
const MATHEMATICS: &str = "acos acosh asin asinh atan atan2 atanh cbrt ceil clz copysign cos cosh erf erfc erfinv exp \
    exp2 expm1 ffs floor fma hypot log log10 log1p log2 popc pow rint round rsqrt sin sinh tan tanh trunc";

const NUMBERS: [(&str, f64); 5] =
    [("pi", consts::PI), ("tau", consts::TAU), ("e", consts::E), ("inf", f64::INFINITY), ("nan", f64::NAN)];

/// What the thread level adds to the module `warploom`.
pub fn member(name: &str) -> Option<Constant> {
    let listed = |list: &str| list.split_ascii_whitespace().any(|known| known == name);
    if listed(TYPES) {
        return Constant::dtype_named(name);
    }
    if listed(MATHEMATICS) {
        return prelude::LIBDEVICE.get(name).map(Constant::Function);
    }
    let number = || NUMBERS.iter().find(|(known, _)| *known == name).map(|(_, value)| Constant::Float(*value));
    let written = || FILES.iter().find_map(|file| file.get(name)).map(Constant::Function);
    NATIVES.iter().find_map(|table| builtins::find(table, name)).or_else(number).or_else(written)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    let natives = NATIVES.iter().flat_map(|table| table.iter().map(|native| native.name));
    let listed = [TYPES, MATHEMATICS].into_iter().flat_map(str::split_ascii_whitespace);
    natives.chain(listed).chain(NUMBERS.map(|(name, _)| name)).chain(FILES.iter().flat_map(|file| file.names()))
}
