//! Loads, stores and atomics through pointers.

use warploom_ir::{AtomicOp, CacheHint, DType, Elem, Eviction, MemoryHints, Op, Ordering, Scope, Tile, Value};

use super::{Native, native, unpack, window};
use crate::error::{Fallible, Mistake};
use crate::eval::{Arg, Builder, Val};

const ATOMIC: &str = "pointer val mask? sem? scope?";

pub static LANGUAGE: &[Native] = &[
    native(
        "load",
        "pointer mask? other? boundary_check? padding_option? cache_modifier? eviction_policy? volatile?",
        load,
    ),
    native("store", "pointer value mask? boundary_check? cache_modifier? eviction_policy?", store),
    native("atomic_add", ATOMIC, |b, args| atomic(b, AtomicOp::Add, unpack(args), None)),
    native("atomic_max", ATOMIC, |b, args| atomic(b, AtomicOp::Max, unpack(args), None)),
    native("atomic_min", ATOMIC, |b, args| atomic(b, AtomicOp::Min, unpack(args), None)),
    native("atomic_and", ATOMIC, |b, args| atomic(b, AtomicOp::And, unpack(args), None)),
    native("atomic_or", ATOMIC, |b, args| atomic(b, AtomicOp::Or, unpack(args), None)),
    native("atomic_xor", ATOMIC, |b, args| atomic(b, AtomicOp::Xor, unpack(args), None)),
    native("atomic_xchg", ATOMIC, |b, args| atomic(b, AtomicOp::Exchange, unpack(args), None)),
    native("atomic_cas", "pointer cmp val sem? scope?", |b, args| {
        let [pointer, compare, value, sem, scope] = unpack(args);
        atomic(b, AtomicOp::Cas, [pointer, value, &b.arg(Val::NONE), sem, scope], Some(compare))
    }),
    native("debug_barrier", "", |b, _| Ok(b.effect(Op::Barrier))),
];

pub const SCOPES: [(&str, Scope); 3] = [("gpu", Scope::Gpu), ("cta", Scope::Block), ("sys", Scope::System)];

const ORDERINGS: [(&str, Ordering); 4] = [
    ("acq_rel", Ordering::AcqRel),
    ("acquire", Ordering::Acquire),
    ("release", Ordering::Release),
    ("relaxed", Ordering::Relaxed),
];

fn load(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    use CacheHint::*;
    let [pointer, mask, other, boundary_check, padding, cache, eviction, volatile] = unpack(args);
    let cache = b.choice(cache, &[(".ca", Ca), (".cg", Cg), (".cs", Cs), (".cv", Cv)])?;
    let hints = MemoryHints { cache, eviction: self::eviction(b, eviction)?, volatile: b.flag(volatile)? };
    if let Some([pointer, block_mask]) = window::block_access(b, pointer, mask, boundary_check)? {
        let nan = b.choice(padding, &[("zero", false), ("nan", true)])? == Some(true);
        if nan && b.pointers(&pointer)?.1.is_int() {
            return Err(Mistake::new(padding.span, "integers cannot be padded with NaN"));
        }
        let other = b.arg(if nan && !block_mask.val.is_none() { Val::of(f64::NAN) } else { Val::NONE });
        return read(b, [&pointer, &block_mask, &other], hints);
    }
    if b.flag(padding)? {
        return Err(Mistake::new(padding.span, "only a block pointer has padding").advise("give `mask` and `other`"));
    }
    read(b, [pointer, mask, other], hints)
}

fn read(b: &mut Builder, [pointer, mask, other]: [&Arg; 3], hints: MemoryHints) -> Fallible<Val> {
    let (ptr, dtype) = b.pointers(pointer)?;
    let ptr = bytes_for_bools(b, ptr)?;
    let (mask, other_span, other) = (b.mask(mask)?, other.span, b.optional_tensor(other)?);
    if mask.is_none() && other.is_some() {
        return Err(Mistake::new(other_span, "`other` has no meaning without a mask").advise("give `mask`, or drop it"));
    }
    let stored = if dtype == DType::Bool { DType::I8 } else { dtype };
    let other = other.map(|other| b.cast(other, stored.into())).transpose()?;
    let mut operands: smallvec::SmallVec<[Value; 3]> = [ptr].into_iter().chain(mask).chain(other).collect();
    let shape = b.broadcast_all(&mut operands)?;
    let op = Op::Load { ptr: operands[0], mask: operands.get(1).copied(), other: operands.get(2).copied(), hints };
    let value = b.emit(op, Tile::new(stored, &shape));
    Ok(b.convert(value, dtype).into())
}

fn store(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    use CacheHint::*;
    let [pointer, value, mask, boundary_check, cache, eviction] = unpack(args);
    let cache = b.choice(cache, &[(".wb", Wb), (".cg", Cg), (".cs", Cs), (".wt", Wt)])?;
    let hints = MemoryHints { cache, eviction: self::eviction(b, eviction)?, volatile: false };
    let block = window::block_access(b, pointer, mask, boundary_check)?;
    let [pointer, mask] = block.as_ref().map_or([pointer, mask], <[Arg; 2]>::each_ref);
    let ptr = bytes_for_bools(b, b.pointers(pointer)?.0)?;
    let (value, mask) = (data(b, ptr, value)?, fitted_mask(b, ptr, mask)?);
    Ok(b.effect(Op::Store { ptr, value, mask, hints }))
}

fn atomic(b: &mut Builder, op: AtomicOp, args: [&Arg; 5], compare: Option<&Arg>) -> Fallible<Val> {
    let [pointer, value, mask, sem, scope] = args;
    let (ptr, dtype) = b.pointers(pointer)?;
    let ordering = b.choice(sem, &ORDERINGS)?.unwrap_or(Ordering::AcqRel);
    let scope_value = b.choice(scope, &SCOPES)?.unwrap_or(Scope::Gpu);
    let (allowed, types) = match op {
        AtomicOp::Add => {
            (dtype.bits() >= 32 || matches!(dtype, DType::F16 | DType::BF16), "fp16, bf16 and wider types")
        }
        AtomicOp::Cas => (dtype.bits() >= 16, "types of 16 bits or more"),
        AtomicOp::And | AtomicOp::Or | AtomicOp::Xor => {
            (dtype.is_int() && dtype.bits() >= 32, "32- and 64-bit integers")
        }
        AtomicOp::Min | AtomicOp::Max | AtomicOp::Exchange => (dtype.bits() >= 32, "types of 32 bits or more"),
    };
    if !allowed {
        return Err(Mistake::new(pointer.span, format!("this atomic works on {types}, not on {dtype}"))
            .advise("keep the values in a tensor of such a type, and convert them afterwards"));
    }
    let (value, mask) = (data(b, ptr, value)?, fitted_mask(b, ptr, mask)?);
    if dtype.is_float() && matches!(op, AtomicOp::Min | AtomicOp::Max) {
        let mask = mask.map_or(Val::of(true), Val::from);
        let (sem, scope, greatest) = (sem.val.clone(), scope.val.clone(), Val::of(op == AtomicOp::Max));
        return b.expand("_atomic_float_extreme", [ptr.into(), value.into(), mask, sem, scope, greatest]);
    }
    let compare = compare.map(|compare| data(b, ptr, compare)).transpose()?;
    Ok(b.emit_like(Op::Atomic { op, ptr, value, compare, mask, ordering, scope: scope_value }, value).into())
}

/// A value to write through `ptr`, converted to what that points to and stretched to its shape.
pub fn data(b: &mut Builder, ptr: Value, arg: &Arg) -> Fallible<Value> {
    let value = b.tensor(arg)?;
    let value = b.cast(value, b.function.elem(ptr).pointee().unwrap_or(DType::U64).into())?;
    fit(b, ptr, arg, value)
}

pub fn fitted_mask(b: &mut Builder, ptr: Value, arg: &Arg) -> Fallible<Option<Value>> {
    b.mask(arg)?.map(|mask| fit(b, ptr, arg, mask)).transpose()
}

fn fit(b: &mut Builder, ptr: Value, arg: &Arg, value: Value) -> Fallible<Value> {
    let shape = b.shape(ptr);
    let value = if shape.is_empty() && b.tile(value).numel() == 1 { b.reshape(value, shape.clone())? } else { value };
    b.broadcast(value, &shape).map_err(|_| {
        let message = format!("{} does not fit pointers of shape {shape:?}", b.describe(&arg.val));
        Mistake::new(arg.span, message).advise("each element needs a pointer of its own")
    })
}

/// A bool is a byte in memory.
fn bytes_for_bools(b: &mut Builder, ptr: Value) -> Fallible<Value> {
    if b.function.elem(ptr) == Elem::Ptr(DType::Bool) { b.bitcast(ptr, Elem::Ptr(DType::I8)) } else { Ok(ptr) }
}

fn eviction(b: &Builder, policy: &Arg) -> Fallible<Option<Eviction>> {
    let policies =
        [("evict_first", Some(Eviction::First)), ("evict_last", Some(Eviction::Last)), ("evict_normal", None)];
    Ok(b.choice(policy, &policies)?.flatten())
}
