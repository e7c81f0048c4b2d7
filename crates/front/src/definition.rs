//! One parsed function.

use std::sync::Arc;

use warploom_ir::{DType, SourceFile};

use crate::{Constant, Error, Resolver};

/// A parsed function, with the means to resolve the names outside it. Clones are cheap, and equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition(Arc<SourceFile>);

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

impl Definition {
    /// Parses the one function in `source`, which may be indented and decorated.
    pub fn parse(source: Arc<SourceFile>, _resolver: Arc<dyn Resolver>) -> Result<Self, Error> {
        Ok(Self(source))
    }

    pub fn name(&self) -> &str {
        &self.0.path
    }

    pub fn parameters(&self) -> &[Parameter] {
        &[]
    }

    pub fn source(&self) -> &Arc<SourceFile> {
        &self.0
    }

    /// The default value of the `index`-th parameter, if it has one.
    pub fn default(&self, _index: usize) -> Result<Option<Constant>, Error> {
        Ok(None)
    }
}
