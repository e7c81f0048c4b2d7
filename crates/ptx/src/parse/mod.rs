//! The parser: PTX text, ours or another compiler's, as a [`Module`].
//!
//! Register names and `{ }` scopes are resolved away, and debug sections are skipped. The parser checks spelling, not
//! whether the ISA allows a combination of suffixes: that is for ptxas and the simulator. This file reads the
//! directives of a module, `body` the statements of a kernel and `instr` a single instruction.

mod blackwell;
mod body;
mod fields;
mod instr;
mod lexer;

use lexer::{Lexer, Token};

use crate::{Entry, Keyword, Module, Operand, ParamKind, SourceFile, Space, Ty, Variable};

/// Text that is not PTX, or PTX that these types cannot express.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("PTX line {line}: {message}")]
pub struct ParseError {
    pub line: u32,
    pub message: String,
}

pub fn parse(text: &str) -> Result<Module> {
    parse_with_lines(text).map(|(module, _)| module)
}

/// Also returns, for each entry, the line of the text on which each statement of its body starts.
pub fn parse_with_lines(text: &str) -> Result<(Module, Vec<Vec<u32>>)> {
    parse_entry(text, None)
}

/// As [`parse_with_lines`], but if `only` names a kernel, the others keep just their names and may hold anything.
pub fn parse_entry(text: &str, only: Option<&str>) -> Result<(Module, Vec<Vec<u32>>)> {
    let mut parser = Parser { lexer: Lexer::new(text), module: Module::new((0, 0), ""), lines: Vec::new(), only };
    while parser.lexer.token != Token::End {
        parser.directive()?;
    }
    if parser.module.target.is_empty() {
        return parser.fail("the module has no `.target`");
    }
    Ok((parser.module, parser.lines))
}

type Result<T> = std::result::Result<T, ParseError>;

struct Parser<'a> {
    lexer: Lexer<'a>,
    module: Module,
    lines: Vec<Vec<u32>>,
    only: Option<&'a str>,
}

/// What follows the state space in the declaration of a variable or a parameter.
struct Declaration<'a> {
    name: &'a str,
    ty: Ty,
    align: u32,
    is_array: bool,
    /// `None` for an array of unstated length.
    bytes: Option<u32>,
}

impl<'a> Parser<'a> {
    fn directive(&mut self) -> Result<()> {
        let line = self.lexer.line;
        match self.word("a directive")? {
            ".version" => {
                let version = self.word("a version")?.split_once('.');
                match version.and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?))) {
                    Some(version) => self.module.version = version,
                    None => return Err(ParseError { line, message: "expected a version such as 8.0".into() }),
                }
            }
            ".target" => {
                self.module.target = self.word("a target")?.to_owned();
                self.skip_line(line);
            }
            ".address_size" => {
                if self.number()? != 64 {
                    return Err(ParseError { line, message: "only 64-bit addresses are supported".into() });
                }
            }
            ".file" => {
                let number = self.number()?;
                let Token::String(path) = self.lexer.token else { return self.expected("a file name") };
                self.module.files.push(SourceFile { number, path: lexer::unescape(path) });
                self.skip_line(line);
            }
            ".visible" | ".extern" | ".weak" | ".common" => {}
            ".entry" => self.entry()?,
            // A function matters only if it is called, and the call is then reported.
            ".func" | ".section" | ".pragma" => self.skip_item()?,
            word => match word.strip_prefix('.').and_then(Space::from_name) {
                Some(space @ (Space::Shared | Space::Global | Space::Const)) => {
                    let variable = self.variable(space)?;
                    self.module.add_variable(variable);
                }
                _ => return Err(ParseError { line, message: format!("unsupported directive `{word}`") }),
            },
        }
        Ok(())
    }

    fn entry(&mut self) -> Result<()> {
        let mut entry = Entry::new(self.word("the kernel's name")?);
        if self.only.is_some_and(|name| name != entry.name) {
            self.module.entries.push(entry);
            self.lines.push(Vec::new());
            return self.skip_item();
        }
        if self.eat('(') && !self.eat(')') {
            loop {
                if self.lexer.token != Token::Word(".param") {
                    return self.expected("`.param`");
                }
                self.lexer.advance();
                let Declaration { name, ty, align, is_array, bytes } = self.declaration()?;
                let Some(len) = bytes else { return self.fail("a parameter needs a size") };
                entry.add_param(name, if is_array { ParamKind::Bytes { align, len } } else { ParamKind::Scalar(ty) });
                if !self.eat(',') {
                    break;
                }
            }
            self.expect(')')?;
        }
        while !self.eat('{') {
            let line = self.lexer.line;
            match self.word("the kernel's body")? {
                ".reqntid" => entry.reqntid = Some(self.dimensions()?),
                ".maxntid" => entry.maxntid = Some(self.dimensions()?),
                ".reqnctapercluster" => entry.reqnctapercluster = Some(self.dimensions()?),
                ".minnctapersm" => entry.minnctapersm = Some(self.number()?),
                ".maxnreg" => entry.maxnreg = Some(self.number()?),
                ".maxclusterrank" => _ = self.number()?,
                ".explicitcluster" => {}
                ".pragma" => self.skip_item()?,
                word => return Err(ParseError { line, message: format!("unsupported directive `{word}`") }),
            }
        }
        let lines = self.body(&mut entry)?;
        self.module.entries.push(entry);
        self.lines.push(lines);
        Ok(())
    }

    fn dimensions(&mut self) -> Result<[u32; 3]> {
        let mut dimensions = [self.number()?, 1, 1];
        for dimension in &mut dimensions[1..] {
            if self.eat(',') {
                *dimension = self.number()?;
            }
        }
        Ok(dimensions)
    }

    fn variable(&mut self, space: Space) -> Result<Variable> {
        let Declaration { name, ty, align, mut bytes, .. } = self.declaration()?;
        let mut init = Vec::new();
        if self.eat('=') {
            let braced = self.eat('{');
            loop {
                let bits = match self.literal()? {
                    Operand::F32(bits) => bits.into(),
                    Operand::F64(bits) if ty == Ty::F32 => (f64::from_bits(bits) as f32).to_bits().into(),
                    Operand::F64(bits) => bits,
                    Operand::Int(value) => value as u64,
                    _ => return self.expected("a number"),
                };
                init.extend_from_slice(&bits.to_le_bytes()[..ty.bytes() as usize]);
                if !self.eat(',') {
                    break;
                }
            }
            if braced {
                self.expect('}')?;
            }
            if init.len() > *bytes.get_or_insert(init.len() as u32) as usize {
                return self.fail(format!("`{name}` has more initial values than elements"));
            }
        }
        self.expect(';')?;
        Ok(Variable { name: name.to_owned(), space, align, bytes, init })
    }

    fn declaration(&mut self) -> Result<Declaration<'a>> {
        let (mut ty, mut align) = (None, None);
        let name = loop {
            let word = self.word("a name")?;
            let Some(attributes) = word.strip_prefix('.') else { break word };
            for attribute in attributes.split('.') {
                match attribute {
                    "align" => align = Some(self.number()?),
                    // These describe what a pointer parameter points at, as does an `.align` after them.
                    "ptr" | "global" | "shared" | "const" | "local" => {}
                    _ if ty.is_none() && Ty::from_name(attribute).is_some() => ty = Ty::from_name(attribute),
                    _ => return self.fail(format!("unsupported attribute `.{attribute}`")),
                }
            }
        };
        let Some(ty) = ty else { return self.fail(format!("`{name}` has no type")) };
        let align = align.unwrap_or(ty.bytes());
        if !align.is_power_of_two() {
            return self.fail(format!("the alignment of `{name}` is not a power of two"));
        }
        let mut declaration = Declaration { name, ty, align, is_array: false, bytes: Some(ty.bytes()) };
        while self.eat('[') {
            declaration.is_array = true;
            if self.eat(']') {
                declaration.bytes = None;
                break;
            }
            let len = self.number()?;
            declaration.bytes = declaration.bytes.and_then(|bytes| bytes.checked_mul(len));
            if declaration.bytes.is_none() {
                return self.fail(format!("`{name}` is too large"));
            }
            self.expect(']')?;
        }
        Ok(declaration)
    }

    /// Skips to the end of a declaration, or of the block that it opens.
    fn skip_item(&mut self) -> Result<()> {
        let mut depth = 0usize;
        loop {
            match self.lexer.advance() {
                Token::Punct(';') if depth == 0 => return Ok(()),
                Token::Punct('{') => depth += 1,
                Token::Punct('}') if depth <= 1 => return Ok(()),
                Token::Punct('}') => depth -= 1,
                Token::End => return self.expected("`;` or `}`"),
                _ => {}
            }
        }
    }

    /// Skips the optional tail of a directive that has no semicolon.
    fn skip_line(&mut self, line: u32) {
        while self.lexer.line == line && self.lexer.token != Token::End {
            self.lexer.advance();
        }
    }

    fn literal(&mut self) -> Result<Operand> {
        let negative = self.eat('-');
        let Token::Word(word) = self.lexer.token else { return self.expected("a number") };
        let Some(value) = lexer::literal(word) else { return self.expected("a number") };
        self.lexer.advance();
        Ok(match value {
            Operand::Int(value) if negative => Operand::Int(value.wrapping_neg()),
            Operand::F32(bits) if negative => Operand::F32(bits ^ 1 << 31),
            Operand::F64(bits) if negative => Operand::F64(bits ^ 1 << 63),
            value => value,
        })
    }

    fn number(&mut self) -> Result<u32> {
        let line = self.lexer.line;
        match self.literal()? {
            Operand::Int(value @ 0..=0xFFFF_FFFF) => Ok(value as u32),
            _ => Err(ParseError { line, message: "expected an unsigned 32-bit integer".into() }),
        }
    }

    fn word(&mut self, what: &str) -> Result<&'a str> {
        let Token::Word(word) = self.lexer.token else { return self.expected(what) };
        self.lexer.advance();
        Ok(word)
    }

    fn eat(&mut self, punct: char) -> bool {
        let found = self.lexer.token == Token::Punct(punct);
        if found {
            self.lexer.advance();
        }
        found
    }

    fn expect(&mut self, punct: char) -> Result<()> {
        if self.eat(punct) { Ok(()) } else { self.expected(&format!("`{punct}`")) }
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        self.fail(match self.lexer.token {
            Token::Word(word) => format!("expected {what}, found `{word}`"),
            Token::Punct(punct) => format!("expected {what}, found `{punct}`"),
            Token::String(_) => format!("expected {what}, found a string"),
            Token::End => format!("expected {what}, found the end of the text"),
        })
    }

    fn fail<T>(&self, message: impl Into<String>) -> Result<T> {
        Err(ParseError { line: self.lexer.line, message: message.into() })
    }
}
