//! What a compilation produces: PTX, and all that a launch must know about it.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use warploom_ir::{BinaryOp, DType, Padding};

/// A compiled kernel.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Kernel {
    /// The name of the entry point in `ptx`.
    pub entry: String,
    pub ptx: String,
    /// What each parameter of the entry point holds, in order.
    pub params: Vec<KernelParam>,
    /// The size of a block.
    pub threads: u32,
    /// If this says that the block is open, `threads` is only a size that every card can start.
    pub thread_code: crate::ThreadFacts,
    /// The dynamic shared memory of a block.
    pub shared_bytes: u32,
    /// The blocks in a cluster, along axis 0.
    pub cluster: u32,
    /// Whether blocks take over other programs. If so, a launch starts no more blocks along axis 0 than can be
    /// resident, in whole clusters, and [`KernelParam::Programs`] carries the size that the user asked for.
    pub persistent: bool,
    /// The registers that each thread must start with, when roles trade them. With fewer, the kernel would hang.
    pub registers: Option<u32>,
    /// For each of the function's parameters, whether the kernel may write through it.
    pub writes: Vec<bool>,
    /// And whether it loads through it, which only a profile asks.
    pub reads: Vec<bool>,
    pub roles: Vec<RoleInfo>,
    pub barriers: Vec<BarrierInfo>,
    /// The message of each `trap` that an assertion compiled to, by its file and line.
    pub assertions: Vec<Assertion>,
    /// The same for the traps that the compiler adds.
    pub traps: Vec<Assertion>,
    /// Pairs of the function's parameters whose memory must not overlap, because loads run ahead of stores.
    pub apart: Vec<(usize, usize)>,
    /// The kernel to launch instead if they do.
    pub overlapping: Option<Box<Kernel>>,
    /// For each plain loop of loads and dots, its line and a sentence on whether it loads ahead, and why.
    pub loops: Vec<(u32, String)>,
    /// What each part of shared memory is for, and its bytes.
    pub buffers: Vec<(Remark, u32)>,
    /// What became of every loop, and each change of layout.
    pub remarks: Vec<Remark>,
}

/// Words about a line of the source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Remark {
    pub path: String,
    pub line: u32,
    pub text: String,
}

/// Where a parameter of the entry point comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KernelParam {
    /// The low `bytes` bytes (4 or 8) of the function's `index`-th parameter.
    Argument { index: usize, bytes: usize },
    /// 128 bytes, aligned to 64, that the launch encodes.
    TensorMap(TensorMapPlan),
    /// The size of the user's grid along axis 0, as 4 bytes.
    Programs,
}

/// A tiled tensor map. Axes are in the user's order: the contiguous one is last.
///
/// Hardware refuses an extent of zero, so the launch encodes a map with one as a tensor of extents 1 over any valid
/// address. The kernel sees the true extents, and moves every access to such a map out of bounds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorMapPlan {
    /// The descriptor's name, for errors.
    pub name: String,
    pub dtype: DType,
    pub base: HostExpr,
    pub shape: Vec<HostExpr>,
    /// In elements, for every axis but the last.
    pub strides: Vec<HostExpr>,
    /// The extents of what one instruction copies.
    pub box_shape: Vec<u32>,
    /// 0 for none, or 32, 64 or 128.
    pub swizzle_bytes: u32,
    pub padding: Padding,
}

/// An integer or an address that a launch can compute from its arguments.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostExpr {
    Const(u64),
    /// The function's parameter with this index.
    Argument(usize),
    Binary {
        op: BinaryOp,
        dtype: DType,
        operands: Box<[HostExpr; 2]>,
    },
    Cast {
        from: DType,
        to: DType,
        x: Box<HostExpr>,
    },
}

impl HostExpr {
    /// The bits of the value, zero-extended, given those of the function's parameters; `None` after a division by
    /// zero.
    pub fn evaluate(&self, arguments: &[u64]) -> Option<u64> {
        match self {
            Self::Const(bits) => Some(*bits),
            Self::Argument(index) => arguments.get(*index).copied(),
            Self::Binary { op, dtype, operands } => {
                crate::fold::binary(*op, *dtype, operands[0].evaluate(arguments)?, operands[1].evaluate(arguments)?)
            }
            Self::Cast { from, to, x } => Some(crate::fold::cast(*from, *to, x.evaluate(arguments)?)),
        }
    }
}

/// The warps of one copy of a role. Roles in different branches of an `if` share warps; their lines tell them apart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RoleInfo {
    pub name: String,
    /// The copy's index, if the role has several.
    pub copy: Option<u32>,
    pub warps: Range<u32>,
    /// The lines of the PTX's source files, as (path, line), that the role's code comes from.
    pub lines: Vec<(String, u32)>,
}

/// What waiting on some mbarriers means.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BarrierInfo {
    /// Their bytes, from the start of dynamic shared memory.
    pub offsets: Range<u32>,
    pub purpose: BarrierPurpose,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BarrierPurpose {
    /// Waiting for an item of the named pipe.
    Pop(String),
    /// Waiting for a free slot of the named pipe.
    Push(String),
    /// Waiting for a descriptor load outside any pipe.
    Load,
    /// Waiting for this copy's turn.
    Turn,
    /// Waiting for the role's own dots.
    Dots,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assertion {
    pub path: String,
    pub line: u32,
    pub message: String,
}
