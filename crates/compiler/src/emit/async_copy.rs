//! `cp.async`: each thread copies its own vectors from global to shared memory, without waiting for them.

use warploom_ir::{DType, Value};
use warploom_ptx::{Address, Barrier, CacheOp, Memory, Space};

use super::Emitter;
use super::global::Vector;
use super::val::{Val, memory_form};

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
        let dtype = self.f.dtype(tile);
        self.with_vectors(layout, (ptr, mask), Val::TRUE, &[], |this, vectors, widest| match widest {
            true => this.start_copies(vectors, &targets, dtype, owner),
            false => this.copy_through_registers(vectors, &targets, dtype, owner),
        });
    }

    /// For vectors that may be too narrow for `cp.async`. The lane that publishes the slot must follow every store.
    fn copy_through_registers(&mut self, vectors: &[Vector], targets: &[Address], dtype: DType, owner: Val) {
        let zeros = vec![Val::ZERO; targets.len()];
        // The barriers also keep ptxas from starting all the loads at once, in registers that the usual way never needs.
        for batch in vectors.chunks(8) {
            let loaded: Vec<_> =
                batch.iter().map(|one| self.code.load_vector(one, dtype, &zeros, Default::default())).collect();
            for (vector, words) in batch.iter().zip(loaded) {
                let (ty, addr) = (memory_form(dtype, vector.registers.len()).0, targets[vector.registers[0]]);
                let values = words.into_iter().map(Into::into).collect();
                self.code.guarded(owner, Memory::Store { access: Space::Shared.into(), ty, addr, values });
            }
            self.code.push(Barrier::WarpSync { mask: (-1).into() });
        }
    }

    fn start_copies(&mut self, vectors: &[Vector], targets: &[Address], dtype: DType, owner: Val) {
        for &Vector { address: src, guard, ref registers } in vectors {
            let (dst, bytes) = (targets[registers[0]], registers.len() as u32 * dtype.bytes());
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
