//! Removes the instructions whose results nothing needs, such as the addresses of all but a vector's first element.

use warploom_ptx::{Entry, Statement};

pub fn prune(entry: &mut Entry) {
    let mut needed = vec![false; entry.reg_id_bound()];
    let mut kept = vec![false; entry.body.len()];
    // Going backwards settles all but what loops carry, which takes another pass.
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for (statement, kept) in entry.body.iter().zip(&mut kept).rev().filter(|(_, kept)| !**kept) {
            *kept = match statement {
                Statement::Instr { instr, .. } => {
                    let mut keep = instr.has_side_effects();
                    instr.for_each_write(|reg| keep |= needed[reg.id()]);
                    keep
                }
                _ => true,
            };
            if *kept {
                statement.for_each_read(|reg| changed |= !std::mem::replace(&mut needed[reg.id()], true));
            }
        }
    }
    let mut kept = kept.into_iter();
    entry.body.retain(|_| kept.next() == Some(true));
    entry.body.dedup_by(|later, earlier| {
        let both_places = matches!((&*later, &*earlier), (Statement::Loc(_), Statement::Loc(_)));
        if both_places {
            std::mem::swap(later, earlier);
        }
        both_places
    });
}
