//! Bounds, far above real use, that keep a mistaken kernel from exhausting time, memory or the stack.

/// Bytes in one function or source file.
pub const SOURCE_BYTES: usize = 4 << 20;
/// Expressions and statements inside one another.
pub const NESTING: u32 = 400;
/// Helpers that have been entered and not left.
pub const CALL_DEPTH: u32 = 100;
/// Run-time loops, branches and roles inside one another, once helpers are inlined.
pub const BLOCK_DEPTH: u32 = 128;
/// Trips of one unrolled loop.
pub const UNROLL: i128 = 1 << 16;
/// Expressions evaluated for one kernel.
pub const STEPS: u32 = 1 << 22;
/// Elements in a tile.
pub const TILE_ELEMENTS: u64 = 1 << 20;
/// Axes of a tile.
pub const RANK: usize = 24;
/// Items in a tuple, counting those of the tuples inside it.
pub const TUPLE_ITEMS: usize = 1 << 10;
/// Bytes in a string.
pub const STRING_BYTES: usize = 1 << 20;

/// Runs one level of a recursion whose depth a limit bounds, on a new piece of stack if the thread's is nearly spent.
pub fn with_stack<T>(run: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(256 << 10, 4 << 20, run)
}
