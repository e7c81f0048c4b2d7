//! `wgmma`: the asynchronous matrix product of a warpgroup.
//!
//! Each warp computes its own 16 rows. Nothing happens at issue but the reading of descriptors: shared memory and
//! registers are read, and the accumulator is written, by the `wgmma.wait_group` that covers the instruction.

use std::sync::Arc;

use warploom_ptx::{Ty, Wgmma, WgmmaA};

use super::mma::whole_warp;
use super::tensor_core::{Line, Product, fragment};
use crate::check::Stream;
use crate::cluster::Block;
use crate::decode::{Decoded, Decoder};
use crate::lanes::{Mask, Registers, Slot};
use crate::memory::{SharedMemory, SharedPlace};
use crate::program::Action;
use crate::warp::{Context, Origin, Step, fault};
use crate::{FaultKind, Swizzle};

pub(crate) struct PendingWgmma {
    shape: Arc<Shape>,
    /// `None` if A is in registers.
    a: Option<Descriptor>,
    b: Descriptor,
    accumulates: bool,
    origin: Origin,
}

/// What is the same each time the instruction runs.
struct Shape {
    product: Product,
    n: usize,
    acc: Vec<Slot>,
    a_fragment: Vec<Slot>,
}

/// How many `wgmma` instructions a warp has issued, and the last.
#[derive(Default)]
pub(crate) struct WgmmaTally {
    count: u64,
    last: Option<Origin>,
}

/// A matrix in shared memory, made of core matrices of 8 lines by 16 bytes. `W` is the swizzle's width in bytes.
///
/// | Layout | Next line of a core matrix | `leading` | `stride` |
/// |---|---|---|---|
/// | K-major | 16 | next 16 bytes of K | next 8 of M or N |
/// | K-major, swizzled | `W` | unused | next 8 of M or N |
/// | MN-major | 16 | next 8 of K | next 8 of M or N |
/// | MN-major, swizzled | `W` | next `W` bytes of M or N | next 8 of K |
#[derive(Clone, Copy)]
struct Descriptor {
    start: u32,
    leading: u32,
    stride: u32,
    swizzle: Swizzle,
    mn_major: bool,
}

impl Descriptor {
    fn read(regs: &Registers, slot: Slot, mn_major: bool) -> Step<Descriptor> {
        let all = regs.read::<u64>(slot);
        let bits = all[0];
        if all.iter().any(|&other| other != bits) {
            return fault(FaultKind::IllegalInstruction, "the lanes of a warp give different matrix descriptors");
        }
        if bits >> 49 & 7 != 0 {
            return fault(FaultKind::IllegalInstruction, "the simulator does not model a descriptor's base offset");
        }
        let field = |at: u32| (bits >> at & 0x3FFF) as u32 * 16;
        let swizzle = [Swizzle::None, Swizzle::Bytes128, Swizzle::Bytes64, Swizzle::Bytes32][(bits >> 62) as usize];
        let (start, width) = (field(0), swizzle.row_bytes());
        if swizzle != Swizzle::None && start % (8 * width) >= width {
            let pattern = 8 * width;
            let message = format!("a swizzled matrix at {start:#x} does not start in the first row of {pattern} bytes");
            return fault(FaultKind::Misaligned, message);
        }
        Ok(Descriptor { start, leading: field(16), stride: field(32), swizzle, mn_major })
    }

    /// The addresses of the lines of the two core matrices that hold this multiple of 8 of M or N.
    fn chunks(self, core: u32) -> [u32; 16] {
        let Descriptor { start, leading, stride, swizzle, mn_major } = self;
        let width = swizzle.row_bytes();
        let (along_mn, next_k) = match (swizzle, mn_major) {
            (Swizzle::None, _) => (core * stride, leading),
            (_, false) => (core * stride, 16),
            (_, true) => (core * 16 % width + core * 16 / width * leading, stride),
        };
        std::array::from_fn(|line| swizzle.apply(start + along_mn + line as u32 % 8 * width + line as u32 / 8 * next_k))
    }

    /// Reads the lines, a multiple of 8, that start at index `from` of M or N.
    fn gather(self, shared: &mut SharedMemory, from: u32, lines: &mut [Line]) -> Step {
        for (core, lines) in (from / 8..).zip(lines.as_chunks_mut::<8>().0) {
            for (index, address) in self.chunks(core).into_iter().enumerate() {
                let chunk = &shared.range(address, 16)?[..16];
                if self.mn_major {
                    for (line, &element) in lines.iter_mut().zip(chunk.as_chunks::<2>().0) {
                        line.as_chunks_mut().0[index] = element;
                    }
                } else {
                    lines[index % 8][index / 8 * 16..][..16].copy_from_slice(chunk);
                }
            }
        }
        Ok(())
    }
}

pub(super) fn decode(dec: &mut Decoder, wgmma: &Wgmma) -> Decoded<Action> {
    let types = [wgmma.acc_ty, wgmma.a_ty, wgmma.b_ty];
    let product = Product::new(types, wgmma.k(), wgmma.satfinite, wgmma.negate_a != wgmma.negate_b)?;
    let n = wgmma.n as usize;
    if !(8..=256).contains(&n) || !n.is_multiple_of(8) || wgmma.acc.len() != n / 8 * product.registers_per_tile() {
        return Err("N must be a multiple of 8 up to 256, with an accumulator to match".into());
    }
    let (a, a_fragment) = match wgmma.a {
        WgmmaA::Descriptor(descriptor) => (Some(dec.source(descriptor, Ty::B64)?), Vec::new()),
        WgmmaA::Registers(regs) => (None, dec.sources(&regs, Ty::B32)?),
    };
    let shape = Arc::new(Shape { product, n, acc: dec.results(&wgmma.acc, Ty::B32)?, a_fragment });
    let (b, scale_d) = (dec.source(wgmma.b, Ty::B64)?, dec.source(wgmma.scale_d, Ty::Pred)?);
    let (trans_a, trans_b) = (wgmma.trans_a, wgmma.trans_b);
    Ok(Action::effect(move |cx, lanes| {
        whole_warp(cx, lanes)?;
        let (regs, origin) = (&cx.warp.regs, cx.origin(0));
        let a = a.map(|a| Descriptor::read(regs, a, trans_a)).transpose()?;
        let (b, accumulates) = (Descriptor::read(regs, b, trans_b)?, regs.pred(scale_d) & 1 != 0);
        if let Some(check) = &mut cx.check {
            let (mut visit, own) = (check.issue(Stream::Wgmma, lanes), origin.warp as u32 % 4 * 2);
            let cores = a.iter().flat_map(|&a| [(a, own), (a, own + 1)]).chain((0..n as u32 / 8).map(|core| (b, core)));
            for (matrix, core) in cores {
                for offset in matrix.chunks(core) {
                    cx.blocks[origin.rank].shared.range(offset, 16)?;
                    visit.read(SharedPlace { rank: origin.rank, offset }.address(), 16, Mask::MAX)?;
                }
            }
        }
        cx.warp.wgmmas.push(0, PendingWgmma { shape: shape.clone(), a, b, accumulates, origin });
        let tally = &mut cx.block().warps[origin.warp].wgmmas;
        *tally = WgmmaTally { count: tally.count + 1, last: Some(origin) };
        cx.device.progress += 1;
        Ok(())
    }))
}

pub(super) fn fence() -> Action {
    Action::effect(|cx, lanes| whole_warp(cx, lanes))
}

pub(super) fn commit() -> Action {
    Action::effect(|cx, lanes| {
        whole_warp(cx, lanes)?;
        cx.warp.wgmmas.commit(1);
        if let Some(check) = &mut cx.check {
            check.commit(Stream::Wgmma, lanes);
        }
        Ok(())
    })
}

pub(super) fn wait(keep: u32) -> Action {
    Action::effect(move |cx, lanes| {
        whole_warp(cx, lanes)?;
        if cx.warp.wgmmas.any_due(1, keep) {
            cx.linger()?;
        }
        if let Some(check) = &mut cx.check {
            check.await_groups(Stream::Wgmma, lanes, keep);
        }
        let due: Vec<_> = cx.warp.wgmmas.take_due(1, keep).collect();
        due.iter().try_for_each(|pending| finish(cx, pending).map_err(|stop| stop.at(pending.origin)))
    })
}

fn finish(cx: &mut Context<'_>, pending: &PendingWgmma) -> Step {
    let Shape { product, n, acc, a_fragment } = &*pending.shape;
    let shared = &mut cx.blocks[cx.warp.rank].shared;
    let (mut a, mut b) = (fragment(&cx.warp.regs, a_fragment), [[0; 32]; 256]);
    if let Some(descriptor) = pending.a {
        descriptor.gather(shared, cx.warp.index as u32 % 4 * 16, &mut a)?;
    }
    pending.b.gather(shared, 0, &mut b[..*n])?;
    product.run(&mut cx.warp.regs, &a, &b[..*n], if pending.accumulates { acc } else { &[] }, acc);
    Ok(())
}

/// The warps compute independently here, so one that misses a `wgmma` would go unnoticed without this.
pub(super) fn check_warpgroups(block: &Block) -> Step {
    for warps in block.warps.chunks(4) {
        let is_even = warps.len() == 4 && warps.iter().all(|work| work.wgmmas.count == warps[0].wgmmas.count);
        if let Some(origin) = warps.iter().find_map(|work| work.wgmmas.last).filter(|_| !is_even) {
            let first = origin.warp / 4 * 4;
            let message =
                format!("warps {first} to {} form a warpgroup, but did not all execute each wgmma", first + 3);
            return fault(FaultKind::Barrier, message).map_err(|stop| stop.at(origin));
        }
    }
    Ok(())
}
