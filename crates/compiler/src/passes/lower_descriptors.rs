//! Decides how each tensor descriptor is served.
//!
//! If the launch can compute a descriptor's base, extents and strides, it encodes a tensor map and TMA moves the
//! tiles. That covers every descriptor argument, and most that a kernel makes. Any other descriptor, or one whose
//! block TMA cannot copy, and every one on a portable target, becomes masked pointer accesses with the same meaning.
//!
//! So does a store whose rows may end within a 16-byte vector. TMA would write the whole of that vector, over
//! elements that are not the tensor's.

use rustc_hash::FxHashMap;
use warploom_ir::{
    AtomicOp, BinaryOp, Block, CompareOp, DType, Hint, Inst, MemoryHints, Op, Ordering, Padding, Scope, Tile, Value,
};
use warploom_layout::{Boxes, SharedLayout};

use super::build::Build;
use crate::analysis::{Definitions, Strides, on_host};
use crate::error::Result;
use crate::unit::{Descriptor, Unit};
use crate::{HostExpr, TensorMapPlan};

pub fn run(unit: &mut Unit) -> Result {
    unit.with_body(|unit, body| {
        let definitions = Definitions::of(body);
        let mut through_tma: FxHashMap<Value, bool> = FxHashMap::default();
        body.walk(&mut |inst| match inst.op {
            Op::MakeDesc { .. } => _ = through_tma.insert(inst.results[0], true),
            Op::DescStore { desc, reduce: Some(op), .. } if !tma_reduces(op, unit.f.dtype(desc)) => {
                through_tma.insert(desc, false);
            }
            _ => {}
        });
        if through_tma.is_empty() {
            return;
        }
        for desc in through_tma.into_iter().filter_map(|(desc, wanted)| wanted.then_some(desc)) {
            if let Some(descriptor) = hoist(unit, &definitions, desc) {
                unit.descriptors.insert(desc, descriptor);
            }
        }
        unit.strides = Strides::of(&unit.f, body);
        block(unit, &mut FxHashMap::default(), body);
    });
    Ok(())
}

fn tma_reduces(op: AtomicOp, dtype: DType) -> bool {
    let wide_int = dtype.is_int() && dtype.bits() >= 32;
    match op {
        AtomicOp::Add => matches!(dtype, DType::F16 | DType::BF16 | DType::F32 | DType::I32 | DType::U32 | DType::U64),
        AtomicOp::Min | AtomicOp::Max => wide_int || matches!(dtype, DType::F16 | DType::BF16),
        AtomicOp::And | AtomicOp::Or | AtomicOp::Xor => wide_int,
        AtomicOp::Exchange | AtomicOp::Cas => false,
    }
}

fn hoist(unit: &Unit, definitions: &Definitions, desc: Value) -> Option<Descriptor> {
    let Op::MakeDesc { base, shape, strides, padding } = definitions.get(desc)? else { return None };
    let last = shape.len().checked_sub(1).filter(|_| unit.options.target.has_tma())?;
    Boxes::new(&SharedLayout::tiled(unit.space(desc), unit.elem_bytes(desc), last), 1)?;
    let all = |values: &[Value]| -> Option<Vec<HostExpr>> {
        values.iter().map(|&value| on_host(unit, definitions, value)).collect()
    };
    let mut root = *base;
    while let Some(operand) = definitions.get(root).and_then(|op| op.operands().first().copied()) {
        root = operand;
    }
    let name = unit.f.params.iter().find(|param| param.value == root).map(|param| param.name.clone());
    let plan = TensorMapPlan {
        name: name.unwrap_or_else(|| "a descriptor".to_owned()),
        dtype: unit.f.dtype(desc),
        base: all(&[*base])?.pop()?,
        shape: all(shape)?,
        strides: all(&strides[..last])?,
        box_shape: Vec::new(),
        swizzle_bytes: 0,
        padding: *padding,
    };
    Some(Descriptor { plan, base: root })
}

/// `made` has how each descriptor so far was made.
fn block(unit: &mut Unit, made: &mut FxHashMap<Value, Op>, body: &mut Block) {
    for mut inst in std::mem::take(&mut body.insts) {
        inst.blocks.iter_mut().for_each(|nested| block(unit, made, nested));
        if let Op::MakeDesc { .. } = inst.op {
            let mut build = Build { f: &mut unit.f, out: &mut body.insts, span: inst.span };
            made.insert(inst.results[0], with_alignments(&mut build, &inst));
        }
        let stores = matches!(inst.op, Op::DescStore { .. });
        if let Op::DescLoad { desc, offsets, .. } | Op::DescStore { desc, offsets, .. } = &mut inst.op
            && let Some(made @ Op::MakeDesc { shape, .. }) = made.get(desc)
        {
            let zeros = shape.last().and_then(|&extent| unit.strides.get(extent)).map_or(0, |facts| facts.zeros(0));
            let whole_vectors = zeros + unit.elem_bytes(*desc).ilog2() >= 4;
            let mut build = Build { f: &mut unit.f, out: &mut body.insts, span: inst.span };
            if unit.descriptors.contains_key(desc) && (whole_vectors || !stores) {
                offsets[0] = away_if_empty(&mut build, shape, offsets[0]);
            } else {
                through_pointers(&mut build, made, &mut inst);
            }
        }
        body.insts.push(inst);
    }
}

/// The map of an empty tensor describes one element that is not there, so the access must miss it.
fn away_if_empty(build: &mut Build, shape: &[Value], offset: Value) -> Value {
    let least = shape[1..].iter().fold(shape[0], |least, &extent| build.binary(BinaryOp::Min, least, extent));
    let (zero, away) = (build.int(DType::I32, 0), build.int(DType::I32, 256));
    let cond = build.compare(CompareOp::Gt, least, zero);
    build.like(Op::Select { cond, a: offset, b: away }, offset)
}

fn aligned(build: &mut Build, x: Value, amount: u32) -> Value {
    build.like(Op::Hint { x, hint: Hint::MultipleOf, amounts: vec![amount] }, x)
}

/// A descriptor's base, strides and innermost offsets are multiples of 16 bytes, as they must be for TMA. A hint at
/// each access would keep what follows from it inside the access's loop.
fn with_alignments(build: &mut Build, make: &Inst) -> Op {
    let (mut op, unit) = (make.op.clone(), 16 / build.f.dtype(make.results[0]).bytes());
    if let Op::MakeDesc { base, strides, .. } = &mut op {
        *base = aligned(build, *base, 16);
        strides.iter_mut().rev().skip(1).for_each(|stride| *stride = aligned(build, *stride, unit));
    }
    op
}

fn through_pointers(build: &mut Build, made: &Op, inst: &mut Inst) {
    let Op::MakeDesc { base, shape, strides, padding } = made else { return };
    let (Op::DescLoad { desc, offsets, .. } | Op::DescStore { desc, offsets, .. }) = &inst.op else { return };
    let tile = build.f.tile(*desc).clone();
    let dtype = tile.elem.repr();
    // Only the corner moves with the offsets, so a loop pays one addition for each vector.
    let (mut corner, mut within) = (*base, Vec::new());
    let mut tests = Vec::new();
    for (axis, &extent) in tile.shape.iter().enumerate() {
        let along: Vec<u32> = (0..tile.shape.len()).map(|other| if other == axis { extent } else { 1 }).collect();
        let position = build.value(Op::Arange { start: 0 }, Tile::new(DType::I32, &[extent]));
        let position = build.reshape(position, &along);
        let innermost = axis + 1 == tile.shape.len();
        let first = if innermost { aligned(build, offsets[axis], 16 / dtype.bytes()) } else { offsets[axis] };
        let stride = (!innermost).then(|| strides[axis]);
        let [own, offset] = [position, first].map(|index| {
            let index = build.cast(index, DType::I64);
            let shape = build.f.shape(index).to_vec();
            let stride = stride.map(|stride| build.broadcast(stride, &shape));
            stride.map_or(index, |stride| build.binary(BinaryOp::Mul, index, stride))
        });
        corner = build.like(Op::AddPtr { ptr: corner, offset }, corner);
        within.push(build.broadcast(own, &tile.shape));

        // As an unsigned number a negative position lies beyond any end, so one comparison tests both sides.
        let zero = build.like(Op::Const(0), shape[axis]);
        let end = build.binary(BinaryOp::Max, shape[axis], zero);
        let [first, end] = [first, end].map(|x| build.broadcast(x, &along));
        let position = build.binary(BinaryOp::Add, position, first);
        let [position, end] = [position, end].map(|x| build.cast(x, DType::U32));
        let inside = build.compare(CompareOp::Lt, position, end);
        tests.push((extent > 1 && !innermost, build.broadcast(inside, &tile.shape)));
    }
    // The tests that all of a thread's rows share come first, so that they are combined only once.
    tests.sort_by_key(|&(by_row, _)| by_row);
    let mask = tests.into_iter().map(|(_, inside)| inside).reduce(|all, one| build.binary(BinaryOp::And, all, one));
    let offset = within.into_iter().reduce(|sum, own| build.binary(BinaryOp::Add, sum, own));
    let corner = build.broadcast(corner, &tile.shape);
    let ptr = offset.map_or(corner, |offset| build.like(Op::AddPtr { ptr: corner, offset }, corner));
    let hints = MemoryHints::default();
    inst.op = match inst.op {
        Op::DescStore { value, reduce: None, .. } => Op::Store { ptr, value, mask, hints },
        Op::DescStore { value, reduce: Some(op), .. } => {
            inst.results.push(build.f.new_value(tile));
            Op::Atomic { op, ptr, value, compare: None, mask, ordering: Ordering::Relaxed, scope: Scope::Gpu }
        }
        _ => {
            let nan = Op::Const(dtype.truncate(u64::MAX) >> 1);
            Op::Load { ptr, mask, other: (*padding == Padding::Nan).then(|| build.value(nan, tile)), hints }
        }
    };
}
