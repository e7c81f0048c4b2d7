//! The clusters that have not started: the order in which they do, and which of them a `try_cancel` gets.

use std::ops::Range;

use crate::geometry::Geometry;

/// A request may fail while clusters are left, as when the GPU has other work. One in this many does.
const REQUESTS_PER_REFUSAL: u64 = 8;

#[derive(Clone, Default)]
pub(crate) struct Unstarted {
    turns: Range<u64>,
    geometry: Geometry,
    is_out_of_order: bool,
    /// Seeded by the size of the grid, so that a launch is repeatable, and different grids see different choices.
    random: u64,
}

impl Unstarted {
    pub fn new(turns: Range<u64>, geometry: &Geometry, is_out_of_order: bool) -> Unstarted {
        Unstarted { turns, geometry: *geometry, is_out_of_order, random: geometry.cluster_count() }
    }

    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    /// The index of the next cluster to run.
    pub fn start(&mut self) -> Option<u64> {
        self.turns.next().map(|turn| self.index(turn))
    }

    /// Takes the next cluster or the last out of the launch, and returns the id of its first block.
    pub fn cancel(&mut self) -> Option<[u32; 3]> {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let turn = match (self.random >> 40) % REQUESTS_PER_REFUSAL {
            0 => None,
            1 | 2 => self.turns.next_back(),
            _ => self.turns.next(),
        }?;
        Some(self.geometry.block_id(self.index(turn), 0))
    }

    /// Out of order, odd clusters go upwards and then even ones downwards, so each starts far from its neighbours.
    fn index(&self, turn: u64) -> u64 {
        match self.geometry.cluster_count() {
            _ if !self.is_out_of_order => turn,
            clusters if turn < clusters / 2 => 2 * turn + 1,
            clusters => 2 * (clusters - 1 - turn),
        }
    }
}
