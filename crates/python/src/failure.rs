//! Turns the runtime's errors into the exceptions of `warploom.errors`.

use pyo3::call::PyCallArgs;
use pyo3::exceptions::{PyKeyboardInterrupt, PyValueError};
use pyo3::prelude::*;
use warploom::Error;

/// An exception, which either kind of error becomes by `?`.
pub struct Failure(PyErr);

pub type Outcome<T> = Result<T, Failure>;

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        let message = error.to_string();
        Self(Python::attach(|py| match error {
            Error::Compilation(error) => {
                let class = if error.static_assertion { "CompileTimeAssertionFailure" } else { "CompilationError" };
                raise(py, class, (message, error.path, error.line))
            }
            Error::OutOfResources(error) => {
                raise(py, "OutOfResources", (error.required, error.limit, error.resource, message))
            }
            Error::Fault(fault) => raise(py, "KernelFault", (message, fault.kind, fault.path, fault.line)),
            Error::Invalid(_) => PyValueError::new_err(message),
            Error::Device(_) => raise(py, "DeviceError", (message,)),
            Error::Interrupted => PyKeyboardInterrupt::new_err(()),
            _ => raise(py, "InternalError", (message,)),
        }))
    }
}

fn raise<'py>(py: Python<'py>, class: &str, arguments: impl PyCallArgs<'py>) -> PyErr {
    let exception = py.import("warploom.errors").and_then(|errors| errors.getattr(class)?.call1(arguments));
    exception.map_or_else(|error| error, PyErr::from_value)
}
