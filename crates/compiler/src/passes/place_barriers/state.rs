//! The accesses that are not yet ordered at one point of a role, and what ordering them takes.

use std::ops::Range;
use std::rc::Rc;

use warploom_ir::{Inst, Machine, Op, PipeId, Span, Value};
use warploom_layout::RegisterLayout;

#[derive(Clone, Debug, PartialEq)]
pub enum Memory {
    Buffer(Range<u32>),
    Field(PipeId, usize),
    /// Columns of tensor memory.
    Tensor(Range<u32>),
    /// What pointers from one parameter reach, or any.
    Global(Option<Value>),
}

impl Memory {
    pub fn overlaps(&self, other: &Memory) -> bool {
        match (self, other) {
            (Memory::Buffer(a), Memory::Buffer(b)) | (Memory::Tensor(a), Memory::Tensor(b)) => {
                a.start < b.end && b.start < a.end
            }
            (Memory::Global(a), Memory::Global(b)) => a == b || a.is_none() || b.is_none(),
            _ => false,
        }
    }

    pub fn is_in(&self, pipe: PipeId) -> bool {
        matches!(self, Memory::Field(own, _) if *own == pipe)
    }
}

#[derive(Clone, PartialEq)]
pub struct Access {
    pub memory: Memory,
    pub kind: Kind,
    /// Pointers and a layout that tie each address to one thread. Accesses that agree on them are ordered already.
    pub owners: Option<(Value, Rc<RegisterLayout>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Read,
    Write,
    /// A store in an earlier trip of a loop. Programs do not rely on its order with later stores.
    EarlierWrite,
    Atomic,
}

impl Access {
    pub fn new(memory: Memory, kind: Kind) -> Self {
        Self { memory, kind, owners: None }
    }

    pub fn conflicts(&self, later: &Access) -> bool {
        let commute = matches!(
            (self.kind, later.kind),
            (Kind::Read, Kind::Read) | (Kind::Atomic, Kind::Atomic) | (Kind::EarlierWrite, Kind::Write)
        );
        !commute && self.memory.overlaps(&later.memory) && (self.owners.is_none() || self.owners != later.owners)
    }
}

/// A TMA store that may not have finished, and how many have started since.
#[derive(Clone, PartialEq)]
pub struct Store {
    pub memory: Memory,
    pub newer: u32,
    /// Where it writes, while that still has a name.
    pub corner: Option<Corner>,
}

/// The offsets of a box, each as a value, if any, plus a constant.
pub type Corner = Vec<(Option<Value>, u64)>;

#[derive(Clone, Default, PartialEq)]
pub struct State {
    /// Accesses since the last barrier.
    pub unordered: Vec<Access>,
    /// Ordinary accesses since the last proxy fence.
    pub unfenced: Vec<Access>,
    pub stores: Vec<Store>,
}

/// Nothing agrees with two different owners, so two accesses that differ only in those act as one that has none.
pub fn insert(set: &mut Vec<Access>, access: Access) {
    match set.iter_mut().find(|known| known.memory == access.memory && known.kind == access.kind) {
        Some(known) if known.owners != access.owners => known.owners = None,
        Some(_) => {}
        None => set.push(access),
    }
}

impl State {
    pub fn merge(&mut self, other: State) {
        other.unordered.into_iter().for_each(|access| insert(&mut self.unordered, access));
        other.unfenced.into_iter().for_each(|access| insert(&mut self.unfenced, access));
        other.stores.into_iter().for_each(|store| self.note_store(store));
    }

    pub fn note_store(&mut self, store: Store) {
        match self.stores.iter_mut().find(|known| known.memory == store.memory && known.corner == store.corner) {
            Some(known) => known.newer = known.newer.min(store.newer),
            None => self.stores.push(store),
        }
    }

    /// The state as the next trip of a loop sees it, where the names that `vary` stand for other values.
    pub fn next_trip(mut self, vary: impl Fn(&Value) -> bool) -> Self {
        for mut store in std::mem::take(&mut self.stores) {
            store.corner.take_if(|corner| corner.iter().any(|(value, _)| value.as_ref().is_some_and(&vary)));
            self.note_store(store);
        }
        for access in self.unordered.iter_mut().filter(|access| matches!(access.memory, Memory::Global(_))) {
            access.owners = None;
            access.kind = if access.kind == Kind::Write { Kind::EarlierWrite } else { access.kind };
        }
        self
    }
}

/// The state at one point of a block, and the instructions placed before and after the one there.
pub struct Point<'a> {
    pub state: &'a mut State,
    pub placed: Vec<Inst>,
    pub then: Vec<Inst>,
    pub span: Span,
}

impl Point<'_> {
    pub fn place(&mut self, op: impl Into<Op>) {
        self.placed.push(Inst::new(op, &[], self.span));
    }

    pub fn barrier_if(&mut self, needed: impl Fn(&Access) -> bool) {
        if self.state.unordered.iter().any(needed) {
            self.place(Op::Barrier);
            self.state.unordered.retain(|access| matches!(access.memory, Memory::Field(..)));
        }
    }

    /// Fences if such an access is unfenced. Other threads learn of it only at the next barrier.
    pub fn fence_if(&mut self, needed: impl Fn(&Access) -> bool) {
        let is_global = |access: &Access| matches!(access.memory, Memory::Global(_));
        let fenced: Vec<Access> = self.state.unfenced.iter().filter(|access| needed(access)).cloned().collect();
        if !fenced.is_empty() {
            let global = fenced.iter().any(is_global);
            self.place(Machine::ProxyFence { global });
            for access in self.state.unfenced.extract_if(.., |access| global || !is_global(access)) {
                if !matches!(access.memory, Memory::Field(..)) {
                    insert(&mut self.state.unordered, access);
                }
            }
        }
    }

    /// Waits for such stores. Other threads learn of it only at the next barrier.
    pub fn await_stores(&mut self, needed: impl Fn(&Memory) -> bool) {
        let wanted = || self.state.stores.iter().filter(|store| needed(&store.memory));
        let Some(newer) = wanted().map(|store| store.newer).min() else { return };
        let landed = wanted().any(|store| matches!(store.memory, Memory::Global(_)));
        self.place(Machine::AwaitStores { newer, landed });
        let finished =
            |store: &mut Store| store.newer >= newer && (landed || !matches!(store.memory, Memory::Global(_)));
        for Store { memory, .. } in self.state.stores.extract_if(.., finished) {
            match memory {
                Memory::Buffer(_) => insert(&mut self.state.unordered, Access::new(memory, Kind::Read)),
                Memory::Global(_) => insert(&mut self.state.unordered, Access::new(memory, Kind::Write)),
                Memory::Field(..) | Memory::Tensor(_) => {}
            }
        }
    }

    pub fn await_conflicts(&mut self, access: &Access) {
        let is_global = matches!(access.memory, Memory::Global(_));
        self.await_stores(|memory| memory.overlaps(&access.memory) && (is_global || access.kind != Kind::Read));
    }

    pub fn ordinary(&mut self, access: Access) {
        self.await_conflicts(&access);
        self.barrier_if(|earlier| earlier.conflicts(&access));
        insert(&mut self.state.unfenced, Access { owners: None, ..access.clone() });
        insert(&mut self.state.unordered, access);
    }

    pub fn asynchronous(&mut self, accesses: &[Access]) {
        let conflicts = |earlier: &Access| accesses.iter().any(|access| earlier.conflicts(access));
        let fills_slot = |earlier: &Access| {
            matches!(earlier.memory, Memory::Field(..))
                && earlier.kind == Kind::Write
                && accesses.iter().any(|access| access.memory == earlier.memory)
        };
        self.fence_if(|earlier| conflicts(earlier) || fills_slot(earlier));
        self.barrier_if(conflicts);
    }

    /// Completes and orders everything so far, for threads that will not follow this state.
    pub fn settle(&mut self) {
        self.await_stores(|_| true);
        self.fence_if(|_| true);
        self.barrier_if(|_| true);
    }
}
