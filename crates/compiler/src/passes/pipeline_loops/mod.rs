//! Lets a plain loop load the tiles of later trips while it computes on this one.
//!
//! The loop gets a pipe, and the loads that feed its dots become pushes, which TMA or `cp.async` builds in their
//! slots. There are two forms. `specialize` gives the loads a role of their own, which pays where one block has the
//! multiprocessor to itself. `prefetch` has the block feed itself, which works in any loop. Either way a trip that does
//! not exist is never loaded, and no load passes anything that may write what it reads, or order it.
//!
//! A kernel that has roles already is scheduled by its author, and left alone.

mod boxes;
mod overlap;
mod prefetch;
mod select;
mod specialize;

use rustc_hash::FxHashMap;
use warploom_ir::{Block, DType, Inst, Op, Pipe, PipeId, Role, Value};

use self::select::Slice;
use crate::analysis::Strides;
use crate::error::Result;
use crate::unit::{Ambition, Unit};

pub fn run(unit: &mut Unit) -> Result {
    if !unit.f.body.any(&is_candidate) || unit.f.body.any(&|inst| matches!(inst.op, Op::Roles(_))) {
        return Ok(());
    }
    unit.strides = Strides::of(&unit.f, &unit.f.body);
    let (slices, refused) = select::slices(unit);
    unit.remarks.extend(refused.into_iter().map(|(span, why)| (span, format!("does not load ahead: {why}"))));
    if slices.is_empty() {
        return Ok(());
    }
    let outcome = specialize::run(unit, &slices)?;
    if outcome.is_err() {
        prefetch::run(unit, &slices);
    }
    for slice in slices.values() {
        let how = outcome
            .map_or_else(|why| format!(", without a role for its loads: {why}"), |()| " in a role of its own".into());
        unit.remarks.push((slice.span, format!("loads ahead through {} stages{how}", slice.stages)));
        unit.apart.extend(&slice.apart);
    }
    let stages = slices.values().map(|slice| slice.stages).max().unwrap_or(0);
    unit.achieved = Some(Ambition { roles: outcome.is_ok(), stages, ..unit.ambition });
    super::simplify::run(unit)?;
    super::remove_dead_code::run(unit)
}

fn is_candidate(inst: &Inst) -> bool {
    matches!(inst.op, Op::Loop { .. }) && inst.any(&|inst| matches!(inst.op, Op::Dot { .. } | Op::DescLoad { .. }))
}

/// The chosen part of each loop, by the loop's index.
type Slices = FxHashMap<Value, Slice>;

fn slice_of<'a>(slices: &'a Slices, inst: &Inst) -> Option<&'a Slice> {
    slices.get(inst.blocks.first().filter(|_| matches!(inst.op, Op::Loop { .. }))?.args.first()?)
}

/// Declares a pipe for a loop's loads.
fn new_pipe(unit: &mut Unit, inst: &Inst, slice: &Slice) -> PipeId {
    let fields = slice.loaded(&inst.blocks[0]).iter().map(|&value| unit.f.tile(value).clone()).collect();
    unit.f.pipes.push(Pipe { name: "prefetch".to_owned(), stages: slice.stages, fields, span: inst.span });
    PipeId(unit.f.pipes.len() - 1)
}

/// Replaces the chosen loads of a loop's body by a pop at its start.
fn pop_instead(body: &mut Block, slice: &Slice, pipe: PipeId) {
    let (loaded, span) = (slice.loaded(body), body.insts[slice.loads[0]].span);
    body.insts.retain(|inst| !inst.results.iter().any(|result| loaded.contains(result)));
    body.insts.insert(0, Inst::new(Op::Pop { pipe }, &loaded, span));
}

/// Makes these blocks the kernel's roles.
fn install(unit: &mut Unit, roles: Vec<(&str, u32, Block)>) {
    let span = unit.f.span;
    let (mut headers, mut blocks) = (Vec::new(), Vec::new());
    for (name, warps, block) in roles {
        headers.push(Role { name: name.to_owned(), warps, copies: 1, span });
        blocks.push(Block { args: vec![unit.f.new_value(DType::I32)], ..block });
    }
    unit.f.body =
        Block { insts: vec![Inst { blocks, ..Inst::new(Op::Roles(headers), &[], span) }], ..Block::default() };
}
