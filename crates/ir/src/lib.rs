//! Warploom's intermediate representation.
//!
//! A kernel is one [`Function`], with every helper inlined. It is in SSA form, with loops and branches as nested
//! [`Block`]s. Values are ids; what an analysis learns about them, such as their layouts, lives in side tables.
//! The front end builds [`Op`]s on whole tiles, and the compiler lowers some of them to [`Machine`] operations.

mod diagnostic;
mod function;
mod machine;
mod op;
mod print;
mod source;
pub mod tensor;
pub mod thread;
mod types;
mod verify;

pub use diagnostic::Diagnostic;
pub use function::{Block, Function, Inst, Param, Pipe, PipeId, Value};
pub use machine::{Machine, Transfer};
pub use op::{
    AtomicOp, BinaryOp, CacheHint, CompareOp, Eviction, Hint, LoopKind, MemoryHints, Op, Ordering, Padding, Precision,
    Role, Rounding, Schedule, Scope, Special, UnaryOp,
};
pub use source::{FileId, Location, SourceFile, Sources, Span};
pub use types::{DType, Elem, Shape, Tile, Type};
pub use verify::{Verified, VerifyError, verify};
