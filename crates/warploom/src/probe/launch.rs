//! Launches a kernel on a GPU while a profile or a bound on waits is open.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use warploom_cuda::{Event, Gpu, Memory};

use super::gate::Gate;
use super::trace::Layout;
use super::{Legend, Probes, hang};
use crate::gpu::{self, Loaded};
use crate::launch::Job;
use crate::profile::{self, Measured};
use crate::{CompiledKernel, Error};

/// The probed copies of a kernel on one GPU: traced, bounded, and both.
#[derive(Default)]
pub(crate) struct Copies([OnceLock<Result<Box<Copy>, Error>>; 3]);

struct Copy {
    loaded: Loaded,
    legend: Arc<Legend>,
    number: u64,
}

/// Memory that traces have been read from. Freeing it would wait for the whole GPU.
static SPARE: Mutex<Vec<Memory>> = Mutex::new(Vec::new());

#[inline]
pub(crate) fn is_wanted() -> bool {
    profile::is_profiling() || hang::is_bounding()
}

/// # Safety
///
/// As for [`crate::launch::Runner::run`].
#[cold]
pub(crate) unsafe fn run(plain: &Loaded, job: &Job<'_, '_>, params: &[&[u8]]) -> Result<(), Error> {
    let (gpu, stream, threads) = (plain.gpu, job.launch.stream, job.block.iter().product());
    // A launch that a graph captures does not run now, and its replays are out of sight.
    let timed = profile::is_profiling() && !stream.is_capturing(gpu)?;
    let mut probes = Probes { trace: timed && profile::wants_probes(), bound: hang::is_bounding() };
    let (copy, unprobed) = match copy(plain, job.kernel, probes) {
        Err(error) if !probes.bound => (None, Some(error.to_string())),
        outcome => (outcome?, None),
    };
    probes.trace &= copy.is_some();

    let (mut extra, mut trace) = (Vec::new(), None);
    if let Some(copy) = copy.filter(|_| probes.trace) {
        let layout = Layout::new(&copy.legend, job.blocks, threads);
        let memory = take_memory(gpu, layout.bytes)?;
        extra.extend(layout.params(memory.address()));
        trace = Some((copy.legend.clone(), layout, memory));
    }
    if let Some(copy) = copy.filter(|_| probes.bound) {
        extra.extend(hang::prepare(gpu, copy.number)?);
    }
    let extra: Vec<[u8; 8]> = extra.into_iter().map(u64::to_le_bytes).collect();
    let params: Vec<&[u8]> = params.iter().copied().chain(extra.iter().map(|bytes| &bytes[..])).collect();
    trace.iter().try_for_each(|(_, layout, memory)| memory.clear(layout.events, stream))?;
    let gate = timed.then(|| Gate::close(gpu, stream)).transpose()?;
    let start = timed.then(|| Event::record(gpu, stream)).transpose()?;
    // SAFETY: the caller's promise, and the probes stay within the memory that they have been given.
    unsafe { copy.map_or(plain, |copy| &copy.loaded).start(job, &params)? };
    let Some(start) = start else { return Ok(()) };

    let end = Event::record(gpu, stream)?;
    drop(gate);
    profile::record_on_gpu(job, plain, move || {
        let time = end.since(&start)?;
        let Some((legend, layout, memory)) = trace else { return Ok(Measured { time, probed: None, unprobed }) };
        let reading = layout.decode(&legend, memory.address(), |offset, bytes| Ok(memory.read_part(offset, bytes)?))?;
        spare().push(memory);
        Ok(Measured { time, probed: Some((reading.timeline, reading.flops, reading.bytes)), unprobed })
    })
}

fn copy<'a>(plain: &'a Loaded, kernel: &CompiledKernel, probes: Probes) -> Result<Option<&'a Copy>, Error> {
    let Some(index) = (usize::from(probes.trace) + 2 * usize::from(probes.bound)).checked_sub(1) else {
        return Ok(None);
    };
    let load = |registers| {
        let (ptx, legend) = super::insert(kernel, probes, registers)?;
        Ok::<_, Error>((gpu::assemble(kernel, &ptx, plain.gpu)?, legend))
    };
    let make = || {
        // Blocks that wait for each other count on being resident, so probes must not take the room of any.
        let (loaded, legend) = match load(None) {
            Ok(free) if free.0.fits_wherever(plain) => free,
            _ => load(Some(plain.usage.registers.next_multiple_of(8).clamp(24, 255)))?,
        };
        let legend = Arc::new(legend);
        let number = if probes.bound { hang::register(legend.clone()) } else { 0 };
        Ok(Box::new(Copy { loaded, legend, number }))
    };
    plain.probed.0[index].get_or_init(make).as_deref().map(Some).map_err(Clone::clone)
}

fn take_memory(gpu: &'static Gpu, bytes: usize) -> Result<Memory, Error> {
    let (mut spare, bytes) = (spare(), bytes.next_power_of_two());
    match spare.iter().position(|memory| memory.is_on(gpu) && memory.bytes() == bytes) {
        Some(index) => Ok(spare.swap_remove(index)),
        None => Ok(Memory::new(gpu, bytes)?),
    }
}

fn spare() -> MutexGuard<'static, Vec<Memory>> {
    SPARE.lock().unwrap_or_else(PoisonError::into_inner)
}
