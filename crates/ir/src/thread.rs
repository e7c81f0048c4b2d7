//! The operations of thread-level code, each of which happens once in every thread that reaches it.
//!
//! Thread-level code is the whole of a function whose `thread_level` is set, or the block of a [`Thread::Region`].
//! There every value is a scalar that may differ from one thread to the next, branches and loops may diverge, and
//! the compiler orders no memory access.

use crate::{AtomicOp, DType, Function, Inst, Op, Scope, Value};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Thread {
    /// Runs one block in each thread of the role or the program. Its inputs and results are tiles with one element
    /// for each thread, which the block takes and yields as scalars.
    Region {
        inputs: Vec<Value>,
    },
    /// The thread's position along an axis of its block, or of its copy of a role.
    Index(u8),
    /// The number of those positions.
    Extent(u8),
    Lane,

    /// The address of a new array in `Shared` or `Local` memory, aligned to 16 bytes. The compiler fills in `offset`.
    Array {
        space: Space,
        bytes: u32,
        offset: u32,
    },
    /// The `Cluster` address that a `Shared` one has in the block of that rank.
    Remote {
        address: Value,
        rank: Value,
    },
    /// One result for each consecutive element; together they are aligned to their size. `ordered` acquires.
    Load {
        space: Space,
        address: Value,
        ordered: bool,
    },
    /// `ordered` releases.
    Store {
        space: Space,
        address: Value,
        values: Vec<Value>,
        ordered: bool,
    },
    /// Relaxed. The result is the old value.
    Atomic {
        op: AtomicOp,
        space: Space,
        address: Value,
        value: Value,
        compare: Option<Value>,
    },
    Fence(Scope),

    /// In these, `mask` has a bit for each lane that takes part.
    Shuffle {
        mode: Shuffle,
        x: Value,
        lane: Value,
        mask: Value,
    },
    Vote {
        mode: Vote,
        cond: Value,
        mask: Value,
    },
    SyncWarp {
        mask: Value,
    },
    ActiveMask,
    /// Waits for the other threads of the block, or of the copy of a role.
    SyncThreads,
    SyncCluster,

    /// C's `printf`. The arguments have 32 or 64 bits, and floats have 64.
    Print {
        format: String,
        args: Vec<Value>,
    },
    /// The one operation here that is for tile-level code: it prints `position` and `value` once for each element.
    PrintTile {
        format: String,
        position: Vec<Value>,
        value: Value,
    },
}

/// Where an array is. A global address is a pointer, and any other is a `uint32` that counts bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Global,
    Shared,
    /// The shared memory of any block of the cluster.
    Cluster,
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shuffle {
    Index,
    Up,
    Down,
    Xor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Vote {
    All,
    Any,
    Ballot,
}

macro_rules! visit_operands {
    ($op:expr, $visit:ident) => {
        match $op {
            Thread::Index(_) | Thread::Extent(_) | Thread::Lane | Thread::Array { .. } | Thread::Fence(_) => {}
            Thread::ActiveMask | Thread::SyncThreads | Thread::SyncCluster => {}
            Thread::Load { address: x, .. } | Thread::SyncWarp { mask: x } => $visit(x),
            Thread::Remote { address: a, rank: b } | Thread::Vote { cond: a, mask: b, .. } => {
                [a, b].into_iter().for_each($visit)
            }
            Thread::Shuffle { x, lane, mask, .. } => [x, lane, mask].into_iter().for_each($visit),
            Thread::Region { inputs: values } | Thread::Print { args: values, .. } => {
                values.into_iter().for_each($visit)
            }
            Thread::Store { address: x, values, .. } | Thread::PrintTile { value: x, position: values, .. } => {
                [x].into_iter().chain(values).for_each($visit)
            }
            Thread::Atomic { address, value, compare, .. } => {
                [address, value].into_iter().chain(compare).for_each($visit)
            }
        }
    };
}

impl Thread {
    pub(crate) fn each_operand(&self, mut visit: impl FnMut(&Value)) {
        visit_operands!(self, visit)
    }

    pub(crate) fn each_operand_mut(&mut self, mut visit: impl FnMut(&mut Value)) {
        visit_operands!(self, visit)
    }

    pub(crate) fn is_pure(&self) -> bool {
        matches!(self, Self::Index(_) | Self::Extent(_) | Self::Lane | Self::Remote { .. })
    }

    /// Whether it matters even if its results are unused, leaving aside what is nested in it.
    pub fn has_effect(&self) -> bool {
        match self {
            Self::Load { ordered, .. } => *ordered,
            Self::Region { .. } | Self::Array { .. } | Self::ActiveMask => false,
            other => !other.is_pure(),
        }
    }

    /// The pointer through which it writes global memory, if it does.
    pub fn written(&self) -> Option<Value> {
        match *self {
            Self::Store { space: Space::Global, address, .. } | Self::Atomic { space: Space::Global, address, .. } => {
                Some(address)
            }
            _ => None,
        }
    }

    /// Whether the instruction's operands, results and blocks are as described.
    pub(crate) fn is_valid(&self, f: &Function, inst: &Inst) -> bool {
        let results = &inst.results[..];
        let is = |value: &Value, dtype: DType| *f.ty(*value) == dtype.into();
        let scalars = |values: &[Value]| values.iter().all(|&value| f.tile(value).is_scalar());
        let accesses = |space: Space, address: &Value, data: &[Value]| {
            let Some(dtype) = data.first().map(|&first| f.dtype(first)) else { return false };
            let addressed = match space {
                Space::Global => f.elem(*address).pointee().is_some(),
                _ => is(address, DType::U32),
            };
            addressed && data.len().is_power_of_two() && data.iter().all(|value| is(value, dtype))
        };
        match (self, results) {
            (Self::Region { inputs }, _) => {
                let spread = |tiles: &[Value], own: &[Value]| {
                    let alike =
                        |(&tile, &own): (&Value, &Value)| f.shape(tile).len() == 1 && f.elem(tile) == f.elem(own);
                    tiles.len() == own.len() && scalars(own) && tiles.iter().zip(own).all(alike)
                };
                matches!(&inst.blocks[..], [block] if spread(inputs, &block.args) && spread(results, &block.yields))
            }
            (Self::PrintTile { .. }, _) => results.is_empty(),
            _ if !scalars(results) || !scalars(&inst.op.operands()) => false,
            (Self::Index(axis) | Self::Extent(axis), [result]) => *axis < 3 && is(result, DType::I32),
            (Self::Lane, [result]) => is(result, DType::I32),
            (Self::Array { .. } | Self::Remote { .. } | Self::ActiveMask, [result]) => is(result, DType::U32),
            (Self::Load { space, address, .. }, _) => accesses(*space, address, results),
            (Self::Store { space, address, values, .. }, []) => accesses(*space, address, values),
            (Self::Atomic { space, address, value, .. }, [result]) => accesses(*space, address, &[*value, *result]),
            (Self::Shuffle { x, lane, .. }, [result]) => f.ty(*x) == f.ty(*result) && is(lane, DType::I32),
            (Self::Vote { cond, .. }, [_]) => is(cond, DType::Bool),
            (Self::Print { args, .. }, []) => args.iter().all(|&arg| f.dtype(arg).bits() >= 32),
            (Self::Fence(_) | Self::SyncWarp { .. } | Self::SyncThreads | Self::SyncCluster, []) => true,
            _ => false,
        }
    }
}

impl From<Thread> for Op {
    fn from(thread: Thread) -> Self {
        Self::Thread(thread)
    }
}
