//! Shows the checker each multicast that a warp reaches, even if its predicate holds in no lane.

use warploom_ptx::{Instr, Tma, Ty};

use crate::decode::{Decoded, Decoder};
use crate::lanes::first;
use crate::memory::RANK_SHIFT;
use crate::program::{Action, Guard, Op};

/// Any other instruction comes back as it is.
pub(crate) fn watch_multicast(dec: &mut Decoder, instr: &Instr, op: Op) -> Decoded<Op> {
    let Instr::Tma(Tma::Load { dst, map, coords, multicast: Some(_), .. }) = instr else { return Ok(op) };
    let Op { guard, action: Action::Effect(copy) } = op else { return Ok(op) };
    let (dst, map, coords) = (dec.pointer(*dst)?, dec.source(*map, Ty::B64)?, dec.sources(coords, Ty::S32)?);
    let action = Action::effect(move |cx, lanes| {
        let (regs, lane) = (&cx.warp.regs, first(lanes));
        if let Some(check) = &mut cx.check {
            let corner = coords.iter().rev().map(|&slot| regs.row(slot)[lane] as i32).collect();
            check.reach_multicast(lane, dst.get(regs, lane) as u32 % (1 << RANK_SHIFT), regs.get(map, lane), corner)?;
        }
        match lanes & guard.lanes(regs) {
            0 => Ok(()),
            active => copy(cx, active),
        }
    });
    Ok(Op { guard: Guard::ALWAYS, action })
}
