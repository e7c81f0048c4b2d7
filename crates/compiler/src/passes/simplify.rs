//! Folds constants, applies identities and merges equal expressions, in one walk.
//!
//! It also moves arithmetic on broadcast scalars before the broadcast, so that later passes find a uniform tile as a
//! `Const` or a `Broadcast` of a scalar. Float arithmetic is never changed.

use rustc_hash::FxHashMap;
use warploom_ir::{BinaryOp, Block, DType, Function, Inst, Op, Rounding, Span, Tile, Type, UnaryOp, Value};

use crate::analysis::Definitions;
use crate::error::Result;
use crate::fold;
use crate::unit::Unit;

pub fn run(unit: &mut Unit) -> Result {
    unit.with_body(|unit, body| {
        let mut simplifier = Simplifier {
            f: &mut unit.f,
            replaced: FxHashMap::default(),
            definitions: Definitions::default(),
            known: Vec::new(),
        };
        simplifier.block(body);
    });
    Ok(())
}

struct Simplifier<'a> {
    f: &'a mut Function,
    replaced: FxHashMap<Value, Value>,
    definitions: Definitions,
    /// The expressions in scope, for each enclosing block. A role's are apart: see `lookup`.
    known: Vec<FxHashMap<(Op, Type), Value>>,
}

enum Rewrite {
    Value(Value),
    Op(Op),
}

impl Simplifier<'_> {
    fn block(&mut self, block: &mut Block) {
        self.known.push(FxHashMap::default());
        let mut out = Vec::with_capacity(block.insts.len());
        self.insts(std::mem::take(&mut block.insts), &mut out);
        block.insts = out;
        block.yields.iter_mut().for_each(|value| *value = self.current(*value));
        self.known.pop();
    }

    fn current(&self, value: Value) -> Value {
        self.replaced.get(&value).copied().unwrap_or(value)
    }

    fn insts(&mut self, insts: Vec<Inst>, out: &mut Vec<Inst>) {
        for mut inst in insts {
            inst.op.each_operand_mut(|value| *value = self.current(*value));
            if let Op::If { cond } = inst.op
                && let Some(bit) = self.definitions.constant(cond)
            {
                let taken = inst.blocks.swap_remove(usize::from(bit == 0));
                self.insts(taken.insts, out);
                for (result, value) in inst.results.iter().zip(taken.yields) {
                    self.replaced.insert(*result, self.current(value));
                }
            } else if let ([result], [], true) = (&inst.results[..], &inst.blocks[..], is_expression(&inst.op)) {
                let value = self.expression(inst.op, *result, inst.span, out);
                if value != *result {
                    self.replaced.insert(*result, value);
                }
            } else {
                self.drop_true_mask(&mut inst.op);
                if matches!(inst.op, Op::Roles(_)) {
                    // A tile that a role took from outside would have to reach it through shared memory.
                    let outer = std::mem::take(&mut self.known);
                    inst.blocks.iter_mut().for_each(|block| self.block(block));
                    self.known = outer;
                } else {
                    inst.blocks.iter_mut().for_each(|block| self.block(block));
                }
                out.push(inst);
            }
        }
    }

    fn drop_true_mask(&self, op: &mut Op) {
        let always = |mask: &Option<Value>| mask.is_some_and(|mask| self.definitions.constant(mask) == Some(1));
        match op {
            Op::Load { mask, other, .. } if always(mask) => (*mask, *other) = (None, None),
            Op::Store { mask, .. } | Op::Atomic { mask, .. } if always(mask) => *mask = None,
            _ => {}
        }
    }

    /// The value of `op`: one that exists, or else `result`, newly defined.
    fn expression(&mut self, mut op: Op, result: Value, span: Span, out: &mut Vec<Inst>) -> Value {
        while let Some(rewrite) = self.rewrite(&op, result) {
            match rewrite {
                Rewrite::Value(value) => return value,
                Rewrite::Op(simpler) => op = simpler,
            }
        }
        if op.is_elementwise() && !self.f.tile(result).is_scalar() && op.operands().iter().all(|&x| self.is_uniform(x))
        {
            op.each_operand_mut(|operand| *operand = self.scalar_of(*operand, span, out));
            if let Op::Hint { amounts, .. } = &mut op {
                *amounts = vec![amounts.iter().copied().min().unwrap_or(1)];
            }
            let scalar = self.f.new_value(Tile::scalar(self.f.elem(result)));
            let x = self.expression(op, scalar, span, out);
            return self.expression(Op::Broadcast { x }, result, span, out);
        }
        let key = (op, self.f.ty(result).clone());
        if let Some(value) = self.known.iter().rev().find_map(|known| known.get(&key)) {
            return *value;
        }
        self.definitions.insert(result, &key.0);
        out.push(Inst::new(key.0.clone(), &[result], span));
        self.known.last_mut().expect("a block is open").insert(key, result);
        result
    }

    fn is_uniform(&self, value: Value) -> bool {
        match self.definitions.get(value) {
            Some(Op::Broadcast { x }) => self.f.tile(*x).is_scalar(),
            other => matches!(other, Some(Op::Const(_))),
        }
    }

    fn scalar_of(&mut self, uniform: Value, span: Span, out: &mut Vec<Inst>) -> Value {
        match self.definitions.get(uniform).cloned() {
            Some(Op::Broadcast { x }) => x,
            constant => {
                let scalar = self.f.new_value(Tile::scalar(self.f.elem(uniform)));
                self.expression(constant.expect("a uniform tile has a definition"), scalar, span, out)
            }
        }
    }

    fn rewrite(&self, op: &Op, result: Value) -> Option<Rewrite> {
        let f = &*self.f;
        let constant = |value: &Value| self.definitions.constant(*value);
        let dtype = f.dtype(result);
        let folded = |bits: u64| Some(Rewrite::Op(Op::Const(bits)));
        match op {
            Op::Binary { op, a, b } if dtype.is_int() => self.integer(*op, dtype, *a, *b),
            Op::Compare { op, a, b } if f.dtype(*a).is_int() => {
                folded(fold::compare(*op, f.dtype(*a), constant(a)?, constant(b)?).into())
            }
            Op::Unary { op: UnaryOp::Not, x } => folded(dtype.truncate(!constant(x)?)),
            Op::Select { a, b, .. } if a == b => Some(Rewrite::Value(*a)),
            Op::Select { cond, a, b } => Some(Rewrite::Value(if constant(cond)? == 1 { *a } else { *b })),
            Op::Cast { x, .. } | Op::Bitcast { x } if f.ty(*x) == f.ty(result) => Some(Rewrite::Value(*x)),
            Op::Cast { x, .. } if f.dtype(*x).is_int() && dtype.is_int() => {
                folded(fold::cast(f.dtype(*x), dtype, constant(x)?))
            }
            Op::Cast { x, .. } if constant(x) == Some(0) => folded(0),
            Op::Cast { x, rounding: Rounding::NearestEven } => {
                folded(fold::cast_to_float(f.dtype(*x), dtype, constant(x)?)?)
            }
            Op::Bitcast { x } => folded(constant(x)?),
            Op::AddPtr { ptr, offset } if constant(offset) == Some(0) => Some(Rewrite::Value(*ptr)),
            Op::Permute { x, order } if order.is_sorted() => Some(Rewrite::Value(*x)),
            Op::Broadcast { x } | Op::Reshape { x } | Op::Part { x, .. } if f.ty(*x) == f.ty(result) => {
                Some(Rewrite::Value(*x))
            }
            Op::Reshape { x } if f.tile(*x).is_scalar() => Some(Rewrite::Op(Op::Broadcast { x: *x })),
            Op::Broadcast { x } | Op::Reshape { x } | Op::Permute { x, .. } | Op::Part { x, .. } => {
                Some(Rewrite::Op(match (op, self.definitions.get(*x)?) {
                    (_, Op::Const(bits)) => Op::Const(*bits),
                    (_, Op::Broadcast { x }) if f.tile(*x).is_scalar() => Op::Broadcast { x: *x },
                    (Op::Broadcast { .. }, Op::Broadcast { x }) => Op::Broadcast { x: *x },
                    (Op::Reshape { .. }, Op::Reshape { x }) => Op::Reshape { x: *x },
                    (Op::Permute { order: second, .. }, Op::Permute { x, order: first }) => {
                        Op::Permute { x: *x, order: second.iter().map(|&axis| first[axis]).collect() }
                    }
                    _ => return None,
                }))
            }
            _ => None,
        }
    }

    fn integer(&self, op: BinaryOp, dtype: DType, a: Value, b: Value) -> Option<Rewrite> {
        use BinaryOp::*;
        let ones = dtype.truncate(u64::MAX);
        Some(match (op, self.definitions.constant(a), self.definitions.constant(b)) {
            (_, Some(a), Some(b)) => Rewrite::Op(Op::Const(fold::binary(op, dtype, a, b)?)),
            (Add | Mul | And | Or | Xor, Some(_), None) => Rewrite::Op(Op::Binary { op, a: b, b: a }),
            (Add | Sub | Or | Xor | Shl | Shr, _, Some(0)) | (Mul | Div, _, Some(1)) => Rewrite::Value(a),
            (Mul | And, _, Some(0)) | (Rem, _, Some(1)) => Rewrite::Op(Op::Const(0)),
            (And, _, Some(bits)) if bits == ones => Rewrite::Value(a),
            (Or, _, Some(bits)) if bits == ones => Rewrite::Value(b),
            (And | Or | Min | Max, ..) if a == b => Rewrite::Value(a),
            _ => return None,
        })
    }
}

/// Dots stay where they are written, since their order is the user's schedule.
fn is_expression(op: &Op) -> bool {
    op.is_pure() && !matches!(op, Op::Dot { .. })
}
