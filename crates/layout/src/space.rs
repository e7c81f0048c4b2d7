//! The places of a tile, and how changes of shape relate the places of two tiles.

use smallvec::SmallVec;

use crate::map::{DigitSet, Digits, Map, members};

/// The digits of a tile's row-major index. Each belongs to one axis, and the last axis has the lowest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Space {
    shape: SmallVec<[u32; 4]>,
    digits: Digits,
    axes: SmallVec<[DigitSet; 4]>,
}

/// Where each place of one tile is found in another, if anywhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relation {
    pub from: Space,
    pub to: Space,
    pub map: Map,
}

impl Space {
    pub fn new(shape: &[u32]) -> Self {
        let mut radices: SmallVec<[u32; 24]> = SmallVec::new();
        let mut axes: SmallVec<[DigitSet; 4]> = smallvec::smallvec![0; shape.len()];
        for (axis, &extent) in shape.iter().enumerate().rev() {
            let digits = Digits::of(extent);
            axes[axis] = digits.all() << radices.len();
            radices.extend(digits.radices());
        }
        Self { shape: shape.into(), digits: radices.into_iter().collect(), axes }
    }

    pub fn shape(&self) -> &[u32] {
        &self.shape
    }

    pub fn digits(&self) -> &Digits {
        &self.digits
    }

    /// The places of an axis.
    pub fn axis(&self, axis: usize) -> DigitSet {
        self.axes[axis]
    }

    pub fn axis_of(&self, place: usize) -> usize {
        self.axes.iter().position(|places| places >> place & 1 == 1).expect("every place has an axis")
    }

    /// What one step of the place adds to the position along its axis.
    pub fn weight(&self, place: usize) -> u32 {
        self.extent(self.axes[self.axis_of(place)] & ((1 << place) - 1))
    }

    /// How many combinations the places have.
    pub fn extent(&self, places: DigitSet) -> u32 {
        members(places).map(|place| self.digits.radix(place)).product()
    }

    /// The place that is bit `bit` of the position along `axis`, or the empty set if the extent lacks that factor.
    pub fn bit(&self, axis: usize, bit: usize) -> DigitSet {
        members(self.axes[axis] & self.digits.binary()).nth(bit).map_or(0, |place| 1 << place)
    }

    /// The lowest places of the axis, as many as have at most `limit` combinations.
    pub fn lowest(&self, axis: usize, limit: u32) -> DigitSet {
        let prefixes = members(self.axes[axis]).map(|place| self.axes[axis] & ((2 << place) - 1));
        prefixes.take_while(|&prefix| self.extent(prefix) <= limit).last().unwrap_or(0)
    }

    /// The places that number `count` equal, contiguous parts of the axis, if that is a matter of digits.
    pub fn highest(&self, axis: usize, count: u32) -> Option<DigitSet> {
        let places = self.axes[axis] & !self.lowest(axis, self.shape[axis] / count);
        (self.extent(places) == count).then_some(places)
    }

    /// The position of an element along each axis, from its row-major index.
    pub fn position(&self, mut index: u32) -> SmallVec<[u32; 4]> {
        let mut position = self.shape.clone();
        for extent in position.iter_mut().rev() {
            (*extent, index) = (index % *extent, index / *extent);
        }
        position
    }

    /// The tile that is left when some places are fixed or folded away. Its rank is the same.
    pub fn without(&self, places: DigitSet) -> Relation {
        let shape: SmallVec<[u32; 4]> = self.axes.iter().map(|axis| self.extent(axis & !places)).collect();
        let kept = self.digits.all() & !places;
        let image =
            |place: usize| if kept >> place & 1 == 1 { 1 << (kept & ((1 << place) - 1)).count_ones() } else { 0 };
        self.relate(Space::new(&shape), image)
    }

    /// The tile with the same elements in the same row-major order, if the two have the same digits.
    pub fn reshape(&self, shape: &[u32]) -> Option<Relation> {
        let to = Space::new(shape);
        (to.digits == self.digits).then(|| self.relate(to, |place| 1 << place))
    }

    /// The tile whose axis `i` is this one's axis `order[i]`.
    pub fn permute(&self, order: &[usize]) -> Relation {
        let to = Space::new(&order.iter().map(|&axis| self.shape[axis]).collect::<SmallVec<[u32; 4]>>());
        let axes = to.axes.clone();
        self.relate(to, |place| {
            let axis = self.axis_of(place);
            let moved = order.iter().position(|&source| source == axis).expect("the order is a permutation");
            1 << (place as u32 - self.axes[axis].trailing_zeros() + axes[moved].trailing_zeros())
        })
    }

    /// The tile that is left when whole axes go: the operand of a broadcast, or the result of a reduction. `shape`
    /// may keep those axes, with extent 1, or omit them.
    pub fn collapse(&self, axes: impl IntoIterator<Item = usize>, shape: &[u32]) -> Relation {
        let mut relation = self.without(axes.into_iter().fold(0, |places, axis| places | self.axes[axis]));
        relation.to = Space::new(shape);
        debug_assert_eq!(relation.to.digits(), relation.map.to());
        relation
    }

    fn relate(&self, to: Space, image: impl Fn(usize) -> DigitSet) -> Relation {
        let map = Map::new(self.digits.clone(), to.digits.clone(), (0..self.digits.len()).map(image));
        Relation { from: self.clone(), to, map }
    }
}

impl Relation {
    pub fn inverse(&self) -> Relation {
        Relation { from: self.to.clone(), to: self.from.clone(), map: self.map.inverse() }
    }

    /// The places that the other tile lacks.
    pub fn dropped(&self) -> DigitSet {
        self.map.images().iter().enumerate().filter(|&(_, &image)| image == 0).map(|(place, _)| 1 << place).sum()
    }
}
