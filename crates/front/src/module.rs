//! A source file, whose top level answers for its functions' outside names.
//!
//! The file is never run. Its imports of the language, its assignments and its decorated functions are read, and an
//! assignment is evaluated when a kernel first needs it, so the file may also hold any amount of host code.

use std::sync::{Arc, OnceLock};

use rustc_hash::{FxHashMap, FxHashSet};
use warploom_ir::SourceFile;

use crate::parse::{self, Item};
use crate::syntax::{self, StmtKind};
use crate::{Constant, Definition, Error, Resolver, eval, limits};

/// A parsed source file. Clones are cheap.
#[derive(Clone)]
pub struct Module {
    bindings: Arc<[Binding]>,
    /// The indices of each name's bindings, in order.
    places: Arc<FxHashMap<String, Vec<usize>>>,
    /// How many of the bindings are in scope. An assignment sees only earlier ones, so that none depends on itself.
    visible: usize,
    /// A file whose names it may import, and that file's dotted name.
    imported: Option<Arc<(&'static str, Module)>>,
}

struct Binding {
    name: String,
    item: Item,
    value: OnceLock<Constant>,
}

impl Module {
    /// Parses `text`. The path is only for reports.
    pub fn parse(path: &str, text: &str) -> Result<Self, Error> {
        // Python reads all three kinds of line ending as one, inside strings too.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let source = Arc::new(SourceFile::new(path, text, 1));
        let bindings: Arc<[Binding]> = parse::items(&source, false)?
            .into_iter()
            .map(|(name, item)| Binding { name, item, value: OnceLock::new() })
            .collect();
        let mut places = FxHashMap::<String, Vec<usize>>::default();
        for (index, binding) in bindings.iter().enumerate() {
            places.entry(binding.name.clone()).or_default().push(index);
        }
        Ok(Self { visible: bindings.len(), bindings, places: places.into(), imported: None })
    }

    /// Lets `from NAME import ...` find the top level of another file.
    pub fn importing(self, name: &'static str, module: Self) -> Self {
        Self { imported: Some(Arc::new((name, module))), ..self }
    }

    /// The `@jit` function or the `@kernel` with this name.
    pub fn function(&self, name: &str) -> Option<Definition> {
        self.functions().filter(|function| function.name() == name).last()
    }

    /// The `@jit` functions and the `@kernel`s, in the file's order.
    pub fn functions(&self) -> impl Iterator<Item = Definition> {
        let functions = self.bindings.iter().filter_map(|binding| match &binding.item {
            Item::Function(syntax) => Some(self.definition(syntax, self.bindings.len())),
            _ => None,
        });
        functions.filter(Definition::is_kernel)
    }

    /// The function with this name or, with no name, the one that no other function of the file mentions.
    pub fn choose(&self, path: &str, name: Option<&str>) -> Result<Definition, String> {
        let listed = |all: Vec<Definition>| all.iter().map(Definition::name).collect::<Vec<_>>().join(", ");
        if let Some(name) = name {
            let missing = || format!("{path} has no kernel `{name}`; it has [{}]", listed(self.functions().collect()));
            return self.function(name).ok_or_else(missing);
        }
        let mut mentioned = FxHashSet::default();
        for binding in self.bindings.iter() {
            if let Item::Function(syntax) = &binding.item
                && self.definition(syntax, 0).is_compiled()
            {
                mentioned.extend(syntax.names.iter().map(|name| &**name).filter(|name| *name != syntax.name));
            }
        }
        let mut roots: Vec<Definition> = self.functions().filter(|one| !mentioned.contains(one.name())).collect();
        match roots.len() {
            0 => Err(format!("{path} has no kernel: none of its top-level functions has `@jit` or `@wl.kernel`")),
            1 => Ok(roots.remove(0)),
            _ => Err(format!("{path} has several kernels, so name one of [{}]", listed(roots))),
        }
    }

    fn definition(&self, syntax: &Arc<syntax::Function>, visible: usize) -> Definition {
        let resolver = Arc::new(Self { visible, ..self.clone() });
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
        let places = self.places.get(name).map_or(&[][..], Vec::as_slice);
        let Some(&index) = places[..places.partition_point(|&index| index < self.visible)].last() else {
            return Ok(None);
        };
        match &self.bindings[index].item {
            Item::Function(syntax) => Some(self.definition(syntax, self.bindings.len()))
                .filter(Definition::is_compiled)
                .map(Constant::Function)
                .ok_or_else(|| "it is not decorated with `@jit`".to_owned()),
            Item::Value(syntax) => self.value(index, syntax),
            Item::Import(path)
                if let (Some((known, module)), Some((from, name))) =
                    (self.imported.as_deref(), path.rsplit_once('.'))
                    && *known == from =>
            {
                return module.resolve(name);
            }
            Item::Import(path) => Constant::at_path(path)
                .ok_or_else(|| format!("`{path}` is not part of the language, and importing it needs Python")),
        }
        .map(Some)
    }

    fn names(&self) -> Vec<String> {
        self.bindings[..self.visible].iter().map(|binding| binding.name.clone()).collect()
    }
}
