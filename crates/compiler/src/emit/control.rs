//! Branches and loops.

use warploom_ir::{BinaryOp, Block, CompareOp, DType, Inst, LoopKind, Machine, Op, Value};
use warploom_ptx::{self as ptx, Arith, Operand, Pred, Reg, RegClass};

use super::Emitter;
use super::val::{Val, class_of, ty_of};
use crate::error::{Error, Result};

/// The counter of a loop over a range.
struct Counter {
    dtype: DType,
    start: Val,
    end: Val,
    step: Val,
}

impl<'a> Emitter<'a> {
    /// Runs `emit` in a scope of its own.
    pub(super) fn scoped<T>(&mut self, hoists: bool, emit: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::take(&mut self.elements);
        self.code.open(hoists);
        let outcome = emit(self);
        self.code.close();
        self.elements = outer;
        outcome
    }

    /// Narrow floats cross a join packed in words, the way products and memory want them.
    fn per_word(&self, value: Value) -> usize {
        let (dtype, layout) = (self.f.dtype(value), self.unit.layouts.get(&value));
        let count = if dtype.is_float() { 4 / dtype.bytes().min(4) as usize } else { 1 };
        if layout.is_some_and(|layout| layout.registers().is_multiple_of(count)) { count } else { 1 }
    }

    fn variables(&mut self, value: Value) -> Vec<Reg> {
        let count = self.unit.layouts.get(&value).map_or(1, |layout| layout.registers()) / self.per_word(value);
        let class = if self.per_word(value) > 1 { RegClass::B32 } else { class_of(self.f.dtype(value)) };
        (0..count).map(|_| self.code.fresh(class)).collect()
    }

    fn sources(&mut self, values: &[Value]) -> Vec<Operand> {
        let mut sources = Vec::new();
        for &value in values {
            let (vals, dtype) = (self.registers(value), self.f.dtype(value));
            if self.per_word(value) > 1 {
                sources.extend(self.code.pack(&vals, dtype).into_iter().map(Operand::Reg));
            } else {
                sources.extend(vals.iter().map(|&val| self.code.bits(val, dtype)));
            }
        }
        sources
    }

    /// Assigns all the variables at once, although some may be the sources of others.
    fn assign_all(&mut self, variables: &[Vec<Reg>], sources: Vec<Operand>) {
        let moves: Vec<(Reg, Operand)> =
            variables.iter().flatten().copied().zip(sources).filter(|(to, from)| *from != Operand::Reg(*to)).collect();
        let changing: rustc_hash::FxHashSet<Reg> = moves.iter().map(|(to, _)| *to).collect();
        let saved = |(to, from): (Reg, Operand)| match from {
            Operand::Reg(reg) if changing.contains(&reg) => (to, self.code.variable(reg.class(), reg).into()),
            _ => (to, from),
        };
        let moves: Vec<(Reg, Operand)> = moves.into_iter().map(saved).collect();
        moves.into_iter().for_each(|(to, from)| self.code.assign(to, from));
    }

    fn bind(&mut self, values: &[Value], variables: &[Vec<Reg>]) {
        for (&value, regs) in values.iter().zip(variables) {
            regs.iter().for_each(|&reg| self.code.settle(reg));
            self.owned.insert(value, self.code.depth());
            if self.f.tile(value).is_scalar() {
                self.define_fresh(value, regs[0].into());
            } else if self.per_word(value) > 1 {
                self.define(
                    value,
                    regs.iter().flat_map(|&word| Val::parts(word, self.f.dtype(value))).collect::<Vec<_>>(),
                );
            } else {
                self.define(value, regs.iter().map(|&reg| reg.into()).collect::<Vec<_>>());
            }
        }
    }

    pub(super) fn branch_unless(&mut self, cond: Val, target: ptx::Label) {
        match cond.reg {
            Some(reg) => self.code.branch(Some(!Pred::from(reg)), target),
            None if cond.add == 0 => self.code.branch(None, target),
            None => {}
        }
    }

    pub(super) fn branch(&mut self, inst: &'a Inst, cond: Value, last: bool) -> Result {
        let cond = self.scalar(cond);
        if self.in_combiner {
            // Threads disagree here, and a combining function has no effects: run both sides and choose.
            inst.blocks.iter().try_for_each(|side| self.block(side, false))?;
            for (index, &result) in inst.results.iter().enumerate() {
                let [a, b] = [0, 1].map(|side| self.scalar(inst.blocks[side].yields[index]));
                let chosen = self.code.select(self.f.dtype(result), cond, a, b);
                self.define(result, [chosen]);
            }
            return Ok(());
        }
        let has_else = !inst.blocks[1].insts.is_empty();
        self.fork(cond, has_else, &inst.results, |this, holds| {
            let block = &inst.blocks[usize::from(!holds)];
            this.block(block, last).map(|()| &block.yields[..])
        })
    }

    /// Emits `side` for where the uniform `cond` holds and for where it does not. Each gives the values of `results`.
    pub(super) fn fork<'v, E>(
        &mut self,
        cond: Val,
        has_else: bool,
        results: &[Value],
        mut side: impl FnMut(&mut Self, bool) -> std::result::Result<&'v [Value], E>,
    ) -> std::result::Result<(), E> {
        let variables: Vec<Vec<Reg>> = results.iter().map(|&result| self.variables(result)).collect();
        let (otherwise, end) = (self.code.label(), self.code.label());
        let mut side = |this: &mut Self, holds: bool| {
            this.scoped(false, |this| {
                let yields = side(this, holds)?;
                let sources = this.sources(yields);
                this.assign_all(&variables, sources);
                Ok(())
            })
        };
        self.branch_unless(cond, otherwise);
        side(self, true)?;
        if has_else || !variables.is_empty() {
            self.code.branch(None, end);
        }
        self.code.place(otherwise);
        side(self, false)?;
        self.code.place(end);
        self.bind(results, &variables);
        Ok(())
    }

    pub(super) fn repetition(&mut self, inst: &'a Inst, kind: &LoopKind, inits: &[Value]) -> Result {
        if self.in_combiner {
            return Err(Error::mistake(
                inst.span,
                "a combining function cannot have a run-time loop",
                "use `tl.static_range`",
            ));
        }
        let body = &inst.blocks[0];
        let responses = self.responses.filter(|_| *kind == LoopKind::Programs);
        let counter = match *kind {
            LoopKind::Range { start, end, step, .. } => {
                let dtype = self.f.dtype(start);
                let [start, end, step] = [start, end, step].map(|value| self.scalar(value));
                Some(Counter { dtype, start, end, step })
            }
            LoopKind::Programs if responses.is_none() => {
                let [start, step] = [ptx::Special::CtaidX, ptx::Special::NctaidX]
                    .map(|special| self.code.mov(RegClass::B32, special).into());
                Some(Counter { dtype: DType::U32, start, end: self.programs.expect("the kernel is persistent"), step })
            }
            LoopKind::While | LoopKind::Pipe(_) | LoopKind::Programs => None,
        };
        let runs = match &counter {
            Some(counter) => self.is_before(counter, counter.start, [counter.end; 2]),
            None if responses.is_some() => Val::TRUE,
            None => self.scalar(inits[0]),
        };
        let first = counter.as_ref().map(|counter| self.code.bits(counter.start, counter.dtype));
        let limits = counter.as_ref().map(|counter| self.limits(counter));
        let sources = self.sources(inits);
        let (top, end) = (self.code.label(), self.code.label());
        // What leaves an outer loop would stay in registers through all of its inner ones.
        let innermost = !body.any(&|inst| matches!(inst.op, Op::Loop { .. }));
        let variables = self.scoped(innermost, |this| {
            let variables: Vec<Vec<Reg>> = inst.results.iter().map(|&result| this.variables(result)).collect();
            this.assign_all(&variables, sources);
            let index =
                counter.as_ref().zip(first).map(|(counter, first)| this.code.variable(class_of(counter.dtype), first));
            let thief = responses.map(|responses| this.start_stealing(responses));
            this.branch_unless(runs, end);
            this.code.place(top);
            this.bind(&body.args[body.args.len() - inits.len()..], &variables);
            index.inspect(|&index| this.define_fresh(body.args[0], index.into()));
            thief.inspect(|&thief| this.begin_program(thief, body.args[0]));
            this.house_accumulators(body, &variables);
            this.block(body, false)?;

            this.locate(inst.span);
            let sources = this.sources(&body.yields);
            this.assign_all(&variables, sources);
            let again = match (counter.as_ref().zip(index.zip(limits)), thief) {
                (Some((counter, (index, limits))), _) => this.step(counter, index, limits),
                (None, Some(thief)) => this.take_program(thief),
                (None, None) => variables[0][0].into(),
            };
            let again = this.code.register(again, DType::Bool);
            this.code.branch(Some(again.into()), top);
            Ok::<_, Error>(variables)
        })?;
        self.code.place(end);
        self.bind(&inst.results, &variables);
        Ok(())
    }

    /// A product that accumulates into a rescaled carried value does so in that value's registers. ptxas would copy
    /// its result there on every trip.
    fn house_accumulators(&mut self, body: &Block, variables: &[Vec<Reg>]) {
        let maker = |value: Value| body.insts.iter().find(|inst| inst.results.contains(&value)).map(|inst| &inst.op);
        let alone = |value: Value| self.uses[value.index()] == 1;
        let args = &body.args[body.args.len() - variables.len()..];
        for ((&arg, &yielded), registers) in args.iter().zip(&body.yields).zip(variables) {
            if let Some(&Op::Machine(Machine::Wgmma { acc: Some(acc), .. })) = maker(yielded)
                && maker(acc).is_some_and(|op| op.is_elementwise() && op.operands().contains(&arg))
                && alone(arg)
                && alone(acc)
            {
                self.homes.insert(acc, registers.clone());
            }
        }
    }

    /// What the index must be short of for there to be another trip, going up and going down: the end less one step,
    /// as far as the type reaches. Testing the next index instead would fail where that wraps around.
    fn limits(&mut self, &Counter { dtype, end, step, .. }: &Counter) -> [Val; 2] {
        let least = if dtype.is_signed() { 1 << (dtype.bits() - 1) } else { 0 };
        [(BinaryOp::Max, least), (BinaryOp::Min, !least)].map(|(clamp, edge)| {
            let nearest = self.code.integer(BinaryOp::Add, dtype, Val::from_bits(dtype, edge), step);
            let end = self.code.integer(clamp, dtype, end, nearest);
            self.code.integer(BinaryOp::Sub, dtype, end, step)
        })
    }

    /// Advances the index, and gives whether the loop goes on.
    fn step(&mut self, counter: &Counter, index: Reg, limits: [Val; 2]) -> Val {
        let again = self.is_before(counter, index.into(), limits);
        let step = self.code.operand(counter.step, counter.dtype);
        self.code.push(Arith::binary(ptx::BinaryOp::Add, ty_of(counter.dtype), index, index, step));
        again
    }

    /// Whether the index is short of the first limit, if the loop counts up, or of the second, if it counts down.
    fn is_before(&mut self, &Counter { dtype, step, .. }: &Counter, index: Val, limits: [Val; 2]) -> Val {
        if !dtype.is_signed() {
            return self.code.compare(CompareOp::Lt, dtype, index, limits[0]);
        }
        let [up, down] = [(CompareOp::Lt, limits[0]), (CompareOp::Gt, limits[1])].map(|(op, limit)| {
            let (direction, short) =
                (self.code.compare(op, dtype, Val::ZERO, step), self.code.compare(op, dtype, index, limit));
            self.code.both(direction, short)
        });
        self.code.combine(BinaryOp::Or, DType::Bool, up, down)
    }
}
