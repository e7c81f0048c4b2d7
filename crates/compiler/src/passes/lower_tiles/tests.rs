//! Conversions between random layouts, through the passes that follow and the emitter, run on the simulator.

use std::rc::Rc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use warploom_ir::{DType, Elem, Function, Machine, Op, Param, Tile, verify};
use warploom_layout::{LANE_DIGITS, RegisterLayout, Space};
use warploom_sim::{Launch, Program, Region};

use crate::passes::build::Build;
use crate::passes::{allocate_shared, lower_pipes, lower_tiles, place_barriers, plan_roles};
use crate::unit::Unit;
use crate::{Kernel, Options, Target, emit};

fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Any layout of the shape: its places go to threads in a random order, and a few are withheld to make copies.
fn layouts(shape: &[u32], warps: u32, copies: bool) -> impl Strategy<Value = RegisterLayout> + use<> {
    let space = Space::new(shape);
    let order = Just((0..space.digits().len()).collect::<Vec<_>>()).prop_shuffle();
    (order, any::<[u32; 3]>()).prop_map(move |(order, [a, b, c])| {
        RegisterLayout::replicated(space.clone(), warps).spread(order).gathering(if copies { a & b & c } else { 0 })
    })
}

/// Few random pairs agree on their warps, as shuffles need, so half of them are made to.
fn small_pairs() -> impl Strategy<Value = (RegisterLayout, RegisterLayout)> {
    let shapes = prop::collection::vec(prop::sample::select(vec![1, 2, 3, 4, 8, 16, 24, 32, 64]), 1..4)
        .prop_filter("too large", |shape| shape.iter().product::<u32>() <= 4096);
    (shapes, prop::sample::select(vec![1, 2, 3, 4, 8, 12]))
        .prop_flat_map(|(shape, warps)| (layouts(&shape, warps, true), layouts(&shape, warps, true), any::<bool>()))
        .prop_map(|(from, to, same_warps)| {
            let lanes = to.threads().images()[..LANE_DIGITS].iter().map(|place| place & !from.warp_places());
            let places = lanes.chain(from.threads().images()[LANE_DIGITS..].iter().copied());
            let nearby = RegisterLayout::new(from.space().clone(), from.warps(), places);
            (from, if same_warps { nearby } else { to })
        })
}

fn large_pairs() -> impl Strategy<Value = (RegisterLayout, RegisterLayout)> {
    prop::sample::select(vec![([128, 176], 8), ([192, 144], 12)])
        .prop_flat_map(|(shape, warps)| (layouts(&shape, warps, false), layouts(&shape, warps, false)))
}

fn dtypes() -> impl Strategy<Value = DType> {
    use DType::*;
    prop::sample::select(vec![Bool, I8, F8E4M3, I16, F16, F32, I64])
}

/// A kernel that loads a tile in one layout and stores it, right after itself, from the other.
fn copying(from: &RegisterLayout, to: &RegisterLayout, dtype: DType, target: Target) -> Kernel {
    let (shape, count) = (from.space().shape(), from.space().digits().size());
    let (mut f, mut insts) = (Function::new("copy"), Vec::new());
    let (stored, span) = (if dtype == DType::Bool { DType::U8 } else { dtype }, f.span);
    let data = f.new_value(Tile::scalar(Elem::Ptr(stored)));
    f.params.push(Param { name: "data".into(), value: data, divisor: 16 });

    let mut build = Build { f: &mut f, out: &mut insts, span };
    let [source, destination] = [0, count as i32].map(|start| {
        let offset = build.value(Op::Arange { start }, Tile::new(DType::I32, &[count]));
        let (offset, ptr) = (build.reshape(offset, shape), build.broadcast(data, shape));
        build.like(Op::AddPtr { ptr, offset }, ptr)
    });
    let load = Op::Load { ptr: source, mask: None, other: None, hints: Default::default() };
    let loaded = build.value(load, Tile::new(stored, shape));
    let x = build.cast(loaded, dtype);
    let converted = build.like(Machine::Convert { x }, x);
    let value = build.cast(converted, stored);
    let store = Op::Store { ptr: destination, value, mask: None, hints: Default::default() };
    insts.push(warploom_ir::Inst::new(store, &[], span));
    f.body.insts = insts;

    let mut unit = Unit::new(f, Options { target, num_warps: from.warps(), ..Options::default() });
    let layouts = [(loaded, from), (x, from), (converted, to), (value, to)];
    unit.layouts.extend(layouts.map(|(value, layout)| (value, Rc::new(layout.clone()))));
    for pass in [plan_roles::run, lower_pipes::run, lower_tiles::run, allocate_shared::run, place_barriers::run] {
        pass(&mut unit).unwrap();
    }
    emit::emit(verify(&unit.f).unwrap(), &unit).unwrap()
}

fn arrives(from: &RegisterLayout, to: &RegisterLayout, dtype: DType, target: Target) -> bool {
    let kernel = copying(from, to, dtype, target);
    let size = (from.space().digits().size() * dtype.bytes()) as usize;
    let mut memory = vec![0xAA_u8; 2 * size + 16];
    let start = memory.as_ptr().align_offset(16);
    let data = &mut memory[start..start + 2 * size];
    for (index, byte) in (0u64..).zip(&mut data[..size]) {
        let noise = (index + 1).pow(2).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56;
        *byte = dtype.truncate(noise) as u8;
    }
    let address = data.as_mut_ptr() as u64;
    let launch = Launch {
        block: [kernel.threads, 1, 1],
        dynamic_shared_bytes: kernel.shared_bytes,
        params: &[&address.to_le_bytes()],
        regions: &[Region { address, len: data.len() as u64, writable: true, name: "data" }],
        check: true,
        ..Launch::default()
    };
    // SAFETY: the region is `data`, which outlives the run and is not used during it.
    unsafe { Program::load(&kernel.ptx).unwrap().run(&launch) }.unwrap();
    data[..size] == data[size..]
}

proptest! {
    #![proptest_config(config(400))]

    #[test]
    fn a_tile_converts_between_any_layouts(
        (from, to) in small_pairs(),
        dtype in dtypes(),
        target in prop::sample::select(vec!["sm_80", "sm_90a"]),
    ) {
        prop_assert!(arrives(&from, &to, dtype, target.parse().unwrap()));
    }
}

proptest! {
    #![proptest_config(config(40))]

    #[test]
    fn a_large_tile_with_odd_extents_converts_too((from, to) in large_pairs(), dtype in dtypes()) {
        prop_assert!(arrives(&from, &to, dtype, Target::default()));
    }
}
