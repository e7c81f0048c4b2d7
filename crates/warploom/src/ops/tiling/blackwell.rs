//! The tiles of the GEMM for `sm_100a`. No card has timed it, so they come from counting waves.

use super::gemm::{PATCH_ROWS, Problem, SCALE_BLOCK};
use super::{Card, cdiv};

/// The columns that the kernel's epilogue finishes at a time.
pub const PIECE: i64 = 32;
/// The shared memory that the pipe leaves to barriers and to staging a piece.
const SPARE_BYTES: i64 = 2048 + 128 * PIECE * 4;
/// What a tile costs beside its columns, counted in columns.
const START_UP: i64 = 32;

/// The `gemm` kernel's parameters of the same names.
#[derive(Clone, Copy, Debug)]
pub struct Tiles {
    pub bm: i64,
    pub bn: i64,
    pub bk: i64,
    pub stages: i64,
    pub warps: i64,
    pub pair: i64,
    pub group: i64,
    pub splits: i64,
}

pub fn choose(p: &Problem, card: &Card) -> Tiles {
    let (bm, pair) = (if p.m <= 64 { 64 } else { 128 }, if p.m > 128 { 2 } else { 1 });
    let bk = if p.block_scales { SCALE_BLOCK } else { 128 / p.operand_bytes };
    let count = |bn| p.batches * cdiv(p.m, pair * bm) * pair * cdiv(p.n, bn);
    let widths = [256, 192, 128, 64].into_iter().filter(|_| !p.block_scales);
    let bn = widths.min_by_key(|&bn| cdiv(count(bn), card.multiprocessors) * (bn + START_UP)).unwrap_or(SCALE_BLOCK);
    let stages = ((card.shared_bytes - SPARE_BYTES) / ((bm + bn / pair) * bk * p.operand_bytes)).min(8);
    let splits = (cdiv(p.k, bk) / 2).min(card.multiprocessors / count(bn)).clamp(1, 32);
    // With block scales the epilogue keeps the sums, which takes twice the threads.
    let warps = if p.block_scales { 8 } else { 4 };
    Tiles { bm, bn, bk, stages, warps, pair, group: PATCH_ROWS / (pair * bm), splits }
}
