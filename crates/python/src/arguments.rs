//! Converts Python's values to a launch's arguments.
//!
//! What a type is gets worked out once and remembered by the type's address, so a warm launch asks no questions.

mod threads;

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyString, PyTuple};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use warploom::binding::{Call, Rule};
use warploom::{Device, Padding, Tensor};
use warploom_front::Constant;

pub use self::threads::Expected;
use crate::failure::Outcome;
use crate::foreign::Loan;
use crate::resolve;
use crate::tensors::{Found, Protocol};

/// Tuples nest no deeper than this, so that converting them cannot overflow the stack.
const MAX_DEPTH: u32 = 32;

/// A call under construction.
#[derive(Default)]
pub struct Converter<'a, 'py> {
    pub call: Call<'a>,
    /// Descriptors' tensors, which nothing else is bound to keep alive during the launch.
    bases: SmallVec<[Bound<'py, PyAny>; 8]>,
    /// The tensors of libraries whose streams the launch must keep in order with.
    pub loans: Vec<Loan>,
    depth: u32,
}

#[derive(Clone, Copy)]
enum Kind {
    Tensor(Protocol),
    Descriptor,
    Tuple,
    Int,
    Float,
    /// NumPy's.
    Bool,
    /// A `tl.constexpr`, which is a constant whatever the parameter.
    Constexpr,
    Other,
}

impl<'a, 'py> Converter<'a, 'py> {
    #[inline]
    pub fn push(&mut self, rule: &'a Rule, value: &Bound<'py, PyAny>) -> Outcome<()> {
        if value.is_exact_instance_of::<PyInt>() {
            self.call.int(rule, integer(rule, value)?)?;
        } else if let Ok(float) = value.cast_exact::<PyFloat>() {
            self.call.float(rule, float.value())?;
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            self.call.bool(rule, flag.is_true())?;
        } else if value.is_none() {
            self.call.constant(Constant::None);
        } else {
            self.push_object(rule, value)?;
        }
        Ok(())
    }

    fn push_object(&mut self, rule: &'a Rule, value: &Bound<'py, PyAny>) -> Outcome<()> {
        match kind_of(value)? {
            // SAFETY: the protocol is that of the value's type.
            Kind::Tensor(protocol) => match unsafe { protocol.find(&rule.name, value)? } {
                Found::Memory(tensor) => self.call.tensor(rule, tensor)?,
                Found::Lent(loan) => {
                    self.call.tensor(rule, loan.tensor)?;
                    self.loans.push(*loan);
                }
                Found::Placeholder(dtype) => self.call.placeholder(rule, dtype),
            },
            Kind::Constexpr => self.call.constant(constant(value)?),
            _ if rule.is_constexpr() => self.call.constant(constant(value)?),
            Kind::Descriptor => self.push_descriptor(rule, value)?,
            Kind::Tuple if self.depth == MAX_DEPTH => {
                return Err(refuse(rule, &format!("its tuples nest more than {MAX_DEPTH} deep")).into());
            }
            Kind::Tuple => {
                let items = value.cast::<PyTuple>().map_err(PyErr::from)?;
                self.depth += 1;
                items.iter().try_for_each(|item| self.push(rule, &item))?;
                self.depth -= 1;
                self.call.tuple(items.len());
                if !value.is_exact_instance_of::<PyTuple>()
                    && let Some(fields) = value.getattr_opt(intern!(value.py(), "_fields"))?
                    && let Ok(fields) = fields.extract::<Vec<String>>()
                    && fields.len() == items.len()
                {
                    self.call.name_fields(fields);
                }
            }
            Kind::Int => self.call.int(rule, integer(rule, value)?)?,
            Kind::Float => self.call.float(rule, value.extract()?)?,
            Kind::Bool => self.call.bool(rule, value.is_truthy()?)?,
            Kind::Other => match constant(value) {
                Ok(known @ (Constant::Str(_) | Constant::Type(_) | Constant::Function(_))) => self.call.constant(known),
                _ => {
                    let class = value.get_type().name()?;
                    let problem = format!("a {class} is not a tensor, a descriptor, a number or a tuple of those");
                    return Err(refuse(rule, &problem).into());
                }
            },
        }
        Ok(())
    }

    /// The fields are read at each launch, because a tuner's hook may assign them.
    fn push_descriptor(&mut self, rule: &'a Rule, descriptor: &Bound<'py, PyAny>) -> Outcome<()> {
        let py = descriptor.py();
        let base = descriptor.getattr(intern!(py, "base"))?;
        let shape = numbers::<i64>(rule, descriptor, intern!(py, "shape"))?;
        let strides = numbers::<i64>(rule, descriptor, intern!(py, "strides"))?;
        let block = numbers::<u32>(rule, descriptor, intern!(py, "block_shape"))?;
        let padding = match descriptor.getattr_opt(intern!(py, "padding"))? {
            None => Padding::Zero,
            Some(padding) if padding.is(intern!(py, "zero")) || padding.eq("zero")? => Padding::Zero,
            Some(padding) if padding.eq("nan")? => Padding::Nan,
            Some(_) => return Err(refuse(rule, "its padding must be \"zero\" or \"nan\"").into()),
        };
        let Kind::Tensor(protocol) = kind_of(&base)? else {
            return Err(refuse(rule, "its base is not a tensor").into());
        };
        // SAFETY: the protocol is that of the base's type, and an empty span borrows nothing.
        let tensor = unsafe {
            match protocol.find(&rule.name, &base)? {
                Found::Memory(tensor) => tensor,
                Found::Lent(loan) => self.loans.push_mut(*loan).tensor,
                Found::Placeholder(dtype) => Tensor::from_raw(Device::Simulator, dtype, 0, 0..0),
            }
        };
        self.bases.push(base);
        Ok(self.call.descriptor(rule, tensor, &shape, &strides, &block, padding)?)
    }
}

#[inline]
fn integer(rule: &Rule, value: &Bound<'_, PyAny>) -> PyResult<i128> {
    let wide = |_| value.extract().map_err(|_| refuse(rule, "the integer is too large"));
    value.extract::<i64>().map(i128::from).or_else(wide)
}

/// One of a descriptor's sequences.
fn numbers<T: TryFrom<i64>>(
    rule: &Rule,
    descriptor: &Bound<'_, PyAny>,
    field: &Bound<'_, PyString>,
) -> PyResult<SmallVec<[T; 5]>> {
    let sequence = descriptor.getattr(field)?;
    let number = |item: Bound<'_, PyAny>| {
        let number = item.extract::<i64>().ok().and_then(|number| T::try_from(number).ok());
        number.ok_or_else(|| refuse(rule, &format!("its {field} cannot hold {item}")))
    };
    if let Ok(tuple) = sequence.cast::<PyTuple>() {
        tuple.iter().map(number).collect()
    } else if let Ok(list) = sequence.cast::<PyList>() {
        list.iter().map(number).collect()
    } else {
        // One more than the highest rank is enough to be refused.
        sequence.try_iter()?.take(6).map(|item| number(item?)).collect()
    }
}

#[cold]
fn refuse(rule: &Rule, problem: &str) -> PyErr {
    PyTypeError::new_err(format!("argument `{}`: {problem}", rule.name))
}

#[inline]
fn kind_of(value: &Bound<'_, PyAny>) -> PyResult<Kind> {
    static KINDS: ByAddress<Kind> = ByAddress::new();
    if let Some(kind) = KINDS.get(value.get_type_ptr() as usize) {
        return Ok(kind);
    }
    let class = value.get_type();
    let kind = if class.name()? == "constexpr" {
        Kind::Constexpr
    } else if value.is_instance_of::<PyTuple>() {
        Kind::Tuple
    } else if let Some(protocol) = Protocol::of(value)? {
        Kind::Tensor(protocol)
    } else if value.hasattr("block_shape")? && value.hasattr("base")? {
        Kind::Descriptor
    } else if class.module()? == "numpy" && class.name()?.to_cow()?.starts_with("bool") {
        Kind::Bool
    } else if class.hasattr("__index__")? {
        Kind::Int
    } else if class.hasattr("__float__")? {
        Kind::Float
    } else {
        Kind::Other
    };
    KINDS.insert(class.as_any(), kind);
    Ok(kind)
}

/// Strings and dtypes never change, so one that has been seen is not converted again.
fn constant(value: &Bound<'_, PyAny>) -> PyResult<Constant> {
    static CONSTANTS: ByAddress<Constant> = ByAddress::new();
    if let Some(constant) = CONSTANTS.get(value.as_ptr() as usize) {
        return Ok(constant);
    }
    let constant = resolve::constant(value)?;
    if matches!(constant, Constant::Str(_) | Constant::Type(_)) {
        CONSTANTS.insert(value, constant.clone());
    }
    Ok(constant)
}

/// Facts about objects, which it keeps alive so that their addresses stay theirs.
struct ByAddress<T>(Mutex<FxHashMap<usize, (Py<PyAny>, T)>>);

impl<T: Clone> ByAddress<T> {
    /// Past this it starts again, so that a program that keeps making new objects leaks none.
    const CAPACITY: usize = 512;

    const fn new() -> Self {
        Self(Mutex::new(FxHashMap::with_hasher(FxBuildHasher)))
    }

    #[inline]
    fn get(&self, address: usize) -> Option<T> {
        self.lock().get(&address).map(|(_, fact)| fact.clone())
    }

    fn insert(&self, object: &Bound<'_, PyAny>, fact: T) {
        let mut facts = self.lock();
        let forgotten = (facts.len() >= Self::CAPACITY).then(|| std::mem::take(&mut *facts));
        facts.insert(object.as_ptr() as usize, (object.clone().unbind(), fact));
        // Freeing an object can run Python code, which must not find the lock held.
        drop(facts);
        drop(forgotten);
    }

    fn lock(&self) -> MutexGuard<'_, FxHashMap<usize, (Py<PyAny>, T)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
