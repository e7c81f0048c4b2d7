//! Operators on compile-time values, which follow Python: `-7 // 2` is -4, and nothing wraps.

use std::cmp::Ordering;

use warploom_ir::CompareOp;

use super::{Builder, Val};
use crate::error::{Fallible, Mistake};
use crate::number::Number;
use crate::syntax::{Operator, Prefix};
use crate::{Constant, limits};

const OVERFLOW: &str = "this constant needs more than the limit of 127 bits";
const ZERO_DIVISION: &str = "division by zero";

impl Builder {
    /// Python's `bool`, of a value that is known at compile time.
    pub fn truth(&mut self, value: &Val) -> Fallible<bool> {
        if let Val::Vector(_) | Val::Array(_) = value {
            let mistake = self.error(format!("{} is neither true nor false", self.describe(value)));
            return Err(mistake.advise("compare it, or one of its numbers; test for an array with `is not None`"));
        }
        Ok(match value {
            Val::Const(Constant::None) => false,
            Val::Const(Constant::Str(text)) => !text.is_empty(),
            Val::Const(Constant::Object(object)) => {
                let ask = |method| match object.resolve(method) {
                    Ok(Some(Constant::Object(method))) => Some(method.call(&[], &[])),
                    _ => None,
                };
                let answer = ask("__bool__").or_else(|| ask("__len__")).transpose().map_err(|why| self.error(why))?;
                answer.as_ref().and_then(Number::of).is_none_or(|number| number.as_f64() != 0.0)
            }
            Val::Const(constant) => Number::of(constant).is_none_or(|number| number.as_f64() != 0.0),
            Val::Tuple(items) => !items.is_empty(),
            Val::Tile(_) => return Err(self.expected(&self.arg(value.clone()), "a compile-time condition")),
            _ => true,
        })
    }

    pub(super) fn fold_unary(&mut self, prefix: Prefix, operand: &Val) -> Fallible<Val> {
        let number = operand.to_constant().as_ref().and_then(Number::of);
        Ok(Val::Const(match (prefix, number) {
            (Prefix::Not, _) => Constant::Bool(!self.truth(operand)?),
            (Prefix::Minus, Some(Number::Int(x))) => {
                Constant::Int(x.checked_neg().ok_or_else(|| self.error(OVERFLOW))?)
            }
            (Prefix::Minus, Some(Number::Float(x))) => Constant::Float(-x),
            (Prefix::Plus, Some(Number::Int(x))) => Constant::Int(x),
            (Prefix::Plus, Some(Number::Float(x))) => Constant::Float(x),
            (Prefix::Invert, Some(Number::Int(x))) => Constant::Int(!x),
            _ => return Err(self.error(format!("this operator does not apply to {}", self.describe(operand)))),
        }))
    }

    pub(super) fn fold_binary(&mut self, op: Operator, a: &Val, b: &Val) -> Fallible<Val> {
        use Constant::{Bool, Int, Str};
        let folded = match (op, a, b) {
            (Operator::Add, Val::Tuple(a), Val::Tuple(b)) => return self.tuple([&a[..], b].concat()),
            (Operator::Mul, Val::Tuple(items), Val::Const(Int(n)))
            | (Operator::Mul, Val::Const(Int(n)), Val::Tuple(items)) => {
                let count = (*n).clamp(0, limits::TUPLE_ITEMS as i128 + 1) as usize * items.len();
                return self.tuple(items.iter().cycle().take(count).cloned().collect());
            }
            (Operator::Add, Val::Const(Str(a)), Val::Const(Str(b))) => {
                self.check_string(a.len() + b.len())?;
                Some(Ok(Str([&**a, b].concat().into())))
            }
            (Operator::And, Val::Const(Bool(a)), Val::Const(Bool(b))) => Some(Ok(Bool(a & b))),
            (Operator::Or, Val::Const(Bool(a)), Val::Const(Bool(b))) => Some(Ok(Bool(a | b))),
            (Operator::Xor, Val::Const(Bool(a)), Val::Const(Bool(b))) => Some(Ok(Bool(a ^ b))),
            (_, Val::Const(a), Val::Const(b)) => match (Number::of(a), Number::of(b)) {
                (Some(Number::Int(a)), Some(Number::Int(b))) => integers(op, a, b),
                (Some(a), Some(b)) => floats(op, a.as_f64(), b.as_f64()),
                _ => None,
            },
            _ => None,
        };
        let folded = folded.ok_or_else(|| self.misapplied(op.symbol(), a, b))?;
        folded.map(Val::Const).map_err(|why| self.error(why))
    }

    pub(super) fn fold_compare(&self, op: CompareOp, a: &Val, b: &Val) -> Fallible<bool> {
        let order = || order(a, b).ok_or_else(|| self.misapplied("a comparison of order", a, b));
        Ok(match op {
            CompareOp::Eq => equal(a, b),
            CompareOp::Ne => !equal(a, b),
            CompareOp::Lt => order()?.is_some_and(Ordering::is_lt),
            CompareOp::Le => order()?.is_some_and(Ordering::is_le),
            CompareOp::Gt => order()?.is_some_and(Ordering::is_gt),
            CompareOp::Ge => order()?.is_some_and(Ordering::is_ge),
        })
    }

    pub fn misapplied(&self, what: &str, a: &Val, b: &Val) -> Mistake {
        let what = if what.contains(' ') { what.to_owned() } else { format!("`{what}`") };
        let (left, right) = (self.describe(a), self.describe(b));
        let mistake = self.error(match (a, b) {
            (Val::Tile(_), Val::Tile(_)) => format!("{what} has invalid operands of types {left} and {right}"),
            _ => format!("{what} does not apply to {left} and {right}"),
        });
        if a.is_none() || b.is_none() { mistake.advise("guard it with `if ... is not None:`") } else { mistake }
    }

    pub(super) fn check_string(&self, bytes: usize) -> Fallible<()> {
        if bytes > limits::STRING_BYTES {
            return Err(self.error(format!("this string is longer than the limit of {} bytes", limits::STRING_BYTES)));
        }
        Ok(())
    }
}

fn equal(a: &Val, b: &Val) -> bool {
    match (a, b) {
        (Val::Tuple(a), Val::Tuple(b)) => a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| equal(a, b)),
        (Val::Const(Constant::Object(object)), other) | (other, Val::Const(Constant::Object(object))) => {
            other.to_constant().is_some_and(|other| object.equals(&other))
        }
        (Val::ConstantType(a, _), Val::ConstantType(b, _)) => equal(a, b),
        (Val::ConstantType(_, Some(dtype)), other) | (other, Val::ConstantType(_, Some(dtype))) => {
            *other == Val::of(*dtype)
        }
        _ if a.is_number() && b.is_number() => order(a, b) == Some(Some(Ordering::Equal)),
        _ => a == b,
    }
}

/// `None` if the two cannot be compared, and `Some(None)` if one is a NaN.
fn order(a: &Val, b: &Val) -> Option<Option<Ordering>> {
    match (a, b) {
        (Val::Const(Constant::Str(a)), Val::Const(Constant::Str(b))) => Some(a.partial_cmp(b)),
        (Val::Const(a), Val::Const(b)) => Some(match (Number::of(a)?, Number::of(b)?) {
            (Number::Int(a), Number::Int(b)) => a.partial_cmp(&b),
            (a, b) => a.as_f64().partial_cmp(&b.as_f64()),
        }),
        (Val::Tuple(a), Val::Tuple(b)) => match a.iter().zip(b.iter()).find(|(a, b)| !equal(a, b)) {
            Some((a, b)) => order(a, b),
            None => Some(a.len().partial_cmp(&b.len())),
        },
        _ => None,
    }
}

/// `None` if the operator does not apply.
fn integers(op: Operator, a: i128, b: i128) -> Option<Result<Constant, &'static str>> {
    let amount = u32::try_from(b).ok();
    let rounded_up = || a.checked_rem(b).is_some_and(|rest| rest != 0 && (rest < 0) != (b < 0));
    let exact = match op {
        Operator::Div => return floats(op, a as f64, b as f64),
        Operator::Pow if b < 0 => return floats(op, a as f64, b as f64),
        Operator::FloorDiv | Operator::Mod if b == 0 => return Some(Err(ZERO_DIVISION)),
        Operator::Shl | Operator::Shr if b < 0 => return Some(Err("a shift cannot be negative")),
        Operator::Add => a.checked_add(b),
        Operator::Sub => a.checked_sub(b),
        Operator::Mul => a.checked_mul(b),
        Operator::FloorDiv => a.checked_div(b).map(|quotient| quotient - i128::from(rounded_up())),
        Operator::Mod => a.checked_rem(b).map(|rest| if rounded_up() { rest + b } else { rest }),
        Operator::Pow => amount.and_then(|power| a.checked_pow(power)),
        Operator::And => Some(a & b),
        Operator::Or => Some(a | b),
        Operator::Xor => Some(a ^ b),
        Operator::Shl => amount.and_then(|amount| a.checked_mul(2i128.checked_pow(amount)?)),
        Operator::Shr => Some(a >> b.min(127)),
        Operator::MatMul => return None,
    };
    Some(exact.map(Constant::Int).ok_or(OVERFLOW))
}

fn floats(op: Operator, a: f64, b: f64) -> Option<Result<Constant, &'static str>> {
    let modulo = || if a % b != 0.0 && (a % b < 0.0) != (b < 0.0) { a % b + b } else { a % b };
    Some(Ok(Constant::Float(match op {
        Operator::Div | Operator::FloorDiv | Operator::Mod if b == 0.0 => return Some(Err(ZERO_DIVISION)),
        Operator::Add => a + b,
        Operator::Sub => a - b,
        Operator::Mul => a * b,
        Operator::Div => a / b,
        Operator::FloorDiv => ((a - modulo()) / b).round(),
        Operator::Mod => modulo(),
        Operator::Pow => a.powf(b),
        _ => return None,
    })))
}
