//! The operations that the front end builds.
//!
//! Nothing is implicit: the operands of an element-wise operation or a memory access all have one shape, and no
//! operation converts a type unless that is its job. The result's type says what a cast or a reshape makes.

use crate::{Machine, PipeId, Value};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A tile of any shape whose every element has these bits, zero-extended.
    Const(u64),
    /// `start`, `start + 1`, ...: `int32`, of rank 1.
    Arange {
        start: i32,
    },
    Special(Special),

    Unary {
        op: UnaryOp,
        x: Value,
    },
    /// Both operands have the result's type. Arithmetic on fp8 does not exist: cast first.
    Binary {
        op: BinaryOp,
        a: Value,
        b: Value,
    },
    /// Of numbers or pointers. With a NaN, only `Ne` holds.
    Compare {
        op: CompareOp,
        a: Value,
        b: Value,
    },
    Select {
        cond: Value,
        a: Value,
        b: Value,
    },
    /// `a * b + c` on floats, rounded once.
    Fma {
        a: Value,
        b: Value,
        c: Value,
    },
    /// Between any two number types. To a bool it tests for non-zero; from a float to an integer it truncates; to
    /// fp8 it saturates. `rounding` applies between floats.
    Cast {
        x: Value,
        rounding: Rounding,
    },
    /// Between elements of one width, pointers included.
    Bitcast {
        x: Value,
    },
    /// Advances by `offset` elements. The offset is any integer, extended by its signedness.
    AddPtr {
        ptr: Value,
        offset: Value,
    },
    /// The value `x`, with a promise from the user about each axis (about the value, for a scalar).
    Hint {
        x: Value,
        hint: Hint,
        amounts: Vec<u32>,
    },
    /// The user's PTX, applied to `pack` elements of each argument at a time. It may have several results.
    InlineAsm {
        text: String,
        constraints: String,
        args: Vec<Value>,
        pack: u32,
        pure: bool,
    },

    /// From a scalar, or from a tile of the same rank whose differing axes have extent 1.
    Broadcast {
        x: Value,
    },
    /// Keeps row-major order. It also goes between a scalar and a tile of one element.
    Reshape {
        x: Value,
    },
    /// Axis `i` of the result is axis `order[i]` of `x`.
    Permute {
        x: Value,
        order: Vec<usize>,
    },
    /// Stacks two tiles along a new last axis.
    Join {
        a: Value,
        b: Value,
    },
    /// The `index`-th of the equal parts of `x` along `axis`. The result's shape says how many there are.
    Part {
        x: Value,
        axis: usize,
        index: u32,
    },
    /// The element of `x` whose position along `axis` is `indices`, as in `torch.gather`.
    Gather {
        x: Value,
        indices: Value,
        axis: usize,
    },
    /// Folds `axis` away, with one result for each input. Its block takes a scalar of each input, then another of
    /// each, and yields their combination by element-wise operations and branches.
    Reduce {
        inputs: Vec<Value>,
        axis: usize,
    },
    /// An inclusive scan, with a block like that of `Reduce` whose first arguments come earlier in the scan.
    Scan {
        inputs: Vec<Value>,
        axis: usize,
        reverse: bool,
    },
    /// `acc + a @ b`, over the last two axes; any leading axes are a batch.
    Dot {
        a: Value,
        b: Value,
        acc: Value,
        precision: Precision,
    },

    /// The value `x`, an operand of a dot, and what it was decoded from. `codes` are fp8, or two e2m1 values along K to
    /// a `uint8`. `scales` are e4m3, or bare exponents as `uint8`, with a row for each row of A or column of B.
    Decoded {
        x: Value,
        codes: Value,
        scales: Value,
    },

    /// Elements that the mask excludes touch no memory and are `other`, or zero. Bools go through `int8` pointers.
    Load {
        ptr: Value,
        mask: Option<Value>,
        other: Option<Value>,
        hints: MemoryHints,
    },
    Store {
        ptr: Value,
        value: Value,
        mask: Option<Value>,
        hints: MemoryHints,
    },
    /// Once for each element; the result is the old value. Only `Cas` has `compare`.
    Atomic {
        op: AtomicOp,
        ptr: Value,
        value: Value,
        compare: Option<Value>,
        mask: Option<Value>,
        ordering: Ordering,
        scope: Scope,
    },
    /// `shape` is `int32` and `strides` is `int64`, in elements, one for each axis. The last stride is taken to be 1.
    MakeDesc {
        base: Value,
        shape: Vec<Value>,
        strides: Vec<Value>,
        padding: Padding,
    },
    /// `offsets` are `int32` scalars. With `multicast`, every block of the cluster loads this same tile.
    DescLoad {
        desc: Value,
        offsets: Vec<Value>,
        multicast: bool,
    },
    /// With `reduce`, combines the tile atomically with what is in memory.
    DescStore {
        desc: Value,
        offsets: Vec<Value>,
        value: Value,
        reduce: Option<AtomicOp>,
    },
    /// Waits for the role's, or the program's, other threads, and orders their memory accesses.
    Barrier,
    /// Stops the kernel unless every element of `cond` holds.
    Assert {
        cond: Value,
        message: String,
    },
    /// Waits for the kernels that this launch depends on.
    WaitForPrerequisites,
    /// Lets kernels that depend on this one start.
    LaunchDependents,

    /// Two blocks, which yield the results. `cond` is a scalar bool.
    If {
        cond: Value,
    },
    /// One block, which takes the kind's items and then the carried values, and yields the next carried values. The
    /// results are the last ones. Only tiles and scalars are carried or yielded, here and by `If`.
    Loop {
        kind: LoopKind,
        inits: Vec<Value>,
    },

    /// One block for each role, which takes the copy's index as an `int32`. They run at the same time.
    Roles(Vec<Role>),
    /// `to` is the one copy, an `int32` scalar, that sees the item.
    Push {
        pipe: PipeId,
        values: Vec<Value>,
        to: Option<Value>,
    },
    /// One result for each of the pipe's fields.
    Pop {
        pipe: PipeId,
    },
    /// Waits until it is this copy's turn.
    TakeTurn,
    /// Passes the turn to the next copy.
    PassTurn,
    /// `x` from each block of the cluster, along a new first axis.
    AllGather {
        x: Value,
    },
    /// Adds to 32-bit flags with release, once the role's earlier global accesses have completed.
    Signal {
        ptr: Value,
        add: Value,
        mask: Option<Value>,
        scope: Scope,
    },
    /// Blocks until each 32-bit flag is at least `at_least`, with acquire.
    Wait {
        ptr: Value,
        at_least: Value,
        mask: Option<Value>,
        scope: Scope,
    },

    Thread(crate::thread::Thread),
    Machine(Machine),
}

/// What a loop runs over.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LoopKind {
    /// Python's `range`, over scalars of one integer type. The item is the index.
    Range { start: Value, end: Value, step: Value, schedule: Schedule },
    /// Runs while the first carried value, a scalar bool, holds. There is no item.
    While,
    /// Pops until the pushing role has ended and the pipe is empty. The items are the pipe's fields.
    Pipe(PipeId),
    /// The item is this block's program id on axis 0, then each that it takes over.
    Programs,
}

/// The user's wishes for how a loop loads ahead. They never change what it computes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Schedule {
    pub stages: Option<u32>,
    /// Whether its loads get a role of their own.
    pub specialize: Option<bool>,
}

/// One of the jobs that a block's warps divide between them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Role {
    pub name: String,
    /// For each copy.
    pub warps: u32,
    pub copies: u32,
    pub span: crate::Span,
}

/// A scalar that the hardware knows. All but the clock are `int32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Special {
    ProgramId(u8),
    NumPrograms(u8),
    /// Nanoseconds, as an `int64`.
    GlobalTimer,
    Multiprocessor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    /// Of integers and bools.
    Not,
    /// Flips a float's sign, a zero's too; wraps for integers.
    Neg,
    Abs,
    // Of fp32 and fp64.
    Floor,
    Ceil,
    Trunc,
    /// To the nearest integer, ties to even.
    Rint,
    /// Correctly rounded.
    Sqrt,
    // The hardware's approximations, of fp32. `Exp2Flush`, the roots and `RcpApprox` flush subnormals to zero.
    SqrtApprox,
    RsqrtApprox,
    RcpApprox,
    Exp2,
    Exp2Flush,
    Log2Approx,
    SinApprox,
    CosApprox,
    TanhApprox,
    // Of 32- and 64-bit integers. The result has the operand's type.
    Popcount,
    LeadingZeros,
    ReverseBits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum BinaryOp {
    /// Integers wrap. The compiler may fuse a float `Mul` into an `Add` or a `Sub`.
    Add,
    Sub,
    Mul,
    /// Float operations that are never fused.
    AddExact,
    MulExact,
    /// Integers truncate; fp32 is within two units in the last place; fp64 is correctly rounded.
    Div,
    /// Correctly rounded, of fp32 and fp64.
    DivExact,
    /// Of integers, with the sign of the dividend.
    Rem,
    /// The high half of the product of 32- or 64-bit integers.
    MulHigh,
    /// These drop a NaN in favour of the other operand.
    Min,
    Max,
    /// These return a NaN if either operand is one.
    MinNan,
    MaxNan,
    And,
    Or,
    Xor,
    Shl,
    /// Arithmetic or logical, by the type's signedness.
    Shr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CompareOp {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Rounding {
    #[default]
    NearestEven,
    TowardZero,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hint {
    MultipleOf,
    MaxContiguous,
    MaxConstancy,
}

/// How a dot treats fp32 operands. Other types ignore it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    Tf32,
    Ieee,
}

/// `Min` and `Max` are of integers, by the type's signedness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomicOp {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Exchange,
    Cas,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ordering {
    Relaxed,
    Acquire,
    Release,
    AcqRel,
}

/// The threads that an ordering holds among.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Block,
    Gpu,
    System,
}

/// What a descriptor load gives outside the tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Padding {
    #[default]
    Zero,
    Nan,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MemoryHints {
    pub cache: Option<CacheHint>,
    pub eviction: Option<Eviction>,
    pub volatile: bool,
}

/// PTX's cache operators. Loads take `Ca`, `Cg`, `Cs` and `Cv`; stores take `Wb`, `Cg`, `Cs` and `Wt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CacheHint {
    Ca,
    Cg,
    Cs,
    Cv,
    Wb,
    Wt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Eviction {
    First,
    Last,
}

/// One list of operands serves both visitors: `$op` and each value handed to `$visit` are `&` or `&mut` alike.
macro_rules! visit_operands {
    ($op:expr, $visit:expr, $machine:ident) => {{
        let mut visit = $visit;
        match $op {
            Op::Const(_) | Op::Arange { .. } | Op::Special(_) | Op::Barrier | Op::Roles(_) | Op::Pop { .. } => {}
            Op::WaitForPrerequisites | Op::LaunchDependents | Op::TakeTurn | Op::PassTurn => {}
            Op::Unary { x, .. } | Op::Cast { x, .. } | Op::Bitcast { x } | Op::Hint { x, .. } => visit(x),
            Op::Broadcast { x } | Op::Reshape { x } | Op::Permute { x, .. } | Op::Part { x, .. } => visit(x),
            Op::AllGather { x } | Op::Assert { cond: x, .. } | Op::If { cond: x } => visit(x),
            Op::Binary { a, b, .. } | Op::Compare { a, b, .. } | Op::Join { a, b } => {
                [a, b].into_iter().for_each(visit)
            }
            Op::AddPtr { ptr: a, offset: b } | Op::Gather { x: a, indices: b, .. } => {
                [a, b].into_iter().for_each(visit)
            }
            Op::Select { cond: a, a: b, b: c } | Op::Fma { a, b, c } | Op::Dot { a, b, acc: c, .. } => {
                [a, b, c].into_iter().for_each(visit)
            }
            Op::Decoded { x, codes, scales } => [x, codes, scales].into_iter().for_each(visit),
            Op::InlineAsm { args: inputs, .. } | Op::Reduce { inputs, .. } | Op::Scan { inputs, .. } => {
                inputs.into_iter().for_each(visit)
            }
            Op::Load { ptr, mask, other, .. } => [ptr].into_iter().chain(mask).chain(other).for_each(visit),
            Op::Store { ptr, value, mask, .. }
            | Op::Signal { ptr, add: value, mask, .. }
            | Op::Wait { ptr, at_least: value, mask, .. } => [ptr, value].into_iter().chain(mask).for_each(visit),
            Op::Atomic { ptr, value, compare, mask, .. } => {
                [ptr, value].into_iter().chain(compare).chain(mask).for_each(visit)
            }
            Op::MakeDesc { base, shape, strides, .. } => [base].into_iter().chain(shape).chain(strides).for_each(visit),
            Op::DescLoad { desc, offsets, .. } => [desc].into_iter().chain(offsets).for_each(visit),
            Op::DescStore { desc, offsets, value, .. } => [desc, value].into_iter().chain(offsets).for_each(visit),
            Op::Loop { kind: LoopKind::Range { start, end, step, .. }, inits } => {
                [start, end, step].into_iter().chain(inits).for_each(visit)
            }
            Op::Loop { inits, .. } => inits.into_iter().for_each(visit),
            Op::Push { values, to, .. } => values.into_iter().chain(to).for_each(visit),
            Op::Thread(thread) => thread.$machine(visit),
            Op::Machine(machine) => machine.$machine(visit),
        }
    }};
}

impl Op {
    /// Visits the operands; not the values that nested blocks use.
    pub fn each_operand(&self, mut visit: impl FnMut(Value)) {
        visit_operands!(self, |value: &Value| visit(*value), each_operand)
    }

    pub fn each_operand_mut(&mut self, visit: impl FnMut(&mut Value)) {
        visit_operands!(self, visit, each_operand_mut)
    }

    pub fn operands(&self) -> smallvec::SmallVec<[Value; 4]> {
        let mut operands = smallvec::SmallVec::new();
        self.each_operand(|value| operands.push(value));
        operands
    }

    /// Whether each element of the one result depends only on the operands' elements at the same position.
    pub fn is_elementwise(&self) -> bool {
        matches!(
            self,
            Op::Unary { .. }
                | Op::Binary { .. }
                | Op::Compare { .. }
                | Op::Select { .. }
                | Op::Fma { .. }
                | Op::Cast { .. }
                | Op::Bitcast { .. }
                | Op::AddPtr { .. }
                | Op::Hint { .. }
        )
    }

    /// Whether the results depend only on the operands, and nothing else happens.
    pub fn is_pure(&self) -> bool {
        match self {
            Op::Special(special) => !matches!(special, Special::GlobalTimer | Special::Multiprocessor),
            Op::InlineAsm { pure, .. } => *pure,
            Op::Thread(thread) => thread.is_pure(),
            Op::Const(_) | Op::Arange { .. } | Op::Broadcast { .. } | Op::Reshape { .. } | Op::Permute { .. } => true,
            Op::Join { .. } | Op::Part { .. } | Op::Gather { .. } | Op::Reduce { .. } | Op::Scan { .. } => true,
            Op::Dot { .. } | Op::Decoded { .. } | Op::MakeDesc { .. } => true,
            _ => self.is_elementwise(),
        }
    }
}

impl From<Machine> for Op {
    fn from(machine: Machine) -> Self {
        Self::Machine(machine)
    }
}
