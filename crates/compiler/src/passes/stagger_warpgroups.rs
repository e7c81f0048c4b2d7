//! Has the warpgroups of the compiler's own math role take turns on the tensor cores.
//!
//! Where a loop does much arithmetic between two products, as attention does, warpgroups that start together stay
//! together: the tensor cores idle while all of them compute. So each gives up the turn for that stretch, and holds it
//! for the rest of the trip and the start of the next.
//!
//! A warpgroup that holds the turn may wait for a slot. The others have freed theirs by then, since the stretch awaits
//! all earlier products, and a pipe of two stages needs no more. It must not wait at a barrier, so this pass comes after
//! those are placed.

use warploom_ir::{Block, Inst, Machine, Op};

use crate::error::Result;
use crate::unit::Unit;

/// The fewest operations for each thread that are worth the wait between one turn and the next.
const WORTHWHILE: u32 = 192;

pub fn run(unit: &mut Unit) -> Result {
    if !unit.achieved.is_some_and(|achieved| achieved.roles) || unit.pipes.iter().any(|pipe| pipe.stages < 2) {
        return Ok(());
    }
    unit.with_body(|unit, body| {
        let groups = body.insts.iter_mut().filter(|inst| matches!(inst.op, Op::Roles(_)));
        for role in groups.flat_map(|inst| &mut inst.blocks) {
            let (id, start) = (role.args[0], unit.shared_bytes.next_multiple_of(8));
            let takers = unit.roles[&id].warps / 4;
            let end = start + 8 * takers + 4;
            if takers > 1 && end <= unit.options.target.shared_bytes() && stagger(unit, role) {
                let plan = unit.roles.get_mut(&id).expect("every role has a plan");
                (plan.turns, plan.staggered) = (Some(start), true);
                unit.shared_bytes = end;
            }
        }
    });
    Ok(())
}

/// Returns whether any loop of the block now takes turns.
fn stagger(unit: &Unit, block: &mut Block) -> bool {
    let mut any = false;
    for mut inst in std::mem::take(&mut block.insts) {
        let span = inst.span;
        let [take, pass] = [Op::TakeTurn, Op::PassTurn].map(|op| Inst::new(op, &[], span));
        if let (Op::Loop { .. }, [body]) = (&inst.op, &mut inst.blocks[..])
            && let Some([before, after]) = stretch(unit, body)
        {
            body.insts.insert(after, take.clone());
            body.insts.insert(before + 1, pass.clone());
            block.insts.extend([take, inst, pass]);
            any = true;
        } else {
            inst.blocks.iter_mut().for_each(|nested| any |= stagger(unit, nested));
            block.insts.push(inst);
        }
    }
    any
}

/// The positions of the two products between which a trip does most of its arithmetic, if it should take turns.
fn stretch(unit: &Unit, body: &Block) -> Option<[usize; 2]> {
    let is_product = |inst: &Inst| matches!(inst.op, Op::Machine(Machine::Wgmma { .. }));
    let nests_products = |inst: &Inst| inst.blocks.iter().any(|nested| nested.any(&is_product));
    if body.any(&|inst| inst.op == Op::Barrier || nests_products(inst)) {
        return None;
    }
    let work = |insts: &[Inst]| -> u32 {
        let arithmetic = insts.iter().filter(|inst| inst.op.is_elementwise());
        arithmetic.filter_map(|inst| unit.layouts.get(&inst.results[0])).map(|layout| layout.registers() as u32).sum()
    };
    let products: Vec<usize> = (0..body.insts.len()).filter(|&position| is_product(&body.insts[position])).collect();
    products.windows(2).map(|pair| [pair[0], pair[1]]).find(|&[before, after]| {
        let between = &body.insts[before..after];
        let drains = |inst: &Inst| matches!(inst.op, Op::Machine(Machine::AwaitDots { newer: 0, .. }));
        between.iter().any(drains) && work(between) >= WORTHWHILE.max(work(&body.insts) * 7 / 8)
    })
}
