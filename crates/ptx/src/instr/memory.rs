//! Loads, stores, atomics and the per-thread asynchronous copies.

use super::{Use, Visitor};
use crate::keyword::keywords;
use crate::{Address, Operand, Reg, Scope, Sem, Space, Ty};

/// In each instruction `ty` is the type of one element, and the number of values gives `.v2`, `.v4` or `.v8`.
#[derive(Clone, Debug, PartialEq)]
pub enum Memory {
    Load {
        access: Access,
        ty: Ty,
        d: Vec<Reg>,
        addr: Address,
    },
    Store {
        access: Access,
        ty: Ty,
        addr: Address,
        values: Vec<Operand>,
    },
    /// `atom`, which puts the old values in `d`, or `red` if `d` is empty. `compare` belongs to `Cas`.
    Atomic {
        op: AtomicOp,
        access: Access,
        ty: Ty,
        d: Vec<Reg>,
        addr: Address,
        compare: Option<Operand>,
        values: Vec<Operand>,
    },
    /// `st.async`: a store to another block's shared memory that completes its bytes on an mbarrier there.
    StoreAsync {
        ty: Ty,
        addr: Address,
        values: Vec<Operand>,
        mbar: Address,
    },
    /// Copies 4, 8 or 16 `bytes` from global to shared memory, with zeros for those past `src_bytes`.
    /// `cache` is `Ca`, or `Cg` for 16 bytes.
    CpAsync {
        cache: CacheOp,
        dst: Address,
        src: Address,
        bytes: u32,
        src_bytes: Option<Operand>,
        policy: Option<Operand>,
    },
    CpAsyncCommit,
    /// Waits until at most `pending` of the thread's latest groups are unfinished.
    CpAsyncWait {
        pending: u32,
    },
    CpAsyncWaitAll,
    /// Arrives once the thread's earlier copies finish. Without `noinc` it first adds one to the expected count.
    CpAsyncArrive {
        noinc: bool,
        mbar: Address,
    },
    /// `prefetch.global.L2`: fetches a line into the cache, and waits for nothing.
    Prefetch {
        addr: Address,
    },
    /// `createpolicy.fractional`: an L2 policy for all of an access.
    CreatePolicy {
        priority: L2Eviction,
        d: Reg,
    },
}

/// The suffixes of a load, store or atomic.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Access {
    pub space: Space,
    pub sem: Option<Sem>,
    pub scope: Option<Scope>,
    /// A global load of data that the kernel never writes.
    pub nc: bool,
    pub cache: Option<CacheOp>,
    pub eviction: Option<Eviction>,
    pub prefetch: Option<PrefetchSize>,
    /// The 64-bit operand of `.L2::cache_hint`.
    pub policy: Option<Operand>,
}

impl Access {
    pub fn ordered(space: Space, sem: Sem, scope: Scope) -> Access {
        Access { space, sem: Some(sem), scope: Some(scope), ..Access::default() }
    }
}

impl From<Space> for Access {
    fn from(space: Space) -> Access {
        Access { space, ..Access::default() }
    }
}

keywords! {
    pub enum CacheOp { Ca = "ca", Cg = "cg", Cs = "cs", Lu = "lu", Cv = "cv", Wb = "wb", Wt = "wt" }
}

keywords! {
    pub enum Eviction {
        Normal = "L1::evict_normal", Unchanged = "L1::evict_unchanged",
        First = "L1::evict_first", Last = "L1::evict_last", NoAllocate = "L1::no_allocate",
    }
}

keywords! {
    pub enum L2Eviction {
        Normal = "L2::evict_normal", Unchanged = "L2::evict_unchanged",
        First = "L2::evict_first", Last = "L2::evict_last",
    }
}

keywords! {
    pub enum PrefetchSize { Bytes64 = "L2::64B", Bytes128 = "L2::128B", Bytes256 = "L2::256B" }
}

keywords! {
    /// The operation of an atomic, a bulk reduction or a `redux`. The printer adds `.noftz` for 16-bit floats.
    pub enum AtomicOp {
        Add = "add", Min = "min", Max = "max", Inc = "inc", Dec = "dec",
        And = "and", Or = "or", Xor = "xor", Exch = "exch", Cas = "cas",
    }
}

impl Memory {
    pub(super) fn has_side_effects(&self) -> bool {
        match self {
            Memory::Load { access, .. } => !matches!(access.sem, None | Some(Sem::Weak)),
            Memory::CreatePolicy { .. } => false,
            _ => true,
        }
    }

    pub(super) fn visit(&self, v: &mut Visitor<impl FnMut(Reg, Use)>) {
        match self {
            Memory::Load { access, d, addr, .. } => v.read(addr).read(&access.policy).write(d),
            Memory::Store { access, addr, values, .. } => v.read(addr).read(values).read(&access.policy),
            Memory::Atomic { access, d, addr, compare, values, .. } => {
                v.read(addr).read(compare).read(values).read(&access.policy).write(d)
            }
            Memory::StoreAsync { addr, values, mbar, .. } => v.read(addr).read(values).read(mbar),
            Memory::CpAsync { dst, src, src_bytes, policy, .. } => v.read(dst).read(src).read(src_bytes).read(policy),
            Memory::CpAsyncArrive { mbar, .. } => v.read(mbar),
            Memory::Prefetch { addr } => v.read(addr),
            Memory::CreatePolicy { d, .. } => v.write(d),
            Memory::CpAsyncCommit | Memory::CpAsyncWait { .. } | Memory::CpAsyncWaitAll => v,
        };
    }
}
