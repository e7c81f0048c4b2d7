//! Layouts of tiles in Blackwell's tensor memory: 128 lanes, each a row of 32-bit columns.
//!
//! A warp reaches only the 32 lanes that match its place in its warpgroup. So the lanes hold a tile much as the threads
//! of a warpgroup would, and the places that are left number the elements along a lane.

use crate::access::{Step, Term};
use crate::map::{DigitSet, Digits, Map, members};
use crate::register::{LANE_DIGITS, RegisterLayout};
use crate::shared::SharedLayout;
use crate::space::Space;

/// The most that one load or store moves for each thread. Its registers must be consecutive, so more invites spills.
const RUN_BYTES: u32 = 128;
/// The digit of the lane that a product of 64 rows leaves unused: it fills the first half of each warp's lanes.
const HALF: usize = LANE_DIGITS - 1;

/// Where each element of a tile of two axes lies in tensor memory. A view of part of a tile leaves gaps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorLayout {
    lanes: RegisterLayout,
    /// From an element's row-major index to its position along its lane.
    offsets: Map,
    elem_bytes: u32,
}

/// The `tcgen05.ld` or `tcgen05.st` instructions that move a tile. Terms add to an address in tensor memory.
#[derive(Clone, Debug)]
pub struct Transfers {
    /// If only 16 lanes of a warp hold the tile, the columns from its first 16 threads' elements to the others'.
    pub split: Option<u32>,
    /// A term for each digit of the warp's index.
    pub warps: Vec<Term>,
    pub steps: Vec<Step>,
}

impl TensorLayout {
    /// The result of a product, or `None` if no instruction makes this shape.
    pub fn accumulator(shape: &[u32]) -> Option<Self> {
        let &[m, n] = shape else { return None };
        let rows = if m.is_multiple_of(128) && n.is_multiple_of(16) { 128 } else { 64 };
        (m.is_multiple_of(64) && n.is_multiple_of(8)).then(|| Self::by_rows(Space::new(shape), 4, rows))
    }

    /// The left operand of the product that has this result.
    pub fn operand(&self, shape: &[u32], elem_bytes: u32) -> Self {
        Self::by_rows(Space::new(shape), elem_bytes, self.rows())
    }

    fn by_rows(space: Space, elem_bytes: u32, rows: u32) -> Self {
        let mut places: Vec<DigitSet> = (0..rows.ilog2() as usize).map(|bit| space.bit(0, bit)).collect();
        if rows == 64 {
            places.insert(HALF, 0);
        }
        let lanes = RegisterLayout::new(space, 4, places);
        Self::ordered(members(lanes.register_places()).collect(), lanes, elem_bytes)
    }

    /// One-byte scales, with a multiple of 128 rows and of 4 in a row. Every warp's lanes hold them all: a cell has
    /// four of one row, and the next column the row 32 further on.
    pub fn scales(shape: &[u32]) -> Self {
        let space = Space::new(shape);
        let lanes = RegisterLayout::new(space.clone(), 4, (0..LANE_DIGITS).map(|bit| space.bit(0, bit)));
        let cell = space.lowest(1, 4);
        let sets = [cell, space.axis(0) & lanes.register_places(), space.axis(1) & !cell];
        Self::ordered(sets.into_iter().flat_map(members).collect(), lanes, 1)
    }

    fn ordered(order: Vec<usize>, lanes: RegisterLayout, elem_bytes: u32) -> Self {
        let places = lanes.space().digits();
        let digits: Digits = order.iter().map(|&place| places.radix(place)).collect();
        let offsets = Map::new(digits, places.clone(), order.iter().map(|place| 1 << place)).inverse();
        Self { lanes, offsets, elem_bytes }
    }

    pub fn space(&self) -> &Space {
        self.lanes.space()
    }

    /// The size of the buffer that this is a view of.
    pub fn columns(&self) -> u32 {
        self.offsets.to().size() * self.elem_bytes / 4
    }

    /// The column of the element at this position.
    pub fn column(&self, [row, column]: [u32; 2]) -> u32 {
        self.offsets.apply(row * self.space().shape()[1] + column) * self.elem_bytes / 4
    }

    /// The columns that one step of a place moves on.
    fn stride(&self, place: DigitSet) -> u32 {
        self.bytes(place) / 4
    }

    fn bytes(&self, place: DigitSet) -> u32 {
        self.offsets.to().value(self.offsets.image(place)) * self.elem_bytes
    }

    /// The rows that one instruction makes, or reads.
    pub fn rows(&self) -> u32 {
        self.space().extent(self.lanes.lane_places() | self.lanes.warp_places())
    }

    /// The columns of this result that one instruction makes.
    pub fn width(&self, integer: bool) -> u32 {
        let width = self.space().extent(self.space().lowest(1, 256));
        // Integer products come only in multiples of 16 columns, beyond 32.
        if integer && width > 32 && !width.is_multiple_of(16) { 8 } else { width }
    }

    /// The view with `places` fixed at the `index`-th of their combinations, and the column where it starts. There is
    /// none if that would divide the lanes, or leave too little of each for its threads.
    pub fn part(&self, places: DigitSet, index: u32) -> Option<(Self, u32)> {
        let relation = self.space().without(places);
        (places & !self.lanes.register_places() == 0 && relation.to.shape()[1].is_multiple_of(8)).then_some(())?;
        let starts = self.space().digits().select(places).sums(members(places).map(|place| self.stride(1 << place)));
        let (lanes, offsets) = (self.lanes.through(&relation), relation.map.inverse().then(&self.offsets));
        Some((Self { lanes, offsets, elem_bytes: self.elem_bytes }, starts[index as usize]))
    }

    /// The layout in which whole warpgroups load and store a result or an operand. Threads beyond one for each lane
    /// take other rows if there are any. Else they take turns at runs of columns, so that the left and right parts of
    /// the tile stay sets of each thread's registers.
    pub fn in_registers(&self, warps: u32) -> RegisterLayout {
        let space = self.space();
        let low = space.lowest(1, 2 * RUN_BYTES / 4);
        let descending = |places: DigitSet| (0..space.digits().len()).rev().filter(move |at| places >> at & 1 == 1);
        let order = descending(space.axis(0)).chain(descending(low)).chain(members(space.axis(1) & !low));
        let order = order.filter(|&place| self.stride(1 << place) > 0);
        RegisterLayout::new(self.space().clone(), warps, self.lanes.threads().images().iter().copied()).spread(order)
    }

    /// How to move the tile to or from a layout that [`TensorLayout::in_registers`] gave.
    pub fn transfers(&self, registers: &RegisterLayout) -> Transfers {
        let (threads, own) = (registers.threads().images(), registers.register_places());
        let quarters = [32 << 16, 64 << 16];
        let groups = threads[LANE_DIGITS + 2..].iter().map(|&place| self.stride(place));
        let warps = quarters.into_iter().chain(groups).map(|add| Term { xor: 0, add }).collect();

        let binary = members(own & self.space().digits().binary()).map(|place| 1 << place);
        let in_run = |&(place, bit): &(DigitSet, u32)| {
            self.bytes(place) == self.elem_bytes << bit && self.bytes(place) < RUN_BYTES
        };
        let run: Vec<DigitSet> = binary.zip(0..).take_while(in_run).map(|(place, _)| place).collect();
        let outer = own & !run.iter().sum::<DigitSet>();
        let columns = self.space().digits().select(outer).sums(members(outer).map(|place| self.stride(1 << place)));
        let (within, firsts) = (registers.span(run), registers.span(members(outer).map(|place| 1 << place)));
        let step = |(add, first): (u32, u32)| Step {
            term: Term { xor: 0, add },
            registers: within.iter().map(|register| first + register).collect(),
        };
        let split = (self.rows() == 64).then(|| self.stride(threads[HALF]));
        Transfers { split, warps, steps: columns.into_iter().zip(firsts).map(step).collect() }
    }

    /// A layout in shared memory from which `tcgen05.cp` copies these scales.
    pub fn source(&self) -> SharedLayout {
        let copied = self.copied();
        let others = members(self.space().digits().all()).filter(|place| !copied.contains(place));
        SharedLayout::ordered(self.space().clone(), 1, copied.iter().copied().chain(others))
    }

    /// For each copy of these scales, the byte of `source` and the column where it starts; `None` if copies cannot read
    /// that layout.
    pub fn copies(&self, source: &SharedLayout) -> Option<Vec<(u32, u32)>> {
        let copied = self.copied();
        let dense = copied.iter().zip(0..).all(|(place, bit)| source.stride(1 << place) == 1 << bit);
        let outer = self.space().digits().all() & !copied.iter().map(|place| 1 << place).sum::<DigitSet>();
        let sums = |stride: &dyn Fn(DigitSet) -> u32| {
            self.space().digits().select(outer).sums(members(outer).map(|place| stride(1 << place)))
        };
        let (bytes, columns) = (sums(&|place| source.stride(place)), sums(&|place| self.stride(place)));
        (dense && source.offsets().is_placement()).then(|| bytes.into_iter().zip(columns).collect())
    }

    /// The places of one copy, which is 16 bytes for each of 32 lanes, in the order that it reads them.
    fn copied(&self) -> Vec<usize> {
        let space = self.space();
        let rows = [5, 6, 0, 1, 2, 3, 4].map(|bit| space.bit(0, bit));
        [space.lowest(1, 4)].into_iter().chain(rows).flat_map(members).collect()
    }
}
