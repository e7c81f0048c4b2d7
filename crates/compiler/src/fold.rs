//! Arithmetic on constants, exactly as the emitted code does it. Values are bits, zero-extended.

use warploom_ir::{BinaryOp, CompareOp, DType};

/// `None` for a float, a division by zero, or a shift by the type's width or more.
pub fn binary(op: BinaryOp, dtype: DType, a: u64, b: u64) -> Option<u64> {
    if dtype.is_float() {
        return None;
    }
    let (x, y) = (number(dtype, a), number(dtype, b));
    let shift = || u32::try_from(y).ok().filter(|&amount| amount < dtype.bits());
    let exact = match op {
        BinaryOp::Add => x + y,
        BinaryOp::Sub => x - y,
        BinaryOp::Mul => x.wrapping_mul(y),
        BinaryOp::MulHigh => x.wrapping_mul(y) >> dtype.bits(),
        BinaryOp::Div => x.checked_div(y)?,
        BinaryOp::Rem => x.checked_rem(y)?,
        BinaryOp::Min => x.min(y),
        BinaryOp::Max => x.max(y),
        BinaryOp::And => x & y,
        BinaryOp::Or => x | y,
        BinaryOp::Xor => x ^ y,
        BinaryOp::Shl => x << shift()?,
        BinaryOp::Shr => x >> shift()?,
        BinaryOp::AddExact | BinaryOp::MulExact | BinaryOp::DivExact | BinaryOp::MinNan | BinaryOp::MaxNan => {
            return None;
        }
    };
    Some(dtype.truncate(exact as u64))
}

/// Compares two integers.
pub fn compare(op: CompareOp, dtype: DType, a: u64, b: u64) -> bool {
    let (x, y) = (number(dtype, a), number(dtype, b));
    match op {
        CompareOp::Eq => x == y,
        CompareOp::Ne => x != y,
        CompareOp::Lt => x < y,
        CompareOp::Le => x <= y,
        CompareOp::Gt => x > y,
        CompareOp::Ge => x >= y,
    }
}

/// Converts between two integer types.
pub fn cast(from: DType, to: DType, bits: u64) -> u64 {
    if to == DType::Bool { u64::from(from.truncate(bits) != 0) } else { to.truncate(from.extend(bits) as u64) }
}

/// Converts to a float of 16 bits or more, to nearest even. `None` unless the value is normal in both types, and
/// exact in fp64.
pub fn cast_to_float(from: DType, to: DType, bits: u64) -> Option<u64> {
    let exact = match from {
        DType::F64 => f64::from_bits(bits),
        DType::F32 => f32::from_bits(bits as u32).into(),
        _ => Some(number(from, bits)).filter(|number| from.is_int() && number.abs() < 1 << 53)? as f64,
    };
    let mantissa = match to {
        DType::F64 => return exact.is_normal().then(|| exact.to_bits()),
        DType::F32 => 23,
        DType::F16 => 10,
        DType::BF16 => 7,
        _ => return None,
    };
    let (dropped, infinite) = (52 - mantissa, (1 << (to.bits() - 1 - mantissa)) - 1);
    let wide = exact.abs().to_bits().checked_sub((1023 - infinite / 2) << 52).filter(|wide| wide >> 52 > 0)?;
    let rounded = (wide + (1 << (dropped - 1)) - 1 + (wide >> dropped & 1)) >> dropped;
    (rounded >> mantissa < infinite).then_some(u64::from(exact < 0.0) << (to.bits() - 1) | rounded)
}

/// The integer that the bits stand for.
pub fn number(dtype: DType, bits: u64) -> i128 {
    if dtype.is_signed() { i128::from(dtype.extend(bits)) } else { i128::from(dtype.truncate(bits)) }
}
