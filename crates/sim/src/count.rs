//! Counts what a launch costs, instruction by instruction, in the units of Nsight Compute.
//!
//! A request is one instruction of one warp with at least one active lane. Global memory serves it in sectors of 32
//! bytes. Shared memory serves it in wavefronts, in each of which every one of 32 banks gives one word of 4 bytes.

use std::ops::AddAssign;

use warploom_ptx::{Arith, BinaryOp, Convert, Instr, Matrix, Memory, Space, Tcgen05, TernaryOp, Ty};

use crate::lanes::{Mask, each};
use crate::memory::{Intent, generic, is_global, is_in};

const SECTOR_BYTES: u64 = 32;

/// What some instructions of a launch cost. Bulk copies and `wgmma` make no requests: they bypass that pipeline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    pub shared_requests: u64,
    pub shared_wavefronts: u64,
    /// The wavefronts beyond those that accesses of that width need anyway.
    pub bank_conflicts: u64,
    pub global_requests: u64,
    pub global_sectors: u64,
    /// The bytes that threads and bulk copies asked for, whether or not a cache would have had them.
    pub bytes_read: u64,
    pub bytes_written: u64,
    /// The branches that some of a warp's running lanes took, and others did not.
    pub divergent_branches: u64,
    /// Floating-point additions and multiplications, on tensor cores too. A fused multiply-add is two.
    pub flops: u64,
    mix: [u64; Family::NAMES.len()],
}

impl Counters {
    /// Zeros, but for the instructions of each family. It is for counters that were stored.
    #[doc(hidden)]
    pub fn with_mix(count: impl FnMut(&str) -> u64) -> Counters {
        Counters { mix: Family::NAMES.map(count), ..Counters::default() }
    }

    /// The PTX instructions that warps executed, including those whose predicate held in no lane.
    pub fn instructions(&self) -> u64 {
        self.mix.iter().sum()
    }

    /// The same, by family: `integer`, `float`, `convert`, `move`, `tensor`, `memory`, `warp`, `sync` and `control`.
    pub fn instruction_mix(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Family::NAMES.into_iter().zip(self.mix)
    }
}

impl AddAssign<&Counters> for Counters {
    fn add_assign(&mut self, other: &Counters) {
        self.shared_requests += other.shared_requests;
        self.shared_wavefronts += other.shared_wavefronts;
        self.bank_conflicts += other.bank_conflicts;
        self.global_requests += other.global_requests;
        self.global_sectors += other.global_sectors;
        self.bytes_read += other.bytes_read;
        self.bytes_written += other.bytes_written;
        self.divergent_branches += other.divergent_branches;
        self.flops += other.flops;
        self.mix.iter_mut().zip(other.mix).for_each(|(mine, theirs)| *mine += theirs);
    }
}

#[derive(Clone, Copy)]
enum Family {
    Integer,
    Float,
    Convert,
    Move,
    Tensor,
    Memory,
    Warp,
    Sync,
    Control,
}

impl Family {
    const NAMES: [&str; 9] = ["integer", "float", "convert", "move", "tensor", "memory", "warp", "sync", "control"];
}

/// How an instruction's lanes share the banks.
#[derive(Clone, Copy, PartialEq)]
enum Banking {
    /// Neighbours that read the same address are served together.
    Load,
    Plain,
    /// Lanes take turns even at one address.
    Atomic,
}

/// The counters of one instruction, and what is known of it before it runs.
#[derive(Clone, Copy)]
pub(crate) struct Meter {
    family: Family,
    banking: Banking,
    flops_per_lane: u64,
    pub counters: Counters,
}

impl Meter {
    pub fn new(instr: &Instr) -> Meter {
        let banking = match instr {
            Instr::Memory(Memory::Load { .. }) => Banking::Load,
            Instr::Memory(Memory::Atomic { .. }) => Banking::Atomic,
            _ => Banking::Plain,
        };
        Meter { family: family(instr), banking, flops_per_lane: flops_per_lane(instr), counters: Counters::default() }
    }

    pub fn execute(&mut self, active: Mask) {
        self.counters.mix[self.family as usize] += 1;
        self.counters.flops += self.flops_per_lane * u64::from(active.count_ones());
    }

    /// Bytes of global memory that move without a request.
    pub fn transfer(&mut self, bytes: u64, intent: Intent) {
        let Counters { bytes_read, bytes_written, .. } = &mut self.counters;
        *(if intent == Intent::Read { bytes_read } else { bytes_written }) += bytes;
    }

    /// An aligned access of `size` bytes a lane, a power of two up to 32.
    pub fn access(&mut self, space: Space, addresses: &[u64; 32], size: u64, intent: Intent, lanes: Mask) {
        let addresses = addresses.map(|address| generic(space, address));
        let those =
            |test: fn(u64) -> bool| each(lanes).fold(0, |mask, lane| mask | Mask::from(test(addresses[lane])) << lane);
        let (global, shared) = (those(is_global), those(|address| is_in(Space::Shared, address)));
        if global != 0 && space != Space::Const {
            self.counters.global_requests += 1;
            self.counters.global_sectors += distinct(&addresses, SECTOR_BYTES, global).count() as u64;
            let bytes = size * u64::from(global.count_ones());
            self.transfer(bytes, intent);
            if self.banking == Banking::Atomic {
                self.transfer(bytes, Intent::Read);
            }
        }
        if shared != 0 {
            let (wavefronts, ideal) = wavefronts(&addresses, size.max(4), self.banking, shared);
            self.counters.shared_requests += 1;
            self.counters.shared_wavefronts += wavefronts;
            self.counters.bank_conflicts += wavefronts - ideal;
        }
    }
}

/// The pieces of this size that the lanes touch, each once.
fn distinct(addresses: &[u64; 32], size: u64, lanes: Mask) -> impl Iterator<Item = u64> {
    let (mut pieces, count) = ([0; 32], lanes.count_ones() as usize);
    pieces.iter_mut().zip(each(lanes)).for_each(|(piece, lane)| *piece = addresses[lane] >> size.ilog2());
    pieces[..count].sort_unstable();
    (0..count).filter(move |&at| at == 0 || pieces[at] != pieces[at - 1]).map(move |at| pieces[at])
}

/// The wavefronts of a request, and those that it would take with no conflicts.
///
/// A wavefront carries 128 bytes, so wide accesses go by half or quarter of a warp, and conflict only within those.
fn wavefronts(addresses: &[u64; 32], size: u64, banking: Banking, lanes: Mask) -> (u64, u64) {
    let agree = |flip: usize| each(lanes).all(|l| lanes >> (l ^ flip) & 1 == 0 || addresses[l ^ flip] == addresses[l]);
    let slots = 128 / size;
    let width = if banking == Banking::Load && slots < 32 && (agree(1) || agree(2)) { 2 * slots } else { slots };
    let (mut total, mut ideal) = (0, 0);
    for first in (0..32).step_by(width as usize) {
        let (team, mut depths) = (lanes & (Mask::MAX >> (32 - width)) << first, [0; 32]);
        let mut queue = |piece: u64| depths[(piece % slots) as usize] += 1;
        match banking {
            Banking::Atomic => each(team).for_each(|lane| queue(addresses[lane] / size)),
            _ => distinct(addresses, size, team).for_each(queue),
        }
        total += depths.into_iter().max().unwrap_or(0);
        ideal += u64::from(team != 0);
    }
    (total, ideal)
}

fn family(instr: &Instr) -> Family {
    match instr {
        Instr::Arith(Arith::Selp { .. }) => Family::Move,
        Instr::Arith(
            Arith::Unary { ty, .. } | Arith::Binary { ty, .. } | Arith::Ternary { ty, .. } | Arith::Setp { ty, .. },
        ) if ty.is_float() => Family::Float,
        Instr::Arith(_) => Family::Integer,
        Instr::Convert(Convert::Cvt { .. }) => Family::Convert,
        Instr::Convert(_) => Family::Move,
        Instr::Matrix(Matrix::Mma(_) | Matrix::Wgmma(_)) | Instr::Tcgen05(Tcgen05::Mma(_)) => Family::Tensor,
        Instr::Tcgen05(Tcgen05::Ld { .. } | Tcgen05::St { .. } | Tcgen05::Cp { .. }) => Family::Memory,
        Instr::Tcgen05(_) => Family::Sync,
        Instr::Memory(Memory::CpAsyncCommit | Memory::CpAsyncWait { .. } | Memory::CpAsyncWaitAll)
        | Instr::Memory(Memory::CpAsyncArrive { .. })
        | Instr::Tma(warploom_ptx::Tma::Commit | warploom_ptx::Tma::Wait { .. })
        | Instr::Matrix(Matrix::WgmmaFence | Matrix::WgmmaCommit | Matrix::WgmmaWait { .. })
        | Instr::Barrier(_)
        | Instr::Mbarrier(_) => Family::Sync,
        Instr::Memory(_) | Instr::Tma(_) | Instr::Matrix(_) => Family::Memory,
        Instr::Warp(_) => Family::Warp,
        Instr::Control(_) | Instr::LaunchControl(_) => Family::Control,
    }
}

fn flops_per_lane(instr: &Instr) -> u64 {
    let elements = |ty: Ty| if ty.is_float() { 1 + u64::from(ty.half().is_some()) } else { 0 };
    // A warp multiplies and adds for 16 rows, so each of its 32 lanes does one operation for each column and step.
    let product = |acc: Ty, n: u32, k: u32| if acc.is_float() { u64::from(n * k) } else { 0 };
    match instr {
        &Instr::Arith(Arith::Binary { op: BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul, ty, .. }) => elements(ty),
        &Instr::Arith(Arith::Ternary { op: TernaryOp::Fma, ty, .. }) => 2 * elements(ty),
        Instr::Matrix(Matrix::Mma(mma)) => product(mma.acc_ty, 8, mma.k),
        Instr::Matrix(Matrix::Wgmma(wgmma)) => product(wgmma.acc_ty, wgmma.n, wgmma.k()),
        _ => 0,
    }
}
