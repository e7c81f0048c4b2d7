//! Integers, pointers and masks in the form base + stride x index, with divisibility.
//!
//! For each place of a tile, the analysis tries to know what one step of that place adds to the value, modulo the
//! type's width. A widening keeps a step only where no carry can reach the top bit, so nothing here assumes that
//! arithmetic does not wrap.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warploom_ir::{BinaryOp, Block, CompareOp, DType, Function, Hint, Inst, LoopKind, Op, PipeId, Value};
use warploom_layout::{DigitSet, Space, members};

use super::shape_relation;

/// Stands for any number of trailing zeros.
const ZERO: u32 = 64;

/// What is known about the values of a function.
#[derive(Default)]
pub struct Strides {
    facts: FxHashMap<Value, Facts>,
    /// What holds for every push seen so far, for each field.
    pushed: FxHashMap<PipeId, Vec<Facts>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Facts {
    /// The trailing zeros of the first element.
    origin: u32,
    pub places: SmallVec<[Place; 16]>,
    /// The value of every element, if they are one constant.
    constant: Option<i64>,
}

/// What one step of a place does to the value, wherever it is taken. For pointers this is in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    /// What it adds, if `proved`; else what it probably adds, which may guide a layout and nothing more.
    pub step: Option<i64>,
    proved: bool,
    /// The trailing zeros of what it adds.
    zeros: u32,
    radix: u32,
}

impl Place {
    fn stepping(step: i64, radix: u32) -> Self {
        Self { step: Some(step), proved: true, zeros: step.trailing_zeros(), radix }
    }

    fn unknown(self, zeros: u32) -> Self {
        Self { step: None, proved: false, zeros, ..self }
    }

    pub fn proved_step(self) -> Option<i64> {
        self.step.filter(|_| self.proved)
    }

    pub fn is_constant(self) -> bool {
        self.proved_step() == Some(0)
    }
}

impl Facts {
    fn new(space: &Space, origin: u32, place: impl Fn(usize, u32) -> Place) -> Self {
        let places = space.digits().radices().enumerate().map(|(index, radix)| place(index, radix)).collect();
        Self { origin, places, constant: None }
    }

    fn uniform(space: &Space, origin: u32) -> Self {
        Self::new(space, origin, |_, radix| Place::stepping(0, radix))
    }

    /// Nothing but that every element has these trailing zeros.
    fn unknown(space: &Space, zeros: u32) -> Self {
        Self::new(space, zeros, |_, radix| Place::stepping(0, radix).unknown(zeros))
    }

    /// The trailing zeros of every element whose digits in `fixed` are zero.
    pub fn zeros(&self, fixed: DigitSet) -> u32 {
        let free = self.places.iter().enumerate().filter(|(index, _)| fixed >> index & 1 == 0);
        free.fold(self.origin, |zeros, (_, place)| zeros.min(place.zeros))
    }

    /// The places that only count within an aligned block of at most `1 << bits` values, and so never carry out of it.
    fn within_block(&self, bits: u32, allowed: DigitSet) -> DigitSet {
        let rising = |index: usize| self.places[index].proved_step().filter(|&step| step > 0).map(|step| (step, index));
        let mut steps: SmallVec<[(i64, usize); 16]> = members(allowed & self.all()).filter_map(rising).collect();
        steps.sort_unstable();
        let (mut best, mut set, mut reach) = (0, 0, 0i128);
        for (step, index) in steps {
            set |= 1 << index;
            reach += i128::from(step) * i128::from(self.places[index].radix - 1);
            if reach < 1 << self.zeros(set).min(bits) {
                best = set;
            }
        }
        best
    }

    fn all(&self) -> DigitSet {
        (1 << self.places.len()) - 1
    }

    fn constant_places(&self) -> DigitSet {
        members(self.all()).filter(|&index| self.places[index].is_constant()).map(|index| 1 << index).sum()
    }

    fn map(&self, origin: u32, place: impl Fn(usize, Place) -> Place) -> Self {
        let places = self.places.iter().enumerate().map(|(index, &own)| place(index, own)).collect();
        Self { origin: origin.min(ZERO), places, constant: None }
    }

    /// Keeps the proof of a step only for these places, and for those that do not change the value.
    fn proved_within(&self, places: DigitSet) -> Self {
        let keeps = |index: usize, place: Place| place.is_constant() || (place.proved && places >> index & 1 == 1);
        self.map(self.origin, |index, place| Place { proved: keeps(index, place), ..place })
    }

    fn plus(&self, other: &Self) -> Self {
        self.map(self.origin.min(other.origin), |index, a| {
            let b = other.places[index];
            let step = a.step.zip(b.step).map(|(a, b)| a.wrapping_add(b));
            Place { step, proved: a.proved && b.proved, zeros: a.zeros.min(b.zeros), ..a }
        })
    }

    fn scaled(&self, factor: i64) -> Self {
        let more = factor.trailing_zeros();
        self.map(self.origin + more, |_, place| {
            let step = place.step.map(|step| step.wrapping_mul(factor));
            Place { step, zeros: (place.zeros + more).min(ZERO), ..place }
        })
    }

    fn times(&self, other: &Self) -> Self {
        let (own, others) = (self.zeros(0), other.zeros(0));
        self.map(self.origin + other.origin, |index, a| {
            let b = other.places[index];
            if a.is_constant() && b.is_constant() {
                a
            } else {
                a.unknown((a.zeros + others).min(b.zeros + own).min(ZERO))
            }
        })
    }

    /// What holds for a value that is all of one or all of the other.
    fn meet(&self, other: &Self) -> Self {
        self.map(self.origin.min(other.origin), |index, a| {
            let b = other.places[index];
            let zeros = a.zeros.min(b.zeros);
            if a.step == b.step { Place { proved: a.proved && b.proved, zeros, ..a } } else { a.unknown(zeros) }
        })
    }

    /// Nothing but these trailing zeros, and that the value is constant along `places`.
    fn constant_along(&self, places: DigitSet, zeros: u32) -> Self {
        self.map(
            zeros,
            |index, own| if places >> index & 1 == 1 { Place::stepping(0, own.radix) } else { own.unknown(zeros) },
        )
    }

    /// The same integer in another type.
    fn converted(&self, from: DType, to: DType) -> Self {
        if to.bits() <= from.bits() {
            return self.map(self.origin, |_, place| place);
        }
        self.proved_within(self.within_block(from.bits() - 1, !0))
    }
}

impl Strides {
    pub fn of(f: &Function, body: &Block) -> Self {
        let mut strides = Self::default();
        for param in &f.params {
            let least = f.elem(param.value).pointee().map_or(1, DType::bytes);
            let facts = Facts::uniform(&Space::new(&[]), param.divisor.max(least).trailing_zeros());
            strides.facts.insert(param.value, facts);
        }
        strides.block(f, body);
        strides
    }

    pub fn get(&self, value: Value) -> Option<&Facts> {
        self.facts.get(&value)
    }

    /// Records that `copy` has the same elements as `value`.
    pub fn share(&mut self, value: Value, copy: Value) {
        if let Some(facts) = self.facts.get(&value).cloned() {
            self.facts.insert(copy, facts);
        }
    }

    fn facts(&self, f: &Function, value: Value) -> Facts {
        self.facts.get(&value).cloned().unwrap_or_else(|| nothing(f, value))
    }

    fn set(&mut self, f: &Function, values: &[Value], facts: impl IntoIterator<Item = Facts>) {
        self.facts.extend(values.iter().copied().zip(facts).filter(|(value, _)| f.dtype(*value).is_int()));
    }

    fn all(&self, f: &Function, values: &[Value]) -> Vec<Facts> {
        values.iter().map(|&value| self.facts(f, value)).collect()
    }

    fn block(&mut self, f: &Function, block: &Block) {
        for inst in &block.insts {
            match &inst.op {
                Op::Loop { kind, inits } => self.repetition(f, inst, kind, inits),
                Op::If { .. } => {
                    inst.blocks.iter().for_each(|branch| self.block(f, branch));
                    let [then, otherwise] = [0, 1].map(|branch| self.all(f, &inst.blocks[branch].yields));
                    self.set(f, &inst.results, meet_each(&then, &otherwise));
                }
                Op::Roles(_) => inst.blocks.iter().for_each(|role| self.block(f, role)),
                Op::Push { pipe, values, .. } => {
                    let facts = self.all(f, values);
                    let known = self.pushed.entry(*pipe).or_insert_with(|| facts.clone());
                    *known = meet_each(known, &facts);
                }
                Op::Pop { pipe } => self.set(f, &inst.results, self.popped(*pipe)),
                op => {
                    if let [result] = inst.results[..]
                        && f.dtype(result).is_int()
                    {
                        let facts = self.expression(f, op, result).unwrap_or_else(|| nothing(f, result));
                        self.facts.insert(result, facts);
                    }
                }
            }
        }
    }

    /// One role makes all of a pipe's pushes. If that role is written later, nothing is known.
    fn popped(&self, pipe: PipeId) -> Vec<Facts> {
        self.pushed.get(&pipe).cloned().unwrap_or_default()
    }

    fn repetition(&mut self, f: &Function, inst: &Inst, kind: &LoopKind, inits: &[Value]) {
        let body = &inst.blocks[0];
        let (items, carried) = body.args.split_at(body.args.len() - inits.len());
        match kind {
            LoopKind::Range { start, step, .. } => {
                self.set(f, items, [self.facts(f, *start).plus(&self.facts(f, *step))])
            }
            LoopKind::Pipe(pipe) => self.set(f, items, self.popped(*pipe)),
            LoopKind::While | LoopKind::Programs => {}
        }
        let mut facts: Vec<Facts> = self.all(f, inits).iter().map(|init| init.meet(init)).collect();
        loop {
            self.set(f, carried, facts.iter().cloned());
            self.block(f, body);
            let next = meet_each(&facts, &self.all(f, &body.yields));
            if next == facts {
                break;
            }
            facts = next;
        }
        self.set(f, &inst.results, facts);
    }

    fn expression(&self, f: &Function, op: &Op, result: Value) -> Option<Facts> {
        let of = |value: &Value| self.facts(f, *value);
        let space = || Space::new(f.shape(result));
        let dtype = f.dtype(result);
        // Any function of operands that are constant along a place is constant along it.
        let alike = |more: DigitSet, zeros: u32| {
            let places = op.operands().iter().fold(!0, |places, value| places & of(value).constant_places());
            nothing(f, result).constant_along(places | more, zeros)
        };
        Some(match op {
            Op::Const(bits) => {
                Facts { constant: Some(dtype.extend(*bits)), ..Facts::uniform(&space(), bits.trailing_zeros()) }
            }
            Op::Arange { start } => {
                let space = space();
                let step = |place, radix| Place::stepping(space.weight(place).into(), radix);
                Facts::new(&space, i64::from(*start).trailing_zeros(), step)
            }
            Op::Reshape { x } | Op::Permute { x, .. } | Op::Broadcast { x } => {
                let (source, relation) = (of(x), shape_relation(f, op, result)?);
                let back = if matches!(op, Op::Broadcast { .. }) { relation } else { relation.inverse() };
                let place = |index: usize, radix| match members(back.map.images()[index]).next() {
                    Some(own) => source.places[own],
                    None => Place::stepping(0, radix),
                };
                Facts { constant: source.constant, ..Facts::new(&back.from, source.origin, place) }
            }
            Op::AddPtr { ptr, offset } => {
                let bytes = f.elem(*ptr).pointee()?.bytes();
                of(ptr).plus(&of(offset).converted(f.dtype(*offset), DType::I64).scaled(bytes.into()))
            }
            Op::Cast { x, .. } if f.dtype(*x).is_int() && dtype != DType::Bool => of(x).converted(f.dtype(*x), dtype),
            Op::Bitcast { x } if f.dtype(*x).is_int() => of(x).converted(dtype, dtype),
            Op::Hint { x, hint, amounts } => hinted(of(x), &space(), *hint, amounts, f.elem(result).pointee()),
            Op::Select { cond, a, b } => {
                let (whole, either) = (of(cond).constant_places(), of(a).meet(&of(b)));
                // A step that changes the condition may also change which side is taken, at any position.
                let mixed = either.zeros(whole & of(a).same_steps(&of(b)));
                either.map(
                    either.origin,
                    |index, place| if whole >> index & 1 == 1 { place } else { place.unknown(mixed) },
                )
            }
            Op::Compare { op, a, b } if f.dtype(*a).is_int() => {
                let (rising, bound) = match op {
                    CompareOp::Lt | CompareOp::Ge => (of(a), of(b)),
                    CompareOp::Gt | CompareOp::Le => (of(b), of(a)),
                    CompareOp::Eq | CompareOp::Ne => return Some(alike(0, 0)),
                };
                alike(rising.within_block(bound.zeros(0).min(f.dtype(*a).bits() - 1), bound.constant_places()), 0)
            }
            Op::Binary { op, a, b } if dtype != DType::Bool => {
                let (a, b) = (of(a), of(b));
                let block = |bits: u32| a.within_block(bits.min(dtype.bits() - 1), b.constant_places());
                let shift = b.constant.and_then(|amount| u32::try_from(amount).ok()).filter(|&n| n < dtype.bits() - 1);
                match (op, a.constant, b.constant, shift) {
                    (BinaryOp::Add, ..) => a.plus(&b),
                    (BinaryOp::Sub, ..) => a.plus(&b.scaled(-1)),
                    (BinaryOp::Mul, _, Some(factor), _) => a.scaled(factor),
                    (BinaryOp::Mul, Some(factor), ..) => b.scaled(factor),
                    (BinaryOp::Mul, ..) => a.times(&b),
                    (BinaryOp::Shl, _, _, Some(amount)) => a.scaled(1 << amount),
                    (BinaryOp::Shr, _, _, Some(amount)) => alike(block(amount), 0),
                    (BinaryOp::Div, ..) if !dtype.is_signed() || a.counts_from_zero(dtype) => {
                        alike(block(b.zeros(0)), 0)
                    }
                    (BinaryOp::Rem, ..) => {
                        // Truncation breaks a block of negative dividends that starts at a multiple of the divisor.
                        let kept = if !dtype.is_signed() || a.counts_from_zero(dtype) { block(b.zeros(0)) } else { 0 };
                        let (divisor, same) = (b.zeros(0), b.constant_places());
                        a.proved_within(kept).map(a.origin.min(divisor), |index, place| match place.proved {
                            true if same >> index & 1 == 1 => place,
                            _ => Place { proved: false, zeros: place.zeros.min(divisor), ..place },
                        })
                    }
                    (BinaryOp::And, ..) => alike(0, a.zeros(0).max(b.zeros(0))),
                    (BinaryOp::Min | BinaryOp::Max | BinaryOp::Or | BinaryOp::Xor, ..) => {
                        alike(0, a.zeros(0).min(b.zeros(0)))
                    }
                    _ => alike(0, 0),
                }
            }
            Op::Load { hints, .. } if !hints.volatile => alike(0, 0),
            op if op.is_elementwise() => alike(0, 0),
            _ => return None,
        })
    }
}

impl Facts {
    /// The places along which both values provably take the same step.
    fn same_steps(&self, other: &Self) -> DigitSet {
        let same = |&index: &usize| {
            self.places[index].proved && self.places[index].proved_step() == other.places[index].proved_step()
        };
        members(self.all()).filter(same).map(|index| 1 << index).sum()
    }

    /// Whether the elements rise from zero and stay positive.
    fn counts_from_zero(&self, dtype: DType) -> bool {
        self.origin == ZERO && self.within_block(dtype.bits() - 1, !0) | self.constant_places() == self.all()
    }
}

fn nothing(f: &Function, value: Value) -> Facts {
    Facts::unknown(&Space::new(f.shape(value)), 0)
}

fn meet_each(a: &[Facts], b: &[Facts]) -> Vec<Facts> {
    a.iter().zip(b).map(|(a, b)| a.meet(b)).collect()
}

/// Takes the user's word. As in Triton, `MultipleOf` speaks of the first element of each contiguous run.
fn hinted(mut facts: Facts, space: &Space, hint: Hint, amounts: &[u32], pointee: Option<DType>) -> Facts {
    let unit = i64::from(pointee.map_or(1, DType::bytes));
    if hint == Hint::MultipleOf {
        facts.origin =
            facts.origin.max(amounts.iter().map(|amount| amount.max(&1).trailing_zeros()).max().unwrap_or(0));
    }
    for (index, place) in facts.places.iter_mut().enumerate() {
        let (weight, amount) = (space.weight(index), amounts[space.axis_of(index)].max(1));
        let inside = amount.is_multiple_of(weight * place.radix);
        match hint {
            Hint::MaxContiguous if inside => *place = Place::stepping(unit * i64::from(weight), place.radix),
            Hint::MaxConstancy if inside => *place = Place::stepping(0, place.radix),
            Hint::MultipleOf if place.step.is_none() || !inside => {
                let promised = amounts.iter().map(|amount| amount.max(&1).trailing_zeros()).max().unwrap_or(0);
                let limit = place.step.map_or(ZERO, i64::trailing_zeros);
                place.zeros = place.zeros.max(promised.min(limit));
            }
            _ => {}
        }
    }
    facts
}
