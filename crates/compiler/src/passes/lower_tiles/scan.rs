//! Scans whose axis spans warps.
//!
//! Where the other axes have rows for all the warps, the tile is converted so that each warp has whole rows. Otherwise
//! the axis is cut into segments that lie within warps. Each is scanned, their totals are scanned in turn, and every
//! element is then combined with the total of the segments before its own.

use std::rc::Rc;

use warploom_ir::{BinaryOp, Block, CompareOp, DType, Inst, Machine, Op, Tile, Value};
use warploom_layout::{DigitSet, RegisterLayout, SharedLayout, members};

use super::reduce::within_warps;
use super::{Layout, Lowering};
use crate::passes::build::{Build, Renamer};

/// With no more elements than this for each thread, repeating the work in every warp costs less than sharing it.
const FEW: usize = 8;

impl Lowering<'_> {
    pub(super) fn scan(&mut self, inst: &mut Inst, layout: &Layout) {
        let Op::Scan { inputs, axis, .. } = &mut inst.op else { return };
        let (space, mut by_rows) = (layout.space(), layout.clone());
        let crossing = space.axis(*axis) & layout.warp_places();
        if crossing != 0 {
            by_rows = Rc::new(layout.gathering(crossing).spread(members(space.digits().all() & !space.axis(*axis))));
        }
        let segment = segment(layout, *axis);
        if by_rows.registers() > layout.registers().max(FEW) && segment != 0 {
            return self.scan_by_segments(inst, layout, segment);
        }
        inputs.iter_mut().for_each(|input| *input = self.materialize(*input, &by_rows));
        self.unit.layouts.extend(inst.results.iter().map(|&result| (result, by_rows.clone())));
    }

    fn scan_by_segments(&mut self, inst: &mut Inst, layout: &Layout, segment: DigitSet) {
        let Op::Scan { inputs, axis, reverse } = inst.op.clone() else { return };
        let (space, combiner) = (layout.space(), inst.blocks[0].clone());
        let mut shape = space.shape().to_vec();
        let length = space.extent(segment);
        shape.splice(axis..=axis, [space.shape()[axis] / length, length]);
        let cut = Rc::new(layout.through(&space.reshape(&shape).expect("a segment is the lowest places")));
        let inputs = self.each(&inputs, |this, x| {
            let x = this.materialize(x, layout);
            this.emit_tile(Op::Reshape { x }, x, &cut)
        });
        let scan = |inputs: Vec<Value>, axis| Op::Scan { inputs, axis, reverse };
        let within = self.combining(scan(inputs.clone(), axis + 1), &combiner, &cut);

        // A reduction puts the lower elements on the left, and a reversed scan puts them on the right.
        let mut ordered = combiner.clone();
        ordered.args.rotate_left(if reverse { inputs.len() } else { 0 });
        let each = Rc::new(cut.through(&cut.space().without(segment)));
        let totals = self.combining(Machine::WarpReduce { inputs, axis: axis + 1 }.into(), &ordered, &each);
        let all = Rc::new(within_warps(&each, each.space().axis(axis)));
        let totals = self.each(&totals, |this, total| this.materialize(total, &all));
        let running = self.combining(scan(totals, axis), &combiner, &all);

        let (indices, cond) = self.previous_segment(&shape, axis, reverse);
        let buffers = self.each(&running, |this, x| {
            this.spill(x, SharedLayout::row_major(all.space().clone(), this.unit.elem_bytes(x)))
        });
        let stacked = Rc::new(RegisterLayout::new(
            warploom_layout::Space::new(&[&shape[..], &[2]].concat()),
            cut.warps(),
            cut.threads().images().iter().map(|place| place << 1),
        ));
        // The scan of a pair applies the combining function to it.
        let pairs = std::iter::zip(buffers, &within).map(|(from, &own)| {
            let x = self.emit_tile(Machine::SharedGather { from, indices, axis }, own, &each);
            let before = self.emit_tile(Op::Broadcast { x }, own, &cut);
            self.emit_tile(Machine::Unite { pieces: vec![before, own], digits: 1 }, own, &stacked)
        });
        let pairs = Op::Scan { inputs: pairs.collect(), axis: shape.len(), reverse: false };
        for ((x, own), &result) in self.combining(pairs, &combiner, &stacked).into_iter().zip(within).zip(&inst.results)
        {
            let a = self.emit_tile(Machine::Piece { x, digits: 1, index: 1 }, own, &cut);
            let x = self.emit_tile(Op::Select { cond, a, b: own }, own, &cut);
            self.unit.layouts.insert(result, layout.clone());
            self.out().push(Inst::new(Op::Reshape { x }, &[result], inst.span));
        }
        *inst = self.out().pop().expect("a scan has a result");
    }

    /// Index arithmetic for a tile whose `axis` numbers segments: for each segment the one before it in the scan, and
    /// for each element whether there is such a one.
    fn previous_segment(&mut self, shape: &[u32], axis: usize, reverse: bool) -> (Value, Value) {
        let out = &mut self.scopes.last_mut().expect("a scope is open").insts;
        let mut build = Build { f: &mut self.unit.f, out, span: self.span };
        let along: Vec<u32> = (0..shape.len()).map(|other| if other == axis { shape[axis] } else { 1 }).collect();
        let own = build.value(Op::Arange { start: 0 }, Tile::new(DType::I32, &[shape[axis]]));
        let own = build.reshape(own, &along);
        let [one, first] = [1, if reverse { shape[axis] - 1 } else { 0 }].map(|n| build.like(Op::Const(n.into()), own));
        let previous = build.binary(if reverse { BinaryOp::Add } else { BinaryOp::Sub }, own, one);
        let exists = build.compare(CompareOp::Ne, own, first);
        let mut segments = shape.to_vec();
        segments[axis + 1] = 1;
        (build.broadcast(previous, &segments), build.broadcast(exists, shape))
    }

    /// Appends a scan or a reduction, whose results have the layout.
    fn combining(&mut self, op: Op, combiner: &Block, layout: &Layout) -> Vec<Value> {
        let f = &mut self.unit.f;
        let results: Vec<Value> = op
            .operands()
            .into_iter()
            .map(|input| f.new_value(Tile::new(f.elem(input), layout.space().shape())))
            .collect();
        let inst =
            Inst { blocks: vec![Renamer::default().copy_block(f, combiner)], ..Inst::new(op, &results, self.span) };
        self.unit.layouts.extend(results.iter().map(|&result| (result, layout.clone())));
        self.out().push(inst);
        results
    }

    fn each(&mut self, values: &[Value], mut lower: impl FnMut(&mut Self, Value) -> Value) -> Vec<Value> {
        values.iter().map(|&value| lower(self, value)).collect()
    }
}

/// The lowest places of the axis: those in registers and then those in lanes, which a warp reduces in order.
fn segment(layout: &RegisterLayout, axis: usize) -> DigitSet {
    [layout.register_places(), layout.lane_places()].into_iter().fold(0, |segment, held| {
        let next = members(layout.space().axis(axis) & !segment).map(|place| 1 << place);
        segment | next.take_while(|place| held & place != 0).sum::<DigitSet>()
    })
}
