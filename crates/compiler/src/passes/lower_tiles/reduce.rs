//! Reductions whose axis spans warps.

use std::rc::Rc;

use warploom_ir::{Inst, Machine, Op, Tile, Value};
use warploom_layout::{DigitSet, LANE_DIGITS, RegisterLayout, members};

use super::Lowering;
use crate::analysis::shape_relation;
use crate::passes::build::Renamer;

impl Lowering<'_> {
    /// Each warp reduces its own share. If warps split the axis, their partial results are converted to a layout in
    /// which every warp has them all, and reduced again.
    pub(super) fn reduce(&mut self, inst: &mut Inst) {
        let Op::Reduce { inputs, axis } = inst.op.clone() else { return };
        let first = inputs.iter().copied().find(|input| self.unit.layouts.contains_key(input)).unwrap_or(inputs[0]);
        let first = self.in_registers(first);
        let mut layout = self.unit.layouts[&first].clone();
        let natural = shape_relation(&self.unit.f, &inst.op, inst.results[0]).map(|relation| layout.through(&relation));
        let (mut partials, mut crossing) = (inputs, false);
        loop {
            let start = self.out().len();
            let inputs: Vec<Value> = partials.iter().map(|&input| self.materialize(input, &layout)).collect();
            if crossing {
                stores_first(&mut self.out()[start..]);
            }
            let places = layout.space().axis(axis);
            let reduced = Rc::new(layout.through(&layout.space().without(places & !layout.warp_places())));
            let shape = reduced.space().shape();
            partials =
                inputs.iter().map(|&input| self.unit.f.new_value(Tile::new(self.unit.f.elem(input), shape))).collect();
            self.unit.layouts.extend(partials.iter().map(|&partial| (partial, reduced.clone())));
            let mut step = Inst::new(Machine::WarpReduce { inputs, axis }, &partials, inst.span);
            step.blocks = vec![Renamer::default().copy_block(&mut self.unit.f, &inst.blocks[0])];
            self.out().push(step);
            if shape[axis] == 1 {
                break;
            }
            (layout, crossing) = (Rc::new(within_warps(&reduced, reduced.space().axis(axis))), true);
        }
        for (&x, &result) in partials.iter().zip(&inst.results) {
            if self.unit.layouts.contains_key(&result) {
                self.unit.layouts.extend(natural.clone().map(|natural| (result, Rc::new(natural))));
            }
            self.out().push(Inst::new(Op::Reshape { x }, &[result], inst.span));
        }
        *inst = self.out().pop().expect("a reduction has a result");
    }
}

/// Reorders the conversions of several tiles so that one barrier serves them all, unless any takes several rounds.
fn stores_first(insts: &mut [Inst]) {
    if insts.iter().all(|inst| !matches!(inst.op, Op::Machine(Machine::Piece { digits: 1.., .. }))) {
        let writes = |inst: &Inst| {
            matches!(inst.op, Op::Machine(Machine::Alloc | Machine::Piece { .. } | Machine::SharedStore { .. }))
        };
        insts.sort_by_key(|inst| !writes(inst));
    }
}

/// Moves places from warps to registers or, beyond four partial results, to lanes that hold only copies.
pub(super) fn within_warps(layout: &RegisterLayout, places: DigitSet) -> RegisterLayout {
    let gathered = layout.gathering(places);
    let mut spare = members(places & layout.space().digits().binary()).skip(2);
    let threads = gathered.threads().images().iter().enumerate().map(|(digit, &own)| match own {
        0 if digit < LANE_DIGITS => spare.next().map_or(0, |place| 1 << place),
        _ => own,
    });
    RegisterLayout::new(layout.space().clone(), layout.warps(), threads)
}
