//! The configurations that fit a problem and a card.

use super::super::{Card, ROOMY_BYTES, cdiv};
use super::{Config, PATCH_ROWS, Problem, SCALE_BLOCK};

/// Shared memory that the pipe leaves to barriers, and the most stages that it has.
const CONTROL_BYTES: i64 = 2560;
const DEEPEST: i64 = 8;
/// What it leaves for staging a transposed tile in pieces, if the whole would cost too many stages.
const PIECE_BYTES: i64 = 16384;
/// The registers that a thread has for tiles, and the most strips that wait in them.
const TILE_REGISTERS: i64 = 208;
const MOST_LATE: i64 = 5;
/// The heights of the `skinny` kernel's tiles.
const SKINNY_ROWS: [i64; 4] = [8, 16, 32, 64];

/// The warps of a team, the teams, and for each tile its rows, its columns and the strips in which it is finished.
type Family = (i64, i64, &'static [[i64; 3]]);

#[rustfmt::skip]
const PORTABLE: &[Family] = &[
    (4, 1, &[[16, 64, 1], [16, 128, 1], [32, 64, 1], [32, 128, 1], [64, 64, 1], [64, 128, 1]]),
    (4, 1, &[[128, 64, 1], [128, 128, 2]]),
];
/// Widths that are not powers of two can fill the last wave of tiles.
#[rustfmt::skip]
const HOPPER: &[Family] = &[
    (4, 1, &[[64, 32, 1], [64, 64, 1], [64, 96, 1], [64, 128, 1], [64, 192, 3], [64, 256, 2]]),
    (8, 1, &[[128, 64, 1], [128, 80, 1], [128, 96, 3], [128, 112, 1], [128, 128, 2], [128, 144, 3], [128, 160, 5]]),
    (8, 1, &[[128, 192, 3], [128, 200, 5], [128, 224, 7], [128, 240, 5], [128, 256, 4], [256, 160, 5]]),
    (4, 2, &[[128, 128, 2], [128, 160, 5], [128, 192, 3]]),
];
/// Tiles that are computed as their transposes: the columns, the warps, and the choices of rows.
const SWAPPED: [(i64, i64, &[i64]); 3] = [
    (64, 4, &[80, 96, 112, 128, 144, 160, 176, 192, 208]),
    (128, 8, &[80, 96, 112, 144, 160, 176, 192, 208, 224, 240]),
    (256, 8, &[80, 96, 112, 144, 160, 176]),
];

pub fn candidates(p: &Problem, card: &Card) -> Vec<Config> {
    let mut found = Vec::new();
    if card.hopper && !p.a_transposed && !p.block_scales {
        add_skinny(&mut found, p, card);
    }
    for &(warps, teams, tiles) in if card.hopper { HOPPER } else { PORTABLE } {
        for &[bm, bn, strips] in tiles {
            add_tile(&mut found, Config { teams, strips, ..plain(bm, bn, warps) }, p, card);
        }
    }
    if card.hopper && !p.two_accumulators {
        for (bn, warps, heights) in SWAPPED {
            heights.iter().for_each(|&bm| add_tile(&mut found, Config { swap: true, ..plain(bm, bn, warps) }, p, card));
        }
    }
    found
}

/// A tile, before its pipe is sized.
fn plain(bm: i64, bn: i64, warps: i64) -> Config {
    let group = PATCH_ROWS / bm;
    Config { bm, bn, warps, group, teams: 1, cm: 1, cn: 1, splits: 1, strips: 1, ..Config::default() }
}

fn add_tile(found: &mut Vec<Config>, tile: Config, p: &Problem, card: &Card) {
    let Config { bm, bn, warps, teams, strips, swap, .. } = tile;
    let sums = bm * bn / (32 * warps);
    let products = if p.two_accumulators { sums / (bn / SCALE_BLOCK).max(1) } else { 0 };
    if sums + products > TILE_REGISTERS || (bm < 64 && p.m > 32) {
        return;
    }
    // Sums in two levels go by blocks of columns, and a contiguous axis is loaded in half lines at least.
    if p.two_accumulators && bn % SCALE_BLOCK != 0 && SCALE_BLOCK % bn != 0 {
        return;
    }
    if (bm % 32 != 0 && bm > 64 && p.a_transposed) || (bn % 32 != 0 && !p.b_transposed) {
        return;
    }
    // Without `wgmma` a step's operands pass through registers too, so it must be short or the tile small.
    if !card.hopper && p.operand_bytes == 1 && bm * bn > 64 * 64 {
        return;
    }
    let step_bytes = match bm {
        ..64 => 256,
        _ if card.hopper || (card.shared_bytes >= ROOMY_BYTES && p.operand_bytes > 1) => 128,
        _ => 64,
    };
    let bk = if p.block_scales { SCALE_BLOCK } else { step_bytes / p.operand_bytes };
    let (down, across) = (cdiv(p.m, bm), cdiv(p.n, bn));
    let (tiles, most) = (p.batches * down * across, (cdiv(p.k, bk) / 2).clamp(1, 32));

    // The compiler stages a strip of wider elements in pieces.
    let (room, staged) = (card.shared_bytes - CONTROL_BYTES - bm * bn * p.fetched_bytes, teams * bm * bn / strips * 2);
    let step = (bm + bn) * bk * p.operand_bytes + if p.block_scales { 4 * bm + 16 } else { 0 };
    let stages = (room - if !swap || room - staged >= 5 * step { staged } else { PIECE_BYTES }) / step;
    if stages < 2 {
        return;
    }
    let mut splits: Vec<i64> = (0..3).map(|waves| (waves * card.multiprocessors / tiles).clamp(1, most)).collect();
    splits.dedup();
    for splits in splits {
        // With a short pipe, several blocks with few rows share a multiprocessor.
        let stages = stages.min(if bm == 16 && splits > 1 { 3 } else { DEEPEST });
        let holds = card.hopper && teams == 1 && tiles * splits > card.multiprocessors;
        let holds = holds && !p.two_accumulators && p.fetched_bytes == 0 && !swap;
        let fitting = (TILE_REGISTERS - sums) * strips * 4 / (sums * if splits > 1 { 4 } else { p.result_bytes });
        let c = Config { bk, stages, splits, late: if holds { fitting.min(strips).min(MOST_LATE) } else { 0 }, ..tile };
        found.push(c);
        found.extend((card.hopper && down > 1).then_some(Config { cm: 2, group: c.group / 2, ..c }));
        found.extend((card.hopper && across > 1).then_some(Config { cn: 2, ..c }));
    }
}

fn add_skinny(found: &mut Vec<Config>, p: &Problem, card: &Card) {
    let Some(bm) = SKINNY_ROWS.into_iter().find(|&rows| rows >= p.m) else { return };
    let (bn, bk) = (64, 256 / p.operand_bytes);
    for splits in [1, 2, 4] {
        let gathered = bm * bn * if splits > 1 { 4 * splits } else { p.result_bytes };
        // The next launch sets itself up beside this one: on the idle half of the card, or else in half of each block's
        // memory, unless the card is so full that a shorter pipe would cost more than that saves.
        let blocks = p.batches * cdiv(p.n, bn) * splits;
        let halves = bm <= 32 && 2 * blocks > card.multiprocessors && 5 * blocks <= 4 * card.multiprocessors;
        let room = card.shared_bytes / if halves { 2 } else { 1 } - CONTROL_BYTES - gathered;
        let stages = (room / ((bm + bn) * 256)).min(DEEPEST);
        if stages >= 3 && splits <= cdiv(p.k, bk) {
            found.push(Config { bk, stages, group: 8, splits, skinny: true, ..plain(bm, bn, 4) });
        }
    }
}
