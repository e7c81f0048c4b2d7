//! A resident cluster of blocks: how it starts, takes its turns and ends. An ordinary launch has clusters of one.

use std::hash::{Hash, Hasher};

use warploom_ptx::Special;

use crate::check::{Checker, ClusterHistory, LaunchHistory};
use crate::count::Meter;
use crate::decode::Preset;
use crate::geometry::Geometry;
use crate::lanes::{GARBAGE, Mask, Slot, build};
use crate::memory::{Device, RANK_SHIFT, SharedMemory, spoil};
use crate::ops::{self, Barriers, ClusterBarrier, Copies, Mbarriers, Stores, TensorCore, WgmmaTally};
use crate::warp::{Context, Path, Step, Warp};
use crate::{MULTIPROCESSORS, Program};

#[derive(Default)]
pub(crate) struct Cluster {
    pub blocks: Vec<Block>,
    /// Those of all the blocks, in order.
    pub warps: Vec<Warp>,
    barrier: ClusterBarrier,
    /// Only in a checked launch.
    pub history: Option<ClusterHistory>,
}

#[derive(Default)]
pub(crate) struct Block {
    pub id: [u32; 3],
    pub shared: SharedMemory,
    pub live_warps: u32,
    pub barriers: Barriers,
    pub mbarriers: Mbarriers,
    pub tensor_core: TensorCore,
    /// One of its threads has learnt that a `try_cancel` failed.
    pub has_seen_refusal: bool,
    /// One for each warp. It is kept here because another warp's poll can finish the work.
    pub warps: Vec<WarpWork>,
}

#[derive(Default)]
pub(crate) struct WarpWork {
    pub copies: Copies,
    pub stores: Stores,
    pub wgmmas: WgmmaTally,
}

impl Cluster {
    /// Makes this the grid's cluster of that index, reusing its memory.
    pub fn start(&mut self, index: u64, program: &Program, geometry: &Geometry, device: &Device) {
        let (ranks, warps) = (geometry.blocks_per_cluster() as usize, geometry.warps_per_block() as usize);
        self.blocks.resize_with(ranks, Block::default);
        self.warps.resize_with(ranks * warps, Warp::default);
        self.barrier = ClusterBarrier::new(self.warps.len());
        for (rank, block) in self.blocks.iter_mut().enumerate() {
            *block = Block {
                id: geometry.block_id(index, rank),
                shared: std::mem::take(&mut block.shared),
                live_warps: warps as u32,
                warps: (0..warps).map(|_| WarpWork::default()).collect(),
                ..Block::default()
            };
            block.shared.reset(device.dynamic_shared + geometry.dynamic_shared_bytes);
        }
        for (position, warp) in self.warps.iter_mut().enumerate() {
            let (rank, index) = (position / warps, position % warps);
            let live = Mask::MAX >> (32 * (index as u32 + 1)).saturating_sub(geometry.threads());
            *warp = Warp {
                rank,
                index,
                regs: std::mem::take(&mut warp.regs),
                local: std::mem::take(&mut warp.local),
                live,
                paths: vec![Path { pc: 0, lanes: live, parked: false }],
                register_limit: geometry.registers,
                ..Warp::default()
            };
            fill(warp, self.blocks[rank].id, program, geometry, device);
        }
    }

    /// Gives each warp a turn.
    pub fn take_turns(
        &mut self,
        program: &Program,
        device: &mut Device,
        mut history: Option<&mut LaunchHistory>,
        meters: &mut [Meter],
    ) -> Step {
        for (position, warp) in self.warps.iter_mut().enumerate().filter(|(_, warp)| warp.live != 0) {
            let histories = history.as_deref_mut().zip(self.history.as_mut());
            let check = histories.map(|(launch, cluster)| Checker::new(launch, cluster, &program.fragments, position));
            let (blocks, cluster_barrier) = (&mut self.blocks[..], &mut self.barrier);
            let path = Path { pc: 0, lanes: 0, parked: false };
            Context { warp, blocks, cluster_barrier, device, check, meters, path, polled: None }
                .take_turn(&program.ops)?;
            if warp.live == 0 {
                device.progress += 1;
                self.barrier.leave(warp.cluster_arrival);
                let block = &mut self.blocks[warp.rank];
                block.live_warps -= 1;
                if block.live_warps == 0 {
                    ops::retire(&mut self.blocks, warp.rank)?;
                    self.history.iter().try_for_each(|history| history.check_barriers(warp.rank))?;
                }
            }
        }
        Ok(())
    }

    pub fn is_done(&self) -> bool {
        self.blocks.iter().all(|block| block.live_warps == 0)
    }

    /// Hashes all the state that can change without counting as the device's progress.
    pub fn fingerprint(&self, hasher: &mut impl Hasher) {
        self.blocks.iter().for_each(|block| (&block.shared, &block.barriers).hash(hasher));
        self.barrier.hash(hasher);
        for warp in self.warps.iter().filter(|warp| warp.live != 0) {
            (&warp.regs, &warp.paths, &warp.local).hash(hasher);
        }
    }
}

/// Gives a starting warp's registers their constants, and garbage otherwise.
fn fill(warp: &mut Warp, block: [u32; 3], program: &Program, geometry: &Geometry, device: &Device) {
    let (frame, regs) = (&program.frame, &mut warp.regs);
    regs.rows.clear();
    regs.rows.resize(frame.rows as usize, [GARBAGE; 32]);
    regs.rows[Slot::ZERO_ROW as usize] = [0; 32];
    regs.preds.clear();
    regs.preds.extend([0, Mask::MAX]);
    regs.preds.resize(frame.preds as usize, GARBAGE);
    for &(slot, preset) in &frame.presets {
        let value = match preset {
            Preset::Constant(value) => value,
            Preset::Shared(offset) => ((warp.rank as u32) << RANK_SHIFT | offset).into(),
            Preset::Global(offset) => device.globals_address + u64::from(offset),
            Preset::Special(register) => {
                regs.rows[slot.low as usize] = special(register, geometry, block, warp.rank, warp.index);
                continue;
            }
        };
        regs.rows[slot.low as usize] = [value as u32; 32];
        regs.rows[slot.high as usize] = [(value >> 32) as u32; 32];
    }
    warp.local.resize(32 * frame.local_bytes as usize, 0);
    spoil(&mut warp.local);
}

fn special(register: Special, geometry: &Geometry, block: [u32; 3], rank: usize, warp: usize) -> [u32; 32] {
    use Special::*;
    let axis = |x: Special| register as usize - x as usize;
    let uniform = match register {
        TidX if geometry.block[0] == geometry.threads() => return build(|lane| (32 * warp + lane) as u32),
        TidX | TidY | TidZ => return build(|lane| geometry.thread_id(warp, lane)[axis(TidX)]),
        Laneid => return build(|lane| lane as u32),
        LanemaskEq => return build(|lane| 1 << lane),
        LanemaskLt => return build(|lane| !(Mask::MAX << lane)),
        LanemaskLe => return build(|lane| Mask::MAX >> (31 - lane)),
        LanemaskGt => return build(|lane| !(Mask::MAX >> (31 - lane))),
        LanemaskGe => return build(|lane| Mask::MAX << lane),
        NtidX | NtidY | NtidZ => geometry.block[axis(NtidX)],
        CtaidX | CtaidY | CtaidZ => block[axis(CtaidX)],
        NctaidX | NctaidY | NctaidZ => geometry.grid[axis(NctaidX)],
        ClusteridX | ClusteridY | ClusteridZ => block[axis(ClusteridX)] / geometry.cluster[axis(ClusteridX)],
        NclusteridX | NclusteridY | NclusteridZ => geometry.clusters()[axis(NclusteridX)],
        ClusterCtaidX | ClusterCtaidY | ClusterCtaidZ => {
            block[axis(ClusterCtaidX)] % geometry.cluster[axis(ClusterCtaidX)]
        }
        ClusterNctaidX | ClusterNctaidY | ClusterNctaidZ => geometry.cluster[axis(ClusterNctaidX)],
        ClusterCtarank => rank as u32,
        ClusterNctarank => geometry.blocks_per_cluster(),
        Warpid => warp as u32,
        Smid => block[0] % MULTIPROCESSORS,
        Nsmid => MULTIPROCESSORS,
        DynamicSmemSize => geometry.dynamic_shared_bytes,
        // Clocks are read when their instruction runs, and are never presets.
        Clock | Clock64 | Globaltimer | GlobaltimerLo => 0,
    };
    [uniform; 32]
}
