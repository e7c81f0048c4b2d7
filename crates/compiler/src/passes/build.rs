//! Shorthand for the passes that write new instructions, or copy old ones.

use rustc_hash::{FxHashMap, FxHashSet};
use warploom_ir::{BinaryOp, Block, CompareOp, DType, Function, Inst, Op, Rounding, Span, Tile, Type, Value};

/// Appends instructions that all have one span.
pub struct Build<'a> {
    pub f: &'a mut Function,
    pub out: &'a mut Vec<Inst>,
    pub span: Span,
}

impl Build<'_> {
    pub fn value(&mut self, op: impl Into<Op>, ty: impl Into<Type>) -> Value {
        self.f.append(self.out, op, ty, self.span)
    }

    /// An operation whose result has the type of `like`.
    pub fn like(&mut self, op: impl Into<Op>, like: Value) -> Value {
        let ty = self.f.ty(like).clone();
        self.value(op, ty)
    }

    pub fn int(&mut self, dtype: DType, value: i64) -> Value {
        self.value(Op::Const(dtype.truncate(value as u64)), dtype)
    }

    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        self.like(Op::Binary { op, a, b }, a)
    }

    pub fn compare(&mut self, op: CompareOp, a: Value, b: Value) -> Value {
        let ty = Tile::new(DType::Bool, self.f.shape(a));
        self.value(Op::Compare { op, a, b }, ty)
    }

    pub fn cast(&mut self, x: Value, dtype: DType) -> Value {
        let ty = Tile::new(dtype, self.f.shape(x));
        if self.f.dtype(x) == dtype { x } else { self.value(Op::Cast { x, rounding: Rounding::NearestEven }, ty) }
    }

    pub fn broadcast(&mut self, x: Value, shape: &[u32]) -> Value {
        let ty = Tile::new(self.f.elem(x), shape);
        self.value(Op::Broadcast { x }, ty)
    }

    pub fn reshape(&mut self, x: Value, shape: &[u32]) -> Value {
        let ty = Tile::new(self.f.elem(x), shape);
        self.value(Op::Reshape { x }, ty)
    }

    /// Defines an existing value.
    pub fn define(&mut self, result: Value, op: impl Into<Op>) {
        self.out.push(Inst::new(op, &[result], self.span));
    }
}

/// Moves the marked instructions to the front, with those whose results they need, and says how many that makes.
pub fn lift(insts: &mut Vec<Inst>, mut lifted: Vec<bool>) -> usize {
    let mut needed = FxHashSet::default();
    for (inst, lifted) in insts.iter().zip(&mut lifted).rev() {
        *lifted |= inst.results.iter().any(|result| needed.contains(result));
        needed.extend(inst.op.operands().into_iter().filter(|_| *lifted));
    }
    let mut lifted = lifted.into_iter();
    let (front, back): (Vec<Inst>, Vec<Inst>) = insts.drain(..).partition(|_| lifted.next() == Some(true));
    let count = front.len();
    insts.extend(front.into_iter().chain(back));
    count
}

/// Copies instructions under new names. It maps each old value to the one that takes its place.
#[derive(Default)]
pub struct Renamer(pub FxHashMap<Value, Value>);

impl Renamer {
    pub fn get(&self, value: Value) -> Value {
        self.0.get(&value).copied().unwrap_or(value)
    }

    pub fn copy(&mut self, f: &mut Function, inst: &Inst) -> Inst {
        let mut op = inst.op.clone();
        op.each_operand_mut(|value| *value = self.get(*value));
        let blocks = inst.blocks.iter().map(|block| self.copy_block(f, block)).collect();
        Inst { op, blocks, results: self.fresh(f, &inst.results).into(), span: inst.span }
    }

    pub fn copy_block(&mut self, f: &mut Function, block: &Block) -> Block {
        let args = self.fresh(f, &block.args);
        let insts = block.insts.iter().map(|inst| self.copy(f, inst)).collect();
        Block { args, insts, yields: block.yields.iter().map(|&value| self.get(value)).collect() }
    }

    fn fresh(&mut self, f: &mut Function, values: &[Value]) -> Vec<Value> {
        let fresh: Vec<Value> = values.iter().map(|&value| f.new_value(f.ty(value).clone())).collect();
        self.0.extend(values.iter().copied().zip(fresh.iter().copied()));
        fresh
    }
}
