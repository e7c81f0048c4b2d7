//! Numbers as the bits that constants of each dtype are stored in.

use warploom_ir::DType;

use crate::Constant;

/// A compile-time number. A bool is an integer here.
#[derive(Clone, Copy)]
pub enum Number {
    Int(i128),
    Float(f64),
}

impl Number {
    pub fn of(constant: &Constant) -> Option<Self> {
        match *constant {
            Constant::Bool(value) => Some(Self::Int(value.into())),
            Constant::Int(value) => Some(Self::Int(value)),
            Constant::Float(value) => Some(Self::Float(value)),
            _ => None,
        }
    }

    pub fn as_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// The number that `bits` stand for. The narrow floats are left to run time.
    pub fn decode(dtype: DType, bits: u64) -> Option<Self> {
        match dtype {
            DType::F32 => Some(Self::Float(f32::from_bits(bits as u32).into())),
            DType::F64 => Some(Self::Float(f64::from_bits(bits))),
            _ if dtype.is_float() => None,
            _ if dtype.is_signed() => Some(Self::Int(dtype.extend(bits).into())),
            _ => Some(Self::Int(bits.into())),
        }
    }

    /// Converts as a cast does: integers wrap, floats round to nearest even or truncate to an integer.
    pub fn encode(self, dtype: DType) -> u64 {
        match (self, dtype) {
            (_, DType::Bool) => u64::from(self.as_f64() != 0.0),
            (_, DType::F64) => self.as_f64().to_bits(),
            (Self::Int(value), DType::F32) => (value as f32).to_bits().into(),
            (Self::Float(value), DType::F32) => (value as f32).to_bits().into(),
            _ if dtype.is_float() => narrow(self.as_f64(), dtype),
            (Self::Int(value), _) => dtype.truncate(value as u64),
            (Self::Float(value), _) => {
                let (min, max) = integer_range(dtype);
                dtype.truncate((value as i128).clamp(min, max) as u64)
            }
        }
    }
}

/// The least and the greatest value of an integer type.
pub fn integer_range(dtype: DType) -> (i128, i128) {
    let count = 1i128 << dtype.bits();
    if dtype.is_signed() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
}

/// The stored bits of a float type's significand.
pub fn mantissa_bits(dtype: DType) -> u32 {
    match dtype {
        DType::F8E5M2 => 2,
        DType::F8E4M3 => 3,
        DType::BF16 => 7,
        DType::F16 => 10,
        DType::F32 => 23,
        _ => 52,
    }
}

pub fn exponent_bias(dtype: DType) -> i32 {
    (1 << (dtype.bits() - mantissa_bits(dtype) - 2)) - 1
}

/// Rounds to a float of 8 or 16 bits. Too large a value becomes an infinity, or for fp8 the largest finite value.
fn narrow(value: f64, dtype: DType) -> u64 {
    let (mantissa, least_exponent) = (mantissa_bits(dtype), 1 - exponent_bias(dtype));
    let nan = (1 << (dtype.bits() - 1)) - 1;
    if value.is_nan() {
        return nan;
    }
    let infinity = nan >> mantissa << mantissa;
    let largest = match dtype {
        DType::F8E4M3 => nan - 1,
        DType::F8E5M2 => infinity - 1,
        _ => infinity,
    };
    let magnitude = value.abs().min(f64::from(f32::MAX) * 2.0);
    let exponent = ((magnitude.to_bits() >> 52) as i32 - 1023).max(least_exponent);
    // The leading one of a normal number, or a carry out of the rounding, lands in the exponent field.
    let significand = (magnitude * 2f64.powi(mantissa as i32 - exponent)).round_ties_even() as u64;
    let bits = (((exponent - least_exponent) as u64) << mantissa) + significand;
    bits.min(largest) | u64::from(value.is_sign_negative()) << (dtype.bits() - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrow_floats_round_to_nearest_even() {
        let cases = [
            (DType::F16, 1.0, 0x3C00),
            (DType::F16, 1.0 + 2f64.powi(-11), 0x3C00),
            (DType::F16, 1.0 + 2f64.powi(-11) + 2f64.powi(-40), 0x3C01),
            (DType::F16, 65519.9, 0x7BFF),
            (DType::F16, 65520.0, 0x7C00),
            (DType::F16, 2f64.powi(-24), 0x0001),
            (DType::F16, -0.0, 0x8000),
            (DType::BF16, f64::NEG_INFINITY, 0xFF80),
            (DType::BF16, 0.1, 0x3DCD),
            (DType::F8E4M3, 448.0, 0x7E),
            (DType::F8E4M3, -1e9, 0xFE),
            (DType::F8E5M2, 1e9, 0x7B),
        ];
        for (dtype, value, bits) in cases {
            assert_eq!(Number::Float(value).encode(dtype), bits, "{value} as {dtype}");
        }
    }
}
