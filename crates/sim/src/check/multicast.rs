//! Holds the blocks of a cluster to one tile, where each fetches a share of it for all.
//!
//! Every block reaches the copy of every share, and its predicate picks the one that issues it. So the `n`-th copy to
//! one place must name the same box in all of them, whether it is issued or not.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::Checker;
use super::report::origin;
use crate::FaultKind;
use crate::warp::{Misstep, Origin, Step, Stop};

#[derive(Default)]
pub(super) struct Multicasts {
    /// By the warp's position in the cluster, and the destination.
    counts: FxHashMap<(usize, u32), u64>,
    /// By the warp's index in its block, the destination and the count.
    firsts: FxHashMap<(u8, u32, u64), First>,
}

/// What the first block to reach a copy asked for.
struct First {
    map: u64,
    corner: Vec<i32>,
    origin: Origin,
    blocks: usize,
}

impl Checker<'_> {
    /// `corner` has the outermost coordinate first.
    pub fn reach_multicast(&mut self, lane: usize, destination: u32, map: u64, corner: Vec<i32>) -> Step {
        if !self.launch.terms.same_multicasts {
            return Ok(());
        }
        let (agent, blocks) = (self.agent(), self.cluster.meetings.len());
        let Multicasts { counts, firsts } = &mut self.cluster.multicasts;
        let count = counts.entry((self.position, destination)).or_default();
        *count += 1;
        let mut entry = match firsts.entry((agent.warp, destination, *count)) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(First {
                map,
                corner: corner.clone(),
                origin: origin(agent, lane, self.pc),
                blocks: 0,
            }),
        };
        let first = entry.get_mut();
        if (first.map, &first.corner) != (map, &corner) {
            let other = if first.map == map { "" } else { " of another tensor" };
            let message = format!(
                "blocks of a cluster multicast different tiles into one slot: a box at {corner:?}, and one at {:?}{other}",
                first.corner
            );
            let (lane, earlier) = (Some(lane), Some((agent.cluster, first.origin)));
            return Err(Stop::Fault(Box::new(Misstep { lane, earlier, ..Misstep::new(FaultKind::Race, message) })));
        }
        first.blocks += 1;
        if first.blocks == blocks {
            entry.remove();
        }
        Ok(())
    }
}
