//! Brings what Blackwell's tensor cores read to shared memory, unless it is there or in tensor memory already.

use warploom_ir::Type;
use warploom_ir::tensor::Tensor;
use warploom_layout::Operand;

use super::Lowering;

impl Lowering<'_> {
    pub(super) fn tensor(&mut self, op: &mut Tensor) {
        match op {
            Tensor::Mma { a, b, .. } => {
                for (value, operand) in [(a, Operand::A), (b, Operand::B)] {
                    if matches!(self.unit.f.ty(*value), Type::Tile(_)) {
                        *value = self.where_defined(*value, |this| this.share(*value, operand));
                    }
                }
            }
            Tensor::Copy { to, from } if matches!(self.unit.f.ty(*from), Type::Tile(_)) => {
                let layout = self.unit.tensor.views[to].source();
                *from = self.where_defined(*from, |this| this.spill(*from, layout));
            }
            _ => {}
        }
    }
}
