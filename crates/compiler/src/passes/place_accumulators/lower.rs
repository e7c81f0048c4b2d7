//! Rewrites the chosen dots, and all that uses their results, as operations on tensor memory.
//!
//! The walk knows which tiles each home *holds*. A use in registers loads the tile, and so does overwriting its home,
//! in case it is used later; most of those loads are dead. Where a loop, a branch or a pipe passed such a tile on, it
//! now passes the flag that says whether the buffer is filled, or stands for zeros.

use rustc_hash::{FxHashMap, FxHashSet};
use warploom_ir::tensor::Tensor;
use warploom_ir::{Block, DType, Inst, LoopKind, Machine, Op, PipeId, Span, Tile, Type, Value};
use warploom_layout::TensorLayout;

use super::Choice;
use super::homes::{Home, Homes, carried, pushes_to};
use crate::analysis::{Definitions, overtaken_tiles, shape_relation};
use crate::tensor_memory::Ring;
use crate::unit::{Unit, is_control};

pub(super) fn run(unit: &mut Unit, choice: &Choice, homes: &Homes) {
    for &(pipe, field) in &homes.fields {
        let tile = std::mem::replace(&mut unit.f.pipes[pipe.0].fields[field], Tile::scalar(DType::Bool));
        unit.tensor.rings.push(Ring { pipe, pushed: true, start: 0, stride: accumulator(&tile).columns() });
    }
    unit.with_body(|unit, body| {
        let (definitions, overtaken) = (Definitions::of(body), overtaken_tiles(&unit.f, body));
        let (span, scope) = (unit.f.span, Scope::default());
        Lowering { unit, choice, homes, definitions, overtaken, span, scope }.block(body, Scope::default(), &[]);
    });
}

fn accumulator(tile: &Tile) -> TensorLayout {
    TensorLayout::accumulator(&tile.shape).expect("the tile has the shape of a chosen dot")
}

pub(super) struct Lowering<'a> {
    pub unit: &'a mut Unit,
    pub choice: &'a Choice,
    homes: &'a Homes,
    pub definitions: Definitions,
    pub overtaken: FxHashSet<Value>,
    pub span: Span,
    pub scope: Scope,
}

/// The current block so far.
#[derive(Default)]
pub(super) struct Scope {
    pub insts: Vec<Inst>,
    /// The pipe of each value that this very block has popped.
    pub popped: FxHashMap<Value, PipeId>,
    memory: Memory,
}

#[derive(Clone, Default)]
struct Memory {
    views: FxHashMap<Home, Value>,
    held: Vec<Held>,
    /// What each tile is called in registers, once it has been loaded.
    names: FxHashMap<Value, Value>,
}

#[derive(Clone, Copy)]
struct Held {
    tile: Value,
    home: Home,
    view: Value,
    filled: Option<Value>,
}

impl Lowering<'_> {
    /// Lowers a block that starts as `scope`, and leaves its yields in `homes`.
    fn block(&mut self, block: &mut Block, scope: Scope, homes: &[Option<Home>]) {
        let (outer, span) = (std::mem::replace(&mut self.scope, scope), self.span);
        for inst in std::mem::take(&mut block.insts) {
            self.span = inst.span;
            self.inst(inst);
        }
        self.pass_on(&mut block.yields, homes);
        (block.insts, self.span) = (std::mem::replace(&mut self.scope, outer).insts, span);
    }

    fn inst(&mut self, mut inst: Inst) {
        match inst.op {
            Op::Dot { a, b, acc, .. } if self.choice.dots.contains(&inst.results[0]) => {
                return self.dot(inst.results[0], [a, b], acc);
            }
            Op::Part { .. } if let Some(part) = self.part(&inst) => return self.scope.memory.held.push(part),
            Op::Push { pipe, ref mut values, .. } => {
                let home = |field| self.homes.fields.contains(&(pipe, field)).then_some(Home::Pushed(pipe, field));
                let homes: Vec<Option<Home>> = (0..values.len()).map(home).collect();
                self.pass_on(values, &homes);
                self.vacate(&inst);
            }
            Op::Pop { pipe } => {
                self.vacate(&inst);
                let tiles = self.as_flags(pipe, &mut inst.results);
                let items = inst.results.clone();
                self.scope.insts.push(inst);
                return self.receive(pipe, &items, tiles);
            }
            _ if is_control(&inst) => return self.control(inst),
            _ => {
                self.vacate(&inst);
                inst.op.each_operand_mut(|operand| *operand = self.read(*operand));
            }
        }
        self.scope.insts.push(inst);
    }

    fn dot(&mut self, result: Value, [a, b]: [Value; 2], acc: Value) {
        let home = self.homes.of[&result];
        let ([mut left, right], scales) = match self.scaled([a, b], result) {
            Some((codes, scales)) => (codes, Some(scales)),
            None => ([a, b].map(|operand| self.read(operand)), None),
        };
        let (accumulate, to) = (self.put(acc, home), self.open(home, result));
        self.evict(|own| own == home);
        if self.choice.operands && scales.is_none() && self.homes.derived.contains(&a) {
            let layout = self.unit.tensor.views[&to].operand(self.unit.f.shape(a), self.unit.elem_bytes(a));
            let buffer = self.view(Tensor::Alloc, a, layout);
            self.store(buffer, left);
            left = buffer;
        }
        self.effect(Tensor::Mma { a: left, b: right, to, accumulate, scales });
        self.scope.memory.held.push(Held { tile: result, home, view: to, filled: None });
    }

    /// A part of a tile in tensor memory as a view, so that it is loaded by itself.
    fn part(&mut self, inst: &Inst) -> Option<Held> {
        let (Op::Part { x, index, .. }, tile) = (&inst.op, inst.results[0]) else { return None };
        let (whole, relation) = (self.held(*x)?, shape_relation(&self.unit.f, &inst.op, tile)?);
        let (layout, offset) = self.unit.tensor.views[&whole.view].part(relation.dropped(), *index)?;
        Some(Held { tile, view: self.view(Machine::View { of: whole.view, offset }, tile, layout), ..whole })
    }

    fn control(&mut self, mut inst: Inst) {
        let homes: Vec<Option<Home>> = inst.results.iter().map(|result| self.homes.of.get(result).copied()).collect();
        if let Op::Loop { inits, .. } = &mut inst.op {
            self.pass_on(inits, &homes);
        }
        let views: Vec<Option<Value>> =
            homes.iter().zip(&inst.results).map(|(home, &result)| home.map(|home| self.open(home, result))).collect();
        let before = self.scope.memory.clone();
        self.vacate(&inst);
        if matches!(inst.op, Op::Loop { .. }) {
            inst.blocks[0].each_use(&mut |value| _ = self.read(value));
        }
        // A branch starts with what is held now, and loads only if it has to. A later trip of a loop may find less.
        let mut memory = if matches!(inst.op, Op::If { .. }) { before } else { self.scope.memory.clone() };
        memory.views = self.scope.memory.views.clone();

        let (count, op) = (carried(&inst).len(), &inst.op);
        for nested in &mut inst.blocks {
            let outer = std::mem::replace(&mut self.scope, Scope { memory: memory.clone(), ..Scope::default() });
            let first = nested.args.len() - count;
            self.hold(&mut nested.args[first..], &homes, &views);
            if let Op::Loop { kind: LoopKind::Pipe(pipe), .. } = *op {
                let tiles = self.as_flags(pipe, &mut nested.args[..first]);
                self.receive(pipe, &nested.args[..first], tiles);
            }
            let start = std::mem::replace(&mut self.scope, outer);
            self.block(nested, start, &homes);
        }
        self.hold(&mut inst.results, &homes, &views);
        self.scope.insts.push(inst);
    }

    /// Replaces each value that has a home by its flag, and notes that the home holds it.
    fn hold(&mut self, values: &mut [Value], homes: &[Option<Home>], views: &[Option<Value>]) {
        for ((value, home), view) in values.iter_mut().zip(homes).zip(views) {
            if let Some((home, view)) = home.zip(*view) {
                let tile = std::mem::replace(value, self.unit.f.new_value(DType::Bool));
                self.scope.memory.held.push(Held { tile, home, view, filled: Some(*value) });
            }
        }
    }

    /// Replaces the popped tiles that are in tensor memory by their flags. Gives the ring, tile and flag of each.
    fn as_flags(&mut self, pipe: PipeId, items: &mut [Value]) -> Vec<(usize, Value, Value)> {
        let fields = self.homes.fields.iter().enumerate().filter(|(_, field)| field.0 == pipe);
        let replace = |(ring, &(_, field)): (usize, &(PipeId, usize))| {
            let flag = self.unit.f.new_value(DType::Bool);
            (ring, std::mem::replace(&mut items[field], flag), flag)
        };
        fields.map(replace).collect()
    }

    fn receive(&mut self, pipe: PipeId, items: &[Value], tiles: Vec<(usize, Value, Value)>) {
        self.scope.popped.extend(items.iter().map(|&item| (item, pipe)));
        for (ring, tile, flag) in tiles {
            let view = self.view(Tensor::Slot { ring, slot: flag }, tile, accumulator(self.unit.f.tile(tile)));
            self.scope.memory.held.push(Held { tile, home: Home::Popped(pipe), view, filled: Some(flag) });
        }
    }

    /// Puts each value in its home and replaces it by its flag; or if it has none, by its name in registers.
    fn pass_on(&mut self, values: &mut [Value], homes: &[Option<Home>]) {
        for (value, home) in values.iter_mut().zip(homes) {
            *value = match *home {
                Some(home) => self.put(*value, home),
                None => self.read(*value),
            };
        }
    }

    /// Makes the home hold the tile, and gives the flag.
    fn put(&mut self, tile: Value, home: Home) -> Value {
        let filled = match self.held(tile).filter(|held| held.home == home) {
            Some(Held { filled: Some(filled), .. }) => return filled,
            Some(_) => true,
            None if self.definitions.constant(tile) == Some(0) => false,
            None => {
                let (value, to) = (self.read(tile), self.open(home, tile));
                self.evict(|own| own == home);
                self.store(to, value);
                true
            }
        };
        self.value(Op::Const(filled.into()), DType::Bool)
    }

    /// The view of a home for tiles like this one.
    fn open(&mut self, home: Home, like: Value) -> Value {
        if let Some(&view) = self.scope.memory.views.get(&home) {
            return view;
        }
        let op = match home {
            Home::Pushed(pipe, field) => {
                let ring =
                    self.homes.fields.iter().position(|&own| own == (pipe, field)).expect("the field has a ring");
                Tensor::Slot { ring, slot: self.value(Tensor::Reserve { pipe }, DType::I32) }
            }
            _ => Tensor::Alloc,
        };
        let view = self.view(op, like, accumulator(self.unit.f.tile(like)));
        self.scope.memory.views.insert(home, view);
        view
    }

    /// Loads what the instruction, or one nested in it, may overwrite or give away.
    fn vacate(&mut self, inst: &Inst) {
        let stages: Vec<u32> = self.unit.pipes.iter().map(|plan| plan.stages).collect();
        let homes = self.homes;
        let disturbs = |inner: &Inst, home: Home| match (&inner.op, home) {
            (Op::Roles(_), _) => true,
            (&Op::Push { pipe, .. }, Home::Pushed(own, _)) => pipe == own,
            // The producer may need a pipe's only slot before it can go on to what is waited for here.
            (&Op::Pop { pipe } | &Op::Loop { kind: LoopKind::Pipe(pipe), .. }, Home::Popped(own)) => {
                pipe == own || stages[own.0] == 1
            }
            (Op::Wait { .. } | Op::TakeTurn, Home::Popped(own)) => stages[own.0] == 1,
            _ => inner.results.iter().any(|result| homes.of.get(result) == Some(&home)),
        };
        self.evict(|home| inst.any(&|inner| disturbs(inner, home)));
        self.scope.memory.views.retain(|&home, _| match home {
            Home::Pushed(pipe, _) => !pushes_to(inst, pipe),
            _ => !matches!(inst.op, Op::Roles(_)),
        });
    }

    fn evict(&mut self, overwritten: impl Fn(Home) -> bool) {
        for held in self.scope.memory.held.clone().iter().filter(|held| overwritten(held.home)) {
            self.read(held.tile);
        }
        self.scope.memory.held.retain(|held| !overwritten(held.home));
    }

    fn held(&self, tile: Value) -> Option<Held> {
        self.scope.memory.held.iter().copied().find(|held| held.tile == tile)
    }

    /// The value in registers.
    pub fn read(&mut self, value: Value) -> Value {
        if let Some(&name) = self.scope.memory.names.get(&value) {
            return name;
        }
        let Some(Held { view, filled, .. }) = self.held(value) else { return value };
        let name = self.value(Tensor::Load { from: view, filled }, self.unit.f.tile(value).clone());
        self.scope.memory.names.insert(value, name);
        name
    }

    /// A store has no result to carry its layout, so it gets a copy of its value to do that.
    fn store(&mut self, to: Value, x: Value) {
        let value = self.value(Machine::Convert { x }, self.unit.f.tile(x).clone());
        self.effect(Tensor::Store { to, value });
    }

    pub fn view(&mut self, op: impl Into<Op>, like: Value, layout: TensorLayout) -> Value {
        let view = self.value(op, Type::Tensor(self.unit.f.tile(like).clone()));
        self.unit.tensor.views.insert(view, layout);
        view
    }

    pub fn value(&mut self, op: impl Into<Op>, ty: impl Into<Type>) -> Value {
        self.unit.f.append(&mut self.scope.insts, op, ty, self.span)
    }

    pub fn effect(&mut self, op: Tensor) {
        self.scope.insts.push(Inst::new(op, &[], self.span));
    }
}
