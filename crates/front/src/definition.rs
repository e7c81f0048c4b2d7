//! One parsed function.

use std::fmt;
use std::sync::Arc;

use warploom_ir::{DType, Diagnostic, SourceFile, Span};

use crate::parse::{self, Item};
use crate::{Constant, Error, Resolver, eval, syntax};

/// A parsed function, with the means to resolve the names outside it. Clones are cheap, and equal.
#[derive(Clone)]
pub struct Definition {
    pub(crate) syntax: Arc<syntax::Function>,
    pub(crate) resolver: Arc<dyn Resolver>,
    /// Whether it is part of the language. Users never see its source: what it builds is blamed on their call.
    pub(crate) in_prelude: bool,
}

/// One of a function's parameters.
#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    pub annotation: Annotation,
    pub has_default: bool,
}

/// What a parameter's annotation asks for. Annotations that mean nothing to a kernel are `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Annotation {
    None,
    Constexpr,
    /// The argument has this type, whatever its value.
    Scalar(DType),
}

impl Annotation {
    /// Reads an annotation from its text, so that it need not be evaluated and may be a string.
    pub(crate) fn from_text(text: &str) -> Self {
        if text.contains("constexpr") {
            return Self::Constexpr;
        }
        let text = text.trim_matches(['"', '\'']);
        match Constant::dtype_named(text.rsplit('.').next().unwrap_or(text)) {
            Some(Constant::Type(tile)) => Self::Scalar(tile.elem.repr()),
            _ => Self::None,
        }
    }
}

impl Definition {
    /// Parses the one function in `source`, which may be indented and decorated.
    pub fn parse(source: Arc<SourceFile>, resolver: Arc<dyn Resolver>) -> Result<Self, Error> {
        match parse::items(&source, true)?.pop() {
            Some((_, Item::Function(syntax))) => Ok(Self { syntax, resolver, in_prelude: false }),
            _ => {
                let diagnostic = Diagnostic::new(Span::default(), "this source defines no function");
                Err(Error::in_file(&source, diagnostic.advise("write a kernel with `def`")))
            }
        }
    }

    pub fn name(&self) -> &str {
        &self.syntax.name
    }

    pub fn parameters(&self) -> &[Parameter] {
        &self.syntax.parameters
    }

    pub fn source(&self) -> &Arc<SourceFile> {
        &self.syntax.source
    }

    /// The same function, equal to this one, with another resolver.
    pub fn with_resolver(&self, resolver: Arc<dyn Resolver>) -> Self {
        Self { resolver, ..self.clone() }
    }

    /// What answers for its outside names.
    pub fn resolver(&self) -> &dyn Resolver {
        &*self.resolver
    }

    /// The default value of the `index`-th parameter, if it has one.
    pub fn default(&self, index: usize) -> Result<Option<Constant>, Error> {
        self.syntax.defaults.get(index).and_then(Option::as_ref).map(|value| eval::constant(self, value)).transpose()
    }

    /// The value of a keyword of its decorator, such as `do_not_specialize`.
    pub fn setting(&self, keyword: &str) -> Result<Option<Constant>, Error> {
        let found = self.syntax.settings.iter().find(|(known, _)| known == keyword);
        found.map(|(_, value)| eval::constant(self, value)).transpose()
    }

    /// Whether it is a `@wl.kernel` or a `@wl.func`.
    pub fn is_thread_level(&self) -> bool {
        self.is_decorated("func") || self.is_decorated("kernel") || self.resolver.is_thread_level()
    }

    /// Whether its decorator lets a host launch it.
    pub(crate) fn is_kernel(&self) -> bool {
        self.is_decorated("jit") || self.is_decorated("kernel")
    }

    /// Whether its decorator lets a kernel call it.
    pub(crate) fn is_compiled(&self) -> bool {
        self.is_kernel() || self.is_decorated("func") || self.is_decorated("constexpr_function")
    }

    pub(crate) fn is_decorated(&self, word: &str) -> bool {
        self.syntax.decorators.iter().any(|decorator| decorator == word)
    }
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.syntax, &other.syntax)
    }
}

impl Eq for Definition {}

impl fmt::Debug for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<function {}>", self.name())
    }
}
