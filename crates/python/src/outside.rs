//! Notices when a constant or a helper outside a kernel is bound anew, which makes its compiled variants stale.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyModule, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};
use rustc_hash::FxHashSet;

use crate::dispatch::Dispatcher;

/// The globals and closure cells that a kernel and its helpers name, with the values that they had.
#[derive(Default)]
pub struct Outside(Vec<(Place, Py<PyAny>)>);

enum Place {
    Global(Py<PyDict>, Py<PyString>),
    Cell(Py<PyAny>),
}

impl Place {
    #[inline]
    fn value<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyAny>> {
        match self {
            Self::Global(globals, name) => globals.bind(py).get_item(name).ok().flatten(),
            Self::Cell(cell) => cell.bind(py).getattr(intern!(py, "cell_contents")).ok(),
        }
    }
}

impl Outside {
    pub fn of(kernel: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (py, mut outside) = (kernel.py(), Self::default());
        let mut functions = vec![kernel.clone()];
        let (mut known, mut visited) = (FxHashSet::from_iter([kernel.as_ptr()]), 0);
        while let Some(function) = functions.get(visited) {
            visited += 1;
            for place in places(function)? {
                let Some(value) = place.value(py).filter(|value| !value.is_instance_of::<PyModule>()) else { continue };
                if value.is_instance_of::<Dispatcher>() && known.insert(value.as_ptr()) {
                    functions.push(value.clone());
                }
                outside.0.push((place, value.unbind()));
            }
        }
        Ok(outside)
    }

    #[inline]
    pub fn is_unchanged(&self, py: Python<'_>) -> bool {
        self.0.iter().all(|(place, then)| place.value(py).is_some_and(|now| now.is(then)))
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.iter().try_for_each(|(place, value)| {
            match place {
                Place::Global(globals, _) => visit.call(globals)?,
                Place::Cell(cell) => visit.call(cell)?,
            }
            visit.call(value)
        })
    }
}

fn places(jit_function: &Bound<'_, PyAny>) -> PyResult<Vec<Place>> {
    let py = jit_function.py();
    let source: String = jit_function.getattr(intern!(py, "_text"))?.extract()?;
    let function = jit_function.getattr(intern!(py, "fn"))?;
    let globals = function.getattr(intern!(py, "__globals__"))?.cast_into::<PyDict>()?;
    let (mut places, words) = (Vec::new(), lone_words(&source));
    // Python normalizes names, so a word that is not ASCII may stand for any.
    let respelled = words.iter().any(|word| !word.is_ascii());
    // The code object lists attributes among its names, and a script may well change a global called `dtype` or `T`.
    for name in function.getattr(intern!(py, "__code__"))?.getattr(intern!(py, "co_names"))?.try_iter()? {
        let name = name?.cast_into::<PyString>()?;
        if globals.contains(&name)? && (respelled || words.contains(&*name.to_cow()?)) {
            places.push(Place::Global(globals.clone().unbind(), name.unbind()));
        }
    }
    if let Ok(cells) = function.getattr(intern!(py, "__closure__"))?.cast::<PyTuple>() {
        places.extend(cells.iter().map(|cell| Place::Cell(cell.unbind())));
    }
    Ok(places)
}

/// The words that occur other than as attributes.
fn lone_words(source: &str) -> FxHashSet<&str> {
    let paths = source.split(|c: char| !(c == '_' || c == '.' || c.is_ascii_alphanumeric() || !c.is_ascii()));
    paths.filter_map(|path| path.split('.').next()).collect()
}
