//! Finds races and reads of unwritten memory, by the PTX ISA's causality order.
//!
//! Every access is made by an [`Agent`] at one of its own times: a warp, or one stream of a warp's asynchronous work.
//! Each lane knows of some accesses (`knowledge`), and synchronization passes that on: barriers and mbarriers as vector
//! clocks (`clock`, `barriers`), releases and acquires through a graph that is searched on demand (`graph`, `flags`).
//! Asynchronous work becomes known only by waiting for it (`streams`). Memory remembers its latest accesses (`shadow`),
//! and an access that conflicts with one that it does not know of is a race (`visit`). Tensor memory has rules of its
//! own (`tensor_memory`).
//!
//! So a verdict depends on what orders two accesses, and not on which of them the scheduler happened to run first.

mod barriers;
mod clock;
mod flags;
mod footprint;
mod graph;
mod knowledge;
mod multicast;
mod records;
mod registers;
mod report;
mod shadow;
mod streams;
mod tensor_memory;
mod visit;

use std::sync::Arc;

pub(crate) use barriers::{Commitment, Completion, Phases};
pub(crate) use flags::Strength;
pub(crate) use footprint::{Footprint, Originals};
pub(crate) use registers::Fragments;
pub(crate) use streams::Stream;
pub(crate) use tensor_memory::TensorUse;
use warploom_ptx::Scope;

use self::barriers::Meeting;
use self::clock::View;
use self::graph::Graph;
use self::knowledge::Knowledge;
use self::multicast::Multicasts;
use self::registers::RegisterHistory;
use self::shadow::Shadow;
use self::streams::Queue;
use self::tensor_memory::{Cell, ThreadSyncFences};
use crate::Launch;
use crate::warp::{Misstep, Step};

/// What the checker takes from a launch.
#[derive(Clone)]
pub(crate) struct Terms {
    /// The launch's memory, to name it in reports.
    regions: Vec<(std::ops::Range<u64>, String)>,
    dynamic_shared: u32,
    same_multicasts: bool,
}

/// What the checker keeps for a whole launch, or for the part of it that one host thread runs.
pub(crate) struct LaunchHistory {
    agents: Vec<Agent>,
    global: Shadow,
    graph: Graph,
    terms: Terms,
}

/// What the checker keeps for a resident cluster.
#[derive(Default)]
pub(crate) struct ClusterHistory {
    /// The cluster's index in the grid.
    index: u64,
    agents: u32,
    warps_per_block: usize,
    warps: Vec<WarpHistory>,
    shared: Shadow,
    /// Those of each block in turn. Empty until the kernel allocates tensor memory.
    tensor_cells: Vec<Cell>,
    /// The named barriers of each block.
    meetings: Vec<[Meeting; 16]>,
    /// What has arrived on the cluster's barrier, in even and in odd generations.
    generations: [View; 2],
    multicasts: Multicasts,
    /// The first read of unwritten memory. If a write races with it later, that makes the better report.
    pub unwritten: Option<Box<Misstep>>,
}

struct WarpHistory {
    /// Its index in [`LaunchHistory::agents`].
    agent: u32,
    knowledge: Knowledge,
    queues: [Option<Queue>; Stream::Loads as usize],
    thread_sync: ThreadSyncFences,
    registers: RegisterHistory,
}

/// Something that accesses memory, and whose lanes each finish their accesses in order.
#[derive(Clone, Copy)]
struct Agent {
    cluster: u64,
    /// Its place in the clocks of its cluster.
    index: u32,
    /// The warp that it is, or that it works for.
    rank: u8,
    warp: u8,
    /// `None` for the warp's own threads.
    stream: Option<Stream>,
}

impl Agent {
    #[inline]
    fn uses_async_proxy(self) -> bool {
        !matches!(self.stream, None | Some(Stream::Copies | Stream::Sends))
    }

    /// The narrowest scope that holds both.
    #[inline]
    fn distance(self, other: Agent) -> Distance {
        match (self.cluster == other.cluster, self.rank == other.rank) {
            (true, true) => Distance::Block,
            (true, false) => Distance::Cluster,
            (false, _) => Distance::Grid,
        }
    }
}

/// How far apart two threads are, or how far a scope reaches.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    Block,
    Cluster,
    Grid,
}

impl From<Scope> for Distance {
    fn from(scope: Scope) -> Distance {
        match scope {
            Scope::Cta => Distance::Block,
            Scope::Cluster => Distance::Cluster,
            Scope::Gpu | Scope::Sys => Distance::Grid,
        }
    }
}

impl Terms {
    pub fn new(launch: &Launch<'_>, dynamic_shared: u32) -> Terms {
        let regions = launch.regions.iter().map(|r| (r.address..r.address.saturating_add(r.len), r.name.to_owned()));
        Terms { regions: regions.collect(), dynamic_shared, same_multicasts: launch.same_multicasts }
    }
}

impl LaunchHistory {
    pub fn new(terms: Terms, originals: Option<Arc<Originals>>) -> LaunchHistory {
        let (agents, mut global, graph): (_, Shadow, _) = Default::default();
        global.originals = originals;
        LaunchHistory { agents, global, graph, terms }
    }

    pub fn footprint(&self) -> Footprint {
        self.global.footprint()
    }

    /// Makes `cluster` the history of the grid's cluster of that index, reusing its memory.
    pub fn start_cluster(&mut self, cluster: &mut ClusterHistory, index: u64, ranks: usize, warps_per_block: usize) {
        let (meetings, shared) =
            ((0..ranks).map(|_| Default::default()).collect(), std::mem::take(&mut cluster.shared));
        *cluster = ClusterHistory { index, warps_per_block, meetings, shared, ..ClusterHistory::default() };
        cluster.shared.reset();
        for position in 0..ranks * warps_per_block {
            let (agent, index) = self.enlist(cluster, position, None);
            let (queues, thread_sync, registers) = Default::default();
            cluster.warps.push(WarpHistory { agent, knowledge: Knowledge::new(index), queues, thread_sync, registers });
        }
    }

    /// Makes an agent for the warp at this position in the cluster. Returns its index in the launch and in the cluster.
    fn enlist(&mut self, cluster: &mut ClusterHistory, position: usize, stream: Option<Stream>) -> (u32, u32) {
        let (rank, warp) = ((position / cluster.warps_per_block) as u8, (position % cluster.warps_per_block) as u8);
        self.agents.push(Agent { cluster: cluster.index, index: cluster.agents, rank, warp, stream });
        cluster.agents += 1;
        (self.agents.len() as u32 - 1, cluster.agents - 1)
    }
}

/// The checker, as the running warp sees it.
pub(crate) struct Checker<'a> {
    launch: &'a mut LaunchHistory,
    cluster: &'a mut ClusterHistory,
    fragments: &'a Fragments,
    /// The warp's position in the cluster.
    position: usize,
    pc: u32,
}

impl<'a> Checker<'a> {
    pub fn new(
        launch: &'a mut LaunchHistory,
        cluster: &'a mut ClusterHistory,
        fragments: &'a Fragments,
        position: usize,
    ) -> Checker<'a> {
        Checker { launch, cluster, fragments, position, pc: 0 }
    }

    /// To be called before each instruction that has an active lane.
    #[inline]
    pub fn step(&mut self, pc: u32) -> Step {
        self.pc = pc;
        self.fragments.used_by(pc).map_or(Ok(()), |usage| self.use_registers(usage))
    }

    fn warp(&mut self) -> &mut WarpHistory {
        &mut self.cluster.warps[self.position]
    }

    fn agent(&self) -> Agent {
        self.launch.agents[self.cluster.warps[self.position].agent as usize]
    }

    fn knowledge(&mut self) -> (&mut Knowledge, &mut Graph) {
        (&mut self.cluster.warps[self.position].knowledge, &mut self.launch.graph)
    }
}
