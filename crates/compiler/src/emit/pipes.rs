//! The protocol of a pipe.
//!
//! Each slot has a *full* and an *empty* mbarrier, and each role a cursor: the next slot, and the parity of the phase
//! to wait for. The producer starts on the parity of the phase before any, so that it finds every slot free.
//!
//! A producer that ends writes how many items it pushed. That takes no slot, so it cannot block. In a pipe whose items
//! go to one copy each, every copy has a ring of full barriers, and a word beside each says which slot to read.

use warploom_ir::{CompareOp, DType, PipeId, Value};
use warploom_ptx::{
    Access, Arith, BinaryOp, Compare, Control, Mbarrier, MbarrierOp, Pred, Reg, RegClass, Scope, Sem, Space, Ty,
};

use super::Emitter;
use super::code::Code;
use super::val::Val;
use crate::unit::PipePlan;

/// A producer's place in a pipe.
#[derive(Clone)]
pub struct Cursor {
    own: Position,
    /// In a directed pipe, its place in each copy's ring.
    rings: Vec<Position>,
}

/// A place in a ring. These registers change.
#[derive(Clone, Copy)]
pub struct Position {
    index: Reg,
    pub phase: Reg,
    count: Reg,
    stages: u32,
}

impl Position {
    pub fn new(code: &mut Code, stages: u32, phase: i32) -> Self {
        let [index, phase, count] = [0, phase, 0].map(|first| code.variable(RegClass::B32, first));
        Self { index, phase, count, stages }
    }

    pub fn index(self, code: &mut Code) -> Val {
        if self.stages == 1 { Val::ZERO } else { code.variable(RegClass::B32, self.index).into() }
    }

    pub fn advance(self, code: &mut Code, guard: Val) {
        let Self { index, phase, count, stages } = self;
        code.guarded(guard, Arith::binary(BinaryOp::Add, Ty::U32, count, count, 1));
        code.guarded(guard, Arith::binary(BinaryOp::Add, Ty::U32, index, index, 1));
        let wraps = code.fresh(RegClass::Pred);
        code.push(Arith::setp(Compare::Eq, Ty::U32, wraps, index, stages));
        code.push(Arith::Selp { ty: Ty::B32, d: index, a: 0.into(), b: index.into(), p: wraps.into() });
        code.push_if(wraps, Arith::binary(BinaryOp::Xor, Ty::B32, phase, phase, 1));
    }
}

/// For words that every lane reads, with no barrier before they are written again.
fn polled() -> Access {
    Access::ordered(Space::Shared, Sem::Relaxed, Scope::Cta)
}

impl PipePlan {
    /// Ordinary reads of a slot that other blocks refill need ordering at the cluster's scope. Reads by the tensor
    /// cores have finished before the arrival, and do without its cost.
    fn across_cluster(&self, sem: Sem) -> Option<(Sem, Scope)> {
        (self.multicast && self.read_by_threads).then_some((sem, Scope::Cluster))
    }
}

impl Emitter<'_> {
    pub(super) fn open_pipes(&mut self, role: Value) {
        for (pipe, plan) in self.unit.pipes.iter().enumerate() {
            if plan.producer == Some(role) {
                let own = Position::new(&mut self.code, plan.stages, 1);
                let rings = if plan.directed { plan.rings } else { 0 };
                let rings = (0..rings).map(|_| Position::new(&mut self.code, plan.stages, 0)).collect();
                self.team.pushing.insert(PipeId(pipe), Cursor { own, rings });
            }
            if plan.consumers.contains(&role) {
                self.team.popping.insert(PipeId(pipe), Position::new(&mut self.code, plan.stages, 0));
            }
        }
    }

    pub(super) fn wait(&mut self, barrier: Val, parity: Reg, order: Option<(Sem, Scope)>) {
        let (addr, d, again) =
            (self.code.address(barrier, DType::U32), self.code.fresh(RegClass::Pred), self.code.label());
        self.code.place(again);
        let op = match self.code.target.since_hopper() {
            true => MbarrierOp::TryWaitParity { d, parity: parity.into(), suspend_ns: None },
            false => MbarrierOp::TestWaitParity { d, parity: parity.into() },
        };
        self.code.push(Mbarrier { order, ..Mbarrier::shared(addr, op) });
        self.code.branch(Some(!Pred::from(d)), again);
    }

    /// Waits on a barrier that is used again and again.
    pub(super) fn wait_and_flip(&mut self, barrier: Val, phase: Reg) {
        self.wait(barrier, phase, None);
        self.code.push(Arith::binary(BinaryOp::Xor, Ty::B32, phase, phase, 1));
    }

    pub(super) fn arrive(&mut self, guard: Val, barrier: Val) {
        self.mbarrier(guard, barrier, MbarrierOp::Arrive { state: None, count: None });
    }

    pub(super) fn claim(&mut self, pipe: PipeId, to: Option<Value>, result: Value) {
        let (plan, Cursor { own, rings }) = (&self.unit.pipes[pipe.0], self.team.pushing[&pipe].clone());
        let slot = own.index(&mut self.code);
        let empty = self.indexed(plan.empty().start, slot, 8);
        self.wait(empty, own.phase, plan.across_cluster(Sem::Acquire));
        own.advance(&mut self.code, Val::TRUE);

        let mut entry = slot;
        if let Some(to) = to.map(|to| self.scalar(to)) {
            let no_such_copy = self.code.compare(CompareOp::Ge, DType::U32, to, Val::constant(plan.rings.into()));
            self.code.guarded(no_such_copy, Control::Trap);
            for (copy, ring) in (0u32..).zip(rings) {
                let chosen = self.code.compare(CompareOp::Eq, DType::U32, to, Val::constant(copy.into()));
                let index = ring.index(&mut self.code).offset(DType::U32, copy * plan.stages);
                entry = self.code.select(DType::U32, chosen, index, entry);
                ring.advance(&mut self.code, chosen);
            }
            let word = self.indexed(plan.directory().start, entry, 4);
            self.write_word(word, slot, polled());
        }
        let full = self.indexed(plan.full().start, entry, 8);
        self.team.claimed.insert(result, full);
        self.define(result, [slot]);
    }

    /// Waits as the next claim will, and leaves the slot to it.
    pub(super) fn reserve(&mut self, pipe: PipeId, result: Value) {
        let (plan, own) = (&self.unit.pipes[pipe.0], self.team.pushing[&pipe].own);
        let slot = own.index(&mut self.code);
        let empty = self.indexed(plan.empty().start, slot, 8);
        self.wait(empty, own.phase, plan.across_cluster(Sem::Acquire));
        self.define(result, [slot]);
    }

    pub(super) fn expect(&mut self, pipe: PipeId, slot: Value, bytes: u32) {
        let plan = &self.unit.pipes[pipe.0];
        let (bytes, counts) = if plan.paired { (2 * bytes, self.leads_pair()) } else { (bytes, Val::TRUE) };
        let guard = self.code.both(self.team.leader, counts);
        let op = match plan.published {
            true => MbarrierOp::ExpectTx { bytes: bytes.into() },
            false => MbarrierOp::ArriveExpectTx { state: None, bytes: bytes.into() },
        };
        self.mbarrier(guard, self.team.claimed[&slot], op);
    }

    pub(super) fn publish(&mut self, slot: Value) {
        self.arrive(self.team.elected, self.team.claimed[&slot]);
    }

    pub(super) fn close(&mut self, pipe: PipeId) {
        let Cursor { own, rings } = self.team.pushing[&pipe].clone();
        let rings = if rings.is_empty() { vec![own] } else { rings };
        for (word, ring) in self.unit.pipes[pipe.0].ends().step_by(4).zip(rings) {
            self.write_word(self.shared.offset(DType::U32, word), ring.count.into(), polled());
        }
    }

    /// The consumer's ring, and its entry in the pipe's tables for its next item.
    fn next_entry(&mut self, pipe: PipeId) -> (Val, Val) {
        let plan = &self.unit.pipes[pipe.0];
        let ring = if plan.directed { self.team.copy } else { Val::ZERO };
        let first = self.code.multiply(DType::U32, ring, Val::constant(plan.stages.into()));
        let index = self.team.popping[&pipe].index(&mut self.code);
        (ring, self.code.add(DType::U32, first, index))
    }

    pub(super) fn receive(&mut self, pipe: PipeId, result: Value) {
        let (plan, own, (_, entry)) = (&self.unit.pipes[pipe.0], self.team.popping[&pipe], self.next_entry(pipe));
        let full = self.indexed(plan.full().start, entry, 8);
        if plan.paired {
            let (leads, skipped) = (self.leads_pair(), self.code.label());
            self.branch_unless(leads, skipped);
            self.scoped(false, |this| this.wait(full, own.phase, None));
            self.code.place(skipped);
        } else {
            self.wait(full, own.phase, None);
        }
        own.advance(&mut self.code, Val::TRUE);
        let mut slot = entry;
        if plan.directed {
            let word = self.indexed(plan.directory().start, entry, 4);
            slot = self.read_word(word, polled()).into();
        }
        self.define(result, [slot]);
    }

    /// Tests the barrier rather than sleep on it, since the end of the pipe would not wake a sleeper.
    pub(super) fn poll(&mut self, pipe: PipeId, result: Value) {
        let (plan, own, (ring, entry)) = (&self.unit.pipes[pipe.0], self.team.popping[&pipe], self.next_entry(pipe));
        let (full, end) = (self.indexed(plan.full().start, entry, 8), self.indexed(plan.ends().start, ring, 4));
        let (d, more, again, done) =
            (self.code.fresh(RegClass::Pred), self.code.fresh(RegClass::Pred), self.code.label(), self.code.label());
        self.code.place(again);
        let pushed = self.read_word(end, polled());
        self.code.push(Arith::setp(Compare::Ne, Ty::U32, more, pushed, own.count));
        self.code.branch(Some(!Pred::from(more)), done);
        self.mbarrier(Val::TRUE, full, MbarrierOp::TestWaitParity { d, parity: own.phase.into() });
        self.code.branch(Some(!Pred::from(d)), again);
        self.code.place(done);
        self.define(result, [more.into()]);
    }

    pub(super) fn release(&mut self, pipe: PipeId, slot: Value, optional: bool) {
        let (plan, slot) = (&self.unit.pipes[pipe.0], self.scalar(slot));
        let exists = if optional { self.code.compare(CompareOp::Ge, DType::I32, slot, Val::ZERO) } else { Val::TRUE };
        let (guard, empty) = (self.code.both(self.team.elected, exists), self.indexed(plan.empty().start, slot, 8));
        if !plan.multicast {
            return self.arrive(guard, empty);
        }
        // Every block's producer writes a share of this slot, so each must hear that it is free.
        for rank in 0..self.unit.options.cluster {
            let (addr, op) = (self.in_block(empty, rank).into(), MbarrierOp::Arrive { state: None, count: None });
            self.code.guarded(
                guard,
                Mbarrier { op, space: Space::SharedCluster, order: plan.across_cluster(Sem::Release), addr },
            );
        }
    }
}
