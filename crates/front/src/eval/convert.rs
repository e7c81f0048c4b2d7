//! The conversions that the language makes: from constants to run-time values, between types, and between shapes.

use warploom_ir::{DType, Elem, Op, Rounding, Shape, Tile, Value};

use super::{Arg, Builder, Val};
use crate::error::Fallible;
use crate::number::{Number, integer_range};
use crate::{Constant, limits};

impl Builder {
    /// The type that a number has on its own.
    pub(super) fn literal_type(&self, constant: &Constant) -> Fallible<DType> {
        match *constant {
            Constant::Int(value) => {
                let holds = |&dtype: &DType| (integer_range(dtype).0..=integer_range(dtype).1).contains(&value);
                let dtype = [DType::I32, DType::U32, DType::I64, DType::U64].into_iter().find(holds);
                dtype.ok_or_else(|| self.error(format!("{value} does not fit in 64 bits")))
            }
            Constant::Float(value) => {
                let normal = (f64::from(f32::MIN_POSITIVE)..=f64::from(f32::MAX)).contains(&value.abs());
                Ok(if normal || value == 0.0 || !value.is_finite() { DType::F32 } else { DType::F64 })
            }
            _ => Ok(DType::Bool),
        }
    }

    /// A run-time value: the argument itself, or a scalar of the number's own type.
    pub fn tensor(&mut self, arg: &Arg) -> Fallible<Value> {
        match &arg.val {
            Val::Tile(value) => return Ok(*value),
            Val::Const(constant) => {
                if let Some(number) = Number::of(constant) {
                    let dtype = self.literal_type(constant)?;
                    return Ok(self.splat(number.encode(dtype), Tile::scalar(dtype)));
                }
            }
            _ => {}
        }
        Err(self.expected(arg, "a number or a tile"))
    }

    /// Makes the numbers in a value run-time scalars, as assigning it does.
    pub(super) fn decay(&mut self, value: Val) -> Fallible<Val> {
        match value {
            Val::Tuple(items) => items.iter().map(|item| self.step().and_then(|()| self.decay(item.clone()))).collect(),
            number if number.is_number() => Ok(self.tensor(&self.arg(number))?.into()),
            other => Ok(other),
        }
    }

    /// The number type of a value that must not be a pointer.
    pub fn number_type(&self, value: Value) -> Fallible<DType> {
        match self.function.elem(value) {
            Elem::Num(dtype) => Ok(dtype),
            Elem::Ptr(_) => Err(self
                .error(format!("expected numbers, found {}", self.tile(value)))
                .advise("read what a pointer points to with `tl.load`")),
        }
    }

    /// An integer scalar, converted to `dtype`.
    pub fn scalar_int(&mut self, arg: &Arg, dtype: DType) -> Fallible<Value> {
        let value = self.tensor(arg)?;
        let tile = self.tile(value);
        if tile.numel() != 1 || !matches!(tile.elem, Elem::Num(dtype) if dtype.is_int()) {
            return Err(self.expected(arg, "an integer scalar"));
        }
        let value = self.reshape(value, Shape::new())?;
        Ok(self.convert(value, dtype))
    }

    /// Converts between number types.
    pub fn convert(&mut self, x: Value, to: DType) -> Value {
        let from = self.function.dtype(x);
        if from == to {
            return x;
        }
        let tile = Tile::new(to, self.function.shape(x));
        match self.splat_bits(x).and_then(|bits| Number::decode(from, bits)) {
            Some(number) => self.splat(number.encode(to), tile),
            None => self.emit(Op::Cast { x, rounding: Rounding::NearestEven }, tile),
        }
    }

    /// Converts between any two kinds of element. An address is a 64-bit integer.
    pub fn cast(&mut self, x: Value, to: Elem) -> Fallible<Value> {
        match (self.function.elem(x), to) {
            (Elem::Num(_), Elem::Num(to)) => Ok(self.convert(x, to)),
            (Elem::Ptr(_), Elem::Ptr(_) | Elem::Num(DType::I64 | DType::U64)) => self.bitcast(x, to),
            (Elem::Ptr(_), Elem::Num(DType::Bool)) => {
                let address = self.bitcast(x, DType::U64.into())?;
                Ok(self.convert(address, DType::Bool))
            }
            (Elem::Num(from), Elem::Ptr(_)) if from.is_int() => {
                let address = if from.bits() == 64 { x } else { self.convert(x, DType::U64) };
                self.bitcast(address, to)
            }
            (from, to) => Err(self
                .error(format!("{from} cannot be converted to {to}"))
                .advise("pointers convert only to and from other pointers and 64-bit integers")),
        }
    }

    pub fn bitcast(&mut self, x: Value, to: Elem) -> Fallible<Value> {
        let from = self.function.elem(x);
        let (from_bits, to_bits) = (from.repr().bits(), to.repr().bits());
        if from_bits != to_bits {
            let mistake = self.error(format!("cannot bitcast {from}, of {from_bits} bits, to {to}, of {to_bits}"));
            return Err(mistake.advise("bitcast to an integer of the same width, and then convert or shift that"));
        }
        let tile = Tile::new(to, self.function.shape(x));
        Ok(match self.splat_bits(x) {
            _ if from == to => x,
            Some(bits) => self.splat(bits, tile),
            None => self.emit(Op::Bitcast { x }, tile),
        })
    }

    /// The shape, if a tile may have it.
    pub fn checked_shape(&self, shape: Shape) -> Fallible<Shape> {
        let elements = shape.iter().fold(1u64, |count, &extent| count.saturating_mul(extent.into()));
        if elements == 0 {
            Err(self.error(format!("a tile of shape {shape:?} has no elements")))
        } else if elements > limits::TILE_ELEMENTS {
            let limit = limits::TILE_ELEMENTS;
            let mistake = self.error(format!("a tile of shape {shape:?} has more than the limit of {limit} elements"));
            Err(mistake.advise("loop over smaller tiles"))
        } else if shape.len() > limits::RANK {
            Err(self.error(format!("this tile has more than the limit of {} axes", limits::RANK)))
        } else {
            Ok(shape)
        }
    }

    pub fn reshape(&mut self, x: Value, shape: Shape) -> Fallible<Value> {
        if self.tile(x).shape == shape {
            return Ok(x);
        }
        let tile = Tile { elem: self.function.elem(x), shape: self.checked_shape(shape)? };
        if tile.numel() != self.tile(x).numel() {
            let (from, to) = (self.tile(x), &tile.shape);
            let counts = format!("it has {} elements, not {}", from.numel(), tile.numel());
            return Err(self.error(format!("{from} cannot be reshaped to {to:?}: {counts}")));
        }
        Ok(match self.splat_bits(x) {
            Some(bits) => self.splat(bits, tile),
            None => self.emit(Op::Reshape { x }, tile),
        })
    }

    /// The shape that both stretch to, aligned at their last axes.
    pub fn common_shape(&self, a: &[u32], b: &[u32]) -> Fallible<Shape> {
        let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
        let mut shape = Shape::from_slice(long);
        for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            if *extent == 1 {
                *extent = other;
            } else if other != 1 && other != *extent {
                let mistake = self.error(format!("the shapes {a:?} and {b:?} do not broadcast together"));
                return Err(mistake.advise("axes are matched from the last; add one of extent 1 with `x[:, None]`"));
            }
        }
        self.checked_shape(shape)
    }

    pub fn broadcast(&mut self, x: Value, shape: &[u32]) -> Fallible<Value> {
        let from = self.shape(x);
        if from[..] == *shape {
            return Ok(x);
        }
        if from.len() > shape.len() || from.iter().rev().zip(shape.iter().rev()).any(|(&a, &b)| a != 1 && a != b) {
            return Err(self.error(format!("{} does not broadcast to the shape {shape:?}", self.tile(x))));
        }
        let tile = Tile::new(self.function.elem(x), shape);
        if let Some(bits) = self.splat_bits(x) {
            return Ok(self.splat(bits, tile));
        }
        let leading = if from.is_empty() { 0 } else { shape.len() - from.len() };
        let x = self.reshape(x, std::iter::repeat_n(1, leading).chain(from).collect())?;
        Ok(if *self.tile(x) == tile { x } else { self.emit(Op::Broadcast { x }, tile) })
    }

    /// Stretches all the values to one shape, and returns it.
    pub fn broadcast_all(&mut self, values: &mut [Value]) -> Fallible<Shape> {
        let shape = values
            .iter()
            .try_fold(Shape::new(), |shape, &value| self.common_shape(&shape, self.function.shape(value)))?;
        for value in values {
            *value = self.broadcast(*value, &shape)?;
        }
        Ok(shape)
    }
}
