//! Tensor descriptors and block pointers.

use std::rc::Rc;

use warploom_ir::{AtomicOp, BinaryOp, DType, Op, Padding, Tile, Value};

use super::{Native, native, unpack};
use crate::error::{Fallible, Mistake};
use crate::eval::{Arg, Builder, Val, Window, WindowKind};

pub static LANGUAGE: &[Native] = &[
    native("make_tensor_descriptor", "base shape strides block_shape padding_option?", make_descriptor),
    native("load_tensor_descriptor", "desc offsets", load),
    native("store_tensor_descriptor", "desc offsets value", |b, args| store(b, args, None)),
    native("make_block_ptr", "base shape strides offsets block_shape order", make_block_pointer),
    native("advance", "base offsets", advance),
];

/// The methods of descriptors.
pub static DESCRIPTOR: &[Native] = &[
    native("load", "self offsets", load),
    native("store", "self offsets value", |b, args| store(b, args, None)),
    native("atomic_add", "self offsets value", |b, args| store(b, args, Some(AtomicOp::Add))),
    native("atomic_min", "self offsets value", |b, args| store(b, args, Some(AtomicOp::Min))),
    native("atomic_max", "self offsets value", |b, args| store(b, args, Some(AtomicOp::Max))),
    native("atomic_and", "self offsets value", |b, args| store(b, args, Some(AtomicOp::And))),
    native("atomic_or", "self offsets value", |b, args| store(b, args, Some(AtomicOp::Or))),
    native("atomic_xor", "self offsets value", |b, args| store(b, args, Some(AtomicOp::Xor))),
    native("gather", "self x_offsets y_offset", |b, args| {
        let nan = matches!(descriptor(b, &args[0])?.0.kind, WindowKind::Descriptor { padding: Padding::Nan, .. });
        b.expand("_gather_rows", args.iter().map(|arg| arg.val.clone()).chain([Val::of(nan)]))
    }),
    native("scatter", "self value x_offsets y_offset", |b, args| {
        b.expand("_scatter_rows", args.iter().map(|arg| arg.val.clone()))
    }),
];

fn make_descriptor(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let [base, shape, strides, block_shape, padding_option] = unpack(args);
    let ((base, dtype), block) = (base_pointer(b, base)?, b.extents(block_shape)?);
    let shape = per_axis(b, shape, block.len(), DType::I32)?;
    let stride_values = per_axis(b, strides, block.len(), DType::I64)?;
    if stride_values.last().is_some_and(|&last| b.splat_bits(last) != Some(1)) {
        return Err(Mistake::new(strides.span, "a descriptor's last stride must be the constant 1")
            .advise("describe the tensor with its contiguous axis last, and transpose the tiles"));
    }
    let unaligned = |&stride: &Value| {
        b.splat_bits(stride).is_some_and(|stride| !stride.is_multiple_of((16 / dtype.bytes()).into()))
    };
    if stride_values.iter().rev().skip(1).any(unaligned) {
        return Err(Mistake::new(strides.span, "a descriptor's other strides must be multiples of 16 bytes"));
    }
    if let Some(bytes) = block.last().map(|extent| extent * dtype.bytes()).filter(|bytes| !bytes.is_multiple_of(16)) {
        let message = format!("the last axis of a descriptor's block must span a multiple of 16 bytes, not {bytes}");
        return Err(Mistake::new(block_shape.span, message));
    }
    let padding = b.choice(padding_option, &[("zero", Padding::Zero), ("nan", Padding::Nan)])?.unwrap_or_default();
    if padding == Padding::Nan && dtype.is_int() {
        return Err(Mistake::new(padding_option.span, "integers cannot be padded with NaN"));
    }
    b.descriptor(base, shape, stride_values, block, padding)
}

fn descriptor<'a>(b: &Builder, arg: &'a Arg) -> Fallible<(&'a Window, Value)> {
    match &arg.val {
        Val::Window(window) if let WindowKind::Descriptor { handle, .. } = window.kind => Ok((window, handle)),
        _ => Err(b.expected(arg, "a tensor descriptor")),
    }
}

fn load(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let (window, desc) = descriptor(b, &args[0])?;
    let offsets = per_axis(b, &args[1], window.shape.len(), DType::I32)?;
    Ok(b.emit(Op::DescLoad { desc, offsets, multicast: false }, window.block.clone()).into())
}

fn store(b: &mut Builder, args: &[Arg], reduce: Option<AtomicOp>) -> Fallible<Val> {
    let [target, offsets, data] = unpack(args);
    let (window, desc) = descriptor(b, target)?;
    let dtype = window.block.elem.repr();
    let (integer, half) = (dtype.is_int() && dtype.bits() >= 32, matches!(dtype, DType::F16 | DType::BF16));
    let supported = match reduce {
        None => true,
        Some(AtomicOp::Add) => (integer && dtype != DType::I64) || half || dtype == DType::F32,
        Some(AtomicOp::Min | AtomicOp::Max) => integer || half,
        Some(_) => integer,
    };
    if !supported {
        return Err(b.error(format!("a descriptor of {dtype} has no such atomic")));
    }
    let offsets = per_axis(b, offsets, window.shape.len(), DType::I32)?;
    let value = b.tensor(data)?;
    if b.tile(value).shape != window.block.shape {
        return Err(b.expected(data, &format!("a tile of the descriptor's block shape, {:?}", window.block.shape)));
    }
    let value = b.cast(value, window.block.elem)?;
    Ok(b.effect(Op::DescStore { desc, offsets, value, reduce }))
}

fn make_block_pointer(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let [base, shape, strides, offsets, block_shape, order] = unpack(args);
    let ((base, dtype), block) = (base_pointer(b, base)?, b.extents(block_shape)?);
    let rank = block.len();
    // The order only tells Triton which layout to choose.
    let mut axes: Vec<usize> = b.list(order).iter().map(|axis| b.axis(axis, rank)).collect::<Fallible<_>>()?;
    axes.sort_unstable();
    if !axes.into_iter().eq(0..rank) {
        return Err(b.expected(order, &format!("each of the {rank} axes once")));
    }
    let (shape, strides) = (per_axis(b, shape, rank, DType::I64)?, per_axis(b, strides, rank, DType::I64)?);
    let kind = WindowKind::BlockPointer { offsets: per_axis(b, offsets, rank, DType::I32)? };
    Ok(Val::Window(Rc::new(Window { kind, base, shape, strides, block: Tile::new(dtype, &block) })))
}

fn advance(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let Some((window, offsets)) = block_pointer(&args[0]) else { return Err(b.expected(&args[0], "a block pointer")) };
    let steps = per_axis(b, &args[1], offsets.len(), DType::I32)?;
    let moved = offsets.iter().zip(steps).map(|(&offset, step)| {
        if b.splat_bits(step) == Some(0) { offset } else { b.arithmetic(BinaryOp::Add, offset, step) }
    });
    Ok(Val::Window(Rc::new(Window { kind: WindowKind::BlockPointer { offsets: moved.collect() }, ..window.clone() })))
}

fn block_pointer(arg: &Arg) -> Option<(&Window, &[Value])> {
    match &arg.val {
        Val::Window(window) if let WindowKind::BlockPointer { offsets } = &window.kind => Some((window, offsets)),
        _ => None,
    }
}

/// The pointers and the mask that an access through a block pointer stands for, if `pointer` is one.
pub fn block_access(b: &mut Builder, pointer: &Arg, mask: &Arg, boundary_check: &Arg) -> Fallible<Option<[Arg; 2]>> {
    let checked = if boundary_check.val.is_none() { Vec::new() } else { b.list(boundary_check) };
    let Some((_, offsets)) = block_pointer(pointer) else {
        let mistake =
            || Mistake::new(boundary_check.span, "only a block pointer knows its boundary").advise("give `mask`");
        return if checked.is_empty() { Ok(None) } else { Err(mistake()) };
    };
    if !mask.val.is_none() {
        return Err(Mistake::new(mask.span, "a block pointer takes no mask").advise("give `boundary_check`"));
    }
    let checked =
        checked.iter().map(|axis| Ok(Val::of(b.axis(axis, offsets.len())? as u32))).collect::<Fallible<_>>()?;
    let access = b.expand("_block_access", [pointer.val.clone(), checked])?;
    Ok(Some([0, 1].map(|index| Arg { val: access.items()[index].clone(), span: pointer.span })))
}

fn base_pointer(b: &Builder, base: &Arg) -> Fallible<(Value, DType)> {
    let pointer = b.pointers(base)?;
    if b.tile(pointer.0).is_scalar() { Ok(pointer) } else { Err(b.expected(base, "one pointer")) }
}

/// One integer for each axis.
fn per_axis(b: &mut Builder, list: &Arg, rank: usize, dtype: DType) -> Fallible<Vec<Value>> {
    let items = b.list(list);
    if items.len() != rank {
        return Err(b.expected(list, &format!("{rank} integers, one for each axis of the block")));
    }
    items.iter().map(|item| b.scalar_int(item, dtype)).collect()
}
