//! The printer: a [`Module`] as text that ptxas and the driver accept.
//!
//! It appends to one `String` without the formatting machinery, because printing is a visible share of a compile.

mod blackwell;
mod instr;

use crate::{
    Address, Entry, Keyword, Label, Module, Operand, ParamKind, Pred, Reg, RegClass, Statement, Symbol, Variable,
};

/// Prints a module. Labels are numbered in order of first mention, so parsing the text and printing it again
/// reproduces it.
pub fn print(module: &Module) -> String {
    let statements: usize = module.entries.iter().map(|entry| entry.body.len()).sum();
    let mut out = Text(String::with_capacity(1024 + 40 * statements));
    out.str(".version ").uint(module.version.0).str(".").uint(module.version.1);
    out.str("\n.target ").str(&module.target).str("\n.address_size 64\n\n");
    for file in &module.files {
        out.str(".file ").uint(file.number).str(" ").quoted(&file.path).str("\n");
    }
    let prints = |statement: &Statement| {
        matches!(statement, Statement::Instr { instr: crate::Instr::Control(crate::Control::Vprintf { .. }), .. })
    };
    if module.entries.iter().any(|entry| entry.body.iter().any(prints)) {
        out.str(".extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 args);\n");
    }
    for variable in &module.variables {
        out.variable(variable);
    }
    for entry in &module.entries {
        let labels = vec![None; entry.label_count()];
        Printer { out: &mut out, module, entry, labels, labels_seen: 0, separator: "" }.entry();
    }
    out.0
}

struct Text(String);

impl Text {
    fn str(&mut self, text: &str) -> &mut Self {
        self.0.push_str(text);
        self
    }

    fn uint(&mut self, value: impl Into<u64>) -> &mut Self {
        let mut value = value.into();
        let mut digits = [0; 20];
        let mut start = digits.len();
        loop {
            start -= 1;
            digits[start] = b'0' + (value % 10) as u8;
            value /= 10;
            if value == 0 {
                break;
            }
        }
        self.0.extend(digits[start..].iter().map(|&digit| char::from(digit)));
        self
    }

    fn int(&mut self, value: i64) -> &mut Self {
        match value {
            // Its magnitude is no signed literal.
            i64::MIN => self.str("0x8000000000000000"),
            _ if value < 0 => self.str("-").uint(value.unsigned_abs()),
            _ => self.uint(value.unsigned_abs()),
        }
    }

    fn hex(&mut self, value: u64, digits: u32) -> &mut Self {
        let digit = |place: u32| char::from(b"0123456789ABCDEF"[(value >> (4 * place)) as usize & 15]);
        self.0.extend((0..digits).rev().map(digit));
        self
    }

    /// ptxas takes only ASCII and ends a string at any quote, escaped or not, so both become octal escapes.
    fn quoted(&mut self, text: &str) -> &mut Self {
        self.str("\"");
        for byte in text.bytes() {
            if matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\') {
                self.0.push(char::from(byte));
            } else {
                self.str("\\").uint(byte >> 6).uint(byte >> 3 & 7).uint(byte & 7);
            }
        }
        self.str("\"")
    }

    fn variable(&mut self, variable: &Variable) {
        self.str(if variable.bytes.is_none() { ".extern ." } else { "." }).str(variable.space.name());
        self.str(" .align ").uint(variable.align).str(" .b8 ").str(&variable.name).str("[");
        if let Some(bytes) = variable.bytes {
            self.uint(bytes);
        }
        self.str("]");
        for (i, &byte) in variable.init.iter().enumerate() {
            self.str(if i == 0 { " = {" } else { ", " }).uint(byte);
        }
        self.str(if variable.init.is_empty() { ";\n" } else { "};\n" });
    }

    fn directive(&mut self, name: &str, values: Option<&[u32]>) {
        let Some(values) = values else { return };
        self.str(name);
        for (i, &value) in values.iter().enumerate() {
            self.str(if i == 0 { " " } else { ", " }).uint(value);
        }
        self.str("\n");
    }
}

struct Printer<'a> {
    out: &'a mut Text,
    module: &'a Module,
    entry: &'a Entry,
    labels: Vec<Option<u32>>,
    labels_seen: u32,
    /// What precedes the current instruction's next operand.
    separator: &'static str,
}

impl Printer<'_> {
    fn entry(&mut self) {
        let entry = self.entry;
        self.signature();
        self.out.str("{\n");
        for class in RegClass::ALL.into_iter().filter(|&class| entry.reg_count(class) > 0) {
            self.out.str("\t.reg .").str(class.name()).str(" ").str(class.prefix());
            self.out.str("<").uint(entry.reg_count(class)).str(">;\n");
        }
        for variable in &entry.variables {
            self.out.str("\t").variable(variable);
        }
        for statement in &entry.body {
            self.statement(statement);
        }
        self.out.str("}\n");
    }

    fn signature(&mut self) {
        let (out, entry) = (&mut *self.out, self.entry);
        out.str("\n.visible .entry ").str(&entry.name).str("(");
        for (i, param) in entry.params.iter().enumerate() {
            out.str(if i == 0 { "\n\t.param ." } else { ",\n\t.param ." });
            match param.kind {
                ParamKind::Scalar(ty) => out.str(ty.name()).str(" ").str(&param.name),
                ParamKind::Bytes { align, len } => {
                    out.str("align ").uint(align).str(" .b8 ").str(&param.name).str("[").uint(len).str("]")
                }
            };
        }
        out.str("\n)\n");
        out.directive(".reqntid", entry.reqntid.as_ref().map(|dims| &dims[..]));
        out.directive(".maxntid", entry.maxntid.as_ref().map(|dims| &dims[..]));
        out.directive(".minnctapersm", entry.minnctapersm.as_ref().map(std::slice::from_ref));
        out.directive(".maxnreg", entry.maxnreg.as_ref().map(std::slice::from_ref));
        out.directive(".reqnctapercluster", entry.reqnctapercluster.as_ref().map(|dims| &dims[..]));
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Label(label) => {
                label.print(self);
                self.out.str(":\n");
            }
            Statement::Loc(loc) => {
                self.out.str("\t.loc ").uint(loc.file).str(" ").uint(loc.line).str(" ").uint(loc.column).str("\n");
            }
            Statement::Instr { guard, instr } => {
                self.out.str("\t");
                if !self.scoped(*guard, instr) {
                    self.guard(*guard).instr(instr);
                    self.out.str(";\n");
                }
            }
            Statement::Verbatim { text, .. } => {
                self.out.str("\t{\n\t").str(text).str("\n\t}\n");
            }
        }
    }

    /// Starts an instruction.
    fn guard(&mut self, guard: Option<Pred>) -> &mut Self {
        if let Some(guard) = guard {
            guard.print(self.op("@"));
            self.op(" ");
        }
        self.separator = " ";
        self
    }

    fn op(&mut self, text: &str) -> &mut Self {
        self.out.str(text);
        self
    }

    fn suffix(&mut self, keyword: impl Keyword) -> &mut Self {
        let name = keyword.name();
        if name.is_empty() { self } else { self.op(".").op(name) }
    }

    fn maybe(&mut self, keyword: Option<impl Keyword>) -> &mut Self {
        match keyword {
            Some(keyword) => self.suffix(keyword),
            None => self,
        }
    }

    fn flag(&mut self, present: bool, text: &str) -> &mut Self {
        if present { self.op(text) } else { self }
    }

    fn number(&mut self, prefix: &str, value: usize) -> &mut Self {
        self.out.str(prefix).uint(value as u64);
        self
    }

    fn arg(&mut self, operand: &(impl Print + ?Sized)) -> &mut Self {
        self.out.str(std::mem::replace(&mut self.separator, ", "));
        operand.print(self);
        self
    }

    fn maybe_arg(&mut self, operand: &Option<impl Print>) -> &mut Self {
        match operand {
            Some(operand) => self.arg(operand),
            None => self,
        }
    }

    /// A lone value bare, and several in braces.
    fn values(&mut self, values: &[impl Print]) -> &mut Self {
        match values {
            [value] => self.arg(value),
            _ => self.arg(values),
        }
    }
}

/// Something that can stand as an operand.
trait Print {
    fn print(&self, p: &mut Printer<'_>);
}

impl Print for Reg {
    fn print(&self, p: &mut Printer<'_>) {
        p.out.str(self.class().prefix()).uint(self.index());
    }
}

/// A result that may be discarded.
impl Print for Option<Reg> {
    fn print(&self, p: &mut Printer<'_>) {
        match self {
            Some(reg) => reg.print(p),
            None => _ = p.out.str("_"),
        }
    }
}

impl Print for Pred {
    fn print(&self, p: &mut Printer<'_>) {
        self.reg.print(p.flag(self.negated, "!"));
    }
}

impl Print for u32 {
    fn print(&self, p: &mut Printer<'_>) {
        p.out.uint(*self);
    }
}

impl Print for Label {
    fn print(&self, p: &mut Printer<'_>) {
        let number = *p.labels[self.index()].get_or_insert_with(|| {
            p.labels_seen += 1;
            p.labels_seen - 1
        });
        p.out.str("$L").uint(number);
    }
}

impl Print for Operand {
    fn print(&self, p: &mut Printer<'_>) {
        match *self {
            Operand::Reg(reg) => p.out.str(reg.class().prefix()).uint(reg.index()),
            Operand::Int(value) => p.out.int(value),
            Operand::F32(bits) => p.out.str("0f").hex(bits.into(), 8),
            Operand::F64(bits) => p.out.str("0d").hex(bits, 16),
            Operand::Special(special) => p.out.str(special.name()),
            Operand::Symbol(Symbol::Param(i)) => p.out.str(&p.entry.params[i as usize].name),
            Operand::Symbol(Symbol::Module(i)) => p.out.str(&p.module.variables[i as usize].name),
            Operand::Symbol(Symbol::Entry(i)) => p.out.str(&p.entry.variables[i as usize].name),
        };
    }
}

impl Print for Address {
    fn print(&self, p: &mut Printer<'_>) {
        self.base.print(p.op("["));
        if self.offset != 0 {
            p.out.str("+").int(self.offset.into());
        }
        p.op("]");
    }
}

impl<T: Print> Print for [T] {
    fn print(&self, p: &mut Printer<'_>) {
        p.op("{");
        for (i, item) in self.iter().enumerate() {
            item.print(p.flag(i > 0, ", "));
        }
        p.op("}");
    }
}

/// Two results, `a|b`.
struct Both<A>(A, Reg);

impl<A: Print> Print for Both<A> {
    fn print(&self, p: &mut Printer<'_>) {
        self.0.print(p);
        self.1.print(p.op("|"));
    }
}

/// A tensor map with coordinates, `[map, {x, y}]`.
struct TensorAddress<'a>(&'a Operand, &'a [Operand]);

impl Print for TensorAddress<'_> {
    fn print(&self, p: &mut Printer<'_>) {
        self.0.print(p.op("["));
        self.1.print(p.op(", "));
        p.op("]");
    }
}
