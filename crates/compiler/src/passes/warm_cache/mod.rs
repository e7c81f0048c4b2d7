//! Asks L2 for what a later program, or the next trip of a loop, will load.
//!
//! While a block sums a row it has no loads under way, and one with large tiles has few neighbours to fill that gap. So
//! each program fetches the tiles of the one that starts a few megabytes later, and memory never rests. A grid that is
//! too small for that gets the same from its loops.
//!
//! A prefetch changes no value, so nothing need be known about aliasing. It names only addresses that will be loaded:
//! the arithmetic that leads to them is copied, with the masks and the conditions of the branches on the way.
//!
//! The sizes are fitted to an H100 and an H200. Further ahead, lines begin to be evicted before they are used.

mod forecast;

use rustc_hash::FxHashMap;
use warploom_ir::{BinaryOp, Block, CompareOp, DType, Inst, LoopKind, Machine, Op, Special, Value};

use self::forecast::{Forecast, LINE_BYTES, Load, TRIPS};
use super::build::{Build, Renamer};
use crate::error::Result;
use crate::unit::Unit;

/// How far ahead of a program's loads its prefetches are. The blocks of a cluster wait for the slowest, and need more.
const LEAD_BYTES: u64 = 4_500_000;
const CLUSTER_LEAD_BYTES: u64 = 6_000_000;
/// A grid of fewer leads has mostly started at once, and may well find its inputs in the cache.
const FEWEST_LEADS: u64 = 4;
/// The most that one trip of all programs may load. With more, their own loads keep memory busy.
const TRIP_BYTES: u64 = 8_000_000;
const MULTIPROCESSORS: u64 = 132;
/// Below this, the arithmetic costs more than the loads.
const FEWEST_BYTES: u64 = 1024;

pub fn run(unit: &mut Unit) -> Result {
    // Products and roles have pipes, which load ahead by themselves.
    let is_piped = |inst: &Inst| match inst.op {
        Op::Loop { ref kind, .. } => *kind == LoopKind::Programs,
        ref op => matches!(op, Op::Roles(_) | Op::Dot { .. } | Op::Machine(Machine::Wgmma { .. })),
    };
    if unit.options.target.is_hopper() && !unit.f.thread_level && !unit.f.body.any(&is_piped) {
        unit.with_body(|unit, body| {
            // Element-wise work alone keeps memory busy, and there prefetches only get in the way.
            if body.any(&|inst| matches!(inst.op, Op::Scan { .. } | Op::Machine(Machine::WarpReduce { .. }))) {
                for_later_program(unit, body);
            }
            for_loops(unit, body);
        });
    }
    Ok(())
}

fn for_later_program(unit: &mut Unit, body: &mut Block) {
    let forecast = Forecast::of(unit, body, FxHashMap::default());
    // What does not move along every axis is shared by programs, and so in the cache already.
    let axes = forecast.axes();
    let is_own = |load: &&Load| axes != 0 && load.moves == axes && load.bytes >= LINE_BYTES.into();
    let loads: Vec<&Load> = forecast.loads.iter().filter(is_own).collect();
    let bytes: u64 = loads.iter().map(|load| load.bytes).sum();
    if !(FEWEST_BYTES..=LEAD_BYTES / 16).contains(&bytes) {
        return;
    }
    let lead = (if unit.options.cluster > 1 { CLUSTER_LEAD_BYTES } else { LEAD_BYTES } / bytes) as i64;
    let (mut before, mut then, span) = (Vec::new(), Vec::new(), loads[0].span);
    let mut build = Build { f: &mut unit.f, out: &mut before, span };
    let mut special = |special| build.value(Op::Special(special), DType::I32);
    let place = |axis| [Special::ProgramId(axis), Special::NumPrograms(axis)].map(&mut special);
    let places: Vec<[Value; 2]> = (0..=axes.ilog2() as u8).map(place).collect();

    // Programs start in the order of the first axis, then of the second and the third.
    let dtype = if places.len() == 1 { DType::U32 } else { DType::U64 };
    let (mut index, mut count) = (build.int(dtype, lead), build.int(dtype, 1));
    for &place in &places {
        let [id, extent] = place.map(|value| build.cast(value, dtype));
        let passed = build.binary(BinaryOp::Mul, id, count);
        (index, count) = (build.binary(BinaryOp::Add, index, passed), build.binary(BinaryOp::Mul, count, extent));
    }
    let fewest = build.int(dtype, lead * FEWEST_LEADS as i64);
    let needed = build.binary(BinaryOp::Max, index, fewest);
    let cond = build.compare(CompareOp::Lt, needed, count);

    let mut build = Build { f: &mut unit.f, out: &mut then, span };
    let (mut carry, mut later) = (build.int(DType::U32, lead), Vec::new());
    for (axis, &place) in places.iter().enumerate() {
        let [id, extent] = place.map(|value| build.cast(value, DType::U32));
        let mut sum = build.binary(BinaryOp::Add, id, carry);
        if axis + 1 < places.len() {
            [sum, carry] = [BinaryOp::Rem, BinaryOp::Div].map(|op| build.binary(op, sum, extent));
        }
        later.push(build.cast(sum, DType::I32));
    }
    let ids = forecast.program_ids().map(|(id, axis)| (id, later[axis]));
    forecast.prefetch(&mut build, Renamer(ids.collect()), &loads);
    install(body, loads[0].tile, before, cond, then);
}

fn for_loops(unit: &mut Unit, block: &mut Block) {
    for inst in &mut block.insts {
        inst.blocks.iter_mut().for_each(|nested| for_loops(unit, nested));
        if let Op::Loop { kind: LoopKind::Range { end, step, .. }, .. } = inst.op {
            for_next_trip(unit, &mut inst.blocks[0], end, step);
        }
    }
}

fn for_next_trip(unit: &mut Unit, body: &mut Block, end: Value, step: Value) {
    // A carried scalar always has its value. The next one is known if it follows from those, and not from a load.
    let (index, is_scalar) = (body.args[0], |arg: Value| unit.f.tile(arg).is_scalar());
    let at_hand = body.args.iter().map(|&arg| (arg, is_scalar(arg).then_some(TRIPS)));
    let present = Forecast::of(unit, body, at_hand.collect());
    let carried = body.args[1..].iter().copied().zip(body.yields.iter().copied());
    let (carried, unknown): (Vec<_>, Vec<_>) =
        carried.partition(|&(arg, next)| is_scalar(arg) && present.has(unit, next));
    let known = body.args.iter().map(|&arg| (arg, Some(TRIPS))).chain(unknown.iter().map(|&(arg, _)| (arg, None)));
    let forecast = Forecast::of(unit, body, known.collect());

    let loads: Vec<&Load> = forecast.loads.iter().filter(|load| load.moves & TRIPS != 0).collect();
    let bytes: u64 = loads.iter().map(|load| load.bytes).sum();
    if !(FEWEST_BYTES..=TRIP_BYTES / MULTIPROCESSORS).contains(&bytes) {
        return;
    }
    let (mut before, mut then, span) = (Vec::new(), Vec::new(), loads[0].span);
    let mut build = Build { f: &mut unit.f, out: &mut before, span };
    let mut programs = build.int(DType::U64, 1);
    for axis in 0..3 {
        let extent = build.value(Op::Special(Special::NumPrograms(axis)), DType::I32);
        let extent = build.cast(extent, DType::U64);
        programs = build.binary(BinaryOp::Mul, programs, extent);
    }
    let (most, next) = (build.int(DType::U64, (TRIP_BYTES / bytes) as i64), build.binary(BinaryOp::Add, index, step));
    let mut cond = build.compare(CompareOp::Le, programs, most);
    for (low, high) in [(index, next), (next, end)] {
        let rises = build.compare(CompareOp::Lt, low, high);
        cond = build.binary(BinaryOp::And, cond, rises);
    }

    let (mut build, mut now) = (Build { f: &mut unit.f, out: &mut then, span }, Renamer::default());
    present.copy(&mut build, &mut now, carried.iter().map(|&(_, next)| next));
    let args = carried.iter().map(|&(arg, next)| (arg, now.get(next))).chain([(index, next)]);
    forecast.prefetch(&mut build, Renamer(args.collect()), &loads);
    install(body, loads[0].tile, before, cond, then);
}

/// Puts `before`, and `then` under `cond`, behind the batch of loads that `tile` comes from. In front they would delay it.
fn install(block: &mut Block, tile: Value, mut before: Vec<Inst>, cond: Value, then: Vec<Inst>) {
    let loads_tile = |inst: &Inst| inst.results.first() == Some(&tile);
    let Some(first) = block.insts.iter().position(loads_tile) else {
        let mut nested = block.insts.iter_mut().flat_map(|inst| &mut inst.blocks);
        let branch = nested.find(|branch| branch.any(&loads_tile)).expect("the forecast found the load here");
        return install(branch, tile, before, cond, then);
    };
    let blocks = vec![Block { insts: then, ..Block::default() }, Block::default()];
    before.push(Inst { blocks, ..Inst::new(Op::If { cond }, &[], block.insts[first].span) });
    let is_fence = |inst: &Inst| inst.op == Machine::ScheduleFence.into();
    let joins = |inst: &&Inst| is_fence(inst) || matches!(inst.op, Op::Load { .. }) || inst.op.is_pure();
    let end = first + 1 + block.insts[first..].iter().take_while(joins).position(is_fence).unwrap_or(0);
    block.insts.splice(end..end, before);
}
