//! Folds a sum into the product that feeds it: `acc + dot(a, b)` accumulates, and `a * b + c` rounds once.
//!
//! The emitter gives every other float operation an explicit rounding, which stops ptxas from fusing more. So the
//! simulator and the GPU round alike. A product with another use is left alone: `x * s - max(x * s)` must reach zero.

use rustc_hash::FxHashMap;
use warploom_ir::{BinaryOp, Block, DType, Function, Inst, Op, UnaryOp, Value};

use super::build::Build;
use crate::analysis::{Definitions, use_counts};
use crate::error::Result;
use crate::unit::Unit;

pub fn run(unit: &mut Unit) -> Result {
    unit.with_body(|unit, body| {
        let (uses, definitions) = (use_counts(&unit.f, body), Definitions::of(body));
        Fuser { f: &mut unit.f, uses, definitions, floats: unit.options.fuse_multiply_add }.block(body);
    });
    Ok(())
}

struct Fuser<'a> {
    f: &'a mut Function,
    uses: Vec<u32>,
    definitions: Definitions,
    floats: bool,
}

impl Fuser<'_> {
    fn block(&mut self, block: &mut Block) {
        // The products in this block that have one use.
        let mut products: FxHashMap<Value, Op> = FxHashMap::default();
        let mut out = Vec::with_capacity(block.insts.len());
        for mut inst in std::mem::take(&mut block.insts) {
            inst.blocks.iter_mut().for_each(|nested| self.block(nested));
            match inst.op {
                Op::Binary { op: BinaryOp::Mul, .. } | Op::Dot { .. } if self.uses[inst.results[0].index()] == 1 => {
                    products.insert(inst.results[0], inst.op.clone());
                }
                Op::Binary { op: op @ (BinaryOp::Add | BinaryOp::Sub), a, b } => {
                    let subtract = op == BinaryOp::Sub;
                    let mut build = Build { f: self.f, out: &mut out, span: inst.span };
                    let dot = |product: Value, acc: Value| match products.get(&product) {
                        // Hardware sums fp8 products with fewer bits, so adding outside the dot is more exact.
                        Some(&Op::Dot { a, b, acc: zero, precision })
                            if self.definitions.constant(zero) == Some(0)
                                && !subtract
                                && !build.f.dtype(a).is_fp8() =>
                        {
                            Some(Op::Dot { a, b, acc, precision })
                        }
                        _ => None,
                    };
                    let factors = |product: Value| match products.get(&product) {
                        Some(&Op::Binary { a, b, .. }) if self.floats && build.f.dtype(a).is_float() => Some((a, b)),
                        _ => None,
                    };
                    let (fused_dot, left, right) = (dot(b, a).or_else(|| dot(a, b)), factors(a), factors(b));
                    let mut signed =
                        |x: Value| if subtract { build.like(Op::Unary { op: UnaryOp::Neg, x }, x) } else { x };
                    inst.op = match (fused_dot, left, right) {
                        (Some(dot), ..) => dot,
                        (_, Some((x, y)), _) => Op::Fma { a: x, b: y, c: signed(b) },
                        (_, _, Some((x, y))) => Op::Fma { a: signed(x), b: y, c: a },
                        _ => inst.op,
                    };
                }
                _ => {}
            }
            self.widen_accumulator(inst, &mut out);
        }
        block.insts = out;
    }

    /// Appends the instruction. A dot that asks for fp16 sums in fp32, at the same speed, and rounds once.
    fn widen_accumulator(&mut self, inst: Inst, out: &mut Vec<Inst>) {
        match inst.op {
            Op::Dot { a, b, acc, precision } if self.f.dtype(acc) == DType::F16 => {
                let mut build = Build { f: self.f, out, span: inst.span };
                let acc = build.cast(acc, DType::F32);
                let x = build.like(Op::Dot { a, b, acc, precision }, acc);
                build.define(inst.results[0], Op::Cast { x, rounding: Default::default() });
            }
            _ => out.push(inst),
        }
    }
}
