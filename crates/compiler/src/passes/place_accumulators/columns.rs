//! Gives every buffer in tensor memory its columns.
//!
//! Buffers whose lives do not overlap may share columns, at the price of a wait. So they do only if the block then
//! allocates less, which it does in powers of two.

use std::ops::Range;

use rustc_hash::FxHashMap;
use warploom_ir::tensor::Tensor;
use warploom_ir::{Block, Op, Value};

use crate::analysis::Definitions;
use crate::tensor_memory::{Copies, TensorPlan};
use crate::unit::Unit;

const LEAST: u32 = 32;
/// What a result's or an operand's first column is a multiple of. Scales need only 4.
const ALIGNMENT: u32 = 16;

/// Places the buffers, and gives the columns that they span.
pub fn allocate(unit: &mut Unit) -> u32 {
    let rounded = |columns: u32| columns.next_power_of_two().max(LEAST);
    let shared = place(unit, true);
    let columns = if rounded(place(unit, false)) == rounded(shared) { shared } else { place(unit, true) };
    unit.tensor.columns = rounded(columns);
    columns
}

fn place(unit: &mut Unit, overlay: bool) -> u32 {
    let mut heap = Heap::default();
    for ring in &mut unit.tensor.rings {
        ring.start = heap.take(ring.columns(&unit.f).len() as u32).start;
    }
    let rings = unit.tensor.rings.iter().map(|ring| ring.columns(&unit.f)).collect();
    let definitions = Definitions::of(&unit.f.body);
    Allocator { plan: &mut unit.tensor, definitions, rings, overlay }.block(&unit.f.body, &mut heap);
    heap.end
}

#[derive(Default)]
struct Heap {
    taken: Vec<Range<u32>>,
    end: u32,
    buffers: Vec<Value>,
}

impl Heap {
    /// The first gap that fits. Sizes saturate, far beyond the limit.
    fn take(&mut self, columns: u32) -> Range<u32> {
        let (columns, mut start) = (columns.min(1 << 16), 0);
        while let Some(other) = self.taken.iter().find(|other| other.start < start + columns && start < other.end) {
            start = other.end.next_multiple_of(ALIGNMENT);
        }
        self.taken.push(start..start + columns);
        self.end = self.end.max(start + columns);
        start..start + columns
    }
}

struct Allocator<'a> {
    plan: &'a mut TensorPlan,
    definitions: Definitions,
    rings: Vec<Range<u32>>,
    overlay: bool,
}

impl Allocator<'_> {
    fn block(&mut self, block: &Block, heap: &mut Heap) {
        let mut last_uses = FxHashMap::default();
        for (position, inst) in block.insts.iter().enumerate() {
            inst.each_use(&mut |value| _ = last_uses.insert(self.definitions.buffer(value), position));
        }
        let mut expiring = vec![Vec::new(); block.insts.len()];
        for (position, inst) in block.insts.iter().enumerate() {
            match (&inst.op, Tensor::of(&inst.op)) {
                (_, Some(Tensor::Alloc)) => {
                    let buffer = inst.results[0];
                    let range = heap.take(self.plan.views[&buffer].columns());
                    expiring[last_uses[&buffer]].push(range.clone());
                    heap.buffers.push(buffer);
                    self.plan.buffers.insert(buffer, range);
                }
                (_, Some(&Tensor::Slot { ring, .. })) => {
                    self.plan.buffers.insert(inst.results[0], self.rings[ring].clone());
                }
                (Op::Roles(roles), _) => {
                    for (role, nested) in roles.iter().zip(&inst.blocks) {
                        expiring[position].push(self.role(nested, role.copies, heap));
                    }
                }
                _ => inst.blocks.iter().for_each(|nested| self.block(nested, heap)),
            }
            heap.taken.retain(|range| !self.overlay || !expiring[position].contains(range));
        }
    }

    fn role(&mut self, role: &Block, copies: u32, heap: &mut Heap) -> Range<u32> {
        let mut own = Heap::default();
        self.block(role, &mut own);
        let stride = own.end.next_multiple_of(ALIGNMENT);
        let interleaved = own.buffers.iter().all(|buffer| self.plan.views[buffer].rows() == 64);
        let range = heap.take(stride * if interleaved { copies.div_ceil(2) } else { copies });
        for buffer in own.buffers {
            let place = self.plan.buffers.get_mut(&buffer).expect("the buffer was placed");
            *place = place.start + range.start..place.end + range.start;
        }
        self.plan.copies.insert(role.args[0], Copies { stride, interleaved });
        range
    }
}
