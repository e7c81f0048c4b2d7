//! The tensor cores: `mma` for a warp, `wgmma` for a warpgroup, and the moves of their fragments.

use super::{Use, Visitor};
use crate::{Address, Operand, Reg, Ty};

#[derive(Clone, Debug, PartialEq)]
pub enum Matrix {
    /// Loads one, two or four 8x8 matrices of 16-bit elements from shared memory, one per register.
    Ldmatrix {
        trans: bool,
        d: Vec<Reg>,
        addr: Address,
    },
    Stmatrix {
        trans: bool,
        addr: Address,
        values: Vec<Operand>,
    },
    Mma(Box<Mma>),
    Wgmma(Box<Wgmma>),
    WgmmaFence,
    WgmmaCommit,
    /// Waits until at most `pending` of the latest groups are unfinished.
    WgmmaWait {
        pending: u32,
    },
}

/// `mma.sync.aligned.m16n8k{k}.row.col`: `d = a * b + c`.
#[derive(Clone, Debug, PartialEq)]
pub struct Mma {
    pub k: u32,
    /// The type of `c` and `d`.
    pub acc_ty: Ty,
    pub a_ty: Ty,
    pub b_ty: Ty,
    /// Integer sums saturate.
    pub satfinite: bool,
    pub d: Vec<Reg>,
    pub a: Vec<Operand>,
    pub b: Vec<Operand>,
    pub c: Vec<Operand>,
}

/// `wgmma.mma_async.sync.aligned.m64n{n}k{k}`: `acc = a * b + acc`, where `k` covers 32 bytes of input.
#[derive(Clone, Debug, PartialEq)]
pub struct Wgmma {
    pub n: u32,
    pub acc_ty: Ty,
    pub a_ty: Ty,
    pub b_ty: Ty,
    /// Integer sums saturate.
    pub satfinite: bool,
    pub acc: Vec<Reg>,
    pub a: WgmmaA,
    /// The 64-bit descriptor of B.
    pub b: Operand,
    /// A predicate, 0 or 1. When false the accumulator's old value is ignored.
    pub scale_d: Operand,
    /// Float inputs only.
    pub negate_a: bool,
    pub negate_b: bool,
    /// The operand is MN-major in shared memory, not K-major. 16-bit inputs only.
    pub trans_a: bool,
    pub trans_b: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WgmmaA {
    Descriptor(Operand),
    Registers([Reg; 4]),
}

impl Wgmma {
    pub fn k(&self) -> u32 {
        32 / self.a_ty.bytes()
    }
}

impl From<Mma> for Matrix {
    fn from(mma: Mma) -> Matrix {
        Matrix::Mma(Box::new(mma))
    }
}

impl From<Wgmma> for Matrix {
    fn from(wgmma: Wgmma) -> Matrix {
        Matrix::Wgmma(Box::new(wgmma))
    }
}

impl Matrix {
    pub(super) fn visit(&self, v: &mut Visitor<impl FnMut(Reg, Use)>) {
        match self {
            Matrix::Ldmatrix { d, addr, .. } => v.read(addr).write(d),
            Matrix::Stmatrix { addr, values, .. } => v.read(addr).read(values),
            Matrix::Mma(mma) => v.read(&mma.a).read(&mma.b).read(&mma.c).write(&mma.d),
            Matrix::Wgmma(wgmma) => {
                match &wgmma.a {
                    WgmmaA::Descriptor(descriptor) => v.read(descriptor),
                    WgmmaA::Registers([a0, a1, a2, a3]) => v.read(a0).read(a1).read(a2).read(a3),
                };
                v.read(&wgmma.b).read(&wgmma.scale_d).read(&wgmma.acc).write(&wgmma.acc)
            }
            Matrix::WgmmaFence | Matrix::WgmmaCommit | Matrix::WgmmaWait { .. } => v,
        };
    }
}
