//! The body of a kernel: scopes, declarations, labels and operands.

mod expand;

use rustc_hash::FxHashMap;

use super::fields::{Arg, Fields};
use super::lexer::Token;
use super::{ParseError, Parser, Result, instr};
use crate::{
    Address, Control, Entry, Instr, Keyword, Label, Loc, Operand, Pred, Reg, RegClass, Space, Special, Statement,
    Symbol, Ty,
};

/// Far more than any compiler declares, and few enough for tables indexed by register.
const MAX_REGISTERS: u32 = 1 << 22;

#[derive(Default)]
struct Scope<'a> {
    names: FxHashMap<&'a str, Operand>,
    /// Each `%r<count>`, as its first register and its count.
    ranges: FxHashMap<&'a str, (Reg, u32)>,
    /// Each 128-bit register, as its low and its high half.
    halves: FxHashMap<&'a str, [Reg; 2]>,
    labels: FxHashMap<&'a str, Label>,
    /// Each `.branchtargets`.
    tables: FxHashMap<&'a str, Vec<&'a str>>,
    /// Branches, by their index in the body, whose label may yet be placed in this scope.
    branches: Vec<(usize, &'a str)>,
}

struct Body<'p, 'a> {
    parser: &'p mut Parser<'a>,
    entry: &'p mut Entry,
    outer: Vec<Scope<'a>>,
    scope: Scope<'a>,
    lines: Vec<u32>,
}

impl Parser<'_> {
    /// Reads up to the kernel's closing brace, and returns the line of each statement.
    pub(super) fn body(&mut self, entry: &mut Entry) -> Result<Vec<u32>> {
        let mut body = Body { parser: self, entry, outer: Vec::new(), scope: Scope::default(), lines: Vec::new() };
        loop {
            if body.parser.eat('{') {
                body.outer.push(std::mem::take(&mut body.scope));
            } else if body.parser.eat('}') {
                let unresolved = body.resolve_branches();
                match (body.outer.pop(), unresolved.first()) {
                    (Some(scope), _) => body.scope = scope,
                    (None, None) => return Ok(body.lines),
                    (None, Some(&(index, name))) => {
                        return Err(ParseError { line: body.lines[index], message: format!("unknown label `{name}`") });
                    }
                }
                body.scope.branches.extend(unresolved);
            } else if !body.parser.eat(';') {
                let line = body.parser.lexer.line;
                if let Some(statement) = body.statement(line)? {
                    body.entry.body.push(statement);
                    body.lines.push(line);
                }
            }
        }
    }
}

impl<'a> Body<'_, 'a> {
    /// Points the closing scope's branches at its labels, and returns those that leave it.
    fn resolve_branches(&mut self) -> Vec<(usize, &'a str)> {
        let mut branches = std::mem::take(&mut self.scope.branches);
        branches.retain(|&(index, name)| match (self.scope.labels.get(name), &mut self.entry.body[index]) {
            (Some(&label), Statement::Instr { instr: Instr::Control(Control::Bra { target, .. }), .. }) => {
                *target = label;
                false
            }
            _ => true,
        });
        branches
    }

    fn statement(&mut self, line: u32) -> Result<Option<Statement>> {
        if self.parser.eat('@') {
            let guard = Pred { negated: self.parser.eat('!'), reg: self.register()? };
            let opcode = self.parser.word("an instruction")?;
            return Ok(Some(Statement::Instr { guard: Some(guard), instr: self.instruction(opcode, line)? }));
        }
        match self.parser.word("a statement")? {
            ".loc" => {
                let (file, source_line, column) = (self.parser.number()?, self.parser.number()?, self.parser.number()?);
                if self.parser.lexer.token == Token::Punct(',') {
                    self.parser.skip_line(line);
                }
                return Ok(Some(Statement::Loc(Loc { file, line: source_line, column })));
            }
            ".reg" => {
                let ty = self.parser.word("a type")?;
                self.declare_registers(ty)?;
            }
            word if word.starts_with(".reg.") => self.declare_registers(&word[4..])?,
            "mov.b128" => return self.move_halves(line).map(Some),
            "brx.idx" | "brx.idx.uni" => return self.branch_by_index(line).map(Some),
            ".shared" => self.declare_variable(Space::Shared)?,
            ".local" => self.declare_variable(Space::Local)?,
            // A `.param` here is an argument of a call, which is the better thing to report.
            ".pragma" | ".param" => self.parser.skip_item()?,
            name if self.parser.eat(':') => {
                if self.parser.lexer.token == Token::Word(".branchtargets") {
                    self.parser.lexer.advance();
                    let targets = self.list(|body| body.parser.word("a label"))?;
                    self.scope.tables.insert(name, targets);
                    return Ok(None);
                }
                let label = self.entry.new_label();
                if self.scope.labels.insert(name, label).is_some() {
                    return Err(ParseError { line, message: format!("the label `{name}` is placed twice") });
                }
                return Ok(Some(Statement::Label(label)));
            }
            opcode => return Ok(Some(Statement::Instr { guard: None, instr: self.instruction(opcode, line)? })),
        }
        Ok(None)
    }

    fn declare_registers(&mut self, ty: &str) -> Result<()> {
        if ty == ".b128" {
            for name in self.list(|body| body.parser.word("a register's name"))? {
                self.scope.halves.insert(name, [(); 2].map(|()| self.entry.new_reg(RegClass::B64)));
            }
            return self.parser.expect(';');
        }
        let Some(class) = ty.strip_prefix('.').and_then(Ty::from_name).map(Ty::class) else {
            return self.parser.fail(format!("unsupported register type `{ty}`"));
        };
        loop {
            let name = self.parser.word("a register's name")?;
            let is_range = self.parser.eat('<');
            let count = if is_range { self.parser.number()? } else { 1 };
            if count > MAX_REGISTERS - self.entry.reg_count(class) {
                return self.parser.fail("too many registers");
            }
            let first = self.entry.new_regs(class, count);
            if is_range {
                self.parser.expect('>')?;
                self.scope.ranges.insert(name, (first, count));
            } else {
                self.scope.names.insert(name, first.into());
            }
            if !self.parser.eat(',') {
                return self.parser.expect(';');
            }
        }
    }

    fn declare_variable(&mut self, space: Space) -> Result<()> {
        let variable = self.parser.variable(space)?;
        self.entry.add_variable(variable);
        Ok(())
    }

    fn instruction(&mut self, opcode: &'a str, line: u32) -> Result<Instr> {
        if let "bra" | "bra.uni" = opcode {
            self.scope.branches.push((self.entry.body.len(), self.parser.word("a label")?));
            self.parser.expect(';')?;
            // The target is filled in when the scope that holds the label closes.
            return Ok(Control::Bra { target: Label(0), uniform: opcode != "bra" }.into());
        }
        if opcode == "call" && self.parser.eat('(') {
            return self.vprintf();
        }
        if opcode.starts_with("st.param") {
            let message = "unsupported instruction `st.param`: calls to functions are not supported".into();
            return Err(ParseError { line, message });
        }
        let unsupported = |why: &str| ParseError { line, message: format!("unsupported instruction `{opcode}`{why}") };
        let mut fields = Fields::new(opcode);
        let build = instr::builder(&mut fields).ok_or_else(|| unsupported(""))?;
        let args = if self.parser.lexer.token == Token::Punct(';') { Vec::new() } else { self.list(Self::arg)? };
        self.parser.expect(';')?;
        fields.build(args, build).map_err(|why| unsupported(&format!(": {why}")))
    }

    /// The rest of `call (d), vprintf, (format, args);`, which is the one call that is understood.
    fn vprintf(&mut self) -> Result<Instr> {
        let d = self.register()?;
        "),".chars().try_for_each(|punct| self.parser.expect(punct))?;
        if self.parser.word("a function")? != "vprintf" {
            return self.parser.fail("calls to functions are not supported");
        }
        ",(".chars().try_for_each(|punct| self.parser.expect(punct))?;
        let [format, args] = self.list(Self::register)?[..] else { return self.parser.fail("`vprintf` takes two") };
        ");".chars().try_for_each(|punct| self.parser.expect(punct))?;
        Ok(Control::Vprintf { d, format, args }.into())
    }

    fn list<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.parser.eat(',') {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn arg(&mut self) -> Result<Arg> {
        if self.parser.eat('!') {
            return Ok(Arg::Not(self.register()?));
        }
        if self.parser.eat('{') {
            let items = self.list(Self::operand_or_sink)?;
            self.parser.expect('}')?;
            return Ok(Arg::Vector(items));
        }
        if self.parser.eat('[') {
            let address = self.address()?;
            self.parser.expect(']')?;
            return Ok(address);
        }
        if let Token::Word(name) = self.parser.lexer.token
            && let Some(&halves) = self.outer.iter().chain([&self.scope]).rev().find_map(|scope| scope.halves.get(name))
        {
            self.parser.lexer.advance();
            return Ok(Arg::Vector(halves.map(|half| Some(half.into())).into()));
        }
        let first = self.operand_or_sink()?;
        if self.parser.eat('|') {
            return Ok(Arg::Both(first, self.register()?));
        }
        Ok(Arg::Single(first))
    }

    fn address(&mut self) -> Result<Arg> {
        let base = self.operand()?;
        if self.parser.eat(',') {
            self.parser.expect('{')?;
            let coords = self.list(Self::operand)?;
            self.parser.expect('}')?;
            return Ok(Arg::Tensor(base, coords));
        }
        if !self.parser.eat('+') && self.parser.lexer.token != Token::Punct('-') {
            return Ok(Arg::Address(base.into()));
        }
        match self.parser.literal()? {
            Operand::Int(offset) if i32::try_from(offset).is_ok() => {
                Ok(Arg::Address(Address::new(base, offset as i32)))
            }
            _ => self.parser.fail("an address offset must be a 32-bit integer"),
        }
    }

    fn operand_or_sink(&mut self) -> Result<Option<Operand>> {
        if self.parser.lexer.token == Token::Word("_") {
            self.parser.lexer.advance();
            return Ok(None);
        }
        self.operand().map(Some)
    }

    fn operand(&mut self) -> Result<Operand> {
        match self.parser.lexer.token {
            Token::Word(name) if !name.starts_with(|c: char| c.is_ascii_digit()) => {
                let Some(operand) = self.lookup(name) else {
                    return self.parser.fail(format!("unknown name `{name}`"));
                };
                self.parser.lexer.advance();
                Ok(operand)
            }
            _ => self.parser.literal(),
        }
    }

    fn register(&mut self) -> Result<Reg> {
        let line = self.parser.lexer.line;
        self.operand()?.reg().ok_or_else(|| ParseError { line, message: "expected a register".into() })
    }

    fn lookup(&self, name: &str) -> Option<Operand> {
        let (stem, digits) = name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        let number = digits.parse::<u32>().ok();
        let in_scope = |scope: &Scope<'_>| {
            scope.names.get(name).copied().or_else(|| {
                let (&(first, count), number) = (scope.ranges.get(stem)?, number?);
                (number < count).then(|| Reg::new(first.class(), first.index() + number).into())
            })
        };
        let symbol = |make: fn(u32) -> Symbol, index: Option<usize>| Some(Operand::Symbol(make(index? as u32)));
        (in_scope(&self.scope).or_else(|| self.outer.iter().rev().find_map(in_scope)))
            .or_else(|| Special::from_name(name).map(Operand::Special))
            .or_else(|| symbol(Symbol::Entry, self.entry.variables.iter().rposition(|v| v.name == name)))
            .or_else(|| symbol(Symbol::Param, self.entry.params.iter().position(|param| param.name == name)))
            .or_else(|| symbol(Symbol::Module, self.parser.module.variables.iter().position(|v| v.name == name)))
            .or_else(|| (name == "WARP_SZ").then_some(Operand::Int(32)))
    }
}
