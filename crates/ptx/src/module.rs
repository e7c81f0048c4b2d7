//! Modules, their variables and their kernel entries.

use crate::{Instr, Label, Pred, Reg, RegClass, Space, Symbol, Ty};

/// One PTX file.
#[derive(Clone, Debug, PartialEq)]
pub struct Module {
    /// The ISA version, as major and minor.
    pub version: (u32, u32),
    /// The architecture, such as `sm_90a`.
    pub target: String,
    pub files: Vec<SourceFile>,
    pub variables: Vec<Variable>,
    pub entries: Vec<Entry>,
}

impl Module {
    pub fn new(version: (u32, u32), target: impl Into<String>) -> Module {
        Module { version, target: target.into(), files: Vec::new(), variables: Vec::new(), entries: Vec::new() }
    }

    /// The number by which a [`Loc`] names this file, which is added if it is new.
    pub fn file(&mut self, path: &str) -> u32 {
        if let Some(file) = self.files.iter().find(|file| file.path == path) {
            return file.number;
        }
        let number = self.files.iter().map(|file| file.number).max().unwrap_or(0) + 1;
        self.files.push(SourceFile { number, path: path.to_owned() });
        number
    }

    pub fn add_variable(&mut self, variable: Variable) -> Symbol {
        self.variables.push(variable);
        Symbol::Module(self.variables.len() as u32 - 1)
    }
}

/// A `.file` directive.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceFile {
    pub number: u32,
    pub path: String,
}

/// A `.loc` directive: where the instructions after it come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Loc {
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

/// An array of bytes in shared, global, constant or local memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    pub space: Space,
    pub align: u32,
    /// `None` declares it `.extern`, which in shared memory means the launch's dynamic allocation.
    pub bytes: Option<u32>,
    /// The first bytes of a global or constant variable; the rest are zero.
    pub init: Vec<u8>,
}

impl Variable {
    pub fn new(name: impl Into<String>, space: Space, align: u32, bytes: u32) -> Variable {
        Variable { name: name.into(), space, align, bytes: Some(bytes), init: Vec::new() }
    }

    pub fn dynamic_shared(name: impl Into<String>, align: u32) -> Variable {
        Variable { name: name.into(), space: Space::Shared, align, bytes: None, init: Vec::new() }
    }
}

/// A kernel parameter.
#[derive(Clone, Debug, PartialEq)]
pub struct Param {
    pub name: String,
    pub kind: ParamKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ParamKind {
    Scalar(Ty),
    /// A structure passed by value, such as a tensor map: 128 bytes aligned to 64.
    Bytes {
        align: u32,
        len: u32,
    },
}

impl ParamKind {
    pub fn bytes(self) -> u32 {
        match self {
            ParamKind::Scalar(ty) => ty.bytes(),
            ParamKind::Bytes { len, .. } => len,
        }
    }

    pub fn align(self) -> u32 {
        match self {
            ParamKind::Scalar(ty) => ty.bytes(),
            ParamKind::Bytes { align, .. } => align,
        }
    }
}

/// A kernel. Its body is flat: scopes exist only in text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub name: String,
    pub params: Vec<Param>,
    pub reqntid: Option<[u32; 3]>,
    pub maxntid: Option<[u32; 3]>,
    pub minnctapersm: Option<u32>,
    pub maxnreg: Option<u32>,
    pub reqnctapercluster: Option<[u32; 3]>,
    /// Shared and local arrays declared inside the kernel.
    pub variables: Vec<Variable>,
    pub body: Vec<Statement>,
    regs: [u32; 4],
    labels: u32,
}

impl Entry {
    pub fn new(name: impl Into<String>) -> Entry {
        Entry { name: name.into(), ..Entry::default() }
    }

    pub fn add_param(&mut self, name: impl Into<String>, kind: ParamKind) -> Symbol {
        self.params.push(Param { name: name.into(), kind });
        Symbol::Param(self.params.len() as u32 - 1)
    }

    pub fn add_variable(&mut self, variable: Variable) -> Symbol {
        self.variables.push(variable);
        Symbol::Entry(self.variables.len() as u32 - 1)
    }

    pub fn new_reg(&mut self, class: RegClass) -> Reg {
        self.new_regs(class, 1)
    }

    /// Makes `count` consecutive registers and returns the first.
    pub(crate) fn new_regs(&mut self, class: RegClass, count: u32) -> Reg {
        let first = self.regs[class as usize];
        self.regs[class as usize] += count;
        Reg::new(class, first)
    }

    pub fn reg_count(&self, class: RegClass) -> u32 {
        self.regs[class as usize]
    }

    /// The length of a table indexed by [`Reg::id`].
    pub fn reg_id_bound(&self) -> usize {
        4 * self.regs.into_iter().max().unwrap_or(0) as usize
    }

    /// Makes a label, which [`Statement::Label`] must then place exactly once if anything branches to it.
    pub fn new_label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    pub fn label_count(&self) -> usize {
        self.labels as usize
    }

    pub fn push(&mut self, instr: impl Into<Instr>) {
        self.body.push(Statement::Instr { guard: None, instr: instr.into() });
    }

    /// Appends `@guard instr`.
    pub fn push_if(&mut self, guard: impl Into<Pred>, instr: impl Into<Instr>) {
        self.body.push(Statement::Instr { guard: Some(guard.into()), instr: instr.into() });
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    Label(Label),
    Loc(Loc),
    Instr {
        guard: Option<Pred>,
        instr: Instr,
    },
    /// A user's inline PTX, printed inside a scope of its own. `regs` lists the registers that the text names, so
    /// that passes keep their definitions. The parser never makes one.
    Verbatim {
        text: String,
        regs: Vec<Reg>,
    },
}

impl Statement {
    /// Calls `f` for every register that the statement may read, its guard included.
    pub fn for_each_read(&self, mut f: impl FnMut(Reg)) {
        match self {
            Statement::Label(_) | Statement::Loc(_) => {}
            Statement::Instr { guard, instr } => {
                if let Some(guard) = guard {
                    f(guard.reg);
                }
                instr.for_each_read(f);
            }
            Statement::Verbatim { regs, .. } => regs.iter().copied().for_each(f),
        }
    }
}
