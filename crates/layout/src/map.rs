//! Mixed-radix numbers, and the maps between them that are linear over their binary digits.

use smallvec::SmallVec;

/// A set of digits: bit `i` stands for digit `i`. It is also the number whose digits in the set are 1.
pub type DigitSet = u32;

pub(crate) type List = SmallVec<[u32; 24]>;

/// The digits in a set, from the least significant.
pub fn members(mut set: DigitSet) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let digit = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        digit
    })
}

/// A way to write numbers: a prime radix for each digit, from the least significant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Digits(List);

impl Digits {
    /// The digits of the numbers below `size`: the binary ones, then the odd ones in rising order.
    pub fn of(mut size: u32) -> Self {
        let mut radices = List::new();
        let mut prime = 2;
        while size > 1 {
            if size.is_multiple_of(prime) {
                radices.push(prime);
                size /= prime;
            } else {
                prime = if u64::from(prime).pow(2) > u64::from(size) { size } else { prime + 1 };
            }
        }
        Self(radices)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn radix(&self, digit: usize) -> u32 {
        self.0[digit]
    }

    pub fn radices(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().copied()
    }

    /// How many numbers there are.
    pub fn size(&self) -> u32 {
        self.0.iter().product()
    }

    /// What one step of the digit adds to the number.
    pub fn weight(&self, digit: usize) -> u32 {
        self.0[..digit].iter().product()
    }

    pub fn all(&self) -> DigitSet {
        ((1u64 << self.len()) - 1) as DigitSet
    }

    pub fn binary(&self) -> DigitSet {
        self.radices().enumerate().filter(|&(_, radix)| radix == 2).map(|(digit, _)| 1 << digit).sum()
    }

    /// The digits below the first odd one. Their weights are powers of two, so XOR of digits is XOR of numbers.
    pub fn binary_prefix(&self) -> DigitSet {
        (1 << self.binary().trailing_ones()) - 1
    }

    /// Only these digits.
    pub fn select(&self, set: DigitSet) -> Self {
        members(set).map(|digit| self.0[digit]).collect()
    }

    /// The number whose digits in the set are 1, and the others 0.
    pub fn value(&self, set: DigitSet) -> u32 {
        let prefix = self.binary_prefix();
        (set & prefix) + members(set & !prefix).map(|digit| self.weight(digit)).sum::<u32>()
    }

    /// The value of each digit of a number.
    pub fn split(&self, mut number: u32) -> impl Iterator<Item = u32> + '_ {
        self.radices().map(move |radix| {
            let digit = number % radix;
            number /= radix;
            digit
        })
    }

    /// For every number in order, the sum of its digits times their `weights`.
    pub fn sums(&self, weights: impl IntoIterator<Item = u32>) -> Vec<u32> {
        let mut sums = Vec::with_capacity(self.size() as usize);
        sums.push(0);
        for (radix, weight) in self.radices().zip(weights) {
            let below = sums.len();
            for index in 0..below * (radix as usize - 1) {
                sums.push(sums[index] + weight);
            }
        }
        sums
    }
}

impl FromIterator<u32> for Digits {
    fn from_iter<I: IntoIterator<Item = u32>>(radices: I) -> Self {
        Self(radices.into_iter().collect())
    }
}

/// A function between numbers, given by where each digit goes.
///
/// A binary digit's image is any set of binary digits, and images combine by XOR. An odd digit's image is empty or
/// one digit of the same radix that no other has.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Map {
    from: Digits,
    to: Digits,
    images: List,
}

impl Map {
    pub fn new(from: Digits, to: Digits, images: impl IntoIterator<Item = DigitSet>) -> Self {
        let map = Self { from, to, images: images.into_iter().collect() };
        debug_assert!(map.is_valid(), "{map:?} mixes digits of different radices");
        map
    }

    pub fn identity(digits: Digits) -> Self {
        let images = (0..digits.len()).map(|digit| 1 << digit).collect();
        Self { from: digits.clone(), to: digits, images }
    }

    fn is_valid(&self) -> bool {
        self.images.len() == self.from.len()
            && self.from.radices().zip(&self.images).all(|(radix, &image)| {
                image & !self.to.all() == 0
                    && members(image).all(|digit| self.to.radix(digit) == radix)
                    && (radix == 2 || image.count_ones() <= 1)
            })
    }

    pub fn from(&self) -> &Digits {
        &self.from
    }

    pub fn to(&self) -> &Digits {
        &self.to
    }

    pub fn images(&self) -> &[DigitSet] {
        &self.images
    }

    /// The image of the number whose digits in the set are 1.
    pub fn image(&self, set: DigitSet) -> DigitSet {
        members(set).fold(0, |image, digit| image ^ self.images[digit])
    }

    pub fn apply(&self, number: u32) -> u32 {
        let (mut bits, mut odd) = (0, 0);
        for ((value, radix), &image) in self.from.split(number).zip(self.from.radices()).zip(&self.images) {
            if radix == 2 {
                bits ^= value * image;
            } else {
                odd += value * self.to.value(image);
            }
        }
        self.to.value(bits) + odd
    }

    /// This map, then `next`.
    pub fn then(&self, next: &Map) -> Map {
        debug_assert_eq!(self.to, next.from);
        let images = self.images.iter().map(|&image| next.image(image)).collect();
        Map { from: self.from.clone(), to: next.to.clone(), images }
    }

    /// The map back. It undoes an injective map, and a surjective map undoes it. Where there is a choice, digits
    /// that add nothing to earlier ones are left zero; digits that nothing reaches go to zero.
    pub fn inverse(&self) -> Map {
        // Gauss-Jordan elimination. Each row pairs a set of outputs with the inputs that make it.
        let mut rows: SmallVec<[(DigitSet, DigitSet); 32]> = smallvec::smallvec![(0, 0); self.to.len()];
        for (digit, &image) in self.images.iter().enumerate() {
            let (mut output, mut input) = (image, 1 << digit);
            for pivot in members(image) {
                output ^= rows[pivot].0;
                input ^= rows[pivot].1;
            }
            if output != 0 {
                let pivot = output.ilog2() as usize;
                for row in rows.iter_mut().filter(|row| row.0 >> pivot & 1 == 1) {
                    *row = (row.0 ^ output, row.1 ^ input);
                }
                rows[pivot] = (output, input);
            }
        }
        Map { from: self.to.clone(), to: self.from.clone(), images: rows.iter().map(|row| row.1).collect() }
    }

    /// Whether each digit goes to one digit of its own.
    pub fn is_placement(&self) -> bool {
        let union = self.images.iter().fold(0, |union, image| union | image);
        self.images.iter().all(|image| image.is_power_of_two()) && union.count_ones() as usize == self.images.len()
    }
}

/// How many of the sets are independent under XOR.
pub(crate) fn rank(sets: impl IntoIterator<Item = DigitSet>) -> u32 {
    let mut basis = List::new();
    for set in sets {
        let rest = basis.iter().fold(set, |rest, known| rest.min(rest ^ known));
        if rest != 0 {
            basis.push(rest);
        }
    }
    basis.len() as u32
}
