use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::size::Symbol;

fn evaluate(index: &Index, at: [i64; 3]) -> i64 {
    let atom = |atom: &Atom| match atom {
        Atom::Axis { axis, .. } => at[*axis as usize],
        // Kernels divide as Rust does, toward zero.
        Atom::Digit { of, unit, radix } => evaluate(of, at) / unit.hint() % radix.as_ref().map_or(i64::MAX, Size::hint),
        Atom::Within { of, .. } => evaluate(of, at),
        Atom::Data { .. } => unreachable!("these tests load nothing"),
    };
    index.terms.iter().map(|(term, factor)| atom(term) * factor.hint()).sum::<i64>() + index.start.hint()
}

/// A number, a symbol, or a symbol plus one.
fn extent() -> impl Strategy<Value = Size> {
    (1..5i64, 0..4i64).prop_map(|(hint, kind)| match kind {
        0 | 1 => hint.into(),
        _ => Size::from(Symbol { id: hint as u32, least: Some(1), hint }).plus(kind - 2),
    })
}

fn dense(shape: &[Size], order: &[usize]) -> Vec<Size> {
    let stride = |axis| Size::product(order.iter().take_while(|&&faster| faster != axis).map(|&faster| &shape[faster]));
    (0..shape.len()).map(stride).collect()
}

fn flat(shape: &[Size], split: usize) -> (Index, i64) {
    let [rows, columns] = [&shape[..split], &shape[split..]].map(Size::product);
    let axes = [Index::axis(Axis::Row, &rows), Index::axis(Axis::Column, &columns)];
    (Index::dot(&axes, &[columns.clone(), 1.into()], &0.into()), columns.hint())
}

fn orders() -> impl Strategy<Value = Vec<usize>> {
    Just(vec![0, 1, 2, 3]).prop_shuffle()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn positions_survive_transposes_flips_and_reshapes(
        shape in prop::collection::vec(extent(), 4),
        split in 0..5usize,
        steps in prop::collection::vec((orders(), orders(), 0..8usize), 1..4),
    ) {
        let (mut index, width) = flat(&shape, split);
        let mut wanted: Vec<i64> = (0..Size::product(&shape).hint()).collect();
        for (from, to, flipped) in steps {
            let (old, mut new, mut start) = (dense(&shape, &from), dense(&shape, &to), Size::default());
            if flipped < 4 {
                (start, new[flipped]) = (&new[flipped] * &shape[flipped].plus(-1), new[flipped].times(-1));
            }
            index = Index::dot(&index.coordinates(&shape, &from), &new, &start);
            for position in &mut wanted {
                let along = |axis: usize| *position / old[axis].hint() % shape[axis].hint() * new[axis].hint();
                *position = (0..4).map(along).sum::<i64>() + start.hint();
            }
        }
        let bounds = index.bounds();
        for (at, want) in (0..).zip(wanted) {
            prop_assert_eq!(evaluate(&index, [0, at / width, at % width]), want, "{}", index);
            prop_assert!(bounds.iter().all(|(least, most)| (least.hint()..=most.hint()).contains(&want)));
        }
    }

    #[test]
    fn a_reshape_and_its_inverse_leave_no_division(shape in prop::collection::vec(extent(), 4), split in 0..5usize) {
        let (index, order) = (flat(&shape, split).0, [3, 2, 1, 0]);
        prop_assert_eq!(Index::dot(&index.coordinates(&shape, &order), &dense(&shape, &order), &0.into()), index);
    }
}
