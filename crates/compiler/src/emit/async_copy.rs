//! `cp.async`: each thread copies its own vectors from global to shared memory, without waiting for them.

use warploom_ir::{DType, Value};
use warploom_ptx::{Address, CacheOp, Memory};

use super::Emitter;
use super::global::Vector;
use super::val::Val;

impl Emitter<'_> {
    /// `tile` is what the copy would have loaded, and carries its layout.
    pub(super) fn async_copy(&mut self, to: Value, ptr: Value, mask: Option<Value>, tile: Value) {
        let (layout, elem_bytes) = (self.layout(tile), self.unit.elem_bytes(tile));
        let mut targets = vec![Address::from(0); layout.registers()];
        for (Address { base, offset }, registers) in self.steps(to, layout, false).1 {
            for (within, register) in (0..).step_by(elem_bytes as usize).zip(registers) {
                targets[register as usize] = Address { base, offset: offset + within };
            }
        }
        let owner = self.is_owner(layout);
        for Vector { address: src, guard, registers } in self.vectors(layout, ptr, mask, Val::TRUE, 16) {
            let (dst, bytes) = (targets[registers[0]], registers.len() as u32 * elem_bytes);
            // A copy of no bytes reads nothing, and fills its target with zeros.
            let src_bytes = (guard != Val::TRUE).then(|| {
                let count = self.code.select(DType::U32, guard, Val::constant(bytes.into()), Val::ZERO);
                self.code.register(count, DType::U32).into()
            });
            let cache = if bytes == 16 { CacheOp::Cg } else { CacheOp::Ca };
            self.code.guarded(owner, Memory::CpAsync { cache, dst, src, bytes, src_bytes, policy: None });
        }
    }
}
