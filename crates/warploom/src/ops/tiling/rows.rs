//! The tiles of the kernels that summarize a row.

use super::{Card, cdiv, next_power_of_two};

/// A program holds `rows` by `block` elements, and `parts` of them share a row. Each `band` rows start on a vector.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub rows: i64,
    pub block: i64,
    pub parts: i64,
    pub warps: u32,
    pub clustered: bool,
    pub band: i64,
}

/// In elements of a row: what a thread should hold, and what a block should and can. Then a cluster's most blocks,
/// and what a thread should hold in one.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub thread: i64,
    pub block: i64,
    pub largest_block: i64,
    pub cluster: i64,
    pub clustered_thread: i64,
}

/// For a kernel that holds one tile, of elements with so many bytes.
pub fn forward_budget(bytes: i64) -> Budget {
    // Every warp of a cluster repeats the exchange, which takes as many instructions as 32 elements do.
    let clustered_thread = if bytes == 2 { 64 } else { 32 };
    Budget { thread: 32, block: 8192, largest_block: 16384, cluster: 16, clustered_thread }
}

pub fn choose(width: i64, budget: &Budget, card: &Card) -> Tiling {
    if width <= 512 {
        let block = next_power_of_two(width);
        let rows = (64 * budget.thread / block).min(128);
        return Tiling { rows, block, parts: 1, warps: 4, clustered: false, band: 1 };
    }
    // Columns are counted from the start of a band, in 32 bits.
    let band = if width % 8 != 0 && width < 1 << 27 { 8 } else { 1 };
    let (cluster, wanted) = (largest_cluster(card).min(budget.cluster), cdiv(width, budget.block));
    let held = width <= cluster * budget.largest_block;
    let parts = if held { next_power_of_two(wanted).min(cluster) } else { wanted };
    let share = if held { cdiv(width / band * band, parts) } else { budget.block };
    // Each thread holds whole vectors of eight. Neither they nor the warps need be a power of two, so little is padding.
    let clustered = held && parts > 1;
    let warps = cdiv(share, 32 * if clustered { budget.clustered_thread } else { budget.thread });
    let block = cdiv(share, 256 * warps) * 256 * warps;
    Tiling { rows: 1, block, parts, warps: warps as u32, clustered, band }
}

fn largest_cluster(card: &Card) -> i64 {
    match card.multiprocessors {
        _ if !(card.hopper || card.blackwell) => 1,
        // A cluster lies within one of at most 8 groups of multiprocessors.
        count if count > 8 * 15 => 16,
        _ => 8,
    }
}
