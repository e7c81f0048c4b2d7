//! Which popped tiles can stay in their slots.

use rustc_hash::{FxHashMap, FxHashSet};
use warploom_ir::{Block, Function, Inst, LoopKind, Op, PipeId, Value};

/// The popped tiles that may still be in use when their pipe's ring comes round to their slot again. The producer
/// would wait for that slot for ever, so these must be copied out.
pub fn overtaken_tiles(f: &Function, body: &Block) -> FxHashSet<Value> {
    let mut overtaken = FxHashSet::default();
    scan(f, body, Vec::new(), &mut overtaken);
    body.walk(&mut |inst| {
        for block in &inst.blocks {
            let items = match &inst.op {
                Op::Loop { kind: LoopKind::Pipe(pipe), inits } => {
                    block.args[..block.args.len() - inits.len()].iter().map(|&item| (item, *pipe)).collect()
                }
                _ => Vec::new(),
            };
            scan(f, block, items, &mut overtaken);
        }
    });
    overtaken
}

/// Follows the tiles that one block pops, starting with the `items` that it takes.
fn scan(f: &Function, block: &Block, items: Vec<(Value, PipeId)>, overtaken: &mut FxHashSet<Value>) {
    // For each tile or view of one: the popped tile, its pipe, and that pipe's count of pops at the time.
    let mut held: FxHashMap<Value, (Value, PipeId, u64)> =
        items.into_iter().map(|(item, pipe)| (item, (item, pipe, 0))).collect();
    let mut counts = vec![0; f.pipes.len()];
    for inst in &block.insts {
        count_pops(inst, 1, &mut counts);
        if !held.is_empty() {
            inst.each_use(&mut |value| {
                let late = |&&(_, pipe, then): &&(Value, PipeId, u64)| {
                    counts[pipe.0] - then >= u64::from(f.pipes[pipe.0].stages)
                };
                overtaken.extend(held.get(&value).filter(late).map(|(tile, ..)| *tile));
            });
        }
        match inst.op {
            Op::Pop { pipe } => held.extend(inst.results.iter().map(|&tile| (tile, (tile, pipe, counts[pipe.0])))),
            Op::Reshape { x } | Op::Permute { x, .. } | Op::Part { x, .. } => {
                held.extend(held.get(&x).copied().map(|origin| (inst.results[0], origin)));
            }
            _ => {}
        }
    }
}

/// Adds the most pops that an instruction may make, each with this weight. One in a loop counts as more than any ring.
fn count_pops(inst: &Inst, weight: u64, counts: &mut [u64]) {
    let weight = if matches!(inst.op, Op::Loop { .. }) { u64::from(u32::MAX) } else { weight };
    if let Op::Pop { pipe } | Op::Loop { kind: LoopKind::Pipe(pipe), .. } = inst.op {
        counts[pipe.0] += weight;
    }
    inst.blocks.iter().flat_map(|block| &block.insts).for_each(|nested| count_pops(nested, weight, counts));
}
