//! Pushes pointer loads by TMA on the trips where they are boxes of a strided tensor.
//!
//! Whether a tile of pointers is a box often depends on the trip: an index may wrap around or overflow, and the mask
//! may cut off an edge. So the pointers are put in the form `origin + row * pitch + column`, together with the scalar
//! conditions under which that is exact and the mask keeps everything. The push tests those, and otherwise runs the
//! loads as written.
//!
//! The tensor map knows only the pitch. Its rows start at the argument and are as long as a map allows, so any origin
//! is just a column.

use rustc_hash::{FxHashMap, FxHashSet};
use warploom_ir::{BinaryOp, Block, CompareOp, DType, Inst, Op, Padding, PipeId, Rounding, Span, Tile, Type, Value};
use warploom_layout::{Boxes, SharedLayout, Space};

use crate::analysis::{Definitions, on_host, pointer_roots};
use crate::passes::build::Renamer;
use crate::unit::{Descriptor, Unit};
use crate::{HostExpr, TensorMapPlan};

const LONGEST_ROW: i64 = i32::MAX as i64;

/// Whether the pointers look like a matrix with contiguous rows or columns.
pub fn is_likely(unit: &Unit, ptr: Value) -> bool {
    let bytes = unit.f.elem(ptr).pointee().map(|dtype| i64::from(dtype.bytes()));
    let contiguous = unit.strides.get(ptr).is_some_and(|facts| facts.places.iter().any(|place| place.step == bytes));
    unit.options.target.has_tma() && unit.f.shape(ptr).len() == 2 && contiguous
}

pub struct Pusher<'a> {
    pub unit: &'a mut Unit,
    definitions: Definitions,
    roots: FxHashMap<Value, Value>,
}

impl<'a> Pusher<'a> {
    pub fn new(unit: &'a mut Unit, body: &Block) -> Self {
        Self { definitions: Definitions::of(body), roots: pointer_roots(&unit.f, body), unit }
    }

    /// Takes in a copy of some instructions.
    pub fn learn(&mut self, renamer: &Renamer, copy: &Block) {
        copy.walk(&mut |inst| inst.results.iter().for_each(|&result| self.definitions.insert(result, &inst.op)));
        for (old, &new) in &renamer.0 {
            self.roots.extend(self.roots.get(old).copied().map(|root| (new, root)));
            self.unit.descriptors.extend(self.unit.descriptors.get(old).cloned().map(|descriptor| (new, descriptor)));
        }
    }

    /// Appends the loads and their push to `out`, the body of a loop whose `state` changes each trip. What is the same
    /// on every trip goes to `before`.
    pub fn push(
        &mut self,
        pipe: PipeId,
        loads: Vec<Inst>,
        state: &[Value],
        before: &mut Vec<Inst>,
        out: &mut Vec<Inst>,
    ) {
        let span = loads[0].span;
        let pushing = |mut insts: Vec<Inst>, values: Vec<Value>| {
            insts.push(Inst::new(Op::Push { pipe, values, to: None }, &[], span));
            Block { insts, ..Block::default() }
        };
        let varying = state.iter().chain(out.iter().flat_map(|inst| &inst.results)).copied().collect();
        let mut forms = Forms { pusher: self, before, out, varying, conditions: Vec::new(), span, budget: 0 };
        let (mut insts, mut values) = (Vec::new(), Vec::new());
        for load in &loads {
            let (known, first) = (forms.conditions.len(), insts.len());
            values.push(forms.as_box(load, &mut insts).unwrap_or_else(|| {
                forms.conditions.truncate(known);
                insts.truncate(first);
                insts.push(Renamer::default().copy(&mut forms.pusher.unit.f, load));
                insts[first].results[0]
            }));
        }
        let as_written = pushing(loads.clone(), loads.iter().map(|load| load.results[0]).collect());
        match forms.all_conditions() {
            Some(cond) => out.push(Inst {
                blocks: vec![pushing(insts, values), as_written],
                ..Inst::new(Op::If { cond }, &[], span)
            }),
            None => out.extend(as_written.insts),
        }
    }
}

/// A tile of integers or addresses as `origin + steps . position`, in 64-bit scalars. No step is a step of zero.
#[derive(Clone)]
struct Form {
    origin: Value,
    steps: Vec<Option<Value>>,
}

struct Forms<'a, 'b> {
    pusher: &'a mut Pusher<'b>,
    before: &'a mut Vec<Inst>,
    out: &'a mut Vec<Inst>,
    varying: FxHashSet<Value>,
    conditions: Vec<Value>,
    span: Span,
    /// Bounds the work on one load, whose expression is a graph and may be an exponential tree.
    budget: u32,
}

impl Forms<'_, '_> {
    fn as_box(&mut self, load: &Inst, insts: &mut Vec<Inst>) -> Option<Value> {
        let Op::Load { ptr, mask, .. } = load.op else { return None };
        let (unit, base) = (&*self.pusher.unit, *self.pusher.roots.get(&ptr)?);
        let (tile, param) =
            (unit.f.tile(load.results[0]).clone(), unit.f.params.iter().position(|param| param.value == base)?);
        let usable = unit.f.params[param].divisor >= 16 && unit.f.elem(base) == unit.f.elem(ptr);
        (unit.options.target.has_tma() && tile.shape.len() == 2 && usable).then_some(())?;
        let (dtype, name) = (tile.elem.repr(), unit.f.params[param].name.clone());
        let bytes = i64::from(dtype.bytes());

        self.budget = 256;
        let Form { origin, steps } = self.form(ptr)?;
        mask.map_or(Some(()), |mask| self.all_true(mask))?;
        let host = |step: Option<Value>| on_host(self.pusher.unit, &self.pusher.definitions, step?);
        let inner =
            (0..2).rev().find(|&axis| host(steps[axis]).and_then(|step| step.evaluate(&[])) == Some(bytes as u64))?;
        let (pitch, host_pitch) = (steps[1 - inner]?, host(steps[1 - inner])?);
        let block = Tile::new(dtype, &[tile.shape[1 - inner], tile.shape[inner]]);
        Boxes::new(&SharedLayout::tiled(Space::new(&block.shape), dtype.bytes(), 1), 1)?;

        let start = self.scalar(base);
        let offset = self.binary(BinaryOp::Sub, origin, start);
        self.require_within(offset, 0, (LONGEST_ROW - i64::from(block.shape[1])) * bytes);
        self.require_within(pitch, 16, 1 << 39);
        let (either, low, zero) = (self.binary(BinaryOp::Or, offset, pitch), self.int(15), self.int(0));
        let misalignment = self.binary(BinaryOp::And, either, low);
        self.require(CompareOp::Eq, misalignment, zero);
        let shift = self.int(bytes.ilog2().into());
        let column = self.binary(BinaryOp::Shr, offset, shift);
        let column = self.emit(Op::Cast { x: column, rounding: Rounding::NearestEven }, DType::I32);
        let row = self.emit(Op::Const(0), DType::I32);

        // The map must be valid even for a launch that never uses it: with an odd pitch, or a null address.
        let apply = |dtype, x, (op, constant): (BinaryOp, i64)| HostExpr::Binary {
            op,
            dtype,
            operands: Box::new([x, HostExpr::Const(constant as u64)]),
        };
        let valid = [(BinaryOp::And, -16), (BinaryOp::Max, 16), (BinaryOp::Min, 1 << 39), (BinaryOp::Div, bytes)];
        let length = [(BinaryOp::Min, 1), (BinaryOp::Mul, LONGEST_ROW)];
        let plan = TensorMapPlan {
            name,
            dtype,
            base: HostExpr::Argument(param),
            shape: vec![
                HostExpr::Const(block.shape[0].into()),
                length.into_iter().fold(HostExpr::Argument(param), |x, step| apply(DType::U64, x, step)),
            ],
            strides: vec![valid.into_iter().fold(host_pitch, |x, step| apply(DType::I64, x, step))],
            box_shape: Vec::new(),
            swizzle_bytes: 0,
            padding: Padding::Zero,
        };
        let (unit, span) = (&mut *self.pusher.unit, load.span);
        // The plan is the description; these operands only keep descriptors with different pitches apart.
        let made = Op::MakeDesc { base, shape: vec![row, row], strides: vec![pitch, pitch], padding: Padding::Zero };
        let desc = unit.f.append(insts, made, Type::Desc(block.clone()), span);
        unit.descriptors.insert(desc, Descriptor { plan, base });
        let x = unit.f.append(insts, Op::DescLoad { desc, offsets: vec![row, column], multicast: false }, block, span);
        Some(if inner == 1 { x } else { unit.f.append(insts, Op::Permute { x, order: vec![1, 0] }, tile, span) })
    }

    /// A form that equals the value modulo its type's width, if the conditions hold.
    fn form(&mut self, value: Value) -> Option<Form> {
        self.budget = self.budget.checked_sub(1)?;
        let f = &self.pusher.unit.f;
        let (shape, dtype) = (f.tile(value).shape.clone(), Some(f.dtype(value)).filter(|dtype| dtype.is_int())?);
        if shape.is_empty() {
            return Some(Form { origin: self.scalar(value), steps: Vec::new() });
        }
        let uniform = |origin| Form { origin, steps: vec![None; shape.len()] };
        Some(match self.pusher.definitions.get(value)?.clone() {
            Op::Const(bits) => uniform(self.int(dtype.extend(bits))),
            Op::Arange { start } => Form { origin: self.int(start.into()), steps: vec![Some(self.int(1))] },
            Op::Hint { x, .. } => self.form(x)?,
            ref op @ (Op::Broadcast { x } | Op::Reshape { x }) => {
                let (from, form) = (f.tile(x).shape.clone(), self.form(x)?);
                let mut long = from.iter().zip(form.steps).filter(|(extent, _)| **extent > 1).peekable();
                let stretches = matches!(op, Op::Broadcast { .. });
                let mut step = |(axis, extent): (usize, &u32)| {
                    let moves = !stretches || from.get(axis) == Some(extent);
                    long.next_if(|(own, _)| moves && *own == extent).and_then(|(_, step)| step)
                };
                let steps = shape.iter().enumerate().map(&mut step).collect();
                long.peek().is_none().then_some(Form { origin: form.origin, steps })?
            }
            Op::Permute { x, order } => {
                let form = self.form(x)?;
                Form { steps: order.iter().map(|&axis| form.steps[axis]).collect(), ..form }
            }
            Op::Cast { x, .. } if dtype != DType::Bool => self.exact(x)?.0,
            Op::AddPtr { ptr, offset } => {
                let bytes = f.elem(ptr).pointee()?.bytes().into();
                let offset = if f.dtype(offset).bits() == 64 { self.form(offset)? } else { self.exact(offset)?.0 };
                let (ptr, bytes) = (self.form(ptr)?, self.int(bytes));
                let offset = self.scaled(offset, bytes);
                self.sum(ptr, offset)
            }
            Op::Select { cond, a, .. } => self.all_true(cond).and_then(|()| self.form(a))?,
            Op::Binary { op: op @ (BinaryOp::Rem | BinaryOp::Min), a, b } => {
                self.holds(if op == BinaryOp::Rem { CompareOp::Lt } else { CompareOp::Le }, a, b)?
            }
            Op::Binary { op, a, b } => {
                let (a, b) = (self.form(a)?, self.form(b)?);
                let is_uniform = |form: &Form| form.steps.iter().all(Option::is_none);
                match op {
                    BinaryOp::Add => self.sum(a, b),
                    BinaryOp::Sub => {
                        let minus = self.int(-1);
                        let negated = self.scaled(b, minus);
                        self.sum(a, negated)
                    }
                    BinaryOp::Mul if is_uniform(&b) => self.scaled(a, b.origin),
                    BinaryOp::Mul if is_uniform(&a) => self.scaled(b, a.origin),
                    _ => return None,
                }
            }
            _ => return None,
        })
    }

    /// A form that equals the value, which rises from a natural number without overflowing; and its last element.
    fn exact(&mut self, value: Value) -> Option<(Form, Value)> {
        let (form, f) = (self.form(value)?, &self.pusher.unit.f);
        let (shape, dtype) = (f.tile(value).shape.clone(), f.dtype(value));
        let most = (dtype.truncate(u64::MAX) >> u32::from(dtype.is_signed())).min(1 << 61) as i64;
        let mut span = self.int(0);
        for (step, extent) in form.steps.iter().zip(shape).filter_map(|(step, extent)| Some(((*step)?, extent))) {
            self.require_within(step, 0, 1 << 39);
            let count = self.int((extent - 1).into());
            let reach = self.binary(BinaryOp::Mul, step, count);
            span = self.binary(BinaryOp::Add, span, reach);
        }
        let limit = self.int(most);
        let (room, zero) = (self.binary(BinaryOp::Sub, limit, span), self.int(0));
        self.require(CompareOp::Ge, form.origin, zero);
        self.require(CompareOp::Le, form.origin, room);
        let last = self.binary(BinaryOp::Add, form.origin, span);
        Some((form, last))
    }

    /// Requires every element of `a` to be below, or at most, every one of `b`. Returns the form of `a`.
    fn holds(&mut self, op: CompareOp, a: Value, b: Value) -> Option<Form> {
        let ((form, last), (bound, _)) = (self.exact(a)?, self.exact(b)?);
        self.require(op, last, bound.origin);
        Some(form)
    }

    fn all_true(&mut self, mask: Value) -> Option<()> {
        self.budget = self.budget.checked_sub(1)?;
        if self.pusher.unit.f.tile(mask).is_scalar() {
            self.conditions.push(mask);
            return Some(());
        }
        match *self.pusher.definitions.get(mask)? {
            Op::Broadcast { x } | Op::Reshape { x } | Op::Permute { x, .. } => self.all_true(x),
            Op::Binary { op: BinaryOp::And, a, b } => self.all_true(a).and_then(|()| self.all_true(b)),
            Op::Compare { op: op @ (CompareOp::Lt | CompareOp::Le), a, b } => self.holds(op, a, b).map(drop),
            Op::Compare { op: CompareOp::Gt, a, b } => self.holds(CompareOp::Lt, b, a).map(drop),
            Op::Compare { op: CompareOp::Ge, a, b } => self.holds(CompareOp::Le, b, a).map(drop),
            _ => None,
        }
    }

    fn sum(&mut self, a: Form, b: Form) -> Form {
        let step = |(a, b): (Option<Value>, Option<Value>)| {
            a.zip(b).map(|(a, b)| self.binary(BinaryOp::Add, a, b)).or(a).or(b)
        };
        let steps = a.steps.into_iter().zip(b.steps).map(step).collect();
        Form { origin: self.binary(BinaryOp::Add, a.origin, b.origin), steps }
    }

    fn scaled(&mut self, form: Form, factor: Value) -> Form {
        let steps =
            form.steps.into_iter().map(|step| step.map(|step| self.binary(BinaryOp::Mul, step, factor))).collect();
        Form { origin: self.binary(BinaryOp::Mul, form.origin, factor), steps }
    }

    /// The conditions joined into one, those that never change first.
    fn all_conditions(mut self) -> Option<Value> {
        let mut conditions = std::mem::take(&mut self.conditions);
        conditions.sort_by_key(|condition| self.varying.contains(condition));
        conditions.into_iter().reduce(|a, b| self.emit(Op::Binary { op: BinaryOp::And, a, b }, DType::Bool))
    }

    fn require(&mut self, op: CompareOp, a: Value, b: Value) {
        let condition = self.emit(Op::Compare { op, a, b }, DType::Bool);
        self.conditions.push(condition);
    }

    fn require_within(&mut self, value: Value, least: i64, most: i64) {
        let (least, most) = (self.int(least), self.int(most));
        self.require(CompareOp::Ge, value, least);
        self.require(CompareOp::Le, value, most);
    }

    fn scalar(&mut self, x: Value) -> Value {
        let is_pointer = self.pusher.unit.f.elem(x).pointee().is_some();
        self.emit(
            if is_pointer { Op::Bitcast { x } } else { Op::Cast { x, rounding: Rounding::NearestEven } },
            DType::I64,
        )
    }

    fn int(&mut self, value: i64) -> Value {
        self.emit(Op::Const(value as u64), DType::I64)
    }

    fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        self.emit(Op::Binary { op, a, b }, DType::I64)
    }

    fn emit(&mut self, op: Op, dtype: DType) -> Value {
        let varies = op.operands().iter().any(|operand| self.varying.contains(operand));
        let to = if varies { &mut *self.out } else { &mut *self.before };
        let value = self.pusher.unit.f.append(to, op.clone(), dtype, self.span);
        self.pusher.definitions.insert(value, &op);
        self.varying.extend(varies.then_some(value));
        value
    }
}
