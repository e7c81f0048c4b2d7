//! The scopes of `wl.check()`.

use pyo3::prelude::*;
use warploom::binding;

#[pyfunction]
pub fn begin_check() {
    binding::begin_check();
}

#[pyfunction]
pub fn end_check() {
    binding::end_check();
}
