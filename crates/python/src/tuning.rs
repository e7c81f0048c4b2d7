//! A tuner's timings on disk: for each configuration, some quantiles.

use pyo3::prelude::*;
use warploom::binding::Entry;

/// The number is the version of the format.
const FOLDER: &str = "tuning/1";

#[pyfunction]
pub fn load_timings(key: &str) -> Option<Vec<Vec<f64>>> {
    Entry::lasting(FOLDER, key)?.load()
}

#[pyfunction]
pub fn save_timings(key: &str, timings: Vec<Vec<f64>>) {
    if let Some(entry) = Entry::lasting(FOLDER, key) {
        entry.save(&timings);
    }
}
