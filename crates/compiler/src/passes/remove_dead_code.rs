//! Removes what no effect depends on, values that loops carry for nothing included.

use warploom_ir::{Block, Inst, LoopKind, Machine, Op, Value};

use crate::error::Result;
use crate::unit::{Unit, is_control};

pub fn run(unit: &mut Unit) -> Result {
    let mut live = Liveness(vec![false; unit.f.value_count()]);
    live.block(&unit.f.body);
    live.sweep(&mut unit.f.body);
    Ok(())
}

struct Liveness(Vec<bool>);

impl Liveness {
    fn has(&self, value: Value) -> bool {
        self.0[value.index()]
    }

    fn mark(&mut self, value: Value) {
        self.0[value.index()] = true;
    }

    fn keeps(&self, inst: &Inst) -> bool {
        inst.results.iter().any(|&result| self.has(result)) || inst.any(&has_effect)
    }

    fn block(&mut self, block: &Block) {
        for inst in block.insts.iter().rev() {
            if !self.keeps(inst) {
                continue;
            }
            match &inst.op {
                Op::Loop { kind, inits } => self.repetition(inst, kind, inits),
                op => {
                    for nested in &inst.blocks {
                        for (index, &value) in nested.yields.iter().enumerate() {
                            if !is_control(inst) || self.has(inst.results[index]) {
                                self.mark(value);
                            }
                        }
                        self.block(nested);
                    }
                    op.each_operand(|value| self.mark(value));
                }
            }
        }
    }

    fn repetition(&mut self, inst: &Inst, kind: &LoopKind, inits: &[Value]) {
        let body = &inst.blocks[0];
        let carried = &body.args[body.args.len() - inits.len()..];
        match kind {
            LoopKind::Range { start, end, step, .. } => {
                [start, end, step].into_iter().for_each(|&value| self.mark(value))
            }
            LoopKind::While => self.mark(inst.results[0]),
            LoopKind::Pipe(_) | LoopKind::Programs => {}
        }
        // A carried value lives if its result does; and its result is marked as soon as its argument is found to.
        loop {
            for (index, &result) in inst.results.iter().enumerate() {
                if self.has(result) {
                    self.mark(inits[index]);
                    self.mark(body.yields[index]);
                }
            }
            self.block(body);
            let found: Vec<usize> =
                (0..inits.len()).filter(|&index| self.has(carried[index]) && !self.has(inst.results[index])).collect();
            if found.is_empty() {
                break;
            }
            found.into_iter().for_each(|index| self.mark(inst.results[index]));
        }
    }

    fn sweep(&self, block: &mut Block) {
        block.insts.retain(|inst| self.keeps(inst));
        for inst in &mut block.insts {
            if is_control(inst) {
                let results = inst.results.clone();
                let prune = |values: &mut Vec<Value>| {
                    let mut keep = std::iter::repeat_n(true, values.len() - results.len())
                        .chain(results.iter().map(|&result| self.has(result)));
                    values.retain(|_| keep.next() == Some(true));
                };
                inst.blocks.iter_mut().for_each(|nested| prune(&mut nested.yields));
                if let Op::Loop { inits, .. } = &mut inst.op {
                    prune(inits);
                    prune(&mut inst.blocks[0].args);
                }
                inst.results.retain(|result| self.has(*result));
            }
            inst.blocks.iter_mut().for_each(|nested| self.sweep(nested));
        }
    }
}

/// Whether the instruction matters even if its results are unused, leaving aside those nested in it.
fn has_effect(inst: &Inst) -> bool {
    match &inst.op {
        Op::Load { hints, .. } => hints.volatile,
        Op::Thread(op) => op.has_effect(),
        Op::Loop { kind, .. } => matches!(kind, LoopKind::While | LoopKind::Pipe(_)),
        Op::If { .. } | Op::DescLoad { .. } | Op::Special(_) => false,
        Op::Machine(Machine::Tensor(op)) => op.has_effect(),
        Op::Machine(machine) => !matches!(
            machine,
            Machine::Convert { .. }
                | Machine::Piece { .. }
                | Machine::Unite { .. }
                | Machine::WarpReduce { .. }
                | Machine::Alloc
                | Machine::Field { .. }
                | Machine::View { .. }
                | Machine::SharedLoad { .. }
                | Machine::SharedGather { .. }
        ),
        op => !op.is_pure(),
    }
}
