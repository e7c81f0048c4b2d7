//! Operations on scalars and on tiles in registers: element-wise ones, changes of shape, and conversions in a warp.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warploom_ir::{BinaryOp, CompareOp, DType, Op, Value};
use warploom_layout::{DigitSet, Exchange, RegisterLayout, Term, members};
use warploom_ptx::{Operand, Reg, RegClass, ShflMode, Warp};

use super::val::Val;
use super::{Emitter, Held};
use crate::analysis::shape_relation;

/// The shuffles made so far, so that the elements of one word, or copies of one element, travel once.
pub type Shuffles = FxHashMap<(Reg, Operand), Reg>;

impl<'a> Emitter<'a> {
    pub(super) fn expression(&mut self, op: &'a Op, result: Value) {
        let f = self.f;
        if !f.tile(result).is_scalar() && !self.unit.layouts.contains_key(&result) {
            self.held[result.index()] = Held::Index(op);
            return;
        }
        if f.tile(result).is_scalar() && op.is_elementwise() {
            let args: SmallVec<[Val; 3]> = op.operands().into_iter().map(|operand| self.scalar(operand)).collect();
            let val = self.code.elementwise(f, op, result, &args);
            if matches!(op, Op::Hint { .. }) && f.dtype(result).is_int() && f.dtype(result).bits() >= 32 {
                // The promise holds only where this code runs, so it is recorded on a copy.
                let source = self.code.register(val, f.dtype(result));
                let copy = self.code.variable(source.class(), source);
                return self.define_fresh(result, copy.into());
            }
            return self.define(result, [val]);
        }
        let vals = match *op {
            Op::Const(bits) => vec![Val::from_bits(f.dtype(result), bits)],
            Op::Reshape { x } if f.tile(result).is_scalar() => match self.held[x.index()] {
                Held::Index(_) => vec![self.element(x, f.shape(x).iter().map(|_| Val::ZERO).collect())],
                _ => self.registers(x).to_vec(),
            },
            Op::Broadcast { x } | Op::Reshape { x } | Op::Permute { x, .. } => {
                let relation = shape_relation(f, op, result).expect("other changes of shape go through memory");
                let back = if matches!(op, Op::Broadcast { .. }) { relation } else { relation.inverse() };
                let (source, vals) = (self.layout_of_any(x), self.registers(x));
                let registers = self.layout_of_any(result).registers_from(&source, &back);
                registers.into_iter().map(|register| vals[register as usize]).collect()
            }
            _ => self.elementwise(op, result),
        };
        self.define(result, vals);
    }

    fn elementwise(&mut self, op: &Op, result: Value) -> Vec<Val> {
        let layout = self.layout(result);
        let operands: SmallVec<[Rc<[Val]>; 3]> =
            op.operands().into_iter().map(|operand| self.in_layout(operand, layout)).collect();
        if matches!(op, Op::Binary { op: BinaryOp::Mul, .. })
            && matches!(self.f.dtype(result), DType::F32 | DType::F64)
            && self.unit.options.fuse_multiply_add
            && self.uses[result.index()] == 1
        {
            self.factors.insert(result, [0, 1].map(|side| operands[side].clone()));
        }
        let (count, mut vals) = (layout.registers(), Vec::with_capacity(layout.registers()));
        while vals.len() + 2 <= count {
            let args: SmallVec<[[Val; 2]; 3]> =
                operands.iter().map(|tile| [tile[vals.len()], tile[vals.len() + 1]]).collect();
            let Some(pair) = self.code.pairwise(self.f, op, result, &args) else { break };
            vals.extend(pair);
        }
        for register in vals.len()..count {
            let args: SmallVec<[Val; 3]> = operands.iter().map(|tile| tile[register]).collect();
            vals.push(self.code.elementwise(self.f, op, result, &args));
        }
        vals
    }

    pub(super) fn piece(&mut self, x: Value, digits: DigitSet, index: u32, result: Value) {
        let (vals, (firsts, within)) = (self.registers(x), split(self.layout(x), digits));
        self.define(
            result,
            within.iter().map(|register| vals[(firsts[index as usize] + register) as usize]).collect::<Vec<_>>(),
        );
    }

    pub(super) fn unite(&mut self, pieces: &[Value], digits: DigitSet, result: Value) {
        let layout = self.layout(result);
        let (firsts, within) = split(layout, digits);
        let mut vals = vec![Val::ZERO; layout.registers()];
        for (&piece, first) in pieces.iter().zip(firsts) {
            within
                .iter()
                .zip(self.registers(piece).iter())
                .for_each(|(register, &val)| vals[(first + register) as usize] = val);
        }
        self.define(result, vals);
    }

    pub(super) fn convert(&mut self, x: Value, result: Value) {
        let to = self.layout(result);
        let Some(from) = self.unit.layouts.get(&x).filter(|from| ***from != *to) else {
            let vals = self.in_layout(x, to);
            return self.define(result, vals);
        };
        let exchange = Exchange::new(from, to).expect("other conversions go through memory");
        let (dtype, held) = (self.f.dtype(x), self.registers(x));
        let lane = exchange.lanes.map(|lanes| {
            let term = |xor| Term { xor, add: 0 };
            self.code.linear(self.team.thread, to.threads().from(), &lanes.into_iter().map(term).collect::<Vec<_>>())
        });
        let selectors: Vec<Val> = exchange.selectors.iter().map(|&digit| self.thread_bit(digit)).collect();
        let mut shuffles = Shuffles::default();
        let mut fetch = |source: &warploom_layout::Source| {
            let mut choices: Vec<Val> = source.registers.iter().map(|&register| held[register as usize]).collect();
            if let Some(lane) = lane {
                let lane = self.code.operand(lane.offset(DType::U32, source.lane), DType::U32);
                choices.iter_mut().for_each(|val| *val = self.shuffle(*val, dtype, ShflMode::Idx, lane, &mut shuffles));
            }
            for &bit in &selectors {
                choices = choices.chunks(2).map(|pair| self.code.select(dtype, bit, pair[1], pair[0])).collect();
            }
            choices[0]
        };
        let vals: Vec<Val> = exchange.sources.iter().map(&mut fetch).collect();
        self.define(result, vals);
    }

    /// Whether a binary digit of the thread's index is set.
    pub(super) fn thread_bit(&mut self, digit: usize) -> Val {
        let bit = self.code.mask(DType::U32, self.team.thread, 1 << digit);
        self.code.compare(CompareOp::Ne, DType::U32, bit, Val::ZERO)
    }

    /// Whether this thread is the first of those that hold copies of its elements.
    pub(super) fn is_owner(&mut self, layout: &RegisterLayout) -> Val {
        if layout.space().shape().is_empty() {
            return self.team.leader;
        }
        let digits = layout.threads().from();
        let term = |digit: usize| match layout.copy_digits() & 1 << digit {
            xor if digits.radix(digit) == 2 => Term { xor, add: 0 },
            add => Term { xor: 0, add },
        };
        let copy = self.code.linear(self.team.thread, digits, &(0..digits.len()).map(term).collect::<Vec<_>>());
        self.code.compare(CompareOp::Eq, DType::U32, copy, Val::ZERO)
    }

    pub(super) fn shuffle(
        &mut self,
        val: Val,
        dtype: DType,
        mode: ShflMode,
        lane: Operand,
        known: &mut Shuffles,
    ) -> Val {
        self.code.through_words(val, dtype, |code, word| {
            *known.entry((word, lane)).or_insert_with(|| {
                let d = code.fresh(RegClass::B32);
                code.push(Warp::shfl(mode, d, word, lane));
                d
            })
        })
    }
}

/// The first register of each piece that some places cut a tile into, and the registers of the first piece.
pub fn split(layout: &RegisterLayout, digits: DigitSet) -> (Vec<u32>, Vec<u32>) {
    let span = |places: DigitSet| layout.span(members(places).map(|place| 1 << place));
    (span(digits), span(layout.register_places() & !digits))
}
