//! Decides whether a launch chooses the size of the block, and finds barriers that only some threads reach.
//!
//! A branch or a loop that depends only on `threadIdx.x` and constants is evaluated here for every thread. If it
//! parts them and holds a barrier, that is a mistake in any block that is wide enough to have threads on both sides.
//! The simulator finds the cases that depend on data.

use rustc_hash::FxHashMap;
use warploom_ir::thread::Thread;
use warploom_ir::{Block, Function, Inst, LoopKind, Op, Span, UnaryOp, Value};

use crate::analysis::Definitions;
use crate::error::{Error, Result};
use crate::unit::{Unit, warps_of};
use crate::{SplitBarrier, ThreadFacts, fold};

const MOST_WARPS: u32 = 32;

pub fn run(unit: &mut Unit) -> Result {
    let f = &unit.f;
    let present = f.thread_level || f.body.any(&|inst| matches!(inst.op, Op::Thread(Thread::Region { .. })));
    if !present {
        return Ok(());
    }
    let open = f.thread_level && unit.roles.is_empty();
    if open {
        unit.warps = MOST_WARPS;
    }
    let mut checker = Checker { f, definitions: Definitions::of(&f.body), open, split: None };
    checker.block(&f.body, 32 * unit.warps)?;
    match checker.split {
        Some(split) if !open => return Err(split.diagnostic().into()),
        split => unit.threads = ThreadFacts { present, open, split },
    }
    Ok(())
}

struct Checker<'a> {
    f: &'a Function,
    definitions: Definitions,
    open: bool,
    /// The one that the narrowest block suffers from.
    split: Option<SplitBarrier>,
}

impl Checker<'_> {
    fn block(&mut self, block: &Block, threads: u32) -> Result {
        for inst in &block.insts {
            if let (Op::Thread(Thread::Region { .. }), Some(&result)) = (&inst.op, inst.results.first())
                && self.f.shape(result) != [threads]
            {
                let message = format!("the roles give this block {threads} threads, and `num_warps` does not");
                return Err(Error::mistake(inst.span, message, "call the function inside a role"));
            }
            if matches!(inst.op, Op::If { .. } | Op::Loop { .. })
                && let Some(barrier) = first_barrier(inst)
                && let Some(first) = self.way(inst, 0, threads)
                && let Some(thread) = (1..threads).find(|&t| self.way(inst, t, threads).is_some_and(|way| way != first))
                && self.split.as_ref().is_none_or(|known| thread < known.thread)
            {
                self.split = Some(SplitBarrier::new(thread, barrier, inst.span));
            }
            for (index, nested) in inst.blocks.iter().enumerate() {
                self.block(nested, 32 * warps_of(&inst.op, index, threads / 32))?;
            }
        }
        Ok(())
    }

    /// The side of a branch that a thread takes, or its trips round a loop, if that is known.
    fn way(&self, inst: &Inst, thread: u32, threads: u32) -> Option<i128> {
        let mut known = FxHashMap::default();
        let mut number = |value: Value| {
            let bits = self.evaluate(value, [thread, threads], &mut known, 0)?;
            Some(i128::from(self.f.dtype(value).extend(bits)))
        };
        match inst.op {
            Op::If { cond } => number(cond),
            Op::Loop { kind: LoopKind::Range { start, end, step, .. }, .. } => {
                let (length, step) = (number(end)? - number(start)?, number(step)?);
                Some((length + step - step.signum()).checked_div(step)?.max(0))
            }
            Op::Loop { kind: LoopKind::While, ref inits } => number(inits[0]),
            _ => None,
        }
    }

    fn evaluate(&self, value: Value, at: [u32; 2], known: &mut FxHashMap<Value, u64>, depth: u32) -> Option<u64> {
        const DEEPEST: u32 = 64;
        let ([thread, threads], dtype) = (at, self.f.dtype(value));
        if let Some(&bits) = known.get(&value) {
            return Some(bits);
        }
        if depth == DEEPEST || dtype.is_float() {
            return None;
        }
        let mut of = |value: Value| self.evaluate(value, at, known, depth + 1);
        let bits = match *self.definitions.get(value)? {
            Op::Const(bits) => bits,
            Op::Thread(Thread::Index(0)) => thread.into(),
            Op::Thread(Thread::Lane) if !self.open => (thread % 32).into(),
            Op::Thread(Thread::Extent(0)) if !self.open => threads.into(),
            Op::Unary { op: UnaryOp::Not, x } => dtype.truncate(!of(x)?),
            Op::Binary { op, a, b } => fold::binary(op, dtype, of(a)?, of(b)?)?,
            Op::Compare { op, a, b } => fold::compare(op, self.f.dtype(a), of(a)?, of(b)?).into(),
            Op::Cast { x, .. } => fold::cast(self.f.dtype(x), dtype, of(x)?),
            _ => return None,
        };
        known.insert(value, bits);
        Some(bits)
    }
}

/// The first operation inside the instruction that all the threads must perform together.
fn first_barrier(inst: &Inst) -> Option<Span> {
    let mut found = None;
    inst.walk(&mut |inner| {
        let waits = matches!(
            inner.op,
            Op::Thread(Thread::SyncThreads | Thread::SyncCluster) | Op::Push { .. } | Op::Pop { .. } | Op::TakeTurn
        );
        found = found.or(waits.then_some(inner.span));
    });
    found
}
