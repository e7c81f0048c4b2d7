//! What is known about one tile of integers, and how arithmetic carries that along.
//!
//! `16 * n + arange(0, 8)` has an origin with four trailing zeros, and three places that step by 1, 2 and 4. They count
//! within an aligned block, so widening it keeps the steps, and comparing it with a multiple of 8 gives one answer.

use smallvec::SmallVec;
use warploom_ir::DType;
use warploom_layout::{DigitSet, Space, members};

/// Stands for any number of trailing zeros.
pub(super) const ZERO: u32 = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Facts {
    /// The trailing zeros of the first element.
    pub(super) origin: u32,
    pub places: SmallVec<[Place; 16]>,
    /// The value of every element, if they are one constant.
    pub constant: Option<i64>,
}

/// What one step of a place does to the value, wherever it is taken. For pointers this is in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    /// What it adds, if `proved`; else what it probably adds, which may guide a layout and nothing more.
    pub step: Option<i64>,
    pub(super) proved: bool,
    /// The trailing zeros of what it adds.
    pub(super) zeros: u32,
    pub(super) radix: u32,
}

impl Place {
    pub(super) fn stepping(step: i64, radix: u32) -> Self {
        Self { step: Some(step), proved: true, zeros: step.trailing_zeros(), radix }
    }

    pub(super) fn unknown(self, zeros: u32) -> Self {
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
    pub(super) fn new(space: &Space, origin: u32, place: impl Fn(usize, u32) -> Place) -> Self {
        let places = space.digits().radices().enumerate().map(|(index, radix)| place(index, radix)).collect();
        Self { origin, places, constant: None }
    }

    pub(super) fn uniform(space: &Space, origin: u32) -> Self {
        Self::new(space, origin, |_, radix| Place::stepping(0, radix))
    }

    /// Nothing but that every element has these trailing zeros.
    pub(super) fn unknown(space: &Space, zeros: u32) -> Self {
        Self::new(space, zeros, |_, radix| Place::stepping(0, radix).unknown(zeros))
    }

    /// The trailing zeros of every element whose digits in `fixed` are zero.
    pub fn zeros(&self, fixed: DigitSet) -> u32 {
        let free = self.places.iter().enumerate().filter(|(index, _)| fixed >> index & 1 == 0);
        free.fold(self.origin, |zeros, (_, place)| zeros.min(place.zeros))
    }

    /// The places that only count within an aligned block of at most `1 << bits` values, and so never carry out of it.
    pub(super) fn within_block(&self, bits: u32, allowed: DigitSet) -> DigitSet {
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

    pub(super) fn all(&self) -> DigitSet {
        (1 << self.places.len()) - 1
    }

    pub(super) fn constant_places(&self) -> DigitSet {
        members(self.all()).filter(|&index| self.places[index].is_constant()).map(|index| 1 << index).sum()
    }

    pub(super) fn map(&self, origin: u32, place: impl Fn(usize, Place) -> Place) -> Self {
        let places = self.places.iter().enumerate().map(|(index, &own)| place(index, own)).collect();
        Self { origin: origin.min(ZERO), places, constant: None }
    }

    /// Keeps the proof of a step only for these places, and for those that do not change the value.
    pub(super) fn proved_within(&self, places: DigitSet) -> Self {
        let keeps = |index: usize, place: Place| place.is_constant() || (place.proved && places >> index & 1 == 1);
        self.map(self.origin, |index, place| Place { proved: keeps(index, place), ..place })
    }

    pub(super) fn plus(&self, other: &Self) -> Self {
        self.map(self.origin.min(other.origin), |index, a| {
            let b = other.places[index];
            let step = a.step.zip(b.step).map(|(a, b)| a.wrapping_add(b));
            Place { step, proved: a.proved && b.proved, zeros: a.zeros.min(b.zeros), ..a }
        })
    }

    pub(super) fn scaled(&self, factor: i64) -> Self {
        let more = factor.trailing_zeros();
        self.map(self.origin + more, |_, place| {
            let step = place.step.map(|step| step.wrapping_mul(factor));
            Place { step, zeros: (place.zeros + more).min(ZERO), ..place }
        })
    }

    pub(super) fn times(&self, other: &Self) -> Self {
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
    pub(super) fn meet(&self, other: &Self) -> Self {
        self.map(self.origin.min(other.origin), |index, a| {
            let b = other.places[index];
            let zeros = a.zeros.min(b.zeros);
            if a.step == b.step { Place { proved: a.proved && b.proved, zeros, ..a } } else { a.unknown(zeros) }
        })
    }

    /// Nothing but these trailing zeros, and that the value is constant along `places`.
    pub(super) fn constant_along(&self, places: DigitSet, zeros: u32) -> Self {
        self.map(
            zeros,
            |index, own| if places >> index & 1 == 1 { Place::stepping(0, own.radix) } else { own.unknown(zeros) },
        )
    }

    /// The same integer in another type.
    pub(super) fn converted(&self, from: DType, to: DType) -> Self {
        if to.bits() <= from.bits() {
            return self.map(self.origin, |_, place| place);
        }
        self.proved_within(self.within_block(from.bits() - 1, !0))
    }

    /// The places along which both values provably take the same step.
    pub(super) fn same_steps(&self, other: &Self) -> DigitSet {
        let same = |&index: &usize| {
            self.places[index].proved && self.places[index].proved_step() == other.places[index].proved_step()
        };
        members(self.all()).filter(same).map(|index| 1 << index).sum()
    }

    /// Whether the elements rise from zero and stay positive.
    pub(super) fn counts_from_zero(&self, dtype: DType) -> bool {
        self.origin == ZERO && self.within_block(dtype.bits() - 1, !0) | self.constant_places() == self.all()
    }

    /// Whether every step is known and none is negative, and all of them together stay below half the type's range.
    /// No element is then negative unless the first or the last one is.
    pub(super) fn rises(&self, dtype: DType) -> bool {
        let reach = |place: &Place| {
            Some(i128::from(place.proved_step().filter(|&step| step >= 0)?) * i128::from(place.radix - 1))
        };
        self.places.iter().map(reach).sum::<Option<i128>>().is_some_and(|reach| reach < 1 << (dtype.bits() - 1))
    }
}
