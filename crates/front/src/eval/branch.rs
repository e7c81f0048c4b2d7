//! Run-time branches: both sides are built, and what differs between them becomes the results of an `Op::If`.

use std::collections::{BTreeMap, BTreeSet};

use warploom_ir::{Block, DType, Inst, Op, Shape, Span, Tile, UnaryOp, Value};

use super::frame::{Hidden, Local, Scope};
use super::stmt::Flow;
use super::{Builder, Val};
use crate::error::{Fallible, Mistake};
use crate::syntax::Expr;

pub enum Condition {
    Known(bool),
    Runtime(Value),
}

/// An `Op::If` whose results are being collected.
struct Merge {
    cond: Value,
    blocks: [Block; 2],
    results: Vec<Value>,
    span: Span,
}

/// A value that exists after the branch, once its leaves do.
struct Merged {
    template: Val,
    leaves: Vec<Value>,
}

impl Builder {
    pub(super) fn condition(&mut self, test: &Expr) -> Fallible<Condition> {
        let test = self.eval(test)?;
        let Val::Tile(value) = test else { return self.truth(&test).map(Condition::Known) };
        let value = match self.tile(value).numel() {
            1 => self.reshape(value, Shape::new())?,
            _ if self.context.per_element => value,
            _ => {
                let mistake = self.error(format!("a condition must be a scalar, not {}", self.tile(value)));
                return Err(mistake.advise("choose element by element with `tl.where`, or reduce it first"));
            }
        };
        self.cast(value, DType::Bool.into()).map(Condition::Runtime)
    }

    /// `then if cond else otherwise`.
    pub(super) fn choose(&mut self, cond: Value, then: &Expr, otherwise: &Expr) -> Fallible<Val> {
        let (then, a) = self.nested(|this| this.eval(then))?;
        let (otherwise, b) = self.nested(|this| this.eval(otherwise))?;
        let mut merge = Merge::new(cond, [then, otherwise], self.span);
        let (a, b) = (self.decay(a)?, self.decay(b)?);
        let merged = self.merge(&mut merge, &a, &b)?.ok_or_else(|| {
            let message = format!("one side is {} and the other is {}", self.describe(&a), self.describe(&b));
            self.error(message).advise("under a run-time condition, both need the same type and shape")
        })?;
        self.finish(merge)?;
        self.rebuild(&merged.template, &mut &merged.leaves[..])
    }

    pub(super) fn branch(
        &mut self,
        cond: Value,
        then: impl FnOnce(&mut Self) -> Fallible<Flow>,
        otherwise: impl FnOnce(&mut Self) -> Fallible<Flow>,
    ) -> Fallible<Flow> {
        let mark = self.frame.locals.mark();
        let (then, then_flow) = self.nested(then)?;
        let (then_locals, mark) = (self.frame.locals.rewind(mark), self.frame.locals.mark());
        let (otherwise, other_flow) = self.nested(otherwise)?;
        let sides = [then_locals, self.frame.locals.rewind(mark)];
        let mut merge = Merge::new(cond, [then, otherwise], self.span);

        let flows = [then_flow, other_flow];
        let [then_goes_on, other_goes_on] =
            flows.each_ref().map(|flow| !matches!(flow, Flow::Returned { when: None, .. }));
        // A side that has left its loop's trip needs none of the variables that the other one sets.
        let [skip, result] = [Hidden::Skip, Hidden::Result].map(|variable| self.frame.hidden(variable));
        let skips = sides.each_ref().map(|side| side.get(&skip).unwrap_or(&self.frame.locals[skip]));
        let left = skips.map(|skip| skip.value() == Some(&Val::of(true)));
        let mut changed = Vec::new();
        for &name in sides.iter().flat_map(BTreeMap::keys).collect::<BTreeSet<_>>() {
            let before = self.frame.locals[name].clone();
            let ([a, b], old) = (sides.each_ref().map(|side| side.get(&name).unwrap_or(&before)), before.value());
            let (a, b) = (then_goes_on.then_some(a), other_goes_on.then_some(b));
            if [a, b].into_iter().flatten().all(|local| local.value() == old) {
                let hint = [a, b].into_iter().flatten().find(|local| matches!(local, Local::Gone(..)));
                if let (Some(gone), Local::Unset) = (hint, &before) {
                    self.frame.locals.set(name, gone.clone());
                }
                continue;
            }
            match (a.map(Local::value), b.map(Local::value)) {
                (Some(Some(a)), Some(Some(b))) => {
                    let merged = self.merge(&mut merge, a, b)?.ok_or_else(|| {
                        let (name, a, b) = (self.frame.text(name), self.describe(a), self.describe(b));
                        self.error(format!("`{name}` is {a} if this holds, and {b} if it does not"))
                            .advise("after a run-time `if`, a variable needs one type and shape")
                    })?;
                    changed.push((name, merged));
                }
                (Some(Some(only)), Some(None)) if left[1] || name == result => {
                    changed.push((name, self.merge_one(&mut merge, 0, only)));
                }
                (Some(None), Some(Some(only))) if left[0] || name == result => {
                    changed.push((name, self.merge_one(&mut merge, 1, only)));
                }
                (Some(Some(only)), None) => changed.push((name, self.merge_one(&mut merge, 0, only))),
                (None, Some(Some(only))) => changed.push((name, self.merge_one(&mut merge, 1, only))),
                _ => self.frame.locals.set(name, Local::Gone(Scope::Branch, merge.span)),
            }
        }
        let returned = self.merge_returns(&mut merge, &flows)?;

        self.finish(merge)?;
        for (name, merged) in changed {
            let value = self.rebuild(&merged.template, &mut &merged.leaves[..])?;
            self.frame.locals.set(name, Local::Bound(value));
        }
        let Some((merged, when, span)) = returned else { return Ok(Flow::Next) };
        Ok(Flow::Returned { value: self.rebuild(&merged.template, &mut &merged.leaves[..])?, when, span })
    }

    /// What the two sides return, and the condition under which one has, unless it always has.
    fn merge_returns(
        &mut self,
        merge: &mut Merge,
        flows: &[Flow; 2],
    ) -> Fallible<Option<(Merged, Option<Value>, Span)>> {
        // Running off the end of a function that otherwise returns a value gives zeros.
        let end = self.frame.span(self.frame.definition.syntax.at);
        let results = flows.each_ref().map(|flow| match flow {
            Flow::Returned { value, span, .. } => Some((value, *span)),
            Flow::Next => None,
        });
        let ran_off = |value: &Val, span: Span| value.is_none() && span == end;
        let (merged, span) = match results {
            [Some((a, span)), Some((b, other))] if !ran_off(a, span) && !ran_off(b, other) => {
                let merged = self.merge(merge, a, b)?.ok_or_else(|| {
                    Mistake::new(span, format!("this returns {}", self.describe(a)))
                        .note(other, format!("but otherwise the result is {}", self.describe(b)))
                        .advise("returns that are chosen at run time need the same type and shape")
                })?;
                (merged, span)
            }
            [Some((value, span)), other] if other.is_none() || !ran_off(value, span) => {
                (self.merge_one(merge, 0, value), span)
            }
            [_, Some((value, span))] => (self.merge_one(merge, 1, value), span),
            [_, None] => return Ok(None),
        };
        let cond = merge.cond;
        let when = match flows {
            [Flow::Returned { when: None, .. }, Flow::Returned { when: None, .. }] => None,
            [Flow::Returned { when: None, .. }, Flow::Next] => Some(cond),
            [Flow::Next, Flow::Returned { when: None, .. }] => {
                Some(self.emit_like(Op::Unary { op: UnaryOp::Not, x: cond }, cond))
            }
            _ => {
                let [a, b] = flows.each_ref().map(|flow| match flow {
                    Flow::Returned { when: Some(when), .. } => *when,
                    flow => self.splat(matches!(flow, Flow::Returned { .. }).into(), Tile::scalar(DType::Bool)),
                });
                self.merge(merge, &a.into(), &b.into())?.and_then(|flag| flag.leaves.first().copied())
            }
        };
        Ok(Some((merged, when, span)))
    }

    /// The value that is `a` after the first side and `b` after the second, unless their types differ.
    fn merge(&mut self, merge: &mut Merge, a: &Val, b: &Val) -> Fallible<Option<Merged>> {
        let (mut a, mut b) = (a.clone(), b.clone());
        if !self.same_type(&a, &b) {
            (a, b) = (self.decay(a)?, self.decay(b)?);
        }
        if self.context.per_element {
            // To the function these are all scalars, whatever shapes stand for them.
            let alike = |(a, b): (&Value, &Value)| self.function.elem(*a) == self.function.elem(*b);
            if a.items().len() != b.items().len() || !a.leaves().iter().zip(&b.leaves()).all(alike) {
                return Ok(None);
            }
        } else if !self.same_type(&a, &b) {
            return Ok(None);
        }
        let leaves = a.leaves().into_iter().zip(b.leaves());
        let leaves = leaves.map(|(a, b)| if a == b { Ok(a) } else { self.result(merge, [a, b]) });
        Ok(Some(Merged { leaves: leaves.collect::<Fallible<_>>()?, template: a }))
    }

    /// A value that only one side has, because after the other nothing reads it.
    fn merge_one(&mut self, merge: &mut Merge, side: usize, value: &Val) -> Merged {
        let leaves = value.leaves().into_iter().map(|leaf| {
            if self.context.per_element {
                return leaf;
            }
            let tile = self.tile(leaf).clone();
            let unread =
                self.function.append(&mut merge.blocks[1 - side].insts, Op::Const(0), tile.clone(), merge.span);
            merge.blocks[side].yields.push(leaf);
            merge.blocks[1 - side].yields.push(unread);
            merge.results.push(self.function.new_value(tile));
            merge.results[merge.results.len() - 1]
        });
        Merged { leaves: leaves.collect(), template: value.clone() }
    }

    fn result(&mut self, merge: &mut Merge, sides: [Value; 2]) -> Fallible<Value> {
        if self.frame.threads && self.function.dtype(sides[0]) == DType::Bool {
            match sides.map(|side| self.splat_bits(side)) {
                [Some(1), Some(0)] => return Ok(merge.cond),
                [Some(0), Some(1)] => return Ok(self.not(merge.cond)),
                _ => {}
            }
        }
        let mut tile = self.tile(sides[0]).clone();
        for other in [sides[1], merge.cond] {
            tile.shape = self.common_shape(&tile.shape, self.function.shape(other))?;
        }
        merge.blocks.iter_mut().zip(sides).for_each(|(block, side)| block.yields.push(side));
        let result = self.function.new_value(tile);
        merge.results.push(result);
        Ok(result)
    }

    fn finish(&mut self, Merge { cond, blocks, results, span }: Merge) -> Fallible<()> {
        if !self.context.per_element {
            if !results.is_empty() || blocks.iter().any(|block| !block.insts.is_empty()) {
                self.insts.push(Inst { op: Op::If { cond }, results: results.into(), blocks: blocks.into(), span });
            }
            return Ok(());
        }
        // Every element runs both sides, and keeps the results of its own.
        let [then, otherwise] = blocks;
        self.insts.extend(then.insts.into_iter().chain(otherwise.insts));
        for ((a, b), result) in then.yields.into_iter().zip(otherwise.yields).zip(results) {
            let mut operands = [cond, a, b];
            self.broadcast_all(&mut operands)?;
            let [cond, a, b] = operands;
            self.insts.push(Inst::new(Op::Select { cond, a, b }, &[result], span));
        }
        Ok(())
    }
}

impl Merge {
    fn new(cond: Value, sides: [Vec<Inst>; 2], span: Span) -> Self {
        Self { cond, blocks: sides.map(|insts| Block { insts, ..Block::default() }), results: Vec::new(), span }
    }
}
