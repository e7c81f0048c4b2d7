//! What a launch must know about a kernel's thread-level code.

use serde::{Deserialize, Serialize};
use warploom_ir::{Diagnostic, FileId, Span};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ThreadFacts {
    /// Whether there is any.
    pub present: bool,
    /// Whether each launch chooses the shape of the block.
    pub open: bool,
    pub split: Option<SplitBarrier>,
}

/// A barrier under a branch or a loop that threads do not all take alike.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SplitBarrier {
    /// The first `threadIdx.x` that parts from thread 0. A block without it is unharmed.
    pub thread: u32,
    /// The file, the start and the end of the barrier, and of the branch.
    places: [[u32; 3]; 2],
}

impl SplitBarrier {
    pub(crate) fn new(thread: u32, barrier: Span, branch: Span) -> Self {
        Self { thread, places: [barrier, branch].map(|span| [span.file.0, span.start, span.end]) }
    }

    pub fn diagnostic(&self) -> Diagnostic {
        let [barrier, branch] = self.places.map(|[file, start, end]| Span { file: FileId(file), start, end });
        Diagnostic::new(barrier, "only some of the threads reach this, and it waits for them all")
            .note(branch, format!("threads 0 and {} part here", self.thread))
            .advise("move it to where every thread passes, and keep only the work under the condition")
    }
}
