//! Has slots change hands when Blackwell's tensor cores finish with them, and awaits products where that is needed.
//!
//! The pass follows what the unfinished products and copies read and write, to a fixed point around loops. Hardware
//! orders two products only if they add to one result in one way, and a product after a copy. Any other conflict needs
//! a wait. Its commit goes as far up its block as it can, so that products which start in between go on running.

mod slots;

use std::ops::Range;

use warploom_ir::tensor::{Listener, Tensor};
use warploom_ir::{Block, DType, Inst, Machine, Op, Value};

use crate::analysis::Definitions;
use crate::error::{Error, Result};
use crate::unit::{Tickets, Unit, is_control};

pub fn run(unit: &mut Unit) -> Result {
    if unit.tensor.columns == 0 {
        return Ok(());
    }
    unit.with_body(|unit, body| {
        let definitions = Definitions::of(body);
        slots::commit(unit, &definitions, body);
        Awaiter { unit, definitions }.whole(body);
        unit.shared_bytes = unit.shared_bytes.next_multiple_of(8);
        give_tickets(unit, None, body);
    });
    unit.tensor.address = unit.shared_bytes;
    unit.shared_bytes += 4;
    let limit = unit.options.target.shared_bytes();
    Error::check_limit(unit.f.span, "shared memory", unit.shared_bytes, limit, "use fewer stages or smaller tiles")
}

/// Numbers the barriers of a role, or of the whole block, so that waits that overlap have different ones.
fn give_tickets(unit: &mut Unit, role: Option<Value>, block: &mut Block) {
    fn number(unit: &mut Unit, block: &mut Block, busy: &mut Vec<Option<usize>>) {
        for inst in &mut block.insts {
            match &mut inst.op {
                Op::Machine(Machine::Tensor(Tensor::Commit(Listener::Ticket(ticket)))) => {
                    let free = busy.iter().position(Option::is_none).unwrap_or(busy.len());
                    busy.resize(busy.len().max(free + 1), None);
                    busy[free] = Some(std::mem::replace(ticket, free));
                }
                Op::Machine(Machine::Tensor(Tensor::Await { ticket })) => {
                    *ticket = busy.iter().position(|own| *own == Some(*ticket)).expect("the commit comes first");
                    busy[*ticket] = None;
                }
                Op::Roles(_) => inst.blocks.iter_mut().for_each(|role| give_tickets(unit, Some(role.args[0]), role)),
                _ => inst.blocks.iter_mut().for_each(|nested| number(unit, nested, busy)),
            }
        }
    }
    let mut busy = Vec::new();
    number(unit, block, &mut busy);
    let tickets = Tickets { offset: unit.shared_bytes, count: busy.len() as u32 };
    unit.shared_bytes += 8 * tickets.count * role.map_or(1, |role| unit.roles[&role].copies);
    unit.tensor.tickets.push((role, tickets));
}

/// What unfinished work does.
#[derive(Clone, PartialEq)]
enum Use {
    /// Adds to a view, with operands of this type, scaled or not.
    Sums(Range<u32>, Value, (DType, bool)),
    /// Reads an operand's or scales' columns, or copies to them.
    Feeds(Range<u32>),
    /// Reads bytes of shared memory that no pipe protects, and says whether it is a copy that does.
    Reads(Range<u32>, bool),
    /// Arrives on a pipe's barrier.
    Arrives,
}

/// Each use, with the number in program order of the last instruction that started it.
#[derive(Clone, Default, PartialEq)]
struct Pending(Vec<(Use, usize)>);

impl Pending {
    fn note(&mut self, what: Use, since: usize) {
        match self.0.iter_mut().find(|known| known.0 == what) {
            Some(known) => known.1 = known.1.max(since),
            None => self.0.push((what, since)),
        }
    }

    fn merge(&mut self, other: Pending) {
        other.0.into_iter().for_each(|(what, since)| self.note(what, since));
    }
}

fn overlap(a: &Range<u32>, b: &Range<u32>) -> bool {
    a.start < b.end && b.start < a.end
}

struct Awaiter<'a> {
    unit: &'a Unit,
    definitions: Definitions,
}

/// Which unfinished work must finish before a block ends.
type Last = fn(&Use) -> bool;

impl Awaiter<'_> {
    /// The kernel's body or a role's, which leaves nothing running.
    fn whole(&self, block: &mut Block) {
        self.block(block, 1, &mut Pending::default(), |_| true, true);
    }

    /// Follows a block whose first instruction has this number, and with `edit` changes it.
    fn block(&self, block: &mut Block, first: usize, pending: &mut Pending, last: Last, edit: bool) {
        let mut numbers = vec![first];
        for inst in &block.insts {
            let mut next = numbers[numbers.len() - 1];
            inst.walk(&mut |_| next += 1);
            numbers.push(next);
        }
        let mut placed: Vec<Vec<Inst>> = vec![Vec::new(); numbers.len()];
        for position in 0..numbers.len() {
            let inst = block.insts.get(position);
            let needed = pending.0.iter().filter(|(what, _)| inst.map_or(last(what), |inst| self.follows(inst, what)));
            if let Some(since) = needed.map(|(_, since)| *since).max() {
                // Until `give_tickets`, a ticket only has to differ from those of the enclosing blocks.
                let (commit, ticket) = (numbers.partition_point(|&at| at <= since), numbers[position] + (first << 32));
                let span = inst.or(block.insts.last()).map_or(self.unit.f.span, |inst| inst.span);
                placed[commit].push(Inst::new(Tensor::Commit(Listener::Ticket(ticket)), &[], span));
                placed[position].push(Inst::new(Tensor::Await { ticket }, &[], span));
                pending.0.retain(|(_, since)| *since >= numbers[commit]);
            }
            if let Some(inst) = block.insts.get_mut(position) {
                self.inst(inst, numbers[position], pending, edit);
            }
        }
        if edit {
            let insts = std::mem::take(&mut block.insts).into_iter().map(Some).chain([None]);
            block.insts = placed.into_iter().zip(insts).flat_map(|(new, inst)| new.into_iter().chain(inst)).collect();
        }
    }

    fn inst(&self, inst: &mut Inst, number: usize, pending: &mut Pending, edit: bool) {
        match inst.op {
            Op::Roles(_) if edit => inst.blocks.iter_mut().for_each(|role| self.whole(role)),
            Op::If { .. } => {
                let (mut other, mut second) = (pending.clone(), number + 1);
                inst.blocks[0].walk(&mut |_| second += 1);
                self.block(&mut inst.blocks[0], number + 1, pending, |_| false, edit);
                self.block(&mut inst.blocks[1], second, &mut other, |_| false, edit);
                pending.merge(other);
            }
            Op::Loop { .. } => {
                while self.trip(&mut inst.blocks[0], number, pending, false) {}
                self.trip(&mut inst.blocks[0], number, pending, edit);
            }
            _ if is_control(inst) => {}
            ref op => self.start(op, number, pending),
        }
    }

    /// Adds what one more trip leaves running, and says whether any of that is new.
    fn trip(&self, body: &mut Block, number: usize, pending: &mut Pending, edit: bool) -> bool {
        let (before, mut after) = (pending.clone(), pending.clone());
        // The next trip stages its scales again. Waiting for this one's copy now leaves the product after it running.
        self.block(body, number + 1, &mut after, |what| matches!(what, Use::Reads(_, true)), edit);
        after.0.iter_mut().for_each(|(_, since)| *since = number.min(*since));
        pending.merge(after);
        *pending != before
    }

    fn columns(&self, view: Value) -> Option<Range<u32>> {
        self.unit.tensor.buffers.get(&self.definitions.buffer(view)).cloned()
    }

    /// Whether the instruction must wait for such work.
    fn follows(&self, inst: &Inst, what: &Use) -> bool {
        let touches = |view: Value, columns: &Range<u32>| self.columns(view).is_some_and(|own| overlap(&own, columns));
        match (&inst.op, Tensor::of(&inst.op), what) {
            (Op::Roles(_), ..) => true,
            (Op::Machine(Machine::Alloc), _, Use::Reads(bytes, _)) => {
                overlap(&self.unit.buffers[&inst.results[0]], bytes)
            }
            (Op::Machine(Machine::Borrow { pipe }), _, Use::Reads(bytes, _)) => {
                self.unit.pipes[pipe.0].memory().any(|own| overlap(&own, bytes))
            }
            (_, Some(&Tensor::Load { from, .. }), Use::Sums(columns, ..)) => touches(from, columns),
            (_, Some(&Tensor::Mma { a, to, scales, .. }), Use::Sums(_, view, kind))
                if (to, (self.unit.f.dtype(a), scales.is_some())) == (*view, *kind) =>
            {
                false
            }
            (
                _,
                Some(&Tensor::Store { to, .. } | &Tensor::Copy { to, .. } | &Tensor::Mma { to, .. }),
                Use::Sums(columns, ..) | Use::Feeds(columns),
            ) => touches(to, columns),
            _ => false,
        }
    }

    fn start(&self, op: &Op, number: usize, pending: &mut Pending) {
        let Some(tensor) = Tensor::of(op) else { return };
        match *tensor {
            Tensor::Mma { .. } | Tensor::Copy { .. } => {
                for view in op.operands() {
                    self.uses(tensor, view).into_iter().for_each(|what| pending.note(what, number));
                }
            }
            // The role next sees this slot's buffers when the pipe has come round, which takes this commit.
            Tensor::Commit(Listener::Full { pipe, .. } | Listener::Empty { pipe, .. }) => {
                let rings = self.unit.tensor.rings.iter().filter(|ring| ring.pipe == pipe);
                for ring in rings.map(|ring| ring.columns(&self.unit.f)) {
                    pending.0.retain(|(what, _)| !matches!(what, Use::Sums(own, ..) | Use::Feeds(own) if *own == ring));
                }
                pending.note(Use::Arrives, number);
            }
            _ => {}
        }
    }

    /// What a product or a copy does with one of its operands.
    fn uses(&self, op: &Tensor, view: Value) -> Vec<Use> {
        let (buffer, copies) = (self.definitions.buffer(view), matches!(op, Tensor::Copy { .. }));
        match (op, self.columns(view), self.definitions.get(buffer)) {
            (&Tensor::Mma { a, to, scales, .. }, Some(columns), _) if to == view => {
                vec![Use::Sums(columns, to, (self.unit.f.dtype(a), scales.is_some()))]
            }
            (_, Some(columns), _) => vec![Use::Feeds(columns)],
            (.., Some(Op::Machine(Machine::Alloc))) => vec![Use::Reads(self.unit.buffers[&buffer].clone(), copies)],
            (.., Some(Op::Machine(Machine::Field { pipe, .. }))) if self.unit.pipes[pipe.0].borrowed => {
                self.unit.pipes[pipe.0].memory().map(|bytes| Use::Reads(bytes, false)).collect()
            }
            _ => Vec::new(),
        }
    }
}
