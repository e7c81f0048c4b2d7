//! The types of values. A scalar is a tile of rank zero.

use std::fmt;

use smallvec::SmallVec;

/// The extent of each axis of a tile.
pub type Shape = SmallVec<[u32; 4]>;

/// A type of number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum DType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F8E4M3,
    F8E5M2,
    F16,
    BF16,
    F32,
    F64,
}

impl DType {
    /// The width of the value: 1 for a bool.
    pub fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::I8 | Self::U8 | Self::F8E4M3 | Self::F8E5M2 => 8,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 16,
            Self::I32 | Self::U32 | Self::F32 => 32,
            Self::I64 | Self::U64 | Self::F64 => 64,
        }
    }

    /// The size in memory: 1 for a bool.
    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F8E4M3 | Self::F8E5M2 | Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is an integer type. A bool is an unsigned integer of one bit.
    pub fn is_int(self) -> bool {
        !self.is_float()
    }

    /// Whether this is a signed integer type.
    pub fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub fn is_fp8(self) -> bool {
        matches!(self, Self::F8E4M3 | Self::F8E5M2)
    }

    /// Keeps the bits of `bits` that a value of this type has: the form that constants are stored in.
    pub fn truncate(self, bits: u64) -> u64 {
        bits & (u64::MAX >> (64 - self.bits()))
    }

    /// Extends the low bits of `bits` to 64, by this type's signedness.
    pub fn extend(self, bits: u64) -> i64 {
        let spare = 64 - self.bits();
        if self.is_signed() { (bits << spare) as i64 >> spare } else { self.truncate(bits) as i64 }
    }

    /// The name that kernels know the type by.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "int1",
            Self::I8 => "int8",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::U8 => "uint8",
            Self::U16 => "uint16",
            Self::U32 => "uint32",
            Self::U64 => "uint64",
            Self::F8E4M3 => "fp8e4nv",
            Self::F8E5M2 => "fp8e5",
            Self::F16 => "fp16",
            Self::BF16 => "bf16",
            Self::F32 => "fp32",
            Self::F64 => "fp64",
        }
    }
}

/// What a tile is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Elem {
    Num(DType),
    /// An address in global memory.
    Ptr(DType),
}

impl Elem {
    /// The number type with this element's bits: a pointer is a `U64`.
    pub fn repr(self) -> DType {
        match self {
            Self::Num(dtype) => dtype,
            Self::Ptr(_) => DType::U64,
        }
    }

    pub fn pointee(self) -> Option<DType> {
        match self {
            Self::Num(_) => None,
            Self::Ptr(dtype) => Some(dtype),
        }
    }
}

impl From<DType> for Elem {
    fn from(dtype: DType) -> Self {
        Self::Num(dtype)
    }
}

/// An array of elements whose shape is known at compile time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    pub elem: Elem,
    pub shape: Shape,
}

impl Tile {
    pub fn new(elem: impl Into<Elem>, shape: &[u32]) -> Self {
        Self { elem: elem.into(), shape: shape.into() }
    }

    pub fn scalar(elem: impl Into<Elem>) -> Self {
        Self::new(elem, &[])
    }

    pub fn is_scalar(&self) -> bool {
        self.shape.is_empty()
    }

    pub fn numel(&self) -> u32 {
        self.shape.iter().product()
    }

    /// The size of the whole tile in memory.
    pub fn bytes(&self) -> u32 {
        self.numel() * self.elem.repr().bytes()
    }
}

/// The type of a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Tile(Tile),
    /// A tensor descriptor that loads and stores blocks of this type.
    Desc(Tile),
    /// A view of shared memory. Only the compiler makes these.
    Shared(Tile),
    /// A view of tensor memory, likewise.
    Tensor(Tile),
}

impl Type {
    /// The tile that the value is, moves or views.
    pub fn tile(&self) -> &Tile {
        match self {
            Self::Tile(tile) | Self::Desc(tile) | Self::Shared(tile) | Self::Tensor(tile) => tile,
        }
    }
}

impl From<Tile> for Type {
    fn from(tile: Tile) -> Self {
        Self::Tile(tile)
    }
}

impl From<DType> for Type {
    fn from(dtype: DType) -> Self {
        Self::Tile(Tile::scalar(dtype))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Display for Elem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Num(dtype) => write!(f, "{dtype}"),
            Self::Ptr(dtype) => write!(f, "pointer<{dtype}>"),
        }
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_scalar() { write!(f, "{}", self.elem) } else { write!(f, "{}{:?}", self.elem, self.shape) }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tile(tile) => write!(f, "{tile}"),
            Self::Desc(tile) => write!(f, "descriptor<{tile}>"),
            Self::Shared(tile) => write!(f, "shared<{tile}>"),
            Self::Tensor(tile) => write!(f, "tensor<{tile}>"),
        }
    }
}
