//! The source text of a kernel, and spans into it.

use std::collections::BTreeMap;
use std::sync::Arc;

/// A piece of a user's file: the whole of it, or one function.
#[derive(Debug, PartialEq, Eq)]
pub struct SourceFile {
    pub path: String,
    pub text: String,
    /// The number, from 1, that the first line of `text` has in the file.
    pub first_line: u32,
    line_starts: Vec<u32>,
}

impl SourceFile {
    pub fn new(path: impl Into<String>, text: impl Into<String>, first_line: u32) -> Self {
        let text = text.into();
        let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at as u32 + 1)).collect();
        Self { path: path.into(), text, first_line, line_starts }
    }
}

/// An index into [`Sources`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileId(pub u32);

/// A range of bytes in a [`SourceFile`]'s text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub file: FileId,
    pub start: u32,
    pub end: u32,
}

/// Where a span starts. The line and the column, in bytes, count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location<'a> {
    pub path: &'a str,
    pub line: u32,
    pub column: u32,
}

/// The files that a function's spans point into.
#[derive(Clone, Default)]
pub struct Sources {
    files: Vec<Arc<SourceFile>>,
    /// By address, since each helper of a kernel in Python is a file.
    ids: BTreeMap<usize, FileId>,
}

/// Leaves out the addresses, because this text goes into the key of a cached kernel.
impl std::fmt::Debug for Sources {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.files.fmt(f)
    }
}

impl Sources {
    /// Adds a file, unless it is there already.
    pub fn add(&mut self, file: &Arc<SourceFile>) -> FileId {
        *self.ids.entry(Arc::as_ptr(file).addr()).or_insert_with(|| {
            self.files.push(file.clone());
            FileId(self.files.len() as u32 - 1)
        })
    }

    pub fn get(&self, id: FileId) -> Option<&SourceFile> {
        self.files.get(id.0 as usize).map(Arc::as_ref)
    }

    /// The files, in the order of their ids.
    pub fn files(&self) -> impl Iterator<Item = &SourceFile> {
        self.files.iter().map(Arc::as_ref)
    }

    pub fn locate(&self, span: Span) -> Option<Location<'_>> {
        let file = self.get(span.file)?;
        let index = file.line_starts.partition_point(|&start| start <= span.start) - 1;
        let column = span.start - file.line_starts[index] + 1;
        Some(Location { path: &file.path, line: file.first_line + index as u32, column })
    }
}
