//! Small vectors, matrices and quaternions. Each is a few scalars with a type, so the IR never sees one.

use std::rc::Rc;

use warploom_ir::{CompareOp, DType, Op, Tile, Value};

use super::{Form, Item};
use crate::Constant;
use crate::builtins::{self, Native, native};
use crate::error::{Fallible, Mistake};
use crate::eval::{Arg, Builder, Val};
use crate::number::Number;
use crate::syntax::Operator;

#[derive(Clone, PartialEq)]
pub struct Vector {
    pub item: Item,
    /// By rows.
    pub parts: Vec<Value>,
}

macro_rules! types {
    ($($name:ident)*) => {
        &[$(native(stringify!($name), "*values", |b, args| b.construct(stringify!($name), &args[0]))),*]
    };
}

pub static TYPES: &[Native] = types!(
    vec2 vec2f vec2d vec2h vec2i vec3 vec3f vec3d vec3h vec3i vec4 vec4f vec4d vec4h vec4i quat quatf quatd
    mat22 mat22f mat22d mat22h mat33 mat33f mat33d mat33h mat44 mat44f mat44d mat44h
);

/// What the prelude takes vectors apart and puts them together with.
pub static PRIVATE: &[Native] = &[
    // The kind of a value, as `vec3`, `quat` or `number`.
    native("_form", "x", |_, args| Ok(Val::of(&*args[0].val.form().to_string()))),
    native("_item", "dtype", |b, args| Ok(b.item(&args[0])?.to_val())),
    native("_parts", "x", |_, args| Ok(args[0].val.leaves().into_iter().collect())),
    native("_make", "form *values", |b, args| {
        let values = b.list(&args[1]);
        let parts: Vec<Value> = values.iter().flat_map(|value| value.val.leaves()).collect();
        match (Item::named(&b.text(&args[0])?), parts.first()) {
            (Some(item), Some(&first)) if item.count() as usize == parts.len() => {
                let dtype = b.function.dtype(first);
                Ok(Val::from_parts(Item { dtype, ..item }, parts.into_iter().map(|x| b.convert(x, dtype)).collect()))
            }
            _ => Err(b.error("these are not the sizes that this function takes").advise("see docs/threads.md")),
        }
    }),
    native("_each", "function *values", |b, args| {
        b.each_part(args[1].val.items(), |b, parts| {
            b.call(&args[0].val, parts.iter().map(|part| b.arg(part.clone())).collect(), Vec::new())
        })
    }),
    native("_expect", "x forms", |b, args| {
        let (found, forms) = (args[0].val.form().to_string(), b.text(&args[1])?);
        if forms.split(" or ").any(|form| found.starts_with(form)) {
            return Ok(Val::NONE);
        }
        Err(b.expected(&args[0], &format!("a {forms}")).advise("see the table of functions in docs/threads.md"))
    }),
];

/// The index that an attribute stands for.
pub fn component(name: &str) -> Option<u32> {
    ["x", "y", "z", "w"].into_iter().zip(0..).find(|(known, _)| *known == name).map(|(_, index)| index)
}

impl Item {
    pub(super) fn to_val(self) -> Val {
        builtins::find(TYPES, &self.to_string()).map_or(Val::of(self.dtype), Val::Const)
    }
}

impl Val {
    pub fn from_parts(item: Item, parts: Vec<Value>) -> Self {
        if item.form == Form::Scalar { Self::Tile(parts[0]) } else { Self::Vector(Rc::new(Vector { item, parts })) }
    }

    pub fn form(&self) -> Form {
        if let Self::Vector(vector) = self { vector.item.form } else { Form::Scalar }
    }
}

impl Vector {
    /// A vector's numbers, or a matrix's rows.
    pub fn rows(&self) -> Vec<Val> {
        let part = self.item.part();
        self.parts.chunks(part.count() as usize).map(|parts| Val::from_parts(part, parts.to_vec())).collect()
    }
}

impl Builder {
    /// A type of number, vector or matrix. Python's `float` and `int` have 32 bits.
    pub fn item(&self, arg: &Arg) -> Fallible<Item> {
        match &arg.val {
            Val::Const(Constant::Builtin(builtin)) if let Some(item) = Item::named(builtin.name()) => Ok(item),
            _ => self.dtype(arg).map(Item::from),
        }
    }

    /// Converts a number as C does. A constant keeps all the digits that the type has room for.
    pub fn number_as(&mut self, value: &Val, dtype: DType) -> Fallible<Value> {
        if let Some(number) = value.to_constant().as_ref().and_then(Number::of) {
            return Ok(self.splat(number.encode(dtype), Tile::scalar(dtype)));
        }
        let value = self.tensor(&self.arg(value.clone()))?;
        self.cast(value, dtype.into())
    }

    /// From nothing, which gives zeros; from one number for all; or from numbers and vectors, laid end to end.
    pub fn construct(&mut self, name: &str, values: &Arg) -> Fallible<Val> {
        self.require_threads(&format!("`wl.{name}`"))?;
        let item = Item::named(name).ok_or_else(|| self.error(format!("there is no type `{name}`")))?;
        let (count, mut parts) = (item.count() as usize, Vec::new());
        for value in self.list(values).iter().flat_map(|value| value.val.items()) {
            match value {
                Val::Vector(vector) => parts.extend(vector.parts.iter().map(|&part| self.convert(part, item.dtype))),
                number => parts.push(self.number_as(number, item.dtype)?),
            }
        }
        match parts[..] {
            [] => parts = vec![self.splat(0, Tile::scalar(item.dtype)); count],
            [all] => parts = vec![all; count],
            _ if parts.len() == count => {}
            _ => {
                let mistake = Mistake::new(values.span, format!("a {item} has {count} numbers, not {}", parts.len()));
                return Err(mistake.advise("give them all, or one for all, or none for zeros"));
            }
        }
        Ok(Val::from_parts(item, parts))
    }

    /// Applies a function of numbers to each position of vectors of one form. A number stands at every position.
    pub fn each_part(
        &mut self,
        values: &[Val],
        mut apply: impl FnMut(&mut Self, &[Val]) -> Fallible<Val>,
    ) -> Fallible<Val> {
        let mut vectors =
            values.iter().filter_map(|value| if let Val::Vector(v) = value { Some(v.item) } else { None });
        let Some(item) = vectors.next() else { return apply(self, values) };
        if let Some(other) = vectors.find(|other| other.form != item.form) {
            return Err(self.error(format!("{item} and {other} do not match")).advise("use operands of one size"));
        }
        let mut parts = Vec::new();
        for index in 0..item.count() as usize {
            let part = |value: &Val| if let Val::Vector(v) = value { v.parts[index].into() } else { value.clone() };
            let result = apply(self, &values.iter().map(part).collect::<Vec<_>>())?;
            parts.push(self.tensor(&self.arg(result))?);
        }
        Ok(Val::from_parts(Item { dtype: self.function.dtype(parts[0]), ..item }, parts))
    }

    /// An operator with a vector on at least one side.
    pub fn vector_binary(&mut self, op: Operator, a: &Val, b: &Val) -> Fallible<Val> {
        use Form::{Matrix, Quaternion, Scalar, Vector};
        let product = match (op, a.form(), b.form()) {
            (Operator::Mul | Operator::MatMul, Matrix(n), Matrix(m)) if n == m => "_matrix_by_matrix",
            (Operator::Mul | Operator::MatMul, Matrix(n), Vector(m)) if n == m => "_matrix_by_vector",
            (Operator::Mul | Operator::MatMul, Vector(n), Matrix(m)) if n == m => "_vector_by_matrix",
            (Operator::Mul, Quaternion, Quaternion) => "_quaternion_product",
            (Operator::Add | Operator::Sub | Operator::Mod, ..)
            | (Operator::Mul | Operator::Div, Scalar, _)
            | (Operator::Mul | Operator::Div, _, Scalar) => {
                return self.each_part(&[a.clone(), b.clone()], |this, parts| this.operate(op, &parts[0], &parts[1]));
            }
            _ => {
                let advice = "sizes must agree; between two vectors, call `wl.dot`, `wl.cw_mul` or `wl.cw_div`";
                return Err(self.misapplied(op.symbol(), a, b).advise(advice));
            }
        };
        self.expand(product, [a.clone(), b.clone()])
    }

    /// `vector[indices]`. An index that is known only at run time chooses among all the candidates.
    pub fn vector_part(&mut self, of: &Val, indices: &[Val], span: warploom_ir::Span) -> Fallible<Val> {
        let [index, rest @ ..] = indices else { return Ok(of.clone()) };
        let (rows, index) = self.rows_at(of, &Arg { val: index.clone(), span })?;
        let mut chosen = rows[0].clone();
        for (position, row) in (0u32..).zip(&rows).skip(1) {
            chosen = self.if_at(&index, position, row, &chosen)?;
        }
        self.vector_part(&chosen, rest, span)
    }

    /// The vector with `value` at the indices.
    pub fn vector_with(&mut self, of: &Val, indices: &[Val], span: warploom_ir::Span, value: &Val) -> Fallible<Val> {
        let item = match of {
            Val::Vector(vector) => vector.item,
            number => self.tensor(&self.arg(number.clone())).map(|number| self.function.dtype(number))?.into(),
        };
        let [index, rest @ ..] = indices else { return Ok(Val::from_parts(item, self.parts_as(item, value)?)) };
        let (rows, index) = self.rows_at(of, &Arg { val: index.clone(), span })?;
        let mut parts = Vec::new();
        for (position, row) in (0u32..).zip(&rows) {
            let changed = self.vector_with(row, rest, span, value)?;
            parts.extend(self.if_at(&index, position, &changed, row)?.leaves());
        }
        Ok(Val::from_parts(item, parts))
    }

    fn rows_at(&mut self, of: &Val, index: &Arg) -> Fallible<(Vec<Val>, Val)> {
        let Val::Vector(vector) = of else {
            let mistake = Mistake::new(index.span, format!("{} cannot be indexed", self.describe(of)));
            return Err(mistake.advise("a vector takes one index, and a matrix two"));
        };
        let rows = vector.rows();
        let index = self.checked_index(index, &Val::of(rows.len() as u32))?;
        Ok((rows, index))
    }

    fn if_at(&mut self, index: &Val, position: u32, then: &Val, otherwise: &Val) -> Fallible<Val> {
        match self.compare(CompareOp::Eq, index, &Val::of(position))? {
            Val::Tile(cond) => self.each_part(&[then.clone(), otherwise.clone()], |this, parts| {
                let [a, b] = this.promote(&parts[0], &parts[1], false)?;
                Ok(this.emit_like(Op::Select { cond, a, b }, a).into())
            }),
            known => Ok(if self.truth(&known)? { then } else { otherwise }.clone()),
        }
    }
}
