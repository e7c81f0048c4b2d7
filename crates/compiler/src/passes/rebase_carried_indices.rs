//! Carries one scalar offset around a loop instead of a tile of pointers or indices.
//!
//! `ptrs += step` in a loop makes `ptrs` data, with a layout and a register for each element. Rewritten as
//! `first + offset`, it stays index arithmetic. Pointer offsets are summed in 64 bits, and integers in their own type,
//! so each wraps exactly where it did.

use warploom_ir::{BinaryOp, Block, DType, Function, Inst, Op, Value};

use super::build::Build;
use crate::analysis::Definitions;
use crate::error::Result;
use crate::unit::Unit;

pub fn run(unit: &mut Unit) -> Result {
    unit.with_body(|unit, body| {
        let mut rebaser = Rebaser { definitions: Definitions::of(body), f: &mut unit.f };
        rebaser.block(body);
    });
    Ok(())
}

struct Rebaser<'a> {
    f: &'a mut Function,
    definitions: Definitions,
}

impl Rebaser<'_> {
    fn block(&mut self, block: &mut Block) {
        for mut inst in std::mem::take(&mut block.insts) {
            // Inner loops go first, so that what they advance looks like any other step to the outer one.
            inst.blocks.iter_mut().for_each(|nested| self.block(nested));
            let mut after = Vec::new();
            if matches!(inst.op, Op::Loop { .. }) {
                for index in 0..inst.results.len() {
                    self.rebase(&mut inst, index, &mut block.insts, &mut after);
                }
            }
            after.iter().for_each(|new: &Inst| self.definitions.insert(new.results[0], &new.op));
            block.insts.push(inst);
            block.insts.append(&mut after);
        }
    }

    fn rebase(&mut self, inst: &mut Inst, index: usize, before: &mut Vec<Inst>, after: &mut Vec<Inst>) {
        let (Op::Loop { inits, .. }, [body]) = (&mut inst.op, &mut inst.blocks[..]) else { return };
        let position = body.args.len() - inits.len() + index;
        let (first, tile, result) = (inits[index], body.args[position], inst.results[index]);
        if self.f.tile(tile).is_scalar() || self.f.dtype(tile).is_float() {
            return;
        }
        let Some(steps) = self.steps(tile, body.yields[index]) else { return };
        let dtype = if self.f.elem(tile).pointee().is_some() { DType::I64 } else { self.f.dtype(tile) };
        let (offset, total) = (self.f.new_value(dtype), self.f.new_value(dtype));
        (body.args[position], inst.results[index]) = (offset, total);
        inits[index] = Build { f: self.f, out: before, span: inst.span }.int(dtype, 0);

        let mut build = Build { f: self.f, out: &mut body.insts, span: inst.span };
        body.yields[index] = steps.into_iter().fold(offset, |sum, (op, uniform)| {
            let step = match self.definitions.get(uniform) {
                Some(Op::Broadcast { x }) => *x,
                constant => build.value(constant.cloned().expect("a step is defined"), build.f.dtype(uniform)),
            };
            let step = build.cast(step, dtype);
            build.binary(op, sum, step)
        });
        let mut entry = Vec::new();
        for (out, value, offset) in [(&mut entry, tile, offset), (after, result, total)] {
            let mut build = Build { f: self.f, out, span: inst.span };
            let shape = build.f.tile(first).shape.clone();
            let offset = build.broadcast(offset, &shape);
            match build.f.elem(first).pointee() {
                Some(_) => build.define(value, Op::AddPtr { ptr: first, offset }),
                None => build.define(value, Op::Binary { op: BinaryOp::Add, a: first, b: offset }),
            }
        }
        body.insts.splice(0..0, entry);
    }

    /// The uniform tiles that are added to `tile`, or subtracted, to make `next`, if that is all that happens.
    fn steps(&self, tile: Value, mut next: Value) -> Option<Vec<(BinaryOp, Value)>> {
        let uniform = |value: Value| match self.definitions.get(value) {
            Some(Op::Broadcast { x }) => self.f.tile(*x).is_scalar(),
            other => matches!(other, Some(Op::Const(_))),
        };
        let mut steps = Vec::new();
        while next != tile {
            let (op, rest, step) = match *self.definitions.get(next)? {
                Op::AddPtr { ptr, offset } => (BinaryOp::Add, ptr, offset),
                Op::Binary { op: BinaryOp::Add, a, b } if uniform(a) => (BinaryOp::Add, b, a),
                Op::Binary { op: op @ (BinaryOp::Add | BinaryOp::Sub), a, b } => (op, a, b),
                _ => return None,
            };
            steps.push(uniform(step).then_some((op, step))?);
            next = rest;
        }
        Some(steps)
    }
}
