//! `tcgen05.mma`: its arithmetic, in strips of 16 rows by 8 columns.

use warploom_ptx::{Round, Ty};

use super::instruction::{Element, Instruction, Scaling};
use super::memory::{Column, STRIPS};
use crate::format::{Format, decode_ue8m0};
use crate::lanes::{canonical_bits, vectorized};
use crate::ops::tensor_core::{self, Line, multiply};

/// The rows that 16 lanes compute.
pub(super) struct Strip {
    pub index: usize,
    pub first_row: usize,
    pub a: [Line; 16],
}

pub(super) struct Product<'a> {
    pub instruction: &'a Instruction,
    /// The columns of tensor memory that hold the scale factors of A and of B, if there are any.
    pub scales: [Vec<Column>; 2],
    pub accumulates: bool,
}

impl Product<'_> {
    /// `d` has one column for each line of `b`.
    pub fn run(&self, strips: &[Strip], b: &[Line], d: &mut [Column]) {
        let Instruction { scaling, negate, .. } = *self.instruction;
        let parts = scaling.map_or(1, |scaling| scaling.count as usize);
        let k = self.instruction.k() as usize / parts;
        vectorized(
            #[inline(always)]
            || {
                let (mut by_k, mut line, mut columns) = ([[[0f32; 16]; 32]; STRIPS], [0f32; 32], [[0f32; 32]; 8]);
                // Each part of K has scale factors of its own.
                for part in 0..parts {
                    let mut row_scales = [[1f64; 16]; STRIPS];
                    for ((strip, by_k), row_scales) in strips.iter().zip(&mut by_k).zip(&mut row_scales) {
                        for (row, bytes) in strip.a.iter().enumerate() {
                            decode(self.instruction.a.element, bytes, part * k, &mut line);
                            for (column, &value) in by_k.iter_mut().zip(&line[..k]) {
                                column[row] = if negate { -value } else { value };
                            }
                            if let Some(scaling) = scaling {
                                row_scales[row] = self.scale(scaling, 0, strip, strip.first_row + row, part);
                            }
                        }
                    }
                    for (tile, (b, d)) in b.as_chunks::<8>().0.iter().zip(d.as_chunks_mut::<8>().0).enumerate() {
                        for (bytes, column) in b.iter().zip(&mut columns) {
                            decode(self.instruction.b.element, bytes, part * k, column);
                        }
                        for ((strip, by_k), row_scales) in strips.iter().zip(&by_k).zip(&row_scales) {
                            for (index, (mut sums, d)) in
                                multiply(&by_k[..k], &columns).into_iter().zip(&mut *d).enumerate()
                            {
                                if let Some(scaling) = scaling {
                                    let scale = self.scale(scaling, 1, strip, 8 * tile + index, part);
                                    sums = sixteen(|row| (f64::from(sums[row]) * row_scales[row] * scale) as f32);
                                }
                                let d = &mut d[strip.index];
                                *d = self.add(if self.accumulates || part > 0 { *d } else { [0; 16] }, sums);
                            }
                        }
                    }
                }
            },
        );
    }

    /// The factor for one part of a row of A (`side` 0) or of a column of B.
    #[inline(always)]
    fn scale(&self, scaling: Scaling, side: usize, strip: &Strip, line: usize, part: usize) -> f64 {
        let word = self.scales[side][line / 32].as_flattened()[strip.index / 2 * 32 + line % 32];
        let byte = word.to_le_bytes()[scaling.first_byte[side] as usize + part];
        if scaling.is_ue8m0 { decode_ue8m0(byte) } else { Format::E4M3.decode(u32::from(byte) & 0x7F) }.into()
    }

    #[inline(always)]
    fn add(&self, old: [u32; 16], sums: [f32; 16]) -> [u32; 16] {
        match self.instruction.acc_ty {
            Ty::F32 => sixteen(|row| canonical_bits(f32::from_bits(old[row]) + sums[row])),
            Ty::F16 => {
                sixteen(|row| Format::F16.encode((Format::F16.decode(old[row]) + sums[row]).into(), Round::Rn, false))
            }
            // Sums of 32 products of bytes stay below 2^24, so they were exact as floats.
            _ if self.instruction.saturate => sixteen(|row| (old[row] as i32).saturating_add(sums[row] as i32) as u32),
            _ => sixteen(|row| (old[row] as i32).wrapping_add(sums[row] as i32) as u32),
        }
    }
}

/// As [`crate::lanes::build`], for a strip.
#[inline(always)]
fn sixteen<T: Copy + Default>(f: impl Fn(usize) -> T) -> [T; 16] {
    let mut values = [T::default(); 16];
    for (row, value) in values.iter_mut().enumerate() {
        *value = f(row);
    }
    values
}

/// Decodes up to 32 elements of a line, from index `first`. Only a line of nibbles has more.
#[inline(always)]
fn decode(element: Element, bytes: &Line, first: usize, values: &mut [f32; 32]) {
    match element {
        Element::Whole(ty) => tensor_core::decode(ty, bytes, values),
        Element::Padded(format, bits) => {
            values
                .iter_mut()
                .zip(bytes)
                .for_each(|(value, &byte)| *value = format.decode(u32::from(byte) >> (6 - bits)));
        }
        Element::Nibbles => {
            for (pair, &byte) in values.as_chunks_mut().0.iter_mut().zip(&bytes[first / 2..]) {
                *pair = [Format::E2M1.decode(byte.into()), Format::E2M1.decode(u32::from(byte) >> 4)];
            }
        }
    }
}
