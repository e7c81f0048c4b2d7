//! Element-wise functions that are one operation.

use warploom_ir::{BinaryOp, DType, Elem, Op, Rounding, Tile, UnaryOp, Value};

use super::{Native, native, unpack};
use crate::Constant;
use crate::error::{Fallible, Mistake};
use crate::eval::{Arg, Builder, Val};
use crate::syntax::Operator;

pub static LANGUAGE: &[Native] = &[
    native("where", "condition x y", select),
    native("maximum", "x y propagate_nan?", |b, args| extreme(b, unpack(args), true)),
    native("minimum", "x y propagate_nan?", |b, args| extreme(b, unpack(args), false)),
    native("cast", "input dtype fp_downcast_rounding? bitcast?", cast),
    native("cdiv", "x div", |b, args| {
        let quotient = cdiv(b, args)?;
        Ok(b.tensor(&b.arg(quotient))?.into())
    }),
    native("abs", "x", abs),
    native("fma", "x y z", fma),
    native("div_rn", "x y", |b, args| typed(b, args, BinaryOp::DivExact, "floats", DType::is_float)),
    native("fdiv", "x y ieee_rounding?", |b, args| {
        let op = if b.flag(&args[2])? { BinaryOp::DivExact } else { BinaryOp::Div };
        typed(b, args, op, "floats", DType::is_float)
    }),
    native("umulhi", "x y", umulhi),
    native("add", "x y sanitize_overflow?", |b, args| b.binary(Operator::Add, &args[0].val, &args[1].val)),
    native("sub", "x y sanitize_overflow?", |b, args| b.binary(Operator::Sub, &args[0].val, &args[1].val)),
    native("mul", "x y sanitize_overflow?", |b, args| b.binary(Operator::Mul, &args[0].val, &args[1].val)),
];

/// The methods of tiles that are not also functions.
pub static METHODS: &[Native] = &[
    native("to", "self dtype fp_downcast_rounding? bitcast?", cast),
    native("logical_and", "self other", |b, args| logical(b, args, Operator::And)),
    native("logical_or", "self other", |b, args| logical(b, args, Operator::Or)),
    native("item", "self", |b, args| {
        let x = b.tensor(&args[0])?;
        Ok(b.reshape(x, Default::default())?.into())
    }),
];

fn select(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let [condition, x, y] = unpack(args);
    let cond = b.tensor(condition)?;
    let cond = b.cast(cond, DType::Bool.into())?;
    let pointer = |arg: &Arg| b.pointers(arg).ok().map(|(_, to)| to);
    let [x, y] = match [x, y].map(|arg| matches!(arg.val, Val::Tile(_)).then(|| pointer(arg)).flatten()) {
        [None, None] => {
            if let Some(other) = [x, y].into_iter().find(|arg| !arg.val.is_number() && !matches!(arg.val, Val::Tile(_)))
            {
                return Err(b.expected(other, "a number or a tile"));
            }
            b.promote(&x.val, &y.val, false)?
        }
        [left, right] if left == right => [b.tensor(x)?, b.tensor(y)?],
        _ => return Err(b.error(format!("cannot choose between {} and {}", b.describe(&x.val), b.describe(&y.val)))),
    };
    let mut operands = [cond, x, y];
    b.broadcast_all(&mut operands)?;
    let [cond, x, y] = operands;
    Ok(b.emit_like(Op::Select { cond, a: x, b: y }, x).into())
}

/// Numbers take their own type first, and bf16 is widened.
pub fn extreme(b: &mut Builder, [x, y, propagate_nan]: [&Arg; 3], greatest: bool) -> Fallible<Val> {
    let mut operand = |arg| -> Fallible<Val> {
        let value = b.tensor(arg)?;
        Ok(if b.number_type(value)? == DType::BF16 { b.convert(value, DType::F32) } else { value }.into())
    };
    let (x, y) = (operand(x)?, operand(y)?);
    let [x, y] = b.promote(&x, &y, false)?;
    let op = match (greatest, b.flag(propagate_nan)? && b.function.dtype(x).is_float()) {
        (true, false) => BinaryOp::Max,
        (true, true) => BinaryOp::MaxNan,
        (false, false) => BinaryOp::Min,
        (false, true) => BinaryOp::MinNan,
    };
    Ok(b.arithmetic(op, x, y).into())
}

fn cast(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let [input, dtype, rounding, bitcast] = unpack(args);
    let bitcast = b.flag(bitcast)?;
    let to_e4b15 = dtype.val == Val::Const(Constant::ForeignType("fp8e4b15"));
    let x = match input.val {
        Val::E4b15(_) if to_e4b15 => return Ok(input.val.clone()),
        Val::E4b15(bytes) if bitcast => bytes,
        Val::E4b15(bytes) => b.expand("_from_e4b15", [bytes.into()])?.leaves()[0],
        _ => b.tensor(input)?,
    };
    if to_e4b15 {
        let bytes = if bitcast { x } else { b.expand("_to_e4b15", [x.into()])?.leaves()[0] };
        return Ok(Val::E4b15(b.bitcast(bytes, DType::U8.into())?));
    }
    let to = b.elem(dtype)?;
    if bitcast {
        return Ok(b.bitcast(x, to)?.into());
    }
    let from = b.function.elem(x);
    let narrows = matches!((from, to), (Elem::Num(from), Elem::Num(to)) if from.is_float() && to.is_float() && to.bits() < from.bits());
    match b.choice(rounding, &[("rtne", Rounding::NearestEven), ("rtz", Rounding::TowardZero)])? {
        Some(rounding) if narrows => Ok(b.emit(Op::Cast { x, rounding }, Tile::new(to, b.function.shape(x))).into()),
        Some(_) if from != to => {
            let message = format!("a rounding mode applies only when narrowing a float, not from {from} to {to}");
            Err(Mistake::new(rounding.span, message))
        }
        _ => Ok(b.cast(x, to)?.into()),
    }
}

/// Constants give a constant.
pub fn cdiv(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let [x, divisor] = unpack(args);
    let spare = b.binary(Operator::Sub, &divisor.val, &Val::of(1))?;
    let padded = b.binary(Operator::Add, &x.val, &spare)?;
    b.binary(Operator::FloorDiv, &padded, &divisor.val)
}

pub fn abs(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let x = b.tensor(&args[0])?;
    let dtype = b.number_type(x)?;
    Ok(if dtype.is_float() || dtype.is_signed() { b.emit_like(Op::Unary { op: UnaryOp::Abs, x }, x) } else { x }.into())
}

fn fma(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let mut operands = [b.tensor(&args[0])?, b.tensor(&args[1])?, b.tensor(&args[2])?];
    let dtype = operands
        .iter()
        .try_fold(b.number_type(operands[0])?, |dtype, &x| b.common_type(dtype, b.number_type(x)?, false))?;
    if dtype.is_int() || dtype.is_fp8() {
        return Err(b.expected(&args[0], "floats of 16 bits or more"));
    }
    operands = operands.map(|x| b.convert(x, dtype));
    b.broadcast_all(&mut operands)?;
    let [x, y, z] = operands;
    Ok(b.emit_like(Op::Fma { a: x, b: y, c: z }, x).into())
}

fn umulhi(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let [x, y] = typed_pair(b, args, "integers of 32 or 64 bits", |dtype| dtype.is_int() && dtype.bits() >= 32)?;
    let dtype = b.function.dtype(x);
    let [x, y] = [x, y].map(|x| b.convert(x, if dtype.bits() == 32 { DType::U32 } else { DType::U64 }));
    let high = b.arithmetic(BinaryOp::MulHigh, x, y);
    Ok(b.convert(high, dtype).into())
}

fn logical(b: &mut Builder, args: &[Arg], op: Operator) -> Fallible<Val> {
    let (x, y) = (b.tensor(&args[0])?, b.tensor(&args[1])?);
    let (x, y) = (b.cast(x, DType::Bool.into())?, b.cast(y, DType::Bool.into())?);
    b.binary(op, &x.into(), &y.into())
}

pub fn typed(b: &mut Builder, args: &[Arg], op: BinaryOp, what: &str, takes: fn(DType) -> bool) -> Fallible<Val> {
    let [x, y] = typed_pair(b, args, what, takes)?;
    Ok(b.arithmetic(op, x, y).into())
}

/// The first two arguments in their common type, where numbers take their own type first.
fn typed_pair(b: &mut Builder, args: &[Arg], what: &str, takes: fn(DType) -> bool) -> Fallible<[Value; 2]> {
    let (x, y) = (b.tensor(&args[0])?, b.tensor(&args[1])?);
    let pair = b.promote(&x.into(), &y.into(), false)?;
    if takes(b.function.dtype(pair[0])) { Ok(pair) } else { Err(b.expected(&args[0], what)) }
}
