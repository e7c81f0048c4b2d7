//! The laws of the algebra, and its plans carried out on a model of the hardware, for random layouts.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use warploom_layout::{
    Access, AccessKind, Boxes, Digits, Exchange, Map, MatrixDescriptor, Operand, Product, RegisterLayout, SharedLayout,
    Space, members, staging_layout,
};

fn config() -> Config {
    Config { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn shapes() -> impl Strategy<Value = Vec<u32>> {
    let extent = prop::sample::select(vec![1, 2, 3, 4, 6, 8, 16, 24, 32]);
    prop_oneof![
        6 => prop::collection::vec(extent, 1..4),
        1 => Just(vec![64, 64]),
        1 => Just(vec![128, 176]),
        1 => Just(vec![192, 144]),
    ]
}

/// Any layout of the shape: its places go to threads in a random order, and a few are withheld to make copies.
fn layouts(shape: &[u32], warps: u32) -> impl Strategy<Value = RegisterLayout> + use<> {
    let space = Space::new(shape);
    let order = Just((0..space.digits().len()).collect::<Vec<_>>()).prop_shuffle();
    (order, any::<[u32; 3]>()).prop_map(move |(order, [a, b, c])| {
        RegisterLayout::replicated(space.clone(), warps).spread(order).gathering(a & b & c)
    })
}

fn pairs() -> impl Strategy<Value = (RegisterLayout, RegisterLayout)> {
    (shapes(), prop::sample::select(vec![1, 2, 3, 4, 8, 12]))
        .prop_flat_map(|(shape, warps)| (layouts(&shape, warps), layouts(&shape, warps)))
}

fn widths() -> impl Strategy<Value = u32> {
    prop::sample::select(vec![1, 2, 4, 8])
}

/// A bijection: a shuffle of the digits, then some binary digits mixed into others.
fn bijections(digits: Digits) -> impl Strategy<Value = Map> {
    let order = Just((0..digits.len()).collect::<Vec<_>>()).prop_shuffle();
    (order, prop::collection::vec((0..32usize, 0..32usize), 0..6)).prop_map(move |(order, mixes)| {
        let to: Digits = order.iter().map(|&digit| digits.radix(digit)).collect();
        let mut images = vec![0; digits.len()];
        for (position, &digit) in order.iter().enumerate() {
            images[digit] = 1 << position;
        }
        let binary: Vec<usize> = members(digits.binary()).collect();
        for (a, b) in mixes.into_iter().filter(|_| !binary.is_empty()) {
            let (a, b) = (binary[a % binary.len()], binary[b % binary.len()]);
            if a != b {
                images[a] ^= images[b];
            }
        }
        Map::new(digits.clone(), to, images)
    })
}

fn chains() -> impl Strategy<Value = (Map, Map)> {
    let first = shapes().prop_flat_map(|shape| bijections(Space::new(&shape).digits().clone()));
    first.prop_flat_map(|first| (Just(first.clone()), bijections(first.to().clone())))
}

/// Each (thread, register) and the byte address that the instructions move it to or from, as the hardware would.
fn addresses(access: &Access, layout: &RegisterLayout, bytes: u32) -> Vec<(u32, u32, u32)> {
    let digits = layout.threads().from();
    let mut moved = Vec::new();
    for step in &access.steps {
        let address = |thread: u32| {
            let terms = digits.split(thread).zip(&access.threads);
            let (xor, add) = terms.fold((step.term.xor, step.term.add), |(xor, add), (value, term)| {
                (xor ^ (value * term.xor), add + value * term.add)
            });
            xor + add
        };
        for thread in 0..digits.size() {
            let (warp, lane) = (thread & !31, thread & 31);
            for (index, &register) in (0..).zip(&step.registers) {
                let (matrix, within) = (index * bytes / 4, index * bytes % 4);
                let (giver, offset, alignment) = match access.kind {
                    AccessKind::Vector => (lane, index * bytes, step.registers.len() as u32 * bytes),
                    AccessKind::Matrix { transposed: false } => (8 * matrix + lane / 4, lane % 4 * 4 + within, 16),
                    AccessKind::Matrix { transposed: true } => {
                        (8 * matrix + lane % 4 * 2 + within / 2, lane / 4 * 2, 16)
                    }
                };
                assert_eq!(address(warp + giver) % alignment, 0, "misaligned");
                moved.push((thread, register, address(warp + giver) + offset));
            }
        }
    }
    assert_eq!(moved.len(), digits.size() as usize * layout.registers());
    moved
}

fn assert_access_matches(layout: &RegisterLayout, shared: &SharedLayout) {
    for (thread, register, address) in addresses(&Access::new(layout, shared), layout, shared.elem_bytes()) {
        assert_eq!(address, shared.offsets().apply(layout.element(thread, register)) * shared.elem_bytes());
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn composition_applies_one_map_then_the_other((f, g) in chains(), number in any::<u32>()) {
        let number = number % f.from().size();
        prop_assert_eq!(f.then(&g).apply(number), g.apply(f.apply(number)));
    }

    #[test]
    fn inverses_undo_and_reverse_composition((f, g) in chains()) {
        prop_assert_eq!(f.then(&f.inverse()), Map::identity(f.from().clone()));
        prop_assert_eq!(f.inverse().then(&f), Map::identity(f.to().clone()));
        prop_assert_eq!(f.then(&g).inverse(), g.inverse().then(&f.inverse()));
        prop_assert_eq!(f.then(&g).then(&g.inverse()), f.then(&g.then(&g.inverse())));
    }

    #[test]
    fn a_layout_holds_every_element_equally_often((layout, _) in pairs()) {
        let threads = layout.threads().from();
        let mut counts = vec![0; layout.space().digits().size() as usize];
        for thread in 0..threads.size() {
            for register in 0..layout.registers() as u32 {
                counts[layout.element(thread, register) as usize] += 1;
            }
        }
        let copies = threads.select(layout.copy_digits()).size();
        prop_assert!(counts.iter().all(|&count| count == copies));
    }

    #[test]
    fn transposing_moves_no_data((layout, _) in pairs(), thread in any::<u32>()) {
        let order: Vec<usize> = (0..layout.space().shape().len()).rev().collect();
        let relation = layout.space().permute(&order);
        let flipped = layout.through(&relation);
        prop_assert_eq!(&flipped.through(&relation.inverse()), &layout);
        let thread = thread % layout.threads().from().size();
        for (register, source) in (0..).zip(flipped.registers_from(&layout, &relation.inverse())) {
            let mut position = layout.space().position(layout.element(thread, source));
            position.reverse();
            prop_assert_eq!(flipped.space().position(flipped.element(thread, register)), position);
        }
    }

    #[test]
    fn an_exchange_delivers_every_element((from, other) in pairs()) {
        // Few random pairs agree on their warps, so the target takes its warps from the source.
        let warps = from.threads().images()[5..].iter().copied();
        let lanes = other.threads().images()[..5].iter().map(|place| place & !from.warp_places());
        let to = RegisterLayout::new(from.space().clone(), from.warps(), lanes.chain(warps));
        let exchange = Exchange::new(&from, &to).expect("the warps agree");
        let digits = to.threads().from();
        for thread in 0..digits.size() {
            let values: Vec<u32> = digits.split(thread).collect();
            let choice: u32 = exchange.selectors.iter().rev().fold(0, |choice, &digit| 2 * choice + values[digit]);
            for (register, source) in (0..).zip(&exchange.sources) {
                let giver = exchange.lanes.as_ref().map_or(thread, |lanes| {
                    (thread & !31) + source.lane + values.iter().zip(lanes).map(|(value, bit)| value * bit).sum::<u32>()
                });
                prop_assert_eq!(from.element(giver, source.registers[choice as usize]), to.element(thread, register));
            }
        }
    }

    #[test]
    fn staging_delivers_every_element((from, to) in pairs(), bytes in widths()) {
        let shared = staging_layout(&from, &to, bytes);
        let mut memory = vec![None; shared.bytes() as usize];
        for (thread, register, address) in addresses(&Access::new(&from, &shared), &from, bytes) {
            memory[address as usize] = Some(from.element(thread, register));
        }
        for (thread, register, address) in addresses(&Access::new(&to, &shared), &to, bytes) {
            prop_assert_eq!(memory[address as usize], Some(to.element(thread, register)));
        }
    }

    #[test]
    fn staging_words_has_no_bank_conflicts((from, to) in pairs()) {
        let shared = staging_layout(&from, &to, 4);
        for side in [&from, &to] {
            let access = Access::new(side, &shared);
            prop_assert_eq!(access.wavefronts() as usize, side.registers());
        }
    }

    #[test]
    fn any_layout_reaches_a_tiled_buffer((layout, _) in pairs(), bytes in widths(), inner in 0..3usize) {
        let inner = inner % layout.space().shape().len();
        assert_access_matches(&layout, &SharedLayout::tiled(layout.space().clone(), bytes, inner));
    }

    #[test]
    fn boxes_put_each_element_where_the_layout_says(shape in shapes(), bytes in widths(), shares in 1..3u32) {
        let space = Space::new(&shape);
        let layout = SharedLayout::tiled(space.clone(), bytes, shape.len() - 1);
        let Some(boxes) = Boxes::new(&layout, shares) else {
            prop_assert!(space.digits().size() < 4096, "large tiles must be copyable");
            return Ok(());
        };
        let one = Space::new(&boxes.shape);
        prop_assert_eq!(one.digits().size() * boxes.copies.len() as u32, space.digits().size());
        let whole = Boxes::new(&layout, 1).expect("fewer shares are no harder");
        prop_assert!(boxes == whole || boxes.copies.len() == whole.copies.len() * shares as usize);
        for (origin, start) in &boxes.copies {
            for index in 0..one.digits().size() {
                let position = one.position(index);
                let element = (0..shape.len()).fold(0, |sum, axis| sum * shape[axis] + origin[axis] + position[axis]);
                let plain = start + index * bytes;
                let swizzled = plain ^ ((plain >> 7) % (boxes.swizzle_bytes / 16).max(1) * 16);
                prop_assert_eq!(layout.offsets().apply(element) * bytes, swizzled);
            }
        }
    }
}

#[test]
fn accumulators_reach_tiled_buffers_by_matrix_instructions_without_conflicts() {
    for (shape, warps) in [([128, 176], 8), ([192, 144], 12), ([128, 256], 8), ([64, 64], 4)] {
        let layout = Product::Warpgroup.accumulator(&shape, warps);
        assert_eq!(layout.copy_digits(), 0);
        assert_eq!(layout.space().extent(Product::Warpgroup.columns(&layout, false)), shape[1]);
        for inner in 0..2 {
            let shared = SharedLayout::tiled(layout.space().clone(), 2, inner);
            let access = Access::new(&layout, &shared);
            assert_eq!(access.kind, AccessKind::Matrix { transposed: inner == 0 });
            assert_eq!(access.wavefronts() as usize, layout.registers() / 2);
            assert_access_matches(&layout, &shared);
        }
    }
}

#[test]
fn an_accumulator_is_already_the_next_products_left_operand() {
    let scores = Product::Warpgroup.accumulator(&[128, 176], 8);
    let output = Product::Warpgroup.accumulator(&[128, 128], 8);
    assert_eq!(Product::Warpgroup.operand(Operand::A, &[128, 176], 2, &output), scores);
}

#[test]
fn warps_take_square_patches_and_load_them_as_they_multiply_them() {
    let result = Product::Warp.compact_accumulator(&[128, 256], 8);
    assert_eq!([0, 1].map(|axis| result.space().extent(result.space().axis(axis) & !result.warp_places())), [64, 64]);
    let b = Product::Warp.operand(Operand::B, &[64, 256], 2, &result);
    let shared = SharedLayout::tiled(b.space().clone(), 2, 1);
    let fragment = b.span(Product::fragment(Operand::B, b.space(), 2));
    assert_eq!(Access::new(&b, &shared).steps[0].registers[..2], fragment[..2]);
    assert_access_matches(&b, &shared);
}

#[test]
fn ldmatrix_fills_fragments_in_their_order() {
    let result = Product::Warp.compact_accumulator(&[128, 256], 8);
    for (operand, shape) in [(Operand::A, [128, 64]), (Operand::B, [64, 256])] {
        let layout = Product::Warp.operand(operand, &shape, 2, &result);
        let places = Product::fragment(operand, layout.space(), 2);
        for inner in [0, 1] {
            let access = Access::of_fragments(&layout, &SharedLayout::tiled(layout.space().clone(), 2, inner), &places);
            assert!(access.steps[0].registers.starts_with(&layout.span(places.clone())));
            assert_eq!(access.wavefronts(), layout.registers() as u32 / 2, "no bank conflicts");
        }
    }
}

#[test]
fn descriptors_follow_from_the_layout() {
    let describe = |shape: [u32; 2], bytes, inner, operand, extent| {
        let found = MatrixDescriptor::new(&SharedLayout::tiled(Space::new(&shape), bytes, inner), operand, extent);
        found.map(|d| (d.transposed, d.swizzle_bytes, d.leading_bytes, d.stride_bytes))
    };
    assert_eq!(describe([128, 64], 2, 1, Operand::A, 64), Some((false, 128, 0, 1024)));
    assert_eq!(describe([128, 176], 2, 1, Operand::A, 64), Some((false, 32, 0, 256)));
    assert_eq!(describe([176, 128], 2, 1, Operand::B, 128), Some((true, 128, 176 * 128, 1024)));
    assert_eq!(describe([128, 176], 2, 0, Operand::B, 176), Some((false, 128, 0, 1024)));
    assert_eq!(describe([32, 64], 4, 1, Operand::B, 64), None, "only 16-bit operands may be transposed");
}
