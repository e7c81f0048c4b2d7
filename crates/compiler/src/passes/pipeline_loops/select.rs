//! Chooses the loads of each innermost loop that can run ahead, and finds what they need.

use rustc_hash::{FxHashMap, FxHashSet};
use warploom_ir::{Block, Inst, LoopKind, Op, Span, Value};

use super::overlap::{Apart, Reason, orders_loads, requirements};
use super::{Slices, boxes};
use crate::analysis::{Definitions, GlobalAccess, pointer_roots, written_roots};
use crate::unit::Unit;

/// The part of a loop's body that can run ahead.
#[derive(Clone, Default)]
pub struct Slice {
    /// The positions of the loads to push, and of all that they need.
    pub loads: Vec<usize>,
    pub needs: FxHashSet<usize>,
    /// The carried values that they need.
    pub carried: Vec<usize>,
    pub stages: u32,
    /// What the user asked for with `warp_specialize`.
    pub specialize: Option<bool>,
    pub apart: Apart,
    pub span: Span,
}

/// The loops that can load ahead, and the other loops of loads and dots, each with the reason.
pub fn slices(unit: &Unit) -> (Slices, Vec<(Span, Reason)>) {
    let (definitions, roots) = (Definitions::of(&unit.f.body), pointer_roots(&unit.f, &unit.f.body));
    let mut selector = Selector { unit, definitions, roots, slices: Slices::default(), refused: Vec::new() };
    selector.block(&unit.f.body);
    (selector.slices, selector.refused)
}

/// Whether the instruction can run early, and twice.
pub fn is_cheap(inst: &Inst) -> bool {
    match inst.op {
        Op::Dot { .. } => false,
        Op::Load { hints, .. } => !hints.volatile,
        ref op => op.is_pure() || matches!(op, Op::If { .. }),
    }
}

struct Selector<'a> {
    unit: &'a Unit,
    definitions: Definitions,
    roots: FxHashMap<Value, Value>,
    slices: Slices,
    refused: Vec<(Span, Reason)>,
}

impl Selector<'_> {
    fn block(&mut self, block: &Block) {
        for inst in &block.insts {
            let before = self.slices.len();
            inst.blocks.iter().for_each(|nested| self.block(nested));
            if self.slices.len() == before && super::is_candidate(inst) {
                match self.choose(inst) {
                    Ok(slice) => _ = self.slices.insert(inst.blocks[0].args[0], slice),
                    Err(why) => self.refused.push((inst.span, why)),
                }
            }
        }
    }

    fn choose(&self, inst: &Inst) -> Result<Slice, Reason> {
        let (Op::Loop { kind: LoopKind::Range { schedule, .. }, .. }, [body]) = (&inst.op, &inst.blocks[..]) else {
            return Err("it does not run over a range");
        };
        let wanted = schedule.stages.unwrap_or(self.unit.options.num_stages);
        let stages = wanted.min(self.unit.ambition.stages);
        if stages < 2 {
            return Err(if wanted < 2 { "`num_stages` is 1" } else { "two stages do not fit in shared memory" });
        }
        if body.any(&orders_loads) {
            return Err("it has an atomic, a barrier, a volatile load or the like");
        }
        let written = written_roots(self.unit, &self.roots, body);
        let positions = body.insts.iter().enumerate();
        let positions = positions.flat_map(|(position, inst)| inst.results.iter().map(move |&value| (value, position)));
        let positions: FxHashMap<Value, usize> = positions.collect();
        let multiplied = self.multiplied(body);
        let mut slice = Slice { stages, specialize: schedule.specialize, span: inst.span, ..Slice::default() };
        let mut why = "no load at its top level feeds a dot in vectors, with zeros behind its mask";
        for (position, load) in
            body.insts.iter().enumerate().filter(|(_, inst)| self.is_asynchronous(inst, &multiplied))
        {
            let mut larger = slice.clone();
            larger.loads.push(position);
            let included = larger.include(body, &positions, load).ok_or("an address depends on what the loop computes");
            let readers = larger.loads.iter().chain(&larger.needs).map(|&position| &body.insts[position]);
            match included.and_then(|()| requirements(self.unit, &self.roots, readers, &written)) {
                Ok(apart) => slice = Slice { apart, ..larger },
                Err(reason) => why = reason,
            }
        }
        if slice.loads.is_empty() { Err(why) } else { Ok(slice) }
    }

    /// The tiles that the operands of the block's dots are made from, element by element.
    fn multiplied(&self, body: &Block) -> FxHashSet<Value> {
        let (mut found, mut open) = (FxHashSet::default(), Vec::new());
        body.walk(&mut |inst| {
            if let Op::Dot { a, b, .. } = inst.op {
                open.extend([a, b]);
            }
        });
        while let Some(value) = open.pop() {
            let op = self.definitions.get(value).filter(|_| found.insert(value));
            let passes = |op: &&Op| {
                op.is_elementwise() || matches!(op, Op::Permute { .. } | Op::Reshape { .. } | Op::Decoded { .. })
            };
            open.extend(op.filter(passes).map(Op::operands).unwrap_or_default());
        }
        found
    }

    /// Whether this is a load that can fill a slot while the threads do something else, and that is worth one.
    fn is_asynchronous(&self, inst: &Inst, multiplied: &FxHashSet<Value>) -> bool {
        match inst.op {
            Op::DescLoad { .. } => true,
            Op::Load { ptr, mask, other, hints } if multiplied.contains(&inst.results[0]) && !hints.volatile => {
                let zeros = other.is_none_or(|other| self.definitions.constant(other) == Some(0));
                let access = GlobalAccess::new(self.unit, ptr, mask);
                zeros && (access.widest() >= 4 || boxes::is_likely(self.unit, ptr))
            }
            _ => false,
        }
    }
}

impl Slice {
    pub fn loaded(&self, body: &Block) -> Vec<Value> {
        self.loads.iter().map(|&position| body.insts[position].results[0]).collect()
    }

    /// Adds what an instruction needs from the body; `None` if some of that cannot run ahead.
    fn include(&mut self, body: &Block, positions: &FxHashMap<Value, usize>, inst: &Inst) -> Option<()> {
        let mut open = inst.op.operands().to_vec();
        while let Some(value) = open.pop() {
            if let Some(&position) = positions.get(&value) {
                let needed = &body.insts[position];
                if needed.any(&|inst| !is_cheap(inst)) {
                    return None;
                }
                if self.needs.insert(position) {
                    needed.each_use(&mut |value| open.push(value));
                }
            } else if let Some(index) = body.args[1..].iter().position(|&arg| arg == value)
                && !self.carried.contains(&index)
            {
                self.carried.push(index);
                open.push(body.yields[index]);
            }
        }
        self.loads.iter().all(|load| !self.needs.contains(load)).then_some(())
    }
}
