//! Matrix products.

use warploom_ir::{DType, Op, Precision, Shape, Tile};

use super::{Native, native, unpack};
use crate::error::{Fallible, Mistake};
use crate::eval::{Arg, Builder, Val};

pub static LANGUAGE: &[Native] =
    &[native("dot", "input other acc? input_precision? allow_tf32? max_num_imprecise_acc? out_dtype?", dot)];

/// How fp32 operands are multiplied.
#[derive(Clone, Copy)]
enum Method {
    Direct(Precision),
    /// As several products of narrower pieces, by this function of the prelude.
    Split(&'static str),
}

const METHODS: [(&str, Method); 5] = [
    ("tf32", Method::Direct(Precision::Tf32)),
    ("ieee", Method::Direct(Precision::Ieee)),
    ("tf32x3", Method::Split("_dot_tf32x3")),
    ("bf16x3", Method::Split("_dot_bf16x3")),
    ("bf16x6", Method::Split("_dot_bf16x6")),
];

fn dot(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let [input, other, accumulator, precision, allow_tf32, imprecise, out_dtype] = unpack(args);
    let (x, y) = (b.tensor(input)?, b.tensor(other)?);
    let (left, right) = (b.number_type(x)?, b.number_type(y)?);
    let (shape, k) = product_shape(b, b.tile(x), b.tile(y))?;
    if left != right && !(left.is_fp8() && right.is_fp8()) {
        return Err(b
            .error(format!("a dot's operands need one type, not {left} and {right}"))
            .advise("cast one with `.to`"));
    }
    let least = if left.bits() == 8 { 32 } else { 16 };
    if !k.is_multiple_of(least) {
        let mistake = b.error(format!("a dot of {left} sums over a multiple of {least} elements, not {k}"));
        return Err(mistake.advise("pad the operands with masked loads, or multiply and call `tl.sum`"));
    }

    let acc = b.optional_tensor(accumulator)?;
    let wanted = b.optional(out_dtype, Builder::dtype)?;
    let dtype = match (left, wanted) {
        (DType::I8, _) => DType::I32,
        _ if left.is_int() => return Err(b.expected(input, "floats or int8")),
        (_, Some(DType::BF16)) => {
            return Err(Mistake::new(out_dtype.span, "a dot cannot give bf16").advise("convert its result with `.to`"));
        }
        (DType::F64, _) => DType::F64,
        (DType::F32 | DType::BF16, _) | (_, None | Some(DType::F32)) => DType::F32,
        (_, Some(DType::F16)) => DType::F16,
        _ => return Err(b.expected(out_dtype, "`tl.float32` or `tl.float16`")),
    };
    let tile = Tile { elem: dtype.into(), shape };
    let acc = match acc {
        Some(acc) if *b.tile(acc) != tile => {
            let mistake = b.expected(accumulator, &format!("an accumulator of {tile}"));
            return Err(mistake.advise("it has the result's shape, and the type that `out_dtype` gives"));
        }
        Some(acc) => acc,
        None => b.splat(0, tile.clone()),
    };

    let limit = b.optional(imprecise, Builder::int)?.filter(|&limit| left.is_fp8() && limit <= k.into());
    match (method(b, precision, allow_tf32)?, limit) {
        (Method::Split(function), _) if left == DType::F32 => b.expand(function, [x, y, acc].map(Val::from)),
        (_, Some(limit)) if dtype == DType::F32 => {
            b.expand("_dot_in_runs", [x.into(), y.into(), acc.into(), Val::of(limit.max(0) as u32)])
        }
        (method, _) => {
            let precision = if let Method::Direct(precision) = method { precision } else { Precision::Tf32 };
            Ok(b.emit(Op::Dot { a: x, b: y, acc, precision }, tile).into())
        }
    }
}

/// The shape of the result, and the extent that is summed over.
fn product_shape(b: &Builder, x: &Tile, y: &Tile) -> Fallible<(Shape, u32)> {
    let refuse = |why: String| b.error(format!("cannot multiply {x} by {y}: {why}"));
    let ([batch @ .., m, k], [other_batch @ .., other_k, n]) = (&x.shape[..], &y.shape[..]) else {
        return Err(refuse("both need two axes or more".to_owned()).advise("add one with `x[None, :]` or `x[:, None]`"));
    };
    if batch != other_batch {
        return Err(refuse("their leading axes differ".to_owned()));
    }
    if k != other_k {
        let mistake = refuse(format!("the first has {k} columns, and the second {other_k} rows"));
        return Err(if k == n { mistake.advise("transpose the second with `.T`") } else { mistake });
    }
    Ok((b.checked_shape([batch, &[*m, *n]].concat().into())?, *k))
}

fn method(b: &mut Builder, precision: &Arg, allow_tf32: &Arg) -> Fallible<Method> {
    if !precision.val.is_none() && !allow_tf32.val.is_none() {
        return Err(b.error("give `input_precision` or `allow_tf32`, not both"));
    }
    let default = b.arg(b.options.default_precision.as_deref().map_or(Val::NONE, Val::of));
    let named = b.choice(if precision.val.is_none() { &default } else { precision }, &METHODS)?;
    let tf32 = allow_tf32.val.is_none() || b.flag(allow_tf32)?;
    Ok(named.unwrap_or(Method::Direct(if tf32 { Precision::Tf32 } else { Precision::Ieee })))
}
