//! Thread-level code, where scalars differ by thread and every thread performs its own effects.

use rustc_hash::FxHashMap;
use warploom_ir::thread::{self, Shuffle, Thread, Vote};
use warploom_ir::{self as ir, DType, Function, Inst, Op, Value};
use warploom_ptx::{
    Access, Address, Barrier, Control, Convert, Memory, Module, Reg, RegClass, Scope, Sem, ShflMode, Space, Special,
    Symbol, Ty, Variable, VoteMode, Warp,
};

use super::Emitter;
use super::atomic::Update;
use super::code::{Pure, bits_of};
use super::val::{Val, class_of, memory_form};
use crate::error::Result;

/// Puts each format string of the function in global memory.
pub fn declare_formats<'a>(f: &'a Function, module: &mut Module) -> FxHashMap<&'a str, Symbol> {
    let mut formats = FxHashMap::default();
    f.body.walk(&mut |inst| {
        if let Op::Thread(Thread::Print { format, .. } | Thread::PrintTile { format, .. }) = &inst.op {
            let name = format!("format_{}", formats.len());
            formats.entry(format.as_str()).or_insert_with(|| {
                let text = Variable::new(name, Space::Global, 1, format.len() as u32 + 1);
                module.add_variable(Variable { init: format.bytes().chain([0]).collect(), ..text })
            });
        }
    });
    formats
}

impl<'a> Emitter<'a> {
    pub(super) fn thread(&mut self, inst: &'a Inst, op: &'a Thread) -> Result {
        let val = match *op {
            Thread::Region { ref inputs } => return self.region(inst, inputs),
            Thread::Index(0) => self.team.thread,
            Thread::Index(axis) if self.unit.threads.open => self.bounded(Special::TID[usize::from(axis)], 1023),
            Thread::Index(_) => Val::ZERO,
            Thread::Extent(axis) if self.unit.threads.open => self.bounded(Special::NTID[usize::from(axis)], 2047),
            Thread::Extent(axis) => Val::constant(if axis == 0 { 32 * i64::from(self.team.warps) } else { 1 }),
            Thread::Lane => self.bounded(Special::Laneid, 31),
            Thread::Array { space: thread::Space::Local, bytes, .. } => {
                let array = self.local(bytes);
                self.code.mov(RegClass::B32, array).into()
            }
            Thread::Array { bytes, offset, .. } => {
                let own = self.code.multiply(DType::U32, self.team.copy, Val::constant(bytes.into()));
                self.code.add(DType::U32, self.shared.offset(DType::U32, offset), own)
            }
            Thread::Remote { address, rank } => {
                let (space, [a, rank]) = (Space::SharedCluster, [address, rank].map(|value| self.word(value).into()));
                self.code
                    .pure(RegClass::B32, |d| Pure::Convert(Convert::Mapa { space, ty: Ty::U32, d, a, rank }))
                    .into()
            }
            Thread::Atomic { op, space, address, value, compare } => {
                let (access, addr) = self.place(space, address, Some(Sem::Relaxed));
                let returns = self.uses[inst.results[0].index()] > 0;
                let update = Update { op, access, dtype: self.f.dtype(value), returns };
                let (value, compare) = (self.scalar(value), compare.map(|compare| self.scalar(compare)));
                self.code.update(update, Val::TRUE, addr, &[value], compare).pop().unwrap_or(Val::ZERO)
            }
            Thread::Shuffle { mode, x, lane, mask } => self.lane_shuffle(mode, x, lane, mask),
            Thread::Vote { mode, cond, mask } => {
                let (mode, class) = match mode {
                    Vote::All => (VoteMode::All, RegClass::Pred),
                    Vote::Any => (VoteMode::Any, RegClass::Pred),
                    Vote::Ballot => (VoteMode::Ballot, RegClass::B32),
                };
                let (d, p) = (self.code.fresh(class), self.word(cond).into());
                let mask = self.code.operand(self.scalar(mask), DType::U32);
                self.code.push(Warp::Vote { mode, d, p, mask });
                d.into()
            }
            Thread::ActiveMask => {
                let d = self.code.fresh(RegClass::B32);
                self.code.push(Warp::Activemask { d });
                d.into()
            }
            _ => {
                self.thread_statement(inst, op);
                return Ok(());
            }
        };
        self.define(inst.results[0], [val]);
        Ok(())
    }

    /// The operations that do not have exactly one result.
    fn thread_statement(&mut self, inst: &Inst, op: &Thread) {
        match *op {
            Thread::Load { space, address, ordered } => {
                let (access, addr) = self.place(space, address, ordered.then_some(Sem::Acquire));
                let dtype = self.f.dtype(inst.results[0]);
                let (ty, class, count) = memory_form(dtype, inst.results.len());
                let d: Vec<Reg> = (0..count).map(|_| self.code.fresh(class)).collect();
                self.code.push(Memory::Load { access, ty, d: d.clone(), addr });
                for (&result, val) in inst.results.iter().zip(self.code.unpack(&d, dtype, inst.results.len())) {
                    self.define(result, [val]);
                }
            }
            Thread::Store { space, address, ref values, ordered } => {
                let (access, addr) = self.place(space, address, ordered.then_some(Sem::Release));
                let (dtype, vals) = (self.f.dtype(values[0]), Vec::from_iter(values.iter().map(|&v| self.scalar(v))));
                let values = self.code.pack(&vals, dtype).into_iter().map(Into::into).collect();
                self.code.push(Memory::Store { access, ty: memory_form(dtype, vals.len()).0, addr, values });
            }
            Thread::Fence(scope) => {
                let scope = match scope {
                    ir::Scope::Block => Scope::Cta,
                    ir::Scope::Gpu => Scope::Gpu,
                    ir::Scope::System => Scope::Sys,
                };
                self.code.push(Barrier::Fence { sem: Sem::Sc, scope });
            }
            Thread::SyncWarp { mask } => {
                let mask = self.code.operand(self.scalar(mask), DType::U32);
                self.code.push(Barrier::WarpSync { mask });
            }
            Thread::SyncThreads => self.barrier(),
            Thread::SyncCluster => {
                self.code.push(Barrier::ClusterArrive { relaxed: false, aligned: false });
                self.code.push(Barrier::ClusterWait { aligned: false });
            }
            Thread::Print { ref format, ref args } => {
                let args: Vec<_> = args.iter().map(|&arg| (self.scalar(arg), self.f.dtype(arg))).collect();
                let buffer = self.local(8 * args.len() as u32);
                self.print(Val::TRUE, format, buffer, &args);
            }
            Thread::PrintTile { ref format, ref position, value } => {
                let (layout, values) = (self.layout_of_any(value), || position.iter().copied().chain([value]));
                let columns: Vec<_> = values().map(|v| (self.in_layout(v, &layout), self.f.dtype(v))).collect();
                let (owner, buffer) = (self.is_owner(&layout), self.local(8 * columns.len() as u32));
                for register in 0..layout.registers() {
                    let args: Vec<_> = columns.iter().map(|(vals, dtype)| (vals[register], *dtype)).collect();
                    self.print(owner, format, buffer, &args);
                }
            }
            _ => unreachable!("{op:?} is an expression"),
        }
    }

    fn region(&mut self, inst: &'a Inst, inputs: &[Value]) -> Result {
        let block = &inst.blocks[0];
        for (&input, &arg) in inputs.iter().zip(&block.args) {
            let own = self.in_layout(input, self.layout(inst.results[0]));
            self.define(arg, own);
        }
        let outer = std::mem::replace(&mut self.code.divergent, true);
        self.block(block, false)?;
        self.code.divergent = outer;
        // Tile code takes a warp to be converged.
        self.code.push(Barrier::WarpSync { mask: (-1).into() });
        for (&result, &own) in inst.results.iter().zip(&block.yields) {
            self.define(result, [self.scalar(own)]);
        }
        Ok(())
    }

    fn bounded(&mut self, register: Special, bits: u64) -> Val {
        let reg = self.code.mov(RegClass::B32, register);
        self.code.restrict(reg, bits).into()
    }

    fn word(&mut self, value: Value) -> Reg {
        self.code.register(self.scalar(value), self.f.dtype(value))
    }

    fn local(&mut self, bytes: u32) -> Symbol {
        let name = format!("local_{}", self.code.entry.variables.len());
        self.code.entry.add_variable(Variable::new(name, Space::Local, 16, bytes.max(16)))
    }

    /// An ordered access synchronizes with every thread that can reach its memory.
    fn place(&mut self, space: thread::Space, address: Value, sem: Option<Sem>) -> (Access, Address) {
        let (space, scope) = match space {
            thread::Space::Global => (Space::Global, Scope::Gpu),
            thread::Space::Cluster => (Space::SharedCluster, Scope::Cluster),
            thread::Space::Shared if self.unit.options.cluster > 1 => (Space::Shared, Scope::Cluster),
            thread::Space::Shared => (Space::Shared, Scope::Cta),
            thread::Space::Local => (Space::Local, Scope::Cta),
        };
        let access = sem.map_or(space.into(), |sem| Access::ordered(space, sem, scope));
        (access, self.code.address(self.scalar(address), self.f.dtype(address)))
    }

    fn lane_shuffle(&mut self, mode: Shuffle, x: Value, lane: Value, mask: Value) -> Val {
        let (mode, clamp) = match mode {
            Shuffle::Index => (ShflMode::Idx, 31),
            Shuffle::Up => (ShflMode::Up, 0),
            Shuffle::Down => (ShflMode::Down, 31),
            Shuffle::Xor => (ShflMode::Bfly, 31),
        };
        let [lane, mask] = [lane, mask].map(|value| self.code.operand(self.scalar(value), DType::U32));
        self.code.through_words(self.scalar(x), self.f.dtype(x), |code, word| {
            let d = code.fresh(RegClass::B32);
            code.push(Warp::Shfl { mode, d, in_range: None, a: word.into(), lane, clamp: clamp.into(), mask });
            d
        })
    }

    /// `vprintf` takes its arguments in memory, each aligned to its size.
    fn print(&mut self, guard: Val, format: &str, buffer: Symbol, args: &[(Val, DType)]) {
        let mut end = 0u32;
        for &(val, dtype) in args {
            let offset = end.next_multiple_of(dtype.bytes());
            end = offset + dtype.bytes();
            let (addr, values) = (Address::new(buffer, offset as i32), vec![self.code.register(val, dtype).into()]);
            self.code.push(Memory::Store { access: Space::Local.into(), ty: bits_of(class_of(dtype)), addr, values });
        }
        let [format, args] = [(Space::Global, self.formats[format]), (Space::Local, buffer)].map(|(space, symbol)| {
            let a = self.code.mov(RegClass::B64, symbol).into();
            self.code.pure(RegClass::B64, |d| Pure::Convert(Convert::Cvta { space, to_space: false, d, a }))
        });
        let d = self.code.fresh(RegClass::B32);
        self.code.guarded(guard, Control::Vprintf { d, format, args });
    }
}
