//! Builds a pushed pointer load in its slot: a load and its store to shared memory become one `cp.async`.
//!
//! That takes vectors of at least four bytes that are contiguous on both sides, and zeros behind the mask.

use warploom_ir::{Block, Inst, Machine, Op, Value};
use warploom_layout::Access;

use crate::analysis::{Definitions, GlobalAccess, may_write, use_counts};
use crate::error::Result;
use crate::unit::Unit;

pub fn run(unit: &mut Unit) -> Result {
    if unit.pipes.is_empty() {
        return Ok(());
    }
    unit.with_body(|unit, body| {
        let (definitions, uses) = (Definitions::of(body), use_counts(&unit.f, body));
        Fuser { unit, definitions, uses }.block(body);
    });
    Ok(())
}

struct Fuser<'a> {
    unit: &'a mut Unit,
    definitions: Definitions,
    uses: Vec<u32>,
}

impl Fuser<'_> {
    fn block(&mut self, block: &mut Block) {
        let mut copying = false;
        for mut inst in std::mem::take(&mut block.insts) {
            inst.blocks.iter_mut().for_each(|nested| self.block(nested));
            if let Op::Machine(Machine::SharedStore { to, value }) = inst.op
                && let Some(&Op::Machine(Machine::Field { pipe, field, .. })) = self.definitions.get(to)
                && !self.unit.pipes[pipe.0].overwritten
                && let Some(position) = block.insts.iter().rposition(|inst| inst.results.contains(&value))
                && !block.insts[position..].iter().any(|inst| inst.any(&may_write))
                && let Some(copy) = self.copy(&block.insts[position], to)
            {
                inst = Inst { op: copy.into(), ..block.insts.remove(position) };
                self.unit.pipes[pipe.0].fields[field].copied = true;
                copying = true;
            } else if let Op::Machine(Machine::Publish { pipe, slot }) = inst.op
                && std::mem::take(&mut copying)
            {
                block.insts.push(Inst::new(Machine::AttachCopies { pipe, slot }, &[], inst.span));
            }
            block.insts.push(inst);
        }
    }

    fn copy(&self, load: &Inst, to: Value) -> Option<Machine> {
        let Op::Load { ptr, mask, other, hints } = load.op else { return None };
        let layout = self.unit.layouts.get(&load.results[0])?;
        let vector = layout.span(GlobalAccess::new(self.unit, ptr, mask).vector(layout));
        let fits = self.uses[load.results[0].index()] == 1
            && !hints.volatile
            && other.is_none_or(|other| self.definitions.constant(other) == Some(0))
            && vector.len() as u32 * self.unit.elem_bytes(to) >= 4
            && Access::by_vectors(layout, &self.unit.views[&to]).steps[0].registers.starts_with(&vector);
        fits.then_some(Machine::AsyncCopy { to, ptr, mask })
    }
}
