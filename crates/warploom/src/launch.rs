//! What a launch does alike on every device: it checks the grid and the tensors, and packs the parameters.

use smallvec::SmallVec;
use warploom_compiler::KernelParam;
use warploom_cuda::{Stream, TensorMap};

use crate::call::Call;
use crate::{CompiledKernel, Device, Error, gpu, simulator, tensor_map};

const GRID_LIMITS: [u64; 3] = [(1 << 31) - 1, 65_535, 65_535];

/// Where to run a call, and over how many programs.
pub struct Launch<'a> {
    pub device: Device,
    pub grid: [u64; 3],
    pub stream: Stream,
    /// The simulator asks this every few milliseconds, and stops when it is true.
    pub interrupted: Option<&'a dyn Fn() -> bool>,
}

/// A device with the kernel loaded on it.
pub(crate) trait Runner {
    /// How many blocks it can hold at once, in whole clusters.
    fn resident_blocks(&self) -> u32;

    fn encode(&self, map: &TensorMap) -> Result<[u8; 128], Error>;

    /// # Safety
    ///
    /// As for [`launch`]; `params` are the entry point's.
    unsafe fn run(&self, job: &Job<'_, '_>, params: &[&[u8]]) -> Result<(), Error>;
}

pub(crate) struct Job<'a, 'b> {
    pub kernel: &'a CompiledKernel,
    pub call: &'a Call<'b>,
    pub launch: &'a Launch<'a>,
    /// The blocks to start, which are fewer than the programs if the kernel is persistent.
    pub blocks: [u32; 3],
    /// The shape of each, in threads.
    pub block: [u32; 3],
}

/// # Safety
///
/// `kernel` was compiled for this call's arguments, and the conditions of [`crate::Kernel::launch`] hold.
#[inline]
pub unsafe fn launch(kernel: &CompiledKernel, call: &Call<'_>, launch: &Launch<'_>) -> Result<(), Error> {
    if launch.grid.contains(&0) {
        return Ok(());
    }
    let kernel = kernel.overlapping.as_deref().filter(|_| may_overlap(kernel, call)).unwrap_or(kernel);
    check_grid(kernel, launch.grid)?;
    for passed in &call.tensors {
        if !passed.tensor.writable && kernel.writes_param(passed.param) {
            return Err(Error::argument(passed.name, format_args!("it is read-only, and `{}` writes it", kernel.name)));
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        match launch.device {
            Device::Gpu(ordinal) => run(gpu::load(kernel, ordinal)?, kernel, call, launch),
            Device::Simulator => run(&simulator::load(kernel)?, kernel, call, launch),
        }
    }
}

/// Whether two arguments that the kernel takes to be apart may not be. A tensor of unknown extent may be anywhere.
fn may_overlap(kernel: &CompiledKernel, call: &Call<'_>) -> bool {
    let span = |param: usize| {
        let tensor = call.tensors.iter().find(|passed| passed.param == param)?.tensor;
        (tensor.bytes > 0).then(|| tensor.start..tensor.start + tensor.bytes)
    };
    let apart =
        |&(a, b): &(usize, usize)| span(a).zip(span(b)).is_some_and(|(a, b)| a.end <= b.start || b.end <= a.start);
    !kernel.code.apart.iter().all(apart)
}

fn check_grid(kernel: &CompiledKernel, grid: [u64; 3]) -> Result<(), Error> {
    if let Some(axis) = (0..3).find(|&axis| grid[axis] > GRID_LIMITS[axis]) {
        let (programs, limit) = (grid[axis], GRID_LIMITS[axis]);
        return Err(Error::Invalid(format!(
            "the grid has {programs} programs on axis {axis}, and the limit is {limit}"
        )));
    }
    let cluster = kernel.code.cluster;
    if cluster > 1 && !grid[0].is_multiple_of(cluster.into()) {
        let programs = grid[0];
        return Err(Error::Invalid(format!(
            "the grid's {programs} programs on axis 0 do not fill clusters of {cluster}"
        )));
    }
    Ok(())
}

#[inline]
unsafe fn run(
    runner: &impl Runner,
    kernel: &CompiledKernel,
    call: &Call<'_>,
    launch: &Launch<'_>,
) -> Result<(), Error> {
    let mut blocks = launch.grid.map(|extent| extent as u32);
    let programs = blocks[0].to_le_bytes();
    if kernel.code.persistent {
        blocks[0] = blocks[0].min(runner.resident_blocks());
    }
    let mut maps = SmallVec::<[[u8; 128]; 8]>::new();
    for param in &kernel.code.params {
        if let KernelParam::TensorMap(plan) = param {
            maps.push(runner.encode(&tensor_map::describe(plan, call)?)?);
        }
    }
    const { assert!(cfg!(target_endian = "little"), "a parameter is the first bytes of its value") };
    // SAFETY: integers have no padding.
    let values = unsafe { std::slice::from_raw_parts(call.values.as_ptr().cast::<[u8; 8]>(), call.values.len()) };
    let mut maps = maps.iter();
    let mut params = SmallVec::<[&[u8]; 64]>::new();
    for param in &kernel.code.params {
        let bytes = match *param {
            KernelParam::Argument { index, bytes } => values.get(index).and_then(|value| value.get(..bytes)),
            KernelParam::TensorMap(_) => maps.next().map(|map| &map[..]),
            KernelParam::Programs => Some(&programs[..]),
        };
        params.push(bytes.ok_or_else(|| Error::Internal(format!("the launch has no value for {param:?}")))?);
    }
    // SAFETY: the caller's promise, and the parameters follow the compiler's list.
    unsafe { runner.run(&Job { kernel, call, launch, blocks, block: call.block_for(kernel)? }, &params) }
}
