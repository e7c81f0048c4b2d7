//! `tcgen05.mma`: where its operands lie.
//!
//! Each block computes its own rows, from its own A and all of B. In a pair, each holds half of B's columns.
//!
//! | Rows of a block | Row `r` and column `c` of D lie in |
//! |---|---|
//! | 128 | lane `r`, column `c` |
//! | 64, alone | lane `r / 16 * 32 + r % 16`, or 16 further on, column `c` |
//! | 64, in a pair | lane `r`, column `c`; but from `c = N / 2` on, lane `64 + r`, column `c - N / 2` |
//!
//! A lane reads an A in tensor memory from that same lane. It reads the scale factors of row or column `i` from lane
//! `i % 32` of its own quarter and column `i / 32`, so all four quarters need a copy.

use warploom_ptx::{CtaGroup, Tcgen05A, Tcgen05Mma, Ty};

use super::instruction::{Element, Instruction};
use super::memory::{Column, Patch, STRIPS, split};
use super::product::{Product, Strip};
use super::{Work, enqueue, per_lane, ranks};
use crate::FaultKind;
use crate::check::{Checker, Stream, TensorUse};
use crate::cluster::Block;
use crate::decode::{Decoded, Decoder};
use crate::lanes::{Mask, each};
use crate::memory::{Intent, SharedPlace};
use crate::ops::descriptor::{Descriptor, Major};
use crate::ops::tensor_core::Line;
use crate::program::Action;
use crate::warp::{Step, fault};

pub(super) struct Mma {
    instruction: Instruction,
    /// Of one block.
    rows: u32,
    d: Patch,
    a: Source,
    b: Descriptor,
    /// Those of A and of B.
    scales: Option<[Patch; 2]>,
    accumulates: bool,
}

enum Source {
    Shared(Descriptor),
    Tensor(Patch),
}

pub(super) fn decode(dec: &mut Decoder, instr: &Tcgen05Mma) -> Decoded<Action> {
    let (group, kind, vector) = (instr.group, instr.kind, instr.scales.map(|scales| scales.vector));
    let (a, a_in_tmem) = match instr.a {
        Tcgen05A::Descriptor(descriptor) => (dec.pointer(descriptor.into())?, false),
        Tcgen05A::Tmem(address) => (dec.pointer(address)?, true),
    };
    let scales =
        instr.scales.map(|scales| Decoded::Ok([dec.pointer(scales.a)?, dec.pointer(scales.b)?])).transpose()?;
    let (d, b, idesc) = (dec.pointer(instr.d)?, dec.source(instr.b, Ty::B64)?, dec.source(instr.idesc, Ty::B32)?);
    let accumulate = dec.source(instr.accumulate, Ty::Pred)?;
    Ok(per_lane(move |cx, lane| {
        let (ranks, regs) = (ranks(cx, group)?, &cx.warp.regs);
        let instruction = Instruction::read(regs.row(idesc)[lane], group, kind, vector)?;
        let (rows, (first_lane, first)) = (instruction.m / ranks.count_ones(), split(d.get(regs, lane)));
        let (strips, columns) = match (rows, group, first_lane) {
            (128, _, 0) => (Patch::ALL_STRIPS, instruction.n),
            (64, CtaGroup::One, 0 | 16) => (0b0101_0101 << (first_lane / 16), instruction.n),
            (64, CtaGroup::Two, 0) => (Patch::ALL_STRIPS, instruction.n / 2),
            _ => {
                return fault(
                    FaultKind::Misaligned,
                    format!("an accumulator of {rows} rows starts at lane {first_lane}"),
                );
            }
        };
        let beside_d = |address: u64, columns: u32| match split(address) {
            (lane, first) if lane == first_lane => Ok(Patch::new(strips, first, columns)),
            (lane, _) => {
                fault(FaultKind::Misaligned, format!("an operand starts at lane {lane}, and D at {first_lane}"))
            }
        };
        let a = match (a_in_tmem, instruction.a.major) {
            (false, major) => Source::Shared(Descriptor::of_tcgen05(a.get(regs, lane), major)?),
            (true, Major::K) => Source::Tensor(beside_d(a.get(regs, lane), 8)?),
            (true, _) => return fault(FaultKind::IllegalInstruction, "an A in tensor memory cannot be transposed"),
        };
        // The top two bits of a scale's address may repeat its byte, which the instruction descriptor gives.
        let scale = |address: u64, lines: u32| beside_d(address & 0x3FFF_FFFF, lines.div_ceil(32));
        let scales = scales.map(|[a, b]| Ok([scale(a.get(regs, lane), rows)?, scale(b.get(regs, lane), columns)?]));
        let mma = Mma {
            instruction,
            rows,
            d: Patch::new(strips, first, columns),
            a,
            b: Descriptor::of_tcgen05(regs.get(b, lane), instruction.b.major)?,
            scales: scales.transpose()?,
            accumulates: regs.pred(accumulate) >> lane & 1 != 0,
        };
        for rank in each(ranks) {
            let block = &mut cx.blocks[rank];
            mma.inputs()
                .chain([&mma.d])
                .try_for_each(|patch| block.tensor_core.memory.range(&patch.columns).map(drop))?;
            if let Some(check) = &mut cx.check {
                mma.check(check, block, rank, instruction.n / ranks.count_ones(), lane)?;
            }
        }
        if let Some(meter) = cx.meter().filter(|_| instruction.acc_ty.is_float()) {
            meter.counters.flops += u64::from(2 * instruction.m * instruction.n * instruction.k());
        }
        enqueue(cx, lane, ranks, Work::Mma(mma));
        Ok(())
    }))
}

impl Mma {
    /// What it reads of tensor memory, apart from D.
    fn inputs(&self) -> impl Iterator<Item = &Patch> {
        let a = if let Source::Tensor(patch) = &self.a { Some(patch) } else { None };
        a.into_iter().chain(self.scales.iter().flatten())
    }

    /// Records the accesses to one block, which holds `b_lines` columns of B.
    fn check(&self, check: &mut Checker<'_>, block: &mut Block, rank: usize, b_lines: u32, lane: usize) -> Step {
        let Instruction { m, n, a, b, .. } = self.instruction;
        let usage = TensorUse::Mma { column: self.d.columns.start as u16, shape: [m as u16, n as u16] };
        for patch in self.inputs().chain(self.accumulates.then_some(&self.d)) {
            check.use_tensor_memory(usage, 1 << lane, rank, patch, Intent::Read)?;
        }
        check.use_tensor_memory(usage, 1 << lane, rank, &self.d, Intent::Write)?;
        let mut visit = check.issue(Stream::TensorCore, 1 << lane);
        let mut read = |matrix: Descriptor, lines: u32, element: Element| {
            matrix.for_each_chunk(0..lines, |offset, _, _| {
                block.shared.range(offset, 16)?;
                visit.read(SharedPlace { rank, offset }.address(), element.used_bytes(), 1 << lane)
            })
        };
        if let Source::Shared(matrix) = self.a {
            read(matrix, self.rows, a.element)?;
        }
        read(self.b, b_lines, b.element)
    }

    pub fn run(&self, blocks: &mut [Block], ranks: Mask) -> Step {
        let (instruction, mut b) = (&self.instruction, [[0; 32]; 256]);
        let share = (instruction.n / ranks.count_ones()) as usize;
        for (rank, lines) in each(ranks).zip(b.chunks_mut(share)) {
            self.b.gather(&mut blocks[rank].shared, 0, lines, |chunk| instruction.b.element.expand(chunk))?;
        }
        each(ranks).try_for_each(|rank| self.run_in(&mut blocks[rank], &b[..instruction.n as usize]))
    }

    fn run_in(&self, block: &mut Block, b: &[Line]) -> Step {
        let mut strips = Vec::with_capacity(STRIPS);
        for (order, index) in each(self.d.strips).enumerate() {
            let (first_row, mut a) = (16 * order % self.rows as usize, [[0; 32]; 16]);
            match &self.a {
                Source::Shared(matrix) => {
                    let expand = |chunk| self.instruction.a.element.expand(chunk);
                    matrix.gather(&mut block.shared, first_row as u32, &mut a, expand)?;
                }
                Source::Tensor(patch) => {
                    for (at, column) in block.tensor_core.memory.range(&patch.columns)?.iter().enumerate() {
                        for (line, word) in a.iter_mut().zip(column[index]) {
                            line.as_chunks_mut().0[at] = word.to_le_bytes();
                        }
                    }
                }
            }
            strips.push(Strip { index, first_row, a });
        }
        let memory = &mut block.tensor_core.memory;
        let mut scales: [Vec<Column>; 2] = Default::default();
        for (words, patch) in scales.iter_mut().zip(self.scales.iter().flatten()) {
            words.extend_from_slice(memory.range(&patch.columns)?);
        }
        let product = Product { instruction: &self.instruction, scales, accumulates: self.accumulates };
        let d = memory.range(&self.d.columns)?;
        for (strips, b) in strips.chunks(self.rows as usize / 16).zip(b.chunks(d.len())) {
            product.run(strips, b, d);
        }
        Ok(())
    }
}
