//! Lets a pointer load that is reshaped or transposed, and then pushed, still be built in its slot.
//!
//! The change of shape moves from the loaded tile to its pointers and its mask, where it costs nothing.

use rustc_hash::FxHashSet;
use warploom_ir::{Block, Inst, Op, Tile, Value};

use crate::analysis::{shape_relation, use_counts};
use crate::passes::build::Build;
use crate::unit::Unit;

pub fn run(unit: &mut Unit, body: &mut Block) {
    if !unit.f.pipes.is_empty() {
        visit(unit, &use_counts(&unit.f, body), body);
    }
}

fn visit(unit: &mut Unit, uses: &[u32], block: &mut Block) {
    let (mut pushed, mut shaped) = (Vec::new(), FxHashSet::default());
    for inst in &mut block.insts {
        inst.blocks.iter_mut().for_each(|nested| visit(unit, uses, nested));
        match &inst.op {
            Op::Reshape { .. } | Op::Permute { .. } => _ = shaped.insert(inst.results[0]),
            Op::Push { values, .. } => pushed.extend(values.iter().copied().filter(|value| shaped.contains(value))),
            _ => {}
        }
    }
    pushed.into_iter().for_each(|value| _ = as_load(unit, uses, &mut block.insts, value));
}

/// The position of the load that defines `value`, after making it one if it is only another shape of a load.
fn as_load(unit: &mut Unit, uses: &[u32], insts: &mut Vec<Inst>, value: Value) -> Option<usize> {
    let position = |insts: &[Inst]| insts.iter().position(|inst| inst.results.contains(&value));
    let own = position(insts).filter(|_| uses[value.index()] == 1)?;
    let change = insts[own].op.clone();
    let (Op::Reshape { x } | Op::Permute { x, .. }) = change else {
        return matches!(change, Op::Load { .. }).then_some(own);
    };
    shape_relation(&unit.f, &change, value).filter(|_| !unit.f.tile(x).is_scalar())?;
    let at = as_load(unit, uses, insts, x)?;
    insts.remove(position(insts)?);

    let (mut load, mut out, shape) = (insts.remove(at), Vec::new(), unit.f.shape(value).to_vec());
    let mut build = Build { f: &mut unit.f, out: &mut out, span: load.span };
    load.op.each_operand_mut(|operand| {
        let (mut op, tile) = (change.clone(), Tile::new(build.f.elem(*operand), &shape));
        op.each_operand_mut(|x| *x = *operand);
        *operand = build.value(op, tile);
    });
    load.results[0] = value;
    insts.splice(at..at, out.into_iter().chain([load]));
    position(insts)
}
