//! How long a configuration takes. The constants are fitted to timings of bf16 products on an H200, and only the order
//! of the estimates matters.

use super::super::{Card, cdiv};
use super::{Config, Problem};

pub fn microseconds(c: &Config, p: &Problem, card: &Card) -> f64 {
    if c.skinny {
        return skinny(c, p, card);
    }
    let (down, across) = (cdiv(p.m, c.cm * c.bm) * c.cm, cdiv(p.n, c.cn * c.bn) * c.cn);
    let tiles = p.batches * down * across * c.splits;
    let (waves, steps) = (real(cdiv(tiles, card.multiprocessors)), real(cdiv(cdiv(p.k, c.bk), c.splits)));
    let (bm, bn, depth) = (real(c.bm), real(c.bn), real(c.bk * p.operand_bytes));
    let busy = real(tiles) / waves / real(card.multiprocessors);
    let shares = real(c.stages) * (bm + bn) * depth < 100_000.0;
    let together = if shares { waves.min(2.0) } else { 1.0 };

    // One step along K. A busier card runs at a lower clock, and low tiles use the older tensor core instructions.
    let products = bm * bn * depth / 7.8e6 * (1.0 + 0.0878 * busy) * if c.bm < 64 { 7.17 } else { 1.0 } / together;
    let missing_rows = if p.a_transposed || p.m < c.bm { real(down * c.bm - p.m).min(bm) } else { 0.0 };
    let missing_columns = real(across * c.bn - p.n).min(bn);
    let filled = 1.7 * missing_rows / waves.min(real(down)) + 0.224 * missing_columns / waves.min(real(across));
    let copies = (bm + bn + filled) * depth / 1.27e5;
    let cache = busy * (bm / real(c.cn) + bn / real(c.cm)) * depth / 1.06e5;
    let step = slowest(&[products, copies, cache, 0.686 / real(c.stages) / together]);
    let loops = slowest(&[waves * steps * step, real(p.batches * (p.m + p.n) * p.k * p.operand_bytes) / 5.37e6]);

    // Finishing a tile, which a second team partly hides.
    let store = bm * bn * real(if c.splits > 1 { 4 } else { p.result_bytes }) / 2.58e4;
    let exposed = if c.teams > 1 { 0.215 } else { 1.0 - 0.5 * real(c.late) / real(c.strips) };
    let mut finish = store * (1.0 + (waves - 1.0) * exposed);
    if p.heavy_finish && c.splits == 1 {
        finish += bm * bn / 2e4 * if c.teams == 1 { waves } else { 1.0 };
    }

    let combine = if shares { 0.984 } else { 1.13 } + real(c.splits * p.batches * p.m * p.n * 4) / 2.75e6;
    loops + finish + if c.splits > 1 { combine } else { 0.0 } + if c.cm * c.cn > 1 { 1.16 } else { 0.0 }
}

fn skinny(c: &Config, p: &Problem, card: &Card) -> f64 {
    let blocks = p.batches * cdiv(p.n, c.bn) * c.splits;
    let (rounds, steps) = (cdiv(blocks, card.multiprocessors), cdiv(cdiv(p.k, c.bk), c.splits));
    let copies = real(rounds * steps * (c.bm + c.bn) * c.bk * p.operand_bytes) / 1e5;
    slowest(&[copies, real(p.batches * p.n * p.k * p.operand_bytes) / 5.37e6])
        + 0.3 * real(c.splits)
        + 0.1 * real(rounds)
}

/// A soft maximum, since work that runs side by side never overlaps perfectly.
fn slowest(times: &[f64]) -> f64 {
    times.iter().map(|time| time.powi(4)).sum::<f64>().sqrt().sqrt()
}

fn real(count: i64) -> f64 {
    count as f64
}
