//! Reductions and scans within a warp: first among a thread's registers, then between lanes.

use std::rc::Rc;

use smallvec::SmallVec;
use warploom_ir::{BinaryOp, Block, DType, Inst, Op, Value};
use warploom_layout::{LANE_DIGITS, members};
use warploom_ptx::{AtomicOp, RegClass, ShflMode, Ty, Warp};

use super::tiles::{Shuffles, split};
use super::val::{Val, ty_of};
use super::{Emitter, Held};
use crate::error::Result;

/// One element of each input.
type Item = SmallVec<[Val; 2]>;

/// How many products are summed by one chain of fused operations, before the tree takes over.
const FUSED: usize = 8;

impl<'a> Emitter<'a> {
    /// Keeps the order of the elements if the axis's places in registers are below its places in lanes.
    pub(super) fn warp_reduce(&mut self, inst: &'a Inst, inputs: &[Value], axis: usize) -> Result {
        let (layout, combiner) = (self.layout(inputs[0]), &inst.blocks[0]);
        let places = layout.space().axis(axis);
        let (items, dtype, operation) = (self.items(inputs), self.f.dtype(inputs[0]), commutative(combiner));
        let is_sum =
            |index| commutative_at(combiner, index) == Some(BinaryOp::Add) && self.f.dtype(inputs[index]) == dtype;
        let sums = (0..inputs.len()).all(is_sum);
        let factors: Vec<_> = inputs.iter().map(|input| self.factors.remove(input).filter(|_| sums)).collect();
        let (along, rows) = split(layout, places & layout.register_places());
        let mut totals = Vec::with_capacity(rows.len());
        for row in rows {
            // A tree is both more exact than a chain and shorter in time.
            let registers: Vec<usize> = along.iter().map(|offset| (row + offset) as usize).collect();
            let mut level: Vec<Item> = match factors.iter().any(Option::is_some) {
                true => registers.chunks(FUSED).map(|run| self.sums_of_run(dtype, &items, &factors, run)).collect(),
                false => registers.iter().map(|&register| items[register].clone()).collect(),
            };
            while level.len() > 1 {
                let pair = |pair: &[Item]| {
                    pair.get(1).map_or(Ok(pair[0].clone()), |right| self.combined(combiner, &pair[0], right))
                };
                level = level.chunks(2).map(pair).collect::<Result<_>>()?;
            }
            totals.append(&mut level);
        }
        let held = layout.threads().images();
        let mut lanes: Vec<usize> = (0..LANE_DIGITS).filter(|&digit| held[digit] & places != 0).collect();
        lanes.sort_by_key(|&digit| held[digit]);
        if lanes.len() == LANE_DIGITS
            && let Some((op, ty)) = operation.and_then(|op| redux_form(op, dtype))
        {
            lanes.clear();
            for total in &mut totals {
                let (a, d) = (self.code.register(total[0], dtype), self.code.fresh(RegClass::B32));
                self.code.push(Warp::Redux { op, ty, d, a: a.into(), mask: (-1).into() });
                total[0] = d.into();
            }
        }
        for digit in lanes {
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

    /// Each input's sum over some registers. One that has `factors` absorbs its products.
    fn sums_of_run(&mut self, dtype: DType, items: &[Item], factors: &[Option<[Rc<[Val]>; 2]>], run: &[usize]) -> Item {
        let sum = |(index, factors): (usize, &Option<[Rc<[Val]>; 2]>)| {
            let add = |sum, &register: &usize| match factors {
                Some([a, b]) => self.code.multiply_add(dtype, [a[register], b[register], sum]),
                None => self.code.combine(BinaryOp::Add, dtype, sum, items[register][index]),
            };
            run[1..].iter().fold(items[run[0]][index], add)
        };
        factors.iter().enumerate().map(sum).collect()
    }

    /// Takes the axis's places from the lowest. After each, an element knows its prefix within, and the total of, the
    /// block that the places so far span.
    pub(super) fn scan(&mut self, inst: &'a Inst, inputs: &[Value], axis: usize, reverse: bool) -> Result {
        let (layout, combiner) = (self.layout(inputs[0]), &inst.blocks[0]);
        let mut prefixes = self.items(inputs);
        let mut totals = prefixes.clone();
        let lane_of = |place: usize| layout.threads().images().iter().position(|&own| own == 1 << place);
        let places: Vec<usize> = members(layout.space().axis(axis)).collect();
        for run in places.chunk_by(|&a, &b| lane_of(a).is_some() && lane_of(b).is_some()) {
            if let Some(digits) = run.iter().map(|&place| lane_of(place)).collect::<Option<Vec<usize>>>() {
                let (earlier, any) = self.scan_lanes(combiner, inputs, &digits, reverse, &mut totals)?;
                for (prefix, earlier) in prefixes.iter_mut().zip(&earlier) {
                    let extended = self.combined(combiner, earlier, prefix)?;
                    *prefix = self.chosen(inputs, any, &extended, prefix);
                }
                continue;
            }
            let (mut blocks, firsts) = split(layout, 1 << run[0]);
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

    /// Extends the totals over some lane digits. Gives each register the combination of the totals of the lanes before
    /// its own, and whether there are any such lanes.
    fn scan_lanes(
        &mut self,
        combiner: &'a Block,
        inputs: &[Value],
        digits: &[usize],
        reverse: bool,
        totals: &mut [Item],
    ) -> Result<(Vec<Item>, Val)> {
        let (mut earlier, mut any) = (totals.to_vec(), Val::ZERO);
        for &digit in digits {
            let (set, mut shuffles) = (self.thread_bit(digit), Shuffles::default());
            let later = self.code.combine(BinaryOp::Xor, DType::Bool, set, Val::constant(reverse.into()));
            for (earlier, total) in earlier.iter_mut().zip(&mut *totals) {
                let other = self.across(inputs, total, digit, &mut shuffles);
                let both = self.combined(combiner, &other, earlier)?;
                let known = self.chosen(inputs, later, &both, earlier);
                *earlier = self.chosen(inputs, any, &known, &other);
                *total = self.in_order(combiner, inputs, later, total, &other)?;
            }
            any = self.code.combine(BinaryOp::Or, DType::Bool, any, later);
        }
        Ok((earlier, any))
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
        if (0..inputs.len()).all(|index| commutative_at(combiner, index).is_some()) {
            return self.combined(combiner, own, other);
        }
        let (left, right) = (self.chosen(inputs, later, other, own), self.chosen(inputs, later, own, other));
        self.combined(combiner, &left, &right)
    }

    fn combined(&mut self, combiner: &'a Block, left: &Item, right: &Item) -> Result<Item> {
        if let [Inst { op: op @ Op::Binary { .. }, results, .. }] = &combiner.insts[..]
            && commutative(combiner).is_some()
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

/// The `redux.sync` that applies the operation across a whole warp, if there is one.
fn redux_form(op: BinaryOp, dtype: DType) -> Option<(AtomicOp, Ty)> {
    let form = match op {
        BinaryOp::Add => (AtomicOp::Add, ty_of(dtype)),
        BinaryOp::Min => (AtomicOp::Min, ty_of(dtype)),
        BinaryOp::Max => (AtomicOp::Max, ty_of(dtype)),
        BinaryOp::And => (AtomicOp::And, Ty::B32),
        BinaryOp::Or => (AtomicOp::Or, Ty::B32),
        BinaryOp::Xor => (AtomicOp::Xor, Ty::B32),
        _ => return None,
    };
    matches!(dtype, DType::I32 | DType::U32).then_some(form)
}

/// The block's operation, if it is just one commutative operation on its two arguments.
fn commutative(combiner: &Block) -> Option<BinaryOp> {
    commutative_at(combiner, 0).filter(|_| combiner.insts.len() == 1 && combiner.yields.len() == 1)
}

/// The operation that gives one of the block's results, if it commutes and takes just that result's two arguments.
fn commutative_at(combiner: &Block, index: usize) -> Option<BinaryOp> {
    use BinaryOp::*;
    let inst = combiner.insts.iter().find(|inst| inst.results.contains(&combiner.yields[index]))?;
    let Op::Binary { op, a, b } = inst.op else { return None };
    let commutes = matches!(op, Add | AddExact | Mul | MulExact | Min | Max | MinNan | MaxNan | And | Or | Xor);
    let own = [combiner.args[index], combiner.args[combiner.yields.len() + index]];
    (commutes && (own == [a, b] || own == [b, a])).then_some(op)
}
