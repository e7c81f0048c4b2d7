//! Loops over programs that steal them, by cluster launch control.
//!
//! At the top of each trip, one lane of the cluster asks to cancel a cluster that has not started. The response reaches
//! a slot in every block while the trip runs, and each warp that loops reads it at the bottom. So a request is made
//! only once the one before is known to have succeeded, as the hardware demands.
//!
//! A slot has a *full* mbarrier in each block, and an *empty* one in the first, on which all those warps arrive.

use std::ops::Range;

use warploom_ir::{CompareOp, DType, Value};
use warploom_ptx::{
    Arith, Barrier, BinaryOp, CancelQuery, LaunchControl, Mbarrier, MbarrierOp, Memory, Reg, RegClass, Scope, Sem,
    Space, Special, Ty,
};

use super::Emitter;
use super::pipes::Position;
use super::val::Val;
use crate::analysis::stealing_loops;
use crate::unit::Unit;

/// A loading role is up to two programs ahead of the one that stores, and must not wait for it here.
const SLOTS: u32 = 3;
const RESPONSE_BYTES: u32 = 16;

#[derive(Clone, Copy)]
pub struct Responses {
    /// Where the slots are, after the rest of shared memory. Their barriers follow.
    start: u32,
    /// The warps of the cluster that read each.
    readers: u32,
    /// The item of the loop that asks.
    asker: Value,
}

impl Responses {
    /// `None` if the kernel does not steal.
    pub fn plan(unit: &Unit) -> Option<Self> {
        let loops = unit.options.target.has_tensor_memory().then(|| stealing_loops(&unit.f))?;
        let warps = |role: Option<Value>| role.map_or(unit.warps, |id| unit.roles[&id].warps * unit.roles[&id].copies);
        let readers = unit.options.cluster * loops.iter().map(|each| warps(each.role)).sum::<u32>();
        let plan =
            Self { start: unit.shared_bytes.next_multiple_of(RESPONSE_BYTES), readers, asker: loops.first()?.item };
        (plan.end() <= unit.options.target.shared_bytes()).then_some(plan)
    }

    fn full(self) -> u32 {
        self.start + SLOTS * RESPONSE_BYTES
    }

    fn empty(self) -> u32 {
        self.full() + SLOTS * 8
    }

    pub fn end(self) -> u32 {
        self.empty() + SLOTS * 8
    }

    /// The barriers, and the arrivals that each takes.
    pub fn barriers(self) -> [(Range<u32>, u32); 2] {
        [(self.full()..self.empty(), 1), (self.empty()..self.end(), self.readers)]
    }
}

/// A team's place in the responses, and the program that it is running. These registers change.
#[derive(Clone, Copy)]
pub struct Thief {
    plan: Responses,
    position: Position,
    program: [Reg; 3],
}

impl Emitter<'_> {
    pub(super) fn start_stealing(&mut self, plan: Responses) -> Thief {
        let program = Special::CTAID.map(|axis| {
            let id = self.code.variable(RegClass::B32, axis);
            self.code.restrict(id, i32::MAX as u64)
        });
        Thief { plan, position: Position::new(&mut self.code, SLOTS, 0), program }
    }

    fn rank(&mut self) -> Val {
        if self.unit.options.cluster == 1 {
            Val::ZERO
        } else {
            self.code.mov(RegClass::B32, Special::ClusterCtarank).into()
        }
    }

    fn among_blocks(&self, sem: Sem) -> Option<(Sem, Scope)> {
        (self.unit.options.cluster > 1).then_some((sem, Scope::Cluster))
    }

    /// At the top of a trip: defines the loop's item, and asks for the next program if this is the loop that does.
    pub(super) fn begin_program(&mut self, Thief { plan, position, program }: Thief, item: Value) {
        self.define(item, [program[0].into()]);
        self.stolen = Some(program);
        if item != plan.asker {
            return;
        }
        let (slot, rank) = (position.index(&mut self.code), self.rank());
        let [first_copy, first_block] =
            [self.team.copy, rank].map(|index| self.code.compare(CompareOp::Eq, DType::U32, index, Val::ZERO));
        let (leader, full) = (self.code.both(self.team.leader, first_copy), self.indexed(plan.full(), slot, 8));
        self.mbarrier(leader, full, MbarrierOp::ArriveExpectTx { state: None, bytes: RESPONSE_BYTES.into() });

        let skipped = self.code.label();
        self.branch_unless(first_block, skipped);
        self.scoped(false, |this| {
            let (empty, previous) = (this.indexed(plan.empty(), slot, 8), this.code.fresh(RegClass::B32));
            this.code.push(Arith::binary(BinaryOp::Xor, Ty::B32, previous, position.phase, 1));
            this.wait(empty, previous, this.among_blocks(Sem::Acquire));
        });
        self.code.place(skipped);
        let (asks, response) = (self.code.both(leader, first_block), self.indexed(plan.start, slot, RESPONSE_BYTES));
        let [dst, mbar] = [response, full].map(|address| self.code.address(address, DType::U32));
        self.code.guarded(asks, LaunchControl::TryCancel { dst, mbar, multicast: self.unit.options.cluster > 1 });
    }

    /// At the bottom of a trip: moves on to the next program, and gives whether there is one.
    pub(super) fn take_program(&mut self, Thief { plan, position, program }: Thief) -> Val {
        let slot = position.index(&mut self.code);
        let [response, full, empty] = [(plan.start, RESPONSE_BYTES), (plan.full(), 8), (plan.empty(), 8)]
            .map(|(start, stride)| self.indexed(start, slot, stride));
        self.wait(full, position.phase, self.among_blocks(Sem::Acquire));
        position.advance(&mut self.code, Val::TRUE);

        let (addr, halves) =
            (self.code.address(response, DType::U32), [(); 2].map(|()| self.code.fresh(RegClass::B64)));
        self.code.push(Memory::Load { access: Space::Shared.into(), ty: Ty::B64, d: halves.to_vec(), addr });
        let (response, took) = (halves.map(Into::into), self.code.fresh(RegClass::Pred));
        self.code.push(LaunchControl::QueryCancel { query: CancelQuery::IsCanceled, d: took, response });
        let [x, y, z] = [CancelQuery::FirstCtaidX, CancelQuery::FirstCtaidY, CancelQuery::FirstCtaidZ].map(|query| {
            let d = self.code.variable(RegClass::B32, -1);
            self.code.push_if(took, LaunchControl::QueryCancel { query, d, response });
            self.made_uniform(d.into(), DType::U32)
        });

        // The next response to this slot is written through the asynchronous proxy.
        self.code.push(Barrier::FenceProxyAsync { space: Space::Shared });
        self.code.push(Barrier::WarpSync { mask: (-1).into() });
        if self.unit.options.cluster == 1 {
            self.arrive(self.team.elected, empty);
        } else {
            let (addr, op) = (self.in_block(empty, 0).into(), MbarrierOp::Arrive { state: None, count: None });
            let order = self.among_blocks(Sem::Release);
            self.code.guarded(self.team.elected, Mbarrier { op, space: Space::SharedCluster, order, addr });
        }

        let rank = self.rank();
        for (variable, id) in program.into_iter().zip([self.code.add(DType::U32, x, rank), y, z]) {
            let id = self.code.operand(id, DType::U32);
            self.code.assign(variable, id);
        }
        self.code.compare(CompareOp::Ge, DType::I32, x, Val::ZERO)
    }
}
