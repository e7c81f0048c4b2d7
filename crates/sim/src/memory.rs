//! Address spaces, and the checks between an address and the host's memory.
//!
//! A global address is a host address. A shared address is an offset with the block's rank in its top byte, as on the
//! hardware, so an address of a block's own is also valid in `shared::cluster`. Generic addresses reach the other
//! spaces through windows where no host has memory.

use std::sync::Arc;

use warploom_ptx::{Keyword, Space};

use crate::decode::{Frame, Pointer};
use crate::lanes::{GARBAGE, Mask, build, each, first};
use crate::unstarted::Unstarted;
use crate::warp::{Context, Step, fault};
use crate::{FaultKind, Launch};

/// The hardware keeps the first kilobyte of a block's shared memory for itself.
pub(crate) const SHARED_START: u32 = 1024;
pub(crate) const RANK_SHIFT: u32 = 24;

/// The generic address of a space's address 0.
#[inline]
pub(crate) const fn window(space: Space) -> u64 {
    match space {
        Space::Shared | Space::SharedCluster => 0xF001 << 48,
        Space::Param => 0xF002 << 48,
        Space::Local => 0xF003 << 48,
        Space::Generic | Space::Global | Space::Const => 0,
    }
}

/// Whether a generic address lies in the window of shared, parameter or local memory.
#[inline]
pub(crate) fn is_in(space: Space, address: u64) -> bool {
    address >> 32 == window(space) >> 32
}

/// The windows lie above all the host's memory.
#[inline]
pub(crate) fn is_global(address: u64) -> bool {
    address < window(Space::Shared)
}

/// The generic address of an address in some space.
#[inline]
pub(crate) fn generic(space: Space, address: u64) -> u64 {
    if window(space) == 0 { address } else { window(space) + u64::from(address as u32) }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Intent {
    Read,
    Write,
}

/// What all the blocks of a launch share. Each host thread has a copy.
#[derive(Clone)]
pub(crate) struct Device {
    regions: Vec<OwnedRegion>,
    params: Vec<u8>,
    /// Backs the region at `globals_address`.
    _globals: Arc<Vec<u8>>,
    pub globals_address: u64,
    /// The offset of dynamic shared memory.
    pub dynamic_shared: u32,
    /// Counts the events that could unblock a warp, other than writes to registers and to shared memory.
    pub progress: u64,
    /// The instructions that warps have run since a cluster last finished.
    pub steps: u64,
    /// What clocks read.
    pub nanoseconds: u64,
    /// The threads of a block, if its barriers must be whole.
    pub whole_block: Option<u32>,
    pub unstarted: Unstarted,
}

#[derive(Clone)]
struct OwnedRegion {
    start: u64,
    end: u64,
    writable: bool,
    name: String,
}

impl Device {
    /// The launch's parameters must have the sizes that the frame was laid out for.
    pub fn new(frame: &Frame, launch: &Launch<'_>) -> Device {
        let mut params = vec![0; frame.param_bytes as usize];
        for (&offset, bytes) in frame.param_offsets.iter().zip(launch.params) {
            params[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        const ALIGN: usize = 256;
        let mut globals = vec![0; frame.globals.len() + ALIGN];
        let padding = globals.as_ptr().addr().wrapping_neg() % ALIGN;
        globals[padding..][..frame.globals.len()].copy_from_slice(&frame.globals);
        let globals_address = (globals.as_mut_ptr().expose_provenance() + padding) as u64;

        let region =
            |start: u64, len, writable, name| OwnedRegion { start, end: start.saturating_add(len), writable, name };
        let mut regions: Vec<_> =
            launch.regions.iter().map(|r| region(r.address, r.len, r.writable, format!("`{}`", r.name))).collect();
        if !frame.globals.is_empty() {
            regions.push(region(globals_address, frame.globals.len() as u64, true, "the module's variables".into()));
        }
        let dynamic_shared = frame.dynamic_shared;
        Device {
            regions,
            params,
            _globals: globals.into(),
            globals_address,
            dynamic_shared,
            unstarted: Unstarted::default(),
            progress: 0,
            steps: 0,
            nanoseconds: 0,
            whole_block: launch.whole_barriers.then(|| launch.block.iter().product()),
        }
    }

    pub fn writable(&self) -> Vec<std::ops::Range<u64>> {
        self.regions.iter().filter(|region| region.writable).map(|region| region.start..region.end).collect()
    }

    /// A pointer that is valid for `len` bytes until the launch ends.
    pub fn global(&self, address: u64, len: u64, intent: Intent) -> Step<*mut u8> {
        self.find(address, len, intent).map_or_else(|| self.explain(address, len, intent), Ok)
    }

    #[inline]
    fn find(&self, address: u64, len: u64, intent: Intent) -> Option<*mut u8> {
        let end = address.checked_add(len)?;
        let allows = |r: &OwnedRegion| r.start <= address && end <= r.end && (r.writable || intent == Intent::Read);
        self.regions.iter().any(allows).then(|| std::ptr::with_exposed_provenance_mut(address as usize))
    }

    #[cold]
    fn explain<T>(&self, address: u64, len: u64, intent: Intent) -> Step<T> {
        /// Beyond this distance the nearest buffer is unlikely to be the one that was meant.
        const NEAR: u64 = 1 << 32;
        let end = address.saturating_add(len);
        let distance = |r: &&OwnedRegion| r.start.saturating_sub(address).max(end.saturating_sub(r.end));
        let access = format!("a {} of {len} bytes", if intent == Intent::Read { "read" } else { "write" });
        let message = match self.regions.iter().min_by_key(distance).filter(|region| distance(region) < NEAR) {
            Some(region) if distance(&region) == 0 => format!("{access} to {}, which is read-only", region.name),
            Some(OwnedRegion { start, end, name, .. }) => {
                let offset = address.wrapping_sub(*start) as i64;
                format!("{access} at byte offset {offset} of {name}, which has {} bytes", end - start)
            }
            None => format!("{access} at address {address:#x}, outside all the memory of the launch"),
        };
        fault(FaultKind::OutOfBounds, message)
    }
}

/// One block's shared memory, indexed by address without the rank.
#[derive(Default, Hash)]
pub(crate) struct SharedMemory(Vec<u8>);

impl SharedMemory {
    pub fn reset(&mut self, end: u32) {
        self.0.resize(end as usize, 0);
        spoil(&mut self.0);
    }

    #[inline]
    pub fn range(&mut self, offset: u32, len: u64) -> Step<&mut [u8]> {
        let pointer = self.pointer(offset, len)?;
        // SAFETY: `pointer` checked that the range lies within the vector, which is borrowed exclusively.
        Ok(unsafe { std::slice::from_raw_parts_mut(pointer, len as usize) })
    }

    /// Unlike a reference, this stays valid when other parts of the memory are borrowed.
    #[inline]
    fn pointer(&mut self, offset: u32, len: u64) -> Step<*mut u8> {
        if offset < SHARED_START || len.saturating_add(offset.into()) > self.0.len() as u64 {
            let (offset, size) = (i64::from(offset) - i64::from(SHARED_START), self.0.len() - SHARED_START as usize);
            let message =
                format!("{len} bytes at offset {offset} of shared memory, of which the block has {size} bytes");
            return fault(FaultKind::OutOfBounds, message);
        }
        Ok(self.0.as_mut_ptr().wrapping_add(offset as usize))
    }
}

/// Fills memory whose contents are undefined, so that reading it gives a wrong answer.
pub(crate) fn spoil(bytes: &mut [u8]) {
    let (words, rest) = bytes.as_chunks_mut();
    words.fill(GARBAGE.to_le_bytes());
    rest.fill(0xFF);
}

/// A place in the shared memory of some block of the cluster.
#[derive(Clone, Copy)]
pub(crate) struct SharedPlace {
    pub rank: usize,
    pub offset: u32,
}

impl SharedPlace {
    /// Its generic address.
    #[inline]
    pub fn address(self) -> u64 {
        generic(Space::Shared, ((self.rank as u32) << RANK_SHIFT | self.offset).into())
    }
}

pub(crate) fn check_alignment(address: u64, align: u64, what: &str) -> Step {
    if address.is_multiple_of(align) {
        return Ok(());
    }
    fault(FaultKind::Misaligned, format!("{what} must be aligned to {align} bytes, but is at {address:#x}"))
}

impl Context<'_> {
    /// Checks a warp's access of `size` bytes a lane, a power of two, and gives each lane's host pointer. Inactive
    /// lanes get that of an active one. Every ordinary load, store and atomic passes through here.
    #[inline(always)]
    pub fn access(&mut self, space: Space, at: Pointer, size: u64, intent: Intent, lanes: Mask) -> Step<[*mut u8; 32]> {
        let addresses = at.all(&self.warp.regs);
        if let Some(meter) = self.meter() {
            meter.access(space, &addresses, size, intent, lanes);
        }
        let anchor = addresses[first(lanes)];
        let addresses = build(|lane| if lanes >> lane & 1 != 0 { addresses[lane] } else { anchor });
        let (mut low, mut high, mut bits) = (u64::MAX, 0, 0);
        for address in addresses {
            (low, high, bits) = (low.min(address), high.max(address), bits | address);
        }
        // Nearly always one buffer holds all the lanes' addresses, and one check covers them.
        if bits & (size - 1) == 0
            && let Some(base) = self.contiguous(space, low, (high - low).saturating_add(size), intent)
        {
            return Ok(build(|lane| base.wrapping_add(addresses[lane].wrapping_sub(low) as usize)));
        }
        self.access_each(space, &addresses, size, intent, lanes)
    }

    fn contiguous(&mut self, space: Space, address: u64, len: u64, intent: Intent) -> Option<*mut u8> {
        match space {
            Space::Global | Space::Const | Space::Generic => self.device.find(address, len, intent),
            Space::Local => None,
            Space::Param | Space::Shared | Space::SharedCluster => self.locate(space, address, len, intent, 0).ok(),
        }
    }

    fn access_each(
        &mut self,
        space: Space,
        addresses: &[u64; 32],
        size: u64,
        intent: Intent,
        lanes: Mask,
    ) -> Step<[*mut u8; 32]> {
        let mut pointers = [std::ptr::null_mut(); 32];
        for lane in each(lanes) {
            pointers[lane] = (self.locate(space, addresses[lane], size, intent, lane))
                .and_then(|pointer| check_alignment(addresses[lane], size, "the access").map(|()| pointer))
                .map_err(|stop| stop.in_lane(lane))?;
        }
        Ok(build(|lane| pointers[if lanes >> lane & 1 != 0 { lane } else { first(lanes) }]))
    }

    /// A host pointer that is valid for `len` bytes while the cluster is resident.
    pub fn locate(&mut self, space: Space, address: u64, len: u64, intent: Intent, lane: usize) -> Step<*mut u8> {
        let (space, address) = specialize(space, address);
        let (memory, start, size) = match space {
            Space::Generic | Space::Global | Space::Const => return self.device.global(address, len, intent),
            Space::Shared | Space::SharedCluster => {
                let place = self.shared_place(space, address)?;
                return self.blocks[place.rank].shared.pointer(place.offset, len);
            }
            Space::Param if intent == Intent::Write => return fault(FaultKind::OutOfBounds, "a write to a parameter"),
            Space::Param => (self.device.params.as_mut_ptr(), 0, self.device.params.len()),
            Space::Local => {
                (self.warp.local.as_mut_ptr(), lane * self.warp.local.len() / 32, self.warp.local.len() / 32)
            }
        };
        if address.saturating_add(len) > size as u64 {
            let message = format!("{len} bytes at offset {address} of .{} memory, which has {size}", space.name());
            return fault(FaultKind::OutOfBounds, message);
        }
        Ok(memory.wrapping_add(start + address as usize))
    }

    /// Splits an address into a block that is still running and an offset, which is not checked yet.
    pub fn shared_place(&self, space: Space, address: u64) -> Step<SharedPlace> {
        let (space, address) = specialize(space, address);
        let (rank, offset) = ((address as u32 >> RANK_SHIFT) as usize, address as u32 % (1 << RANK_SHIFT));
        match space {
            Space::Shared | Space::SharedCluster if rank == self.warp.rank => Ok(SharedPlace { rank, offset }),
            Space::SharedCluster => self.peer(rank).map(|()| SharedPlace { rank, offset }),
            _ => fault(FaultKind::OutOfBounds, format!("{address:#x} is not an address in the block's shared memory")),
        }
    }

    /// Checks that a block of the cluster has shared memory to reach.
    pub fn peer(&self, rank: usize) -> Step {
        let problem = match self.blocks.get(rank) {
            Some(block) if block.live_warps > 0 => return Ok(()),
            Some(_) => "has exited",
            None => "does not exist",
        };
        fault(FaultKind::OutOfBounds, format!("an access to the cluster's block of rank {rank}, which {problem}"))
    }
}

/// Turns a generic address into one of the space whose window holds it.
fn specialize(space: Space, address: u64) -> (Space, u64) {
    let holds = |inner: &Space| space == Space::Generic && is_in(*inner, address);
    match [Space::SharedCluster, Space::Param, Space::Local].into_iter().find(holds) {
        Some(inner) => (inner, address - window(inner)),
        None => (space, address),
    }
}
