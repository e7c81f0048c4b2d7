//! Control flow, and instructions that steer the hardware instead of computing.

use super::{Use, Visitor};
use crate::{Label, Operand, Reg};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Control {
    /// `uniform` promises that all active lanes go the same way.
    Bra {
        target: Label,
        uniform: bool,
    },
    Ret,
    Exit,
    Trap,
    Nanosleep {
        ns: Operand,
    },
    /// Gives the warpgroup's registers above `count` to the block's pool, or waits to take up to `count` from it.
    Setmaxnreg {
        increase: bool,
        count: u32,
    },
    /// A call of the driver's `vprintf`, with the generic addresses of a format and of its arguments.
    Vprintf {
        d: Reg,
        format: Reg,
        args: Reg,
    },
    GriddepWait,
    GriddepLaunchDependents,
    /// Triggers the performance-monitor events in a mask. It computes nothing.
    Pmevent {
        mask: u32,
    },
}

impl Control {
    pub(super) fn visit(&self, v: &mut Visitor<impl FnMut(Reg, Use)>) {
        match self {
            Control::Nanosleep { ns } => v.read(ns),
            Control::Vprintf { d, format, args } => v.read(format).read(args).write(d),
            _ => v,
        };
    }
}
