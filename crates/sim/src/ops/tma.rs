//! Bulk copies by the Tensor Memory Accelerator.
//!
//! A copy is checked when it is issued, and moves its bytes as late as it may. A load reads and writes when a wait on
//! its mbarrier fails. A store reads shared memory at the wait that covers it, and writes at a wait without `.read`, or
//! else when its block exits.

use warploom_ptx::{Address, AtomicOp, CtaGroup, Keyword, Operand, Space, Tma, Ty};

use super::atomic::{self, Combine};
use super::load_store::{read, write};
use super::mbarrier::{self, Delivery};
use super::nothing;
use crate::check::{Checker, Stream};
use crate::cluster::Block;
use crate::decode::{Decoded, Decoder, Pointer};
use crate::groups::Groups;
use crate::lanes::{Mask, Slot, each};
use crate::memory::{Intent, SharedMemory, SharedPlace, check_alignment, generic, is_global, spoil};
use crate::program::Action;
use crate::warp::{Context, Origin, Step, fault};
use crate::{FaultKind, MAX_SHARED_BYTES, Swizzle, TensorMap};

/// A dense box in shared memory, and the pieces of other memory that it mirrors.
#[derive(Clone)]
pub(super) struct Transfer {
    offset: u32,
    /// A multiple of 16.
    bytes: u32,
    swizzle: Swizzle,
    /// The byte pairs with which a load fills what no span covers.
    fill: [u8; 2],
    spans: Vec<Span>,
}

#[derive(Clone, Copy)]
struct Span {
    /// Its position in the box, before swizzling.
    start: usize,
    len: usize,
    /// Checked for `len` bytes.
    memory: *mut u8,
    /// The generic address of that memory.
    address: u64,
}

impl Transfer {
    /// Returns the bytes that count on the mbarrier, which include the fill.
    pub fn load(&self, shared: &mut SharedMemory) -> Step<u32> {
        let mut staged = self.fill.repeat(self.bytes as usize / 2);
        for span in &self.spans {
            // SAFETY: the span was checked at issue, and its memory outlives the cluster's work.
            unsafe { staged[span.start..][..span.len].as_mut_ptr().copy_from(span.memory, span.len) };
        }
        for (address, chunk) in self.chunks().zip(staged.as_chunks::<16>().0) {
            shared.range(address, 16)?.copy_from_slice(chunk);
        }
        Ok(self.bytes)
    }

    /// The generic address and the length of each span.
    pub fn spans(&self) -> impl Iterator<Item = (u64, u64)> {
        self.spans.iter().map(|span| (span.address, span.len as u64))
    }

    /// The generic address and the length of the box, in the block of this rank.
    pub fn place(&self, rank: usize) -> (u64, u64) {
        (SharedPlace { rank, offset: self.offset }.address(), self.bytes.into())
    }

    fn count(&self, cx: &mut Context<'_>, intent: Intent) {
        if let Some(meter) = cx.meter() {
            meter.transfer(self.spans().filter(|&(address, _)| is_global(address)).map(|(_, len)| len).sum(), intent);
        }
    }

    fn gather(&self, shared: &mut SharedMemory) -> Vec<u8> {
        let mut staged = vec![0; self.bytes as usize];
        for (address, chunk) in self.chunks().zip(staged.as_chunks_mut::<16>().0) {
            // The range was checked at issue.
            if let Ok(source) = shared.range(address, 16) {
                chunk.copy_from_slice(source);
            }
        }
        staged
    }

    /// The shared address of each 16 bytes of the box.
    fn chunks(&self) -> impl Iterator<Item = u32> {
        (self.offset..self.offset + self.bytes).step_by(16).map(|address| self.swizzle.apply(address))
    }

    /// Checks the box's place. Rows are as wide as the swizzle, which therefore moves no byte out of the box.
    fn extent<'a>(&self, shared: &'a mut SharedMemory) -> Step<&'a mut [u8]> {
        shared.range(self.offset, self.bytes.into())
    }
}

/// The unfinished bulk stores of one warp, before and after they have read shared memory.
#[derive(Default)]
pub(crate) struct Stores {
    reading: Groups<Store>,
    writing: Groups<(Store, Vec<u8>)>,
}

impl Stores {
    pub fn pending(&self) -> usize {
        self.reading.pending() + self.writing.pending()
    }
}

struct Store {
    transfer: Transfer,
    reduce: Option<Combine>,
    origin: Origin,
}

impl Store {
    fn read(self, shared: &mut SharedMemory) -> (Store, Vec<u8>) {
        let data = self.transfer.gather(shared);
        (self, data)
    }

    /// The checker finds a missing wait by itself, and writes the bytes now to compare one store with another.
    fn check(&self, check: &mut Checker<'_>, shared: &mut SharedMemory) -> Step {
        let (transfer, Origin { rank, lane, .. }) = (&self.transfer, self.origin);
        let (address, len) = transfer.place(rank);
        check.issue(Stream::StoreReads, 1 << lane).read(address, len, 1 << lane)?;
        if self.reduce.is_some() {
            return check.issue_reduction(lane, transfer.spans());
        }
        let (data, mut visit) = (transfer.gather(shared), check.issue(Stream::StoreWrites, 1 << lane));
        transfer.spans.iter().try_for_each(|&Span { start, len, memory, address }| {
            // SAFETY: the span was checked for writing.
            unsafe { visit.store(address, 1 << lane, memory, &data[start..][..len]) }
        })
    }

    fn write((store, data): (Store, Vec<u8>)) {
        let _atomically = store.reduce.map(|_| atomic::lock());
        for &Span { start, len, memory, .. } in &store.transfer.spans {
            let source = data[start..][..len].as_ptr();
            let Some(combine) = store.reduce else {
                // SAFETY: the span was checked for writing at issue.
                unsafe { memory.copy_from(source, len) };
                continue;
            };
            let bytes = combine.ty.bytes() as usize;
            for at in (0..len).step_by(bytes) {
                // SAFETY: as above, and a span holds whole elements.
                unsafe {
                    let value = combine.apply(read(memory.add(at), bytes), read(source.add(at), bytes), 0);
                    write(memory.add(at), bytes, value);
                }
            }
        }
    }
}

fn stores<'a>(cx: &'a mut Context<'_>) -> &'a mut Stores {
    &mut cx.blocks[cx.warp.rank].warps[cx.warp.index].stores
}

pub(super) fn decode(dec: &mut Decoder, instr: &Tma) -> Decoded<Action> {
    match *instr {
        Tma::Load { group, dst, map, ref coords, mbar, multicast, .. } => {
            let (tensor, dst, mbar) = (Tensor::new(dec, map, coords)?, dec.pointer(dst)?, dec.pointer(mbar)?);
            let multicast = dec.optional(multicast, Ty::B16)?;
            Ok(per_lane(move |cx, lane| {
                let regs = &cx.warp.regs;
                let (dst, mbar, is_pair) = (dst.get(regs, lane), mbar.get(regs, lane), group == CtaGroup::Two);
                let (place, mbar) = if is_pair { paired(cx, dst, mbar) } else { mbarrier::destination(cx, dst, mbar) }?;
                let ranks = multicast.map_or(1 << place.rank, |mask| regs.row(mask)[lane] & 0xFFFF);
                let (transfer, _) = tensor.transfer(cx, lane, place.offset, Intent::Read)?;
                transfer.count(cx, Intent::Read);
                each(ranks).try_for_each(|rank| {
                    let mbar = SharedPlace { rank: if is_pair { rank & !1 | mbar.rank & 1 } else { rank }, ..mbar };
                    start_load(cx, lane, rank, mbar, transfer.clone())
                })
            }))
        }
        Tma::Store { reduce, map, ref coords, src, .. } => {
            let (tensor, src) = (Tensor::new(dec, map, coords)?, dec.pointer(src)?);
            Ok(per_lane(move |cx, lane| {
                let place = cx.shared_place(Space::Shared, src.get(&cx.warp.regs, lane))?;
                let (transfer, ty) = tensor.transfer(cx, lane, place.offset, Intent::Write)?;
                start_store(cx, lane, transfer, reduce.map(|op| reduction(op, ty)).transpose()?)
            }))
        }
        Tma::LoadBytes { from, dst, src, bytes, mbar } => {
            let (run, dst, mbar) = (Run::new(dec, from, src, bytes)?, dec.pointer(dst)?, dec.pointer(mbar)?);
            Ok(per_lane(move |cx, lane| {
                let regs = &cx.warp.regs;
                let (place, mbar) = mbarrier::destination(cx, dst.get(regs, lane), mbar.get(regs, lane))?;
                let transfer = run.transfer(cx, lane, place.offset, Intent::Read)?;
                transfer.count(cx, Intent::Read);
                start_load(cx, lane, mbar.rank, mbar, transfer)
            }))
        }
        Tma::StoreBytes { dst, src, bytes } => {
            let (run, src) = (Run::new(dec, Space::Global, dst, bytes)?, dec.pointer(src)?);
            Ok(per_lane(move |cx, lane| {
                let place = cx.shared_place(Space::Shared, src.get(&cx.warp.regs, lane))?;
                let transfer = run.transfer(cx, lane, place.offset, Intent::Write)?;
                start_store(cx, lane, transfer, None)
            }))
        }
        Tma::Commit => Ok(Action::effect(|cx, lanes| {
            stores(cx).reading.commit(lanes);
            stores(cx).writing.commit(lanes);
            if let Some(check) = &mut cx.check {
                check.commit(Stream::StoreReads, lanes);
                check.commit(Stream::StoreWrites, lanes);
            }
            Ok(())
        })),
        Tma::Wait { pending, read } => Ok(Action::effect(move |cx, lanes| wait(cx, lanes, pending, read))),
        Tma::PrefetchMap { .. } => Ok(nothing()),
    }
}

fn per_lane(f: impl Fn(&mut Context<'_>, usize) -> Step + Send + Sync + 'static) -> Action {
    Action::effect(move |cx, lanes| cx.for_each_lane(lanes, &f))
}

fn reduction(op: AtomicOp, ty: Ty) -> Step<Combine> {
    let message = || format!("TMA cannot reduce .{} elements with .{}", ty.name(), op.name());
    Combine::new(op, ty).or_else(|_| fault(FaultKind::IllegalInstruction, message()))
}

/// With `.cta_group::2`, the mbarrier may also be in the other block of the destination's pair.
fn paired(cx: &Context<'_>, data: u64, mbar: u64) -> Step<(SharedPlace, SharedPlace)> {
    let (data, mbar) = (cx.shared_place(Space::SharedCluster, data)?, cx.shared_place(Space::SharedCluster, mbar)?);
    if data.rank / 2 != mbar.rank / 2 {
        return fault(
            FaultKind::IllegalInstruction,
            "the destination and its mbarrier are in different pairs of blocks",
        );
    }
    Ok((data, mbar))
}

fn start_load(cx: &mut Context<'_>, lane: usize, rank: usize, mbar: SharedPlace, transfer: Transfer) -> Step {
    cx.peer(rank).and(cx.peer(mbar.rank))?;
    // The write may also come at once, which a reader that still needs the old contents must notice.
    spoil(transfer.extent(&mut cx.blocks[rank].shared)?);
    mbarrier::send(cx, lane, mbar, Delivery::Bulk(transfer, rank))
}

fn start_store(cx: &mut Context<'_>, lane: usize, transfer: Transfer, reduce: Option<Combine>) -> Step {
    transfer.extent(&mut cx.block().shared)?;
    transfer.count(cx, Intent::Write);
    if reduce.is_some() {
        transfer.count(cx, Intent::Read);
    }
    let store = Store { transfer, reduce, origin: cx.origin(lane) };
    if let Some(check) = &mut cx.check {
        store.check(check, &mut cx.blocks[cx.warp.rank].shared)?;
    }
    stores(cx).reading.push(lane, store);
    cx.device.progress += 1;
    Ok(())
}

fn wait(cx: &mut Context<'_>, lanes: Mask, keep: u32, only_reads: bool) -> Step {
    if stores(cx).reading.any_due(lanes, keep) {
        cx.linger()?;
    }
    let Block { shared, warps, .. } = &mut cx.blocks[cx.warp.rank];
    let Stores { reading, writing } = &mut warps[cx.warp.index].stores;
    reading.advance_due(lanes, keep, writing, |store| store.read(shared));
    if !only_reads {
        cx.device.progress += writing.take_due(lanes, keep).map(Store::write).count() as u64;
    }
    if let Some(check) = &mut cx.check {
        check.await_groups(Stream::StoreReads, lanes, keep);
        if !only_reads {
            check.await_groups(Stream::StoreWrites, lanes, keep);
        }
    }
    Ok(())
}

pub(super) fn check_stores_have_read(block: &Block) -> Step {
    match block.warps.iter().find_map(|work| work.stores.reading.oldest()) {
        Some(store) => fault(FaultKind::Barrier, "the block exited while this store may still read its shared memory")
            .map_err(|stop| stop.at(store.origin)),
        None => Ok(()),
    }
}

/// Stores that have not read yet stay in the queue, because a wait must still cover them.
pub(super) fn drain(block: &mut Block) -> bool {
    let stores = block.warps.iter_mut().flat_map(|work| work.stores.writing.take_if(|_, _| true));
    stores.map(Store::write).count() > 0
}

/// The operands that name contiguous bytes.
struct Run {
    space: Space,
    address: Pointer,
    bytes: Slot,
}

impl Run {
    fn new(dec: &mut Decoder, space: Space, address: Address, bytes: Operand) -> Decoded<Run> {
        Ok(Run { space, address: dec.pointer(address)?, bytes: dec.source(bytes, Ty::U32)? })
    }

    fn transfer(&self, cx: &mut Context<'_>, lane: usize, offset: u32, intent: Intent) -> Step<Transfer> {
        let (address, bytes) = (self.address.get(&cx.warp.regs, lane), cx.warp.regs.row(self.bytes)[lane]);
        check_alignment(address, 16, "a bulk copy")?;
        check_alignment(offset.into(), 16, "a bulk copy")?;
        check_alignment(address.wrapping_add(bytes.into()), 16, "the end of a bulk copy")?;
        let memory = cx.locate(self.space, address, bytes.into(), intent, lane)?;
        let span = Span { start: 0, len: bytes as usize, memory, address: generic(self.space, address) };
        Ok(Transfer { offset, bytes, swizzle: Swizzle::None, fill: [0; 2], spans: vec![span] })
    }
}

/// The operands that name a box of a tensor.
struct Tensor {
    map: Slot,
    coords: Vec<Slot>,
}

impl Tensor {
    fn new(dec: &mut Decoder, map: Operand, coords: &[Operand]) -> Decoded<Tensor> {
        Ok(Tensor { map: dec.source(map, Ty::B64)?, coords: dec.sources(coords, Ty::S32)? })
    }

    fn map(&self, cx: &mut Context<'_>, lane: usize) -> Step<TensorMap> {
        let address = cx.warp.regs.get(self.map, lane);
        check_alignment(address, 64, "a tensor map")?;
        let pointer = cx.locate(Space::Generic, address, 128, Intent::Read, lane)?;
        // SAFETY: `locate` checked the 128 bytes.
        let problem = match TensorMap::decode(&unsafe { pointer.cast::<[u8; 128]>().read() }) {
            None => "the operand is not a tensor map made for the simulator",
            Some(map) if map.rank != self.coords.len() => "the tensor map's rank is not the number of coordinates",
            Some(map) if map.box_bytes() > MAX_SHARED_BYTES.into() => "the box is larger than shared memory",
            Some(map)
                if map.swizzle != Swizzle::None && map.box_dims[0] * map.element.bytes() < map.swizzle.row_bytes() =>
            {
                "the simulator does not model a box that is narrower than its swizzle"
            }
            Some(map) => return Ok(map),
        };
        fault(FaultKind::IllegalInstruction, problem)
    }

    /// Also returns the type of the elements.
    fn transfer(&self, cx: &mut Context<'_>, lane: usize, offset: u32, intent: Intent) -> Step<(Transfer, Ty)> {
        let map = self.map(cx, lane)?;
        let corner: Vec<i64> = self.coords.iter().map(|&slot| (cx.warp.regs.row(slot)[lane] as i32).into()).collect();
        let (element, width) = (i64::from(map.element.bytes()), i64::from(map.box_dims[0]));
        check_alignment(offset.into(), 128, "a tile that TMA moves")?;
        if corner[0] * element % 16 != 0 {
            let message = format!("a box starts {} bytes into a row, not a multiple of 16", corner[0] * element);
            return fault(FaultKind::Misaligned, message);
        }
        if intent == Intent::Write && corner.iter().any(|&coordinate| coordinate < 0) {
            return fault(FaultKind::IllegalInstruction, format!("a store's box starts at negative {corner:?}"));
        }

        // As measured on Hopper, a store clips a row only at the end of a 16-byte vector.
        let end = if intent == Intent::Write { map.dims[0].next_multiple_of(16 / element as u64) } else { map.dims[0] };
        let (left, right) = (corner[0].max(0), (corner[0] + width).min(end as i64));
        let rows = if left < right { map.box_bytes() as i64 / (width * element) } else { 0 };
        let mut spans = Vec::with_capacity(rows as usize);
        for row in 0..rows {
            let Some(address) = row_address(&map, &corner, row) else { continue };
            let (start, len) = ((row * width + left - corner[0]) * element, (right - left) * element);
            let address = address.wrapping_add((left * element) as u64);
            let memory = cx.device.global(address, len as u64, intent)?;
            spans.push(Span { start: start as usize, len: len as usize, memory, address });
        }
        let fill = if map.fill_nan { 0x7FF7u16.to_le_bytes() } else { [0; 2] };
        Ok((Transfer { offset, bytes: map.box_bytes() as u32, swizzle: map.swizzle, fill, spans }, map.element.ty()))
    }
}

/// Where the tensor's row that holds this row of the box begins, or `None` if it lies outside the tensor.
fn row_address(map: &TensorMap, corner: &[i64], mut row: i64) -> Option<u64> {
    let mut address = map.address;
    for (dim, start) in corner.iter().enumerate().skip(1) {
        let len = i64::from(map.box_len(dim));
        let coordinate = u64::try_from(start + row % len * i64::from(map.element_strides[dim])).ok()?;
        if coordinate >= map.dims[dim] {
            return None;
        }
        address = address.wrapping_add(coordinate.wrapping_mul(map.strides[dim - 1]));
        row /= len;
    }
    Some(address)
}
