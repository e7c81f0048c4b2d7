//! Layouts of tiles in shared memory.

use crate::map::{DigitSet, Digits, Map, members};
use crate::space::{Relation, Space};

/// The widths, in bytes, of the swizzles that TMA and the tensor cores know. 16 is no swizzle.
pub(crate) const SWIZZLES: [u32; 4] = [128, 64, 32, 16];

/// Where each element of a tile lies, counted in elements from the start of its buffer.
///
/// A view of part of a tile leaves gaps. Digits are only ever XORed below the offset's first odd digit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SharedLayout {
    space: Space,
    offsets: Map,
    elem_bytes: u32,
}

impl SharedLayout {
    /// A dense layout whose offset has these places as its digits, from the least significant.
    pub fn ordered(space: Space, elem_bytes: u32, order: impl IntoIterator<Item = usize> + Clone) -> Self {
        let digits: Digits = order.clone().into_iter().map(|place| space.digits().radix(place)).collect();
        let places = Map::new(digits, space.digits().clone(), order.into_iter().map(|place| 1 << place));
        Self { space, offsets: places.inverse(), elem_bytes }
    }

    pub fn row_major(space: Space, elem_bytes: u32) -> Self {
        Self { offsets: Map::identity(space.digits().clone()), space, elem_bytes }
    }

    /// The layout that TMA and the tensor cores share: `inner` is the contiguous axis, cut into swizzled columns of
    /// up to 128 bytes, and each column has all the rows.
    pub fn tiled(space: Space, elem_bytes: u32, inner: usize) -> Self {
        let rank = space.shape().len();
        let Some(&extent) = space.shape().get(inner) else { return Self::row_major(space, elem_bytes) };
        let others = (0..rank).rev().filter(|&axis| axis != inner);
        let rows: Vec<usize> = others.flat_map(|axis| members(space.axis(axis))).collect();
        // A swizzle repeats every eight rows, and each column must start a period.
        let periodic = rows.len() >= 3 && rows[..3].iter().all(|&place| space.digits().radix(place) == 2);
        let width = SWIZZLES.into_iter().find(|&width| periodic && (extent * elem_bytes).is_multiple_of(width));
        let column = space.lowest(inner, width.map_or(256, |width| width / elem_bytes));
        let order: Vec<usize> = members(column).chain(rows).chain(members(space.axis(inner) & !column)).collect();
        Self::ordered(space, elem_bytes, order).swizzled(width.unwrap_or(16))
    }

    pub fn space(&self) -> &Space {
        &self.space
    }

    /// From an element's row-major index to its offset.
    pub fn offsets(&self) -> &Map {
        &self.offsets
    }

    pub fn elem_bytes(&self) -> u32 {
        self.elem_bytes
    }

    /// The size of the buffer that this is a view of.
    pub fn bytes(&self) -> u32 {
        self.offsets.to().size() * self.elem_bytes
    }

    /// The alignment that the buffer needs: the period of a hardware swizzle, else what TMA asks of any tile.
    pub fn alignment(&self) -> u32 {
        match self.space.shape() {
            [] => self.elem_bytes,
            _ if self.offsets.is_placement() => 128,
            _ => 1024,
        }
    }

    /// What one step of a place adds to the address, in bytes, where nothing is swizzled.
    pub fn stride(&self, place: DigitSet) -> u32 {
        self.offsets.to().value(self.offsets.image(place)) * self.elem_bytes
    }

    /// The view of the related tile. Places that it lacks are fixed at zero.
    pub fn through(&self, relation: &Relation) -> Self {
        let offsets = relation.map.inverse().then(&self.offsets);
        Self { space: relation.to.clone(), offsets, elem_bytes: self.elem_bytes }
    }

    /// The view with `places` fixed at the `index`-th of their combinations, and where it starts, in bytes. There is
    /// none unless every such view starts as aligned as the whole.
    pub fn part(&self, places: DigitSet, index: u32) -> Option<(Self, u32)> {
        let separable = |place: usize| {
            self.offsets.image(1 << place).is_power_of_two() && self.stride(1 << place).is_multiple_of(self.alignment())
        };
        let starts = self.space.digits().select(places).sums(members(places).map(|place| self.stride(1 << place)));
        members(places).all(separable).then(|| (self.through(&self.space.without(places)), starts[index as usize]))
    }

    /// Applies, or undoes, the hardware's swizzle of this width: address bits from 7 up flip those from 4 up.
    pub(crate) fn swizzled(&self, width: u32) -> Self {
        let unit = self.elem_bytes.ilog2() as usize;
        self.mixed((0..(width / 16).ilog2() as usize).map(|bit| (7 + bit - unit, 4 + bit - unit)))
    }

    /// For each pair of the offset's digits, lets the first flip the second.
    pub(crate) fn mixed(&self, pairs: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let digits = self.offsets.to();
        let mut images: Vec<DigitSet> = (0..digits.len()).map(|digit| 1 << digit).collect();
        for (high, low) in pairs.into_iter().filter(|&(high, _)| digits.binary_prefix() >> high & 1 == 1) {
            images[high] |= 1 << low;
        }
        let offsets = self.offsets.then(&Map::new(digits.clone(), digits.clone(), images));
        Self { space: self.space.clone(), offsets, elem_bytes: self.elem_bytes }
    }

    /// Each width of hardware swizzle that this layout can be read as, with the plain layout beneath it.
    pub(crate) fn unswizzled(&self) -> impl Iterator<Item = (u32, Self)> + '_ {
        let digits = self.offsets.to();
        let binary_bytes = (digits.binary_prefix() + 1) * self.elem_bytes;
        SWIZZLES
            .into_iter()
            .filter(move |&width| width == 16 || binary_bytes >= 8 * width)
            .map(|width| (width, self.swizzled(width)))
            .filter(|(_, plain)| plain.offsets.is_placement())
    }
}
