//! Gives each role its warps and its named barrier, sizes the block, and checks who uses each pipe.
//!
//! `wgmma` and `setmaxnreg` need whole, aligned warpgroups. So the roles made of those come first, in their written
//! order, and the others share what follows.

use rustc_hash::FxHashMap;
use warploom_ir::{Block, Diagnostic, Inst, LoopKind, Op, PipeId, Role, Span, Value};

use crate::error::{Error, Result};
use crate::unit::{PipePlan, RolePlan, Unit};

const MAX_WARPS: u32 = 32;
/// Barrier 0 is the whole block's.
const NAMED_BARRIERS: u32 = 15;

pub fn run(unit: &mut Unit) -> Result {
    let (span, options) = (unit.f.span, &unit.options);
    if !(1..=16).contains(&options.cluster) {
        let message = format!("a cluster cannot have {} blocks", options.cluster);
        return Err(Error::mistake(span, message, "launch with `cluster` from 1 to 16"));
    }
    if options.cluster > 1 && !options.target.since_hopper() {
        return Err(Error::mistake(span, format!("{} has no clusters", options.target), "launch without `cluster`"));
    }
    let borrowed = unit.feeds_itself();
    unit.pipes = unit
        .f
        .pipes
        .iter()
        .map(|pipe| PipePlan { stages: pipe.stages, rings: 1, borrowed, ..Default::default() })
        .collect();
    unit.with_body(|unit, body| {
        let mut groups = Vec::new();
        body.walk(&mut |inst| groups.extend(matches!(inst.op, Op::Roles(_)).then_some(inst)));
        let mut widest = None;
        let mut owners = FxHashMap::default();
        for (group, inst) in groups.into_iter().enumerate() {
            let Op::Roles(roles) = &inst.op else { continue };
            widest = widest.max(Some(place(unit, inst, roles)?));
            for (role, block) in roles.iter().zip(&inst.blocks) {
                for (pipe, span, usage) in usages(block) {
                    if *owners.entry(pipe).or_insert(group) != group {
                        let message = format!("pipe `{}` is used by two groups of roles", unit.f.pipes[pipe.0].name);
                        return Err(Error::mistake(span, message, "make a pipe for each run of adjacent roles"));
                    }
                    record(unit, role, block.args[0], pipe, span, usage)?;
                }
            }
        }
        unit.warps = widest.unwrap_or(unit.warps);
        if unit.warps == 0 {
            return Err(Error::mistake(
                span,
                "a block needs at least one warp",
                "launch with `num_warps` of 1 or more",
            ));
        }
        Error::check_limit(span, "warps", unit.warps, MAX_WARPS, "launch with a smaller `num_warps`")?;
        (0..unit.pipes.len()).try_for_each(|pipe| check_ends(unit, pipe))
    })
}

/// Places one group of adjacent roles, and returns the warps that it needs.
fn place(unit: &mut Unit, inst: &Inst, roles: &[Role]) -> Result<u32> {
    let mut order: Vec<usize> = (0..roles.len()).collect();
    order.sort_by_key(|&index| !roles[index].warps.is_multiple_of(4));
    let (mut first_warp, mut barriers) = (0u32, 0u32);
    for index in order {
        let Role { warps, copies, span, .. } = roles[index];
        if warps == 0 || copies == 0 {
            return Err(Error::mistake(span, "this role has no warps", "give `warps` and `copies` of 1 or more"));
        }
        let plan = RolePlan { first_warp, warps, copies, barrier: barriers + 1, ..RolePlan::default() };
        unit.roles.insert(inst.blocks[index].args[0], plan);
        first_warp = first_warp.saturating_add(warps.saturating_mul(copies));
        Error::check_limit(span, "warps", first_warp, MAX_WARPS, "give the roles fewer warps or copies")?;
        barriers += if warps > 1 { copies } else { 0 };
        Error::check_limit(span, "named barriers", barriers, NAMED_BARRIERS, "use fewer roles of several warps")?;
    }
    // Beyond eight warps, registers run short and roles trade them, which takes whole warpgroups.
    Ok(if first_warp > 8 && roles.len() > 1 && unit.options.target.has_tma() {
        first_warp.next_multiple_of(4)
    } else {
        first_warp
    })
}

#[derive(Clone, Copy)]
enum Usage {
    Push { directed: bool },
    Pop { until_end: bool },
}

fn usages(role: &Block) -> Vec<(PipeId, Span, Usage)> {
    let mut usages = Vec::new();
    role.walk(&mut |inst| match inst.op {
        Op::Push { pipe, to, .. } => usages.push((pipe, inst.span, Usage::Push { directed: to.is_some() })),
        Op::Pop { pipe } => usages.push((pipe, inst.span, Usage::Pop { until_end: false })),
        Op::Loop { kind: LoopKind::Pipe(pipe), .. } => usages.push((pipe, inst.span, Usage::Pop { until_end: true })),
        _ => {}
    });
    usages
}

fn record(unit: &mut Unit, role: &Role, id: Value, pipe: PipeId, span: Span, usage: Usage) -> Result {
    let (name, plan) = (&unit.f.pipes[pipe.0].name, &mut unit.pipes[pipe.0]);
    let mistake = |message: String, advice: &str| Err(Error::mistake(span, message, advice));
    match usage {
        Usage::Push { .. } if plan.producer.is_some_and(|producer| producer != id) => {
            return mistake(format!("two roles push to pipe `{name}`"), "give each pushing role a pipe of its own");
        }
        Usage::Push { .. } if role.copies > 1 => {
            let message = format!("the {} copies of role \"{}\" all push to pipe `{name}`", role.copies, role.name);
            return mistake(message, "a pipe has one pusher: write a role and a pipe for each copy");
        }
        Usage::Push { directed } if plan.producer.is_some() && plan.directed != directed => {
            return mistake(
                format!("only some pushes to pipe `{name}` have `to=`"),
                "give `to=` on all of them, or none",
            );
        }
        Usage::Push { directed } => (plan.producer, plan.directed) = (Some(id), directed),
        Usage::Pop { until_end } => {
            plan.closes |= until_end;
            if !plan.consumers.contains(&id) {
                plan.consumers.push(id);
            }
        }
    }
    if plan.producer == Some(id) && plan.consumers.contains(&id) && !plan.borrowed {
        let message = format!("role \"{}\" both pushes to and pops from pipe `{name}`", role.name);
        return mistake(message, "a pipe leads to other roles; keep a role's own values in variables");
    }
    Ok(())
}

fn check_ends(unit: &mut Unit, index: usize) -> Result {
    let (pipe, plan) = (&unit.f.pipes[index], &mut unit.pipes[index]);
    let mistake = |what: &str, advice: &str| {
        Err(Diagnostic::new(pipe.span, format!("pipe `{}` {what}", pipe.name)).advise(advice).into())
    };
    match (plan.producer, &plan.consumers[..]) {
        (None, []) => Ok(()),
        (None, _) => mistake("is popped, but no role pushes to it", "push to it in an adjacent role"),
        (Some(_), []) => mistake("is pushed to, but no role pops it", "pop it in an adjacent role, or remove it"),
        _ if !(1..=256).contains(&pipe.stages) => mistake("needs from 1 to 256 stages", "change `stages`"),
        (_, [consumer]) if plan.directed => {
            plan.rings = unit.roles[consumer].copies;
            Ok(())
        }
        _ if plan.directed => mistake("has `to=`, and several roles pop it", "`to=` picks a copy of one role"),
        _ => Ok(()),
    }
}
