//! Cluster launch control, by which a running cluster takes over the work of one that has not started.

use super::{Use, Visitor};
use crate::keyword::keywords;
use crate::{Address, Operand, Reg};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LaunchControl {
    /// Writes a response of 16 bytes to `dst` and completes them on `mbar`, both in this block's shared memory or,
    /// with `multicast`, at those offsets in every block of the cluster.
    TryCancel { dst: Address, mbar: Address, multicast: bool },
    /// `response` is the two 64-bit halves that were loaded from there, the low one first.
    QueryCancel { query: CancelQuery, d: Reg, response: [Operand; 2] },
}

keywords! {
    /// `IsCanceled` gives a predicate. The others, defined only if that holds, give the `%ctaid` of the cancelled
    /// cluster's first block.
    pub enum CancelQuery {
        IsCanceled = "is_canceled",
        FirstCtaidX = "get_first_ctaid::x", FirstCtaidY = "get_first_ctaid::y", FirstCtaidZ = "get_first_ctaid::z",
    }
}

impl LaunchControl {
    pub(super) fn visit(&self, v: &mut Visitor<impl FnMut(Reg, Use)>) {
        match self {
            LaunchControl::TryCancel { dst, mbar, .. } => v.read(dst).read(mbar),
            LaunchControl::QueryCancel { d, response: [low, high], .. } => v.read(low).read(high).write(d),
        };
    }
}
