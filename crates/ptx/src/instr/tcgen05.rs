//! Blackwell's tensor cores and the tensor memory in which they accumulate.
//!
//! An address in tensor memory is 32 bits wide: the lane in the upper half, and the column in the lower.

use super::{Use, Visitor};
use crate::keyword::keywords;
use crate::{Address, Operand, Reg, Space};

/// `Mma`, `Cp` and `Commit` are issued by one thread. All the others but the fences need the whole warp.
#[derive(Clone, Debug, PartialEq)]
pub enum Tcgen05 {
    /// Writes the address of the new columns to `dst`, in this block's shared memory.
    Alloc {
        group: CtaGroup,
        dst: Address,
        columns: Operand,
    },
    Dealloc {
        group: CtaGroup,
        tmem: Operand,
        columns: Operand,
    },
    RelinquishAllocPermit {
        group: CtaGroup,
    },
    Mma(Box<Tcgen05Mma>),
    /// Copies the shared matrix of a 64-bit descriptor to tensor memory.
    Cp {
        group: CtaGroup,
        shape: CopyShape,
        tmem: Address,
        descriptor: Operand,
    },
    /// Arrives on `mbar` once the thread's earlier `Mma` and `Cp` have finished. `space` is `SharedCluster` or
    /// `Generic`. `multicast` is a 16-bit mask of the cluster's blocks, each of which gets an arrival at that offset.
    Commit {
        group: CtaGroup,
        space: Space,
        mbar: Address,
        multicast: Option<Operand>,
    },
    /// The number of registers gives `.x1` to `.x128`. With `pack`, each takes the low halves of two columns.
    Ld {
        shape: TmemShape,
        pack: bool,
        d: Vec<Reg>,
        tmem: Address,
    },
    St {
        shape: TmemShape,
        unpack: bool,
        tmem: Address,
        values: Vec<Operand>,
    },
    WaitLd,
    WaitSt,
    FenceBeforeThreadSync,
    FenceAfterThreadSync,
}

/// `d = a * b + d`, with the shape and the types that the 32-bit instruction descriptor `idesc` gives.
#[derive(Clone, Debug, PartialEq)]
pub struct Tcgen05Mma {
    pub group: CtaGroup,
    pub kind: MmaKind,
    pub d: Address,
    pub a: Tcgen05A,
    /// The 64-bit descriptor of B.
    pub b: Operand,
    pub idesc: Operand,
    /// For the kinds whose names start with `mx`, and only for those.
    pub scales: Option<BlockScales>,
    /// A predicate, 0 or 1. When false the accumulator's old value is ignored.
    pub accumulate: Operand,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tcgen05A {
    Descriptor(Operand),
    Tmem(Address),
}

/// Where the scale factors of A and B lie in tensor memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BlockScales {
    pub vector: ScaleVector,
    pub a: Address,
    pub b: Address,
}

keywords! {
    /// Whether an instruction acts on one block, or on the pair whose ranks differ in the last bit.
    #[derive(Default)]
    pub enum CtaGroup {
        #[default]
        One = "cta_group::1",
        Two = "cta_group::2",
    }
}

keywords! {
    pub enum MmaKind {
        F16 = "kind::f16", Tf32 = "kind::tf32", F8f6f4 = "kind::f8f6f4", I8 = "kind::i8",
        Mxf8f6f4 = "kind::mxf8f6f4", Mxf4 = "kind::mxf4", Mxf4nvf4 = "kind::mxf4nvf4",
    }
}

keywords! {
    /// How many scale factors a row has in one instruction.
    pub enum ScaleVector { X1 = "scale_vec::1X", X2 = "scale_vec::2X", X4 = "scale_vec::4X" | "block16" }
}

keywords! {
    /// The rows and the bits of each that a copy reads, and which quarters of the lanes get the same rows.
    pub enum CopyShape {
        L128x256b = "128x256b", L128x128b = "128x128b", L4x256b = "4x256b",
        L64x128bWarps02And13 = "64x128b.warpx2::02_13", L64x128bWarps01And23 = "64x128b.warpx2::01_23",
        L32x128bAllWarps = "32x128b.warpx4",
    }
}

/// The lanes, and the bits of each, that a warp moves in one repeat of a load or a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TmemShape {
    L32x32b,
    L16x64b,
    L16x128b,
    L16x256b,
    /// The upper half of the warp starts this many columns after the lower.
    L16x32bx2 {
        split: u32,
    },
}

impl TmemShape {
    /// The registers of one repeat.
    pub fn registers(self) -> usize {
        match self {
            TmemShape::L16x256b => 4,
            TmemShape::L16x128b => 2,
            _ => 1,
        }
    }

    pub(crate) const ALL: [TmemShape; 5] =
        [Self::L32x32b, Self::L16x64b, Self::L16x128b, Self::L16x256b, Self::L16x32bx2 { split: 0 }];

    pub(crate) fn name(self) -> &'static str {
        match self {
            TmemShape::L32x32b => "32x32b",
            TmemShape::L16x64b => "16x64b",
            TmemShape::L16x128b => "16x128b",
            TmemShape::L16x256b => "16x256b",
            TmemShape::L16x32bx2 { .. } => "16x32bx2",
        }
    }

    pub(crate) fn split(self) -> Option<u32> {
        if let TmemShape::L16x32bx2 { split } = self { Some(split) } else { None }
    }
}

impl From<Tcgen05Mma> for Tcgen05 {
    fn from(mma: Tcgen05Mma) -> Tcgen05 {
        Tcgen05::Mma(Box::new(mma))
    }
}

impl Tcgen05 {
    pub(super) fn visit(&self, v: &mut Visitor<impl FnMut(Reg, Use)>) {
        match self {
            Tcgen05::Alloc { dst, columns, .. } => v.read(dst).read(columns),
            Tcgen05::Dealloc { tmem, columns, .. } => v.read(tmem).read(columns),
            Tcgen05::Mma(mma) => {
                match &mma.a {
                    Tcgen05A::Descriptor(descriptor) => v.read(descriptor),
                    Tcgen05A::Tmem(address) => v.read(address),
                };
                v.read(&mma.scales.map(|scales| scales.a)).read(&mma.scales.map(|scales| scales.b));
                v.read(&mma.d).read(&mma.b).read(&mma.idesc).read(&mma.accumulate)
            }
            Tcgen05::Cp { tmem, descriptor, .. } => v.read(tmem).read(descriptor),
            Tcgen05::Commit { mbar, multicast, .. } => v.read(mbar).read(multicast),
            Tcgen05::Ld { d, tmem, .. } => v.read(tmem).write(d),
            Tcgen05::St { tmem, values, .. } => v.read(tmem).read(values),
            Tcgen05::RelinquishAllocPermit { .. }
            | Tcgen05::WaitLd
            | Tcgen05::WaitSt
            | Tcgen05::FenceBeforeThreadSync
            | Tcgen05::FenceAfterThreadSync => v,
        };
    }
}
