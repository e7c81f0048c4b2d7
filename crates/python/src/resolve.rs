//! Answers the front end's questions about Python: a function's globals and closure, and what an object is.
//!
//! The language's own modules, functions and types are recognized by name and handed over as the front end's, so
//! `tl.load` costs no call into Python. Any other object stays opaque, and is called or asked at compile time.

use std::any::Any;
use std::sync::Arc;

use pyo3::exceptions::{PyKeyboardInterrupt, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyModule, PyString, PyTuple, PyWeakrefReference};
use pyo3::{IntoPyObjectExt, intern};
use warploom_front::{Constant, Definition, Namespace, Object, Resolver};
use warploom_ir::{Elem, SourceFile, Tile};

use crate::dispatch::Dispatcher;
use crate::failure::Failure;
use crate::outside::Place;

/// How deeply tuples and `constexpr`s may be nested. A list can hold itself.
const NESTING: u32 = 32;

/// The parsed form of a `JITFunction`. It does not keep the function alive, so that the function can own it.
pub fn definition(jit_function: &Bound<'_, PyAny>) -> PyResult<Definition> {
    let py = jit_function.py();
    let (source, key) = (jit_function.getattr(intern!(py, "_text"))?, intern!(py, "_parsed"));
    if let Some(parsed) = jit_function.getattr(intern!(py, "__dict__"))?.cast::<PyDict>()?.get_item(key)?
        && let Ok(parsed) = parsed.cast::<Parsed>()
        && parsed.get().source.is(&source)
    {
        return Ok(parsed.get().definition.clone());
    }
    let path = jit_function.getattr(intern!(py, "src_path"))?.str()?.to_string_lossy().into_owned();
    let line = jit_function.getattr(intern!(py, "src_line"))?.extract()?;
    let file = Arc::new(SourceFile::new(path, source.extract::<String>()?, line));
    let scope = Scope { function: PyWeakrefReference::new(jit_function)?.unbind(), _keep_alive: None };
    let definition =
        Definition::parse(file, Arc::new(scope)).map_err(|error| Failure::from(warploom::Error::from(error)))?;
    jit_function.setattr(key, Parsed { source: source.unbind(), definition: definition.clone() })?;
    Ok(definition)
}

/// What a Python object is at compile time.
pub fn constant(object: &Bound<'_, PyAny>) -> PyResult<Constant> {
    convert(object, 0)
}

/// A function's definition, for as long as its text is this string.
#[pyclass(frozen, module = "warploom._native")]
struct Parsed {
    source: Py<PyAny>,
    definition: Definition,
}

fn convert(object: &Bound<'_, PyAny>, depth: u32) -> PyResult<Constant> {
    let py = object.py();
    if depth == NESTING {
        return Err(PyValueError::new_err(format!("a constant is nested deeper than the limit of {NESTING}")));
    }
    Ok(if object.is_none() {
        Constant::None
    } else if let Ok(value) = object.cast::<PyBool>() {
        Constant::Bool(value.is_true())
    } else if object.is_instance_of::<PyInt>() {
        Constant::Int(object.extract::<i64>().map(i128::from).or_else(|_| object.extract())?)
    } else if let Ok(value) = object.cast::<PyFloat>() {
        Constant::Float(value.value())
    } else if let Ok(text) = object.cast::<PyString>() {
        Constant::Str(text.to_cow()?.into())
    } else if let Ok(module) = object.cast::<PyModule>() {
        Constant::at_path(&module.name()?.to_cow()?).unwrap_or_else(|| opaque(object))
    } else if object.is_instance_of::<Dispatcher>() {
        let scope =
            Scope { function: PyWeakrefReference::new(object)?.unbind(), _keep_alive: Some(object.clone().unbind()) };
        Constant::Function(definition(object)?.with_resolver(Arc::new(scope)))
    } else if object.is_instance_of::<PyList>()
        || (object.is_instance_of::<PyTuple>() && !object.hasattr(intern!(py, "_fields"))?)
    {
        Constant::Tuple(object.try_iter()?.map(|item| convert(&item?, depth + 1)).collect::<PyResult<_>>()?)
    } else {
        known(object, depth)?.unwrap_or_else(|| opaque(object))
    })
}

/// One of the language's objects, ours or Triton's, or one of NumPy's scalars.
fn known(object: &Bound<'_, PyAny>, depth: u32) -> PyResult<Option<Constant>> {
    let py = object.py();
    let class = object.get_type();
    let text = |name| Ok::<_, PyErr>(object.getattr_opt(name)?.and_then(|text| text.extract::<String>().ok()));
    let inner = |name| convert(&object.getattr(name)?, depth + 1);
    let Some(module) = text(intern!(py, "__module__"))? else {
        let scalar = class.module()? == "numpy" && object.hasattr("item")? && !object.hasattr("__len__")?;
        return scalar.then(|| convert(&object.call_method0("item")?, depth + 1)).transpose();
    };
    let Some(home) = home_of(&module) else { return Ok(None) };
    Ok(match &*class.name()?.to_cow()? {
        "constexpr" => Some(inner(intern!(py, "value"))?),
        "dtype" => text(intern!(py, "name"))?.and_then(|name| Constant::dtype_named(&name)),
        "pointer_type" => match inner(intern!(py, "element_ty"))? {
            Constant::Type(Tile { elem: Elem::Num(dtype), .. }) => Some(Elem::Ptr(dtype).into()),
            _ => None,
        },
        "block_type" => match inner(intern!(py, "element_ty"))? {
            Constant::Type(Tile { elem, .. }) => {
                Some(Constant::Type(Tile::new(elem, &object.getattr("shape")?.extract::<Vec<u32>>()?)))
            }
            _ => None,
        },
        _ => text(intern!(py, "__name__"))?.and_then(|name| home.get(&name)),
    })
}

/// The part of the language that exports what this Python module defines.
fn home_of(module: &str) -> Option<Namespace> {
    let inside = module.strip_prefix("warploom").or_else(|| module.strip_prefix("triton"))?;
    let path = match inside {
        "" | "._host" | "._roles" | "._threads" | "._vectors" => "warploom",
        _ if !inside.starts_with(".language") => return None,
        _ if inside.ends_with(".libdevice") => "warploom.language.extra.libdevice",
        _ if inside.contains(".extra.cuda") => "warploom.language.extra.cuda",
        ".language.target_info" => "warploom.language.target_info",
        _ => "warploom.language",
    };
    if let Some(Constant::Namespace(home)) = Constant::at_path(path) { Some(home) } else { None }
}

fn opaque(object: &Bound<'_, PyAny>) -> Constant {
    // What has no hash, such as a dict or a dataclass, may be changed in place from one launch to the next.
    let is_mutable = object.get_type().getattr(intern!(object.py(), "__hash__")).is_ok_and(|hash| hash.is_none());
    let contents = is_mutable.then(|| format!("{object:?}"));
    Constant::Object(Arc::new(Opaque(object.clone().unbind(), contents)))
}

fn to_python<'py>(py: Python<'py>, constant: &Constant) -> PyResult<Bound<'py, PyAny>> {
    let class = |name| py.import("warploom.language")?.getattr(name);
    let refusal = || PyTypeError::new_err(format!("`{constant}` cannot be passed to Python"));
    match constant {
        Constant::None => Ok(py.None().into_bound(py)),
        Constant::Bool(value) => value.into_bound_py_any(py),
        Constant::Int(value) => value.into_bound_py_any(py),
        Constant::Float(value) => value.into_bound_py_any(py),
        Constant::Str(text) => text.into_bound_py_any(py),
        Constant::ForeignType(name) => class("dtype")?.call1((name,)),
        Constant::Type(Tile { elem, shape }) if !shape.is_empty() => {
            class("block_type")?.call1((to_python(py, &(*elem).into())?, shape.to_vec()))
        }
        Constant::Type(Tile { elem: Elem::Num(dtype), .. }) => class("dtype")?.call1((dtype.name(),)),
        Constant::Type(Tile { elem: Elem::Ptr(dtype), .. }) => {
            class("pointer_type")?.call1((to_python(py, &(*dtype).into())?,))
        }
        Constant::Tuple(items) => Ok(tuple(py, items)?.into_any()),
        Constant::Namespace(module) => Ok(py.import(module.path())?.into_any()),
        Constant::Builtin(builtin) => class(builtin.name()),
        Constant::Function(function) => {
            (function.resolver() as &dyn Any).downcast_ref::<Scope>().ok_or_else(refusal)?.function(py)
        }
        Constant::Object(object) => {
            Ok((&**object as &dyn Any).downcast_ref::<Opaque>().ok_or_else(refusal)?.0.bind(py).clone())
        }
    }
}

fn tuple<'py>(py: Python<'py>, items: &[Constant]) -> PyResult<Bound<'py, PyTuple>> {
    PyTuple::new(py, items.iter().map(|item| to_python(py, item)).collect::<PyResult<Vec<_>>>()?)
}

/// Runs Python code for the front end, which reports an exception by its text.
fn ask<T>(question: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T, String> {
    Python::attach(|py| {
        question(py).map_err(|error| {
            let text = error.to_string();
            if error.is_instance_of::<PyKeyboardInterrupt>(py) {
                // Ctrl-C is no mistake in the kernel, so it is raised again when Python next runs.
                _ = py.import("_thread").and_then(|thread| thread.call_method0("interrupt_main"));
            }
            text
        })
    })
}

/// The names that a `JITFunction` sees.
struct Scope {
    function: Py<PyWeakrefReference>,
    /// A function that is a value, unlike a kernel being launched, may have no other owner.
    _keep_alive: Option<Py<PyAny>>,
}

impl Scope {
    fn function<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.function.bind(py).upgrade().ok_or_else(|| PyValueError::new_err("the function no longer exists"))
    }

    fn find<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (function, name) = (self.function(py)?.getattr(intern!(py, "fn"))?, PyString::intern(py, name));
        let cells = function.getattr(intern!(py, "__closure__"))?;
        if !cells.is_none() {
            let names = function.getattr(intern!(py, "__code__"))?.getattr(intern!(py, "co_freevars"))?;
            if let Ok(index) = names.cast::<PyTuple>()?.index(&name) {
                return Ok(Place::Cell(cells.get_item(index)?.unbind()).read(py));
            }
        }
        let globals = function.getattr(intern!(py, "__globals__"))?.cast_into::<PyDict>()?;
        Ok(Place::Global(globals.unbind(), name.unbind()).read(py))
    }
}

impl Resolver for Scope {
    fn resolve(&self, name: &str) -> Result<Option<Constant>, String> {
        ask(|py| self.find(py, name)?.as_ref().map(constant).transpose())
    }

    fn names(&self) -> Vec<String> {
        let globals = ask(|py| {
            let globals = self.function(py)?.getattr("fn")?.getattr("__globals__")?;
            Ok(globals.cast::<PyDict>()?.keys().iter().filter_map(|name| name.extract().ok()).collect())
        });
        globals.unwrap_or_default()
    }

    fn is_thread_level(&self) -> bool {
        ask(|py| self.function(py)?.hasattr(intern!(py, "_thread_level"))).unwrap_or(false)
    }

    fn default(&self, parameter: &str) -> Option<Constant> {
        ask(|py| constant(&self.function(py)?.getattr(intern!(py, "defaults"))?.get_item(parameter)?)).ok()
    }
}

/// An object and, if it can change, its `repr` when it was met.
struct Opaque(Py<PyAny>, Option<String>);

impl Resolver for Opaque {
    fn resolve(&self, name: &str) -> Result<Option<Constant>, String> {
        ask(|py| self.0.bind(py).getattr_opt(name)?.as_ref().map(constant).transpose())
    }

    fn names(&self) -> Vec<String> {
        ask(|py| self.0.bind(py).dir()?.extract()).unwrap_or_default()
    }
}

impl Object for Opaque {
    fn call(&self, arguments: &[Constant], keywords: &[(&str, Constant)]) -> Result<Constant, String> {
        ask(|py| {
            let named = PyDict::new(py);
            keywords.iter().try_for_each(|(name, value)| named.set_item(name, to_python(py, value)?))?;
            constant(&self.0.bind(py).call(tuple(py, arguments)?, Some(&named))?)
        })
    }

    fn items(&self) -> Option<Vec<Constant>> {
        ask(|py| self.0.bind(py).cast::<PyTuple>()?.iter().map(|item| constant(&item)).collect()).ok()
    }

    fn equals(&self, other: &Constant) -> bool {
        if let Constant::Object(other) = other
            && let Some(Opaque(_, contents)) = (&**other as &dyn Any).downcast_ref()
            && contents.is_some()
            && self.1.is_some()
            && *contents != self.1
        {
            return false;
        }
        let equal = ask(|py| {
            let (this, other) = (self.0.bind(py), to_python(py, other)?);
            Ok(this.is(&other) || this.eq(other)?)
        });
        equal.unwrap_or(false)
    }

    fn describe(&self) -> String {
        Python::attach(|py| self.0.bind(py).to_string())
    }
}
