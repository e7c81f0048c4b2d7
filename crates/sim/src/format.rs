//! Floating-point formats narrower than `f64`, and the one routine that rounds to any of them.

use warploom_ptx::{Round, Ty};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Format {
    exponent_bits: u32,
    mantissa_bits: u32,
    top: Top,
}

/// What the largest exponent holds.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Top {
    /// Infinity and NaNs.
    Infinity,
    /// Numbers, but all ones is NaN.
    OneNan,
    Numbers,
}

impl Format {
    pub const F32: Format = Format { exponent_bits: 8, mantissa_bits: 23, top: Top::Infinity };
    /// In a register it is the top 19 bits.
    pub const TF32: Format = Format { exponent_bits: 8, mantissa_bits: 10, top: Top::Infinity };
    pub const BF16: Format = Format { exponent_bits: 8, mantissa_bits: 7, top: Top::Infinity };
    pub const F16: Format = Format { exponent_bits: 5, mantissa_bits: 10, top: Top::Infinity };
    pub const E5M2: Format = Format { exponent_bits: 5, mantissa_bits: 2, top: Top::Infinity };
    pub const E4M3: Format = Format { exponent_bits: 4, mantissa_bits: 3, top: Top::OneNan };
    pub const E3M2: Format = Format { exponent_bits: 3, mantissa_bits: 2, top: Top::Numbers };
    pub const E2M3: Format = Format { exponent_bits: 2, mantissa_bits: 3, top: Top::Numbers };
    pub const E2M1: Format = Format { exponent_bits: 2, mantissa_bits: 1, top: Top::Numbers };

    /// The format of a type, or of each half of a pair.
    pub fn of(ty: Ty) -> Option<Format> {
        Some(match ty.half().unwrap_or(ty) {
            Ty::F32 => Format::F32,
            Ty::Tf32 => Format::TF32,
            Ty::Bf16 => Format::BF16,
            Ty::F16 => Format::F16,
            Ty::E5m2 => Format::E5M2,
            Ty::E4m3 => Format::E4M3,
            Ty::E2m1 => Format::E2M1,
            _ => return None,
        })
    }

    #[inline(always)]
    fn sign_bit(self) -> u32 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    #[inline(always)]
    fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    #[inline(always)]
    fn largest(self) -> u32 {
        let others = match self.top {
            Top::Infinity => 1 << self.mantissa_bits,
            Top::OneNan => 1,
            Top::Numbers => 0,
        };
        self.sign_bit() - 1 - others
    }

    pub fn smallest_normal(self) -> f64 {
        power_of_two(1 - self.bias())
    }

    /// The NaN with the sign and the leading bits of an `f64`'s.
    pub fn narrow_nan(self, bits: u64) -> u32 {
        let payload = (bits << 12 >> (64 - self.mantissa_bits)) as u32;
        (self.largest() + 1) | payload | if bits >> 63 == 1 { self.sign_bit() } else { 0 }
    }

    /// The reverse of [`Format::narrow_nan`].
    pub fn widen_nan(self, bits: u32) -> u64 {
        let payload = u64::from(bits) << (64 - self.mantissa_bits) >> 12;
        f64::INFINITY.to_bits() | payload | u64::from(bits & self.sign_bit() != 0) << 63
    }

    /// The value of the low bits of `bits`, exactly.
    #[inline(always)]
    pub fn decode(self, bits: u32) -> f32 {
        let magnitude = bits & (self.sign_bit() - 1);
        let aligned = magnitude << (23 - self.mantissa_bits);
        let value = if self.exponent_bits == 8 {
            f32::from_bits(aligned)
        } else if magnitude > self.largest() {
            if self.top == Top::Infinity && magnitude == self.largest() + 1 { f32::INFINITY } else { f32::NAN }
        } else if magnitude >> self.mantissa_bits == 0 {
            magnitude as i32 as f32 * power_of_two(1 - self.bias() - self.mantissa_bits as i32) as f32
        } else {
            f32::from_bits(aligned.wrapping_add(((127 - self.bias()) as u32) << 23))
        };
        f32::from_bits(value.to_bits() | u32::from(bits & self.sign_bit() != 0) << 31)
    }

    /// Rounds `value` once. With `saturate`, overflow and infinities give the largest finite number.
    ///
    /// The value is scaled so that the format's last place is 1, and rounded to an integer. That integer is the
    /// mantissa with its leading bit, so adding it to the exponent field handles subnormals and carries alike.
    #[inline(always)]
    pub fn encode(self, value: f64, round: Round, saturate: bool) -> u32 {
        let (magnitude, negative) = (value.abs(), value.is_sign_negative());
        let lowest = 1 - self.bias();
        let exponent = ((magnitude.to_bits() >> 52) as i32 - 1023).max(lowest).min(self.bias() + 2);
        let scaled = magnitude * power_of_two(self.mantissa_bits as i32 - exponent);
        let truncates = matches!((round, negative), (Round::Rz, _) | (Round::Rm, false) | (Round::Rp, true));
        let units = match round {
            _ if truncates => scaled.floor(),
            Round::Rm | Round::Rp => scaled.ceil(),
            Round::Rna => scaled.round(),
            _ => scaled.round_ties_even(),
        };
        let bits = (((exponent - lowest) as u32) << self.mantissa_bits).saturating_add(units as u32);
        let stays_finite = saturate || self.top == Top::Numbers || truncates && magnitude.is_finite();
        let bits = bits.min(self.largest() + u32::from(!stays_finite));
        if value.is_nan() { self.sign_bit() - 1 } else { bits | if negative { self.sign_bit() } else { 0 } }
    }
}

/// A scale factor: the exponent of an `f32` alone, with no zero and with NaN for all ones.
#[inline(always)]
pub(crate) fn decode_ue8m0(bits: u8) -> f32 {
    if bits == u8::MAX { f32::NAN } else { power_of_two(i32::from(bits) - 127) as f32 }
}

/// Rounds the magnitude of `value` up for `Rp`, and otherwise down.
pub(crate) fn encode_ue8m0(value: f32, round: Option<Round>, saturate: bool) -> u8 {
    let below = (value.abs().to_bits() >> 23) as u8;
    let bits = below.saturating_add(u8::from(round == Some(Round::Rp) && value.abs() > decode_ue8m0(below)));
    if saturate && !value.is_nan() { bits.min(u8::MAX - 1) } else { bits }
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SMALL: [Format; 4] = [Format::F16, Format::BF16, Format::E5M2, Format::E4M3];

    #[test]
    fn values_between_neighbours_round_to_the_right_one() {
        for format in SMALL {
            for below in 0..format.largest() {
                let (low, high) = (f64::from(format.decode(below)), f64::from(format.decode(below + 1)));
                let tie = (low + high) / 2.0;
                let round = |value, mode| format.encode(value, mode, false);
                assert_eq!(round(low, Round::Rp), below);
                assert_eq!(round(tie.next_down(), Round::Rn), below);
                assert_eq!(round(tie, Round::Rn), below + below % 2);
                assert_eq!(round(tie, Round::Rna), below + 1);
                assert_eq!(round(tie.next_up(), Round::Rn), below + 1);
                assert_eq!(round(high.next_down(), Round::Rz), below);
                assert_eq!(round(-low.next_up(), Round::Rm), format.sign_bit() | (below + 1));
            }
        }
    }

    #[test]
    fn the_ends_of_each_range() {
        let largest = SMALL.map(|format| format.decode(format.encode(f64::INFINITY, Round::Rn, true)));
        assert_eq!(largest, [65504.0, f32::from_bits(0x7F7F_0000), 57344.0, 448.0]);
        assert_eq!(Format::F16.encode(65520.0, Round::Rn, false), 0x7C00);
        assert_eq!(Format::F16.encode(1e300, Round::Rz, false), 0x7BFF);
        assert_eq!(Format::E4M3.decode(1), 2f32.powi(-9));
        assert!(SMALL.iter().all(|format| format.decode(format.encode(f64::NAN, Round::Rn, true)).is_nan()));
    }

    #[test]
    fn single_precision_agrees_with_the_host() {
        for step in 0..100_000u64 {
            let value = f64::from_bits(0x3600_0000_0000_0000 + step * 0xC35_7A91_3F6B);
            assert_eq!(Format::F32.encode(value, Round::Rn, false), (value as f32).to_bits());
        }
    }
}
