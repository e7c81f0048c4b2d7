//! Floating-point arithmetic.
//!
//! Single precision rounded to nearest runs on the host's own instructions. Every other format and rounding mode is
//! computed in `f64` together with the sign of the error, which is enough to round the exact result once. Approximate
//! instructions give the host's nearly exact answer.
//!
//! The ISA leaves the bits of a NaN open. They are those that Hopper gives: all ones but the sign, except in `f64`.

use warploom_ptx::{BinaryOp, Compare, Mods, Operand, Reg, Round, TernaryOp, Ty, UnaryOp};

use super::integer::Outcomes;
use super::real::Real;
use crate::decode::{Decoded, Decoder, unsupported};
use crate::format::Format;
use crate::lanes::{Slot, map};
use crate::program::Action;

/// The bit that makes a NaN of `f64` quiet, and the NaN that an invalid operation gives.
pub(super) const QUIET: u64 = 1 << 51;
const INVALID: u64 = 0xFFF8 << 48;

/// A float type, or each half of a pair, with the suffixes that say how values enter and leave it.
#[derive(Clone, Copy)]
pub(super) struct Float {
    /// `None` for `f64`.
    format: Option<Format>,
    /// How far up its bits sit in a register.
    shift: u32,
    mods: Mods,
    /// Smaller magnitudes become zero.
    flush_below: f64,
}

impl Float {
    pub fn new(ty: Ty, mods: Mods) -> Float {
        let format = Format::of(ty);
        let flush_below = format.filter(|_| mods.ftz).map_or(0.0, Format::smallest_normal);
        Float { format, shift: if ty == Ty::Tf32 { 13 } else { 0 }, mods, flush_below }
    }

    #[inline(always)]
    pub fn read(self, bits: u64) -> f64 {
        let value = match self.format {
            Some(format) => format.decode(bits as u32 >> self.shift).into(),
            None => f64::from_bits(bits),
        };
        if value.abs() < self.flush_below { 0f64.copysign(value) } else { value }
    }

    pub fn write(self, mut real: Real) -> u64 {
        let value = real.nearest;
        if self.mods.sat && !(value > 0.0 && real.bracket().0 < 1.0) {
            real = if value >= 1.0 { 1.0 } else { 0.0 }.into();
        } else if self.mods.relu && value <= 0.0 {
            real = 0.0.into();
        }
        let ((below, above), round) = (real.bracket(), self.mods.round.unwrap_or(Round::Rn));
        match self.format {
            // An odd neighbour is never a tie or a value of a narrower format, so it rounds as the exact number does.
            Some(format) => {
                let mut odd = if below.to_bits() & 1 == 1 { below } else { above };
                // A result is flushed if it is still too small when rounded with all the format's digits.
                let doubled = || f64::from(format.decode(format.encode(2.0 * odd, round, false)));
                if odd.abs() < self.flush_below && doubled().abs() < 2.0 * self.flush_below {
                    odd = 0f64.copysign(odd);
                }
                (format.encode(odd, round, self.mods.satfinite) << self.shift).into()
            }
            None => f64::to_bits(match round {
                Round::Rm => below,
                Round::Rp => above,
                Round::Rz if real.nearest.is_sign_positive() => below,
                Round::Rz => above,
                _ => real.nearest,
            }),
        }
    }
}

/// The smaller operand, with -0 below +0. One NaN is passed over unless `nan`.
#[inline(always)]
pub(super) fn minimum(a: f64, b: f64, nan: bool) -> f64 {
    if nan && (a.is_nan() || b.is_nan()) {
        f64::NAN
    } else if a < b || b.is_nan() || a == b && a.is_sign_negative() {
        a
    } else {
        b
    }
}

#[inline(always)]
pub(super) fn maximum(a: f64, b: f64, nan: bool) -> f64 {
    -minimum(-a, -b, nan)
}

/// Whether the host's `f32` arithmetic gives the result.
fn is_native(ty: Ty, mods: Mods) -> bool {
    ty == Ty::F32
        && !mods.sat
        && !mods.relu
        && matches!(mods.round, None | Some(Round::Rn | Round::Approx | Round::Full))
}

/// As [`is_native`], for a result that may be rounded up to the smallest normal number and yet be flushed.
fn is_native_product(ty: Ty, mods: Mods) -> bool {
    is_native(ty, mods) && (!mods.ftz || matches!(mods.round, Some(Round::Approx | Round::Full)))
}

fn native(slots: [Slot; 4], mods: Mods, f: impl Fn(f32, f32, f32) -> f32 + Send + Sync + 'static) -> Action {
    let limit = if mods.ftz { f32::MIN_POSITIVE } else { 0.0 };
    let flush = move |value: f32| if value.abs() < limit { 0f32.copysign(value) } else { value };
    map(
        slots,
        #[inline(always)]
        move |a, b, c| flush(f(flush(a), flush(b), flush(c))),
    )
}

fn general(slots: [Slot; 4], ty: Ty, mods: Mods, f: fn(f64, f64, f64) -> Real) -> Decoded<Action> {
    general_with_nans(slots, ty, mods, [1, 2, 0], f)
}

/// In `f64`, a result that is NaN is the first operand in `order` that is one.
fn general_with_nans(
    slots: [Slot; 4],
    ty: Ty,
    mods: Mods,
    order: [usize; 3],
    f: fn(f64, f64, f64) -> Real,
) -> Decoded<Action> {
    let (float, is_pair) = (Float::new(ty, mods), ty.half().is_some());
    match ty.half().unwrap_or(ty) {
        // ptxas takes these roundings, which the ISA does not have, and makes code that does not obey them.
        Ty::F16 | Ty::Bf16 if matches!(mods.round, Some(Round::Rz | Round::Rm | Round::Rp)) => return unsupported(),
        Ty::F16 | Ty::Bf16 | Ty::F32 => {}
        Ty::F64 => {
            return Ok(map(slots, move |a: u64, b: u64, c: u64| {
                let operands = [a, b, c].map(f64::from_bits);
                let real = f(operands[0], operands[1], operands[2]);
                let passed = || order.into_iter().map(|index| operands[index]).find(|operand| operand.is_nan());
                if real.nearest.is_nan() {
                    passed().map_or(INVALID, |nan| nan.to_bits() | QUIET)
                } else {
                    float.write(real)
                }
            }));
        }
        _ => return unsupported(),
    }
    Ok(map(slots, move |a: u64, b: u64, c: u64| {
        let half = |at: u32| float.write(f(float.read(a >> at), float.read(b >> at), float.read(c >> at))) << at;
        if is_pair { half(0) | half(16) } else { half(0) }
    }))
}

/// The gross approximations of `f64` read and write only its upper word.
fn coarse(slots: [Slot; 4], f: fn(f64) -> f64) -> Action {
    const UPPER: u64 = u64::MAX << 32;
    let flush = |value: f64| if value.is_subnormal() { 0f64.copysign(value) } else { value };
    map(slots, move |a: u64, (), ()| match flush(f(flush(f64::from_bits(a & UPPER)))) {
        result if result.is_nan() => 0x7FFF_FFFF << 32,
        result => result.to_bits() & UPPER,
    })
}

pub(super) fn unary(dec: &mut Decoder, op: UnaryOp, ty: Ty, mods: Mods, d: Reg, a: Operand) -> Decoded<Action> {
    use UnaryOp::*;
    let slots = [dec.result(d, ty)?, dec.source(a, ty)?, Slot::ZERO, Slot::ZERO];
    let is_coarse = ty == Ty::F64 && mods == Mods::APPROX_FTZ;
    let exact: fn(f64, f64, f64) -> Real = match op {
        Neg if is_native(ty, mods) => return Ok(native(slots, mods, |a, _, _| -a)),
        Abs if is_native(ty, mods) => return Ok(native(slots, mods, |a, _, _| a.abs())),
        Rcp if is_coarse => return Ok(coarse(slots, f64::recip)),
        Rsqrt if is_coarse => return Ok(coarse(slots, |a| a.sqrt().recip())),
        Rcp if is_native(ty, mods) => return Ok(native(slots, mods, |a, _, _| a.recip())),
        Sqrt if is_native(ty, mods) => return Ok(native(slots, mods, |a, _, _| a.sqrt())),
        Ex2 | Lg2 | Sin | Cos | Tanh | Rsqrt if is_native(ty, mods) => {
            let f: fn(f32) -> f32 = match op {
                Ex2 => f32::exp2,
                Lg2 => f32::log2,
                Sin => f32::sin,
                Cos => f32::cos,
                Tanh => f32::tanh,
                _ => |a| f64::from(a).sqrt().recip() as f32,
            };
            return Ok(native(slots, mods, move |a, _, _| f(a)));
        }
        Neg => |a, _, _| (-a).into(),
        Abs => |a, _, _| a.abs().into(),
        Rcp => |a, _, _| Real::quotient(1.0, a),
        Sqrt => |a, _, _| Real::root(a),
        Rsqrt => |a, _, _| a.sqrt().recip().into(),
        Ex2 => |a, _, _| a.exp2().into(),
        Tanh => |a, _, _| a.tanh().into(),
        Lg2 | Sin | Cos | Not | Popc | Clz | Brev | Bfind | BfindShiftamt => return unsupported(),
    };
    general(slots, ty, mods, exact)
}

pub(super) fn binary(
    dec: &mut Decoder,
    op: BinaryOp,
    ty: Ty,
    mods: Mods,
    d: Reg,
    [a, b]: [Operand; 2],
) -> Decoded<Action> {
    use BinaryOp::*;
    let (slots, sign) =
        ([dec.result(d, ty)?, dec.source(a, ty)?, dec.source(b, ty)?, Slot::ZERO], 1 << (ty.bits() - 1));
    let (nan, downward) = (mods.nan, mods.round == Some(Round::Rm));
    match (op, is_native(ty, mods)) {
        (Copysign, _) => Ok(map(slots, move |a: u64, b: u64, ()| a & sign | b & !sign)),
        (Add, true) => Ok(native(slots, mods, |a, b, _| a + b)),
        (Sub, true) => Ok(native(slots, mods, |a, b, _| a - b)),
        (Mul, _) if is_native_product(ty, mods) => Ok(native(slots, mods, |a, b, _| a * b)),
        // It multiplies by a reciprocal, which is zero where it would be subnormal.
        (Div, true) if mods.round == Some(Round::Approx) => {
            Ok(native(slots, mods, |a, b, _| if b.recip().is_subnormal() { a * 0f32.copysign(b) } else { a / b }))
        }
        (Div, _) if is_native_product(ty, mods) => Ok(native(slots, mods, |a, b, _| a / b)),
        (Min, true) => Ok(native(slots, mods, move |a, b, _| minimum(a.into(), b.into(), nan) as f32)),
        (Max, true) => Ok(native(slots, mods, move |a, b, _| maximum(a.into(), b.into(), nan) as f32)),
        (Add, _) if downward => general(slots, ty, mods, |a, b, _| Real::sum(-a, -b).negated()),
        (Sub, _) if downward => general(slots, ty, mods, |a, b, _| Real::sum(-a, b).negated()),
        (Add, _) => general(slots, ty, mods, |a, b, _| Real::sum(a, b)),
        (Sub, _) => general(slots, ty, mods, |a, b, _| Real::sum(a, -b)),
        (Mul, _) => general(slots, ty, mods, |a, b, _| Real::product(a, b)),
        (Div, _) => general_with_nans(slots, ty, mods, [0, 1, 2], |a, b, _| Real::quotient(a, b)),
        (Min, _) if nan => general(slots, ty, mods, |a, b, _| minimum(a, b, true).into()),
        (Max, _) if nan => general(slots, ty, mods, |a, b, _| maximum(a, b, true).into()),
        (Min, _) => general(slots, ty, mods, |a, b, _| minimum(a, b, false).into()),
        (Max, _) => general(slots, ty, mods, |a, b, _| maximum(a, b, false).into()),
        _ => unsupported(),
    }
}

pub(super) fn ternary(
    dec: &mut Decoder,
    op: TernaryOp,
    ty: Ty,
    mods: Mods,
    d: Reg,
    [a, b, c]: [Operand; 3],
) -> Decoded<Action> {
    let slots = [dec.result(d, ty)?, dec.source(a, ty)?, dec.source(b, ty)?, dec.source(c, ty)?];
    match op {
        TernaryOp::Fma if is_native_product(ty, mods) => Ok(native(slots, mods, f32::mul_add)),
        TernaryOp::Fma if mods.round == Some(Round::Rm) => {
            general(slots, ty, mods, |a, b, c| Real::fused(-a, b, -c).negated())
        }
        TernaryOp::Fma => general(slots, ty, mods, Real::fused),
        _ => unsupported(),
    }
}

pub(super) fn setp(cmp: Compare, ty: Ty, ftz: bool, slots: [Slot; 4]) -> Decoded<Action> {
    let (outcomes, float) = (Outcomes::of(cmp), Float::new(ty, Mods { ftz, ..Mods::NONE }));
    match ty {
        Ty::F32 if !ftz => Ok(map(slots, move |a: f32, b: f32, ()| outcomes.hold(a, b))),
        Ty::F16 | Ty::Bf16 | Ty::F32 | Ty::F64 => {
            Ok(map(slots, move |a: u64, b: u64, ()| outcomes.hold(float.read(a), float.read(b))))
        }
        _ => unsupported(),
    }
}
