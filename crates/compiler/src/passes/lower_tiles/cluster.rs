//! `all_gather`: each block writes its value into every block's buffer, between two barriers of the cluster.

use warploom_ir::{Inst, Machine, Op};
use warploom_layout::SharedLayout;

use super::Lowering;
use crate::error::{Error, Result};

impl Lowering<'_> {
    pub(super) fn all_gather(&mut self, inst: &mut Inst) -> Result {
        let Op::AllGather { x } = inst.op else { return Ok(()) };
        let alone = self.unit.options.cluster == 1;
        if !alone && self.warps != self.unit.warps {
            let message = "all_gather needs every thread of the block, and a role has only some";
            return Err(Error::mistake(inst.span, message, "gather before the roles or after them"));
        }
        let value = self.in_registers(x);
        let plain = |value| SharedLayout::row_major(self.unit.space(value), self.unit.elem_bytes(value));
        let (whole, part) = (plain(inst.results[0]), plain(value));
        let from = self.alloc(value, whole);
        let to = self
            .emit(Machine::View { of: from, offset: 0 }, warploom_ir::Type::Shared(self.unit.f.tile(value).clone()));
        self.unit.views.insert(to, part);
        self.effect(if alone { Machine::SharedStore { to, value } } else { Machine::ShareWithCluster { to, value } });
        inst.op = Machine::SharedLoad { from }.into();
        Ok(())
    }
}
