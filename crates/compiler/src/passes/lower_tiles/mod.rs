//! Makes every operation's operands arrive in the layouts that it needs, and spells out what crosses warps.
//!
//! After this pass an operation on registers never needs data from another warp: conversions, reductions, gathers
//! and the operands of products go through explicit buffers. It places no barrier.

mod cluster;
mod convert;
mod dot;
mod reduce;
mod scan;
mod store;
mod tensor;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use rustc_hash::FxHashMap;
use warploom_ir::thread::Thread;
use warploom_ir::{Block, Inst, Machine, Op, Span, Tile, Type, Value};
use warploom_layout::{RegisterLayout, SharedLayout};

use super::assign_layouts::default_layout;
use crate::analysis::{Definitions, shape_relation, use_counts};
use crate::error::{Error, Result};
use crate::unit::{Unit, warps_of};

/// Far more than fits, since ptxas spills; the limit only bounds the size of the code.
const MAX_ELEMENTS: u32 = 8192;

pub fn run(unit: &mut Unit) -> Result {
    unit.with_body(|unit, body| {
        let mut lowering = Lowering {
            definitions: Definitions::of(body),
            uses: use_counts(&unit.f, body),
            room: store::spare_memory(unit, body),
            warps: unit.warps,
            span: unit.f.span,
            unit,
            scopes: Vec::new(),
            depths: FxHashMap::default(),
        };
        lowering.block(body, &[])
    })
}

type Layout = Rc<RegisterLayout>;

struct Lowering<'a> {
    unit: &'a mut Unit,
    definitions: Definitions,
    uses: Vec<u32>,
    /// The shared memory that one role may use for staging.
    room: u32,
    warps: u32,
    span: Span,
    /// The open blocks, outermost first.
    scopes: Vec<Scope>,
    /// The scope that defines each value.
    depths: FxHashMap<Value, usize>,
}

#[derive(Default)]
struct Scope {
    insts: Vec<Inst>,
    converted: FxHashMap<(Value, Layout), Value>,
}

impl Lowering<'_> {
    /// Lowers a block whose yields must have the layouts of `targets`.
    fn block(&mut self, block: &mut Block, targets: &[Value]) -> Result {
        let depth = self.scopes.len();
        self.scopes.push(Scope::default());
        self.depths.extend(block.args.iter().map(|&arg| (arg, depth)));
        for inst in std::mem::take(&mut block.insts) {
            self.span = inst.span;
            self.depths.extend(inst.results.iter().map(|&result| (result, depth)));
            let start = self.out().len();
            self.inst(inst)?;
            self.check_sizes(start)?;
        }
        self.match_layouts(&mut block.yields, targets);
        block.insts = self.scopes.pop().expect("the scope is open").insts;
        Ok(())
    }

    fn check_sizes(&self, start: usize) -> Result {
        let new = self.scopes.last().into_iter().flat_map(|scope| &scope.insts[start..]).flat_map(|inst| &inst.results);
        let most = new.filter_map(|value| self.unit.layouts.get(value)).map(|layout| layout.registers()).max();
        let advice = "use a smaller tile, or more warps";
        Error::check_limit(self.span, "elements for each thread", most.unwrap_or(0) as u32, MAX_ELEMENTS, advice)
    }

    fn match_layouts(&mut self, values: &mut [Value], targets: &[Value]) {
        for (value, target) in values.iter_mut().zip(targets) {
            if let Some(layout) = self.unit.layouts.get(target).cloned() {
                *value = self.materialize(*value, &layout);
            }
        }
    }

    fn inst(&mut self, mut inst: Inst) -> Result {
        let own = inst.results.first().and_then(|result| self.unit.layouts.get(result)).cloned();
        match (&mut inst.op, own) {
            (Op::If { .. } | Op::Loop { .. } | Op::Roles(_), _) => self.control(&mut inst)?,
            (Op::Reduce { .. }, _) => self.reduce(&mut inst),
            (Op::Scan { .. }, Some(layout)) => self.scan(&mut inst, &layout),
            (Op::Dot { .. }, Some(layout)) => self.dot(&mut inst, &layout),
            (Op::Gather { .. }, Some(layout)) => self.gather(&mut inst, &layout),
            (Op::Atomic { .. }, layout) => self.atomic(&mut inst, layout),
            (Op::Thread(Thread::PrintTile { value, .. }), _) => *value = self.in_registers(*value),
            (Op::DescStore { .. }, _) => self.staged_store(&mut inst),
            (Op::AllGather { .. }, _) => self.all_gather(&mut inst),
            (Op::Machine(Machine::Convert { x }), Some(layout)) => {
                *x = self.materialize(*x, &layout);
            }
            (Op::Machine(Machine::SharedStore { value, .. }) | Op::Assert { cond: value, .. }, _) => {
                *value = self.in_registers(*value);
            }
            (Op::Store { value, .. } | Op::Signal { add: value, .. } | Op::Wait { at_least: value, .. }, _) => {
                if let Some(layout) = self.unit.layouts.get(value).cloned() {
                    inst.op.each_operand_mut(|operand| *operand = self.coerce(*operand, &layout));
                }
            }
            (Op::Broadcast { .. } | Op::Reshape { .. } | Op::Permute { .. }, Some(layout))
            | (Op::Part { .. } | Op::Join { .. }, Some(layout)) => self.reshape(&mut inst, &layout),
            (Op::Machine(Machine::Tensor(op)), _) => self.tensor(op),
            (Op::Machine(_), _) | (_, None) => {}
            (op, Some(layout)) => {
                op.each_operand_mut(|operand| *operand = self.coerce(*operand, &layout));
                self.unit.layouts.extend(inst.results.iter().map(|&result| (result, layout.clone())));
            }
        }
        self.out().push(inst);
        Ok(())
    }

    fn control(&mut self, inst: &mut Inst) -> Result {
        if let Op::Loop { inits, .. } = &mut inst.op {
            self.match_layouts(inits, &inst.results);
            let args = &inst.blocks[0].args;
            for (arg, result) in args[args.len() - inits.len()..].iter().zip(&inst.results) {
                let layout = self.unit.layouts.get(result).cloned();
                self.unit.layouts.extend(layout.map(|layout| (*arg, layout)));
            }
        }
        let outer = self.warps;
        for (index, nested) in inst.blocks.iter_mut().enumerate() {
            self.warps = warps_of(&inst.op, index, outer);
            self.block(nested, &inst.results)?;
        }
        self.warps = outer;
        Ok(())
    }

    /// A change of shape only renames registers, once the places that it splits or joins are in registers.
    fn reshape(&mut self, inst: &mut Inst, layout: &Layout) {
        let result = inst.results[0];
        let Some(relation) = shape_relation(&self.unit.f, &inst.op, result) else {
            return self.reshape_in_memory(inst);
        };
        let digits = relation.dropped();
        let natural = match &mut inst.op {
            Op::Broadcast { x } => {
                *x = self.materialize(*x, &Rc::new(layout.through(&relation)));
                return;
            }
            Op::Join { a, b } => {
                let whole = layout.gathering(digits);
                let half = Rc::new(whole.through(&relation));
                inst.op =
                    Machine::Unite { pieces: vec![self.materialize(*a, &half), self.materialize(*b, &half)], digits }
                        .into();
                whole
            }
            Op::Part { x, index, .. } => {
                let whole = self.in_registers(*x);
                let whole = Rc::new(self.unit.layouts[&whole].gathering(digits));
                inst.op = Machine::Piece { x: self.materialize(*x, &whole), digits, index: *index }.into();
                whole.through(&relation)
            }
            Op::Reshape { x } | Op::Permute { x, .. } => {
                *x = self.in_registers(*x);
                self.unit.layouts[x].through(&relation)
            }
            _ => return,
        };
        self.unit.layouts.insert(result, Rc::new(natural));
    }

    /// Stores the operand so that the result is a contiguous range, and reads that.
    fn reshape_in_memory(&mut self, inst: &mut Inst) {
        let (x, outermost, index) = match inst.op {
            Op::Part { x, axis, index } => (x, axis, index),
            Op::Reshape { x } => (x, 0, 0),
            _ => return,
        };
        let plain = |value: Value| {
            let space = self.unit.space(value);
            let axes = (0..space.shape().len()).rev().filter(|&axis| axis != outermost).chain([outermost]);
            let order: Vec<usize> = axes.flat_map(|axis| warploom_layout::members(space.axis(axis))).collect();
            SharedLayout::ordered(space, self.unit.elem_bytes(value), order)
        };
        let (whole, part, tile) = (plain(x), plain(inst.results[0]), self.unit.f.tile(inst.results[0]).clone());
        let of = self.spill(x, whole);
        let from = self.emit(Machine::View { of, offset: index * tile.bytes() }, Type::Shared(tile));
        self.unit.views.insert(from, part);
        inst.op = Machine::SharedLoad { from }.into();
    }

    fn gather(&mut self, inst: &mut Inst, layout: &Layout) {
        let Op::Gather { x, indices, axis } = inst.op else { return };
        let from = self.spill(x, SharedLayout::row_major(self.unit.space(x), self.unit.elem_bytes(x)));
        inst.op = Machine::SharedGather { from, indices: self.coerce(indices, layout), axis }.into();
    }

    /// Of the threads that hold copies of an element only one performs its atomic, and then tells the others.
    fn atomic(&mut self, inst: &mut Inst, layout: Option<Layout>) {
        if let Some(layout) = &layout {
            inst.op.each_operand_mut(|operand| *operand = self.coerce(*operand, layout));
        }
        let result = inst.results[0];
        if self.uses[result.index()] > 0 && layout.as_ref().is_none_or(|layout| layout.copy_digits() != 0) {
            let owned = self.unit.f.new_value(self.unit.f.ty(result).clone());
            self.unit.layouts.extend(layout.map(|layout| (owned, layout)));
            let atomic = Inst::new(inst.op.clone(), &[owned], inst.span);
            self.out().push(atomic);
            let from = self.spill(owned, SharedLayout::row_major(self.unit.space(owned), self.unit.elem_bytes(owned)));
            inst.op = Machine::SharedLoad { from }.into();
        }
    }

    fn out(&mut self) -> &mut Vec<Inst> {
        &mut self.scopes.last_mut().expect("a scope is open").insts
    }

    fn emit(&mut self, op: impl Into<Op>, ty: Type) -> Value {
        let value = self.unit.f.new_value(ty);
        let inst = Inst::new(op, &[value], self.span);
        self.out().push(inst);
        self.depths.insert(value, self.scopes.len() - 1);
        value
    }

    /// Appends an operation whose result is a tile of `like`'s elements, with the layout's shape.
    fn emit_tile(&mut self, op: impl Into<Op>, like: Value, layout: &Layout) -> Value {
        let value = self.emit(op, Tile::new(self.unit.f.elem(like), layout.space().shape()).into());
        self.unit.layouts.insert(value, layout.clone());
        value
    }

    fn effect(&mut self, op: Machine) {
        let inst = Inst::new(op, &[], self.span);
        self.out().push(inst);
    }

    fn alloc(&mut self, like: Value, layout: SharedLayout) -> Value {
        let buffer = self.emit(Machine::Alloc, Type::Shared(Tile::new(self.unit.f.elem(like), layout.space().shape())));
        self.unit.views.insert(buffer, layout);
        buffer
    }

    /// Writes a tile to a new buffer.
    fn spill(&mut self, value: Value, layout: SharedLayout) -> Value {
        let value = self.in_registers(value);
        let to = self.alloc(value, layout);
        self.effect(Machine::SharedStore { to, value });
        to
    }

    /// The value as a scalar or a tile of data, in any layout.
    fn in_registers(&mut self, value: Value) -> Value {
        if self.unit.f.tile(value).is_scalar() || self.unit.layouts.contains_key(&value) {
            return value;
        }
        let layout = default_layout(self.unit.space(value), self.unit.elem_bytes(value), self.warps);
        self.materialize(value, &Rc::new(layout))
    }

    /// Runs `lower` at the end of the scope that defines `value`, which is outside any loop that only uses it.
    fn where_defined<T>(&mut self, value: Value, lower: impl FnOnce(&mut Self) -> T) -> T {
        let depth = self.depths.get(&value).filter(|_| self.unit.layouts.contains_key(&value));
        let inner = self.scopes.split_off(depth.map_or(self.scopes.len(), |depth| depth + 1));
        let outcome = lower(self);
        self.scopes.extend(inner);
        outcome
    }
}
