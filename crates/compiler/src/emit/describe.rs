//! What a launch, and a report of a fault, need to know about the emitted kernel.

mod report;

use std::collections::BTreeSet;

use warploom_ir::{Function, LoopKind, Machine, Op, Span, Value};

use super::tcgen05::ticket_barriers;
use crate::analysis::{pointer_roots, read_roots, written_roots};
use crate::unit::{Tickets, Unit};
use crate::{Assertion, BarrierInfo, BarrierPurpose, Kernel, KernelParam, RoleInfo};

/// The kernel's name, as far as PTX and a file system can spell it. The prefix keeps it clear of PTX's own words.
pub fn entry_name(name: &str) -> String {
    let plain: String = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).take(200).collect();
    format!("wl_{plain}")
}

pub fn is_persistent(f: &Function) -> bool {
    f.body.any(&|inst| matches!(inst.op, Op::Loop { kind: LoopKind::Programs, .. }))
}

pub fn kernel(unit: &Unit, params: Vec<KernelParam>, ptx: String) -> Kernel {
    let f = &unit.f;
    let line = |span: Span| f.sources.locate(span).map(|at| (at.path, at.line));
    let (mut roles, mut assertions, mut traps) = (Vec::new(), Vec::new(), Vec::new());
    f.body.walk(&mut |inst| match &inst.op {
        Op::Assert { message, .. } => {
            assertions.extend(line(inst.span).map(|(path, line)| Assertion {
                path: path.into(),
                line,
                message: message.clone(),
            }));
        }
        &Op::Machine(Machine::Claim { pipe, to: Some(_) }) => {
            let (name, last) = (&f.pipes[pipe.0].name, unit.pipes[pipe.0].rings - 1);
            let message =
                format!("`to=` names no copy: those that pop from pipe `{name}` are numbered from 0 to {last}");
            traps.extend(line(inst.span).map(|(path, line)| Assertion { path: path.into(), line, message }));
        }
        Op::Roles(group) => {
            for (role, block) in group.iter().zip(&inst.blocks) {
                let mut lines = Vec::new();
                block.walk(&mut |inst| lines.extend(line(inst.span)));
                lines.sort_unstable();
                lines.dedup();
                let first = unit.roles[&block.args[0]].first_warp;
                roles.extend((0..role.copies).map(|copy| RoleInfo {
                    name: role.name.clone(),
                    copy: (role.copies > 1).then_some(copy),
                    warps: first + copy * role.warps..first + (copy + 1) * role.warps,
                    lines: lines.iter().map(|&(path, line)| (path.to_owned(), line)).collect(),
                }));
            }
        }
        _ => {}
    });
    let index = |root: Value| f.params.iter().position(|param| param.value == root).expect("a root is a parameter");
    let apart: BTreeSet<_> = unit.apart.iter().map(|&(read, written)| (index(read), index(written))).collect();
    let loops: BTreeSet<_> =
        unit.remarks.iter().filter_map(|(span, remark)| Some((line(*span)?.1, remark.clone()))).collect();
    let (buffers, remarks) = report::report(unit);
    let roots = pointer_roots(f, &f.body);
    Kernel {
        buffers,
        remarks,
        apart: apart.into_iter().collect(),
        overlapping: None,
        loops: loops.into_iter().collect(),
        entry: entry_name(&f.name),
        ptx,
        params,
        threads: if unit.threads.open { 32 } else { 32 * unit.warps },
        thread_code: unit.threads.clone(),
        shared_bytes: unit.shared_bytes.max(unit.tensor.least_shared_bytes(unit.options.target)),
        cluster: unit.options.cluster,
        persistent: is_persistent(f),
        registers: unit.registers,
        writes: params_among(f, &written_roots(unit, &roots, &f.body)),
        reads: params_among(f, &read_roots(unit, &roots, &f.body)),
        roles,
        barriers: barriers(unit),
        assertions,
        traps,
    }
}

/// Whether each parameter is a pointer among the roots, where `None` stands for any.
fn params_among(f: &Function, roots: &[Option<Value>]) -> Vec<bool> {
    let is_among = |param: &warploom_ir::Param| {
        f.elem(param.value).pointee().is_some() && roots.iter().any(|root| root.is_none_or(|root| root == param.value))
    };
    f.params.iter().map(is_among).collect()
}

fn barriers(unit: &Unit) -> Vec<BarrierInfo> {
    let loads = |tickets: Tickets, copies: u32| {
        (tickets.offset..tickets.offset + 8 * tickets.count * copies, BarrierPurpose::Load)
    };
    let mut all = vec![loads(unit.tickets, 1)];
    for (pipe, plan) in unit.f.pipes.iter().zip(&unit.pipes).filter(|(_, plan)| plan.producer.is_some()) {
        all.push((plan.empty(), BarrierPurpose::Push(pipe.name.clone())));
        all.push((plan.full(), BarrierPurpose::Pop(pipe.name.clone())));
    }
    for role in unit.roles.values() {
        all.push(loads(role.tickets, role.copies));
        all.extend(role.turns.map(|turns| (turns..turns + 8 * role.takers().0, BarrierPurpose::Turn)));
    }
    all.extend(ticket_barriers(unit).map(|(offsets, _)| (offsets, BarrierPurpose::Dots)));
    all.retain(|(offsets, _)| !offsets.is_empty());
    all.sort_by_key(|(offsets, _)| offsets.start);
    all.into_iter().map(|(offsets, purpose)| BarrierInfo { offsets, purpose }).collect()
}
