//! Which instructions compute a dot.

use warploom_ir::{DType, Inst, Op, Precision, Value};
use warploom_layout::{Product, TensorLayout};

use crate::unit::Unit;

/// The fastest kind of product that exists for this left operand and result, on this many warps.
pub fn product_of(unit: &Unit, a: Value, result: Value, precision: Precision, warps: u32) -> Product {
    let (f, dtype) = (&unit.f, unit.f.dtype(a));
    let warpgroups = unit.options.target.is_hopper() && warps.is_multiple_of(4);
    let tensor_cores = match dtype {
        DType::F32 => precision == Precision::Tf32,
        DType::F16 | DType::BF16 | DType::F8E4M3 | DType::F8E5M2 => f.dtype(result) == DType::F32,
        DType::I8 | DType::U8 => f.dtype(result) == DType::I32,
        _ => false,
    };
    let whole_steps = f.shape(a).last().is_some_and(|k| (k * dtype.bytes()).is_multiple_of(32));
    match *f.shape(result) {
        _ if !tensor_cores || !whole_steps => Product::Thread,
        [m, n] if m.is_multiple_of(64) && n.is_multiple_of(8) && warpgroups => Product::Warpgroup,
        _ => Product::Warp,
    }
}

/// Whether `tcgen05.mma` can make this product. `place_accumulators` decides whether it does.
pub fn fits_tensor_memory(unit: &Unit, a: Value, result: Value, precision: Precision) -> bool {
    unit.options.target.has_tensor_memory()
        && product_of(unit, a, result, precision, 1) != Product::Thread
        && TensorLayout::accumulator(unit.f.shape(result)).is_some()
}

/// Whether the product runs by itself, while the warps that started it do something else.
pub fn runs_by_itself(unit: &Unit, dot: &Inst, warps: u32) -> bool {
    let Op::Dot { a, precision, .. } = dot.op else { return false };
    product_of(unit, a, dot.results[0], precision, warps) == Product::Warpgroup
        || (fits_tensor_memory(unit, a, dot.results[0], precision) && warps.is_multiple_of(4))
}
