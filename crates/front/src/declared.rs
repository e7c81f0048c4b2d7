//! The types of a kernel's parameters, for compiling it before there are any arguments.
//!
//! They come from annotations, or from text spelled as in Triton's signatures: `*fp32`, `i32:16`,
//! `tensordesc<bf16[128,64]>`, `1024`. A suffix such as `:16` promises that 16 divides the address or the integer.

use std::fmt;

use warploom_ir::{DType, Diagnostic, Elem, FileId, Padding, Shape, Span};

use crate::syntax::Extent;
use crate::{Annotation, Argument, Constant, Definition, Error, Form, Item, Namespace, ThreadArgument, limits};

/// What one parameter is compiled for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Declared {
    Constant(Constant),
    Value {
        elem: Elem,
        divisor: u32,
    },
    Descriptor {
        dtype: DType,
        block: Shape,
        ragged: bool,
    },
    /// An array of a thread-level kernel. With no item, it takes any.
    Array {
        item: Option<Item>,
        rank: u8,
    },
    Vector(Item),
}

impl Declared {
    /// Reads a type or a constant. For a `constexpr`, a type's name is the dtype itself and another word is a string.
    pub fn parse(text: &str, constexpr: bool) -> Result<Self, String> {
        let text = text.trim();
        match (literal(text, 0), Self::named(text)) {
            (Some(constant), _) if constexpr => Ok(Self::Constant(constant)),
            (_, Some(declared)) if !constexpr => Ok(declared),
            (Some(Constant::Str(_)), _) if !text.starts_with(['"', '\'']) => Err(unknown_type(text)),
            (Some(constant), _) => Ok(Self::Constant(constant)),
            (None, _) if constexpr => Err(format!("`{text}` is not a number, a bool, a dtype, a word or a tuple")),
            (None, _) => Err(unknown_type(text)),
        }
    }

    fn named(text: &str) -> Option<Self> {
        let (text, promised) = match text.rsplit_once(':') {
            Some((text, divisor)) => {
                (text, Some(divisor.trim().parse().ok().filter(|d| [1, 2, 4, 8, 16].contains(d))?))
            }
            None => (text, None),
        };
        let inside = |opener: &str| text.trim().strip_prefix(opener)?.strip_suffix('>');
        if let Some(inner) = inside("tensordesc<") {
            let (name, block) = inner.trim().strip_suffix(']')?.split_once('[')?;
            let block: Shape = block.split(',').map(|extent| extent.trim().parse().ok()).collect::<Option<_>>()?;
            let size = block.iter().fold(1, |size: u64, &extent| size.saturating_mul(extent.into()));
            let fits = block.len() <= 5 && (1..=limits::TILE_ELEMENTS).contains(&size);
            let ragged = promised.is_some_and(|divisor| divisor < 16);
            return fits.then_some(Self::Descriptor { dtype: dtype(name)?, block, ragged });
        }
        if let Some(inner) = inside("array<") {
            let (name, rank) = inner.split_once(',').unwrap_or((inner, "1"));
            let rank = rank.trim().parse().ok().filter(|rank| (1..=4).contains(rank) && promised.is_none())?;
            return Some(Self::Array { item: Some(Item::named(name.trim())?), rank });
        }
        if let Some(name) = text.strip_prefix('*') {
            let dtype = dtype(name)?;
            return Some(Self::Value { elem: Elem::Ptr(dtype), divisor: promised.unwrap_or(1).max(dtype.bytes()) });
        }
        match Item::named(text.trim())? {
            Item { dtype, .. } if promised.is_some() && (dtype.is_float() || dtype == DType::Bool) => None,
            Item { dtype, form: Form::Scalar } => {
                Some(Self::Value { elem: dtype.into(), divisor: promised.unwrap_or(1) })
            }
            item => Some(Self::Vector(item)),
        }
    }

    /// The most general argument of this type. An array of any item has none.
    pub fn argument(&self) -> Option<Argument> {
        Some(match self.clone() {
            Self::Constant(constant) => Argument::Constant(constant),
            Self::Value { elem, divisor } => Argument::Value { elem, divisor },
            Self::Descriptor { dtype, block, ragged } => {
                Argument::Descriptor { dtype, block, padding: Padding::Zero, ragged }
            }
            Self::Array { item, rank } => {
                Argument::Thread(ThreadArgument::Array { item: item?, rank, dense: false, wide: true, aligned: false })
            }
            Self::Vector(item) => Argument::Thread(ThreadArgument::Vector(item)),
        })
    }
}

/// As [`Declared::parse`] reads it.
impl fmt::Display for Declared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(constant) => write!(f, "{constant:?}"),
            Self::Value { elem: Elem::Ptr(dtype), divisor } if *divisor <= dtype.bytes() => write!(f, "*{dtype}"),
            Self::Value { elem: Elem::Ptr(dtype), divisor } => write!(f, "*{dtype}:{divisor}"),
            Self::Value { elem: Elem::Num(dtype), divisor: 1 } => write!(f, "{dtype}"),
            Self::Value { elem: Elem::Num(dtype), divisor } => write!(f, "{dtype}:{divisor}"),
            Self::Descriptor { dtype, block, ragged } => {
                write!(f, "tensordesc<{dtype}{block:?}>{}", if *ragged { ":1" } else { "" })
            }
            Self::Array { item: Some(item), rank } => write!(f, "array<{item}, {rank}>"),
            Self::Array { item: None, rank } => write!(f, "array<Any, {rank}>"),
            Self::Vector(item) => write!(f, "{item}"),
        }
    }
}

impl Definition {
    /// The type that the `index`-th parameter's annotation names, if it names one.
    pub fn annotated(&self, index: usize) -> Option<Declared> {
        match self.parameters().get(index)?.annotation {
            Annotation::Constexpr => return None,
            Annotation::Scalar(dtype) => return Some(Declared::Value { elem: dtype.into(), divisor: 1 }),
            Annotation::None => {}
        }
        let Extent { start, end } = self.syntax.annotations[index].ok()?;
        let text: String = self.source().text.get(start as usize..end as usize)?.split_whitespace().collect();
        let text = text.trim_matches(['"', '\'']);
        let Some((function, arguments)) = text.strip_suffix([')', ']']).and_then(|call| call.split_once(['(', '[']))
        else {
            return Declared::named(text).or_else(|| Declared::named(&self.item(text)?.to_string()));
        };
        let keyword = |prefix: &str| arguments.split(',').find_map(|argument| argument.strip_prefix(prefix));
        let rank = match function.rsplit('.').next()? {
            "pointer_type" => {
                let dtype = self.item(keyword("element_ty=").or(arguments.split(',').next())?)?.dtype;
                return Some(Declared::Value { elem: Elem::Ptr(dtype), divisor: dtype.bytes() });
            }
            "array" => keyword("ndim=").map_or(Some(1), |rank| rank.parse().ok().filter(|n| (1..=4).contains(n)))?,
            "array2d" => 2,
            "array3d" => 3,
            "array4d" => 4,
            _ => return None,
        };
        let name = keyword("dtype=").or(arguments.split(',').next());
        Some(Declared::Array { item: name.and_then(|name| self.item(name)), rank })
    }

    /// The item that `wl.vec3`, `float` or one of the file's own names stands for.
    fn item(&self, path: &str) -> Option<Item> {
        match self.resolver.resolve(path).ok().flatten() {
            Some(alias @ (Constant::Type(_) | Constant::Builtin(_))) => Item::named(&alias.to_string()),
            _ => Item::named(path.rsplit('.').next()?),
        }
    }

    /// Each parameter's type: the text that `given` has for its name, or else its annotation, or else its default.
    pub fn declare(&self, given: &[(&str, &str)]) -> Result<Vec<Option<Declared>>, Error> {
        let parameters = self.parameters();
        for (index, (name, _)) in given.iter().enumerate() {
            let problem = match given[..index].iter().any(|(earlier, _)| earlier == name) {
                true => format!("`{name}` is given twice"),
                false if parameters.iter().any(|parameter| parameter.name == *name) => continue,
                false => format!("`{}` has no parameter `{name}`", self.name()),
            };
            let names: Vec<&str> = parameters.iter().map(|parameter| &*parameter.name).collect();
            return Err(self.error(self.syntax.at, problem, format!("its parameters are {}", names.join(", "))));
        }
        let declare = |(index, parameter): (usize, &crate::Parameter)| {
            let constexpr = parameter.annotation == Annotation::Constexpr;
            let Some((_, text)) = given.iter().find(|(name, _)| *name == parameter.name) else {
                return Ok(match (self.annotated(index), self.default(index)?) {
                    (Some(annotated), _) => Some(annotated),
                    (None, Some(Constant::Int(value))) if !constexpr => {
                        Declared::named(if i32::try_from(value).is_ok() { "i32" } else { "i64" })
                    }
                    (None, Some(Constant::Float(_))) if !constexpr => Declared::named("fp32"),
                    (None, Some(Constant::Bool(_))) if !constexpr => Declared::named("u1"),
                    (None, default) => default.map(Declared::Constant),
                });
            };
            match (Declared::parse(text, constexpr), parameter.annotation) {
                (Ok(Declared::Value { elem, .. }), Annotation::Scalar(dtype)) if elem != dtype.into() => {
                    Err(format!("it is annotated as {dtype}, and given as `{text}`"))
                }
                (outcome, _) => outcome.map(Some),
            }
            .map_err(|problem| self.parameter_error(index, &problem, TYPES))
        };
        parameters.iter().enumerate().map(declare).collect()
    }

    /// The arguments for [`crate::build`]. Every parameter needs a type or a value.
    pub fn arguments(&self, declared: &[Option<Declared>]) -> Result<Vec<Argument>, Error> {
        let argument = |(index, declared): (usize, &Option<Declared>)| {
            let name = &self.parameters()[index].name;
            let (problem, advice) = match (declared.as_ref().and_then(Declared::argument), self.is_thread_level()) {
                (Some(Argument::Thread(_)), false) => ("only a `@wl.kernel` takes arrays and vectors", TYPES.into()),
                (Some(argument), _) => return Ok(argument),
                _ if self.parameters()[index].annotation == Annotation::Constexpr => {
                    ("it has no value", format!("give one, as in `{name}=128`"))
                }
                _ => ("it has no type", format!("annotate it, or give one by name: {TYPES}")),
            };
            Err(self.parameter_error(index, problem, &advice))
        };
        declared.iter().enumerate().map(argument).collect()
    }

    /// How many axes `wl.tid()` has where the function unpacks it, 1 where it does not, and `None` if it is not used.
    pub fn domain_rank(&self) -> Option<u8> {
        let tid = Namespace::ROOT.get("tid")?;
        crate::spelling::unpacked_from(self, &tid).map(|count| count.clamp(1, 4) as u8)
    }

    fn parameter_error(&self, index: usize, problem: &str, advice: &str) -> Error {
        let (Ok(at) | Err(at)) = self.syntax.annotations[index];
        self.error(at, format!("parameter `{}`: {problem}", self.parameters()[index].name), advice.into())
    }

    fn error(&self, Extent { start, end }: Extent, message: String, advice: String) -> Error {
        Error::in_file(self.source(), Diagnostic::new(Span { file: FileId(0), start, end }, message).advise(advice))
    }
}

const TYPES: &str = "types are written as `*fp32`, `i32`, `i32:16`, `tensordesc<bf16[128,64]>` or `array<fp32,2>`";

fn unknown_type(text: &str) -> String {
    format!("`{text}` is not a type")
}

fn dtype(name: &str) -> Option<DType> {
    Item::named(name.trim()).filter(|item| item.form == Form::Scalar).map(|item| item.dtype)
}

/// A constant as a person would type it, in Python's spelling or in Rust's.
fn literal(text: &str, depth: u32) -> Option<Constant> {
    let text = text.trim();
    let between = |open: char, close: char| text.strip_prefix(open)?.strip_suffix(close);
    if let Some(string) = between('"', '"').or_else(|| between('\'', '\'')) {
        return Some(string.into());
    }
    if let Some(items) = between('(', ')').or_else(|| between('[', ']')).filter(|_| depth < 16) {
        let mut level = 0;
        let items = items.trim_end().split_terminator(|c| {
            level += i32::from(matches!(c, '(' | '[')) - i32::from(matches!(c, ')' | ']'));
            c == ',' && level == 0
        });
        return items.map(|item| literal(item, depth + 1)).collect::<Option<_>>().map(Constant::Tuple);
    }
    let digits = text.replace('_', "");
    let is_word = text.starts_with(|c: char| c.is_alphabetic() || c == '_');
    let hexadecimal = || i128::from_str_radix(digits.strip_prefix("0x")?, 16).ok();
    match text {
        "None" | "none" => Some(Constant::None),
        "True" | "true" => Some(true.into()),
        "False" | "false" => Some(false.into()),
        "inf" | "nan" => text.parse().ok().map(Constant::Float),
        _ if !is_word => digits.parse().ok().or_else(hexadecimal).map(Constant::Int).or_else(|| {
            // Digits that overflow an integer must not be rounded into a float.
            digits.parse().ok().filter(|_| digits.contains(['.', 'e', 'E', 'n'])).map(Constant::Float)
        }),
        _ => Constant::dtype_named(text.strip_prefix("tl.").unwrap_or(text))
            .or_else(|| text.chars().all(|c| c.is_alphanumeric() || c == '_').then(|| text.into())),
    }
}
