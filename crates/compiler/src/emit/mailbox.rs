//! The exchange of a tile among the blocks of a cluster, by `st.async`.
//!
//! A mailbox is a ring of buffers, and has two mbarriers that take turns to count the bytes from all blocks. `st.async`
//! releases nothing but its own bytes, so in a loop each block must also say that it has read a buffer. A release across
//! the cluster waits for all of the thread's global accesses. It therefore comes only at the end of each half of the
//! ring, and speaks for the whole of the other half.

use warploom_ir::thread::Thread;
use warploom_ir::{BinaryOp, CompareOp, DType, Inst, Machine, Op, Value};
use warploom_ptx::{
    self as ptx, Address, Arith, Barrier, Convert, Mbarrier, MbarrierOp, Memory, Reg, RegClass, Scope, Sem, Space,
    Special, Ty,
};

use super::Emitter;
use super::val::Val;

impl Emitter<'_> {
    /// Whether the first exchange is what waits for the other blocks to set up their mbarriers. The loads before it
    /// then start at once.
    pub(super) fn joins_late(&self) -> bool {
        let exchanges = |inst: &Inst| matches!(inst.op, Op::Machine(Machine::Exchange { .. }));
        let synchronizes =
            |inst: &Inst| matches!(inst.op, Op::Machine(Machine::ClusterBarrier) | Op::Thread(Thread::SyncCluster));
        self.f.body.insts.iter().find(|inst| inst.any(&exchanges)).is_some_and(exchanges)
            && !self.f.body.any(&synchronizes)
            && !self.spans_cluster()
            && !self.unit.tensor.paired
    }

    pub(super) fn exchange(&mut self, mailbox: usize, value: Value, result: Value) {
        if mailbox == 0 && self.joins_late() {
            self.code.push(Barrier::ClusterWait { aligned: true });
        }
        let (plan, count) = (&self.unit.mailboxes[mailbox], self.exchanges[mailbox]);
        let uses: Val = self.code.variable(RegClass::B32, count).into();
        self.code.push(Arith::binary(ptx::BinaryOp::Add, Ty::U32, count, count, 1));
        let (half, phase) = (self.code.mask(DType::U32, uses, 1), self.code.shift_right(DType::U32, uses, 1));
        let first = self.code.multiply(DType::U32, self.team.copy, Val::constant(2));
        let slot = self.code.integer(BinaryOp::Add, DType::U32, first, half);
        let barrier = self.indexed(plan.barriers().start, slot, 8);
        let depth = plan.depth();
        let ring = self.code.multiply(DType::U32, first, Val::constant(depth.into()));
        let place = self.code.mask(DType::U32, uses, (2 * depth - 1).into());
        let place = self.code.integer(BinaryOp::Add, DType::U32, ring, place);
        let buffer = self.indexed(plan.offset, place, plan.stride());

        let expect = MbarrierOp::ArriveExpectTx { state: None, bytes: plan.whole.bytes().into() };
        self.mbarrier(self.team.leader, barrier, expect);
        self.send(mailbox, value, buffer, barrier);
        let parity = self.code.mask(DType::U32, phase, 1);
        let parity = self.code.register(parity, DType::U32);
        if plan.repeats {
            let within = self.code.mask(DType::U32, uses, (depth - 1).into());
            self.meet(barrier, parity, within, Val::constant((depth - 1).into()));
        } else {
            self.wait(barrier, parity, None);
        }

        let (layout, dtype) = (self.layout_of_any(result), self.f.dtype(result));
        let (kind, steps) = self.steps_from(buffer, &plan.whole, &layout, false);
        let mut vals = vec![Val::ZERO; layout.registers()];
        for (addr, registers) in steps {
            let words = self.read(kind, addr, word_of(dtype), registers.len());
            for (register, word) in registers.into_iter().zip(words) {
                vals[register as usize] = match dtype.bits() {
                    1 => self.code.cast(word, DType::U32, DType::Bool),
                    8 | 16 => Val { part: Some(0), ..word },
                    _ => word,
                };
            }
        }
        self.define(result, vals);
    }

    /// Makes one arrival for each block, and waits. At the `last` place of a half the arrivals go to those blocks.
    fn meet(&mut self, barrier: Val, parity: Reg, place: Val, last: Val) {
        let blocks = Val::constant(self.unit.options.cluster.into());
        let chosen = self.code.compare(CompareOp::Lt, DType::U32, self.team.thread, blocks);
        let ends = self.code.compare(CompareOp::Eq, DType::U32, place, last);
        let own = self.served_block();
        let (space, addr) = (Space::SharedCluster, self.in_rank(barrier, own).into());
        let (inside, done) = (self.code.label(), self.code.label());
        self.branch_unless(ends, inside);
        let (op, order) = (MbarrierOp::Arrive { state: None, count: None }, Some((Sem::Release, Scope::Cluster)));
        self.code.guarded(chosen, Mbarrier { op, space, order, addr });
        self.wait(barrier, parity, Some((Sem::Acquire, Scope::Cluster)));
        self.code.branch(None, done);
        self.code.place(inside);
        self.arrive(chosen, barrier);
        self.wait(barrier, parity, None);
        self.code.place(done);
    }

    /// The rank that has this thread's index, or the last.
    fn served_block(&mut self) -> Val {
        let last = Val::constant((self.unit.options.cluster - 1).into());
        self.code.integer(BinaryOp::Min, DType::U32, self.team.thread, last)
    }

    fn in_rank(&mut self, address: Val, rank: Val) -> Reg {
        let ([a, rank], d) =
            ([address, rank].map(|val| self.code.operand(val, DType::U32)), self.code.fresh(RegClass::B32));
        self.code.push(Convert::Mapa { space: Space::SharedCluster, ty: Ty::U32, d, a, rank });
        d
    }

    /// Writes the value at this block's rank in every block's buffer.
    fn send(&mut self, mailbox: usize, value: Value, buffer: Val, barrier: Val) {
        let (layout, dtype, vals) = (self.layout_of_any(value), self.f.dtype(value), self.registers(value));
        let (part, rank) = (&self.unit.mailboxes[mailbox].part, self.code.mov(RegClass::B32, Special::ClusterCtarank));
        let own = self.code.multiply(DType::U32, rank.into(), Val::constant(part.bytes().into()));
        let start = self.code.add(DType::U32, buffer, own);
        let steps = self.steps_from(start, part, &layout, false).1;
        // ptxas branches around each `st.async`. Where every thread has the whole value, each serves one block.
        let (blocks, everywhere) =
            (self.unit.options.cluster, layout.registers() == layout.space().shape().iter().product::<u32>() as usize);
        let (owner, ranks) = if everywhere {
            let chosen = self.code.compare(CompareOp::Lt, DType::U32, self.team.thread, Val::constant(blocks.into()));
            (chosen, vec![self.served_block()])
        } else {
            (self.is_owner(&layout), (0..blocks).map(|block| Val::constant(block.into())).collect())
        };
        for (addr, registers) in steps {
            let word = |&register: &u32| match (dtype, vals[register as usize]) {
                (DType::Bool, val) => {
                    let number = self.code.cast(val, DType::Bool, DType::U32);
                    self.code.register(number, DType::U32).into()
                }
                (_, val) if dtype.bits() < 32 => self.code.pack(&[val; 2], dtype)[0].into(),
                (_, val) => self.code.register(val, dtype).into(),
            };
            let values: Vec<ptx::Operand> = registers.iter().map(word).collect();
            let (ty, base) = (if dtype.bits() == 64 { Ty::B64 } else { Ty::B32 }, addr.base.reg());
            for &rank in &ranks {
                let addr = Address::new(self.in_rank(base.map_or(Val::ZERO, Val::from), rank), addr.offset);
                let mbar = self.in_rank(barrier, rank).into();
                self.code.guarded(owner, Memory::StoreAsync { ty, addr, values: values.clone(), mbar });
            }
        }
    }
}

/// `st.async` moves nothing narrower than a word, so each element has one.
fn word_of(dtype: DType) -> DType {
    if dtype.bits() < 32 { DType::U32 } else { dtype }
}
