//! Synchronization: named barriers, cluster barriers, fences and mbarriers.

use super::{Use, Visitor};
use crate::keyword::keywords;
use crate::{Address, Operand, Pred, Reg, Scope, Sem, Space};

/// `threads` is the number that take part, a multiple of 32; `None` means the whole block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Barrier {
    Sync {
        id: Operand,
        threads: Option<Operand>,
    },
    Arrive {
        id: Operand,
        threads: Operand,
    },
    /// A `Sync` that also combines one predicate from every thread.
    Reduce {
        op: BarrierOp,
        d: Reg,
        id: Operand,
        threads: Option<Operand>,
        p: Pred,
    },
    WarpSync {
        mask: Operand,
    },
    /// Releases unless `relaxed`. `aligned` promises that the whole warp executes it together.
    ClusterArrive {
        relaxed: bool,
        aligned: bool,
    },
    ClusterWait {
        aligned: bool,
    },
    Fence {
        sem: Sem,
        scope: Scope,
    },
    /// Orders ordinary accesses with those of TMA and `wgmma`, in `Shared`, `SharedCluster`, `Global` or (`Generic`)
    /// all memory.
    FenceProxyAsync {
        space: Space,
    },
    /// `fence.mbarrier_init.release.cluster`.
    FenceMbarrierInit,
}

keywords! {
    pub enum BarrierOp { Popc = "popc", And = "and", Or = "or" }
}

/// An operation on the 8-byte mbarrier at `addr`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mbarrier {
    pub op: MbarrierOp,
    /// `Shared`, `Generic`, or `SharedCluster` for an arrival or expectation in another block.
    pub space: Space,
    /// Left out, arrivals release and waits acquire, at the scope of the block.
    pub order: Option<(Sem, Scope)>,
    pub addr: Address,
}

/// `state` is the 64-bit token of the phase arrived on; `None` discards it, as a remote arrival must.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MbarrierOp {
    Init {
        count: Operand,
    },
    Inval,
    Arrive {
        state: Option<Reg>,
        count: Option<Operand>,
    },
    ArriveExpectTx {
        state: Option<Reg>,
        bytes: Operand,
    },
    ExpectTx {
        bytes: Operand,
    },
    /// Sets `d` if the phase of this parity has completed. `suspend_ns` hints how long the hardware may sleep.
    TryWaitParity {
        d: Reg,
        parity: Operand,
        suspend_ns: Option<Operand>,
    },
    TestWaitParity {
        d: Reg,
        parity: Operand,
    },
    TryWait {
        d: Reg,
        state: Operand,
        suspend_ns: Option<Operand>,
    },
    TestWait {
        d: Reg,
        state: Operand,
    },
}

impl Barrier {
    pub(super) fn visit(&self, v: &mut Visitor<impl FnMut(Reg, Use)>) {
        match self {
            Barrier::Sync { id, threads } => v.read(id).read(threads),
            Barrier::Arrive { id, threads } => v.read(id).read(threads),
            Barrier::Reduce { d, id, threads, p, .. } => v.read(id).read(threads).read(p).write(d),
            Barrier::WarpSync { mask } => v.read(mask),
            Barrier::ClusterArrive { .. }
            | Barrier::ClusterWait { .. }
            | Barrier::Fence { .. }
            | Barrier::FenceProxyAsync { .. }
            | Barrier::FenceMbarrierInit => v,
        };
    }
}

impl Mbarrier {
    /// An operation on a barrier in this block's shared memory, with the default ordering.
    pub fn shared(addr: impl Into<Address>, op: MbarrierOp) -> Mbarrier {
        Mbarrier { op, space: Space::Shared, order: None, addr: addr.into() }
    }

    pub(super) fn visit(&self, v: &mut Visitor<impl FnMut(Reg, Use)>) {
        v.read(&self.addr);
        match &self.op {
            MbarrierOp::Init { count } => v.read(count),
            MbarrierOp::Inval => v,
            MbarrierOp::Arrive { state, count } => v.read(count).write(state),
            MbarrierOp::ArriveExpectTx { state, bytes } => v.read(bytes).write(state),
            MbarrierOp::ExpectTx { bytes } => v.read(bytes),
            MbarrierOp::TryWaitParity { d, parity: phase, suspend_ns }
            | MbarrierOp::TryWait { d, state: phase, suspend_ns } => v.read(phase).read(suspend_ns).write(d),
            MbarrierOp::TestWaitParity { d, parity: phase } | MbarrierOp::TestWait { d, state: phase } => {
                v.read(phase).write(d)
            }
        };
    }
}
