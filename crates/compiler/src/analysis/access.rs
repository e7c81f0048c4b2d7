//! How a tile of pointers lies in global memory, and which layouts read it well.

use warploom_ir::Value;
use warploom_layout::{DigitSet, RegisterLayout, Space, members};

use super::facts::Facts;
use crate::unit::Unit;

/// The bytes that memory delivers at once. A warp's request that uses less of each wastes the rest.
const SECTOR: u32 = 32;

pub struct GlobalAccess {
    space: Space,
    elem_bytes: u32,
    /// The places that probably number consecutive elements, the fastest first.
    run: Vec<usize>,
    /// How many of the first of those provably make an aligned vector that the mask keeps or drops whole.
    vector: usize,
    /// The vector holds only if these tiles have no negative element, which the first and the last of each decide.
    pub dividends: Vec<Value>,
}

impl GlobalAccess {
    /// The widest access, which may need a test of its `dividends`.
    pub fn new(unit: &Unit, ptr: Value, mask: Option<Value>) -> Self {
        let (certain, strides) = (Self::certain(unit, ptr, mask), &unit.strides);
        let hopes = || [Some(ptr), mask].into_iter().flatten().filter_map(|value| strides.hope(value));
        if hopes().next().is_none() {
            return certain;
        }
        let hoped =
            Self::given(unit, ptr, mask, |value| strides.hope(value).map(|hope| &hope.facts).or(strides.get(value)));
        let dividends = hopes().flat_map(|hope| hope.dividends.iter().copied()).collect();
        if hoped.vector > certain.vector { Self { dividends, ..hoped } } else { certain }
    }

    /// The widest access that needs no test.
    pub fn certain(unit: &Unit, ptr: Value, mask: Option<Value>) -> Self {
        Self::given(unit, ptr, mask, |value| unit.strides.get(value))
    }

    fn given<'a>(unit: &Unit, ptr: Value, mask: Option<Value>, of: impl Fn(Value) -> Option<&'a Facts>) -> Self {
        let space = unit.space(ptr);
        let elem_bytes = unit.f.elem(ptr).pointee().map_or(1, |dtype| dtype.bytes());
        let (mut run, mut vector) = (Vec::new(), 0);
        if let Some(facts) = of(ptr) {
            let (mut step, mut fixed) = (i64::from(elem_bytes), 0);
            while let Some(place) = facts.places.iter().position(|place| place.step == Some(step)) {
                fixed |= 1 << place;
                step *= i64::from(space.digits().radix(place));
                let whole = |mask| of(mask).is_some_and(|facts| facts.places[place].is_constant());
                let extends = vector == run.len()
                    && matches!(step, 2 | 4 | 8 | 16)
                    && facts.places[place].proved_step().is_some()
                    && facts.zeros(fixed) >= step.trailing_zeros()
                    && mask.is_none_or(whole);
                vector += usize::from(extends);
                run.push(place);
            }
        }
        Self { space, elem_bytes, run, vector, dividends: Vec::new() }
    }

    /// Whether any elements are known to be neighbours.
    pub fn is_contiguous(&self) -> bool {
        !self.run.is_empty()
    }

    /// The bytes of the widest access that any layout allows.
    pub fn widest(&self) -> u32 {
        self.elem_bytes << self.vector
    }

    /// The places of one thread's vector in this layout, the fastest first.
    pub fn vector(&self, layout: &RegisterLayout) -> Vec<DigitSet> {
        let places = self.run[..self.vector].iter().map(|place| 1 << place);
        places.take_while(|place| layout.register_places() & place != 0).collect()
    }

    /// A vector for each thread, as long as that leaves none idle, and consecutive vectors in consecutive threads.
    pub fn coalesced(&self, warps: u32) -> RegisterLayout {
        let spare = self.space.digits().binary().count_ones().saturating_sub((warps * 32).trailing_zeros());
        let vector = self.vector.min(spare as usize);
        let others = self.space.digits().all() & !self.run.iter().map(|place| 1 << place).sum::<DigitSet>();
        let order = self.run[vector..].iter().copied().chain(members(others));
        RegisterLayout::replicated(self.space.clone(), warps).spread(order)
    }

    /// Whether accessing memory in this layout beats converting from or to the coalesced one.
    pub fn suits(&self, layout: &RegisterLayout) -> bool {
        let together = self.vector(layout).iter().sum::<DigitSet>() | layout.lane_places();
        let bytes = |places: &mut dyn Iterator<Item = &usize>| {
            self.elem_bytes
                * self.space.extent(places.map(|place| 1 << place).sum::<DigitSet>() & self.space.digits().binary())
        };
        let contiguous = bytes(&mut self.run.iter().take_while(|&&place| together >> place & 1 == 1));
        // Lanes that all ask for one sector waste little: the next request finds it in the cache.
        let one_sector = self.elem_bytes * self.space.extent(together) == contiguous;
        layout.registers() <= 4 || one_sector || contiguous >= bytes(&mut self.run.iter()).min(SECTOR)
    }
}
