//! The instruction stream, with value numbering.
//!
//! Pure instructions go through [`Code::pure`], which emits each only once in its scope, and lifts one out of an
//! innermost loop if its operands are made outside. That is what makes it cheap to evaluate index arithmetic afresh
//! for every use. Registers that change, such as a pipe's cursor, must never be operands of it.

use rustc_hash::FxHashMap;
use warploom_ptx::{
    Arith, BinaryOp, Compare, Control, Convert, Entry, Instr, Label, Loc, Mods, Operand, Pred, Reg, RegClass,
    Statement, TernaryOp, Ty, UnaryOp,
};

use crate::Target;

pub struct Code {
    pub entry: Entry,
    pub target: Target,
    pub loc: Option<Loc>,
    /// Whether this is thread-level code, where the lanes of a warp may part at a branch.
    pub divergent: bool,
    /// How many there are so far.
    pub instructions: u32,
    scopes: Vec<Scope>,
    known: FxHashMap<Pure, Reg>,
    regs: Vec<RegInfo>,
    /// A register of each class that stands for the destination in keys.
    holes: [Reg; 4],
}

#[derive(Default)]
struct Scope {
    body: Vec<Statement>,
    keys: Vec<Pure>,
    last_loc: Option<Loc>,
    hoists: bool,
}

#[derive(Clone, Copy, Default)]
struct RegInfo {
    depth: usize,
    /// The bits that may be set.
    possible: u64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Pure {
    Arith(Arith),
    Convert(Convert),
}

impl From<Pure> for Instr {
    fn from(pure: Pure) -> Instr {
        match pure {
            Pure::Arith(arith) => arith.into(),
            Pure::Convert(convert) => convert.into(),
        }
    }
}

/// The untyped type of a class of register.
pub fn bits_of(class: RegClass) -> Ty {
    match class {
        RegClass::Pred => Ty::Pred,
        RegClass::B16 => Ty::B16,
        RegClass::B32 => Ty::B32,
        RegClass::B64 => Ty::B64,
    }
}

impl Code {
    pub fn new(mut entry: Entry, target: Target) -> Self {
        let holes = RegClass::ALL.map(|class| entry.new_reg(class));
        let (scopes, known) = (vec![Scope::default()], FxHashMap::default());
        Self { entry, target, loc: None, divergent: false, instructions: 0, scopes, known, regs: Vec::new(), holes }
    }

    pub fn finish(mut self) -> Entry {
        self.entry.body = self.scopes.swap_remove(0).body;
        self.entry
    }

    /// Starts a branch or a loop's body. What `hoists` moves out lands before everything in the scope.
    pub fn open(&mut self, hoists: bool) {
        self.scopes.push(Scope { hoists, ..Scope::default() });
    }

    pub fn close(&mut self) {
        let mut scope = self.scopes.pop().expect("a scope is open");
        scope.keys.iter().for_each(|key| _ = self.known.remove(key));
        let parent = self.scopes.last_mut().expect("the outermost scope stays open");
        parent.body.append(&mut scope.body);
        parent.last_loc = None;
    }

    pub fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    pub fn fresh(&mut self, class: RegClass) -> Reg {
        let reg = self.entry.new_reg(class);
        if self.regs.len() <= reg.id() {
            self.regs.resize(2 * reg.id() + 4, RegInfo::default());
        }
        self.regs[reg.id()] = RegInfo { depth: self.depth(), possible: u64::MAX >> (64 - bits_of(class).bits()) };
        reg
    }

    /// Records that a register has its last value, from here on.
    pub fn settle(&mut self, reg: Reg) {
        self.regs[reg.id()].depth = self.depth();
    }

    pub fn possible(&self, reg: Reg) -> u64 {
        self.regs[reg.id()].possible
    }

    /// Records that only these bits of the register can be set.
    pub fn restrict(&mut self, reg: Reg, possible: u64) -> Reg {
        self.regs[reg.id()].possible &= possible;
        reg
    }

    pub fn statement(&mut self, statement: Statement) {
        self.append(self.depth(), statement);
    }

    fn append(&mut self, depth: usize, statement: Statement) {
        let scope = &mut self.scopes[depth];
        if scope.last_loc != self.loc {
            scope.body.extend(self.loc.map(Statement::Loc));
            scope.last_loc = self.loc;
        }
        scope.body.push(statement);
        self.instructions += 1;
    }

    pub fn push(&mut self, instr: impl Into<Instr>) {
        self.statement(Statement::Instr { guard: None, instr: instr.into() });
    }

    pub fn push_if(&mut self, guard: impl Into<Pred>, instr: impl Into<Instr>) {
        self.statement(Statement::Instr { guard: Some(guard.into()), instr: instr.into() });
    }

    pub fn label(&mut self) -> Label {
        self.entry.new_label()
    }

    pub fn place(&mut self, label: Label) {
        self.statement(Statement::Label(label));
    }

    /// In tile code, the whole warp takes it or does not.
    pub fn branch(&mut self, guard: Option<Pred>, target: Label) {
        self.statement(Statement::Instr { guard, instr: Control::Bra { target, uniform: !self.divergent }.into() });
    }

    pub fn assign(&mut self, d: Reg, a: impl Into<Operand>) {
        self.push(Convert::mov(bits_of(d.class()), d, a));
    }

    /// A new register that starts with this value, and may change.
    pub fn variable(&mut self, class: RegClass, a: impl Into<Operand>) -> Reg {
        let d = self.fresh(class);
        self.assign(d, a);
        d
    }

    pub fn pure(&mut self, class: RegClass, make: impl Fn(Reg) -> Pure) -> Reg {
        let key = make(self.holes[class as usize]);
        if let Some(known) = self.known.get(&key) {
            return *known;
        }
        let d = self.fresh(class);
        let instr: Instr = make(d).into();
        let mut depth = self.depth();
        if self.scopes[depth].hoists {
            let mut invariant = true;
            instr.for_each_read(|reg| invariant &= self.regs[reg.id()].depth < depth);
            depth -= usize::from(invariant);
            self.regs[d.id()].depth = depth;
        }
        self.append(depth, Statement::Instr { guard: None, instr });
        if depth > 0 {
            self.scopes[depth].keys.push(key.clone());
        }
        self.known.insert(key, d);
        d
    }

    pub fn mov(&mut self, class: RegClass, a: impl Into<Operand>) -> Reg {
        let a = a.into();
        self.pure(class, |d| Pure::Convert(Convert::mov(bits_of(class), d, a)))
    }

    pub fn unary(&mut self, op: UnaryOp, ty: Ty, mods: Mods, a: Operand) -> Reg {
        let class = if matches!(op, UnaryOp::Popc | UnaryOp::Clz) { RegClass::B32 } else { ty.class() };
        self.pure(class, |d| Pure::Arith(Arith::Unary { op, ty, mods, d, a }))
    }

    pub fn binary(&mut self, op: BinaryOp, ty: Ty, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg {
        self.rounded(op, ty, Mods::NONE, a.into(), b.into())
    }

    pub fn rounded(&mut self, op: BinaryOp, ty: Ty, mods: Mods, a: Operand, b: Operand) -> Reg {
        let class = if op == BinaryOp::MulWide { RegClass::B64 } else { ty.class() };
        self.pure(class, |d| Pure::Arith(Arith::Binary { op, ty, mods, d, a, b }))
    }

    pub fn ternary(&mut self, op: TernaryOp, ty: Ty, [a, b, c]: [Operand; 3]) -> Reg {
        let class = if op == TernaryOp::MadWide { RegClass::B64 } else { ty.class() };
        let mods = if op == TernaryOp::Fma { Mods::RN } else { Mods::NONE };
        self.pure(class, |d| Pure::Arith(Arith::Ternary { op, ty, mods, d, a, b, c }))
    }

    pub fn setp(&mut self, cmp: Compare, ty: Ty, a: Operand, b: Operand) -> Reg {
        self.pure(RegClass::Pred, |d| Pure::Arith(Arith::setp(cmp, ty, d, a, b)))
    }

    pub fn cvt(&mut self, to: Ty, from: Ty, mods: Mods, a: Operand) -> Reg {
        self.pure(to.class(), |d| Pure::Convert(Convert::Cvt { to, from, mods, d, a }))
    }

    /// One register from its halves, the low one first.
    pub fn join(&mut self, class: RegClass, halves: [Operand; 2]) -> Reg {
        self.pure(class, |d| Pure::Convert(Convert::Pack { ty: bits_of(class), d, parts: halves.to_vec() }))
    }

    pub fn half(&mut self, whole: Reg, high: bool) -> Reg {
        let class = if whole.class() == RegClass::B64 { RegClass::B32 } else { RegClass::B16 };
        self.pure(class, |d| half_of(whole, high, d))
    }

    /// A word whose low half is this, and is remembered to be.
    pub fn extend(&mut self, low: Reg) -> Reg {
        let word = self.cvt(Ty::U32, Ty::U16, Mods::NONE, low.into());
        let key = half_of(word, false, self.holes[RegClass::B16 as usize]);
        self.scopes[self.regs[word.id()].depth].keys.push(key.clone());
        self.known.insert(key, low);
        word
    }
}

fn half_of(whole: Reg, high: bool, d: Reg) -> Pure {
    let parts = if high { vec![None, Some(d)] } else { vec![Some(d), None] };
    Pure::Convert(Convert::Unpack { ty: bits_of(whole.class()), parts, a: whole.into() })
}
