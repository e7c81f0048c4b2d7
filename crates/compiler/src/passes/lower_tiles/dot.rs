//! Brings the operands of a dot to where its instructions read them.

use std::rc::Rc;

use warploom_ir::{Inst, Machine, Op, Type, Value};
use warploom_layout::{Exchange, Operand, Product, RegisterLayout, SharedLayout, members};

use super::{Layout, Lowering};
use crate::analysis::product_of;

impl Lowering<'_> {
    pub(super) fn dot(&mut self, inst: &mut Inst, layout: &Layout) {
        let Op::Dot { a, b, acc, precision } = inst.op else { return };
        let product = product_of(self.unit, a, inst.results[0], precision, self.warps);
        let [a, b] = [(Operand::A, a), (Operand::B, b)].map(|(operand, value)| {
            if matches!(self.unit.f.ty(value), Type::Shared(_)) {
                return value;
            }
            let fragments =
                Rc::new(product.operand(operand, self.unit.f.shape(value), self.unit.elem_bytes(value), layout));
            let at_hand =
                |own: &Layout| Exchange::new(own, &fragments).is_some_and(|exchange| exchange.lanes.is_none());
            match (product, operand) {
                (Product::Warpgroup, Operand::A) if self.unit.layouts.get(&value).is_none_or(at_hand) => {}
                (Product::Warpgroup, _) => return self.where_defined(value, |this| this.share(value, operand)),
                _ => {}
            }
            self.materialize(value, &fragments)
        });
        inst.op = match product {
            Product::Warpgroup if self.definitions.constant(acc) == Some(0) => {
                Machine::Wgmma { a, b, acc: None }.into()
            }
            Product::Warpgroup => Machine::Wgmma { a, b, acc: Some(self.materialize(acc, layout)) }.into(),
            Product::Warp | Product::Thread => Op::Dot { a, b, acc: self.materialize(acc, layout), precision },
        };
    }

    /// Writes an operand to shared memory. One of 16 bits may keep the contiguous axis that it has in registers.
    pub(super) fn share(&mut self, value: Value, operand: Operand) -> Value {
        let value = self.in_registers(value);
        let elem_bytes = self.unit.elem_bytes(value);
        let (kept, k) = operand.axes(2);
        let own = &self.unit.layouts[&value];
        let transposed = elem_bytes == 2 && contiguous_axis(own) == Some(kept);
        let inner = if transposed { kept } else { k };
        self.spill(value, SharedLayout::tiled(self.unit.space(value), elem_bytes, inner))
    }
}

/// The axis along which neighbouring lanes hold neighbouring elements.
fn contiguous_axis(layout: &RegisterLayout) -> Option<usize> {
    let space = layout.space();
    let vector = (0..space.shape().len()).rev().find(|&axis| space.bit(axis, 0) & layout.register_places() != 0);
    vector.or_else(|| members(layout.threads().images()[0]).next().map(|place| space.axis_of(place)))
}
