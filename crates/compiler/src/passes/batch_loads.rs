//! Starts neighbouring loads from global memory together, before anything waits for the first of them.
//!
//! To save registers ptxas sinks each load towards its first use, so a long stretch of arithmetic pays the latency of
//! memory several times over. This pass lifts the loads that only element-wise work separates, as many as the thread
//! has registers for, and puts a fence behind them that ptxas moves nothing across.
//!
//! Behind a fence ptxas spends registers freely, up to twice what the tiles take. Where that would leave a block alone
//! on its multiprocessor, with nothing to run while it waits, there is no fence, unless it would be alone anyway or
//! has a limit on its registers that prevents it.

use rustc_hash::FxHashSet;
use warploom_ir::{Block, Inst, Machine, Op, Value};

use super::build::lift;
use crate::error::Result;
use crate::unit::{Unit, is_control};

/// The registers that a batch may fill. More bytes in flight than this gain nothing.
const MOST: u32 = 64;
/// One 16-byte load has nothing to be batched with.
const FEWEST: u32 = 5;
/// What a thread needs beside its tiles.
const OVERHEAD: u32 = 32;

pub fn run(unit: &mut Unit) -> Result {
    // Accumulators leave no registers to spare, and a product's operands come through pipes.
    let multiplies =
        |inst: &Inst| matches!(inst.op, Op::Dot { .. } | Op::Machine(Machine::Wgmma { .. } | Machine::Tensor(_)));
    if !unit.f.thread_level && !unit.f.body.any(&multiplies) {
        let most_held = unit.with_body(|unit, body| visit(unit, body, FxHashSet::default()));
        let of_two = file_share(unit) / 2;
        let most_spent = (2 * most_held + OVERHEAD).min(unit.options.max_registers.unwrap_or(u32::MAX));
        if most_held + OVERHEAD <= of_two && most_spent > of_two {
            remove_fences(&mut unit.f.body);
        }
    }
    Ok(())
}

fn remove_fences(block: &mut Block) {
    block.insts.retain(|inst| inst.op != Machine::ScheduleFence.into());
    block.insts.iter_mut().flat_map(|inst| &mut inst.blocks).for_each(remove_fences);
}

/// The registers of each thread of a block that has a multiprocessor to itself.
fn file_share(unit: &Unit) -> u32 {
    2048 / unit.warps.next_multiple_of(4) / 16 * 16
}

/// `live` holds the tiles that are needed after the block. Returns the most registers that tiles must fill at once,
/// given that element-wise work can be done an element at a time.
fn visit(unit: &Unit, block: &mut Block, mut live: FxHashSet<Value>) -> u32 {
    let registers = |value: &Value| unit.tile_registers(*value);
    let limit = unit.options.max_registers.unwrap_or(255).min(file_share(unit));
    live.extend(block.yields.iter().filter(|value| registers(value) > 0));
    let mut held: u32 = live.iter().map(registers).sum();
    let (mut rooms, mut most_held) = (Vec::with_capacity(block.insts.len()), held);
    for inst in block.insts.iter_mut().rev() {
        let whole = !inst.op.is_elementwise() && !matches!(inst.op, Op::Const(_) | Op::Broadcast { .. });
        most_held = most_held.max(if whole { held } else { 0 });
        held -= inst.results.iter().filter(|result| live.remove(result)).map(registers).sum::<u32>();
        let mut own: FxHashSet<Value> = FxHashSet::default();
        inst.walk(&mut |inner| {
            own.extend(inner.results.iter().chain(inner.blocks.iter().flat_map(|block| &block.args)))
        });

        let mut note = |live: &mut FxHashSet<Value>, value: Value| {
            if registers(&value) > 0 && !own.contains(&value) && live.insert(value) {
                held += registers(&value);
            }
        };
        if is_control(inst) {
            inst.blocks.iter().for_each(|nested| nested.each_use(&mut |value| note(&mut live, value)));
            let nested = inst.blocks.iter_mut().map(|nested| visit(unit, nested, live.clone()));
            most_held = nested.fold(most_held, u32::max);
        }
        inst.op.each_operand(|value| note(&mut live, value));
        most_held = most_held.max(if whole { held } else { 0 });
        rooms.push(limit.saturating_sub(held + OVERHEAD));
    }

    let mut rest = std::mem::take(&mut block.insts).into_iter();
    while let Some(room) = rooms.last() {
        let members = batch(unit, rest.as_slice(), (*room).min(MOST));
        let mut stretch: Vec<Inst> = rest.by_ref().take(members.len().max(1)).collect();
        rooms.truncate(rooms.len() - stretch.len());
        if !members.is_empty() {
            let (front, span) = (lift(&mut stretch, members), stretch[0].span);
            stretch.insert(front, Inst::new(Machine::ScheduleFence, &[], span));
        }
        block.insts.append(&mut stretch);
    }
    most_held
}

/// Marks the loads of the batch that the first instruction starts, up to the last of them. Empty if it starts none.
fn batch(unit: &Unit, insts: &[Inst], room: u32) -> Vec<bool> {
    let (mut members, mut filled) = (Vec::new(), 0);
    let mut loaded: FxHashSet<Value> = FxHashSet::default();
    for inst in insts {
        let waits = inst.op.operands().iter().any(|operand| loaded.contains(operand));
        let is_load = matches!(inst.op, Op::Load { hints, .. } if !hints.volatile);
        if is_load {
            let size = unit.tile_registers(inst.results[0]).max(1);
            if waits || filled + size > room {
                break;
            }
            filled += size;
        } else if members.is_empty() || !(inst.op.is_pure() && inst.blocks.is_empty()) {
            break;
        }
        loaded.extend(inst.results.iter().filter(|_| is_load || waits));
        members.push(is_load);
    }
    members.truncate(members.iter().rposition(|&member| member && filled >= FEWEST).map_or(0, |last| last + 1));
    members
}
