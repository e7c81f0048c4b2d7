//! The matrix instructions of one warp: `mma`, `ldmatrix` and `stmatrix`.

use warploom_ptx::{Address, Mma, Operand, Reg, Space, Ty};

use super::tensor_core::{Product, fragment};
use crate::FaultKind;
use crate::decode::{Decoded, Decoder, Pointer};
use crate::lanes::{Mask, Row, build, each};
use crate::memory::Intent;
use crate::program::Action;
use crate::warp::{Context, Step, fault};

/// Waits for all 32 lanes. Unlike a barrier, a matrix instruction cannot do without those that have exited.
pub(super) fn whole_warp(cx: &Context<'_>, lanes: Mask) -> Step {
    cx.converge(lanes, Mask::MAX)?;
    if lanes == Mask::MAX { Ok(()) } else { fault(FaultKind::Barrier, "a matrix instruction needs all 32 lanes") }
}

pub(super) fn decode(dec: &mut Decoder, mma: &Mma) -> Decoded<Action> {
    let product = Product::new([mma.acc_ty, mma.a_ty, mma.b_ty], mma.k, mma.satfinite, false)?;
    let (halves, acc) = ((mma.k * mma.a_ty.bytes() / 16) as usize, product.registers_per_tile());
    if [mma.a.len(), mma.b.len(), mma.c.len(), mma.d.len()] != [2 * halves, halves, acc, acc] {
        return Err("the fragments do not have the sizes that the shape needs".into());
    }
    let (a, b, c) = (dec.sources(&mma.a, Ty::B32)?, dec.sources(&mma.b, Ty::B32)?, dec.sources(&mma.c, Ty::B32)?);
    let d = dec.results(&mma.d, Ty::B32)?;
    Ok(Action::effect(move |cx, lanes| {
        whole_warp(cx, lanes)?;
        let (a, b) = (fragment(&cx.warp.regs, &a), fragment::<8>(&cx.warp.regs, &b));
        product.run(&mut cx.warp.regs, &a, &b, &c, &d);
        Ok(())
    }))
}

/// The lanes that give the addresses of rows: eight for each matrix.
fn row_lanes(matrices: usize) -> Decoded<Mask> {
    match matrices {
        1 | 2 | 4 => Ok(Mask::MAX >> (32 - 8 * matrices)),
        _ => Err("the number of matrices must be 1, 2 or 4".into()),
    }
}

fn rows(cx: &mut Context<'_>, at: Pointer, intent: Intent, lanes: Mask, givers: Mask) -> Step<[*mut [u8; 16]; 32]> {
    whole_warp(cx, lanes)?;
    Ok(cx.access(Space::Shared, at, 16, intent, givers)?.map(<*mut u8>::cast))
}

/// Transposes an 8x8 matrix of 16-bit elements, whose rows lie one after another across the lanes.
fn transposed(matrix: &Row) -> Row {
    let element = |row: usize, column: usize| matrix[4 * row + column / 2] >> (column % 2 * 16) & 0xFFFF;
    build(|lane| element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4) << 16)
}

pub(super) fn ldmatrix(dec: &mut Decoder, trans: bool, d: &[Reg], addr: Address) -> Decoded<Action> {
    let (givers, d, at) = (row_lanes(d.len())?, dec.results(d, Ty::B32)?, dec.pointer(addr)?);
    Ok(Action::effect(move |cx, lanes| {
        let rows = rows(cx, at, Intent::Read, lanes, givers)?;
        if let Some(check) = &mut cx.check {
            let (addresses, mut visit) = (at.generic(&cx.warp.regs, Space::Shared), check.visit_together());
            each(givers).try_for_each(|giver| visit.read(addresses[giver], 16, lanes))?;
        }
        for (&d, rows) in d.iter().zip(rows.as_chunks::<8>().0) {
            // SAFETY: `access` checked each row.
            let bytes = rows.map(|row| unsafe { row.read() });
            let words = bytes.as_flattened().as_chunks().0;
            let matrix = build(|lane| u32::from_le_bytes(words[lane]));
            cx.warp.regs.write(d, if trans { transposed(&matrix) } else { matrix }, lanes);
        }
        Ok(())
    }))
}

pub(super) fn stmatrix(dec: &mut Decoder, trans: bool, addr: Address, values: &[Operand]) -> Decoded<Action> {
    let (givers, values, at) = (row_lanes(values.len())?, dec.sources(values, Ty::B32)?, dec.pointer(addr)?);
    Ok(Action::effect(move |cx, lanes| {
        let rows = rows(cx, at, Intent::Write, lanes, givers)?;
        let mut checked =
            cx.check.as_mut().map(|check| (check.visit_together(), at.generic(&cx.warp.regs, Space::Shared)));
        for (first, &value) in (0..).step_by(8).zip(&values) {
            let matrix = cx.warp.regs.row(value);
            let bytes = if trans { transposed(matrix) } else { *matrix }.map(u32::to_le_bytes);
            for (giver, bytes) in (first..).zip(bytes.as_flattened().as_chunks::<16>().0) {
                match &mut checked {
                    // SAFETY: `access` checked each row.
                    Some((visit, at)) => unsafe { visit.store(at[giver], lanes, rows[giver].cast(), bytes) }?,
                    // SAFETY: as above.
                    None => unsafe { rows[giver].write(*bytes) },
                }
            }
        }
        Ok(())
    }))
}
