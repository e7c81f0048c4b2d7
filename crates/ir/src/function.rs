//! Functions, blocks and instructions.

use std::fmt;

use smallvec::SmallVec;

use crate::{DType, Elem, Op, Sources, Span, Tile, Type};

/// An SSA value: a parameter, an argument of a block or a result of an instruction.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);

impl Value {
    /// A dense index, below [`Function::value_count`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

/// An index into [`Function::pipes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PipeId(pub usize);

/// A ring of slots between roles.
#[derive(Clone, Debug)]
pub struct Pipe {
    /// The variable that it was first assigned to, for reports.
    pub name: String,
    pub stages: u32,
    /// What one slot holds.
    pub fields: Vec<Tile>,
    pub span: Span,
}

/// A scalar that the launch supplies.
///
/// A descriptor argument is several of these (its base, extents and strides) and an [`Op::MakeDesc`].
#[derive(Clone, Debug)]
pub struct Param {
    pub name: String,
    pub value: Value,
    /// A power of two that is known to divide the integer or the address.
    pub divisor: u32,
}

/// One operation, with the values that it defines and the blocks nested in it.
#[derive(Clone, Debug)]
pub struct Inst {
    pub op: Op,
    pub results: SmallVec<[Value; 1]>,
    pub blocks: Vec<Block>,
    pub span: Span,
}

impl Inst {
    pub fn new(op: impl Into<Op>, results: &[Value], span: Span) -> Self {
        Self { op: op.into(), results: results.into(), blocks: Vec::new(), span }
    }

    /// Visits this instruction, then all those nested in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Inst)) {
        visit(self);
        for block in &self.blocks {
            block.walk(visit);
        }
    }

    /// Whether this instruction, or one nested in it, passes the test.
    pub fn any(&self, test: &impl Fn(&Inst) -> bool) -> bool {
        test(self) || self.blocks.iter().any(|block| block.any(test))
    }

    /// Visits every use of a value, here and in nested blocks.
    pub fn each_use(&self, visit: &mut impl FnMut(Value)) {
        self.op.each_operand(&mut *visit);
        for block in &self.blocks {
            block.each_use(visit);
        }
    }
}

/// A sequence of instructions. It sees the values that enclosing blocks defined before it.
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub args: Vec<Value>,
    pub insts: Vec<Inst>,
    /// What it hands back to the instruction that holds it.
    pub yields: Vec<Value>,
}

impl Block {
    /// Visits every instruction in program order, each before those nested in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Inst)) {
        for inst in &self.insts {
            inst.walk(visit);
        }
    }

    /// As [`Block::walk`], and may change the instructions.
    pub fn walk_mut(&mut self, visit: &mut impl FnMut(&mut Inst)) {
        for inst in &mut self.insts {
            visit(inst);
            for block in &mut inst.blocks {
                block.walk_mut(visit);
            }
        }
    }

    /// Whether an instruction at any depth passes the test.
    pub fn any(&self, test: &impl Fn(&Inst) -> bool) -> bool {
        self.insts.iter().any(|inst| inst.any(test))
    }

    /// Visits every use of a value at any depth, as an operand or a yield.
    pub fn each_use(&self, visit: &mut impl FnMut(Value)) {
        for inst in &self.insts {
            inst.each_use(visit);
        }
        self.yields.iter().copied().for_each(visit);
    }

    /// As [`Block::each_use`], and may replace the value.
    pub fn each_use_mut(&mut self, visit: &mut impl FnMut(&mut Value)) {
        for inst in &mut self.insts {
            inst.op.each_operand_mut(&mut *visit);
            for block in &mut inst.blocks {
                block.each_use_mut(visit);
            }
        }
        self.yields.iter_mut().for_each(visit);
    }
}

/// A kernel.
#[derive(Clone, Debug, Default)]
pub struct Function {
    pub name: String,
    /// The name in the kernel's `def`.
    pub span: Span,
    pub params: Vec<Param>,
    pub pipes: Vec<Pipe>,
    /// Whether all of the body is [thread-level](crate::thread) code.
    pub thread_level: bool,
    pub body: Block,
    pub sources: Sources,
    types: Vec<Type>,
}

impl Function {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Makes a value, for the caller to define exactly once.
    pub fn new_value(&mut self, ty: impl Into<Type>) -> Value {
        self.types.push(ty.into());
        Value(self.types.len() as u32 - 1)
    }

    /// Changes a value's type. The caller sees to it that its definition and its uses agree.
    pub fn retype(&mut self, value: Value, ty: impl Into<Type>) {
        self.types[value.index()] = ty.into();
    }

    pub fn value_count(&self) -> usize {
        self.types.len()
    }

    /// Appends an operation with one result to `insts`, and returns the result.
    pub fn append(&mut self, insts: &mut Vec<Inst>, op: impl Into<Op>, ty: impl Into<Type>, span: Span) -> Value {
        let result = self.new_value(ty);
        insts.push(Inst::new(op, &[result], span));
        result
    }

    pub fn ty(&self, value: Value) -> &Type {
        &self.types[value.index()]
    }

    pub fn tile(&self, value: Value) -> &Tile {
        self.ty(value).tile()
    }

    pub fn shape(&self, value: Value) -> &[u32] {
        &self.tile(value).shape
    }

    pub fn elem(&self, value: Value) -> Elem {
        self.tile(value).elem
    }

    /// The number type of the value's elements; `U64` for pointers.
    pub fn dtype(&self, value: Value) -> DType {
        self.elem(value).repr()
    }
}
