//! Places the user's shared arrays after the compiler's own buffers. They live as long as the block, and each copy of
//! a role has its own.

use warploom_ir::thread::{Space, Thread};
use warploom_ir::{Block, Op};

use crate::error::{Error, Result};
use crate::unit::Unit;

pub fn run(unit: &mut Unit) -> Result {
    place(&mut unit.f.body, 1, &mut unit.shared_bytes, unit.options.target.shared_bytes())
}

fn place(block: &mut Block, copies: u32, end: &mut u32, limit: u32) -> Result {
    for inst in &mut block.insts {
        if let Op::Thread(Thread::Array { space: Space::Shared, bytes, offset }) = &mut inst.op {
            *offset = end.next_multiple_of(16);
            *end = offset.saturating_add(bytes.saturating_mul(copies));
            Error::check_limit(inst.span, "shared memory", *end, limit, "use smaller or fewer shared arrays")?;
        }
        for (index, nested) in inst.blocks.iter_mut().enumerate() {
            place(nested, if let Op::Roles(roles) = &inst.op { roles[index].copies } else { copies }, end, limit)?;
        }
    }
    Ok(())
}
