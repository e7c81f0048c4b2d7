//! Types, compile-time arithmetic, assertions, and promises to the compiler.

use std::io::Write;

use warploom_ir::{DType, Elem, Hint, Op, Tile};

use super::{Native, arithmetic, native, unpack};
use crate::Constant;
use crate::Declared;
use crate::constant::DTYPES;
use crate::error::{Cause, Fallible};
use crate::eval::{Arg, Builder, Val};
use crate::syntax::Operator;

pub static LANGUAGE: &[Native] = &[
    native("constexpr", "value", |_, args| Ok(args[0].val.clone())),
    native("constexpr_type", "value", |b, args| b.constant(&args[0]).and_then(|_| b.constant_type(&args[0].val))),
    native("slice", "start stop step", |_, args| Ok(Val::Slice(unpack(args).map(|arg| arg.val.clone()).into()))),
    native("static_assert", "cond msg?", static_assert),
    native("static_print", "*values sep? end? file? flush?", static_print),
    native("device_assert", "cond msg? mask?", |b, args| {
        if !b.options.debug {
            return Ok(Val::NONE);
        }
        let mut cond = args[0].clone();
        if let Some(mask) = b.mask(&args[2])? {
            let holds = b.tensor(&cond)?;
            let (holds, exempt) =
                (b.cast(holds, DType::Bool.into())?, b.binary(Operator::Xor, &mask.into(), &Val::of(true))?);
            cond.val = b.binary(Operator::Or, &holds.into(), &exempt)?;
        }
        assert(b, &cond, &args[1].val)
    }),
    // The compiler draws no conclusions from an assumption, which is always allowed.
    native("assume", "cond", |_, _| Ok(Val::NONE)),
    native("multiple_of", "input values", |b, args| promise(b, args, Hint::MultipleOf)),
    native("max_contiguous", "input values", |b, args| promise(b, args, Hint::MaxContiguous)),
    native("max_constancy", "input values", |b, args| promise(b, args, Hint::MaxConstancy)),
    native("pointer_type", "element_ty address_space? const?", |b, args| Ok(Val::of(Elem::Ptr(b.dtype(&args[0])?)))),
    native("block_type", "element_ty shape", |b, args| {
        Ok(Val::Const(Constant::Type(Tile { elem: b.elem(&args[0])?, shape: b.extents(&args[1])? })))
    }),
    native("dtype", "name", |b, args| {
        let named = Constant::dtype_named(&b.text(&args[0])?);
        named.map(Val::Const).ok_or_else(|| b.expected(&args[0], "the name of a dtype"))
    }),
    native("str_to_ty", "name _value?", |b, args| {
        match Declared::parse(&b.text(&args[0])?.replace("*k", "*"), false) {
            Ok(Declared::Value { elem, .. }) => Ok(Val::of(elem)),
            _ => Err(b.expected(&args[0], "a type as a signature spells it")),
        }
    }),
    native("get_int_dtype", "bitwidth signed", |b, args| {
        let (bits, signed) = (b.count(&args[0])?, b.flag(&args[1])?);
        let fits = |dtype: &DType| dtype.is_int() && dtype.bits() == bits && (bits == 1 || dtype.is_signed() == signed);
        let dtype = DTYPES.iter().map(|(dtype, ..)| *dtype).find(fits);
        dtype.map(Val::of).ok_or_else(|| b.expected(&args[0], "1, 8, 16, 32 or 64"))
    }),
    native("_log2", "i", |b, args| Ok(Val::of(b.int(&args[0])?.checked_ilog2().unwrap_or(0)))),
    native("tuple", "args", |b, args| b.tuple(b.sequence(&args[0].val)?)),
    native("tensor", "*parts", only_for_isinstance),
    native("tensor_descriptor", "*parts", only_for_isinstance),
];

/// The host's functions that also work in kernels.
pub static ROOT: &[Native] = &[
    native("cdiv", "x y", arithmetic::cdiv),
    native("next_power_of_2", "n", |b, args| {
        let n = u64::try_from(b.int(&args[0])?.max(0)).map_err(|_| b.expected(&args[0], "an integer of 64 bits"))?;
        Ok(Val::Const(Constant::Int(if n == 0 { 0 } else { u128::from(n).next_power_of_two() as i128 })))
    }),
];

fn only_for_isinstance(b: &mut Builder, _: &[Arg]) -> Fallible<Val> {
    Err(b.error("this class is only for `isinstance` and annotations"))
}

/// In the prelude, this is how a function refuses its arguments.
fn static_assert(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let [cond, message] = unpack(args);
    if b.flag(cond)? {
        return Ok(Val::NONE);
    }
    let text = if b.truth(&message.val)? { b.show(&message.val) } else { String::new() };
    if b.in_prelude() {
        return Err(b.error(text));
    }
    let separator = if text.is_empty() { "" } else { ": " };
    Err(b.error(format!("static assertion failed{separator}{text}")).caused_by(Cause::StaticAssertion))
}

fn static_print(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let [values, separator, end] = unpack(args);
    let shown: Vec<String> = values.val.items().iter().map(|value| b.show(value)).collect();
    let line = shown.join(b.optional(separator, Builder::text)?.as_deref().unwrap_or(" "));
    let end = b.optional(end, Builder::text)?;
    // A closed standard output is no reason to refuse the kernel.
    let _ = write!(std::io::stdout(), "{line}{}", end.as_deref().unwrap_or("\n"));
    Ok(Val::NONE)
}

pub fn assert(b: &mut Builder, test: &Arg, message: &Val) -> Fallible<Val> {
    let cond = match test.val {
        Val::Tile(value) => b.cast(value, DType::Bool.into())?,
        _ if b.truth(&test.val)? => return Ok(Val::NONE),
        _ => b.splat(0, Tile::scalar(DType::Bool)),
    };
    let message = if message.is_none() { String::new() } else { b.show(message) };
    Ok(b.effect(Op::Assert { cond, message }))
}

fn promise(b: &mut Builder, args: &[Arg], hint: Hint) -> Fallible<Val> {
    let Val::Tile(x) = args[0].val else { return Ok(args[0].val.clone()) };
    let amounts: Vec<u32> = b.list(&args[1]).iter().map(|amount| b.count(amount)).collect::<Fallible<_>>()?;
    let rank = b.function.shape(x).len().max(1);
    if amounts.len() != rank {
        return Err(b.expected(&args[1], &format!("{rank} integers, one for each axis")));
    }
    let promised = b.emit_like(Op::Hint { x, hint, amounts }, x);
    b.rebind(x, promised);
    Ok(promised.into())
}
