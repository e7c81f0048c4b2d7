//! `wgmma`: the asynchronous matrix product of a warpgroup.
//!
//! Each warp computes its own 16 rows. Nothing happens at issue but the reading of descriptors: shared memory and
//! registers are read, and the accumulator is written, by the `wgmma.wait_group` that covers the instruction.

use std::convert::identity;
use std::sync::Arc;

use warploom_ptx::{Ty, Wgmma, WgmmaA};

use super::descriptor::{Descriptor, Major};
use super::mma::whole_warp;
use super::tensor_core::{Product, fragment};
use crate::FaultKind;
use crate::check::Stream;
use crate::cluster::Block;
use crate::decode::{Decoded, Decoder};
use crate::lanes::{Mask, Registers, Slot};
use crate::memory::SharedPlace;
use crate::program::Action;
use crate::warp::{Context, Origin, Step, fault};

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

fn descriptor(regs: &Registers, slot: Slot, mn_major: bool) -> Step<Descriptor> {
    let all = regs.read::<u64>(slot);
    if all.iter().any(|&other| other != all[0]) {
        return fault(FaultKind::IllegalInstruction, "the lanes of a warp give different matrix descriptors");
    }
    Descriptor::of_wgmma(all[0], if mn_major { Major::Mn(2) } else { Major::K })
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
        let a = a.map(|a| descriptor(regs, a, trans_a)).transpose()?;
        let (b, accumulates) = (descriptor(regs, b, trans_b)?, regs.pred(scale_d) & 1 != 0);
        if let Some(check) = &mut cx.check {
            let (mut visit, own) = (check.issue(Stream::Wgmma, lanes), origin.warp as u32 % 4 * 16);
            for (matrix, lines) in a.map(|a| (a, own..own + 16)).into_iter().chain([(b, 0..n as u32)]) {
                matrix.for_each_chunk(lines, |offset, _, _| {
                    cx.blocks[origin.rank].shared.range(offset, 16)?;
                    visit.read(SharedPlace { rank: origin.rank, offset }.address(), 16, Mask::MAX)
                })?;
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
        descriptor.gather(shared, cx.warp.index as u32 % 4 * 16, &mut a, identity)?;
    }
    pending.b.gather(shared, 0, &mut b[..*n], identity)?;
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
