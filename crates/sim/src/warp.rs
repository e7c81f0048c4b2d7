//! One warp: its state, and how its lanes diverge, reconverge and take a turn.
//!
//! Lanes that are at the same instruction form a path. The path with the lowest program counter runs first, so the
//! arms of a branch meet again where they rejoin. A path that waits or polls is parked for the rest of the turn, which
//! lets the others go on: one lane can hold a lock that its neighbours spin on.

use crate::check::Checker;
use crate::cluster::Block;
use crate::count::Meter;
use crate::groups::Groups;
use crate::lanes::{Mask, Registers, each, first};
use crate::memory::Device;
use crate::ops::{ClusterBarrier, PendingWgmma};
use crate::program::{Action, Op};
use crate::{FaultKind, Wait};

/// A turn ends after this many backward branches.
const LOOPS_PER_TURN: u32 = 32;

/// The turns that a wait for asynchronous work gives away first. Two let every other warp react to what this one did
/// before the wait, such as freeing a buffer too early.
const PATIENCE: u32 = 2;

/// The turns by which a flag comes late: enough for those who poll it to finish what they had, and to ask again.
const FLAG_DELAY: u32 = 64;

#[derive(Default)]
pub(crate) struct Warp {
    /// Its block's rank in the cluster.
    pub rank: usize,
    /// Its index in the block.
    pub index: usize,
    pub regs: Registers,
    /// The local memory of all its lanes, one after another.
    pub local: Vec<u8>,
    /// The lanes that have not exited.
    pub live: Mask,
    /// Every path except the one that is running.
    pub paths: Vec<Path>,
    /// What ended its last turn, and at which instruction.
    pub waiting: Option<(u32, Wait)>,
    /// The lanes that wait at some `bar.warp.sync`.
    pub syncing: Mask,
    /// The generation of the cluster's barrier on which it has arrived and not yet waited.
    pub cluster_arrival: Option<u64>,
    /// Registers a thread, as `setmaxnreg` counts them.
    pub register_limit: u32,
    pub wgmmas: Groups<PendingWgmma>,
    pub lingered: u32,
    /// The flags that it writes before this instruction have each come late once.
    pub delayed_until: u32,
    pub flag_delay: u32,
}

#[derive(Clone, Copy, Hash)]
pub(crate) struct Path {
    pub pc: u32,
    pub lanes: Mask,
    pub parked: bool,
}

pub(crate) type Step<T = ()> = Result<T, Stop>;

/// Why an instruction did not finish.
pub(crate) enum Stop {
    Wait(Wait),
    /// It lets other warps go first.
    Yield,
    Fault(Box<Misstep>),
}

/// A fault, before the scheduler has worked out its place in the grid and the source.
pub(crate) struct Misstep {
    pub kind: FaultKind,
    pub message: String,
    /// `None` blames the running instruction and its lowest active lane.
    pub origin: Option<Origin>,
    pub lane: Option<usize>,
    /// For a race, the other access and the index of its cluster.
    pub earlier: Option<(u64, Origin)>,
}

impl Misstep {
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Misstep {
        Misstep { kind, message: message.into(), origin: None, lane: None, earlier: None }
    }
}

/// An instruction as one thread of a cluster executed it. Asynchronous work remembers where it came from.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub rank: usize,
    pub warp: usize,
    pub lane: usize,
    pub pc: u32,
}

impl Stop {
    /// Blames one lane of the running instruction.
    pub fn in_lane(mut self, lane: usize) -> Stop {
        if let Stop::Fault(misstep) = &mut self {
            misstep.lane = Some(lane);
        }
        self
    }

    /// Blames an earlier instruction.
    pub fn at(mut self, origin: Origin) -> Stop {
        if let Stop::Fault(misstep) = &mut self {
            misstep.origin.get_or_insert(origin);
        }
        self
    }
}

#[cold]
pub(crate) fn fault<T>(kind: FaultKind, message: impl Into<String>) -> Step<T> {
    Err(Stop::Fault(Box::new(Misstep::new(kind, message))))
}

/// Everything that an instruction can reach.
pub(crate) struct Context<'a> {
    pub warp: &'a mut Warp,
    /// The cluster's blocks, by rank.
    pub blocks: &'a mut [Block],
    pub cluster_barrier: &'a mut ClusterBarrier,
    pub device: &'a mut Device,
    pub check: Option<Checker<'a>>,
    /// One for each instruction, or none if the launch is not counted.
    pub meters: &'a mut [Meter],
    /// The running path, before the instruction's guard is applied.
    pub path: Path,
    /// Set by an instruction that may be one try of a spin loop: the next backward branch then parks its path.
    pub polled: Option<(u32, Wait)>,
}

impl Context<'_> {
    /// Runs the warp until all its paths are parked or it has used up its turn. Only a fault is an error.
    pub fn take_turn(&mut self, ops: &[Op]) -> Step {
        self.warp.waiting = None;
        self.warp.unpark();
        let mut loops = LOOPS_PER_TURN;
        while loops > 0
            && let Some(path) = self.warp.next_path()
        {
            self.follow(ops, path, &mut loops)?;
        }
        Ok(())
    }

    /// Runs a path until it exits, waits, splits or may meet another. What is left of it goes back among the paths.
    fn follow(&mut self, ops: &[Op], Path { mut pc, mut lanes, .. }: Path, loops: &mut u32) -> Step {
        let meeting = self.warp.paths.iter().map(|path| path.pc).filter(|&other| other > pc).min().unwrap_or(u32::MAX);
        while pc != meeting {
            let op = &ops[pc as usize];
            self.device.steps += 1;
            let active = lanes & op.guard.lanes(&self.warp.regs);
            if let Some(check) = &mut self.check
                && active != 0
                && let Err(stop) = check.step(pc)
            {
                self.path = Path { pc, lanes, parked: false };
                return self.stop(stop, active);
            }
            // An effect may have to wait and try again, so it is counted when it is done.
            if let Some(meter) = self.meters.get_mut(pc as usize)
                && (active == 0 || !matches!(op.action, Action::Effect(_)))
            {
                meter.execute(active);
                let splits = matches!(op.action, Action::Branch(_)) && active != 0 && active != lanes;
                meter.counters.divergent_branches += u64::from(splits);
            }
            match &op.action {
                _ if active == 0 => {}
                Action::Compute(compute) => compute(&mut self.warp.regs, active),
                Action::Effect(effect) => {
                    self.path = Path { pc, lanes, parked: false };
                    let (syncing, stop) = (self.warp.syncing, effect(self, active));
                    if let Err(stop) = stop {
                        return self.stop(stop, active);
                    }
                    self.meter().into_iter().for_each(|meter| meter.execute(active));
                    // A `bar.warp.sync` has moved other paths, so `meeting` is out of date.
                    if syncing != self.warp.syncing {
                        pc += 1;
                        break;
                    }
                }
                &Action::Branch(target) => {
                    let polled = if target <= pc { self.polled.take() } else { None };
                    *loops -= u32::from(target <= pc);
                    if active == lanes && polled.is_none() && *loops > 0 && self.warp.paths.is_empty() {
                        pc = target;
                        continue;
                    }
                    self.warp.waiting = polled.or(self.warp.waiting);
                    self.warp.paths.push(Path { pc: target, lanes: active, parked: polled.is_some() });
                    (pc, lanes) = (pc + 1, lanes & !active);
                    break;
                }
                Action::Exit => {
                    self.warp.live &= !active;
                    (pc, lanes) = (pc + 1, lanes & !active);
                    break;
                }
            }
            pc += 1;
        }
        if lanes != 0 {
            self.warp.paths.push(Path { pc, lanes, parked: false });
        }
        Ok(())
    }

    fn stop(&mut self, stop: Stop, active: Mask) -> Step {
        match stop {
            // Lanes that wait for their neighbours say less about a deadlock than whatever holds those up.
            Stop::Wait(Wait::Lanes) if self.warp.waiting.is_some() => {}
            Stop::Wait(wait) => self.warp.waiting = Some((self.path.pc, wait)),
            Stop::Yield => self.device.progress += 1,
            Stop::Fault(ref misstep) => {
                let origin = self.origin(misstep.lane.unwrap_or(first(active)));
                return Err(stop.at(origin));
            }
        }
        self.warp.paths.push(Path { parked: true, ..self.path });
        Ok(())
    }

    pub fn block(&mut self) -> &mut Block {
        &mut self.blocks[self.warp.rank]
    }

    /// That of the running instruction, if the launch is counted.
    #[inline]
    pub fn meter(&mut self) -> Option<&mut Meter> {
        self.meters.get_mut(self.path.pc as usize)
    }

    pub fn origin(&self, lane: usize) -> Origin {
        Origin { rank: self.warp.rank, warp: self.warp.index, lane, pc: self.path.pc }
    }

    /// Runs `f` for one lane after another, and blames a fault on that lane.
    pub fn for_each_lane(&mut self, lanes: Mask, mut f: impl FnMut(&mut Self, usize) -> Step) -> Step {
        each(lanes).try_for_each(|lane| f(self, lane).map_err(|stop| stop.in_lane(lane)))
    }

    pub fn poll(&mut self, wait: Wait) {
        self.polled = Some((self.path.pc, wait));
    }

    /// Waits until those of `members` that have not exited are all at this instruction.
    pub fn converge(&self, active: Mask, members: Mask) -> Step {
        let members = members & self.warp.live;
        if members & !self.path.lanes != 0 {
            Err(Stop::Wait(Wait::Lanes))
        } else if members & !active != 0 {
            let message = format!("lanes {:#010x} skip an instruction that needs them too", members & !active);
            fault(FaultKind::Barrier, message)
        } else {
            Ok(())
        }
    }

    /// Gives up a few turns before it lets a wait for asynchronous work return.
    pub fn linger(&mut self) -> Step {
        self.warp.lingered = (self.warp.lingered + 1) % (PATIENCE + 1);
        if self.warp.lingered == 0 { Ok(()) } else { Err(Stop::Yield) }
    }

    /// In every other block of a checked launch, holds back a warp's first strong store to shared memory by each
    /// instruction. Its readers then get there both before it and after it.
    pub fn delay_flag(&mut self) -> Step {
        if self.check.is_none() || self.path.pc < self.warp.delayed_until || self.block().id[0].is_multiple_of(2) {
            return Ok(());
        }
        self.warp.flag_delay = (self.warp.flag_delay + 1) % FLAG_DELAY;
        if self.warp.flag_delay != 0 {
            return Err(Stop::Yield);
        }
        self.warp.delayed_until = self.path.pc + 1;
        Ok(())
    }
}

impl Warp {
    fn unpark(&mut self) {
        self.paths.iter_mut().for_each(|path| path.parked = false);
    }

    /// Removes the earliest path that can run, together with any others at the same instruction.
    fn next_path(&mut self) -> Option<Path> {
        let pc = self.paths.iter().filter(|path| !path.parked).map(|path| path.pc).min()?;
        let lanes = self.paths.extract_if(.., |path| path.pc == pc).fold(0, |lanes, path| lanes | path.lanes);
        Some(Path { pc, lanes, parked: false })
    }
}
