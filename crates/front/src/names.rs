//! The language's modules.

use crate::Constant;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Builtin(&'static str);

impl Builtin {
    pub fn name(self) -> &'static str {
        self.0
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Namespace(&'static str);

impl Namespace {
    pub(crate) const ROOT: Self = Self("warploom");

    pub fn path(self) -> &'static str {
        self.0
    }

    pub fn get(self, name: &str) -> Option<Constant> {
        Constant::dtype_named(name)
    }
}
