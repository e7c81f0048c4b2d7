//! Converts the arguments of a thread-level kernel, where a tensor brings its shape and its strides.

use pyo3::intern;
use pyo3::prelude::*;
use warploom::binding::{ArrayType, Rule};
use warploom_front::{Annotation, Item};

use super::{Converter, Kind, kind_of, refuse};
use crate::failure::Outcome;
use crate::foreign;
use crate::tensors::{Found, Protocol};

/// What a parameter's annotation asks for, beyond what the front end has read in it.
#[derive(Clone, Copy)]
pub enum Expected {
    Anything,
    Array(ArrayType),
    Vector(Item),
}

impl Expected {
    /// One for each parameter of a `@wl.kernel`.
    pub fn of(kernel: &Bound<'_, PyAny>) -> PyResult<Vec<Self>> {
        let described: Vec<(bool, Option<String>, Option<usize>)> = kernel.call_method0("_expected")?.extract()?;
        let expected = |(is_array, name, rank): (bool, Option<String>, _)| match name.as_deref().and_then(Item::named) {
            item if is_array => Self::Array(ArrayType { item, rank }),
            item => item.map_or(Self::Anything, Self::Vector),
        };
        Ok(described.into_iter().map(expected).collect())
    }
}

impl<'a, 'py> Converter<'a, 'py> {
    pub fn push_for_threads(&mut self, rule: &'a Rule, expected: Expected, value: &Bound<'py, PyAny>) -> Outcome<()> {
        let (py, kind) = (value.py(), kind_of(value)?);
        let unexpected = |what: &str| -> Outcome<()> {
            Err(refuse(rule, &format!("expected {what}, and it is a {}", value.get_type().name()?)).into())
        };
        match (expected, kind) {
            (Expected::Vector(item), _) => match numbers(value, 2) {
                Some(numbers) => Ok(self.call.vector(rule, item, &numbers)?),
                None => unexpected(&format!("a {item}")),
            },
            (_, Kind::Tensor(_)) if matches!(rule.annotation, Annotation::Scalar(_)) => unexpected("a number"),
            (Expected::Array(wanted), Kind::Tensor(protocol)) => self.push_array(rule, wanted, protocol, value),
            (_, Kind::Tensor(protocol)) => self.push_array(rule, ArrayType::default(), protocol, value),
            (Expected::Array(_), _) if !value.is_none() => unexpected("an array"),
            (_, Kind::Other)
                if !rule.is_constexpr()
                    && let Some(vector) = value.getattr_opt(intern!(py, "_described"))? =>
            {
                let (name, numbers): (String, Vec<f64>) = vector.extract()?;
                Item::named(&name)
                    .map_or_else(|| unexpected("a vector"), |item| Ok(self.call.vector(rule, item, &numbers)?))
            }
            _ => self.push(rule, value),
        }
    }

    fn push_array(
        &mut self,
        rule: &'a Rule,
        wanted: ArrayType,
        protocol: Protocol,
        value: &Bound<'py, PyAny>,
    ) -> Outcome<()> {
        let py = value.py();
        // SAFETY: the protocol is that of the value's type.
        let tensor = match unsafe { protocol.find(&rule.name, value)? } {
            Found::Memory(tensor) => tensor,
            Found::Placeholder(_) => return Err(refuse(rule, "a thread-level kernel needs a real array").into()),
            Found::Lent(loan) => {
                let wanted = ArrayType { item: wanted.item.or(loan.item), ..wanted };
                self.call.array(rule, wanted, loan.tensor, &loan.shape, &loan.strides)?;
                self.loans.push(*loan);
                return Ok(());
            }
        };
        if let Protocol::Exchange(exchange) = protocol
            // SAFETY: as above.
            && let Some(view) = unsafe { exchange.view(value) }
        {
            return Ok(self.call.array(rule, wanted, tensor, view.shape, view.strides)?);
        }
        let shape: Vec<i64> = value.getattr(intern!(py, "shape"))?.extract()?;
        let strides: Vec<i64> = match protocol {
            Protocol::ArrayInterface => {
                let bytes = value.getattr(intern!(py, "dtype"))?.getattr(intern!(py, "itemsize"))?.extract()?;
                foreign::strides_of(&rule.name, &value.getattr(intern!(py, "__array_interface__"))?, &shape, bytes)?
            }
            _ => value.call_method0(intern!(py, "stride"))?.extract()?,
        };
        if strides.len() != shape.len() {
            return Err(refuse(rule, "its shape and its strides differ in rank").into());
        }
        Ok(self.call.array(rule, wanted, tensor, &shape, &strides)?)
    }
}

/// The numbers of a sequence that is nested at most `depth` deep.
fn numbers(value: &Bound<'_, PyAny>, depth: u32) -> Option<Vec<f64>> {
    const MOST: usize = 17;
    let Ok(items) = value.try_iter() else { return value.extract().ok().map(|number| vec![number]) };
    let rows = items.take(MOST).map(|item| numbers(&item.ok()?, depth.checked_sub(1)?));
    Some(rows.collect::<Option<Vec<_>>>()?.concat())
}
