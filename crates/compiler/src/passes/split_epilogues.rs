//! On Blackwell, gives the loops that only multiply a role of their own, where the compiler has made the roles.
//!
//! One warp then issues the products and pushes each sum, and the `math` role is left with the epilogue. Where a block
//! takes several tiles, the pipe has two slots, so that one tile is multiplied while the one before is finished.

use rustc_hash::FxHashMap;
use warploom_ir::{Block, Inst, LoopKind, Op, Pipe, PipeId, Role, Value};
use warploom_layout::{MatrixDescriptor, Operand, SharedLayout, TensorLayout};

use super::build::Renamer;
use super::remove_dead_code;
use crate::analysis::{Definitions, fits_tensor_memory, may_write, shape_relation, use_counts};
use crate::error::Result;
use crate::tensor_memory::COLUMNS;
use crate::unit::Unit;

pub fn run(unit: &mut Unit) -> Result {
    if !unit.options.target.has_tensor_memory() || !unit.achieved.is_some_and(|achieved| achieved.roles) {
        return Ok(());
    }
    let original = unit.f.clone();
    let [Inst { blocks, .. }] = &original.body.insts[..] else { return Ok(()) };
    let Some(sums) = sums(unit, &blocks[0], &blocks[1]) else { return Ok(()) };

    let (mut math, mut renamer) = (blocks[1].clone(), Renamer::default());
    let mut mma = renamer.copy_block(&mut unit.f, &math);
    let (mut pushed, mut popped) = (FxHashMap::default(), FxHashMap::default());
    let columns = |sum: &Value| TensorLayout::accumulator(original.shape(*sum)).map_or(0, |layout| layout.columns());
    let stages = COLUMNS / sums.iter().flat_map(|(tiles, _)| tiles).map(columns).sum::<u32>().max(1);
    for (tiles, repeats) in sums {
        let (pipe, fields) = (PipeId(unit.f.pipes.len()), tiles.iter().map(|&sum| unit.f.tile(sum).clone()).collect());
        let stages = stages.min(1 + u32::from(repeats));
        unit.f.pipes.push(Pipe { name: "sums".to_owned(), stages, fields, span: unit.f.span });
        pushed.extend(tiles.iter().map(|&sum| (renamer.get(sum), pipe)));
        popped.extend(tiles.iter().map(|&sum| (sum, pipe)));
    }
    keep_products(&mut mma, &pushed);
    pop_sums(unit, &mut math, &popped);

    let Inst { op: Op::Roles(roles), blocks, span, .. } = &mut unit.f.body.insts[0] else { return Ok(()) };
    roles.insert(1, Role { name: "mma".to_owned(), warps: 1, copies: 1, span: *span });
    blocks.splice(1.., [mma, math]);
    remove_dead_code::run(unit)?;
    let loads_tile = |inst: &Inst| {
        matches!(inst.op, Op::Load { .. } | Op::DescLoad { .. }) && !unit.f.tile(inst.results[0]).is_scalar()
    };
    if stages == 0 || unit.f.body.insts[0].blocks[1].any(&loads_tile) {
        unit.f = original;
    }
    Ok(())
}

/// For each loop of the role that pops, the sums that it makes and whether it runs more than once. `None` unless those
/// loops do nothing else with tiles, and have all the dots.
fn sums(unit: &Unit, load: &Block, math: &Block) -> Option<Vec<(Vec<Value>, bool)>> {
    let finder = Finder { unit, definitions: Definitions::of(&unit.f.body), uses: use_counts(&unit.f, math), load };
    let mut found = Vec::new();
    finder.block(math, false, &mut found)?;
    (unit.options.num_warps.is_multiple_of(4) && !found.is_empty()).then_some(found)
}

struct Finder<'a> {
    unit: &'a Unit,
    definitions: Definitions,
    uses: Vec<u32>,
    load: &'a Block,
}

impl Finder<'_> {
    fn block(&self, block: &Block, repeats: bool, found: &mut Vec<(Vec<Value>, bool)>) -> Option<()> {
        block.insts.iter().try_for_each(|inst| match &inst.op {
            Op::Dot { .. } | Op::Pop { .. } => None,
            Op::Loop { kind: LoopKind::Range { .. }, inits }
                if inst.blocks[0].insts.iter().any(|inst| matches!(inst.op, Op::Pop { .. })) =>
            {
                self.products(inst, inits).map(|tiles| found.push((tiles, repeats)))
            }
            op => {
                let repeats = repeats || matches!(op, Op::Loop { .. });
                inst.blocks.iter().try_for_each(|nested| self.block(nested, repeats, found))
            }
        })
    }

    fn products(&self, inst: &Inst, inits: &[Value]) -> Option<Vec<Value>> {
        let (f, body, mut tiles) = (&self.unit.f, &inst.blocks[0], Vec::new());
        let mut dots = 0;
        for index in (0..inits.len()).filter(|&index| !f.tile(inits[index]).is_scalar()) {
            let (mut sum, arg) = (body.yields[index], body.args[index + 1]);
            while sum != arg {
                let Op::Dot { a, b, acc, precision } = *self.definitions.get(sum)? else { return None };
                let layout = TensorLayout::accumulator(f.shape(sum))?;
                let shares = [(a, Operand::A, layout.rows()), (b, Operand::B, layout.width(f.dtype(sum).is_int()))];
                for (tile, operand, extent) in shares {
                    MatrixDescriptor::new(&self.layout(body, tile)?, operand, extent)?;
                }
                let alone = self.uses[sum.index()] == 1 && self.uses[acc.index()] == 1;
                (alone && fits_tensor_memory(self.unit, a, sum, precision)).then_some(())?;
                (sum, dots) = (acc, dots + 1);
            }
            (body.yields[index] != arg && self.definitions.constant(inits[index]) == Some(0)).then_some(())?;
            tiles.push(inst.results[index]);
        }
        body.walk(&mut |inner| dots -= i32::from(matches!(inner.op, Op::Dot { .. })));
        let is_plain = |inner: &Inst| match inner.op {
            Op::Pop { .. } | Op::Dot { .. } | Op::Permute { .. } | Op::Reshape { .. } => true,
            ref op => op.is_pure() && op.operands().iter().chain(&inner.results).all(|&own| f.tile(own).is_scalar()),
        };
        let stays = |inner: &Inst| inner.op.is_pure() || inner.results.iter().all(|&item| !f.tile(item).is_scalar());
        let views_only = body.insts.iter().all(|inner| is_plain(inner) && stays(inner));
        (dots == 0 && views_only && !tiles.is_empty()).then_some(tiles)
    }

    /// How a view of a popped tile will lie in its slot, as far as that decides whether a product can read it there.
    fn layout(&self, body: &Block, tile: Value) -> Option<SharedLayout> {
        let op = self.definitions.get(tile)?;
        let by_rows = || {
            SharedLayout::tiled(self.unit.space(tile), self.unit.elem_bytes(tile), self.unit.f.shape(tile).len() - 1)
        };
        match *op {
            Op::Permute { x, .. } | Op::Reshape { x } => {
                Some(self.layout(body, x)?.through(&shape_relation(&self.unit.f, op, tile)?))
            }
            Op::Pop { pipe } => {
                let field = body.insts.iter().find_map(|inst| inst.results.iter().position(|&own| own == tile))?;
                let mut first = None;
                self.load.walk(&mut |inst| match &inst.op {
                    Op::Push { pipe: own, values, .. } if *own == pipe => first = first.or(Some(values[field])),
                    _ => {}
                });
                self.layout(body, first?)
            }
            Op::DescLoad { .. } => Some(by_rows()),
            // Either axis may be the contiguous one, which only elements of 16 bits allow.
            Op::Load { .. } => (self.unit.elem_bytes(tile) == 2).then(by_rows),
            _ => None,
        }
    }
}

/// The results of a loop that go through a pipe, and that pipe.
fn passed<'a>(inst: &'a mut Inst, pipes: &FxHashMap<Value, PipeId>) -> Option<(PipeId, Vec<&'a mut Value>)> {
    let pipe = *inst.results.iter().find_map(|result| pipes.get(result))?;
    Some((pipe, inst.results.iter_mut().filter(|result| pipes.contains_key(result)).collect()))
}

/// Pushes the sums, and drops every other effect.
fn keep_products(block: &mut Block, pipes: &FxHashMap<Value, PipeId>) {
    for mut inst in std::mem::take(&mut block.insts) {
        inst.blocks.iter_mut().for_each(|nested| keep_products(nested, pipes));
        let (span, sums) = (inst.span, passed(&mut inst, pipes));
        let push =
            sums.map(|(pipe, sums)| Op::Push { pipe, values: sums.into_iter().map(|sum| *sum).collect(), to: None });
        let dropped = matches!(inst.op, Op::Assert { .. } | Op::LaunchDependents)
            || (may_write(&inst) && inst.op != Op::WaitForPrerequisites);
        block.insts.extend((!dropped).then_some(inst).into_iter().chain(push.map(|push| Inst::new(push, &[], span))));
    }
}

/// Pops the sums instead. Their loops are left to compute on zeros, for nobody.
fn pop_sums(unit: &mut Unit, block: &mut Block, pipes: &FxHashMap<Value, PipeId>) {
    for mut inst in std::mem::take(&mut block.insts) {
        inst.blocks.iter_mut().for_each(|nested| pop_sums(unit, nested, pipes));
        let span = inst.span;
        if matches!(inst.op, Op::Pop { .. }) {
            block.insts.extend(inst.results.iter().map(|&item| Inst::new(Op::Const(0), &[item], span)));
            continue;
        }
        let pop = passed(&mut inst, pipes).map(|(pipe, sums)| {
            let unused = |sum: &mut Value| std::mem::replace(sum, unit.f.new_value(unit.f.ty(*sum).clone()));
            Inst::new(Op::Pop { pipe }, &sums.into_iter().map(unused).collect::<Vec<_>>(), span)
        });
        block.insts.extend([inst].into_iter().chain(pop));
    }
}
