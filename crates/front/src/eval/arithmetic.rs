//! Operators on run-time values, and the rules that give their results a type.
//!
//! The rules are Triton's, irregular as they are, because kernels have been tuned against where they round.

use warploom_ir::{BinaryOp, CompareOp, DType, Elem, Op, Tile, UnaryOp, Value};

use super::{Builder, Val};
use crate::error::Fallible;
use crate::number::{Number, integer_range};
use crate::syntax::{Operator, Prefix};

impl Builder {
    pub(super) fn unary(&mut self, prefix: Prefix, operand: &Val) -> Fallible<Val> {
        let Val::Tile(x) = *operand else { return self.fold_unary(prefix, operand) };
        let dtype = self.number_type(x)?;
        let x = match prefix {
            Prefix::Plus => return Ok(operand.clone()),
            // Subtracting from zero, unlike flipping the sign, leaves +0.0 as it is.
            Prefix::Minus => {
                let zero = self.splat(0, self.tile(x).clone());
                return Ok(self.arithmetic(BinaryOp::Sub, zero, x).into());
            }
            Prefix::Not => self.boolean(x, "not")?,
            Prefix::Invert if dtype.is_int() => x,
            Prefix::Invert => return Err(self.error(format!("`~` needs integers, not {}", self.tile(x)))),
        };
        Ok(self.emit_like(Op::Unary { op: UnaryOp::Not, x }, x).into())
    }

    /// Checks the operand of `and`, `or` or `not`.
    pub(super) fn boolean(&self, x: Value, keyword: &str) -> Fallible<Value> {
        if self.function.elem(x) == DType::Bool.into() {
            return Ok(x);
        }
        let mistake = self.error(format!("at run time `{keyword}` needs bools, not {}", self.tile(x)));
        Err(mistake.advise("compare it with zero: `x != 0`"))
    }

    pub fn binary(&mut self, op: Operator, a: &Val, b: &Val) -> Fallible<Val> {
        if !matches!(a, Val::Tile(_)) && !matches!(b, Val::Tile(_)) {
            return self.fold_binary(op, a, b);
        }
        let (Some(left), Some(right)) = (self.operand_type(a)?, self.operand_type(b)?) else {
            return Err(self.misapplied(op.symbol(), a, b));
        };
        let (left, right) = match (op, left, right) {
            (_, Elem::Num(left), Elem::Num(right)) => (left, right),
            (Operator::Add | Operator::Sub, Elem::Ptr(_), Elem::Num(offset)) if offset.is_int() => {
                return self.offset(a, b, op == Operator::Sub);
            }
            (Operator::Add, Elem::Num(offset), Elem::Ptr(_)) if offset.is_int() => return self.offset(b, a, false),
            _ => {
                let advice = "only integers can be added to a pointer; `tl.load` reads what it points to";
                return Err(self.misapplied(op.symbol(), a, b).advise(advice));
            }
        };
        let floats = left.is_float() || right.is_float();
        let refusal = match op {
            Operator::Pow => Some("multiply, or call `libdevice.pow`"),
            Operator::MatMul => Some("call `tl.dot`"),
            Operator::FloorDiv if floats => Some("write `tl.floor(a / b)`"),
            Operator::And | Operator::Or | Operator::Xor | Operator::Shl | Operator::Shr if floats => {
                Some("for the bits of a float, write `x.to(tl.int32, bitcast=True)`")
            }
            _ => None,
        };
        if let Some(advice) = refusal {
            return Err(self.misapplied(op.symbol(), a, b).advise(advice));
        }
        let [x, y] = self.promote(a, b, matches!(op, Operator::Div | Operator::FloorDiv | Operator::Mod))?;
        let dtype = self.function.dtype(x);
        let op = match op {
            Operator::Add => BinaryOp::Add,
            Operator::Sub => BinaryOp::Sub,
            Operator::Mul | Operator::Pow | Operator::MatMul => BinaryOp::Mul,
            Operator::Div if dtype.is_int() => {
                let [x, y] = [x, y].map(|operand| self.convert(operand, DType::F32));
                return Ok(self.arithmetic(BinaryOp::Div, x, y).into());
            }
            Operator::Div | Operator::FloorDiv => BinaryOp::Div,
            Operator::Mod if dtype.is_float() => return self.expand("_remainder", [x.into(), y.into()]),
            Operator::Mod => BinaryOp::Rem,
            Operator::And => BinaryOp::And,
            Operator::Or => BinaryOp::Or,
            Operator::Xor => BinaryOp::Xor,
            Operator::Shl => BinaryOp::Shl,
            // The left operand says whether the sign is copied in, even when the common type's signedness differs.
            Operator::Shr if matches!(a, Val::Tile(_)) && left.is_signed() != dtype.is_signed() => {
                let [x, y] = [x, y].map(|operand| self.convert(operand, other_signedness(dtype)));
                let shifted = self.arithmetic(BinaryOp::Shr, x, y);
                return Ok(self.convert(shifted, dtype).into());
            }
            Operator::Shr => BinaryOp::Shr,
        };
        Ok(self.arithmetic(op, x, y).into())
    }

    /// Applies an operation to operands of one type. Types that lack it compute in fp32 and round back.
    pub fn arithmetic(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        let dtype = self.function.dtype(a);
        let divides = matches!(op, BinaryOp::Div | BinaryOp::DivExact);
        let lacking = dtype.is_fp8() || (divides && matches!(dtype, DType::F16 | DType::BF16));
        let [a, b] = [a, b].map(|operand| if lacking { self.convert(operand, DType::F32) } else { operand });
        let result = self.emit_like(Op::Binary { op, a, b }, a);
        self.convert(result, dtype)
    }

    pub fn compare(&mut self, op: CompareOp, a: &Val, b: &Val) -> Fallible<Val> {
        let operands = self.operand_type(a)?.zip(self.operand_type(b)?);
        let Some(types) = operands.filter(|_| matches!(a, Val::Tile(_)) || matches!(b, Val::Tile(_))) else {
            return Ok(Val::of(self.fold_compare(op, a, b)?));
        };
        // A number takes its own type first, so fp16 is compared with 0.1 in fp32.
        let mut pair = [self.tensor(&self.arg(a.clone()))?, self.tensor(&self.arg(b.clone()))?];
        match types {
            (Elem::Num(_), Elem::Num(_)) => pair = self.promote(&pair[0].into(), &pair[1].into(), false)?,
            (left, right) if left.repr().is_int() && right.repr().is_int() => {
                pair = [self.cast(pair[0], DType::U64.into())?, self.cast(pair[1], DType::U64.into())?];
                self.broadcast_all(&mut pair)?;
            }
            _ => return Err(self.misapplied("a comparison", a, b)),
        }
        let [a, b] = pair.map(|x| if self.function.dtype(x).is_fp8() { self.convert(x, DType::F16) } else { x });
        Ok(self.emit(Op::Compare { op, a, b }, Tile::new(DType::Bool, self.function.shape(a))).into())
    }

    fn operand_type(&self, operand: &Val) -> Fallible<Option<Elem>> {
        Ok(match operand {
            Val::Tile(value) => Some(self.function.elem(*value)),
            Val::Const(constant) if operand.is_number() => Some(self.literal_type(constant)?.into()),
            _ => None,
        })
    }

    fn offset(&mut self, ptr: &Val, offset: &Val, backward: bool) -> Fallible<Val> {
        let (ptr, mut offset) = (self.tensor(&self.arg(ptr.clone()))?, self.tensor(&self.arg(offset.clone()))?);
        if backward {
            if !self.function.dtype(offset).is_signed() {
                offset = self.convert(offset, DType::I64);
            }
            let zero = self.splat(0, self.tile(offset).clone());
            offset = self.arithmetic(BinaryOp::Sub, zero, offset);
        }
        let mut pair = [ptr, offset];
        self.broadcast_all(&mut pair)?;
        let [ptr, offset] = pair;
        Ok(self.emit_like(Op::AddPtr { ptr, offset }, ptr).into())
    }

    /// Brings two numbers or tiles of numbers to one type and shape.
    ///
    /// A constant adopts the other operand's type unless it is of a higher kind: bool, then integer, then float.
    pub fn promote(&mut self, a: &Val, b: &Val, dividing: bool) -> Fallible<[Value; 2]> {
        let (Some(Elem::Num(left)), Some(Elem::Num(right))) = (self.operand_type(a)?, self.operand_type(b)?) else {
            return Err(self.misapplied("this operation", a, b));
        };
        let kind = |dtype: DType| u8::from(dtype != DType::Bool) + u8::from(dtype.is_float());
        let dtype = match (a.is_number(), b.is_number()) {
            (true, false) if kind(left) <= kind(right) => right,
            (false, true) if kind(right) <= kind(left) => left,
            _ => self.common_type(left, right, dividing)?,
        };
        let half = matches!(dtype, DType::F16 | DType::BF16) && (dtype == left || dtype == right);
        let dtype = if dividing && half { DType::F32 } else { dtype };
        let shape_of = |operand: &Val| if let Val::Tile(value) = operand { self.function.shape(*value) } else { &[] };
        let tile = Tile { elem: dtype.into(), shape: self.common_shape(shape_of(a), shape_of(b))? };
        Ok([self.adopt(a, &tile)?, self.adopt(b, &tile)?])
    }

    /// Gives a number or a tile of numbers this type and shape. An integer constant must fit.
    pub fn adopt(&mut self, operand: &Val, tile: &Tile) -> Fallible<Value> {
        let dtype = tile.elem.repr();
        let number = if let Val::Const(constant) = operand { Number::of(constant) } else { None };
        let Some(number) = number else {
            let value = self.tensor(&self.arg(operand.clone()))?;
            let value = self.cast(value, tile.elem)?;
            return self.broadcast(value, &tile.shape);
        };
        let (min, max) = integer_range(dtype);
        match number {
            Number::Int(value) if dtype.is_int() && !(min..=max).contains(&value) => Err(self
                .error(format!("{value} does not fit in {dtype}"))
                .advise("a constant takes the type of the other operand; cast that to a type that holds both")),
            _ => Ok(self.splat(number.encode(dtype), tile.clone())),
        }
    }

    /// The type that two run-time operands are combined in.
    pub fn common_type(&self, a: DType, b: DType, dividing: bool) -> Fallible<DType> {
        let either = |dtype| a == dtype || b == dtype;
        Ok(match [DType::F64, DType::F32, DType::F16].into_iter().find(|&dtype| either(dtype)) {
            _ if a == b => a,
            Some(dtype) => dtype,
            None if either(DType::BF16) => DType::F32,
            None if a.is_fp8() && b.is_fp8() => DType::F16,
            None if a.is_fp8() || b.is_fp8() => {
                return Err(self.error(format!("{a} and {b} have no common type")).advise("cast one with `.to`"));
            }
            None if dividing && a.is_signed() != b.is_signed() => {
                let mistake = self.error(format!("cannot divide {a} by {b}, since only one of them is signed"));
                return Err(mistake.advise("cast one with `.to`"));
            }
            None => std::cmp::max_by_key(a, b, |dtype| (dtype.bits(), !dtype.is_signed())),
        })
    }
}

fn other_signedness(dtype: DType) -> DType {
    use DType::*;
    let pairs = [(I8, U8), (I16, U16), (I32, U32), (I64, U64)];
    let pair = pairs.into_iter().find(|(signed, _)| signed.bits() == dtype.bits());
    pair.map_or(dtype, |(signed, unsigned)| if dtype.is_signed() { unsigned } else { signed })
}
