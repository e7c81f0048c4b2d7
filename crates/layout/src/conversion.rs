//! Changing a tile's register layout: within each warp where that is cheap, else through shared memory.

use crate::access::{Access, served_together};
use crate::map::{DigitSet, members};
use crate::register::{LANE_DIGITS, RegisterLayout};
use crate::shared::SharedLayout;

/// A conversion by selects and shuffles.
#[derive(Clone, Debug)]
pub struct Exchange {
    /// For each digit of the thread index, the bit that it sets in the lane to read from. `None` if each thread
    /// already holds what it needs.
    pub lanes: Option<Vec<u32>>,
    /// The binary digits of the thread index that choose among each source's registers, the lowest first.
    pub selectors: Vec<usize>,
    /// One for each register of the result.
    pub sources: Vec<Source>,
}

/// Where one register of the result comes from.
#[derive(Clone, Debug)]
pub struct Source {
    /// More bits of the lane to read from.
    pub lane: u32,
    /// That lane's register, for each value of the selectors.
    pub registers: Vec<u32>,
}

impl Exchange {
    /// `None` if a warp needs elements that only another warp holds.
    pub fn new(from: &RegisterLayout, to: &RegisterLayout) -> Option<Self> {
        let (held, wanted) = (from.threads().images(), to.threads().images());
        let stays = |digit: usize| held[digit] == 0 || held[digit] == wanted[digit];
        if !(LANE_DIGITS..held.len()).all(stays) {
            return None;
        }
        let selectors: Vec<usize> =
            (0..held.len()).filter(|&digit| wanted[digit] & from.register_places() != 0).collect();
        if selectors.iter().any(|&digit| to.threads().from().radix(digit) != 2) {
            return None;
        }
        let lane_of = |place: DigitSet| {
            held[..LANE_DIGITS].iter().position(|&own| own == place && place != 0).map_or(0, |digit| 1 << digit)
        };
        let lanes = (!(0..LANE_DIGITS).all(stays)).then(|| wanted.iter().map(|&place| lane_of(place)).collect());
        let choices = from.span(selectors.iter().map(|&digit| wanted[digit]));
        let firsts = to.per_register(|place| from.register_stride(1 << place));
        let sources = std::iter::zip(to.per_register(|place| lane_of(1 << place)), firsts)
            .map(|(lane, first)| Source { lane, registers: choices.iter().map(|choice| first + choice).collect() })
            .collect();
        Some(Self { lanes, selectors, sources })
    }

    /// The exchange, if it is likely to beat two passes over shared memory and a barrier.
    pub fn if_cheap(from: &RegisterLayout, to: &RegisterLayout) -> Option<Self> {
        Self::new(from, to).filter(|exchange| {
            let reads = exchange.sources.len() << exchange.selectors.len();
            reads <= 32 || (exchange.lanes.is_none() && exchange.selectors.len() <= 2)
        })
    }
}

/// The layout in shared memory that makes storing from one layout and loading into the other cheapest: it takes
/// the fewest cycles, and then the fewest instructions.
pub fn staging_layout(from: &RegisterLayout, to: &RegisterLayout, elem_bytes: u32) -> SharedLayout {
    let cost = |shared: &SharedLayout| {
        let [store, load] = [from, to].map(|side| Access::new(side, shared));
        (store.wavefronts() + load.wavefronts(), store.steps.len() + load.steps.len())
    };
    let candidates = runs(from, to, elem_bytes).into_iter().map(|run| without_conflicts(from, to, elem_bytes, run));
    candidates.min_by_key(cost).expect("there is always a candidate")
}

/// The sets of places worth making contiguous: what both sides keep in registers, and each side's matrix rows.
fn runs(from: &RegisterLayout, to: &RegisterLayout, elem_bytes: u32) -> Vec<Vec<usize>> {
    let binary = from.space().digits().binary();
    let common = from.register_places() & to.register_places() & binary;
    let (in_word, in_vector) = ((4 / elem_bytes).max(1).ilog2() as usize, (16 / elem_bytes).ilog2() as usize);
    let mut runs = Vec::new();
    for side in [from, to] {
        let own = members(common).chain(members(side.register_places() & binary & !common));
        let shared_length = (common.count_ones() as usize).clamp(in_word, in_vector);
        runs.push(own.clone().take(shared_length).collect());
        let lanes: Vec<usize> = side.threads().images()[..LANE_DIGITS].iter().flat_map(|&set| members(set)).collect();
        if lanes.len() == LANE_DIGITS && elem_bytes <= 4 {
            runs.push(own.take(in_word).chain(lanes[..2].iter().copied()).collect());
            runs.extend((elem_bytes == 2).then(|| lanes[2..].to_vec()));
        }
    }
    runs.sort();
    runs.dedup();
    runs
}

/// Starts with `run`, and spreads the lanes that are served together over the banks: the storing side's by position,
/// and the loading side's by a swizzle onto banks that it does not use yet.
fn without_conflicts(from: &RegisterLayout, to: &RegisterLayout, elem_bytes: u32, run: Vec<usize>) -> SharedLayout {
    let space = from.space();
    let contiguous: Vec<DigitSet> = run.iter().map(|place| 1 << place).collect();
    let [stored, loaded] = [from, to].map(|side| served_together(side, elem_bytes, &contiguous));
    let mut order = run.clone();
    for place in [stored, loaded, space.digits().binary(), space.digits().all()].into_iter().flat_map(members) {
        if !order.contains(&place) {
            order.push(place);
        }
    }

    let banks = (128 / elem_bytes).ilog2() as usize;
    let first_bank = run.len().max((4 / elem_bytes).max(1).ilog2() as usize);
    let is_loaded = |digit: &usize| loaded >> order[*digit] & 1 == 1;
    let unused_banks = (first_bank..banks.min(order.len())).filter(|digit| !is_loaded(digit));
    let pairs = (banks..order.len()).filter(is_loaded).zip(unused_banks);
    SharedLayout::ordered(space.clone(), elem_bytes, order.iter().copied()).mixed(pairs)
}
