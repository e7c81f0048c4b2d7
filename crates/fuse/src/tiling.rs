//! Chooses a kernel's tile from the shape of its body. Nothing is timed, and any tile is right for any size.

use crate::body::{Body, Reach};
use crate::domain::Kind;
use crate::graph::Graph;
use crate::index::{Axis, Index};
use crate::size::Size;

/// The longest row that stays in registers from one reduction to the next.
const RESIDENT: i64 = 8192;
/// The elements that a program takes at a time, unless one resident row is longer.
const TILE: i64 = 4096;

pub struct Tiling {
    pub rows: i64,
    pub columns: i64,
    pub warps: i64,
    /// Whether a program takes its columns a tile at a time, in one pass for each round of reductions.
    pub looped: bool,
}

impl Tiling {
    pub fn of(graph: &Graph, body: &Body) -> Self {
        let (height, width) = (typical(&body.domain.rows), typical(&body.domain.columns));
        let full = body.stores.iter().filter(|store| store.reach == Reach::Element).map(|store| &store.at);
        let wide = |at: &&Index| at.depends_on(Axis::Row) && at.depends_on(Axis::Column);
        let accesses: Vec<&Index> = body.loads().map(|(.., at)| at).chain(full).filter(wide).collect();
        let [down, along] =
            [Axis::Row, Axis::Column].map(|axis| accesses.iter().filter(|at| at.is_contiguous_along(axis)).count());
        let tile = |rows: i64, columns: i64, per_thread: i64, looped: bool| {
            let rows = rows.clamp(1, power_above(height));
            Self { rows, columns, warps: power_above(rows * columns / (32 * per_thread)).min(16), looped }
        };
        let fixed = body.domain.columns.constant().is_some();

        if body.domain.kind == Kind::Pointwise {
            let elements = if height * width >= graph.multiprocessors << 14 { 2048 } else { 1024 };
            // A transposing kernel needs whole sectors in both directions.
            let columns = if down > 0 { power_above(width).min(64) } else { snug(width, elements) };
            let rows = if down > 0 { TILE } else { elements } / columns;
            return tile(rows, columns, if elements > 1024 { 16 } else { 8 }, false);
        }
        let parts = if let Kind::Split(parts) = body.domain.kind { parts } else { 1 };
        if down > along && body.across.is_none() {
            let mut rows = snug(height, 256);
            while rows > 16 && height / rows * parts < graph.multiprocessors {
                rows /= 2;
            }
            let columns = power_above(width / parts).min(TILE / rows);
            return tile(rows, columns, 16, parts > 1 || !fixed || columns < width);
        }
        if parts == 1 && fixed && width <= RESIDENT {
            let columns = power_above(width);
            let rows = (TILE / columns).min(power_above(height / graph.multiprocessors).max(256 / columns));
            // Sums down the columns take registers of their own.
            return tile(rows, columns, if body.across.is_some() || columns > 1024 { 16 } else { 32 }, false);
        }
        let columns = power_above(width).min(TILE);
        tile(1024 / columns, columns, 16, true)
    }
}

/// A size that may change is not taken to be small because it is so now.
fn typical(size: &Size) -> i64 {
    size.constant().unwrap_or(size.hint().max(64))
}

fn power_above(number: i64) -> i64 {
    (number.max(1) as u64).next_power_of_two() as i64
}

/// The largest power of two up to `most` whose tiles cover `extent` with little to spare.
fn snug(extent: i64, most: i64) -> i64 {
    let mut block = power_above(extent).min(most);
    while block > 64 && (extent + block - 1) / block * block > extent + extent / 8 {
        block /= 2;
    }
    block
}
