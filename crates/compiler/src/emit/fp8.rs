//! Conversions between fp8 and wider floats. Cards before `sm_89` get the hardware's results from plain arithmetic.

use warploom_ir::{BinaryOp, CompareOp, DType, UnaryOp};
use warploom_ptx::{self as ptx, Convert, Mods, Operand, Reg, RegClass, TernaryOp, Ty};

use super::code::{Code, Pure};
use super::val::Val;

fn pair_of(dtype: DType) -> Ty {
    if dtype == DType::F8E4M3 { Ty::E4m3x2 } else { Ty::E5m2x2 }
}

impl Code {
    /// Rounds two fp32 values to the nearest fp8 ones, saturating.
    pub fn narrow_to_fp8(&mut self, vals: [Val; 2], to: DType) -> [Val; 2] {
        if !self.target.has_fp8() {
            return vals.map(|val| self.encode_fp8(val, to));
        }
        let [low, high] = vals.map(|val| self.register(val, DType::F32).into());
        let (to, mods) = (pair_of(to), Mods { satfinite: true, ..Mods::RN });
        let bytes = self.pure(RegClass::B16, |d| Pure::Convert(Convert::CvtPair { to, mods, d, high, low }));
        Val::pair(self.extend(bytes))
    }

    /// Two fp8 values as fp16 ones, which hold them exactly.
    pub fn widen_fp8(&mut self, vals: [Val; 2], from: DType) -> [Val; 2] {
        let bytes = self.pack(&vals, from)[0];
        if self.target.has_fp8() {
            let bytes = self.half(bytes, false).into();
            return Val::pair(self.cvt(Ty::F16x2, pair_of(from), Mods::RN, bytes));
        }
        // e5m2 is the high byte of an fp16.
        let high = self.ternary(TernaryOp::Prmt, Ty::B32, [bytes.into(), 0.into(), 0x1404.into()]);
        Val::pair(if from == DType::F8E5M2 { high } else { self.decode_e4m3(high) })
    }

    /// Moved into an fp16's fields, an e4m3 is 256 times too small, subnormals included.
    fn decode_e4m3(&mut self, high_bytes: Reg) -> Reg {
        let both = |half: i64| half << 16 | half;
        let mut bitwise = |op, a: Reg, b: Operand| self.binary(op, Ty::B32, a, b);
        let sign = bitwise(ptx::BinaryOp::And, high_bytes, both(0x8000).into());
        let magnitude = bitwise(ptx::BinaryOp::And, high_bytes, both(0x7f00).into());
        let magnitude = bitwise(ptx::BinaryOp::Shr, magnitude, 1.into());
        // Only NaN, which is all ones, carries into the exponent's top bit; and setting that bit makes it an fp16 NaN.
        let carried = self.binary(ptx::BinaryOp::Add, Ty::U32, magnitude, both(0x80));
        let nan = self.binary(ptx::BinaryOp::And, Ty::B32, carried, both(0x4000));
        let small =
            [sign, nan].into_iter().fold(magnitude, |word, more| self.binary(ptx::BinaryOp::Or, Ty::B32, word, more));
        let scale = self.mov(RegClass::B32, both(0x5c00));
        self.rounded(ptx::BinaryOp::Mul, Ty::F16x2, Mods::RN, small.into(), scale.into())
    }

    fn encode_fp8(&mut self, x: Val, to: DType) -> Val {
        let (mantissa, bias, largest) = if to == DType::F8E4M3 { (3, 7, 448f32) } else { (2, 15, 57344f32) };
        let (dropped, power) = (23 - mantissa, |exponent: i64| Val::constant((exponent + 127) << 23));
        let x = self.register(x, DType::F32).into();
        let magnitude = self.apply(UnaryOp::Abs, DType::F32, x);
        let magnitude = self.combine(BinaryOp::Min, DType::F32, magnitude, Val::constant(largest.to_bits().into()));

        // Adding a power of two whose last place is the result's, and taking it away again, rounds to that place.
        let binade = self.mask(DType::U32, magnitude, 0x7f80_0000);
        let binade = self.integer(BinaryOp::Max, DType::U32, binade, power(1 - bias));
        let large = self.register(binade.offset(DType::U32, dropped << 23), DType::U32).into();
        let sum = self.combine(BinaryOp::Add, DType::F32, magnitude, large);
        let rounded = self.combine(BinaryOp::Sub, DType::F32, sum, large);

        // With fp32's bias traded for fp8's, the subnormals of the two line up too.
        let rebiased = self.combine(BinaryOp::Mul, DType::F32, rounded, power(bias - 127));
        let (code, top) = (self.shift_right(DType::U32, rebiased, dropped as u32), self.shift_right(DType::U32, x, 24));
        let sign = self.mask(DType::U32, top, 0x80);
        let number = self.integer(BinaryOp::Or, DType::U32, code, sign);
        let is_nan = self.compare(CompareOp::Ne, DType::F32, x, x);
        self.select(DType::U32, is_nan, Val::constant(0x7f), number)
    }
}
