//! What an expression evaluates to.

use std::rc::Rc;
use std::sync::Arc;

use warploom_ir::{DType, Elem, Op, Padding, PipeId, Role, Shape, Tile, Type, Value};

use super::Builder;
use crate::error::Fallible;
use crate::threads::{Array, Vector};
use crate::{Constant, limits};

#[derive(Clone, PartialEq)]
pub enum Val {
    /// Never a `Constant::Tuple`, so that there is one kind of tuple.
    Const(Constant),
    /// A scalar or a tile that exists at run time.
    Tile(Value),
    Tuple(Rc<[Val]>),
    /// The names of a named tuple's fields, and a `Tuple` of their values.
    Named(Arc<[String]>, Rc<Val>),
    Window(Rc<Window>),
    Array(Rc<Array>),
    Vector(Rc<Vector>),
    Pipe(PipeId),
    Range(Rc<Range>),
    /// `wl.programs()`.
    Programs,
    Role(Rc<Role>),
    /// `wl.turn()`.
    Turn,
    /// A function, and the value that was before the dot.
    Method(Rc<(Constant, Val)>),
    /// A method such as `dtype.is_int`, whose answer is known before it is called.
    Answer(Constant),
    Slice(Rc<[Val; 3]>),
    /// The `tl.constexpr_type` of a constant. A number's also serves as the dtype that the number has on its own.
    ConstantType(Rc<Val>, Option<DType>),
    /// A tile of `tl.float8e4b15`, as its bytes. No instruction knows the type, so it can only be converted.
    E4b15(Value),
}

/// A tensor descriptor or a block pointer: a tensor in memory that is accessed a block at a time.
#[derive(Clone, PartialEq)]
pub struct Window {
    pub kind: WindowKind,
    pub base: Value,
    pub shape: Vec<Value>,
    pub strides: Vec<Value>,
    pub block: Tile,
}

#[derive(Clone, PartialEq)]
pub enum WindowKind {
    /// `handle` is the `Op::MakeDesc` of the other fields.
    Descriptor {
        handle: Value,
        padding: Padding,
    },
    BlockPointer {
        offsets: Vec<Value>,
    },
}

#[derive(PartialEq)]
pub struct Range {
    /// The start, the end and the step.
    pub bounds: [Val; 3],
    pub unrolled: bool,
    pub schedule: warploom_ir::Schedule,
}

impl From<Constant> for Val {
    fn from(constant: Constant) -> Self {
        match constant {
            Constant::Tuple(items) => items.iter().cloned().collect(),
            other => Self::Const(other),
        }
    }
}

impl From<Value> for Val {
    fn from(value: Value) -> Self {
        Self::Tile(value)
    }
}

impl<T: Into<Val>> FromIterator<T> for Val {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::Tuple(items.into_iter().map(Into::into).collect())
    }
}

impl Val {
    pub const NONE: Self = Self::Const(Constant::None);

    pub fn of(constant: impl Into<Constant>) -> Self {
        constant.into().into()
    }

    /// The one value, or else a tuple of them.
    pub fn one_or_many(values: &[Value]) -> Self {
        match values {
            [one] => Self::Tile(*one),
            many => many.iter().copied().collect(),
        }
    }

    pub fn is_none(&self) -> bool {
        matches!(self, Self::Const(Constant::None))
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Const(Constant::Bool(_) | Constant::Int(_) | Constant::Float(_)))
    }

    pub fn to_constant(&self) -> Option<Constant> {
        match self {
            Self::Const(constant) => Some(constant.clone()),
            Self::Tuple(items) => items.iter().map(Self::to_constant).collect::<Option<_>>().map(Constant::Tuple),
            Self::Named(_, tuple) => tuple.to_constant(),
            Self::ConstantType(_, dtype) => dtype.map(Constant::from),
            _ => None,
        }
    }

    /// A tuple's items, or else the value alone.
    pub fn items(&self) -> &[Val] {
        match self {
            Self::Tuple(items) => items,
            Self::Named(_, tuple) => tuple.items(),
            other => std::slice::from_ref(other),
        }
    }

    /// The run-time values that it is made of, which is what a loop carries and a branch yields.
    pub fn leaves(&self) -> Vec<Value> {
        match self {
            Self::Tile(value) | Self::E4b15(value) => vec![*value],
            Self::Tuple(items) => items.iter().flat_map(Self::leaves).collect(),
            Self::Named(_, tuple) => tuple.leaves(),
            Self::Vector(vector) => vector.parts.clone(),
            Self::Array(array) => {
                let sizes = array.shape.iter().chain(&array.strides).flat_map(Self::leaves);
                std::iter::once(array.base).chain(sizes).collect()
            }
            Self::Window(window) => {
                let offsets = match &window.kind {
                    WindowKind::Descriptor { .. } => &[][..],
                    WindowKind::BlockPointer { offsets } => offsets,
                };
                [&[window.base], &window.shape[..], &window.strides, offsets].concat()
            }
            _ => Vec::new(),
        }
    }

    fn weight(&self) -> usize {
        1 + match self {
            Self::Tuple(items) => items.iter().map(Self::weight).sum(),
            Self::Named(_, inner) | Self::ConstantType(inner, _) => inner.weight(),
            Self::Slice(parts) => parts.iter().map(Self::weight).sum(),
            Self::Method(method) => method.1.weight(),
            _ => 0,
        }
    }
}

impl Builder {
    /// Makes a tuple, within the limit on their size.
    pub fn tuple(&self, items: Vec<Val>) -> Fallible<Val> {
        if items.iter().map(Val::weight).sum::<usize>() > limits::TUPLE_ITEMS {
            let mistake = self.error(format!("this tuple has more than the limit of {} items", limits::TUPLE_ITEMS));
            return Err(mistake.advise("keep that many values in a tile, or in a tensor"));
        }
        Ok(Val::Tuple(items.into()))
    }

    pub fn constant_type(&self, of: &Val) -> Fallible<Val> {
        let number = of.to_constant().filter(|_| of.is_number());
        Ok(Val::ConstantType(Rc::new(of.clone()), number.map(|number| self.literal_type(&number)).transpose()?))
    }

    pub fn descriptor(
        &mut self,
        base: Value,
        shape: Vec<Value>,
        strides: Vec<Value>,
        block: Shape,
        padding: Padding,
    ) -> Fallible<Val> {
        let dtype = self.function.elem(base).pointee().ok_or_else(|| self.error("a descriptor needs a pointer"))?;
        if !(1..=5).contains(&block.len()) {
            return Err(self.error(format!("a descriptor has 1 to 5 axes, not {}", block.len())));
        }
        let block = Tile { elem: Elem::Num(dtype), shape: self.checked_shape(block)? };
        let op = Op::MakeDesc { base, shape: shape.clone(), strides: strides.clone(), padding };
        let kind = WindowKind::Descriptor { handle: self.emit(op, Type::Desc(block.clone())), padding };
        Ok(Val::Window(Rc::new(Window { kind, base, shape, strides, block })))
    }

    /// A value like `template` whose [`Val::leaves`] are the next of `leaves`.
    pub(super) fn rebuild(&mut self, template: &Val, leaves: &mut &[Value]) -> Fallible<Val> {
        let mut take = |count: usize| leaves.split_off(..count).unwrap_or_default().to_vec();
        Ok(match template {
            Val::Tile(_) => Val::one_or_many(&take(1)),
            Val::E4b15(_) => Val::E4b15(take(1)[0]),
            Val::Vector(vector) => Val::from_parts(vector.item, take(vector.parts.len())),
            Val::Array(array) => {
                let mut new = Array { base: take(1)[0], ..Array::clone(array) };
                for size in new.shape.iter_mut().chain(&mut new.strides) {
                    *size = self.rebuild(size, leaves)?;
                }
                new.into()
            }
            Val::Window(window) => {
                let rank = window.shape.len();
                let (base, shape, strides) = (take(1)[0], take(rank), take(rank));
                match window.kind {
                    WindowKind::BlockPointer { .. } => {
                        let kind = WindowKind::BlockPointer { offsets: take(rank) };
                        Val::Window(Rc::new(Window { kind, base, shape, strides, block: window.block.clone() }))
                    }
                    WindowKind::Descriptor { padding, .. } => {
                        self.descriptor(base, shape, strides, window.block.shape.clone(), padding)?
                    }
                }
            }
            Val::Tuple(items) => items.iter().map(|item| self.rebuild(item, leaves)).collect::<Fallible<_>>()?,
            Val::Named(fields, tuple) => Val::Named(fields.clone(), self.rebuild(tuple, leaves)?.into()),
            other => other.clone(),
        })
    }

    /// Whether one variable can hold both: they differ only in the contents of their leaves.
    pub(super) fn same_type(&self, a: &Val, b: &Val) -> bool {
        match (a, b) {
            (Val::Tile(a), Val::Tile(b)) | (Val::E4b15(a), Val::E4b15(b)) => self.tile(*a) == self.tile(*b),
            (Val::Tuple(a), Val::Tuple(b)) => {
                a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| self.same_type(a, b))
            }
            (Val::Named(names, a), Val::Named(others, b)) => names == others && self.same_type(a, b),
            (Val::Vector(a), Val::Vector(b)) => a.item == b.item,
            (Val::Array(a), Val::Array(b)) => {
                let kind = |array: &Array| (array.space, array.item, array.alignment, array.shape.len());
                let mut sizes = a.shape.iter().zip(&b.shape).chain(a.strides.iter().zip(&b.strides));
                kind(a) == kind(b) && sizes.all(|(a, b)| self.same_type(a, b))
            }
            (Val::Window(a), Val::Window(b)) => {
                let padding = |window: &Window| match window.kind {
                    WindowKind::Descriptor { padding, .. } => Some(padding),
                    WindowKind::BlockPointer { .. } => None,
                };
                a.block == b.block && padding(a) == padding(b)
            }
            _ => a == b,
        }
    }

    /// The value as a message names it: a constant by its value, anything else by its type.
    pub fn describe(&self, value: &Val) -> String {
        match value {
            Val::Const(Constant::Type(tile)) => format!("the type {tile}"),
            Val::Const(function @ (Constant::Function(_) | Constant::Builtin(_))) => {
                format!("the function `{function}`")
            }
            Val::Const(Constant::Namespace(module)) => format!("`{}`", module.path()),
            Val::Const(constant) => format!("{constant:?}"),
            Val::Tile(value) => self.tile(*value).to_string(),
            Val::Tuple(items) => {
                let shown: Vec<String> = items.iter().map(|item| self.describe(item)).collect();
                format!("({}{})", shown.join(", "), if items.len() == 1 { "," } else { "" })
            }
            Val::Window(window) => match window.kind {
                WindowKind::Descriptor { .. } => format!("a descriptor of {}", window.block),
                WindowKind::BlockPointer { .. } => format!("a block pointer to {}", window.block),
            },
            Val::Named(fields, tuple) => format!("the named tuple ({}) = {}", fields.join(", "), self.describe(tuple)),
            Val::Array(array) => array.to_string(),
            Val::Vector(vector) => vector.item.to_string(),
            Val::Pipe(_) => "a pipe".to_owned(),
            Val::Range(_) | Val::Programs => "a range".to_owned(),
            Val::Role(_) => "a role".to_owned(),
            Val::Turn => "a turn".to_owned(),
            Val::Method(_) | Val::Answer(_) => "a method".to_owned(),
            Val::Slice(_) => "a slice".to_owned(),
            Val::ConstantType(of, _) => format!("the type of the constant {}", self.describe(of)),
            Val::E4b15(bytes) => format!("fp8e4b15{:?}, which has only `.to`", self.shape(*bytes)),
        }
    }

    /// The value as `str` and f-strings show it.
    pub fn show(&self, value: &Val) -> String {
        value.to_constant().map_or_else(|| self.describe(value), |constant| constant.to_string())
    }
}
