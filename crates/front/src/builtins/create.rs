//! Making tiles and ranges from nothing.

use std::rc::Rc;

use warploom_ir::{DType, Op, Special, Tile};

use super::{Native, native, unpack};
use crate::Constant;
use crate::error::{Fallible, Mistake};
use crate::eval::{Arg, Builder, Range, Val};
use crate::number::Number;

pub static LANGUAGE: &[Native] = &[
    native("arange", "start end", arange),
    native("program_id", "axis", |b, args| grid(b, &args[0], Special::ProgramId)),
    native("num_programs", "axis", |b, args| grid(b, &args[0], Special::NumPrograms)),
    native("zeros", "shape dtype", |b, args| full(b, &args[0], &b.arg(Val::of(0)), &args[1])),
    native("full", "shape value dtype", |b, args| full(b, &args[0], &args[1], &args[2])),
    native("zeros_like", "input", |b, args| {
        let like = b.tensor(&args[0])?;
        Ok(b.splat(0, b.tile(like).clone()).into())
    }),
    native("to_tensor", "x", |b, args| Ok(b.tensor(&args[0])?.into())),
    native("static_range", "arg1 arg2? step?", |b, args| range(b, args, true)),
    // No hint changes what a loop computes, and only two mean anything here.
    native(
        "range",
        "arg1 arg2? step? num_stages? loop_unroll_factor? disallow_acc_multi_buffer? flatten? warp_specialize? \
         disable_licm?",
        |b, args| range(b, args, false),
    ),
    native("condition", "arg1 disable_licm?", |_, args| Ok(args[0].val.clone())),
];

fn arange(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let (start, end) = (b.int(&args[0])?, b.int(&args[1])?);
    let (Ok(start), Ok(end)) = (i32::try_from(start), i32::try_from(end)) else {
        return Err(b.error("the bounds of `arange` must fit in int32").advise("add the large part afterwards"));
    };
    if end <= start {
        return Err(b.error(format!("the range from {start} to {end} is empty")));
    }
    let shape = b.checked_shape([end.abs_diff(start)][..].into())?;
    Ok(b.emit(Op::Arange { start }, Tile::new(DType::I32, &shape)).into())
}

fn grid(b: &mut Builder, axis: &Arg, special: fn(u8) -> Special) -> Fallible<Val> {
    match b.int(axis)? {
        axis @ 0..3 => Ok(b.emit(Op::Special(special(axis as u8)), DType::I32).into()),
        other => Err(Mistake::new(axis.span, format!("a grid has the axes 0, 1 and 2, not {other}"))),
    }
}

fn full(b: &mut Builder, shape: &Arg, value: &Arg, dtype: &Arg) -> Fallible<Val> {
    let tile = Tile { shape: b.extents(shape)?, elem: b.elem(dtype)? };
    if let Some(number) = value.val.to_constant().as_ref().and_then(Number::of) {
        return Ok(b.splat(number.encode(tile.elem.repr()), tile).into());
    }
    let scalar = b.tensor(value)?;
    if b.tile(scalar).numel() != 1 {
        return Err(b.expected(value, "a scalar").advise("stretch a tile with `tl.broadcast_to`"));
    }
    let scalar = b.reshape(scalar, Default::default())?;
    let scalar = b.cast(scalar, tile.elem)?;
    Ok(b.broadcast(scalar, &tile.shape)?.into())
}

pub fn range(b: &mut Builder, args: &[Arg], unrolled: bool) -> Fallible<Val> {
    let [first, second, step] = unpack(args);
    for bound in [first, second, step].into_iter().filter(|bound| !bound.val.is_none()) {
        if unrolled || !matches!(bound.val, Val::Tile(_)) {
            b.int(bound)?;
        }
    }
    let step = match &step.val {
        Val::Const(Constant::None) => Val::of(1),
        Val::Const(Constant::Int(0) | Constant::Bool(false)) => {
            return Err(Mistake::new(step.span, "the step of a range cannot be zero"));
        }
        step => step.clone(),
    };
    let (start, end) = if second.val.is_none() { (Val::of(0), first) } else { (first.val.clone(), second) };
    let given = |position: usize| args.get(position).filter(|arg| !arg.val.is_none());
    let stages = given(3).map(|arg| b.int(arg)).transpose()?.map(|stages| stages.clamp(1, 32) as u32);
    let schedule = warploom_ir::Schedule { stages, specialize: given(7).map(|arg| b.flag(arg)).transpose()? };
    Ok(Val::Range(Rc::new(Range { bounds: [start, end.val.clone(), step], unrolled, schedule })))
}
