//! Instructions, one enum per family.
//!
//! Fields follow the ISA's own letters: `d` is written, and `a`, `b` and `c` are read.

mod arith;
mod barrier;
mod control;
mod convert;
mod launch_control;
mod matrix;
mod memory;
mod tcgen05;
mod tma;
mod warp;

pub use arith::*;
pub use barrier::*;
pub use control::*;
pub use convert::*;
pub use launch_control::*;
pub use matrix::*;
pub use memory::*;
pub use tcgen05::*;
pub use tma::*;
pub use warp::*;

use crate::{Address, Operand, Pred, Reg};

macro_rules! families {
    ($($family:ident),*) => {
        /// Any instruction. Each family converts into it.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Instr {
            $($family($family)),*
        }

        $(impl From<$family> for Instr {
            fn from(instr: $family) -> Instr {
                Instr::$family(instr)
            }
        })*

        impl Instr {
            /// Calls `f` for every register that the instruction names. One that is updated in place, such as a
            /// `wgmma` accumulator, is reported as both read and written.
            pub fn for_each_reg(&self, f: impl FnMut(Reg, Use)) {
                let mut visitor = Visitor(f);
                match self {
                    $(Instr::$family(instr) => instr.visit(&mut visitor)),*
                }
            }
        }
    };
}

families!(Arith, Convert, Memory, Barrier, Mbarrier, Warp, Tma, Matrix, Tcgen05, LaunchControl, Control);

/// What an instruction does with a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
}

impl Instr {
    pub fn for_each_read(&self, mut f: impl FnMut(Reg)) {
        self.for_each_reg(|reg, usage| {
            if usage == Use::Read {
                f(reg);
            }
        });
    }

    pub fn for_each_write(&self, mut f: impl FnMut(Reg)) {
        self.for_each_reg(|reg, usage| {
            if usage == Use::Write {
                f(reg);
            }
        });
    }

    /// Whether the instruction must stay even if nothing reads the registers that it writes.
    ///
    /// This is about removal only: a load or a shuffle has no side effect, yet cannot be moved freely.
    pub fn has_side_effects(&self) -> bool {
        match self {
            Instr::Arith(_) | Instr::Convert(_) | Instr::Warp(_) => false,
            Instr::Memory(instr) => instr.has_side_effects(),
            Instr::Matrix(instr) => !matches!(instr, Matrix::Ldmatrix { .. } | Matrix::Mma(_)),
            Instr::Tcgen05(instr) => !matches!(instr, Tcgen05::Ld { .. }),
            Instr::LaunchControl(instr) => matches!(instr, LaunchControl::TryCancel { .. }),
            Instr::Barrier(_) | Instr::Mbarrier(_) | Instr::Tma(_) | Instr::Control(_) => true,
        }
    }
}

/// Reports the registers inside an instruction's fields, whatever their shape.
struct Visitor<F>(F);

impl<F: FnMut(Reg, Use)> Visitor<F> {
    fn read(&mut self, field: &(impl Registers + ?Sized)) -> &mut Self {
        field.each(&mut |reg| (self.0)(reg, Use::Read));
        self
    }

    fn write(&mut self, field: &impl Registers) -> &mut Self {
        field.each(&mut |reg| (self.0)(reg, Use::Write));
        self
    }
}

trait Registers {
    fn each(&self, f: &mut impl FnMut(Reg));
}

impl Registers for Reg {
    fn each(&self, f: &mut impl FnMut(Reg)) {
        f(*self);
    }
}

impl Registers for Pred {
    fn each(&self, f: &mut impl FnMut(Reg)) {
        f(self.reg);
    }
}

impl Registers for Operand {
    fn each(&self, f: &mut impl FnMut(Reg)) {
        self.reg().each(f);
    }
}

impl Registers for Address {
    fn each(&self, f: &mut impl FnMut(Reg)) {
        self.base.each(f);
    }
}

impl<T: Registers> Registers for Option<T> {
    fn each(&self, f: &mut impl FnMut(Reg)) {
        self.iter().for_each(|item| item.each(f));
    }
}

impl<T: Registers> Registers for Vec<T> {
    fn each(&self, f: &mut impl FnMut(Reg)) {
        self.iter().for_each(|item| item.each(f));
    }
}
