//! Turns a Rust program's arguments into a call, as each parameter's annotation asks.

use warploom_front::{Annotation, Constant, Declared, Definition};

use super::Kernel;
use crate::call::{ArrayType, Call, Rule};
use crate::error::contain;
use crate::{Arg, Array, Descriptor, Error, Tensor};

/// One for each parameter, with the decorator's `do_not_specialize` and `do_not_specialize_on_alignment` applied.
pub(super) fn rules(definition: &Definition) -> Vec<Rule> {
    // A list that only Python could evaluate costs a few more variants, and nothing else.
    let listed = |keyword| match definition.setting(keyword) {
        Ok(Some(Constant::Tuple(items))) => items.to_vec(),
        _ => Vec::new(),
    };
    let (general, unaligned) = (listed("do_not_specialize"), listed("do_not_specialize_on_alignment"));
    let rule = |(index, parameter): (usize, &warploom_front::Parameter)| {
        let names = [Constant::Int(index as i128), parameter.name.as_str().into()];
        let within = |list: &[Constant]| names.iter().any(|name| list.contains(name));
        let fold_one = !definition.is_thread_level() && !within(&general);
        Rule { fold_one, align: fold_one && !within(&unaligned), ..Rule::new(parameter) }
    };
    definition.parameters().iter().enumerate().map(rule).collect()
}

impl Kernel {
    pub(super) fn bind<'a>(&'a self, call: &mut Call<'a>, args: &[Arg<'a>]) -> Result<(), Error> {
        if args.len() > self.rules.len() {
            let (name, expected) = (self.definition.name(), self.rules.len());
            return Err(Error::Invalid(format!("`{name}` takes {expected} arguments, and got {}", args.len())));
        }
        (0..self.rules.len()).try_for_each(|index| self.bind_one(call, index, args.get(index)))
    }

    /// With no argument, the parameter takes its default.
    pub(super) fn bind_one<'a>(
        &'a self,
        call: &mut Call<'a>,
        index: usize,
        arg: Option<&Arg<'a>>,
    ) -> Result<(), Error> {
        let rule = &self.rules[index];
        match (arg, &self.for_threads) {
            (Some(arg), None) => push(call, rule, arg),
            (Some(arg), Some(expected)) => push_for_threads(call, rule, expected[index].as_ref(), arg),
            (None, _) => match contain("the front end", || Ok(self.definition.default(index)?))? {
                Some(Constant::Bool(value)) => call.bool(rule, value),
                Some(Constant::Int(value)) => call.int(rule, value),
                Some(Constant::Float(value)) => call.float(rule, value),
                Some(constant) => {
                    call.constant(constant);
                    Ok(())
                }
                None => Err(Error::argument(&rule.name, "it is missing, and has no default")),
            },
        }
    }
}

fn push<'a>(call: &mut Call<'a>, rule: &'a Rule, arg: &Arg<'a>) -> Result<(), Error> {
    match arg {
        Arg::None => call.constant(Constant::None),
        Arg::Str(text) => call.constant((*text).into()),
        Arg::DType(dtype) => call.constant((*dtype).into()),
        Arg::Bool(value) => call.bool(rule, *value)?,
        Arg::Int(value) => call.int(rule, *value)?,
        Arg::Float(value) => call.float(rule, *value)?,
        Arg::Tensor(tensor) | Arg::Array(Array { base: tensor, .. }) => call.tensor(rule, *tensor)?,
        Arg::Descriptor(Descriptor { base, shape, strides, block, padding }) => {
            call.descriptor(rule, *base, shape, strides, block, *padding)?;
        }
        Arg::Tuple(items) => {
            items.iter().try_for_each(|item| push(call, rule, item))?;
            call.tuple(items.len());
        }
        Arg::Constant(constant) => call.constant(constant.clone()),
    }
    Ok(())
}

fn push_for_threads<'a>(
    call: &mut Call<'a>,
    rule: &'a Rule,
    expected: Option<&Declared>,
    arg: &Arg<'a>,
) -> Result<(), Error> {
    let wanted = match expected {
        Some(&Declared::Array { item, rank }) => ArrayType { item, rank: Some(rank.into()) },
        _ => ArrayType::default(),
    };
    match (expected, arg) {
        (Some(&Declared::Vector(item)), _) => match numbers(arg) {
            Some(numbers) => call.vector(rule, item, &numbers),
            None => Err(Error::argument(&rule.name, format_args!("expected the numbers of a {item}"))),
        },
        (_, Arg::Tensor(_) | Arg::Array(_)) if matches!(rule.annotation, Annotation::Scalar(_)) => {
            Err(Error::argument(&rule.name, "expected a number, and it is an array"))
        }
        (_, Arg::Array(array)) => {
            array.check().map_err(|problem| Error::argument(&rule.name, problem))?;
            call.array(rule, wanted, array.base, &array.shape, &array.strides)
        }
        (_, Arg::Tensor(tensor)) => {
            let Array { base, shape, strides } = in_a_row(*tensor, wanted);
            call.array(rule, wanted, base, &shape, &strides)
        }
        (Some(Declared::Array { .. }), arg) if !matches!(arg, Arg::None) => {
            Err(Error::argument(&rule.name, "expected an array"))
        }
        _ => push(call, rule, arg),
    }
}

/// A bare tensor is an array of one axis, with as many items as fit.
fn in_a_row(tensor: Tensor<'_>, wanted: ArrayType) -> Array<'_> {
    let inner = wanted.item.map(|item| item.shape()).unwrap_or_default();
    let items = tensor.len() / inner.iter().product::<u32>() as usize;
    Array::new(tensor, &[items].into_iter().chain(inner.iter().map(|&extent| extent as usize)).collect::<Vec<_>>())
}

fn numbers(arg: &Arg<'_>) -> Option<Vec<f64>> {
    match arg {
        Arg::Int(value) => Some(vec![*value as f64]),
        Arg::Float(value) => Some(vec![*value]),
        Arg::Tuple(items) => Some(items.iter().map(numbers).collect::<Option<Vec<_>>>()?.concat()),
        _ => None,
    }
}
