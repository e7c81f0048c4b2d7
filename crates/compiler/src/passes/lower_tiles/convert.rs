//! Conversions between register layouts.

use std::rc::Rc;

use warploom_ir::{Machine, Op, Value};
use warploom_layout::{Exchange, members, staging_layout};

use super::{Layout, Lowering};
use crate::analysis::shape_relation;

/// A larger tile is converted in rounds, where that is possible, so that more blocks fit on a multiprocessor.
const STAGING_BYTES: u32 = 32 * 1024;

impl Lowering<'_> {
    /// The value in a form that an operation in this layout can read: index arithmetic stays as it is.
    pub(super) fn coerce(&mut self, value: Value, layout: &Layout) -> Value {
        if self.unit.layouts.contains_key(&value) { self.materialize(value, layout) } else { value }
    }

    /// The value in registers, in this layout.
    pub(super) fn materialize(&mut self, value: Value, layout: &Layout) -> Value {
        if self.unit.layouts.get(&value) == Some(layout) {
            return value;
        }
        self.where_defined(value, |this| {
            let key = (value, layout.clone());
            if let Some(known) = this.scopes.last().and_then(|scope| scope.converted.get(&key)) {
                return *known;
            }
            let converted = this.convert(value, layout);
            this.unit.strides.share(value, converted);
            this.scopes.last_mut().expect("a scope is open").converted.insert(key, converted);
            converted
        })
    }

    fn convert(&mut self, value: Value, to: &Layout) -> Value {
        let Some(from) = self.unit.layouts.get(&value).cloned() else {
            return self.emit_tile(Machine::Convert { x: value }, value, to);
        };
        if let Some(op @ &Op::Broadcast { x }) = self.definitions.get(value)
            && let Some(relation) = shape_relation(&self.unit.f, op, value)
        {
            let x = self.materialize(x, &Rc::new(to.through(&relation)));
            return self.emit_tile(Op::Broadcast { x }, value, to);
        }
        if Exchange::if_cheap(&from, to).is_some() {
            return self.emit_tile(Machine::Convert { x: value }, value, to);
        }

        let (space, elem_bytes) = (from.space(), self.unit.elem_bytes(value));
        let common: Vec<usize> = members(from.register_places() & to.register_places()).collect();
        let mut digits = 0;
        for place in common.into_iter().rev() {
            if self.unit.f.tile(value).bytes() / space.extent(digits) > STAGING_BYTES.min(self.room) {
                digits |= 1 << place;
            }
        }
        let relation = space.without(digits);
        let [stored, loaded] = [&from, to].map(|side| Rc::new(side.through(&relation)));
        let staging = staging_layout(&stored, &loaded, elem_bytes);
        self.unit.converted = self.unit.converted.max(staging.bytes());
        let buffer = self.alloc(value, staging);
        let mut round = |index| {
            let piece = self.emit_tile(Machine::Piece { x: value, digits, index }, value, &stored);
            self.effect(Machine::SharedStore { to: buffer, value: piece });
            self.emit_tile(Machine::SharedLoad { from: buffer }, value, &loaded)
        };
        let pieces = (0..space.extent(digits)).map(&mut round).collect();
        self.emit_tile(Machine::Unite { pieces, digits }, value, to)
    }
}
