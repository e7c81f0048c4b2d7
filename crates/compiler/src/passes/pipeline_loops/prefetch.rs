//! The form in which the block feeds itself. A copy of the arithmetic that leads to the loads runs ahead:
//!
//! ```text
//! for _ in range(stages - 1): fetch()
//! for i in range(start, end, step):
//!     a, b = pipe.pop()
//!     acc = dot(a, b, acc)
//!     fetch()             # if a trip is left: pipe.push(load(..), load(..))
//! ```
//!
//! The kernel's body becomes its one role, and each pipe has its memory only while its loop runs.

use warploom_ir::{BinaryOp, Block, CompareOp, DType, Inst, LoopKind, Machine, Op, PipeId, Schedule, Span, Value};

use super::boxes::Pusher;
use super::select::Slice;
use super::{Slices, install, new_pipe, pop_instead, slice_of};
use crate::analysis::runs_by_itself;
use crate::passes::build::{Build, Renamer};
use crate::unit::Unit;

pub fn run(unit: &mut Unit, slices: &Slices) {
    let mut body = std::mem::take(&mut unit.f.body);
    let mut pusher = Pusher::new(unit, &body);
    block(&mut pusher, slices, &mut body);
    install(unit, vec![("program", unit.options.num_warps, body)]);
}

fn block(pusher: &mut Pusher, slices: &Slices, body: &mut Block) {
    for mut inst in std::mem::take(&mut body.insts) {
        inst.blocks.iter_mut().for_each(|nested| block(pusher, slices, nested));
        match slice_of(slices, &inst) {
            Some(slice) => pipeline(pusher, inst, slice, &mut body.insts),
            None => body.insts.push(inst),
        }
    }
}

fn like(unit: &mut Unit, values: &[Value]) -> Vec<Value> {
    values.iter().map(|&value| unit.f.new_value(unit.f.ty(value).clone())).collect()
}

fn pipeline(pusher: &mut Pusher, mut inst: Inst, slice: &Slice, out: &mut Vec<Inst>) {
    let (span, original, pipe) = (inst.span, inst.blocks[0].clone(), new_pipe(pusher.unit, &inst, slice));
    let Op::Loop { kind: LoopKind::Range { start, end, step, .. }, inits } = &mut inst.op else { return };
    let fetch = Fetch { body: &original, slice, pipe, end: *end, step: *step, span };

    // The state of the copy that runs ahead: its index, then its carried values.
    let first: Vec<Value> = [*start].into_iter().chain(slice.carried.iter().map(|&index| inits[index])).collect();
    out.push(Inst::new(Machine::Borrow { pipe }, &[], span));
    let mut build = Build { f: &mut pusher.unit.f, out, span };
    let [zero, one, count] = [0, 1, slice.stages - 1].map(|number| build.int(DType::I32, number.into()));
    let (mut prologue, state) = (Block::default(), like(pusher.unit, &first));
    prologue.args = [&[pusher.unit.f.new_value(DType::I32)], &state[..]].concat();
    prologue.yields = fetch.append(pusher, &state, out, &mut prologue.insts);
    let ahead = like(pusher.unit, &first);
    let kind = LoopKind::Range { start: zero, end: count, step: one, schedule: Schedule::default() };
    out.push(Inst { blocks: vec![prologue], ..Inst::new(Op::Loop { kind, inits: first }, &ahead, span) });

    let (body, state) = (&mut inst.blocks[0], like(pusher.unit, &ahead));
    inst.results.extend(like(pusher.unit, &ahead));
    inits.extend(ahead);
    body.args.extend(&state);
    let mut fetching = Vec::new();
    body.yields.extend(fetch.append(pusher, &state, out, &mut fetching));
    pop_instead(body, slice, pipe);
    // Fetching is free once such a product has started.
    let starts = |inst: &Inst| runs_by_itself(pusher.unit, inst, pusher.unit.options.num_warps);
    // After another kind, the slot to refill has long been free, so the warps need not keep in step. But with two
    // stages the loads would then have nothing to overlap, unless a second product follows.
    let is_dot = |inst: &Inst| matches!(inst.op, Op::Dot { .. });
    let can_wait = slice.stages > 2 || body.insts.iter().filter(|inst| is_dot(inst)).count() > 1;
    let first_dot = body.insts.iter().position(is_dot).filter(|_| can_wait);
    let position = body.insts.iter().position(starts).or(first_dot).unwrap_or(0) + 1;
    body.insts.splice(position..position, fetching);
    out.extend([inst, Inst::new(Machine::GiveBack { pipe }, &[], span)]);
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
    fn append(&self, pusher: &mut Pusher, state: &[Value], before: &mut Vec<Inst>, out: &mut Vec<Inst>) -> Vec<Value> {
        let Self { body, slice, pipe, end, step, span } = *self;
        let args = [0].into_iter().chain(slice.carried.iter().map(|index| index + 1)).map(|index| body.args[index]);
        let mut renamer = Renamer(args.zip(state.iter().copied()).collect());
        let needed = (0..body.insts.len()).filter(|position| slice.needs.contains(position));
        let mut copy = |position: usize| renamer.copy(&mut pusher.unit.f, &body.insts[position]);
        let mut then = Block { insts: needed.map(&mut copy).collect(), ..Block::default() };
        let loads = slice.loads.iter().copied().map(copy).collect();
        pusher.learn(&renamer, &then);
        pusher.push(pipe, loads, state, before, &mut then.insts);
        let f = &mut pusher.unit.f;
        let index = Build { f, out: &mut then.insts, span }.binary(BinaryOp::Add, state[0], step);
        then.yields =
            [index].into_iter().chain(slice.carried.iter().map(|&own| renamer.get(body.yields[own]))).collect();

        let mut build = Build { f, out, span };
        let zero = build.like(Op::Const(0), step);
        let [up, down] = [CompareOp::Lt, CompareOp::Gt].map(|op| {
            let (direction, short) = (build.compare(op, zero, step), build.compare(op, state[0], end));
            build.binary(BinaryOp::And, direction, short)
        });
        let (cond, next) = (build.binary(BinaryOp::Or, up, down), like(pusher.unit, state));
        let otherwise = Block { yields: state.to_vec(), ..Block::default() };
        out.push(Inst { blocks: vec![then, otherwise], ..Inst::new(Op::If { cond }, &next, span) });
        next
    }
}
