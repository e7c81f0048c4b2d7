//! Integer arithmetic on constants, exactly as the emitted code does it. Values are bits, zero-extended.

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

/// The integer that the bits stand for.
pub fn number(dtype: DType, bits: u64) -> i128 {
    if dtype.is_signed() { i128::from(dtype.extend(bits)) } else { i128::from(dtype.truncate(bits)) }
}
