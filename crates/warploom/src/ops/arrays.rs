//! The checks and the views of arrays that the operators share.

use crate::{Arg, Array, DType, Descriptor, Error, Padding};

/// What a descriptor asks of its address and of its strides, in bytes.
const ALIGNMENT: i64 = 16;

pub const WIDE: [DType; 3] = [DType::F16, DType::BF16, DType::F32];

pub fn require(condition: bool, complaint: impl FnOnce() -> String) -> Result<(), Error> {
    if condition { Ok(()) } else { Err(Error::Invalid(complaint())) }
}

impl<'a> Array<'a> {
    pub(super) fn dtype(&self) -> DType {
        self.base.dtype
    }

    pub(super) fn bytes(&self) -> i64 {
        self.dtype().bytes().into()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Its shape, whose rank has been checked.
    pub(super) fn extents<const N: usize>(&self) -> [i64; N] {
        std::array::from_fn(|axis| self.shape[axis])
    }

    pub(super) fn expect(&self, name: &str, dtypes: &[DType]) -> Result<(), Error> {
        let names = || dtypes.iter().map(|dtype| dtype.name()).collect::<Vec<_>>().join(", ");
        let (dtype, Self { shape, strides, .. }) = (self.dtype(), self);
        self.check().map_err(|problem| Error::argument(name, problem))?;
        require(dtypes.contains(&dtype), || format!("`{name}` is {dtype}, and must be one of {}", names()))?;
        let count = shape.iter().try_fold(1, |count: i64, &extent| count.checked_mul(extent.max(1)));
        require(count.is_some_and(|count| count < 1 << 48), || format!("`{name}` is too large: {shape:?}"))?;
        require(strides.iter().all(|&stride| stride >= 0), || format!("`{name}` has a negative stride: {strides:?}"))
    }

    /// Checks a result against its shape and its inputs.
    pub(super) fn expect_result(&self, shape: &[i64], inputs: &[(&str, &Array<'_>)]) -> Result<(), Error> {
        require(self.shape == shape, || format!("`out` has shape {:?}, and the result {shape:?}", self.shape))?;
        require(self.base.writable, || "`out` is read-only".into())?;
        require(self.is_empty() || self.is_one_to_one(), || {
            format!("the strides of `out`, {:?}, put several elements in one place", self.strides)
        })?;
        for (name, input) in inputs {
            let (device, own) = (input.base.device, self.base.device);
            require(device == own, || format!("`{name}` is on {device}, and `out` on {own}"))?;
            let apart = input.end() <= self.base.address || self.end() <= input.base.address;
            require(apart || input.is_empty() || self.is_empty(), || format!("`out` overlaps `{name}`"))?;
        }
        Ok(())
    }

    /// Whether each axis steps over all that the axes of smaller stride reach.
    fn is_one_to_one(&self) -> bool {
        let mut axes: Vec<_> = self.axes().filter(|&(extent, _)| extent > 1).collect();
        axes.sort_unstable_by_key(|&(_, stride)| stride);
        let step = |reach, (extent, stride)| (stride > reach).then(|| reach + (extent - 1) * stride);
        axes.into_iter().try_fold(0, step).is_some()
    }

    /// The address after its last element.
    fn end(&self) -> u64 {
        let reach = self.axes().fold(0, |reach: i64, (n, stride)| reach.wrapping_add(stride.wrapping_mul(n - 1)));
        self.base.address.wrapping_add(reach.wrapping_add(1).wrapping_mul(self.bytes()) as u64)
    }

    fn axes(&self) -> impl DoubleEndedIterator<Item = (i64, i64)> + ExactSizeIterator {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    pub(super) fn broadcasts_to(&self, shape: &[i64]) -> bool {
        let mut pairs = self.shape.iter().rev().zip(shape.iter().rev());
        self.shape.len() <= shape.len() && pairs.all(|(&own, &other)| own == other || own == 1)
    }

    /// With axes of one element in front, up to `rank`.
    pub(super) fn lifted(&self, rank: usize) -> Self {
        let lift = |filler, own: &[i64]| [&vec![filler; rank.saturating_sub(own.len())], own].concat();
        Self { base: self.base, shape: lift(1, &self.shape), strides: lift(0, &self.strides) }
    }

    /// One index of the first axis.
    pub(super) fn at(&self, index: i64) -> Self {
        let mut base = self.base;
        base.address += (index * self.strides[0] * self.bytes()) as u64;
        Self { base, shape: self.shape[1..].into(), strides: self.strides[1..].into() }
    }

    /// With the axes from `first` to `last` as one, if one stride can describe them.
    pub(super) fn merged(&self, first: usize, last: usize) -> Option<Self> {
        let mut long = self.axes().take(last + 1).skip(first).filter(|&(extent, _)| extent != 1).collect::<Vec<_>>();
        let (mut extent, stride) = long.pop().unwrap_or((1, 1));
        for (outer, outer_stride) in long.into_iter().rev() {
            extent = (outer_stride == extent * stride).then_some(extent * outer)?;
        }
        let join = |all: &[i64], one| [&all[..first], &[one], &all[last + 1..]].concat();
        Some(Self { base: self.base, shape: join(&self.shape, extent), strides: join(&self.strides, stride) })
    }

    pub(super) fn is_dense(&self) -> bool {
        self.merged(0, self.shape.len() - 1).is_some_and(|line| line.strides == [1])
    }

    /// Whether a descriptor can describe it.
    pub(super) fn is_aligned(&self) -> bool {
        let mut axes = self.axes().rev();
        self.base.address.is_multiple_of(ALIGNMENT as u64)
            && axes.next().is_some_and(|(extent, stride)| extent == 1 || stride == 1)
            && axes.all(|(extent, stride)| extent == 1 || (stride > 0 && stride * self.bytes() % ALIGNMENT == 0))
    }

    /// In blocks that span its last two axes. It is aligned.
    pub(super) fn described(&self, rows: i64, columns: i64) -> Arg<'a> {
        let rank = self.shape.len();
        // An axis of one element may have any stride.
        let mut strides: Vec<_> = self.axes().map(|(n, stride)| if n > 1 { stride } else { ALIGNMENT }).collect();
        strides[rank - 1] = 1;
        let block = [vec![1; rank - 2], vec![rows as u32, columns as u32]].concat();
        Descriptor { base: self.base, shape: self.shape.clone(), strides, block, padding: Padding::Zero }.into()
    }

    /// A pointer and its strides.
    pub(super) fn strided(&self) -> Arg<'a> {
        Arg::Tuple([self.base.into()].into_iter().chain(self.strides.iter().map(|&stride| stride.into())).collect())
    }

    /// A pointer and three strides, each `None` along an axis that is broadcast.
    pub(super) fn view(&self) -> Arg<'a> {
        let stride = |(extent, stride)| if extent > 1 && stride != 0 { Arg::from(stride) } else { Arg::None };
        Arg::Tuple([self.base.into()].into_iter().chain(self.lifted(3).axes().map(stride)).collect())
    }
}
