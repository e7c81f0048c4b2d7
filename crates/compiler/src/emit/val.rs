//! One element as the emitter knows it, and how elements sit in registers.
//!
//! A bool is a predicate and a 16-bit float has a 16-bit register. Every other type under 64 bits has a 32-bit one,
//! extended by its signedness. Narrow elements that arrive packed in a word stay there until one is needed alone.

use warploom_ir::DType;
use warploom_ptx::{BinaryOp, Instr, Mods, Operand, Reg, RegClass, TernaryOp, Ty};

use super::code::Code;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Val {
    pub reg: Option<Reg>,
    /// With a register, a constant that an integer adds to it. Without, the register's whole content.
    pub add: i64,
    /// Which of the register's packed elements this is.
    pub part: Option<u8>,
}

impl Val {
    pub const ZERO: Val = Val::constant(0);
    pub const TRUE: Val = Val::constant(1);

    pub const fn constant(add: i64) -> Self {
        Self { reg: None, add, part: None }
    }

    /// A constant, from the IR's form of it.
    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        Self::constant(dtype.extend(bits)).wrapped(dtype)
    }

    pub fn as_constant(self) -> Option<i64> {
        self.reg.is_none().then_some(self.add)
    }

    /// Adds a constant to an integer of 32 or 64 bits.
    pub fn offset(self, dtype: DType, more: impl Into<i64>) -> Self {
        Self { add: self.add.wrapping_add(more.into()), ..self }.wrapped(dtype)
    }

    /// Keeps one spelling of each 32-bit constant.
    pub fn wrapped(self, dtype: DType) -> Self {
        if dtype.bits() == 64 { self } else { Self { add: i64::from(self.add as i32), ..self } }
    }

    /// The first two elements packed in a word.
    pub fn pair(word: Reg) -> [Val; 2] {
        [0, 1].map(|part| Val { part: Some(part), ..word.into() })
    }

    /// The elements packed in a word.
    pub fn parts(word: Reg, dtype: DType) -> impl Iterator<Item = Val> {
        (0..(32 / dtype.bits()) as u8).map(move |part| Val { part: Some(part), ..word.into() })
    }
}

impl From<Reg> for Val {
    fn from(reg: Reg) -> Self {
        Self { reg: Some(reg), add: 0, part: None }
    }
}

pub fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// The type that instructions compute on.
pub fn ty_of(dtype: DType) -> Ty {
    match dtype {
        DType::Bool => Ty::Pred,
        DType::I8 | DType::I16 | DType::I32 => Ty::S32,
        DType::U8 | DType::U16 | DType::U32 | DType::F8E4M3 | DType::F8E5M2 => Ty::U32,
        DType::I64 => Ty::S64,
        DType::U64 => Ty::U64,
        DType::F16 => Ty::F16,
        DType::BF16 => Ty::Bf16,
        DType::F32 => Ty::F32,
        DType::F64 => Ty::F64,
    }
}

/// The type that instructions compute on two 16-bit floats as.
pub fn pair_ty_of(dtype: DType) -> Ty {
    if dtype == DType::F16 { Ty::F16x2 } else { Ty::Bf16x2 }
}

pub fn class_of(dtype: DType) -> RegClass {
    ty_of(dtype).class()
}

/// How `count` consecutive elements move to or from memory: the type of each operand, its class, and how many.
pub fn memory_form(dtype: DType, count: usize) -> (Ty, RegClass, usize) {
    match (dtype.bytes(), dtype.bytes() as usize * count) {
        (8, _) => (Ty::B64, RegClass::B64, count),
        (_, 1) => (if dtype.is_signed() { Ty::S8 } else { Ty::U8 }, RegClass::B32, 1),
        (_, 2) if is_half(dtype) => (Ty::B16, RegClass::B16, 1),
        (_, 2) => (if dtype.is_signed() { Ty::S16 } else { Ty::U16 }, RegClass::B32, 1),
        (_, bytes) => (Ty::B32, RegClass::B32, bytes / 4),
    }
}

impl Code {
    /// The element out of any word that it is packed in.
    pub fn alone(&mut self, val: Val, dtype: DType) -> Val {
        let (Some(word), Some(part)) = (val.reg, val.part) else { return val };
        if is_half(dtype) {
            return self.half(word, part == 1).into();
        }
        self.field(word.into(), u32::from(part) * dtype.bits(), dtype).into()
    }

    /// Extracts an element of a narrow type from bit `position` of a word.
    pub fn field(&mut self, word: Operand, position: u32, dtype: DType) -> Reg {
        let reg = self.ternary(TernaryOp::Bfe, ty_of(dtype), [word, position.into(), dtype.bits().into()]);
        if dtype.is_signed() { reg } else { self.restrict(reg, dtype.truncate(u64::MAX)) }
    }

    pub fn operand(&mut self, val: Val, dtype: DType) -> Operand {
        let val = self.alone(val, dtype);
        match (val.reg, dtype) {
            (Some(reg), _) if val.add == 0 => reg.into(),
            (Some(reg), _) => self.sum(dtype, reg, val.add).into(),
            (None, DType::F32) => Operand::F32(val.add as u32),
            (None, DType::F64) => Operand::F64(val.add as u64),
            (None, DType::Bool | DType::F16 | DType::BF16) => self.mov(class_of(dtype), val.add).into(),
            (None, _) => val.add.into(),
        }
    }

    /// As [`Code::operand`], for an untyped move.
    pub fn bits(&mut self, val: Val, dtype: DType) -> Operand {
        val.as_constant().map_or_else(|| self.operand(val, dtype), Operand::Int)
    }

    pub fn register(&mut self, val: Val, dtype: DType) -> Reg {
        match self.bits(val, dtype) {
            Operand::Reg(reg) => reg,
            constant => self.mov(class_of(dtype), constant),
        }
    }

    /// Emits the instruction for the threads where `guard` holds.
    pub fn guarded(&mut self, guard: Val, instr: impl Into<Instr>) {
        match guard.reg {
            Some(reg) => self.push_if(reg, instr),
            None if guard.add != 0 => self.push(instr),
            None => {}
        }
    }

    /// Consecutive elements as the operands of [`memory_form`].
    pub fn pack(&mut self, vals: &[Val], dtype: DType) -> Vec<Reg> {
        if dtype == DType::Bool {
            let bytes: Vec<Val> = vals.iter().map(|&val| self.cast(val, DType::Bool, DType::U8)).collect();
            return self.pack(&bytes, DType::U8);
        }
        let per_word = (32 / dtype.bits()).max(1) as usize;
        vals.chunks(per_word).map(|chunk| self.word(chunk, dtype)).collect()
    }

    fn word(&mut self, vals: &[Val], dtype: DType) -> Reg {
        let in_place = |(index, val): (usize, &Val)| val.reg == vals[0].reg && val.part == Some(index as u8);
        match *vals {
            [only] => self.register(only, dtype),
            [Val { reg: Some(word), .. }, ..] if vals.iter().enumerate().all(in_place) => word,
            _ if vals.iter().all(|val| val.reg.is_none()) => {
                let word = vals.iter().rev().fold(0, |word, val| word << dtype.bits() | dtype.truncate(val.add as u64));
                self.mov(RegClass::B32, word as i64)
            }
            [low, high] if is_half(dtype) => {
                let halves = [low, high].map(|half| self.operand(half, dtype));
                self.join(RegClass::B32, halves)
            }
            [low, high] => {
                // `prmt` numbers the first operand's bytes from 0 and the second's from 4.
                let size = dtype.bytes();
                let [(low, from), (high, above)] = [low, high].map(|val| match (val.reg, val.part) {
                    (Some(word), Some(part)) => (word.into(), u32::from(part) * size),
                    _ => (self.bits(val, dtype), 0),
                });
                let bytes = (0..size).map(|byte| from + byte).chain((0..size).map(|byte| 4 + above + byte));
                let selector: u32 = bytes.enumerate().map(|(nibble, byte)| byte << (4 * nibble)).sum();
                self.ternary(TernaryOp::Prmt, Ty::B32, [low, high, selector.into()])
            }
            _ => {
                // ptxas folds a join of halves into the conversions that make them, and a `prmt` it does not.
                let pairs = [&vals[..2], &vals[2..]].map(|pair| self.word(pair, dtype));
                let halves = pairs.map(|pair| self.half(pair, false).into());
                self.join(RegClass::B32, halves)
            }
        }
    }

    /// The `count` elements in the operands of [`memory_form`].
    pub fn unpack(&mut self, regs: &[Reg], dtype: DType, count: usize) -> Vec<Val> {
        if dtype == DType::Bool {
            let bytes = self.unpack(regs, DType::U8, count);
            return bytes.into_iter().map(|byte| self.cast(byte, DType::U8, DType::Bool)).collect();
        }
        if regs.len() == count {
            return regs.iter().map(|&reg| reg.into()).collect();
        }
        regs.iter().flat_map(|&word| Val::parts(word, dtype)).take(count).collect()
    }

    /// An element in as many 32-bit registers as it needs, through `exchange`, and back.
    pub fn through_words(&mut self, val: Val, dtype: DType, mut exchange: impl FnMut(&mut Code, Reg) -> Reg) -> Val {
        match (val.reg, class_of(dtype)) {
            (None, _) => val,
            (Some(word), _) if val.part.is_some() => Val { reg: Some(exchange(self, word)), ..val },
            (_, RegClass::B32) => {
                let word = self.register(val, dtype);
                exchange(self, word).into()
            }
            (Some(half), RegClass::B16) => {
                let word = self.cvt(Ty::U32, Ty::U16, Mods::NONE, half.into());
                Val { part: Some(0), ..exchange(self, word).into() }
            }
            (_, RegClass::B64) => {
                let whole = self.register(val, dtype);
                let halves = [false, true].map(|high| {
                    let word = self.half(whole, high);
                    exchange(self, word).into()
                });
                self.join(RegClass::B64, halves).into()
            }
            (_, RegClass::Pred) => {
                let word = self.cast(val, DType::Bool, DType::U32);
                let word = self.register(word, DType::U32);
                let word = exchange(self, word);
                self.cast(word.into(), DType::U32, DType::Bool)
            }
        }
    }

    /// Both of two conditions.
    pub fn both(&mut self, a: Val, b: Val) -> Val {
        self.logic(BinaryOp::And, a, b)
    }

    /// `And`, `Or` or `Xor` of bools.
    pub fn logic(&mut self, op: BinaryOp, a: Val, b: Val) -> Val {
        match (op, a.as_constant(), b.as_constant()) {
            (_, Some(_), None) => self.logic(op, b, a),
            (BinaryOp::And, _, Some(0)) | (BinaryOp::Or, _, Some(1)) => b,
            (BinaryOp::And, _, Some(_)) | (_, _, Some(0)) => a,
            (_, Some(a), Some(b)) => Val::constant(a ^ b),
            _ => {
                let [a, b] = [a, b].map(|val| self.operand(val, DType::Bool));
                self.binary(op, Ty::Pred, a, b).into()
            }
        }
    }
}
