//! The TMA copies that fill or drain a tile in shared memory.

use crate::map::{DigitSet, members};
use crate::shared::SharedLayout;

/// The most that a box may extend along one axis.
const MAX_EXTENT: u32 = 256;

/// A tile cut into equal boxes, each dense in shared memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Boxes {
    pub shape: Vec<u32>,
    /// 0 for none.
    pub swizzle_bytes: u32,
    /// Each box's position in the tile, and its offset in bytes.
    pub copies: Vec<(Vec<u32>, u32)>,
}

impl Boxes {
    /// The largest boxes that give this layout; `None` if TMA cannot make it. Their number is a multiple of `shares`,
    /// unless that takes cutting each into more parts than `shares`.
    pub fn new(layout: &SharedLayout, shares: u32) -> Option<Self> {
        let cut = |shares| layout.unswizzled().find_map(|(width, plain)| Self::with_swizzle(&plain, width, shares));
        let whole = cut(1)?;
        Some(cut(shares).filter(|even| even.copies.len() <= whole.copies.len() * shares as usize).unwrap_or(whole))
    }

    fn with_swizzle(plain: &SharedLayout, width: u32, shares: u32) -> Option<Self> {
        let space = plain.space();
        let last = space.shape().len().checked_sub(1)?;
        // A box is a run of the offset's digits that takes the lowest places of each axis in turn.
        let mut inside: DigitSet = 0;
        for axis in (0..=last).rev() {
            let limit = if axis == last && width > 16 { width / plain.elem_bytes() } else { MAX_EXTENT };
            for place in members(space.lowest(axis, limit)) {
                if plain.offsets().image(1 << place) != 1 << inside.count_ones() {
                    break;
                }
                inside |= 1 << place;
            }
        }
        let outside = |inside: DigitSet| space.digits().all() & !inside;
        while !space.extent(outside(inside)).is_multiple_of(shares) {
            inside ^= 1 << inside.checked_ilog2()?;
        }

        let shape: Vec<u32> = (0..=last).map(|axis| space.extent(inside & space.axis(axis))).collect();
        let row = shape[last] * plain.elem_bytes();
        let (row_fits, alignment) = if width > 16 { (row == width, 8 * width) } else { (row.is_multiple_of(16), 128) };
        let outer = members(outside(inside));
        if !row_fits || !outer.clone().all(|place| plain.stride(1 << place).is_multiple_of(alignment)) {
            return None;
        }
        let digits = space.digits().select(outside(inside));
        let elements = digits.sums(outer.clone().map(|place| space.digits().weight(place)));
        let offsets = digits.sums(outer.map(|place| plain.stride(1 << place)));
        let copies = elements.into_iter().map(|element| space.position(element).to_vec()).zip(offsets).collect();
        Some(Self { shape, swizzle_bytes: if width > 16 { width } else { 0 }, copies })
    }
}
