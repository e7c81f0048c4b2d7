//! Exchanges between the lanes of a warp.

use super::{Use, Visitor};
use crate::keyword::keywords;
use crate::{AtomicOp, Operand, Pred, Reg, Ty};

/// `mask` has a bit for each lane that takes part; -1 is the whole warp.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Warp {
    /// `d` is `a` of the lane that `mode` and `lane` choose. `clamp` is 31 for a whole warp, but 0 for `Up`.
    Shfl {
        mode: ShflMode,
        d: Reg,
        in_range: Option<Reg>,
        a: Operand,
        lane: Operand,
        clamp: Operand,
        mask: Operand,
    },
    /// `d` is a 32-bit register for `Ballot` and a predicate otherwise.
    Vote {
        mode: VoteMode,
        d: Reg,
        p: Pred,
        mask: Operand,
    },
    Redux {
        op: AtomicOp,
        ty: Ty,
        d: Reg,
        a: Operand,
        mask: Operand,
    },
    /// Sets the predicate `d` in one lane, whose number every lane gets in `leader`.
    Elect {
        leader: Option<Reg>,
        d: Reg,
        mask: Operand,
    },
    Activemask {
        d: Reg,
    },
}

keywords! {
    pub enum ShflMode { Up = "up", Down = "down", Bfly = "bfly", Idx = "idx" }
}

keywords! {
    pub enum VoteMode { All = "all", Any = "any", Uni = "uni", Ballot = "ballot" }
}

impl Warp {
    /// A shuffle over the whole warp.
    pub fn shfl(mode: ShflMode, d: Reg, a: impl Into<Operand>, lane: impl Into<Operand>) -> Warp {
        let clamp = Operand::Int(if mode == ShflMode::Up { 0 } else { 31 });
        Warp::Shfl { mode, d, in_range: None, a: a.into(), lane: lane.into(), clamp, mask: Operand::Int(-1) }
    }

    pub(super) fn visit(&self, v: &mut Visitor<impl FnMut(Reg, Use)>) {
        match self {
            Warp::Shfl { d, in_range, a, lane, clamp, mask, .. } => {
                v.read(a).read(lane).read(clamp).read(mask).write(d).write(in_range)
            }
            Warp::Vote { d, p, mask, .. } => v.read(p).read(mask).write(d),
            Warp::Redux { d, a, mask, .. } => v.read(a).read(mask).write(d),
            Warp::Elect { leader, d, mask } => v.read(mask).write(leader).write(d),
            Warp::Activemask { d } => v.write(d),
        };
    }
}
