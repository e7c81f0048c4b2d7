//! Everything that can go wrong between a kernel's source and its result.

use std::panic::{self, AssertUnwindSafe};

use warploom_ir::{Diagnostic, Sources};

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Compilation(Box<CompilationError>),
    #[error(transparent)]
    OutOfResources(Box<OutOfResources>),
    #[error(transparent)]
    Fault(Box<KernelFault>),
    /// An argument, an option, the grid or a setting cannot be used. The message names which.
    #[error("{0}")]
    Invalid(String),
    /// The driver is missing or has failed, or the card is one that Warploom has no target for.
    #[error("{0}")]
    Device(String),
    /// The host asked a simulation to stop.
    #[error("the simulation was interrupted")]
    Interrupted,
    #[error("internal error, which is a bug in Warploom and not in the kernel: {0}")]
    Internal(String),
}

/// A mistake in a kernel. It displays with the line, a caret and advice.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{report}")]
#[non_exhaustive]
pub struct CompilationError {
    pub path: Option<String>,
    pub line: Option<u32>,
    /// Whether the kernel refused these constants itself, with a `static_assert`.
    pub static_assertion: bool,
    report: String,
}

/// The kernel needs more of something than the device has. Smaller tiles or fewer stages may fit.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{report}")]
#[non_exhaustive]
pub struct OutOfResources {
    pub resource: &'static str,
    pub required: u32,
    pub limit: u32,
    pub(crate) report: String,
}

/// What the simulator caught a kernel doing. It displays with the text of the line.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{report}")]
#[non_exhaustive]
pub struct KernelFault {
    /// Such as `out-of-bounds`, `misaligned`, `deadlock`, `race`, `uninitialized`, `barrier` or `assertion`.
    pub kind: &'static str,
    pub path: Option<String>,
    pub line: Option<u32>,
    pub(crate) report: String,
}

impl Error {
    pub(crate) fn argument(name: &str, problem: impl std::fmt::Display) -> Self {
        Self::Invalid(format!("argument `{name}`: {problem}"))
    }

    pub(crate) fn mistake(diagnostic: &Diagnostic, sources: &Sources, static_assertion: bool) -> Self {
        let location = sources.locate(diagnostic.span);
        Self::Compilation(Box::new(CompilationError {
            path: location.map(|location| location.path.to_owned()),
            line: location.map(|location| location.line),
            static_assertion,
            report: diagnostic.render(sources),
        }))
    }

    pub(crate) fn exhausted(kernel: &str, resource: &'static str, required: u32, limit: u32) -> Self {
        let report = format!("`{kernel}` is out of {resource}: it needs {required}, and the limit is {limit}");
        Self::OutOfResources(Box::new(OutOfResources { resource, required, limit, report }))
    }
}

impl From<warploom_front::Error> for Error {
    fn from(error: warploom_front::Error) -> Self {
        Self::mistake(&error.diagnostic, &error.sources, error.static_assertion)
    }
}

impl From<warploom_cuda::Error> for Error {
    fn from(error: warploom_cuda::Error) -> Self {
        match error {
            warploom_cuda::Error::Jit { .. } => Self::Device(format!(
                "{error}\nUnless the kernel has inline PTX, the driver is too old or WARPLOOM_TARGET names another card, \
                 this is a bug in Warploom"
            )),
            _ => Self::Device(error.to_string()),
        }
    }
}

/// Runs one stage, and turns a panic in it into an internal error.
pub fn contain<T>(stage: &str, run: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    panic::catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(Error::Internal(format!("{stage} panicked: {}", text.unwrap_or("no message"))))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_internal_error() {
        let result: Result<(), Error> = contain("the stage", || panic!("index {}", 3));
        assert!(matches!(result, Err(Error::Internal(message)) if message == "the stage panicked: index 3"));
    }
}
