//! Descriptor stores of tiles in registers, staged through as much shared memory as there is.

use std::rc::Rc;

use warploom_ir::{BinaryOp, Block, DType, Inst, Machine, Op};
use warploom_layout::{Boxes, DigitSet, RegisterLayout, SharedLayout, Space, members};

use super::Lowering;
use crate::passes::build::Build;
use crate::unit::Unit;

/// What each role that stages stores may use, after the pipes, the loaded tiles and a margin for barriers.
pub(super) fn spare_memory(unit: &Unit, body: &Block) -> u32 {
    let pipes = unit.pipes.iter().filter(|pipe| !pipe.borrowed).flat_map(|pipe| pipe.memory());
    let mut used = pipes.map(|memory| memory.end - memory.start).fold(2048, u32::saturating_add);
    let mut sharers = 1;
    body.walk(&mut |inst| match &inst.op {
        Op::Machine(Machine::Alloc) => used = used.saturating_add(unit.views[&inst.results[0]].bytes()),
        Op::Roles(roles) => {
            let stores = |block: &Block| block.any(&|inst| matches!(inst.op, Op::DescStore { .. }));
            let copies = roles.iter().zip(&inst.blocks).filter(|(_, block)| stores(block)).map(|(role, _)| role.copies);
            sharers = sharers.max(copies.sum());
        }
        _ => {}
    });
    (unit.options.target.shared_bytes().saturating_sub(used) / sharers).min(unit.ambition.staging).max(4096)
}

impl Lowering<'_> {
    /// Stores the tile whole if there is room. Else it goes in pieces through a ring of at least two buffers, so that
    /// one is filled while TMA drains another.
    pub(super) fn staged_store(&mut self, inst: &mut Inst) {
        let Op::DescStore { desc, offsets, value, reduce } = inst.op.clone() else { return };
        let value = self.in_registers(value);
        let (whole, elem_bytes) = (self.unit.layouts[&value].clone(), self.unit.elem_bytes(value));
        let bytes = self.unit.f.tile(value).bytes();
        let digits = if bytes <= self.room { 0 } else { cut(&whole, elem_bytes, bytes.div_ceil(self.room / 2)) };

        let space = whole.space();
        let relation = space.without(digits);
        let piece = Rc::new(whole.through(&relation));
        let staging = staging(relation.to.clone(), elem_bytes);
        let map = self.unit.tensor_map(desc, &Boxes::new(&staging, 1).expect("TMA can copy every cut"));
        let firsts = space.digits().select(digits).sums(members(digits).map(|place| space.digits().weight(place)));
        let ring = (self.room / staging.bytes()).clamp(1, firsts.len() as u32);
        let buffers: Vec<_> = (0..ring).map(|_| self.alloc(value, staging.clone())).collect();
        let alternates = ring == 1 && 2 * staging.bytes() <= self.room;
        self.unit.alternating.extend(buffers.first().filter(|_| alternates));
        self.unit.staged = self.unit.staged.max((ring + u32::from(alternates)) * staging.bytes());
        for (index, first) in (0..).zip(firsts) {
            let from = buffers[(index % ring) as usize];
            let part = self.emit_tile(Machine::Piece { x: value, digits, index }, value, &piece);
            self.effect(Machine::SharedStore { to: from, value: part });
            let out = &mut self.scopes.last_mut().expect("a scope is open").insts;
            let mut build = Build { f: &mut self.unit.f, out, span: inst.span };
            let moved = |(&offset, position): (_, u32)| {
                let position = build.int(DType::I32, position.into());
                build.binary(BinaryOp::Add, offset, position)
            };
            let offsets = offsets.iter().zip(space.position(first)).map(moved).collect();
            self.effect(Machine::TmaStore { map, offsets, from, reduce });
        }
        *inst = self.out().pop().expect("there is a piece");
    }
}

/// A swizzle spares bank conflicts, but would cut an odd width into boxes whose rows are too short for memory.
fn staging(space: Space, elem_bytes: u32) -> SharedLayout {
    let last = space.shape().len() - 1;
    let [tiled, plain] =
        [SharedLayout::tiled(space.clone(), elem_bytes, last), SharedLayout::row_major(space, elem_bytes)];
    let row = |layout| Boxes::new(layout, 1).map_or(0, |boxes| boxes.shape[last] * elem_bytes);
    if row(&tiled) < 64 && row(&plain) > row(&tiled) { plain } else { tiled }
}

/// The places that cut the tile into about `pieces` boxes, each of which is a set of every thread's registers.
fn cut(layout: &RegisterLayout, elem_bytes: u32, pieces: u32) -> DigitSet {
    let space = layout.space();
    let last = space.shape().len() - 1;
    let mut digits = 0;
    while space.extent(digits) < pieces {
        // Rows of under 128 bytes would waste part of each line of memory, so they are the last resort.
        let candidates = (0..=last).filter_map(|axis| Some(1 << (space.axis(axis) & !digits).checked_ilog2()?));
        let usable = |place: &DigitSet| {
            let staging = staging(space.without(digits | place).to, elem_bytes);
            layout.register_places() & place != 0 && Boxes::new(&staging, 1).is_some()
        };
        let narrow = |place: &DigitSet| space.extent(space.axis(last) & !digits & !place) * elem_bytes < 128;
        match candidates.filter(usable).min_by_key(narrow) {
            Some(place) => digits |= place,
            None => break,
        }
    }
    digits
}
