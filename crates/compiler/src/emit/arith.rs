//! Element-wise operations on one element, or on a pair where hardware does two at once.

use warploom_ir::{self as ir, CompareOp, DType, Function, Op, Value};
use warploom_ptx::{Arith, BinaryOp, Compare, Mods, Operand, Reg, Round, TernaryOp, Ty, UnaryOp};

use super::code::{Code, Pure, bits_of};
use super::integer::comparison;
use super::val::{Val, class_of, is_half, pair_ty_of, ty_of};

impl Code {
    /// `args` are the operation's operands, in order.
    pub fn elementwise(&mut self, f: &Function, op: &Op, result: Value, args: &[Val]) -> Val {
        let dtype = f.dtype(result);
        match *op {
            Op::Unary { op, .. } => self.apply(op, dtype, args[0]),
            Op::Binary { op, .. } => self.combine(op, dtype, args[0], args[1]),
            Op::Compare { op, a, .. } => self.compare(op, f.dtype(a), args[0], args[1]),
            Op::Select { .. } => self.select(dtype, args[0], args[1], args[2]),
            Op::Fma { .. } => self.multiply_add(dtype, [args[0], args[1], args[2]]),
            Op::Cast { x, rounding } => self.cast_with(args[0], f.dtype(x), dtype, rounding),
            Op::Bitcast { x } => self.bitcast(args[0], f.dtype(x), dtype),
            Op::AddPtr { ptr, offset } => {
                let bytes = f.elem(ptr).pointee().map_or(1, DType::bytes);
                self.advance(args[0], args[1], f.dtype(offset), bytes)
            }
            _ => args[0],
        }
    }

    /// The operation on two elements in one instruction, if there is one.
    pub fn pairwise(&mut self, f: &Function, op: &Op, result: Value, args: &[[Val; 2]]) -> Option<[Val; 2]> {
        let dtype = f.dtype(result);
        if let Op::Cast { x, rounding } = *op {
            return self.cast_pair(args[0], f.dtype(x), dtype, rounding);
        }
        let ty = is_half(dtype).then(|| pair_ty_of(dtype))?;
        let mut word = |index: usize| self.pack(&args[index], dtype)[0].into();
        let both = match *op {
            Op::Binary { op, .. } => {
                let words = [0, 1].map(word);
                self.float(op, ty, words)
            }
            Op::Fma { .. } => {
                let words = [0, 1, 2].map(word);
                self.ternary(TernaryOp::Fma, ty, words)
            }
            Op::Unary { op: ir::UnaryOp::Neg, .. } => {
                let a = word(0);
                self.unary(UnaryOp::Neg, ty, Mods::NONE, a)
            }
            _ => return None,
        };
        Some(Val::pair(both))
    }

    pub fn combine(&mut self, op: ir::BinaryOp, dtype: DType, a: Val, b: Val) -> Val {
        use ir::BinaryOp::*;
        match (dtype, op) {
            (DType::Bool, And | Mul | Min) => self.logic(BinaryOp::And, a, b),
            (DType::Bool, Or | Max) => self.logic(BinaryOp::Or, a, b),
            (DType::Bool, Xor | Add | Sub) => self.logic(BinaryOp::Xor, a, b),
            (DType::Bool, _) => {
                let [a, b] = [a, b].map(|val| self.cast(val, DType::Bool, DType::U32));
                let wide = self.integer(op, DType::U32, a, b);
                let low = self.mask(DType::U32, wide, 1);
                self.cast(low, DType::U32, DType::Bool)
            }
            _ if dtype.is_int() => self.integer(op, dtype, a, b),
            (DType::F64, MinNan | MaxNan) => {
                let [x, y] = [a, b].map(|val| self.operand(val, dtype));
                let either = self.setp(Compare::Nan, Ty::F64, x, y).into();
                let number = self.combine(if op == MinNan { Min } else { Max }, dtype, a, b);
                self.select(dtype, either, Val::constant(f64::NAN.to_bits() as i64), number)
            }
            _ => {
                let operands = [a, b].map(|val| self.operand(val, dtype));
                self.float(op, ty_of(dtype), operands).into()
            }
        }
    }

    /// An operation on two floats, or on two packed pairs.
    pub fn float(&mut self, op: ir::BinaryOp, ty: Ty, [a, b]: [Operand; 2]) -> Reg {
        let (op, mods) = float_form(op, ty);
        if self.target.since_hopper() || ty.half().unwrap_or(ty) != Ty::Bf16 || mods != Mods::RN {
            return self.rounded(op, ty, mods, a, b);
        }
        // Before Hopper, bf16 has only the fused operation. Adding -0 changes no product, not even a zero's sign.
        let mut constant =
            |bits: i64| self.mov(ty.class(), if ty == Ty::Bf16 { bits } else { bits << 16 | bits }).into();
        let operands = match op {
            BinaryOp::Add => [a, constant(0x3f80), b],
            BinaryOp::Sub => [b, constant(0xbf80), a],
            _ => [a, b, constant(0x8000)],
        };
        self.ternary(TernaryOp::Fma, ty, operands)
    }

    pub fn multiply_add(&mut self, dtype: DType, args: [Val; 3]) -> Val {
        if dtype.is_int() {
            let product = self.integer(ir::BinaryOp::Mul, dtype, args[0], args[1]);
            return self.integer(ir::BinaryOp::Add, dtype, product, args[2]);
        }
        let operands = args.map(|val| self.operand(val, dtype));
        self.ternary(TernaryOp::Fma, ty_of(dtype), operands).into()
    }

    pub fn compare(&mut self, op: CompareOp, dtype: DType, a: Val, b: Val) -> Val {
        let wide = match dtype {
            DType::Bool => DType::U32,
            DType::BF16 => DType::F32,
            other => other,
        };
        let [a, b] = [a, b].map(|val| self.cast(val, dtype, wide));
        if wide.is_int() {
            return self.compare_integers(op, wide, a, b);
        }
        let [a, b] = [a, b].map(|val| self.operand(val, wide));
        self.setp(comparison(op, Compare::Neu), ty_of(wide), a, b).into()
    }

    pub fn select(&mut self, dtype: DType, cond: Val, a: Val, b: Val) -> Val {
        let Some(p) = cond.reg.filter(|_| a != b) else { return if cond.add != 0 { a } else { b } };
        if dtype == DType::Bool {
            let otherwise = self.apply(ir::UnaryOp::Not, dtype, cond);
            let (a, b) = (self.both(cond, a), self.both(otherwise, b));
            return self.logic(BinaryOp::Or, a, b);
        }
        let (class, p) = (class_of(dtype), p.into());
        let [a, b] = [a, b].map(|val| self.bits(val, dtype));
        self.pure(class, |d| Pure::Arith(Arith::Selp { ty: bits_of(class), d, a, b, p })).into()
    }

    pub fn apply(&mut self, op: ir::UnaryOp, dtype: DType, x: Val) -> Val {
        use ir::UnaryOp::*;
        let (ty, untyped) = (ty_of(dtype), bits_of(class_of(dtype)));
        let (native, ty, mods) = match op {
            Not if x.reg.is_none() || dtype != DType::Bool => {
                return self.combine(ir::BinaryOp::Xor, dtype, x, Val::from_bits(dtype, u64::MAX));
            }
            Not => (UnaryOp::Not, ty, Mods::NONE),
            Neg if dtype.is_fp8() => return self.integer(ir::BinaryOp::Xor, DType::U8, x, Val::constant(0x80)),
            Abs if dtype.is_fp8() => return self.integer(ir::BinaryOp::And, DType::U8, x, Val::constant(0x7f)),
            Neg if dtype.is_int() => return self.combine(ir::BinaryOp::Sub, dtype, Val::ZERO, x),
            Abs if dtype.is_int() && !dtype.is_signed() => return x,
            Neg => (UnaryOp::Neg, ty, Mods::NONE),
            Abs => (UnaryOp::Abs, ty, Mods::NONE),
            Floor | Ceil | Trunc | Rint => {
                let round = match op {
                    Floor => Round::Rmi,
                    Ceil => Round::Rpi,
                    Trunc => Round::Rzi,
                    _ => Round::Rni,
                };
                let x = self.register(x, dtype).into();
                return self.cvt(ty, ty, Mods::round(round), x).into();
            }
            Sqrt => (UnaryOp::Sqrt, ty, Mods::RN),
            SqrtApprox => (UnaryOp::Sqrt, ty, Mods::APPROX_FTZ),
            RsqrtApprox => (UnaryOp::Rsqrt, ty, Mods::APPROX_FTZ),
            RcpApprox => (UnaryOp::Rcp, ty, Mods::APPROX_FTZ),
            Exp2 => (UnaryOp::Ex2, ty, Mods::APPROX),
            Exp2Flush => (UnaryOp::Ex2, ty, Mods::APPROX_FTZ),
            Log2Approx => (UnaryOp::Lg2, ty, Mods::APPROX),
            SinApprox => (UnaryOp::Sin, ty, Mods::APPROX),
            CosApprox => (UnaryOp::Cos, ty, Mods::APPROX),
            TanhApprox => (UnaryOp::Tanh, ty, Mods::APPROX),
            Popcount => (UnaryOp::Popc, untyped, Mods::NONE),
            LeadingZeros => (UnaryOp::Clz, untyped, Mods::NONE),
            ReverseBits => (UnaryOp::Brev, untyped, Mods::NONE),
        };
        let x = self.operand(x, dtype);
        let result = self.unary(native, ty, mods, x).into();
        match op {
            Popcount | LeadingZeros => self.convert(result, DType::U32, dtype),
            Abs if dtype.is_int() && dtype.bits() < 32 => self.convert(result, DType::I32, dtype),
            _ => result,
        }
    }
}

/// Every operation that rounds says how, which also tells ptxas not to fuse it.
fn float_form(op: ir::BinaryOp, ty: Ty) -> (BinaryOp, Mods) {
    use ir::BinaryOp::*;
    match op {
        Add | AddExact => (BinaryOp::Add, Mods::RN),
        Sub => (BinaryOp::Sub, Mods::RN),
        Mul | MulExact => (BinaryOp::Mul, Mods::RN),
        Div if ty == Ty::F32 => (BinaryOp::Div, Mods::round(Round::Full)),
        Div | DivExact => (BinaryOp::Div, Mods::RN),
        Min => (BinaryOp::Min, Mods::NONE),
        Max => (BinaryOp::Max, Mods::NONE),
        MinNan => (BinaryOp::Min, Mods::NAN),
        MaxNan => (BinaryOp::Max, Mods::NAN),
        Rem | MulHigh | And | Or | Xor | Shl | Shr => unreachable!("the verifier allows {op:?} only on integers"),
    }
}
