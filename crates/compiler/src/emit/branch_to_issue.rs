//! For comparison only: puts what one lane issues behind a branch on its saved predicate.
//!
//! Neighbours with the same predicate share a branch, as they would in an `if` written by hand.

use rustc_hash::FxHashSet;
use warploom_ptx::{Arith, BinaryOp, Control, Entry, Instr, Pred, Reg, Statement, Warp};

pub fn branch_to_issue(entry: &mut Entry) {
    let one_lane = one_lane_predicates(entry);
    let mut statements = std::mem::take(&mut entry.body).into_iter().peekable();
    while let Some(statement) = statements.next() {
        let Some(guard) = guard_of(&statement).filter(|guard| one_lane.contains(guard)) else {
            entry.body.push(statement);
            continue;
        };
        let (mut issued, end) = (vec![statement], entry.new_label());
        while let Some(next) = statements.next_if(|next| guard_of(next) == Some(guard) || can_precede(next, &issued)) {
            if guard_of(&next).is_some() { issued.push(next) } else { entry.body.push(next) }
        }
        entry.push_if(!Pred::from(guard), Control::Bra { target: end, uniform: false });
        for statement in issued {
            if let Statement::Instr { instr, .. } = statement {
                entry.push(instr);
            }
        }
        entry.body.push(Statement::Label(end));
    }
}

/// The predicate of `elect.sync`, and those that narrow it.
fn one_lane_predicates(entry: &Entry) -> FxHashSet<Reg> {
    let mut found = FxHashSet::default();
    for statement in &entry.body {
        match *statement {
            Statement::Instr { instr: Instr::Warp(Warp::Elect { d, .. }), .. } => _ = found.insert(d),
            Statement::Instr { instr: Instr::Arith(Arith::Binary { op: BinaryOp::And, d, a, b, .. }), .. }
                if [a, b].iter().filter_map(|operand| operand.reg()).any(|reg| found.contains(&reg)) =>
            {
                found.insert(d);
            }
            _ => {}
        }
    }
    found
}

fn guard_of(statement: &Statement) -> Option<Reg> {
    match *statement {
        Statement::Instr { guard: Some(guard), .. } if guard == guard.reg.into() => Some(guard.reg),
        _ => None,
    }
}

/// Whether this is arithmetic that can move up past `issued`, and so need not end the branch.
fn can_precede(statement: &Statement, issued: &[Statement]) -> bool {
    let Statement::Instr { guard: None, instr: instr @ (Instr::Arith(_) | Instr::Convert(_)) } = statement else {
        return matches!(statement, Statement::Loc(_));
    };
    let mut independent = true;
    for earlier in issued {
        instr.for_each_write(|written| earlier.for_each_read(|read| independent &= read != written));
        if let Statement::Instr { instr: earlier, .. } = earlier {
            earlier.for_each_write(|_| independent = false);
        }
    }
    independent
}
