//! The suffixes that several instruction families share: types, state spaces, rounding and memory ordering.

use crate::RegClass;
use crate::keyword::keywords;

keywords! {
    /// How an instruction interprets its operands.
    pub enum Ty {
        Pred = "pred",
        B8 = "b8", B16 = "b16", B32 = "b32", B64 = "b64",
        U8 = "u8", U16 = "u16", U32 = "u32", U64 = "u64",
        S8 = "s8", S16 = "s16", S32 = "s32", S64 = "s64",
        F16 = "f16", F16x2 = "f16x2", Bf16 = "bf16", Bf16x2 = "bf16x2",
        Tf32 = "tf32", F32 = "f32", F64 = "f64",
        E4m3 = "e4m3", E5m2 = "e5m2", E4m3x2 = "e4m3x2", E5m2x2 = "e5m2x2",
        E2m1 = "e2m1", E2m1x2 = "e2m1x2", Ue8m0 = "ue8m0", Ue8m0x2 = "ue8m0x2",
    }
}

impl Ty {
    /// The width of the whole value, both halves of a packed pair included.
    pub fn bits(self) -> u32 {
        use Ty::*;
        match self {
            Pred => 1,
            E2m1 => 4,
            B8 | U8 | S8 | E4m3 | E5m2 | E2m1x2 | Ue8m0 => 8,
            B16 | U16 | S16 | F16 | Bf16 | E4m3x2 | E5m2x2 | Ue8m0x2 => 16,
            B32 | U32 | S32 | F16x2 | Bf16x2 | Tf32 | F32 => 32,
            B64 | U64 | S64 | F64 => 64,
        }
    }

    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    /// The narrowest class of register that holds the type. Bytes live in 16-bit registers.
    pub fn class(self) -> RegClass {
        match self.bits() {
            1 => RegClass::Pred,
            4 | 8 | 16 => RegClass::B16,
            32 => RegClass::B32,
            _ => RegClass::B64,
        }
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Ty::S8 | Ty::S16 | Ty::S32 | Ty::S64)
    }

    pub fn is_float(self) -> bool {
        use Ty::*;
        matches!(self, F16 | F16x2 | Bf16 | Bf16x2 | Tf32 | F32 | F64 | E4m3 | E5m2 | E4m3x2 | E5m2x2)
            || matches!(self, E2m1 | E2m1x2 | Ue8m0 | Ue8m0x2)
    }

    /// The type of each half, if this is a packed pair.
    pub fn half(self) -> Option<Ty> {
        match self {
            Ty::F16x2 => Some(Ty::F16),
            Ty::Bf16x2 => Some(Ty::Bf16),
            Ty::E4m3x2 => Some(Ty::E4m3),
            Ty::E5m2x2 => Some(Ty::E5m2),
            Ty::E2m1x2 => Some(Ty::E2m1),
            Ty::Ue8m0x2 => Some(Ty::Ue8m0),
            _ => None,
        }
    }
}

keywords! {
    /// A state space. `Generic` is spelled by leaving the suffix out.
    #[derive(Default)]
    pub enum Space {
        #[default]
        Generic = "",
        Param = "param" | "param::entry",
        Global = "global",
        Const = "const",
        Local = "local",
        Shared = "shared" | "shared::cta",
        SharedCluster = "shared::cluster",
    }
}

keywords! {
    /// A rounding mode, or the accuracy that stands in its place. Those ending in `i` round to an integer.
    pub enum Round {
        Rn = "rn", Rz = "rz", Rm = "rm", Rp = "rp",
        /// To nearest with ties away from zero, for conversions to tf32.
        Rna = "rna",
        Rni = "rni", Rzi = "rzi", Rmi = "rmi", Rpi = "rpi",
        Approx = "approx", Full = "full",
    }
}

/// The optional suffixes of arithmetic and conversions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mods {
    pub round: Option<Round>,
    /// Subnormal inputs and results become zero.
    pub ftz: bool,
    /// Floats are clamped to `[0, 1]`, integers to their range.
    pub sat: bool,
    /// Overflow gives the largest finite value.
    pub satfinite: bool,
    pub relu: bool,
    /// `min` and `max` return NaN if either operand is one.
    pub nan: bool,
}

impl Mods {
    pub const NONE: Mods = Mods { round: None, ftz: false, sat: false, satfinite: false, relu: false, nan: false };
    pub const RN: Mods = Mods::round(Round::Rn);
    pub const APPROX: Mods = Mods::round(Round::Approx);
    pub const APPROX_FTZ: Mods = Mods { ftz: true, ..Mods::APPROX };
    pub const NAN: Mods = Mods { nan: true, ..Mods::NONE };

    pub const fn round(round: Round) -> Mods {
        Mods { round: Some(round), ..Mods::NONE }
    }
}

keywords! {
    /// The memory-ordering semantics of an access or a fence.
    pub enum Sem {
        Weak = "weak", Volatile = "volatile", Relaxed = "relaxed",
        Acquire = "acquire", Release = "release", AcqRel = "acq_rel",
        /// Sequentially consistent; fences only.
        Sc = "sc",
    }
}

keywords! {
    /// The threads with which an ordered access synchronizes.
    pub enum Scope { Cta = "cta", Cluster = "cluster", Gpu = "gpu" | "gl", Sys = "sys" }
}
