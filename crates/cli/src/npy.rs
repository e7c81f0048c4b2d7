//! NumPy's files, to and from row-major, little-endian bytes.

use std::fs;
use std::path::Path;

use warploom::DType;

/// NumPy's letter for each dtype that it has. The others are saved as raw bytes, as `ml_dtypes` saves them.
const KINDS: [(char, &[DType]); 4] = [
    ('b', &[DType::Bool]),
    ('i', &[DType::I8, DType::I16, DType::I32, DType::I64]),
    ('u', &[DType::U8, DType::U16, DType::U32, DType::U64]),
    ('f', &[DType::F16, DType::F32, DType::F64]),
];
const RAW: char = 'V';
/// NumPy's own limit.
const AXES: usize = 64;

pub struct Contents {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

struct Header {
    /// Such as `<f4`: the order of the bytes, the kind and the size.
    descr: String,
    by_columns: bool,
    shape: Vec<usize>,
}

/// `view` says what the file's bits are, if not what its header says.
pub fn read(path: &Path, view: Option<DType>) -> Result<Contents, String> {
    let mut bytes = fs::read(path).map_err(|error| error.to_string())?;
    let (Header { descr, by_columns, shape }, start) = header(&bytes)?;
    let dtype = dtype(&descr, view)?;
    let (size, found) = (dtype.bytes() as usize, bytes.len() - start);
    if shape.iter().try_fold(size, |total, &extent| total.checked_mul(extent)) != Some(found) {
        return Err(format!("it has {found} bytes of data, which is not the shape {shape:?} of {dtype}"));
    }
    bytes.drain(..start);
    if descr.starts_with('>') {
        bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
    }
    if by_columns {
        bytes = by_rows(&bytes, &shape, size);
    }
    Ok(Contents { dtype, shape, bytes })
}

/// The header, and where the data starts.
fn header(bytes: &[u8]) -> Result<(Header, usize), &'static str> {
    let (length, rest) = match bytes.strip_prefix(b"\x93NUMPY") {
        Some(&[1, _, a, b, ref rest @ ..]) => (u32::from_le_bytes([a, b, 0, 0]) as usize, rest),
        Some(&[2 | 3, _, a, b, c, d, ref rest @ ..]) => (u32::from_le_bytes([a, b, c, d]) as usize, rest),
        _ if bytes.starts_with(b"PK") => return Err("it is an archive; save one array with numpy.save"),
        _ => return Err("it is not an .npy file of version 1, 2 or 3"),
    };
    let text = String::from_utf8_lossy(rest.get(..length).ok_or("it ends within its header")?);
    let text: String = text.replace('"', "'").split_whitespace().collect();
    if text.contains("'descr':[") {
        return Err("its elements are records, not numbers");
    }
    let between = |open: &str, close: &[char]| Some(text.split_once(open)?.1.split_once(close)?.0);
    let fields = || {
        // Python 2 wrote an `L` after a long integer.
        let extents = between("'shape':(", &[')'])?.split_terminator(',').map(|n| n.trim_end_matches('L').parse().ok());
        Some(Header {
            descr: between("'descr':'", &['\''])?.into(),
            by_columns: between("'fortran_order':", &[',', '}'])?.to_lowercase().parse().ok()?,
            shape: extents.collect::<Option<Vec<_>>>().filter(|shape| shape.len() <= AXES)?,
        })
    };
    Ok((fields().ok_or("its header is damaged")?, bytes.len() - rest.len() + length))
}

fn dtype(descr: &str, view: Option<DType>) -> Result<DType, String> {
    let mut code = descr.trim_start_matches(['<', '>', '|', '=']).chars();
    let (letter, size) = (code.next(), code.as_str().parse().unwrap_or(0));
    let dtypes = KINDS.iter().find(|(known, _)| Some(*known) == letter).map(|(_, dtypes)| *dtypes);
    // `ml_dtypes` calls E5M2 a float of one byte.
    let own = dtypes.unwrap_or_default().iter().copied().find(|dtype| dtype.bytes() == size);
    match (view, own.or((letter == Some('f') && size == 1).then_some(DType::F8E5M2))) {
        (_, None) if letter != Some(RAW) => Err(format!("no kernel takes its dtype, {descr:?}")),
        (Some(view), _) if view.bytes() != size => {
            Err(format!("its elements have {size} bytes, so they cannot be viewed as {view}"))
        }
        (Some(view), Some(own)) if view != own && own.is_float() => {
            Err(format!("it holds {own} numbers, and --view would not convert them to {view}"))
        }
        (Some(dtype), _) | (None, Some(dtype)) => Ok(dtype),
        (None, None) => Err("it holds raw bytes: say what they are, as in --view NAME=bf16".into()),
    }
}

/// Reorders elements whose first axis is the contiguous one.
fn by_rows(bytes: &[u8], shape: &[usize], size: usize) -> Vec<u8> {
    let source = |mut index: usize| {
        shape.iter().rev().fold(0, |place, &extent| {
            let position = index % extent;
            index /= extent;
            place * extent + position
        })
    };
    (0..bytes.len() / size).flat_map(|index| &bytes[source(index) * size..][..size]).copied().collect()
}

/// A whole file, of version 1.
pub fn encode(Contents { dtype, shape, bytes }: &Contents) -> Vec<u8> {
    let letter = KINDS.iter().find(|(_, dtypes)| dtypes.contains(dtype)).map_or(RAW, |(letter, _)| *letter);
    let shape: String = shape.iter().map(|extent| format!("{extent}, ")).collect();
    let text = format!("{{'descr': '<{letter}{}', 'fortran_order': False, 'shape': ({shape})}}", dtype.bytes());
    // The data starts at a multiple of 64 bytes.
    let width = (text.len() + 11).next_multiple_of(64) - 11;
    [b"\x93NUMPY\x01\x00", &(width as u16 + 1).to_le_bytes()[..], format!("{text:width$}\n").as_bytes(), bytes].concat()
}

impl Contents {
    /// Each element, as near as a float64 comes.
    pub fn numbers(&self) -> impl Iterator<Item = f64> {
        self.bytes.chunks_exact(self.dtype.bytes() as usize).map(|element| {
            let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            match self.dtype {
                DType::F64 => f64::from_bits(bits),
                DType::F32 => f32::from_bits(bits as u32).into(),
                DType::BF16 => f32::from_bits((bits as u32) << 16).into(),
                DType::F16 => narrow(bits, 5, 10),
                DType::F8E5M2 => narrow(bits, 5, 2),
                DType::F8E4M3 if bits & 0x7f == 0x7f => f64::NAN,
                DType::F8E4M3 => narrow(bits, 4, 3),
                dtype if dtype.is_signed() => dtype.extend(bits) as f64,
                _ => bits as f64,
            }
        })
    }
}

/// Only the formats with five bits of exponent have infinities.
fn narrow(bits: u64, exponent_bits: u32, fraction_bits: u32) -> f64 {
    let (fraction, exponent) = (bits % (1 << fraction_bits), (bits >> fraction_bits) % (1 << exponent_bits));
    let scale = 2f64.powi(exponent.max(1) as i32 + 1 - (1 << (exponent_bits - 1)) - fraction_bits as i32);
    let magnitude = match (exponent, fraction) {
        (31, 0) => f64::INFINITY,
        (31, _) => f64::NAN,
        _ => (fraction + (exponent.min(1) << fraction_bits)) as f64 * scale,
    };
    if bits >> (exponent_bits + fraction_bits) == 0 { magnitude } else { -magnitude }
}
