//! Awaits each `wgmma` where its result is first needed, and releases each slot once its last reader has finished.
//!
//! Products complete in order, so the pass follows a queue of pending ones through each block. A slot whose last use
//! has passed is *spent*: it is released as soon as no pending product reads it. Before anything that can block,
//! products are awaited until each pipe has at most one spent slot, and none unless it has a stage to spare.
//!
//! A product that accumulates in place on a loop's carried value may stay pending into the next trip. The loop then
//! carries the spent slot too, and releases it one trip behind.

use rustc_hash::{FxHashMap, FxHashSet};
use warploom_ir::tensor::Tensor;
use warploom_ir::{Block, DType, Inst, Machine, Op, PipeId, Span, Type, Value};

use super::build::Build;
use crate::analysis::{Definitions, use_counts};
use crate::error::Result;
use crate::unit::{Unit, is_control};

/// The most shared memory that pending products alone keep from a new buffer. Unrolled dots would otherwise take it all.
const LINGERING_BYTES: u32 = 64 * 1024;

pub fn run(unit: &mut Unit) -> Result {
    unit.with_body(|unit, body| {
        let (definitions, uses) = (Definitions::of(body), use_counts(&unit.f, body));
        let held = vec![0; unit.pipes.len()];
        Awaiter { unit, definitions, uses, held }.closed_block(body);
    });
    Ok(())
}

struct Awaiter<'a> {
    unit: &'a mut Unit,
    definitions: Definitions,
    uses: Vec<u32>,
    /// For each pipe, the slots that are received and still to be used.
    held: Vec<u32>,
}

#[derive(Clone, Default)]
struct Queue {
    /// The oldest first.
    pending: Vec<Product>,
    spent: Vec<Slot>,
}

#[derive(Clone)]
struct Product {
    /// `None` once a later product has taken over its registers.
    result: Option<Value>,
    /// The value whose registers it accumulates in.
    origin: Value,
    reads: Vec<Value>,
    slots: Vec<Value>,
    from_earlier_trip: bool,
}

#[derive(Clone, Copy)]
struct Slot {
    pipe: PipeId,
    index: Value,
    optional: bool,
    /// Whether a later slot of the pipe has been received.
    behind: bool,
}

impl Queue {
    /// Awaits the products up to and including this one.
    fn await_through(&mut self, last: Option<usize>, span: Span, out: &mut Vec<Inst>) {
        if let Some(last) = last {
            let reads = self.pending.drain(..=last).flat_map(|product| product.reads).collect();
            out.push(Inst::new(Machine::AwaitDots { newer: self.pending.len() as u32, reads }, &[], span));
        }
        let Self { pending, spent } = self;
        let unread = |slot: &mut Slot| !pending.iter().any(|product| product.slots.contains(&slot.index));
        for Slot { pipe, index, optional, .. } in spent.extract_if(.., unread) {
            out.push(Inst::new(Machine::Release { pipe, slot: index, optional }, &[], span));
        }
    }

    fn await_last(&mut self, test: impl Fn(&Product) -> bool, span: Span, out: &mut Vec<Inst>) {
        self.await_through(self.pending.iter().rposition(test), span, out);
    }
}

/// Whether the instruction waits for another role, which may in turn be waiting for a slot.
fn blocks(inst: &Inst) -> bool {
    matches!(
        inst.op,
        Op::Machine(Machine::Claim { .. } | Machine::Receive { .. } | Machine::Poll { .. } | Machine::LeaveTurns)
            | Op::TakeTurn
            | Op::Wait { .. }
    )
}

fn is_claim(inst: &Inst) -> bool {
    matches!(inst.op, Op::Machine(Machine::Claim { .. }))
}

fn is_product(inst: &Inst) -> bool {
    matches!(inst.op, Op::Machine(Machine::Wgmma { .. }))
}

impl Awaiter<'_> {
    /// A block that leaves nothing pending.
    fn closed_block(&mut self, block: &mut Block) {
        let mut queue = self.block(block, Queue::default());
        let span = block.insts.last().map_or(self.unit.f.span, |inst| inst.span);
        queue.await_last(|_| true, span, &mut block.insts);
    }

    fn slot_of(&self, view: Value) -> Option<Value> {
        match self.definitions.get(self.definitions.buffer(view)) {
            Some(Op::Machine(Machine::Field { slot, .. })) => Some(*slot),
            Some(Op::Machine(Machine::Tensor(Tensor::Slot { slot, .. }))) => Some(*slot),
            _ => None,
        }
    }

    /// For each position in the block, the slots that the block received and uses for the last time there.
    fn last_uses(&self, block: &Block) -> Vec<Vec<Slot>> {
        let mut received: Vec<(Slot, usize)> = Vec::new();
        let mut positions: FxHashMap<Value, usize> = FxHashMap::default();
        for (position, inst) in block.insts.iter().enumerate() {
            if let Op::Machine(Machine::Receive { pipe }) = inst.op {
                positions.insert(inst.results[0], received.len());
                received.push((Slot { pipe, index: inst.results[0], optional: false, behind: false }, position));
            } else if !received.is_empty() {
                inst.each_use(&mut |value| {
                    if let Some(&known) = self.slot_of(value).and_then(|slot| positions.get(&slot)) {
                        received[known].1 = position;
                    }
                });
            }
        }
        let mut last_uses = vec![Vec::new(); block.insts.len()];
        for (slot, last) in received {
            // A release between `mma.sync` and its loads would make ptxas hold all the fragments at once.
            let loads = block.insts[last..]
                .iter()
                .take_while(|inst| matches!(inst.op, Op::Machine(Machine::SharedLoad { .. })));
            let next = last + loads.count();
            let last =
                if block.insts.get(next).is_some_and(|inst| matches!(inst.op, Op::Dot { .. })) { next } else { last };
            let receives = |inst: &Inst| inst.op == Machine::Receive { pipe: slot.pipe }.into();
            let mut since = block.insts[..=last].iter().rev().take_while(|inst| !inst.results.contains(&slot.index));
            last_uses[last].push(Slot { behind: since.any(|inst| inst.any(&receives)), ..slot });
        }
        last_uses
    }

    fn block(&mut self, block: &mut Block, mut queue: Queue) -> Queue {
        let (last_uses, lives) = (self.last_uses(block), self.definitions.last_uses_of_buffers(block));
        let out = &mut Vec::with_capacity(block.insts.len());
        for (position, (mut inst, spent)) in std::mem::take(&mut block.insts).into_iter().zip(last_uses).enumerate() {
            let span = inst.span;
            self.await_operands(&inst, &mut queue, out);
            match inst.op {
                Op::Machine(Machine::Wgmma { a, b, acc }) => self.start(inst.results[0], [a, b], acc, &mut queue),
                Op::Machine(Machine::Alloc) => {
                    let is_spent = |buffer: &Value| lives.get(buffer).is_some_and(|&last| last < position);
                    queue.await_through(self.last_to_linger(&queue, is_spent), span, out);
                }
                Op::Machine(Machine::Poll { pipe }) => self.catch_up(pipe, &mut queue, span, out),
                Op::Machine(Machine::GiveBack { .. }) => queue.await_last(|_| true, span, out),
                Op::Machine(Machine::Receive { pipe }) => {
                    self.catch_up(pipe, &mut queue, span, out);
                    queue.spent.iter_mut().for_each(|slot| slot.behind |= slot.pipe == pipe);
                    self.held[pipe.0] += 1;
                }
                _ if inst.any(&|inst| (blocks(inst) && !is_claim(inst)) || is_product(inst)) => {
                    queue.await_last(|_| true, span, out);
                }
                _ if inst.any(&is_claim) => {
                    // A role that feeds itself is about to refill the slot of the trip before.
                    queue.await_last(|product| self.unit.feeds_itself() && product.from_earlier_trip, span, out);
                    self.free_slots(&mut queue, span, out);
                }
                _ => {}
            }
            if matches!(inst.op, Op::Loop { .. }) && inst.blocks[0].insts.iter().any(is_product) {
                queue = self.overlapping_loop(&mut inst, out);
            } else if is_control(&inst) {
                inst.blocks.iter_mut().for_each(|nested| self.closed_block(nested));
            }
            out.push(inst);
            spent.iter().for_each(|slot| self.held[slot.pipe.0] -= 1);
            queue.spent.extend(spent);
            queue.await_through(None, span, out);
        }
        block.insts = std::mem::take(out);
        queue
    }

    fn await_operands(&self, inst: &Inst, queue: &mut Queue, out: &mut Vec<Inst>) {
        if queue.pending.is_empty() {
            return;
        }
        let in_place = match inst.op {
            Op::Machine(Machine::Wgmma { acc, .. }) => acc.filter(|acc| self.uses[acc.index()] == 1),
            _ => None,
        };
        let mut last = None;
        inst.each_use(&mut |value| {
            if Some(value) != in_place {
                last = last.max(queue.pending.iter().rposition(|product| product.result == Some(value)));
            }
        });
        queue.await_through(last, inst.span, out);
    }

    /// The newest product that must finish, for the spent buffers that pending ones read to stay within their limit.
    fn last_to_linger(&self, queue: &Queue, is_spent: impl Fn(&Value) -> bool) -> Option<usize> {
        let (mut counted, mut bytes) = (FxHashSet::default(), 0);
        queue.pending.iter().rposition(|product| {
            let buffers = product.reads.iter().map(|&view| self.definitions.buffer(view));
            let fresh = buffers.filter(|buffer| is_spent(buffer) && counted.insert(*buffer));
            bytes = fresh.map(|buffer| self.unit.views[&buffer].bytes()).fold(bytes, u32::saturating_add);
            bytes > LINGERING_BYTES
        })
    }

    fn start(&self, result: Value, reads: [Value; 2], acc: Option<Value>, queue: &mut Queue) {
        let mut origin = acc.filter(|acc| self.uses[acc.index()] == 1).unwrap_or(result);
        if let Some(earlier) = queue.pending.iter_mut().find(|product| product.result == Some(origin)) {
            earlier.result = None;
            origin = if earlier.from_earlier_trip { origin } else { earlier.origin };
        }
        let slots = reads.iter().filter_map(|&view| self.slot_of(view)).collect();
        queue.pending.push(Product {
            result: Some(result),
            origin,
            reads: reads.into(),
            slots,
            from_earlier_trip: false,
        });
    }

    /// The ring moves on by one, so a spent slot that is already behind the latest could be the next that it needs.
    fn catch_up(&self, pipe: PipeId, queue: &mut Queue, span: Span, out: &mut Vec<Inst>) {
        let behind = queue.spent.iter().filter(|slot| slot.pipe == pipe && slot.behind);
        let behind: Vec<Value> = behind.map(|slot| slot.index).collect();
        queue.await_last(|product| product.slots.iter().any(|slot| behind.contains(slot)), span, out);
        self.free_slots(queue, span, out);
    }

    fn free_slots(&self, queue: &mut Queue, span: Span, out: &mut Vec<Inst>) {
        for (pipe, plan) in self.unit.pipes.iter().enumerate() {
            let allowed = usize::from(plan.stages >= self.held[pipe] + 2);
            let spent = queue.spent.iter().filter(|slot| slot.pipe.0 == pipe).rev().skip(allowed);
            let stale: Vec<Value> = spent.map(|slot| slot.index).collect();
            queue.await_last(|product| product.slots.iter().any(|slot| stale.contains(slot)), span, out);
        }
    }

    /// Lowers a loop with products in its body, and returns what is still pending after it.
    fn overlapping_loop(&mut self, inst: &mut Inst, before: &mut Vec<Inst>) -> Queue {
        let (span, count) = (inst.span, inst.results.len());
        let (Op::Loop { inits, .. }, [body]) = (&mut inst.op, &mut inst.blocks[..]) else {
            return Queue::default();
        };
        // What a trip leaves pending does not depend on what it inherits, so a trial on a copy finds it.
        let left = self.trip(&mut body.clone(), Queue::default(), count, span);
        let mut local = Vec::new();
        body.walk(&mut |inst| local.extend_from_slice(&inst.results));
        for _ in &left.spent {
            inits.push(Build { f: &mut self.unit.f, out: before, span }.int(DType::I32, -1));
            body.args.push(self.unit.f.new_value(DType::I32));
            inst.results.push(self.unit.f.new_value(DType::I32));
        }
        body.yields.extend(left.spent.iter().map(|slot| slot.index));

        // The same products and slots, under the names that they have in the next trip or after the loop.
        let yields = body.yields.clone();
        let renamed = |names: &[Value], from_earlier_trip: bool| {
            let rename = |value: Value| yields.iter().position(|&own| own == value).map_or(value, |index| names[index]);
            let product = |product: &Product| Product {
                result: product.result.map(rename),
                origin: product.result.map_or(product.origin, rename),
                reads: product.reads.iter().copied().filter(|view| !local.contains(view)).collect(),
                slots: product.slots.iter().copied().map(rename).collect(),
                from_earlier_trip,
            };
            let slot = |slot: &Slot| Slot { index: rename(slot.index), optional: true, ..*slot };
            Queue { pending: left.pending.iter().map(product).collect(), spent: left.spent.iter().map(slot).collect() }
        };
        let inherited = renamed(&body.args[body.args.len() - yields.len()..], true);
        let again = self.trip(body, inherited, yields.len(), span);
        assert_eq!((again.pending.len(), again.spent.len()), (left.pending.len(), left.spent.len()), "trips differ");
        renamed(&inst.results, false)
    }

    /// Lowers a loop's body, and awaits at its end whatever cannot stay pending.
    fn trip(&mut self, body: &mut Block, inherited: Queue, carried: usize, span: Span) -> Queue {
        let mut queue = self.block(body, inherited);
        self.free_slots(&mut queue, span, &mut body.insts);
        let mut rewritten = Vec::new();
        body.walk(&mut |inst| rewritten.extend((inst.op == Machine::Alloc.into()).then(|| inst.results[0])));
        let args = &body.args[body.args.len() - carried..];
        let must_finish = |product: &Product| {
            // The next trip overwrites operands in registers and in the body's own buffers, and any move of an
            // accumulator would read it.
            let lasts = |&read: &Value| {
                matches!(self.unit.f.ty(read), Type::Shared(_)) && !rewritten.contains(&self.definitions.buffer(read))
            };
            let stays = |result: Value| {
                let position = args.iter().position(|&arg| arg == product.origin);
                self.uses[result.index()] == 1 && position.is_some_and(|position| body.yields[position] == result)
            };
            product.from_earlier_trip || !product.reads.iter().all(lasts) || !product.result.is_none_or(stays)
        };
        let last = queue.pending.iter().rposition(must_finish);
        queue.await_through(last, span, &mut body.insts);
        queue
    }
}
