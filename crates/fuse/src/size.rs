//! Sizes and strides: polynomials in symbols whose values come with each call.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, Mul, Sub};

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct Symbol {
    pub id: u32,
    /// Its least value, if it is never negative.
    pub least: Option<i64>,
    /// Its value in the call that is being compiled. That may choose a tile, but decides nothing about what is right.
    pub hint: i64,
}

/// Sorted factors.
type Product = Vec<Symbol>;

/// Terms with no zero among their coefficients, by rising degree, so equal polynomials are equal values.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(from = "Written")]
pub struct Size(Vec<(Product, i64)>);

#[derive(Deserialize)]
#[serde(untagged)]
enum Written {
    Number(i64),
    Terms(Vec<(Product, i64)>),
}

impl From<Written> for Size {
    fn from(written: Written) -> Self {
        match written {
            Written::Number(number) => number.into(),
            Written::Terms(terms) => Self::sum_of(terms),
        }
    }
}

impl From<i64> for Size {
    fn from(number: i64) -> Self {
        Self(if number == 0 { Vec::new() } else { vec![(Vec::new(), number)] })
    }
}

impl From<Symbol> for Size {
    fn from(symbol: Symbol) -> Self {
        Self(vec![(vec![symbol], 1)])
    }
}

impl Size {
    fn sum_of(terms: impl IntoIterator<Item = (Product, i64)>) -> Self {
        let mut sums = BTreeMap::new();
        for (mut product, factor) in terms {
            product.sort_unstable();
            let sum: &mut i64 = sums.entry((product.len(), product)).or_default();
            *sum = sum.wrapping_add(factor);
        }
        Self(sums.into_iter().filter(|(_, factor)| *factor != 0).map(|((_, product), sum)| (product, sum)).collect())
    }

    pub fn product<'a>(sizes: impl IntoIterator<Item = &'a Self>) -> Self {
        sizes.into_iter().fold(1.into(), |product, size| &product * size)
    }

    pub fn constant(&self) -> Option<i64> {
        match &self.0[..] {
            [] => Some(0),
            [(product, number)] if product.is_empty() => Some(*number),
            _ => None,
        }
    }

    pub fn is(&self, number: i64) -> bool {
        self.constant() == Some(number)
    }

    pub fn hint(&self) -> i64 {
        self.at(|symbol| symbol.hint)
    }

    pub fn at(&self, value: impl Fn(&Symbol) -> i64) -> i64 {
        let term = |(product, factor): &(Product, i64)| product.iter().map(&value).fold(*factor, i64::saturating_mul);
        self.0.iter().map(term).fold(0, i64::saturating_add)
    }

    pub fn symbols(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|(product, _)| product).map(|symbol| symbol.id)
    }

    pub fn plus(&self, number: i64) -> Self {
        self + &number.into()
    }

    pub fn times(&self, number: i64) -> Self {
        self * &number.into()
    }

    /// Whether it is provably never negative: written about the symbols' least values, it has no negative term.
    pub fn is_natural(&self) -> bool {
        if let Some(number) = self.constant() {
            return number >= 0;
        }
        let shifted = self.0.iter().try_fold(Self::default(), |sum, (product, factor)| {
            let mut factors = product.iter().map(|symbol| Some(Self::from(*symbol).plus(symbol.least?)));
            Some(&sum + &factors.try_fold(Self::from(*factor), |term, next| Some(&term * &next?))?)
        });
        shifted.is_some_and(|shifted| shifted.0.iter().all(|(_, factor)| *factor > 0))
    }

    /// Whether it is provably less than `other`.
    pub fn is_below(&self, other: &Self) -> bool {
        (other - self).plus(-1).is_natural()
    }

    /// A quotient and a remainder, which is only known to be small for numbers.
    pub fn divide(&self, divisor: &Self) -> (Self, Self) {
        let (mut quotient, mut rest, mut remainder) = (Self::default(), self.clone(), Self::default());
        let Some((lead, lead_factor)) = divisor.0.last() else { return (quotient, rest) };
        if let (Some(a), Some(b)) = (self.constant(), divisor.constant()) {
            return (a.div_euclid(b).into(), a.rem_euclid(b).into());
        }
        while let Some((product, factor)) = rest.0.last().cloned() {
            let mut left = product.clone();
            let divides = lead.iter().all(|symbol| {
                let found = left.iter().position(|other| other == symbol);
                found.map(|at| left.remove(at)).is_some()
            });
            if divides && factor % lead_factor == 0 {
                let term = Self(vec![(left, factor / lead_factor)]);
                (rest, quotient) = (&rest - &(&term * divisor), &quotient + &term);
            } else {
                rest.0.pop();
                remainder = &remainder + &Self(vec![(product, factor)]);
            }
        }
        (quotient, remainder)
    }

    /// The quotient, if the division is provably exact.
    pub fn over(&self, divisor: &Self) -> Option<Self> {
        let (quotient, remainder) = self.divide(divisor);
        remainder.is(0).then_some(quotient)
    }
}

impl Add for &Size {
    type Output = Size;

    fn add(self, other: Self) -> Size {
        match (self.constant(), other.constant()) {
            (Some(a), Some(b)) => a.wrapping_add(b).into(),
            _ => Size::sum_of(self.0.iter().chain(&other.0).cloned()),
        }
    }
}

impl Sub for &Size {
    type Output = Size;

    fn sub(self, other: Self) -> Size {
        self.add(&other.times(-1))
    }
}

impl Mul for &Size {
    type Output = Size;

    fn mul(self, other: Self) -> Size {
        if let (Some(a), Some(b)) = (self.constant(), other.constant()) {
            return a.wrapping_mul(b).into();
        }
        let pairs = self.0.iter().flat_map(|a| other.0.iter().map(move |b| (a, b)));
        Size::sum_of(pairs.map(|((p, a), (q, b))| ([&p[..], &q[..]].concat(), a.wrapping_mul(*b))))
    }
}

/// A Python expression that needs no parentheses as an operand.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let term = |(product, factor): &(Product, i64)| {
            let number = (*factor != 1 || product.is_empty()).then(|| factor.to_string());
            product.iter().map(|symbol| format!("s{}", symbol.id)).chain(number).collect::<Vec<_>>().join(" * ")
        };
        match &self.0[..] {
            [] => write!(f, "0"),
            [only] if !term(only).contains(' ') => write!(f, "{}", term(only)),
            terms => write!(f, "({})", terms.iter().rev().map(term).collect::<Vec<_>>().join(" + ")),
        }
    }
}
