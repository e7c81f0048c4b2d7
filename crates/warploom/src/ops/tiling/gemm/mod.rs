//! Chooses the GEMM's configuration from an estimate of each candidate's time, so that no launch is spent on tuning.

mod candidates;
mod estimate;

use std::cell::RefCell;

use rustc_hash::FxHashMap;

pub use self::candidates::candidates;
pub use self::estimate::microseconds;
use super::Card;

/// The side of a block of scales, as in the kernels.
pub const SCALE_BLOCK: i64 = 128;
/// The height of the patch of C that is computed at one time.
pub(super) const PATCH_ROWS: i64 = 2048;
/// How many choices a thread remembers.
const REMEMBERED: usize = 4096;

/// No size is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    pub batches: i64,
    pub m: i64,
    pub n: i64,
    pub k: i64,
    pub operand_bytes: i64,
    pub result_bytes: i64,
    /// Whether A's contiguous axis is M.
    pub a_transposed: bool,
    /// Whether B's contiguous axis is K.
    pub b_transposed: bool,
    pub two_accumulators: bool,
    pub block_scales: bool,
    pub heavy_finish: bool,
    /// For each element of the result, of the epilogue's arguments that load ahead.
    pub fetched_bytes: i64,
}

/// The `gemm` kernel's parameters of the same names.
#[derive(Clone, Copy, Debug, Default)]
pub struct Config {
    pub bm: i64,
    pub bn: i64,
    pub bk: i64,
    pub stages: i64,
    pub warps: i64,
    pub teams: i64,
    pub cm: i64,
    pub cn: i64,
    pub group: i64,
    pub splits: i64,
    pub strips: i64,
    pub late: i64,
    /// Whether it is for the `skinny` kernel instead.
    pub skinny: bool,
    pub swap: bool,
}

pub fn choose(p: &Problem, card: &Card) -> Config {
    thread_local!(static CHOSEN: RefCell<FxHashMap<(Problem, Card), Config>> = RefCell::default());
    let best = || {
        let timed = candidates(p, card).into_iter().map(|c| (microseconds(&c, p, card), c));
        timed.min_by(|a, b| a.0.total_cmp(&b.0)).expect("the smallest tile fits every card").1
    };
    CHOSEN.with_borrow_mut(|chosen| {
        if chosen.len() == REMEMBERED {
            chosen.clear();
        }
        *chosen.entry((*p, *card)).or_insert_with(best)
    })
}
