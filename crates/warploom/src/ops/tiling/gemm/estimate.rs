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
    // Reading the operands from memory once, for a whole wave's share of the tiles.
    let memory = real(p.batches * (p.m + p.n)) * real(p.k * p.operand_bytes) / load / 2.9e6;
    // `step` gets the share of the card that is busy.
    let loops = |step: &dyn Fn(f64) -> f64| {
        let wave = |busy| slowest(&[steps * step(busy), memory * busy]);
        (waves - 1.0) * wave(1.0) + wave(load - waves + 1.0)
    };

    if c.skinny {
        let gather = when(c.splits > 1, 0.454 + splits * bm * bn / 4050.0);
        let step = slowest(&[(bm + bn) * depth / 1.02e5, 1.23 / spare_stages]);
        return 1.6 + loops(&|_| step) + waves * (bm * bn / 1.07e4 + gather);
    }

    // The tensor cores read the whole right operand from shared memory for every 64 rows of the left one.
    let (rows, columns) = if c.swap { (bn, bm) } else { (bm, bn) };
    let products = slowest(&[bm * bn / 6.58e6, (rows / 64.0 * (64.0 + columns) + bm + bn) / 2.88e5])
        * depth
        * factor(p.two_accumulators, if c.warps == 4 { 2.0 } else { 1.28 })
        * factor(c.bm < 64, 7.0);

    // Rows that start within a sector, or are half a line long, take more requests, and missing ones more time.
    let requests = factor(if p.a_transposed { p.m } else { p.k } * p.operand_bytes % 32 != 0, 5.23)
        * factor((c.bm % 64 != 0 && p.a_transposed) || (c.bn % 64 != 0 && !p.b_transposed), 1.2);
    let fetched = (bm / real(c.cn) + bn / real(c.cm)) * depth * requests;
    let missing_rows = when(p.a_transposed || p.m < c.bm, real(down * c.bm - p.m).min(bm));
    let missing_columns = when(!p.b_transposed || p.n % 16 != 0 || p.n < c.bn, real(across * c.bn - p.n).min(bn));
    let filled = 1.47 * missing_rows / waves.min(real(down)) + 0.61 * missing_columns / waves.min(real(across));
    let copies = (bm + bn + filled) * depth / 1.18e5;
    let step = |busy: f64| {
        // A busier card runs at a lower clock.
        let slowed = products * (1.0 + 0.129 * busy) + 4.69e-8 * fetched * busy;
        slowest(&[slowed, copies, busy * fetched / 2.18e5, 0.35 / spare_stages])
    };

    // Finishing a tile, which a second team or the next tile's steps partly hide.
    let store = bm * bn * real(if c.splits > 1 { 4 } else { p.result_bytes }) / 7.22e4 * factor(c.swap, 1.5);
    let heavy = when(p.heavy_finish && c.splits == 1, bm * bn / 8560.0);
    let exposed = match c.teams {
        1 => store * (1.0 - 0.257 * real(c.late) / real(c.strips)) + heavy,
        _ => 0.187 * (store + heavy),
    };
    let combine = when(c.splits > 1, 0.902 + splits * real(p.batches * p.m * p.n) / 3.35e5);
    let start = 2.45 + when(c.cm * c.cn > 1, 0.796);
    start + loops(&step) + store + heavy + (waves - 1.0) * exposed + combine
}

/// A soft maximum, since work that runs side by side never overlaps perfectly.
fn slowest(times: &[f64]) -> f64 {
    times.iter().map(|time| time.powi(6)).sum::<f64>().powf(1.0 / 6.0)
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
