//! Gives every buffer, slot and barrier its place in shared memory.
//!
//! Buffers whose lives do not overlap share memory, and `place_barriers` orders their accesses. The pipes and buffers
//! of a group of roles live as long as the group, so groups in different branches overlay each other. Mailboxes and
//! barriers come last, and are never overlaid.

use std::ops::Range;

use warploom_ir::{Block, Inst, Machine, Op, Value};

use crate::analysis::Definitions;
use crate::error::{Error, Result};
use crate::unit::{FieldPlan, PipePlan, Unit};

/// Small buffers keep their memory to themselves, up to this much in all, since reuse costs a barrier.
const UNSHARED_BYTES: u32 = 4096;

pub fn run(unit: &mut Unit) -> Result {
    let mut end = unit.with_body(|unit, body| {
        // Other blocks write these whenever they are ready, so nothing may overlay them.
        let mut heap = Heap::default();
        heap.take_fields(unit.pipes.iter_mut().filter(|pipe| pipe.multicast));
        Allocator { definitions: Definitions::of(body), unit }.block(body, &mut heap);
        survey_mailboxes(unit, body, 1, false);
        let mut turns = Vec::new();
        body.walk(&mut |inst| {
            let takes_turns =
                |role: &&Block| role.insts.last().is_some_and(|last| last.op == Machine::LeaveTurns.into());
            turns.extend(inst.blocks.iter().filter(takes_turns).map(|role| role.args[0]));
        });
        turns.iter().for_each(|role| unit.roles.get_mut(role).expect("every role has a plan").turns = Some(0));
        heap.end
    });
    for mailbox in &mut unit.mailboxes {
        mailbox.offset = end.min(u32::MAX / 2).next_multiple_of(16);
        end = mailbox.barriers().end;
    }
    let mut reserve = |bytes: u32| {
        let start = end.min(u32::MAX / 2).next_multiple_of(8);
        end = start + bytes;
        start
    };
    for pipe in unit.pipes.iter_mut().filter(|pipe| pipe.producer.is_some()) {
        pipe.control = reserve(pipe.directory().end);
    }
    unit.tickets.offset = reserve(8 * unit.tickets.count);
    let mut roles: Vec<_> = unit.roles.iter_mut().collect();
    roles.sort_by_key(|(id, _)| **id);
    for (_, role) in roles {
        role.tickets.offset = reserve(8 * role.tickets.count * role.copies);
        role.turns = role.turns.map(|_| reserve(8 * role.copies + 4));
    }
    unit.shared_bytes = end;

    let pipes = unit.f.pipes.iter().zip(&unit.pipes);
    let largest = pipes.max_by_key(|(pipe, _)| pipe.fields.iter().map(|tile| u64::from(tile.bytes())).sum::<u64>());
    let span = largest.map_or(unit.f.span, |(pipe, _)| pipe.span);
    Error::check_limit(
        span,
        "shared memory",
        end,
        unit.options.target.shared_bytes(),
        "use fewer stages or smaller tiles",
    )
}

fn survey_mailboxes(unit: &mut Unit, block: &Block, copies: u32, repeats: bool) {
    for inst in &block.insts {
        if let Op::Machine(Machine::Exchange { mailbox, .. }) = inst.op {
            (unit.mailboxes[mailbox].copies, unit.mailboxes[mailbox].repeats) = (copies, repeats);
        }
        for (index, nested) in inst.blocks.iter().enumerate() {
            let copies = if let Op::Roles(roles) = &inst.op { roles[index].copies } else { copies };
            survey_mailboxes(unit, nested, copies, repeats || matches!(inst.op, Op::Loop { .. }));
        }
    }
}

#[derive(Default)]
struct Heap {
    /// In order of address.
    taken: Vec<Range<u32>>,
    end: u32,
    alignment: u32,
    unshared: u32,
    buffers: Vec<Value>,
    /// The staging buffer of the latest store, which TMA may still be reading.
    draining: Option<Range<u32>>,
}

impl Heap {
    /// The first gap that fits. Sizes saturate, far beyond any limit.
    fn take(&mut self, bytes: u32, alignment: u32) -> Range<u32> {
        const CEILING: u32 = 1 << 30;
        let (bytes, mut start, mut position) = (bytes.min(CEILING), 0, 0);
        while let Some(next) = self.taken.get(position).filter(|next| start + bytes > next.start) {
            start = next.end.min(CEILING).next_multiple_of(alignment);
            position += 1;
        }
        self.taken.insert(position, start..start + bytes);
        self.end = self.end.max(start + bytes);
        self.alignment = self.alignment.max(alignment);
        start..start + bytes
    }

    /// Places the fields of some pipes, the most aligned first.
    fn take_fields<'a>(&mut self, pipes: impl IntoIterator<Item = &'a mut PipePlan>) -> Vec<Range<u32>> {
        let with_stages = |pipe: &'a mut PipePlan| pipe.fields.iter_mut().zip(std::iter::repeat(pipe.stages));
        let mut fields: Vec<_> = pipes.into_iter().flat_map(with_stages).collect();
        fields.sort_by_key(|(field, _)| std::cmp::Reverse(field.layout.alignment()));
        let place = |(field, stages): (&mut FieldPlan, u32)| {
            let range = self.take(field.stride().saturating_mul(stages), field.layout.alignment());
            field.offset = range.start;
            range
        };
        fields.into_iter().map(place).collect()
    }

    fn is_free(&self, range: &Range<u32>) -> bool {
        self.taken.iter().all(|taken| taken.end <= range.start || range.end <= taken.start)
    }

    fn reserve(&mut self, range: Range<u32>) {
        self.taken.insert(self.taken.partition_point(|taken| taken.start < range.start), range);
    }

    fn free(&mut self, range: &Range<u32>) {
        self.taken.retain(|taken| taken != range);
    }
}

struct Allocator<'a> {
    unit: &'a mut Unit,
    definitions: Definitions,
}

impl Allocator<'_> {
    fn block(&mut self, block: &Block, heap: &mut Heap) {
        let last_uses = self.definitions.last_uses_of_buffers(block);
        let mut expiring = vec![Vec::new(); block.insts.len()];
        for (position, inst) in block.insts.iter().enumerate() {
            match inst.op {
                Op::Machine(Machine::Alloc) => {
                    let (buffer, layout) = (inst.results[0], &self.unit.views[&inst.results[0]]);
                    let alternates = self.unit.alternating.contains(&buffer);
                    let avoided = heap.draining.take().filter(|range| alternates && heap.is_free(range));
                    avoided.iter().for_each(|range| heap.reserve(range.clone()));
                    let range = heap.take(layout.bytes(), layout.alignment());
                    avoided.iter().for_each(|range| heap.free(range));
                    heap.draining = alternates.then(|| range.clone());
                    if layout.bytes() <= UNSHARED_BYTES / 4 && heap.unshared + layout.bytes() <= UNSHARED_BYTES {
                        heap.unshared += layout.bytes();
                    } else {
                        expiring[last_uses[&buffer]].push(range.clone());
                    }
                    heap.buffers.push(buffer);
                    self.unit.buffers.insert(buffer, range);
                }
                Op::Machine(Machine::Borrow { pipe }) => _ = heap.take_fields([&mut self.unit.pipes[pipe.0]]),
                Op::Machine(Machine::GiveBack { pipe }) => expiring[position].extend(self.unit.pipes[pipe.0].memory()),
                Op::Machine(Machine::SharedLoad { from }) => {
                    let buffer = self.definitions.get(self.definitions.buffer(from));
                    if let Some(&Op::Machine(Machine::Field { pipe, field, .. })) = buffer {
                        let plan = &mut self.unit.pipes[pipe.0];
                        plan.read_by_threads |= plan.fields[field].async_write;
                    }
                }
                Op::Roles(_) => expiring[position].append(&mut self.roles(inst, heap)),
                _ => inst.blocks.iter().for_each(|nested| self.block(nested, heap)),
            }
            expiring[position].iter().for_each(|range| heap.free(range));
        }
    }

    fn roles(&mut self, inst: &Inst, heap: &mut Heap) -> Vec<Range<u32>> {
        let in_group = |role: Value| inst.blocks.iter().any(|block| block.args[0] == role);
        let pipes = self
            .unit
            .pipes
            .iter_mut()
            .filter(|pipe| !pipe.borrowed && !pipe.multicast && pipe.producer.is_some_and(in_group));
        let mut taken = heap.take_fields(pipes);
        for role in &inst.blocks {
            let mut own = Heap::default();
            self.block(role, &mut own);
            if own.end > 0 {
                let plan = self.unit.roles.get_mut(&role.args[0]).expect("every role has a plan");
                plan.scratch_stride = own.end.next_multiple_of(own.alignment);
                let range = heap.take(plan.scratch_stride.saturating_mul(plan.copies), own.alignment);
                for buffer in own.buffers {
                    let place = self.unit.buffers.get_mut(&buffer).expect("the buffer was placed");
                    *place = place.start.saturating_add(range.start)..place.end.saturating_add(range.start);
                }
                assert!(!self.unit.feeds_itself() || range.start == 0, "borrowed pipes are placed from zero");
                taken.push(range);
            }
        }
        taken
    }
}
