//! Conversions between number types. fp32 is the hub: narrower floats widen to it exactly.
//!
//! Every conversion rounds once. What fp32 cannot hold reaches it rounded to odd, which spoils no later rounding.

use warploom_ir::{self as ir, CompareOp, DType, Rounding};
use warploom_ptx::{BinaryOp, Convert, Mods, Round, Ty};

use super::code::{Code, Pure};
use super::val::{Val, is_half, pair_ty_of, ty_of};

fn mods_of(rounding: Rounding) -> Mods {
    Mods::round(if rounding == Rounding::TowardZero { Round::Rz } else { Round::Rn })
}

impl Code {
    pub fn cast(&mut self, val: Val, from: DType, to: DType) -> Val {
        self.cast_with(val, from, to, Rounding::NearestEven)
    }

    pub fn cast_with(&mut self, val: Val, from: DType, to: DType, rounding: Rounding) -> Val {
        let rounding = if from.is_int() { Rounding::NearestEven } else { rounding };
        let via = |code: &mut Self, hub: DType| {
            let val = code.cast_with(val, from, hub, rounding);
            code.cast_with(val, hub, to, rounding)
        };
        let mods = match (from, to) {
            _ if from == to => return val,
            (DType::Bool, _) => return self.select(to, val, one(to), Val::ZERO),
            _ if from.is_fp8() => return self.cast_from_fp8([val, val], from, to, rounding)[0],
            (_, DType::Bool) => return self.compare(CompareOp::Ne, from, val, Val::ZERO),
            _ if from.is_int() && to.is_int() => return self.convert(val, from, to),
            (_, DType::F8E5M2) if rounding == Rounding::TowardZero => {
                // e5m2 is the high byte of an fp16.
                let half = self.cast_with(val, from, DType::F16, rounding);
                let bits = self.bitcast(half, DType::F16, DType::U16);
                return self.integer(ir::BinaryOp::Shr, DType::U16, bits, Val::constant(8));
            }
            _ if to.is_fp8() => return self.narrow_pair([val, val], from, to, rounding)[0],
            (DType::BF16, DType::F32) if val.part.is_some() => {
                let word = val.reg.expect("a packed element has a register");
                let (op, operand) = if val.part == Some(0) { (BinaryOp::Shl, 16) } else { (BinaryOp::And, -0x10000) };
                return self.binary(op, Ty::B32, word, operand).into();
            }
            (DType::F16 | DType::BF16, DType::F32) | (DType::F32, DType::F64) => Mods::NONE,
            (DType::F32, DType::F16 | DType::BF16) | (DType::F64, DType::F16 | DType::F32) => mods_of(rounding),
            (_, DType::BF16) if !self.fits_single(val, from) && self.target.since_hopper() => mods_of(rounding),
            (_, DType::BF16) => {
                let single = self.single(val, from, to);
                return self.cast_with(single, DType::F32, to, rounding);
            }
            _ if is_half(from) || is_half(to) => return via(self, DType::F32),
            _ if from.is_int() => Mods::RN,
            _ if to.bits() < 32 => return via(self, DType::I32),
            _ => Mods::round(Round::Rzi),
        };
        let source = self.register(val, from).into();
        self.cvt(ty_of(to), ty_of(from), mods, source).into()
    }

    /// Two conversions in one instruction, where there is one.
    pub fn cast_pair(&mut self, vals: [Val; 2], from: DType, to: DType, rounding: Rounding) -> Option<[Val; 2]> {
        let direct = to == DType::BF16 && self.target.since_hopper() && !self.fits_single(vals[0], from);
        match from {
            _ if from.is_fp8() => Some(self.cast_from_fp8(vals, from, to, rounding)),
            DType::Bool | DType::F64 => None,
            _ if direct || (from.is_int() && rounding == Rounding::TowardZero) => None,
            _ if is_half(to) || (to.is_fp8() && rounding == Rounding::NearestEven) => {
                Some(self.narrow_pair(vals, from, to, rounding))
            }
            _ => None,
        }
    }

    fn narrow_pair(&mut self, vals: [Val; 2], from: DType, to: DType, rounding: Rounding) -> [Val; 2] {
        let singles = vals.map(|val| self.single(val, from, to));
        if to.is_fp8() {
            return self.narrow_to_fp8(singles, to);
        }
        let ([low, high], mods) = (singles.map(|val| self.register(val, DType::F32).into()), mods_of(rounding));
        let to = pair_ty_of(to);
        Val::pair(self.pure(to.class(), |d| Pure::Convert(Convert::CvtPair { to, mods, d, high, low })))
    }

    fn cast_from_fp8(&mut self, vals: [Val; 2], from: DType, to: DType, rounding: Rounding) -> [Val; 2] {
        let halves = self.widen_fp8(vals, from);
        let paired = (to != DType::F16).then(|| self.cast_pair(halves, DType::F16, to, rounding)).flatten();
        paired.unwrap_or_else(|| halves.map(|half| self.cast_with(half, DType::F16, to, rounding)))
    }

    /// Whether fp32 holds the value exactly.
    fn fits_single(&self, val: Val, dtype: DType) -> bool {
        let small = val.reg.is_none_or(|reg| self.possible(reg) < 1 << 23) && val.add.unsigned_abs() < 1 << 23;
        dtype.bits() < 32 || dtype == DType::F32 || (dtype.is_int() && small)
    }

    /// An fp32 that rounds to the narrower type `to` as the value itself does.
    fn single(&mut self, val: Val, from: DType, to: DType) -> Val {
        // An integer that fp32 rounds is far beyond the range of fp16 and fp8.
        if self.fits_single(val, from) || (from.is_int() && to != DType::BF16) {
            return self.cast(val, from, DType::F32);
        }
        let source = self.register(val, from).into();
        let truncated = self.cvt(Ty::F32, ty_of(from), Mods::round(Round::Rz), source).into();
        let back = self.cast(truncated, DType::F32, from);
        let inexact = self.compare(CompareOp::Ne, from, back, val);
        let sticky = self.cast(inexact, DType::Bool, DType::U32);
        self.integer(ir::BinaryOp::Or, DType::U32, truncated, sticky)
    }

    pub fn bitcast(&mut self, val: Val, from: DType, to: DType) -> Val {
        let as_integer = |dtype: DType| if dtype.is_fp8() { DType::U8 } else { dtype };
        match val.reg {
            None => Val::from_bits(to, val.add as u64),
            _ if val.part.is_some() || (is_half(from) && is_half(to)) => val,
            Some(half) if is_half(from) => {
                let word = self.cvt(Ty::U32, Ty::U16, Mods::NONE, half.into());
                Val { part: Some(0), ..word.into() }
            }
            _ if is_half(to) => Val { part: Some(0), ..self.register(val, from).into() },
            _ if from.bits() < 32 => {
                let val = self.convert(val, as_integer(from), as_integer(to));
                self.register(val, as_integer(to)).into()
            }
            _ if to.is_float() => self.register(val, from).into(),
            _ => val,
        }
    }
}

fn one(dtype: DType) -> Val {
    Val::constant(match dtype {
        DType::F8E4M3 => 0x38,
        DType::F8E5M2 => 0x3c,
        DType::F16 => 0x3c00,
        DType::BF16 => 0x3f80,
        DType::F32 => 1f32.to_bits().into(),
        DType::F64 => 1f64.to_bits() as i64,
        _ => 1,
    })
}
