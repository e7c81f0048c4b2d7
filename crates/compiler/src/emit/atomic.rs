//! One atomic instruction on global memory, or the loop that stands for one that the target lacks.

use warploom_ir::{self as ir, DType};
use warploom_ptx::{Access, Address, AtomicOp, Compare, Memory, Mods, Reg, RegClass, Sem, Ty, VoteMode, Warp};

use super::code::{Code, bits_of};
use super::global::atomic_op;
use super::val::{Val, class_of, is_half, pair_ty_of, ty_of};
use crate::Target;

#[derive(Clone, Copy)]
pub struct Update {
    pub op: ir::AtomicOp,
    pub access: Access,
    pub dtype: DType,
    /// Whether anything uses the old values.
    pub returns: bool,
}

impl Update {
    /// The most bytes that one instruction updates. Each element is atomic by itself.
    pub fn widest(self, target: Target) -> u32 {
        match (self.op, self.dtype) {
            (ir::AtomicOp::Add, DType::F16 | DType::BF16 | DType::F32) if target.since_hopper() => 16,
            (ir::AtomicOp::Add, DType::F16 | DType::BF16) => 4,
            _ => self.dtype.bytes(),
        }
    }
}

impl Code {
    /// Updates consecutive elements where `guard` holds, and gives what they were.
    pub fn update(
        &mut self,
        update: Update,
        guard: Val,
        addr: Address,
        vals: &[Val],
        compare: Option<Val>,
    ) -> Vec<Val> {
        let Update { access, dtype, returns, .. } = update;
        let op = atomic_op(update.op);
        // A 16-bit integer has a wider register than the instruction takes.
        let short = dtype.is_int() && dtype.bits() == 16;
        let ty = match op {
            AtomicOp::Add if vals.len() > 1 && is_half(dtype) => pair_ty_of(dtype),
            AtomicOp::Add if dtype == DType::I64 => Ty::U64,
            AtomicOp::Add | AtomicOp::Min | AtomicOp::Max => ty_of(dtype),
            _ if short => Ty::B16,
            _ => bits_of(class_of(dtype)),
        };
        let mut operands = |vals: &[Val]| match self.pack(vals, dtype)[..] {
            [word] if short => vec![self.cvt(Ty::U16, Ty::U32, Mods::NONE, word.into())],
            ref words => words.to_vec(),
        };
        let (words, compare) = (operands(vals), compare.map(|compare| operands(&[compare])[0].into()));
        if op == AtomicOp::Add && dtype == DType::BF16 && !self.target.since_hopper() {
            let old = self.add_by_swapping(access, guard, addr, ty, words[0]);
            return self.unpack(&[old], dtype, vals.len());
        }

        // `red` neither acquires nor exchanges.
        let reduces = !returns
            && matches!(access.sem, Some(Sem::Relaxed | Sem::Release))
            && !matches!(op, AtomicOp::Exch | AtomicOp::Cas);
        let d: Vec<Reg> = words.iter().filter(|_| !reduces).map(|_| self.variable(ty.class(), 0)).collect();
        let values = words.into_iter().map(Into::into).collect();
        self.guarded(guard, Memory::Atomic { op, access, ty, d: d.clone(), addr, compare, values });
        match d[..] {
            [] => Vec::new(),
            [old] if short => vec![self.bitcast(old.into(), DType::F16, dtype)],
            _ => self.unpack(&d, dtype, vals.len()),
        }
    }

    /// Retries a compare-and-swap until no other thread has come between. The whole warp stays in the loop until
    /// each of its lanes has succeeded, so the branch is uniform.
    fn add_by_swapping(&mut self, access: Access, guard: Val, addr: Address, ty: Ty, addend: Reg) -> Reg {
        let (class, bits, guard) = (ty.class(), bits_of(ty.class()), self.register(guard, DType::Bool));
        let (pending, seen, again) = (self.variable(RegClass::Pred, guard), self.variable(class, 0), self.label());
        let peek = Access { sem: Some(Sem::Relaxed), ..access };
        self.push_if(pending, Memory::Load { access: peek, ty: bits, d: vec![seen], addr });
        // The scope keeps later code from reusing what is computed from registers that change.
        self.open(false);
        self.place(again);
        let expected = self.variable(class, seen).into();
        let values = vec![self.float(ir::BinaryOp::Add, ty, [expected, addend.into()]).into()];
        let (op, compare) = (AtomicOp::Cas, Some(expected));
        self.push_if(pending, Memory::Atomic { op, access, ty: bits, d: vec![seen], addr, compare, values });
        let (lost, any) = (self.setp(Compare::Ne, bits, seen.into(), expected), self.fresh(RegClass::Pred));
        self.assign(pending, lost);
        self.push(Warp::Vote { mode: VoteMode::Any, d: any, p: pending.into(), mask: (-1).into() });
        self.branch(Some(any.into()), again);
        self.close();
        seen
    }
}
