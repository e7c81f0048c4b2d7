//! The element-wise functions. `fn` is `warploom/fusion/_functions.py`, and 16-bit floats arrive as fp32.

use serde::Deserialize;
use warploom_ir::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Function(usize);

/// The name, the text, and roughly how many instructions it takes. With no text it is the `libdevice` function.
const TABLE: &[(&str, &str, u32)] = &[
    ("copy", "{0}", 0),
    ("cast", "{0}", 1),
    ("add", "{0} + {1}", 1),
    ("sub", "{0} - {1}", 1),
    ("mul", "{0} * {1}", 1),
    ("div", "tl.div_rn({0}, {1})", 3),
    ("neg", "fn.negate({0})", 1),
    ("abs", "tl.abs({0})", 1),
    ("where", "tl.where({0}, {1}, {2})", 1),
    ("maximum", "fn.maximum({0}, {1})", 1),
    ("minimum", "fn.minimum({0}, {1})", 1),
    ("and", "{0} & {1}", 1),
    ("or", "{0} | {1}", 1),
    ("xor", "{0} ^ {1}", 1),
    ("not", "~{0}", 1),
    ("eq", "{0} == {1}", 1),
    ("ne", "{0} != {1}", 1),
    ("lt", "{0} < {1}", 1),
    ("le", "{0} <= {1}", 1),
    ("gt", "{0} > {1}", 1),
    ("ge", "{0} >= {1}", 1),
    ("floor", "", 1),
    ("ceil", "", 1),
    ("trunc", "", 1),
    ("rint", "", 1),
    ("floor_divide", "fn.floor_divide({0}, {1})", 30),
    ("trunc_divide", "fn.trunc_divide({0}, {1})", 20),
    ("remainder", "fn.remainder({0}, {1})", 30),
    ("fmod", "fn.fmod({0}, {1})", 30),
    ("sqrt", "tl.sqrt_rn({0})", 8),
    ("rsqrt", "tl.rsqrt({0})", 4),
    ("exp", "tl.exp({0})", 4),
    ("sigmoid", "tl.sigmoid({0})", 8),
    ("silu", "{0} * tl.sigmoid({0})", 8),
    ("gelu", "fn.gelu({0})", 25),
    ("gelu_tanh", "fn.gelu_tanh({0})", 12),
    ("exp2", "", 8),
    ("expm1", "", 20),
    ("log", "", 20),
    ("log2", "", 20),
    ("log10", "", 20),
    ("log1p", "", 20),
    ("pow", "", 60),
    ("sin", "", 40),
    ("cos", "", 40),
    ("tan", "", 40),
    ("asin", "", 30),
    ("acos", "", 30),
    ("atan", "", 30),
    ("atan2", "", 40),
    ("sinh", "", 30),
    ("cosh", "", 30),
    ("tanh", "", 20),
    ("asinh", "", 40),
    ("acosh", "", 40),
    ("atanh", "", 40),
    ("erf", "", 20),
    ("erfc", "", 40),
];

/// Shorter forms, for a result whose last bits decide nothing. Only the rounding of bf16 hides the error of `tanh`.
const ROUGH: &[(&str, &str)] = &[
    ("div", "{0} / {1}"),
    ("tanh", "libdevice.fast_tanhf({0})"),
    ("gelu", "gemm.gelu({0})"),
    ("gelu_tanh", "gemm.gelu_tanh({0})"),
    ("silu", "gemm.silu({0})"),
];

/// These jump, so the last bit of an operand can decide their result.
const JUMPS: &[&str] = &[
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
    "floor",
    "ceil",
    "trunc",
    "rint",
    "floor_divide",
    "trunc_divide",
    "remainder",
    "fmod",
];

impl TryFrom<String> for Function {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        TABLE.iter().position(|entry| entry.0 == name).map(Self).ok_or(format!("there is no function {name:?}"))
    }
}

impl Function {
    pub fn named(name: &str) -> Self {
        Self::try_from(name.to_owned()).expect("the planner names only functions of its table")
    }

    pub fn name(self) -> &'static str {
        TABLE[self.0].0
    }

    pub fn cost(self) -> u32 {
        TABLE[self.0].2
    }

    pub fn jumps(self) -> bool {
        JUMPS.contains(&self.name())
    }

    pub fn has_rough_form(self, result: DType) -> bool {
        ROUGH.iter().any(|entry| entry.0 == self.name()) && (result == DType::BF16 || self.name() == "div")
    }

    pub fn text(self, operands: &[String], rough: bool) -> String {
        let (name, exact, _) = TABLE[self.0];
        match ROUGH.iter().find(|entry| rough && entry.0 == name).map_or(exact, |entry| entry.1) {
            "" => format!("libdevice.{name}({})", operands.join(", ")),
            text => (0..).zip(operands).fold(text.to_owned(), |text, (at, x)| text.replace(&format!("{{{at}}}"), x)),
        }
    }
}
