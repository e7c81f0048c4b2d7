//! Chooses the library's tiles, for its operators in Rust and in Python alike.
//!
//! These are pure functions of a problem's sizes and of the card. Nothing is timed, so the same call always runs the
//! same kernel.

pub mod attention;
pub mod blackwell;
pub mod gemm;
pub mod rows;

use crate::{Device, Error, device};

/// With this much shared memory, a card without TMA takes the largest tiles.
const ROOMY_BYTES: i64 = 160 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Card {
    pub hopper: bool,
    pub multiprocessors: i64,
    pub shared_bytes: i64,
    /// Whether the target is `sm_100a`, which a card does not get by default.
    pub blackwell: bool,
}

impl Card {
    pub fn of(device: Device) -> Result<Self, Error> {
        let (target, facts) = (device::target(device)?, device::facts(device)?);
        Ok(Self {
            hopper: target.name() == "sm_90a",
            multiprocessors: facts.multiprocessors.into(),
            shared_bytes: facts.shared_bytes.min(target.shared_bytes()).into(),
            blackwell: target.name() == "sm_100a",
        })
    }
}

pub fn cdiv(count: i64, size: i64) -> i64 {
    (count + size - 1) / size
}

pub fn next_power_of_two(count: i64) -> i64 {
    (count as u64).next_power_of_two() as i64
}
