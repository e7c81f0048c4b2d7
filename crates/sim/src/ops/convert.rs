//! Moves, and conversions between types and between state spaces.

use warploom_ptx::{Convert, Mods, Operand, Reg, RegClass, Round, Space, Ty};

use super::float::{Float, QUIET};
use super::integer::{Int, logic};
use super::real::Real;
use crate::decode::{Decoded, Decoder, is_clock, unsupported};
use crate::format::{Format, decode_ue8m0, encode_ue8m0};
use crate::lanes::{Slot, build, map, vectorized};
use crate::memory::{RANK_SHIFT, window};
use crate::program::Action;

pub(super) fn decode(dec: &mut Decoder, instr: &Convert) -> Decoded<Action> {
    match *instr {
        Convert::Mov { ty, d, a } => mov(dec, ty, d, a),
        Convert::Pack { ty, d, ref parts } => pack(dec, ty, d, parts),
        Convert::Unpack { ty, ref parts, a } => unpack(dec, ty, parts, a),
        Convert::Cvt { to, from, .. } if to == Ty::Pred || from == Ty::Pred => unsupported(),
        Convert::Cvt { to, from, mods, d, a } => {
            let slots = [dec.extended_result(d, to)?, dec.source(a, from)?, Slot::ZERO, Slot::ZERO];
            match common_cvt(to, from, mods, slots).filter(|_| d.class() != RegClass::B64) {
                Some(action) => Ok(action),
                None => cvt(to, from, mods, slots),
            }
        }
        Convert::CvtPair { to, mods, d, high, low } => {
            let slots = [dec.result(d, to)?, dec.source(high, Ty::F32)?, dec.source(low, Ty::F32)?, Slot::ZERO];
            Ok(cvt_pair(to, mods, slots))
        }
        Convert::Cvta { space, to_space, d, a } => {
            let slots = [dec.result(d, Ty::U64)?, dec.source(a, Ty::U64)?, Slot::ZERO, Slot::ZERO];
            let shift = if to_space { window(space).wrapping_neg() } else { window(space) };
            Ok(map(slots, move |a: u64, (), ()| a.wrapping_add(shift)))
        }
        Convert::Mapa { space: Space::SharedCluster | Space::Generic, ty: ty @ (Ty::U32 | Ty::U64), d, a, rank } => {
            let slots = [dec.result(d, ty)?, dec.source(a, ty)?, dec.source(rank, Ty::U32)?, Slot::ZERO];
            Ok(map(slots, |a: u64, rank: u32, ()| a & !(0xFF << RANK_SHIFT) | u64::from(rank.min(0xFF)) << RANK_SHIFT))
        }
        Convert::Mapa { .. } => unsupported(),
    }
}

fn mov(dec: &mut Decoder, ty: Ty, d: Reg, a: Operand) -> Decoded<Action> {
    let d = dec.result(d, ty)?;
    if matches!(a, Operand::Special(special) if is_clock(special) && ty != Ty::Pred) {
        return Ok(Action::effect(move |cx, lanes| {
            cx.device.nanoseconds += 1;
            cx.warp.regs.write(d, [cx.device.nanoseconds; 32], lanes);
            Ok(())
        }));
    }
    let slots = [d, dec.source(a, ty)?, Slot::ZERO, Slot::ZERO];
    Ok(match ty.bits() {
        1 => logic(slots, |a, _| a),
        64 => map(slots, |a: u64, (), ()| a),
        _ => map(slots, |a: u32, (), ()| a),
    })
}

fn part_type(ty: Ty, parts: usize) -> Decoded<Ty> {
    match (ty.bits(), parts) {
        (16, 2) | (32, 4) => Ok(Ty::B8),
        (32, 2) | (64, 4) => Ok(Ty::B16),
        (64, 2) => Ok(Ty::B32),
        _ => unsupported(),
    }
}

fn pack(dec: &mut Decoder, ty: Ty, d: Reg, parts: &[Operand]) -> Decoded<Action> {
    let part = part_type(ty, parts.len())?;
    let (d, parts, int) = (dec.result(d, ty)?, dec.sources(parts, part)?, Int::new(part));
    Ok(Action::compute(move |regs, lanes| {
        vectorized(
            #[inline(always)]
            || {
                let mut packed = [0u64; 32];
                for &part in parts.iter().rev() {
                    let part = regs.row(part);
                    packed = build(|lane| packed[lane] << int.bits | int.extend(part[lane].into()));
                }
                regs.write(d, packed, lanes);
            },
        )
    }))
}

fn unpack(dec: &mut Decoder, ty: Ty, parts: &[Option<Reg>], a: Operand) -> Decoded<Action> {
    let part = part_type(ty, parts.len())?;
    let (a, bits) = (dec.source(a, ty)?, part.bits());
    let parts = parts.iter().map(|&reg| dec.optional_result(reg, part)).collect::<Decoded<Vec<_>>>()?;
    Ok(Action::compute(move |regs, lanes| {
        vectorized(
            #[inline(always)]
            || {
                let packed = regs.read::<u64>(a);
                for (index, &part) in (0..).zip(&parts) {
                    regs.write(part, build(|lane| (packed[lane] >> (index * bits)) as u32), lanes);
                }
            },
        )
    }))
}

/// Loops specialized for the conversions that kernels are full of. The result must be at most 32 bits wide.
fn common_cvt(to: Ty, from: Ty, mods: Mods, slots: [Slot; 4]) -> Option<Action> {
    Some(match (to, from, mods) {
        (Ty::F32, Ty::F16, Mods::NONE) => map(slots, |a: u32, (), ()| Format::F16.decode(a)),
        (Ty::F32, Ty::Bf16, Mods { ftz: false, sat: false, .. }) => map(slots, |a: u32, (), ()| a << 16),
        (Ty::F32, Ty::F32, Mods::NONE) => map(slots, |a: u32, (), ()| a),
        // This is done with integers, to a NaN too.
        (Ty::Tf32, Ty::F32, Mods { round: Some(Round::Rna), satfinite, .. }) => map(slots, move |a: u32, (), ()| {
            let is_finite = |bits| f32::from_bits(bits).is_finite();
            let rounded = (a + if is_finite(a) { 0x1000 } else { 0 }) & !0x1FFF;
            rounded - if satfinite && !is_finite(rounded) { 0x2000 } else { 0 }
        }),
        (Ty::F32, Ty::S32, Mods::RN) => map(slots, |a: i32, (), ()| a as f32),
        (Ty::F16 | Ty::Bf16, Ty::F32, Mods::RN) => {
            // The same loop as for a pair, with zero in the upper half.
            let [d, a, ..] = slots;
            cvt_pair(if to == Ty::F16 { Ty::F16x2 } else { Ty::Bf16x2 }, mods, [d, Slot::ZERO, a, Slot::ZERO])
        }
        _ => return None,
    })
}

fn cvt_pair(to: Ty, mods: Mods, slots: [Slot; 4]) -> Action {
    macro_rules! to_nearest {
        ($format:expr) => {
            map(
                slots,
                #[inline(always)]
                |high: f32, low: f32, ()| {
                    $format.encode(high.into(), Round::Rn, false) << 16 | $format.encode(low.into(), Round::Rn, false)
                },
            )
        };
    }
    let (float, bits) = (Float::new(to, mods), to.bits() / 2);
    match (to, mods) {
        (Ty::Ue8m0x2, _) => map(slots, move |high: f32, low: f32, ()| scale_pair(high, low, mods)),
        (Ty::F16x2, Mods::RN) => to_nearest!(Format::F16),
        (Ty::Bf16x2, Mods::RN) => to_nearest!(Format::BF16),
        _ => map(slots, move |high: f32, low: f32, ()| {
            float.write(f64::from(high).into()) << bits | float.write(f64::from(low).into())
        }),
    }
}

fn scale_pair(high: f32, low: f32, mods: Mods) -> u32 {
    u16::from_le_bytes([low, high].map(|value| encode_ue8m0(value, mods.round, mods.satfinite))).into()
}

fn cvt(to: Ty, from: Ty, mods: Mods, slots: [Slot; 4]) -> Decoded<Action> {
    match (to, from) {
        (Ty::Ue8m0x2, Ty::Bf16x2) => {
            return Ok(map(slots, move |a: u32, (), ()| {
                scale_pair(Format::BF16.decode(a >> 16), Format::BF16.decode(a), mods)
            }));
        }
        (Ty::Bf16x2, Ty::Ue8m0x2) => {
            let one = |bits: u32| Format::BF16.encode(decode_ue8m0(bits as u8).into(), Round::Rn, false);
            return Ok(map(slots, move |a: u32, (), ()| one(a >> 8) << 16 | one(a)));
        }
        (Ty::Ue8m0 | Ty::Ue8m0x2, _) | (_, Ty::Ue8m0 | Ty::Ue8m0x2) => return unsupported(),
        _ => {}
    }
    if to.half().is_some() != from.half().is_some() {
        return unsupported();
    }
    // `.ftz` concerns only the side that is single precision, and Hopper ignores it on the way to `f16`.
    let side = |ty| Float::new(ty, Mods { ftz: mods.ftz && ty == Ty::F32 && to != Ty::F16, ..mods });
    let (int_in, int_out, float_in, float_out) = (Int::new(from), Int::new(to), side(from), side(to));
    let to_integer: Option<fn(f64) -> f64> = match mods.round {
        Some(Round::Rni) => Some(f64::round_ties_even),
        Some(Round::Rzi) => Some(f64::trunc),
        Some(Round::Rmi) => Some(f64::floor),
        Some(Round::Rpi) => Some(f64::ceil),
        _ => None,
    };
    Ok(match (to.is_float(), from.is_float()) {
        (false, false) if mods.sat => map(slots, move |a: u64, (), ()| int_out.saturate(int_in.value(a))),
        (false, false) => map(slots, move |a: u64, (), ()| int_out.extend(int_in.extend(a))),
        (false, true) => {
            let Some(to_integer) = to_integer else { return unsupported() };
            let from_nan = if from == Ty::F64 || to.bits() == 64 { int_out.extend(1 << (to.bits() - 1)) } else { 0 };
            map(slots, move |a: u64, (), ()| match to_integer(float_in.read(a)) {
                value if value.is_nan() => from_nan,
                value => int_out.saturate(value as i128),
            })
        }
        (true, false) => map(slots, move |a: u64, (), ()| {
            // Each half of the integer is an exact `f64`.
            let value = int_in.value(a);
            float_out.write(Real::sum((value >> 32) as i64 as f64 * 2f64.powi(32), (value as u32).into()))
        }),
        (true, true) if (to == Ty::F64 || from == Ty::F64) && !mods.sat => map(slots, move |a: u64, (), ()| {
            let value = float_in.read(a);
            if !value.is_nan() {
                return float_out.write(to_integer.map_or(value, |round| round(value)).into());
            }
            // A NaN keeps its bits, unless a flush has made them all ones first.
            let narrow = if mods.ftz { i32::MAX as u32 } else { a as u32 };
            let quiet = if to == from && to_integer.is_none() { 0 } else { QUIET };
            let wide = Format::of(from).map_or(a, |format| format.widen_nan(narrow)) | quiet;
            Format::of(to).map_or(wide, |format| format.narrow_nan(wide).into())
        }),
        (true, true) => {
            let (is_pair, bits_in, bits_out) = (to.half().is_some(), from.bits() / 2, to.bits() / 2);
            map(slots, move |a: u64, (), ()| {
                let one = |bits| {
                    let value = float_in.read(bits);
                    float_out.write(to_integer.map_or(value, |round| round(value)).into())
                };
                if is_pair { one(a >> bits_in) << bits_out | one(a) } else { one(a) }
            })
        }
    })
}
