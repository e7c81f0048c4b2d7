//! Loops. One over a tuple or a `static_range` is unrolled; the others become an `Op::Loop`.
//!
//! A run-time loop starts by carrying every variable that its body might assign to. Those that turn out not to change,
//! because the assignment is in a branch that is never compiled, are dropped again.

use warploom_ir::{Block, DType, Inst, LoopKind, Op, Span, Tile, Value};

use super::branch::Condition;
use super::frame::{Hidden, Local, Scope};
use super::stmt::Flow;
use super::{Builder, Range, Val};
use crate::Constant;
use crate::constant::DTYPES;
use crate::error::{Fallible, Mistake};
use crate::syntax::{Body, Expr, Extent, Name};

/// What a run-time loop repeats.
struct Trip<'a> {
    /// The types of the loop's items, and what they are assigned to.
    items: Option<(&'a Expr, Vec<Tile>)>,
    /// The type that the body sees a range's index as.
    index: Option<DType>,
    body: &'a Body,
    /// The test of a `while`, and its value on entry.
    test: Option<(&'a Expr, Value)>,
}

impl Builder {
    pub(super) fn for_loop(&mut self, at: Extent, target: &Expr, over: &Expr, body: &Body) -> Fallible<Flow> {
        let mut index = None;
        let (kind, items) = match self.eval(over)? {
            ref over @ Val::Range(ref range) if let Some(copies) = self.worth_unrolling(range) => {
                let outer = self.context;
                (self.context.copies, self.context.in_loop) = (Some(copies), Some(self.frame.span(at)));
                let flow = self.unrolled(target, over, body);
                self.context = outer;
                return flow;
            }
            Val::Range(range) if !range.unrolled => {
                let (kind, counter, seen) = self.counted(&range)?;
                index = Some(seen);
                (kind, vec![Tile::scalar(counter)])
            }
            Val::Programs => (LoopKind::Programs, vec![Tile::scalar(DType::I32)]),
            Val::Pipe(pipe) => (LoopKind::Pipe(pipe), self.popped_fields(pipe)?),
            over @ (Val::Range(_) | Val::Vector(_) | Val::Tuple(_) | Val::Named(..)) => {
                return self.unrolled(target, &over, body);
            }
            other => {
                let mistake = self.error(format!("cannot loop over {}", self.describe(&other)));
                return Err(mistake.advise("a `for` runs over a range, a tuple, a pipe or `wl.programs()`"));
            }
        };
        self.blame(at);
        let span = self.span;
        if self.frame.threads {
            // As in Python, an index that had a value before the loop has its last one after it.
            self.repeat(kind, &Trip { items: Some((target, items)), index, body, test: None })?;
            return Ok(Flow::Next);
        }
        target.each_target(&mut |name| self.frame.locals.set(name, Local::Unset));
        self.repeat(kind, &Trip { items: Some((target, items)), index, body, test: None })?;
        let after = index.map_or(Local::Gone(Scope::Loop, span), Local::Spent);
        target.each_target(&mut |name| self.frame.locals.set(name, after.clone()));
        Ok(Flow::Next)
    }

    pub(super) fn while_loop(&mut self, at: Extent, test: &Expr, body: &Body) -> Fallible<()> {
        let first = self.loop_condition(test)?;
        if self.splat_bits(first) == Some(0) {
            return Ok(());
        }
        self.blame(at);
        self.repeat(LoopKind::While, &Trip { items: None, index: None, body, test: Some((test, first)) })
    }

    /// A thread's short loops are unrolled, so that its local arrays can stay in registers. This gives how many copies
    /// of the body there will then be.
    fn worth_unrolling(&self, range: &Range) -> Option<usize> {
        const TRIPS: i128 = 32;
        const COPIES: usize = 256;
        let int =
            |bound: &Val| if let Val::Const(Constant::Int(int)) = bound { i32::try_from(*int).ok() } else { None };
        let [start, end, step] = range.bounds.each_ref().map(|bound| int(bound).map(i128::from));
        let trips =
            (end? - start? + step? - step?.signum()).checked_div(step?).filter(|trips| (1..=TRIPS).contains(trips))?;
        Some(trips as usize * self.context.copies.unwrap_or(1)).filter(|&copies| self.frame.threads && copies <= COPIES)
    }

    fn loop_condition(&mut self, test: &Expr) -> Fallible<Value> {
        match self.condition(test)? {
            Condition::Known(holds) => Ok(self.splat(holds.into(), Tile::scalar(DType::Bool))),
            Condition::Runtime(cond) if self.tile(cond).is_scalar() => Ok(cond),
            Condition::Runtime(_) => Err(self.error("the number of trips cannot differ from one element to another")),
        }
    }

    fn unrolled(&mut self, target: &Expr, over: &Val, body: &Body) -> Fallible<Flow> {
        self.begin_trip();
        for item in self.sequence(over)? {
            self.step()?;
            if self.frame.threads {
                self.where_unset(Hidden::Stop, |this| this.assign(target, item).and_then(|()| this.run(&body.stmts)))?;
                continue;
            }
            self.assign(target, item)?;
            match self.run(&body.stmts)? {
                Flow::Next => {}
                Flow::Returned { when: Some(_), span, .. } => {
                    return Err(Mistake::new(span, "cannot return from inside a loop on a run-time condition")
                        .advise("put the statements that it would skip under an `if`"));
                }
                returned => return Ok(returned),
            }
        }
        Ok(Flow::Next)
    }

    /// The loop, the type that it counts in, and the type of its index, which is the common type of the three bounds.
    fn counted(&mut self, range: &Range) -> Fallible<(LoopKind, DType, DType)> {
        let mut args = range.bounds.clone().map(|bound| self.arg(bound));
        let mut dtype = DType::Bool;
        for arg in &mut args {
            let bound = self.tensor(arg)?;
            if self.function.dtype(bound).is_float() {
                return Err(self.expected(arg, "an integer scalar").advise("divide with `//` or `tl.cdiv`, not `/`"));
            }
            dtype = self.common_type(dtype, self.number_type(bound)?, false)?;
            arg.val = bound.into();
        }
        // An unsigned counter cannot count down.
        let downward = matches!(range.bounds[2], Val::Const(Constant::Int(..0)));
        let counter = if downward && !dtype.is_signed() { DType::I64 } else { dtype };
        let [start, end, step] = args.each_ref().map(|arg| self.scalar_int(arg, counter));
        Ok((LoopKind::Range { start: start?, end: end?, step: step?, schedule: range.schedule }, counter, dtype))
    }

    fn repeat(&mut self, kind: LoopKind, trip: &Trip<'_>) -> Fallible<()> {
        let span = self.span;
        let mut assigned = trip.body.assigned.clone();
        let result = self.frame.hidden(Hidden::Result);
        if self.frame.threads {
            trip.items.iter().for_each(|(target, _)| target.each_target(&mut |name| assigned.push(name)));
            assigned.extend([self.frame.hidden(Hidden::Returned), result]);
            assigned.sort_unstable();
            assigned.dedup();
        }
        let (carried, mut block, stop, after) = loop {
            let assigned = assigned.iter();
            let carried: Vec<(Name, Val)> =
                assigned.filter_map(|&name| Some((name, self.frame.locals[name].value()?.clone()))).collect();
            let mark = self.frame.locals.mark();
            let (block, stop) = self.trip(trip, &carried)?;
            let after = self.frame.locals.rewind(mark);
            // A constant that the body changes, such as an argument that equals 1, must start as a run-time value.
            let mut again = false;
            for (name, start) in &carried {
                if after[name].value().is_some_and(|end| !self.same_type(start, end)) {
                    let decayed = self.decay(start.clone())?;
                    again |= decayed != *start;
                    self.frame.locals.set(*name, Local::Bound(decayed));
                }
            }
            if let (None, Some(returned)) =
                (self.frame.locals[result].value(), after.get(&result).and_then(Local::value))
            {
                let blank = self.blank(returned)?;
                self.frame.locals.set(result, Local::Bound(blank));
                again = true;
            }
            if !again {
                break (carried, block, stop, after);
            }
        };

        let mut inits = Vec::from_iter(trip.test.map(|(_, first)| first));
        for (name, start) in &carried {
            inits.extend(start.leaves());
            match after[name].value() {
                Some(end) => block.yields.extend(self.carried_on(*name, start, end, span)?.leaves()),
                None => block.yields.extend(start.leaves()),
            }
        }
        let counts_itself = self.make_stoppable(&kind, stop, &mut inits, &mut block)?;
        let (kind, own) = if counts_itself { (LoopKind::While, 2) } else { (kind, usize::from(trip.test.is_some())) };
        let finals = self.append_loop(kind, inits, block, span);
        let mut finals = &finals[own..];
        for (name, start) in &carried {
            let end = self.rebuild(start, &mut finals)?;
            let local = if after[name].value().is_some() { Local::Bound(end) } else { after[name].clone() };
            self.frame.locals.set(*name, local);
        }
        for (name, inside) in after {
            if matches!(self.frame.locals[name], Local::Unset) && !matches!(inside, Local::Unset) {
                self.frame.locals.set(name, Local::Gone(Scope::Loop, span));
            }
        }
        Ok(())
    }

    /// Builds the body, and gives whether it has stopped the loop. The only yield so far is a `while`'s next test.
    fn trip(&mut self, trip: &Trip<'_>, carried: &[(Name, Val)]) -> Fallible<(Block, Option<Value>)> {
        let (insts, (args, yields, stop)) = self.nested(|this| {
            this.context.in_loop = Some(this.span);
            let mut args = Vec::new();
            if let Some((_, tiles)) = &trip.items {
                args.extend(tiles.iter().map(|tile| this.function.new_value(tile.clone())));
            }
            let item = trip.index.map_or_else(|| Val::one_or_many(&args), |seen| this.convert(args[0], seen).into());
            args.extend(trip.test.map(|_| this.function.new_value(DType::Bool)));
            for (name, start) in carried {
                let leaves = start.leaves().into_iter().map(|leaf| this.function.new_value(this.tile(leaf).clone()));
                let leaves: Vec<Value> = leaves.collect();
                let value = this.rebuild(start, &mut &leaves[..])?;
                this.frame.locals.set(*name, Local::Bound(value));
                args.extend(leaves);
            }
            if let Some((target, _)) = trip.items {
                this.assign(target, item)?;
            }
            this.begin_trip();
            this.run_to_end(&trip.body.stmts, "a loop")?;
            let stop = this.stopped()?;
            let again = trip.test.map(|(test, _)| match stop {
                None => this.loop_condition(test),
                Some(stop) => {
                    let goes_on = this.not(stop);
                    this.unless(goes_on, false, |this| this.loop_condition(test).map(Val::from))
                }
            });
            Ok((args, Vec::from_iter(again.transpose()?), stop))
        })?;
        Ok((Block { args, insts, yields }, stop))
    }

    /// Checks that a variable ends a trip with the type that it began with.
    fn carried_on(&mut self, name: Name, start: &Val, end: &Val, span: Span) -> Fallible<Val> {
        let end = if self.same_type(start, end) { end.clone() } else { self.decay(end.clone())? };
        if self.same_type(start, &end) {
            return Ok(end);
        }
        let (name, was, becomes) = (self.frame.text(name), self.describe(start), self.describe(&end));
        let advice = match end {
            Val::Tile(value) if self.frame.threads => {
                format!("start it with that type, as in `wl.{}(0)`", crate::Item::from(self.function.dtype(value)))
            }
            Val::Tile(value) if self.function.elem(value).pointee().is_none() => {
                let Tile { elem, shape } = self.tile(value);
                let dtype = DTYPES.iter().find(|known| known.0 == elem.repr()).map_or("", |known| known.1);
                format!("start it with that type, as in `tl.zeros({shape:?}, tl.{dtype})`, or convert it in the loop")
            }
            _ => "a variable keeps its type and shape from one trip to the next".to_owned(),
        };
        Err(Mistake::new(span, format!("`{name}` is {was} before this loop, but becomes {becomes} in it"))
            .advise(advice))
    }

    /// Appends the loop without the values that never change, and returns the last value of each of `inits`.
    fn append_loop(&mut self, kind: LoopKind, mut inits: Vec<Value>, mut block: Block, span: Span) -> Vec<Value> {
        let items = block.args.len() - inits.len();
        let mut finals = inits.clone();
        let (mut results, mut fixed) = (Vec::new(), rustc_hash::FxHashMap::default());
        for index in (0..inits.len()).rev() {
            if block.yields[index] == block.args[items + index] {
                block.yields.remove(index);
                fixed.insert(block.args.remove(items + index), inits.remove(index));
            } else {
                finals[index] = self.function.new_value(self.tile(inits[index]).clone());
                results.push(finals[index]);
            }
        }
        if !fixed.is_empty() {
            block.each_use_mut(&mut |value| *value = fixed.get(value).copied().unwrap_or(*value));
        }
        let results = results.into_iter().rev().collect();
        self.insts.push(Inst { op: Op::Loop { kind, inits }, results, blocks: vec![block], span });
        finals
    }
}
