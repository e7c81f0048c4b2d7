//! What the operations that change a shape do to a tile's places.

use warploom_ir::{Function, Op, Value};
use warploom_layout::{Relation, Space};

/// The relation from the larger of an operation's tiles to the smaller, or from its operand to its result if they are
/// of one size. `None` for other operations, and for a reshape or a part that is not a matter of digits.
pub fn shape_relation(f: &Function, op: &Op, result: Value) -> Option<Relation> {
    let space = |value: Value| Space::new(f.shape(value));
    match op {
        Op::Reshape { x } => space(*x).reshape(f.shape(result)),
        Op::Permute { x, order } => Some(space(*x).permute(order)),
        Op::Broadcast { x } => {
            let (small, large) = (f.shape(*x), f.shape(result));
            let stretched = (0..large.len()).filter(|&axis| small.get(axis) != Some(&large[axis]));
            Some(space(result).collapse(stretched, small))
        }
        Op::Reduce { inputs, axis } => Some(space(inputs[0]).collapse([*axis], f.shape(result))),
        Op::Join { a, .. } => Some(space(result).collapse([f.shape(*a).len()], f.shape(*a))),
        Op::Part { x, axis, .. } => {
            let whole = space(*x);
            Some(whole.without(whole.highest(*axis, f.shape(*x)[*axis] / f.shape(result)[*axis])?))
        }
        _ => None,
    }
}
