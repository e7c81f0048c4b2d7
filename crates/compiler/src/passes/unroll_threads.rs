//! Unrolls the small innermost loops of thread-level code, so that a thread has several loads in flight.
//!
//! A new loop takes several trips at once for as long as that many remain, and the old one takes the rest. Trips keep
//! their order, so no float sum changes. Only loads move: to the top, past what cannot change global memory.

use rustc_hash::{FxHashMap, FxHashSet};
use warploom_ir::thread::{Space, Thread};
use warploom_ir::{BinaryOp, Block, CompareOp, DType, Function, Inst, LoopKind, Op, Span, Value};

use super::build::lift;
use crate::error::Result;
use crate::unit::Unit;

/// The instructions that an unrolled body may have.
const BUDGET: usize = 320;

/// ptxas holds a small kernel to 32 registers unless it is given a limit, and then cannot overlap the trips of a loop.
/// With this one, a block of 1,024 threads still starts.
const REGISTERS: u32 = 64;
/// A kernel of more instructions might need more registers than that.
const SMALL: usize = 400;

pub fn run(unit: &mut Unit) -> Result {
    let f = &unit.f;
    let computes = |inst: &Inst| match (&inst.op, &inst.blocks[..]) {
        (Op::Loop { .. }, [body]) if factor(body).is_some() && !body.any(&loads_global) => {
            body.insts.iter().filter(|inner| inner.op.is_elementwise() && f.dtype(inner.results[0]).is_float()).count()
                >= 8
        }
        _ => false,
    };
    if f.thread_level
        && f.body.any(&computes)
        && size(&f.body) <= SMALL
        && !f.body.any(&|inst| matches!(inst.op, Op::Roles(_)))
    {
        unit.options.max_registers.get_or_insert(REGISTERS);
    }
    unit.with_body(|unit, body| {
        let inside = unit.f.thread_level;
        visit(&mut unit.f, body, inside);
    });
    Ok(())
}

fn visit(f: &mut Function, block: &mut Block, inside: bool) {
    for mut inst in std::mem::take(&mut block.insts) {
        let within = inside || matches!(inst.op, Op::Thread(Thread::Region { .. }));
        inst.blocks.iter_mut().for_each(|nested| visit(f, nested, within));
        if let (Op::Loop { kind: LoopKind::Range { start, end, step, .. }, inits }, [body]) =
            (&mut inst.op, &inst.blocks[..])
            && inside
            && f.dtype(*start) == DType::I32
            && let Some(factor) = factor(body)
        {
            let mut unroller = Unroller { f, span: inst.span, end: *end, step: *step, factor };
            let finals = unroller.main_loop(&mut block.insts, body, *start, inits);
            (*start, *inits) = (finals[1], finals[2..].to_vec());
        }
        block.insts.push(inst);
    }
}

fn loads_global(inst: &Inst) -> bool {
    matches!(inst.op, Op::Thread(Thread::Load { space: Space::Global, .. }))
}

fn size(block: &Block) -> usize {
    let mut size = 0;
    block.walk(&mut |_| size += 1);
    size
}

fn factor(body: &Block) -> Option<u32> {
    let is_plain = |inst: &Inst| match &inst.op {
        Op::Thread(Thread::Load { ordered, .. } | Thread::Store { ordered, .. }) => !ordered,
        op => op.is_pure() || matches!(op, Op::If { .. } | Op::Thread(Thread::Atomic { .. })),
    };
    // A load cannot pass a write that may be to the same place, so with both there is nothing to gain.
    let writes = body.any(&|inst| matches!(&inst.op, Op::Thread(op) if op.written().is_some()));
    if writes
        || body.any(&|inst| !is_plain(inst))
        || !body.any(&|inst| matches!(inst.op, Op::Thread(Thread::Load { .. })))
    {
        return None;
    }

    let most = if body.any(&loads_global) { 4 } else { 8 };
    [8, 4, 2].into_iter().find(|&factor| factor <= most && factor as usize * size(body) <= BUDGET)
}

struct Unroller<'a> {
    f: &'a mut Function,
    span: Span,
    end: Value,
    step: Value,
    factor: u32,
}

impl Unroller<'_> {
    /// Appends the new loop. It carries its test, the index, and then what the old one does.
    fn main_loop(&mut self, out: &mut Vec<Inst>, body: &Block, start: Value, inits: &[Value]) -> Vec<Value> {
        // The step must be positive, and small enough for its multiples not to wrap.
        let below = self.constant(out, DType::I32, u32::MAX);
        let below = self.binary(out, BinaryOp::Add, self.step, below);
        let (below, limit) = (self.unsigned(out, below), self.constant(out, DType::U32, 1 << 27));
        let (sane, first) = (self.less(out, below, limit), self.has_room(out, start));
        let first = self.binary(out, BinaryOp::And, sane, first);

        let inits = [&[first, start], inits].concat();
        let mut fresh =
            || -> Vec<Value> { inits.iter().map(|&init| self.f.new_value(self.f.ty(init).clone())).collect() };
        let (mut main, results) = (Block { args: fresh(), ..Block::default() }, fresh());
        let mut state = main.args[1..].to_vec();
        for _ in 0..self.factor {
            let mut names = body.args.iter().copied().zip(state.iter().copied()).collect();
            let trip = self.copy(&Block { args: Vec::new(), ..body.clone() }, &mut names);
            main.insts.extend(trip.insts);
            state = [vec![self.binary(&mut main.insts, BinaryOp::Add, state[0], self.step)], trip.yields].concat();
        }
        lift_loads(&mut main.insts);
        main.yields = [vec![self.has_room(&mut main.insts, state[0])], state].concat();
        out.push(Inst {
            blocks: vec![main],
            ..Inst::new(Op::Loop { kind: LoopKind::While, inits }, &results, self.span)
        });
        results
    }

    /// Whether `factor` more trips start before the end.
    fn has_room(&mut self, out: &mut Vec<Inst>, index: Value) -> Value {
        let others = self.constant(out, DType::I32, self.factor - 1);
        let (reach, left) =
            (self.binary(out, BinaryOp::Mul, self.step, others), self.binary(out, BinaryOp::Sub, self.end, index));
        let (reach, left) = (self.unsigned(out, reach), self.unsigned(out, left));
        let (some, enough) = (self.less(out, index, self.end), self.less(out, reach, left));
        self.binary(out, BinaryOp::And, some, enough)
    }

    /// The same block with values of its own. Only branches are nested in it, and those take no arguments.
    fn copy(&mut self, block: &Block, names: &mut FxHashMap<Value, Value>) -> Block {
        let mut copy = block.clone();
        copy.walk_mut(&mut |inst| {
            for result in &mut inst.results {
                let new = self.f.new_value(self.f.ty(*result).clone());
                names.insert(std::mem::replace(result, new), new);
            }
        });
        copy.each_use_mut(&mut |value| *value = names.get(value).copied().unwrap_or(*value));
        copy
    }

    fn constant(&mut self, out: &mut Vec<Inst>, dtype: DType, bits: u32) -> Value {
        self.f.append(out, Op::Const(bits.into()), dtype, self.span)
    }

    fn unsigned(&mut self, out: &mut Vec<Inst>, x: Value) -> Value {
        self.f.append(out, Op::Bitcast { x }, DType::U32, self.span)
    }

    fn binary(&mut self, out: &mut Vec<Inst>, op: BinaryOp, a: Value, b: Value) -> Value {
        self.f.append(out, Op::Binary { op, a, b }, self.f.dtype(a), self.span)
    }

    fn less(&mut self, out: &mut Vec<Inst>, a: Value, b: Value) -> Value {
        self.f.append(out, Op::Compare { op: CompareOp::Lt, a, b }, DType::Bool, self.span)
    }
}

/// Moves to the front the loads from global memory that wait for nothing but arithmetic, with that arithmetic.
fn lift_loads(insts: &mut Vec<Inst>) {
    let mut late = FxHashSet::default();
    let mut lifted = vec![false; insts.len()];
    for (inst, lifted) in insts.iter().zip(&mut lifted) {
        let early = !inst.op.operands().iter().any(|operand| late.contains(operand));
        *lifted = early && loads_global(inst);
        late.extend(inst.results.iter().copied().filter(|_| !(early && inst.op.is_pure())));
    }
    lift(insts, lifted);
}
