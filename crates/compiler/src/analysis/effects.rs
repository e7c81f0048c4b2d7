//! What instructions do to global memory.

use rustc_hash::FxHashMap;
use warploom_ir::thread::{Space, Thread};
use warploom_ir::{Block, Inst, Machine, Op, Ordering, Value};

use crate::unit::Unit;

/// Whether a load may give something else after this instruction than before: because it writes, or because it is
/// where other threads' writes become visible.
pub fn may_write(inst: &Inst) -> bool {
    match inst.op {
        Op::Store { .. } | Op::Atomic { .. } | Op::DescStore { .. } | Op::Machine(Machine::TmaStore { .. }) => true,
        Op::Signal { .. } | Op::Wait { .. } | Op::Barrier | Op::WaitForPrerequisites => true,
        Op::InlineAsm { pure, .. } => !pure,
        Op::Thread(ref op) => op.has_effect(),
        Op::Load { hints, .. } => hints.volatile,
        _ => false,
    }
}

/// Whether the instruction tells other blocks that the accesses before it are over, so that they may overwrite what
/// those read. An atomic whose result is used is taken for a ticket, which tells them nothing.
pub fn is_signal(inst: &Inst, uses: &[u32]) -> bool {
    match inst.op {
        Op::Signal { .. } => true,
        Op::Atomic { ordering: Ordering::Release | Ordering::AcqRel, .. } => uses[inst.results[0].index()] == 0,
        _ => false,
    }
}

/// The parameter that each write in the block goes through, given the `roots` of pointers; `None` stands for any.
pub fn written_roots(unit: &Unit, roots: &FxHashMap<Value, Value>, block: &Block) -> Vec<Option<Value>> {
    let mut written = Vec::new();
    block.walk(&mut |inst| match inst.op {
        Op::Store { ptr, .. } | Op::Atomic { ptr, .. } | Op::Signal { ptr, .. } => {
            written.push(roots.get(&ptr).copied())
        }
        Op::DescStore { desc, .. } => written.push(Some(unit.descriptors[&desc].base)),
        Op::Machine(Machine::TmaStore { map, .. }) => written.push(Some(unit.descriptors[&unit.maps[map].1].base)),
        Op::Thread(ref op) => written.extend(op.written().map(|ptr| roots.get(&ptr).copied())),
        Op::InlineAsm { ref args, pure: false, .. } => {
            written.extend(args.iter().filter_map(|arg| roots.get(arg)).map(|&root| Some(root)));
        }
        _ => {}
    });
    written
}

/// The same for reads, in a function that has been lowered.
pub fn read_roots(unit: &Unit, roots: &FxHashMap<Value, Value>, block: &Block) -> Vec<Option<Value>> {
    let mut read = Vec::new();
    block.walk(&mut |inst| match inst.op {
        Op::Load { ptr, .. }
        | Op::Atomic { ptr, .. }
        | Op::Machine(Machine::AsyncCopy { ptr, .. })
        | Op::Thread(Thread::Load { space: Space::Global, address: ptr, .. })
        | Op::Thread(Thread::Atomic { space: Space::Global, address: ptr, .. }) => read.push(roots.get(&ptr).copied()),
        Op::Machine(Machine::TmaLoad { map, .. } | Machine::TmaStore { map, reduce: Some(_), .. }) => {
            read.push(Some(unit.descriptors[&unit.maps[map].1].base));
        }
        _ => {}
    });
    read
}
