//! A warp's registers, and loops over its 32 lanes that compile to vector instructions.
//!
//! Every value that an instruction reads is a row of 32 words, constants and special registers included, so that no
//! loop asks what kind of operand it has. A 64-bit value is two rows. The upper half of a 16-bit register's word is
//! unspecified: readers truncate.

use crate::program::Action;

/// One bit for each lane.
pub(crate) type Mask = u32;
pub(crate) type Row = [u32; 32];

/// What registers and shared memory hold until they are written: NaN in every float format, and a huge integer.
pub(crate) const GARBAGE: u32 = 0x7FFF_7FFF;

/// The lanes of a mask, in ascending order.
#[inline]
pub(crate) fn each(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = mask.trailing_zeros() as usize;
        mask &= mask.wrapping_sub(1);
        (lane < 32).then_some(lane)
    })
}

/// The lowest lane of a mask that is not empty.
#[inline]
pub(crate) fn first(mask: Mask) -> usize {
    mask.trailing_zeros() as usize % 32
}

/// Where an operand lives: the rows of its two halves or, in `low`, the index of a predicate.
///
/// The high half of a narrow source is the zero row, and that of a narrow result is the discard row, so 64-bit code
/// serves every width.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Slot {
    pub low: u32,
    pub high: u32,
}

impl Slot {
    pub const ZERO_ROW: u32 = 0;
    pub const DISCARD_ROW: u32 = 1;
    pub const ZERO: Slot = Slot { low: Slot::ZERO_ROW, high: Slot::ZERO_ROW };
    pub const DISCARD: Slot = Slot { low: Slot::DISCARD_ROW, high: Slot::DISCARD_ROW };
    pub const FALSE: Slot = Slot { low: 0, high: 0 };
    pub const TRUE: Slot = Slot { low: 1, high: 0 };
    pub const SCRATCH_PRED: Slot = Slot { low: 2, high: 0 };
}

#[derive(Default, Hash)]
pub(crate) struct Registers {
    pub rows: Vec<Row>,
    pub preds: Vec<Mask>,
}

impl Registers {
    #[inline(always)]
    pub fn row(&self, slot: Slot) -> &Row {
        &self.rows[slot.low as usize]
    }

    #[inline(always)]
    pub fn pred(&self, slot: Slot) -> Mask {
        self.preds[slot.low as usize]
    }

    #[inline(always)]
    pub fn set_pred(&mut self, slot: Slot, value: Mask, lanes: Mask) {
        let pred = &mut self.preds[slot.low as usize];
        *pred = *pred & !lanes | value & lanes;
    }

    #[inline(always)]
    pub fn read<T: Lane>(&self, slot: Slot) -> [T; 32] {
        T::read(self, slot)
    }

    #[inline(always)]
    pub fn write<T: Lane>(&mut self, slot: Slot, values: [T; 32], lanes: Mask) {
        T::write(self, slot, values, lanes);
    }

    /// All 64 bits of one lane.
    #[inline]
    pub fn get(&self, slot: Slot, lane: usize) -> u64 {
        u64::from(self.rows[slot.high as usize][lane]) << 32 | u64::from(self.rows[slot.low as usize][lane])
    }

    pub fn set(&mut self, slot: Slot, lane: usize, value: u64) {
        self.rows[slot.high as usize][lane] = (value >> 32) as u32;
        self.rows[slot.low as usize][lane] = value as u32;
    }

    #[inline(always)]
    fn set_row(&mut self, row: u32, values: Row, lanes: Mask) {
        let row = &mut self.rows[row as usize];
        *row =
            if lanes == Mask::MAX { values } else { build(|i| if lanes >> i & 1 != 0 { values[i] } else { row[i] }) };
    }
}

/// `std::array::from_fn`, in a form that is always inlined and so always vectorized.
#[inline(always)]
pub(crate) fn build<T: Copy + Default>(f: impl Fn(usize) -> T) -> [T; 32] {
    let mut values = [T::default(); 32];
    for (lane, value) in values.iter_mut().enumerate() {
        *value = f(lane);
    }
    values
}

/// A type as which one lane's operand can be seen.
pub(crate) trait Lane: Copy + Default + 'static {
    fn read(regs: &Registers, slot: Slot) -> [Self; 32];
    fn write(regs: &mut Registers, slot: Slot, values: [Self; 32], lanes: Mask);
}

/// An operand that the instruction does not have.
impl Lane for () {
    #[inline(always)]
    fn read(_: &Registers, _: Slot) -> [(); 32] {
        [(); 32]
    }

    #[inline(always)]
    fn write(_: &mut Registers, _: Slot, _: [(); 32], _: Mask) {}
}

impl Lane for bool {
    #[inline(always)]
    fn read(regs: &Registers, slot: Slot) -> [bool; 32] {
        let mask = regs.pred(slot);
        build(|lane| mask >> lane & 1 != 0)
    }

    #[inline(always)]
    fn write(regs: &mut Registers, slot: Slot, values: [bool; 32], lanes: Mask) {
        let mut mask = 0;
        for (lane, value) in values.into_iter().enumerate() {
            mask |= Mask::from(value) << lane;
        }
        regs.set_pred(slot, mask, lanes);
    }
}

impl Lane for u32 {
    #[inline(always)]
    fn read(regs: &Registers, slot: Slot) -> Row {
        *regs.row(slot)
    }

    #[inline(always)]
    fn write(regs: &mut Registers, slot: Slot, values: Row, lanes: Mask) {
        regs.set_row(slot.low, values, lanes);
    }
}

impl Lane for u64 {
    #[inline(always)]
    fn read(regs: &Registers, slot: Slot) -> [u64; 32] {
        let (low, high) = (&regs.rows[slot.low as usize], &regs.rows[slot.high as usize]);
        build(|lane| u64::from(high[lane]) << 32 | u64::from(low[lane]))
    }

    #[inline(always)]
    fn write(regs: &mut Registers, slot: Slot, values: [u64; 32], lanes: Mask) {
        regs.set_row(slot.high, build(|lane| (values[lane] >> 32) as u32), lanes);
        regs.set_row(slot.low, build(|lane| values[lane] as u32), lanes);
    }
}

macro_rules! lane_as_bits {
    ($ty:ty, $bits:ty, $from:expr, $to:expr) => {
        impl Lane for $ty {
            #[inline(always)]
            fn read(regs: &Registers, slot: Slot) -> [$ty; 32] {
                let bits = regs.read::<$bits>(slot);
                build(|lane| $from(bits[lane]))
            }

            #[inline(always)]
            fn write(regs: &mut Registers, slot: Slot, values: [$ty; 32], lanes: Mask) {
                regs.write::<$bits>(slot, build(|lane| $to(values[lane])), lanes);
            }
        }
    };
}

lane_as_bits!(i32, u32, u32::cast_signed, i32::cast_unsigned);
lane_as_bits!(f32, u32, f32::from_bits, canonical_bits);

/// The hardware has one NaN, whatever the operands' payloads were.
#[inline(always)]
pub(crate) fn canonical_bits(value: f32) -> u32 {
    if value.is_nan() { 0x7FFF_FFFF } else { value.to_bits() }
}

/// The action `d = f(a, b, c)`, given the slots in that order. `f` also runs on inactive lanes, whatever they hold.
pub(crate) fn map<A: Lane, B: Lane, C: Lane, D: Lane>(
    [d, a, b, c]: [Slot; 4],
    f: impl Fn(A, B, C) -> D + Send + Sync + 'static,
) -> Action {
    Action::compute(move |regs, lanes| {
        vectorized(
            #[inline(always)]
            || {
                let (a, b, c) = (regs.read(a), regs.read(b), regs.read(c));
                let mut values = [D::default(); 32];
                for (lane, value) in values.iter_mut().enumerate() {
                    *value = f(a[lane], b[lane], c[lane]);
                }
                regs.write(d, values, lanes);
            },
        )
    })
}

/// Runs `f`, compiled for AVX2 and FMA if the host has them. That takes effect only for code inlined into `f`.
#[inline(always)]
pub(crate) fn vectorized<R>(f: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,fma")]
        fn wide<R>(f: impl FnOnce() -> R) -> R {
            f()
        }
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: the host has both features.
            return unsafe { wide(f) };
        }
    }
    f()
}
