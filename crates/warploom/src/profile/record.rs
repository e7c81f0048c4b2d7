//! Notes each launch for the profiles that are open on its thread.
//!
//! What is slow is left until a profile is read: asking ptxas, and waiting for a GPU.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::Duration;

use warploom_sim::{Counters, Location};

use super::card::Card;
use super::data::{Details, Program, Remark, Roofline, SharedBuffer, Source, Timeline};
use super::resources::{self, Demand, Driver};
use super::{KernelProfile, LineProfile, Profile};
use crate::call::Passed;
use crate::gpu::Loaded;
use crate::launch::Job;
use crate::{CompiledKernel, Error, fault};

/// Each launch that has not been read back holds some megabytes of the GPU's memory.
const UNREAD_LAUNCHES: usize = 32;

type Later<T> = LazyLock<T, Box<dyn FnOnce() -> T + Send>>;
/// A launch that a GPU did not finish has no profile.
type Record = Arc<Later<Option<KernelProfile>>>;

thread_local! {
    /// With each, whether it wants probes.
    static RECORDERS: RefCell<Vec<(Recorder, bool)>> = const { RefCell::new(Vec::new()) };
    static UNREAD: RefCell<VecDeque<Weak<Later<Option<Measured>>>>> = const { RefCell::new(VecDeque::new()) };
    static PROGRAMS: RefCell<Vec<Weak<Program>>> = const { RefCell::new(Vec::new()) };
}

/// A profile that grows while it is open on some thread.
#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Vec<Record>>>);

/// What a GPU tells of a launch.
#[derive(Clone)]
pub(crate) struct Measured {
    pub time: Duration,
    /// With the operations and the bytes.
    pub probed: Option<(Timeline, f64, f64)>,
    pub unprobed: Option<String>,
}

impl Recorder {
    /// Without `probes`, a GPU runs kernels unchanged, and gives only their time.
    pub fn begin(&self, probes: bool) {
        self.end();
        RECORDERS.with_borrow_mut(|open| open.push((self.clone(), probes)));
    }

    pub fn end(&self) {
        RECORDERS.with_borrow_mut(|open| open.retain(|(other, _)| !Arc::ptr_eq(&self.0, &other.0)));
    }

    pub fn profile(&self) -> Profile {
        let records = self.lock().clone();
        Profile { kernels: records.iter().filter_map(|record| LazyLock::force(record).clone()).collect() }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Record>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl From<Profile> for Recorder {
    fn from(profile: Profile) -> Self {
        Self(Arc::new(Mutex::new(profile.kernels.into_iter().map(|kernel| later(|| Some(kernel))).collect())))
    }
}

/// Runs launches that no open profile sees, or changes by its probes.
pub fn unprofiled<T>(launches: impl FnOnce() -> T) -> T {
    struct Suspended(Vec<(Recorder, bool)>);
    impl Drop for Suspended {
        fn drop(&mut self) {
            RECORDERS.with_borrow_mut(|open| open.append(&mut self.0));
        }
    }
    let _suspended = Suspended(RECORDERS.take());
    launches()
}

#[inline]
pub(crate) fn is_profiling() -> bool {
    RECORDERS.with_borrow(|open| !open.is_empty())
}

pub(crate) fn wants_probes() -> bool {
    RECORDERS.with_borrow(|open| open.iter().any(|&(_, probes)| probes))
}

pub(crate) fn record_simulated(job: &Job<'_, '_>, instructions: &[(Location, Counters)]) {
    let mut launch = Launch::new(job, Card::typical(job.kernel.target), None);
    let (profile, mut by_line) = (&mut launch.profile, BTreeMap::<(&str, u32), Counters>::new());
    for (location, cost) in instructions {
        *by_line.entry(location.source.as_ref().map_or(("", 0), |at| (&at.file, at.line))).or_default() += cost;
        profile.counters += cost;
        profile.details.executed.push((location.ptx_line, cost.instructions()));
    }
    profile.lines.extend(by_line.into_iter().map(|((path, line), counters)| {
        let text = fault::text_of(job.kernel, path, line).unwrap_or_default().into();
        LineProfile { path: path.into(), line, text, counters }
    }));
    let Counters { flops, bytes_read, bytes_written, .. } = profile.counters;
    publish(move || Some(launch.finish(Some((flops as f64, (bytes_read + bytes_written) as f64)))));
}

/// `measure` waits for the launch.
pub(crate) fn record_on_gpu(
    job: &Job<'_, '_>,
    loaded: &Loaded,
    measure: impl FnOnce() -> Result<Measured, Error> + Send + 'static,
) -> Result<(), Error> {
    let driver = Driver {
        registers: loaded.usage.registers,
        local_bytes: loaded.usage.local_bytes,
        blocks_per_multiprocessor: loaded.function.blocks_per_multiprocessor(job.block.iter().product())?,
        blocks_in_clusters: (job.kernel.code.cluster > 1 && !job.kernel.code.thread_code.open)
            .then_some(loaded.usage.resident_blocks),
    };
    let (mut launch, measured) =
        (Launch::new(job, Card::real(loaded.gpu.properties()), Some(driver)), later(|| measure().ok()));
    let overdue = UNREAD.with_borrow_mut(|unread| {
        unread.push_back(Arc::downgrade(&measured));
        (unread.len() > UNREAD_LAUNCHES).then(|| unread.pop_front()?.upgrade())?
    });
    overdue.inspect(|measured| _ = LazyLock::force(measured));
    publish(move || {
        let Measured { time, probed, unprobed } = LazyLock::force(&measured).clone()?;
        let (timeline, work) = probed.map(|(timeline, flops, bytes)| (timeline, (flops, bytes))).unzip();
        let details = &mut launch.profile.details;
        (launch.profile.time, details.timeline, details.unprobed) = (Some(time), timeline, unprobed);
        Some(launch.finish(work))
    });
    Ok(())
}

fn later<T>(make: impl FnOnce() -> T + Send + 'static) -> Arc<Later<T>> {
    Arc::new(LazyLock::new(Box::new(make)))
}

fn publish(make: impl FnOnce() -> Option<KernelProfile> + Send + 'static) {
    let record = later(make);
    RECORDERS.with_borrow(|open| open.iter().for_each(|(recorder, _)| recorder.lock().push(record.clone())));
}

/// All that must be noted while the kernel and its arguments are at hand.
struct Launch {
    profile: KernelProfile,
    program: Arc<Program>,
    card: Card,
    demand: Demand,
    /// The bytes that it takes to read once each tensor that the kernel may read, and likewise to write.
    footprint: f64,
}

impl Launch {
    fn new(job: &Job<'_, '_>, card: Card, driver: Option<Driver>) -> Self {
        let (kernel, code, grid) = (job.kernel, &job.kernel.code, job.launch.grid);
        let buffers = code.buffers.iter().cloned().map(|(at, bytes)| SharedBuffer {
            name: at.text,
            bytes,
            path: at.path,
            line: at.line,
        });
        let demand = Demand {
            target: kernel.target(),
            programs: grid.iter().map(|&extent| extent as f64).product(),
            threads: job.block.iter().product(),
            shared_bytes: code.shared_bytes,
            buffers: buffers.collect(),
            driver,
        };
        let tensors = || job.call.tensors.iter();
        let read = tensors().filter(|passed| code.reads.get(passed.param) != Some(&false));
        let footprint = covered(read) + covered(tensors().filter(|passed| kernel.writes_param(passed.param)));
        let remarks = code.remarks.iter().cloned().map(|at| Remark { path: at.path, line: at.line, text: at.text });
        let details = Details { remarks: remarks.collect(), ..Details::default() };
        let (counters, lines, time, program) = Default::default();
        let profile = KernelProfile { name: kernel.name.clone(), grid, counters, lines, time, details, program };
        Self { profile, program: program_of(kernel), card, demand, footprint }
    }

    /// `work` is the operations and the bytes that the kernel asked for.
    fn finish(self, work: Option<(f64, f64)>) -> KernelProfile {
        let Self { mut profile, program, card, demand, footprint } = self;
        let (inspection, details) = (program.inspect(demand.target), &mut profile.details);
        let (unit, peak_flops, peak_bytes) = (inspection.unit, card.peak(inspection.unit), card.bandwidth);
        let roofline =
            |(flops, bytes): (f64, f64)| Roofline { flops, bytes: bytes.min(footprint), unit, peak_flops, peak_bytes };
        // A driver need not tell its card's clocks.
        details.roofline = work.filter(|_| peak_flops > 0.0 && peak_bytes > 0.0).map(roofline);
        details.resources = Some(resources::assess(demand, inspection, &card));
        (details.card, profile.program) = (Some(card), Some(program));
        profile
    }
}

/// The bytes that lie in any of the tensors. One of unknown extent may be of any size.
fn covered<'a>(tensors: impl Iterator<Item = &'a Passed<'a>>) -> f64 {
    let mut tensors: Vec<_> = tensors.map(|passed| &passed.tensor).filter(|tensor| tensor.address != 0).collect();
    tensors.sort_by_key(|tensor| tensor.start);
    let (mut total, mut reached) = (0.0, 0);
    for tensor in tensors {
        let (from, end) = (tensor.start.max(reached), tensor.start.saturating_add(tensor.bytes));
        total += if tensor.bytes == 0 { f64::INFINITY } else { end.saturating_sub(from) as f64 };
        reached = reached.max(end);
    }
    total
}

fn program_of(kernel: &CompiledKernel) -> Arc<Program> {
    let copy = |file: &warploom_ir::SourceFile| Source {
        path: file.path.clone(),
        first_line: file.first_line,
        text: file.text.clone(),
    };
    let (code, sources) = (&kernel.code, kernel.sources.files().map(copy).collect::<Vec<_>>());
    PROGRAMS.with_borrow_mut(|programs| {
        programs.retain(|program| program.strong_count() > 0);
        let is_same =
            |known: &Arc<Program>| known.entry == code.entry && known.ptx == code.ptx && known.sources == sources;
        if let Some(known) = programs.iter().filter_map(Weak::upgrade).find(is_same) {
            return known;
        }
        // Only a kernel from elsewhere has an entry with its own name.
        let thread_level = code.thread_code.present || code.entry == kernel.name;
        let (entry, ptx, inspection) = (code.entry.clone(), code.ptx.clone(), OnceLock::new());
        let program = Arc::new(Program { entry, ptx, sources, thread_level, inspection });
        programs.push(Arc::downgrade(&program));
        program
    })
}
