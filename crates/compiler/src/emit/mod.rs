//! Prints a lowered function as PTX, one instruction family to a file.
//!
//! In tile code a scalar has one value in all threads of its role, so every branch is uniform. What one
//! lane issues carries a predicate made from the warp's single `elect.sync`, and sits behind no branch.

mod arith;
mod asm;
mod async_copy;
mod atomic;
mod branch_to_issue;
mod cast;
mod code;
mod control;
mod describe;
mod dot;
mod fp8;
mod global;
mod index;
mod integer;
mod mailbox;
mod pipes;
mod prune;
mod reduce;
mod roles;
mod shared;
mod stealing;
mod tcgen05;
mod tensor_memory;
mod thread;
mod tiles;
mod tma;
mod val;

use std::cell::OnceCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use warploom_ir::{Block, DType, Function, Inst, Machine, Op, Rounding, Span, Special, Value, Verified};
use warploom_layout::{Operand, RegisterLayout};
use warploom_ptx::{
    self as ptx, Address, Control, Entry, Loc, Memory, Module, ParamKind, RegClass, Space, Symbol, Ty, Variable,
};

use self::code::Code;
pub use self::describe::entry_name;
use self::roles::Team;
use self::stealing::Responses;
use self::val::{Val, class_of};
use crate::analysis::use_counts;
use crate::error::{Error, Result};
use crate::unit::Unit;
use crate::{Kernel, KernelParam};

/// Large tiles and unrolling multiply, so their own limits do not bound the PTX.
const MAX_INSTRUCTIONS: u32 = 1 << 20;

pub fn emit(function: Verified, unit: &Unit) -> Result<Kernel> {
    let f = &*function;
    let mut module = Module::new(unit.options.target.isa(), unit.options.target.name());
    let mut entry = Entry::new(entry_name(&f.name));
    entry.reqntid = (!unit.threads.open).then_some([32 * unit.warps, 1, 1]);
    entry.maxnreg = unit.registers.or(unit.options.max_registers);
    // Without this, ptxas saves registers, and even spills, to make room for blocks that would not fit anyway.
    entry.minnctapersm = (unit.tensor.columns > 0 || has_registers_to_spare(unit)).then_some(1);
    entry.reqnctapercluster = (unit.options.cluster > 1).then_some([unit.options.cluster, 1, 1]);
    let mut code = Code::new(entry, unit.options.target);
    code.divergent = f.thread_level;
    let responses = Responses::plan(unit);
    let shared_bytes = responses.map_or(unit.shared_bytes, Responses::end);
    let shared = match shared_bytes {
        0 => Val::ZERO,
        _ => code.mov(RegClass::B32, module.add_variable(Variable::dynamic_shared("warploom_shared", 1024))).into(),
    };
    let mut emitter = Emitter {
        f,
        unit,
        files: f.sources.files().map(|file| module.file(&file.path)).collect(),
        team: Team::whole_block(&mut code, unit),
        code,
        held: vec![Held::Nothing; f.value_count()],
        uses: use_counts(f, &f.body),
        owned: FxHashMap::default(),
        homes: FxHashMap::default(),
        exchanges: Vec::new(),
        elements: Default::default(),
        factors: FxHashMap::default(),
        warp_operands: OnceCell::new(),
        params: Vec::new(),
        maps: Vec::new(),
        programs: None,
        responses,
        stolen: None,
        formats: thread::declare_formats(f, &mut module),
        shared,
        in_combiner: false,
    };
    emitter.locate(f.span);
    emitter.parameters();
    emitter.prologue();
    emitter.block(&f.body, true)?;
    emitter.epilogue();
    emitter.code.push(Control::Ret);

    let (params, mut entry) = (emitter.params, emitter.code.finish());
    prune::prune(&mut entry);
    if unit.options.issuing.branch {
        branch_to_issue::branch_to_issue(&mut entry);
    }
    module.entries.push(entry);
    let kernel = describe::kernel(unit, params, ptx::print(&module));
    let (shared_bytes, persistent) = (shared_bytes.max(kernel.shared_bytes), kernel.persistent && responses.is_none());
    Ok(Kernel { shared_bytes, persistent, ..kernel })
}

/// Whether shared memory leaves a multiprocessor so few warps that each can have all the registers it can name.
/// `mma.sync` puts them to use, by loading fragments ahead.
fn has_registers_to_spare(unit: &Unit) -> bool {
    let blocks = unit.options.target.shared_bytes() / unit.shared_bytes.max(1);
    blocks * unit.warps <= 8 && unit.f.body.any(&|inst| matches!(inst.op, Op::Dot { .. }))
}

struct Emitter<'a> {
    f: &'a Function,
    unit: &'a Unit,
    code: Code,
    /// PTX's number for each source file.
    files: Vec<u32>,
    team: Team,
    held: Vec<Held<'a>>,
    uses: Vec<u32>,
    /// The tiles whose registers are theirs alone, with the depth of the scope that made them.
    owned: FxHashMap<Value, usize>,
    /// The registers of a loop that a product is to accumulate this value in.
    homes: FxHashMap<Value, Vec<ptx::Reg>>,
    /// How often the thread has used each mailbox.
    exchanges: Vec<ptx::Reg>,
    elements: index::Elements,
    /// The operands of each tile of float products that a sum may absorb.
    factors: FxHashMap<Value, [Rc<[Val]>; 2]>,
    /// The tiles that `mma.sync` multiplies, and as which operand.
    warp_operands: OnceCell<FxHashMap<Value, Operand>>,
    params: Vec<KernelParam>,
    /// The generic address of each tensor map.
    maps: Vec<Symbol>,
    /// The size of the user's grid, in a kernel that starts fewer blocks.
    programs: Option<Val>,
    /// Where a kernel that steals programs instead hears of them, and the ids of the one that its loop is running.
    responses: Option<Responses>,
    stolen: Option<[ptx::Reg; 3]>,
    /// Where each format of a print is.
    formats: FxHashMap<&'a str, Symbol>,
    /// The address of shared memory.
    shared: Val,
    /// Whether scalars differ by thread, as they do in the combining function of a reduction.
    in_combiner: bool,
}

#[derive(Clone)]
enum Held<'a> {
    Nothing,
    /// A scalar, or the address of a view.
    One(Val),
    Tile(Rc<[Val]>),
    Index(&'a Op),
}

impl<'a> Emitter<'a> {
    fn locate(&mut self, span: Span) {
        let location = self.f.sources.locate(span);
        self.code.loc =
            location.map(|at| Loc { file: self.files[span.file.0 as usize], line: at.line, column: at.column });
    }

    fn declare(&mut self, param: KernelParam, kind: ParamKind) -> Symbol {
        self.params.push(param);
        self.code.entry.add_param(format!("param_{}", self.params.len() - 1), kind)
    }

    fn read_param(&mut self, param: KernelParam, ty: Ty) -> Val {
        let (symbol, d) = (self.declare(param, ParamKind::Scalar(ty)), self.code.fresh(ty.class()));
        self.code.push(Memory::Load { access: Space::Param.into(), ty, d: vec![d], addr: Address::from(symbol) });
        d.into()
    }

    fn parameters(&mut self) {
        // Tensor maps go first, where their alignment wastes nothing.
        for (plan, _) in &self.unit.maps {
            let symbol = self.declare(KernelParam::TensorMap(plan.clone()), ParamKind::Bytes { align: 64, len: 128 });
            self.maps.push(symbol);
        }
        for (index, param) in
            self.f.params.iter().enumerate().filter(|(_, param)| self.uses[param.value.index()] > 0).collect::<Vec<_>>()
        {
            let dtype = self.f.dtype(param.value);
            let ty = if class_of(dtype) == RegClass::B64 { Ty::B64 } else { Ty::B32 };
            let word = self.read_param(KernelParam::Argument { index, bytes: ty.bytes() as usize }, ty);
            let val = match dtype.bits() {
                1 => self.code.cast(word, DType::U32, DType::Bool),
                8 | 16 => Val { part: Some(0), ..word },
                _ => word,
            };
            self.define_fresh(param.value, val);
        }
        if describe::is_persistent(self.f) && self.responses.is_none() {
            self.programs = Some(self.read_param(KernelParam::Programs, Ty::B32));
        }
    }

    fn scalar(&self, value: Value) -> Val {
        match self.held[value.index()] {
            Held::One(val) => val,
            _ => unreachable!("{value:?} is not a scalar or a view"),
        }
    }

    fn layout(&self, value: Value) -> &'a RegisterLayout {
        &self.unit.layouts[&value]
    }

    /// The layout of a tile of data, or that of a scalar: a copy in every thread.
    fn layout_of_any(&self, value: Value) -> Rc<RegisterLayout> {
        let replicated = || Rc::new(RegisterLayout::replicated(self.unit.space(value), self.team.warps));
        self.unit.layouts.get(&value).cloned().unwrap_or_else(replicated)
    }

    /// The thread's elements of a scalar or a tile of data.
    fn registers(&self, value: Value) -> Rc<[Val]> {
        match &self.held[value.index()] {
            Held::Tile(vals) => vals.clone(),
            _ => Rc::new([self.scalar(value)]),
        }
    }

    fn define(&mut self, value: Value, vals: impl Into<Rc<[Val]>>) {
        let vals = vals.into();
        self.held[value.index()] = if self.f.tile(value).is_scalar() { Held::One(vals[0]) } else { Held::Tile(vals) };
    }

    /// Defines a scalar in a register that is its alone, which can therefore be told its trailing zeros.
    fn define_fresh(&mut self, value: Value, val: Val) {
        if let (Some(reg), None, Some(facts)) = (val.reg, val.part, self.unit.strides.get(value)) {
            self.code.restrict(reg, u64::MAX << facts.zeros(0).min(31));
        }
        self.held[value.index()] = Held::One(val);
    }

    /// `last` says that the kernel ends when the block does.
    fn block(&mut self, block: &'a Block, last: bool) -> Result {
        for (position, inst) in block.insts.iter().enumerate() {
            self.locate(inst.span);
            self.inst(inst, last && position + 1 == block.insts.len())?;
            if self.code.instructions > MAX_INSTRUCTIONS {
                let message = format!("this kernel has more than the limit of {MAX_INSTRUCTIONS} instructions");
                return Err(Error::mistake(inst.span, message, "use smaller tiles or more warps, and unroll less"));
            }
        }
        Ok(())
    }

    fn inst(&mut self, inst: &'a Inst, last: bool) -> Result {
        let result = || inst.results[0];
        match &inst.op {
            Op::Cast { rounding: Rounding::TowardZero, .. } if self.f.dtype(result()) == DType::F8E4M3 => {
                return Err(Error::mistake(inst.span, "fp8e4nv cannot be rounded toward zero", "round to nearest"));
            }
            Op::Special(special) => self.special(*special, result()),
            Op::InlineAsm { .. } => self.inline_asm(inst)?,
            Op::Scan { inputs, axis, reverse } => self.scan(inst, inputs, *axis, *reverse)?,
            Op::Dot { a, b, acc, precision } => self.dot_in_registers(result(), [*a, *b], *acc, *precision),
            Op::Load { .. } | Op::Store { .. } | Op::Atomic { .. } | Op::Signal { .. } | Op::Wait { .. } => {
                self.global(inst)
            }
            Op::Barrier => self.barrier(),
            Op::Assert { cond, .. } => self.assertion(*cond),
            // Before Hopper a launch never starts early.
            Op::WaitForPrerequisites | Op::LaunchDependents if !self.code.target.since_hopper() => {}
            Op::WaitForPrerequisites => self.code.push(Control::GriddepWait),
            Op::LaunchDependents => self.code.push(Control::GriddepLaunchDependents),
            Op::If { cond } => self.branch(inst, *cond, last)?,
            Op::Loop { kind, inits } => self.repetition(inst, kind, inits)?,
            Op::Roles(_) => self.roles(inst, last)?,
            Op::TakeTurn => self.take_turn(),
            Op::PassTurn => self.pass_turn(),
            Op::Thread(op) => self.thread(inst, op)?,
            Op::Machine(machine) => self.machine(inst, machine)?,
            Op::Join { .. } | Op::Gather { .. } | Op::Reduce { .. } | Op::AllGather { .. } => unlowered(inst)?,
            Op::MakeDesc { .. } | Op::DescLoad { .. } | Op::DescStore { .. } => unlowered(inst)?,
            Op::Push { .. } | Op::Pop { .. } | Op::Decoded { .. } => unlowered(inst)?,
            op => self.expression(op, result()),
        }
        Ok(())
    }

    fn machine(&mut self, inst: &'a Inst, machine: &'a Machine) -> Result {
        let result = || inst.results[0];
        match *machine {
            Machine::Convert { x } => self.convert(x, result()),
            Machine::Piece { x, digits, index } => self.piece(x, digits, index, result()),
            Machine::Unite { ref pieces, digits } => self.unite(pieces, digits, result()),
            Machine::WarpReduce { ref inputs, axis } => self.warp_reduce(inst, inputs, axis)?,
            Machine::Alloc | Machine::Field { .. } | Machine::View { .. } => self.view(machine, result()),
            Machine::SharedLoad { from } => self.shared_load(from, result()),
            Machine::SharedStore { to, value } => self.shared_store(to, value),
            Machine::ShareWithCluster { to, value } => self.share_with_cluster(to, value),
            Machine::Exchange { mailbox, value } => self.exchange(mailbox, value, result()),
            Machine::ClusterBarrier => self.cluster_barrier(false),
            Machine::SharedGather { from, indices, axis } => self.shared_gather(from, indices, axis, result()),
            Machine::TmaLoad { map, ref offsets, to, ref transfer, multicast } => {
                self.tma_load(map, offsets, to, transfer, multicast);
            }
            Machine::AsyncCopy { to, ptr, mask } => self.async_copy(to, ptr, mask, result()),
            Machine::Prefetch { ptr, mask, every } => self.prefetch(ptr, mask, every),
            Machine::AttachCopies { slot, .. } => {
                let mbar = self.code.address(self.team.claimed[&slot], DType::U32);
                self.code.push(Memory::CpAsyncArrive { noinc: false, mbar });
            }
            Machine::Borrow { .. } | Machine::GiveBack { .. } => {}
            Machine::AwaitLoad { ticket, .. } => self.await_load(ticket),
            Machine::TmaStore { map, ref offsets, from, reduce } => self.tma_store(map, offsets, from, reduce),
            Machine::AwaitStores { newer, landed } => self.code.push(ptx::Tma::Wait { pending: newer, read: !landed }),
            Machine::Wgmma { a, b, acc } => self.wgmma(result(), a, b, acc),
            Machine::AwaitDots { newer, .. } => self.code.push(ptx::Matrix::WgmmaWait { pending: newer }),
            Machine::Tensor(ref op) => self.tensor(inst, op),
            Machine::Claim { pipe, to } => self.claim(pipe, to, result()),
            Machine::Expect { pipe, slot, bytes } => self.expect(pipe, slot, bytes),
            Machine::Publish { slot, .. } => self.publish(slot),
            Machine::Close { pipe } => self.close(pipe),
            Machine::Receive { pipe } => self.receive(pipe, result()),
            Machine::Poll { pipe } => self.poll(pipe, result()),
            Machine::Release { pipe, slot, optional } => self.release(pipe, slot, optional),
            Machine::LeaveTurns => self.leave_turns(),
            Machine::ScheduleFence => self.code.push(Control::Pmevent { mask: 0 }),
            Machine::WarpBarrier => self.code.push(ptx::Barrier::WarpSync { mask: (-1).into() }),
            // The portable path has only one proxy.
            Machine::ProxyFence { .. } if !self.code.target.has_tma() => {}
            Machine::ProxyFence { global } => {
                self.code
                    .push(ptx::Barrier::FenceProxyAsync { space: if global { Space::Generic } else { Space::Shared } });
            }
        }
        Ok(())
    }

    fn special(&mut self, special: Special, result: Value) {
        let code = &mut self.code;
        let mut natural = |register: ptx::Special| {
            let reg = code.mov(RegClass::B32, register);
            Val::from(code.restrict(reg, i32::MAX as u64))
        };
        let val = match (special, self.programs) {
            (Special::NumPrograms(0), Some(programs)) => programs,
            (Special::NumPrograms(axis), _) => natural(ptx::Special::NCTAID[usize::from(axis)]),
            (Special::ProgramId(axis @ 1..), _) if let Some(ids) = self.stolen => ids[usize::from(axis)].into(),
            (Special::ProgramId(axis), _) => natural(ptx::Special::CTAID[usize::from(axis)]),
            (Special::GlobalTimer, _) => code.variable(RegClass::B64, ptx::Special::Globaltimer).into(),
            (Special::Multiprocessor, _) => code.variable(RegClass::B32, ptx::Special::Smid).into(),
        };
        self.define(result, [val]);
    }

    fn assertion(&mut self, cond: Value) {
        let holds = self.registers(cond).iter().fold(Val::TRUE, |all, &one| self.code.both(all, one));
        let fails = self.code.apply(warploom_ir::UnaryOp::Not, DType::Bool, holds);
        self.code.guarded(fails, Control::Trap);
    }
}

fn unlowered(inst: &Inst) -> Result {
    Err(Error::Internal(format!("{:?} was not lowered", inst.op)))
}
