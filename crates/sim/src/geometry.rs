//! The shape of a launch: its limits, and the ids of its blocks and threads.

use crate::limits::{self, MAX_STATE_BYTES};
use crate::memory::SHARED_START;
use crate::{Launch, MAX_SHARED_BYTES, Program};

/// The shape of a launch that the hardware would accept.
#[derive(Clone, Copy, Default)]
pub(crate) struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: [u32; 3],
    pub dynamic_shared_bytes: u32,
    /// What each thread starts with, as far as `setmaxnreg` is concerned.
    pub registers: u32,
    /// The blocks that fit on one multiprocessor.
    pub occupancy: u32,
    pub max_steps: u64,
}

impl Geometry {
    pub fn new(program: &Program, launch: &Launch<'_>) -> Result<Geometry, String> {
        let (entry, &Launch { grid, block, dynamic_shared_bytes, .. }) = (&program.entry, launch);
        let within = |dims: [u32; 3], limits: [u32; 3]| (0..3).all(|axis| (1..=limits[axis]).contains(&dims[axis]));
        let volume = |dims: [u32; 3]| dims.into_iter().fold(1, u32::saturating_mul);
        if !within(grid, [i32::MAX as u32, 65535, 65535]) {
            return Err(format!("a grid of {grid:?} blocks is empty or too large"));
        }
        let threads = volume(block);
        if !within(block, [1024, 1024, 64]) || threads > entry.maxntid.map_or(1024, volume).min(1024) {
            return Err(format!("a block of {block:?} threads is empty or too large"));
        }
        if let Some(required) = entry.reqntid.filter(|&required| required != block) {
            return Err(format!("the kernel requires blocks of {required:?} threads, not {block:?}"));
        }
        let cluster = match entry.reqnctapercluster {
            Some(required) if launch.cluster == [1; 3] || launch.cluster == required => required,
            Some(required) => return Err(format!("the kernel requires clusters of {required:?} blocks")),
            None => launch.cluster,
        };
        if !(1..=16).contains(&volume(cluster)) || (0..3).any(|axis| grid[axis] % cluster[axis] != 0) {
            return Err(format!("a cluster of {cluster:?} blocks is too large or does not divide the grid {grid:?}"));
        }
        let shared = (program.frame.dynamic_shared - SHARED_START).saturating_add(dynamic_shared_bytes);
        if shared > MAX_SHARED_BYTES {
            return Err(format!("a block needs {shared} bytes of shared memory, and can have {MAX_SHARED_BYTES}"));
        }
        let expected: Vec<_> = entry.params.iter().map(|param| param.kind.bytes() as usize).collect();
        let given: Vec<_> = launch.params.iter().map(|bytes| bytes.len()).collect();
        if expected != given {
            return Err(format!("the kernel takes parameters of {expected:?} bytes, not {given:?}"));
        }

        const REGISTER_FILE: u32 = 65536;
        let padded = threads.next_multiple_of(32);
        let fair_share = (REGISTER_FILE / padded / entry.minnctapersm.unwrap_or(1).max(1)).min(255) / 8 * 8;
        // Only ptxas knows how many registers a kernel uses, so they limit occupancy only if the kernel states a count.
        let by_registers = entry.maxnreg.map_or(u32::MAX, |count| REGISTER_FILE / padded / count.max(1));
        let by_shared = (MAX_SHARED_BYTES + SHARED_START) / (shared + SHARED_START);
        let state = limits::block_bytes(&program.frame, padded / 32, shared);
        if state * u64::from(volume(cluster)) > MAX_STATE_BYTES {
            return Err(limits::too_large(state * u64::from(volume(cluster))));
        }
        let by_state = (MAX_STATE_BYTES / state) as u32;
        let occupancy = (2048 / padded).min(by_shared).min(by_registers).min(by_state).clamp(1, 32);
        let registers = entry.maxnreg.map_or(fair_share, |count| count.min(REGISTER_FILE / padded / 8 * 8));
        Ok(Geometry { grid, block, cluster, dynamic_shared_bytes, registers, occupancy, max_steps: launch.max_steps })
    }

    pub fn threads(&self) -> u32 {
        self.block.into_iter().product()
    }

    pub fn warps_per_block(&self) -> u32 {
        self.threads().div_ceil(32)
    }

    pub fn blocks_per_cluster(&self) -> u32 {
        self.cluster.into_iter().product()
    }

    /// The grid, counted in clusters.
    pub fn clusters(&self) -> [u32; 3] {
        std::array::from_fn(|axis| self.grid[axis] / self.cluster[axis])
    }

    pub fn cluster_count(&self) -> u64 {
        self.clusters().into_iter().map(u64::from).product()
    }

    pub fn block_id(&self, cluster: u64, rank: usize) -> [u32; 3] {
        let (outer, inner) = (unflatten(cluster, self.clusters()), unflatten(rank as u64, self.cluster));
        std::array::from_fn(|axis| outer[axis] * self.cluster[axis] + inner[axis])
    }

    pub fn thread_id(&self, warp: usize, lane: usize) -> [u32; 3] {
        unflatten((32 * warp + lane) as u64, self.block)
    }
}

fn unflatten(index: u64, dims: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = dims.map(u64::from);
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}
