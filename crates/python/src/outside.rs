//! Notices when a constant or a helper outside a kernel is bound anew, which makes its compiled variants stale.

use std::cell::RefCell;
use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyModule, PyString};
use pyo3::{PyTraverseError, PyVisit, intern};
use rustc_hash::FxHashSet;

/// The globals and closure cells that were read to build a kernel's variants, with the values that they had.
#[derive(Default)]
pub struct Outside {
    reads: Vec<Read>,
    /// What later variants added. A launch follows the chain without a lock.
    more: OnceLock<Box<Outside>>,
}

type Read = (Place, Py<PyAny>);

pub enum Place {
    /// The name is interned.
    Global(Py<PyDict>, Py<PyString>),
    Cell(Py<PyAny>),
}

thread_local! {
    /// What this thread has read for the variant that it is building.
    static READS: RefCell<Option<Vec<Read>>> = const { RefCell::new(None) };
}

impl Place {
    /// Its value, on which the variant being built then depends.
    pub fn read(self, py: Python<'_>) -> Option<Bound<'_, PyAny>> {
        let value = self.value(py)?;
        if !value.is_instance_of::<PyModule>() {
            READS.with_borrow_mut(|reads| reads.as_mut().map(|reads| reads.push((self, value.clone().unbind()))));
        }
        Some(value)
    }

    #[inline]
    fn value<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyAny>> {
        match self {
            Self::Global(globals, name) => globals.bind(py).get_item(name).ok().flatten(),
            // A cell is empty until the enclosing function assigns to it.
            Self::Cell(cell) => cell.bind(py).getattr(intern!(py, "cell_contents")).ok(),
        }
    }
}

impl Outside {
    /// Builds a variant, and from then on watches what that read.
    pub fn watch<T>(&self, build: impl FnOnce() -> T) -> T {
        let outer = READS.replace(Some(Vec::new()));
        let built = build();
        let mut reads = READS.replace(outer).unwrap_or_default();
        let identity = |(place, value): &Read| match place {
            Place::Global(globals, name) => [globals.as_ptr(), name.as_ptr(), value.as_ptr()],
            Place::Cell(cell) => [cell.as_ptr(), cell.as_ptr(), value.as_ptr()],
        };
        let mut known: FxHashSet<_> = self.reads().map(identity).collect();
        reads.retain(|read| known.insert(identity(read)));
        let (mut last, mut added) = (self, Box::new(Self { reads, more: OnceLock::new() }));
        while !added.reads.is_empty()
            && let Err(refused) = last.more.set(added)
        {
            (last, added) = (last.more.wait(), refused);
        }
        built
    }

    #[inline]
    pub fn is_unchanged(&self, py: Python<'_>) -> bool {
        self.reads().all(|(place, then)| place.value(py).is_some_and(|now| now.is(then)))
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.reads().try_for_each(|(place, value)| {
            match place {
                Place::Global(globals, _) => visit.call(globals)?,
                Place::Cell(cell) => visit.call(cell)?,
            }
            visit.call(value)
        })
    }

    #[inline]
    fn reads(&self) -> impl Iterator<Item = &Read> {
        std::iter::successors(Some(self), |link| link.more.get().map(Box::as_ref)).flat_map(|link| &link.reads)
    }
}
