//! The syntax of a function: the part of Python that kernels use, with each name replaced by a number.
//!
//! Syntax that has no meaning in a kernel is kept as `Unsupported`, since it is an error only if it is reached.

use std::sync::Arc;

use warploom_ir::{CompareOp, SourceFile};

use crate::{Constant, Parameter};

/// A range of bytes in the function's source.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    pub start: u32,
    pub end: u32,
}

/// An index into [`Function::names`].
pub type Name = usize;

pub struct Function {
    pub name: String,
    /// The name in the `def`.
    pub at: Extent,
    pub source: Arc<SourceFile>,
    /// The last word of each decorator: `jit` for `@wl.jit(debug=True)`.
    pub decorators: Vec<String>,
    /// The keyword arguments of `@jit` or `@kernel`.
    pub settings: Vec<(String, Expr)>,
    /// The `i`-th has the name `i`.
    pub parameters: Vec<Parameter>,
    /// Each parameter's annotation, or its name if it has none.
    pub annotations: Vec<Result<Extent, Extent>>,
    pub defaults: Vec<Option<Expr>>,
    /// How many parameters can be given by position.
    pub positional: usize,
    /// Whether the parameter after the positional ones collects any further arguments.
    pub variadic: bool,
    /// Every path through it ends in a `return`.
    pub body: Vec<Stmt>,
    /// Every name that it mentions, local or not.
    pub names: Vec<Box<str>>,
}

pub struct Stmt {
    pub kind: StmtKind,
    /// For a compound statement, only its head.
    pub at: Extent,
}

pub enum StmtKind {
    Expr(Expr),
    Assign { targets: Vec<Expr>, value: Expr, constexpr: bool },
    Update { target: Expr, op: Operator, value: Expr },
    If { test: Expr, then: Vec<Stmt>, otherwise: Vec<Stmt> },
    For { target: Expr, over: Expr, body: Body },
    While { test: Expr, body: Body },
    With { context: Expr, target: Option<Expr>, body: Arc<Body> },
    Return(Option<Expr>),
    Break,
    Continue,
    Assert { test: Expr, message: Option<Expr> },
    Raise,
    Unsupported(Unsupported),
}

/// The statements of a loop or a `with`.
pub struct Body {
    pub stmts: Vec<Stmt>,
    /// The names that they may assign to.
    pub assigned: Vec<Name>,
}

pub struct Expr {
    pub kind: ExprKind,
    pub at: Extent,
}

pub enum ExprKind {
    Literal(Constant),
    Name(Name),
    Attribute(Box<Expr>, Box<str>),
    /// The arguments by position, then those by keyword.
    Call(Box<Expr>, Vec<Expr>, Vec<(Box<str>, Expr)>),
    Unary(Prefix, Box<Expr>),
    Binary(Operator, Box<[Expr; 2]>),
    Compare(Box<Expr>, Vec<(Comparison, Expr)>),
    /// `and` or `or`, as `Operator::And` or `Operator::Or`.
    Logic(Operator, Vec<Expr>),
    /// The test, the value if it holds, and the other value.
    Conditional(Box<[Expr; 3]>),
    /// A tuple or a list.
    Tuple(Vec<Expr>),
    Starred(Box<Expr>),
    Index(Box<[Expr; 2]>),
    Slice(Box<[Option<Expr>; 3]>),
    Comprehension(Box<Comprehension>),
    /// The pieces of an f-string.
    Format(Vec<Expr>),
    Unsupported(Unsupported),
}

pub struct Comprehension {
    pub item: Expr,
    pub target: Expr,
    pub over: Expr,
    pub filters: Vec<Expr>,
}

/// What a kernel cannot contain, and what to write instead.
#[derive(Clone, Copy)]
pub struct Unsupported(pub &'static str, pub &'static str);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prefix {
    Not,
    Invert,
    Minus,
    Plus,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Add,
    Sub,
    Mul,
    Div,
    FloorDiv,
    Mod,
    Pow,
    MatMul,
    And,
    Or,
    Xor,
    Shl,
    Shr,
}

#[derive(Clone, Copy)]
pub enum Comparison {
    Order(CompareOp),
    Is { negated: bool },
    In { negated: bool },
}

impl Operator {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::FloorDiv => "//",
            Self::Mod => "%",
            Self::Pow => "**",
            Self::MatMul => "@",
            Self::And => "&",
            Self::Or => "|",
            Self::Xor => "^",
            Self::Shl => "<<",
            Self::Shr => ">>",
        }
    }
}

impl Expr {
    /// Visits the names that assigning to this expression binds.
    pub fn each_target(&self, visit: &mut impl FnMut(Name)) {
        match &self.kind {
            ExprKind::Name(name) => visit(*name),
            ExprKind::Tuple(items) => items.iter().for_each(|item| item.each_target(visit)),
            ExprKind::Starred(inner) => inner.each_target(visit),
            _ => {}
        }
    }
}
