//! The layouts that matrix products need: fragments in registers, and descriptors of operands in shared memory.
//!
//! `mma.sync` and `wgmma` use the same fragments. A warp holds 16 rows: lanes 0 to 3 share a row, a word each, and
//! lane bits 2 to 4 are the row. One instruction covers 32 bytes of K.

use std::cmp::Reverse;

use crate::map::{DigitSet, members};
use crate::register::{LANE_DIGITS, RegisterLayout};
use crate::shared::SharedLayout;
use crate::space::Space;

/// An operand of `a @ b`, whose last two axes are M x K and K x N.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    A,
    B,
}

impl Operand {
    /// The axis that the result has too, then the axis that is summed over.
    pub fn axes(self, rank: usize) -> (usize, usize) {
        match self {
            Self::A => (rank - 2, rank - 1),
            Self::B => (rank - 1, rank - 2),
        }
    }
}

/// The kind of instruction that computes a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    /// `wgmma`: four warps make 64 rows.
    Warpgroup,
    /// `mma.sync`: a warp makes 16 x 8.
    Warp,
    /// Each thread makes its own elements.
    Thread,
}

impl Product {
    /// The layout of the result.
    pub fn accumulator(self, shape: &[u32], warps: u32) -> RegisterLayout {
        let space = Space::new(shape);
        let (m, n) = (shape.len() - 2, shape.len() - 1);
        let lanes = [space.bit(n, 1), space.bit(n, 2), space.bit(m, 0), space.bit(m, 1), space.bit(m, 2)];
        let batch = space.digits().all() & !space.axis(m) & !space.axis(n);
        let above =
            |axis: usize, bits: usize| space.axis(axis) & !(0..bits).map(|bit| space.bit(axis, bit)).sum::<u32>();
        // Warps take N from the top, so that what each keeps is one contiguous range.
        let columns: Vec<usize> = members(above(n, 3)).collect();
        let columns = columns.into_iter().rev();
        match self {
            Self::Warpgroup => {
                let group = lanes.into_iter().chain([space.bit(m, 4), space.bit(m, 5)]);
                let order = members(above(m, 6)).chain(columns);
                RegisterLayout::new(space.clone(), warps, group).spread_from(LANE_DIGITS + 2, order)
            }
            Self::Warp => {
                let order = members(batch).chain(members(above(m, 4))).chain(columns);
                RegisterLayout::new(space.clone(), warps, lanes).spread_from(LANE_DIGITS, order)
            }
            Self::Thread => {
                // Taking turns between the axes keeps each thread's patch square, which needs the fewest operands.
                let turns = (0..20).flat_map(|bit| members(space.bit(n, bit)).chain(members(space.bit(m, bit))));
                let order = members(batch).chain(turns).chain(members(space.digits().all()));
                RegisterLayout::replicated(space.clone(), warps).spread(order)
            }
        }
    }

    /// As [`Product::accumulator`], whose warps keep whole rows as far as they can, for a result that has no use for
    /// that. With `mma.sync` each warp then takes a patch that is near square, and so loads the fewest fragments.
    pub fn compact_accumulator(self, shape: &[u32], warps: u32) -> RegisterLayout {
        let by_rows = self.accumulator(shape, warps);
        if self != Self::Warp {
            return by_rows;
        }
        let (space, m, n) = (by_rows.space(), shape.len() - 2, shape.len() - 1);
        let lanes = by_rows.gathering(by_rows.warp_places());
        // Both axes are cut from the top, so a place's weight is what it leaves each warp of its axis.
        let is_free = |&place: &usize| match space.axis_of(place) {
            axis if axis < m => true,
            axis => space.digits().radix(place) != 2 || space.weight(place) >= if axis == n { 8 } else { 16 },
        };
        let mut order: Vec<usize> = (0..space.digits().len()).rev().filter(is_free).collect();
        order.sort_by_key(|&place| (space.axis_of(place) >= m, Reverse(space.weight(place))));
        lanes.spread_from(LANE_DIGITS, order)
    }

    /// The layout that an operand of this shape needs in registers, given the result's.
    pub fn operand(self, operand: Operand, shape: &[u32], elem_bytes: u32, result: &RegisterLayout) -> RegisterLayout {
        let space = Space::new(shape);
        let (kept, k) = operand.axes(shape.len());
        let same = |&place: &DigitSet| operand_place(result.space(), &space, operand, place);
        let mut places: Vec<DigitSet> = result.threads().images().iter().map(same).collect();
        if self != Self::Thread {
            let word = (4 / elem_bytes).ilog2() as usize;
            let row = |bit| space.bit(kept, bit);
            places[..LANE_DIGITS].copy_from_slice(&[
                space.bit(k, word),
                space.bit(k, word + 1),
                row(0),
                row(1),
                row(2),
            ]);
        }
        RegisterLayout::new(space, result.warps(), places)
    }

    /// The place of an operand that a place of the result is, or the empty set.
    pub fn place_in(operand: Operand, space: &Space, result: &Space, place: DigitSet) -> DigitSet {
        operand_place(result, space, operand, place)
    }

    /// The places of one instruction's fragment of an operand, in the order of its elements.
    pub fn fragment(operand: Operand, space: &Space, elem_bytes: u32) -> Vec<DigitSet> {
        let (kept, k) = operand.axes(space.shape().len());
        let word = (4 / elem_bytes).ilog2() as usize;
        let second_row = (operand == Operand::A).then(|| space.bit(kept, 3));
        (0..word).map(|bit| space.bit(k, bit)).chain(second_row).chain([space.bit(k, word + 2)]).collect()
    }

    /// The places of N that one instruction covers.
    pub fn columns(self, result: &RegisterLayout, integer: bool) -> DigitSet {
        let space = result.space();
        let n = space.shape().len() - 1;
        let mut places = match self {
            Self::Warpgroup => space.lowest(n, 256),
            Self::Warp | Self::Thread => space.lowest(n, 8) & space.digits().binary(),
        };
        // Integer products come only in multiples of 16 columns, beyond 32.
        let exists = |columns: u32| !integer || columns <= 32 || columns.is_multiple_of(16);
        while places & result.warp_places() != 0 || !exists(space.extent(places)) {
            places ^= 1 << places.ilog2();
        }
        places
    }
}

fn operand_place(result: &Space, space: &Space, operand: Operand, place: DigitSet) -> DigitSet {
    let Some(index) = members(place).next() else { return 0 };
    let axis = result.axis_of(index);
    if axis == operand.axes(space.shape().len()).1 {
        return 0;
    }
    place >> result.axis(axis).trailing_zeros() << space.axis(axis).trailing_zeros()
}

/// How `wgmma` finds one instruction's share of an operand in shared memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MatrixDescriptor {
    /// Whether M or N is contiguous, rather than K.
    pub transposed: bool,
    /// 0 for none.
    pub swizzle_bytes: u32,
    pub leading_bytes: u32,
    pub stride_bytes: u32,
    /// The layout beneath the swizzle, which gives the address where each instruction's share starts.
    pub plain: SharedLayout,
}

impl MatrixDescriptor {
    /// Describes shares of `extent` rows of A, or columns of B; `None` if the layout is not one that `wgmma` reads.
    pub fn new(layout: &SharedLayout, operand: Operand, extent: u32) -> Option<Self> {
        let orientations = if layout.elem_bytes() == 2 { &[false, true][..] } else { &[false] };
        layout.unswizzled().find_map(|(width, plain)| {
            orientations.iter().find_map(|&transposed| Self::fit(&plain, width, operand, extent, transposed))
        })
    }

    /// The hardware reads core matrices: eight rows, `width` bytes apart, of the contiguous axis. Two offsets lead
    /// from one to the next, along the rows and across them.
    fn fit(plain: &SharedLayout, width: u32, operand: Operand, extent: u32, transposed: bool) -> Option<Self> {
        let (space, bytes) = (plain.space(), plain.elem_bytes());
        let (kept, k) = operand.axes(space.shape().len());
        let (kept_places, k_places) = (space.lowest(kept, extent), space.lowest(k, 32 / bytes));
        let (along, across) = if transposed { (kept_places, k_places) } else { (k_places, kept_places) };
        let step = |places: DigitSet, core: u32, within: u32| {
            let outer = members(places).find(|&place| space.weight(place) == core);
            let step = outer.map_or(0, |place| plain.stride(1 << place));
            let follows = |place: usize| {
                let (weight, reach) = (space.weight(place), space.weight(place) * space.digits().radix(place));
                let expected = if weight < core { weight * within } else { weight / core * step };
                plain.stride(1 << place) == expected && (weight >= core || reach <= core)
            };
            members(places).all(follows).then_some(step)
        };
        let (along, across) = (step(along, width / bytes, bytes)?, step(across, 8, width)?);
        let (leading_bytes, stride_bytes) = if transposed && width == 16 { (across, along) } else { (along, across) };
        let swizzle_bytes = if width == 16 { 0 } else { width };
        Some(Self { transposed, swizzle_bytes, leading_bytes, stride_bytes, plain: plain.clone() })
    }

    /// The 64-bit descriptor, without its start address.
    pub fn bits(&self) -> u64 {
        let mode: u64 = match self.swizzle_bytes {
            128 => 1,
            64 => 2,
            32 => 3,
            _ => 0,
        };
        u64::from(self.leading_bytes >> 4) << 16 | u64::from(self.stride_bytes >> 4) << 32 | mode << 62
    }
}
