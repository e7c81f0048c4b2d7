//! Whether loads may run ahead of stores. They may if they go through other arguments, and the launch finds that
//! those do not overlap.

use rustc_hash::FxHashMap;
use warploom_ir::{Inst, Op, Value};

use crate::analysis::may_write;
use crate::unit::Unit;

/// Why a loop does not load ahead, or has no role for its loads.
pub type Reason = &'static str;

/// Parameters that are read and written, and must not overlap.
pub type Apart = Vec<(Value, Value)>;

/// Whether the instruction is one that no load may pass, whatever it reads.
pub fn orders_loads(inst: &Inst) -> bool {
    may_write(inst) && !matches!(inst.op, Op::Store { .. } | Op::DescStore { .. })
}

/// What the launch must find for the loads among `readers` to pass writes through these roots.
pub fn requirements<'a>(
    unit: &Unit,
    roots: &FxHashMap<Value, Value>,
    readers: impl IntoIterator<Item = &'a Inst>,
    written: &[Option<Value>],
) -> Result<Apart, Reason> {
    let mut read = Vec::new();
    for reader in readers {
        reader.walk(&mut |inst| match inst.op {
            Op::Load { ptr, .. } => read.push(roots.get(&ptr).copied()),
            Op::DescLoad { desc, .. } => read.push(Some(unit.descriptors[&desc].base)),
            _ => {}
        });
    }
    let is_pointer = |root: &Value| unit.f.elem(*root).pointee().is_some();
    let pair =
        |(read, written): (Option<Value>, Option<Value>)| match read.filter(is_pointer).zip(written.filter(is_pointer))
        {
            Some((read, written)) if read != written && unit.ambition.apart => Ok((read, written)),
            _ => Err("a store may change what a load reads"),
        };
    read.iter().flat_map(|&read| written.iter().map(move |&written| (read, written))).map(pair).collect()
}
