//! What follows a dot: the members of modules, and the attributes and methods of values and types.

use std::rc::Rc;

use warploom_ir::{DType, Elem, Tile};

use super::{Builder, Val, Window, WindowKind};
use crate::builtins::{self, Native, arithmetic, python, roles, window};
use crate::constant::{DTYPES, FOREIGN_DTYPES};
use crate::error::Fallible;
use crate::number::{exponent_bias, integer_range, mantissa_bits};
use crate::syntax::Extent;
use crate::threads::{component, group};
use crate::{Constant, Namespace};

/// The functions of the language that can also be called as methods of their first argument.
const TILE_METHODS: &str = "abs argmax argmin associative_scan atomic_add atomic_and atomic_cas atomic_max atomic_min \
    atomic_or atomic_xchg atomic_xor broadcast_to cast cdiv ceil cos cumprod cumsum erf exp exp2 expand_dims flip \
    floor gather histogram log log2 max min permute ravel reduce reduce_or reshape rsqrt sigmoid sin softmax sort \
    split sqrt sqrt_rn store sum trans view xor_sum";

impl Builder {
    pub fn attribute(&mut self, of: &Val, name: &str) -> Fallible<Val> {
        if let Some(found) = self.find_attribute(of, name)? {
            return Ok(found);
        }
        let mut mistake = self.error(format!("{} has no attribute `{name}`", self.describe(of)));
        // An attribute's name ends its expression.
        if !self.in_prelude() && self.span_ends_with(name) {
            mistake.diagnostic.span =
                self.frame.span(Extent { start: self.span.end - name.len() as u32, end: self.span.end });
        }
        let natives = |table: &'static [Native]| table.iter().map(|native| native.name);
        Err(match of {
            Val::Const(Constant::Namespace(module)) => {
                let homes = [("tl", Namespace::LANGUAGE), ("libdevice", Namespace::LIBDEVICE), ("wl", Namespace::ROOT)];
                match homes.into_iter().find(|(_, home)| home.get(name).is_some()) {
                    Some((alias, home)) => {
                        mistake.advise(format!("did you mean `{alias}.{name}`, from `{}`?", home.path()))
                    }
                    None => mistake.suggest(name, module.names()),
                }
            }
            Val::Const(Constant::Object(object)) => mistake.suggest(name, object.names()),
            Val::Tile(_) => mistake.suggest(name, TILE_METHODS.split(' ').chain(["to", "dtype", "shape", "numel"])),
            Val::Window(_) => {
                mistake.suggest(name, natives(window::DESCRIPTOR).chain(["dtype", "shape", "block_shape"]))
            }
            Val::Named(fields, _) => mistake.suggest(name, fields.iter().cloned()),
            Val::Pipe(_) => mistake.advise("a pipe has `push` and `pop`, and a `for` can run over it"),
            Val::Const(Constant::Type(_)) => mistake.suggest(name, ["element_ty", "primitive_bitwidth", "is_floating"]),
            _ => mistake,
        })
    }

    fn span_ends_with(&self, name: &str) -> bool {
        self.frame.definition.source().text.get(..self.span.end as usize).is_some_and(|text| text.ends_with(name))
    }

    pub fn find_attribute(&mut self, of: &Val, name: &str) -> Fallible<Option<Val>> {
        let method = |function: Option<Constant>| function.map(|function| Val::Method(Rc::new((function, of.clone()))));
        Ok(match of {
            Val::Const(Constant::Namespace(module)) => module.get(name).map(Val::from),
            Val::Const(Constant::Object(object)) => match object.resolve(name).map_err(|why| self.error(why))? {
                None if name == "value" => Some(of.clone()),
                found => found.map(Val::from),
            },
            Val::Named(fields, _) => fields.iter().position(|field| field == name).map(|at| of.items()[at].clone()),
            // What a `constexpr` wraps.
            Val::Const(_) | Val::Tuple(_) if name == "value" => Some(of.clone()),
            Val::ConstantType(of, _) if name == "value" => Some(Val::clone(of)),
            Val::ConstantType(_, Some(dtype)) => type_attribute(&Tile::scalar(*dtype), name),
            Val::Const(_) | Val::Tuple(_) if name == "type" && of.to_constant().is_some() => {
                Some(self.constant_type(of)?)
            }
            Val::E4b15(bytes) => match name {
                "dtype" => Constant::dtype_named("fp8e4b15").map(Val::Const),
                "shape" | "numel" => type_attribute(self.tile(*bytes), name),
                _ => method(tile_method(name).filter(|_| matches!(name, "to" | "cast"))),
            },
            Val::Const(Constant::Type(tile)) => type_attribute(tile, name),
            Val::Const(Constant::ForeignType(own)) => foreign_attribute(own, name),
            Val::Tile(value) => {
                let tile = self.tile(*value);
                match name {
                    "dtype" => Some(Val::of(tile.elem)),
                    "type" => Some(Val::Const(Constant::Type(tile.clone()))),
                    "shape" | "numel" => type_attribute(tile, name),
                    "T" => Some(builtins::shape::transpose(self, *value)?.into()),
                    _ => method(tile_method(name)),
                }
            }
            Val::Const(Constant::Int(value)) if name == "bit_length" => {
                Some(Val::Answer((128 - value.unsigned_abs().leading_zeros()).into()))
            }
            Val::Const(Constant::Str(_)) => method(builtins::find(python::STRING, name)),
            // An integer argument that equals 1 is a constant, and must still do what the others do.
            Val::Const(constant) if of.is_number() => match name {
                "dtype" => Some(Val::of(self.literal_type(constant)?)),
                "shape" => Some(Val::Tuple([].into())),
                _ => method(tile_method(name)),
            },
            Val::Window(window) => window_attribute(window, name).or_else(|| match window.kind {
                WindowKind::Descriptor { .. } => method(builtins::find(window::DESCRIPTOR, name)),
                WindowKind::BlockPointer { .. } => {
                    method(Namespace::LANGUAGE.get(name).filter(|_| matches!(name, "advance" | "load" | "store")))
                }
            }),
            Val::Array(array) => self.array_attribute(array, name)?,
            Val::Vector(vector) if name == "dtype" => Some(Val::of(vector.item.dtype)),
            Val::Vector(vector) => component(name).and_then(|index| vector.rows().get(index as usize).cloned()),
            Val::Const(Constant::Builtin(builtin)) => group::coordinate(self, builtin.name(), name)?,
            Val::Pipe(_) => method(builtins::find(roles::PIPE, name)),
            Val::Tuple(_) if name == "values" => Some(of.clone()),
            _ => None,
        })
    }

    /// Calls a method that takes one argument.
    pub(super) fn call_method(&mut self, of: &Val, name: &str, argument: &Val) -> Fallible<Val> {
        let method = self.attribute(of, name)?;
        self.call(&method, vec![self.arg(argument.clone())], Vec::new())
    }
}

fn tile_method(name: &str) -> Option<Constant> {
    builtins::find(arithmetic::METHODS, name)
        .or_else(|| TILE_METHODS.split(' ').find(|&known| known == name).and_then(|name| Namespace::LANGUAGE.get(name)))
}

fn window_attribute(window: &Window, name: &str) -> Option<Val> {
    Some(match (name, &window.kind) {
        ("dtype", WindowKind::Descriptor { .. }) => Val::of(window.block.elem),
        // A block pointer's type has an `element_ty`, as a pointer's has.
        ("dtype" | "type", WindowKind::BlockPointer { .. }) => Val::of(Elem::Ptr(window.block.elem.repr())),
        ("block_type", _) => Val::Const(Constant::Type(window.block.clone())),
        ("block_shape", _) => type_attribute(&window.block, "shape")?,
        ("base", _) => window.base.into(),
        ("shape", _) => window.shape.iter().copied().collect(),
        ("strides", _) => window.strides.iter().copied().collect(),
        ("offsets", WindowKind::BlockPointer { offsets }) => offsets.iter().copied().collect(),
        _ => return None,
    })
}

fn type_attribute(tile: &Tile, name: &str) -> Option<Val> {
    let number = match tile.elem {
        Elem::Num(dtype) if tile.is_scalar() => Some(dtype),
        _ => None,
    };
    let (int, float) = (number.filter(|dtype| dtype.is_int()), number.filter(|dtype| dtype.is_float()));
    if let Some(question) = name.strip_prefix("is_") {
        let holds = match question {
            "ptr" => tile.is_scalar() && number.is_none(),
            "block" => !tile.is_scalar(),
            "bool" => number == Some(DType::Bool),
            "int" => int.is_some(),
            "int_signed" => int.is_some_and(DType::is_signed),
            "int_unsigned" => int.is_some_and(|dtype| !dtype.is_signed()),
            "floating" => float.is_some(),
            "standard_floating" => float.is_some_and(|dtype| !dtype.is_fp8()),
            "fp8" => float.is_some_and(DType::is_fp8),
            "const" => false,
            _ if FOREIGN_DTYPES.iter().any(|(_, own)| *own == question) => false,
            _ => number == Some(DTYPES.iter().find(|(dtype, ..)| dtype.name() == question)?.0),
        };
        return Some(Val::Answer(holds.into()));
    }
    Some(match name {
        "scalar" => Val::of(tile.elem),
        "element_ty" if tile.is_scalar() => Val::of(tile.elem.pointee()?),
        "element_ty" => Val::of(tile.elem),
        "shape" => tile.shape.iter().map(|&extent| Val::of(extent)).collect(),
        "numel" => Val::of(tile.numel()),
        "name" => Val::of(&*tile.to_string()),
        "primitive_bitwidth" => Val::of(tile.elem.repr().bits()),
        "itemsize" => Val::of(number?.bits() / 8),
        "int_bitwidth" => Val::of(int?.bits()),
        "fp_mantissa_width" => Val::of(mantissa_bits(float?)),
        "exponent_bias" => Val::of(exponent_bias(float?)),
        "get_int_min_value" => Val::Answer(Constant::Int(integer_range(int?).0)),
        "get_int_max_value" => Val::Answer(Constant::Int(integer_range(int?).1)),
        _ => return None,
    })
}

fn foreign_attribute(own: &'static str, name: &str) -> Option<Val> {
    match name.strip_prefix("is_") {
        Some("fp8" | "floating") => Some(Val::Answer((own != "void").into())),
        Some(question) => Some(Val::Answer((question == own).into())),
        None if name == "name" => Some(Val::of(own)),
        None => (name == "primitive_bitwidth").then(|| Val::of(8)),
    }
}
