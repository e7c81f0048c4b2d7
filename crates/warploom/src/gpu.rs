//! Runs a kernel on a real GPU.

use std::ffi::c_void;
use std::sync::OnceLock;

use smallvec::SmallVec;
use warploom_cuda::{Function, Gpu, TensorMap};

use crate::launch::{Job, Runner};
use crate::{CompiledKernel, Error, probe};

/// What the driver's assembler made of a kernel.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Usage {
    /// The registers that each thread starts with.
    pub registers: u32,
    /// Each thread's local memory: more than zero if registers were spilled.
    pub local_bytes: u32,
    /// How many blocks the card can hold at once.
    pub resident_blocks: u32,
}

pub(crate) struct Loaded {
    pub gpu: &'static Gpu,
    pub function: Function,
    /// The largest block that its registers allow.
    max_threads: u32,
    pub usage: Usage,
    pub probed: probe::Copies,
}

#[inline]
pub(crate) fn load(kernel: &CompiledKernel, ordinal: usize) -> Result<&Loaded, Error> {
    if let Some(loaded) = kernel.loaded.get().and_then(|slots| slots.get(ordinal)?.get()) {
        return Ok(loaded);
    }
    let (gpu, gpus) = (Gpu::get(ordinal)?, Gpu::all()?);
    let loaded = assemble(kernel, &kernel.code.ptx, gpu)?;
    let slots = kernel.loaded.get_or_init(|| gpus.iter().map(|_| OnceLock::new()).collect());
    Ok(slots[ordinal].get_or_init(|| loaded))
}

/// `ptx` is the kernel's, perhaps with probes.
#[cold]
pub(crate) fn assemble(kernel: &CompiledKernel, ptx: &str, gpu: &'static Gpu) -> Result<Loaded, Error> {
    let CompiledKernel { name, code, .. } = kernel;
    if code.shared_bytes > gpu.properties().shared_bytes {
        return Err(Error::exhausted(name, "shared memory", code.shared_bytes, gpu.properties().shared_bytes));
    }
    let function = Function::load(gpu, ptx, &code.entry, code.threads, code.shared_bytes, code.cluster)?;
    let (registers, max_threads) = (function.registers()?, function.max_threads()?);
    if code.threads > max_threads {
        return Err(Error::exhausted(name, "threads", code.threads, max_threads));
    }
    // Roles take registers from the pool that the block starts with, and wait for ever for any that it lacks. The
    // hardware hands them out in eights.
    if let Some(needed) = code.registers.filter(|&needed| registers.next_multiple_of(8) < needed) {
        return Err(Error::Internal(format!(
            "the roles of `{name}` share {needed} registers a thread, but the driver gave it {registers}: it would hang"
        )));
    }
    let resident_blocks = function.resident_blocks()?;
    if resident_blocks == 0 {
        return Err(Error::exhausted(name, "resident blocks", code.cluster, 0));
    }
    let usage = Usage { registers, local_bytes: function.local_bytes()?, resident_blocks };
    Ok(Loaded { gpu, function, max_threads, usage, probed: probe::Copies::default() })
}

impl Runner for Loaded {
    fn resident_blocks(&self) -> u32 {
        self.usage.resident_blocks
    }

    fn encode(&self, map: &TensorMap) -> Result<[u8; 128], Error> {
        Ok(map.encode(self.gpu)?)
    }

    #[inline]
    unsafe fn run(&self, job: &Job<'_, '_>, params: &[&[u8]]) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { if probe::is_wanted() { probe::run(self, job, params) } else { self.start(job, params) } }
    }
}

impl Loaded {
    /// Whether any launch that the other function can hold on the card at once, this one can too.
    pub fn fits_wherever(&self, other: &Self) -> bool {
        self.max_threads >= other.max_threads && self.usage.resident_blocks >= other.usage.resident_blocks
    }

    /// # Safety
    ///
    /// As for [`Runner::run`].
    #[inline]
    pub unsafe fn start(&self, job: &Job<'_, '_>, params: &[&[u8]]) -> Result<(), Error> {
        let threads = job.block.iter().product();
        if threads > self.max_threads {
            return Err(Error::exhausted(&job.kernel.name, "threads", threads, self.max_threads));
        }
        let options = &job.kernel.options;
        let launch = warploom_cuda::Launch {
            grid: job.blocks,
            block: Some(job.block),
            stream: job.launch.stream,
            programmatic: options.programmatic,
            cooperative: options.cooperative,
        };
        let mut pointers = SmallVec::<[*const c_void; 64]>::new();
        pointers.extend(params.iter().map(|bytes| bytes.as_ptr().cast()));
        // SAFETY: the caller's promise.
        Ok(unsafe { self.function.launch(&launch, &pointers) }?)
    }
}
