//! Runs a grid whose clusters cannot communicate on all the host's cores.
//!
//! Each thread takes the next cluster and runs it alone. A fault stops only the clusters after it, so the one that is
//! reported is the first in the grid, however the threads were timed.

use std::num::NonZero;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use warploom_ptx::{Control, Instr, Memory, Sem, Space, Statement, Tma};

use crate::Fault;
use crate::check::{Footprint, LaunchHistory};
use crate::count::Meter;
use crate::machine::{Machine, TICK};

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));

/// Whether nothing in a kernel can wait for another cluster or depend on their order, short of a race.
pub(crate) fn are_blocks_independent(body: &[Statement]) -> bool {
    let may_be_global = |space| matches!(space, Space::Global | Space::Generic);
    body.iter().all(|statement| match statement {
        Statement::Instr { instr: Instr::Memory(Memory::Atomic { access, .. }), .. } => !may_be_global(access.space),
        Statement::Instr {
            instr: Instr::Memory(Memory::Load { access, .. } | Memory::Store { access, .. }), ..
        } => matches!(access.sem, None | Some(Sem::Weak)) || !may_be_global(access.space),
        Statement::Instr { instr: Instr::Tma(Tma::Store { reduce, .. }), .. } => reduce.is_none(),
        Statement::Instr { instr: Instr::LaunchControl(_), .. } => false,
        // What blocks print would come out in another order on each run.
        Statement::Instr { instr: Instr::Control(Control::Vprintf { .. }), .. } => false,
        _ => true,
    })
}

/// The clusters that are left.
struct Queue {
    next: AtomicU64,
    /// Clusters from here on need not run.
    end: AtomicU64,
}

/// A thread's meters, or its fault and the cluster that it was in.
type Outcome = Result<Vec<Meter>, (u64, Fault)>;

impl Queue {
    fn work(&self, mut machine: Machine<'_>, tick: impl FnMut()) -> (Outcome, Footprint) {
        let outcome = self.drain(&mut machine, tick);
        (outcome, machine.history.as_ref().map(LaunchHistory::footprint).unwrap_or_default())
    }

    fn drain(&self, machine: &mut Machine<'_>, mut tick: impl FnMut()) -> Outcome {
        loop {
            let index = self.next.fetch_add(1, Relaxed);
            let is_moot = || index >= self.end.load(Relaxed);
            if is_moot() {
                return Ok(std::mem::take(&mut machine.meters));
            }
            let outcome = machine.run(index..index + 1, || {
                tick();
                is_moot()
            });
            if let Err(fault) = outcome {
                self.end.fetch_min(index, Relaxed);
                return Err((index, fault));
            }
        }
    }

    fn len(&self) -> u64 {
        self.end.load(Relaxed).saturating_sub(self.next.load(Relaxed))
    }
}

/// Starts on the calling thread, which alone asks `is_cancelled`, and adds others at the first tick. Also returns what
/// each thread touched, if its machine is checked.
pub(crate) fn run<'a>(
    new_machine: &(dyn Fn() -> Machine<'a> + Sync),
    is_cancelled: &dyn Fn() -> bool,
) -> (Result<Vec<Meter>, Fault>, Vec<Footprint>) {
    let machine = new_machine();
    let queue = &Queue { next: 0.into(), end: machine.geometry.cluster_count().into() };
    let (mut outcomes, mut was_cancelled) = (Vec::new(), false);
    let mut poll = || {
        if !was_cancelled && is_cancelled() {
            was_cancelled = true;
            queue.end.store(0, Relaxed);
        }
    };
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        let mut sender = Some(sender);
        outcomes.push(queue.work(machine, || {
            poll();
            let Some(sender) = sender.take() else { return };
            for sender in std::iter::repeat_n(sender, queue.len().min(*CORES as u64 - 1) as usize) {
                let help = move || sender.send(queue.work(new_machine(), || ()));
                // If the system has no thread to spare, the others do its share.
                let _ = thread::Builder::new().name("warploom-sim".into()).spawn_scoped(scope, move || drop(help()));
            }
        }));
        drop(sender);
        loop {
            match receiver.recv_timeout(TICK) {
                Ok(outcome) => outcomes.push(outcome),
                Err(RecvTimeoutError::Timeout) => poll(),
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
    });
    let (outcomes, footprints) = outcomes.into_iter().unzip();
    (if was_cancelled { Err(Fault::cancelled()) } else { total(outcomes) }, footprints)
}

fn total(mut outcomes: Vec<Outcome>) -> Result<Vec<Meter>, Fault> {
    outcomes.sort_by_key(|outcome| outcome.as_ref().map_or_else(|(index, _)| *index, |_| u64::MAX));
    let mut totals = Vec::<Meter>::new();
    for outcome in outcomes {
        let mut meters = outcome.map_err(|(_, fault)| fault)?;
        meters.iter_mut().zip(&totals).for_each(|(meter, total)| meter.counters += &total.counters);
        totals = meters;
    }
    Ok(totals)
}
