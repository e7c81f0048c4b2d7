//! Counts, in two registers of each thread, the operations that it does and the bytes of global memory that it asks for.

use rustc_hash::FxHashMap;
use warploom_compiler::KernelParam;
use warploom_ptx::{
    Arith, BinaryOp, Control, Convert, Entry, Instr, Matrix, Memory, MmaKind, Operand, Pred, Reg, Space, Statement,
    Symbol, Tcgen05, TernaryOp, Tma, Ty,
};

use super::Insertions;
use crate::CompiledKernel;
use crate::profile::Unit;

/// The fastest unit that the kernel uses, whose peak is its roof.
pub(crate) fn unit_of(entry: &Entry) -> Unit {
    let unit = |statement: &Statement| match statement {
        Statement::Instr { instr, .. } => Some(operations(instr, &Origins::default())?.0),
        _ => None,
    };
    entry.body.iter().filter_map(unit).max().unwrap_or(Unit::Fp32)
}

/// Instructions that run under one guard with no branch between them share one addition. The counts are floats,
/// which cannot overflow.
pub(super) fn insert(kernel: &CompiledKernel, entry: &Entry, counters: [Reg; 2], insertions: &mut Insertions) {
    let (mut origins, mut sums) = (Origins::default(), Vec::<(usize, Option<Pred>, [u32; 2])>::new());
    let mut open = FxHashMap::<Option<Pred>, usize>::default();
    let mut zero_unless = FxHashMap::<Reg, Pred>::default();
    for (position, statement) in entry.body.iter().enumerate() {
        let (guard, instr) = match statement {
            Statement::Label(_)
            | Statement::Instr { instr: Instr::Control(Control::Bra { .. } | Control::Ret | Control::Exit), .. } => {
                open.clear();
                continue;
            }
            Statement::Instr { guard, instr } => (*guard, instr),
            _ => continue,
        };
        // A masked `cp.async` runs with a size of zero.
        let guard = guard.or_else(|| match instr {
            Instr::Memory(Memory::CpAsync { src_bytes, .. }) => zero_unless.get(&src_bytes.as_ref()?.reg()?).copied(),
            _ => None,
        });
        if let &Instr::Arith(Arith::Selp { d, b: Operand::Int(0), p: Operand::Reg(p), .. }) = instr {
            zero_unless.insert(d, p.into());
        }
        let amounts = [operations(instr, &origins).map_or(0, |(_, count)| count), bytes(kernel, instr, &origins)];
        if amounts != [0; 2] {
            let index = *open.entry(guard).or_insert_with(|| {
                sums.push((position, guard, [0; 2]));
                sums.len() - 1
            });
            sums[index].2.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += amount);
        }
        instr.for_each_write(|reg| open.retain(|guard, _| guard.is_none_or(|guard| guard.reg != reg)));
        if let &Instr::Convert(Convert::Mov { d, a, .. } | Convert::Cvta { d, a, .. }) = instr {
            origins.0.insert(d, origins.of(a));
        }
    }
    for (position, guard, amounts) in sums {
        for (counter, amount) in counters.into_iter().zip(amounts).filter(|(_, amount)| *amount > 0) {
            let instr = Arith::binary(BinaryOp::Add, Ty::F32, counter, counter, amount as f32).into();
            insertions.0[position].push(Statement::Instr { guard, instr });
        }
    }
}

/// The constant or the symbol that each register is a copy of.
#[derive(Default)]
struct Origins(FxHashMap<Reg, Operand>);

impl Origins {
    fn of(&self, operand: Operand) -> Operand {
        operand.reg().and_then(|reg| self.0.get(&reg).copied()).unwrap_or(operand)
    }
}

/// For each thread that executes the instruction.
fn operations(instr: &Instr, origins: &Origins) -> Option<(Unit, u32)> {
    let scalar = |ty: Ty, count: u32| match ty {
        Ty::F64 => Some((Unit::Fp64, count)),
        Ty::F16x2 | Ty::Bf16x2 => Some((Unit::Fp16, 2 * count)),
        _ => ty.is_float().then_some((Unit::Fp32, count)),
    };
    let tensor =
        |input_bytes: u32| [Unit::Tensor8, Unit::Tensor16, Unit::Tensor32, Unit::Fp64][input_bytes.ilog2() as usize];
    match instr {
        &Instr::Arith(Arith::Binary { op: BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul, ty, .. }) => scalar(ty, 1),
        &Instr::Arith(Arith::Ternary { op: TernaryOp::Fma, ty, .. }) => scalar(ty, 2),
        // A warp multiplies and adds for 16 rows, which is one operation a lane for each column and step.
        Instr::Matrix(Matrix::Mma(mma)) => Some((tensor(mma.a_ty.bytes()), 8 * mma.k)),
        Instr::Matrix(Matrix::Wgmma(wgmma)) => Some((tensor(wgmma.a_ty.bytes()), wgmma.n * wgmma.k())),
        Instr::Tcgen05(Tcgen05::Mma(mma)) => {
            let (unit, k) = match mma.kind {
                MmaKind::Tf32 => (Unit::Tensor32, 8),
                MmaKind::F16 => (Unit::Tensor16, 16),
                MmaKind::Mxf4 | MmaKind::Mxf4nvf4 => (Unit::Tensor4, 64),
                _ => (Unit::Tensor8, 32),
            };
            let shape = if let Operand::Int(bits) = origins.of(mma.idesc) { bits as u32 } else { 0 };
            Some((unit, 2 * (16 * (shape >> 24 & 31)) * (8 * (shape >> 17 & 63)) * k))
        }
        _ => None,
    }
}

fn bytes(kernel: &CompiledKernel, instr: &Instr, origins: &Origins) -> u32 {
    match instr {
        Instr::Memory(Memory::Load { access, ty, d, .. }) if access.space == Space::Global => {
            ty.bytes() * d.len() as u32
        }
        Instr::Memory(Memory::Store { access, ty, values, .. }) if access.space == Space::Global => {
            ty.bytes() * values.len() as u32
        }
        Instr::Memory(Memory::Atomic { access, ty, values, .. }) if access.space == Space::Global => {
            2 * ty.bytes() * values.len() as u32
        }
        Instr::Memory(Memory::CpAsync { bytes, .. }) => *bytes,
        Instr::Tma(Tma::Load { map, .. } | Tma::Store { map, .. }) => {
            let Operand::Symbol(Symbol::Param(index)) = origins.of(*map) else { return 0 };
            let Some(KernelParam::TensorMap(plan)) = kernel.code.params.get(index as usize) else { return 0 };
            plan.dtype.bytes() * plan.box_shape.iter().product::<u32>()
        }
        _ => 0,
    }
}
