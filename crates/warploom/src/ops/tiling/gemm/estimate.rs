//! How long a configuration takes. The constants are fitted to timings on an H100, and only the order of the estimates
//! matters.

use super::super::{Card, cdiv};
use super::{Config, Problem};

pub fn microseconds(c: &Config, p: &Problem, card: &Card) -> f64 {
    let (down, across) = (cdiv(p.m, c.cm * c.bm) * c.cm, cdiv(p.n, c.cn * c.bn) * c.cn);
    let tiles = p.batches * down * across * c.splits;
    let (waves, load) = (real(cdiv(tiles, card.multiprocessors)), real(tiles) / real(card.multiprocessors));
    let (steps, depth) = (real(cdiv(cdiv(p.k, c.bk), c.splits)), real(c.bk * p.operand_bytes));
    let (bm, bn, splits, spare_stages) = (real(c.bm), real(c.bn), real(c.splits), real(c.stages - 1));
    // Reading the operands from memory, for a whole wave's share of the tiles. Clusters that want the same rows at
    // the same time do not all find them in L2.
    let read = |rows: i64, readers: i64| real(rows) * (1.0 + when(!c.skinny, 0.339) * (1.0 - 1.0 / real(readers)));
    let bytes = (read(p.m, across / c.cn) + read(p.n, down / c.cm)) * real(p.batches) * real(p.k * p.operand_bytes);
    // What the blocks fetch from L2 gets in the way of that.
    let crowding = when(!c.skinny, steps * (bm / real(c.cn) + bn / real(c.cm)) * depth / 1e6);
    let memory = bytes / load / 2.9e6 + crowding;
    // `step` gets the share of the card that is busy.
    let loops = |step: &dyn Fn(f64) -> f64| {
        let wave = |busy| slowest(&[steps * step(busy), memory * busy]);
        (waves - 1.0) * wave(1.0) + wave(load - waves + 1.0)
    };

    if c.skinny {
        let gather = when(c.splits > 1, 0.546 + splits * bm * bn / 3725.0);
        let step = slowest(&[(bm + bn) * depth / 8.5e4, 0.745 / spare_stages]);
        return 1.7 + loops(&|_| step) + waves * (bm * bn / 7110.0 + gather);
    }

    // The tensor cores read the whole right operand from shared memory for every 64 rows of the left one.
    let ((rows, columns), clustered) = (if c.swap { (bn, bm) } else { (bm, bn) }, c.cm * c.cn > 1);
    let products = slowest(&[bm * bn / 6.44e6, (rows / 64.0 * (64.0 + columns) + bm + bn) / 3.02e5])
        * depth
        * factor(p.two_accumulators, if c.warps == 4 { 2.0 } else { 1.15 })
        * factor(p.two_accumulators && clustered != p.block_scales, 1.024)
        * factor(c.bm < 64, 7.0);

    // Rows that start within a sector, or are half a line long, take more requests, and missing ones more time.
    let narrow = (c.bm % 64 != 0 && p.a_transposed) || (c.bn % 64 != 0 && !p.b_transposed);
    let fetched = (bm / real(c.cn) + bn / real(c.cm)) * depth * factor(narrow, 3.04);
    let requests = fetched * factor(if p.a_transposed { p.m } else { p.k } * p.operand_bytes % 32 != 0, 4.62);
    let missing_rows = when(p.a_transposed || p.m < c.bm, real(down * c.bm - p.m).min(bm));
    let missing_columns = when(!p.b_transposed || p.n % 16 != 0 || p.n < c.bn, real(across * c.bn - p.n).min(bn));
    let filled = 2.35 * missing_rows / waves.min(real(down)) + 0.451 * missing_columns / waves.min(real(across));
    let copies = (bm + bn + filled) * depth / 1.17e5;
    let step = |busy: f64| {
        // A busier card runs at a lower clock.
        let slowed = products * (1.0 + 0.124 * busy) + 3.13e-8 * fetched * busy;
        slowest(&[slowed, copies, busy * requests / 2.03e5, 0.543 / spare_stages])
    };

    // Finishing a tile, which a second team or the next tile's steps partly hide.
    let store = bm * bn * real(if c.splits > 1 { 4 } else { p.result_bytes }) / 3.67e4 * factor(c.swap, 1.22);
    let heavy = when(p.heavy_finish && c.splits == 1, bm * bn / 8900.0);
    let exposed = match c.teams {
        1 => store * (1.0 - 0.538 * real(c.late) / real(c.strips)) + heavy,
        _ => 0.162 * (store + heavy),
    };
    let combine = when(c.splits > 1, 1.36 + splits * real(p.batches * p.m * p.n) / 4.125e5);
    let start = 2.12 + when(clustered, 0.6);
    start + loops(&step) + store + heavy + (waves - 1.0) * exposed + combine
}

/// A soft maximum, since work that runs side by side never overlaps perfectly.
fn slowest(times: &[f64]) -> f64 {
    times.iter().map(|time| time.powi(5)).sum::<f64>().powf(0.2)
}

fn when(condition: bool, term: f64) -> f64 {
    if condition { term } else { 0.0 }
}

fn factor(condition: bool, factor: f64) -> f64 {
    if condition { factor } else { 1.0 }
}

fn real(count: i64) -> f64 {
    count as f64
}
