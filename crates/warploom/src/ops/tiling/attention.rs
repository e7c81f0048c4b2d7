//! The tiles and the programs of attention's forward pass.

use super::{Card, ROOMY_BYTES, cdiv, next_power_of_two};

/// The rows of one wgmma, which one copy of the kernel's math role takes.
const ROWS: i64 = 64;
const MAX_SPLITS: i64 = 128;

/// No size is zero.
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub batch: i64,
    pub heads: i64,
    pub k_heads: i64,
    pub q_length: i64,
    pub k_length: i64,
    pub dim: i64,
    pub causal: bool,
    /// How many keys a query sees before its own, if that is limited, and after it.
    pub before: Option<i64>,
    pub after: i64,
    /// How many lie end to end, if the length axis is packed.
    pub sequences: Option<i64>,
    /// Whether the inputs are fp8, and whether the probabilities may then be too.
    pub fp8: bool,
    pub fast_fp8: bool,
}

/// The `forward` kernel's parameters of the same names, the keys of a block, and the programs of one split.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub folded: bool,
    pub rough: bool,
    pub heads: i64,
    pub height: i64,
    /// The rows of each copy.
    pub rows: i64,
    pub copies: i64,
    /// Unless this is zero, `plain_forward` runs instead, with so many warps.
    pub plain_warps: u32,
    pub keys: i64,
    pub stages: i64,
    pub tiles: i64,
    pub paired: bool,
    pub splits: i64,
    pub programs: i64,
}

pub fn plan(p: &Problem, card: &Card) -> Plan {
    let (packed, masked) = (p.sequences.is_some(), p.causal || p.before.is_some());
    // A few queries would leave most of a tile empty, so the heads that share keys share a tile and read them once.
    let folded = !packed && p.q_length <= ROWS / 2;
    let (heads, height) = if folded { (p.k_heads, p.heads / p.k_heads * p.q_length) } else { (p.heads, p.q_length) };
    let rough = p.fp8 && p.fast_fp8 && card.hopper && !packed && !folded;
    let plain = !(card.hopper || card.blackwell);
    let (rows, plain_warps, plain_keys) = if plain { plain_tile(height, p, card) } else { (ROWS, 0, 0) };
    let (copies, keys, stages) = match padded(p.dim) {
        _ if plain => (1, plain_keys, 2),
        dim if !card.hopper => (1, 4096 / dim, 2),
        dim if folded => (1, if dim == 256 { 64 } else { 128 }, 2),
        64 if rough => (3, 128, 3),
        dim if rough => (2, if dim == 128 && !masked { 192 } else { 128 }, 2),
        // With one copy several blocks share a multiprocessor, and hide each other's starts and ends.
        64 => (if masked || packed || p.q_length <= 2048 { 1 } else { 3 }, 128, 2),
        // Packed rows are stored through pointers, and pass through shared memory whole on their way.
        128 => (2, if masked || packed { 128 } else { 176 }, 2),
        _ => (2, if packed { 48 } else { 64 }, 2),
    };
    let tile = copies * rows;
    let tiles = p.sequences.map_or(cdiv(height, tile), |sequences| height / tile + sequences);
    let paired = p.causal && p.before.is_none() && !folded && !plain && p.batch * heads * tiles > card.multiprocessors;
    let programs = p.batch * heads * cdiv(tiles, 1 + i64::from(paired));
    let seen = p.before.map_or(p.k_length, |before| p.k_length.min(before + p.after + tile));
    // Without TMA, one block that decodes keeps too few loads under way.
    let places = card.multiprocessors * if plain && folded && card.shared_bytes >= ROOMY_BYTES { 2 } else { 1 };
    let splits = if packed { 1 } else { choose_splits(programs, cdiv(seen, keys), places) };
    Plan { folded, rough, heads, height, rows, copies, plain_warps, keys, stages, tiles, paired, splits, programs }
}

/// The rows, warps and keys of `plain_forward`.
fn plain_tile(height: i64, p: &Problem, card: &Card) -> (i64, u32, i64) {
    match (height, padded(p.dim)) {
        (..=16, dim) => (16, 4, 8192 / dim),
        // Every warp widens all of a block's fp8 for itself, in registers.
        (..=ROWS, dim) => (ROWS, 4, if p.fp8 { 4096 } else { 8192 } / dim),
        (_, 64) => (128, 4, 64),
        (_, 128) if card.shared_bytes >= ROOMY_BYTES => (128, 8, 128),
        (_, 128) => (64, 4, 64),
        _ => (128, 8, 32),
    }
}

/// The head size that the kernels are tiled for.
pub fn padded(dim: i64) -> i64 {
    next_power_of_two(dim).max(64)
}

/// Into how many shares to cut the keys so that the last wave ends soonest, counting time in blocks of keys.
fn choose_splits(programs: i64, blocks: i64, places: i64) -> i64 {
    let cost = |&splits: &i64| {
        let (start_up, merging) = (2, if splits > 1 { 4 } else { 0 });
        cdiv(programs * splits, places) * (cdiv(blocks, splits) + start_up) + merging
    };
    (1..=blocks.min(MAX_SPLITS).min(4 * places / programs)).min_by_key(cost).unwrap_or(1)
}
