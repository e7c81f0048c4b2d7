//! Reductions and scans within a warp: first among a thread's registers, then between lanes.

use smallvec::SmallVec;
use warploom_ir::{BinaryOp, Block, DType, Inst, Op, Value};
use warploom_layout::{LANE_DIGITS, members};
use warploom_ptx::ShflMode;

use super::tiles::{Shuffles, split};
use super::val::Val;
use super::{Emitter, Held};
use crate::error::Result;

/// One element of each input.
type Item = SmallVec<[Val; 2]>;

impl<'a> Emitter<'a> {
    pub(super) fn warp_reduce(&mut self, inst: &'a Inst, inputs: &[Value], axis: usize) -> Result {
        let (layout, combiner) = (self.layout(inputs[0]), &inst.blocks[0]);
        let places = layout.space().axis(axis);
        let items = self.items(inputs);
        let (along, rows) = split(layout, places & layout.register_places());
        let mut totals = Vec::with_capacity(rows.len());
        for row in rows {
            // A tree is both more exact than a chain and shorter in time.
            let mut level: Vec<Item> = along.iter().map(|offset| items[(row + offset) as usize].clone()).collect();
            while level.len() > 1 {
                let pair = |pair: &[Item]| {
                    pair.get(1).map_or(Ok(pair[0].clone()), |right| self.combined(combiner, &pair[0], right))
                };
                level = level.chunks(2).map(pair).collect::<Result<_>>()?;
            }
            totals.append(&mut level);
        }
        for digit in (0..LANE_DIGITS).filter(|&digit| layout.threads().images()[digit] & places != 0) {
            let mut shuffles = Shuffles::default();
            for total in &mut totals {
                let other = self.across(inputs, total, digit, &mut shuffles);
                let later = self.thread_bit(digit);
                *total = self.in_order(combiner, inputs, later, total, &other)?;
            }
        }
        self.define_items(&inst.results, &totals);
        Ok(())
    }

    /// Takes the axis's places from the lowest. After each, an element knows its prefix within, and the total of, the
    /// block that the places so far span.
    pub(super) fn scan(&mut self, inst: &'a Inst, inputs: &[Value], axis: usize, reverse: bool) -> Result {
        let (layout, combiner) = (self.layout(inputs[0]), &inst.blocks[0]);
        let mut prefixes = self.items(inputs);
        let mut totals = prefixes.clone();
        for place in members(layout.space().axis(axis)).map(|place| 1 << place) {
            if let Some(digit) = layout.threads().images().iter().position(|&own| own == place) {
                let (set, mut shuffles) = (self.thread_bit(digit), Shuffles::default());
                let later = self.code.combine(BinaryOp::Xor, DType::Bool, set, Val::constant(reverse.into()));
                for (prefix, total) in prefixes.iter_mut().zip(&mut totals) {
                    let other = self.across(inputs, total, digit, &mut shuffles);
                    let extended = self.combined(combiner, &other, prefix)?;
                    *prefix = self.chosen(inputs, later, &extended, prefix);
                    *total = self.in_order(combiner, inputs, later, total, &other)?;
                }
                continue;
            }
            let (mut blocks, firsts) = split(layout, place);
            if reverse {
                blocks.reverse();
            }
            for first in firsts {
                let mut sum = totals[(first + blocks[0]) as usize].clone();
                for register in blocks[1..].iter().map(|block| (first + block) as usize) {
                    prefixes[register] = self.combined(combiner, &sum, &prefixes[register])?;
                    sum = self.combined(combiner, &sum, &totals[register])?;
                }
                blocks.iter().for_each(|block| totals[(first + block) as usize] = sum.clone());
            }
        }
        self.define_items(&inst.results, &prefixes);
        Ok(())
    }

    fn items(&self, inputs: &[Value]) -> Vec<Item> {
        let tiles: Vec<_> = inputs.iter().map(|&input| self.registers(input)).collect();
        (0..tiles[0].len()).map(|register| tiles.iter().map(|tile| tile[register]).collect()).collect()
    }

    fn define_items(&mut self, results: &[Value], items: &[Item]) {
        for (index, &result) in results.iter().enumerate() {
            self.define(result, items.iter().map(|item| item[index]).collect::<Vec<_>>());
        }
    }

    /// The item of the lane that differs in one digit.
    fn across(&mut self, inputs: &[Value], item: &Item, digit: usize, known: &mut Shuffles) -> Item {
        let one =
            |(&input, &val)| self.shuffle(val, self.f.dtype(input), ShflMode::Bfly, (1u32 << digit).into(), known);
        inputs.iter().zip(item).map(one).collect()
    }

    fn chosen(&mut self, inputs: &[Value], cond: Val, a: &Item, b: &Item) -> Item {
        (0..inputs.len()).map(|index| self.code.select(self.f.dtype(inputs[index]), cond, a[index], b[index])).collect()
    }

    /// Combines a thread's item with another's, the thread's own second if it is `later`, so that both threads get
    /// the same bits.
    fn in_order(
        &mut self,
        combiner: &'a Block,
        inputs: &[Value],
        later: Val,
        own: &Item,
        other: &Item,
    ) -> Result<Item> {
        if commutes(combiner) {
            return self.combined(combiner, own, other);
        }
        let (left, right) = (self.chosen(inputs, later, other, own), self.chosen(inputs, later, own, other));
        self.combined(combiner, &left, &right)
    }

    fn combined(&mut self, combiner: &'a Block, left: &Item, right: &Item) -> Result<Item> {
        if let [Inst { op: op @ Op::Binary { .. }, results, .. }] = &combiner.insts[..]
            && commutes(combiner)
        {
            return Ok(Item::from_slice(&[self.code.elementwise(self.f, op, results[0], &[left[0], right[0]])]));
        }
        for (arg, val) in combiner.args.iter().zip(left.iter().chain(right)) {
            self.held[arg.index()] = Held::One(*val);
        }
        let (outer, loc) = (std::mem::replace(&mut self.in_combiner, true), self.code.loc);
        self.block(combiner, false)?;
        (self.in_combiner, self.code.loc) = (outer, loc);
        Ok(combiner.yields.iter().map(|&value| self.scalar(value)).collect())
    }
}

/// Whether the block is one commutative operation on its two arguments.
fn commutes(combiner: &Block) -> bool {
    use BinaryOp::*;
    let [Inst { op: Op::Binary { op, a, b }, results, .. }] = &combiner.insts[..] else { return false };
    matches!(op, Add | AddExact | Mul | MulExact | Min | Max | MinNan | MaxNan | And | Or | Xor)
        && (combiner.args == [*a, *b] || combiner.args == [*b, *a])
        && combiner.yields[..] == results[..]
}
