//! Chooses the tiles that live in tensor memory, and the buffer of each.
//!
//! Any choice of buffers is correct, since lowering loads a tile before its buffer is overwritten. A good one makes
//! that load dead: each tile *wishes* for the buffer of the dot, the loop or the push that it goes on to.

use rustc_hash::{FxHashMap, FxHashSet};
use warploom_ir::{Block, Inst, LoopKind, Op, PipeId, Value};

use super::Choice;
use crate::unit::{Unit, is_control};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Home {
    /// A buffer of the role's own, named after one of its tiles.
    Buffer(Value),
    /// A field of the slot that the pipe's next push fills.
    Pushed(PipeId, usize),
    /// The slot that was popped last, which is only read.
    Popped(PipeId),
}

#[derive(Default)]
pub struct Homes {
    /// The home of each result of a dot, a branch or a loop that has one.
    pub of: FxHashMap<Value, Home>,
    /// The fields of pipes that are in tensor memory.
    pub fields: Vec<(PipeId, usize)>,
    /// The tiles that are computed element by element from those in tensor memory, and so have a layout to match.
    pub derived: FxHashSet<Value>,
    resident: FxHashSet<Value>,
    /// The accumulator of each dot, and the first value of each that a loop carries.
    starts: FxHashMap<Value, Value>,
    wishes: FxHashMap<Value, Home>,
}

pub fn pushes_to(inst: &Inst, pipe: PipeId) -> bool {
    inst.any(&|inst| matches!(inst.op, Op::Push { pipe: own, .. } if own == pipe))
}

/// The arguments of a loop's body that it carries; a branch has none.
pub fn carried(inst: &Inst) -> &[Value] {
    let Op::Loop { inits, .. } = &inst.op else { return &[] };
    let args = &inst.blocks[0].args;
    &args[args.len() - inits.len()..]
}

impl Homes {
    pub(super) fn of(unit: &Unit, choice: &Choice) -> Self {
        let mut homes = Self::default();
        let mut accumulated = FxHashSet::default();
        unit.f.body.walk(&mut |inst| match inst.op {
            Op::Dot { acc, .. } if choice.dots.contains(&inst.results[0]) => {
                accumulated.insert(acc);
                homes.resident.insert(inst.results[0]);
                homes.starts.insert(inst.results[0], acc);
            }
            Op::Loop { ref inits, .. } => homes.starts.extend(inst.results.iter().copied().zip(inits.iter().copied())),
            _ => {}
        });
        let size = |homes: &Self| homes.resident.len() + homes.derived.len() + homes.fields.len();
        let mut before = 0;
        while std::mem::replace(&mut before, size(&homes)) != before {
            unit.f.body.walk(&mut |inst| homes.spread(unit, choice, &accumulated, inst));
        }
        homes.block(&unit.f.body);
        homes
    }

    fn spread(&mut self, unit: &Unit, choice: &Choice, accumulated: &FxHashSet<Value>, inst: &Inst) {
        let popped = match &inst.op {
            Op::Pop { pipe } => Some((*pipe, &inst.results[..])),
            Op::Loop { kind: LoopKind::Pipe(pipe), .. } => Some((*pipe, &inst.blocks[0].args[..])),
            _ => None,
        };
        if let Some((pipe, items)) = popped {
            self.derived.extend(self.fields.iter().filter(|field| field.0 == pipe).map(|field| items[field.1]));
        }
        match &inst.op {
            Op::If { .. } | Op::Loop { .. } => {
                for (index, &result) in inst.results.iter().enumerate() {
                    let arg = carried(inst).get(index).copied();
                    let yields =
                        |set: &FxHashSet<Value>| inst.blocks.iter().any(|own| set.contains(&own.yields[index]));
                    let resident = yields(&self.resident) || arg.is_some_and(|arg| accumulated.contains(&arg));
                    let derived = resident || yields(&self.derived);
                    self.resident.extend(arg.into_iter().chain([result]).filter(|_| resident));
                    self.derived.extend(arg.into_iter().chain([result]).filter(|_| derived));
                }
            }
            Op::Push { pipe, values, .. } if choice.slots => {
                let loadable = unit.pipes[pipe.0].consumers.iter().all(|role| unit.roles[role].warps.is_multiple_of(4));
                for (field, value) in values.iter().enumerate() {
                    if loadable && self.resident.contains(value) && !self.fields.contains(&(*pipe, field)) {
                        self.fields.push((*pipe, field));
                    }
                }
            }
            op if op.is_elementwise() && op.operands().iter().any(|x| self.derived.contains(x)) => {
                self.derived.insert(inst.results[0]);
            }
            _ => self.derived.extend(inst.results.iter().filter(|result| self.resident.contains(result))),
        }
    }

    /// Goes backwards, so that a tile's wish is known where it is defined.
    fn block(&mut self, block: &Block) {
        for inst in block.insts.iter().rev() {
            self.forget_slots(inst);
            match &inst.op {
                Op::Push { pipe, values, .. } => {
                    for (field, &value) in values.iter().enumerate() {
                        self.wish(value, self.fields.contains(&(*pipe, field)).then_some(Home::Pushed(*pipe, field)));
                    }
                }
                &Op::Dot { acc, .. } => {
                    let home = self.settle(inst.results[0], &[]);
                    self.wish(acc, home);
                }
                _ if is_control(inst) => self.control(inst),
                _ => {}
            }
        }
    }

    fn control(&mut self, inst: &Inst) {
        let mut homes = Vec::new();
        for &result in &inst.results {
            homes.push(self.settle(result, &homes));
        }
        self.of.extend(carried(inst).iter().zip(&homes).filter_map(|(&arg, &home)| Some((arg, home?))));
        let outer = self.wishes.clone();
        for nested in &inst.blocks {
            nested.yields.iter().zip(&homes).for_each(|(&value, &home)| self.wish(value, home));
            self.block(nested);
        }
        if matches!(inst.op, Op::If { .. }) {
            return self.forget_slots(inst);
        }
        // What a loop or a role overwrites is no place for a tile that it takes from outside.
        self.wishes = outer;
        if let Op::Loop { inits, .. } = &inst.op {
            inits.iter().zip(homes).for_each(|(&init, home)| self.wish(init, home));
        }
    }

    /// A tile from before a push cannot be built in the slot that follows it.
    fn forget_slots(&mut self, inst: &Inst) {
        self.wishes.retain(|_, home| !matches!(*home, Home::Pushed(pipe, _) if pushes_to(inst, pipe)));
    }

    fn wish(&mut self, value: Value, home: Option<Home>) {
        if let Some(home) = home.filter(|_| self.resident.contains(&value)) {
            self.wishes.entry(value).or_insert(home);
        }
    }

    /// Grants the tile's wish. Without one it stays where its sum started, if a loop carries that.
    fn settle(&mut self, value: Value, taken: &[Option<Home>]) -> Option<Home> {
        self.resident.contains(&value).then_some(())?;
        let mut earlier = std::iter::successors(Some(value), |value| self.starts.get(value).copied());
        let home = self.wishes.remove(&value).or_else(|| earlier.find_map(|start| self.of.get(&start).copied()));
        let home = home.filter(|&home| !taken.contains(&Some(home))).unwrap_or(Home::Buffer(value));
        self.of.insert(value, home);
        Some(home)
    }
}
