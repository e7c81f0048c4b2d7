//! Puts tiles that arrive in shared memory there: those of pipes, of TMA loads, and those that roles take from outside.
//!
//! Each such tile gets a view, and keeps its own name through a `SharedLoad` of that view. Dots, descriptor stores and
//! changes of shape then use the view where they can, which leaves the load dead: a popped tile *is* its slot. In the
//! other direction, a descriptor load whose only use is a push goes straight into the slot.
//!
//! Slots are claimed and received here. `await_dots` releases them, since it knows when their readers finish.

mod shape_loads;

use rustc_hash::{FxHashMap, FxHashSet};
use warploom_ir::tensor::Tensor;
use warploom_ir::{Block, DType, Inst, LoopKind, Machine, Op, PipeId, Span, Tile, Transfer, Type, Value};
use warploom_layout::{Boxes, MatrixDescriptor, Operand, Product, SharedLayout, Space};

use crate::analysis::{
    Definitions, Strides, index_values, is_signal, may_write, overtaken_tiles, pointer_roots, product_of,
    shape_relation, use_counts, written_roots,
};
use crate::error::Result;
use crate::unit::{FieldPlan, Unit};

pub fn run(unit: &mut Unit) -> Result {
    unit.with_body(|unit, body| {
        shape_loads::run(unit, body);
        unit.strides = Strides::of(&unit.f, body);
        let mut lowering = Lowering {
            index: index_values(&unit.f, body),
            overtaken: overtaken_tiles(&unit.f, body),
            unit,
            in_place: FxHashMap::default(),
            sunk: FxHashSet::default(),
            views: FxHashMap::default(),
            fields: FxHashMap::default(),
            slots: FxHashMap::default(),
            role: None,
        };
        lowering.find_overwritten(body);
        lowering.plan_fields(body);
        lowering.block(body, Vec::new());
    });
    Ok(())
}

struct Lowering<'a> {
    unit: &'a mut Unit,
    index: FxHashSet<Value>,
    /// The popped tiles that cannot stay in their slots.
    overtaken: FxHashSet<Value>,
    /// For each pushed value that TMA writes in its slot, the load that it comes from.
    in_place: FxHashMap<Value, Inst>,
    /// The results of those loads.
    sunk: FxHashSet<Value>,
    /// The view of each tile that is in shared memory.
    views: FxHashMap<Value, Value>,
    /// The field that a view is part of.
    fields: FxHashMap<Value, (PipeId, usize)>,
    /// The slot that each popped value comes from.
    slots: FxHashMap<Value, Value>,
    role: Option<Value>,
}

/// The instructions of a block so far.
#[derive(Default)]
struct Output {
    insts: Vec<Inst>,
    /// Waits for TMA loads, and reads of their tiles, held back until a tile is needed so that loads overlap.
    deferred: Vec<Inst>,
}

fn tiled(tile: &Tile) -> SharedLayout {
    SharedLayout::tiled(Space::new(&tile.shape), tile.elem.repr().bytes(), tile.shape.len().saturating_sub(1))
}

impl Lowering<'_> {
    /// A role does not wait for the loads that it builds in slots, so it must not go on to overwrite their source,
    /// or to tell another block that it may.
    fn find_overwritten(&mut self, body: &Block) {
        if self.unit.pipes.iter().all(|pipe| pipe.borrowed) {
            return;
        }
        let (roots, definitions) = (pointer_roots(&self.unit.f, body), Definitions::of(body));
        let (uses, mut roles) = (use_counts(&self.unit.f, body), Vec::new());
        body.walk(&mut |inst| roles.extend(inst.blocks.iter().filter(|_| matches!(inst.op, Op::Roles(_)))));
        for role in roles {
            let mut written = written_roots(self.unit, &roots, role);
            let mut from_first_push =
                role.insts.iter().skip_while(|inst| !inst.any(&|inst| matches!(inst.op, Op::Push { .. })));
            written.extend(from_first_push.any(|inst| inst.any(&|inst| is_signal(inst, &uses))).then_some(None));
            role.walk(&mut |inst| {
                let Op::Push { pipe, values, .. } = &inst.op else { return };
                for mut value in values.iter().copied() {
                    while let Some(&Op::Reshape { x } | &Op::Permute { x, .. }) = definitions.get(value) {
                        value = x;
                    }
                    let source = match definitions.get(value) {
                        Some(Op::Load { ptr, .. }) => roots.get(ptr).copied(),
                        Some(Op::DescLoad { desc, .. }) => Some(self.unit.descriptors[desc].base),
                        _ => continue,
                    };
                    let overlaps = |root: &Option<Value>| root.is_none() || source.is_none() || *root == source;
                    self.unit.pipes[pipe.0].overwritten |= written.iter().any(overlaps);
                }
            });
        }
    }

    /// The layout whose contiguous axis is that of the pointer load that makes `value`, if one does.
    fn as_loaded(&self, before: &[Inst], value: Value) -> Option<SharedLayout> {
        let Op::Load { ptr, .. } = before.iter().rfind(|inst| inst.results.contains(&value))?.op else { return None };
        let (space, bytes) = (self.unit.space(value), self.unit.elem_bytes(value));
        let place = self.unit.strides.get(ptr)?.places.iter().position(|place| place.step == Some(bytes.into()))?;
        let axis = space.axis_of(place);
        Some(SharedLayout::tiled(space, bytes, axis))
    }

    /// Lays out each field as the first load that is built in it needs, and finds the other loads that agree.
    fn plan_fields(&mut self, body: &Block) {
        let uses = use_counts(&self.unit.f, body);
        let mut blocks = vec![body];
        body.walk(&mut |inst| blocks.extend(&inst.blocks));
        let mut layouts: FxHashMap<(PipeId, usize), SharedLayout> = FxHashMap::default();
        let mut loaded = FxHashMap::default();
        for block in blocks {
            for (position, inst) in block.insts.iter().enumerate() {
                let Op::Push { pipe, values, .. } = &inst.op else { continue };
                let mut direct = 0;
                for (field, &value) in values.iter().enumerate() {
                    let before = &block.insts[..position];
                    loaded.extend(self.as_loaded(before, value).map(|layout| ((*pipe, field), layout)));
                    let source = self.source(before, value, &uses).filter(|_| !self.unit.pipes[pipe.0].overwritten);
                    let Some((load, layout)) = source else { continue };
                    if *layouts.entry((*pipe, field)).or_insert_with(|| layout.clone()) == layout {
                        self.sunk.insert(load.results[0]);
                        self.in_place.insert(value, load.clone());
                        direct += 1;
                    }
                }
                // A warp that never arrived could fall two phases behind, and then wait for ever; unless it also pops.
                let plan = &mut self.unit.pipes[pipe.0];
                let several = !plan.borrowed && plan.producer.is_some_and(|role| self.unit.roles[&role].warps > 1);
                plan.published |= several || direct < values.len() || direct == 0;
            }
        }
        for (index, (pipe, plan)) in self.unit.f.pipes.iter().zip(&mut self.unit.pipes).enumerate() {
            let field = |(field, tile)| {
                let direct = layouts.remove(&(PipeId(index), field));
                let async_write = direct.is_some();
                let layout = direct.or_else(|| loaded.remove(&(PipeId(index), field))).unwrap_or_else(|| tiled(tile));
                FieldPlan { layout, async_write, copied: false, async_read: false, offset: 0 }
            };
            plan.fields = pipe.fields.iter().enumerate().map(field).collect();
        }
    }

    /// The TMA load that `value` is a view of, if it can wait until after `before`, with the layout of that view.
    fn source<'b>(&self, before: &'b [Inst], value: Value, uses: &[u32]) -> Option<(&'b Inst, SharedLayout)> {
        let position = before.iter().rposition(|inst| inst.results.contains(&value))?;
        let inst = Some(&before[position]).filter(|_| uses[value.index()] == 1)?;
        let (load, layout) = match inst.op {
            Op::DescLoad { .. } => (inst, tiled(self.unit.f.tile(value))),
            Op::Reshape { x } | Op::Permute { x, .. } => {
                let (load, layout) = self.source(&before[..position], x, uses)?;
                (load, layout.through(&shape_relation(&self.unit.f, &inst.op, value)?))
            }
            _ => return None,
        };
        (!before[position..].iter().any(|inst| inst.any(&may_write))).then_some((load, layout))
    }

    fn warps(&self) -> u32 {
        self.role.map_or(self.unit.warps, |role| self.unit.roles[&role].warps)
    }

    fn block(&mut self, block: &mut Block, first: Vec<Inst>) {
        let mut out = Output { insts: first, deferred: Vec::new() };
        for inst in std::mem::take(&mut block.insts) {
            self.inst(inst, &mut out);
        }
        out.insts.append(&mut out.deferred);
        block.insts = out.insts;
    }

    fn inst(&mut self, mut inst: Inst, out: &mut Output) {
        let span = inst.span;
        if let Some(view) = self.reshaped_view(&inst, &mut out.insts) {
            let to = if out.deferred.is_empty() { &mut out.insts } else { &mut out.deferred };
            return self.name(inst.results[0], view, span, to);
        }
        let mut needed = !inst.op.is_pure() && !matches!(inst.op, Op::DescLoad { .. });
        inst.each_use(&mut |value| needed |= self.views.contains_key(&value));
        if needed {
            out.insts.append(&mut out.deferred);
        }
        match &mut inst.op {
            Op::DescLoad { .. } if !self.sunk.contains(&inst.results[0]) => return self.own_load(&inst, out),
            Op::Push { pipe, values, to } => return self.push(*pipe, values, *to, span, &mut out.insts),
            Op::Pop { pipe } => return self.pop(*pipe, &inst.results, span, &mut out.insts),
            Op::TakeTurn | Op::PassTurn if self.role.is_some_and(|role| self.unit.roles[&role].copies == 1) => return,
            Op::DescStore { desc, offsets, value, reduce } => {
                if let Some(&from) = self.views.get(value)
                    && let Some(boxes) = Boxes::new(&self.unit.views[&from], 1)
                {
                    let map = self.unit.tensor_map(*desc, &boxes);
                    self.read_asynchronously(from);
                    inst.op = Machine::TmaStore { map, offsets: std::mem::take(offsets), from, reduce: *reduce }.into();
                }
            }
            Op::Dot { a, b, precision, .. } => {
                let (f, result, warps) = (&self.unit.f, inst.results[0], self.warps());
                let product = product_of(self.unit, *a, result, *precision, warps);
                if product == Product::Warp {
                    [a, b].into_iter().for_each(|operand| self.load_here(operand, span, &mut out.insts));
                } else if product == Product::Warpgroup {
                    let layout = Product::Warpgroup.accumulator(f.shape(result), warps);
                    let columns = layout.space().extent(Product::Warpgroup.columns(&layout, f.dtype(result).is_int()));
                    self.multiply_in_place(a, Operand::A, 64);
                    self.multiply_in_place(b, Operand::B, columns);
                }
            }
            Op::Machine(Machine::Tensor(op)) => self.tensor(op),
            Op::Loop { kind: LoopKind::Pipe(pipe), .. } => {
                let pipe = *pipe;
                self.until_end(&mut inst, pipe, &mut out.insts);
            }
            Op::If { .. } | Op::Loop { .. } => inst.blocks.iter_mut().for_each(|nested| self.block(nested, Vec::new())),
            Op::Roles(_) => inst.blocks.iter_mut().for_each(|role| self.role(role, span, &mut out.insts)),
            _ => {}
        }
        out.insts.push(inst);
    }

    fn view(&mut self, op: Machine, tile: Tile, layout: SharedLayout, span: Span, out: &mut Vec<Inst>) -> Value {
        let field = match op {
            Machine::Field { pipe, field, .. } => Some((pipe, field)),
            Machine::View { of, .. } => self.fields.get(&of).copied(),
            _ => None,
        };
        let view = self.unit.f.append(out, op, Type::Shared(tile), span);
        self.unit.views.insert(view, layout);
        self.fields.extend(field.map(|field| (view, field)));
        view
    }

    fn buffer(&mut self, like: Value, span: Span, out: &mut Vec<Inst>) -> Value {
        let tile = self.unit.f.tile(like).clone();
        self.view(Machine::Alloc, tile.clone(), tiled(&tile), span, out)
    }

    fn field(&mut self, pipe: PipeId, field: usize, slot: Value, span: Span, out: &mut Vec<Inst>) -> Value {
        let tile = self.unit.f.pipes[pipe.0].fields[field].clone();
        let layout = self.unit.pipes[pipe.0].fields[field].layout.clone();
        self.view(Machine::Field { pipe, field, slot }, tile, layout, span, out)
    }

    /// Defines `value` as the contents of a view.
    fn name(&mut self, value: Value, from: Value, span: Span, out: &mut Vec<Inst>) {
        out.push(Inst::new(Machine::SharedLoad { from }, &[value], span));
        if !self.unit.f.tile(value).is_scalar() && !self.overtaken.contains(&value) {
            self.views.insert(value, from);
        }
    }

    /// The result of a change of shape as a view, if its operand has one that allows it.
    fn reshaped_view(&mut self, inst: &Inst, out: &mut Vec<Inst>) -> Option<Value> {
        let (Op::Reshape { x } | Op::Permute { x, .. } | Op::Part { x, .. }) = inst.op else { return None };
        let of = *self.views.get(&x)?;
        let (relation, whole) = (shape_relation(&self.unit.f, &inst.op, inst.results[0])?, &self.unit.views[&of]);
        let (layout, offset) = match inst.op {
            Op::Part { index, .. } => whole.part(relation.dropped(), index)?,
            _ => (whole.through(&relation), 0),
        };
        let tile = self.unit.f.tile(inst.results[0]).clone();
        Some(self.view(Machine::View { of, offset }, tile, layout, inst.span, out))
    }

    fn read_asynchronously(&mut self, view: Value) {
        if let Some(&(pipe, field)) = self.fields.get(&view) {
            self.unit.pipes[pipe.0].fields[field].async_read = true;
        }
    }

    fn multiply_in_place(&mut self, value: &mut Value, operand: Operand, extent: u32) {
        if let Some(&view) = self.views.get(value)
            && MatrixDescriptor::new(&self.unit.views[&view], operand, extent).is_some()
        {
            self.read_asynchronously(view);
            *value = view;
        }
    }

    /// Fragments take many registers, so each dot loads its own. A tile from outside the block stays in registers.
    fn load_here(&mut self, value: &mut Value, span: Span, out: &mut Vec<Inst>) {
        if let Some(&from) = self.views.get(value)
            && out.iter().any(|inst| inst.results.contains(value))
        {
            let ty = self.unit.f.ty(*value).clone();
            *value = self.unit.f.append(out, Machine::SharedLoad { from }, ty, span);
        }
    }

    fn tensor(&mut self, op: &mut Tensor) {
        match op {
            Tensor::Slot { slot, .. } => *slot = self.slots.get(slot).copied().unwrap_or(*slot),
            Tensor::Mma { a, b, to, .. } => {
                let [rows, columns] = self.unit.tensor.extents(&self.unit.f, *to);
                self.multiply_in_place(a, Operand::A, rows);
                self.multiply_in_place(b, Operand::B, columns);
            }
            Tensor::Copy { to, from } => {
                let copies = |view: &Value| self.unit.tensor.views[to].copies(&self.unit.views[view]).is_some();
                if let Some(view) = self.views.get(from).copied().filter(copies) {
                    self.read_asynchronously(view);
                    *from = view;
                }
            }
            _ => {}
        }
    }

    fn tma_load(&mut self, load: &Inst, to: Value, transfer: Transfer, out: &mut Vec<Inst>) {
        let Op::DescLoad { desc, offsets, multicast } = &load.op else { return };
        let (layout, cluster) = (&self.unit.views[&to], self.unit.options.cluster);
        let shared = match transfer {
            Transfer::Slot { pipe, .. } if *multicast && cluster > 1 && !self.unit.feeds_itself() => {
                Boxes::new(layout, cluster).zip(Some(pipe))
            }
            _ => None,
        };
        let multicast = shared.is_some();
        let boxes = match shared {
            Some((boxes, pipe)) => {
                self.unit.pipes[pipe.0].multicast = true;
                boxes
            }
            None => Boxes::new(layout, 1).expect("only descriptors that TMA can serve are left"),
        };
        let map = self.unit.tensor_map(*desc, &boxes);
        out.push(Inst::new(
            Machine::TmaLoad { map, offsets: offsets.clone(), to, transfer, multicast },
            &[],
            load.span,
        ));
    }

    fn own_load(&mut self, load: &Inst, out: &mut Output) {
        let buffer = self.buffer(load.results[0], load.span, &mut out.insts);
        let tickets = match self.role {
            Some(role) => &mut self.unit.roles.get_mut(&role).expect("every role has a plan").tickets,
            None => &mut self.unit.tickets,
        };
        let ticket = tickets.count as usize;
        tickets.count += 1;
        self.tma_load(load, buffer, Transfer::Own(ticket), &mut out.insts);
        out.deferred.push(Inst::new(Machine::AwaitLoad { ticket, buffer }, &[], load.span));
        self.name(load.results[0], buffer, load.span, &mut out.deferred);
    }

    fn push(&mut self, pipe: PipeId, values: &[Value], to: Option<Value>, span: Span, out: &mut Vec<Inst>) {
        let slot = self.unit.f.append(out, Machine::Claim { pipe, to }, DType::I32, span);
        let (direct, written): (Vec<_>, Vec<_>) =
            values.iter().copied().enumerate().partition(|(_, value)| self.in_place.contains_key(value));
        if !direct.is_empty() {
            let bytes = direct.iter().map(|&(_, value)| self.unit.f.tile(value).bytes()).sum();
            out.push(Inst::new(Machine::Expect { pipe, slot, bytes }, &[], span));
        }
        for (field, value) in direct {
            let load = self.in_place[&value].clone();
            let (of, tile) = (self.field(pipe, field, slot, span, out), self.unit.f.tile(load.results[0]).clone());
            let to = self.view(Machine::View { of, offset: 0 }, tile.clone(), tiled(&tile), span, out);
            self.tma_load(&load, to, Transfer::Slot { pipe, slot }, out);
        }
        for (field, value) in written {
            let to = self.field(pipe, field, slot, span, out);
            out.push(Inst::new(Machine::SharedStore { to, value }, &[], span));
        }
        if self.unit.pipes[pipe.0].published {
            out.push(Inst::new(Machine::Publish { pipe, slot }, &[], span));
        }
    }

    fn pop(&mut self, pipe: PipeId, values: &[Value], span: Span, out: &mut Vec<Inst>) {
        let slot = self.unit.f.append(out, Machine::Receive { pipe }, DType::I32, span);
        for (field, &value) in values.iter().enumerate() {
            let view = self.field(pipe, field, slot, span, out);
            self.name(value, view, span, out);
            self.slots.insert(value, slot);
        }
    }

    /// Turns `for items in pipe` into a loop that pops while a poll finds an item.
    fn until_end(&mut self, inst: &mut Inst, pipe: PipeId, out: &mut Vec<Inst>) {
        let (Op::Loop { kind, inits }, [body]) = (&mut inst.op, &mut inst.blocks[..]) else { return };
        let more = self.unit.f.new_value(DType::Bool);
        let items: Vec<Value> = body.args.splice(..body.args.len() - inits.len(), [more]).collect();
        let mut first = Vec::new();
        self.pop(pipe, &items, inst.span, &mut first);
        self.block(body, first);
        *kind = LoopKind::While;
        inits.insert(0, self.unit.f.append(out, Machine::Poll { pipe }, DType::Bool, inst.span));
        body.yields.insert(0, self.unit.f.append(&mut body.insts, Machine::Poll { pipe }, DType::Bool, inst.span));
        inst.results.insert(0, self.unit.f.new_value(DType::Bool));
    }

    fn role(&mut self, role: &mut Block, span: Span, before: &mut Vec<Inst>) {
        let id = role.args[0];
        let first = self.take_from_outside(role, span, before);
        self.role = Some(id);
        self.block(role, first);
        self.role = None;
        let pushed = self.unit.pipes.iter().enumerate().filter(|(_, plan)| plan.closes && plan.producer == Some(id));
        role.insts.extend(pushed.map(|(pipe, _)| Inst::new(Machine::Close { pipe: PipeId(pipe) }, &[], span)));
        if role.any(&|inst| inst.op == Op::TakeTurn) {
            role.insts.push(Inst::new(Machine::LeaveTurns, &[], span));
        }
    }

    /// Tiles of data from before the roles are spread over the whole block, so a role reads them from shared memory.
    fn take_from_outside(&mut self, role: &mut Block, span: Span, before: &mut Vec<Inst>) -> Vec<Inst> {
        let mut own: FxHashSet<Value> = FxHashSet::default();
        role.walk(&mut |inst| own.extend(inst.results.iter().chain(inst.blocks.iter().flat_map(|block| &block.args))));
        let (mut first, mut renamed) = (Vec::new(), FxHashMap::default());
        role.each_use_mut(&mut |value| {
            let is_tile = matches!(self.unit.f.ty(*value), Type::Tile(tile) if !tile.is_scalar());
            if !is_tile || own.contains(value) || self.index.contains(value) {
                return;
            }
            *value = *renamed.entry(*value).or_insert_with(|| {
                let view = self.views.get(value).copied().unwrap_or_else(|| {
                    let to = self.buffer(*value, span, before);
                    before.push(Inst::new(Machine::SharedStore { to, value: *value }, &[], span));
                    self.views.insert(*value, to);
                    to
                });
                let copy = self.unit.f.new_value(self.unit.f.ty(*value).clone());
                self.unit.strides.share(*value, copy);
                self.name(copy, view, span, &mut first);
                copy
            });
        });
        first
    }
}
