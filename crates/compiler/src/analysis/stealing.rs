//! Whether blocks can take over programs by cancelling clusters that have not started.
//!
//! Each cancelled cluster is handed out once, from anywhere in the grid and in no promised order. Where a kernel could
//! tell that from striding along axis 0, it strides.

use warploom_ir::{Block, Function, Inst, LoopKind, Machine, Op, Special, Value};

/// A loop over `wl.programs()`: the role that runs it, if not the whole block, and its item.
pub struct ProgramLoop {
    pub role: Option<Value>,
    pub item: Value,
}

/// All the function's loops over programs, or none if they cannot steal.
pub fn stealing_loops(f: &Function) -> Vec<ProgramLoop> {
    let mut teams = vec![(None, &f.body)];
    let group = f.body.insts.iter().find(|inst| matches!(inst.op, Op::Roles(_)) && inst.any(&is_over_programs));
    if let Some(group) = group {
        teams = group.blocks.iter().map(|role| (Some(role.args[0]), role)).collect();
    }
    let position = |block: &Block| block.insts.iter().position(is_over_programs);
    let loops: Vec<_> = teams.into_iter().filter_map(|(role, block)| Some((role, block, position(block)?))).collect();
    let inside = |test: fn(&Inst) -> bool| -> usize {
        loops.iter().map(|&(_, block, at)| count(&block.insts[at].blocks[0], test)).sum()
    };
    // Every warp that loops must hear of every program, so a team loops once and unconditionally.
    let each_runs_once = count(&f.body, is_over_programs) == loops.len();
    // Those that loop stay within a few programs of each other, so none may wait for another before it starts.
    let start_together =
        loops.len() == 1 || loops.iter().all(|&(_, block, at)| !block.insts[..at].iter().any(|inst| inst.any(&pops)));
    let knows_its_place = count(&f.body, reads_other_axis) == inside(reads_other_axis);
    if !(each_runs_once && start_together && knows_its_place) || f.body.any(&may_await_program) {
        return Vec::new();
    }
    loops.into_iter().map(|(role, block, at)| ProgramLoop { role, item: block.insts[at].blocks[0].args[0] }).collect()
}

fn count(block: &Block, test: fn(&Inst) -> bool) -> usize {
    let mut count = 0;
    block.walk(&mut |inst| count += usize::from(test(inst)));
    count
}

fn is_over_programs(inst: &Inst) -> bool {
    matches!(inst.op, Op::Loop { kind: LoopKind::Programs, .. })
}

fn pops(inst: &Inst) -> bool {
    matches!(inst.op, Op::Machine(Machine::Receive { .. } | Machine::Poll { .. }))
}

fn reads_other_axis(inst: &Inst) -> bool {
    matches!(inst.op, Op::Special(Special::ProgramId(1 | 2)))
}

fn may_await_program(inst: &Inst) -> bool {
    let polls = |inner: &Inst| match inner.op {
        Op::Load { hints, .. } => hints.volatile,
        Op::Atomic { .. } | Op::InlineAsm { .. } => !inner.op.is_pure(),
        _ => false,
    };
    // A loop over a pipe has become a `while` too, but ends with the pipe.
    let ends_with_pipe =
        || inst.blocks[0].insts.iter().any(|inner| matches!(inner.op, Op::Machine(Machine::Poll { .. })));
    match inst.op {
        Op::Wait { .. } => true,
        Op::Loop { kind: LoopKind::While, .. } => !ends_with_pipe() && inst.any(&polls),
        _ => false,
    }
}
