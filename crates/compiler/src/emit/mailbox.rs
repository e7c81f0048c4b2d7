//! The exchange of a tile among the blocks of a cluster, by `st.async`.
//!
//! A mailbox has two halves, which its uses take in turn, and each half has an mbarrier that counts the bytes from all
//! blocks. In a loop it also counts an arrival from each, which says that the block has read the other half: `st.async`
//! releases nothing but its own bytes.

use warploom_ir::thread::Thread;
use warploom_ir::{BinaryOp, CompareOp, DType, Inst, Machine, Op, Value};
use warploom_ptx::{
    self as ptx, Address, Arith, Barrier, Convert, Mbarrier, MbarrierOp, Memory, RegClass, Scope, Sem, Space, Special,
    Ty,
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
        let buffer = self.indexed(plan.offset, slot, plan.stride());

        let expect = MbarrierOp::ArriveExpectTx { state: None, bytes: plan.whole.bytes().into() };
        self.mbarrier(self.team.leader, barrier, expect);
        self.send(mailbox, value, buffer, barrier);
        if plan.repeats {
            self.arrive_everywhere(barrier);
        }
        let parity = self.code.mask(DType::U32, phase, 1);
        let parity = self.code.register(parity, DType::U32);
        self.wait(barrier, parity, Some((Sem::Acquire, Scope::Cluster)));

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

    /// One thread for each block, so that a single fence serves them all.
    fn arrive_everywhere(&mut self, barrier: Val) {
        let blocks = Val::constant(self.unit.options.cluster.into());
        let chosen = self.code.compare(CompareOp::Lt, DType::U32, self.team.thread, blocks);
        let [a, rank] = [barrier, self.team.thread].map(|val| self.code.operand(val, DType::U32));
        let (space, d) = (Space::SharedCluster, self.code.fresh(RegClass::B32));
        self.code.guarded(chosen, Convert::Mapa { space, ty: Ty::U32, d, a, rank });
        let (op, order) = (MbarrierOp::Arrive { state: None, count: None }, Some((Sem::Release, Scope::Cluster)));
        self.code.guarded(chosen, Mbarrier { op, space, order, addr: d.into() });
    }

    /// Writes the value at this block's rank in every block's buffer.
    fn send(&mut self, mailbox: usize, value: Value, buffer: Val, barrier: Val) {
        let (layout, dtype, vals) = (self.layout_of_any(value), self.f.dtype(value), self.registers(value));
        let (part, rank) = (&self.unit.mailboxes[mailbox].part, self.code.mov(RegClass::B32, Special::ClusterCtarank));
        let own = self.code.multiply(DType::U32, rank.into(), Val::constant(part.bytes().into()));
        let start = self.code.add(DType::U32, buffer, own);
        let (steps, owner) = (self.steps_from(start, part, &layout, false).1, self.is_owner(&layout));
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
            for block in 0..self.unit.options.cluster {
                let addr = Address::new(self.in_block(base.map_or(Val::ZERO, Val::from), block), addr.offset);
                let mbar = self.in_block(barrier, block).into();
                self.code.guarded(owner, Memory::StoreAsync { ty, addr, values: values.clone(), mbar });
            }
        }
    }
}

/// `st.async` moves nothing narrower than a word, so each element has one.
fn word_of(dtype: DType) -> DType {
    if dtype.bits() < 32 { DType::U32 } else { dtype }
}
