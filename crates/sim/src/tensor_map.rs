//! Tensor maps: the simulator's counterpart of `cuTensorMapEncodeTiled`.
//!
//! The 128 bytes of a real map are opaque, so ours have a layout of their own. The rules are the driver's, so that a
//! map that is accepted here is accepted there.

use warploom_ptx::Ty;

/// A tensor in global memory and the box that TMA moves. Dimensions run innermost first, and are not interleaved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorMap {
    pub element: TensorElement,
    /// From 1 to 5. Entries of the arrays past the rank are ignored.
    pub rank: usize,
    pub address: u64,
    pub dims: [u64; 5],
    /// In bytes, for dimensions 1 and up: dimension 0 is contiguous.
    pub strides: [u64; 4],
    pub box_dims: [u32; 5],
    /// The step between the elements that are moved; all ones for a dense box.
    pub element_strides: [u32; 5],
    pub swizzle: Swizzle,
    /// Loads fill what lies outside the tensor with NaN instead of zero.
    pub fill_nan: bool,
}

/// The element types of a tensor map. Eight-bit floats and signed 8- and 16-bit integers travel as unsigned ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TensorElement {
    U8,
    U16,
    U32,
    S32,
    U64,
    S64,
    F16,
    F32,
    F64,
    Bf16,
}

/// How the 16-byte chunks of a tile are permuted in shared memory. The name gives the length of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Swizzle {
    None,
    Bytes32,
    Bytes64,
    Bytes128,
}

/// The rule of `cuTensorMapEncodeTiled` that a map breaks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid tensor map: {0}")]
pub struct TensorMapError(pub &'static str);

impl TensorElement {
    const ALL: [TensorElement; 10] = {
        use TensorElement::*;
        [U8, U16, U32, S32, U64, S64, F16, F32, F64, Bf16]
    };

    pub fn bytes(self) -> u32 {
        self.ty().bytes()
    }

    pub(crate) fn ty(self) -> Ty {
        [Ty::U8, Ty::U16, Ty::U32, Ty::S32, Ty::U64, Ty::S64, Ty::F16, Ty::F32, Ty::F64, Ty::Bf16][self as usize]
    }
}

impl Swizzle {
    const ALL: [Swizzle; 4] = [Swizzle::None, Swizzle::Bytes32, Swizzle::Bytes64, Swizzle::Bytes128];

    pub(crate) fn row_bytes(self) -> u32 {
        16 << self as u32
    }

    /// Where the byte that would be at `address` really is: up to three bits from bit 7 flip those from bit 4.
    ///
    /// The hardware permutes addresses, not offsets within a tile. That is why tiles are aligned to eight rows, and
    /// why a `wgmma` descriptor may start part of the way along a row.
    pub(crate) fn apply(self, address: u32) -> u32 {
        address ^ (address >> 3 & (self.row_bytes() - 16))
    }
}

/// Marks the bytes as a map, so that a stray pointer is a fault and not a wild copy.
const MAGIC: [u8; 4] = *b"TMAP";

impl TensorMap {
    /// The bytes to pass as a kernel parameter, or to keep in global memory aligned to 64.
    pub fn encode(&self) -> Result<[u8; 128], TensorMapError> {
        self.validate()?;
        let header = [self.element as u8, self.rank as u8, self.swizzle as u8, self.fill_nan.into()];
        let wide = [self.address].into_iter().chain(self.dims).chain(self.strides).flat_map(u64::to_le_bytes);
        let narrow = self.box_dims.into_iter().chain(self.element_strides).flat_map(u32::to_le_bytes);
        let mut fields = MAGIC.into_iter().chain(header).chain(wide).chain(narrow);
        Ok(std::array::from_fn(|_| fields.next().unwrap_or(0)))
    }

    /// `None` unless the bytes are what `encode` makes.
    pub(crate) fn decode(bytes: &[u8; 128]) -> Option<TensorMap> {
        let (wide, narrow) = (bytes[8..88].as_chunks::<8>().0, bytes[88..].as_chunks::<4>().0);
        let map = TensorMap {
            element: *TensorElement::ALL.get(usize::from(bytes[4]))?,
            rank: bytes[5].into(),
            swizzle: *Swizzle::ALL.get(usize::from(bytes[6]))?,
            fill_nan: bytes[7] != 0,
            address: u64::from_le_bytes(wide[0]),
            dims: std::array::from_fn(|i| u64::from_le_bytes(wide[1 + i])),
            strides: std::array::from_fn(|i| u64::from_le_bytes(wide[6 + i])),
            box_dims: std::array::from_fn(|i| u32::from_le_bytes(narrow[i])),
            element_strides: std::array::from_fn(|i| u32::from_le_bytes(narrow[5 + i])),
        };
        (bytes.starts_with(&MAGIC) && map.validate().is_ok()).then_some(map)
    }

    /// How many elements a box has along a dimension. The hardware ignores the innermost element stride.
    pub(crate) fn box_len(&self, dim: usize) -> u32 {
        if dim == 0 { self.box_dims[0] } else { self.box_dims[dim].div_ceil(self.element_strides[dim]) }
    }

    pub(crate) fn box_bytes(&self) -> u64 {
        (0..self.rank).map(|dim| u64::from(self.box_len(dim))).product::<u64>() * u64::from(self.element.bytes())
    }

    fn validate(&self) -> Result<(), TensorMapError> {
        let require = |holds: bool, rule| if holds { Ok(()) } else { Err(TensorMapError(rule)) };
        let rank = self.rank;
        require((1..=5).contains(&rank), "the rank must be from 1 to 5")?;
        require(self.address.is_multiple_of(16), "the address must be a multiple of 16 bytes")?;
        require(self.dims[..rank].iter().all(|dim| (1..=1 << 32).contains(dim)), "dimensions must be from 1 to 2^32")?;
        let strides = &self.strides[..rank - 1];
        require(strides.iter().all(|stride| stride.is_multiple_of(16)), "strides must be multiples of 16 bytes")?;
        require(strides.iter().all(|&stride| stride < 1 << 40), "strides must be below 2^40 bytes")?;
        let (box_dims, steps) = (&self.box_dims[..rank], &self.element_strides[..rank]);
        require(box_dims.iter().all(|dim| (1..=256).contains(dim)), "the box's dimensions must be from 1 to 256")?;
        require(steps.iter().all(|step| (1..=8).contains(step)), "element strides must be from 1 to 8")?;
        let row = box_dims[0] * self.element.bytes();
        require(row.is_multiple_of(16), "the box's innermost dimension must be a multiple of 16 bytes")?;
        let fits = self.swizzle == Swizzle::None || row <= self.swizzle.row_bytes();
        require(fits, "the box's innermost dimension must not exceed the swizzle's width")?;
        require(!self.fill_nan || self.element.ty().is_float(), "only floats can be filled with NaN")
    }
}
