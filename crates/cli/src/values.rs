//! The `NAME=VALUE` words of a launch, as arguments.

use std::path::Path;

use warploom::{Arg, Array, Buffer, DType, Descriptor, Device, Error};
use warploom_front::{Annotation, Constant, Declared, Definition};

use crate::npy;
use crate::syntax::{Launch, Sizes};

pub enum Value {
    Constant(Constant),
    Array(Held),
}

pub struct Held {
    pub buffer: Buffer,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// If it is passed as a descriptor.
    block: Option<Vec<u32>>,
}

/// One for each parameter.
pub fn load(definition: &Definition, launch: &Launch, device: Device) -> Result<Vec<Value>, Error> {
    let names: Vec<&str> = definition.parameters().iter().map(|parameter| &*parameter.name).collect();
    for list in [&launch.values, &launch.descriptor, &launch.view, &launch.save] {
        for (index, (name, _)) in list.iter().enumerate() {
            if !names.contains(&&**name) {
                let (kernel, names) = (definition.name(), names.join(", "));
                return Err(Error::Invalid(format!("`{kernel}` has no parameter `{name}`; it has [{names}]")));
            }
            if list[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(Error::Invalid(format!("`{name}` is given twice")));
            }
        }
    }
    (0..names.len()).map(|index| value(definition, index, launch, device)).collect()
}

fn value(definition: &Definition, index: usize, launch: &Launch, device: Device) -> Result<Value, Error> {
    let parameter = &definition.parameters()[index];
    let name = &parameter.name;
    let refuse = |problem: String| Error::Invalid(format!("argument `{name}`: {problem}"));
    let find = |list: &[(String, String)]| list.iter().find(|(known, _)| known == name).map(|(_, text)| text.clone());
    let (view, block, annotated) = (find(&launch.view), find(&launch.descriptor), definition.annotated(index));
    let given = find(&launch.values);

    let (buffer, dtype, shape) = match given.as_deref() {
        Some(path) if path.to_lowercase().ends_with(".npy") || path.to_lowercase().ends_with(".npz") => {
            let view =
                view.map(|text| dtype(&text).ok_or_else(|| refuse(format!("`{text}` is not a dtype")))).transpose()?;
            let read = npy::read(Path::new(path), view).map_err(|why| refuse(format!("cannot read {path}: {why}")))?;
            (Buffer::from_bytes(device, read.dtype, &read.bytes)?, read.dtype, read.shape)
        }
        _ if view.is_some() => return Err(refuse("--view is for an .npy file".into())),
        Some(text) if let Some((dtype, shape)) = zeros(text) => {
            let len = shape.iter().fold(1, |len: usize, &extent| len.saturating_mul(extent));
            (Buffer::zeros(device, dtype, len)?, dtype, shape)
        }
        _ if block.is_some() || find(&launch.save).is_some() => return Err(refuse("it is not an array".into())),
        Some(text) => return constant(text, parameter.annotation).map(Value::Constant).map_err(refuse),
        None => {
            let missing = || refuse(format!("it is missing: give it as {name}=VALUE"));
            return definition.default(index)?.map(Value::Constant).ok_or_else(missing);
        }
    };
    let block = match (block, &annotated) {
        (Some(text), _) => Some(text.parse::<Sizes>().map_err(refuse)?.0),
        (None, Some(Declared::Descriptor { block, .. })) => Some(block.to_vec()),
        (None, _) => None,
    };
    let expected = match annotated {
        Some(Declared::Descriptor { dtype, .. }) => Some(dtype),
        Some(Declared::Value { elem, .. }) => elem.pointee(),
        _ => None,
    };
    match expected.filter(|&expected| expected != dtype) {
        Some(expected) => Err(refuse(format!("it holds {dtype}, and is annotated with {expected}"))),
        None => Ok(Value::Array(Held { buffer, dtype, shape, block })),
    }
}

fn dtype(text: &str) -> Option<DType> {
    match Constant::dtype_named(text.trim())? {
        Constant::Type(tile) => Some(tile.elem.repr()),
        _ => None,
    }
}

/// Reads `fp32[64,1000]`.
fn zeros(text: &str) -> Option<(DType, Vec<usize>)> {
    let (name, shape) = text.strip_suffix(']')?.split_once('[')?;
    Some((dtype(name)?, shape.split_terminator(',').map(|extent| extent.trim().parse().ok()).collect::<Option<_>>()?))
}

fn constant(text: &str, annotation: Annotation) -> Result<Constant, String> {
    let is_list = text.contains(',') && !text.starts_with(['(', '[', '"', '\'']);
    match Declared::parse(&if is_list { format!("({text})") } else { text.into() }, true) {
        // A bare word for a run-time parameter is more likely a file's name, or a type meant for `compile`.
        Ok(Declared::Constant(constant))
            if annotation == Annotation::Constexpr
                || text.starts_with(['"', '\''])
                || !matches!(constant, Constant::Str(_) | Constant::Type(_)) =>
        {
            Ok(constant)
        }
        _ => Err(format!("`{text}` is not an .npy file, zeros such as fp32[4,8], a number or a constant")),
    }
}

impl Value {
    pub fn arg(&self) -> Arg<'_> {
        match self {
            Self::Constant(constant) => arg(constant),
            Self::Array(Held { buffer, shape, block: Some(block), .. }) => Descriptor::new(buffer, shape, block).into(),
            Self::Array(Held { buffer, shape, block: None, .. }) => Array::new(buffer, shape).into(),
        }
    }
}

/// Numbers are left for the launch, which knows whether they are constants.
fn arg(constant: &Constant) -> Arg<'static> {
    match constant {
        Constant::None => Arg::None,
        Constant::Bool(value) => Arg::Bool(*value),
        Constant::Int(value) => Arg::Int(*value),
        Constant::Float(value) => Arg::Float(*value),
        Constant::Tuple(items) => Arg::Tuple(items.iter().map(arg).collect()),
        other => Arg::Constant(other.clone()),
    }
}
