//! The operations that lowering introduces: shared memory, asynchronous copies and products, and synchronization.

use crate::{AtomicOp, PipeId, Value};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Machine {
    /// The same tile in another layout, made without shared memory.
    Convert {
        x: Value,
    },
    /// The elements of `x` whose row-major index has its `index`-th combination of some digits, all of which number
    /// registers. Bit `i` of `digits` stands for the `i`-th digit.
    Piece {
        x: Value,
        digits: u32,
        index: u32,
    },
    /// The tile that has these pieces.
    Unite {
        pieces: Vec<Value>,
        digits: u32,
    },
    /// Like `Reduce`, but only within each warp. Its results keep one position along `axis` for each warp's share.
    WarpReduce {
        inputs: Vec<Value>,
        axis: usize,
    },

    /// A buffer in shared memory.
    Alloc,
    /// The part of a slot that holds one field. `slot` is an `int32`.
    Field {
        pipe: PipeId,
        field: usize,
        slot: Value,
    },
    /// Another view of the same memory, starting `offset` bytes on, or in tensor memory that many columns.
    View {
        of: Value,
        offset: u32,
    },
    SharedLoad {
        from: Value,
    },
    SharedStore {
        to: Value,
        value: Value,
    },
    /// Stores to a view, moved on by this block's rank times the view's size, in every block of the cluster.
    ShareWithCluster {
        to: Value,
        value: Value,
    },
    /// Sends the value to every block of the cluster through the kernel's `mailbox`-th mailbox, and gives all of theirs.
    Exchange {
        mailbox: usize,
        value: Value,
    },
    /// The element of `from` whose position along `axis` is `indices`.
    SharedGather {
        from: Value,
        indices: Value,
        axis: usize,
    },

    /// Starts copying what a `Load` would give into a slot, by `cp.async`. Its result only carries the layout.
    AsyncCopy {
        to: Value,
        ptr: Value,
        mask: Option<Value>,
    },
    /// Keeps the slot from filling until the thread's copies so far have landed.
    AttachCopies {
        pipe: PipeId,
        slot: Value,
    },

    /// Starts a TMA load through the kernel's `map`-th tensor map.
    TmaLoad {
        map: usize,
        offsets: Vec<Value>,
        to: Value,
        transfer: Transfer,
        multicast: bool,
    },
    /// Waits for the load that names `Transfer::Own(ticket)`, which fills `buffer`.
    AwaitLoad {
        ticket: usize,
        buffer: Value,
    },
    /// Starts a TMA store, as a group of its own.
    TmaStore {
        map: usize,
        offsets: Vec<Value>,
        from: Value,
        reduce: Option<AtomicOp>,
    },
    /// The issuing lane waits until all but the `newer` latest TMA stores have read their source, or have `landed`.
    AwaitStores {
        newer: u32,
        landed: bool,
    },

    /// Starts `acc + a @ b` on a warpgroup's tensor cores; without `acc`, it overwrites. `b`, and perhaps `a`, is in
    /// shared memory. The result is also the completion token: only another `Wgmma` may use it before `AwaitDots`.
    Wgmma {
        a: Value,
        b: Value,
        acc: Option<Value>,
    },
    /// Waits for all but the `newer` latest products. `reads` are the operands that they were still reading.
    AwaitDots {
        newer: u32,
        reads: Vec<Value>,
    },

    Tensor(crate::tensor::Tensor),

    /// Starts the life of a pipe that one role both pushes to and pops from. Its memory may have held other things.
    Borrow {
        pipe: PipeId,
    },
    /// Ends it, with the pipe empty.
    GiveBack {
        pipe: PipeId,
    },
    /// Waits for the pipe's next slot to be empty, and gives its index.
    Claim {
        pipe: PipeId,
        to: Option<Value>,
    },
    /// Announces that `bytes` will reach the slot by TMA.
    Expect {
        pipe: PipeId,
        slot: Value,
        bytes: u32,
    },
    /// Announces that the role has finished its ordinary writes to the slot.
    Publish {
        pipe: PipeId,
        slot: Value,
    },
    /// Announces that nothing more will be pushed.
    Close {
        pipe: PipeId,
    },
    /// Waits for the pipe's next slot to be full, and gives its index.
    Receive {
        pipe: PipeId,
    },
    /// Waits until the pipe's next slot is full or the pipe has ended, and gives whether it is full.
    Poll {
        pipe: PipeId,
    },
    /// Hands the slot back. With `optional`, a negative index stands for no slot.
    Release {
        pipe: PipeId,
        slot: Value,
        optional: bool,
    },

    /// Passes on every turn that comes to this copy, until all copies have ended.
    LeaveTurns,

    /// Waits for every thread of the cluster, and orders their memory accesses.
    ClusterBarrier,
    /// Waits for the other lanes of the warp, and orders their memory accesses.
    WarpBarrier,
    /// Does nothing, but the assembler moves no instruction across it.
    ScheduleFence,
    /// Asks L2 for the first of `every` so many elements, in row-major order. Both operands are index arithmetic.
    Prefetch {
        ptr: Value,
        mask: Option<Value>,
        every: u32,
    },
    /// Orders this thread's ordinary accesses with those of TMA and the tensor cores.
    ProxyFence {
        global: bool,
    },
}

/// What learns that a TMA load has arrived.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Transfer {
    /// The slot that it fills.
    Slot { pipe: PipeId, slot: Value },
    /// A barrier of its own, numbered within the role.
    Own(usize),
}

macro_rules! visit_operands {
    ($op:expr, $visit:ident, $nested:ident) => {
        match $op {
            Machine::Tensor(tensor) => tensor.$nested($visit),
            Machine::Alloc | Machine::AwaitStores { .. } | Machine::WarpBarrier | Machine::ProxyFence { .. } => {}
            Machine::Close { .. } | Machine::Receive { .. } | Machine::Poll { .. } | Machine::LeaveTurns => {}
            Machine::Convert { x } | Machine::Piece { x, .. } | Machine::View { of: x, .. } => $visit(x),
            Machine::SharedLoad { from: x } | Machine::AwaitLoad { buffer: x, .. } => $visit(x),
            Machine::Field { slot, .. } | Machine::Expect { slot, .. } => $visit(slot),
            Machine::AttachCopies { slot, .. } | Machine::Publish { slot, .. } | Machine::Release { slot, .. } => {
                $visit(slot)
            }
            Machine::Unite { pieces: values, .. }
            | Machine::WarpReduce { inputs: values, .. }
            | Machine::AwaitDots { reads: values, .. } => values.into_iter().for_each($visit),
            Machine::SharedStore { to: a, value: b } | Machine::SharedGather { from: a, indices: b, .. } => {
                [a, b].into_iter().for_each($visit)
            }
            Machine::TmaLoad { offsets, to, transfer: Transfer::Slot { slot, .. }, .. } => {
                [to, slot].into_iter().chain(offsets).for_each($visit)
            }
            Machine::TmaLoad { offsets, to: view, .. } | Machine::TmaStore { offsets, from: view, .. } => {
                [view].into_iter().chain(offsets).for_each($visit)
            }
            Machine::Borrow { .. } | Machine::GiveBack { .. } | Machine::ClusterBarrier | Machine::ScheduleFence => {}
            Machine::Exchange { value, .. } => $visit(value),
            Machine::ShareWithCluster { to, value } => [to, value].into_iter().for_each($visit),
            Machine::AsyncCopy { to, ptr, mask } => [to, ptr].into_iter().chain(mask).for_each($visit),
            Machine::Prefetch { ptr, mask, .. } => [ptr].into_iter().chain(mask).for_each($visit),
            Machine::Wgmma { a, b, acc } => [a, b].into_iter().chain(acc).for_each($visit),
            Machine::Claim { to, .. } => to.into_iter().for_each($visit),
        }
    };
}

impl Machine {
    pub(crate) fn each_operand(&self, mut visit: impl FnMut(&Value)) {
        visit_operands!(self, visit, each_operand)
    }

    pub(crate) fn each_operand_mut(&mut self, mut visit: impl FnMut(&mut Value)) {
        visit_operands!(self, visit, each_operand_mut)
    }
}
