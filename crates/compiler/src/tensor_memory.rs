//! What the passes have decided about Blackwell's tensor memory.

use std::ops::Range;

use rustc_hash::FxHashMap;
use warploom_ir::tensor::Tensor;
use warploom_ir::{Function, Inst, PipeId, Value};
use warploom_layout::TensorLayout;

use crate::Target;
use crate::unit::Tickets;

/// The columns that a multiprocessor has.
pub const COLUMNS: u32 = 512;

#[derive(Default)]
pub struct TensorPlan {
    /// The layout of each view. From `place_accumulators`, as are the next four.
    pub views: FxHashMap<Value, TensorLayout>,
    pub rings: Vec<Ring>,
    /// The columns of each `Alloc`; in a role, those of its first copy. Those of the whole ring for each `Slot`.
    pub buffers: FxHashMap<Value, Range<u32>>,
    /// Where each role's other copies have their buffers.
    pub copies: FxHashMap<Value, Copies>,
    /// What the block allocates: none, or a power of two from 32.
    pub columns: u32,

    /// Whether the two blocks of the cluster make each product together. From `pair_blocks`.
    pub paired: bool,

    /// The barriers that each role, or with `None` the whole block, awaits its products on. From `await_tensor_cores`.
    pub tickets: Vec<(Option<Value>, Tickets)>,
    /// The word of shared memory that receives the address of the allocation.
    pub address: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Copies {
    /// The distance from one copy's columns to the next's.
    pub stride: u32,
    /// Whether two copies have the same columns. Tiles of 64 rows fill half of a warp's lanes, either half.
    pub interleaved: bool,
}

/// A buffer for each slot of a pipe.
#[derive(Clone, Copy)]
pub struct Ring {
    pub pipe: PipeId,
    /// Whether the producer fills it. If not, it is the consumer's own, for as long as that holds the slot.
    pub pushed: bool,
    pub start: u32,
    pub stride: u32,
}

impl Ring {
    pub fn columns(&self, f: &Function) -> Range<u32> {
        self.start..self.start + self.stride * f.pipes[self.pipe.0].stages
    }
}

impl TensorPlan {
    /// The shared memory that keeps a multiprocessor from starting more blocks than it has columns for. Those would
    /// only wait, and two clusters could each wait for columns that the other holds.
    pub fn least_shared_bytes(&self, target: Target) -> u32 {
        // A block takes 1 KB more than it asks for, and the multiprocessor has that much more than a block may.
        COLUMNS.checked_div(self.columns).map_or(0, |blocks| (target.shared_bytes() + 1024) / (blocks + 1))
    }

    /// The rows of A and the columns of B that one instruction reads in this block, for a result in `to`.
    pub fn extents(&self, f: &Function, to: Value) -> [u32; 2] {
        let layout = &self.views[&to];
        [layout.rows(), layout.width(f.dtype(to).is_int()) >> u32::from(self.paired)]
    }

    /// The tile in registers that the instruction loads or stores, if it does, and the layout of its view.
    pub fn moved(&self, inst: &Inst) -> Option<(Value, &TensorLayout)> {
        match *Tensor::of(&inst.op)? {
            Tensor::Load { from, .. } => Some((inst.results[0], &self.views[&from])),
            Tensor::Store { to, value } => Some((value, &self.views[&to])),
            _ => None,
        }
    }
}
