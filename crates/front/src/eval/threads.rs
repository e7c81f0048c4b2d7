//! The ways into thread-level code: a whole kernel, or a function that tile code calls.

use warploom_ir::thread::{Shuffle, Space, Thread};
use warploom_ir::{Block, CompareOp, DType, Elem, Inst, LoopKind, Op, Special, Tile, Value};

use super::stmt::Flow;
use super::{Arg, Builder, Val};
use crate::error::{Fallible, Mistake};
use crate::syntax::{Operator, Stmt};
use crate::threads::{Array, ThreadArgument};

impl Builder {
    pub fn require_threads(&self, what: &str) -> Fallible<()> {
        if self.context.threads {
            return Ok(());
        }
        let mistake = self.error(format!("{what} works only in thread-level code"));
        Err(mistake.advise("put it in a `@wl.kernel`, or in a `@wl.func` that this kernel calls"))
    }

    pub(super) fn thread_parameter(&mut self, name: &str, argument: ThreadArgument) -> Val {
        let several = |this: &mut Self, what: &str, count: u32, dtype: DType| -> Vec<Value> {
            (0..count).map(|index| this.param(format!("{name}{what}[{index}]"), dtype.into(), 1)).collect()
        };
        match argument {
            ThreadArgument::Array { item, rank, dense, wide, aligned } => {
                let base = self.param(name.to_owned(), Elem::Ptr(item.dtype), 1);
                let shape = several(self, ".shape", rank.into(), DType::I32).into_iter().map(Val::from).collect();
                let index = if wide { DType::I64 } else { DType::I32 };
                let strides = several(self, ".strides", rank.into(), index);
                let mut strides: Vec<Val> = strides.into_iter().map(Val::from).collect();
                if let Some(last) = strides.last_mut().filter(|_| dense) {
                    *last = self.splat(item.count().into(), Tile::scalar(index)).into();
                }
                let alignment = if aligned { item.widest() } else { item.dtype.bytes() };
                Array { space: Space::Global, item, base, shape, strides, alignment }.into()
            }
            ThreadArgument::Vector(item) => Val::from_parts(item, several(self, "", item.count(), item.dtype)),
            ThreadArgument::Domain(rank) => several(self, "", rank.into(), DType::U32).into_iter().collect(),
        }
    }

    /// With a `domain`, the threads of all the blocks stand in one row, and those beyond its end do nothing.
    pub(super) fn thread_kernel(&mut self, body: &[Stmt], domain: Option<ThreadArgument>) -> Fallible<()> {
        (self.function.thread_level, self.context.threads) = (true, true);
        match domain {
            None => self.run(body)?,
            Some(domain) => {
                let inside = self.place_in(domain)?;
                self.branch(inside, |this| this.run(body), |_| Ok(Flow::Next))?
            }
        };
        self.build_team()?;
        let mut insts = std::mem::take(&mut self.insts);
        self.check_thread_code(&insts, true)?;
        self.gather_pushes(&mut insts);
        self.insts = insts;
        Ok(())
    }

    /// Works out `wl.tid()`, whose last axis runs fastest, and gives whether the thread is in the domain.
    fn place_in(&mut self, domain: ThreadArgument) -> Fallible<Value> {
        let extents = self.thread_parameter("dim", domain);
        let ops = [Op::Special(Special::ProgramId(0)), Thread::Extent(0).into(), Thread::Index(0).into()];
        let [block, threads, thread] = ops.map(|op| {
            let signed = self.emit(op, DType::I32);
            Val::from(self.convert(signed, DType::U32))
        });
        let first = self.binary(Operator::Mul, &block, &threads)?;
        let mut rest = self.binary(Operator::Add, &first, &thread)?;
        let size = extents.items().iter().try_fold(Val::of(1), |size, n| self.binary(Operator::Mul, &size, n))?;
        let inside = self.compare(CompareOp::Lt, &rest, &size)?;
        let mut indices = Vec::new();
        for extent in extents.items().iter().skip(1).rev() {
            let above = self.binary(Operator::FloorDiv, &rest, extent)?;
            let whole = self.binary(Operator::Mul, &above, extent)?;
            let index = self.binary(Operator::Sub, &rest, &whole)?;
            indices.insert(0, self.number_as(&index, DType::I32)?);
            rest = above;
        }
        indices.insert(0, self.number_as(&rest, DType::I32)?);
        self.tid = Some(Val::one_or_many(&indices));
        self.number_as(&inside, DType::Bool)
    }

    /// Runs a call from tile code in each thread. What it takes and gives are tiles with one element for each.
    pub(super) fn in_each_thread(
        &mut self,
        args: &mut [Option<Arg>],
        run: impl FnOnce(&mut Self, &mut [Option<Arg>]) -> Fallible<Val>,
    ) -> Fallible<Val> {
        let threads = 32 * self.context.warps.unwrap_or(self.options.num_warps);
        let (mut inputs, mut block, span) = (Vec::new(), Block::default(), self.span);
        for arg in args.iter_mut().flatten() {
            let mut leaves = arg.val.leaves();
            for leaf in &mut leaves {
                match self.function.shape(*leaf) {
                    [] => continue,
                    shape if shape == [threads] => inputs.push(*leaf),
                    _ => {
                        let mistake = self.expected(arg, &format!("a scalar, or a tile of shape [{threads}]"));
                        return Err(mistake.advise("each thread takes one element; pass a pointer for it to read more"));
                    }
                }
                *leaf = self.function.new_value(Tile::scalar(self.function.elem(*leaf)));
                block.args.push(*leaf);
            }
            arg.val = self.rebuild(&arg.val, &mut &leaves[..])?;
        }
        let result;
        (block.insts, (result, block.yields)) = self.nested(|this| {
            this.context.threads = true;
            let result = run(this, args)?;
            let mut yields = result.leaves();
            // The first result is what tells the inputs their layout.
            yields.extend((yields.is_empty() && !inputs.is_empty()).then(|| this.splat(0, Tile::scalar(DType::I32))));
            Ok((result, yields))
        })?;
        self.check_thread_code(&block.insts, false)?;
        let tiles =
            block.yields.iter().map(|&own| self.function.new_value(Tile::new(self.function.elem(own), &[threads])));
        let results: Vec<Value> = tiles.collect();
        self.insts.push(Inst { blocks: vec![block], ..Inst::new(Thread::Region { inputs }, &results, span) });
        let template = as_tiles(&result).ok_or_else(|| {
            Mistake::new(span, format!("{} cannot be returned to tile code", self.describe(&result)))
                .advise("return numbers or vectors, which become tiles")
        })?;
        self.rebuild(&template, &mut &results[..])
    }

    /// The functions of the tile language work in a thread only as far as they are arithmetic on scalars.
    fn check_thread_code(&self, insts: &[Inst], has_roles: bool) -> Fallible<()> {
        for inst in insts {
            let allowed = match &inst.op {
                Op::Roles(_) | Op::Push { .. } | Op::Pop { .. } | Op::TakeTurn | Op::PassTurn => has_roles,
                Op::Loop { kind: LoopKind::Pipe(_), .. } => has_roles,
                Op::Loop { kind, .. } => *kind != LoopKind::Programs,
                Op::Const(_) | Op::Special(_) | Op::InlineAsm { .. } | Op::Assert { .. } | Op::If { .. } => true,
                Op::Thread(_) | Op::WaitForPrerequisites | Op::LaunchDependents => true,
                op => op.is_elementwise(),
            };
            let mut values = inst.op.operands().into_iter().chain(inst.results.iter().copied());
            if !allowed || !values.all(|value| self.tile(value).is_scalar()) {
                return Err(Mistake::new(inst.span, "this is for tile-level code, and a thread cannot do it alone")
                    .advise("a thread computes on numbers and vectors, and reads and writes memory as `x[i]`"));
            }
            inst.blocks.iter().try_for_each(|block| self.check_thread_code(&block.insts, has_roles))?;
        }
        Ok(())
    }

    /// A role pushes one item, which is that of its first thread, and hands over what all its threads have written.
    fn gather_pushes(&mut self, insts: &mut Vec<Inst>) {
        for mut inst in std::mem::take(insts) {
            inst.blocks.iter_mut().for_each(|block| self.gather_pushes(&mut block.insts));
            if let Op::Push { .. } = inst.op {
                let (f, span) = (&mut self.function, inst.span);
                let mask = f.append(insts, Op::Const(u32::MAX.into()), DType::U32, span);
                let lane = f.append(insts, Op::Const(0), DType::I32, span);
                insts.push(Inst::new(Thread::SyncWarp { mask }, &[], span));
                inst.op.each_operand_mut(|x| {
                    let first = Thread::Shuffle { mode: Shuffle::Index, x: *x, lane, mask };
                    *x = f.append(insts, first, f.tile(*x).clone(), span);
                });
            }
            insts.push(inst);
        }
    }
}

/// The shape that a thread's result has in tile code, where a vector is a tuple.
fn as_tiles(result: &Val) -> Option<Val> {
    match result {
        Val::Vector(vector) => Some(vector.parts.iter().copied().collect()),
        Val::Tuple(items) => items.iter().map(as_tiles).collect(),
        Val::Array(_) | Val::Window(_) => None,
        other => Some(other.clone()),
    }
}
