//! The scalars that a launch can compute from its arguments.

use warploom_ir::{BinaryOp, DType, Op, Value};

use super::Definitions;
use crate::HostExpr;
use crate::unit::Unit;

/// The value as a small tree over the function's parameters, if it is one.
pub fn on_host(unit: &Unit, definitions: &Definitions, value: Value) -> Option<HostExpr> {
    within(unit, definitions, value, &mut 64)
}

fn within(unit: &Unit, definitions: &Definitions, value: Value, budget: &mut u32) -> Option<HostExpr> {
    *budget = budget.checked_sub(1)?;
    let f = &unit.f;
    let dtype = Some(f.dtype(value)).filter(|dtype| dtype.is_int() && f.tile(value).is_scalar())?;
    let mut operand = |value: Value| within(unit, definitions, value, budget);
    let binary = |op, dtype, a, b| HostExpr::Binary { op, dtype, operands: Box::new([a, b]) };
    let cast = |from, to, x| HostExpr::Cast { from, to, x: Box::new(x) };
    Some(match definitions.get(value) {
        None => HostExpr::Argument(f.params.iter().position(|param| param.value == value)?),
        Some(&Op::Const(bits)) => HostExpr::Const(bits),
        Some(&Op::Hint { x, .. } | &Op::Bitcast { x }) => operand(x)?,
        Some(&Op::Cast { x, .. }) => cast(f.dtype(x), dtype, operand(x)?),
        Some(&Op::Binary { op, a, b }) => binary(op, dtype, operand(a)?, operand(b)?),
        Some(&Op::AddPtr { ptr, offset }) => {
            let size = HostExpr::Const(f.elem(ptr).pointee()?.bytes().into());
            let bytes = binary(BinaryOp::Mul, DType::U64, cast(f.dtype(offset), DType::U64, operand(offset)?), size);
            binary(BinaryOp::Add, DType::U64, operand(ptr)?, bytes)
        }
        Some(_) => return None,
    })
}
