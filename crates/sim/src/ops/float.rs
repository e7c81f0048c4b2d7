//! Floating-point arithmetic.
//!
//! Single precision rounded to nearest runs on the host's own instructions. Every other format and rounding mode is
//! computed in `f64` together with the sign of the error, which is enough to round the exact result once. Approximate
//! instructions give the host's nearly exact answer.

use warploom_ptx::{BinaryOp, Compare, Mods, Operand, Reg, Round, TernaryOp, Ty, UnaryOp};

use super::integer::Outcomes;
use crate::decode::{Decoded, Decoder, unsupported};
use crate::format::Format;
use crate::lanes::{Slot, map};
use crate::program::Action;

/// A real number, as the nearest `f64` and something with the sign of the remainder.
#[derive(Clone, Copy)]
pub(super) struct Real {
    pub nearest: f64,
    pub remainder: f64,
}

impl From<f64> for Real {
    fn from(nearest: f64) -> Real {
        Real { nearest, remainder: 0.0 }
    }
}

impl Real {
    pub fn sum(a: f64, b: f64) -> Real {
        let nearest = a + b;
        let from_b = nearest - a;
        Real { nearest, remainder: (a - (nearest - from_b)) + (b - from_b) }
    }

    fn product(a: f64, b: f64) -> Real {
        Real { nearest: a * b, remainder: a.mul_add(b, -(a * b)) }
    }

    fn quotient(a: f64, b: f64) -> Real {
        Real { nearest: a / b, remainder: (-(a / b)).mul_add(b, a) * b.signum() }
    }

    fn fused(a: f64, b: f64, c: f64) -> Real {
        let (nearest, product) = (a.mul_add(b, c), Real::product(a, b));
        let sum = Real::sum(product.nearest, c);
        Real { nearest, remainder: (sum.nearest - nearest) + (sum.remainder + product.remainder) }
    }

    /// The neighbours below and above, which are equal if the number is an `f64`.
    fn bracket(self) -> (f64, f64) {
        let Real { nearest, remainder } = self;
        let inexact = nearest.is_finite();
        (
            if inexact && remainder < 0.0 { nearest.next_down() } else { nearest },
            if inexact && remainder > 0.0 { nearest.next_up() } else { nearest },
        )
    }
}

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
        let flush_below = if mods.ftz { format.map_or(f64::MIN_POSITIVE, Format::smallest_normal) } else { 0.0 };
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
        if self.mods.sat && !(value > 0.0 && value < 1.0) {
            real = if value >= 1.0 { 1.0 } else { 0.0 }.into();
        } else if self.mods.relu && value <= 0.0 {
            real = 0.0.into();
        } else if value.abs() < self.flush_below {
            real = 0f64.copysign(value).into();
        }
        let ((below, above), round) = (real.bracket(), self.mods.round.unwrap_or(Round::Rn));
        match self.format {
            // An odd neighbour is never a tie or a value of a narrower format, so it rounds as the exact number does.
            Some(format) => {
                let odd = if below.to_bits() & 1 == 1 { below } else { above };
                (format.encode(odd, round, self.mods.satfinite) << self.shift).into()
            }
            None => f64::to_bits(match round {
                Round::Rm => below,
                Round::Rp => above,
                Round::Rz if real.nearest > 0.0 => below,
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
    if !matches!(ty.half().unwrap_or(ty), Ty::F16 | Ty::Bf16 | Ty::F32 | Ty::F64) {
        return unsupported();
    }
    let (float, is_pair) = (Float::new(ty, mods), ty.half().is_some());
    Ok(map(slots, move |a: u64, b: u64, c: u64| {
        let half = |at: u32| float.write(f(float.read(a >> at), float.read(b >> at), float.read(c >> at))) << at;
        if is_pair { half(0) | half(16) } else { half(0) }
    }))
}

/// The sign bit of the type, or of both its halves.
fn sign_bits(ty: Ty) -> u64 {
    1 << (ty.bits() - 1) | ty.half().map_or(0, |half| 1 << (half.bits() - 1))
}

pub(super) fn unary(dec: &mut Decoder, op: UnaryOp, ty: Ty, mods: Mods, d: Reg, a: Operand) -> Decoded<Action> {
    use UnaryOp::*;
    let (slots, sign) = ([dec.result(d, ty)?, dec.source(a, ty)?, Slot::ZERO, Slot::ZERO], sign_bits(ty));
    let exact: fn(f64, f64, f64) -> Real = match op {
        Neg if !mods.ftz => return Ok(map(slots, move |a: u64, (), ()| a ^ sign)),
        Abs if !mods.ftz => return Ok(map(slots, move |a: u64, (), ()| a & !sign)),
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
        Sqrt => |a, _, _| Real { nearest: a.sqrt(), remainder: (-a.sqrt()).mul_add(a.sqrt(), a) },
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
    let (slots, sign) = ([dec.result(d, ty)?, dec.source(a, ty)?, dec.source(b, ty)?, Slot::ZERO], sign_bits(ty));
    let (nan, downward) = (mods.nan, mods.round == Some(Round::Rm));
    match (op, is_native(ty, mods)) {
        (Copysign, _) => Ok(map(slots, move |a: u64, b: u64, ()| a & sign | b & !sign)),
        (Add, true) => Ok(native(slots, mods, |a, b, _| a + b)),
        (Sub, true) => Ok(native(slots, mods, |a, b, _| a - b)),
        (Mul, true) => Ok(native(slots, mods, |a, b, _| a * b)),
        (Div, true) => Ok(native(slots, mods, |a, b, _| a / b)),
        (Min, true) => Ok(native(slots, mods, move |a, b, _| minimum(a.into(), b.into(), nan) as f32)),
        (Max, true) => Ok(native(slots, mods, move |a, b, _| maximum(a.into(), b.into(), nan) as f32)),
        (Add, _) if downward => general(slots, ty, mods, |a, b, _| negated(Real::sum(-a, -b))),
        (Sub, _) if downward => general(slots, ty, mods, |a, b, _| negated(Real::sum(-a, b))),
        (Add, _) => general(slots, ty, mods, |a, b, _| Real::sum(a, b)),
        (Sub, _) => general(slots, ty, mods, |a, b, _| Real::sum(a, -b)),
        (Mul, _) => general(slots, ty, mods, |a, b, _| Real::product(a, b)),
        (Div, _) => general(slots, ty, mods, |a, b, _| Real::quotient(a, b)),
        (Min, _) if nan => general(slots, ty, mods, |a, b, _| minimum(a, b, true).into()),
        (Max, _) if nan => general(slots, ty, mods, |a, b, _| maximum(a, b, true).into()),
        (Min, _) => general(slots, ty, mods, |a, b, _| minimum(a, b, false).into()),
        (Max, _) => general(slots, ty, mods, |a, b, _| maximum(a, b, false).into()),
        _ => unsupported(),
    }
}

/// When rounding down, terms that cancel give -0. Negating the terms and then their sum has that effect and no other.
fn negated(real: Real) -> Real {
    Real { nearest: -real.nearest, remainder: -real.remainder }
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
        TernaryOp::Fma if is_native(ty, mods) => Ok(native(slots, mods, f32::mul_add)),
        TernaryOp::Fma if mods.round == Some(Round::Rm) => {
            general(slots, ty, mods, |a, b, c| negated(Real::fused(-a, b, -c)))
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
