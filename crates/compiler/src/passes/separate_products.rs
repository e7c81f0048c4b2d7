//! Keeps a product behind the sums that free the registers for it.
//!
//! In `p += dot(a, b) * s; q += dot(a, c) * t` both products can use the same registers. But ptxas starts the second
//! while it still adds up the first, and spills if it has no room for both.

use rustc_hash::FxHashSet;
use warploom_ir::{BinaryOp, Block, Inst, Machine, Op, Value};

use crate::analysis::use_counts;
use crate::error::Result;
use crate::unit::Unit;

pub fn run(unit: &mut Unit) -> Result {
    unit.with_body(|unit, body| visit(body, &use_counts(&unit.f, body)));
    Ok(())
}

fn visit(block: &mut Block, uses: &[u32]) {
    let (mut products, mut summed) = (FxHashSet::<Value>::default(), false);
    for mut inst in std::mem::take(&mut block.insts) {
        inst.blocks.iter_mut().for_each(|nested| visit(nested, uses));
        match inst.op {
            Op::Machine(Machine::Wgmma { acc: None, .. }) => {
                block
                    .insts
                    .extend(std::mem::take(&mut summed).then(|| Inst::new(Machine::ScheduleFence, &[], inst.span)));
                products.extend(inst.results.iter().filter(|result| uses[result.index()] == 1));
            }
            // Nothing moves across the loop that waits for a slot.
            Op::Machine(Machine::Receive { .. }) => summed = false,
            Op::Fma { a, b, c } => {
                let carried = block.args.contains(&c) && block.yields.contains(&inst.results[0]);
                summed |= carried && (products.contains(&a) || products.contains(&b));
            }
            Op::Binary { op: BinaryOp::AddExact, a, b } => {
                let carried = [a, b].iter().any(|sum| block.args.contains(sum));
                summed |= carried && (products.contains(&a) || products.contains(&b));
            }
            _ => {}
        }
        block.insts.push(inst);
    }
}
