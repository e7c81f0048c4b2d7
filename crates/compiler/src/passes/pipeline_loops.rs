//! Lets a plain loop load the tiles of later trips while it computes on this one.
//!
//! The loop gets a pipe that the whole block both pushes to and pops from. A copy of the arithmetic that leads to the
//! loads runs `stages - 1` trips ahead and pushes them, where TMA or `cp.async` builds them in their slots:
//!
//! ```text
//! for _ in range(stages - 1): fetch()
//! for i in range(start, end, step):
//!     a, b = pipe.pop()
//!     acc = dot(a, b, acc)
//!     fetch()             # if a trip is left: pipe.push(load(..), load(..))
//! ```
//!
//! A trip that does not exist is never loaded, and no load passes anything that may write memory or order it. The
//! kernel's body becomes its one role. A kernel that has roles already is scheduled by its author, and left alone.

use rustc_hash::{FxHashMap, FxHashSet};
use warploom_ir::{BinaryOp, Block, CompareOp, DType, Inst, LoopKind, Machine, Op, Pipe, PipeId, Role, Span, Value};
use warploom_layout::Product;

use super::build::{Build, Renamer};
use crate::analysis::{Definitions, GlobalAccess, Strides, may_write, product_of};
use crate::error::Result;
use crate::unit::{Unit, is_control};

pub fn run(unit: &mut Unit) -> Result {
    let feeds = |inst: &Inst| matches!(inst.op, Op::Dot { .. } | Op::DescLoad { .. });
    let worthwhile = unit.f.body.any(&|inst| matches!(inst.op, Op::Loop { .. }) && inst.any(&feeds));
    if unit.options.num_stages < 2 || !worthwhile || unit.f.body.any(&|inst| matches!(inst.op, Op::Roles(_))) {
        return Ok(());
    }
    unit.with_body(|unit, body| {
        unit.strides = Strides::of(&unit.f, body);
        let definitions = Definitions::of(body);
        if (Pipeliner { unit, definitions }).block(body) {
            let span = unit.f.span;
            let role = Role { name: "program".to_owned(), warps: unit.options.num_warps, copies: 1, span };
            let args = vec![unit.f.new_value(DType::I32)];
            let blocks = vec![Block { args, ..std::mem::take(body) }];
            body.insts.push(Inst { blocks, ..Inst::new(Op::Roles(vec![role]), &[], span) });
            unit.pipelined = true;
        }
    });
    Ok(())
}

struct Pipeliner<'a> {
    unit: &'a mut Unit,
    definitions: Definitions,
}

/// The part of a loop's body that can run ahead.
#[derive(Clone, Default)]
struct Slice {
    /// The positions of the loads to push, and of all that they need.
    loads: Vec<usize>,
    needs: FxHashSet<usize>,
    /// The carried values that they need.
    carried: Vec<usize>,
}

impl Pipeliner<'_> {
    /// Returns whether it pipelined any loop.
    fn block(&mut self, block: &mut Block) -> bool {
        let mut changed = false;
        for mut inst in std::mem::take(&mut block.insts) {
            let mut inner = false;
            if is_control(&inst) {
                inst.blocks.iter_mut().for_each(|nested| inner |= self.block(nested));
            }
            let slice = if inner { None } else { self.choose(&inst) };
            changed |= inner || slice.is_some();
            match slice {
                Some(slice) => self.pipeline(inst, &slice, &mut block.insts),
                None => block.insts.push(inst),
            }
        }
        changed
    }

    fn choose(&self, inst: &Inst) -> Option<Slice> {
        let (Op::Loop { kind: LoopKind::Range { .. }, .. }, [body]) = (&inst.op, &inst.blocks[..]) else { return None };
        if body.any(&may_write) {
            return None;
        }
        let positions = body.insts.iter().enumerate();
        let positions = positions.flat_map(|(position, inst)| inst.results.iter().map(move |&value| (value, position)));
        let positions: FxHashMap<Value, usize> = positions.collect();
        let multiplied = self.multiplied(body);
        let mut slice = Slice::default();
        for (position, inst) in body.insts.iter().enumerate() {
            let mut larger = slice.clone();
            larger.loads.push(position);
            if self.is_asynchronous(inst, &multiplied) && larger.include(body, &positions, inst).is_some() {
                slice = larger;
            }
        }
        (!slice.loads.is_empty()).then_some(slice)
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
            let passes = |op: &&Op| op.is_elementwise() || matches!(op, Op::Permute { .. } | Op::Reshape { .. });
            open.extend(op.filter(passes).map(Op::operands).unwrap_or_default());
        }
        found
    }

    /// Whether this is a load that can fill a slot while the threads do something else, and that is worth one.
    fn is_asynchronous(&self, inst: &Inst, multiplied: &FxHashSet<Value>) -> bool {
        match inst.op {
            Op::DescLoad { .. } => true,
            Op::Load { ptr, mask, other, hints } => {
                multiplied.contains(&inst.results[0])
                    && !hints.volatile
                    && other.is_none_or(|other| self.definitions.constant(other) == Some(0))
                    && GlobalAccess::new(self.unit, ptr, mask).widest() >= 4
            }
            _ => false,
        }
    }

    fn pipeline(&mut self, mut inst: Inst, slice: &Slice, out: &mut Vec<Inst>) {
        let (span, original) = (inst.span, inst.blocks[0].clone());
        let Op::Loop { kind: LoopKind::Range { start, end, step }, inits } = &mut inst.op else { return };
        let loaded: Vec<Value> = slice.loads.iter().map(|&position| original.insts[position].results[0]).collect();
        let (pipe, stages) = (PipeId(self.unit.f.pipes.len()), self.unit.options.num_stages.min(32));
        let fields = loaded.iter().map(|&value| self.unit.f.tile(value).clone()).collect();
        self.unit.f.pipes.push(Pipe { name: "prefetch".to_owned(), stages, fields, span });
        let fetch = Fetch { body: &original, slice, pipe, end: *end, step: *step, span };

        // The state of the copy that runs ahead: its index, then its carried values.
        let first: Vec<Value> = [*start].into_iter().chain(slice.carried.iter().map(|&index| inits[index])).collect();
        out.push(Inst::new(Machine::Borrow { pipe }, &[], span));
        let mut build = Build { f: &mut self.unit.f, out, span };
        let [zero, one, count] = [0, 1, stages - 1].map(|number| build.int(DType::I32, number.into()));
        let (mut prologue, state) = (Block::default(), self.like(&first));
        prologue.args = [&[self.unit.f.new_value(DType::I32)], &state[..]].concat();
        prologue.yields = fetch.append(self, &state, &mut prologue.insts);
        let ahead = self.like(&first);
        let kind = LoopKind::Range { start: zero, end: count, step: one };
        out.push(Inst { blocks: vec![prologue], ..Inst::new(Op::Loop { kind, inits: first }, &ahead, span) });

        let (body, state) = (&mut inst.blocks[0], self.like(&ahead));
        inst.results.extend(self.like(&ahead));
        inits.extend(ahead);
        body.args.extend(&state);
        let mut fetching = Vec::new();
        body.yields.extend(fetch.append(self, &state, &mut fetching));
        body.insts.retain(|inst| !inst.results.iter().any(|result| loaded.contains(result)));
        // A warpgroup's product runs by itself, so fetching is free once it has started.
        let position = body.insts.iter().position(|inst| self.is_warpgroup_dot(inst)).map_or(0, |dot| dot + 1);
        body.insts.splice(position..position, fetching);
        body.insts.insert(0, Inst::new(Op::Pop { pipe }, &loaded, original.insts[slice.loads[0]].span));
        out.extend([inst, Inst::new(Machine::GiveBack { pipe }, &[], span)]);
    }

    fn is_warpgroup_dot(&self, inst: &Inst) -> bool {
        let Op::Dot { a, precision, .. } = inst.op else { return false };
        product_of(self.unit, a, inst.results[0], precision, self.unit.options.num_warps) == Product::Warpgroup
    }

    fn like(&mut self, values: &[Value]) -> Vec<Value> {
        values.iter().map(|&value| self.unit.f.new_value(self.unit.f.ty(value).clone())).collect()
    }
}

impl Slice {
    /// Adds what an instruction needs from the body; `None` if some of that cannot run early, or twice.
    fn include(&mut self, body: &Block, positions: &FxHashMap<Value, usize>, inst: &Inst) -> Option<()> {
        let is_cheap = |inst: &Inst| match inst.op {
            Op::Dot { .. } | Op::Loop { .. } => false,
            Op::Load { hints, .. } => !hints.volatile,
            ref op => op.is_pure() || matches!(op, Op::If { .. }),
        };
        let mut open = inst.op.operands().to_vec();
        while let Some(value) = open.pop() {
            if let Some(&position) = positions.get(&value) {
                let needed = &body.insts[position];
                if self.loads.contains(&position) || needed.any(&|inst| !is_cheap(inst)) {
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

/// One step of the copy that runs ahead.
struct Fetch<'a> {
    body: &'a Block,
    slice: &'a Slice,
    pipe: PipeId,
    end: Value,
    step: Value,
    span: Span,
}

impl Fetch<'_> {
    /// Pushes the tiles of the trip that `state` describes, if there is such a trip, and returns the next state.
    fn append(&self, pipeliner: &mut Pipeliner, state: &[Value], out: &mut Vec<Inst>) -> Vec<Value> {
        let Self { body, slice, pipe, end, step, span } = *self;
        let next = pipeliner.like(state);
        let unit = &mut *pipeliner.unit;
        let args = [0].into_iter().chain(slice.carried.iter().map(|index| index + 1)).map(|index| body.args[index]);
        let mut renamer = Renamer(args.zip(state.iter().copied()).collect());
        let mut then = Block::default();
        let loads_last = (0..body.insts.len()).filter(|position| slice.needs.contains(position));
        for original in loads_last.chain(slice.loads.iter().copied()).map(|position| &body.insts[position]) {
            let copy = renamer.copy(&mut unit.f, original);
            if let Some(descriptor) = original.results.first().and_then(|made| unit.descriptors.get(made)).cloned() {
                unit.descriptors.insert(copy.results[0], descriptor);
            }
            then.insts.push(copy);
        }
        let values = slice.loads.iter().map(|&position| renamer.get(body.insts[position].results[0])).collect();
        then.insts.push(Inst::new(Op::Push { pipe, values, to: None }, &[], span));
        let index = Build { f: &mut unit.f, out: &mut then.insts, span }.binary(BinaryOp::Add, state[0], step);
        then.yields =
            [index].into_iter().chain(slice.carried.iter().map(|&own| renamer.get(body.yields[own]))).collect();

        let mut build = Build { f: &mut unit.f, out, span };
        let zero = build.like(Op::Const(0), step);
        let [up, down] = [CompareOp::Lt, CompareOp::Gt].map(|op| {
            let (direction, short) = (build.compare(op, zero, step), build.compare(op, state[0], end));
            build.binary(BinaryOp::And, direction, short)
        });
        let cond = build.binary(BinaryOp::Or, up, down);
        let otherwise = Block { yields: state.to_vec(), ..Block::default() };
        out.push(Inst { blocks: vec![then, otherwise], ..Inst::new(Op::If { cond }, &next, span) });
        next
    }
}
