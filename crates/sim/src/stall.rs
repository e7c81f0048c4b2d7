//! Tells a deadlock from a long wait.
//!
//! A waiting warp keeps running its polling loop, so "every warp is blocked" cannot be read off a flag. But the
//! scheduler is deterministic: if the resident blocks come back to a state that they were in before, with no global
//! write and no asynchronous work in between, they will go round that cycle for ever. Comparing states is costly, so it
//! is done for a few rounds only, each time the stretch without progress has doubled.

use std::hash::Hasher;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustc_hash::FxHasher;

use crate::cluster::Cluster;
use crate::geometry::Geometry;
use crate::lanes::first;
use crate::machine::site;
use crate::memory::Device;
use crate::warp::{Origin, Warp};
use crate::{BlockedWarp, Fault, FaultKind, Program, Wait, ops};

/// Long enough for the scheduler to have admitted every block that fits.
const QUIET_ROUNDS: u64 = 256;
/// The longest cycle that is noticed.
const COMPARED_ROUNDS: u64 = 48;

/// A kernel that polls memory may be waiting for a launch on another thread. It is given up on only when no launch of
/// the process has made progress for this long.
const GRACE: Duration = Duration::from_millis(500);
static PROCESS_PROGRESS: AtomicU64 = AtomicU64::new(0);

pub(crate) fn announce_progress() {
    PROCESS_PROGRESS.fetch_add(1, Ordering::Relaxed);
}

#[derive(Default)]
pub(crate) struct Watch {
    progress: u64,
    announced: u64,
    quiet_rounds: u64,
    fingerprint: u64,
    /// The process's progress when this launch was found stuck, and the time.
    stuck_since: Option<(u64, Instant)>,
}

impl Watch {
    /// To be called every few milliseconds.
    pub fn tick(&mut self, device: &Device) {
        if std::mem::replace(&mut self.announced, device.progress) != device.progress {
            announce_progress();
        }
    }

    /// To be called after every round.
    pub fn is_deadlocked(&mut self, resident: &mut [Cluster], device: &mut Device) -> bool {
        if std::mem::replace(&mut self.progress, device.progress) != device.progress {
            (self.quiet_rounds, self.stuck_since) = (0, None);
            return false;
        }
        self.quiet_rounds += 1;
        let since_doubling = self.quiet_rounds - (1 << self.quiet_rounds.ilog2());
        if self.quiet_rounds < QUIET_ROUNDS || since_doubling > COMPARED_ROUNDS {
            return false;
        }
        let mut hasher = FxHasher::default();
        resident.iter().for_each(|cluster| cluster.fingerprint(&mut hasher));
        if since_doubling == 0 {
            self.fingerprint = hasher.finish();
            return false;
        }
        if self.fingerprint != hasher.finish() {
            return false;
        }

        // Work that nobody waits for still finishes in the end, and may be what a warp is polling for.
        let blocks = resident.iter_mut().flat_map(|cluster| &mut cluster.blocks);
        if blocks.map(ops::drain).filter(|&drained| drained).count() > 0 {
            device.progress += 1;
            return false;
        }
        let polls_memory = live_warps(resident).any(|(_, warp)| wait_of(warp).1 == Wait::Memory);
        !polls_memory || self.is_abandoned()
    }

    fn is_abandoned(&mut self) -> bool {
        let progress = PROCESS_PROGRESS.load(Ordering::Relaxed);
        let since = self.stuck_since.filter(|&(seen, _)| seen == progress).map_or_else(Instant::now, |(_, time)| time);
        (self.stuck_since, self.quiet_rounds) = (Some((progress, since)), 0);
        std::thread::sleep(Duration::from_millis(1));
        since.elapsed() > GRACE
    }
}

fn live_warps(resident: &[Cluster]) -> impl Iterator<Item = (&Cluster, &Warp)> {
    resident.iter().flat_map(|cluster| cluster.warps.iter().filter(|warp| warp.live != 0).map(move |w| (cluster, w)))
}

/// A warp that neither waited nor polled is in a loop of ordinary instructions.
fn wait_of(warp: &Warp) -> (u32, Wait) {
    warp.waiting.unwrap_or((warp.paths.first().map_or(0, |path| path.pc), Wait::Memory))
}

pub(crate) fn report(resident: &[Cluster], more_blocks: bool, program: &Program, geometry: &Geometry) -> Fault {
    // Blame goes to the wait that is most likely a cause, not a consequence.
    let culprit = live_warps(resident).min_by_key(|(_, warp)| match wait_of(warp).1 {
        Wait::Lanes | Wait::Registers { .. } | Wait::TensorMemory { .. } => 0,
        Wait::Mbarrier { .. } | Wait::Memory => 1,
        Wait::NamedBarrier { .. } | Wait::Warpgroup | Wait::Peer => 2,
        Wait::ClusterBarrier => 3,
    });
    let Some((cluster, culprit)) = culprit else { return Fault::new(FaultKind::Deadlock, "no warp can run") };
    let (pc, wait) = wait_of(culprit);
    let block = cluster.blocks[culprit.rank].id;
    let (kind, message) = match wait {
        Wait::Lanes => {
            let message = format!("only some lanes of warp {} reach an instruction that needs them all", culprit.index);
            (FaultKind::Barrier, message)
        }
        Wait::Memory if more_blocks => {
            let message = format!(
                "block {block:?} waits for a block that may not be resident: the rest of the grid cannot start"
            );
            (FaultKind::Deadlock, message)
        }
        _ => (FaultKind::Deadlock, format!("no warp of block {block:?} can make progress")),
    };
    let warps = cluster.warps.iter().filter(|warp| warp.rank == culprit.rank && warp.live != 0);
    let blocked = warps.map(|warp| {
        let (pc, wait) = wait_of(warp);
        BlockedWarp { warp: warp.index as u32, location: program.location(pc), wait }
    });
    let origin = Origin { rank: culprit.rank, warp: culprit.index, lane: first(culprit.live), pc };
    let site = Some(site(origin, cluster, program, geometry));
    Fault { site, blocked: blocked.collect(), ..Fault::new(kind, message) }
}
