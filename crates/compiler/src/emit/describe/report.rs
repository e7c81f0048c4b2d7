//! What a profile says of the compiler's choices, read off the lowered function.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;
use warploom_ir::thread::{Space, Thread};
use warploom_ir::{Block, Machine, Op, Span, Value};
use warploom_layout::Exchange;

use crate::analysis::Definitions;
use crate::kernel::Remark;
use crate::unit::Unit;

const CONVERSION: &str = "a change of layout";
const REDUCTION: &str = "a reduction across warps";

/// What each part of shared memory is for, with its bytes; and what became of each loop, and each change of layout.
pub fn report(unit: &Unit) -> (Vec<(Remark, u32)>, Vec<Remark>) {
    let mut report = Report {
        unit,
        purposes: purposes(unit),
        buffers: Vec::new(),
        placed: BTreeSet::new(),
        remarks: BTreeSet::new(),
    };
    for (pipe, plan) in unit.f.pipes.iter().zip(&unit.pipes).filter(|(_, plan)| plan.producer.is_some()) {
        let name = format!("pipe `{}`, {} stage{}", pipe.name, plan.stages, if plan.stages == 1 { "" } else { "s" });
        report.buffer(pipe.span, name, plan.memory().map(|field| field.len() as u32).sum());
    }
    for (span, outcome) in &unit.remarks {
        report.remark(*span, format!("the loop {outcome}"));
    }
    report.block(&unit.f.body, 1);
    let barriers = super::barriers(unit).iter().map(|barrier| barrier.offsets.len() as u32).sum();
    report.buffers.push((Remark { path: String::new(), line: 0, text: "mbarriers".into() }, barriers));
    report.buffers.retain(|(_, bytes)| *bytes > 0);
    (report.buffers, report.remarks.into_iter().collect())
}

struct Report<'a> {
    unit: &'a Unit,
    purposes: FxHashMap<Value, &'static str>,
    buffers: Vec<(Remark, u32)>,
    placed: BTreeSet<(Remark, u32)>,
    remarks: BTreeSet<Remark>,
}

impl Report<'_> {
    fn block(&mut self, block: &Block, copies: u32) {
        let unit = self.unit;
        for inst in &block.insts {
            match inst.op {
                Op::Machine(Machine::Alloc) => {
                    let (buffer, purpose) = (inst.results[0], self.purposes.get(&inst.results[0]).copied());
                    // Buffers of one line that take turns in one place count once.
                    let line = self.at(inst.span, purpose.unwrap_or_default().into());
                    let is_new = |range: &&Range<u32>| self.placed.insert((line.clone(), range.start));
                    let bytes = unit.buffers.get(&buffer).filter(is_new).map_or(0, |range| range.len() as u32);
                    self.buffer(inst.span, purpose.unwrap_or("an exchange between threads").into(), copies * bytes);
                    if purpose == Some(CONVERSION) {
                        self.conversion(inst.span, buffer, "through shared memory");
                    }
                }
                Op::Thread(Thread::Array { space: Space::Shared, bytes, .. }) => {
                    self.buffer(inst.span, "a shared array".into(), copies * bytes);
                }
                Op::Machine(Machine::Convert { x }) => {
                    let layouts = unit.layouts.get(&x).zip(unit.layouts.get(&inst.results[0]));
                    if let Some(exchange) = layouts.filter(|(a, b)| a != b).and_then(|(a, b)| Exchange::new(a, b)) {
                        self.conversion(
                            inst.span,
                            x,
                            if exchange.lanes.is_some() { "by shuffles" } else { "within each thread" },
                        );
                    }
                }
                Op::Loop { .. } if unit.remarks.iter().all(|(span, _)| *span != inst.span) => {
                    self.left_alone(inst.span);
                }
                _ => {}
            }
            for (index, nested) in inst.blocks.iter().enumerate() {
                self.block(nested, if let Op::Roles(roles) = &inst.op { roles[index].copies } else { copies });
            }
        }
    }

    /// Says why `pipeline_loops` had nothing to say of a loop, and only once if that goes for them all.
    fn left_alone(&mut self, span: Span) {
        let has_roles = self.unit.f.body.any(&|inst| matches!(inst.op, Op::Roles(_)));
        let why = match self.unit.achieved {
            None if has_roles => "the kernel has roles of its own",
            _ if self.unit.f.thread_level => "the kernel is thread-level code",
            _ => {
                let why = "it has no load of its own that feeds a dot or uses a descriptor";
                return self.remark(span, format!("the loop is left as written: {why}"));
            }
        };
        self.remarks.insert(Remark {
            path: String::new(),
            line: 0,
            text: format!("the loops are left as written: {why}"),
        });
    }

    fn conversion(&mut self, span: Span, tile: Value, how: &str) {
        self.remark(span, format!("{} changes its layout {how}", self.unit.f.tile(tile)));
    }

    fn remark(&mut self, span: Span, text: String) {
        self.remarks.insert(self.at(span, text));
    }

    fn buffer(&mut self, span: Span, name: String, bytes: u32) {
        let name = self.at(span, name);
        match self.buffers.iter_mut().find(|(known, _)| *known == name) {
            Some((_, total)) => *total += bytes,
            None => self.buffers.push((name, bytes)),
        }
    }

    fn at(&self, span: Span, text: String) -> Remark {
        let (path, line) = self.unit.f.sources.locate(span).map_or(("", 0), |at| (at.path, at.line));
        Remark { path: path.into(), line, text }
    }
}

/// A buffer is known by its last use that says anything.
fn purposes(unit: &Unit) -> FxHashMap<Value, &'static str> {
    let mut purposes = FxHashMap::default();
    if unit.buffers.is_empty() {
        return purposes;
    }
    let definitions = Definitions::of(&unit.f.body);
    let is_partial = |value| matches!(definitions.get(value), Some(Op::Machine(Machine::WarpReduce { .. })));
    let mut note = |view: Value, purpose| _ = purposes.insert(definitions.buffer(view), purpose);
    unit.f.body.walk(&mut |inst| match inst.op {
        Op::Machine(Machine::SharedStore { to, value }) => match definitions.get(value) {
            Some(&Op::Machine(Machine::Piece { x, .. })) => {
                note(to, if is_partial(x) { REDUCTION } else { CONVERSION })
            }
            _ if is_partial(value) => note(to, REDUCTION),
            _ => {}
        },
        Op::Machine(Machine::TmaLoad { to, .. }) => note(to, "a descriptor's load"),
        Op::Machine(Machine::TmaStore { from, .. }) => note(from, "a descriptor's store"),
        Op::Machine(Machine::SharedGather { from, .. }) => note(from, "a gather"),
        Op::Machine(Machine::ShareWithCluster { to, .. }) => note(to, "an all_gather"),
        Op::Machine(Machine::Wgmma { a, b, .. }) => [a, b].into_iter().for_each(|x| note(x, "an operand of a dot")),
        _ => {}
    });
    purposes
}
