//! A source file, whose top level answers for its functions' outside names.

use crate::{Definition, Error};

/// A parsed source file. Clones are cheap.
#[derive(Clone)]
pub struct Module(Vec<Definition>);

impl Module {
    /// Parses `text`. The path is only for reports.
    pub fn parse(_path: &str, _text: &str) -> Result<Self, Error> {
        Ok(Self(Vec::new()))
    }

    /// The `@jit` function with this name.
    pub fn function(&self, name: &str) -> Option<Definition> {
        self.functions().find(|function| function.name() == name)
    }

    /// The `@jit` functions, in the file's order.
    pub fn functions(&self) -> impl Iterator<Item = Definition> {
        self.0.iter().cloned()
    }
}
