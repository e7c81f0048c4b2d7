//! Whether the two blocks of a cluster take the same branches and trips.
//!
//! They differ in the last bit of their program ids, and in whatever they read from memory. A division of the id by an
//! even number loses that bit.

use rustc_hash::FxHashMap;
use warploom_ir::{BinaryOp, Block, Function, Inst, LoopKind, Op, PipeId, Special, Value};

use super::Definitions;

/// Whether a role's pushes, pops and operations on tensor memory come in the same order in both blocks.
pub fn in_lockstep(f: &Function, role: Value) -> bool {
    let (definitions, known) = (Definitions::of(&f.body), FxHashMap::default());
    let mut analysis = Analysis { definitions, role, known, changed: false, parted: false };
    loop {
        analysis.block(&f.body, false, false);
        if !std::mem::take(&mut analysis.changed) {
            return !analysis.parted;
        }
    }
}

/// How a value in one block compares with that in the other.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Likeness {
    Same,
    /// Each block's own program id.
    Id,
    Unknown,
}

use Likeness::{Id, Same, Unknown};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Value(Value),
    Field(PipeId, usize),
    /// How many items have passed through a pipe.
    Count(PipeId),
}

struct Analysis {
    definitions: Definitions,
    role: Value,
    /// Parameters have no entry, and nor has anything that is yet to be reached.
    known: FxHashMap<Key, Likeness>,
    changed: bool,
    parted: bool,
}

impl Analysis {
    fn of(&self, value: Value) -> Likeness {
        self.known.get(&Key::Value(value)).copied().unwrap_or(Same)
    }

    fn differs(&self, key: Key) -> bool {
        self.known.get(&key).is_some_and(|&likeness| likeness != Same)
    }

    fn meet(&mut self, key: Key, likeness: Likeness) {
        let before = self.known.get(&key).copied();
        let after = if before.is_none_or(|before| before == likeness) { likeness } else { Unknown };
        self.changed |= self.known.insert(key, after) != Some(after);
    }

    /// `apart` says that the blocks may not both be here, and `inside` that this is the role in question.
    fn block(&mut self, block: &Block, apart: bool, inside: bool) {
        for inst in &block.insts {
            self.parted |= apart && inside && !inst.op.is_pure() && inst.blocks.is_empty();
            match &inst.op {
                Op::Roles(_) => inst.blocks.iter().for_each(|role| self.block(role, apart, role.args[0] == self.role)),
                Op::If { .. } | Op::Loop { .. } => self.control(inst, apart, inside),
                Op::Push { pipe, values, to } => {
                    let uneven = apart || to.is_some_and(|to| self.of(to) != Same);
                    self.meet(Key::Count(*pipe), if uneven { Unknown } else { Same });
                    (0..values.len()).for_each(|field| self.meet(Key::Field(*pipe, field), self.of(values[field])));
                }
                Op::Pop { pipe } => self.pop(*pipe, &inst.results, apart),
                op => {
                    let likeness = self.expression(op);
                    inst.results.iter().for_each(|&result| self.meet(Key::Value(result), likeness));
                }
            }
        }
    }

    fn expression(&self, op: &Op) -> Likeness {
        let by = |divisor: Value, test: fn(u64) -> bool| self.definitions.constant(divisor).is_some_and(test);
        match *op {
            Op::Special(Special::ProgramId(0)) => Id,
            Op::Bitcast { x } | Op::Hint { x, .. } => self.of(x),
            Op::Binary { op: BinaryOp::Div, a, b } if self.of(a) == Id && by(b, |by| by.is_multiple_of(2)) => Same,
            Op::Binary { op: BinaryOp::Shr, a, b } if self.of(a) == Id && by(b, |by| by > 0) => Same,
            Op::InlineAsm { .. } => Unknown,
            _ if op.is_pure() && op.operands().iter().all(|&operand| self.of(operand) == Same) => Same,
            _ => Unknown,
        }
    }

    fn pop(&mut self, pipe: PipeId, items: &[Value], apart: bool) {
        self.meet(Key::Count(pipe), if apart { Unknown } else { Same });
        for (field, &item) in items.iter().enumerate() {
            let pushed = self.known.get(&Key::Field(pipe, field)).copied();
            let likeness = if self.differs(Key::Count(pipe)) { Some(Unknown) } else { pushed };
            likeness.into_iter().for_each(|likeness| self.meet(Key::Value(item), likeness));
        }
    }

    fn control(&mut self, inst: &Inst, apart: bool, inside: bool) {
        let differs = |value: Value| self.of(value) != Same;
        let parts = match inst.op {
            Op::If { cond } => differs(cond),
            Op::Loop { kind: LoopKind::Range { start, end, step, .. }, .. } => {
                [start, end, step].into_iter().any(differs)
            }
            Op::Loop { kind: LoopKind::While, .. } => differs(inst.results[0]),
            Op::Loop { kind: LoopKind::Pipe(pipe), .. } => self.differs(Key::Count(pipe)),
            _ => false,
        };
        let unless_parted = |likeness: Likeness| if parts { Unknown } else { likeness };
        if let (Op::Loop { kind, inits }, [body]) = (&inst.op, &inst.blocks[..]) {
            let (items, carried) = body.args.split_at(body.args.len() - inits.len());
            match *kind {
                LoopKind::Range { .. } => self.meet(Key::Value(items[0]), unless_parted(Same)),
                LoopKind::Programs => self.meet(Key::Value(items[0]), Id),
                LoopKind::Pipe(pipe) => self.pop(pipe, items, apart),
                LoopKind::While => {}
            }
            for ((&init, &arg), &result) in inits.iter().zip(carried).zip(&inst.results) {
                self.meet(Key::Value(result), self.of(init));
                self.meet(Key::Value(arg), self.of(result));
            }
        }
        for nested in &inst.blocks {
            self.block(nested, apart || parts, inside);
            for (&value, &result) in nested.yields.iter().zip(&inst.results) {
                self.meet(Key::Value(result), unless_parted(self.of(value)));
            }
        }
    }
}
