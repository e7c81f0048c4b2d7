//! The tiles of the kernels that summarize a row.

use super::{cdiv, next_power_of_two};

const MAX_CLUSTER: i64 = 8;

/// A program holds `rows` by `block` elements, and `parts` of them share a row.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub rows: i64,
    pub block: i64,
    pub parts: i64,
    pub warps: u32,
    pub clustered: bool,
}

/// In elements of a row: what a thread should hold, and what a block should and can. Then its most warps.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub thread: i64,
    pub block: i64,
    pub largest_block: i64,
    pub warps: i64,
}

pub const USUAL: Budget = Budget { thread: 32, block: 8192, largest_block: 16384, warps: 16 };

pub fn choose(width: i64, budget: &Budget, has_clusters: bool) -> Tiling {
    if width <= 512 {
        let block = next_power_of_two(width);
        return Tiling { rows: (64 * budget.thread / block).min(128), block, parts: 1, warps: 4, clustered: false };
    }
    let clustered = has_clusters && budget.block < width && width <= MAX_CLUSTER * budget.largest_block;
    let parts = match cdiv(width, budget.block) {
        parts if clustered => parts.min(MAX_CLUSTER),
        _ if width <= budget.largest_block => 1,
        parts => parts,
    };
    let share = cdiv(width, parts);
    let warps = next_power_of_two(cdiv(share, 32 * budget.thread)).min(budget.warps);
    // Each thread holds whole vectors of eight. Their number need not be a power of two, so little is padding.
    let sweep = warps * 32 * 8;
    Tiling { rows: 1, block: cdiv(share, sweep) * sweep, parts, warps: warps as u32, clustered }
}
