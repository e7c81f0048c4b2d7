//! The product that one warp computes for `mma` and for its quarter of a `wgmma`: 16 rows of A times columns of B.
//!
//! Whatever the type, a row of A or a column of B is at most 32 bytes along K. In a fragment, lane `4g + t` holds
//! bytes `4t..4t + 4` of each 16 of row `g`. In an accumulator it holds columns `2t` and `2t + 1` of rows `g` and
//! `g + 8`, for each 8 columns.

use warploom_ptx::{Round, Ty};

use crate::decode::{Decoded, unsupported};
use crate::format::Format;
use crate::lanes::{Mask, Registers, Slot, build, canonical_bits, vectorized};

/// A row of A or a column of B.
pub(super) type Line = [u8; 32];

#[derive(Clone, Copy)]
pub(super) struct Product {
    a_ty: Ty,
    b_ty: Ty,
    acc_ty: Ty,
    k: usize,
    saturate: bool,
    negate: bool,
}

impl Product {
    pub fn new([acc_ty, a_ty, b_ty]: [Ty; 3], k: u32, saturate: bool, negate: bool) -> Decoded<Product> {
        use Ty::*;
        match (acc_ty, a_ty, b_ty) {
            (F32 | F16, F16, F16) | (F32, Bf16, Bf16) | (F32, Tf32, Tf32) => {}
            (F32 | F16, E4m3 | E5m2, E4m3 | E5m2) | (S32, S8 | U8, S8 | U8) => {}
            _ => return unsupported(),
        }
        if !matches!(u64::from(k) * u64::from(a_ty.bytes()), 16 | 32) {
            return unsupported();
        }
        Ok(Product { a_ty, b_ty, acc_ty, k: k as usize, saturate, negate })
    }

    /// The accumulator registers that 8 columns take.
    pub fn registers_per_tile(self) -> usize {
        if self.acc_ty == Ty::F16 { 2 } else { 4 }
    }

    /// Sets `d` to `a * b + c`. An empty `c` is zero.
    pub fn run(self, regs: &mut Registers, a: &[Line; 16], b: &[Line], c: &[Slot], d: &[Slot]) {
        vectorized(
            #[inline(always)]
            || {
                let (mut by_k, mut line) = ([[0f32; 16]; 32], [0f32; 32]);
                for (row, bytes) in a.iter().enumerate() {
                    decode(self.a_ty, bytes, &mut line);
                    for (column, &value) in by_k.iter_mut().zip(&line[..self.k]) {
                        column[row] = if self.negate { -value } else { value };
                    }
                }
                let count = self.registers_per_tile();
                let mut columns = [[0f32; 32]; 8];
                for (index, (tile, d)) in b.as_chunks::<8>().0.iter().zip(d.chunks(count)).enumerate() {
                    for (bytes, column) in tile.iter().zip(&mut columns) {
                        decode(self.b_ty, bytes, column);
                    }
                    let sums = multiply(&by_k[..self.k], &columns);
                    self.accumulate(regs, &sums, c.get(index * count..).unwrap_or_default(), d);
                }
            },
        )
    }

    #[inline(always)]
    fn accumulate(self, regs: &mut Registers, sums: &[[f32; 16]; 8], c: &[Slot], d: &[Slot]) {
        // `c` is read in full first, since it may share registers with `d` in any order.
        let old: [_; 4] = std::array::from_fn(|index| *regs.row(c.get(index).copied().unwrap_or(Slot::ZERO)));
        for (index, (&d, old)) in d.iter().zip(&old).enumerate() {
            let sum = |lane: usize, half: usize, column: usize| sums[(lane & 3) << 1 | column][lane >> 2 | half << 3];
            let (half, column) = (index >> 1 & 1, index & 1);
            let new = match self.acc_ty {
                Ty::F32 => build(|lane| canonical_bits(f32::from_bits(old[lane]) + sum(lane, half, column))),
                Ty::F16 => build(|lane| {
                    let one = |column: usize| {
                        let total = Format::F16.decode(old[lane] >> (16 * column)) + sum(lane, index & 1, column);
                        Format::F16.encode(total.into(), Round::Rn, false) << (16 * column)
                    };
                    one(0) | one(1)
                }),
                // Sums of 32 products of bytes stay below 2^24, so they were exact as floats.
                _ => build(|lane| {
                    let (old, sum) = (old[lane] as i32, sum(lane, half, column) as i32);
                    (if self.saturate { old.saturating_add(sum) } else { old.wrapping_add(sum) }) as u32
                }),
            };
            regs.write(d, new, Mask::MAX);
        }
    }
}

/// The 16 sums of each of 8 columns. No input has more than 11 significant bits, so products need no fusing.
#[inline(always)]
pub(super) fn multiply(by_k: &[[f32; 16]], columns: &[[f32; 32]; 8]) -> [[f32; 16]; 8] {
    #[inline(always)]
    fn add_scaled(sums: &mut [f32; 16], a: &[f32; 16], b: f32) {
        for row in 0..16 {
            sums[row] += a[row] * b;
        }
    }
    let mut sums = [[0f32; 16]; 8];
    // Four columns at a time fit the host's vector registers, and stay there only if each is a variable of its own.
    for (sums, [b0, b1, b2, b3]) in sums.as_chunks_mut::<4>().0.iter_mut().zip(columns.as_chunks().0) {
        let [mut s0, mut s1, mut s2, mut s3] = [[0f32; 16]; 4];
        for (k, a) in by_k.iter().enumerate() {
            add_scaled(&mut s0, a, b0[k & 31]);
            add_scaled(&mut s1, a, b1[k & 31]);
            add_scaled(&mut s2, a, b2[k & 31]);
            add_scaled(&mut s3, a, b3[k & 31]);
        }
        *sums = [s0, s1, s2, s3];
    }
    sums
}

#[inline(always)]
pub(super) fn decode(ty: Ty, bytes: &Line, values: &mut [f32; 32]) {
    #[inline(always)]
    fn elements<const N: usize>(bytes: &Line, values: &mut [f32; 32], f: impl Fn([u8; N]) -> f32) {
        for (value, &element) in values.iter_mut().zip(bytes.as_chunks().0) {
            *value = f(element);
        }
    }
    match ty {
        Ty::F16 => elements(bytes, values, |e| Format::F16.decode(u16::from_le_bytes(e).into())),
        Ty::Bf16 => elements(bytes, values, |e| Format::BF16.decode(u16::from_le_bytes(e).into())),
        Ty::Tf32 => elements(bytes, values, |e| Format::TF32.decode(u32::from_le_bytes(e) >> 13)),
        Ty::E4m3 => elements(bytes, values, |[e]| Format::E4M3.decode(e.into())),
        Ty::E5m2 => elements(bytes, values, |[e]| Format::E5M2.decode(e.into())),
        Ty::S8 => elements(bytes, values, |[e]| (e as i8).into()),
        _ => elements(bytes, values, |[e]| e.into()),
    }
}

/// Gathers `N` lines, 8 or 16, from a fragment. Its registers go down the lines first, and then along K.
pub(super) fn fragment<const N: usize>(regs: &Registers, slots: &[Slot]) -> [Line; N] {
    let mut lines = [[0; 32]; N];
    for (index, &slot) in slots.iter().enumerate() {
        let (down, along) = (index % (N / 8), index / (N / 8));
        for (line, words) in lines[8 * down..].iter_mut().zip(regs.row(slot).as_chunks::<4>().0) {
            line[16 * along..][..16].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
        }
    }
    lines
}
