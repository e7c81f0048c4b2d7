//! The rules for the registers that `wgmma` uses asynchronously: accumulators, and fragments of A.
//!
//! No other instruction may touch one until a wait has covered the `wgmma`, and a `wgmma.fence` must stand between
//! such an instruction and the next `wgmma`. Only accumulating again, in the same shape, needs neither.

use rustc_hash::FxHashMap;
use warploom_ptx::{Instr, Matrix, Reg, Statement, Wgmma, WgmmaA};

use super::report::origin;
use super::{Checker, Stream};
use crate::FaultKind;
use crate::warp::{Misstep, Step, Stop, fault};

/// What each instruction of a kernel does with those registers, which are numbered from 0.
#[derive(Default)]
pub(crate) struct Fragments {
    count: usize,
    /// Empty if the kernel has no `wgmma`.
    usages: Vec<Option<Usage>>,
}

pub(super) enum Usage {
    Touch(Vec<usize>),
    Fence,
    Wgmma { n: u32, acc: Vec<usize>, a: Vec<usize> },
}

impl Fragments {
    pub fn new(body: &[Statement]) -> Fragments {
        fn a_registers(wgmma: &Wgmma) -> &[Reg] {
            if let WgmmaA::Registers(regs) = &wgmma.a { regs } else { &[] }
        }
        let instrs =
            || body.iter().filter_map(|s| if let Statement::Instr { instr, .. } = s { Some(instr) } else { None });
        let mut numbers = FxHashMap::<Reg, usize>::default();
        for instr in instrs() {
            let Instr::Matrix(Matrix::Wgmma(wgmma)) = instr else { continue };
            for &reg in wgmma.acc.iter().chain(a_registers(wgmma)) {
                let next = numbers.len();
                numbers.entry(reg).or_insert(next);
            }
        }
        if numbers.is_empty() {
            return Fragments::default();
        }
        let number = |regs: &[Reg]| regs.iter().map(|reg| numbers[reg]).collect();
        let usage = |instr: &Instr| match instr {
            Instr::Matrix(Matrix::WgmmaFence) => Some(Usage::Fence),
            Instr::Matrix(Matrix::Wgmma(wgmma)) => {
                Some(Usage::Wgmma { n: wgmma.n, acc: number(&wgmma.acc), a: number(a_registers(wgmma)) })
            }
            _ => {
                let mut touched = Vec::new();
                instr.for_each_reg(|reg, _| touched.extend(numbers.get(&reg)));
                (!touched.is_empty()).then_some(Usage::Touch(touched))
            }
        };
        Fragments { count: numbers.len(), usages: instrs().map(usage).collect() }
    }

    #[inline]
    pub(super) fn used_by(&self, pc: u32) -> Option<&Usage> {
        self.usages.get(pc as usize)?.as_ref()
    }
}

#[derive(Default)]
pub(super) struct RegisterHistory {
    fences: u32,
    last_uses: Vec<LastUse>,
}

#[derive(Clone, Copy, Default)]
enum LastUse {
    #[default]
    None,
    /// By an ordinary instruction, after this many fences.
    Touched { pc: u32, fences: u32 },
    /// By a `wgmma` at this time: as an accumulator of `n` columns, or with `None` as A.
    Lent { pc: u32, time: u32, n: Option<u32> },
}

impl Checker<'_> {
    pub(super) fn use_registers(&mut self, usage: &Usage) -> Step {
        let (pc, count, queue) = (self.pc, self.fragments.count, self.queue(Stream::Wgmma));
        let (time, finished) = (queue.time, queue.finished);
        let RegisterHistory { fences, last_uses } = &mut self.warp().registers;
        last_uses.resize(count, LastUse::None);
        let (fences_so_far, mut conflict) = (*fences, None);
        let mut claim = |register: usize, new: LastUse| {
            conflict =
                conflict.or(hazard(std::mem::replace(&mut last_uses[register], new), new, finished, fences_so_far));
        };
        match usage {
            Usage::Fence => *fences += 1,
            Usage::Touch(touched) => touched.iter().for_each(|&r| claim(r, LastUse::Touched { pc, fences: *fences })),
            Usage::Wgmma { n, acc, a } => {
                acc.iter().for_each(|&register| claim(register, LastUse::Lent { pc, time, n: Some(*n) }));
                a.iter().for_each(|&register| claim(register, LastUse::Lent { pc, time, n: None }));
                if *fences == 0 && conflict.is_none() {
                    return fault(FaultKind::Race, "a warp's first wgmma has no wgmma.fence before it");
                }
            }
        }
        let Some((message, earlier)) = conflict else { return Ok(()) };
        let earlier = Some((self.cluster.index, origin(self.agent(), 0, earlier)));
        Err(Stop::Fault(Box::new(Misstep { earlier, ..Misstep::new(FaultKind::Race, message) })))
    }
}

/// What is wrong with one use of a register after another, and where the earlier was.
fn hazard(old: LastUse, new: LastUse, finished: u32, fences_so_far: u32) -> Option<(&'static str, u32)> {
    match (old, new) {
        (LastUse::Lent { n: before, .. }, LastUse::Lent { n, .. }) if before == n => None,
        (LastUse::Lent { pc, time, n }, _) if time > finished => match n {
            Some(_) => Some(("an accumulator is used before the wait for the wgmma that writes it", pc)),
            None => Some(("a register of A is used before the wait for the wgmma that reads it", pc)),
        },
        (LastUse::Touched { pc, fences }, LastUse::Lent { .. }) if fences == fences_so_far => {
            Some(("a wgmma races with an earlier use of its registers: there is no wgmma.fence between them", pc))
        }
        _ => None,
    }
}
