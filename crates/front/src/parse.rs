//! From Ruff's syntax tree to ours. Ruff's interface is unstable, so no other module mentions it.

use std::sync::Arc;

use ruff_python_ast as ast;
use ruff_text_size::{Ranged, TextRange};
use rustc_hash::FxHashMap;
use warploom_ir::{CompareOp, Diagnostic, FileId, SourceFile, Span};

use crate::syntax::{
    Body, Comparison, Comprehension, Expr, ExprKind, Extent, Function, Name, Operator, Prefix, Stmt, StmtKind,
    Unsupported,
};
use crate::{Annotation, Constant, Error, Parameter, limits};

/// What a statement at the top level of a file binds a name to.
pub enum Item {
    Function(Arc<Function>),
    /// A function of no parameters whose one statement returns the value.
    Value(Arc<Function>),
    /// The dotted path of what is imported.
    Import(String),
}

/// Parses a file, or an indented piece of one, into the names that it binds, in order. With `alone`, the source
/// must be one statement.
pub fn items(source: &Arc<SourceFile>, alone: bool) -> Result<Vec<(String, Item)>, Error> {
    if source.text.len() > limits::SOURCE_BYTES {
        let message = format!("the source is longer than the limit of {} bytes", limits::SOURCE_BYTES);
        return Err(Error::in_file(source, Diagnostic::new(Span::default(), message)));
    }
    // An indented piece is parsed as the body of an `if`, which keeps its columns and its multi-line strings intact.
    const OPENER: &str = "if 1:\n";
    let first_code = source.text.lines().find(|line| !matches!(line.trim_start().chars().next(), None | Some('#')));
    let indented = first_code.is_some_and(|line| line.starts_with([' ', '\t']));
    let wrapped = indented.then(|| [OPENER, &source.text].concat());
    let text = wrapped.as_deref().unwrap_or(&source.text);
    let shift = (text.len() - source.text.len()) as u32;
    let mut lowering =
        Lowering { source, text, shift, names: FxHashMap::default(), assigned: Vec::new(), depth: 0, too_deep: None };

    // Ruff's tree is dropped by recursion, however deep it is, and no level of it takes less than a byte of source.
    let stack = 512 * text.len() + (64 << 10);
    stacker::maybe_grow(stack, stack, || {
        let parsed = ruff_python_parser::parse_module(text)
            .map_err(|error| lowering.error(error.location, format!("invalid syntax: {}", error.error)))?;
        let stmts = match &parsed.syntax().body[..] {
            [ast::Stmt::If(opener)] if indented => &opener.body[..],
            stmts => stmts,
        };
        if let [_, stray, ..] = stmts
            && alone
        {
            return Err(lowering.error(stray.range(), "this is outside the function".to_owned()));
        }
        let mut items = Vec::new();
        stmts.iter().for_each(|stmt| lowering.item(stmt, &mut items));
        match lowering.too_deep {
            Some(range) => {
                Err(lowering.error(range, format!("this is nested deeper than the limit of {}", limits::NESTING)))
            }
            None => Ok(items),
        }
    })
}

struct Lowering<'a> {
    source: &'a Arc<SourceFile>,
    /// What Ruff parsed: the source, after `shift` bytes of ours.
    text: &'a str,
    shift: u32,
    names: FxHashMap<Box<str>, Name>,
    /// Each name assigned to so far, once for each assignment.
    assigned: Vec<Name>,
    depth: u32,
    too_deep: Option<TextRange>,
}

const OTHER_SYNTAX: Unsupported = Unsupported("this syntax", "do it on the host, and pass the result as an argument");

impl Lowering<'_> {
    fn extent(&self, range: TextRange) -> Extent {
        let offset = |at: ruff_text_size::TextSize| at.to_u32().saturating_sub(self.shift);
        Extent { start: offset(range.start()), end: offset(range.end()) }
    }

    fn error(&self, range: TextRange, message: String) -> Error {
        let Extent { start, end } = self.extent(range);
        Error::in_file(self.source, Diagnostic::new(Span { file: FileId(0), start, end }, message))
    }

    fn name(&mut self, text: &str) -> Name {
        if let Some(&name) = self.names.get(text) {
            return name;
        }
        let name = self.names.len();
        self.names.insert(text.into(), name);
        name
    }

    fn item(&mut self, stmt: &ast::Stmt, items: &mut Vec<(String, Item)>) {
        let bound = |alias: &ast::Alias| alias.asname.as_ref().map(ToString::to_string);
        match stmt {
            ast::Stmt::FunctionDef(def) => items.push((def.name.to_string(), Item::Function(self.function(def)))),
            ast::Stmt::Import(import) => items.extend(import.names.iter().map(|alias| {
                let package = alias.name.split('.').next().unwrap_or_default();
                match bound(alias) {
                    Some(name) => (name, Item::Import(alias.name.to_string())),
                    None => (package.to_owned(), Item::Import(package.to_owned())),
                }
            })),
            ast::Stmt::ImportFrom(import) => items.extend(import.names.iter().map(|alias| {
                let module = import.module.as_ref().map_or("", |module| module.as_str());
                let path = format!("{}{module}.{}", ".".repeat(import.level as usize), alias.name);
                (bound(alias).unwrap_or_else(|| alias.name.to_string()), Item::Import(path))
            })),
            ast::Stmt::Assign(assign) => assign.targets.iter().for_each(|to| self.value(to, &assign.value, items)),
            ast::Stmt::AnnAssign(ast::StmtAnnAssign { target, value: Some(value), .. }) => {
                self.value(target, value, items);
            }
            _ => {}
        }
    }

    fn value(&mut self, target: &ast::Expr, value: &ast::Expr, items: &mut Vec<(String, Item)>) {
        match (target, value) {
            (ast::Expr::Name(name), _) => {
                let at = self.extent(name.range());
                let body = vec![Stmt { kind: StmtKind::Return(Some(self.expr(value))), at }];
                items.push((name.id.to_string(), Item::Value(Arc::new(self.finish(&name.id, at, body)))));
            }
            (ast::Expr::Tuple(targets), ast::Expr::Tuple(values)) if targets.len() == values.len() => {
                for (target, value) in targets.iter().zip(values) {
                    self.nested(target.range(), |this| this.value(target, value, items));
                }
            }
            _ => {}
        }
    }

    fn function(&mut self, def: &ast::StmtFunctionDef) -> Arc<Function> {
        let list = &def.parameters;
        let by_position = list.posonlyargs.iter().chain(&list.args).map(|one| (&one.parameter, one.default.as_deref()));
        let by_keyword = list.kwonlyargs.iter().map(|one| (&one.parameter, one.default.as_deref()));
        let all: Vec<_> =
            by_position.chain(list.vararg.as_deref().map(|rest| (rest, None))).chain(by_keyword).collect();
        let mut parameters = Vec::with_capacity(all.len());
        for (index, (parameter, default)) in all.iter().enumerate() {
            // A repeated parameter still needs a number of its own.
            let repeated = self.names.contains_key(parameter.name.as_str());
            self.name(&if repeated { index.to_string() } else { parameter.name.to_string() });
            let annotation = parameter.annotation.as_ref().map_or("", |annotation| &self.text[annotation.range()]);
            let (name, annotation) = (parameter.name.to_string(), Annotation::from_text(annotation));
            parameters.push(Parameter { name, annotation, has_default: default.is_some() });
        }
        let defaults = all.iter().map(|(_, default)| default.map(|default| self.expr(default))).collect();
        let annotations = all.iter().map(|(one, _)| match &one.annotation {
            Some(annotation) => Ok(self.extent(annotation.range())),
            None => Err(self.extent(one.name.range())),
        });
        let annotations = annotations.collect();
        let ours = |one: &&ast::Decorator| matches!(last_word(&one.expression).as_deref(), Some("jit" | "kernel"));
        let calls = def.decorator_list.iter().filter(ours).filter_map(|one| one.expression.as_call_expr());
        let keywords = calls.flat_map(|call| call.arguments.keywords.iter());
        let settings =
            keywords.filter_map(|one| Some((one.arg.as_ref()?.to_string(), self.expr(&one.value)))).collect();
        let at = self.extent(def.name.range());
        let mut body = self.stmts(&def.body);
        body.push(Stmt { kind: StmtKind::Return(None), at });
        Arc::new(Function {
            decorators: def.decorator_list.iter().filter_map(|one| last_word(&one.expression)).collect(),
            settings,
            parameters,
            annotations,
            defaults,
            positional: list.posonlyargs.len() + list.args.len(),
            variadic: list.vararg.is_some(),
            ..self.finish(&def.name, at, sink_after_returns(body, 0))
        })
    }

    fn finish(&mut self, name: &str, at: Extent, body: Vec<Stmt>) -> Function {
        let mut names = vec![Box::default(); self.names.len()];
        self.names.drain().for_each(|(text, name)| names[name] = text);
        self.assigned.clear();
        Function {
            name: name.to_owned(),
            at,
            source: self.source.clone(),
            decorators: Vec::new(),
            settings: Vec::new(),
            parameters: Vec::new(),
            annotations: Vec::new(),
            defaults: Vec::new(),
            positional: 0,
            variadic: false,
            body,
            names,
        }
    }

    fn nested<T>(&mut self, range: TextRange, lower: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if self.depth == limits::NESTING {
            self.too_deep.get_or_insert(range);
            return None;
        }
        self.depth += 1;
        let lowered = limits::with_stack(|| lower(self));
        self.depth -= 1;
        Some(lowered)
    }

    fn stmts(&mut self, stmts: &[ast::Stmt]) -> Vec<Stmt> {
        stmts.iter().filter_map(|stmt| self.nested(stmt.range(), |this| this.stmt(stmt)).flatten()).collect()
    }

    fn body(&mut self, lower: impl FnOnce(&mut Self) -> Vec<Stmt>) -> Body {
        let before = self.assigned.len();
        let stmts = lower(self);
        let mut assigned = self.assigned[before..].to_vec();
        assigned.sort_unstable();
        assigned.dedup();
        Body { stmts, assigned }
    }

    fn target(&mut self, target: &ast::Expr) -> Expr {
        let target = self.expr(target);
        // Assigning to `v[0]` or to `v.x` gives `v` a new vector.
        let mut whole = &target;
        loop {
            whole = match &whole.kind {
                ExprKind::Index(parts) => &parts[0],
                ExprKind::Attribute(of, _) => of,
                _ => break,
            };
        }
        whole.each_target(&mut |name| self.assigned.push(name));
        target
    }

    fn stmt(&mut self, stmt: &ast::Stmt) -> Option<Stmt> {
        use ast::Stmt as S;
        let unsupported = |what, advice| StmtKind::Unsupported(Unsupported(what, advice));
        let kind = match stmt {
            S::Pass(_) | S::AnnAssign(ast::StmtAnnAssign { value: None, .. }) => return None,
            S::Expr(stmt) if stmt.value.is_literal_expr() => return None,
            S::Expr(stmt) => StmtKind::Expr(self.expr(&stmt.value)),
            S::Assign(assign) => {
                let targets = assign.targets.iter().map(|target| self.target(target)).collect();
                StmtKind::Assign { targets, value: self.expr(&assign.value), constexpr: false }
            }
            S::AnnAssign(ast::StmtAnnAssign { target, annotation, value: Some(value), .. }) => {
                let constexpr = self.text[annotation.range()].contains("constexpr");
                StmtKind::Assign { targets: vec![self.target(target)], value: self.expr(value), constexpr }
            }
            S::AugAssign(ast::StmtAugAssign { target, op, value, .. }) => {
                StmtKind::Update { target: self.target(target), op: operator(*op), value: self.expr(value) }
            }
            S::If(stmt) => return Some(self.branch(&stmt.test, &stmt.body, &stmt.elif_else_clauses)),
            S::For(ast::StmtFor { orelse, .. }) | S::While(ast::StmtWhile { orelse, .. }) if !orelse.is_empty() => {
                unsupported("a loop with an `else`", "put those statements after the loop")
            }
            S::For(stmt) => {
                let (target, over) = (self.target(&stmt.target), self.expr(&stmt.iter));
                StmtKind::For { target, over, body: self.body(|this| this.stmts(&stmt.body)) }
            }
            S::While(stmt) => {
                StmtKind::While { test: self.expr(&stmt.test), body: self.body(|this| this.stmts(&stmt.body)) }
            }
            S::With(stmt) => return self.with(&stmt.items, &stmt.body).pop(),
            S::Return(stmt) => StmtKind::Return(stmt.value.as_ref().map(|value| self.expr(value))),
            S::Assert(stmt) => {
                StmtKind::Assert { test: self.expr(&stmt.test), message: stmt.msg.as_ref().map(|text| self.expr(text)) }
            }
            S::Raise(_) => StmtKind::Raise,
            S::Break(_) => StmtKind::Break,
            S::Continue(_) => StmtKind::Continue,
            S::FunctionDef(_) => unsupported("a nested function", "define it outside the kernel, with `@jit`"),
            S::Import(_) | S::ImportFrom(_) => unsupported("`import`", "import it at the top of the file"),
            _ => StmtKind::Unsupported(OTHER_SYNTAX),
        };
        let mut at = self.extent(stmt.range());
        if !matches!(stmt, S::Expr(_) | S::Assign(_) | S::AnnAssign(_) | S::AugAssign(_) | S::Return(_)) {
            at.end = at.start + self.text[stmt.range()].lines().next().map_or(0, str::len) as u32;
        }
        Some(Stmt { kind, at })
    }

    fn branch(&mut self, test: &ast::Expr, then: &[ast::Stmt], clauses: &[ast::ElifElseClause]) -> Stmt {
        let (test, then) = (self.expr(test), self.stmts(then));
        let otherwise = match clauses {
            [] => Vec::new(),
            [clause, rest @ ..] => match &clause.test {
                Some(test) => Vec::from_iter(self.nested(test.range(), |this| this.branch(test, &clause.body, rest))),
                None => self.stmts(&clause.body),
            },
        };
        Stmt { at: test.at, kind: StmtKind::If { test, then, otherwise } }
    }

    /// `with a, b:` is `with a:` around `with b:`.
    fn with(&mut self, items: &[ast::WithItem], stmts: &[ast::Stmt]) -> Vec<Stmt> {
        let [item, rest @ ..] = items else { return self.stmts(stmts) };
        let context = self.expr(&item.context_expr);
        let mut target = None;
        let body = self.body(|this| {
            target = item.optional_vars.as_ref().map(|target| this.target(target));
            this.nested(item.range(), |this| this.with(rest, stmts)).unwrap_or_default()
        });
        vec![Stmt { at: context.at, kind: StmtKind::With { context, target, body: Arc::new(body) } }]
    }

    fn exprs(&mut self, exprs: &[ast::Expr]) -> Vec<Expr> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    fn expr(&mut self, expr: &ast::Expr) -> Expr {
        let kind = self.nested(expr.range(), |this| this.expr_kind(expr));
        Expr { kind: kind.unwrap_or(ExprKind::Unsupported(OTHER_SYNTAX)), at: self.extent(expr.range()) }
    }

    fn expr_kind(&mut self, expr: &ast::Expr) -> ExprKind {
        use ast::Expr as E;
        let unsupported = |what, advice| ExprKind::Unsupported(Unsupported(what, advice));
        match expr {
            E::NoneLiteral(_) => ExprKind::Literal(Constant::None),
            E::BooleanLiteral(literal) => ExprKind::Literal(literal.value.into()),
            E::StringLiteral(literal) => ExprKind::Literal(literal.value.to_str().into()),
            E::NumberLiteral(literal) => match &literal.value {
                ast::Number::Int(int) => match integer(int) {
                    Some(value) => ExprKind::Literal(Constant::Int(value)),
                    None => unsupported("an integer of more than 127 bits", "write it as a float"),
                },
                ast::Number::Float(value) => ExprKind::Literal(Constant::Float(*value)),
                ast::Number::Complex { .. } => unsupported("a complex number", "keep its two parts in two values"),
            },
            E::Name(name) => ExprKind::Name(self.name(&name.id)),
            E::Attribute(access) => ExprKind::Attribute(self.expr(&access.value).into(), access.attr.as_str().into()),
            E::Call(call) => {
                let keywords = call.arguments.keywords.iter();
                match keywords.map(|one| Some((one.arg.as_ref()?.as_str().into(), self.expr(&one.value)))).collect() {
                    Some(keywords) => {
                        ExprKind::Call(self.expr(&call.func).into(), self.exprs(&call.arguments.args), keywords)
                    }
                    None => unsupported("a call with `**`", "name each argument"),
                }
            }
            E::UnaryOp(unary) => {
                let prefix = match unary.op {
                    ast::UnaryOp::Not => Prefix::Not,
                    ast::UnaryOp::Invert => Prefix::Invert,
                    ast::UnaryOp::USub => Prefix::Minus,
                    ast::UnaryOp::UAdd => Prefix::Plus,
                };
                ExprKind::Unary(prefix, self.expr(&unary.operand).into())
            }
            E::BinOp(binary) => {
                ExprKind::Binary(operator(binary.op), [self.expr(&binary.left), self.expr(&binary.right)].into())
            }
            E::Compare(chain) => {
                let links = chain.ops.iter().zip(&chain.comparators).map(|(&op, to)| (comparison(op), self.expr(to)));
                let links = links.collect();
                ExprKind::Compare(self.expr(&chain.left).into(), links)
            }
            E::BoolOp(logic) => {
                ExprKind::Logic(if logic.op.is_and() { Operator::And } else { Operator::Or }, self.exprs(&logic.values))
            }
            E::If(choice) => {
                ExprKind::Conditional([&choice.test, &choice.body, &choice.orelse].map(|part| self.expr(part)).into())
            }
            E::Tuple(ast::ExprTuple { elts, .. }) | E::List(ast::ExprList { elts, .. }) => {
                ExprKind::Tuple(self.exprs(elts))
            }
            E::Starred(starred) => ExprKind::Starred(self.expr(&starred.value).into()),
            E::Subscript(index) => ExprKind::Index([self.expr(&index.value), self.expr(&index.slice)].into()),
            E::Slice(slice) => {
                let parts = [&slice.lower, &slice.upper, &slice.step];
                ExprKind::Slice(parts.map(|part| part.as_ref().map(|part| self.expr(part))).into())
            }
            E::ListComp(ast::ExprListComp { elt, generators, .. })
            | E::Generator(ast::ExprGenerator { elt, generators, .. }) => match &generators[..] {
                [one] => ExprKind::Comprehension(Box::new(Comprehension {
                    item: self.expr(elt),
                    target: self.expr(&one.target),
                    over: self.expr(&one.iter),
                    filters: self.exprs(&one.ifs),
                })),
                _ => unsupported("a comprehension with several `for`s", "nest one comprehension in another"),
            },
            E::FString(string) => ExprKind::Format(self.pieces(string)),
            E::Lambda(_) => unsupported("`lambda`", "define a function outside the kernel, with `@jit`"),
            E::Dict(_) | E::Set(_) => unsupported("a dict or a set", "use a tuple"),
            _ => ExprKind::Unsupported(OTHER_SYNTAX),
        }
    }

    fn pieces(&mut self, string: &ast::ExprFString) -> Vec<Expr> {
        let at = self.extent(string.range());
        let literal = |text: &str| Expr { kind: ExprKind::Literal(text.into()), at };
        let mut pieces = Vec::new();
        for part in string.value.iter() {
            match part {
                ast::FStringPart::Literal(text) => pieces.push(literal(&text.value)),
                ast::FStringPart::FString(part) => {
                    for element in part.elements.iter() {
                        match element {
                            ast::InterpolatedStringElement::Literal(text) => pieces.push(literal(&text.value)),
                            ast::InterpolatedStringElement::Interpolation(field) => {
                                pieces.extend(field.debug_text.as_ref().map(|text| literal(text.as_str())));
                                pieces.push(self.expr(&field.expression));
                            }
                        }
                    }
                }
            }
        }
        pieces
    }
}

/// Moves what follows `if c: ...; return` into its `else`, so that an early return needs no flag at run time.
fn sink_after_returns(mut stmts: Vec<Stmt>, depth: u32) -> Vec<Stmt> {
    fn returns(stmts: &[Stmt]) -> bool {
        stmts.iter().any(|stmt| match &stmt.kind {
            StmtKind::Return(_) => true,
            StmtKind::If { then, otherwise, .. } => returns(then) && returns(otherwise),
            _ => false,
        })
    }
    let early =
        |stmt: &Stmt| matches!(&stmt.kind, StmtKind::If { then, otherwise, .. } if returns(then) != returns(otherwise));
    // Each move nests the rest one level deeper. Past a few levels, flags serve as well.
    if let Some(index) = stmts.iter().position(early).filter(|_| depth < 16) {
        let rest = stmts.split_off(index + 1);
        if let StmtKind::If { then, otherwise, .. } = &mut stmts[index].kind {
            let open = if returns(then) { otherwise } else { then };
            open.extend(rest);
            *open = sink_after_returns(std::mem::take(open), depth + 1);
        }
    }
    stmts
}

fn last_word(decorator: &ast::Expr) -> Option<String> {
    match decorator.as_call_expr().map_or(decorator, |call| &call.func) {
        ast::Expr::Name(name) => Some(name.id.to_string()),
        ast::Expr::Attribute(access) => Some(access.attr.to_string()),
        _ => None,
    }
}

fn integer(int: &ast::Int) -> Option<i128> {
    int.as_u64().map(i128::from).or_else(|| {
        let text = int.to_string().replace('_', "").to_ascii_lowercase();
        let prefixed = [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find(|(prefix, _)| text.starts_with(prefix));
        let (prefix, radix) = prefixed.unwrap_or(("", 10));
        i128::from_str_radix(&text[prefix.len()..], radix).ok()
    })
}

fn operator(op: ast::Operator) -> Operator {
    match op {
        ast::Operator::Add => Operator::Add,
        ast::Operator::Sub => Operator::Sub,
        ast::Operator::Mult => Operator::Mul,
        ast::Operator::MatMult => Operator::MatMul,
        ast::Operator::Div => Operator::Div,
        ast::Operator::Mod => Operator::Mod,
        ast::Operator::Pow => Operator::Pow,
        ast::Operator::LShift => Operator::Shl,
        ast::Operator::RShift => Operator::Shr,
        ast::Operator::BitOr => Operator::Or,
        ast::Operator::BitXor => Operator::Xor,
        ast::Operator::BitAnd => Operator::And,
        ast::Operator::FloorDiv => Operator::FloorDiv,
    }
}

fn comparison(op: ast::CmpOp) -> Comparison {
    match op {
        ast::CmpOp::Eq => Comparison::Order(CompareOp::Eq),
        ast::CmpOp::NotEq => Comparison::Order(CompareOp::Ne),
        ast::CmpOp::Lt => Comparison::Order(CompareOp::Lt),
        ast::CmpOp::LtE => Comparison::Order(CompareOp::Le),
        ast::CmpOp::Gt => Comparison::Order(CompareOp::Gt),
        ast::CmpOp::GtE => Comparison::Order(CompareOp::Ge),
        ast::CmpOp::Is | ast::CmpOp::IsNot => Comparison::Is { negated: op == ast::CmpOp::IsNot },
        ast::CmpOp::In | ast::CmpOp::NotIn => Comparison::In { negated: op == ast::CmpOp::NotIn },
    }
}
