//! Evaluates index arithmetic at the positions that a layout gives each thread, one element at a time.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warploom_ir::{BinaryOp, DType, Op, Value};
use warploom_layout::{RegisterLayout, Term, members};

use super::val::Val;
use super::{Emitter, Held};

/// An element's position along each axis.
pub type Position = SmallVec<[Val; 3]>;

/// The elements evaluated in the current scope.
pub type Elements = FxHashMap<(Value, Position), Val>;

/// The positions of a thread's registers.
pub struct Positions {
    first: Position,
    /// For each axis, what each register adds.
    offsets: Vec<Vec<u32>>,
}

impl Positions {
    pub fn of(&self, register: usize) -> Position {
        self.first
            .iter()
            .zip(&self.offsets)
            .map(|(first, offsets)| first.offset(DType::I32, offsets[register]))
            .collect()
    }
}

impl Emitter<'_> {
    pub(super) fn positions(&mut self, layout: &RegisterLayout) -> Positions {
        let (space, threads) = (layout.space(), layout.threads());
        let along =
            |axis: usize, place: usize| if space.axis(axis) >> place & 1 == 1 { space.weight(place) } else { 0 };
        let mut first = |axis: usize| {
            let term = |(radix, &place): (u32, &u32)| match members(place).map(|place| along(axis, place)).sum() {
                xor if radix == 2 => Term { xor, add: 0 },
                add => Term { xor: 0, add },
            };
            let terms: Vec<Term> = threads.from().radices().zip(threads.images()).map(term).collect();
            self.code.linear(self.team.thread, threads.from(), &terms)
        };
        let axes = 0..space.shape().len();
        Positions {
            first: axes.clone().map(&mut first).collect(),
            offsets: axes.map(|axis| layout.per_register(|place| along(axis, place))).collect(),
        }
    }

    /// The thread's elements of any tile, in a layout that it has or, as index arithmetic, can take.
    pub(super) fn in_layout(&mut self, value: Value, layout: &RegisterLayout) -> Rc<[Val]> {
        match self.held[value.index()] {
            Held::Index(_) => self.at_registers(value, layout, 0..layout.registers()).into(),
            _ => self.registers(value),
        }
    }

    /// As [`Emitter::in_layout`], for only some registers.
    pub(super) fn at_registers(
        &mut self,
        value: Value,
        layout: &RegisterLayout,
        registers: impl Iterator<Item = usize>,
    ) -> Vec<Val> {
        match &self.held[value.index()] {
            Held::Tile(vals) => registers.map(|register| vals[register]).collect(),
            _ if let Some(val) = self.uniform(value) => registers.map(|_| val).collect(),
            _ => {
                // A run of elements that are known to be equal, as in most masks, is evaluated at its first one.
                let (positions, facts) = (self.positions(layout), self.unit.strides.get(value));
                let varies = |place: usize| facts.is_none_or(|facts| !facts.places[place].is_constant());
                let firsts =
                    layout.per_register(|place| if varies(place) { layout.register_stride(1 << place) } else { 0 });
                registers.map(|register| self.element(value, positions.of(firsts[register] as usize))).collect()
            }
        }
    }

    fn uniform(&self, value: Value) -> Option<Val> {
        match self.held[value.index()] {
            Held::One(val) => Some(val),
            Held::Index(&Op::Const(bits)) => Some(Val::from_bits(self.f.dtype(value), bits)),
            Held::Index(&Op::Broadcast { x }) => self.uniform(x),
            _ => None,
        }
    }

    pub(super) fn element(&mut self, value: Value, mut at: Position) -> Val {
        if let Some(val) = self.uniform(value) {
            return val;
        }
        let Held::Index(op) = self.held[value.index()] else { unreachable!("{value:?} is not index arithmetic") };
        let f = self.f;
        match *op {
            Op::Arange { start } => at[0].offset(DType::I32, start),
            Op::Broadcast { x } => {
                at.iter_mut().zip(f.shape(x)).filter(|(_, extent)| **extent == 1).for_each(|(at, _)| *at = Val::ZERO);
                self.element(x, at)
            }
            Op::Permute { x, ref order } => {
                let mut source = at.clone();
                order.iter().zip(at).for_each(|(&axis, at)| source[axis] = at);
                self.element(x, source)
            }
            Op::Part { x, axis, index } => {
                at[axis] = at[axis].offset(DType::I32, index * f.shape(value)[axis]);
                self.element(x, at)
            }
            Op::Reshape { x } => {
                let source = self.reshaped(&at, f.shape(value), f.shape(x));
                self.element(x, source)
            }
            _ => {
                let key = (value, at);
                if let Some(known) = self.elements.get(&key) {
                    return *known;
                }
                let args: SmallVec<[Val; 3]> =
                    op.operands().into_iter().map(|operand| self.element(operand, key.1.clone())).collect();
                let val = self.code.elementwise(f, op, value, &args);
                self.elements.insert(key, val);
                val
            }
        }
    }

    /// The position in shape `to` of the element at `at` in shape `from`.
    pub(super) fn reshaped(&mut self, at: &[Val], from: &[u32], to: &[u32]) -> Position {
        let long = |extent: &&u32| **extent > 1;
        if from.iter().filter(long).eq(to.iter().filter(long)) {
            let mut kept = at.iter().zip(from).filter(|(_, extent)| long(extent)).map(|(at, _)| *at);
            return to.iter().map(|extent| long(&extent).then(|| kept.next()).flatten().unwrap_or(Val::ZERO)).collect();
        }
        let mut index = self.row_major(at, from);
        let mut position: Position = to.iter().map(|_| Val::ZERO).collect();
        for (at, &extent) in position.iter_mut().zip(to).rev() {
            [*at, index] = [BinaryOp::Rem, BinaryOp::Div]
                .map(|op| self.code.integer(op, DType::U32, index, Val::constant(extent.into())));
        }
        position
    }

    pub(super) fn row_major(&mut self, at: &[Val], shape: &[u32]) -> Val {
        at.iter().zip(shape).fold(Val::ZERO, |index, (&at, &extent)| {
            let above = self.code.multiply(DType::U32, index, Val::constant(extent.into()));
            self.code.add(DType::U32, above, at)
        })
    }
}
