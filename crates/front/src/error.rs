//! A mistake in a kernel, with what is needed to show it.

use std::fmt;
use std::sync::Arc;

use warploom_ir::{Diagnostic, SourceFile, Sources, Span};

/// Why a kernel cannot be built. It displays as the rendered diagnostic.
#[derive(Clone, Debug)]
pub struct Error {
    pub diagnostic: Box<Diagnostic>,
    /// The files that the diagnostic's spans point into.
    pub sources: Sources,
    /// Whether a `static_assert` failed, which tells a tuner to skip the configuration.
    pub static_assertion: bool,
}

impl Error {
    pub(crate) fn in_file(source: &Arc<SourceFile>, diagnostic: Diagnostic) -> Self {
        let mut sources = Sources::default();
        sources.add(source);
        Self { diagnostic: Box::new(diagnostic), sources, static_assertion: false }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.diagnostic.render(&self.sources))
    }
}

impl std::error::Error for Error {}

pub(crate) type Fallible<T> = Result<T, Mistake>;

/// A diagnostic on its way out of the evaluator.
pub(crate) struct Mistake {
    pub diagnostic: Box<Diagnostic>,
    pub cause: Cause,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    Other,
    StaticAssertion,
    /// A pop from a pipe whose type is not known yet, which building another role may mend.
    UntypedPipe,
}

impl Mistake {
    pub fn new(span: Span, message: impl Into<String>) -> Self {
        Self { diagnostic: Box::new(Diagnostic::new(span, message)), cause: Cause::Other }
    }

    pub fn advise(mut self, advice: impl Into<String>) -> Self {
        self.diagnostic.advice = Some(advice.into());
        self
    }

    /// Adds advice unless there is some, which would be nearer the cause.
    pub fn or_advise(self, advice: &str) -> Self {
        if self.diagnostic.advice.is_some() { self } else { self.advise(advice) }
    }

    pub fn note(mut self, span: Span, note: impl Into<String>) -> Self {
        self.diagnostic.notes.push((span, note.into()));
        self
    }

    pub fn caused_by(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    /// Advises the candidate that `name` is most likely a misspelling of, if any is close.
    pub fn suggest<S: AsRef<str>>(self, name: &str, candidates: impl IntoIterator<Item = S>) -> Self {
        let allowed = (name.len() + 1) / 3;
        let near = candidates.into_iter().filter(|one| one.as_ref().len().abs_diff(name.len()) <= allowed);
        let scored = near.filter(|one| one.as_ref() != name).map(|one| (distance(name, one.as_ref()), one));
        match scored.filter(|(distance, _)| *distance <= allowed).min_by_key(|(distance, _)| *distance) {
            Some((_, best)) => self.advise(format!("did you mean `{}`?", best.as_ref())),
            None => self,
        }
    }

    pub fn into_error(self, sources: Sources) -> Error {
        Error { diagnostic: self.diagnostic, sources, static_assertion: self.cause == Cause::StaticAssertion }
    }
}

/// The fewest insertions, deletions, substitutions and swaps of neighbours between the first 64 bytes of two names.
/// Case does not count.
fn distance(a: &str, b: &str) -> usize {
    let [a, b]: [Vec<u8>; 2] = [a, b].map(|name| name.bytes().take(64).map(|byte| byte.to_ascii_lowercase()).collect());
    let mut table: Vec<Vec<usize>> = (0..=a.len()).map(|i| (i..=i + b.len()).collect()).collect();
    for i in 1..=a.len() {
        for j in 1..=b.len() {
            let substituted = table[i - 1][j - 1] + usize::from(a[i - 1] != b[j - 1]);
            table[i][j] = substituted.min(table[i - 1][j] + 1).min(table[i][j - 1] + 1);
            if i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1] {
                table[i][j] = table[i][j].min(table[i - 2][j - 2] + 1);
            }
        }
    }
    table[a.len()][b.len()]
}
