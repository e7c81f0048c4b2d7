//! Roles, pipes, clusters and flags: the names that `warploom` adds to the tile language.

use std::rc::Rc;

use warploom_ir::{DType, Op, Pipe, PipeId, Role, Scope, Tile, Value};

use super::memory::{SCOPES, data, fitted_mask};
use super::{Native, native, shape, unpack};
use crate::Constant;
use crate::error::{Fallible, Mistake};
use crate::eval::{Arg, Builder, PipeUse, Val};

pub static ROOT: &[Native] = &[
    native("role", "name warps copies?", |b, args| {
        let name = b.text(&args[0])?.to_string();
        let warps = b
            .count(&args[1])
            .map_err(|why| why.or_advise("give a role that loads 1 warp, and one with dots 4 or 8"))?;
        let copies = b
            .optional(&args[2], Builder::count)
            .map_err(|why| why.or_advise("to leave a role out, put it under an `if`"))?
            .unwrap_or(1);
        Ok(Val::Role(Rc::new(Role { name, warps, copies, span: b.span })))
    }),
    native("pipe", "stages of?", pipe),
    native("programs", "", |_, _| Ok(Val::Programs)),
    native("turn", "", |_, _| Ok(Val::Turn)),
    native("part", "x i n axis?", part),
    native("multicast", "tile", multicast),
    native("all_gather", "*values", all_gather),
    native("signal", "ptr add? mask? scope?", |b, args| {
        let one = b.arg(Val::of(1));
        let (ptr, add, mask, scope) = flags(b, args, if args[1].val.is_none() { &one } else { &args[1] })?;
        Ok(b.effect(Op::Signal { ptr, add, mask, scope }))
    }),
    native("wait", "ptr at_least mask? scope?", |b, args| {
        let (ptr, at_least, mask, scope) = flags(b, args, &args[1])?;
        Ok(b.effect(Op::Wait { ptr, at_least, mask, scope }))
    }),
];

/// The methods of pipes.
pub static PIPE: &[Native] = &[native("push", "self *values to?", push), native("pop", "self", pop)];

fn pipe(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let [stages, of] = unpack(args);
    b.require_top_level("a pipe")?;
    let field = |item: &Arg| match &item.val {
        Val::Const(Constant::Type(tile)) => Ok(tile.clone()),
        Val::Tile(like) => Ok(b.tile(*like).clone()),
        _ => Err(b.expected(item, "a dtype, a `tl.block_type` or a value to take the type of")),
    };
    let fields = if of.val.is_none() { Vec::new() } else { b.list(of).iter().map(field).collect::<Fallible<_>>()? };
    let id = PipeId(b.pipes.len());
    b.function.pipes.push(Pipe { name: format!("pipe{}", id.0), stages: b.count(stages)?, fields, span: b.span });
    b.pipes.push(PipeUse { typed_at: (!of.val.is_none()).then_some(of.span), named: false });
    Ok(Val::Pipe(id))
}

fn receiver(b: &Builder, arg: &Arg) -> Fallible<PipeId> {
    if let Val::Pipe(pipe) = arg.val { Ok(pipe) } else { Err(b.expected(arg, "a pipe")) }
}

fn push(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let [this, items, to] = unpack(args);
    let pipe = receiver(b, this)?;
    b.require_role("pushing to a pipe")?;
    let mut values = Vec::new();
    for (index, item) in b.list(items).iter().enumerate() {
        let field = b.function.pipes[pipe.0].fields.get(index).filter(|field| field.is_scalar()).cloned();
        let fractional = matches!(item.val, Val::Const(Constant::Float(_)));
        values.push(match field {
            Some(field) if item.val.is_number() && (!fractional || field.elem.repr().is_float()) => {
                b.adopt(&item.val, &field)?
            }
            _ => b.tensor(item)?,
        });
    }
    let fields: Vec<Tile> = values.iter().map(|&value| b.tile(value).clone()).collect();
    let declared = &mut b.function.pipes[pipe.0];
    match b.pipes[pipe.0].typed_at {
        None => (declared.fields, b.pipes[pipe.0].typed_at) = (fields, Some(b.span)),
        Some(first) if declared.fields != fields => {
            let show = |fields: &[Tile]| fields.iter().map(Tile::to_string).collect::<Vec<_>>().join(", ");
            let message =
                format!("`{}` holds ({}), but this pushes ({})", declared.name, show(&declared.fields), show(&fields));
            return Err(b
                .error(message)
                .note(first, "its type comes from here")
                .advise("convert with `.to`, or use another pipe"));
        }
        Some(_) => {}
    }
    let to = (!to.val.is_none()).then(|| b.scalar_int(to, DType::I32)).transpose()?;
    Ok(b.effect(Op::Push { pipe, values, to }))
}

fn pop(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let pipe = receiver(b, &args[0])?;
    let results: Vec<Value> = b.popped_fields(pipe)?.into_iter().map(|tile| b.function.new_value(tile)).collect();
    b.insts.push(warploom_ir::Inst::new(Op::Pop { pipe }, &results, b.span));
    Ok(Val::one_or_many(&results))
}

fn part(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let [whole, index, parts, axis] = unpack(args);
    let (x, count, first) = (b.tensor(whole)?, b.count(parts)?, b.arg(Val::of(0)));
    let extents = b.shape(x);
    let axis = b.axis(if axis.val.is_none() { &first } else { axis }, extents.len())?;
    if !extents[axis].is_multiple_of(count) {
        let message = format!("axis {axis} of {} does not divide into {count} equal parts", b.tile(x));
        return Err(Mistake::new(parts.span, message).advise("choose a count that divides the extent"));
    }
    let position = u32::try_from(b.int(index)?).ok().filter(|&position| position < count);
    let position = position.ok_or_else(|| b.expected(index, &format!("an index from 0 to {}", count - 1)))?;
    Ok(shape::part(b, x, axis, position, count).into())
}

fn multicast(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let tile = b.tensor(&args[0])?;
    let mut source = tile;
    for inst in b.insts.iter_mut().rev() {
        match &mut inst.op {
            _ if inst.results.first() != Some(&source) => {}
            Op::Reshape { x } | Op::Permute { x, .. } => source = *x,
            Op::DescLoad { multicast, .. } => {
                *multicast = true;
                return Ok(tile.into());
            }
            _ => break,
        }
    }
    Err(Mistake::new(args[0].span, "only a descriptor's load can be multicast")
        .advise("write `pipe.push(wl.multicast(desc.load(offsets)))`"))
}

fn all_gather(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let mut gathered = Vec::new();
    for item in b.list(&args[0]) {
        let x = b.tensor(&item)?;
        let shape = b.checked_shape([b.options.cluster].into_iter().chain(b.shape(x)).collect())?;
        gathered.push(b.emit(Op::AllGather { x }, Tile { elem: b.function.elem(x), shape }));
    }
    Ok(Val::one_or_many(&gathered))
}

/// The operands of `signal` and `wait`.
fn flags(b: &mut Builder, args: &[Arg], amount: &Arg) -> Fallible<(Value, Value, Option<Value>, Scope)> {
    let [pointer, _, mask, scope] = unpack(args);
    let (ptr, dtype) = b.pointers(pointer)?;
    if !matches!(dtype, DType::I32 | DType::U32) {
        return Err(b.expected(pointer, "pointers to int32 or uint32 flags"));
    }
    Ok((ptr, data(b, ptr, amount)?, fitted_mask(b, ptr, mask)?, b.choice(scope, &SCOPES)?.unwrap_or(Scope::Gpu)))
}
