//! Integer arithmetic that keeps `register + constant` apart for as long as it is exact to.
//!
//! A thread's elements mostly differ by constants, so this turns a tile of addresses into one register and the
//! instructions' offsets. Sums and products distribute in any width. Bit operations and widenings distribute only
//! where the bits that the register can have prove that adding the constant carries nothing.

use warploom_ir::{self as ir, CompareOp, DType};
use warploom_layout::{Digits, Term};
use warploom_ptx::{BinaryOp, Compare, Mods, Reg, TernaryOp, Ty};

use super::code::{Code, bits_of};
use super::val::{Val, class_of, ty_of};
use crate::fold;

/// The type of the register that holds an integer.
fn held_as(dtype: DType) -> DType {
    match dtype {
        DType::I8 | DType::I16 => DType::I32,
        DType::Bool | DType::U8 | DType::U16 => DType::U32,
        wide => wide,
    }
}

/// All the bits that a number up to `most` can have, less the lowest `zeros`.
fn bits_up_to(most: u128, zeros: u32) -> u64 {
    let below = u64::try_from(most).map_or(u64::MAX, |most| u64::MAX.checked_shr(most.leading_zeros()).unwrap_or(0));
    below & u64::MAX.checked_shl(zeros).unwrap_or(0)
}

fn bits_of_sum(a: u64, b: u64) -> u64 {
    if a & b == 0 { a | b } else { bits_up_to(u128::from(a) + u128::from(b), (a | b).trailing_zeros()) }
}

fn bits_of_product(a: u64, b: u64) -> u64 {
    if b.is_power_of_two() {
        return a << b.trailing_zeros();
    }
    bits_up_to(u128::from(a) * u128::from(b), a.trailing_zeros() + b.trailing_zeros())
}

impl Code {
    pub fn integer(&mut self, op: ir::BinaryOp, dtype: DType, a: Val, b: Val) -> Val {
        if let (Some(a), Some(b)) = (a.as_constant(), b.as_constant())
            && let Some(bits) = fold::binary(op, dtype, a as u64, b as u64)
        {
            return Val::from_bits(dtype, bits);
        }
        let (a, b) = (self.alone(a, dtype), self.alone(b, dtype));
        let result = self.full_width(op, held_as(dtype), a, b);
        let stays = matches!(op, ir::BinaryOp::And | ir::BinaryOp::Or | ir::BinaryOp::Xor | ir::BinaryOp::Shr);
        if stays { result } else { self.narrowed(result, dtype) }
    }

    fn full_width(&mut self, op: ir::BinaryOp, dtype: DType, a: Val, b: Val) -> Val {
        use ir::BinaryOp::*;
        let amount = b.as_constant().and_then(|amount| u32::try_from(amount).ok()).filter(|&n| n < dtype.bits());
        let power = b.as_constant().filter(|&divisor| divisor > 0 && divisor.count_ones() == 1);
        let natural = !dtype.is_signed() || self.range(a, dtype).is_some();
        let native = match (op, amount, power) {
            (Add, ..) => return self.add(dtype, a, b),
            (Sub, ..) => return self.subtract(dtype, a, b),
            (Mul, ..) => return self.multiply(dtype, a, b),
            (Shl, Some(amount), _) => return self.multiply(dtype, a, Val::constant(1 << amount)),
            (Shr, Some(amount), _) => return self.shift_right(dtype, a, amount),
            (Div, _, Some(power)) if natural => return self.shift_right(dtype, a, power.trailing_zeros()),
            (Rem, _, Some(power)) if natural => return self.mask(dtype, a, power - 1),
            (Div | Rem, ..) if b.reg.is_none() && b.add > 0 => {
                let quotient = self.divide(dtype, a, b.add as u64);
                let multiple = self.multiply(dtype, quotient, b);
                return if op == Div { quotient } else { self.subtract(dtype, a, multiple) };
            }
            (And, ..) if b.reg.is_none() => return self.mask(dtype, a, b.add),
            (And, ..) => BinaryOp::And,
            (Or, ..) => BinaryOp::Or,
            (Xor, ..) => BinaryOp::Xor,
            (Shl, ..) => BinaryOp::Shl,
            (Shr, ..) => BinaryOp::Shr,
            (Div | DivExact, ..) => BinaryOp::Div,
            (Rem, ..) => BinaryOp::Rem,
            (MulHigh, ..) => BinaryOp::MulHi,
            (Min | MinNan, ..) => BinaryOp::Min,
            (Max | MaxNan, ..) => BinaryOp::Max,
            (AddExact, ..) => BinaryOp::Add,
            (MulExact, ..) => BinaryOp::MulLo,
        };
        if matches!(op, Or | Xor) && (a == Val::ZERO || b == Val::ZERO) {
            return if a == Val::ZERO { b } else { a };
        }
        let (b, b_dtype) =
            if matches!(op, Shl | Shr) { (self.convert(b, dtype, DType::U32), DType::U32) } else { (b, dtype) };
        // ptxas rejects a literal divisor of zero.
        let (a, b) = (
            self.register(a, dtype),
            if b == Val::ZERO { self.register(b, b_dtype).into() } else { self.operand(b, b_dtype) },
        );
        let ty = if matches!(op, And | Or | Xor | Shl) { bits_of(class_of(dtype)) } else { ty_of(dtype) };
        let result = self.binary(native, ty, a, b);
        let (left, right) = (self.possible(a), b.reg().map_or_else(|| literal(b, dtype), |b| self.possible(b)));
        match op {
            Or | Xor => self.restrict(result, left | right).into(),
            And => self.restrict(result, left & right).into(),
            _ => result.into(),
        }
    }

    /// The least and the greatest value, if both are known and neither is negative in the signed type.
    fn range(&self, val: Val, dtype: DType) -> Option<(i64, i64)> {
        let most = i128::from(val.reg.map_or(0, |reg| self.possible(reg))) + i128::from(val.add);
        (val.add >= 0 && most < 1 << (dtype.bits() - 1)).then_some((val.add, most as i64))
    }

    /// The same value, with a constant that shares no bit with the register.
    fn disjoint(&mut self, val: Val, dtype: DType) -> Val {
        match val.reg {
            Some(reg) if val.add < 0 || self.possible(reg) & val.add as u64 != 0 => self.register(val, dtype).into(),
            _ => val,
        }
    }

    /// `reg + constant`, in a register.
    pub fn sum(&mut self, dtype: DType, reg: Reg, constant: i64) -> Reg {
        let dtype = held_as(dtype);
        let sum = self.binary(BinaryOp::Add, ty_of(dtype), reg, constant);
        self.restrict(sum, bits_of_sum(self.possible(reg), dtype.truncate(constant as u64)))
    }

    pub fn add(&mut self, dtype: DType, a: Val, b: Val) -> Val {
        let reg = match (a.reg, b.reg) {
            (Some(a), Some(b)) => {
                let sum = self.binary(BinaryOp::Add, ty_of(dtype), a.min(b), a.max(b));
                Some(self.restrict(sum, bits_of_sum(self.possible(a), self.possible(b))))
            }
            (a, b) => a.or(b),
        };
        Val { reg, ..a }.offset(dtype, b.add)
    }

    fn subtract(&mut self, dtype: DType, a: Val, b: Val) -> Val {
        let reg = b
            .reg
            .map(|b| self.binary(BinaryOp::Sub, ty_of(dtype), a.reg.map_or(0.into(), warploom_ptx::Operand::Reg), b));
        Val { reg: reg.or(a.reg), ..a }.offset(dtype, b.add.wrapping_neg())
    }

    pub fn multiply(&mut self, dtype: DType, a: Val, b: Val) -> Val {
        let ty = ty_of(dtype);
        match (a.reg, b.reg) {
            (None, Some(_)) => self.multiply(dtype, b, a),
            (reg, None) => {
                let factor = dtype.truncate(b.add as u64);
                let reg = reg.filter(|_| factor != 0).map(|reg| match factor {
                    1 => reg,
                    _ => {
                        let product = self.binary(BinaryOp::MulLo, ty, reg, b.wrapped(dtype).add);
                        self.restrict(product, bits_of_product(self.possible(reg), factor))
                    }
                });
                Val { reg, add: a.add.wrapping_mul(b.add), part: None }.wrapped(dtype)
            }
            (Some(_), Some(_)) if a.add == 0 && b.add != 0 => self.multiply(dtype, b, a),
            (Some(reg), Some(_)) => {
                let other = self.register(b, dtype);
                let mut product = self.binary(BinaryOp::MulLo, ty, reg, other);
                self.restrict(product, bits_of_product(self.possible(reg), self.possible(other)));
                if a.add != 0 {
                    let zeros = self.possible(other).trailing_zeros();
                    product = self.ternary(TernaryOp::MadLo, ty, [other.into(), a.add.into(), product.into()]);
                    self.restrict(product, bits_up_to(u128::MAX, zeros));
                }
                product.into()
            }
        }
    }

    /// Divides by a positive constant, for which ptxas would otherwise emit its general routine. This is Granlund and
    /// Montgomery's method: multiply by the reciprocal, scaled to one bit more than the type has.
    fn divide(&mut self, dtype: DType, val: Val, divisor: u64) -> Val {
        let (bits, x) = (dtype.bits(), Val::from(self.register(val, dtype)));
        let Some(shift) = (divisor - 1).checked_ilog2() else { return x };
        let unsigned = if bits == 64 { DType::U64 } else { DType::U32 };
        let sign = self.shift_right(dtype, x, bits - 1);
        if dtype.is_signed() && divisor.is_power_of_two() {
            let bias = self.shift_right(unsigned, sign, bits - 1 - shift);
            let biased = self.add(dtype, x, bias);
            return self.shift_right(dtype, biased, shift + 1);
        }
        let reciprocal = (1u128 << (bits + shift + u32::from(!dtype.is_signed()))) / u128::from(divisor) + 1;
        let high = self.full_width(ir::BinaryOp::MulHigh, dtype, x, Val::from_bits(dtype, reciprocal as u64));
        if dtype.is_signed() {
            let scaled = self.add(dtype, high, x);
            let floor = self.shift_right(dtype, scaled, shift);
            return self.subtract(dtype, floor, sign);
        }
        // The sum of `x` and `high` could overflow, so this takes their mean.
        let gap = self.subtract(dtype, x, high);
        let half = self.shift_right(dtype, gap, 1);
        let mean = self.add(dtype, half, high);
        self.shift_right(dtype, mean, shift)
    }

    pub fn shift_right(&mut self, dtype: DType, val: Val, amount: u32) -> Val {
        let val = self.disjoint(val, dtype);
        let negative = |bits: u64| dtype.is_signed() && bits >> (dtype.bits() - 1) & 1 == 1;
        let reg = val.reg.filter(|&reg| self.possible(reg) >> amount != 0).map(|reg| match amount {
            0 => reg,
            _ => {
                let (shifted, before) = (self.binary(BinaryOp::Shr, ty_of(dtype), reg, amount), self.possible(reg));
                self.restrict(
                    shifted,
                    if negative(before) { (dtype.extend(before) >> amount) as u64 } else { before >> amount },
                )
            }
        });
        let add = if dtype.is_signed() { val.add >> amount } else { (dtype.truncate(val.add as u64) >> amount) as i64 };
        Val { reg, add, part: None }.wrapped(dtype)
    }

    pub fn mask(&mut self, dtype: DType, val: Val, mask: i64) -> Val {
        let (val, bits) = (self.disjoint(val, dtype), dtype.truncate(mask as u64));
        let reg = val.reg.filter(|&reg| self.possible(reg) & bits != 0).map(|reg| match self.possible(reg) {
            possible if possible & !bits == 0 => reg,
            possible => {
                let masked = self.binary(BinaryOp::And, bits_of(class_of(dtype)), reg, mask);
                self.restrict(masked, possible & bits)
            }
        });
        Val { reg, add: val.add & mask, part: None }
    }

    /// Wraps a 32-bit result into a narrower type.
    fn narrowed(&mut self, val: Val, dtype: DType) -> Val {
        let fits = self.range(val, DType::I32).is_some_and(|(_, most)| dtype.extend(most as u64) == most);
        match val.reg {
            _ if dtype.bits() >= 32 || fits => val,
            None => Val::from_bits(dtype, val.add as u64),
            Some(_) => {
                let word = self.operand(val, DType::I32);
                self.field(word, 0, dtype).into()
            }
        }
    }

    /// The same 32-bit value, with only a constant that may be added after widening instead of before.
    fn extensible(&mut self, val: Val, dtype: DType) -> Val {
        if self.range(val, dtype).is_some() { val } else { self.disjoint(val, dtype) }
    }

    /// Converts between integer types other than bool.
    pub fn convert(&mut self, val: Val, from: DType, to: DType) -> Val {
        let val = self.alone(val, from);
        let Some(reg) = val.reg else { return Val::from_bits(to, fold::cast(from, to, val.add as u64)) };
        let held = held_as(from);
        match (from.bits() == 64, to.bits() == 64) {
            (true, true) => val,
            (false, false) => self.narrowed(val, to),
            (true, false) => {
                let low = self.cvt(Ty::U32, Ty::U64, Mods::NONE, reg.into());
                let low = Val { reg: Some(self.restrict(low, self.possible(reg))), ..val }.wrapped(to);
                self.narrowed(low, to)
            }
            (false, true) => {
                let val = self.extensible(val, held);
                let reg = val.reg.map(|reg| {
                    let wide = if held.is_signed() { Ty::S64 } else { Ty::U64 };
                    let extended = self.cvt(wide, ty_of(held), Mods::NONE, reg.into());
                    self.restrict(extended, held.extend(self.possible(reg)) as u64)
                });
                Val { reg, ..val }
            }
        }
    }

    /// Advances a pointer by `offset` elements of `bytes` each.
    pub fn advance(&mut self, ptr: Val, offset: Val, dtype: DType, bytes: u32) -> Val {
        if dtype == DType::Bool {
            let offset = self.cast(offset, dtype, DType::U32);
            return self.advance(ptr, offset, DType::U32, bytes);
        }
        let (offset, held) = (self.alone(offset, dtype), held_as(dtype));
        if let (Some(base), Some(_), 32) = (ptr.reg, offset.reg, held.bits()) {
            let offset = self.extensible(offset, held);
            let reg = offset
                .reg
                .map(|reg| self.ternary(TernaryOp::MadWide, ty_of(held), [reg.into(), bytes.into(), base.into()]));
            return Val { reg, ..ptr }.offset(DType::U64, offset.add * i64::from(bytes));
        }
        let offset = self.convert(offset, dtype, DType::U64);
        let offset = self.multiply(DType::U64, offset, Val::constant(bytes.into()));
        self.add(DType::U64, ptr, offset)
    }

    pub fn compare_integers(&mut self, op: CompareOp, dtype: DType, a: Val, b: Val) -> Val {
        let (a, b, dtype) = (self.alone(a, dtype), self.alone(b, dtype), held_as(dtype));
        let holds = |a: i64, b: i64| fold::compare(op, dtype, a as u64, b as u64);
        let ordered = !matches!(op, CompareOp::Eq | CompareOp::Ne);
        match (a.as_constant().zip(b.as_constant()), self.range(a, dtype).zip(self.range(b, dtype))) {
            (Some((a, b)), _) => return Val::constant(holds(a, b).into()),
            (_, Some((a, b))) if ordered && holds(a.0, b.1) == holds(a.1, b.0) => {
                return Val::constant(holds(a.0, b.1).into());
            }
            _ => {}
        }
        let [a, b] = [a, b].map(|val| self.operand(val, dtype));
        self.setp(comparison(op, Compare::Ne), ty_of(dtype), a, b).into()
    }

    /// One digit of a 32-bit number that is below `digits.size()`.
    pub fn digit(&mut self, number: Val, digits: &Digits, digit: usize) -> Val {
        let above = self.integer(ir::BinaryOp::Div, DType::U32, number, Val::constant(digits.weight(digit).into()));
        if digit + 1 == digits.len() {
            return above;
        }
        self.integer(ir::BinaryOp::Rem, DType::U32, above, Val::constant(digits.radix(digit).into()))
    }

    /// The XOR of the terms' `xor`s plus the sum of their `add`s, each times its digit of `number`.
    pub fn linear(&mut self, number: Val, digits: &Digits, terms: &[Term]) -> Val {
        // All the bits that move by one distance move together. Binary digits come first, so a digit is a bit.
        let mut moves: Vec<(i32, i64)> = Vec::new();
        for (from, term) in terms.iter().enumerate() {
            for to in warploom_layout::members(term.xor) {
                let distance = to as i32 - from as i32;
                match moves.iter_mut().find(|known| known.0 == distance) {
                    Some(known) => known.1 |= 1 << from,
                    None => moves.push((distance, 1 << from)),
                }
            }
        }
        let mut total = Val::ZERO;
        for (distance, bits) in moves {
            let source = self.mask(DType::U32, number, bits);
            let op = if distance < 0 { ir::BinaryOp::Shr } else { ir::BinaryOp::Shl };
            let moved = self.integer(op, DType::U32, source, Val::constant(distance.abs().into()));
            total = self.integer(ir::BinaryOp::Xor, DType::U32, total, moved);
        }
        for (digit, term) in terms.iter().enumerate().filter(|(_, term)| term.add != 0) {
            let value = self.digit(number, digits, digit);
            let value = self.multiply(DType::U32, value, Val::constant(term.add.into()));
            total = self.add(DType::U32, total, value);
        }
        total
    }
}

pub fn comparison(op: CompareOp, not_equal: Compare) -> Compare {
    match op {
        CompareOp::Eq => Compare::Eq,
        CompareOp::Ne => not_equal,
        CompareOp::Lt => Compare::Lt,
        CompareOp::Le => Compare::Le,
        CompareOp::Gt => Compare::Gt,
        CompareOp::Ge => Compare::Ge,
    }
}

fn literal(operand: warploom_ptx::Operand, dtype: DType) -> u64 {
    if let warploom_ptx::Operand::Int(value) = operand { dtype.truncate(value as u64) } else { u64::MAX }
}
