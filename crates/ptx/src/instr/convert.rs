//! Moves, and conversions between types and between state spaces.

use super::{Use, Visitor};
use crate::{Mods, Operand, Reg, Space, Ty};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Convert {
    Mov {
        ty: Ty,
        d: Reg,
        a: Operand,
    },
    /// `mov.ty d, {parts}`, least significant part first.
    Pack {
        ty: Ty,
        d: Reg,
        parts: Vec<Operand>,
    },
    /// `mov.ty {parts}, a`, least significant part first. `None` discards a part.
    Unpack {
        ty: Ty,
        parts: Vec<Option<Reg>>,
        a: Operand,
    },
    Cvt {
        to: Ty,
        from: Ty,
        mods: Mods,
        d: Reg,
        a: Operand,
    },
    /// Two `f32` values into the packed pair `to`.
    CvtPair {
        to: Ty,
        mods: Mods,
        d: Reg,
        high: Operand,
        low: Operand,
    },
    /// From an address in `space` to a generic one, or the reverse if `to_space`. Both are 64 bits wide.
    Cvta {
        space: Space,
        to_space: bool,
        d: Reg,
        a: Operand,
    },
    /// The address of the same shared variable in the cluster's block `rank`. `space` is `SharedCluster` or `Generic`.
    Mapa {
        space: Space,
        ty: Ty,
        d: Reg,
        a: Operand,
        rank: Operand,
    },
}

impl Convert {
    pub fn mov(ty: Ty, d: Reg, a: impl Into<Operand>) -> Convert {
        Convert::Mov { ty, d, a: a.into() }
    }

    pub(super) fn visit(&self, v: &mut Visitor<impl FnMut(Reg, Use)>) {
        match self {
            Convert::Mov { d, a, .. } | Convert::Cvt { d, a, .. } | Convert::Cvta { d, a, .. } => v.read(a).write(d),
            Convert::Pack { d, parts, .. } => v.read(parts).write(d),
            Convert::Unpack { parts, a, .. } => v.read(a).write(parts),
            Convert::CvtPair { d, high, low, .. } => v.read(high).read(low).write(d),
            Convert::Mapa { d, a, rank, .. } => v.read(a).read(rank).write(d),
        };
    }
}
