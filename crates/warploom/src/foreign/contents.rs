//! What a launch description's buffers hold at first.

use std::fs;
use std::path::Path;

use serde_json::{Number, Value};

use crate::DType;
use crate::call::round_to_16_bits;

const DTYPES: [(&str, DType); 12] = [
    ("int8", DType::I8),
    ("int16", DType::I16),
    ("int32", DType::I32),
    ("int64", DType::I64),
    ("uint8", DType::U8),
    ("uint16", DType::U16),
    ("uint32", DType::U32),
    ("uint64", DType::U64),
    ("float16", DType::F16),
    ("bfloat16", DType::BF16),
    ("float32", DType::F32),
    ("float64", DType::F64),
];

pub fn dtype(name: &str) -> Result<DType, String> {
    let found = DTYPES.iter().find(|(known, _)| *known == name).map(|&(_, dtype)| dtype);
    found
        .ok_or_else(|| format!("its dtype is {name:?}, and must be one of {}", DTYPES.map(|(name, _)| name).join(", ")))
}

pub fn bytes(name: &str, dtype: DType, shape: &[u32], data: &Value, folder: &Path) -> Result<Vec<u8>, String> {
    let width = dtype.bytes() as usize;
    let size = shape.iter().fold(width, |size, &extent| size.saturating_mul(extent as usize));
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size).map_err(|_| format!("there is no room for the shape {shape:?}"))?;
    let mut fill = |element: &mut dyn FnMut(usize) -> Result<u64, String>| {
        (0..size / width).try_for_each(|index| element(index).map(|bits| bytes.extend(&bits.to_le_bytes()[..width])))
    };
    match data {
        Value::Null => fill(&mut |_| Ok(0))?,
        Value::Number(number) => fill(&mut |_| encode(dtype, number))?,
        Value::String(rule) if rule == "arange" => fill(&mut |index| encode(dtype, &index.into()))?,
        Value::String(rule) if rule == "random" => {
            // Buffers differ from each other, and runs do not.
            let mut state = name.bytes().fold(0, |state: u64, byte| state.wrapping_mul(257).wrapping_add(byte.into()));
            fill(&mut |_| encode(dtype, &random(dtype, &mut state)))?;
        }
        Value::Array(numbers) if numbers.len() == size / width => fill(&mut |index| {
            encode(dtype, numbers[index].as_number().ok_or("its data must be a flat list of numbers")?)
        })?,
        Value::Array(numbers) => {
            return Err(format!("its data has {} numbers, and the shape {shape:?} {}", numbers.len(), size / width));
        }
        _ => {
            let Some(file) = data.get("file").and_then(Value::as_str) else {
                return Err(r#"its data must be a number, a list, "random", "arange" or {"file": PATH}"#.into());
            };
            let path = folder.join(file);
            let unreadable = |error| format!("cannot read {}: {error}", path.display());
            match fs::metadata(&path).map_err(unreadable)?.len() {
                length if length == size as u64 => bytes = fs::read(&path).map_err(unreadable)?,
                length => return Err(format!("{} has {length} bytes, and the shape needs {size}", path.display())),
            }
        }
    }
    Ok(bytes)
}

/// The bits of a number.
pub fn encode(dtype: DType, number: &Number) -> Result<u64, String> {
    let real = number.as_f64().unwrap_or(f64::NAN);
    match dtype {
        DType::F64 => Ok(real.to_bits()),
        DType::F32 => Ok((real as f32).to_bits().into()),
        DType::F16 => Ok(round_to_16_bits(real, 10)),
        DType::BF16 => Ok(round_to_16_bits(real, 7)),
        DType::U64 => number.as_u64().ok_or_else(|| format!("{number} does not fit {dtype}")),
        _ => (number.as_i64().filter(|&value| dtype.extend(value as u64) == value))
            .map(|value| dtype.truncate(value as u64))
            .ok_or_else(|| format!("{number} does not fit {dtype}")),
    }
}

/// A float from -1 to 1, or an integer from 0 to 99. The sequence is part of the format, so no library may change it.
fn random(dtype: DType, state: &mut u64) -> Number {
    *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    let unit = ((*state ^ *state << 23).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 11) as f64 / 2f64.powi(53);
    let float = Number::from_f64(2.0 * unit - 1.0).filter(|_| dtype.is_float());
    float.unwrap_or_else(|| ((100.0 * unit) as u64).into())
}
