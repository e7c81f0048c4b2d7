//! Expressions.

use std::rc::Rc;

use warploom_ir::{CompareOp, Shape};

use super::branch::Condition;
use super::{Arg, Builder, Range, Val};
use crate::error::{Fallible, Mistake};
use crate::syntax::{Comparison, Comprehension, Expr, ExprKind, Operator, Unsupported};
use crate::{Constant, limits};

impl Builder {
    /// Evaluates an expression, and leaves the blame on it.
    pub(super) fn eval(&mut self, expr: &Expr) -> Fallible<Val> {
        self.blame(expr.at);
        self.step()?;
        let value = match &expr.kind {
            ExprKind::Literal(constant) => return Ok(Val::Const(constant.clone())),
            ExprKind::Name(name) => self.lookup(*name)?,
            _ => limits::with_stack(|| self.compound(expr))?,
        };
        self.blame(expr.at);
        if self.frame.threads { self.adopt_vector(value) } else { Ok(value) }
    }

    pub(super) fn argument(&mut self, expr: &Expr) -> Fallible<Arg> {
        let val = self.eval(expr)?;
        Ok(self.arg(val))
    }

    /// Evaluates a list of expressions, spreading the starred ones.
    pub(super) fn arguments(&mut self, exprs: &[Expr]) -> Fallible<Vec<Arg>> {
        let mut args = Vec::with_capacity(exprs.len());
        for expr in exprs {
            if let ExprKind::Starred(inner) = &expr.kind {
                let spread = self.eval(inner)?;
                args.extend(self.sequence(&spread)?.into_iter().map(|item| self.arg(item)));
            } else {
                args.push(self.argument(expr)?);
            }
        }
        Ok(args)
    }

    fn compound(&mut self, expr: &Expr) -> Fallible<Val> {
        match &expr.kind {
            ExprKind::Literal(_) | ExprKind::Name(_) => self.eval(expr),
            ExprKind::Attribute(of, name) => {
                let of = self.eval(of)?;
                self.blame(expr.at);
                self.attribute(&of, name)
            }
            ExprKind::Call(callee, positional, keywords) => {
                let (callee, positional) = (self.eval(callee)?, self.arguments(positional)?);
                let keywords = keywords.iter().map(|(name, value)| Ok((&**name, self.argument(value)?)));
                let keywords = keywords.collect::<Fallible<_>>()?;
                self.blame(expr.at);
                self.call(&callee, positional, keywords)
            }
            ExprKind::Unary(prefix, operand) => {
                let operand = self.eval(operand)?;
                self.blame(expr.at);
                self.prefixed(*prefix, &operand)
            }
            ExprKind::Binary(op, operands) => {
                let (a, b) = (self.eval(&operands[0])?, self.eval(&operands[1])?);
                self.blame(expr.at);
                self.operate(*op, &a, &b)
            }
            ExprKind::Compare(first, links) => self.chain(expr, first, links),
            ExprKind::Logic(op, operands) if self.frame.threads => self.short_circuit(*op, operands),
            ExprKind::Logic(op, operands) => self.logic(expr, *op, operands),
            ExprKind::Conditional(parts) => {
                let [test, then, otherwise] = &**parts;
                match self.condition(test)? {
                    Condition::Known(holds) => self.eval(if holds { then } else { otherwise }),
                    Condition::Runtime(cond) => {
                        self.blame(expr.at);
                        self.choose(cond, then, otherwise)
                    }
                }
            }
            ExprKind::Tuple(items) => {
                let items = self.arguments(items)?.into_iter().map(|arg| arg.val).collect();
                self.blame(expr.at);
                self.tuple(items)
            }
            ExprKind::Starred(_) => Err(self.error("`*` spreads a tuple only in a call or in another tuple")),
            ExprKind::Index(parts) => {
                let (of, index) = (self.eval(&parts[0])?, self.argument(&parts[1])?);
                self.blame(expr.at);
                self.index(&of, &index)
            }
            ExprKind::Slice(parts) => {
                let [start, end, step] =
                    parts.each_ref().map(|part| part.as_ref().map_or(Ok(Val::NONE), |e| self.eval(e)));
                Ok(Val::Slice(Rc::new([start?, end?, step?])))
            }
            ExprKind::Comprehension(comprehension) => self.comprehension(comprehension),
            ExprKind::Format(pieces) => {
                let mut text = String::new();
                for piece in pieces {
                    let piece = self.eval(piece)?;
                    if self.frame.threads && !piece.leaves().is_empty() {
                        let mistake = self.error("an f-string is made at compile time, and this is a run-time value");
                        return Err(mistake.advise("pass it to `print` or `wl.printf` as an argument"));
                    }
                    text += &self.show(&piece);
                    self.check_string(text.len())?;
                }
                Ok(Val::of(&*text))
            }
            ExprKind::Unsupported(what) => Err(self.unsupported(*what)),
        }
    }

    pub(super) fn unsupported(&self, Unsupported(what, advice): Unsupported) -> Mistake {
        self.error(format!("a kernel cannot contain {what}")).advise(advice)
    }

    fn chain(&mut self, whole: &Expr, first: &Expr, links: &[(Comparison, Expr)]) -> Fallible<Val> {
        let (mut left, mut all) = (self.eval(first)?, Val::of(true));
        for (comparison, right) in links {
            let right = self.eval(right)?;
            self.blame(whole.at);
            let holds = match *comparison {
                Comparison::Order(op) => self.ordered(op, &left, &right)?,
                Comparison::Is { negated } => Val::of((left == right) != negated),
                Comparison::In { negated } => Val::of(self.contains(&right, &left)? != negated),
            };
            all = match (all, holds) {
                (_, holds @ Val::Const(Constant::Bool(false))) => return Ok(holds),
                (Val::Const(_), only) | (only, Val::Const(_)) => only,
                (all, holds) => self.binary(Operator::And, &all, &holds)?,
            };
            left = right;
        }
        Ok(all)
    }

    fn contains(&mut self, collection: &Val, item: &Val) -> Fallible<bool> {
        if let (Val::Const(Constant::Str(text)), Val::Const(Constant::Str(part))) = (collection, item) {
            return Ok(text.contains(&**part));
        }
        if let Val::Const(Constant::Object(_)) = collection {
            let answer = self.call_method(collection, "__contains__", item)?;
            return self.truth(&answer);
        }
        for candidate in self.sequence(collection)? {
            match self.compare(CompareOp::Eq, item, &candidate)? {
                Val::Const(Constant::Bool(true)) => return Ok(true),
                Val::Const(_) => {}
                _ => return Err(self.error("`in` works only on constants").advise("combine `==` tests with `|`")),
            }
        }
        Ok(false)
    }

    /// Constants short-circuit. Run-time operands are all evaluated, and combined element by element.
    fn logic(&mut self, whole: &Expr, op: Operator, operands: &[Expr]) -> Fallible<Val> {
        let (mut combined, mut last) = (None, Val::NONE);
        for operand in operands {
            last = self.eval(operand)?;
            if let Val::Tile(value) = last {
                let value = self.boolean(value, if op == Operator::And { "and" } else { "or" })?.into();
                self.blame(whole.at);
                combined = Some(match combined {
                    Some(earlier) => self.binary(op, &earlier, &value)?,
                    None => value,
                });
            } else if self.truth(&last)? == (op == Operator::Or) {
                return Ok(last);
            }
        }
        Ok(combined.unwrap_or(last))
    }

    fn comprehension(&mut self, comprehension: &Comprehension) -> Fallible<Val> {
        let over = self.eval(&comprehension.over)?;
        let mut shadowed = Vec::new();
        comprehension.target.each_target(&mut |name| shadowed.push((name, self.frame.locals[name].clone())));
        let mut items = Vec::new();
        'items: for item in self.sequence(&over)? {
            self.assign(&comprehension.target, item)?;
            for filter in &comprehension.filters {
                let keep = self.eval(filter)?;
                if !self.truth(&keep)? {
                    continue 'items;
                }
            }
            items.push(self.eval(&comprehension.item)?);
        }
        shadowed.into_iter().for_each(|(name, local)| self.frame.locals.set(name, local));
        self.tuple(items)
    }

    /// The items of a tuple, or of a range with constant bounds.
    pub fn sequence(&self, value: &Val) -> Fallible<Vec<Val>> {
        match value {
            Val::Tuple(_) | Val::Named(..) => Ok(value.items().to_vec()),
            Val::Range(range) => self.unroll(range),
            Val::Vector(vector) => Ok(vector.rows()),
            Val::Const(Constant::Object(object)) if let Some(items) = object.items() => {
                Ok(items.into_iter().map(Val::from).collect())
            }
            other => Err(self.error(format!("expected a tuple, found {}", self.describe(other)))),
        }
    }

    fn unroll(&self, range: &Range) -> Fallible<Vec<Val>> {
        let [start, end, step] = range.bounds.each_ref().map(|bound| self.int(&self.arg(bound.clone())));
        let (start, end, step) = (start?, end?, step?);
        let mut items = Vec::new();
        let mut next = Some(start);
        while let Some(index) = next.filter(|&index| if step > 0 { index < end } else { index > end }) {
            if items.len() as i128 == limits::UNROLL {
                let mistake = self.error(format!("this unrolls to more than the limit of {} trips", limits::UNROLL));
                return Err(mistake.advise("use `range`, which is a run-time loop"));
            }
            self.step()?;
            items.push(Val::Const(Constant::Int(index)));
            next = index.checked_add(step);
        }
        Ok(items)
    }

    fn index(&mut self, of: &Val, index: &Arg) -> Fallible<Val> {
        if self.context.threads
            && let Some(part) = self.thread_index(of, index)?
        {
            return Ok(part);
        }
        match (of, &index.val) {
            (Val::Tile(tile), _) => {
                let from = self.shape(*tile);
                let (mut shape, mut axes) = (Shape::new(), from.iter().copied());
                for item in index.val.items() {
                    match item {
                        Val::Const(Constant::None) => shape.push(1),
                        Val::Slice(parts) if parts.iter().all(Val::is_none) => shape.extend(axes.next()),
                        _ => {
                            let mistake = Mistake::new(index.span, "a tile can be indexed only by `None` and `:`");
                            return Err(mistake.advise(if self.function.elem(*tile).pointee().is_some() {
                                "to read through a pointer, write `tl.load(pointer + offset)`"
                            } else {
                                "pick elements with `tl.gather` or `tl.where`, or take an equal part with `wl.part`"
                            }));
                        }
                    }
                }
                shape.extend(axes);
                Ok(self.reshape(*tile, shape)?.into())
            }
            (Val::Named(_, tuple), _) => self.index(tuple, index),
            (Val::Tuple(items), Val::Slice(parts)) => {
                let bound = |part: &Val| self.optional(&self.arg(part.clone()), Self::int);
                let (count, step) = (items.len() as i128, bound(&parts[2])?.unwrap_or(1));
                if step == 0 {
                    return Err(Mistake::new(index.span, "a slice's step cannot be zero"));
                }
                let (low, high) = if step > 0 { (0, count) } else { (-1, count - 1) };
                let clip = |at: i128| (if at < 0 { at + count } else { at }).clamp(low, high);
                let start = bound(&parts[0])?.map_or(if step > 0 { low } else { high }, clip);
                let end = bound(&parts[1])?.map_or(if step > 0 { high } else { low }, clip);
                let positions = (0..count).map(|k| start.saturating_add(step.saturating_mul(k)));
                let positions = positions.take_while(|&at| if step > 0 { at < end } else { at > end });
                Ok(positions.map(|at| items[at as usize].clone()).collect())
            }
            (Val::Tuple(items), _) => Ok(items[self.position(items.len(), index)?].clone()),
            (Val::Const(Constant::Object(_)), key) => self.call_method(of, "__getitem__", key),
            _ => Err(self.error(format!("{} cannot be indexed", self.describe(of)))),
        }
    }

    /// Where an index, perhaps negative, points in a tuple.
    pub(super) fn position(&self, count: usize, index: &Arg) -> Fallible<usize> {
        let at = self.int(index)?;
        let position = usize::try_from(if at < 0 { at + count as i128 } else { at }).ok().filter(|&at| at < count);
        position.ok_or_else(|| Mistake::new(index.span, format!("index {at} is outside a tuple of length {count}")))
    }
}
