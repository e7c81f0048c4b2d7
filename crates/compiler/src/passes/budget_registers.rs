//! Moves registers from the roles that need few to those that hold large tiles.
//!
//! A block starts with the same count for every thread, and `setmaxnreg` trades within that pool, a warpgroup at a
//! time. ptxas accepts a split that the pool cannot cover, and the kernel then hangs; so the split is computed here,
//! from the pool, and never asked of the user.

use rustc_hash::FxHashSet;
use warploom_ir::{Block, Inst, Machine, Op, Value};
use warploom_layout::members;

use crate::error::Result;
use crate::unit::{Unit, is_control};

/// The registers of one thread position across the four warp schedulers' files.
const POOL: u32 = 512;
/// What a role needs beside its tiles, for addresses and counters.
const OVERHEAD: u32 = 40;
/// What `cp.async` needs more, since each copy has a pointer and a mask of its own.
const COPY_ADDRESSES: u32 = 16;
const MOST: u32 = 240;

pub fn run(unit: &mut Unit) -> Result {
    if unit.options.target.has_tma()
        && unit.warps > 8
        && unit.warps.is_multiple_of(4)
        && unit.options.max_registers.is_none()
    {
        unit.with_body(|unit, body| last_roles(body).into_iter().for_each(|group| split(unit, group)));
    }
    Ok(())
}

/// The groups of roles that end the kernel. Others would have to give their registers back.
fn last_roles(block: &Block) -> Vec<&Inst> {
    match block.insts.last() {
        Some(inst @ Inst { op: Op::Roles(_), .. }) => vec![inst],
        Some(inst @ Inst { op: Op::If { .. }, .. }) => inst.blocks.iter().flat_map(last_roles).collect(),
        _ => Vec::new(),
    }
}

/// Roles that must have one count: a role of whole warpgroups, or all the others with the padding.
struct Section {
    roles: Vec<Value>,
    warpgroups: u32,
    tiles: u32,
}

fn split(unit: &mut Unit, group: &Inst) {
    let total = unit.warps / 4;
    let start = POOL / total / 8 * 8;
    let mut sections = Vec::new();
    let mut rest = Section { roles: Vec::new(), warpgroups: total, tiles: 0 };
    for role in &group.blocks {
        let (plan, tiles) = (&unit.roles[&role.args[0]], peak(unit, role, &mut FxHashSet::default()));
        if plan.warps.is_multiple_of(4) {
            let warpgroups = plan.warps * plan.copies / 4;
            sections.push(Section { roles: vec![role.args[0]], warpgroups, tiles });
            rest.warpgroups -= warpgroups;
        } else {
            rest.roles.push(role.args[0]);
            rest.tiles = rest.tiles.max(tiles);
        }
    }
    if rest.warpgroups > 0 && rest.roles.is_empty() {
        // Only another branch needs these warps; with no code of their own, they have nowhere to give registers up.
        rest.warpgroups = 0;
    }
    sections.extend((rest.warpgroups > 0).then_some(rest));

    let is_heavy = |section: &Section| section.tiles + OVERHEAD > start;
    let light = |section: &Section, overhead: u32| (section.tiles + overhead).next_multiple_of(8);
    let heavy_groups: u32 = sections.iter().filter(|section| is_heavy(section)).map(|section| section.warpgroups).sum();
    let share = |overhead: u32| {
        let freed = sections.iter().filter(|section| !is_heavy(section));
        let freed: u32 = freed.map(|section| (start - light(section, overhead)) * section.warpgroups).sum();
        (start + freed.checked_div(heavy_groups).unwrap_or(0) / 8 * 8).min(MOST)
    };
    // The light roles are squeezed only as far as that helps, and to the minimum only for tiles that would spill.
    let desperate = sections.iter().any(|section| section.tiles + 24 > share(OVERHEAD));
    let choices = [OVERHEAD, OVERHEAD - 8, if desperate { OVERHEAD - 16 } else { OVERHEAD }];
    let overhead = choices.into_iter().min_by_key(|&overhead| std::cmp::Reverse(share(overhead))).unwrap_or(OVERHEAD);
    let heavy = share(overhead);
    if heavy <= start {
        return;
    }
    unit.registers = Some(start);
    for section in &sections {
        let count = if is_heavy(section) { heavy } else { light(section, overhead) };
        for role in &section.roles {
            unit.roles.get_mut(role).expect("every role has a plan").registers = Some(count);
        }
    }
}

/// The most registers that tiles take at once in a block. `live` goes in as what is needed after it, and comes out as
/// what is needed before.
fn peak(unit: &Unit, block: &Block, live: &mut FxHashSet<Value>) -> u32 {
    let size = |value: &Value| distinct_elements(unit, *value) * unit.elem_bytes(*value).max(2) / 4;
    let note = |live: &mut FxHashSet<Value>, value: Value| {
        if unit.layouts.contains_key(&value) {
            live.insert(value);
        }
    };
    block.yields.iter().for_each(|&value| note(live, value));
    let mut most = 0;
    for inst in block.insts.iter().rev() {
        let made: u32 = inst.results.iter().filter(|result| live.remove(result)).map(size).sum();
        if is_control(inst) {
            let mut own: FxHashSet<Value> = FxHashSet::default();
            inst.walk(&mut |inner| {
                own.extend(inner.results.iter().chain(inner.blocks.iter().flat_map(|block| &block.args)))
            });
            for nested in &inst.blocks {
                nested.each_use(&mut |value| {
                    if !own.contains(&value) {
                        note(live, value);
                    }
                });
            }
            most = inst.blocks.iter().map(|nested| peak(unit, nested, &mut live.clone())).fold(most, u32::max);
        }
        inst.op.each_operand(|value| note(live, value));
        let beside = match inst.op {
            // These results are updated in place; any other may need registers beside its operands'.
            Op::If { .. } | Op::Loop { .. } | Op::Machine(Machine::Wgmma { acc: Some(_), .. }) => 0,
            Op::Machine(Machine::AsyncCopy { .. }) => COPY_ADDRESSES,
            _ => made,
        };
        most = most.max(live.iter().map(size).sum::<u32>() + beside);
    }
    most
}

/// How many of a thread's elements need registers. Those that differ by a constant, as the pointers along a gathered
/// row do, share one.
fn distinct_elements(unit: &Unit, value: Value) -> u32 {
    let layout = &unit.layouts[&value];
    let steps = |place: &usize| unit.strides.get(value).is_some_and(|facts| facts.places[*place].step.is_some());
    let shared = members(layout.register_places()).filter(steps).map(|place| 1 << place).sum();
    layout.registers() as u32 / layout.space().extent(shared)
}
