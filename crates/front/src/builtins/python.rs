//! Python's own builtins, as far as they mean anything in a kernel.

use warploom_ir::{CompareOp, Elem};

use super::{Native, arithmetic, create, native, unpack};
use crate::Constant;
use crate::error::Fallible;
use crate::eval::{Arg, Builder, Val, WindowKind};
use crate::number::Number;

pub static BUILTINS: &[Native] = &[
    native("range", "start stop? step?", |b, args| create::range(b, args, false)),
    native("float", "x", |b, args| match &args[0].val {
        Val::Const(Constant::Str(text)) => {
            text.trim().parse::<f64>().map(Val::of).map_err(|_| b.expected(&args[0], "a number"))
        }
        _ => Ok(Val::of(number(b, &args[0], "tl.float32")?.as_f64())),
    }),
    native("int", "x", |b, args| match number(b, &args[0], "tl.int32")? {
        Number::Int(value) => Ok(Val::Const(Constant::Int(value))),
        Number::Float(value) if value.abs() < i128::MAX as f64 => Ok(Val::Const(Constant::Int(value as i128))),
        Number::Float(_) => Err(b.expected(&args[0], "a finite number")),
    }),
    native("min", "*values propagate_nan?", |b, args| extreme(b, args, false)),
    native("max", "*values propagate_nan?", |b, args| extreme(b, args, true)),
    native("len", "x", len),
    native("abs", "x", |b, args| match args[0].val {
        Val::Const(Constant::Int(value)) => Ok(Val::Const(Constant::Int(value.saturating_abs()))),
        Val::Const(Constant::Float(value)) => Ok(Val::of(value.abs())),
        _ => arithmetic::abs(b, args),
    }),
    native("bool", "x", |b, args| b.flag(&args[0]).map(Val::of)),
    native("str", "x", |b, args| Ok(Val::of(&*b.show(&args[0].val)))),
    native("tuple", "items?", tuple),
    native("list", "items?", tuple),
    native("enumerate", "items", |b, args| {
        let items = b.sequence(&args[0].val)?.into_iter().zip(0u32..);
        b.tuple(items.map(|(item, index)| Val::from_iter([Val::of(index), item])).collect())
    }),
    native("zip", "*sequences", |b, args| {
        let columns: Vec<_> = args[0].val.items().iter().map(|items| b.sequence(items)).collect::<Fallible<_>>()?;
        let rows = 0..columns.iter().map(Vec::len).min().unwrap_or(0);
        b.tuple(rows.map(|row| columns.iter().map(|column| column[row].clone()).collect()).collect())
    }),
    native("isinstance", "x classes", |b, args| {
        let tests = args[1].val.items().iter().map(|class| is_instance(b, &args[0].val, class, &args[1]));
        Ok(Val::of(tests.collect::<Fallible<Vec<bool>>>()?.contains(&true)))
    }),
    native("hasattr", "x name", |b, args| Ok(Val::of(b.find_attribute(&args[0].val, &b.text(&args[1])?)?.is_some()))),
    native("getattr", "x name *default", |b, args| {
        let [of, name, default] = unpack(args);
        let name = b.text(name)?;
        match default.val.items() {
            [] => b.attribute(&of.val, &name),
            [default, ..] => Ok(b.find_attribute(&of.val, &name)?.unwrap_or_else(|| default.clone())),
        }
    }),
];

/// The methods of strings.
pub static STRING: &[Native] = &[
    native("lower", "self", |b, args| Ok(Val::of(&*b.text(&args[0])?.to_lowercase()))),
    native("upper", "self", |b, args| Ok(Val::of(&*b.text(&args[0])?.to_uppercase()))),
    native("startswith", "self prefix", |b, args| has_affix(b, args, |text, part| text.starts_with(part))),
    native("endswith", "self suffix", |b, args| has_affix(b, args, |text, part| text.ends_with(part))),
];

fn has_affix(b: &Builder, args: &[Arg], test: fn(&str, &str) -> bool) -> Fallible<Val> {
    let (text, parts) = (b.text(&args[0])?, b.list(&args[1]));
    let parts: Vec<_> = parts.iter().map(|part| b.text(part)).collect::<Fallible<_>>()?;
    Ok(Val::of(parts.iter().any(|part| test(&text, part))))
}

fn number(b: &Builder, arg: &Arg, dtype: &str) -> Fallible<Number> {
    let number = arg.val.to_constant().as_ref().and_then(Number::of);
    number.ok_or_else(|| b.expected(arg, "a compile-time number").advise(format!("at run time, write `x.to({dtype})`")))
}

/// Of constants, a constant; otherwise as `tl.minimum` and `tl.maximum`.
fn extreme(b: &mut Builder, args: &[Arg], greatest: bool) -> Fallible<Val> {
    let items = b.list(&args[0]);
    let [first, rest @ ..] = &items[..] else { return Err(b.error("this needs at least one value")) };
    if matches!(args[0].val.items(), [Val::Tile(_)]) {
        return Err(b.error("this compares two or more values").advise("reduce a tile with `tl.min` or `tl.max`"));
    }
    let constant = items.iter().all(|item| item.val.is_number());
    rest.iter().try_fold(first.val.clone(), |best, item| {
        if !constant {
            return arithmetic::extreme(b, [&Arg { val: best, span: first.span }, item, &args[1]], greatest);
        }
        let better = b.compare(if greatest { CompareOp::Gt } else { CompareOp::Lt }, &item.val, &best)?;
        Ok(if b.truth(&better)? { item.val.clone() } else { best })
    })
}

fn len(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    match &args[0].val {
        Val::Const(Constant::Str(text)) => Ok(Val::of(text.chars().count() as u32)),
        object @ Val::Const(Constant::Object(_)) => {
            let method = b.attribute(object, "__len__")?;
            b.call(&method, Vec::new(), Vec::new())
        }
        Val::Tile(_) => Err(b.expected(&args[0], "a tuple").advise("a tile's extents are in `x.shape`")),
        other => Ok(Val::of(b.sequence(other)?.len() as u32)),
    }
}

fn tuple(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    if args[0].val.is_none() { b.tuple(Vec::new()) } else { b.tuple(b.sequence(&args[0].val)?) }
}

/// A constant is unwrapped before it is tested, as in Triton, so nothing is an instance of `constexpr`.
fn is_instance(b: &Builder, value: &Val, class: &Val, classes: &Arg) -> Fallible<bool> {
    let name = if let Val::Const(Constant::Builtin(builtin)) = class { builtin.name() } else { "" };
    Ok(match (name, value) {
        ("tensor", Val::Window(window)) => matches!(window.kind, WindowKind::BlockPointer { .. }),
        ("tensor_descriptor", Val::Window(window)) => matches!(window.kind, WindowKind::Descriptor { .. }),
        ("pointer_type", Val::Const(Constant::Type(tile))) => tile.is_scalar() && matches!(tile.elem, Elem::Ptr(_)),
        ("block_type", Val::Const(Constant::Type(tile))) => !tile.is_scalar(),
        ("tensor", Val::Tile(_) | Val::E4b15(_))
        | ("constexpr_type", Val::ConstantType(..))
        | ("dtype", Val::ConstantType(_, Some(_)))
        | ("slice", Val::Slice(_))
        | ("tuple" | "list", Val::Tuple(_) | Val::Named(..))
        | ("dtype", Val::Const(Constant::Type(_) | Constant::ForeignType(_)))
        | ("int", Val::Const(Constant::Int(_)))
        | ("int" | "bool", Val::Const(Constant::Bool(_)))
        | ("float", Val::Const(Constant::Float(_)))
        | ("str", Val::Const(Constant::Str(_))) => true,
        ("", _) => return Err(b.expected(classes, "one of Python's or the language's classes")),
        _ => false,
    })
}
