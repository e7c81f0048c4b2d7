//! A source file, whose top level answers for its functions' outside names.
//!
//! The file is never run. Its imports of the language, its assignments and its `@jit` functions are read, and an
//! assignment is evaluated when a kernel first needs it, so the file may also hold any amount of host code.

use std::sync::{Arc, OnceLock};

use warploom_ir::SourceFile;

use crate::parse::{self, Item};
use crate::syntax::{self, StmtKind};
use crate::{Constant, Definition, Error, Resolver, eval, limits};

/// A parsed source file. Clones are cheap.
#[derive(Clone)]
pub struct Module {
    bindings: Arc<[Binding]>,
    /// How many of the bindings are in scope. An assignment sees only earlier ones, so that none depends on itself.
    visible: usize,
}

struct Binding {
    name: String,
    item: Item,
    value: OnceLock<Constant>,
}

impl Module {
    /// Parses `text`. The path is only for reports.
    pub fn parse(path: &str, text: &str) -> Result<Self, Error> {
        let source = Arc::new(SourceFile::new(path, text.trim_start_matches('\u{feff}'), 1));
        let bindings: Arc<[Binding]> = parse::items(&source, false)?
            .into_iter()
            .map(|(name, item)| Binding { name, item, value: OnceLock::new() })
            .collect();
        Ok(Self { visible: bindings.len(), bindings })
    }

    /// The `@jit` function with this name.
    pub fn function(&self, name: &str) -> Option<Definition> {
        self.functions().filter(|function| function.name() == name).last()
    }

    /// The `@jit` functions, in the file's order.
    pub fn functions(&self) -> impl Iterator<Item = Definition> {
        let functions = self.bindings.iter().filter_map(|binding| match &binding.item {
            Item::Function(syntax) => Some(self.definition(syntax, self.bindings.len())),
            _ => None,
        });
        functions.filter(|function| function.is_decorated("jit"))
    }

    fn definition(&self, syntax: &Arc<syntax::Function>, visible: usize) -> Definition {
        let resolver = Arc::new(Self { bindings: self.bindings.clone(), visible });
        Definition { syntax: syntax.clone(), resolver, in_prelude: false }
    }

    fn value(&self, index: usize, syntax: &Arc<syntax::Function>) -> Result<Constant, String> {
        let cached = &self.bindings[index].value;
        if let Some(value) = cached.get() {
            return Ok(value.clone());
        }
        let Some(StmtKind::Return(Some(expr))) = syntax.body.first().map(|stmt| &stmt.kind) else {
            return Ok(Constant::None);
        };
        let value = limits::with_stack(|| eval::constant(&self.definition(syntax, index), expr));
        let value = value.map_err(|error| error.diagnostic.message)?;
        // A function refers to its module, so keeping one here would keep the module for ever.
        fn holds_function(value: &Constant) -> bool {
            matches!(value, Constant::Function(_))
                || matches!(value, Constant::Tuple(items) if items.iter().any(holds_function))
        }
        Ok(if holds_function(&value) { value } else { cached.get_or_init(|| value).clone() })
    }
}

impl Resolver for Module {
    fn resolve(&self, name: &str) -> Result<Option<Constant>, String> {
        let Some(index) = self.bindings[..self.visible].iter().rposition(|binding| binding.name == name) else {
            return Ok(None);
        };
        match &self.bindings[index].item {
            Item::Function(syntax) => Some(self.definition(syntax, self.bindings.len()))
                .filter(|function| function.is_decorated("jit") || function.is_decorated("constexpr_function"))
                .map(Constant::Function)
                .ok_or_else(|| "it is not decorated with `@jit`".to_owned()),
            Item::Value(syntax) => self.value(index, syntax),
            Item::Import(path) => Constant::at_path(path)
                .ok_or_else(|| format!("`{path}` is not part of the language, and importing it needs Python")),
        }
        .map(Some)
    }

    fn names(&self) -> Vec<String> {
        self.bindings[..self.visible].iter().map(|binding| binding.name.clone()).collect()
    }
}
