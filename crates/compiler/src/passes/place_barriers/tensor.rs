//! Orders each warp's loads and stores of tensor memory with the other warps', and with the lane that issues products.
//!
//! `await_tensor_cores` has ordered everything after the products, since every warp waits for those by itself.

use warploom_ir::Inst;
use warploom_ir::tensor::Tensor;

use super::Placer;
use super::state::{Access, Kind, Memory, Point, insert};

impl Placer<'_> {
    pub(super) fn tensor_cores(&self, inst: &Inst, op: &Tensor, point: &mut Point) {
        let (mut shared, mut columns) = (Vec::new(), Vec::new());
        inst.op.each_operand(|view| {
            let written = matches!(*op, Tensor::Store { to, .. } | Tensor::Copy { to, .. } | Tensor::Mma { to, .. } if to == view);
            let range = self.unit.tensor.buffers.get(&self.definitions.buffer(view));
            let kind = if written { Kind::Write } else { Kind::Read };
            columns.extend(range.map(|range| (view, Access::new(Memory::Tensor(range.clone()), kind))));
            shared.extend(self.shared(view).map(|memory| Access::new(memory, Kind::Read)));
        });
        point.asynchronous(&shared);
        let moved = self.unit.tensor.moved(inst).map(|(tile, _)| &self.unit.layouts[&tile]);
        for (view, mut access) in columns {
            access.owners = moved.filter(|layout| layout.copy_digits() == 0).map(|layout| (view, layout.clone()));
            point.barrier_if(|earlier| earlier.conflicts(&access));
            if moved.is_some() {
                insert(&mut point.state.unordered, access);
            }
        }
    }
}
