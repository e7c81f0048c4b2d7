//! The operations on Blackwell's tensor memory, which only the compiler makes.
//!
//! A value of [`Type::Tensor`] is a view of that memory. Whole warpgroups load and store it. Products and copies are
//! started by one lane and run by themselves, until a commit tells an mbarrier that they have all finished.

use crate::{DType, Function, Machine, Op, PipeId, Type, Value};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Tensor {
    /// A buffer.
    Alloc,
    /// The buffer that goes with one slot of a pipe, in the `ring`-th ring of buffers. `slot` is an `int32`; until
    /// pipes are lowered it may instead be any value that was popped from the slot.
    Slot {
        ring: usize,
        slot: Value,
    },
    /// Waits until the slot that the pipe's next push will claim is empty, and gives its index.
    Reserve {
        pipe: PipeId,
    },
    /// Gives zeros, and reads nothing, unless the scalar `filled` holds.
    Load {
        from: Value,
        filled: Option<Value>,
    },
    Store {
        to: Value,
        value: Value,
    },
    /// Starts copying scales from shared memory.
    Copy {
        to: Value,
        from: Value,
    },
    /// Starts `to = a @ b`, or if the scalar `accumulate` holds, `to += a @ b`. Once tiles are lowered, `b` is in
    /// shared memory, and `a` there or in tensor memory.
    Mma {
        a: Value,
        b: Value,
        to: Value,
        accumulate: Value,
        scales: Option<Scales>,
    },
    /// Arrives on a barrier once the products and copies so far have finished.
    Commit(Listener),
    /// Waits for the commit to `Listener::Ticket(ticket)`.
    Await {
        ticket: usize,
    },
}

/// The factors of a block-scaled product, in tensor memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scales {
    /// A row for each row of A, and for each column of B: fp8, or bare exponents as `uint8`.
    pub a: Value,
    pub b: Value,
    /// How many of a row go with each 32 bytes of K.
    pub per_step: u32,
    /// What the bytes of A and of B hold: fp8, or as `uint8` two e2m1 values.
    pub formats: [DType; 2],
}

/// The barrier that a commit arrives on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Listener {
    /// One of the role's own.
    Ticket(usize),
    /// That of a claimed slot, which the products fill.
    Full { pipe: PipeId, slot: Value },
    /// That of a received slot, which they read.
    Empty { pipe: PipeId, slot: Value },
}

macro_rules! visit_operands {
    ($op:expr, $visit:ident) => {
        match $op {
            Tensor::Alloc | Tensor::Reserve { .. } | Tensor::Await { .. } | Tensor::Commit(Listener::Ticket(_)) => {}
            Tensor::Slot { slot, .. } | Tensor::Commit(Listener::Full { slot, .. } | Listener::Empty { slot, .. }) => {
                $visit(slot)
            }
            Tensor::Load { from, filled } => [from].into_iter().chain(filled).for_each($visit),
            Tensor::Store { to, value: from } | Tensor::Copy { to, from } => [to, from].into_iter().for_each($visit),
            Tensor::Mma { a, b, to, accumulate, scales: None } => [a, b, to, accumulate].into_iter().for_each($visit),
            Tensor::Mma { a, b, to, accumulate, scales: Some(Scales { a: left, b: right, .. }) } => {
                [a, b, to, accumulate, left, right].into_iter().for_each($visit)
            }
        }
    };
}

impl Tensor {
    pub(crate) fn each_operand(&self, mut visit: impl FnMut(&Value)) {
        visit_operands!(self, visit)
    }

    pub(crate) fn each_operand_mut(&mut self, mut visit: impl FnMut(&mut Value)) {
        visit_operands!(self, visit)
    }

    /// The operation, if it is one of these.
    pub fn of(op: &Op) -> Option<&Self> {
        if let Op::Machine(Machine::Tensor(tensor)) = op { Some(tensor) } else { None }
    }

    /// Whether it matters even if its result is unused.
    pub fn has_effect(&self) -> bool {
        !matches!(self, Self::Alloc | Self::Slot { .. } | Self::Load { .. })
    }

    pub(crate) fn is_valid(&self, f: &Function, results: &[Value]) -> bool {
        let view = |value: &Value| matches!(f.ty(*value), Type::Tensor(_));
        let is = |value: &Value, dtype: DType| *f.ty(*value) == dtype.into();
        let moves = |tensor: &Value, other: &Value| view(tensor) && !view(other) && f.tile(*tensor) == f.tile(*other);
        match (self, results) {
            (Self::Alloc | Self::Slot { .. }, [result]) => view(result),
            (Self::Reserve { .. }, [slot]) => is(slot, DType::I32),
            (Self::Load { from, filled }, [tile]) => moves(from, tile) && filled.iter().all(|x| is(x, DType::Bool)),
            (Self::Store { to, value: from } | Self::Copy { to, from }, []) => moves(to, from),
            (Self::Mma { a, b, to, accumulate, scales }, []) => {
                let fits = matches!((f.shape(*a), f.shape(*b), f.shape(*to)),
                    ([m, k], [depth, _], [rows, _]) if m == rows && k == depth);
                let scaled = scales.is_none_or(|scales| view(&scales.a) && view(&scales.b));
                fits && scaled && view(to) && !view(b) && is(accumulate, DType::Bool)
            }
            (Self::Commit(_) | Self::Await { .. }, []) => true,
            _ => false,
        }
    }
}

impl From<Tensor> for Op {
    fn from(tensor: Tensor) -> Self {
        Machine::Tensor(tensor).into()
    }
}
