//! What an array holds, and what a thread-level kernel is compiled for.

use std::fmt;

use warploom_ir::{DType, Shape};

use crate::Constant;
use crate::constant::DTYPES;

/// A number, or a small vector or matrix of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Item {
    pub dtype: DType,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Scalar,
    Vector(u8),
    /// Square, and stored by rows.
    Matrix(u8),
    /// `x`, `y` and `z`, then the real part `w`.
    Quaternion,
}

const SUFFIXES: [(&str, DType); 5] =
    [("", DType::F32), ("f", DType::F32), ("d", DType::F64), ("h", DType::F16), ("i", DType::I32)];

impl Item {
    /// The type with a name such as `float32`, `vec3` or `mat44d`.
    pub fn named(name: &str) -> Option<Self> {
        if let Some(Constant::Type(tile)) = Constant::dtype_named(name) {
            return Some(tile.elem.repr().into());
        }
        let sized = (2..=4).flat_map(|size| [Form::Vector(size), Form::Matrix(size)]);
        sized.chain([Form::Quaternion]).find_map(|form| {
            let suffix = name.strip_prefix(&form.to_string())?;
            SUFFIXES.iter().find(|(known, _)| *known == suffix).map(|&(_, dtype)| Self { dtype, form })
        })
    }

    pub fn shape(self) -> Shape {
        match self.form {
            Form::Scalar => Shape::new(),
            Form::Vector(size) => Shape::from_slice(&[size.into()]),
            Form::Matrix(size) => Shape::from_slice(&[size.into(); 2]),
            Form::Quaternion => Shape::from_slice(&[4]),
        }
    }

    /// How many numbers it has.
    pub fn count(self) -> u32 {
        self.shape().iter().product()
    }

    /// The widest access that divides it, in bytes.
    pub fn widest(self) -> u32 {
        1 << (self.count() * self.dtype.bytes()).trailing_zeros().min(4)
    }

    /// What one index into it gives: a number, or a matrix's row.
    pub(crate) fn part(self) -> Self {
        Self { form: if let Form::Matrix(size) = self.form { Form::Vector(size) } else { Form::Scalar }, ..self }
    }
}

impl From<DType> for Item {
    fn from(dtype: DType) -> Self {
        Self { dtype, form: Form::Scalar }
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar => f.write_str("number"),
            Self::Vector(size) => write!(f, "vec{size}"),
            Self::Matrix(size) => write!(f, "mat{size}{size}"),
            Self::Quaternion => f.write_str("quat"),
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = DTYPES.iter().find(|known| known.0 == self.dtype).map_or("", |known| known.1);
        let number = if self.dtype == DType::Bool { "bool" } else { number };
        match (self.form, SUFFIXES.iter().find(|(_, dtype)| *dtype == self.dtype)) {
            (Form::Scalar, _) => f.write_str(number),
            (form, Some((suffix, _))) => write!(f, "{form}{suffix}"),
            (form, None) => write!(f, "{form} of {number}"),
        }
    }
}

/// An argument that only a thread-level kernel takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ThreadArgument {
    /// Its params are the base pointer, an `int32` extent for each axis, then a stride for each, counted in numbers.
    Array {
        item: Item,
        rank: u8,
        /// Whether the items along the last axis are adjacent.
        dense: bool,
        /// Whether offsets need 64 bits. The strides are then `int64`, and else `int32`.
        wide: bool,
        /// Whether every item is aligned to [`Item::widest`].
        aligned: bool,
    },
    /// A vector or a matrix: one param for each number.
    Vector(Item),
    /// After all the others, in a launch by `wl.launch`: an `int32` extent for each of this many axes.
    Domain(u8),
}

impl ThreadArgument {
    /// How many of the function's params it becomes.
    pub fn params(self) -> usize {
        match self {
            Self::Array { rank, .. } => 1 + 2 * usize::from(rank),
            Self::Vector(item) => item.count() as usize,
            Self::Domain(rank) => rank.into(),
        }
    }
}
