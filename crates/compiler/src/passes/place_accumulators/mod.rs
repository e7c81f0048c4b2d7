//! Moves dots to Blackwell's tensor cores, and gives their results homes in tensor memory.
//!
//! A result stays in its home while dots accumulate into it, around loops and through branches, and is loaded where
//! something else first needs it. One that is pushed is built in the pipe's slot, so a role of a single warp can
//! multiply while others finish its earlier results. A buffer of zeros is only a flag, which the first dot takes as
//! "overwrite".
//!
//! Only whole warpgroups can load and store tensor memory, and it has 512 columns. So the pass tries its choice, and
//! gives up operands, then slots, then the largest dots, until it works. What it gives up goes to `mma.sync`.

mod columns;
mod homes;
mod lower;
mod scaled;

use rustc_hash::FxHashSet;
use warploom_ir::{Block, Op, Value};

use self::homes::Homes;
pub use self::scaled::forget_codes;
use super::remove_dead_code;
use crate::analysis::fits_tensor_memory;
use crate::error::{Error, Result};
use crate::tensor_memory::{COLUMNS, TensorPlan};
use crate::unit::{Unit, warps_of};

/// What may use tensor memory.
struct Choice {
    /// By their results.
    dots: FxHashSet<Value>,
    /// Whether pushed results do.
    slots: bool,
    /// Whether left operands do, and whether scales get a buffer for each slot.
    operands: bool,
}

pub fn run(unit: &mut Unit) -> Result {
    if !unit.options.target.has_tensor_memory() {
        return Ok(());
    }
    let mut choice = Choice { dots: FxHashSet::default(), slots: true, operands: true };
    unit.f.body.walk(&mut |inst| {
        if let Op::Dot { a, precision, .. } = inst.op
            && fits_tensor_memory(unit, a, inst.results[0], precision)
        {
            choice.dots.insert(inst.results[0]);
        }
    });
    while !choice.dots.is_empty() {
        let original = unit.f.clone();
        lower::run(unit, &choice, &Homes::of(unit, &choice));
        remove_dead_code::run(unit)?;
        let stranded = stranded(unit, &unit.f.body, None, unit.warps);
        let columns = columns::allocate(unit);
        if stranded.is_none() && columns <= COLUMNS {
            break;
        }
        let tried = std::mem::take(&mut unit.tensor);
        unit.f = original;
        match stranded {
            Some(team) => each_dot(&unit.f.body, None, &mut |own, dot| _ = own == team && choice.dots.remove(&dot)),
            None => ask_for_less(unit, &tried, columns, &mut choice)?,
        }
    }
    forget_codes(&mut unit.f.body);
    Ok(())
}

fn ask_for_less(unit: &Unit, tried: &TensorPlan, columns: u32, choice: &mut Choice) -> Result {
    if std::mem::take(&mut choice.operands) {
        return Ok(());
    }
    if std::mem::take(&mut choice.slots) {
        // Shared memory is the smaller of the two, so slots that are too large for it have nowhere to go.
        for pipe in tried.rings.iter().map(|ring| &unit.f.pipes[ring.pipe.0]) {
            let bytes: u64 = pipe.fields.iter().map(|tile| u64::from(tile.bytes()) * u64::from(pipe.stages)).sum();
            if bytes > unit.options.target.shared_bytes().into() {
                let advice = "use fewer stages or smaller tiles";
                Error::check_limit(pipe.span, "columns of tensor memory", columns, COLUMNS, advice)?;
            }
        }
        return Ok(());
    }
    let size = |dot: &Value| unit.f.tile(*dot).numel();
    let largest = choice.dots.iter().map(size).max();
    choice.dots.retain(|dot| Some(size(dot)) != largest);
    Ok(())
}

/// A role, or `None` for the whole block, that loads or stores tensor memory without being whole warpgroups.
fn stranded(unit: &Unit, block: &Block, team: Option<Value>, warps: u32) -> Option<Option<Value>> {
    block.insts.iter().find_map(|inst| {
        let own = (unit.tensor.moved(inst).is_some() && !warps.is_multiple_of(4)).then_some(team);
        let nested = |(index, nested): (usize, &Block)| {
            let team = if matches!(inst.op, Op::Roles(_)) { Some(nested.args[0]) } else { team };
            stranded(unit, nested, team, warps_of(&inst.op, index, warps))
        };
        own.or_else(|| inst.blocks.iter().enumerate().find_map(nested))
    })
}

/// Visits the result of each dot, with its role.
fn each_dot(block: &Block, team: Option<Value>, visit: &mut impl FnMut(Option<Value>, Value)) {
    for inst in &block.insts {
        if matches!(inst.op, Op::Dot { .. }) {
            visit(team, inst.results[0]);
        }
        for nested in &inst.blocks {
            each_dot(nested, if matches!(inst.op, Op::Roles(_)) { Some(nested.args[0]) } else { team }, visit);
        }
    }
}
