//! `tcgen05.ld` and `tcgen05.st`: a warp's moves between its registers and its quarter of the lanes.
//!
//! A load reads at once, because the hardware holds up whatever uses its registers. A store writes at its wait.

use std::sync::Arc;

use warploom_ptx::{Address, Operand, Reg, TmemShape, Ty};

use super::memory::{Patch, TensorMemory, split, uniform};
use crate::FaultKind;
use crate::check::{Stream, TensorUse};
use crate::decode::{Decoded, Decoder, Pointer};
use crate::lanes::{GARBAGE, Mask, Row, build};
use crate::memory::Intent;
use crate::ops::mma::whole_warp;
use crate::program::Action;
use crate::warp::{Context, Origin, Step, fault};

const LANES: usize = 128;

/// Where a warp's registers lie, counting from the instruction's address.
struct Pattern {
    /// For each register and thread, its column times [`LANES`], plus its lane.
    cells: Vec<Row>,
    lanes: u32,
    /// The columns of each half of the warp, and where those of the upper half start.
    columns: u32,
    split: u32,
    /// Each register is the low halves of two columns.
    is_packed: bool,
}

impl Pattern {
    fn new(shape: TmemShape, registers: usize, is_packed: bool) -> Decoded<Pattern> {
        let place = |register: u32, thread: u32| match shape {
            TmemShape::L32x32b => (thread, register),
            TmemShape::L16x32bx2 { .. } => (thread % 16, register),
            TmemShape::L16x64b => (thread / 4 + thread % 2 * 8, thread / 2 % 2 + 2 * register),
            TmemShape::L16x128b => (thread / 4 + register % 2 * 8, thread % 4 + register / 2 * 4),
            TmemShape::L16x256b => {
                (thread / 4 + register / 2 % 2 * 8, thread % 4 * 2 + register % 2 + register / 4 * 8)
            }
        };
        let (width, registers) = (1 + u32::from(is_packed), registers as u32);
        let split = if let TmemShape::L16x32bx2 { split } = shape { split } else { 0 };
        if split >= super::COLUMNS {
            return Err("the second half lies beyond tensor memory".into());
        }
        let cell = |register: u32, thread: usize| {
            let (lane, column) = place(register, thread as u32);
            (column * width + thread as u32 / 16 * split) * LANES as u32 + lane
        };
        let cells = (0..registers).map(|register| build(|thread| cell(register, thread))).collect();
        let (last_lane, last_column) = place(registers - 1, 31);
        Ok(Pattern { cells, lanes: last_lane + 1, columns: (last_column + 1) * width, split, is_packed })
    }

    /// Checks the running instruction's access, and returns its first lane and column.
    fn locate(&self, cx: &mut Context<'_>, lanes: Mask, at: Pointer, usage: TensorUse) -> Step<(u32, u32)> {
        whole_warp(cx, lanes)?;
        let (lane, column) = split(uniform(at.all(&cx.warp.regs), "addresses in tensor memory")?);
        let (warp, own) = (cx.warp.index, cx.warp.index as u32 % 4 * 32);
        if lane < own || lane + self.lanes > own + 32 {
            let (wanted, own) = (lane..lane + self.lanes, own..own + 32);
            let message = format!("lanes {wanted:?} of tensor memory, of which warp {warp} can reach {own:?}");
            return fault(FaultKind::OutOfBounds, message);
        }
        if !lane.is_multiple_of(16) {
            return fault(FaultKind::Misaligned, format!("an access to tensor memory starts at lane {lane}"));
        }
        self.words(&mut cx.block().tensor_core.memory, (lane, column))?;
        let intent = if usage == TensorUse::Load { Intent::Read } else { Intent::Write };
        if let Some(check) = &mut cx.check {
            let strips = if self.lanes == 32 { 3 } else { 1 } << (lane / 16);
            let upper = (self.split != 0).then_some(column + self.split);
            for first in [column].into_iter().chain(upper) {
                check.use_tensor_memory(
                    usage,
                    lanes,
                    cx.warp.rank,
                    &Patch::new(strips, first, self.columns),
                    intent,
                )?;
            }
        }
        Ok((lane, column))
    }

    /// The words that `cells` index.
    fn words<'a>(&self, memory: &'a mut TensorMemory, (lane, column): (u32, u32)) -> Step<&'a mut [u32]> {
        let columns = memory.range(&(column..column + self.split + self.columns))?;
        Ok(&mut columns.as_flattened_mut().as_flattened_mut()[lane as usize..])
    }
}

/// A store that no wait has covered yet.
pub(super) struct Store {
    pattern: Arc<Pattern>,
    at: (u32, u32),
    values: Vec<Row>,
    origin: Origin,
}

pub(super) fn load(dec: &mut Decoder, shape: TmemShape, pack: bool, d: &[Reg], tmem: Address) -> Decoded<Action> {
    let (pattern, d, tmem) = (Pattern::new(shape, d.len(), pack)?, dec.results(d, Ty::B32)?, dec.pointer(tmem)?);
    Ok(Action::effect(move |cx, lanes| {
        let at = pattern.locate(cx, lanes, tmem, TensorUse::Load)?;
        let words = pattern.words(&mut cx.blocks[cx.warp.rank].tensor_core.memory, at)?;
        for (&d, cells) in d.iter().zip(&pattern.cells) {
            let word = |thread: usize, next: usize| words[cells[thread] as usize + next];
            let row = if pack { build(|t| word(t, 0) & 0xFFFF | word(t, LANES) << 16) } else { build(|t| word(t, 0)) };
            cx.warp.regs.write(d, row, lanes);
        }
        Ok(())
    }))
}

pub(super) fn store(
    dec: &mut Decoder,
    shape: TmemShape,
    unpack: bool,
    tmem: Address,
    values: &[Operand],
) -> Decoded<Action> {
    let pattern = Arc::new(Pattern::new(shape, values.len(), unpack)?);
    let (values, tmem) = (dec.sources(values, Ty::B32)?, dec.pointer(tmem)?);
    Ok(Action::effect(move |cx, lanes| {
        let (at, origin) = (pattern.locate(cx, lanes, tmem, TensorUse::Store)?, cx.origin(0));
        let values = values.iter().map(|&slot| *cx.warp.regs.row(slot)).collect();
        cx.block().tensor_core.stores.push(Store { pattern: pattern.clone(), at, values, origin });
        Ok(())
    }))
}

pub(super) fn await_stores(cx: &mut Context<'_>, lanes: Mask) -> Step {
    whole_warp(cx, lanes)?;
    let (warp, core) = (cx.warp.index, &mut cx.blocks[cx.warp.rank].tensor_core);
    for Store { pattern, at, values, origin } in core.stores.extract_if(.., |store| store.origin.warp == warp) {
        let words = pattern.words(&mut core.memory, at).map_err(|stop| stop.at(origin))?;
        for (&cell, &value) in pattern.cells.as_flattened().iter().zip(values.as_flattened()) {
            if pattern.is_packed {
                words[cell as usize] = GARBAGE << 16 | value & 0xFFFF;
                words[cell as usize + LANES] = GARBAGE << 16 | value >> 16;
            } else {
                words[cell as usize] = value;
            }
        }
        cx.device.progress += 1;
    }
    cx.check.iter_mut().for_each(|check| check.await_tensor_moves(Stream::TensorStores));
    Ok(())
}
