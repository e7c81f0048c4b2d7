//! The values of one kernel. Equal ones are made once, and each comes after those that it uses.

use rustc_hash::FxHashMap;
use warploom_ir::DType;

use crate::functions::Function;
use crate::graph::{Fold, NodeId};
use crate::index::{Atom, Axis, Index};
use crate::size::Size;

pub type ValueId = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    /// The bits of an `f64`, or an integer.
    Constant(i64),
    Size(Size),
    Position(Index),
    Below(Index, Size),
    Load {
        node: NodeId,
        at: Index,
    },
    /// The GEMM's sums.
    Product,
    Cast(ValueId),
    Apply {
        function: Function,
        operands: Vec<ValueId>,
        rough: bool,
    },
    /// An index, which must lie in `0..extent` wherever the position that it came from exists.
    Checked {
        index: ValueId,
        extent: Size,
        wraps: bool,
        from: Index,
    },
    Fold {
        fold: Fold,
        x: ValueId,
        along: Axis,
    },
    /// The sum of `exp(x - peak)` along a row whose maximum is `peak`. One pass can find both.
    Powers {
        x: ValueId,
        peak: ValueId,
    },
}

pub struct Definition {
    pub value: Value,
    pub dtype: DType,
    /// Whether it changes from one column to the next.
    pub by_column: bool,
    /// How many passes over the columns come before it.
    pub stage: u32,
}

#[derive(Default)]
pub struct Values {
    pub all: Vec<Definition>,
    known: FxHashMap<(Value, DType), ValueId>,
}

/// The type that arithmetic is done in.
pub fn in_registers(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype }
}

pub fn dtype_name(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "int1",
        DType::I8 => "int8",
        DType::I16 => "int16",
        DType::I32 => "int32",
        DType::I64 => "int64",
        DType::U8 => "uint8",
        DType::U16 => "uint16",
        DType::U32 => "uint32",
        DType::U64 => "uint64",
        DType::F8E4M3 => "float8e4nv",
        DType::F8E5M2 => "float8e5",
        DType::F16 => "float16",
        DType::BF16 => "bfloat16",
        DType::F32 => "float32",
        DType::F64 => "float64",
    }
}

impl Value {
    pub fn position(&self) -> Option<&Index> {
        match self {
            Self::Position(at) | Self::Below(at, _) | Self::Load { at, .. } | Self::Checked { from: at, .. } => {
                Some(at)
            }
            _ => None,
        }
    }

    pub fn operands(&self) -> Vec<ValueId> {
        let mut operands = match self {
            Self::Cast(x) | Self::Checked { index: x, .. } | Self::Fold { x, .. } => vec![*x],
            Self::Apply { operands, .. } => operands.clone(),
            Self::Powers { x, peak } => vec![*x, *peak],
            _ => Vec::new(),
        };
        if let Some(position) = self.position() {
            position.walk(&mut |atom| {
                operands.extend(if let Atom::Data { value, .. } = atom { Some(*value) } else { None })
            });
        }
        operands
    }

    pub fn is_fold(&self) -> bool {
        matches!(self, Self::Fold { .. } | Self::Powers { .. })
    }
}

impl std::ops::Index<ValueId> for Values {
    type Output = Definition;

    fn index(&self, id: ValueId) -> &Definition {
        &self.all[id]
    }
}

impl Values {
    pub fn make(&mut self, value: Value, dtype: DType) -> ValueId {
        let key = (value, dtype);
        if let Some(&id) = self.known.get(&key) {
            return id;
        }
        let (value, operands) = (key.0.clone(), key.0.operands());
        let by_column = !value.is_fold()
            && (operands.iter().any(|&x| self[x].by_column)
                || value.position().is_some_and(|at| at.depends_on(Axis::Column)));
        let stage = operands.iter().map(|&x| self[x].stage).max().unwrap_or(0);
        let stage = stage + u32::from(matches!(value, Value::Fold { .. }));
        self.all.push(Definition { value, dtype, by_column, stage });
        self.known.insert(key, self.all.len() - 1);
        self.all.len() - 1
    }

    pub fn cast(&mut self, x: ValueId, to: DType) -> ValueId {
        match self[x].value {
            _ if self[x].dtype == to => x,
            Value::Cast(narrow) if self[narrow].dtype == to && self[x].dtype == in_registers(to) => narrow,
            _ => self.make(Value::Cast(x), to),
        }
    }

    /// What `x` would be if it were stored as `dtype` and loaded again.
    pub fn round(&mut self, x: ValueId, dtype: DType) -> ValueId {
        let narrow = self.cast(x, dtype);
        self.cast(narrow, in_registers(dtype))
    }

    pub fn fold(&mut self, fold: Fold, x: ValueId, along: Axis) -> ValueId {
        let shifted = self.operands_of(x, "exp").and_then(|power| self.operands_of(power[0], "sub"));
        let value = match shifted {
            Some(&[x, peak])
                if (fold, along) == (Fold::Sum, Axis::Column)
                    && self[peak].value == (Value::Fold { fold: Fold::Max, x, along }) =>
            {
                Value::Powers { x, peak }
            }
            _ => Value::Fold { fold, x, along },
        };
        self.make(value, self[x].dtype)
    }

    pub fn operands_of(&self, x: ValueId, name: &str) -> Option<&[ValueId]> {
        match &self[x].value {
            Value::Apply { function, operands, .. } if function.name() == name => Some(operands),
            _ => None,
        }
    }

    /// These values and all that they use, in order. It does not look past those that are `known`.
    pub fn needed(&self, roots: impl IntoIterator<Item = ValueId>, known: impl Fn(ValueId) -> bool) -> Vec<ValueId> {
        let mut needed = vec![false; self.all.len()];
        roots.into_iter().for_each(|root| needed[root] = true);
        for id in (0..self.all.len()).rev() {
            needed[id] &= !known(id);
            if needed[id] {
                self[id].value.operands().into_iter().for_each(|operand| needed[operand] = true);
            }
        }
        (0..self.all.len()).filter(|&id| needed[id]).collect()
    }

    /// The expression for a value that is a function of other values alone.
    pub fn text(&self, id: ValueId) -> Option<String> {
        let (dtype, name) = (self[id].dtype, dtype_name(self[id].dtype));
        Some(match &self[id].value {
            Value::Constant(bits) => format!("tl.full((), {}, tl.{name})", literal(*bits, dtype)),
            Value::Cast(x) if dtype == DType::Bool => format!("v{x} != 0"),
            Value::Cast(x) => format!("v{x}.to(tl.{name})"),
            Value::Apply { function, operands, rough } => {
                function.text(&operands.iter().map(|x| format!("v{x}")).collect::<Vec<_>>(), *rough)
            }
            _ => return None,
        })
    }

    /// A name for a kernel, from what is least usual in it.
    pub fn name(&self, used: &[ValueId], prefix: &'static str) -> String {
        let mut words = vec![prefix];
        for &id in used {
            let word = match &self[id].value {
                Value::Apply { function, .. } if function.cost() > 3 => function.name(),
                Value::Fold { fold, .. } => ["sum", "product", "max", "min"][*fold as usize],
                Value::Powers { .. } => "softmax",
                Value::Checked { .. } => "gather",
                Value::Below(..) => "cat",
                _ => continue,
            };
            words.extend(Some(word).filter(|word| !words.contains(word) && words.len() < 5));
        }
        words.join("_")
    }
}

pub fn literal(bits: i64, dtype: DType) -> String {
    match f64::from_bits(bits as u64) {
        _ if dtype.is_int() => bits.to_string(),
        number if number.is_finite() => format!("{number:?}"),
        number => format!("float(\"{number}\")"),
    }
}
