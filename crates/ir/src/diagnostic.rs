//! A mistake in a kernel, as data, and the one place that renders it.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::{Sources, Span};

/// A mistake in a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub message: String,
    pub span: Span,
    /// What to do about it.
    pub advice: Option<String>,
    /// Other places that matter, such as the calls that led here.
    pub notes: Vec<(Span, String)>,
}

impl Diagnostic {
    pub fn new(span: Span, message: impl Into<String>) -> Self {
        Self { message: message.into(), span, advice: None, notes: Vec::new() }
    }

    pub fn advise(mut self, advice: impl Into<String>) -> Self {
        self.advice = Some(advice.into());
        self
    }

    pub fn note(mut self, span: Span, note: impl Into<String>) -> Self {
        self.notes.push((span, note.into()));
        self
    }

    /// The message, then the line with a caret under the mistake, the notes and the advice.
    pub fn render(&self, sources: &Sources) -> String {
        let mut group = Group::with_title(Level::ERROR.primary_title(&self.message));
        let notes = self.notes.iter().map(|(span, note)| (*span, Some(note.as_str())));
        for (span, label) in std::iter::once((self.span, None)).chain(notes) {
            let Some(file) = sources.get(span.file) else { continue };
            let range = span.start as usize..span.end as usize;
            if file.text.get(range.clone()).is_none() {
                continue;
            }
            let kind = if label.is_none() { AnnotationKind::Primary } else { AnnotationKind::Context };
            let snippet = Snippet::source(&file.text).path(&file.path).line_start(file.first_line as usize);
            group = group.element(snippet.annotation(kind.span(range).label(label)));
        }
        if let Some(advice) = &self.advice {
            group = group.element(Level::HELP.message(advice));
        }
        Renderer::plain().render(&[group])
    }
}
