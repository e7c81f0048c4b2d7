//! Reductions, scans, and the other builtins that apply a function of scalars to tiles.

use warploom_ir::{BinaryOp, Block, DType, Inst, Op, Shape, Tile, Value};

use super::{Native, native, unpack};
use crate::error::{Fallible, Mistake};
use crate::eval::{Arg, Builder, Val};

const EXTREME: &str = "input axis? return_indices? return_indices_tie_break_left? keep_dims?";

pub static LANGUAGE: &[Native] = &[
    native("sum", "input axis? keep_dims? dtype?", |b, args| {
        let x = summand(b, &args[0], &args[3], false)?;
        fold(b, x, &args[1], &args[2], BinaryOp::Add)
    }),
    native("max", EXTREME, |b, args| extreme(b, args, BinaryOp::Max)),
    native("min", EXTREME, |b, args| extreme(b, args, BinaryOp::Min)),
    native("xor_sum", "input axis? keep_dims?", |b, args| bitwise(b, args, BinaryOp::Xor)),
    native("reduce_or", "input axis? keep_dims?", |b, args| bitwise(b, args, BinaryOp::Or)),
    native("cumsum", "input axis? reverse? dtype?", |b, args| {
        let x = summand(b, &args[0], &args[3], true)?;
        Ok(scan(b, vec![x], &args[1], &args[2], Combiner::Op(BinaryOp::Add))?[0].into())
    }),
    native("cumprod", "input axis? reverse?", |b, args| {
        let x = b.tensor(&args[0])?;
        let x = if b.number_type(x)? == DType::BF16 { b.convert(x, DType::F32) } else { x };
        Ok(scan(b, vec![x], &args[1], &args[2], Combiner::Op(BinaryOp::Mul))?[0].into())
    }),
    native("reduce", "input axis combine_fn keep_dims?", |b, args| {
        let inputs = inputs(b, &args[0])?;
        Ok(like(&args[0], reduce(b, inputs, &args[1], &args[3], Combiner::Function(&args[2]))?))
    }),
    native("associative_scan", "input axis combine_fn reverse?", |b, args| {
        let inputs = inputs(b, &args[0])?;
        Ok(like(&args[0], scan(b, inputs, &args[1], &args[3], Combiner::Function(&args[2]))?))
    }),
    native("map_elementwise", "scalar_fn *args pack?", map_elementwise),
];

enum Combiner<'a> {
    Op(BinaryOp),
    Function(&'a Arg),
}

/// Narrow integers are summed in 32 bits, and floats in their own type, but for bf16 in a scan.
fn summand(b: &mut Builder, input: &Arg, dtype: &Arg, scanning: bool) -> Fallible<Value> {
    let x = b.tensor(input)?;
    let natural = match b.number_type(x)? {
        DType::I8 | DType::I16 => DType::I32,
        DType::Bool | DType::U8 | DType::U16 => DType::U32,
        DType::BF16 if scanning => DType::F32,
        other => other,
    };
    Ok(b.convert(x, b.optional(dtype, Builder::dtype)?.unwrap_or(natural)))
}

fn extreme(b: &mut Builder, args: &[Arg], op: BinaryOp) -> Fallible<Val> {
    let [input, axis, indices, _, keep_dims] = unpack(args);
    let x = b.tensor(input)?;
    if b.flag(indices)? {
        return b.expand(
            "_extreme_with_index",
            [x.into(), axis.val.clone(), keep_dims.val.clone(), Val::of(op == BinaryOp::Max)],
        );
    }
    let x = match b.number_type(x)? {
        dtype if dtype.bits() < 32 => b.convert(x, if dtype.is_float() { DType::F32 } else { DType::I32 }),
        _ => x,
    };
    fold(b, x, axis, keep_dims, op)
}

fn bitwise(b: &mut Builder, args: &[Arg], op: BinaryOp) -> Fallible<Val> {
    let x = b.tensor(&args[0])?;
    if b.number_type(x)?.is_float() {
        return Err(b.expected(&args[0], "integers"));
    }
    fold(b, x, &args[1], &args[2], op)
}

fn fold(b: &mut Builder, x: Value, axis: &Arg, keep_dims: &Arg, op: BinaryOp) -> Fallible<Val> {
    Ok(reduce(b, vec![x], axis, keep_dims, Combiner::Op(op))?[0].into())
}

fn inputs(b: &mut Builder, input: &Arg) -> Fallible<Vec<Value>> {
    let values: Vec<Value> = b.list(input).iter().map(|item| b.tensor(item)).collect::<Fallible<_>>()?;
    if values.is_empty() || values.iter().any(|&x| b.function.shape(x) != b.function.shape(values[0])) {
        return Err(b.expected(input, "tiles of one shape"));
    }
    Ok(values)
}

/// A tuple of results for a tuple of inputs.
fn like(input: &Arg, results: Vec<Value>) -> Val {
    if let Val::Tuple(_) = input.val { results.into_iter().collect() } else { Val::one_or_many(&results) }
}

fn reduce(b: &mut Builder, mut values: Vec<Value>, axis: &Arg, keep: &Arg, with: Combiner<'_>) -> Fallible<Vec<Value>> {
    let shape = b.shape(values[0]);
    let axis = (!axis.val.is_none()).then(|| b.axis(axis, shape.len())).transpose()?;
    let folded = |position: usize| axis.is_none_or(|axis| axis == position);
    let extents = || shape.iter().copied().enumerate();
    if !shape.is_empty() {
        if axis.is_none() {
            let flat = Shape::from_elem(shape.iter().product(), 1);
            values = values.into_iter().map(|x| b.reshape(x, flat.clone())).collect::<Fallible<_>>()?;
        }
        let left: Shape = extents().filter(|(position, _)| !folded(*position)).map(|(_, extent)| extent).collect();
        values = combine(b, Op::Reduce { inputs: values.clone(), axis: axis.unwrap_or(0) }, &values, &left, with)?;
    }
    if !b.flag(keep)? {
        return Ok(values);
    }
    let kept: Shape = extents().map(|(position, extent)| if folded(position) { 1 } else { extent }).collect();
    values.into_iter().map(|x| b.reshape(x, kept.clone())).collect()
}

fn scan(b: &mut Builder, values: Vec<Value>, axis: &Arg, reverse: &Arg, with: Combiner<'_>) -> Fallible<Vec<Value>> {
    let shape = b.shape(values[0]);
    let first = b.arg(Val::of(0));
    let axis = b.axis(if axis.val.is_none() { &first } else { axis }, shape.len())?;
    let op = Op::Scan { inputs: values.clone(), axis, reverse: b.flag(reverse)? };
    combine(b, op, &values, &shape, with)
}

/// Appends a reduction or a scan, with the block that combines two sets of scalars.
fn combine(b: &mut Builder, op: Op, inputs: &[Value], shape: &[u32], with: Combiner<'_>) -> Fallible<Vec<Value>> {
    let scalars: Vec<Tile> = inputs.iter().map(|&x| Tile::scalar(b.function.elem(x))).collect();
    let args: Vec<Value> = scalars.iter().chain(&scalars).map(|tile| b.function.new_value(tile.clone())).collect();
    let (insts, yields) = b.nested(|b| match with {
        Combiner::Op(op) => Ok(vec![b.arithmetic(op, args[0], args[1])]),
        Combiner::Function(function) => {
            let result = b.call(&function.val, args.iter().map(|&x| b.arg(x)).collect(), Vec::new())?;
            let wanted = Val::one_or_many(&args[..inputs.len()]);
            let leaves = result.leaves();
            if result.items().len() != leaves.len() || !leaves.iter().map(|&x| b.tile(x)).eq(&scalars) {
                let message = format!("this function must return {}, not {}", b.describe(&wanted), b.describe(&result));
                return Err(Mistake::new(function.span, message));
            }
            drop_assertions(&mut b.insts);
            require_scalar_code(b, function, |b, inst| inst.results.iter().all(|&x| b.tile(x).is_scalar()))?;
            Ok(leaves)
        }
    })?;
    let results: Vec<Value> = scalars.iter().map(|tile| b.function.new_value(Tile::new(tile.elem, shape))).collect();
    b.insts.push(Inst { op, results: results[..].into(), blocks: vec![Block { args, insts, yields }], span: b.span });
    Ok(results)
}

/// Threads also combine values whose result they discard, so an assertion there could fail for no fault of the data.
fn drop_assertions(insts: &mut Vec<Inst>) {
    insts.retain(|inst| !matches!(inst.op, Op::Assert { .. }));
    insts.iter_mut().flat_map(|inst| &mut inst.blocks).for_each(|block| drop_assertions(&mut block.insts));
}

/// Checks that the block being built only computes, element by element, and that each instruction is `allowed`.
fn require_scalar_code(b: &Builder, function: &Arg, allowed: fn(&Builder, &Inst) -> bool) -> Fallible<()> {
    let mut offender = None;
    for inst in &b.insts {
        inst.walk(&mut |inst| {
            let computes = inst.op.is_elementwise()
                || matches!(
                    inst.op,
                    Op::Const(_) | Op::Broadcast { .. } | Op::If { .. } | Op::InlineAsm { pure: true, .. }
                )
                || matches!(inst.op, Op::Loop { .. } if b.context.per_element);
            if !computes || !allowed(b, inst) {
                offender.get_or_insert(inst.span);
            }
        });
    }
    offender.map_or(Ok(()), |span| {
        Err(Mistake::new(span, "a function that is applied to elements can only compute on scalars")
            .note(function.span, "it is applied here")
            .advise("load and make tiles outside it, and pass them in as further operands"))
    })
}

/// Runs the function once, on whole tiles, with its branches turned into selections.
fn map_elementwise(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let [function, operands, pack] = unpack(args);
    let pack = b.optional(pack, Builder::count)?.unwrap_or(1);
    let mut values: Vec<Value> = b.list(operands).iter().map(|item| b.tensor(item)).collect::<Fallible<_>>()?;
    let shape = b.broadcast_all(&mut values)?;
    let count: u32 = shape.iter().product();
    if !pack.is_power_of_two() || !count.is_multiple_of(pack) {
        return Err(b.error(format!("`pack` must be a power of two that divides the {count} elements")));
    }
    let lane_shape = if pack == 1 { shape.clone() } else { [count / pack, 1][..].into() };
    let mut lanes = Vec::new();
    for x in values {
        let x = if pack == 1 { x } else { b.reshape(x, [count / pack, pack][..].into())? };
        lanes.extend((0..pack).map(|lane| if pack == 1 { x } else { super::shape::part(b, x, 1, lane, pack) }));
    }
    let (insts, result) = b.nested(|b| {
        b.context.per_element = true;
        let result = b.call(&function.val, lanes.iter().map(|&x| b.arg(x)).collect(), Vec::new())?;
        require_scalar_code(b, function, |_, _| true).map(|()| result)
    })?;
    b.insts.extend(insts);
    let outputs = result.leaves();
    if outputs.is_empty() || !outputs.len().is_multiple_of(pack as usize) {
        return Err(Mistake::new(function.span, format!("this function must return {pack} values for each result")));
    }
    let mut results = Vec::new();
    for group in outputs.chunks(pack as usize) {
        let lanes = group.iter().map(|&x| b.broadcast(x, &lane_shape)).collect::<Fallible<Val>>()?;
        let whole = b.expand("_weave", [lanes])?;
        let whole = b.tensor(&b.arg(whole))?;
        results.push(b.reshape(whole, shape.clone())?);
    }
    Ok(if pack == 1 { like(&b.arg(result), results) } else { Val::one_or_many(&results) })
}
