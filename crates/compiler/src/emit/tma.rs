//! Copies by the Tensor Memory Accelerator. The team's leader issues them.

use warploom_ir::{AtomicOp, BinaryOp, CompareOp, DType, Transfer, Value};
use warploom_layout::Boxes;
use warploom_ptx::{Address, Convert, CtaGroup, MbarrierOp, Operand, RegClass, Space, Special, Tma};

use super::Emitter;
use super::code::Pure;
use super::global::atomic_op;
use super::val::Val;

impl Emitter<'_> {
    pub(super) fn tensor_map(&mut self, map: usize) -> Operand {
        let a = self.code.mov(RegClass::B64, self.maps[map]).into();
        self.code
            .pure(RegClass::B64, |d| Pure::Convert(Convert::Cvta { space: Space::Param, to_space: false, d, a }))
            .into()
    }

    /// The coordinates, innermost first, and the address in shared memory of each box of a view.
    fn boxes(&mut self, view: Value, offsets: &[Value], shares: u32) -> Vec<(Vec<Operand>, Address)> {
        let boxes = Boxes::new(&self.unit.views[&view], shares).expect("the view was laid out for TMA");
        let one = |(position, start): (Vec<u32>, u32)| {
            let coordinate = |(&offset, within): (&Value, u32)| {
                self.code.register(self.scalar(offset).offset(DType::I32, within), DType::I32).into()
            };
            let coords = offsets.iter().zip(position).rev().map(coordinate).collect();
            (coords, self.code.address(self.scalar(view).offset(DType::U32, start), DType::U32))
        };
        boxes.copies.into_iter().map(one).collect()
    }

    fn ticket(&mut self, ticket: usize) -> Val {
        let tickets = self.team.plan.tickets;
        self.indexed(tickets.offset + 8 * ticket as u32, self.team.copy, 8 * tickets.count)
    }

    pub(super) fn tma_load(&mut self, map: usize, offsets: &[Value], to: Value, transfer: &Transfer, multicast: bool) {
        let paired = matches!(*transfer, Transfer::Slot { pipe, .. } if self.unit.pipes[pipe.0].paired);
        let barrier = match *transfer {
            Transfer::Slot { slot, .. } if paired => self.in_block(self.team.claimed[&slot], 0).into(),
            Transfer::Slot { slot, .. } => self.team.claimed[&slot],
            Transfer::Own(ticket) => {
                let (barrier, bytes) = (self.ticket(ticket), self.f.tile(to).bytes().into());
                self.mbarrier(self.team.leader, barrier, MbarrierOp::ArriveExpectTx { state: None, bytes });
                barrier
            }
        };
        let (map, mbar) = (self.tensor_map(map), self.code.address(barrier, DType::U32));
        let shares = if multicast { self.unit.options.cluster } else { 1 };
        let boxes = self.boxes(to, offsets, shares);
        // Boxes that the blocks cannot share evenly go round with the slots.
        let first = match *transfer {
            Transfer::Slot { slot, .. } if !(boxes.len() as u32).is_multiple_of(shares) => self.scalar(slot),
            _ => Val::ZERO,
        };
        for (index, (coords, dst)) in (0u32..).zip(boxes) {
            let (mut guard, mut blocks) = (self.team.leader, None);
            if multicast {
                let rank = self.code.mov(RegClass::B32, Special::ClusterCtarank).into();
                let (turn, count) = (first.offset(DType::U32, index), Val::constant(shares.into()));
                let owner = self.code.integer(BinaryOp::Rem, DType::U32, turn, count);
                let mine = self.code.compare(CompareOp::Eq, DType::U32, rank, owner);
                (guard, blocks) =
                    (self.code.both(guard, mine), Some(self.code.mov(RegClass::B16, (1 << shares) - 1).into()));
            }
            let group = if paired { CtaGroup::Two } else { CtaGroup::One };
            self.code.guarded(guard, Tma::Load { group, dst, map, coords, mbar, multicast: blocks, policy: None });
        }
    }

    pub(super) fn await_load(&mut self, ticket: usize) {
        let barrier = self.ticket(ticket);
        self.wait_and_flip(barrier, self.team.tickets[ticket]);
    }

    pub(super) fn tma_store(&mut self, map: usize, offsets: &[Value], from: Value, reduce: Option<AtomicOp>) {
        let (map, reduce) = (self.tensor_map(map), reduce.map(atomic_op));
        for (coords, src) in self.boxes(from, offsets, 1) {
            self.code.guarded(self.team.leader, Tma::Store { reduce, map, coords, src, policy: None });
        }
        // Groups are each thread's own, so committing and waiting do nothing in the others. ptxas would turn a
        // predicate on either into a divergent branch.
        self.code.push(Tma::Commit);
    }
}
