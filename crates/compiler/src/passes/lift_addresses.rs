//! Moves integer arithmetic out of the short branches of thread-level code.
//!
//! `if i < n: out[i] = x[i]` is then little but its accesses, which ptxas predicates rather than jumps over; and
//! neighbouring branches share the parts of their addresses.

use rustc_hash::FxHashSet;
use warploom_ir::thread::Thread;
use warploom_ir::{BinaryOp, Block, Function, Op};

use crate::error::Result;
use crate::unit::Unit;

const SHORT: usize = 24;

pub fn run(unit: &mut Unit) -> Result {
    unit.with_body(|unit, body| visit(&unit.f, body, unit.f.thread_level));
    Ok(())
}

fn visit(f: &Function, block: &mut Block, inside: bool) {
    for mut inst in std::mem::take(&mut block.insts) {
        let is_branch = inside && matches!(inst.op, Op::If { .. });
        let within = inside || matches!(inst.op, Op::Thread(Thread::Region { .. }));
        for side in &mut inst.blocks {
            visit(f, side, within);
            if is_branch && side.insts.len() <= SHORT && side.insts.iter().all(|inner| inner.blocks.is_empty()) {
                let mut kept = FxHashSet::default();
                block.insts.extend(side.insts.extract_if(.., |inner| {
                    let free = !inner.op.operands().iter().any(|operand| kept.contains(operand));
                    let moves = free && is_cheap(&inner.op) && f.dtype(inner.results[0]).is_int();
                    kept.extend(inner.results.iter().copied().filter(|_| !moves));
                    moves
                }));
            }
        }
        block.insts.push(inst);
    }
}

fn is_cheap(op: &Op) -> bool {
    use BinaryOp::{Add, Mul, Shl, Sub};
    matches!(op, Op::Const(_) | Op::AddPtr { .. } | Op::Cast { .. } | Op::Binary { op: Add | Sub | Mul | Shl, .. })
}
