//! Blackwell's tensor memory: its allocation, and the loads and stores of whole warpgroups.
//!
//! Each access brings the wait and the fences that let a barrier order it. They only keep ptxas from moving it.

use std::convert::Infallible;

use warploom_ir::tensor::Tensor;
use warploom_ir::{CompareOp, DType, Inst, Value};
use warploom_layout::{Digits, Step};
use warploom_ptx::{Address, CtaGroup, Reg, RegClass, Space, Tcgen05, TmemShape};

use super::val::Val;
use super::{Emitter, Held};
use crate::tensor_memory::Copies;

impl Emitter<'_> {
    pub(super) fn tensor(&mut self, inst: &Inst, op: &Tensor) {
        let (plan, result) = (&self.unit.tensor, || inst.results[0]);
        match *op {
            Tensor::Alloc => {
                let copies = self.team.products.role.map_or(Copies::default(), |role| plan.copies[&role]);
                let (copy, halves) = (self.team.copy, u32::from(copies.interleaved));
                let (half, index) =
                    (self.code.mask(DType::U32, copy, halves.into()), self.code.shift_right(DType::U32, copy, halves));
                let [lanes, columns] = [(half, 16 << 16), (index, copies.stride)]
                    .map(|(count, step)| self.code.multiply(DType::U32, count, Val::constant(step.into())));
                let own = self.code.add(DType::U32, lanes, columns);
                self.name_columns(result(), own);
            }
            Tensor::Slot { ring, slot } => {
                let own =
                    self.code.multiply(DType::U32, self.scalar(slot), Val::constant(plan.rings[ring].stride.into()));
                self.name_columns(result(), own);
            }
            Tensor::Reserve { pipe } => self.reserve(pipe, result()),
            Tensor::Load { from, filled: None } => self.tensor_load(from, result()),
            Tensor::Load { from, filled: Some(filled) } => {
                let Ok(()) = self.fork(self.scalar(filled), true, &inst.results, |this, filled| {
                    match filled {
                        true => this.tensor_load(from, result()),
                        false => this.define(result(), vec![Val::ZERO; this.layout(result()).registers()]),
                    }
                    Ok::<_, Infallible>(&inst.results[..])
                });
            }
            Tensor::Store { to, value } => self.tensor_store(to, value),
            Tensor::Copy { to, from } => self.copy_scales(to, from),
            Tensor::Mma { a, b, to, accumulate, scales } => self.mma([a, b], to, accumulate, scales),
            Tensor::Commit(listener) => self.commit(listener),
            Tensor::Await { ticket } => self.await_products(ticket),
        }
    }

    pub(super) fn cta_group(&self) -> CtaGroup {
        if self.unit.tensor.paired { CtaGroup::Two } else { CtaGroup::One }
    }

    fn in_first_warp(&mut self, instr: Tcgen05) {
        let first = self.code.compare(CompareOp::Eq, DType::U32, self.team.warp, Val::ZERO);
        self.code.guarded(first, instr);
    }

    /// Before the barrier that ends the prologue.
    pub(super) fn allocate_columns(&mut self) {
        let (plan, group) = (&self.unit.tensor, self.cta_group());
        if plan.columns == 0 {
            return;
        }
        if plan.paired {
            // The other block must have started.
            self.cluster_barrier(true);
        }
        let dst = self.code.address(self.shared.offset(DType::U32, plan.address), DType::U32);
        self.in_first_warp(Tcgen05::Alloc { group, dst, columns: plan.columns.into() });
        self.in_first_warp(Tcgen05::RelinquishAllocPermit { group });
        self.code.push(Tcgen05::FenceBeforeThreadSync);
    }

    /// The address of the block's columns.
    pub(super) fn first_column(&mut self) -> Val {
        self.read_word(self.shared.offset(DType::U32, self.unit.tensor.address), Space::Shared.into()).into()
    }

    pub(super) fn free_columns(&mut self) {
        let (plan, group) = (&self.unit.tensor, self.cta_group());
        if plan.columns == 0 {
            return;
        }
        self.code.push(Tcgen05::FenceBeforeThreadSync);
        if plan.paired {
            self.cluster_barrier(false);
        } else {
            self.barrier();
        }
        self.code.push(Tcgen05::FenceAfterThreadSync);
        let first = self.first_column();
        let tmem = self.code.operand(first, DType::U32);
        self.in_first_warp(Tcgen05::Dealloc { group, tmem, columns: plan.columns.into() });
    }

    fn name_columns(&mut self, view: Value, offset: Val) {
        let start = self.code.add(DType::U32, self.team.products.columns, offset);
        self.held[view.index()] = Held::One(start.offset(DType::U32, self.unit.tensor.buffers[&view].start));
    }

    /// The instructions that move a tile, each with its address.
    fn transfers(&mut self, view: Value, tile: Value) -> (TmemShape, Vec<(Address, Vec<u32>)>) {
        let transfers = self.unit.tensor.views[&view].transfers(self.layout(tile));
        let own = self.code.linear(self.team.warp, &Digits::of(self.team.warps), &transfers.warps);
        let start = self.code.add(DType::U32, self.scalar(view), own);
        let step =
            |Step { term, registers }| (self.code.address(start.offset(DType::U32, term.add), DType::U32), registers);
        let shape = transfers.split.map_or(TmemShape::L32x32b, |split| TmemShape::L16x32bx2 { split });
        (shape, transfers.steps.into_iter().map(step).collect())
    }

    fn tensor_load(&mut self, from: Value, result: Value) {
        let ((shape, steps), mut vals) =
            (self.transfers(from, result), vec![Val::ZERO; self.layout(result).registers()]);
        self.code.push(Tcgen05::FenceAfterThreadSync);
        for (tmem, registers) in steps {
            let d: Vec<Reg> = registers.iter().map(|_| self.code.fresh(RegClass::B32)).collect();
            registers.iter().zip(&d).for_each(|(&register, &word)| vals[register as usize] = word.into());
            self.code.push(Tcgen05::Ld { shape, pack: false, d, tmem });
        }
        self.code.push(Tcgen05::WaitLd);
        self.code.push(Tcgen05::FenceBeforeThreadSync);
        self.define(result, vals);
    }

    fn tensor_store(&mut self, to: Value, value: Value) {
        let ((shape, steps), vals) = (self.transfers(to, value), self.registers(value));
        let owner = self.is_owner(self.layout(value));
        self.code.push(Tcgen05::FenceAfterThreadSync);
        for (tmem, registers) in steps {
            let run: Vec<Val> = registers.iter().map(|&register| vals[register as usize]).collect();
            let values = self.code.pack(&run, self.f.dtype(value)).into_iter().map(Into::into).collect();
            self.code.guarded(owner, Tcgen05::St { shape, unpack: false, tmem, values });
        }
        self.code.push(Tcgen05::WaitSt);
        self.code.push(Tcgen05::FenceBeforeThreadSync);
    }
}
