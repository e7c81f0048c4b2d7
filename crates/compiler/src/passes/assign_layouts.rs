//! Gives every tile of data a register layout.
//!
//! Operations link their tiles: an element-wise one wants a single layout, a transpose the same one transposed, a
//! reduction or a broadcast its projection. Layouts start at *seeds* and flood along those links, and a tile keeps
//! the first that reaches it. Dots go first, since hardware fixes theirs; then tiles from the largest down. Among
//! equals, memory accesses lead: the one in the deepest loop, then the narrowest, whose layout the others can share. A
//! flood stops at an access that it would make inefficient. Where two floods meet, `lower_tiles` converts.

use std::cmp::Reverse;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use warploom_ir::thread::Thread;
use warploom_ir::{Block, Inst, Machine, Op, Type, Value};
use warploom_layout::{DigitSet, Operand, Product, RegisterLayout, Relation, Space, members};

use crate::analysis::{GlobalAccess, index_values, product_of, shape_relation};
use crate::error::Result;
use crate::unit::{Unit, is_control, warps_of};

/// The most elements of a reduced row that a thread takes on so that the row stays in its warp.
const LONG_ROW: u32 = 32;

pub fn run(unit: &mut Unit) -> Result {
    unit.with_body(|unit, body| {
        name_stored_tiles(unit, body);
        let mut graph = Graph { index: index_values(&unit.f, body), ..Graph::default() };
        graph.block(unit, body, unit.warps);
        graph.solve(unit);
    });
    Ok(())
}

/// The layout for a tile that nothing else has a wish for: vectors of 16 bytes, in row-major order.
pub fn default_layout(space: Space, elem_bytes: u32, warps: u32) -> RegisterLayout {
    let digits = space.digits();
    let spare = digits.binary().count_ones().saturating_sub((warps * 32).trailing_zeros());
    let vector = (16 / elem_bytes).ilog2().min(spare).min(digits.binary().trailing_ones());
    let order = members(digits.all() >> vector << vector);
    RegisterLayout::replicated(space, warps).spread(order)
}

/// A store has no result to carry its layout, so it gets a copy of its value to do that.
fn name_stored_tiles(unit: &mut Unit, block: &mut Block) {
    for mut inst in std::mem::take(&mut block.insts) {
        inst.blocks.iter_mut().for_each(|nested| name_stored_tiles(unit, nested));
        if let Op::Store { value, .. } | Op::Signal { add: value, .. } | Op::Wait { at_least: value, .. } = &mut inst.op
            && !unit.f.tile(*value).is_scalar()
        {
            let ty = unit.f.ty(*value).clone();
            *value = unit.f.append(&mut block.insts, Machine::Convert { x: *value }, ty, inst.span);
        }
        block.insts.push(inst);
    }
}

/// The tile that a layout flows to, and how its places relate if its shape differs.
type Link = (Value, Option<Rc<Relation>>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Claim {
    /// A gather is as slow in one layout as in another.
    contiguous: bool,
    loop_depth: u32,
    narrow: Reverse<u32>,
    /// Loads that overlap meet in the cache, but stores of partial sectors each go to memory.
    stored: bool,
}

struct Dot {
    product: Product,
    a: Value,
    b: Value,
    result: Value,
    warps: u32,
}

#[derive(Default)]
struct Graph {
    /// The tiles of thread-level code and of tensor memory, where hardware says which thread holds each element.
    by_thread: Vec<(Value, RegisterLayout)>,
    index: FxHashSet<Value>,
    /// Every tile of data, with the warps that hold it.
    tiles: Vec<(Value, u32)>,
    links: FxHashMap<Value, Vec<Link>>,
    /// The tiles that are loaded or stored, and the claim of each to be a seed.
    accesses: FxHashMap<Value, (GlobalAccess, Claim)>,
    /// The places along which each tile is reduced or scanned.
    folded: FxHashMap<Value, DigitSet>,
    loop_depth: u32,
    dots: Vec<Dot>,
}

impl Graph {
    fn is_data(&self, unit: &Unit, value: Value) -> bool {
        matches!(unit.f.ty(value), Type::Tile(tile) if !tile.is_scalar()) && !self.index.contains(&value)
    }

    fn link(&mut self, unit: &Unit, from: Value, to: Value, relation: Option<Rc<Relation>>) {
        if self.is_data(unit, from) && self.is_data(unit, to) {
            self.links.entry(from).or_default().push((to, relation));
        }
    }

    fn alike(&mut self, unit: &Unit, hub: Value, others: impl IntoIterator<Item = Value>) {
        for other in others {
            self.link(unit, hub, other, None);
            self.link(unit, other, hub, None);
        }
    }

    fn block(&mut self, unit: &Unit, block: &Block, warps: u32) {
        for &value in block.args.iter().chain(block.insts.iter().flat_map(|inst| &inst.results)) {
            if self.is_data(unit, value) {
                self.tiles.push((value, warps));
            }
        }
        for inst in &block.insts {
            if is_control(inst) {
                let outer = self.loop_depth;
                self.loop_depth += u32::from(matches!(inst.op, Op::Loop { .. }));
                for (index, nested) in inst.blocks.iter().enumerate() {
                    self.block(unit, nested, warps_of(&inst.op, index, warps));
                }
                self.loop_depth = outer;
            }
            if inst.results.first().is_none_or(|result| !self.index.contains(result)) {
                self.inst(unit, inst, warps);
            }
        }
    }

    fn inst(&mut self, unit: &Unit, inst: &Inst, warps: u32) {
        let (f, op) = (&unit.f, &inst.op);
        let result = || inst.results[0];
        let relation = || shape_relation(f, op, result()).map(Rc::new);
        let both_ways = |graph: &mut Self, large: Value, small: Value| {
            if let Some(relation) = relation() {
                graph.link(unit, small, large, Some(Rc::new(relation.inverse())));
                graph.link(unit, large, small, Some(relation));
            }
        };
        if let Op::Reduce { inputs, axis } | Op::Scan { inputs, axis, .. } = op {
            *self.folded.entry(inputs[0]).or_default() |= unit.space(inputs[0]).axis(*axis);
        }
        match op {
            Op::Reshape { x } | Op::Permute { x, .. } | Op::Part { x, .. } => both_ways(self, *x, result()),
            Op::Join { a, b } => [a, b].into_iter().for_each(|half| both_ways(self, result(), *half)),
            Op::Broadcast { x } => self.link(unit, result(), *x, relation()),
            Op::Reduce { inputs, .. } => {
                self.alike(unit, inputs[0], inputs[1..].iter().copied());
                for (input, result) in inputs.iter().zip(&inst.results) {
                    self.link(unit, *input, *result, relation());
                }
            }
            Op::Thread(Thread::Region { .. }) => {
                let places = (0..u32::BITS).map(|digit| 1 << digit);
                let by_thread = |&tile: &Value| (tile, RegisterLayout::new(unit.space(tile), warps, places.clone()));
                self.by_thread.extend(inst.results.iter().map(by_thread));
            }
            Op::Machine(Machine::Tensor(_)) => {
                self.by_thread.extend(unit.tensor.moved(inst).map(|(tile, view)| (tile, view.in_registers(warps))));
            }
            Op::Gather { indices, .. } => self.alike(unit, result(), [*indices]),
            Op::Dot { a, b, acc, precision } => {
                let product = product_of(unit, *a, result(), *precision, warps);
                self.dots.push(Dot { product, a: *a, b: *b, result: result(), warps });
                self.alike(unit, result(), [*acc]);
            }
            Op::Load { ptr, mask, .. } | Op::Atomic { ptr, mask, .. } => self.access(unit, op, result(), *ptr, *mask),
            Op::Store { ptr, value, mask, .. }
            | Op::Signal { ptr, add: value, mask, .. }
            | Op::Wait { ptr, at_least: value, mask, .. } => self.access(unit, op, *value, *ptr, *mask),
            Op::If { .. } | Op::Loop { .. } => {
                for (index, &result) in inst.results.iter().enumerate() {
                    self.alike(unit, result, inst.blocks.iter().map(|block| block.yields[index]));
                    if let Op::Loop { inits, .. } = op {
                        let args = &inst.blocks[0].args;
                        self.alike(unit, result, [args[args.len() - inits.len() + index], inits[index]]);
                    }
                }
            }
            Op::Scan { .. } | Op::InlineAsm { .. } | Op::Machine(Machine::Convert { .. }) => {
                self.alike(unit, result(), op.operands().into_iter().chain(inst.results[1..].iter().copied()));
            }
            _ if op.is_elementwise() => self.alike(unit, result(), op.operands()),
            _ => {}
        }
    }

    fn access(&mut self, unit: &Unit, op: &Op, tile: Value, ptr: Value, mask: Option<Value>) {
        if self.is_data(unit, tile) {
            let access = GlobalAccess::new(unit, ptr, mask);
            let claim = Claim {
                contiguous: access.is_contiguous(),
                loop_depth: self.loop_depth,
                narrow: Reverse(access.widest()),
                stored: !matches!(op, Op::Load { .. }),
            };
            self.accesses.insert(tile, (access, claim));
            self.alike(unit, tile, op.operands().into_iter().filter(|&operand| operand != tile));
        }
    }

    fn solve(mut self, unit: &mut Unit) {
        unit.layouts.extend(self.by_thread.iter().map(|(value, layout)| (*value, Rc::new(layout.clone()))));
        self.seed_dots(unit);
        self.by_thread.iter().for_each(|(value, _)| self.flood(unit, *value));
        let mut tiles = std::mem::take(&mut self.tiles);
        tiles.sort_by_cached_key(|(value, _)| {
            Reverse((unit.f.tile(*value).numel(), self.accesses.get(value).map(|(_, claim)| *claim)))
        });
        for (value, warps) in tiles {
            if !unit.layouts.contains_key(&value) {
                let layout = match self.accesses.get(&value) {
                    Some((access, _)) => access.coalesced(warps),
                    None => default_layout(unit.space(value), unit.elem_bytes(value), warps),
                };
                unit.layouts.insert(value, Rc::new(self.with_rows_in_warps(value, layout)));
                self.flood(unit, value);
            }
        }
    }

    /// Results go before operands, which can be converted on their way in.
    fn seed_dots(&self, unit: &mut Unit) {
        for dot in &self.dots {
            let choose = if self.wants_rows(dot) { Product::accumulator } else { Product::compact_accumulator };
            unit.layouts.insert(dot.result, Rc::new(choose(dot.product, unit.f.shape(dot.result), dot.warps)));
        }
        self.dots.iter().for_each(|dot| self.flood(unit, dot.result));
        for &Dot { product, a, b, result, .. } in &self.dots {
            let in_registers = match product {
                Product::Warpgroup => &[(Operand::A, a)][..],
                Product::Warp => &[(Operand::A, a), (Operand::B, b)],
                Product::Thread => &[],
            };
            for &(operand, value) in in_registers {
                let layout =
                    product.operand(operand, unit.f.shape(value), unit.elem_bytes(value), &unit.layouts[&result]);
                if self.is_data(unit, value) && self.offer(unit, value, Rc::new(layout)) {
                    self.flood(unit, value);
                }
            }
        }
    }

    /// Whether a dot's warps should keep whole rows: if it is reduced, or one result is another dot's left operand.
    fn wants_rows(&self, dot: &Dot) -> bool {
        let (result, left) = (self.sharing_layout(dot.result), self.sharing_layout(dot.a));
        result.iter().any(|tile| self.folded.contains_key(tile))
            || self.dots.iter().any(|other| result.contains(&other.a) || left.contains(&other.result))
    }

    /// Trades a seed's warps along the axes that it is reduced along for other places, so that the reductions need no
    /// shared memory. That is not worth it for long rows, since whatever is broadcast to them takes more registers too.
    fn with_rows_in_warps(&self, seed: Value, layout: RegisterLayout) -> RegisterLayout {
        if self.folded.is_empty() || layout.space().shape().len() < 2 {
            return layout;
        }
        let (space, sharing) = (layout.space(), self.sharing_layout(seed));
        let folded = sharing.iter().filter_map(|tile| self.folded.get(tile)).fold(0, |all, places| all | places);
        let vector: DigitSet = self.accesses.get(&seed).map_or(0, |(access, _)| access.vector(&layout).iter().sum());
        let moved =
            layout.gathering(folded & layout.warp_places()).spread(members(space.digits().all() & !folded & !vector));
        let fits =
            moved.registers() == layout.registers() && space.extent(folded & moved.register_places()) <= LONG_ROW;
        if fits && moved.lane_places() == layout.lane_places() { moved } else { layout }
    }

    /// This tile, and all that want the very same layout.
    fn sharing_layout(&self, tile: Value) -> FxHashSet<Value> {
        let (mut found, mut stack) = (FxHashSet::from_iter([tile]), vec![tile]);
        while let Some(value) = stack.pop() {
            let alike = self.links.get(&value).into_iter().flatten().filter(|(_, relation)| relation.is_none());
            stack.extend(alike.map(|(next, _)| *next).filter(|&next| found.insert(next)));
        }
        found
    }

    /// Gives the layout to a tile that has none and does not mind it.
    fn offer(&self, unit: &mut Unit, value: Value, layout: Rc<RegisterLayout>) -> bool {
        let takes = !unit.layouts.contains_key(&value)
            && self.accesses.get(&value).is_none_or(|(access, _)| access.suits(&layout));
        unit.layouts.extend(takes.then_some((value, layout)));
        takes
    }

    fn flood(&self, unit: &mut Unit, seed: Value) {
        let mut queue = std::collections::VecDeque::from([seed]);
        while let Some(value) = queue.pop_front() {
            let own = unit.layouts[&value].clone();
            for (next, relation) in self.links.get(&value).into_iter().flatten() {
                if unit.layouts.contains_key(next) {
                    continue;
                }
                let layout = relation.as_ref().map_or_else(|| own.clone(), |relation| Rc::new(own.through(relation)));
                if self.offer(unit, *next, layout) {
                    queue.push_back(*next);
                }
            }
        }
    }
}
