//! The suffixes and operands of one instruction, from which a builder takes what it understands.
//!
//! Suffixes are taken by kind, since compilers differ on their order, and operands from left to right. Anything left
//! over makes the instruction unsupported, so that no suffix is ever silently ignored.

use crate::{Address, Instr, Keyword, Mods, Operand, Pred, Reg, Space, Ty};

/// An operand as written. `None` is the sink, `_`.
pub(super) enum Arg {
    Single(Option<Operand>),
    Not(Reg),
    Both(Option<Operand>, Reg),
    Vector(Vec<Option<Operand>>),
    Address(Address),
    Tensor(Operand, Vec<Operand>),
}

/// The error says what is wrong with the instruction.
pub(super) type Result<T> = std::result::Result<T, String>;

pub(super) type Builder = fn(&mut Fields<'_>) -> Result<Instr>;

pub(super) struct Fields<'a> {
    pub name: &'a str,
    suffixes: Vec<&'a str>,
    args: std::vec::IntoIter<Arg>,
}

impl<'a> Fields<'a> {
    pub fn new(opcode: &'a str) -> Fields<'a> {
        let mut parts = opcode.split('.');
        Fields { name: parts.next().unwrap_or(opcode), suffixes: parts.collect(), args: Default::default() }
    }

    pub fn build(mut self, args: Vec<Arg>, builder: Builder) -> Result<Instr> {
        self.args = args.into_iter();
        let instr = builder(&mut self)?;
        match self.suffixes.first() {
            Some(suffix) => Err(format!("unexpected `.{suffix}`")),
            None if self.remaining() > 0 => Err("too many operands".into()),
            None => Ok(instr),
        }
    }

    /// Takes the operation spelled by the name and as many of the first suffixes as possible, such as `mul.wide`.
    pub fn operation<K: Keyword>(&mut self) -> Option<K> {
        (0..=self.suffixes.len().min(2)).rev().find_map(|count| {
            let op = match count {
                0 => K::from_name(self.name),
                _ => K::from_name(&format!("{}.{}", self.name, self.suffixes[..count].join("."))),
            }?;
            self.suffixes.drain(..count);
            Some(op)
        })
    }

    /// Takes the first suffix that `read` accepts.
    pub fn find<T>(&mut self, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (index, value) = self.suffixes.iter().enumerate().find_map(|(i, suffix)| Some((i, read(suffix)?)))?;
        self.suffixes.remove(index);
        Some(value)
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.find(|suffix| (suffix == name).then_some(())).is_some()
    }

    /// Drops suffixes that are implied or that change nothing we represent.
    pub fn ignore(&mut self, names: &[&str]) {
        self.suffixes.retain(|suffix| !names.contains(suffix));
    }

    pub fn require(&mut self, name: &str) -> Result<()> {
        if self.flag(name) { Ok(()) } else { Err(format!("expected `.{name}`")) }
    }

    pub fn maybe<K: Keyword>(&mut self) -> Option<K> {
        self.find(K::from_name)
    }

    pub fn keyword<K: Keyword>(&mut self, what: &str) -> Result<K> {
        self.maybe().ok_or_else(|| format!("expected {what}"))
    }

    pub fn ty(&mut self) -> Result<Ty> {
        self.keyword("a type")
    }

    pub fn space(&mut self) -> Space {
        self.maybe().unwrap_or_default()
    }

    pub fn mods(&mut self) -> Mods {
        Mods {
            round: self.maybe(),
            ftz: self.flag("ftz"),
            sat: self.flag("sat"),
            satfinite: self.flag("satfinite"),
            relu: self.flag("relu"),
            nan: self.flag("NaN"),
        }
    }

    /// Takes a suffix such as `.v4` or `.2d`.
    pub fn count(&mut self, prefix: &str, postfix: &str) -> Option<usize> {
        self.find(|suffix| suffix.strip_prefix(prefix)?.strip_suffix(postfix)?.parse().ok())
    }

    pub fn remaining(&self) -> usize {
        self.args.len()
    }

    pub fn peek(&self, index: usize) -> Option<&Arg> {
        self.args.as_slice().get(index)
    }

    fn arg<T>(&mut self, what: &str, read: impl FnOnce(Arg) -> Option<T>) -> Result<T> {
        self.args.next().and_then(read).ok_or_else(|| format!("expected {what} among its operands"))
    }

    /// One or more values, with `None` for each sink.
    pub fn items(&mut self) -> Result<Vec<Option<Operand>>> {
        self.arg("a value", |arg| match arg {
            Arg::Single(item) => Some(vec![item]),
            Arg::Vector(items) => Some(items),
            _ => None,
        })
    }

    pub fn operands(&mut self) -> Result<Vec<Operand>> {
        self.items()?.into_iter().collect::<Option<_>>().ok_or_else(|| "unexpected `_`".into())
    }

    pub fn regs(&mut self) -> Result<Vec<Reg>> {
        self.operands()?.into_iter().map(register).collect()
    }

    fn item(&mut self) -> Result<Option<Operand>> {
        self.arg("a value", |arg| match arg {
            Arg::Single(item) => Some(item),
            Arg::Vector(items) if items.len() == 1 => Some(items[0]),
            _ => None,
        })
    }

    pub fn operand(&mut self) -> Result<Operand> {
        self.item()?.ok_or_else(|| "unexpected `_`".into())
    }

    pub fn operand_if(&mut self, present: bool) -> Result<Option<Operand>> {
        present.then(|| self.operand()).transpose()
    }

    pub fn last_operand(&mut self) -> Result<Option<Operand>> {
        self.operand_if(self.remaining() > 0)
    }

    pub fn reg(&mut self) -> Result<Reg> {
        register(self.operand()?)
    }

    pub fn reg_or_sink(&mut self) -> Result<Option<Reg>> {
        self.item()?.map(register).transpose()
    }

    /// `a|b`, or `a` alone.
    pub fn both(&mut self) -> Result<(Option<Reg>, Option<Reg>)> {
        let (first, second) = self.arg("a result", |arg| match arg {
            Arg::Single(first) => Some((first, None)),
            Arg::Both(first, second) => Some((first, Some(second))),
            _ => None,
        })?;
        Ok((first.map(register).transpose()?, second))
    }

    pub fn pred(&mut self) -> Result<Pred> {
        self.arg("a predicate", |arg| match arg {
            Arg::Single(Some(Operand::Reg(reg))) => Some(reg.into()),
            Arg::Not(reg) => Some(!Pred::from(reg)),
            _ => None,
        })
    }

    pub fn constant<T: TryFrom<i64>>(&mut self) -> Result<T> {
        self.arg("a small constant", |arg| match arg {
            Arg::Single(Some(Operand::Int(value))) => value.try_into().ok(),
            _ => None,
        })
    }

    pub fn address(&mut self) -> Result<Address> {
        self.arg("an address", |arg| match arg {
            Arg::Address(address) => Some(address),
            _ => None,
        })
    }

    pub fn tensor(&mut self) -> Result<(Operand, Vec<Operand>)> {
        let rank = self.count("", "d");
        self.arg("a tensor map with one coordinate for each dimension", |arg| match arg {
            Arg::Tensor(map, coords) if Some(coords.len()) == rank => Some((map, coords)),
            _ => None,
        })
    }
}

pub(super) fn register(operand: Operand) -> Result<Reg> {
    operand.reg().ok_or_else(|| "expected a register among its operands".into())
}
