//! The variables of one call of a function, and how a name is looked up.

use rustc_hash::FxHashMap;
use warploom_ir::{DType, FileId, Span, Tile, Value};

use super::locals::Locals;
use super::{Builder, Val};
use crate::error::Fallible;
use crate::syntax::{Extent, Name};
use crate::{Definition, Namespace};

#[derive(Clone)]
pub struct Frame {
    pub definition: Definition,
    /// Whether the function is written in the thread level's language.
    pub threads: bool,
    /// One for each of the function's names, then the [`Hidden`] ones.
    pub locals: Locals,
    /// The outside names that have been resolved, since asking the host is slow.
    outside: FxHashMap<Name, Val>,
    file: FileId,
    call: Span,
}

#[derive(Clone)]
pub enum Local {
    Unset,
    Bound(Val),
    /// The index of a loop that has ended. It can be read, but its value means nothing.
    Spent(DType),
    /// It was set in this statement, and has no value after it.
    Gone(Scope, Span),
}

/// The variables by which a thread leaves a loop.
#[derive(Clone, Copy)]
pub enum Hidden {
    /// Whether it has left this trip.
    Skip,
    /// Whether it has left the loop.
    Stop,
    /// Whether it has left the function, and with what.
    Returned,
    Result,
}

#[derive(Clone, Copy)]
pub enum Scope {
    Branch,
    Loop,
    Role,
}

impl Local {
    pub fn value(&self) -> Option<&Val> {
        match self {
            Self::Bound(value) => Some(value),
            _ => None,
        }
    }
}

impl Frame {
    pub fn new(definition: &Definition, file: FileId, call: Span) -> Self {
        let locals = Locals::new(definition.syntax.names.len() + Hidden::Result as usize + 1);
        Self {
            definition: definition.clone(),
            threads: definition.is_thread_level(),
            locals,
            outside: FxHashMap::default(),
            file,
            call,
        }
    }

    /// What to blame for a part of this function.
    pub fn span(&self, at: Extent) -> Span {
        if self.definition.in_prelude { self.call } else { Span { file: self.file, start: at.start, end: at.end } }
    }

    pub fn text(&self, name: Name) -> &str {
        self.definition.syntax.names.get(name).map_or("the result", |text| text)
    }

    pub fn hidden(&self, variable: Hidden) -> Name {
        self.definition.syntax.names.len() + variable as usize
    }
}

impl Builder {
    pub fn in_prelude(&self) -> bool {
        self.frame.definition.in_prelude
    }

    /// Makes the variables that hold `old` hold `new`, so that a hint counts even when its result is dropped. Under a
    /// run-time branch or loop that would make them differ from one path to another, for no gain.
    pub fn rebind(&mut self, old: Value, new: Value) {
        if self.context.blocks == 0 || self.insts.iter().rev().any(|inst| inst.results.contains(&old)) {
            for name in self.frame.locals.names() {
                if matches!(self.frame.locals[name], Local::Bound(Val::Tile(held)) if held == old) {
                    self.frame.locals.set(name, Local::Bound(new.into()));
                }
            }
        }
    }

    pub(super) fn lookup(&mut self, name: Name) -> Fallible<Val> {
        match self.frame.locals[name] {
            Local::Bound(ref value) => Ok(value.clone()),
            Local::Spent(dtype) => Ok(self.splat(0, Tile::scalar(dtype)).into()),
            Local::Unset => self.outside(name),
            Local::Gone(scope, span) => {
                let (place, advice) = match scope {
                    Scope::Branch => ("on only one side of this test", "set it before the `if`, or in both branches"),
                    Scope::Loop => ("only inside this loop", "set it before the loop, which may run no times"),
                    Scope::Role => ("only inside this role", "set it before the roles, or pass it through a pipe"),
                };
                let mistake = self.error(format!("`{}` has no value here", self.frame.text(name)));
                Err(mistake.note(span, format!("it is set {place}")).advise(advice))
            }
        }
    }

    fn outside(&mut self, name: Name) -> Fallible<Val> {
        let frame = &self.frame;
        if let Some(value) = frame.outside.get(&name) {
            return Ok(value.clone());
        }
        let (text, resolver) = (frame.text(name), &frame.definition.resolver);
        let found = resolver.resolve(text).map_err(|why| self.error(format!("a kernel cannot use `{text}`: {why}")))?;
        let Some(constant) = found.or_else(|| Namespace::PYTHON.get(text)) else {
            let mistake = self.error(format!("`{text}` is not defined"));
            if frame.threads && Namespace::ROOT.get(text).is_some() {
                return Err(mistake.advise(format!("did you mean `wl.{text}`?")));
            }
            if Namespace::LANGUAGE.get(text).is_some() {
                return Err(mistake.advise(format!("did you mean `tl.{text}`?")));
            }
            let bound = (0..frame.hidden(Hidden::Skip)).filter(|&name| frame.locals[name].value().is_some());
            let visible = bound.map(|name| frame.text(name)).chain(Namespace::PYTHON.names().map(|name| name as &str));
            return Err(mistake.suggest(text, visible.map(str::to_owned).chain(resolver.names())));
        };
        let value = Val::from(constant);
        self.frame.outside.insert(name, value.clone());
        Ok(value)
    }
}
