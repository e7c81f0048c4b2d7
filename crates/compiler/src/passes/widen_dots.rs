//! Gives a dot of fp8 operands the same ones in fp16, on targets whose tensor cores lack fp8. That is exact.
//! Where they lack block scales, a dot keeps its decoded operands.

use warploom_ir::{Block, DType, Function, Op};

use super::build::Build;
use crate::error::Result;
use crate::unit::Unit;

pub fn run(unit: &mut Unit) -> Result {
    if !unit.options.target.has_tensor_memory() {
        super::place_accumulators::forget_codes(&mut unit.f.body);
    }
    if !unit.options.target.has_fp8() {
        unit.with_body(|unit, body| block(&mut unit.f, body));
    }
    Ok(())
}

fn block(f: &mut Function, body: &mut Block) {
    for mut inst in std::mem::take(&mut body.insts) {
        inst.blocks.iter_mut().for_each(|nested| block(f, nested));
        if let Op::Dot { a, b, .. } = &mut inst.op
            && f.dtype(*a).is_fp8()
        {
            let mut build = Build { f, out: &mut body.insts, span: inst.span };
            [*a, *b] = [*a, *b].map(|operand| build.cast(operand, DType::F16));
        }
        body.insts.push(inst);
    }
}
