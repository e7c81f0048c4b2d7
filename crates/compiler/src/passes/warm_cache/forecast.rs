//! The loads of a block whose addresses can be computed without running it.

use rustc_hash::{FxHashMap, FxHashSet};
use warploom_ir::{BinaryOp, Block, CompareOp, DType, Eviction, Inst, Machine, Op, Span, Special, Value};
use warploom_layout::members;

use crate::passes::build::{Build, Renamer};
use crate::unit::Unit;

pub const LINE_BYTES: u32 = 128;
/// A tile that has no whole lines is fetched by elements, if it has at most so many.
const FEW_ELEMENTS: u32 = 32;

/// What takes a value to new places: a bit for each axis of the grid, and one for the trips of a loop.
pub type Moves = u32;
pub const TRIPS: Moves = 1 << 3;

/// It looks into branches, but not into loops.
#[derive(Default)]
pub struct Forecast {
    /// For the values of the block. Those that are data, or depend on any, have `None`.
    known: FxHashMap<Value, Option<Moves>>,
    /// The instructions that make the others.
    insts: Vec<Inst>,
    pub loads: Vec<Load>,
}

pub struct Load {
    pub tile: Value,
    pub moves: Moves,
    pub bytes: u64,
    pub span: Span,
    ptr: Value,
    mask: Option<Value>,
    /// The conditions of the branches around it, and whether each holds.
    path: Vec<(Value, bool)>,
    /// The elements from one prefetch to the next.
    every: u32,
}

impl Forecast {
    /// `known` has the block's arguments.
    pub fn of(unit: &Unit, block: &Block, known: FxHashMap<Value, Option<Moves>>) -> Self {
        let mut forecast = Self { known, ..Self::default() };
        forecast.visit(unit, block, &[]);
        forecast
    }

    pub fn has(&self, unit: &Unit, value: Value) -> bool {
        self.moves(unit, value).is_some()
    }

    /// The values that are a program's id, and their axes.
    pub fn program_ids(&self) -> impl Iterator<Item = (Value, usize)> {
        self.insts.iter().filter_map(|inst| match inst.op {
            Op::Special(Special::ProgramId(axis)) => Some((inst.results[0], axis.into())),
            _ => None,
        })
    }

    pub fn axes(&self) -> Moves {
        self.program_ids().fold(0, |axes, (_, axis)| axes | 1 << axis)
    }

    /// Copies the instructions that `wanted` need, but for those whose results the renamer already has.
    pub fn copy(&self, build: &mut Build, renamer: &mut Renamer, wanted: impl Iterator<Item = Value>) {
        let (mut needed, mut slice) = (FxHashSet::from_iter(wanted), Vec::new());
        for inst in self.insts.iter().rev().filter(|inst| !renamer.0.contains_key(&inst.results[0])) {
            if needed.contains(&inst.results[0]) {
                needed.extend(inst.op.operands());
                slice.push(inst);
            }
        }
        build.out.extend(slice.into_iter().rev().map(|inst| renamer.copy(build.f, inst)));
    }

    /// Prefetches the loads as they would be with the values that the renamer has.
    pub fn prefetch(&self, build: &mut Build, mut renamer: Renamer, loads: &[&Load]) {
        let inputs =
            |load: &&Load| Vec::from_iter(load.path.iter().map(|step| step.0).chain(load.mask).chain([load.ptr]));
        self.copy(build, &mut renamer, loads.iter().flat_map(inputs));
        for load in loads {
            let (shape, mut mask) = (build.f.shape(load.ptr).to_vec(), load.mask.map(|mask| renamer.get(mask)));
            for &(cond, holds) in &load.path {
                let wanted = build.int(DType::Bool, holds.into());
                let taken = build.compare(CompareOp::Eq, renamer.get(cond), wanted);
                let taken = if shape.is_empty() { taken } else { build.broadcast(taken, &shape) };
                mask = Some(mask.map_or(taken, |mask| build.binary(BinaryOp::And, mask, taken)));
            }
            let prefetch = Machine::Prefetch { ptr: renamer.get(load.ptr), mask, every: load.every };
            build.out.push(Inst::new(prefetch, &[], load.span));
        }
    }

    /// A value from outside the block stays as it is, and serves unless it is a tile of data.
    fn moves(&self, unit: &Unit, value: Value) -> Option<Moves> {
        self.known.get(&value).copied().unwrap_or(is_index(unit, value).then_some(0))
    }

    fn visit(&mut self, unit: &Unit, block: &Block, path: &[(Value, bool)]) {
        for inst in &block.insts {
            let operands = inst.op.operands().into_iter().try_fold(0, |all, one| Some(all | self.moves(unit, one)?));
            let moves = match inst.op {
                Op::Special(Special::ProgramId(axis)) => Some(1 << axis),
                Op::If { cond } if operands.is_some() => {
                    for (side, holds) in inst.blocks.iter().zip([true, false]) {
                        self.visit(unit, side, &[path, &[(cond, holds)]].concat());
                    }
                    None
                }
                Op::Load { .. } => {
                    self.loads.extend(self.load(unit, inst, path));
                    None
                }
                Op::InlineAsm { .. } => None,
                _ if !(inst.op.is_pure() && inst.blocks.is_empty() && is_index(unit, inst.results[0])) => None,
                // A remainder comes back to the same places, as the columns of a vector of gains do.
                Op::Binary { op: BinaryOp::Rem, .. } => operands.map(|_| 0),
                Op::Binary { op: BinaryOp::And, b, .. } if is_small(unit, b) => operands.map(|_| 0),
                _ => operands,
            };
            self.insts.extend(moves.map(|_| inst.clone()));
            self.known.extend(inst.results.iter().map(|&result| (result, moves)));
        }
    }

    fn load(&self, unit: &Unit, inst: &Inst, path: &[(Value, bool)]) -> Option<Load> {
        let (&Op::Load { ptr, mask, hints, .. }, &[tile]) = (&inst.op, &inst.results[..]) else { return None };
        // What is to be evicted last is expected to be in the cache.
        if hints.volatile || hints.eviction == Some(Eviction::Last) || mask.is_some_and(|mask| !self.has(unit, mask)) {
            return None;
        }
        let (elements, size) = (unit.f.shape(tile).iter().product::<u32>(), unit.elem_bytes(tile));
        let every =
            if has_lines(unit, ptr, size) { LINE_BYTES / size } else { (elements <= FEW_ELEMENTS).then_some(1)? };
        let (moves, bytes) = (self.moves(unit, ptr)?, u64::from(elements) * u64::from(size));
        Some(Load { tile, moves, bytes, span: inst.span, ptr, mask, path: path.to_vec(), every })
    }
}

fn is_index(unit: &Unit, value: Value) -> bool {
    unit.f.tile(value).is_scalar() || !unit.layouts.contains_key(&value)
}

fn is_small(unit: &Unit, value: Value) -> bool {
    unit.strides.get(value).and_then(|facts| facts.constant).is_some_and(|constant| (0..1024).contains(&constant))
}

/// Whether the tile's rows are whole lines' worth of elements of `size` bytes that seem to be neighbours in memory.
fn has_lines(unit: &Unit, ptr: Value, size: u32) -> bool {
    let (shape, space, line) = (unit.f.shape(ptr), unit.space(ptr), LINE_BYTES / size);
    let (Some(axis), Some(facts)) = (shape.iter().rposition(|&extent| extent > 1), unit.strides.get(ptr)) else {
        return false;
    };
    let is_dense = |place: usize| facts.places[place].step == Some((space.weight(place) * size).into());
    shape[axis].is_multiple_of(line) && members(space.axis(axis)).filter(|&at| space.weight(at) < line).all(is_dense)
}
