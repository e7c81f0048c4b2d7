//! `tcgen05.cp`: rows of a K-major matrix in shared memory become lanes of tensor memory.

use warploom_ptx::{Address, CopyShape, CtaGroup, Operand, Ty};

use super::memory::{Patch, split};
use super::{Work, enqueue, per_lane, ranks};
use crate::FaultKind;
use crate::check::{Stream, TensorUse};
use crate::cluster::Block;
use crate::decode::{Decoded, Decoder, unsupported};
use crate::lanes::each;
use crate::memory::{Intent, SharedPlace};
use crate::ops::descriptor::{Descriptor, Major};
use crate::program::Action;
use crate::warp::{Step, fault};

pub(super) struct TileCopy {
    source: Descriptor,
    /// For each quarter of the lanes, the first of its 32 rows.
    first_rows: [u32; 4],
    to: Patch,
}

impl TileCopy {
    /// Gives the address, the row and the first column of each 16 bytes of the 32 rows from `first`.
    fn for_each_chunk(&self, first: u32, mut f: impl FnMut(u32, usize, usize) -> Step) -> Step {
        let columns = self.to.columns.len();
        let wanted = |address, row, at| if at / 4 < columns { f(address, row, at / 4) } else { Ok(()) };
        self.source.for_each_chunk(first..first + 32, wanted)
    }

    pub fn run(&self, block: &mut Block) -> Step {
        let columns = block.tensor_core.memory.range(&self.to.columns)?;
        for (quarter, &first) in self.first_rows.iter().enumerate() {
            self.for_each_chunk(first, |address, row, at| {
                for (column, &word) in columns[at..].iter_mut().zip(block.shared.range(address, 16)?.as_chunks().0) {
                    column.as_flattened_mut()[32 * quarter + row] = u32::from_le_bytes(word);
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

pub(super) fn decode(
    dec: &mut Decoder,
    group: CtaGroup,
    shape: CopyShape,
    tmem: Address,
    descriptor: Operand,
) -> Decoded<Action> {
    let (first_rows, columns) = match shape {
        CopyShape::L128x256b => ([0, 32, 64, 96], 8),
        CopyShape::L128x128b => ([0, 32, 64, 96], 4),
        CopyShape::L64x128bWarps02And13 => ([0, 32, 0, 32], 4),
        CopyShape::L64x128bWarps01And23 => ([0, 0, 32, 32], 4),
        CopyShape::L32x128bAllWarps => ([0; 4], 4),
        CopyShape::L4x256b => return unsupported(),
    };
    let (tmem, descriptor) = (dec.pointer(tmem)?, dec.source(descriptor, Ty::B64)?);
    Ok(per_lane(move |cx, lane| {
        let (ranks, (first_lane, first)) = (ranks(cx, group)?, split(tmem.get(&cx.warp.regs, lane)));
        if first_lane != 0 {
            return fault(FaultKind::Misaligned, format!("a copy to all the lanes starts at lane {first_lane}"));
        }
        let source = Descriptor::of_tcgen05(cx.warp.regs.get(descriptor, lane), Major::K)?;
        let copy = TileCopy { source, first_rows, to: Patch::new(Patch::ALL_STRIPS, first, columns) };
        for rank in each(ranks) {
            let block = &mut cx.blocks[rank];
            block.tensor_core.memory.range(&copy.to.columns)?;
            let Some(check) = &mut cx.check else { continue };
            check.use_tensor_memory(TensorUse::Copy, 1 << lane, rank, &copy.to, Intent::Write)?;
            let mut visit = check.issue(Stream::TensorCore, 1 << lane);
            for first in (0..=first_rows[3]).step_by(32) {
                copy.for_each_chunk(first, |offset, _, _| {
                    block.shared.range(offset, 16)?;
                    visit.read(SharedPlace { rank, offset }.address(), 16, 1 << lane)
                })?;
            }
        }
        enqueue(cx, lane, ranks, Work::Copy(copy));
        Ok(())
    }))
}
