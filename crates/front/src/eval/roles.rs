//! `with` statements: roles and turns.
//!
//! Roles are adjacent when no run-time code comes between them, so a compile-time `if` or a helper can add one. Their
//! bodies are therefore set aside until the team is complete. A pipe takes its type from a push, which may be written
//! after the pop, so a role that pops too early is thrown away and built again once the others have had their go.

use std::sync::Arc;

use warploom_ir::{Block, DType, Inst, Op, PipeId, Role, Span, Tile, Value};

use super::frame::{Frame, Local, Scope};
use super::{Builder, Val};
use crate::error::{Cause, Fallible, Mistake};
use crate::syntax::{Body, Expr, ExprKind, Name};

/// Adjacent roles whose bodies are still to be built.
pub struct Team {
    /// Where they go in the block being built.
    position: usize,
    members: Vec<Member>,
}

struct Member {
    role: Role,
    /// The variables as they were at the `with`.
    frame: Frame,
    /// The name after `as`.
    copy: Option<Name>,
    body: Arc<Body>,
}

/// What has been learned of a pipe.
#[derive(Default)]
pub struct PipeUse {
    /// What gave it its fields.
    pub typed_at: Option<Span>,
    pub named: bool,
}

impl Builder {
    pub(super) fn with(&mut self, context: &Expr, target: Option<&Expr>, body: &Arc<Body>) -> Fallible<()> {
        match self.eval(context)? {
            Val::Role(role) => self.declare_role(Role::clone(&role), target, body),
            Val::Turn => {
                self.require_role("`wl.turn`")?;
                if self.context.in_turn {
                    return Err(self.error("this copy already has the turn, and would wait for itself"));
                }
                let span = self.span;
                self.effect(Op::TakeTurn);
                self.context.in_turn = true;
                self.run_to_end(&body.stmts, "a turn")?;
                (self.context.in_turn, self.span) = (false, span);
                self.effect(Op::PassTurn);
                Ok(())
            }
            other => {
                Err(self.error(format!("`with` needs `wl.role(...)` or `wl.turn()`, not {}", self.describe(&other))))
            }
        }
    }

    fn declare_role(&mut self, role: Role, target: Option<&Expr>, body: &Arc<Body>) -> Fallible<()> {
        self.require_top_level("a role")?;
        let copy = match target {
            None => None,
            Some(Expr { kind: ExprKind::Name(name), .. }) => Some(*name),
            Some(other) => {
                return Err(Mistake::new(self.frame.span(other.at), "a role gives one value: its copy's index"));
            }
        };
        if self.team.as_ref().is_some_and(|team| team.position != self.insts.len()) {
            self.build_team()?;
        }
        let (span, position) = (role.span, self.insts.len());
        let member = Member { role, frame: self.frame.clone(), copy, body: body.clone() };
        self.team.get_or_insert_with(|| Team { position, members: Vec::new() }).members.push(member);
        for &name in &body.assigned {
            if self.frame.locals[name].value().is_none() {
                self.frame.locals.set(name, Local::Gone(Scope::Role, span));
            }
        }
        Ok(())
    }

    /// Builds the roles that have been set aside, if there are any.
    pub(super) fn build_team(&mut self) -> Fallible<()> {
        let Some(Team { position, members }) = self.team.take() else { return Ok(()) };
        let mut blocks: Vec<Option<Block>> = vec![None; members.len()];
        loop {
            let typed = |this: &Self| this.pipes.iter().filter(|pipe| pipe.typed_at.is_some()).count();
            let (typed_before, mut waiting) = (typed(self), None);
            for (member, block) in members.iter().zip(&mut blocks).filter(|(_, block)| block.is_none()) {
                match self.build_role(member) {
                    Ok(built) => *block = Some(built),
                    Err(mistake) if mistake.cause == Cause::UntypedPipe => waiting = waiting.or(Some(mistake)),
                    Err(mistake) => return Err(mistake),
                }
            }
            match waiting {
                None => break,
                Some(mistake) if typed(self) == typed_before => return Err(mistake.caused_by(Cause::Other)),
                Some(_) => {}
            }
        }
        let span = members.first().map_or(self.span, |member| member.role.span);
        let mut inst = Inst::new(Op::Roles(members.into_iter().map(|member| member.role).collect()), &[], span);
        inst.blocks = blocks.into_iter().flatten().collect();
        self.insts.insert(position, inst);
        Ok(())
    }

    fn build_role(&mut self, member: &Member) -> Fallible<Block> {
        let outer = std::mem::replace(&mut self.frame, member.frame.clone());
        let copy: Value = self.function.new_value(DType::I32);
        if let Some(name) = member.copy {
            self.frame.locals.set(name, Local::Bound(copy.into()));
        }
        let built = self.nested(|this| {
            (this.context.role, this.context.warps) = (Some(member.role.span), Some(member.role.warps));
            this.run_to_end(&member.body.stmts, "a role")
        });
        self.frame = outer;
        Ok(Block { args: vec![copy], insts: built?.0, yields: Vec::new() })
    }

    /// Checks that `what` is in no role and no run-time loop.
    pub fn require_top_level(&self, what: &str) -> Fallible<()> {
        if let Some(role) = self.context.role {
            let mistake = self.error(format!("{what} cannot be made inside a role"));
            return Err(mistake.note(role, "this role contains it").advise("move it out of the role"));
        }
        if let Some(head) = self.context.in_loop {
            let mistake = self.error(format!("{what} cannot be made inside a loop"));
            return Err(mistake.note(head, "this loop contains it").advise("put a loop inside each role instead"));
        }
        Ok(())
    }

    pub fn require_role(&self, what: &str) -> Fallible<()> {
        match self.context.role {
            Some(_) => Ok(()),
            None => {
                Err(self.error(format!("{what} works only inside a role")).advise("put it under `with wl.role(...):`"))
            }
        }
    }

    /// The types of what popping the pipe gives.
    pub fn popped_fields(&self, pipe: PipeId) -> Fallible<Vec<Tile>> {
        self.require_role("popping a pipe")?;
        let declared = &self.function.pipes[pipe.0];
        if self.pipes[pipe.0].typed_at.is_some() {
            return Ok(declared.fields.clone());
        }
        Err(self
            .error(format!("no push says what `{}` holds", declared.name))
            .note(declared.span, "the pipe is made here")
            .advise("push to it from an adjacent role, or give its type with `wl.pipe(stages, of=...)`")
            .caused_by(Cause::UntypedPipe))
    }

    pub(super) fn name_pipe(&mut self, pipe: PipeId, name: Name) {
        if !std::mem::replace(&mut self.pipes[pipe.0].named, true) {
            self.function.pipes[pipe.0].name = self.frame.text(name).to_owned();
        }
    }
}
