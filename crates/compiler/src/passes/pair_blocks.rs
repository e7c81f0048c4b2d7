//! Lets the two blocks of a cluster make each product together, where both would multiply by the same tile.
//!
//! That is what a multicast right operand says. Each block then loads only half of its columns, and the first block
//! issues products of 256 rows for both. The second runs the same role, but waits for no operand and issues nothing.
//!
//! A kernel's products must all be paired, or none. So they must all be in one role of one warp, whose operands TMA
//! builds in their slots and whose results are pushed; and both blocks must provably take one way through that role.

use warploom_ir::tensor::Tensor;
use warploom_ir::{BinaryOp, Block, DType, Function, Inst, Op, PipeId, Special, Tile, Type, Value};
use warploom_layout::{Boxes, MatrixDescriptor, Operand, SharedLayout, Space};

use super::build::Build;
use crate::analysis::{Definitions, in_lockstep, may_write, overtaken_tiles, shape_relation, use_counts};
use crate::error::Result;
use crate::unit::Unit;

pub fn run(unit: &mut Unit) -> Result {
    let Some(paths) = paths(unit).filter(|_| unit.options.cluster == 2) else { return Ok(()) };
    let original = unit.f.clone();
    unit.tensor.paired = true;
    if !paths.iter().all(|path| path.halve(&mut unit.f).is_some() && path.is_read_in_place(unit).is_some()) {
        (unit.f, unit.tensor.paired) = (original, false);
        return Ok(());
    }
    unit.with_body(|unit, body| load_halves(unit, body, &paths));
    for path in &paths {
        (unit.pipes[path.pipe.0].paired, unit.pipes[path.pipe.0].multicast) = (true, true);
    }
    // The first block's products overwrite the second's slots too.
    for ring in &unit.tensor.rings {
        (unit.pipes[ring.pipe.0].multicast, unit.pipes[ring.pipe.0].read_by_threads) = (true, true);
    }
    Ok(())
}

/// How an operand gets from a descriptor load to its product.
struct Path {
    operand: Operand,
    result: Value,
    pipe: PipeId,
    field: usize,
    /// Each tile on the way and what defines it, from the load on.
    tiles: Vec<(Value, Op)>,
}

fn is_product(inst: &Inst) -> bool {
    matches!(Tensor::of(&inst.op), Some(Tensor::Mma { .. }))
}

/// The path of every operand, if the kernel has the form that pairing needs.
fn paths(unit: &Unit) -> Option<Vec<Path>> {
    let (f, mut roles) = (&unit.f, Vec::new());
    (unit.tensor.columns > 0).then_some(())?;
    f.body.walk(&mut |inst| roles.extend(inst.blocks.iter().filter(|_| matches!(inst.op, Op::Roles(_)))));
    let role = *roles.iter().find(|role| role.any(&is_product))?;
    let (mut all, mut products, plan) = (0, Vec::new(), &unit.roles[&role.args[0]]);
    f.body.walk(&mut |inst| all += usize::from(is_product(inst)));
    role.walk(&mut |inst| products.extend(Tensor::of(&inst.op).filter(|_| is_product(inst))));
    let own_rings = unit.tensor.rings.iter().map(|ring| &unit.pipes[ring.pipe.0]);
    let fits = products.len() == all
        && plan.warps * plan.copies == 1
        && own_rings.clone().all(|pipe| pipe.producer == Some(role.args[0]) && !pipe.directed)
        && !role.any(&|inst| matches!(inst.op, Op::DescLoad { .. }))
        && in_lockstep(f, role.args[0]);
    fits.then_some(())?;

    let finder = Finder { unit, definitions: Definitions::of(&f.body), uses: use_counts(f, &f.body), roles };
    let mut paths = Vec::new();
    for product in products {
        let &Tensor::Mma { a, b, to, scales: None, .. } = product else { return None };
        let (n, step) = (f.shape(to)[1], if f.dtype(to).is_int() { 32 } else { 16 });
        (unit.tensor.views[&to].rows() == 128 && n <= 256 && n.is_multiple_of(step)).then_some(())?;
        paths.extend([finder.path(Operand::A, a, to)?, finder.path(Operand::B, b, to)?]);
    }
    let overtaken = overtaken_tiles(f, &f.body);
    let is_whole = |path: &Path| {
        let mut fields: Vec<usize> =
            paths.iter().filter(|other| other.pipe == path.pipe).map(|own| own.field).collect();
        fields.sort_unstable();
        fields.into_iter().eq(0..f.pipes[path.pipe.0].fields.len())
    };
    let stays = |path: &Path| !path.tiles.iter().any(|(tile, _)| overtaken.contains(tile));
    paths.iter().all(|path| is_whole(path) && stays(path)).then_some(paths)
}

struct Finder<'a> {
    unit: &'a Unit,
    definitions: Definitions,
    uses: Vec<u32>,
    roles: Vec<&'a Block>,
}

impl Finder<'_> {
    fn path(&self, operand: Operand, value: Value, result: Value) -> Option<Path> {
        let popped = self.views(value)?;
        let (item, Op::Pop { pipe }) = *popped.first()? else { return None };
        let plan = &self.unit.pipes[pipe.0];
        let producer = self.roles.iter().find(|role| Some(role.args[0]) == plan.producer)?;
        let writes = |inst: &Inst| may_write(inst) && inst.op != Op::WaitForPrerequisites;
        let simple = plan.consumers.len() == 1 && !plan.directed && !plan.closes && !producer.any(&writes);
        (simple && self.unit.roles[&producer.args[0]].warps == 1).then_some(())?;

        let (mut field, mut pushes) = (None, Vec::new());
        self.unit.f.body.walk(&mut |inst| field = field.or(inst.results.iter().position(|&own| own == item)));
        let mut blocks = vec![*producer];
        producer.walk(&mut |inst| blocks.extend(&inst.blocks));
        for block in blocks {
            for (position, inst) in block.insts.iter().enumerate() {
                match &inst.op {
                    Op::Push { pipe: own, values, .. } if *own == pipe => {
                        pushes.push((&block.insts[..position], values))
                    }
                    _ => {}
                }
            }
        }
        let ([(before, values)], field) = (&pushes[..], field?) else { return None };
        let pushed = self.views(values[field])?;
        let (loaded, Op::DescLoad { multicast, .. }) = *pushed.first()? else { return None };
        let start = before.iter().position(|inst| inst.results.contains(&loaded))?;
        let built_in_place = !before[start..].iter().any(|inst| inst.any(&may_write));
        let tiles = [pushed, popped].concat();
        (built_in_place && (multicast || operand == Operand::A)).then_some(Path { operand, result, pipe, field, tiles })
    }

    /// The tile that a value is a view of, then each view up to the value, if none has another use.
    fn views(&self, value: Value) -> Option<Vec<(Value, Op)>> {
        let op = self.definitions.get(value).filter(|_| self.uses[value.index()] == 1)?;
        let mut views = if let Op::Reshape { x } | Op::Permute { x, .. } = *op { self.views(x)? } else { Vec::new() };
        views.push((value, op.clone()));
        Some(views)
    }
}

impl Path {
    /// Gives the tiles of a right operand half their columns.
    fn halve(&self, f: &mut Function) -> Option<()> {
        let mut axis = 1;
        for (tile, op) in self.tiles.iter().rev().filter(|_| self.operand == Operand::B) {
            let Tile { elem, shape: whole } = f.tile(*tile).clone();
            let mut shape = whole.clone();
            shape[axis] /= 2;
            f.retype(*tile, Tile { elem, shape });
            match op {
                Op::Permute { order, .. } => axis = order[axis],
                Op::Reshape { x } => {
                    let long = |shape: &[u32]| (0..shape.len()).filter(|&axis| shape[axis] > 1).collect::<Vec<_>>();
                    let (from, to) = (long(f.shape(*x)), long(&whole));
                    from.iter().map(|&axis| f.shape(*x)[axis]).eq(to.iter().map(|&axis| whole[axis])).then_some(())?;
                    axis = from[to.iter().position(|&own| own == axis)?];
                }
                Op::Pop { .. } => f.pipes[self.pipe.0].fields[self.field] = f.tile(*tile).clone(),
                _ => {}
            }
        }
        Some(())
    }

    fn is_read_in_place(&self, unit: &Unit) -> Option<()> {
        let block = unit.f.tile(self.tiles[0].0);
        let mut layout =
            SharedLayout::tiled(Space::new(&block.shape), block.elem.repr().bytes(), block.shape.len() - 1);
        Boxes::new(&layout, 1)?;
        for (tile, op) in self.tiles.iter().filter(|(_, op)| matches!(op, Op::Reshape { .. } | Op::Permute { .. })) {
            layout = layout.through(&shape_relation(&unit.f, op, *tile)?);
        }
        let extent = unit.tensor.extents(&unit.f, self.result)[self.operand as usize];
        MatrixDescriptor::new(&layout, self.operand, extent).map(drop)
    }
}

/// Has each block load its own operands, and of the halved ones the half that goes with its rank.
fn load_halves(unit: &mut Unit, block: &mut Block, paths: &[Path]) {
    let definitions = Definitions::of(block);
    fn visit(unit: &mut Unit, definitions: &Definitions, block: &mut Block, paths: &[Path]) {
        for mut inst in std::mem::take(&mut block.insts) {
            inst.blocks.iter_mut().for_each(|nested| visit(unit, definitions, nested, paths));
            if let Op::DescLoad { desc, offsets, multicast } = &mut inst.op
                && paths.iter().any(|path| path.tiles[0].0 == inst.results[0])
            {
                *multicast = false;
                let half = unit.f.tile(inst.results[0]).clone();
                if let Some(axis) = (0..offsets.len()).find(|&axis| half.shape[axis] != unit.f.shape(*desc)[axis]) {
                    let mut build = Build { f: &mut unit.f, out: &mut block.insts, span: inst.span };
                    let [one, extent] = [1, half.shape[axis]].map(|number| build.int(DType::I32, number.into()));
                    let program = build.value(Op::Special(Special::ProgramId(0)), DType::I32);
                    let rank = build.binary(BinaryOp::And, program, one);
                    let start = build.binary(BinaryOp::Mul, rank, extent);
                    offsets[axis] = build.binary(BinaryOp::Add, offsets[axis], start);
                    let made = definitions.get(*desc).expect("a descriptor is made").clone();
                    let whole = std::mem::replace(desc, build.value(made, Type::Desc(half)));
                    unit.descriptors.insert(*desc, unit.descriptors[&whole].clone());
                }
            }
            block.insts.push(inst);
        }
    }
    visit(unit, &definitions, block, paths);
}
