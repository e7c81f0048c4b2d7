//! A decoded kernel.

use warploom_ptx::{Entry, Loc, Module, SourceFile, Statement};

use crate::check::Fragments;
use crate::count::Meter;
use crate::decode::{Decoder, Frame};
use crate::lanes::{Mask, Registers, Slot};
use crate::warp::{Context, Step};
use crate::{Counters, Fault, Launch, LoadError, Location, SourceLocation, machine, ops, workers};

/// A kernel that is ready to run, any number of times and from any number of threads.
pub struct Program {
    /// The declaration alone: the body has become `ops`.
    pub(crate) entry: Entry,
    /// Ends with an unconditional exit, so that control cannot run off the end.
    pub(crate) ops: Vec<Op>,
    pub(crate) frame: Frame,
    pub(crate) fragments: Fragments,
    /// One at zero for each instruction of the PTX.
    pub(crate) meters: Vec<Meter>,
    pub(crate) has_independent_blocks: bool,
    /// For each op, its line in the PTX and the `.loc` that covers it.
    origins: Vec<(u32, Option<Loc>)>,
    files: Vec<SourceFile>,
}

pub(crate) struct Op {
    pub guard: Guard,
    pub action: Action,
}

/// A predicate operand that may be negated.
#[derive(Clone, Copy)]
pub(crate) struct Guard {
    pub pred: Slot,
    pub invert: Mask,
}

impl Guard {
    pub const ALWAYS: Guard = Guard { pred: Slot::TRUE, invert: 0 };

    #[inline(always)]
    pub fn lanes(self, regs: &Registers) -> Mask {
        regs.pred(self.pred) ^ self.invert
    }
}

type Compute = dyn Fn(&mut Registers, Mask) + Send + Sync;
type Effect = dyn Fn(&mut Context<'_>, Mask) -> Step + Send + Sync;

/// What an instruction does for its active lanes, of which there is at least one.
pub(crate) enum Action {
    /// Touches only the warp's registers, and cannot fail.
    Compute(Box<Compute>),
    /// If it has to wait, it is called again on the warp's next turn.
    Effect(Box<Effect>),
    Branch(u32),
    Exit,
}

impl Action {
    pub fn compute(f: impl Fn(&mut Registers, Mask) + Send + Sync + 'static) -> Action {
        Action::Compute(Box::new(f))
    }

    pub fn effect(f: impl Fn(&mut Context<'_>, Mask) -> Step + Send + Sync + 'static) -> Action {
        Action::Effect(Box::new(f))
    }
}

impl Program {
    /// Decodes a module that holds exactly one kernel.
    pub fn load(ptx: &str) -> Result<Program, LoadError> {
        Program::load_selected(ptx, None, |entries| match entries.len() {
            1 => Ok(0),
            count => Err(format!("expected one kernel, found {count}")),
        })
    }

    /// Decodes the kernel of this name.
    pub fn load_entry(ptx: &str, name: &str) -> Result<Program, LoadError> {
        Program::load_selected(ptx, Some(name), |entries| {
            entries.iter().position(|entry| entry.name == name).ok_or_else(|| format!("no kernel is named `{name}`"))
        })
    }

    pub fn name(&self) -> &str {
        &self.entry.name
    }

    /// Runs the whole grid, on all cores if its blocks are independent. After a fault, memory holds
    /// whatever was written up to then.
    ///
    /// # Safety
    ///
    /// Every region of the launch must stay valid for reads, and for writes if it is writable, until this returns, and
    /// no Rust reference to a writable one may be in use meanwhile.
    pub unsafe fn run(&self, launch: &Launch<'_>) -> Result<(), Fault> {
        machine::run(self, launch, false).map(drop)
    }

    /// Runs the whole grid, and returns what each instruction that was reached cost, in the order of the PTX.
    ///
    /// # Safety
    ///
    /// As for [`Program::run`].
    pub unsafe fn profile(&self, launch: &Launch<'_>) -> Result<Vec<(Location, Counters)>, Fault> {
        let counted =
            (0..).zip(machine::run(self, launch, true)?).filter(|(_, meter)| meter.counters.instructions() > 0);
        Ok(counted.map(|(pc, meter)| (self.location(pc), meter.counters)).collect())
    }

    pub(crate) fn location(&self, pc: u32) -> Location {
        let (ptx_line, loc) = self.origins[pc as usize];
        let source = loc.and_then(|Loc { file, line, column }| {
            let file = self.files.iter().find(|candidate| candidate.number == file)?;
            Some(SourceLocation { file: file.path.clone(), line, column })
        });
        Location { ptx_line, source }
    }

    fn load_selected(
        ptx: &str,
        only: Option<&str>,
        select: impl Fn(&[Entry]) -> Result<usize, String>,
    ) -> Result<Program, LoadError> {
        let (mut module, lines) = warploom_ptx::parse_entry(ptx, only)?;
        let index = select(&module.entries).map_err(|message| LoadError { line: 1, message })?;
        let entry = module.entries.swap_remove(index);
        Program::decode(module, entry, &lines[index], ptx)
    }

    fn decode(module: Module, mut entry: Entry, lines: &[u32], ptx: &str) -> Result<Program, LoadError> {
        let mut decoder = Decoder::new(&module, &entry).map_err(|message| LoadError { line: 1, message })?;
        let (mut ops, mut origins, mut meters, mut loc) = (Vec::new(), Vec::new(), Vec::new(), None);
        for (statement, &line) in entry.body.iter().zip(lines) {
            match statement {
                // Line 0 marks code that belongs to no line; the last real one is the best guess.
                Statement::Loc(next) if next.line != 0 => loc = Some(*next),
                Statement::Instr { guard, instr } => {
                    let guard = guard.map_or(Ok(Guard::ALWAYS), |guard| decoder.guard(guard));
                    let op = guard.and_then(|guard| Ok(Op { guard, action: ops::decode(&mut decoder, instr)? }));
                    let op = op.and_then(|op| ops::watch_multicast(&mut decoder, instr, op));
                    ops.push(op.map_err(|why| {
                        let text = ptx.lines().nth(line as usize - 1).unwrap_or_default().trim();
                        LoadError { line, message: format!("cannot simulate `{text}`: {why}") }
                    })?);
                    origins.push((line, loc));
                    meters.push(Meter::new(instr));
                }
                _ => {}
            }
        }
        ops.push(Op { guard: Guard::ALWAYS, action: Action::Exit });
        origins.push((lines.last().copied().unwrap_or(1), loc));
        let (frame, fragments) = (decoder.finish(), Fragments::new(&entry.body));
        let has_independent_blocks = workers::are_blocks_independent(&std::mem::take(&mut entry.body));
        Ok(Program { entry, ops, frame, fragments, meters, has_independent_blocks, origins, files: module.files })
    }
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Program").field("name", &self.name()).field("instructions", &self.ops.len()).finish()
    }
}
