//! The ways in which a compilation fails.

use warploom_ir::{Diagnostic, Span};

/// Why a function did not compile.
#[derive(Clone, Debug)]
pub enum Error {
    /// A mistake in the kernel.
    Kernel(Diagnostic),
    /// The kernel needs more of something than the target has.
    OutOfResources { diagnostic: Diagnostic, resource: &'static str, required: u32, limit: u32 },
    /// A fault of the compiler's own, with the pass and the IR.
    Internal(String),
}

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn mistake(span: Span, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self::Kernel(Diagnostic::new(span, message).advise(advice))
    }

    /// Fails if `required` is over the limit.
    pub(crate) fn check_limit(span: Span, resource: &'static str, required: u32, limit: u32, advice: &str) -> Result {
        if required <= limit {
            return Ok(());
        }
        let message = format!("out of {resource}: this needs {required}, and the limit is {limit}");
        Err(Self::OutOfResources {
            diagnostic: Diagnostic::new(span, message).advise(advice),
            resource,
            required,
            limit,
        })
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Kernel(diagnostic)
    }
}
