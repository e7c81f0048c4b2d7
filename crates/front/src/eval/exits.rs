//! `break`, `continue` and `return` inside the loops of thread-level code.
//!
//! The IR has no jumps, so each of them sets hidden variables, which branches merge and loops carry like any other.
//! What follows a statement that may have set `Skip` runs under a branch on it, and `Stop` joins the loop's test.

use warploom_ir::{BinaryOp, Block, CompareOp, DType, Inst, LoopKind, Op, Tile, UnaryOp, Value};

use super::frame::{Hidden, Local};
use super::stmt::Flow;
use super::{Builder, Val};
use crate::error::Fallible;

impl Builder {
    /// What a hidden variable holds: nothing, outside the loops of a thread-level function.
    pub(super) fn hidden(&self, variable: Hidden) -> Option<Val> {
        self.frame.locals[self.frame.hidden(variable)].value().cloned()
    }

    fn set(&mut self, variables: &[Hidden], value: &Val) {
        for &variable in variables {
            let name = self.frame.hidden(variable);
            self.frame.locals.set(name, Local::Bound(value.clone()));
        }
    }

    /// `continue`, or with `stop` `break`.
    pub(super) fn leave_trip(&mut self, stop: bool) -> Fallible<()> {
        if self.hidden(Hidden::Skip).is_none() {
            let (what, advice) = match stop {
                true => ("`break`", "use a `while` loop, and make this part of its condition"),
                false => ("`continue`", "put the rest of the loop's body under an `if`"),
            };
            return Err(self.unsupported(crate::syntax::Unsupported(what, advice)));
        }
        self.set(if stop { &[Hidden::Skip, Hidden::Stop] } else { &[Hidden::Skip] }, &Val::of(true));
        Ok(())
    }

    pub(super) fn return_from_loop(&mut self, value: &Val) {
        self.set(&[Hidden::Skip, Hidden::Stop, Hidden::Returned], &Val::of(true));
        self.set(&[Hidden::Result], value);
    }

    /// Runs code in the threads for which `flag` does not hold, and so have not left.
    pub(super) fn where_unset(
        &mut self,
        flag: Hidden,
        run: impl FnOnce(&mut Self) -> Fallible<Flow>,
    ) -> Fallible<Flow> {
        let stay = |this: &mut Self| {
            this.begin_trip();
            run(this)
        };
        match self.hidden(flag) {
            Some(Val::Tile(left)) => {
                let stopped = self.hidden(Hidden::Stop) == Some(left.into());
                self.branch(left, |this| this.leave_trip(stopped).map(|()| Flow::Next), stay)
            }
            Some(left) if left == Val::of(true) => Ok(Flow::Next),
            _ => stay(self),
        }
    }

    pub(super) fn begin_trip(&mut self) {
        if self.frame.threads {
            self.set(&[Hidden::Skip, Hidden::Stop], &Val::of(false));
        }
    }

    /// Whether the trip has ended its loop, unless it cannot have.
    pub(super) fn stopped(&mut self) -> Fallible<Option<Value>> {
        let stop = self.hidden(Hidden::Stop).filter(|stop| *stop != Val::of(false));
        stop.map(|stop| self.number_as(&stop, DType::Bool)).transpose()
    }

    /// Builds a loop, and passes a `return` in it on to the loop around it or to the function.
    pub(super) fn with_exits(&mut self, build: impl FnOnce(&mut Self) -> Fallible<Flow>) -> Fallible<Flow> {
        if !self.frame.threads {
            return build(self);
        }
        let (outermost, span) = (self.hidden(Hidden::Skip).is_none(), self.span);
        self.set(&[Hidden::Returned], &Val::of(false));
        build(self)?;
        let returned = self.hidden(Hidden::Returned).unwrap_or(Val::of(false));
        if !outermost {
            self.set(&[Hidden::Skip, Hidden::Stop], &returned);
            return Ok(Flow::Next);
        }
        let (value, first) = (self.hidden(Hidden::Result), self.frame.hidden(Hidden::Skip));
        self.frame.locals.names().skip(first).for_each(|name| self.frame.locals.set(name, Local::Unset));
        let when = if let Val::Tile(when) = returned { Some(when) } else { None };
        Ok(value.map_or(Flow::Next, |value| Flow::Returned { value, when, span }))
    }

    /// A value like `template` whose numbers are zero, for a loop to carry until a `return` replaces it.
    pub(super) fn blank(&mut self, template: &Val) -> Fallible<Val> {
        let zeros: Vec<Value> =
            template.leaves().into_iter().map(|leaf| self.splat(0, self.tile(leaf).clone())).collect();
        self.rebuild(template, &mut &zeros[..])
    }

    /// `decisive` where `flag` is that, and elsewhere the truth of what `rest` computes.
    pub(super) fn unless(
        &mut self,
        flag: Value,
        decisive: bool,
        rest: impl FnOnce(&mut Self) -> Fallible<Val>,
    ) -> Fallible<Value> {
        let (insts, other) = self.nested(|this| rest(this).and_then(|value| this.number_as(&value, DType::Bool)))?;
        // Arithmetic can run in every thread, and then needs no branch.
        if insts.iter().all(|inst| inst.op.is_pure()) {
            self.insts.extend(insts);
            let op = if decisive { BinaryOp::Or } else { BinaryOp::And };
            return Ok(self.arithmetic(op, flag, other));
        }
        let decided =
            Block { yields: vec![self.splat(decisive.into(), Tile::scalar(DType::Bool))], ..Block::default() };
        let open = Block { insts, yields: vec![other], args: Vec::new() };
        let blocks = if decisive { vec![decided, open] } else { vec![open, decided] };
        let result = self.function.new_value(DType::Bool);
        self.insts.push(Inst { blocks, ..Inst::new(Op::If { cond: flag }, &[result], self.span) });
        Ok(result)
    }

    pub(super) fn not(&mut self, x: Value) -> Value {
        self.emit_like(Op::Unary { op: UnaryOp::Not, x }, x)
    }

    /// Rewrites a loop over a range that can stop early as a `while`, which carries two more values, at the front.
    pub(super) fn make_stoppable(
        &mut self,
        kind: &LoopKind,
        stop: Option<Value>,
        inits: &mut Vec<Value>,
        block: &mut Block,
    ) -> Fallible<bool> {
        let (stop, start, end, step) = match (stop, kind) {
            (Some(stop), &LoopKind::Range { start, end, step, .. }) => (stop, start, end, step),
            (Some(_), LoopKind::Pipe(_)) => {
                let mistake = self.error("a loop over a pipe cannot end before the pipe does");
                return Err(mistake.advise("skip the remaining items with `continue`"));
            }
            _ => return Ok(false),
        };
        let first = self.in_range(start, end, step);
        inits.splice(0..0, [first, start]);
        let (tail, yields) = self.nested(|this| {
            let next = this.arithmetic(BinaryOp::Add, block.args[0], step);
            let (inside, goes_on) = (this.in_range(next, end, step), this.not(stop));
            // An index that wraps has moved against its step.
            let moved = this.in_range(block.args[0], next, step);
            let inside = this.arithmetic(BinaryOp::And, inside, moved);
            Ok([this.arithmetic(BinaryOp::And, inside, goes_on), next])
        })?;
        block.insts.extend(tail);
        block.yields.splice(0..0, yields);
        block.args.insert(0, self.function.new_value(DType::Bool));
        Ok(true)
    }

    fn in_range(&mut self, index: Value, end: Value, step: Value) -> Value {
        let zero = self.splat(0, self.tile(step).clone());
        let [rising, falling] = [CompareOp::Lt, CompareOp::Gt].map(|op| {
            let [toward, short] =
                [[zero, step], [index, end]].map(|[a, b]| self.emit(Op::Compare { op, a, b }, DType::Bool));
            self.arithmetic(BinaryOp::And, toward, short)
        });
        self.arithmetic(BinaryOp::Or, rising, falling)
    }
}
