//! Atomic operations on an item of an array. As in CUDA they order nothing else, but for the load and the store.

use warploom_ir::thread::{Space, Thread};
use warploom_ir::{AtomicOp, DType};

use super::{Array, Form};
use crate::builtins::{Native, native};
use crate::error::{Fallible, Mistake};
use crate::eval::{Arg, Builder, Val};
use crate::syntax::{Operator, Prefix};

const PARAMETERS: &str = "array *operands";

pub static ROOT: &[Native] = &[
    native("atomic_add", PARAMETERS, |b, args| update(b, args, AtomicOp::Add)),
    native("atomic_min", PARAMETERS, |b, args| update(b, args, AtomicOp::Min)),
    native("atomic_max", PARAMETERS, |b, args| update(b, args, AtomicOp::Max)),
    native("atomic_and", PARAMETERS, |b, args| update(b, args, AtomicOp::And)),
    native("atomic_or", PARAMETERS, |b, args| update(b, args, AtomicOp::Or)),
    native("atomic_xor", PARAMETERS, |b, args| update(b, args, AtomicOp::Xor)),
    native("atomic_exch", PARAMETERS, |b, args| update(b, args, AtomicOp::Exchange)),
    native("atomic_sub", PARAMETERS, |b, args| {
        let (place, [value]) = operands(b, args)?;
        b.subtract_atomically(&place, &value)
    }),
    native("atomic_cas", PARAMETERS, |b, args| {
        let (place, [compare, value]) = operands(b, args)?;
        b.atomically(AtomicOp::Cas, &place, &value, Some(&compare))
    }),
    native("atomic_load", PARAMETERS, |b, args| {
        let (place, []) = operands(b, args)?;
        b.read(one_number(b, place)?, true)
    }),
    native("atomic_store", PARAMETERS, |b, args| {
        let (place, [value]) = operands(b, args)?;
        b.write(&one_number(b, place)?, &value, true).map(|()| Val::NONE)
    }),
];

fn update(b: &mut Builder, args: &[Arg], op: AtomicOp) -> Fallible<Val> {
    let (place, [value]) = operands(b, args)?;
    b.atomically(op, &place, &value, None)
}

/// The place that the indices name, and the `N` values after them.
fn operands<const N: usize>(b: &mut Builder, args: &[Arg]) -> Fallible<(Array, [Val; N])> {
    b.require_threads("this atomic")?;
    let array = b.array(&args[0])?;
    if array.space == Space::Local {
        let mistake = Mistake::new(args[0].span, "a local array has no atomics");
        return Err(mistake.advise("no other thread can reach it: read and write it plainly"));
    }
    match args[1].val.items().split_last_chunk::<N>() {
        Some((indices, values)) if indices.len() >= array.shape.len() => {
            let indices = Arg { val: indices.iter().cloned().collect(), span: args[1].span };
            Ok((b.subarray(&array, &indices)?, values.clone()))
        }
        _ => {
            let mistake = b.error(format!("on {array} this takes {} more arguments", array.shape.len() + N));
            Err(mistake.advise("give the array, then an index for each axis, then any values"))
        }
    }
}

fn one_number(b: &Builder, place: Array) -> Fallible<Array> {
    match place.item.form {
        Form::Scalar => Ok(place),
        _ => {
            Err(b.error(format!("a whole {} is not one atomic access", place.item)).advise("index one of its numbers"))
        }
    }
}

impl Builder {
    /// `place op= value` as one atomic, if it is one: in global memory, where the hardware has the operation.
    pub fn update_atomically(&mut self, place: &Array, op: Operator, value: &Val) -> Fallible<bool> {
        let atomic = match op {
            Operator::Add | Operator::Sub => AtomicOp::Add,
            Operator::And => AtomicOp::And,
            Operator::Or => AtomicOp::Or,
            Operator::Xor => AtomicOp::Xor,
            _ => return Ok(false),
        };
        if place.space != Space::Global || !self.has_atomic(atomic, place.item.dtype) {
            return Ok(false);
        }
        match op {
            Operator::Sub => self.subtract_atomically(place, value)?,
            _ => self.atomically(atomic, place, value, None)?,
        };
        Ok(true)
    }

    fn has_atomic(&self, op: AtomicOp, dtype: DType) -> bool {
        match (op, dtype) {
            (AtomicOp::Add, DType::F16) => true,
            (AtomicOp::Add, DType::BF16) => self.options.capability >= 90,
            (AtomicOp::And | AtomicOp::Or | AtomicOp::Xor, _) if dtype.is_float() => false,
            _ => dtype.bits() >= 32,
        }
    }

    fn subtract_atomically(&mut self, place: &Array, value: &Val) -> Fallible<Val> {
        let parts = self.parts_for(place, value)?;
        let negated = self.prefixed(Prefix::Minus, &Val::from_parts(place.item, parts))?;
        self.atomically(AtomicOp::Add, place, &negated, None)
    }

    /// Each number of a vector is updated by itself.
    fn atomically(&mut self, op: AtomicOp, place: &Array, value: &Val, compare: Option<&Val>) -> Fallible<Val> {
        let dtype = place.item.dtype;
        if !self.has_atomic(op, dtype) {
            let mistake = self.error(format!("the target has no such atomic for {}", place.item));
            return Err(mistake.advise("use an array of 32-bit or 64-bit numbers; bit operations need integers"));
        }
        let values = self.parts_for(place, value)?;
        let compares = compare.map(|compare| self.parts_for(place, compare)).transpose()?;
        let mut olds = Vec::new();
        for (index, value) in values.into_iter().enumerate() {
            let (space, address) = (place.space, self.advanced(place, &Val::of(index as u32))?);
            olds.push(if dtype.is_float() && matches!(op, AtomicOp::Min | AtomicOp::Max) {
                let number = Array { base: address, item: dtype.into(), alignment: dtype.bytes(), ..place.clone() };
                let old = self.expand("_float_extreme", [number.into(), value.into(), Val::of(op == AtomicOp::Max)])?;
                self.tensor(&self.arg(old))?
            } else {
                let compare = compares.as_ref().map(|compares| compares[index]);
                self.emit(Thread::Atomic { op, space, address, value, compare }.into(), dtype)
            });
        }
        Ok(Val::from_parts(place.item, olds))
    }
}
