//! Places every barrier, proxy fence and wait for TMA stores, from what each operation reads and writes.
//!
//! The pass follows the accesses that are not yet ordered through each role, to a fixed point around loops:
//!
//! - Two accesses by the role's threads conflict if they overlap and one writes. A barrier orders them.
//! - TMA and `wgmma` use another proxy than ordinary accesses. After an ordinary access they need a proxy fence as
//!   well, before the barrier.
//! - A TMA store still reads its buffer, and has not written memory, until the issuing lane waits for it.
//! - A slot changes hands by one arrival from each warp, so before that only the warp's own lanes must be ordered.
//!
//! Global memory is told apart by the parameter that a pointer comes from. So a program sees its own stores, whatever
//! threads made them, as long as it reads them back through the same argument. Two TMA stores are ordered only if
//! their offsets are the same expressions, since waiting between all of them would serialize every epilogue.

mod state;
mod tensor;

use std::cell::RefCell;

use rustc_hash::{FxHashMap, FxHashSet};
use warploom_ir::thread::Thread;
use warploom_ir::{BinaryOp, Block, Inst, Machine, Op, Ordering, PipeId, Value};

use self::state::{Access, Corner, Kind, Memory, Point, State, Store, insert};
use crate::analysis::{Definitions, pointer_roots};
use crate::error::Result;
use crate::unit::Unit;

pub fn run(unit: &mut Unit) -> Result {
    unit.with_body(|unit, body| {
        let (definitions, roots) = (Definitions::of(body), pointer_roots(&unit.f, body));
        let placer = Placer { unit, definitions, roots, followed: RefCell::default() };
        placer.whole(body, true);
    });
    Ok(())
}

struct Placer<'a> {
    unit: &'a Unit,
    definitions: Definitions,
    roots: FxHashMap<Value, Value>,
    /// The states before and after each loop, by the address of its body. Without them, each level of a nest triples the work.
    followed: RefCell<FxHashMap<*const Block, Vec<[State; 2]>>>,
}

impl Placer<'_> {
    /// The kernel's body or a role's. `last` says that the block ends when it does.
    fn whole(&self, block: &mut Block, last: bool) {
        let mut state = State::default();
        self.block(block, &mut state, Some(last));
        let span = block.insts.last().map_or(self.unit.f.span, |inst| inst.span);
        let mut point = Point { state: &mut state, placed: Vec::new(), then: Vec::new(), span };
        if last {
            point.await_stores(|memory| !matches!(memory, Memory::Global(_)));
        } else {
            // The roles join at a barrier of the whole block.
            point.await_stores(|_| true);
            point.fence_if(|_| true);
        }
        block.insts.append(&mut point.placed);
    }

    /// Follows the state through a block. With `edit`, which says whether the kernel ends with it, it also changes it.
    fn block(&self, block: &mut Block, state: &mut State, edit: Option<bool>) {
        let count = block.insts.len();
        let mut placed = Vec::with_capacity(count);
        for (position, inst) in block.insts.iter_mut().enumerate() {
            let mut point = Point { state, placed: Vec::new(), then: Vec::new(), span: inst.span };
            self.inst(inst, &mut point, edit.map(|last| last && position + 1 == count));
            placed.push((point.placed, point.then));
        }
        if edit.is_some() && placed.iter().any(|(before, _)| !before.is_empty()) {
            let insts = placed.into_iter().zip(std::mem::take(&mut block.insts));
            block.insts =
                insts.flat_map(|((before, after), inst)| before.into_iter().chain([inst]).chain(after)).collect();
        }
    }

    fn shared(&self, view: Value) -> Option<Memory> {
        let buffer = self.definitions.buffer(view);
        match self.definitions.get(buffer)? {
            Op::Machine(Machine::Field { pipe, field, .. }) => Some(Memory::Field(*pipe, *field)),
            _ => self.unit.buffers.get(&buffer).cloned().map(Memory::Buffer),
        }
    }

    fn global(&self, ptr: Value, tile: Value, kind: Kind) -> Access {
        let layout = self.unit.layouts.get(&tile).filter(|layout| layout.copy_digits() == 0);
        let owners = layout.map(|layout| (ptr, layout.clone()));
        Access { memory: self.argument(self.roots.get(&ptr).copied()), kind, owners }
    }

    /// An offset as a value plus a constant.
    fn split(&self, offset: Value) -> (Option<Value>, u64) {
        match self.definitions.get(offset) {
            Some(&Op::Const(bits)) => (None, bits),
            Some(&Op::Binary { op: BinaryOp::Add, a, b }) if let Some(more) = self.definitions.constant(b) => {
                let (value, constant) = self.split(a);
                (value, constant.wrapping_add(more) & u64::from(u32::MAX))
            }
            _ => (Some(offset), 0),
        }
    }

    fn tensor(&self, map: usize) -> Memory {
        self.argument(Some(self.unit.descriptors[&self.unit.maps[map].1].base))
    }

    /// The kernel for a launch that found its arguments to overlap does not tell them apart.
    fn argument(&self, root: Option<Value>) -> Memory {
        Memory::Global(root.filter(|_| self.unit.ambition.apart))
    }

    fn inst(&self, inst: &mut Inst, point: &mut Point, edit: Option<bool>) {
        let is_global = |access: &Access| matches!(access.memory, Memory::Global(_));
        let anything = || Access::new(Memory::Global(None), Kind::Write);
        match inst.op {
            Op::Load { ptr, .. } => point.ordinary(self.global(ptr, inst.results[0], Kind::Read)),
            Op::Store { ptr, value, .. } => point.ordinary(self.global(ptr, value, Kind::Write)),
            Op::Atomic { ptr, ordering, .. } => {
                // One thread's atomic releases and acquires for the whole program.
                if matches!(ordering, Ordering::Release | Ordering::AcqRel) {
                    point.await_stores(|memory| matches!(memory, Memory::Global(_)));
                    point.barrier_if(|access| is_global(access) && access.kind != Kind::Atomic);
                }
                point.ordinary(self.global(ptr, inst.results[0], Kind::Atomic));
                if matches!(ordering, Ordering::Acquire | Ordering::AcqRel) {
                    insert(&mut point.state.unordered, Access { kind: Kind::Atomic, ..anything() });
                    insert(&mut point.state.unfenced, Access { kind: Kind::Atomic, ..anything() });
                }
            }
            Op::Signal { .. } => {
                if point.state.stores.iter().any(|store| matches!(store.memory, Memory::Global(_))) {
                    point.await_stores(|_| true);
                    point.place(Machine::ProxyFence { global: true });
                }
                point.barrier_if(is_global);
            }
            Op::Wait { .. } => {
                insert(&mut point.state.unordered, anything());
                insert(&mut point.state.unfenced, anything());
            }
            Op::Barrier => {
                // The user's barrier orders accesses through any two arguments, and TMA may have replaced a load.
                point.fence_if(|access| is_global(access) && !self.unit.maps.is_empty());
                point.await_stores(|memory| matches!(memory, Memory::Global(_)));
                point.state.unordered.retain(|access| matches!(access.memory, Memory::Field(..)));
            }
            Op::If { .. } => {
                let mut other = point.state.clone();
                self.block(&mut inst.blocks[0], point.state, edit);
                self.block(&mut inst.blocks[1], &mut other, edit);
                point.state.merge(other);
            }
            Op::Loop { .. } => self.repetition(&mut inst.blocks[0], point.state, edit.is_some()),
            Op::Roles(_) => {
                point.settle();
                if let Some(last) = edit {
                    inst.blocks.iter_mut().for_each(|role| self.whole(role, last));
                }
            }
            // A region is ordered with the tile code around it; within it, the user orders the threads.
            Op::Thread(Thread::Region { .. }) => {
                let writes = inst.any(&|inner| matches!(&inner.op, Op::Thread(op) if op.written().is_some()));
                point.ordinary(Access { kind: if writes { Kind::Write } else { Kind::Read }, ..anything() });
            }
            Op::Machine(Machine::Tensor(ref op)) => self.tensor_cores(inst, op, point),
            Op::Machine(ref machine) => self.machine(machine, point),
            _ => {}
        }
    }

    fn repetition(&self, body: &mut Block, state: &mut State, edit: bool) {
        let (key, entry) = (std::ptr::from_ref(body), state.clone());
        if let Some([_, exit]) = self.followed.borrow().get(&key).into_iter().flatten().find(|known| known[0] == entry)
            && !edit
        {
            return state.clone_from(exit);
        }
        let mut varying: FxHashSet<Value> = body.args.iter().copied().collect();
        body.walk(&mut |inst| {
            if !inst.op.is_pure() || inst.op.operands().iter().any(|operand| varying.contains(operand)) {
                varying.extend(inst.results.iter().chain(inst.blocks.iter().flat_map(|block| &block.args)));
            }
        });
        loop {
            let (before, mut after) = (state.clone(), state.clone());
            self.block(body, &mut after, None);
            state.merge(after.next_trip(|value| varying.contains(value)));
            if *state == before {
                break;
            }
        }
        let mut after = state.clone();
        self.block(body, &mut after, edit.then_some(false));
        state.merge(after);
        self.followed.borrow_mut().entry(key).or_default().push([entry, state.clone()]);
    }

    fn machine(&self, machine: &Machine, point: &mut Point) {
        let access = |view: Value, kind: Kind| self.shared(view).map(|memory| Access::new(memory, kind));
        match *machine {
            Machine::SharedLoad { from } | Machine::SharedGather { from, .. } => {
                access(from, Kind::Read).into_iter().for_each(|access| point.ordinary(access));
            }
            Machine::SharedStore { to, .. } => {
                access(to, Kind::Write).into_iter().for_each(|access| point.ordinary(access))
            }
            // One warp tells the other blocks that every thread has read what they sent before.
            Machine::Exchange { mailbox, .. } => {
                let access = Access::new(Memory::Buffer(self.unit.mailboxes[mailbox].barriers()), Kind::Write);
                point.barrier_if(|earlier| earlier.conflicts(&access));
                insert(&mut point.state.unordered, access);
            }
            // The other blocks must have started and finished with the buffer, and then must have written it.
            Machine::ShareWithCluster { to, .. } => {
                let written = access(to, Kind::Write).expect("the buffer was placed");
                point.await_conflicts(&written);
                point.place(Machine::ClusterBarrier);
                point.then.push(Inst::new(Machine::ClusterBarrier, &[], point.span));
                point.state.unordered.retain(|access| matches!(access.memory, Memory::Field(..)));
                insert(&mut point.state.unfenced, written);
            }
            Machine::AsyncCopy { ptr, .. } => {
                point.ordinary(Access::new(self.argument(self.roots.get(&ptr).copied()), Kind::Read));
            }
            // Every lane must have attached its copies before one arrives for them all.
            Machine::AttachCopies { pipe, .. } => {
                insert(&mut point.state.unordered, Access::new(Memory::Field(pipe, 0), Kind::Write));
            }
            // A `cp.async` lands after its thread has moved on, so the fence that follows it is the reader's.
            Machine::Receive { pipe } => {
                let fields = self.unit.pipes[pipe.0].fields.iter().enumerate();
                for (field, _) in fields.filter(|(_, plan)| plan.copied && plan.async_read) {
                    insert(&mut point.state.unfenced, Access::new(Memory::Field(pipe, field), Kind::Write));
                }
            }
            Machine::Borrow { pipe } => {
                let plan = &self.unit.pipes[pipe.0];
                let writes: Vec<Access> =
                    plan.memory().map(|range| Access::new(Memory::Buffer(range), Kind::Write)).collect();
                writes.iter().for_each(|access| point.await_conflicts(access));
                let conflicts = |earlier: &Access| writes.iter().any(|access| earlier.conflicts(access));
                point.fence_if(|earlier| plan.fields.iter().any(|field| field.async_write) && conflicts(earlier));
                point.barrier_if(conflicts);
            }
            Machine::GiveBack { pipe } => {
                for range in self.unit.pipes[pipe.0].memory() {
                    insert(&mut point.state.unordered, Access::new(Memory::Buffer(range.clone()), Kind::Read));
                    insert(&mut point.state.unfenced, Access::new(Memory::Buffer(range), Kind::Read));
                }
            }
            Machine::Wgmma { a, b, .. } => {
                point.asynchronous(&[a, b].into_iter().filter_map(|view| access(view, Kind::Read)).collect::<Vec<_>>());
            }
            // Each warp knows only that its own reads are over, and its own wait for a load.
            Machine::AwaitDots { ref reads, .. } => self.finish_reading(reads, point),
            Machine::AwaitLoad { buffer, .. } => self.finish_reading(&[buffer], point),
            Machine::TmaLoad { map, to, .. } => {
                let accesses: Vec<Access> =
                    access(to, Kind::Write).into_iter().chain([Access::new(self.tensor(map), Kind::Read)]).collect();
                accesses.iter().for_each(|access| point.await_conflicts(access));
                point.asynchronous(&accesses);
            }
            Machine::TmaStore { map, from, ref offsets, reduce } => {
                let accesses: Vec<Access> =
                    access(from, Kind::Read).into_iter().chain([Access::new(self.tensor(map), Kind::Write)]).collect();
                let tensor = self.tensor(map);
                let corner: Option<Corner> = Some(offsets.iter().map(|&offset| self.split(offset)).collect());
                if point
                    .state
                    .stores
                    .iter()
                    .any(|store| store.memory == tensor && store.corner == corner && reduce.is_none())
                {
                    point.await_stores(|memory| *memory == tensor);
                }
                point.asynchronous(&accesses);
                point.state.stores.iter_mut().for_each(|store| store.newer += 1);
                point.state.note_store(Store { memory: tensor, newer: 0, corner });
                self.shared(from)
                    .into_iter()
                    .for_each(|memory| point.state.note_store(Store { memory, newer: 0, corner: None }));
            }
            Machine::Claim { .. } => {
                // A push also hands over what the role has stored, and what a wait has acquired.
                point.fence_if(|access| access.memory == Memory::Global(None) && access.kind == Kind::Write);
                point.barrier_if(|access| access.memory == Memory::Global(None) && access.kind == Kind::Write);
            }
            Machine::Publish { pipe, .. } | Machine::Release { pipe, .. } => self.hand_over(pipe, point),
            _ => {}
        }
    }

    fn finish_reading(&self, views: &[Value], point: &mut Point) {
        for memory in
            views.iter().filter_map(|&view| self.shared(view)).filter(|memory| matches!(memory, Memory::Buffer(_)))
        {
            insert(&mut point.state.unordered, Access::new(memory, Kind::Read));
        }
    }

    /// Finishes the role's accesses to a slot, before one lane of each warp arrives.
    fn hand_over(&self, pipe: PipeId, point: &mut Point) {
        point.await_stores(|memory| memory.is_in(pipe));
        point.fence_if(|access| match access.memory {
            Memory::Field(own, field) if own == pipe => {
                let field = &self.unit.pipes[pipe.0].fields[field];
                field.async_write || (field.async_read && access.kind == Kind::Write)
            }
            _ => false,
        });
        let stored = |access: &Access| matches!(access.memory, Memory::Global(_)) && access.kind != Kind::Read;
        if point.state.unordered.iter().any(|access| access.memory.is_in(pipe) || stored(access)) {
            point.place(Machine::WarpBarrier);
        }
        point.state.unordered.retain(|access| !access.memory.is_in(pipe));
    }
}
