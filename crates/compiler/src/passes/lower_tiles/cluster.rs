//! `all_gather`: each block writes its value into every block's shared memory.

use warploom_ir::{Inst, Machine, Op};
use warploom_layout::SharedLayout;

use super::Lowering;
use crate::unit::Mailbox;

/// A mailbox keeps its memory to itself. So more than this goes through an ordinary buffer, between two barriers of
/// the cluster, wherever all threads are at hand for those.
const MAILBOX_BYTES: u32 = 2048;

impl Lowering<'_> {
    pub(super) fn all_gather(&mut self, inst: &mut Inst) {
        let Op::AllGather { x } = inst.op else { return };
        let (alone, value) = (self.unit.options.cluster == 1, self.in_registers(x));
        let layouts =
            |bytes| [inst.results[0], value].map(|value| SharedLayout::row_major(self.unit.space(value), bytes));
        let [whole, part] = layouts(self.unit.elem_bytes(value).max(4));
        if !alone && (whole.bytes() <= MAILBOX_BYTES || self.warps != self.unit.warps) {
            inst.op = Machine::Exchange { mailbox: self.unit.mailboxes.len(), value }.into();
            return self.unit.mailboxes.push(Mailbox { whole, part, offset: 0, copies: 1, repeats: false });
        }
        let [whole, part] = layouts(self.unit.elem_bytes(value));
        let from = self.alloc(value, whole);
        let to = self
            .emit(Machine::View { of: from, offset: 0 }, warploom_ir::Type::Shared(self.unit.f.tile(value).clone()));
        self.unit.views.insert(to, part);
        self.effect(if alone { Machine::SharedStore { to, value } } else { Machine::ShareWithCluster { to, value } });
        inst.op = Machine::SharedLoad { from }.into();
    }
}
