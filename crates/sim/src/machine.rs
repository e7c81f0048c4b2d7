//! The scheduler: admits clusters, and gives every resident warp a turn in each round.

use std::time::{Duration, Instant};

use crate::check::LaunchHistory;
use crate::cluster::Cluster;
use crate::memory::{Device, SHARED_START};
use crate::stall::{self, Watch};
use crate::warp::{Misstep, Origin, Stop};
use crate::{Fault, FaultKind, Launch, MAX_SHARED_BYTES, MULTIPROCESSORS, Program, Site};

/// One block a multiprocessor is resident at first, which suits the host's caches. After this many rounds in which
/// none has finished they may be waiting for others, so as many are admitted as the hardware could hold.
const ROUNDS_BEFORE_CROWDING: u64 = 128;

/// How long a read of unwritten memory goes unreported, in case a write that races with it turns up.
const ROUNDS_TO_FIND_A_WRITER: u64 = 64;

const NANOSECONDS_PER_ROUND: u64 = 1000;
const CANCEL_INTERVAL: Duration = Duration::from_millis(5);

pub(crate) fn run(program: &Program, launch: &Launch<'_>) -> Result<(), Fault> {
    let geometry = Geometry::new(program, launch).map_err(|message| Fault::new(FaultKind::InvalidLaunch, message))?;
    let mut device = Device::new(&program.frame, launch);
    let mut history = launch.check.then(|| LaunchHistory::new(launch, device.dynamic_shared));
    let clusters = geometry.clusters().into_iter().map(u64::from).product();
    let (mut waiting, mut rounds_since_unwritten) = (0..clusters, 0);
    let (mut resident, mut spare) = (Vec::<Cluster>::new(), Vec::<Cluster>::new());
    let (mut watch, mut rounds_since_finish, mut last_check) = (Watch::default(), 0, Instant::now());
    loop {
        // A checked kernel may count on no more than one block a multiprocessor, and on no order among blocks.
        let is_crowded = rounds_since_finish >= ROUNDS_BEFORE_CROWDING && !launch.check;
        let per_multiprocessor = if is_crowded { geometry.occupancy } else { 1 };
        let capacity = (MULTIPROCESSORS * per_multiprocessor / geometry.blocks_per_cluster()).max(1) as usize;
        for index in waiting.by_ref().take(capacity.saturating_sub(resident.len())) {
            let index = if launch.check { out_of_order(index, clusters) } else { index };
            let mut cluster = spare.pop().unwrap_or_default();
            cluster.start(index, program, &geometry, &device);
            if let Some(history) = &mut history {
                let (ranks, warps) = (cluster.blocks.len(), geometry.warps_per_block() as usize);
                history.start_cluster(cluster.history.get_or_insert_default(), index, ranks, warps);
            }
            resident.push(cluster);
        }
        if resident.is_empty() {
            stall::announce_progress();
            return Ok(());
        }

        for cluster in &mut resident {
            let misstep = match cluster.take_turns(program, &mut device, history.as_mut()) {
                Err(Stop::Fault(misstep)) => Some(misstep),
                _ => None,
            };
            let is_over = misstep.is_some() || cluster.is_done();
            let unwritten = cluster.history.as_mut().and_then(|history| {
                rounds_since_unwritten += u64::from(history.unwritten.is_some());
                history.unwritten.take_if(|_| is_over || rounds_since_unwritten > ROUNDS_TO_FIND_A_WRITER)
            });
            // Any other fault may well come from the garbage that was read.
            let is_race = misstep.as_ref().is_some_and(|misstep| misstep.kind == FaultKind::Race);
            if let Some(misstep) = if is_race { misstep } else { unwritten.or(misstep) } {
                return Err(place(*misstep, cluster, program, &geometry));
            }
        }
        device.nanoseconds += NANOSECONDS_PER_ROUND;
        let before = resident.len();
        spare.extend(resident.extract_if(.., |cluster| cluster.is_done()));
        rounds_since_finish = if resident.len() < before { 0 } else { rounds_since_finish + 1 };

        if watch.is_deadlocked(&mut resident, &mut device) {
            return Err(stall::report(&resident, !waiting.is_empty(), program, &geometry));
        }
        if last_check.elapsed() >= CANCEL_INTERVAL {
            watch.tick(&device);
            if launch.cancel.is_some_and(|cancel| cancel()) {
                return Err(Fault::new(FaultKind::Cancelled, "the launch was cancelled"));
            }
            last_check = Instant::now();
        }
    }
}

/// Odd clusters upwards and then even ones downwards, so that a cluster starts far from both its neighbours.
fn out_of_order(turn: u64, clusters: u64) -> u64 {
    if turn < clusters / 2 { 2 * turn + 1 } else { 2 * (clusters - 1 - turn) }
}

fn place(misstep: Misstep, cluster: &Cluster, program: &Program, geometry: &Geometry) -> Fault {
    let site = misstep.origin.map(|origin| site(origin, cluster, program, geometry));
    let earlier = misstep.earlier.map(|(cluster, Origin { rank, warp, lane, pc })| {
        let (block, thread) = (geometry.block_id(cluster, rank), geometry.thread_id(warp, lane));
        Box::new(Site { block, thread, location: program.location(pc) })
    });
    Fault { site, earlier, ..Fault::new(misstep.kind, misstep.message) }
}

pub(crate) fn site(origin: Origin, cluster: &Cluster, program: &Program, geometry: &Geometry) -> Box<Site> {
    let thread = geometry.thread_id(origin.warp, origin.lane);
    Box::new(Site { block: cluster.blocks[origin.rank].id, thread, location: program.location(origin.pc) })
}

/// The shape of a launch that the hardware would accept.
pub(crate) struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: [u32; 3],
    pub dynamic_shared_bytes: u32,
    /// What each thread starts with, as far as `setmaxnreg` is concerned.
    pub registers: u32,
    /// The blocks that fit on one multiprocessor.
    occupancy: u32,
}

impl Geometry {
    fn new(program: &Program, launch: &Launch<'_>) -> Result<Geometry, String> {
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
        let occupancy = (2048 / padded).min(by_shared).min(by_registers).clamp(1, 32);
        let registers = entry.maxnreg.map_or(fair_share, |count| count.min(REGISTER_FILE / padded / 8 * 8));
        Ok(Geometry { grid, block, cluster, dynamic_shared_bytes, registers, occupancy })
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
