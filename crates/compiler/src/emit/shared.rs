//! Views of shared memory, and ordinary accesses to it.

use warploom_ir::{BinaryOp, DType, Machine, Value};
use warploom_layout::{Access, AccessKind, RegisterLayout, SharedLayout, Step};
use warploom_ptx::{Address, Convert, Matrix, Memory, Operand, Reg, RegClass, ShflMode, Space, Special, Ty};

use super::code::Pure;
use super::val::{Val, memory_form};
use super::{Emitter, Held};

impl Emitter<'_> {
    pub(super) fn view(&mut self, machine: &Machine, result: Value) {
        let address = match *machine {
            Machine::View { of, offset } => self.scalar(of).offset(DType::U32, offset),
            Machine::Field { pipe, field, slot } => {
                let field = &self.unit.pipes[pipe.0].fields[field];
                self.indexed(field.offset, self.scalar(slot), field.stride())
            }
            _ => self.indexed(self.unit.buffers[&result].start, self.team.copy, self.team.plan.scratch_stride),
        };
        self.held[result.index()] = Held::One(address);
    }

    /// The address of an element of an array in shared memory.
    pub(super) fn indexed(&mut self, start: u32, index: Val, stride: u32) -> Val {
        let offset = self.code.multiply(DType::U32, index, Val::constant(stride.into()));
        self.code.add(DType::U32, self.shared, offset).offset(DType::U32, start)
    }

    /// The instructions of an access, each with its address.
    pub(super) fn steps(
        &mut self,
        view: Value,
        layout: &RegisterLayout,
        matrices: bool,
    ) -> (AccessKind, Vec<(Address, Vec<u32>)>) {
        self.steps_from(self.scalar(view), &self.unit.views[&view], layout, matrices)
    }

    pub(super) fn steps_from(
        &mut self,
        start: Val,
        view: &SharedLayout,
        layout: &RegisterLayout,
        matrices: bool,
    ) -> (AccessKind, Vec<(Address, Vec<u32>)>) {
        let plan = if matrices { Access::new } else { Access::by_vectors };
        self.addressed(start, plan(layout, view), layout)
    }

    fn addressed(
        &mut self,
        start: Val,
        access: Access,
        layout: &RegisterLayout,
    ) -> (AccessKind, Vec<(Address, Vec<u32>)>) {
        let own = self.code.linear(self.team.thread, layout.threads().from(), &access.threads);
        let step = |Step { term, registers }| {
            let offset = self.code.integer(BinaryOp::Xor, DType::U32, own, Val::constant(term.xor.into()));
            let address = self.code.add(DType::U32, start, offset).offset(DType::U32, term.add);
            (self.code.address(address, DType::U32), registers)
        };
        (access.kind, access.steps.into_iter().map(step).collect())
    }

    pub(super) fn read(&mut self, kind: AccessKind, addr: Address, dtype: DType, elements: usize) -> Vec<Val> {
        let (ty, class, count) = memory_form(dtype, elements);
        let words: Vec<Reg> = (0..count).map(|_| self.code.fresh(class)).collect();
        let d = words.clone();
        match kind {
            AccessKind::Vector => self.code.push(Memory::Load { access: Space::Shared.into(), ty, d, addr }),
            AccessKind::Matrix { transposed } => self.code.push(Matrix::Ldmatrix { trans: transposed, d, addr }),
        }
        self.code.unpack(&words, dtype, elements)
    }

    pub(super) fn shared_load(&mut self, from: Value, result: Value) {
        let (layout, dtype) = (self.layout_of_any(result), self.f.dtype(result));
        let access = Access::of_fragments(&layout, &self.unit.views[&from], &self.fragment_places(result));
        let (kind, steps) = self.addressed(self.scalar(from), access, &layout);
        let mut vals = vec![Val::ZERO; layout.registers()];
        for (addr, registers) in steps {
            let loaded = self.read(kind, addr, dtype, registers.len());
            registers.into_iter().zip(loaded).for_each(|(register, val)| vals[register as usize] = val);
        }
        if self.f.tile(result).is_scalar() && dtype.is_int() {
            let uniform = self.made_uniform(vals[0], dtype);
            return self.define_fresh(result, uniform);
        }
        self.define(result, vals);
    }

    /// A value that every lane has already. After a shuffle ptxas knows that too, and so keeps it, and the branches
    /// and addresses that come from it, on the warp's uniform path.
    pub(super) fn made_uniform(&mut self, val: Val, dtype: DType) -> Val {
        self.shuffle(val, dtype, ShflMode::Idx, 0.into(), &mut Default::default())
    }

    pub(super) fn shared_store(&mut self, to: Value, value: Value) {
        let (layout, dtype, vals) = (self.layout_of_any(value), self.f.dtype(value), self.registers(value));
        let ((kind, steps), owner) = (self.steps(to, &layout, self.code.target.since_hopper()), self.is_owner(&layout));
        for (addr, registers) in steps {
            let words =
                self.code.pack(&registers.iter().map(|&register| vals[register as usize]).collect::<Vec<_>>(), dtype);
            let (ty, values): (_, Vec<Operand>) =
                (memory_form(dtype, registers.len()).0, words.into_iter().map(Into::into).collect());
            match kind {
                AccessKind::Vector => {
                    self.code.guarded(owner, Memory::Store { access: Space::Shared.into(), ty, addr, values })
                }
                AccessKind::Matrix { transposed } => {
                    self.code.guarded(owner, Matrix::Stmatrix { trans: transposed, addr, values })
                }
            }
        }
    }

    pub(super) fn share_with_cluster(&mut self, to: Value, value: Value) {
        let (layout, dtype, vals) = (self.layout_of_any(value), self.f.dtype(value), self.registers(value));
        let rank = self.code.mov(RegClass::B32, Special::ClusterCtarank).into();
        let own = self.code.multiply(DType::U32, rank, Val::constant(self.f.tile(value).bytes().into()));
        let (steps, owner) = (self.steps(to, &layout, false).1, self.is_owner(&layout));
        for (addr, registers) in steps {
            let start = self.code.add(DType::U32, addr.base.reg().map_or(Val::ZERO, Val::from), own);
            let words =
                self.code.pack(&registers.iter().map(|&register| vals[register as usize]).collect::<Vec<_>>(), dtype);
            for block in 0..self.unit.options.cluster {
                let addr = Address::new(self.in_block(start, block), addr.offset);
                let (ty, values) =
                    (memory_form(dtype, registers.len()).0, words.iter().map(|&word| word.into()).collect());
                self.code.guarded(owner, Memory::Store { access: Space::SharedCluster.into(), ty, addr, values });
            }
        }
    }

    /// The same place in the shared memory of another block of the cluster.
    pub(super) fn in_block(&mut self, address: Val, rank: u32) -> Reg {
        let (space, a, rank) = (Space::SharedCluster, self.code.operand(address, DType::U32), rank.into());
        self.code.pure(RegClass::B32, |d| Pure::Convert(Convert::Mapa { space, ty: Ty::U32, d, a, rank }))
    }

    /// `from` is row-major. An index out of range reads the last element, and never another buffer.
    pub(super) fn shared_gather(&mut self, from: Value, indices: Value, axis: usize, result: Value) {
        let (layout, dtype, shape) = (self.layout(result), self.f.dtype(result), self.f.shape(from));
        let (positions, picks) = (self.positions(layout), self.in_layout(indices, layout));
        let mut element = |(register, &pick): (usize, &Val)| {
            let mut at = positions.of(register);
            let pick = self.code.cast(pick, self.f.dtype(indices), DType::U32);
            at[axis] = self.code.integer(BinaryOp::Min, DType::U32, pick, Val::constant((shape[axis] - 1).into()));
            let index = self.row_major(&at, shape);
            let offset = self.code.multiply(DType::U32, index, Val::constant(dtype.bytes().into()));
            let address = self.code.add(DType::U32, self.scalar(from), offset);
            let addr = self.code.address(address, DType::U32);
            self.read(AccessKind::Vector, addr, dtype, 1)[0]
        };
        let vals: Vec<Val> = picks.iter().enumerate().map(&mut element).collect();
        self.define(result, vals);
    }
}
