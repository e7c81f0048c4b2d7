//! Layouts of tiles that threads hold in registers.

use crate::map::{DigitSet, Digits, Map, members};
use crate::space::{Relation, Space};

/// How many of a thread index's digits are its lane.
pub const LANE_DIGITS: usize = 5;

/// Which elements of a tile each thread holds.
///
/// Each digit of the thread's index is one place of the tile, or none: threads that differ only in such digits hold
/// copies. The other places, in their own order, number the thread's registers. So there is one way to write each
/// layout, and two that differ only by moves within a thread are equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RegisterLayout {
    space: Space,
    threads: Map,
}

impl RegisterLayout {
    /// `places` gives the place, or the empty set, of each digit of the thread index; any left over have none.
    pub fn new(space: Space, warps: u32, places: impl IntoIterator<Item = DigitSet>) -> Self {
        let digits = Digits::of(warps << LANE_DIGITS);
        let places = places.into_iter().chain(std::iter::repeat(0)).take(digits.len());
        let threads = Map::new(digits, space.digits().clone(), places);
        Self { space, threads }
    }

    /// Every thread holds the whole tile.
    pub fn replicated(space: Space, warps: u32) -> Self {
        Self::new(space, warps, [])
    }

    /// Gives each thread digit that has no place the first free one of its radix in `order`.
    pub fn spread(&self, order: impl IntoIterator<Item = usize> + Clone) -> Self {
        self.spread_from(0, order)
    }

    /// As [`RegisterLayout::spread`], and leaves the digits below `first` alone.
    pub(crate) fn spread_from(&self, first: usize, order: impl IntoIterator<Item = usize> + Clone) -> Self {
        let mut free = self.register_places();
        let places =
            self.threads.from().radices().zip(self.threads.images()).enumerate().map(|(digit, (radix, &own))| {
                let fits = |&place: &usize| free >> place & 1 == 1 && self.space.digits().radix(place) == radix;
                let found = if own == 0 && digit >= first { order.clone().into_iter().find(fits) } else { None };
                let place = found.map_or(own, |place| 1 << place);
                free &= !place;
                place
            });
        Self::new(self.space.clone(), self.warps(), places)
    }

    pub fn space(&self) -> &Space {
        &self.space
    }

    pub fn warps(&self) -> u32 {
        self.threads.from().size() >> LANE_DIGITS
    }

    /// From a thread's index to the index of the element in its register 0.
    pub fn threads(&self) -> &Map {
        &self.threads
    }

    pub fn lane_places(&self) -> DigitSet {
        self.threads.images()[..LANE_DIGITS].iter().sum()
    }

    pub fn warp_places(&self) -> DigitSet {
        self.threads.images()[LANE_DIGITS..].iter().sum()
    }

    pub fn register_places(&self) -> DigitSet {
        self.space.digits().all() & !self.lane_places() & !self.warp_places()
    }

    /// The digits of the thread index that only make copies.
    pub fn copy_digits(&self) -> DigitSet {
        self.threads.images().iter().enumerate().filter(|&(_, &place)| place == 0).map(|(digit, _)| 1 << digit).sum()
    }

    /// How many elements each thread holds.
    pub fn registers(&self) -> usize {
        self.space.extent(self.register_places()) as usize
    }

    /// What one step of a place adds to the register's index: zero unless it is a register place.
    pub fn register_stride(&self, place: DigitSet) -> u32 {
        let registers = self.register_places();
        if registers & place == 0 { 0 } else { self.space.extent(registers & (place - 1)) }
    }

    /// The registers that some places span, the first place running fastest. A place that threads hold, or the empty
    /// set as a bit that the tile lacks, repeats registers.
    pub fn span(&self, places: impl IntoIterator<Item = DigitSet> + Clone) -> Vec<u32> {
        let radix = |place: DigitSet| if place == 0 { 2 } else { self.space.extent(place) };
        let digits: Digits = places.clone().into_iter().map(radix).collect();
        digits.sums(places.into_iter().map(|place| self.register_stride(place)))
    }

    /// For each register, the sum of its digits times `weight(place)`.
    pub fn per_register(&self, weight: impl FnMut(usize) -> u32) -> Vec<u32> {
        let places = self.register_places();
        self.space.digits().select(places).sums(members(places).map(weight))
    }

    /// The row-major index of the element in a thread's register.
    pub fn element(&self, thread: u32, register: u32) -> u32 {
        let places = self.register_places();
        let digits = self.space.digits();
        let registers = digits.select(places);
        let own = registers.split(register).zip(members(places)).map(|(value, place)| value * digits.weight(place));
        self.threads.apply(thread) + own.sum::<u32>()
    }

    /// The layout in which the related tile needs no data from another thread.
    pub fn through(&self, relation: &Relation) -> Self {
        Self { space: relation.to.clone(), threads: self.threads.then(&relation.map) }
    }

    /// For each of this layout's registers, the register of `source` that holds the related element, given that
    /// `source` is this layout [`through`](RegisterLayout::through) the relation, or the reverse.
    pub fn registers_from(&self, source: &RegisterLayout, relation: &Relation) -> Vec<u32> {
        self.per_register(|place| source.register_stride(relation.map.images()[place]))
    }

    /// The same layout with some places moved from threads into registers.
    pub fn gathering(&self, places: DigitSet) -> Self {
        Self::new(self.space.clone(), self.warps(), self.threads.images().iter().map(|place| place & !places))
    }
}
