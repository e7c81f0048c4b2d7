//! Arithmetic, logic and comparison: pure functions of one thread's registers.

use super::{Use, Visitor};
use crate::keyword::keywords;
use crate::{Mods, Operand, Pred, Reg, Ty};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arith {
    Unary {
        op: UnaryOp,
        ty: Ty,
        mods: Mods,
        d: Reg,
        a: Operand,
    },
    /// For the wide operations `ty` is that of the sources.
    Binary {
        op: BinaryOp,
        ty: Ty,
        mods: Mods,
        d: Reg,
        a: Operand,
        b: Operand,
    },
    Ternary {
        op: TernaryOp,
        ty: Ty,
        mods: Mods,
        d: Reg,
        a: Operand,
        b: Operand,
        c: Operand,
    },
    /// `base` with `len` bits from position `pos` replaced by the low bits of `insert`.
    Bfi {
        ty: Ty,
        d: Reg,
        insert: Operand,
        base: Operand,
        pos: Operand,
        len: Operand,
    },
    /// Any bitwise function: `table` is its value on `0xF0`, `0xCC` and `0xAA`.
    Lop3 {
        d: Reg,
        a: Operand,
        b: Operand,
        c: Operand,
        table: u8,
    },
    /// `d = (a cmp b) op p`, where `combine` is `(op, p)`.
    Setp {
        cmp: Compare,
        ty: Ty,
        ftz: bool,
        d: Reg,
        a: Operand,
        b: Operand,
        combine: Option<(BoolOp, Pred)>,
    },
    /// `d = p ? a : b`.
    Selp {
        ty: Ty,
        d: Reg,
        a: Operand,
        b: Operand,
        p: Operand,
    },
}

keywords! {
    pub enum UnaryOp {
        Neg = "neg", Abs = "abs", Not = "not",
        Popc = "popc", Clz = "clz", Brev = "brev", Bfind = "bfind", BfindShiftamt = "bfind.shiftamt",
        Ex2 = "ex2", Lg2 = "lg2", Sin = "sin", Cos = "cos", Tanh = "tanh",
        Rcp = "rcp", Sqrt = "sqrt", Rsqrt = "rsqrt",
    }
}

keywords! {
    pub enum BinaryOp {
        Add = "add", Sub = "sub",
        /// Floats only; integers choose a half of the product.
        Mul = "mul",
        MulLo = "mul.lo", MulHi = "mul.hi", MulWide = "mul.wide",
        Div = "div", Rem = "rem", Min = "min", Max = "max",
        /// The magnitude of `b` with the sign of `a`.
        Copysign = "copysign",
        And = "and", Or = "or", Xor = "xor",
        /// The amount of a shift is 32 bits wide whatever the type, and is clamped to the type's width.
        Shl = "shl",
        Shr = "shr",
    }
}

keywords! {
    pub enum TernaryOp {
        Fma = "fma" | "mad",
        MadLo = "mad.lo", MadHi = "mad.hi", MadWide = "mad.wide",
        /// `c` bits of `a` from position `b`.
        Bfe = "bfe",
        /// Four of the eight bytes of `a` (low) and `b` (high), chosen by the nibbles of `c`.
        Prmt = "prmt",
        /// Funnel shifts of `a` (low) and `b` (high) by `c`.
        ShfLWrap = "shf.l.wrap",
        ShfLClamp = "shf.l.clamp", ShfRWrap = "shf.r.wrap", ShfRClamp = "shf.r.clamp",
    }
}

keywords! {
    /// Signedness comes from the type. The float comparisons ending in `u` also hold if an operand is NaN.
    pub enum Compare {
        Eq = "eq", Ne = "ne", Lt = "lt" | "lo", Le = "le" | "ls", Gt = "gt" | "hi", Ge = "ge" | "hs",
        Equ = "equ", Neu = "neu", Ltu = "ltu", Leu = "leu", Gtu = "gtu", Geu = "geu",
        Num = "num", Nan = "nan",
    }
}

keywords! {
    pub enum BoolOp { And = "and", Or = "or", Xor = "xor" }
}

impl Arith {
    pub fn unary(op: UnaryOp, ty: Ty, d: Reg, a: impl Into<Operand>) -> Arith {
        Arith::Unary { op, ty, mods: Mods::NONE, d, a: a.into() }
    }

    pub fn binary(op: BinaryOp, ty: Ty, d: Reg, a: impl Into<Operand>, b: impl Into<Operand>) -> Arith {
        Arith::Binary { op, ty, mods: Mods::NONE, d, a: a.into(), b: b.into() }
    }

    pub fn setp(cmp: Compare, ty: Ty, d: Reg, a: impl Into<Operand>, b: impl Into<Operand>) -> Arith {
        Arith::Setp { cmp, ty, ftz: false, d, a: a.into(), b: b.into(), combine: None }
    }

    pub(super) fn visit(&self, v: &mut Visitor<impl FnMut(Reg, Use)>) {
        match self {
            Arith::Unary { d, a, .. } => v.read(a).write(d),
            Arith::Binary { d, a, b, .. } => v.read(a).read(b).write(d),
            Arith::Ternary { d, a, b, c, .. } | Arith::Lop3 { d, a, b, c, .. } => v.read(a).read(b).read(c).write(d),
            Arith::Bfi { d, insert, base, pos, len, .. } => v.read(insert).read(base).read(pos).read(len).write(d),
            Arith::Setp { d, a, b, combine, .. } => v.read(a).read(b).read(&combine.map(|(_, p)| p)).write(d),
            Arith::Selp { d, a, b, p, .. } => v.read(a).read(b).read(p).write(d),
        };
    }
}
