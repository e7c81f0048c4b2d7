//! The scheduler: admits clusters, and gives every resident warp a turn in each round.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::check::{Footprint, LaunchHistory, Originals, Terms};
use crate::cluster::Cluster;
use crate::count::Meter;
use crate::geometry::Geometry;
use crate::memory::Device;
use crate::stall::{self, Watch};
use crate::unstarted::Unstarted;
use crate::warp::{Misstep, Origin, Stop};
use crate::{Fault, FaultKind, Launch, MULTIPROCESSORS, Program, Site, limits, workers};

/// One block a multiprocessor is resident at first, which suits the host's caches. After this many rounds in which
/// none has finished they may be waiting for others, so as many are admitted as the hardware could hold.
const ROUNDS_BEFORE_CROWDING: u64 = 128;

/// How long a read of unwritten memory goes unreported, in case a write that races with it turns up.
const ROUNDS_TO_FIND_A_WRITER: u64 = 64;

const ROUNDS_BETWEEN_LIMITS: u64 = 8;

const NANOSECONDS_PER_ROUND: u64 = 1000;

/// The first tick comes early, because it is also when a launch proves long enough to be worth more threads.
const FIRST_TICK: Duration = Duration::from_millis(1);
pub(crate) const TICK: Duration = Duration::from_millis(5);

/// Returns a meter for each instruction if `count` is set, and otherwise none.
pub(crate) fn run(program: &Program, launch: &Launch<'_>, count: bool) -> Result<Vec<Meter>, Fault> {
    let geometry = Geometry::new(program, launch).map_err(|message| Fault::new(FaultKind::InvalidLaunch, message))?;
    let (device, is_cancelled) = (Device::new(&program.frame, launch), || launch.cancel.is_some_and(|cancel| cancel()));
    let terms = launch.check.then(|| Terms::new(launch, device.dynamic_shared));
    let machine = |originals: Option<Arc<Originals>>| {
        let history = terms.clone().map(|terms| LaunchHistory::new(terms, originals));
        Machine::new(program, &geometry, device.clone(), count, history)
    };
    if program.has_independent_blocks && !launch.check {
        return workers::run(&|| machine(None), &is_cancelled).0;
    }
    if program.has_independent_blocks && geometry.cluster_count() > 1 {
        // SAFETY: whoever launches vouches for the regions, and `device` keeps the module's variables.
        let originals = Arc::new(unsafe { Originals::new(device.writable()) });
        // Which race is met first depends on how the threads are timed, so the report comes from a run on one.
        match workers::run(&|| machine(Some(originals.clone())), &is_cancelled) {
            (Err(fault), _) if matches!(fault.kind, FaultKind::Cancelled | FaultKind::Limit) => return Err(fault),
            (Ok(meters), footprints) if !Footprint::conflict(&footprints) => return Ok(meters),
            (_, footprints) => originals.restore(&footprints),
        }
    }
    let mut machine = machine(None);
    machine.run(0..geometry.cluster_count(), is_cancelled)?;
    Ok(machine.meters)
}

/// What one host thread needs to run clusters.
pub(crate) struct Machine<'a> {
    program: &'a Program,
    pub geometry: &'a Geometry,
    device: Device,
    /// Empty unless the launch is counted.
    pub meters: Vec<Meter>,
    pub history: Option<LaunchHistory>,
    spare: Vec<Cluster>,
    next_tick: Instant,
}

impl<'a> Machine<'a> {
    fn new(
        program: &'a Program,
        geometry: &'a Geometry,
        device: Device,
        count: bool,
        history: Option<LaunchHistory>,
    ) -> Machine<'a> {
        let (meters, next_tick) =
            (if count { program.meters.clone() } else { Vec::new() }, Instant::now() + FIRST_TICK);
        Machine { program, geometry, device, meters, history, spare: Vec::new(), next_tick }
    }

    /// Runs these clusters to their end. `is_cancelled` is asked every few milliseconds.
    pub fn run(&mut self, turns: Range<u64>, mut is_cancelled: impl FnMut() -> bool) -> Result<(), Fault> {
        let (program, geometry, mut resident) = (self.program, self.geometry, Vec::<Cluster>::new());
        let (mut watch, mut rounds_since_finish, mut rounds_since_unwritten) = (Watch::default(), 0, 0);
        // A checked kernel may count on no order among blocks.
        self.device.unstarted = Unstarted::new(turns, geometry, self.history.is_some());
        loop {
            // Nor may it count on more than one block a multiprocessor.
            let is_crowded = rounds_since_finish >= ROUNDS_BEFORE_CROWDING && self.history.is_none();
            let per_multiprocessor = if is_crowded { geometry.occupancy } else { 1 };
            let capacity = (MULTIPROCESSORS * per_multiprocessor / geometry.blocks_per_cluster()).max(1) as usize;
            while resident.len() < capacity
                && let Some(index) = self.device.unstarted.start()
            {
                resident.push(self.admit(index));
            }
            if resident.is_empty() {
                stall::announce_progress();
                return Ok(());
            }

            for cluster in &mut resident {
                if let Some(misstep) = self.take_turns(cluster, &mut rounds_since_unwritten) {
                    return Err(place(*misstep, cluster, program, geometry));
                }
            }
            self.device.nanoseconds += NANOSECONDS_PER_ROUND;
            let before = resident.len();
            self.spare.extend(resident.extract_if(.., |cluster| cluster.is_done()));
            rounds_since_finish = if resident.len() < before { 0 } else { rounds_since_finish + 1 };
            if rounds_since_finish == 0 {
                self.device.steps = 0;
            } else if rounds_since_finish.is_multiple_of(ROUNDS_BETWEEN_LIMITS) {
                limits::check(&resident, self.device.steps, geometry.max_steps, program, geometry)?;
            }

            if watch.is_deadlocked(&mut resident, &mut self.device) {
                return Err(stall::report(&resident, !self.device.unstarted.is_empty(), program, geometry));
            }
            if Instant::now() >= self.next_tick {
                watch.tick(&self.device);
                if is_cancelled() {
                    return Err(Fault::cancelled());
                }
                self.next_tick = Instant::now() + TICK;
            }
        }
    }

    fn admit(&mut self, index: u64) -> Cluster {
        let mut cluster = self.spare.pop().unwrap_or_default();
        cluster.start(index, self.program, self.geometry, &self.device);
        if let Some(history) = &mut self.history {
            let (ranks, warps) = (cluster.blocks.len(), self.geometry.warps_per_block() as usize);
            history.start_cluster(cluster.history.get_or_insert_default(), index, ranks, warps);
        }
        cluster
    }

    fn take_turns(&mut self, cluster: &mut Cluster, rounds_since_unwritten: &mut u64) -> Option<Box<Misstep>> {
        let misstep = match cluster.take_turns(self.program, &mut self.device, self.history.as_mut(), &mut self.meters)
        {
            Err(Stop::Fault(misstep)) if misstep.kind == FaultKind::Race => return Some(misstep),
            Err(Stop::Fault(misstep)) => Some(misstep),
            _ => None,
        };
        let is_over = misstep.is_some() || cluster.is_done();
        let unwritten = cluster.history.as_mut().and_then(|history| {
            *rounds_since_unwritten += u64::from(history.unwritten.is_some());
            history.unwritten.take_if(|_| is_over || *rounds_since_unwritten > ROUNDS_TO_FIND_A_WRITER)
        });
        // Any fault but a race may well come from the garbage that was read.
        unwritten.or(misstep)
    }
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
