//! Statements.

use warploom_ir::Value;

use super::branch::Condition;
use super::frame::{Hidden, Local};
use super::{Builder, Val};
use crate::builtins::meta;
use crate::error::{Fallible, Mistake};
use crate::limits;
use crate::syntax::{Expr, ExprKind, Stmt, StmtKind};

/// How a statement ends.
#[derive(Clone)]
pub enum Flow {
    Next,
    /// The function has returned: always, or if `when` holds at run time.
    Returned {
        value: Val,
        when: Option<Value>,
        span: warploom_ir::Span,
    },
}

impl Builder {
    pub(super) fn run(&mut self, stmts: &[Stmt]) -> Fallible<Flow> {
        for (index, stmt) in stmts.iter().enumerate() {
            match limits::with_stack(|| self.statement(stmt))? {
                Flow::Next if self.hidden(Hidden::Skip).is_some_and(|skip| skip != Val::of(false)) => {
                    let rest = &stmts[index + 1..];
                    return if rest.is_empty() {
                        Ok(Flow::Next)
                    } else {
                        self.where_unset(Hidden::Skip, |this| this.run(rest))
                    };
                }
                Flow::Next => {}
                // The IR has no return, so what follows one runs in the other side of a branch.
                Flow::Returned { value, when: Some(returned), span } if index + 1 < stmts.len() => {
                    let early = Flow::Returned { value, when: None, span };
                    return self.branch(returned, |_| Ok(early), |this| this.run(&stmts[index + 1..]));
                }
                returned => return Ok(returned),
            }
        }
        Ok(Flow::Next)
    }

    /// Runs statements that must not return, because they are the body of `what`.
    pub(super) fn run_to_end(&mut self, stmts: &[Stmt], what: &str) -> Fallible<()> {
        match self.run(stmts)? {
            Flow::Next => Ok(()),
            Flow::Returned { span, .. } => Err(Mistake::new(span, format!("cannot return from inside {what}"))
                .advise("put the statements that it would skip under an `if`")),
        }
    }

    fn statement(&mut self, stmt: &Stmt) -> Fallible<Flow> {
        self.blame(stmt.at);
        match &stmt.kind {
            StmtKind::Expr(expr) => {
                if let Val::Role(_) | Val::Turn = self.eval(expr)? {
                    return Err(self.error("this does nothing on its own").advise("use it in a `with` statement"));
                }
            }
            StmtKind::Assign { targets, value, constexpr } => {
                let value = self.eval(value)?;
                // A constant that goes into an array takes the array's type, with all its digits.
                let stored =
                    targets.iter().all(|target| matches!(target.kind, ExprKind::Index(_) | ExprKind::Attribute(..)));
                let value = if *constexpr || stored { value } else { self.assigned(value)? };
                targets.iter().try_for_each(|target| self.assign(target, value.clone()))?;
            }
            StmtKind::Update { target, op, value }
                if self.frame.threads && !matches!(target.kind, ExprKind::Name(_)) =>
            {
                let value = self.eval(value)?;
                self.assign_part(target, Some(*op), value)?;
            }
            StmtKind::Update { target, op, value } => {
                let (old, operand) = (self.eval(target)?, self.eval(value)?);
                self.blame(stmt.at);
                let new = self.operate(*op, &old, &operand)?;
                let new = self.assigned(new)?;
                self.assign(target, new)?;
            }
            StmtKind::If { test, then, otherwise } => {
                return match self.condition(test)? {
                    Condition::Known(holds) => self.run(if holds { then } else { otherwise }),
                    Condition::Runtime(cond) => self.branch(cond, |this| this.run(then), |this| this.run(otherwise)),
                };
            }
            StmtKind::For { target, over, body } => {
                return self.with_exits(|this| this.for_loop(stmt.at, target, over, body));
            }
            StmtKind::While { test, body } => {
                return self.with_exits(|this| this.while_loop(stmt.at, test, body).map(|()| Flow::Next));
            }
            StmtKind::Break => self.leave_trip(true)?,
            StmtKind::Continue => self.leave_trip(false)?,
            StmtKind::With { context, target, body } => self.with(context, target.as_ref(), body)?,
            StmtKind::Return(value) => {
                let value = value.as_ref().map_or(Ok(Val::NONE), |value| self.eval(value))?;
                self.blame(stmt.at);
                let value = self.assigned(value)?;
                if self.hidden(Hidden::Skip).is_none() {
                    return Ok(Flow::Returned { value, when: None, span: self.span });
                }
                self.return_from_loop(&value);
            }
            StmtKind::Assert { test, message } => {
                if self.options.debug || self.frame.definition.is_decorated("constexpr_function") {
                    let test = self.argument(test)?;
                    let message = message.as_ref().map_or(Ok(Val::NONE), |message| self.eval(message))?;
                    self.blame(stmt.at);
                    meta::assert(self, &test, &message)?;
                }
            }
            StmtKind::Raise => {
                let advice = "a kernel cannot raise at run time; use `tl.static_assert` or `tl.device_assert`";
                return Err(self.error("this `raise` is reached").advise(advice));
            }
            StmtKind::Unsupported(what) => return Err(self.unsupported(*what)),
        }
        Ok(Flow::Next)
    }

    /// What assigning or returning a value makes of it. Only a `constexpr_function` keeps its numbers constant.
    fn assigned(&mut self, value: Val) -> Fallible<Val> {
        if self.frame.definition.is_decorated("constexpr_function") { Ok(value) } else { self.decay(value) }
    }

    pub(super) fn assign(&mut self, target: &Expr, value: Val) -> Fallible<()> {
        self.blame(target.at);
        match &target.kind {
            ExprKind::Name(name) => {
                if let Val::Pipe(pipe) = value {
                    self.name_pipe(pipe, *name);
                }
                self.frame.locals.set(*name, Local::Bound(value));
                Ok(())
            }
            ExprKind::Tuple(targets) => {
                let star = targets.iter().position(|target| matches!(target.kind, ExprKind::Starred(_)));
                let mut items = self.sequence(&value).unwrap_or_default();
                if let Some(star) = star.filter(|_| items.len() + 1 >= targets.len()) {
                    let rest = items.drain(star..star + items.len() + 1 - targets.len()).collect();
                    items.insert(star, rest);
                }
                if items.len() != targets.len() {
                    let found = self.describe(&value);
                    return Err(self.error(format!("cannot unpack {found} into {} names", targets.len())));
                }
                targets.iter().zip(items).try_for_each(|(target, item)| self.assign(target, item))
            }
            ExprKind::Starred(target) => self.assign(target, value),
            ExprKind::Index(_) if self.frame.threads => self.assign_part(target, None, value),
            ExprKind::Attribute(_, name) if self.frame.threads && crate::threads::component(name).is_some() => {
                self.assign_part(target, None, value)
            }
            ExprKind::Index(_) => Err(self
                .error("tiles and tuples cannot be changed in place")
                .advise("make a new tile with `tl.where`, or write to memory with `tl.store`")),
            _ => Err(self.error("only names can be assigned to")),
        }
    }
}
