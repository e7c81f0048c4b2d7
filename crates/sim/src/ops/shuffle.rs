//! Exchanges between the lanes of a warp.

use warploom_ptx::{AtomicOp, Operand, ShflMode, Ty, VoteMode, Warp};

use super::atomic::Combine;
use crate::FaultKind;
use crate::decode::{Decoded, Decoder, unsupported};
use crate::lanes::{GARBAGE, Mask, Registers, Row, Slot, build, each, first};
use crate::program::Action;
use crate::warp::{Context, Step, fault};

pub(super) fn decode(dec: &mut Decoder, instr: &Warp) -> Decoded<Action> {
    match *instr {
        Warp::Shfl { mode, d, in_range, a, lane, clamp, mask } => {
            let (d, in_range) = (dec.result(d, Ty::B32)?, in_range.map(|p| dec.result(p, Ty::Pred)).transpose()?);
            let (a, b, clamp) = (dec.source(a, Ty::B32)?, dec.source(lane, Ty::B32)?, dec.source(clamp, Ty::B32)?);
            collective(dec, mask, move |regs, team| {
                let (values, valid) = shuffle(mode, regs.row(a), regs.row(b), regs.row(clamp), team);
                regs.write(d, values, team);
                in_range.into_iter().for_each(|p| regs.write(p, valid, team));
            })
        }
        Warp::Vote { mode, d, p, mask } => {
            let (d, p) = (dec.result(d, if mode == VoteMode::Ballot { Ty::B32 } else { Ty::Pred })?, dec.guard(p)?);
            collective(dec, mask, move |regs, team| {
                let ayes = p.lanes(regs) & team;
                match mode {
                    VoteMode::Ballot => regs.write(d, [ayes; 32], team),
                    VoteMode::All => regs.write(d, [ayes == team; 32], team),
                    VoteMode::Any => regs.write(d, [ayes != 0; 32], team),
                    VoteMode::Uni => regs.write(d, [ayes == 0 || ayes == team; 32], team),
                }
            })
        }
        Warp::Redux { op, ty, d, a, mask } => {
            if ty.bits() != 32 || matches!(op, AtomicOp::Inc | AtomicOp::Dec | AtomicOp::Exch | AtomicOp::Cas) {
                return unsupported();
            }
            let (combine, d, a) = (Combine::new(op, ty)?, dec.result(d, ty)?, dec.source(a, ty)?);
            collective(dec, mask, move |regs, team| {
                let total = each(team).map(|lane| regs.get(a, lane)).reduce(|a, b| combine.apply(a, b, 0));
                regs.write(d, [total.unwrap_or(0) as u32; 32], team);
            })
        }
        Warp::Elect { leader, d, mask } => {
            let (leader, d) = (dec.optional_result(leader, Ty::B32)?, dec.result(d, Ty::Pred)?);
            collective(dec, mask, move |regs, team| {
                regs.write(leader, [first(team) as u32; 32], team);
                regs.set_pred(d, 1 << first(team), team);
            })
        }
        Warp::Activemask { d } => {
            let d = dec.result(d, Ty::B32)?;
            Ok(Action::compute(move |regs, lanes| regs.write(d, [lanes; 32], lanes)))
        }
    }
}

/// Waits for the lanes that the mask names, and runs `f` for each team: the active lanes that gave the same mask.
fn collective(
    dec: &mut Decoder,
    mask: Operand,
    f: impl Fn(&mut Registers, Mask) + Send + Sync + 'static,
) -> Decoded<Action> {
    let mask = dec.source(mask, Ty::B32)?;
    Ok(Action::effect(move |cx, lanes| {
        cx.converge(lanes, members(cx, mask, lanes)?)?;
        let (masks, mut rest) = (*cx.warp.regs.row(mask), lanes);
        while rest != 0 {
            let team = masks[first(rest)] & rest;
            f(&mut cx.warp.regs, team);
            rest &= !team;
        }
        Ok(())
    }))
}

/// The union of the active lanes' member masks, each of which must name its own lane.
pub(super) fn members(cx: &Context<'_>, mask: Slot, lanes: Mask) -> Step<Mask> {
    let masks = cx.warp.regs.row(mask);
    if masks.iter().fold(Mask::MAX, |all, mask| all & mask) == Mask::MAX {
        return Ok(Mask::MAX);
    }
    match each(lanes).find(|&lane| masks[lane] >> lane & 1 == 0) {
        Some(lane) => {
            fault(FaultKind::Barrier, format!("lane {lane} is not in its own member mask {:#010x}", masks[lane]))
                .map_err(|stop| stop.in_lane(lane))
        }
        None => Ok(each(lanes).fold(0, |union, lane| union | masks[lane])),
    }
}

/// Each lane's result, and whether its source was within its segment.
fn shuffle(mode: ShflMode, a: &Row, b: &Row, clamp: &Row, team: Mask) -> (Row, [bool; 32]) {
    let sources = build(|index| {
        let (lane, b, clamp) = (index as i32, (b[index] & 31) as i32, clamp[index] as i32);
        let segment = clamp >> 8 & 31;
        let bound = lane & segment | clamp & 31 & !segment;
        let source = match mode {
            ShflMode::Up => lane.wrapping_sub(b),
            ShflMode::Down => lane.wrapping_add(b),
            ShflMode::Bfly => lane ^ b,
            ShflMode::Idx => lane & segment | b & !segment,
        };
        let valid = if mode == ShflMode::Up { source >= bound } else { source <= bound };
        ((if valid { source } else { lane }) as u32 & 31, valid)
    });
    let value = |source: u32| if team >> source & 1 != 0 { a[source as usize] } else { GARBAGE };
    (build(|lane| value(sources[lane].0 & 31)), build(|lane| sources[lane].1))
}
