//! The configurations that fit a problem and a card.

use super::super::{Card, cdiv, next_power_of_two};
use super::{Config, PATCH_ROWS, Problem, SCALE_BLOCK};

/// Shared memory that the pipe leaves to barriers, and at least to each team for staging its result.
const CONTROL_BYTES: i64 = 2560;
const STAGING_BYTES: i64 = 16384;
/// The most rows that the `skinny` kernel takes.
const SKINNY_ROWS: i64 = 192;

/// Rows, the choices of columns, the warps of a team, and teams.
type Shapes = &'static [(i64, &'static [i64], i64, i64)];

const PORTABLE: Shapes =
    &[(16, &[64, 128], 4, 1), (32, &[64, 128], 4, 1), (64, &[64, 128], 4, 1), (128, &[64, 128], 4, 1)];
/// Widths that are not powers of two can fill the last wave of tiles.
const HOPPER: Shapes = &[
    (16, &[64, 128], 4, 1),
    (32, &[64, 128], 4, 1),
    (64, &[32, 64, 96, 112, 128, 160, 192, 224, 256], 4, 1),
    (128, &[64, 80, 96, 104, 112, 120, 128, 136, 144, 152, 160, 168], 8, 1),
    (128, &[176, 184, 192, 200, 208, 216, 224, 232, 240, 248, 256], 8, 1),
    (192, &[96, 112, 128, 144, 160, 176, 192], 12, 1),
    (256, &[96, 112, 128, 144, 160, 176, 192], 8, 1),
    (64, &[128, 256], 4, 2),
    (128, &[128, 160, 192], 4, 2),
    (192, &[128], 4, 2),
];

const PLAIN: Config = Config {
    bm: 0,
    bn: 0,
    bk: 0,
    stages: 0,
    warps: 4,
    teams: 1,
    cm: 1,
    cn: 1,
    group: 8,
    splits: 1,
    strips: 1,
    late: 0,
    skinny: false,
};

pub fn candidates(p: &Problem, card: &Card) -> Vec<Config> {
    let mut found = Vec::new();
    if card.hopper && p.m <= SKINNY_ROWS && !p.a_transposed && !p.block_scales {
        add_skinny(&mut found, p, card);
    }
    for &(bm, widths, warps, teams) in if card.hopper { HOPPER } else { PORTABLE } {
        for &bn in widths {
            add_tile(&mut found, Config { bm, bn, warps, teams, group: PATCH_ROWS / bm, ..PLAIN }, p, card);
        }
    }
    found
}

fn add_tile(found: &mut Vec<Config>, tile: Config, p: &Problem, card: &Card) {
    let Config { bm, bn, warps, teams, .. } = tile;
    let products = if p.two_accumulators { bm * bn.min(SCALE_BLOCK) / (32 * warps) } else { 0 };
    let spare = if warps * teams <= 8 { 208 } else { 136 } - bm * bn / (32 * warps) - products;
    if spare < 0 || (bm < 64 && p.m > 32) {
        return;
    }
    // A block of columns has one scale, and a contiguous axis is loaded in whole lines.
    if (p.two_accumulators && bn % SCALE_BLOCK != 0 && SCALE_BLOCK % bn != 0) || (bn % 64 != 0 && !p.b_transposed) {
        return;
    }
    // Without `wgmma` a step's operands pass through registers too, so it must be short or the tile small.
    if !card.hopper && p.operand_bytes == 1 && bm * bn > 64 * 64 {
        return;
    }
    let step_bytes = if bm < 64 {
        256
    } else if card.hopper {
        128
    } else {
        64
    };
    let bk = if p.block_scales { SCALE_BLOCK } else { step_bytes / p.operand_bytes };
    let (down, across) = (cdiv(p.m, bm), cdiv(p.n, bn));
    let (tiles, most) = (p.batches * down * across, (cdiv(p.k, bk) / 2).clamp(1, 32));
    let mut splits: Vec<i64> = (0..3).map(|waves| (waves * card.multiprocessors / tiles).clamp(1, most)).collect();
    splits.dedup();
    for splits in splits {
        let spare = if tiles * splits > card.multiprocessors && spare > 16 { spare } else { 0 };
        for c in ways_to_store(Config { bk, splits, ..tile }, spare, p, card).into_iter().flatten() {
            found.push(c);
            if card.hopper && bm >= 64 {
                found.extend((down > 1).then_some(Config { cm: 2, group: c.group / 2, ..c }));
                found.extend((across > 1).then_some(Config { cn: 2, ..c }));
            }
        }
    }
}

/// A tile is staged whole, at the cost of stages, or in strips, which spare registers can hold for later.
fn ways_to_store(c: Config, spare_registers: i64, p: &Problem, card: &Card) -> [Option<Config>; 2] {
    let result_bytes = if c.splits > 1 { 4 } else { p.result_bytes };
    let room = card.shared_bytes - CONTROL_BYTES - c.bm * c.bn * p.fetched_bytes;
    let step = (c.bm + c.bn) * c.bk * p.operand_bytes + if p.block_scales { 4 * c.bm + 16 } else { 0 };
    // With a short pipe, several blocks with few rows share a multiprocessor.
    let deepest = if c.bm == 16 && c.splits > 1 { 3 } else { 8 };
    let [whole, tight] =
        [c.bm * c.bn * result_bytes, STAGING_BYTES].map(|staged| ((room - c.teams * staged) / step).min(deepest));
    // Strips are cut along the largest prime factors of the width.
    let (mut strips, blocks) = (1, if p.two_accumulators { cdiv(c.bn, SCALE_BLOCK) } else { 1 });
    for prime in [7, 5, 5, 3, 3, 3, 2, 2, 2] {
        if c.bn / strips % prime == 0 && c.bm * c.bn / strips * result_bytes.min(2) > STAGING_BYTES {
            strips *= prime;
        }
    }
    let smooth = [11, 13, 17, 19, 23, 29, 31].iter().all(|prime| c.bn % prime != 0);
    let in_strips = smooth && c.bn / strips % 8 == 0 && c.bn / strips >= 24;
    let at_once = Config { stages: whole, strips: if in_strips && p.heavy_finish { strips } else { blocks }, ..c };
    let held = || {
        let each = c.bm * c.bn / strips * result_bytes / (128 * c.warps);
        let holds = c.teams == 1 && card.hopper && p.fetched_bytes == 0;
        let late = if holds { strips.min(5).min(spare_registers / each) } else { 0 };
        Config { stages: tight, strips: strips.max(blocks), late, ..c }
    };
    [
        (whole >= 3 || (whole >= 2 && !in_strips)).then_some(at_once),
        (in_strips && tight >= 2 && (tight > whole || whole < 3)).then(held),
    ]
}

fn add_skinny(found: &mut Vec<Config>, p: &Problem, card: &Card) {
    let bm = if p.m > 64 { cdiv(p.m, 8) * 8 } else { next_power_of_two(p.m).max(8) };
    for (bn, step_bytes) in [(64, 256), (64, 512), (128, 128), (128, 256)] {
        let bk = step_bytes / p.operand_bytes;
        for splits in 1..=cdiv(p.k, bk).min(4) {
            let gathered = bm * bn * if splits > 1 { splits * 4 } else { p.result_bytes };
            for share in 1..=3 {
                let stages = ((card.shared_bytes / share - CONTROL_BYTES - gathered) / ((bm + bn) * step_bytes)).min(8);
                found.extend((stages >= 3).then_some(Config {
                    bm,
                    bn,
                    bk,
                    stages,
                    warps: bn / 16,
                    splits,
                    skinny: true,
                    ..PLAIN
                }));
            }
        }
    }
}
