//! Bulk copies by the Tensor Memory Accelerator.

use super::{Use, Visitor};
use crate::{Address, AtomicOp, CtaGroup, Operand, Reg, Space};

/// `map` is the generic address of a tensor map, and `coords` are its one to five 32-bit coordinates, innermost first.
/// `policy` is the 64-bit operand of `.L2::cache_hint`.
#[derive(Clone, Debug, PartialEq)]
pub enum Tma {
    /// Copies a box to shared memory and completes its bytes on `mbar`. `multicast` is a 16-bit mask of the
    /// cluster's blocks, each of which gets the data and the completion at the same offsets. With a `group` of two,
    /// `mbar` may be in the destination's peer, and each completion goes to the block of its pair that has that parity.
    Load {
        group: CtaGroup,
        dst: Address,
        map: Operand,
        coords: Vec<Operand>,
        mbar: Address,
        multicast: Option<Operand>,
        policy: Option<Operand>,
    },
    /// Copies a box from shared memory, or combines it with the tensor by `reduce`, as part of a bulk group.
    Store {
        reduce: Option<AtomicOp>,
        map: Operand,
        coords: Vec<Operand>,
        src: Address,
        policy: Option<Operand>,
    },
    /// Copies contiguous bytes from `Global` or `Shared` memory to shared memory, and completes them on `mbar`.
    LoadBytes {
        from: Space,
        dst: Address,
        src: Address,
        bytes: Operand,
        mbar: Address,
    },
    /// Copies contiguous bytes from shared to global memory, as part of a bulk group.
    StoreBytes {
        dst: Address,
        src: Address,
        bytes: Operand,
    },
    Commit,
    /// Waits until at most `pending` of the thread's latest groups are unfinished or, with `read`, still reading.
    Wait {
        pending: u32,
        read: bool,
    },
    PrefetchMap {
        map: Operand,
    },
}

impl Tma {
    pub(super) fn visit(&self, v: &mut Visitor<impl FnMut(Reg, Use)>) {
        match self {
            Tma::Load { dst, map, coords, mbar, multicast, policy, .. } => {
                v.read(dst).read(map).read(coords).read(mbar).read(multicast).read(policy)
            }
            Tma::Store { map, coords, src, policy, .. } => v.read(map).read(coords).read(src).read(policy),
            Tma::LoadBytes { dst, src, bytes, mbar, .. } => v.read(dst).read(src).read(bytes).read(mbar),
            Tma::StoreBytes { dst, src, bytes } => v.read(dst).read(src).read(bytes),
            Tma::PrefetchMap { map } => v.read(map),
            Tma::Commit | Tma::Wait { .. } => v,
        };
    }
}
