//! Positions in buffers, as sums of a kernel's row and column and of their digits.
//!
//! A position is cut into coordinates by division and put together again by strides, once for each view that it passes
//! through. Nearly always the pieces join up: `(row // 8) * 512 + (row % 8) * 64` is `row * 64`. Fusion rests on that,
//! since a kernel can use a result that it computes only where the two positions have the same normal form.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use crate::size::Size;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Axis {
    Batch,
    Row,
    Column,
}

/// A number that is never negative.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Atom {
    Axis {
        axis: Axis,
        extent: Size,
    },
    /// `of // unit % radix`.
    Digit {
        of: Rc<Index>,
        unit: Size,
        radix: Option<Size>,
    },
    /// A position that may leave `0..extent`. Nothing that depends on it is used there, and loads are masked.
    Within {
        of: Rc<Index>,
        extent: Size,
    },
    /// A value of the body that is known to lie in `0..extent`.
    Data {
        value: usize,
        extent: Size,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index {
    pub terms: BTreeMap<Atom, Size>,
    pub start: Size,
}

impl From<Size> for Index {
    fn from(start: Size) -> Self {
        Self { terms: BTreeMap::new(), start }
    }
}

impl From<Atom> for Index {
    fn from(atom: Atom) -> Self {
        let terms = (!atom.greatest().is_some_and(|most| most.is(0))).then(|| (atom, 1.into()));
        Self { terms: terms.into_iter().collect(), start: 0.into() }
    }
}

impl Atom {
    fn greatest(&self) -> Option<Size> {
        match self {
            Self::Axis { extent, .. } | Self::Within { extent, .. } | Self::Data { extent, .. } => {
                Some(extent.plus(-1))
            }
            Self::Digit { radix: Some(radix), .. } => Some(radix.plus(-1)),
            Self::Digit { of, unit, radix: None } => {
                let most = of.bounds()?.1;
                let (quotient, remainder) = most.plus(1).divide(unit);
                Some(if remainder.is(0) {
                    quotient.plus(-1)
                } else if remainder.is_below(unit) {
                    quotient
                } else {
                    most
                })
            }
        }
    }
}

impl Index {
    pub fn axis(axis: Axis, extent: &Size) -> Self {
        Atom::Axis { axis, extent: extent.clone() }.into()
    }

    /// The position of these coordinates.
    pub fn dot(coordinates: &[Self], strides: &[Size], start: &Size) -> Self {
        let mut sum = Self::from(start.clone());
        coordinates.iter().zip(strides).for_each(|(coordinate, stride)| sum.add(coordinate, stride));
        sum.joined()
    }

    /// The coordinates of a position in a dense array, whose axes are listed from the fastest in `order`.
    pub fn coordinates(&self, shape: &[Size], order: &[usize]) -> Vec<Self> {
        let (mut coordinates, mut rest) = (vec![Self::default(); shape.len()], self.clone());
        let order: Vec<usize> = order.iter().copied().filter(|&axis| !shape[axis].is(1)).collect();
        if let Some((&slowest, others)) = order.split_last() {
            for &axis in others {
                (rest, coordinates[axis]) = rest.divide(&shape[axis]);
            }
            coordinates[slowest] = rest;
        }
        coordinates
    }

    pub fn shifted(&self, by: &Size) -> Self {
        Self { terms: self.terms.clone(), start: &self.start + by }
    }

    pub fn within(self, extent: &Size) -> Self {
        let inside = self.bounds().is_some_and(|(least, most)| least.is_natural() && most.is_below(extent));
        if inside { self } else { Atom::Within { of: self.into(), extent: extent.clone() }.into() }
    }

    /// The least and the greatest value.
    pub fn bounds(&self) -> Option<(Size, Size)> {
        self.terms.iter().try_fold((self.start.clone(), self.start.clone()), |(least, most), (atom, factor)| {
            let reach = factor * &atom.greatest()?;
            if factor.is_natural() {
                Some((least, &most + &reach))
            } else {
                factor.times(-1).is_natural().then(|| (&least + &reach, most))
            }
        })
    }

    /// Visits every atom, those inside others too.
    pub fn walk(&self, visit: &mut impl FnMut(&Atom)) {
        for atom in self.terms.keys() {
            visit(atom);
            if let Atom::Digit { of, .. } | Atom::Within { of, .. } = atom {
                of.walk(visit);
            }
        }
    }

    pub fn depends_on(&self, wanted: Axis) -> bool {
        let mut found = false;
        self.walk(&mut |atom| found |= matches!(atom, Atom::Axis { axis, .. } if *axis == wanted));
        found
    }

    /// The stride along each axis, if there is nothing else to it.
    pub fn strides(&self) -> Option<[Size; 3]> {
        let mut strides = <[Size; 3]>::default();
        for (atom, factor) in &self.terms {
            let Atom::Axis { axis, .. } = atom else { return None };
            strides[*axis as usize] = Some(factor.clone()).filter(Size::is_natural)?;
        }
        Some(strides)
    }

    /// Whether a step along the axis usually moves to the next element.
    pub fn is_contiguous_along(&self, wanted: Axis) -> bool {
        self.terms.iter().filter(|(_, factor)| factor.is(1)).any(|(atom, _)| match atom {
            Atom::Axis { axis, .. } => *axis == wanted,
            Atom::Digit { of, unit, .. } => unit.is(1) && of.is_contiguous_along(wanted),
            Atom::Within { of, .. } => of.is_contiguous_along(wanted),
            Atom::Data { .. } => false,
        })
    }

    /// The quotient and the remainder. The position is not negative wherever it is used.
    pub fn divide(&self, divisor: &Size) -> (Self, Self) {
        if divisor.is(1) {
            return (self.clone(), Self::default());
        }
        let (mut quotient, rest) = self.split(divisor);
        if rest.bounds().is_some_and(|(_, most)| most.is_below(divisor)) {
            return (quotient, rest);
        }
        // Of `(row * 64 + column) // 512`, with fewer than 64 columns, only `row // 8` is left.
        let mut units: Vec<&Size> = rest.terms.values().filter(|unit| !unit.is(1) && unit.is_natural()).collect();
        units.sort_by_key(|unit| -unit.hint());
        let coarser = units.into_iter().find_map(|unit| {
            let (steps, (high, low)) = (divisor.over(unit)?, rest.split(unit));
            low.bounds()?.1.is_below(unit).then(|| {
                let (over, left) = high.divide(&steps);
                (over, Self::dot(&[left, low], &[unit.clone(), 1.into()], &0.into()))
            })
        });
        let (over, left) = coarser.unwrap_or_else(|| (rest.digit(divisor, None), rest.digit(&1.into(), Some(divisor))));
        quotient.add(&over, &1.into());
        (quotient, left)
    }

    /// Takes out the multiples of the divisor, provided that what is left is not negative.
    fn split(&self, divisor: &Size) -> (Self, Self) {
        let (over, left) = self.start.divide(divisor);
        let (mut quotient, mut rest) = (Self::from(over), Self::from(left));
        for (atom, factor) in &self.terms {
            match factor.over(divisor) {
                Some(steps) => quotient.terms.insert(atom.clone(), steps),
                None => rest.terms.insert(atom.clone(), factor.clone()),
            };
        }
        let natural = rest.bounds().is_some_and(|(least, _)| least.is_natural());
        if natural { (quotient, rest) } else { (Self::default(), self.clone()) }
    }

    fn digit(&self, unit: &Size, radix: Option<&Size>) -> Self {
        if let Some((Atom::Digit { of, unit: inner, radix: outer }, factor)) = self.terms.first_key_value()
            && self.terms.len() == 1
            && factor.is(1)
            && self.start.is(0)
        {
            let Some(outer) = outer else { return of.digit(&(inner * unit), radix) };
            if let Some(left) = outer.over(unit)
                && radix.is_none_or(|radix| left.over(radix).is_some())
            {
                return of.digit(&(inner * unit), Some(radix.unwrap_or(&left)));
            }
        }
        let never_wraps = |radix: &Size| self.bounds().is_some_and(|(_, most)| most.is_below(&(unit * radix)));
        match radix.filter(|radix| !never_wraps(radix)) {
            None if unit.is(1) => self.clone(),
            radix => Atom::Digit { of: self.clone().into(), unit: unit.clone(), radix: radix.cloned() }.into(),
        }
    }

    fn add(&mut self, other: &Self, scale: &Size) {
        self.start = &self.start + &(&other.start * scale);
        for (atom, factor) in &other.terms {
            let sum = &self.terms.remove(atom).unwrap_or_default() + &(factor * scale);
            self.terms.extend((!sum.is(0)).then(|| (atom.clone(), sum)));
        }
    }

    /// Makes one digit of each two neighbours whose strides continue each other.
    fn joined(mut self) -> Self {
        let pair = self.terms.iter().find_map(|(low, stride)| {
            let Atom::Digit { of, unit, radix: Some(radix) } = low else { return None };
            self.terms.iter().find_map(|(high, next)| match high {
                Atom::Digit { of: same, unit: above, radix: more }
                    if same == of && *above == unit * radix && *next == stride * radix =>
                {
                    let both = of.digit(unit, more.as_ref().map(|more| more * radix).as_ref());
                    Some(([low.clone(), high.clone()], both, stride.clone()))
                }
                _ => None,
            })
        });
        let Some((parts, both, stride)) = pair else { return self };
        self.terms.retain(|atom, _| !parts.contains(atom));
        self.add(&both, &stride);
        self.joined()
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operand = |of: &Index| Some(of.to_string()).filter(|text| !text.contains(' ')).unwrap_or(format!("({of})"));
        match self {
            Self::Axis { axis, .. } => f.write_str(["batch", "row", "column"][*axis as usize]),
            Self::Digit { of, unit, radix } => {
                let over = if unit.is(1) { String::new() } else { format!(" // {unit}") };
                write!(
                    f,
                    "{}{over}{}",
                    operand(of),
                    radix.as_ref().map_or(String::new(), |radix| format!(" % {radix}"))
                )
            }
            Self::Within { of, .. } => f.write_str(&operand(of)),
            Self::Data { value, .. } => write!(f, "v{value}"),
        }
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut terms: Vec<_> = self.terms.iter().collect();
        terms.sort_by_key(|(_, factor)| -factor.hint().abs());
        let terms =
            terms.into_iter().map(|(atom, by)| if by.is(1) { atom.to_string() } else { format!("{atom} * {by}") });
        let start = (!self.start.is(0) || self.terms.is_empty()).then(|| self.start.to_string());
        f.write_str(&terms.chain(start).collect::<Vec<_>>().join(" + ").replace("+ -", "- "))
    }
}

#[cfg(test)]
mod tests;
