//! The form in which the loads get a role of their own.
//!
//! The kernel is written out twice. In the `load` role the chosen loads are pushed, and all that they do not need
//! falls away; in the `math` role they are popped. The load role runs ahead of everything, so a write may come
//! before one of its loads only if it is a store through another argument.
//!
//! Programs are not ordered among themselves. So where they all take equally long, blocks also take over later
//! programs, and one program's loads overlap the epilogue of the one before.

use rustc_hash::FxHashMap;
use warploom_ir::{Block, DType, Inst, LoopKind, Op, PipeId, Special, Value};

use super::boxes::Pusher;
use super::overlap::{Apart, Reason, orders_loads, requirements};
use super::select::is_cheap;
use super::{Slices, install, new_pipe, pop_instead, slice_of};
use crate::analysis::{Definitions, may_write, on_host, pointer_roots, runs_by_itself, use_counts, written_roots};
use crate::error::Result;
use crate::passes::build::Renamer;
use crate::passes::remove_dead_code;
use crate::unit::Unit;

/// Specializes the kernel, or leaves it as it was and says why.
pub fn run(unit: &mut Unit, slices: &Slices) -> Result<std::result::Result<(), Reason>> {
    let comes_first = loads_come_first(slices, &unit.f.body, &mut false);
    let unpassable = |inst: &Inst| orders_loads(inst) && inst.op != Op::WaitForPrerequisites;
    let obstacles = [
        (slices.values().any(|slice| slice.specialize == Some(false)), "`warp_specialize` is False"),
        (!pays(unit, slices), "that pays only with `wgmma` on 8 or 12 warps"),
        (!unit.ambition.roles, "the block has no room for one"),
        (!only_stores(unit), "the kernel has a `while` loop, or uses the result of an effect"),
        (!comes_first && unit.f.body.any(&unpassable), "an atomic or a barrier may come before a load"),
    ];
    if let Some((_, why)) = obstacles.into_iter().find(|(applies, _)| *applies) {
        return Ok(Err(why));
    }
    let (mut math, known_pipes) = (unit.f.body.clone(), unit.f.pipes.len());
    let persistent = is_even(unit, slices);
    let mut renamer = Renamer::default();
    let mut load = renamer.copy_block(&mut unit.f, &math);

    let mut pipes = FxHashMap::default();
    math.walk_mut(&mut |inst| {
        if let Some(slice) = slice_of(slices, inst) {
            let pipe = shared_pipe(unit, inst, slice, known_pipes);
            pipes.insert(renamer.get(inst.blocks[0].args[0]), (slice.loads.clone(), pipe));
            pop_instead(&mut inst.blocks[0], slice, pipe);
        }
    });
    let mut pusher = Pusher::new(unit, &load);
    pusher.learn(&renamer, &Block::default());
    keep_pushes(&mut pusher, &pipes, &mut load);

    let original = std::mem::replace(&mut unit.f.body, load);
    remove_dead_code::run(unit)?;
    let mut load = std::mem::replace(&mut unit.f.body, original);
    match running_ahead(unit, &load, comes_first) {
        Ok(apart) => unit.apart.extend(apart),
        Err(why) => {
            unit.f.pipes.truncate(known_pipes);
            return Ok(Err(why));
        }
    }
    let by_tma = !load.any(&|inst| matches!(inst.op, Op::Load { .. }) && !unit.f.tile(inst.results[0]).is_scalar());
    if persistent {
        [&mut load, &mut math].into_iter().for_each(|role| over_programs(unit, role));
    }
    install(unit, vec![("load", if by_tma { 1 } else { 4 }, load), ("math", unit.options.num_warps, math)]);
    Ok(Ok(()))
}

/// With two warpgroups or more a block is alone on its multiprocessor anyway. With one, more warps would crowd out
/// the other blocks that hide its waits, unless its sums are in tensor memory.
fn pays(unit: &Unit, slices: &Slices) -> bool {
    let (warps, wishes) = (unit.options.num_warps, || slices.values().filter_map(|slice| slice.specialize));
    let alone = matches!(warps, 8 | 12) || (warps == 4 && unit.options.target.has_tensor_memory());
    let by_default =
        alone && unit.options.max_registers.is_none() && unit.f.body.any(&|inst| runs_by_itself(unit, inst, warps));
    unit.options.cluster == 1 && (by_default || wishes().next().is_some())
}

/// Whether the kernel's effects are all ones that the load role can simply leave out.
fn only_stores(unit: &Unit) -> bool {
    let uses = use_counts(&unit.f, &unit.f.body);
    !unit.f.body.any(&|inst| match &inst.op {
        Op::Atomic { .. } => uses[inst.results[0].index()] > 0,
        Op::Store { .. } | Op::DescStore { .. } | Op::Barrier | Op::Assert { .. } | Op::DescLoad { .. } => false,
        Op::WaitForPrerequisites | Op::LaunchDependents | Op::Dot { .. } => false,
        Op::Loop { kind, .. } => !matches!(kind, LoopKind::Range { .. }),
        _ => !is_cheap(inst),
    })
}

/// Whether no write can come before a chosen loop. `written` says whether one can come before the block.
fn loads_come_first(slices: &Slices, block: &Block, written: &mut bool) -> bool {
    // Both roles wait for the kernels that this one depends on.
    let writes = |inst: &Inst| may_write(inst) && inst.op != Op::WaitForPrerequisites;
    block.insts.iter().all(|inst| {
        *written |= writes(inst) || (matches!(inst.op, Op::Loop { .. }) && inst.any(&writes));
        let in_order = slice_of(slices, inst).is_none() || !*written;
        in_order && inst.blocks.iter().all(|nested| loads_come_first(slices, nested, written))
    })
}

/// What the launch must find for the load role to run ahead. If the chosen loops `come_first`, what they push has
/// been popped before any write; but nothing waits for what the role loads for itself.
fn running_ahead(unit: &Unit, load: &Block, come_first: bool) -> std::result::Result<Apart, Reason> {
    if load.any(&|inst| matches!(inst.op, Op::Dot { .. })) {
        return Err("an address or a bound depends on a dot");
    }
    let (definitions, mut pushed, mut readers) = (Definitions::of(load), Vec::new(), Vec::new());
    load.walk(&mut |inst| {
        if let Op::Push { values, .. } = &inst.op {
            let loaded =
                |&value: &Value| if let Some(&Op::Permute { x, .. }) = definitions.get(value) { x } else { value };
            pushed.extend(values.iter().map(loaded));
        }
        readers.extend(matches!(inst.op, Op::Load { .. } | Op::DescLoad { .. }).then_some(inst));
    });
    readers.retain(|reader| !come_first || !pushed.contains(&reader.results[0]));
    let written = written_roots(unit, &pointer_roots(&unit.f, &unit.f.body), &unit.f.body);
    requirements(unit, &pointer_roots(&unit.f, load), readers, &written)
}

/// Whether every program runs the same trips, on a grid that needs only its first axis.
fn is_even(unit: &Unit, slices: &Slices) -> bool {
    let definitions = Definitions::of(&unit.f.body);
    !unit.f.body.any(&|inst| match inst.op {
        Op::Special(Special::ProgramId(axis)) => axis > 0,
        Op::If { .. } => inst.any(&|inner| slice_of(slices, inner).is_some()),
        Op::Loop { kind: LoopKind::Range { start, end, step, .. }, .. } => {
            [start, end, step].iter().any(|&bound| on_host(unit, &definitions, bound).is_none())
        }
        _ => false,
    })
}

/// Loops run one after another, so those that load alike can use one pipe.
fn shared_pipe(unit: &mut Unit, inst: &Inst, slice: &super::Slice, first: usize) -> PipeId {
    let new = new_pipe(unit, inst, slice);
    let pipes = &unit.f.pipes;
    let alike = |&index: &usize| pipes[index].fields == pipes[new.0].fields && pipes[index].stages == slice.stages;
    let found = (first..new.0).find(alike);
    unit.f.pipes.truncate(new.0 + usize::from(found.is_none()));
    found.map_or(new, PipeId)
}

/// Pushes the chosen loads, and drops every other effect.
fn keep_pushes(pusher: &mut Pusher, pipes: &FxHashMap<Value, (Vec<usize>, PipeId)>, block: &mut Block) {
    for mut inst in std::mem::take(&mut block.insts) {
        let chosen = inst.blocks.first().and_then(|body| pipes.get(body.args.first()?));
        if let (Some((positions, pipe)), [body]) = (chosen, &mut inst.blocks[..]) {
            let mut again = Renamer::default();
            let loads =
                positions.iter().map(|&position| again.copy(&mut pusher.unit.f, &body.insts[position])).collect();
            pusher.push(*pipe, loads, &body.args, &mut block.insts, &mut body.insts);
        }
        inst.blocks.iter_mut().for_each(|nested| keep_pushes(pusher, pipes, nested));
        let dropped = matches!(inst.op, Op::Assert { .. } | Op::LaunchDependents)
            || (may_write(&inst) && inst.op != Op::WaitForPrerequisites);
        block.insts.extend((!dropped).then_some(inst));
    }
}

/// Runs the role's code once for each program that the block takes.
fn over_programs(unit: &mut Unit, role: &mut Block) {
    let (program, mut body) = (unit.f.new_value(DType::I32), std::mem::take(role));
    body.walk_mut(&mut |inst| {
        if inst.op == Op::Special(Special::ProgramId(0)) {
            inst.op = Op::Bitcast { x: program };
        }
    });
    body.args = vec![program];
    let each = Op::Loop { kind: LoopKind::Programs, inits: Vec::new() };
    role.insts.push(Inst { blocks: vec![body], ..Inst::new(each, &[], unit.f.span) });
}
