//! Integer and predicate arithmetic.
//!
//! The forms that fill index arithmetic get loops of their own width. The rest share loops over 64 bits.

use std::cmp::Ordering;

use warploom_ptx::{BinaryOp, Compare, Mods, Operand, Reg, TernaryOp, Ty, UnaryOp};

use crate::decode::{Decoded, Decoder, unsupported};
use crate::lanes::{Mask, Slot, each, map};
use crate::program::Action;

/// An integer type.
#[derive(Clone, Copy)]
pub(super) struct Int {
    pub bits: u32,
    pub signed: bool,
}

impl Int {
    pub fn new(ty: Ty) -> Int {
        Int { bits: ty.bits(), signed: ty.is_signed() }
    }

    /// Fills the bits above the type's width with zeros or with its sign.
    #[inline(always)]
    pub fn extend(self, raw: u64) -> u64 {
        let sign = u64::from(self.signed) << (self.bits - 1);
        ((raw & u64::MAX >> (64 - self.bits)) ^ sign).wrapping_sub(sign)
    }

    #[inline(always)]
    pub fn value(self, raw: u64) -> i128 {
        if self.signed { (self.extend(raw) as i64).into() } else { self.extend(raw).into() }
    }

    pub fn saturate(self, value: i128) -> u64 {
        let low = if self.signed { -1 << (self.bits - 1) } else { 0 };
        value.clamp(low, low + (1 << self.bits) - 1) as u64
    }

    /// A key that orders values of the type as unsigned numbers.
    #[inline(always)]
    fn key(self, raw: u64) -> u64 {
        self.extend(raw) ^ u64::from(self.signed) << 63
    }

    fn high_product(self, a: u64, b: u64) -> u64 {
        (self.value(a).wrapping_mul(self.value(b)) >> self.bits) as u64
    }
}

pub(super) fn logic([d, a, b, _]: [Slot; 4], f: impl Fn(Mask, Mask) -> Mask + Send + Sync + 'static) -> Action {
    Action::compute(move |regs, lanes| regs.set_pred(d, f(regs.pred(a), regs.pred(b)), lanes))
}

pub(super) fn unary(dec: &mut Decoder, op: UnaryOp, ty: Ty, d: Reg, a: Operand) -> Decoded<Action> {
    use UnaryOp::*;
    let result = if matches!(op, Popc | Clz | Bfind | BfindShiftamt) { Ty::U32 } else { ty };
    let (slots, int) = ([dec.result(d, result)?, dec.source(a, ty)?, Slot::ZERO, Slot::ZERO], Int::new(ty));
    let f: fn(Int, u64) -> u64 = match op {
        Not if ty == Ty::Pred => return Ok(logic(slots, |a, _| !a)),
        _ if ty == Ty::Pred => return unsupported(),
        Not => return Ok(map(slots, |a: u64, (), ()| !a)),
        Neg => return Ok(map(slots, |a: u64, (), ()| a.wrapping_neg())),
        Abs => |_, a| (a as i64).unsigned_abs(),
        Popc => |_, a| a.count_ones().into(),
        Clz => |int, a| a.leading_zeros().wrapping_sub(64 - int.bits).into(),
        Brev => |int, a| a.reverse_bits() >> (64 - int.bits),
        Bfind => |int, a| highest_bit(int, a).unwrap_or(u32::MAX).into(),
        BfindShiftamt => |int, a| highest_bit(int, a).map_or(u32::MAX, |bit| int.bits - 1 - bit).into(),
        Ex2 | Lg2 | Sin | Cos | Tanh | Rcp | Sqrt | Rsqrt => return unsupported(),
    };
    Ok(map(slots, move |a: u64, (), ()| f(int, int.extend(a))))
}

/// The highest bit that differs from the sign.
fn highest_bit(int: Int, a: u64) -> Option<u32> {
    (if int.signed && (a as i64) < 0 { !a } else { a }).checked_ilog2()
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
    let result = if op == MulWide { doubled(ty)? } else { ty };
    let right = if matches!(op, Shl | Shr) { Ty::U32 } else { ty };
    let (slots, int) = ([dec.result(d, result)?, dec.source(a, ty)?, dec.source(b, right)?, Slot::ZERO], Int::new(ty));
    // For operations whose low bits depend only on the operands' low bits.
    macro_rules! wrapping {
        (|$a:ident, $b:ident| $body:expr) => {
            if int.bits == 64 {
                map(slots, |$a: u64, $b: u64, ()| $body)
            } else {
                map(slots, |$a: u32, $b: u32, ()| $body)
            }
        };
    }
    Ok(match (op, ty) {
        (And, Ty::Pred) => logic(slots, |a, b| a & b),
        (Or, Ty::Pred) => logic(slots, |a, b| a | b),
        (Xor, Ty::Pred) => logic(slots, |a, b| a ^ b),
        (_, Ty::Pred) | (Mul | Copysign, _) => return unsupported(),
        (Add, Ty::S32) if mods.sat => map(slots, |a: i32, b: i32, ()| a.saturating_add(b)),
        (Sub, Ty::S32) if mods.sat => map(slots, |a: i32, b: i32, ()| a.saturating_sub(b)),
        _ if mods != Mods::NONE => return unsupported(),
        (Add, _) => wrapping!(|a, b| a.wrapping_add(b)),
        (Sub, _) => wrapping!(|a, b| a.wrapping_sub(b)),
        (MulLo, _) => wrapping!(|a, b| a.wrapping_mul(b)),
        (And, _) => wrapping!(|a, b| a & b),
        (Or, _) => wrapping!(|a, b| a | b),
        (Xor, _) => wrapping!(|a, b| a ^ b),
        (Shl, _) if int.bits == 64 => map(slots, |a: u64, b: u32, ()| a.unbounded_shl(b)),
        (Shl, _) => map(slots, |a: u32, b: u32, ()| a.unbounded_shl(b)),
        (Shr, Ty::S32) => map(slots, |a: i32, b: u32, ()| a >> b.min(31)),
        (Shr, Ty::U32 | Ty::B32) => map(slots, |a: u32, b: u32, ()| a.unbounded_shr(b)),
        (Shr, _) if int.signed => map(slots, move |a: u64, b: u32, ()| (int.extend(a) as i64 >> b.min(63)) as u64),
        (Shr, _) => map(slots, move |a: u64, b: u32, ()| int.extend(a).unbounded_shr(b)),
        (MulWide, _) => map(slots, move |a: u64, b: u64, ()| int.extend(a).wrapping_mul(int.extend(b))),
        (MulHi, _) => map(slots, move |a: u64, b: u64, ()| int.high_product(a, b)),
        (Min, _) => map(slots, move |a: u64, b: u64, ()| if int.key(a) < int.key(b) { a } else { b }),
        (Max, _) => map(slots, move |a: u64, b: u64, ()| if int.key(a) > int.key(b) { a } else { b }),
        (Div | Rem, _) => map(slots, move |a: u64, b: u64, ()| {
            let (a, b) = (int.extend(a), int.extend(b));
            let quotient = match b {
                // The ISA leaves the result open, and does not trap.
                0 => return u64::MAX,
                _ if int.signed => (a as i64).wrapping_div(b as i64) as u64,
                _ => a / b,
            };
            if op == Div { quotient } else { a.wrapping_sub(quotient.wrapping_mul(b)) }
        }),
    })
}

fn doubled(ty: Ty) -> Decoded<Ty> {
    match ty.bits() {
        16 => Ok(Ty::B32),
        32 => Ok(Ty::B64),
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
    use TernaryOp::*;
    if ty == Ty::Pred || mods != Mods::NONE {
        return unsupported();
    }
    let result = if op == MadWide { doubled(ty)? } else { ty };
    let (second, third) = if op == Bfe { (Ty::U32, Ty::U32) } else { (ty, result) };
    let slots = [dec.result(d, result)?, dec.source(a, ty)?, dec.source(b, second)?, dec.source(c, third)?];
    let int = Int::new(ty);
    let join = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
    Ok(match op {
        MadLo if int.bits <= 32 => map(slots, |a: u32, b: u32, c: u32| a.wrapping_mul(b).wrapping_add(c)),
        MadLo | MadWide => {
            map(slots, move |a: u64, b: u64, c: u64| int.extend(a).wrapping_mul(int.extend(b)).wrapping_add(c))
        }
        MadHi => map(slots, move |a: u64, b: u64, c: u64| int.high_product(a, b).wrapping_add(c)),
        Bfe => map(slots, move |a: u64, pos: u32, len: u32| {
            let (a, pos, len) = (int.extend(a), pos & 0xFF, len & 0xFF);
            let shifted = if int.signed { (a as i64 >> pos.min(63)) as u64 } else { a.unbounded_shr(pos) };
            if len == 0 { 0 } else { Int { bits: len.min(64), ..int }.extend(shifted) }
        }),
        _ if ty != Ty::B32 => return unsupported(),
        Prmt => map(slots, move |a: u32, b: u32, selectors: u32| {
            let pick = |position: u32| {
                let selector = selectors >> (4 * position);
                let byte = (join(a, b) >> (8 * (selector & 7))) as u8;
                u32::from(if selector & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }) << (8 * position)
            };
            pick(0) | pick(1) | pick(2) | pick(3)
        }),
        ShfLWrap | ShfLClamp | ShfRWrap | ShfRClamp => map(slots, move |a: u32, b: u32, amount: u32| {
            let amount = if matches!(op, ShfLWrap | ShfRWrap) { amount & 31 } else { amount.min(32) };
            (join(a, b) >> if matches!(op, ShfLWrap | ShfLClamp) { 32 - amount } else { amount }) as u32
        }),
        Fma => return unsupported(),
    })
}

pub(super) fn bfi(dec: &mut Decoder, ty: Ty, d: Reg, [insert, base, pos, len]: [Operand; 4]) -> Decoded<Action> {
    if !matches!(ty, Ty::B32 | Ty::B64) {
        return unsupported();
    }
    let (d, insert, base) = (dec.result(d, ty)?, dec.source(insert, ty)?, dec.source(base, ty)?);
    let (pos, len) = (dec.source(pos, Ty::U32)?, dec.source(len, Ty::U32)?);
    Ok(Action::compute(move |regs, lanes| {
        for lane in each(lanes) {
            let (pos, len) = (regs.row(pos)[lane] & 0xFF, regs.row(len)[lane] & 0xFF);
            let field = (!u64::MAX.unbounded_shl(len)).unbounded_shl(pos);
            regs.set(d, lane, regs.get(base, lane) & !field | regs.get(insert, lane).unbounded_shl(pos) & field);
        }
    }))
}

pub(super) fn lop3(dec: &mut Decoder, d: Reg, [a, b, c]: [Operand; 3], table: u8) -> Decoded<Action> {
    let slots = [dec.result(d, Ty::B32)?, dec.source(a, Ty::B32)?, dec.source(b, Ty::B32)?, dec.source(c, Ty::B32)?];
    let rows: [u32; 8] = std::array::from_fn(|row| u32::from(table >> row & 1).wrapping_neg());
    Ok(map(slots, move |a: u32, b: u32, c: u32| {
        let choose = |bits: u32, clear: u32, set: u32| bits & set | !bits & clear;
        let by_b_and_c =
            |at: usize| choose(b, choose(c, rows[at], rows[at + 1]), choose(c, rows[at + 2], rows[at + 3]));
        choose(a, by_b_and_c(0), by_b_and_c(4))
    }))
}

/// The outcomes for which a comparison holds.
#[derive(Clone, Copy)]
pub(super) struct Outcomes {
    less: bool,
    equal: bool,
    greater: bool,
    unordered: bool,
}

impl Outcomes {
    pub fn of(cmp: Compare) -> Outcomes {
        use Compare::*;
        Outcomes {
            less: matches!(cmp, Ne | Lt | Le | Neu | Ltu | Leu | Num),
            equal: matches!(cmp, Eq | Le | Ge | Equ | Leu | Geu | Num),
            greater: matches!(cmp, Ne | Gt | Ge | Neu | Gtu | Geu | Num),
            unordered: matches!(cmp, Equ | Neu | Ltu | Leu | Gtu | Geu | Nan),
        }
    }

    #[inline(always)]
    pub fn hold<T: PartialOrd>(self, a: T, b: T) -> bool {
        let (less, equal, greater) = (a < b, a.partial_cmp(&b) == Some(Ordering::Equal), a > b);
        less & self.less | equal & self.equal | greater & self.greater | !(less | equal | greater) & self.unordered
    }
}

pub(super) fn setp(cmp: Compare, ty: Ty, slots: [Slot; 4]) -> Decoded<Action> {
    let (int, outcomes) = (Int::new(ty), Outcomes::of(cmp));
    let flip = u32::from(int.signed) << 31;
    Ok(match int.bits {
        1 => return unsupported(),
        32 => map(slots, move |a: u32, b: u32, ()| outcomes.hold(a ^ flip, b ^ flip)),
        _ => map(slots, move |a: u64, b: u64, ()| outcomes.hold(int.key(a), int.key(b))),
    })
}
