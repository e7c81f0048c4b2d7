//! Bounds, far above real use, that keep a mistaken kernel from taking for ever or all the host's memory.

use crate::cluster::Cluster;
use crate::decode::Frame;
use crate::geometry::Geometry;
use crate::lanes::first;
use crate::machine::site;
use crate::warp::Origin;
use crate::{Fault, FaultKind, Program};

/// The usual value of [`Launch::max_steps`](crate::Launch::max_steps).
pub const MAX_STEPS: u64 = 1 << 30;

/// What the simulator keeps for one cluster: registers, local and shared memory, and copies that have not finished.
pub const MAX_STATE_BYTES: u64 = 1 << 30;

/// Roughly what one lane's `cp.async` takes until it finishes, and what a TMA copy or a `wgmma` does.
const SMALL_WORK_BYTES: u64 = 64;
const LARGE_WORK_BYTES: u64 = 4096;

pub(crate) fn block_bytes(frame: &Frame, warps: u32, shared_bytes: u32) -> u64 {
    let warp = 128 * u64::from(frame.rows) + 4 * u64::from(frame.preds) + 32 * u64::from(frame.local_bytes);
    u64::from(warps) * warp + u64::from(shared_bytes)
}

pub(crate) fn too_large(bytes: u64) -> String {
    format!(
        "a cluster of blocks needs {} MiB of simulated memory, and the limit is {} MiB",
        bytes.div_ceil(1 << 20),
        MAX_STATE_BYTES >> 20
    )
}

/// To be called every few rounds. `steps` have been taken since a cluster last finished.
pub(crate) fn check(
    resident: &[Cluster],
    steps: u64,
    max_steps: u64,
    program: &Program,
    geometry: &Geometry,
) -> Result<(), Fault> {
    let (cluster, message) = match resident.iter().find(|cluster| pending_bytes(cluster) > MAX_STATE_BYTES) {
        Some(cluster) => {
            (cluster, format!("{}: it starts asynchronous work and never waits", too_large(pending_bytes(cluster))))
        }
        None if steps > max_steps && !resident.is_empty() => {
            let limit = format!("no block finished within the limit of {max_steps} simulated steps");
            (&resident[0], format!("{limit}. If this loop does end, raise WARPLOOM_MAX_STEPS"))
        }
        None => return Ok(()),
    };
    // The warp that is not waiting is the one in the loop.
    let warp = cluster.warps.iter().filter(|warp| warp.live != 0).min_by_key(|warp| warp.waiting.is_some());
    let origin = warp.map(|warp| {
        let pc = warp.paths.first().map_or(0, |path| path.pc);
        Origin { rank: warp.rank, warp: warp.index, lane: first(warp.live), pc }
    });
    let site = origin.map(|origin| site(origin, cluster, program, geometry));
    Err(Fault { site, ..Fault::new(FaultKind::Limit, message) })
}

fn pending_bytes(cluster: &Cluster) -> u64 {
    let work = || cluster.blocks.iter().flat_map(|block| &block.warps);
    let small: usize = work().map(|work| work.copies.pending()).sum();
    let large = work().map(|work| work.stores.pending()).sum::<usize>()
        + cluster.blocks.iter().map(|block| block.mbarriers.pending()).sum::<usize>()
        + cluster.warps.iter().map(|warp| warp.wgmmas.pending()).sum::<usize>();
    small as u64 * SMALL_WORK_BYTES + large as u64 * LARGE_WORK_BYTES
}
