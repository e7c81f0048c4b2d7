//! The values that a launch passes to a kernel.

use std::marker::PhantomData;
use std::ops::Range;

use crate::{Buffer, DType, Device, Padding};

/// One argument. Most are made with `into()`.
///
/// The kernel's signature says which are constants. Of the others, an integer is an `int32` if it fits, else an
/// `int64`, else a `uint64`, and a float is a `float32`, unless the parameter is annotated with a type.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Arg<'a> {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Str(&'a str),
    DType(DType),
    /// The kernel gets a pointer.
    Tensor(Tensor<'a>),
    Descriptor(Descriptor<'a>),
    /// A tuple, or the numbers of a thread-level kernel's vector or matrix.
    Tuple(Vec<Arg<'a>>),
    /// A thread-level kernel gets its shape and its strides too; a tile kernel, only the pointer.
    Array(Array<'a>),
    #[doc(hidden)]
    Constant(warploom_front::Constant),
}

/// A typed address in borrowed memory.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<'a> {
    pub(crate) device: Device,
    pub(crate) dtype: DType,
    pub(crate) address: u64,
    /// The first byte that the simulator lets a kernel touch, and how many.
    pub(crate) start: u64,
    pub(crate) bytes: u64,
    pub(crate) writable: bool,
    memory: PhantomData<&'a ()>,
}

impl Tensor<'_> {
    /// Borrows memory that something else owns. The kernel gets `address`, and may touch the addresses in `span`.
    ///
    /// # Safety
    ///
    /// All of `span` is allocated on `device` until the launches that use it have ended.
    pub unsafe fn from_raw(device: Device, dtype: DType, address: u64, span: Range<u64>) -> Self {
        let bytes = span.end.saturating_sub(span.start);
        Self { device, dtype, address, start: span.start, bytes, writable: true, memory: PhantomData }
    }

    /// Makes it an error to pass this tensor to a kernel that may write through it.
    pub fn read_only(self) -> Self {
        Self { writable: false, ..self }
    }

    /// How many elements lie between its address and the end of its memory.
    pub(crate) fn len(&self) -> usize {
        ((self.start + self.bytes).saturating_sub(self.address) / u64::from(self.dtype.bytes())) as usize
    }

    pub(crate) fn retyped(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }
}

/// Memory that a kernel's pointer to `T` can take. The compiler checks the type of a [`Loan`](crate::Loan), and the
/// launch that of a [`Buffer`] or a [`Tensor`].
#[diagnostic::on_unimplemented(message = "the kernel takes a pointer to `{T}`, and this is `{Self}`")]
pub trait Holds<'a, T>: Into<Tensor<'a>> {}

impl<'a, T> Holds<'a, T> for &'a Buffer {}
impl<'a, T> Holds<'a, T> for Tensor<'a> {}

/// A tensor with a shape.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Array<'a> {
    pub base: Tensor<'a>,
    /// In elements, so for an array of vectors or matrices it ends with their axes.
    pub shape: Vec<i64>,
    /// In elements.
    pub strides: Vec<i64>,
}

impl<'a> Array<'a> {
    /// Dense and row-major.
    pub fn new(base: impl Into<Tensor<'a>>, shape: &[usize]) -> Self {
        let shape: Vec<i64> = shape.iter().map(|&extent| i64::try_from(extent).unwrap_or(i64::MAX)).collect();
        let stride = |axis: usize| shape[axis + 1..].iter().fold(1, |size: i64, &extent| size.saturating_mul(extent));
        Self { base: base.into(), strides: (0..shape.len()).map(stride).collect(), shape }
    }

    /// The same memory with two axes exchanged. Panics if it lacks either.
    pub fn transposed(mut self, first: usize, second: usize) -> Self {
        self.shape.swap(first, second);
        self.strides.swap(first, second);
        self
    }

    /// Fails unless every element lies in the tensor's memory.
    pub(crate) fn check(&self) -> Result<(), String> {
        let Self { base, shape, strides } = self;
        if shape.len() != strides.len() || shape.iter().any(|&extent| extent < 0) {
            return Err(format!("the shape {shape:?} and the strides {strides:?} describe no array"));
        }
        let size = i128::from(base.dtype.bytes());
        let (mut first, mut end) = (i128::from(base.address), i128::from(base.address) + size);
        for (&extent, &stride) in shape.iter().zip(strides) {
            let reach = (i128::from(extent - 1) * i128::from(stride)).saturating_mul(size);
            (first, end) = (first.saturating_add(reach.min(0)), end.saturating_add(reach.max(0)));
        }
        match shape.contains(&0) || (first >= base.start.into() && end <= (base.start + base.bytes).into()) {
            true => Ok(()),
            false => {
                Err(format!("the shape {shape:?} with strides {strides:?} reaches outside its {} elements", base.len()))
            }
        }
    }
}

/// A tensor of one to five axes, which a kernel loads and stores a block at a time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Descriptor<'a> {
    /// Aligned to 16 bytes.
    pub base: Tensor<'a>,
    pub shape: Vec<i64>,
    /// In elements. The last is 1, and the others are multiples of 16 bytes.
    pub strides: Vec<i64>,
    pub block: Vec<u32>,
    /// What a load finds outside `shape`.
    pub padding: Padding,
}

impl<'a> Descriptor<'a> {
    /// Describes a dense, row-major tensor, padded with zeros.
    pub fn new(base: impl Into<Tensor<'a>>, shape: &[usize], block: &[u32]) -> Self {
        let Array { base, shape, strides } = Array::new(base, shape);
        Self { base, shape, strides, block: block.to_vec(), padding: Padding::Zero }
    }
}

macro_rules! arg_from {
    ($($source:ty => |$value:ident| $arg:expr,)*) => {$(
        impl<'a> From<$source> for Arg<'a> {
            fn from($value: $source) -> Self {
                $arg
            }
        }
    )*};
}

arg_from! {
    bool => |value| Self::Bool(value),
    i32 => |value| Self::Int(value.into()),
    u32 => |value| Self::Int(value.into()),
    i64 => |value| Self::Int(value.into()),
    u64 => |value| Self::Int(value.into()),
    usize => |value| Self::Int(value as i128),
    f32 => |value| Self::Float(value.into()),
    f64 => |value| Self::Float(value),
    &'a str => |text| Self::Str(text),
    DType => |dtype| Self::DType(dtype),
    &'a Buffer => |buffer| Self::Tensor(buffer.into()),
    Tensor<'a> => |tensor| Self::Tensor(tensor),
    Descriptor<'a> => |descriptor| Self::Descriptor(descriptor),
    Array<'a> => |array| Self::Array(array),
}

impl<'a, T: Into<Arg<'a>>, const N: usize> From<[T; N]> for Arg<'a> {
    fn from(items: [T; N]) -> Self {
        Self::Tuple(items.into_iter().map(T::into).collect())
    }
}
