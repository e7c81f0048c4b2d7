//! A tuner's timings on disk: for each configuration, some quantiles.

use pyo3::prelude::*;
use warploom::binding::Entry;

#[pyfunction]
pub fn load_timings(key: &str) -> Option<Vec<Vec<f64>>> {
    Entry::new("tuning", &key)?.load()
}

#[pyfunction]
pub fn save_timings(key: &str, timings: Vec<Vec<f64>>) {
    if let Some(entry) = Entry::new("tuning", &key) {
        entry.save(&timings);
    }
}
