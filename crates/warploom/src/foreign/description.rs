//! The JSON that describes a launch of bare PTX. Each error continues the sentence "the launch description ...".

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Number, Value};
use warploom_cuda::TensorMap;
use warploom_ptx::{Entry, Module, ParamKind, Ty};

use super::{Initial, contents};
use crate::{DType, tensor_map};

/// It rises when a key goes or changes its meaning.
const VERSION: u64 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    #[serde(rename = "version")]
    _version: u64,
    pub kernel: Option<String>,
    grid: Vec<u32>,
    block: Option<Vec<u32>>,
    pub cluster: Option<NonZero<u32>>,
    #[serde(default)]
    pub shared: u32,
    #[serde(default)]
    buffers: BTreeMap<String, BufferDescription>,
    #[serde(default)]
    args: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BufferDescription {
    dtype: String,
    shape: Vec<u32>,
    #[serde(default)]
    data: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MapDescription {
    tensor_map: String,
    #[serde(rename = "box")]
    extents: Vec<u32>,
    #[serde(default)]
    swizzle: u32,
}

/// A parameter of the entry point. Buffers, which have no address yet, go by their index.
#[derive(Debug)]
pub enum Param {
    Bytes(Vec<u8>),
    Address(usize),
    Map(usize, TensorMap),
}

impl Description {
    pub fn parse(text: &str) -> Result<Self, String> {
        let value: Value = serde_json::from_str(text).map_err(|error| format!("is not JSON: {error}"))?;
        match value.get("version") {
            Some(version) if *version == VERSION => {
                serde_json::from_str(text).map_err(|error| format!("has a mistake: {error}"))
            }
            Some(version) => Err(format!("has version {version}, and this release reads version {VERSION}")),
            None => Err(format!("must be an object with \"version\": {VERSION}")),
        }
    }

    pub fn entry<'a>(&self, module: &'a Module) -> Result<&'a Entry, String> {
        let names = module.entries.iter().map(|entry| entry.name.as_str()).collect::<Vec<_>>().join(", ");
        match (&self.kernel, &module.entries[..]) {
            (None, [only]) => Ok(only),
            (None, _) => Err(format!("must name its \"kernel\": the PTX has [{names}]")),
            (Some(name), entries) => (entries.iter().find(|entry| entry.name == *name))
                .ok_or_else(|| format!("names the kernel `{name}`, and the PTX has [{names}]")),
        }
    }

    /// The grid and the block.
    pub fn geometry(&self, entry: &Entry) -> Result<([u32; 3], [u32; 3]), String> {
        let padded = |key: &str, sizes: &[u32]| match (1..=3).contains(&sizes.len()) && !sizes.contains(&0) {
            true => Ok(std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1))),
            false => Err(format!("must give its \"{key}\" one to three sizes above zero, not {sizes:?}")),
        };
        let block = match &self.block {
            Some(sizes) => padded("block", sizes)?,
            None => entry.reqntid.ok_or("needs a \"block\", since the kernel has no .reqntid")?,
        };
        Ok((padded("grid", &self.grid)?, block))
    }

    pub fn buffers(&self, folder: &Path) -> Result<Vec<Initial>, String> {
        let fill = |(name, BufferDescription { dtype, shape, data }): (&String, &BufferDescription)| {
            let refuse = |problem| format!("cannot make buffer `{name}`: {problem}");
            let dtype = contents::dtype(dtype).map_err(refuse)?;
            let bytes = contents::bytes(name, dtype, shape, data, folder).map_err(refuse)?;
            Ok(Initial { name: name.clone(), dtype, shape: shape.clone(), bytes })
        };
        self.buffers.iter().map(fill).collect()
    }

    pub fn params(&self, entry: &Entry, buffers: &[Initial]) -> Result<Vec<Param>, String> {
        if self.args.len() != entry.params.len() {
            let names: Vec<&str> = entry.params.iter().map(|param| param.name.as_str()).collect();
            let (given, kernel) = (self.args.len(), &entry.name);
            return Err(format!("has {given} \"args\", and `{kernel}` takes {}: {}", names.len(), names.join(", ")));
        }
        let convert = |(arg, declared): (&Value, &warploom_ptx::Param)| {
            param(arg, declared.kind, buffers)
                .map_err(|problem| format!("cannot pass {arg} as `{}`: {problem}", declared.name))
        };
        self.args.iter().zip(&entry.params).map(convert).collect()
    }
}

fn param(arg: &Value, kind: ParamKind, buffers: &[Initial]) -> Result<Param, String> {
    let find = |name: &str| {
        buffers.iter().position(|buffer| buffer.name == name).ok_or_else(|| format!("no buffer is named `{name}`"))
    };
    let (param, size) = match arg {
        Value::Null => return Ok(Param::Bytes(vec![0; kind.bytes() as usize])),
        Value::Bool(flag) => return scalar(&u8::from(*flag).into(), kind),
        Value::Number(number) => return scalar(number, kind),
        Value::String(name) => (Param::Address(find(name)?), 8),
        Value::Array(bytes) => {
            let param = Param::Bytes(Vec::deserialize(arg).map_err(|_| "a list holds bytes, from 0 to 255")?);
            (param, bytes.len())
        }
        Value::Object(_) => {
            let map = MapDescription::deserialize(arg).map_err(|error| error.to_string())?;
            let index = find(&map.tensor_map)?;
            (Param::Map(index, describe_map(&map, &buffers[index])?), 128)
        }
    };
    match size == kind.bytes() as usize {
        true => Ok(param),
        false => Err(format!("that is {size} bytes, and the parameter has {}", kind.bytes())),
    }
}

/// Compilers declare floats as plain bits too, so there a number is a float if it is written as one.
fn scalar(number: &Number, kind: ParamKind) -> Result<Param, String> {
    let is_float = number.is_f64() || matches!(kind, ParamKind::Scalar(Ty::F16 | Ty::F32 | Ty::F64));
    let is_negative = number.as_i64().is_some_and(i64::is_negative);
    let dtype = match (kind.bytes(), is_float, is_negative) {
        (2, true, _) => DType::F16,
        (4, true, _) => DType::F32,
        (8, true, _) => DType::F64,
        (size @ (1 | 2 | 4 | 8), false, true) => [DType::I8, DType::I16, DType::I32, DType::I64][size.ilog2() as usize],
        (size @ (1 | 2 | 4 | 8), false, _) => [DType::U8, DType::U16, DType::U32, DType::U64][size.ilog2() as usize],
        (size, ..) => return Err(format!("the parameter has {size} bytes; give them as a list")),
    };
    Ok(Param::Bytes(contents::encode(dtype, number)?.to_le_bytes()[..kind.bytes() as usize].to_vec()))
}

/// A map of a whole, dense buffer.
fn describe_map(map: &MapDescription, buffer: &Initial) -> Result<TensorMap, String> {
    let rank = buffer.shape.len();
    if !(1..=5).contains(&rank) || map.extents.len() != rank {
        return Err(format!("the box must have the axes of the shape {:?}, of which there are 1 to 5", buffer.shape));
    }
    if ![0, 32, 64, 128].contains(&map.swizzle) {
        return Err("a swizzle is 0, 32, 64 or 128 bytes".into());
    }
    let innermost_first = |sizes: &[u32], axis: usize| sizes.iter().rev().nth(axis).copied().unwrap_or(1);
    let extents: [u64; 5] = std::array::from_fn(|axis| innermost_first(&buffer.shape, axis).into());
    let stride =
        |axis: usize| extents[..=axis].iter().fold(buffer.dtype.bytes().into(), |a: u64, &b| a.saturating_mul(b));
    Ok(TensorMap {
        element: tensor_map::element(buffer.dtype),
        address: 0,
        rank,
        extents,
        strides: std::array::from_fn(stride),
        box_extents: std::array::from_fn(|axis| innermost_first(&map.extents, axis)),
        swizzle_bytes: map.swizzle,
        fill_nan: false,
    })
}
