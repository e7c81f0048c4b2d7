//! Rearranging the elements of tiles.

use warploom_ir::{Op, Shape, Tile, Value};

use super::{Native, native, unpack};
use crate::error::{Fallible, Mistake};
use crate::eval::{Arg, Builder, Val};

pub static LANGUAGE: &[Native] = &[
    // Keeping the order is one of the things that `can_reorder` allows.
    native("reshape", "input *shape can_reorder?", reshape),
    native("view", "input *shape", reshape),
    native("trans", "input *dims", permute),
    native("permute", "input *dims", permute),
    native("broadcast_to", "input *shape", |b, args| {
        let (x, shape) = (b.tensor(&args[0])?, b.extents(&args[1])?);
        Ok(b.broadcast(x, &shape)?.into())
    }),
    native("broadcast", "input other", |b, args| {
        let mut pair = [b.tensor(&args[0])?, b.tensor(&args[1])?];
        b.broadcast_all(&mut pair)?;
        Ok(pair.into_iter().collect())
    }),
    native("expand_dims", "input axis", expand_dims),
    native("join", "a b", join),
    native("split", "a", split),
    native("gather", "src index axis", gather),
];

fn reshape(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let (x, shape) = (b.tensor(&args[0])?, b.extents(&args[1])?);
    Ok(b.reshape(x, shape)?.into())
}

/// Swaps the last two axes.
pub fn transpose(b: &mut Builder, x: Value) -> Fallible<Value> {
    let rank = b.function.shape(x).len();
    if rank < 2 {
        return Err(b.error(format!("transposing needs two axes, and {} has {rank}", b.tile(x))));
    }
    Ok(reorder(b, x, (0..rank - 2).chain([rank - 1, rank - 2]).collect()))
}

fn permute(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let (x, dims) = (b.tensor(&args[0])?, b.list(&args[1]));
    if dims.is_empty() {
        return Ok(transpose(b, x)?.into());
    }
    let rank = b.function.shape(x).len();
    let order: Vec<usize> = dims.iter().map(|dim| b.axis(dim, rank)).collect::<Fallible<_>>()?;
    if order.len() != rank || (0..rank).any(|axis| !order.contains(&axis)) {
        return Err(Mistake::new(args[1].span, format!("{order:?} does not name each axis of {} once", b.tile(x))));
    }
    Ok(reorder(b, x, order).into())
}

fn reorder(b: &mut Builder, x: Value, order: Vec<usize>) -> Value {
    let from = b.tile(x);
    let tile = Tile { elem: from.elem, shape: order.iter().map(|&axis| from.shape[axis]).collect() };
    if order.is_sorted() { x } else { b.emit(Op::Permute { x, order }, tile) }
}

fn expand_dims(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let (x, axes) = (b.tensor(&args[0])?, b.list(&args[1]));
    let mut shape = b.shape(x);
    let rank = shape.len() + axes.len();
    let mut axes: Vec<usize> = axes.iter().map(|axis| b.axis(axis, rank)).collect::<Fallible<_>>()?;
    axes.sort_unstable();
    if axes.windows(2).any(|pair| pair[0] == pair[1]) {
        return Err(Mistake::new(args[1].span, "an axis is named twice"));
    }
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    Ok(b.reshape(x, shape)?.into())
}

fn join(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let mut pair = [b.tensor(&args[0])?, b.tensor(&args[1])?];
    let [elem, other] = pair.map(|x| b.function.elem(x));
    if elem != other {
        return Err(b.error(format!("cannot join {elem} with {other}")).advise("cast one with `.to`"));
    }
    let mut shape = b.broadcast_all(&mut pair)?;
    shape.push(2);
    let tile = Tile { elem, shape: b.checked_shape(shape)? };
    Ok(b.emit(Op::Join { a: pair[0], b: pair[1] }, tile).into())
}

fn split(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let x = b.tensor(&args[0])?;
    let mut shape = b.shape(x);
    if shape.pop() != Some(2) {
        return Err(b.expected(&args[0], "a tile whose last axis has extent 2"));
    }
    let halves = (0..2).map(|index| {
        let half = part(b, x, shape.len(), index, 2);
        b.reshape(half, shape.clone())
    });
    halves.collect()
}

/// The `index`-th of `count` parts. The count must divide the axis.
pub fn part(b: &mut Builder, x: Value, axis: usize, index: u32, count: u32) -> Value {
    let mut tile = b.tile(x).clone();
    tile.shape[axis] /= count;
    if count == 1 { x } else { b.emit(Op::Part { x, axis, index }, tile) }
}

fn gather(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let [source, index, axis] = unpack(args);
    let (x, indices) = (b.tensor(source)?, b.tensor(index)?);
    let (from, to) = (b.shape(x), b.shape(indices));
    let axis = b.axis(axis, from.len())?;
    if b.number_type(indices)?.is_float() {
        return Err(b.expected(index, "integers"));
    }
    let others = |shape: &Shape| [&shape[..axis], &shape[axis + 1..]].concat();
    if from.len() != to.len() || others(&from) != others(&to) {
        let message =
            format!("the indices have the shape {to:?}, which may differ from {from:?} only along axis {axis}");
        return Err(Mistake::new(index.span, message));
    }
    Ok(b.emit(Op::Gather { x, indices, axis }, Tile::new(b.function.elem(x), &to)).into())
}
