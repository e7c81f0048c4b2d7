//! A mistake in a kernel, with what is needed to show it.

use std::fmt;

use warploom_ir::{Diagnostic, Sources};

/// Why a kernel cannot be built. It displays as the rendered diagnostic.
#[derive(Clone, Debug)]
pub struct Error {
    pub diagnostic: Box<Diagnostic>,
    /// The files that the diagnostic's spans point into.
    pub sources: Sources,
    /// Whether a `static_assert` failed, which tells a tuner to skip the configuration.
    pub static_assertion: bool,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.diagnostic.render(&self.sources))
    }
}

impl std::error::Error for Error {}
