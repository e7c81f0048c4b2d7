//! Where the expressions and assignments of thread-level code differ from those of tile code.
//!
//! The arithmetic is C's, as it is in NVIDIA Warp: integers divide toward zero, constants included, and a float's
//! division is correctly rounded. `and` and `or` stop as soon as they know their answer.

use warploom_ir::{BinaryOp, CompareOp, DType, Op, UnaryOp};

use super::{Arg, Builder, Val};
use crate::Constant;
use crate::error::Fallible;
use crate::syntax::{Expr, ExprKind, Operator, Prefix};
use crate::threads::{Form, component};

impl Builder {
    /// A binary operator, by the rules of the function that it is written in.
    pub fn operate(&mut self, op: Operator, a: &Val, b: &Val) -> Fallible<Val> {
        if !self.frame.threads {
            return self.binary(op, a, b);
        }
        if a.form() != Form::Scalar || b.form() != Form::Scalar {
            return self.vector_binary(op, a, b);
        }
        let is_number = |value: &Val| matches!(value, Val::Tile(_)) || value.is_number();
        Ok(match (op, a, b) {
            (
                Operator::Div | Operator::FloorDiv | Operator::Mod,
                &Val::Const(Constant::Int(a)),
                &Val::Const(Constant::Int(b)),
            ) if let Some(quotient) = a.checked_div(b) => {
                Val::Const(Constant::Int(if op == Operator::Mod { a % b } else { quotient }))
            }
            (_, Val::Const(_), Val::Const(_)) => self.binary(op, a, b)?,
            (Operator::Div | Operator::FloorDiv, ..) if is_number(a) && is_number(b) => {
                let [x, y] = self.promote(a, b, true)?;
                let float = self.function.dtype(x).is_float();
                let quotient = self.arithmetic(if float { BinaryOp::DivExact } else { BinaryOp::Div }, x, y).into();
                if float && op == Operator::FloorDiv { self.expand("floor", [quotient])? } else { quotient }
            }
            (Operator::Pow, Val::Tile(_), &Val::Const(Constant::Int(exponent @ 1..=8))) => {
                (1..exponent).try_fold(a.clone(), |power, _| self.binary(Operator::Mul, &power, a))?
            }
            (Operator::Pow, ..) if is_number(a) && is_number(b) => {
                let [x, y] = self.promote(a, b, false)?;
                self.expand("pow", [x.into(), y.into()])?
            }
            _ => self.binary(op, a, b)?,
        })
    }

    /// A unary operator, by the rules of the function that it is written in.
    pub fn prefixed(&mut self, prefix: Prefix, operand: &Val) -> Fallible<Val> {
        if !self.frame.threads {
            return self.unary(prefix, operand);
        }
        self.each_part(std::slice::from_ref(operand), |this, part| match (prefix, &part[0]) {
            (Prefix::Minus, &Val::Tile(x)) if this.number_type(x)?.is_float() && !this.function.dtype(x).is_fp8() => {
                Ok(this.emit_like(Op::Unary { op: UnaryOp::Neg, x }, x).into())
            }
            (Prefix::Not, &Val::Tile(x)) => {
                let holds = this.cast(x, DType::Bool.into())?;
                this.unary(prefix, &holds.into())
            }
            (_, part) => this.unary(prefix, part),
        })
    }

    /// Vectors are equal if all their numbers are.
    pub(super) fn ordered(&mut self, op: CompareOp, a: &Val, b: &Val) -> Fallible<Val> {
        if a.form() == Form::Scalar || a.form() != b.form() || !matches!(op, CompareOp::Eq | CompareOp::Ne) {
            return self.compare(op, a, b);
        }
        let each = self.each_part(&[a.clone(), b.clone()], |this, parts| this.compare(op, &parts[0], &parts[1]))?;
        let (join, start) = if op == CompareOp::Eq { (Operator::And, true) } else { (Operator::Or, false) };
        each.leaves().into_iter().try_fold(Val::of(start), |all, one| self.binary(join, &all, &one.into()))
    }

    /// `and` or `or`, which evaluates an operand only in the threads that need it.
    pub(super) fn short_circuit(&mut self, op: Operator, operands: &[Expr]) -> Fallible<Val> {
        let [first, rest @ ..] = operands else { return Ok(Val::NONE) };
        let (value, decisive) = (self.eval(first)?, op == Operator::Or);
        match value {
            _ if rest.is_empty() => Ok(value),
            Val::Tile(value) => {
                let holds = self.cast(value, DType::Bool.into())?;
                self.unless(holds, decisive, |this| this.short_circuit(op, rest)).map(Val::from)
            }
            _ if self.truth(&value)? == decisive => Ok(value),
            _ => self.short_circuit(op, rest),
        }
    }

    /// The calls that mean more in thread-level code: of a type, and of some of Python's builtins.
    pub(super) fn thread_call(&mut self, callee: &Val, args: &[Arg]) -> Fallible<Option<Val>> {
        let name = if let Val::Const(Constant::Builtin(builtin)) = callee { builtin.name() } else { "" };
        let values: Vec<Val> = args.iter().map(|arg| arg.val.clone()).collect();
        Ok(Some(match (name, &values[..]) {
            ("", [x]) if let Val::Const(Constant::Type(tile)) = callee => self.number_as(x, tile.elem.repr())?.into(),
            ("float" | "int" | "bool", [x @ Val::Tile(_)]) => {
                self.number_as(x, self.item(&self.arg(callee.clone()))?.dtype)?.into()
            }
            ("len", [Val::Array(array)]) if !array.shape.is_empty() => array.shape[0].clone(),
            ("abs" | "min" | "max", _)
                if values.len() > usize::from(name != "abs") && values[0].form() != Form::Scalar =>
            {
                self.each_part(&values, |this, parts| {
                    this.call(callee, parts.iter().map(|part| this.arg(part.clone())).collect(), Vec::new())
                })?
            }
            _ => return Ok(None),
        }))
    }

    /// A vector that the host made, such as a global `wl.vec3(0, 0, -9.8)`, as one of the kernel's.
    pub(super) fn adopt_vector(&mut self, value: Val) -> Fallible<Val> {
        if let Val::Const(Constant::Object(object)) = &value
            && let Ok(Some(Constant::Tuple(described))) = object.resolve("_described")
            && let [Constant::Str(name), numbers] = &described[..]
        {
            return self.construct(name, &self.arg(numbers.clone()));
        }
        Ok(value)
    }

    /// `of[index]`, if `of` is one of the thread level's values.
    pub(super) fn thread_index(&mut self, of: &Val, index: &Arg) -> Fallible<Option<Val>> {
        if let Some(array) = self.as_array(of) {
            let place = self.subarray(&array, index)?;
            return self.read(place, false).map(Some);
        }
        matches!(of, Val::Vector(_)).then(|| self.vector_part(of, index.val.items(), index.span)).transpose()
    }

    /// `target = value`, or with an operator `target op= value`, where the target is part of an array or a vector.
    pub(super) fn assign_part(&mut self, target: &Expr, op: Option<Operator>, value: Val) -> Fallible<()> {
        let (root, path) = self.path(target)?;
        let whole = self.eval(root)?;
        self.blame(target.at);
        let indices = self.arg(Val::from_iter(path));
        if let Some(array) = self.as_array(&whole) {
            let place = self.subarray(&array, &indices)?;
            let value = match op {
                Some(op) if self.update_atomically(&place, op, &value)? => return Ok(()),
                Some(op) => self.read(place.clone(), false).and_then(|old| self.operate(op, &old, &value))?,
                None => value,
            };
            return self.write(&place, &value, false);
        }
        if whole.form() == Form::Scalar || !matches!(root.kind, ExprKind::Name(_)) {
            let mistake = self.error(format!("{} cannot be changed in place", self.describe(&whole)));
            return Err(mistake.advise("only arrays, and variables that hold vectors, can; make one with `wl.local`"));
        }
        let (path, span) = (indices.val.items(), indices.span);
        let value = match op {
            Some(op) => self.vector_part(&whole, path, span).and_then(|old| self.operate(op, &old, &value))?,
            None => value,
        };
        let changed = self.vector_with(&whole, path, span, &value)?;
        self.assign(root, changed)
    }

    /// Splits `a[i][j].x` into `a` and the indices `i`, `j` and 0.
    fn path<'a>(&mut self, target: &'a Expr) -> Fallible<(&'a Expr, Vec<Val>)> {
        let (of, index) = match &target.kind {
            ExprKind::Index(parts) => (&parts[0], Ok(&parts[1])),
            ExprKind::Attribute(of, name) if let Some(index) = component(name) => (&**of, Err(index)),
            _ => return Ok((target, Vec::new())),
        };
        let (root, mut path) = self.path(of)?;
        let index = index.map_or_else(|index| Ok(Val::of(index)), |index| self.eval(index))?;
        path.extend_from_slice(index.items());
        Ok((root, path))
    }
}
