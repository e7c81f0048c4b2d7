//! What is known at compile time, and how the front end asks its host about the world outside a function.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use warploom_ir::{DType, Elem, Tile};

use crate::{Builtin, Definition, Namespace};

/// A compile-time value.
///
/// Two constants are equal only if they would compile to the same kernel, so that they can key a cache: `1`, `1.0`
/// and `True` all differ, and a NaN equals itself. Python's looser `==` is the business of the evaluator.
#[derive(Clone)]
pub enum Constant {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Str(Arc<str>),
    /// A dtype, a pointer type, or with a shape a block type.
    Type(Tile),
    /// A dtype that kernels may name and compare, but that no value has on our targets, such as `fp8e4b8`.
    ForeignType(&'static str),
    /// A tuple or a list.
    Tuple(Arc<[Constant]>),
    /// A `@jit` function.
    Function(Definition),
    Builtin(Builtin),
    /// One of the language's modules.
    Namespace(Namespace),
    /// Any other object of the host's.
    Object(Arc<dyn Object>),
}

/// Answers for the names that a function uses and does not define.
pub trait Resolver: Any + Send + Sync {
    /// The name's value, `None` if there is no such name, or why it cannot be used in a kernel.
    fn resolve(&self, name: &str) -> Result<Option<Constant>, String>;

    /// The names that it knows, to suggest one for a misspelling.
    fn names(&self) -> Vec<String>;

    /// The default value of one of the function's parameters, if the host has evaluated it already.
    fn default(&self, _parameter: &str) -> Option<Constant> {
        None
    }

    /// Whether the host knows the function as a `@wl.kernel` or a `@wl.func`, although its source may not say so.
    fn is_thread_level(&self) -> bool {
        false
    }
}

/// An object that only the host understands. Its attributes are what it resolves.
pub trait Object: Resolver {
    /// Calls it at compile time.
    fn call(&self, arguments: &[Constant], keywords: &[(&str, Constant)]) -> Result<Constant, String>;

    /// Its items, if it is a sequence, such as a named tuple.
    fn items(&self) -> Option<Vec<Constant>>;

    /// The host's `==`.
    fn equals(&self, other: &Constant) -> bool;

    /// The host's `str`.
    fn describe(&self) -> String;
}

/// Each dtype, with its name in `warploom.language` and in a signature.
pub(crate) const DTYPES: [(DType, &str, &str); 15] = [
    (DType::F32, "float32", "fp32"),
    (DType::I64, "int64", "i64"),
    (DType::I32, "int32", "i32"),
    (DType::BF16, "bfloat16", "bf16"),
    (DType::F16, "float16", "fp16"),
    (DType::F64, "float64", "fp64"),
    (DType::Bool, "int1", "u1"),
    (DType::I8, "int8", "i8"),
    (DType::I16, "int16", "i16"),
    (DType::U8, "uint8", "u8"),
    (DType::U16, "uint16", "u16"),
    (DType::U32, "uint32", "u32"),
    (DType::U64, "uint64", "u64"),
    (DType::F8E4M3, "float8e4nv", "fp8e4nv"),
    (DType::F8E5M2, "float8e5", "fp8e5"),
];

/// Each foreign dtype's name in `warploom.language`, and its own.
pub(crate) const FOREIGN_DTYPES: [(&str, &str); 4] =
    [("float8e4b15", "fp8e4b15"), ("float8e4b8", "fp8e4b8"), ("float8e5b16", "fp8e5b16"), ("void", "void")];

impl Constant {
    /// The dtype with this name, in any of its spellings: `float32` or `fp32`, `int64` or `i64`.
    pub fn dtype_named(name: &str) -> Option<Self> {
        let name = match name {
            "bool" | "i1" => "u1",
            "int" => "i32",
            "half" => "fp16",
            "float" => "fp32",
            "double" => "fp64",
            other => other,
        };
        let native = DTYPES.iter().find(|(_, long, short)| name == *long || name == *short);
        let foreign = || FOREIGN_DTYPES.iter().find(|(long, short)| name == *long || name == *short);
        native.map(|&(dtype, ..)| dtype.into()).or_else(|| foreign().map(|(_, own)| Self::ForeignType(own)))
    }

    /// What the language has at a dotted path, such as `warploom.language.load` or `triton.language.math`.
    pub fn at_path(path: &str) -> Option<Self> {
        let mut parts = path.split('.');
        let root = matches!(parts.next()?, "warploom" | "triton").then_some(Self::Namespace(Namespace::ROOT))?;
        parts.try_fold(root, |outer, name| match outer {
            Self::Namespace(namespace) => namespace.get(name),
            _ => None,
        })
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::None, Self::None) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Str(a), Self::Str(b)) => a == b,
            (Self::Type(a), Self::Type(b)) => a == b,
            (Self::ForeignType(a), Self::ForeignType(b)) => a == b,
            (Self::Tuple(a), Self::Tuple(b)) => a == b,
            (Self::Function(a), Self::Function(b)) => a == b,
            (Self::Builtin(a), Self::Builtin(b)) => a == b,
            (Self::Namespace(a), Self::Namespace(b)) => a == b,
            (Self::Object(a), Self::Object(b)) => Arc::ptr_eq(a, b) || a.equals(other),
            _ => false,
        }
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self).hash(state);
        match self {
            Self::Bool(value) => value.hash(state),
            Self::Int(value) => value.hash(state),
            Self::Float(value) => value.to_bits().hash(state),
            Self::Str(text) => text.hash(state),
            Self::Type(tile) => tile.hash(state),
            Self::ForeignType(name) => name.hash(state),
            Self::Tuple(items) => items.hash(state),
            Self::Function(definition) => definition.name().hash(state),
            Self::None | Self::Builtin(_) | Self::Namespace(_) | Self::Object(_) => {}
        }
    }
}

/// As Python's `str` shows it.
impl fmt::Display for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("None"),
            Self::Bool(value) => f.write_str(if *value { "True" } else { "False" }),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) if value.is_nan() => f.write_str("nan"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Str(text) => f.write_str(text),
            Self::Type(tile) => write!(f, "{tile}"),
            Self::ForeignType(name) => f.write_str(name),
            Self::Tuple(items) => {
                let shown: Vec<String> = items.iter().map(|item| format!("{item:?}")).collect();
                write!(f, "({}{})", shown.join(", "), if items.len() == 1 { "," } else { "" })
            }
            Self::Function(definition) => f.write_str(definition.name()),
            Self::Builtin(builtin) => f.write_str(builtin.name()),
            Self::Namespace(namespace) => f.write_str(namespace.path()),
            Self::Object(object) => f.write_str(&object.describe()),
        }
    }
}

/// As Python's `repr` shows it.
impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Str(text) => write!(f, "'{text}'"),
            _ => write!(f, "{self}"),
        }
    }
}

macro_rules! constant_from {
    ($($source:ty => |$value:ident| $constant:expr,)*) => {$(
        impl From<$source> for Constant {
            fn from($value: $source) -> Self {
                $constant
            }
        }
    )*};
}

constant_from! {
    bool => |value| Self::Bool(value),
    i32 => |value| Self::Int(value.into()),
    u32 => |value| Self::Int(value.into()),
    i64 => |value| Self::Int(value.into()),
    f64 => |value| Self::Float(value),
    &str => |text| Self::Str(text.into()),
    DType => |dtype| Self::Type(Tile::scalar(dtype)),
    Elem => |elem| Self::Type(Tile::scalar(elem)),
}
