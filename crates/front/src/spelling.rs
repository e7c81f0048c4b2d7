//! What can be learnt from a function's syntax alone, when its parameters have no types to build it with.

use warploom_ir::{Diagnostic, FileId, Span};

use crate::error::Mistake;
use crate::syntax::{Expr, ExprKind, Extent, Stmt, StmtKind};
use crate::{Constant, Definition, Error, Namespace, limits};

impl Definition {
    /// Finds a name that nothing defines, or a member that one of the language's modules lacks, here or in a helper.
    pub fn check_spelling(&self) -> Result<(), Error> {
        let (mut seen, mut next) = (vec![self.clone()], 0);
        while let Some(function) = seen.get(next).cloned() {
            next += 1;
            let local = locals(&function);
            let mut mistake = None;
            each_expr(&function.syntax.body, &mut |expr| match (&expr.kind, outside(&function, &local, expr)) {
                (_, Some(Constant::Function(helper))) if !helper.in_prelude && !seen.contains(&helper) => {
                    seen.push(helper);
                }
                (ExprKind::Name(name), None) if !local[*name] => {
                    let (text, resolver) = (&*function.syntax.names[*name], function.resolver());
                    if matches!(resolver.resolve(text), Ok(None)) && Namespace::PYTHON.get(text).is_none() {
                        let known = function.syntax.names.iter().zip(&local).filter(|(_, local)| **local);
                        let names = known.map(|(name, _)| name.to_string()).chain(resolver.names());
                        mistake.get_or_insert_with(|| {
                            at(expr.at, format!("`{text}` is not defined")).suggest(text, names)
                        });
                    }
                }
                (ExprKind::Attribute(of, name), None) => {
                    if let Some(Constant::Namespace(module)) = outside(&function, &local, of) {
                        let message = format!("`{}` has no attribute `{name}`", module.path());
                        mistake.get_or_insert_with(|| at(expr.at, message).suggest(name, module.names()));
                    }
                }
                _ => {}
            });
            if let Some(Mistake { diagnostic, .. }) = mistake {
                return Err(Error::in_file(function.source(), Diagnostic::clone(&diagnostic)));
            }
        }
        Ok(())
    }
}

/// If the function calls `callee`: the most names that it unpacks the result into.
pub fn unpacked_from(function: &Definition, callee: &Constant) -> Option<usize> {
    let local = locals(function);
    let is_call = |expr: &Expr| matches!(&expr.kind, ExprKind::Call(called, ..) if outside(function, &local, called).as_ref() == Some(callee));
    let mut count = None;
    each_expr(&function.syntax.body, &mut |expr| count = count.max(is_call(expr).then_some(1)));
    each_stmt(&function.syntax.body, &mut |stmt| {
        if let StmtKind::Assign { targets, value, .. } = &stmt.kind
            && let [Expr { kind: ExprKind::Tuple(names), .. }] = &targets[..]
            && is_call(value)
        {
            count = count.max(Some(names.len()));
        }
    });
    count
}

fn at(Extent { start, end }: Extent, message: String) -> Mistake {
    Mistake::new(Span { file: FileId(0), start, end }, message)
}

/// The value of a global, or of a dotted path from one.
fn outside(function: &Definition, local: &[bool], expr: &Expr) -> Option<Constant> {
    match &expr.kind {
        ExprKind::Name(name) if !local[*name] => function.resolver().resolve(&function.syntax.names[*name]).ok()?,
        ExprKind::Attribute(of, name) => match limits::with_stack(|| outside(function, local, of))? {
            Constant::Namespace(module) => module.get(name),
            _ => None,
        },
        _ => None,
    }
}

/// For each of the function's names, whether it is a parameter or is assigned to.
fn locals(function: &Definition) -> Vec<bool> {
    let syntax = &function.syntax;
    let mut local: Vec<bool> = (0..syntax.names.len()).map(|name| name < syntax.parameters.len()).collect();
    let mut bind = |target: &Expr| target.each_target(&mut |name| local[name] = true);
    each_stmt(&syntax.body, &mut |stmt| match &stmt.kind {
        StmtKind::Assign { targets, .. } => targets.iter().for_each(&mut bind),
        StmtKind::For { target, .. } | StmtKind::With { target: Some(target), .. } => bind(target),
        _ => {}
    });
    each_expr(&syntax.body, &mut |expr| {
        if let ExprKind::Comprehension(comprehension) = &expr.kind {
            bind(&comprehension.target);
        }
    });
    local
}

fn each_stmt<'a>(stmts: &'a [Stmt], visit: &mut impl FnMut(&'a Stmt)) {
    let mut waiting: Vec<&Stmt> = stmts.iter().rev().collect();
    while let Some(stmt) = waiting.pop() {
        visit(stmt);
        match &stmt.kind {
            StmtKind::If { then, otherwise, .. } => waiting.extend(then.iter().chain(otherwise).rev()),
            StmtKind::For { body, .. } | StmtKind::While { body, .. } => waiting.extend(body.stmts.iter().rev()),
            StmtKind::With { body, .. } => waiting.extend(body.stmts.iter().rev()),
            _ => {}
        }
    }
}

fn each_expr(stmts: &[Stmt], visit: &mut impl FnMut(&Expr)) {
    each_stmt(stmts, &mut |stmt| {
        let mut waiting: Vec<&Expr> = match &stmt.kind {
            StmtKind::Expr(one) | StmtKind::Return(Some(one)) | StmtKind::For { over: one, .. } => vec![one],
            StmtKind::If { test, .. } | StmtKind::While { test, .. } | StmtKind::Assert { test, .. } => vec![test],
            StmtKind::Assign { targets, value, .. } => targets.iter().chain([value]).collect(),
            StmtKind::Update { target, value, .. } => vec![target, value],
            StmtKind::With { context, .. } => vec![context],
            _ => Vec::new(),
        };
        while let Some(expr) = waiting.pop() {
            visit(expr);
            match &expr.kind {
                ExprKind::Literal(_) | ExprKind::Name(_) | ExprKind::Unsupported(_) => {}
                ExprKind::Attribute(one, _) | ExprKind::Unary(_, one) | ExprKind::Starred(one) => waiting.push(one),
                ExprKind::Call(callee, arguments, keywords) => {
                    waiting.extend(keywords.iter().map(|(_, value)| value).chain(arguments).chain([&**callee]));
                }
                ExprKind::Binary(_, two) | ExprKind::Index(two) => waiting.extend(two.iter()),
                ExprKind::Compare(first, links) => waiting.extend(links.iter().map(|(_, to)| to).chain([&**first])),
                ExprKind::Logic(_, all) | ExprKind::Tuple(all) | ExprKind::Format(all) => waiting.extend(all),
                ExprKind::Conditional(three) => waiting.extend(three.iter()),
                ExprKind::Slice(parts) => waiting.extend(parts.iter().flatten()),
                ExprKind::Comprehension(c) => waiting.extend(c.filters.iter().chain([&c.item, &c.over])),
            }
        }
    });
}
