//! What instructions name: registers, immediates, special registers, symbols, addresses and labels.

use std::fmt;

use crate::keyword::keywords;

keywords! {
    /// The width of a register. Floats live in these untyped registers too.
    pub enum RegClass { Pred = "pred", B16 = "b16", B32 = "b32", B64 = "b64" }
}

impl RegClass {
    pub const ALL: [RegClass; 4] = [RegClass::Pred, RegClass::B16, RegClass::B32, RegClass::B64];

    pub(crate) fn prefix(self) -> &'static str {
        match self {
            RegClass::Pred => "%p",
            RegClass::B16 => "%rs",
            RegClass::B32 => "%r",
            RegClass::B64 => "%rd",
        }
    }
}

/// A virtual register of one entry, made by [`Entry::new_reg`](crate::Entry::new_reg).
///
/// `Display` gives its name in printed PTX, which is what inline PTX must use.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reg(u32);

impl Reg {
    pub(crate) fn new(class: RegClass, index: u32) -> Reg {
        Reg(index << 2 | class as u32)
    }

    pub fn class(self) -> RegClass {
        RegClass::ALL[self.0 as usize & 3]
    }

    /// Its number within its class.
    pub fn index(self) -> u32 {
        self.0 >> 2
    }

    /// A key for side tables: unique across classes and below [`Entry::reg_id_bound`](crate::Entry::reg_id_bound).
    pub fn id(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Reg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.class().prefix(), self.index())
    }
}

impl fmt::Debug for Reg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A predicate register or its negation: `p.into()` or `!Pred::from(p)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pred {
    pub reg: Reg,
    pub negated: bool,
}

impl From<Reg> for Pred {
    fn from(reg: Reg) -> Pred {
        Pred { reg, negated: false }
    }
}

impl std::ops::Not for Pred {
    type Output = Pred;

    fn not(self) -> Pred {
        Pred { reg: self.reg, negated: !self.negated }
    }
}

/// A branch target of one entry, made by [`Entry::new_label`](crate::Entry::new_label).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label(pub(crate) u32);

impl Label {
    /// A key for side tables, below [`Entry::label_count`](crate::Entry::label_count).
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A named piece of memory. As an operand it stands for its address in its own state space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    /// An index into [`Entry::params`](crate::Entry::params).
    Param(u32),
    /// An index into [`Module::variables`](crate::Module::variables).
    Module(u32),
    /// An index into [`Entry::variables`](crate::Entry::variables).
    Entry(u32),
}

keywords! {
    /// A read-only register. `Clock64` and `Globaltimer` are 64 bits wide, the others 32.
    pub enum Special {
        TidX = "%tid.x", TidY = "%tid.y", TidZ = "%tid.z",
        NtidX = "%ntid.x", NtidY = "%ntid.y", NtidZ = "%ntid.z",
        CtaidX = "%ctaid.x", CtaidY = "%ctaid.y", CtaidZ = "%ctaid.z",
        NctaidX = "%nctaid.x", NctaidY = "%nctaid.y", NctaidZ = "%nctaid.z",
        ClusteridX = "%clusterid.x", ClusteridY = "%clusterid.y", ClusteridZ = "%clusterid.z",
        NclusteridX = "%nclusterid.x", NclusteridY = "%nclusterid.y", NclusteridZ = "%nclusterid.z",
        ClusterCtaidX = "%cluster_ctaid.x", ClusterCtaidY = "%cluster_ctaid.y", ClusterCtaidZ = "%cluster_ctaid.z",
        ClusterNctaidX = "%cluster_nctaid.x", ClusterNctaidY = "%cluster_nctaid.y",
        ClusterNctaidZ = "%cluster_nctaid.z",
        ClusterCtarank = "%cluster_ctarank", ClusterNctarank = "%cluster_nctarank",
        Laneid = "%laneid", Warpid = "%warpid", Smid = "%smid", Nsmid = "%nsmid",
        LanemaskEq = "%lanemask_eq", LanemaskLt = "%lanemask_lt", LanemaskLe = "%lanemask_le",
        LanemaskGt = "%lanemask_gt", LanemaskGe = "%lanemask_ge",
        DynamicSmemSize = "%dynamic_smem_size",
        Clock = "%clock", Clock64 = "%clock64", Globaltimer = "%globaltimer", GlobaltimerLo = "%globaltimer_lo",
    }
}

impl Special {
    pub const TID: [Special; 3] = [Special::TidX, Special::TidY, Special::TidZ];
    pub const NTID: [Special; 3] = [Special::NtidX, Special::NtidY, Special::NtidZ];
    pub const CTAID: [Special; 3] = [Special::CtaidX, Special::CtaidY, Special::CtaidZ];
    pub const NCTAID: [Special; 3] = [Special::NctaidX, Special::NctaidY, Special::NctaidZ];
}

/// A value that an instruction reads.
///
/// ptxas takes special registers and symbols only in `mov`, `cvt`, `cvta` and addresses. It has no 16-bit float
/// literal either: move the bits into a register with `mov.b16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    Reg(Reg),
    Int(i64),
    /// The bits of an `f32`.
    F32(u32),
    /// The bits of an `f64`.
    F64(u64),
    Special(Special),
    Symbol(Symbol),
}

impl Operand {
    pub fn reg(self) -> Option<Reg> {
        match self {
            Operand::Reg(reg) => Some(reg),
            _ => None,
        }
    }
}

macro_rules! operand_from {
    ($($ty:ty => |$value:ident| $operand:expr),* $(,)?) => {$(
        impl From<$ty> for Operand {
            fn from($value: $ty) -> Operand {
                $operand
            }
        }
    )*};
}

operand_from! {
    Reg => |reg| Operand::Reg(reg),
    i32 => |value| Operand::Int(value.into()),
    u32 => |value| Operand::Int(value.into()),
    i64 => |value| Operand::Int(value),
    f32 => |value| Operand::F32(value.to_bits()),
    f64 => |value| Operand::F64(value.to_bits()),
    Special => |special| Operand::Special(special),
    Symbol => |symbol| Operand::Symbol(symbol),
}

/// `[base+offset]`, where the base is a register, a symbol or an integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub base: Operand,
    pub offset: i32,
}

impl Address {
    pub fn new(base: impl Into<Operand>, offset: i32) -> Address {
        Address { base: base.into(), offset }
    }
}

impl<T: Into<Operand>> From<T> for Address {
    fn from(base: T) -> Address {
        Address::new(base, 0)
    }
}
