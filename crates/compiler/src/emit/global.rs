//! Accesses to global memory through pointers.

use warploom_ir::{self as ir, CacheHint, CompareOp, DType, Inst, MemoryHints, Op, Ordering, Value};
use warploom_layout::RegisterLayout;
use warploom_ptx::{
    Access, Address, AtomicOp, CacheOp, Eviction, Memory, Pred, Reg, RegClass, Scope, Sem, Space, Ty, VoteMode, Warp,
};

use super::Emitter;
use super::code::{Code, bits_of};
use super::tiles::split;
use super::val::{Val, class_of, memory_form, ty_of};
use crate::analysis::GlobalAccess;

/// One instruction's share of an access.
struct Vector {
    address: Address,
    guard: Val,
    registers: Vec<usize>,
}

impl Code {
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
                let access = Access::ordered(Space::Global, sem_of(ordering), scope_of(scope));
                let old = self.atomic(
                    op,
                    access,
                    inst.results[0],
                    [ptr, value],
                    compare,
                    mask,
                    self.uses[inst.results[0].index()] > 0,
                );
                self.define(inst.results[0], old);
            }
            Op::Signal { ptr, add, mask, scope } => {
                let access = Access::ordered(Space::Global, Sem::Release, scope_of(scope));
                self.atomic(ir::AtomicOp::Add, access, add, [ptr, add], None, mask, false);
            }
            Op::Wait { ptr, at_least, mask, scope } => self.wait_for_flags(ptr, at_least, mask, scope_of(scope)),
            _ => unreachable!("not an access to global memory"),
        }
    }

    /// Evaluates addresses and masks for the first element of each vector only. `bytes` limits the vectors' size.
    fn vectors(
        &mut self,
        layout: &RegisterLayout,
        ptr: Value,
        mask: Option<Value>,
        guard: Val,
        bytes: u32,
    ) -> Vec<Vector> {
        let mut places = GlobalAccess::new(self.unit, ptr, mask).vector(layout);
        places.truncate((bytes / self.f.elem(ptr).pointee().map_or(1, DType::bytes)).max(1).ilog2() as usize);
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
        let mut vals = match other {
            Some(other) => self.in_layout(other, &layout).to_vec(),
            None => vec![Val::ZERO; layout.registers()],
        };
        for Vector { address: addr, guard, registers } in self.vectors(&layout, ptr, mask, Val::TRUE, 16) {
            let (ty, class, count) = memory_form(dtype, registers.len());
            let d: Vec<Reg> = if guard == Val::TRUE {
                (0..count).map(|_| self.code.fresh(class)).collect()
            } else {
                let others =
                    self.code.pack(&registers.iter().map(|&register| vals[register]).collect::<Vec<_>>(), dtype);
                others.into_iter().map(|word| self.code.variable(class, word)).collect()
            };
            self.code.guarded(guard, Memory::Load { access: access_of(hints), ty, d: d.clone(), addr });
            let loaded = self.code.unpack(&d, dtype, registers.len());
            registers.into_iter().zip(loaded).for_each(|(register, val)| vals[register] = val);
        }
        self.define(result, vals);
    }

    fn store(&mut self, ptr: Value, value: Value, mask: Option<Value>, hints: MemoryHints) {
        let (layout, dtype, vals) = (self.layout_of_any(value), self.f.dtype(value), self.registers(value));
        let owner = self.is_owner(&layout);
        for Vector { address: addr, guard, registers } in self.vectors(&layout, ptr, mask, owner, 16) {
            let words = self.code.pack(&registers.iter().map(|&register| vals[register]).collect::<Vec<_>>(), dtype);
            let (ty, values) = (memory_form(dtype, registers.len()).0, words.into_iter().map(Into::into).collect());
            self.code.guarded(guard, Memory::Store { access: access_of(hints), ty, addr, values });
        }
    }

    /// Returns the old values if they are `wanted`. `tile` is what carries the operation's layout.
    #[expect(clippy::too_many_arguments)]
    fn atomic(
        &mut self,
        op: ir::AtomicOp,
        access: Access,
        tile: Value,
        [ptr, value]: [Value; 2],
        compare: Option<Value>,
        mask: Option<Value>,
        wanted: bool,
    ) -> Vec<Val> {
        let (layout, dtype) = (self.layout_of_any(tile), self.f.dtype(value));
        let (vals, compares) =
            (self.in_layout(value, &layout), compare.map(|compare| self.in_layout(compare, &layout)));
        let (op, class) = (atomic_op(op), class_of(dtype));
        let ty = match op {
            AtomicOp::Add if dtype == DType::I64 => Ty::U64,
            AtomicOp::Add | AtomicOp::Min | AtomicOp::Max => ty_of(dtype),
            _ => bits_of(class),
        };
        // `red` neither acquires nor exchanges.
        let reduces = !wanted
            && matches!(access.sem, Some(Sem::Relaxed | Sem::Release))
            && !matches!(op, AtomicOp::Exch | AtomicOp::Cas);
        let (owner, mut old) = (self.is_owner(&layout), vec![Val::ZERO; layout.registers()]);
        for Vector { address: addr, guard, registers } in self.vectors(&layout, ptr, mask, owner, 0) {
            let register = registers[0];
            let values = vec![self.code.register(vals[register], dtype).into()];
            let compare = compares.as_ref().map(|compares| self.code.register(compares[register], dtype).into());
            let d: Vec<Reg> = (!reduces).then(|| self.code.variable(class, 0)).into_iter().collect();
            old[register] = d.first().map_or(Val::ZERO, |&reg| reg.into());
            self.code.guarded(guard, Memory::Atomic { op, access, ty, d, addr, compare, values });
        }
        old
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
