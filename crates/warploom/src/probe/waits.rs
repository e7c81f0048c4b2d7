//! Finds where a kernel waits: the instructions that block, and the loops that poll.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use warploom_compiler::BarrierPurpose;
use warploom_ptx::{
    Barrier, Control, Instr, Label, Matrix, Mbarrier, MbarrierOp, Memory, Module, Pred, Reg, Sem, Space, Statement, Tma,
};

use crate::profile::{Cause, Site};
use crate::{CompiledKernel, fault};

pub(super) struct Wait {
    /// Positions in the body: one instruction, or a loop from its label to its last branch.
    pub statements: Range<usize>,
    pub site: usize,
}

impl Wait {
    pub fn is_loop(&self) -> bool {
        self.statements.len() > 1
    }
}

/// The waits of the module's one kernel, in order, and the sites that they are at. No wait lies within another.
pub(super) fn find(kernel: &CompiledKernel, module: &Module) -> (Vec<Site>, Vec<Wait>) {
    let body = &module.entries[0].body;
    let mut loops = polling_loops(body).into_iter().peekable();
    let (mut sites, mut waits, mut loc) = (Vec::new(), Vec::<Wait>::new(), None);
    let mut enclosing: Option<Range<usize>> = None;
    for (position, statement) in body.iter().enumerate() {
        enclosing = loops.next_if(|next| next.start == position).or(enclosing.filter(|open| open.contains(&position)));
        if let Statement::Loc(next) = statement {
            loc = Some(*next);
        }
        let Statement::Instr { instr, .. } = statement else { continue };
        let (statements, cause) = match &enclosing {
            None => (position..position + 1, blocking(instr)),
            Some(range) if waits.last().is_some_and(|last| last.statements == *range) => continue,
            // A loop over a pipe also reads the count of its items, but it is the mbarrier that says which pipe.
            Some(range) if test_of(instr).is_none() && instrs(&body[range.clone()]).any(|i| test_of(i).is_some()) => {
                continue;
            }
            Some(range) => (range.clone(), polls(instr).then(|| polled(kernel, instr))),
        };
        let Some((cause, what)) = cause else { continue };
        let file = loc.and_then(|loc| module.files.iter().find(|file| file.number == loc.file));
        let (path, line) = file.zip(loc).map_or((String::new(), 0), |(file, loc)| (file.path.clone(), loc.line));
        let text = fault::text_of(kernel, &path, line).unwrap_or_default().into();
        let site = Site { cause, what, path, line, text };
        let index = sites.iter().position(|known| *known == site).unwrap_or_else(|| {
            sites.push(site);
            sites.len() - 1
        });
        waits.push(Wait { statements, site: index });
    }
    (sites, waits)
}

/// Each description continues "the role waits ...".
fn blocking(instr: &Instr) -> Option<(Cause, String)> {
    let (cause, what) = match instr {
        Instr::Barrier(Barrier::Sync { .. } | Barrier::Reduce { .. }) => {
            (Cause::Barrier, "for other warps at a barrier")
        }
        Instr::Barrier(Barrier::ClusterWait { .. }) => (Cause::Barrier, "for the rest of its cluster"),
        // With a later product in flight the tensor cores stay busy, and it is the issue of that one which stalls.
        Instr::Matrix(Matrix::WgmmaWait { pending: 0 }) => (Cause::Dot, "for the tensor cores"),
        Instr::Memory(Memory::CpAsyncWait { .. } | Memory::CpAsyncWaitAll) => (Cause::Memory, "for its loads"),
        Instr::Tma(Tma::Wait { .. }) => (Cause::Memory, "for a descriptor's store"),
        Instr::Control(Control::GriddepWait) => (Cause::Flag, "for the kernel before it"),
        _ => return None,
    };
    Some((cause, what.into()))
}

/// The emitter leaves an mbarrier's place in its table as the constant part of its address.
fn polled(kernel: &CompiledKernel, instr: &Instr) -> (Cause, String) {
    let Some(test) = test_of(instr) else { return (Cause::Flag, "for memory to change".into()) };
    let known = kernel.code.barriers.iter().find(|barrier| barrier.offsets.contains(&(test.addr.offset as u32)));
    match known.map(|barrier| &barrier.purpose) {
        Some(BarrierPurpose::Pop(pipe)) => (Cause::Pop, format!("to pop from pipe `{pipe}`")),
        Some(BarrierPurpose::Push(pipe)) => (Cause::Push, format!("to push to pipe `{pipe}`")),
        Some(BarrierPurpose::Load) => (Cause::Memory, "for a descriptor's load".into()),
        Some(BarrierPurpose::Turn) => (Cause::Turn, "for its turn".into()),
        _ => (Cause::Barrier, "for an mbarrier".into()),
    }
}

fn instrs(statements: &[Statement]) -> impl Iterator<Item = &Instr> {
    statements.iter().filter_map(|statement| match statement {
        Statement::Instr { instr, .. } => Some(instr),
        _ => None,
    })
}

pub(super) fn target_of(statement: &Statement) -> Option<Label> {
    match statement {
        Statement::Instr { instr: Instr::Control(Control::Bra { target, .. }), .. } => Some(*target),
        _ => None,
    }
}

/// In order. A loop that holds one of these does not count as one.
fn polling_loops(body: &[Statement]) -> Vec<Range<usize>> {
    let label = |(position, statement): (usize, &Statement)| match statement {
        Statement::Label(label) => Some((*label, position)),
        _ => None,
    };
    let labels: FxHashMap<Label, usize> = body.iter().enumerate().filter_map(label).collect();
    let back_edge = |(end, statement)| Some((labels[&target_of(statement)?], end + 1)).filter(|edge| edge.0 < end);
    let ends: FxHashMap<usize, usize> = body.iter().enumerate().filter_map(back_edge).collect();
    let mut loops: Vec<Range<usize>> = ends.into_iter().map(|(start, end)| start..end).collect();
    loops.sort_by_key(|range| range.end);
    let mut found = Vec::<Range<usize>>::new();
    for range in loops {
        if found.last().is_none_or(|last| last.end <= range.start) && only_polls(body, range.clone(), &labels) {
            found.push(range);
        }
    }
    found
}

/// Whether a loop does no work that shows, and ends on what it reads of other threads.
fn only_polls(body: &[Statement], range: Range<usize>, labels: &FxHashMap<Label, usize>) -> bool {
    if instrs(&body[range.clone()]).any(works) || !instrs(&body[range.clone()]).any(polls) {
        return false;
    }
    // What follows from a poll: by registers, by shared memory, or by being set on one side of a branch.
    let (mut follows, mut in_shared) = (FxHashSet::<Reg>::default(), false);
    loop {
        let (known, mut decided_until) = ((follows.len(), in_shared), 0);
        for position in range.clone() {
            let Statement::Instr { instr, .. } = &body[position] else { continue };
            let mut depends = polls(instr) || position < decided_until;
            body[position].for_each_read(|reg| depends |= follows.contains(&reg));
            match instr {
                Instr::Control(Control::Ret | Control::Exit) if depends => return true,
                Instr::Control(Control::Bra { target, .. }) if depends => match labels[target] {
                    to if to == range.start || !range.contains(&to) => return true,
                    to => decided_until = decided_until.max(to),
                },
                Instr::Memory(Memory::Store { .. }) => in_shared |= depends,
                Instr::Memory(Memory::Load { access, .. }) if access.space == Space::Shared => depends |= in_shared,
                _ => {}
            }
            if depends {
                instr.for_each_write(|reg| _ = follows.insert(reg));
            }
        }
        if known == (follows.len(), in_shared) {
            return false;
        }
    }
}

/// For a loop that only sleeps on an mbarrier, a test that asks the same without sleeping, and its result.
pub(super) fn quick_test(statements: &[Statement]) -> Option<(Instr, Reg)> {
    let mut instrs = statements.iter().filter(|statement| matches!(statement, Statement::Instr { .. }));
    let (
        Some(Statement::Instr { guard: None, instr: Instr::Mbarrier(test) }),
        Some(Statement::Instr { guard: Some(again), .. }),
        None,
    ) = (instrs.next(), instrs.next(), instrs.next())
    else {
        return None;
    };
    let MbarrierOp::TryWaitParity { d, parity, .. } = test.op else { return None };
    (*again == !Pred::from(d)).then(|| (Mbarrier { op: MbarrierOp::TestWaitParity { d, parity }, ..*test }.into(), d))
}

fn test_of(instr: &Instr) -> Option<&Mbarrier> {
    use MbarrierOp::{TestWait, TestWaitParity, TryWait, TryWaitParity};
    let Instr::Mbarrier(test) = instr else { return None };
    matches!(test.op, TryWaitParity { .. } | TestWaitParity { .. } | TryWait { .. } | TestWait { .. }).then_some(test)
}

fn polls(instr: &Instr) -> bool {
    match instr {
        Instr::Memory(Memory::Load { access, .. }) => !matches!(access.sem, None | Some(Sem::Weak)),
        Instr::Memory(Memory::Atomic { d, .. }) => !d.is_empty(),
        _ => test_of(instr).is_some(),
    }
}

/// Tells a loop that takes tickets and serves them from one that waits.
fn works(instr: &Instr) -> bool {
    match instr {
        Instr::Memory(Memory::Store { access, .. }) => access.space == Space::Global,
        Instr::Memory(Memory::Atomic { d, .. }) => d.is_empty(),
        Instr::Memory(Memory::CpAsync { .. }) | Instr::Tma(_) | Instr::Matrix(_) | Instr::Tcgen05(_) => true,
        _ => false,
    }
}
