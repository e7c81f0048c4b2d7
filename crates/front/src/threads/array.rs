//! Arrays: memory with a shape and strides, read and written an item at a time.

use std::rc::Rc;

use warploom_ir::thread::{Space, Thread};
use warploom_ir::{CompareOp, DType, Inst, Op, Value};

use super::{Form, Item};
use crate::Constant;
use crate::builtins::{Native, native};
use crate::error::{Fallible, Mistake};
use crate::eval::{Arg, Builder, Val};
use crate::syntax::Operator;

/// With no axes it is the place of one item, which exists only on the way to an access.
#[derive(Clone, PartialEq)]
pub struct Array {
    pub space: Space,
    pub item: Item,
    pub base: Value,
    /// A pointer from tile code has one axis, whose extent is `None`.
    pub shape: Vec<Val>,
    /// Counted in numbers.
    pub strides: Vec<Val>,
    /// The bytes that the address of every item is a multiple of.
    pub alignment: u32,
}

pub static ROOT: &[Native] =
    &[
        native("shared", "shape dtype", |b, args| declare(b, args, Space::Shared)),
        native("local", "shape dtype", |b, args| declare(b, args, Space::Local)),
        native("cluster_map", "array rank", |b, args| {
            b.require_threads("`wl.cluster_map`")?;
            let array = b.array(&args[0])?;
            if array.space != Space::Shared {
                return Err(b.expected(&args[0], "a shared array").advise("make one with `wl.shared`"));
            }
            let rank = b.scalar_int(&args[1], DType::U32)?;
            if b.options.cluster == 1 {
                return Ok(array.into());
            }
            let base = b.emit(Thread::Remote { address: array.base, rank }.into(), DType::U32);
            Ok(Array { space: Space::Cluster, base, ..array }.into())
        }),
        // For the prelude: the same memory as another type of the same width.
        native("_view", "array dtype", |b, args| {
            Ok(Array { item: b.dtype(&args[1])?.into(), ..b.array(&args[0])? }.into())
        }),
    ];

fn declare(b: &mut Builder, args: &[Arg], space: Space) -> Fallible<Val> {
    const LOCAL_BYTES: u64 = 64 << 10;
    b.require_threads(if space == Space::Shared { "`wl.shared`" } else { "`wl.local`" })?;
    let item = b.item(&args[1])?;
    let extent = |arg: &Arg| b.count(&Arg { val: b.known(&arg.val), span: arg.span });
    let shape: Vec<u32> = b.list(&args[0]).iter().map(extent).collect::<Fallible<_>>()?;
    if !(1..=4).contains(&shape.len()) {
        return Err(Mistake::new(args[0].span, format!("an array has 1 to 4 axes, not {}", shape.len())));
    }
    let numbers =
        |axes: &[u32]| axes.iter().fold(u64::from(item.count()), |n, &extent| n.saturating_mul(extent.into()));
    let bytes = numbers(&shape).saturating_mul(item.dtype.bytes().into());
    if space == Space::Local && bytes > LOCAL_BYTES {
        let message = format!("a local array has at most {LOCAL_BYTES} bytes, and this one has {bytes}");
        return Err(b.error(message).advise("pass an array with a row for each thread instead"));
    }
    let bytes = bytes.min(1 << 30).next_multiple_of(16) as u32;
    let base = b.emit(Thread::Array { space, bytes, offset: 0 }.into(), DType::U32);
    let strides = (1..=shape.len()).map(|next| Val::of(numbers(&shape[next..]).min(1 << 30) as u32)).collect();
    let shape = shape.into_iter().map(Val::of).collect();
    Ok(Array { space, item, base, shape, strides, alignment: item.widest() }.into())
}

impl From<Array> for Val {
    fn from(array: Array) -> Self {
        Self::Array(Rc::new(array))
    }
}

impl std::fmt::Display for Array {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let place = match self.space {
            Space::Global => "",
            Space::Shared => " shared",
            Space::Cluster => " remote",
            Space::Local => " local",
        };
        write!(f, "a {}-dimensional{place} array of {}", self.shape.len(), self.item)
    }
}

impl Builder {
    /// An array, or a pointer as an array of unknown length.
    pub fn as_array(&self, value: &Val) -> Option<Array> {
        match *value {
            Val::Array(ref array) => Some(Array::clone(array)),
            Val::Tile(base) => {
                let dtype = self.function.elem(base).pointee()?;
                let (shape, strides) = (vec![Val::NONE], vec![Val::of(1)]);
                Some(Array { space: Space::Global, item: dtype.into(), base, shape, strides, alignment: dtype.bytes() })
            }
            _ => None,
        }
    }

    pub fn array(&self, arg: &Arg) -> Fallible<Array> {
        self.as_array(&arg.val).ok_or_else(|| self.expected(arg, "an array"))
    }

    /// The integer itself, if it is a variable that still holds the constant that it was given.
    pub fn known(&self, value: &Val) -> Val {
        match *value {
            Val::Tile(x) if self.function.dtype(x).is_signed() => {
                self.splat_bits(x).map_or_else(|| value.clone(), |bits| Val::of(self.function.dtype(x).extend(bits)))
            }
            _ => value.clone(),
        }
    }

    /// What the indices select. Any beyond the array's own axes go into its item.
    pub fn subarray(&mut self, array: &Array, indices: &Arg) -> Fallible<Array> {
        let (mut part, mut offset) = (array.clone(), Val::of(0));
        for index in indices.val.items() {
            let (extent, stride) = if !part.shape.is_empty() {
                (part.shape.remove(0), part.strides.remove(0))
            } else if let Some(&extent) = part.item.shape().first() {
                part.item = part.item.part();
                part.alignment = part.alignment.min(part.item.widest());
                (Val::of(extent), Val::of(part.item.count()))
            } else {
                let mistake = Mistake::new(indices.span, format!("too many indices for {array}"));
                return Err(mistake.advise("give one index for each axis; `ndim` in the annotation says how many"));
            };
            let index = self.checked_index(&Arg { val: index.clone(), span: indices.span }, &extent)?;
            let step = self.binary(Operator::Mul, &index, &stride)?;
            offset = self.binary(Operator::Add, &offset, &step)?;
        }
        part.base = self.advanced(&part, &offset)?;
        Ok(part)
    }

    /// A constant, an `int32` or an `int64`. A negative constant counts from the end.
    pub(super) fn checked_index(&mut self, index: &Arg, extent: &Val) -> Fallible<Val> {
        let position = match (&index.val, extent) {
            (&Val::Const(Constant::Int(at)), &Val::Const(Constant::Int(length)))
                if !(-length..length).contains(&at) =>
            {
                let mistake = Mistake::new(index.span, format!("index {at} is outside an axis of length {length}"));
                return Err(mistake.advise(format!("the indices run from 0 to {}", length - 1)));
            }
            (Val::Const(Constant::Int(..0)), _) if !extent.is_none() => {
                self.binary(Operator::Add, extent, &index.val)?
            }
            (Val::Const(Constant::Int(_)), _) => index.val.clone(),
            (&Val::Tile(x), _) if self.number_type(x)?.is_int() => self
                .scalar_int(index, if self.function.dtype(x).bits() == 64 { DType::I64 } else { DType::I32 })?
                .into(),
            _ => {
                return Err(self.expected(index, "an integer index").advise("index one item at a time, with `int(x)`"));
            }
        };
        if self.options.debug && !extent.is_none() {
            let low = self.compare(CompareOp::Ge, &position, &Val::of(0))?;
            let high = self.compare(CompareOp::Lt, &position, extent)?;
            let inside = self.binary(Operator::And, &low, &high)?;
            let cond = self.tensor(&self.arg(inside))?;
            self.effect(Op::Assert { cond, message: "an index is outside its array".into() });
        }
        Ok(position)
    }

    /// The address that is `offset` numbers past the array's.
    pub(super) fn advanced(&mut self, array: &Array, offset: &Val) -> Fallible<Value> {
        let mut offset = offset.clone();
        if array.space != Space::Global {
            let bytes = self.binary(Operator::Mul, &offset, &Val::of(array.item.dtype.bytes()))?;
            offset = self.scalar_int(&self.arg(bytes), DType::U32)?.into();
        }
        let address = self.binary(Operator::Add, &array.base.into(), &offset)?;
        self.tensor(&self.arg(address))
    }

    /// The item at a place; anything larger stays an array.
    pub fn read(&mut self, place: Array, ordered: bool) -> Fallible<Val> {
        if !place.shape.is_empty() {
            return Ok(place.into());
        }
        let (width, mut parts) = (place.alignment / place.item.dtype.bytes(), Vec::new());
        for first in (0..place.item.count()).step_by(width as usize) {
            let address = self.advanced(&place, &Val::of(first))?;
            let results: Vec<Value> = (0..width).map(|_| self.function.new_value(place.item.dtype)).collect();
            self.insts.push(Inst::new(Thread::Load { space: place.space, address, ordered }, &results, self.span));
            parts.extend(results);
        }
        Ok(Val::from_parts(place.item, parts))
    }

    pub fn write(&mut self, place: &Array, value: &Val, ordered: bool) -> Fallible<()> {
        let parts = self.parts_for(place, value)?;
        let width = (place.alignment / place.item.dtype.bytes()) as usize;
        for (index, values) in parts.chunks(width).enumerate() {
            let address = self.advanced(place, &Val::of((index * width) as u32))?;
            self.effect(Thread::Store { space: place.space, address, values: values.to_vec(), ordered }.into());
        }
        Ok(())
    }

    /// The numbers of a value that is to go to a place, converted to its type.
    pub(super) fn parts_for(&mut self, place: &Array, value: &Val) -> Fallible<Vec<Value>> {
        if !place.shape.is_empty() {
            let missing = place.shape.len();
            return Err(self
                .error(format!("this is {place}, not one item"))
                .advise(format!("give {missing} more indices")));
        }
        self.parts_as(place.item, value)
    }

    pub(super) fn parts_as(&mut self, item: Item, value: &Val) -> Fallible<Vec<Value>> {
        match value {
            Val::Vector(vector) if vector.item.form == item.form => {
                Ok(vector.parts.iter().map(|&part| self.convert(part, item.dtype)).collect())
            }
            Val::Tile(_) | Val::Const(_) if item.form == Form::Scalar => Ok(vec![self.number_as(value, item.dtype)?]),
            _ => {
                let mistake = self.error(format!("expected {item}, found {}", self.describe(value)));
                Err(mistake.advise("index both sides down to the same type"))
            }
        }
    }

    pub fn array_attribute(&mut self, array: &Array, name: &str) -> Fallible<Option<Val>> {
        Ok(Some(match name {
            "shape" => array.shape.iter().cloned().collect(),
            "ndim" => Val::of(array.shape.len() as u32),
            "size" => {
                array.shape.iter().try_fold(Val::of(1), |size, extent| self.binary(Operator::Mul, &size, extent))?
            }
            "dtype" => array.item.to_val(),
            _ => return Ok(None),
        }))
    }
}
