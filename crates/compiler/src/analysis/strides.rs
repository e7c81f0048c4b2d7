//! Integers, pointers and masks in the form base + stride x index, with divisibility.
//!
//! For each place of a tile, the analysis tries to know what one step of that place adds to the value, modulo the
//! type's width. A widening keeps a step only where no carry can reach the top bit, so nothing here assumes that
//! arithmetic does not wrap.
//!
//! Division truncates, so `(start + arange) % n` and `// n` keep their runs only if the dividend is not negative. That
//! is nearly always so and can seldom be proved. What would follow is kept apart, for accesses that test it first.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use warploom_ir::{BinaryOp, Block, CompareOp, DType, Function, Hint, Inst, LoopKind, Op, PipeId, Value};
use warploom_layout::{DigitSet, Space, members};

use super::facts::{Facts, Place, ZERO};
use super::shape_relation;

/// What is known about the values of a function.
#[derive(Default)]
pub struct Strides {
    facts: FxHashMap<Value, Facts>,
    hopes: FxHashMap<Value, Hope>,
    /// What holds for every push seen so far, for each field.
    pushed: FxHashMap<PipeId, Vec<Facts>>,
}

/// Better facts, which hold if some tiles have no negative element. Each of those [rises](Facts::rises).
#[derive(Clone)]
pub struct Hope {
    pub facts: Facts,
    pub dividends: SmallVec<[Value; 2]>,
}

impl Strides {
    pub fn of(f: &Function, body: &Block) -> Self {
        let mut strides = Self::default();
        for param in &f.params {
            let least = f.elem(param.value).pointee().map_or(1, DType::bytes);
            let facts = Facts::uniform(&Space::new(&[]), param.divisor.max(least).trailing_zeros());
            strides.facts.insert(param.value, facts);
        }
        let mut popped = FxHashSet::default();
        body.walk(&mut |inst| match inst.op {
            Op::Pop { pipe } | Op::Loop { kind: LoopKind::Pipe(pipe), .. } => _ = popped.insert(pipe),
            // Nothing is known of a pipe that is popped before its last push has been seen.
            Op::Push { pipe, .. } if popped.contains(&pipe) => _ = strides.pushed.insert(pipe, Vec::new()),
            _ => {}
        });
        strides.block(f, body);
        body.walk(&mut |inst| strides.hope_for(f, inst));
        strides
    }

    pub fn get(&self, value: Value) -> Option<&Facts> {
        self.facts.get(&value)
    }

    pub fn hope(&self, value: Value) -> Option<&Hope> {
        self.hopes.get(&value)
    }

    /// Records that `copy` has the same elements as `value`.
    pub fn share(&mut self, value: Value, copy: Value) {
        if let Some(facts) = self.facts.get(&value).cloned() {
            self.facts.insert(copy, facts);
        }
        if let Some(hope) = self.hopes.get(&value).cloned() {
            self.hopes.insert(copy, hope);
        }
    }

    fn facts(&self, f: &Function, value: Value) -> Facts {
        self.facts.get(&value).cloned().unwrap_or_else(|| nothing(f, value))
    }

    fn set(&mut self, f: &Function, values: &[Value], facts: impl IntoIterator<Item = Facts>) {
        self.facts.extend(values.iter().copied().zip(facts).filter(|(value, _)| f.dtype(*value).is_int()));
    }

    fn all(&self, f: &Function, values: &[Value]) -> Vec<Facts> {
        values.iter().map(|&value| self.facts(f, value)).collect()
    }

    fn block(&mut self, f: &Function, block: &Block) {
        for inst in &block.insts {
            match &inst.op {
                Op::Loop { kind, inits } => self.repetition(f, inst, kind, inits),
                Op::If { .. } => {
                    inst.blocks.iter().for_each(|branch| self.block(f, branch));
                    let [then, otherwise] = [0, 1].map(|branch| self.all(f, &inst.blocks[branch].yields));
                    self.set(f, &inst.results, meet_each(&then, &otherwise));
                }
                Op::Roles(_) => inst.blocks.iter().for_each(|role| self.block(f, role)),
                Op::Push { pipe, values, .. } => {
                    let facts = self.all(f, values);
                    let known = self.pushed.entry(*pipe).or_insert_with(|| facts.clone());
                    *known = meet_each(known, &facts);
                }
                Op::Pop { pipe } => self.set(f, &inst.results, self.popped(*pipe)),
                op => {
                    if let [result] = inst.results[..]
                        && f.dtype(result).is_int()
                    {
                        let facts = expression(f, op, result, |value| self.facts(f, *value), false)
                            .unwrap_or_else(|| nothing(f, result));
                        self.facts.insert(result, facts);
                    }
                }
            }
        }
    }

    fn popped(&self, pipe: PipeId) -> Vec<Facts> {
        self.pushed.get(&pipe).cloned().unwrap_or_default()
    }

    fn repetition(&mut self, f: &Function, inst: &Inst, kind: &LoopKind, inits: &[Value]) {
        let body = &inst.blocks[0];
        let (items, carried) = body.args.split_at(body.args.len() - inits.len());
        match kind {
            LoopKind::Range { start, step, .. } => {
                self.set(f, items, [self.facts(f, *start).plus(&self.facts(f, *step))])
            }
            LoopKind::Pipe(pipe) => self.set(f, items, self.popped(*pipe)),
            LoopKind::While | LoopKind::Programs => {}
        }
        // An inner loop resumes where it left off, since starting afresh would double the work at each level.
        let resume = |(init, arg): (&Facts, &Value)| init.meet(self.get(*arg).unwrap_or(init));
        let mut facts: Vec<Facts> = self.all(f, inits).iter().zip(carried).map(resume).collect();
        loop {
            self.set(f, carried, facts.iter().cloned());
            self.block(f, body);
            let next = meet_each(&facts, &self.all(f, &body.yields));
            if next == facts {
                break;
            }
            facts = next;
        }
        self.set(f, &inst.results, facts);
    }

    /// Hopes pass through expressions only, so wherever one applies its dividends are in scope, and have not changed.
    fn hope_for(&mut self, f: &Function, inst: &Inst) {
        let ([result], op) = (&inst.results[..], &inst.op) else { return };
        let of = |value: &Value| self.hope(*value).map_or_else(|| self.facts(f, *value), |hope| hope.facts.clone());
        let own = match *op {
            Op::Binary { op: BinaryOp::Div | BinaryOp::Rem, a, .. } if f.dtype(a).is_signed() => {
                Some(a).filter(|a| !f.tile(*a).is_scalar() && of(a).rises(f.dtype(*a)))
            }
            _ => None,
        };
        let mut dividends: SmallVec<[Value; 2]> = own.into_iter().collect();
        op.each_operand(|operand| {
            dividends.extend(self.hope(operand).into_iter().flat_map(|hope| hope.dividends.clone()))
        });
        dividends.sort_unstable();
        dividends.dedup();
        if !dividends.is_empty()
            && f.dtype(*result).is_int()
            && let Some(facts) = expression(f, op, *result, of, own.is_some())
            && self.get(*result) != Some(&facts)
        {
            self.hopes.insert(*result, Hope { facts, dividends });
        }
    }
}

/// The facts of an operation's result, given those `of` its operands, and whether a dividend is known to be `natural`.
fn expression(f: &Function, op: &Op, result: Value, of: impl Fn(&Value) -> Facts, natural: bool) -> Option<Facts> {
    let space = || Space::new(f.shape(result));
    let dtype = f.dtype(result);
    // Any function of operands that are constant along a place is constant along it.
    let alike = |more: DigitSet, zeros: u32| {
        let places = op.operands().iter().fold(!0, |places, value| places & of(value).constant_places());
        nothing(f, result).constant_along(places | more, zeros)
    };
    Some(match op {
        Op::Const(bits) => {
            Facts { constant: Some(dtype.extend(*bits)), ..Facts::uniform(&space(), bits.trailing_zeros()) }
        }
        Op::Arange { start } => {
            let space = space();
            let step = |place, radix| Place::stepping(space.weight(place).into(), radix);
            Facts::new(&space, i64::from(*start).trailing_zeros(), step)
        }
        Op::Reshape { x } | Op::Permute { x, .. } | Op::Broadcast { x } => {
            let (source, relation) = (of(x), shape_relation(f, op, result)?);
            let back = if matches!(op, Op::Broadcast { .. }) { relation } else { relation.inverse() };
            let place = |index: usize, radix| match members(back.map.images()[index]).next() {
                Some(own) => source.places[own],
                None => Place::stepping(0, radix),
            };
            Facts { constant: source.constant, ..Facts::new(&back.from, source.origin, place) }
        }
        Op::AddPtr { ptr, offset } => {
            let bytes = f.elem(*ptr).pointee()?.bytes();
            of(ptr).plus(&of(offset).converted(f.dtype(*offset), DType::I64).scaled(bytes.into()))
        }
        Op::Cast { x, .. } if f.dtype(*x).is_int() && dtype != DType::Bool => of(x).converted(f.dtype(*x), dtype),
        Op::Bitcast { x } if f.dtype(*x).is_int() => of(x).converted(dtype, dtype),
        Op::Hint { x, hint, amounts } => hinted(of(x), &space(), *hint, amounts, f.elem(result).pointee()),
        Op::Select { cond, a, b } => {
            let (whole, either) = (of(cond).constant_places(), of(a).meet(&of(b)));
            // A step that changes the condition may also change which side is taken, at any position.
            let mixed = either.zeros(whole & of(a).same_steps(&of(b)));
            either.map(either.origin, |index, place| if whole >> index & 1 == 1 { place } else { place.unknown(mixed) })
        }
        Op::Compare { op, a, b } if f.dtype(*a).is_int() => {
            let (rising, bound) = match op {
                CompareOp::Lt | CompareOp::Ge => (of(a), of(b)),
                CompareOp::Gt | CompareOp::Le => (of(b), of(a)),
                CompareOp::Eq | CompareOp::Ne => return Some(alike(0, 0)),
            };
            alike(rising.within_block(bound.zeros(0).min(f.dtype(*a).bits() - 1), bound.constant_places()), 0)
        }
        Op::Binary { op, a, b } if dtype != DType::Bool => {
            let (a, b) = (of(a), of(b));
            let block = |bits: u32| a.within_block(bits.min(dtype.bits() - 1), b.constant_places());
            let shift = b.constant.and_then(|amount| u32::try_from(amount).ok()).filter(|&n| n < dtype.bits() - 1);
            let natural = || natural || !dtype.is_signed() || a.counts_from_zero(dtype);
            match (op, a.constant, b.constant, shift) {
                (BinaryOp::Add, ..) => a.plus(&b),
                (BinaryOp::Sub, ..) => a.plus(&b.scaled(-1)),
                (BinaryOp::Mul, _, Some(factor), _) => a.scaled(factor),
                (BinaryOp::Mul, Some(factor), ..) => b.scaled(factor),
                (BinaryOp::Mul, ..) => a.times(&b),
                (BinaryOp::Shl, _, _, Some(amount)) => a.scaled(1 << amount),
                (BinaryOp::Shr, _, _, Some(amount)) => alike(block(amount), 0),
                (BinaryOp::Div, ..) if natural() => alike(block(b.zeros(0)), 0),
                (BinaryOp::Rem, ..) => {
                    // Truncation breaks a block of negative dividends that starts at a multiple of the divisor.
                    let kept = if natural() { block(b.zeros(0)) } else { 0 };
                    let (divisor, same) = (b.zeros(0), b.constant_places());
                    a.proved_within(kept).map(a.origin.min(divisor), |index, place| match place.proved {
                        true if same >> index & 1 == 1 => place,
                        _ => Place { proved: false, zeros: place.zeros.min(divisor), ..place },
                    })
                }
                (BinaryOp::And, ..) => alike(0, a.zeros(0).max(b.zeros(0))),
                (BinaryOp::Min | BinaryOp::Max | BinaryOp::Or | BinaryOp::Xor, ..) => {
                    alike(0, a.zeros(0).min(b.zeros(0)))
                }
                _ => alike(0, 0),
            }
        }
        Op::Load { hints, .. } if !hints.volatile => alike(0, 0),
        op if op.is_elementwise() => alike(0, 0),
        _ => return None,
    })
}

fn nothing(f: &Function, value: Value) -> Facts {
    Facts::unknown(&Space::new(f.shape(value)), 0)
}

fn meet_each(a: &[Facts], b: &[Facts]) -> Vec<Facts> {
    a.iter().zip(b).map(|(a, b)| a.meet(b)).collect()
}

/// Takes the user's word. As in Triton, `MultipleOf` speaks of the first element of each contiguous run.
fn hinted(mut facts: Facts, space: &Space, hint: Hint, amounts: &[u32], pointee: Option<DType>) -> Facts {
    let unit = i64::from(pointee.map_or(1, DType::bytes));
    if hint == Hint::MultipleOf {
        facts.origin =
            facts.origin.max(amounts.iter().map(|amount| amount.max(&1).trailing_zeros()).max().unwrap_or(0));
    }
    for (index, place) in facts.places.iter_mut().enumerate() {
        let (weight, amount) = (space.weight(index), amounts[space.axis_of(index)].max(1));
        let inside = amount.is_multiple_of(weight * place.radix);
        match hint {
            Hint::MaxContiguous if inside => *place = Place::stepping(unit * i64::from(weight), place.radix),
            Hint::MaxConstancy if inside => *place = Place::stepping(0, place.radix),
            Hint::MultipleOf if place.step.is_none() || !inside => {
                let promised = amounts.iter().map(|amount| amount.max(&1).trailing_zeros()).max().unwrap_or(0);
                let limit = place.step.map_or(ZERO, i64::trailing_zeros);
                place.zeros = place.zeros.max(promised.min(limit));
            }
            _ => {}
        }
    }
    facts
}
