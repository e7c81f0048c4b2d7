//! Reading a builtin's arguments, with errors that point at the argument.

use std::sync::Arc;

use warploom_ir::{DType, Elem, Shape, Value};

use crate::Constant;
use crate::error::{Fallible, Mistake};
use crate::eval::{Arg, Builder, Val};

impl Builder {
    pub fn expected(&self, arg: &Arg, what: &str) -> Mistake {
        let found = self.describe(&arg.val);
        match arg.val {
            Val::Tile(value) if what.contains("compile-time") => {
                let mistake = Mistake::new(arg.span, format!("expected {what}, found a run-time {found}"));
                mistake.advise(if self.splat_bits(value).is_some() {
                    "a plain assignment makes a number a run-time value; write `NAME: tl.constexpr = ...`"
                } else {
                    "compute it only from parameters and locals that are annotated `tl.constexpr`"
                })
            }
            _ => Mistake::new(arg.span, format!("expected {what}, found {found}")),
        }
    }

    /// Reads the argument unless it is `None`.
    pub fn optional<T>(&self, arg: &Arg, read: fn(&Self, &Arg) -> Fallible<T>) -> Fallible<Option<T>> {
        (!arg.val.is_none()).then(|| read(self, arg)).transpose()
    }

    pub fn optional_tensor(&mut self, arg: &Arg) -> Fallible<Option<Value>> {
        (!arg.val.is_none()).then(|| self.tensor(arg)).transpose()
    }

    pub fn constant(&self, arg: &Arg) -> Fallible<Constant> {
        arg.val.to_constant().ok_or_else(|| self.expected(arg, "a compile-time value"))
    }

    pub fn int(&self, arg: &Arg) -> Fallible<i128> {
        match arg.val {
            Val::Const(Constant::Int(value)) => Ok(value),
            Val::Const(Constant::Bool(value)) => Ok(value.into()),
            Val::Const(Constant::Float(_)) => {
                Err(self.expected(arg, "a compile-time integer").advise("divide with `//`, or convert with `int`"))
            }
            _ => Err(self.expected(arg, "a compile-time integer")),
        }
    }

    /// A positive integer.
    pub fn count(&self, arg: &Arg) -> Fallible<u32> {
        let count = i32::try_from(self.int(arg)?).ok().filter(|&count| count > 0);
        count.map(i32::unsigned_abs).ok_or_else(|| self.expected(arg, "a positive integer below 2**31"))
    }

    pub fn flag(&mut self, arg: &Arg) -> Fallible<bool> {
        match arg.val {
            Val::Tile(_) => Err(self.expected(arg, "a compile-time bool")),
            _ => self.truth(&arg.val),
        }
    }

    pub fn text(&self, arg: &Arg) -> Fallible<Arc<str>> {
        match &arg.val {
            Val::Const(Constant::Str(text)) => Ok(text.clone()),
            _ => Err(self.expected(arg, "a string")),
        }
    }

    /// What a string stands for. `None` and the empty string stand for nothing.
    pub fn choice<T: Copy>(&self, arg: &Arg, choices: &[(&str, T)]) -> Fallible<Option<T>> {
        let Some(text) = self.optional(arg, Self::text)?.filter(|text| !text.is_empty()) else { return Ok(None) };
        match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text)) {
            Some((_, meaning)) => Ok(Some(*meaning)),
            None => {
                let names: Vec<String> = choices.iter().map(|(name, _)| format!("'{name}'")).collect();
                Err(self.expected(arg, &format!("one of {}", names.join(", "))))
            }
        }
    }

    /// A dtype or a pointer type, or what a block type is made of.
    pub fn elem(&self, arg: &Arg) -> Fallible<Elem> {
        match &arg.val {
            Val::Const(Constant::Type(tile)) => Ok(tile.elem),
            Val::ConstantType(_, Some(dtype)) => Ok((*dtype).into()),
            Val::Const(Constant::ForeignType("fp8e4b15")) => {
                Err(Mistake::new(arg.span, "only `.to` can make a value of type fp8e4b15")
                    .advise("keep its bytes as `tl.uint8`, and convert with `.to(..., bitcast=True)`"))
            }
            Val::Const(Constant::ForeignType(name)) => {
                Err(Mistake::new(arg.span, format!("no value can have the type {name}"))
                    .advise("the 8-bit floats of NVIDIA's GPUs are `tl.float8e4nv` and `tl.float8e5`"))
            }
            _ => Err(self.expected(arg, "a type such as `tl.float32`")),
        }
    }

    pub fn dtype(&self, arg: &Arg) -> Fallible<DType> {
        match self.elem(arg)? {
            Elem::Num(dtype) => Ok(dtype),
            Elem::Ptr(_) => Err(self.expected(arg, "a type of number")),
        }
    }

    /// The items of a tuple, or a lone value. A tuple whose one item is a tuple stands for that, so that both
    /// `x.reshape(4, 8)` and `x.reshape((4, 8))` work.
    pub fn list(&self, arg: &Arg) -> Vec<Arg> {
        let items = match arg.val.items() {
            [inner @ (Val::Tuple(_) | Val::Named(..))] => inner.items(),
            items => items,
        };
        items.iter().map(|item| Arg { val: item.clone(), span: arg.span }).collect()
    }

    pub fn extents(&self, arg: &Arg) -> Fallible<Shape> {
        self.checked_shape(
            self.list(arg)
                .iter()
                .map(|extent| {
                    self.count(extent)
                        .map_err(|why| why.or_advise("a tile is never empty; cover a run-time size with a mask"))
                })
                .collect::<Fallible<_>>()?,
        )
    }

    /// One of `rank` axes. A negative one counts from the end.
    pub fn axis(&self, arg: &Arg, rank: usize) -> Fallible<usize> {
        let axis = self.int(arg)?;
        let wrapped = usize::try_from(if axis < 0 { axis + rank as i128 } else { axis }).ok();
        let mistake = || Mistake::new(arg.span, format!("there is no axis {axis} in a tile of rank {rank}"));
        wrapped.filter(|&axis| axis < rank).ok_or_else(mistake)
    }

    /// A tile of pointers, and what they point to.
    pub fn pointers(&self, arg: &Arg) -> Fallible<(Value, DType)> {
        let found = if let Val::Tile(value) = arg.val {
            self.function.elem(value).pointee().map(|to| (value, to))
        } else {
            None
        };
        found.ok_or_else(|| match arg.val {
            Val::Window(_) => self.expected(arg, "pointers").advise("a descriptor has its own `load` and `store`"),
            Val::Const(Constant::None) => self.expected(arg, "pointers").advise("guard it with `if ... is not None:`"),
            _ => self.expected(arg, "pointers").advise("add offsets to a tensor argument, as in `x + offsets`"),
        })
    }

    /// A tile of bools, or `None`.
    pub fn mask(&mut self, arg: &Arg) -> Fallible<Option<Value>> {
        match self.optional_tensor(arg)? {
            Some(mask) if self.function.elem(mask) != DType::Bool.into() => {
                Err(self.expected(arg, "a mask of bools").advise("make one with a comparison, as in `offsets < n`"))
            }
            mask => Ok(mask),
        }
    }
}
