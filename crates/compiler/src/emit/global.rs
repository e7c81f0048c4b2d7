//! Accesses to global memory through pointers.

use std::convert::Infallible;

use warploom_ir::{self as ir, CacheHint, CompareOp, DType, Inst, MemoryHints, Op, Ordering, Value};
use warploom_layout::{DigitSet, RegisterLayout};
use warploom_ptx::{
    Access, Address, AtomicOp, CacheOp, Eviction, Memory, Pred, Reg, RegClass, Scope, Sem, ShflMode, Space, Ty,
    VoteMode, Warp,
};

use super::atomic::Update;
use super::code::Code;
use super::tiles::split;
use super::val::{Val, memory_form};
use super::{Emitter, Held};
use crate::analysis::GlobalAccess;

/// One instruction's share of an access.
pub struct Vector {
    pub address: Address,
    pub guard: Val,
    pub registers: Vec<usize>,
}

impl Vector {
    /// Its elements, out of all the thread's.
    fn select(&self, vals: &[Val]) -> Vec<Val> {
        self.registers.iter().map(|&register| vals[register]).collect()
    }
}

impl Code {
    /// Loads a vector into the operands of [`memory_form`]. Where its guard fails they hold `others`, the thread's tile.
    pub fn load_vector(&mut self, vector: &Vector, dtype: DType, others: &[Val], hints: MemoryHints) -> Vec<Reg> {
        let (ty, class, count) = memory_form(dtype, vector.registers.len());
        let d: Vec<Reg> = if vector.guard == Val::TRUE {
            (0..count).map(|_| self.fresh(class)).collect()
        } else {
            self.pack(&vector.select(others), dtype).into_iter().map(|word| self.variable(class, word)).collect()
        };
        self.guarded(vector.guard, Memory::Load { access: access_of(hints), ty, d: d.clone(), addr: vector.address });
        d
    }

    pub fn address(&mut self, val: Val, dtype: DType) -> Address {
        match (val.reg, i32::try_from(val.add)) {
            (Some(reg), Ok(offset)) => Address::new(reg, offset),
            _ => self.register(val, dtype).into(),
        }
    }
}

impl Emitter<'_> {
    pub(super) fn global(&mut self, inst: &Inst) {
        match inst.op {
            Op::Load { ptr, mask, other, hints } => self.load(inst.results[0], ptr, mask, other, hints),
            Op::Store { ptr, value, mask, hints } => self.store(ptr, value, mask, hints),
            Op::Atomic { op, ptr, value, compare, mask, ordering, scope } => {
                let (result, access) =
                    (inst.results[0], Access::ordered(Space::Global, sem_of(ordering), scope_of(scope)));
                let update = Update { op, access, dtype: self.f.dtype(value), returns: self.uses[result.index()] > 0 };
                let old = self.atomic(update, result, [ptr, value], compare, mask);
                self.define(result, old);
            }
            Op::Signal { ptr, add, mask, scope } => {
                let access = Access::ordered(Space::Global, Sem::Release, scope_of(scope));
                let update = Update { op: ir::AtomicOp::Add, access, dtype: self.f.dtype(add), returns: false };
                self.atomic(update, add, [ptr, add], None, mask);
            }
            Op::Wait { ptr, at_least, mask, scope } => self.wait_for_flags(ptr, at_least, mask, scope_of(scope)),
            _ => unreachable!("not an access to global memory"),
        }
    }

    /// Hands `emit` the widest vectors of an access. If those need a test, it is called again with the vectors for when
    /// the test fails, and `false`. Each call defines `results`.
    pub(super) fn with_vectors(
        &mut self,
        layout: &RegisterLayout,
        (ptr, mask): (Value, Option<Value>),
        guard: Val,
        results: &[Value],
        mut emit: impl FnMut(&mut Self, &[Vector], bool),
    ) {
        let access = GlobalAccess::new(self.unit, ptr, mask);
        // These are made before the branch, from where they can leave a loop.
        let widest = self.vectors_along(access.vector(layout), layout, ptr, mask, guard);
        let needs_test = !access.dividends.is_empty()
            && access.vector(layout) != GlobalAccess::certain(self.unit, ptr, mask).vector(layout);
        let tests: Vec<Val> =
            access.dividends.iter().filter(|_| needs_test).map(|&tile| self.is_natural(tile)).collect();
        let holds = tests.into_iter().fold(Val::TRUE, |all, one| self.code.both(all, one));
        if holds == Val::TRUE {
            return emit(self, &widest, true);
        }
        let Ok(()) = self.fork(holds, true, results, |this, holds| {
            let narrow = (!holds).then(|| this.without_hoisting(|this| this.vectors(layout, ptr, mask, guard, 16)));
            emit(this, narrow.as_ref().unwrap_or(&widest), holds);
            Ok::<_, Infallible>(results)
        });
    }

    /// ptxas would lift the addresses of a rare branch out of a loop too, where they take registers from the rest. It
    /// lifts no shuffle, so within `emit` the thread's index comes from one.
    fn without_hoisting<T>(&mut self, emit: impl FnOnce(&mut Self) -> T) -> T {
        let (usual, pinned) = (self.team.thread, self.code.fresh(RegClass::B32));
        let thread = self.code.register(usual, DType::U32);
        self.code.push(Warp::shfl(ShflMode::Bfly, pinned, thread, 0));
        self.team.thread = self.code.restrict(pinned, self.code.possible(thread)).into();
        let outcome = emit(self);
        self.team.thread = usual;
        outcome
    }

    /// Whether a rising tile is known to have no negative element. Of data, no thread holds enough to tell.
    fn is_natural(&mut self, tile: Value) -> Val {
        if !matches!(self.held[tile.index()], Held::Index(_)) {
            return Val::ZERO;
        }
        let [first, last] = [0, 1].map(|end| {
            let at = self.f.shape(tile).iter().map(|&extent| Val::constant(end * i64::from(extent - 1))).collect();
            let element = self.element(tile, at);
            self.code.compare(CompareOp::Ge, self.f.dtype(tile), element, Val::ZERO)
        });
        self.code.both(first, last)
    }

    /// The vectors of at most `bytes` that need no test.
    fn vectors(
        &mut self,
        layout: &RegisterLayout,
        ptr: Value,
        mask: Option<Value>,
        guard: Val,
        bytes: u32,
    ) -> Vec<Vector> {
        let mut places = GlobalAccess::certain(self.unit, ptr, mask).vector(layout);
        places.truncate((bytes / self.f.elem(ptr).pointee().map_or(1, DType::bytes)).max(1).ilog2() as usize);
        self.vectors_along(places, layout, ptr, mask, guard)
    }

    /// Evaluates addresses and masks for the first element of each vector only.
    fn vectors_along(
        &mut self,
        places: Vec<DigitSet>,
        layout: &RegisterLayout,
        ptr: Value,
        mask: Option<Value>,
        guard: Val,
    ) -> Vec<Vector> {
        let (within, firsts) = (layout.span(places.iter().copied()), split(layout, places.iter().sum()).1);
        let firsts = || firsts.iter().map(|&first| first as usize);
        let masks = mask.map(|mask| self.at_registers(mask, layout, firsts()));
        let addresses = self.at_registers(ptr, layout, firsts());
        let vector = |(index, first): (usize, usize)| Vector {
            address: self.code.address(addresses[index], DType::U64),
            guard: self.code.both(guard, masks.as_ref().map_or(Val::TRUE, |masks| masks[index])),
            registers: within.iter().map(|&register| first + register as usize).collect(),
        };
        firsts().enumerate().map(vector).collect()
    }

    fn load(&mut self, result: Value, ptr: Value, mask: Option<Value>, other: Option<Value>, hints: MemoryHints) {
        let (layout, dtype) = (self.layout_of_any(result), self.f.dtype(result));
        let others =
            other.map_or_else(|| vec![Val::ZERO; layout.registers()].into(), |other| self.in_layout(other, &layout));
        self.with_vectors(&layout, (ptr, mask), Val::TRUE, &[result], |this, vectors, _| {
            let mut vals = others.to_vec();
            for vector in vectors {
                let words = this.code.load_vector(vector, dtype, &others, hints);
                let loaded = this.code.unpack(&words, dtype, vector.registers.len());
                vector.registers.iter().zip(loaded).for_each(|(&register, val)| vals[register] = val);
            }
            this.define(result, vals);
        });
    }

    /// Neighbouring threads take neighbouring lines.
    pub(super) fn prefetch(&mut self, ptr: Value, mask: Option<Value>, every: u32) {
        let (shape, threads) = (self.f.shape(ptr), 32 * self.team.warps);
        let elements: u32 = shape.iter().product();
        for first in (0..elements / every).step_by(threads as usize) {
            let left = Val::constant((elements / every - first).into());
            let mut guard = self.code.compare(CompareOp::Lt, DType::U32, self.team.thread, left);
            let line = self.team.thread.offset(DType::U32, first);
            let index = self.code.multiply(DType::U32, line, Val::constant(every.into()));
            let at = self.reshaped(&[index], &[elements], shape);
            if let Some(mask) = mask {
                let wanted = self.element(mask, at.clone());
                guard = self.code.both(guard, wanted);
            }
            let address = self.element(ptr, at);
            let addr = self.code.address(address, DType::U64);
            self.code.guarded(guard, Memory::Prefetch { addr });
        }
    }

    fn store(&mut self, ptr: Value, value: Value, mask: Option<Value>, hints: MemoryHints) {
        let (layout, dtype, vals) = (self.layout_of_any(value), self.f.dtype(value), self.registers(value));
        let owner = self.is_owner(&layout);
        self.with_vectors(&layout, (ptr, mask), owner, &[], |this, vectors, _| {
            for vector in vectors {
                let values = this.code.pack(&vector.select(&vals), dtype).into_iter().map(Into::into).collect();
                let (ty, addr) = (memory_form(dtype, vector.registers.len()).0, vector.address);
                this.code.guarded(vector.guard, Memory::Store { access: access_of(hints), ty, addr, values });
            }
        });
    }

    /// Returns the old values. `tile` is what carries the operation's layout.
    fn atomic(
        &mut self,
        update: Update,
        tile: Value,
        [ptr, value]: [Value; 2],
        compare: Option<Value>,
        mask: Option<Value>,
    ) -> Vec<Val> {
        let layout = self.layout_of_any(tile);
        let (vals, compares) =
            (self.in_layout(value, &layout), compare.map(|compare| self.in_layout(compare, &layout)));
        let (owner, mut olds) = (self.is_owner(&layout), vec![Val::ZERO; layout.registers()]);
        let bytes = update.widest(self.code.target);
        for vector in self.vectors(&layout, ptr, mask, owner, bytes) {
            let compare = compares.as_ref().map(|compares| compares[vector.registers[0]]);
            let old = self.code.update(update, vector.guard, vector.address, &vector.select(&vals), compare);
            vector.registers.into_iter().zip(old).for_each(|(register, val)| olds[register] = val);
        }
        olds
    }

    fn wait_for_flags(&mut self, ptr: Value, at_least: Value, mask: Option<Value>, scope: Scope) {
        let (layout, dtype, wanted) = (self.layout_of_any(at_least), self.f.dtype(at_least), self.registers(at_least));
        let (vectors, again) = (self.vectors(&layout, ptr, mask, Val::TRUE, 0), self.code.label());
        self.code.place(again);
        let mut ready = Val::TRUE;
        for Vector { address: addr, guard, registers } in vectors {
            let least = self.code.bits(wanted[registers[0]], dtype);
            let (flag, access) =
                (self.code.variable(RegClass::B32, least), Access::ordered(Space::Global, Sem::Acquire, scope));
            self.code.guarded(guard, Memory::Load { access, ty: Ty::B32, d: vec![flag], addr });
            let reached = self.code.compare(CompareOp::Ge, dtype, flag.into(), wanted[registers[0]]);
            ready = self.code.both(ready, reached);
        }
        let (all, p) = (self.code.fresh(RegClass::Pred), self.code.register(ready, DType::Bool).into());
        self.code.push(Warp::Vote { mode: VoteMode::All, d: all, p, mask: (-1).into() });
        self.code.branch(Some(!Pred::from(all)), again);
    }
}

fn access_of(hints: MemoryHints) -> Access {
    let cache = hints.cache.map(|cache| match cache {
        CacheHint::Ca => CacheOp::Ca,
        CacheHint::Cg => CacheOp::Cg,
        CacheHint::Cs => CacheOp::Cs,
        CacheHint::Cv => CacheOp::Cv,
        CacheHint::Wb => CacheOp::Wb,
        CacheHint::Wt => CacheOp::Wt,
    });
    let eviction = hints.eviction.map(|eviction| match eviction {
        ir::Eviction::First => Eviction::First,
        ir::Eviction::Last => Eviction::Last,
    });
    // PTX takes only one of the three.
    match (hints.volatile, cache) {
        (true, _) => Access { sem: Some(Sem::Volatile), ..Space::Global.into() },
        (_, Some(_)) => Access { cache, ..Space::Global.into() },
        _ => Access { eviction, ..Space::Global.into() },
    }
}

pub fn atomic_op(op: ir::AtomicOp) -> AtomicOp {
    match op {
        ir::AtomicOp::Add => AtomicOp::Add,
        ir::AtomicOp::Min => AtomicOp::Min,
        ir::AtomicOp::Max => AtomicOp::Max,
        ir::AtomicOp::And => AtomicOp::And,
        ir::AtomicOp::Or => AtomicOp::Or,
        ir::AtomicOp::Xor => AtomicOp::Xor,
        ir::AtomicOp::Exchange => AtomicOp::Exch,
        ir::AtomicOp::Cas => AtomicOp::Cas,
    }
}

fn sem_of(ordering: Ordering) -> Sem {
    match ordering {
        Ordering::Relaxed => Sem::Relaxed,
        Ordering::Acquire => Sem::Acquire,
        Ordering::Release => Sem::Release,
        Ordering::AcqRel => Sem::AcqRel,
    }
}

fn scope_of(scope: ir::Scope) -> Scope {
    match scope {
        ir::Scope::Block => Scope::Cta,
        ir::Scope::Gpu => Scope::Gpu,
        ir::Scope::System => Scope::Sys,
    }
}
