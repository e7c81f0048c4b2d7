//! Adds the tensor cores to those that a slot waits for, so that no thread has to wait for them on its behalf.

use rustc_hash::FxHashSet;
use warploom_ir::tensor::{Listener, Tensor};
use warploom_ir::{Block, Inst, Machine, Op, PipeId, Value};

use crate::analysis::Definitions;
use crate::unit::Unit;

pub fn commit(unit: &mut Unit, definitions: &Definitions, body: &mut Block) {
    for ring in unit.tensor.rings.iter().filter(|ring| ring.pushed) {
        unit.pipes[ring.pipe.0].committed = true;
    }
    body.walk_mut(&mut |inst| {
        if matches!(inst.op, Op::Roles(_)) {
            inst.blocks.iter_mut().for_each(|block| role(unit, definitions, block));
        }
    });
}

fn role(unit: &mut Unit, definitions: &Definitions, block: &mut Block) {
    let pipe_of = |view: Value| match *definitions.get(definitions.buffer(view))? {
        Op::Machine(Machine::Field { pipe, .. }) => Some(pipe),
        Op::Machine(Machine::Tensor(Tensor::Slot { ring, .. })) => Some(unit.tensor.rings[ring].pipe),
        _ => None,
    };
    let (mut by_cores, mut by_threads) = (FxHashSet::default(), FxHashSet::default());
    block.walk(&mut |inst| {
        let users = match (&inst.op, Tensor::of(&inst.op)) {
            (Op::Machine(Machine::View { .. }), _) => return,
            (_, Some(Tensor::Mma { .. } | Tensor::Copy { .. })) => &mut by_cores,
            _ => &mut by_threads,
        };
        users.extend(inst.op.operands().into_iter().filter_map(pipe_of));
    });
    let (id, plan) = (block.args[0], &unit.roles[&block.args[0]]);
    by_cores.retain(|pipe| unit.pipes[pipe.0].consumers.contains(&id));
    for &pipe in &by_cores {
        // A lone warp that reads nothing itself lets the commit stand for its arrival.
        let own = &mut unit.pipes[pipe.0];
        if plan.warps > 1 || own.directed || by_threads.contains(&pipe) {
            by_threads.insert(pipe);
            own.commits += if own.directed { 1 } else { plan.copies };
        }
    }
    insert(unit, block, &by_cores, &by_threads);
}

fn insert(unit: &Unit, block: &mut Block, by_cores: &FxHashSet<PipeId>, by_threads: &FxHashSet<PipeId>) {
    for mut inst in std::mem::take(&mut block.insts) {
        inst.blocks.iter_mut().for_each(|nested| insert(unit, nested, by_cores, by_threads));
        let (listener, arrives) = match inst.op {
            Op::Machine(Machine::Publish { pipe, slot }) if unit.pipes[pipe.0].committed => {
                (Some(Listener::Full { pipe, slot }), true)
            }
            Op::Machine(Machine::Release { pipe, slot, .. }) if by_cores.contains(&pipe) => {
                (Some(Listener::Empty { pipe, slot }), by_threads.contains(&pipe))
            }
            _ => (None, true),
        };
        block.insts.extend(listener.map(|listener| Inst::new(Tensor::Commit(listener), &[], inst.span)));
        block.insts.extend(arrives.then_some(inst));
    }
}
