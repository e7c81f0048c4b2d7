//! The instructions that move a tile between registers and shared memory.

use crate::map::{DigitSet, Digits, members, rank};
use crate::register::{LANE_DIGITS, RegisterLayout};
use crate::shared::SharedLayout;

/// The widest way to load or store a tile, as a list of instructions.
///
/// For each step, a thread's address is the XOR of all the `xor`s plus the sum of all the `add`s, over the step's own
/// term and those of the thread's digits, each times the digit's value.
#[derive(Clone, Debug)]
pub struct Access {
    pub kind: AccessKind,
    /// A term for each digit of the thread index.
    pub threads: Vec<Term>,
    pub steps: Vec<Step>,
    /// The cycles of shared memory that one step takes, if no odd digit lies below a binary one.
    wavefronts: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    /// Each thread moves consecutive elements.
    Vector,
    /// `ldmatrix` or `stmatrix`: each thread gives the address of one 16-byte row, and holds a word of each matrix.
    Matrix { transposed: bool },
}

/// A contribution to an address, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Term {
    pub xor: u32,
    pub add: u32,
}

/// One instruction.
#[derive(Clone, Debug)]
pub struct Step {
    pub term: Term,
    /// The elements that it moves, in the order that they are packed in its operands.
    pub registers: Vec<u32>,
}

/// How one instruction covers places.
struct Pattern {
    kind: AccessKind,
    /// The register places that one instruction moves, in operand order.
    inner: Vec<DigitSet>,
    /// The place that each lane digit selects in the address.
    lanes: Vec<DigitSet>,
}

impl Pattern {
    /// The instruction that moves the most, if the places of `run` are contiguous.
    fn widest(registers: &RegisterLayout, bytes: u32, run: &[DigitSet], first: &[DigitSet]) -> Self {
        let matrices =
            [false, true].into_iter().filter_map(|transposed| matrix(registers, bytes, run, transposed, first));
        matrices
            .fold(vector(registers, run), |best, other| if other.inner.len() > best.inner.len() { other } else { best })
    }

    /// The cycles that one instruction takes if it has no conflict.
    fn phases(&self, bytes: u32) -> u32 {
        ((bytes << self.inner.len()) / 4).max(1)
    }

    /// The places that differ among the lanes that shared memory serves in one cycle.
    fn together(&self, bytes: u32) -> &[DigitSet] {
        let words = if self.kind == AccessKind::Vector { self.phases(bytes) } else { 4 };
        &self.lanes[..LANE_DIGITS - words.ilog2() as usize]
    }
}

/// The places that must lead to different banks, in a buffer where only those of `run` are sure to be contiguous.
pub(crate) fn served_together(registers: &RegisterLayout, bytes: u32, run: &[DigitSet]) -> DigitSet {
    Pattern::widest(registers, bytes, run, &[]).together(bytes).iter().sum()
}

impl Access {
    pub fn new(registers: &RegisterLayout, shared: &SharedLayout) -> Self {
        Self::of_fragments(registers, shared, &[])
    }

    /// As [`Access::new`], for an operand of `mma.sync`, which takes a fragment in consecutive registers. Each
    /// `ldmatrix` then fills whole fragments in their order, and ptxas need not copy them together.
    pub fn of_fragments(registers: &RegisterLayout, shared: &SharedLayout, fragment: &[DigitSet]) -> Self {
        let pattern = Pattern::widest(registers, shared.elem_bytes(), &contiguous_places(shared), fragment);
        Self::with_pattern(registers, shared, pattern)
    }

    /// Without matrix instructions.
    pub fn by_vectors(registers: &RegisterLayout, shared: &SharedLayout) -> Self {
        Self::with_pattern(registers, shared, vector(registers, &contiguous_places(shared)))
    }

    fn with_pattern(registers: &RegisterLayout, shared: &SharedLayout, pattern: Pattern) -> Self {
        let digits = shared.offsets().to();
        let term = |place: DigitSet| {
            let image = shared.offsets().image(place);
            let bytes = |set| digits.value(set) * shared.elem_bytes();
            Term { xor: bytes(image & digits.binary_prefix()), add: bytes(image & !digits.binary_prefix()) }
        };
        let warps = &registers.threads().images()[LANE_DIGITS..];
        let threads: Vec<Term> = pattern.lanes.iter().chain(warps).map(|&place| term(place)).collect();
        let steps = steps(registers, &pattern.inner, term, threads.iter().fold(0, |bits, term| bits | term.xor));

        let words = || pattern.together(shared.elem_bytes()).iter().map(|&place| term(place).xor / 4);
        let conflicts = rank(words()) - rank(words().map(|word| word % 32));
        Self { kind: pattern.kind, threads, steps, wavefronts: pattern.phases(shared.elem_bytes()) << conflicts }
    }

    /// The cycles of shared memory that one warp takes for the whole tile.
    pub fn wavefronts(&self) -> u32 {
        self.wavefronts * self.steps.len() as u32
    }
}

/// The places that number the elements of an aligned run of up to 16 bytes, and that nothing swizzles.
fn contiguous_places(shared: &SharedLayout) -> Vec<DigitSet> {
    let images = shared.offsets().images();
    let digits = (16 / shared.elem_bytes()).ilog2().min(shared.offsets().to().binary().trailing_ones());
    let only_source = |digit: u32| {
        let mut sources = (0..images.len()).filter(|&place| images[place] >> digit & 1 == 1);
        sources.next().filter(|&place| images[place] == 1 << digit && sources.next().is_none()).map(|place| 1 << place)
    };
    (0..digits).map_while(only_source).collect()
}

fn vector(registers: &RegisterLayout, run: &[DigitSet]) -> Pattern {
    let inner = run.iter().copied().take_while(|place| registers.register_places() & place != 0).collect();
    Pattern { kind: AccessKind::Vector, inner, lanes: registers.threads().images()[..LANE_DIGITS].to_vec() }
}

/// The places of `first` tell its matrices apart, as far as they can.
fn matrix(
    registers: &RegisterLayout,
    bytes: u32,
    run: &[DigitSet],
    transposed: bool,
    first: &[DigitSet],
) -> Option<Pattern> {
    let lanes = &registers.threads().images()[..LANE_DIGITS];
    if bytes << run.len() != 16 || bytes > 4 || lanes.contains(&0) || (transposed && bytes != 2) {
        return None;
    }
    let own = registers.register_places() & registers.space().digits().binary();
    let mut spare = own & !run.iter().sum::<DigitSet>();
    // A lane holds one word of each matrix: four lanes to a row, or, transposed, four lanes to a column.
    let (word, rows) = if transposed {
        // Any register place would do, but a product wants the one just below the lanes' packed in each word.
        let below = members(spare & (lanes[0] >> 1)).chain(members(spare));
        let pair = below.map(|place| 1 << place).next().filter(|_| run == &lanes[2..])?;
        spare &= !pair;
        (vec![pair], [pair, lanes[0], lanes[1]])
    } else {
        let (word, across) = run.split_at(run.len() - 2);
        (across == &lanes[..2] && word.iter().all(|place| own & place != 0)).then_some(())?;
        (word.to_vec(), [lanes[2], lanes[3], lanes[4]])
    };
    let others = members(spare & !first.iter().sum::<DigitSet>()).map(|place| 1 << place);
    let matrices: Vec<DigitSet> =
        first.iter().copied().filter(|place| spare & place != 0).chain(others).take(2).collect();
    let lanes = rows.iter().chain(&matrices).copied().chain([0, 0]).take(LANE_DIGITS).collect();
    Some(Pattern { kind: AccessKind::Matrix { transposed }, inner: [word, matrices].concat(), lanes })
}

/// One step for each combination of the register places outside `inner`. Bits that no thread sets are added rather
/// than XORed, so that they become the instruction's constant offset.
fn steps(layout: &RegisterLayout, inner: &[DigitSet], term: impl Fn(DigitSet) -> Term, thread_bits: u32) -> Vec<Step> {
    let outer = layout.register_places() & !inner.iter().sum::<DigitSet>();
    let digits: Digits = layout.space().digits().select(outer);
    let terms: Vec<Term> = members(outer).map(|place| term(1 << place)).collect();
    let within = layout.span(inner.iter().copied());
    let firsts = layout.span(members(outer).map(|place| 1 << place));
    let step = |(index, first): (usize, u32)| {
        let (mut xor, mut add) = (0, 0);
        for (value, term) in digits.split(index as u32).zip(&terms) {
            xor ^= value * term.xor;
            add += value * term.add;
        }
        let term = Term { xor: xor & thread_bits, add: add + (xor & !thread_bits) };
        Step { term, registers: within.iter().map(|register| first + register).collect() }
    };
    firsts.into_iter().enumerate().map(step).collect()
}
