//! Runs PTX that another compiler made, such as nvcc or Triton, as a launch description says.

mod contents;
mod description;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use warploom_compiler::{self as compiler, Target};
use warploom_cuda::TensorMap;
use warploom_ir::{SourceFile, Sources};
use warploom_ptx::{Entry, Module};
use warploom_sim::{LoadError, Program};

use self::description::{Description, Param};
use crate::call::{Call, Passed};
use crate::error::contain;
use crate::launch::{Job, Launch, Runner};
use crate::{Buffer, CompiledKernel, DType, Device, Error, Stream, Tensor, gpu, simulator};

/// One kernel of a PTX file, with the grid, the memory and the arguments to run it on. `docs/simulator.md` has the
/// format of the description.
///
/// [`check`](crate::check) and [`profile`](crate::profile) cover its runs like any other launch.
///
/// ```
/// let ptx = "
/// .version 8.0
/// .target sm_90
/// .address_size 64
/// .visible .entry add(.param .u64 x, .param .f32 amount) {
///     .reg .b64 %address;
///     .reg .f32 %amount;
///     ld.param.u64 %address, [x];
///     ld.param.f32 %amount, [amount];
///     red.global.add.f32 [%address], %amount;
/// }";
/// let description = r#"{
///     "version": 1, "grid": [2], "block": [32],
///     "buffers": {"total": {"dtype": "float32", "shape": [1], "data": 100}},
///     "args": ["total", 0.5]
/// }"#;
/// let buffers = warploom::PtxLaunch::from_source(ptx, description, ".")?.run()?;
/// assert_eq!(buffers[0].buffer.read::<f32>()?, [132.0]);
/// # Ok::<(), warploom::Error>(())
/// ```
#[derive(Debug)]
pub struct PtxLaunch {
    kernel: CompiledKernel,
    grid: [u32; 3],
    block: [u32; 3],
    buffers: Vec<Initial>,
    params: Vec<Param>,
}

/// One of a description's buffers, after the run.
#[derive(Debug)]
#[non_exhaustive]
pub struct NamedBuffer {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<u32>,
    /// Read it as numbers of the dtype's size.
    pub buffer: Buffer,
}

#[derive(Debug)]
struct Initial {
    name: String,
    dtype: DType,
    shape: Vec<u32>,
    bytes: Vec<u8>,
}

impl PtxLaunch {
    /// Files that the description names are found from its own folder.
    pub fn from_files(ptx: impl AsRef<Path>, description: impl AsRef<Path>) -> Result<Self, Error> {
        let read = |path: &Path| {
            fs::read_to_string(path).map_err(|error| Error::Invalid(format!("cannot read {}: {error}", path.display())))
        };
        let folder = description.as_ref().parent().unwrap_or(Path::new("."));
        Self::from_source(&read(ptx.as_ref())?, &read(description.as_ref())?, folder)
    }

    /// As [`PtxLaunch::from_files`], with the texts of both. Files that the description names are found from `folder`.
    pub fn from_source(ptx: &str, description: &str, folder: impl AsRef<Path>) -> Result<Self, Error> {
        let invalid = |problem| Error::Invalid(format!("the launch description {problem}"));
        let unreadable = |error: LoadError| Error::Invalid(error.to_string());
        let description = Description::parse(description).map_err(invalid)?;
        let parse = || warploom_ptx::parse_entry(ptx, description.kernel.as_deref());
        let (module, _) = contain("the PTX parser", || parse().map_err(|error| unreadable(error.into())))?;
        let entry = description.entry(&module).map_err(invalid)?;
        let program = contain("the simulator", || Program::load_entry(ptx, &entry.name).map_err(unreadable))?;
        let (grid, block) = description.geometry(entry).map_err(invalid)?;
        let buffers = description.buffers(folder.as_ref()).map_err(invalid)?;
        let params = description.params(entry, &buffers).map_err(invalid)?;
        let kernel = wrap(ptx, &module, entry, &description, block);
        kernel.simulated.get_or_init(|| program);
        Ok(Self { kernel, grid, block, buffers, params })
    }

    /// Runs it on the simulator, on fresh buffers, and returns those in the order of their names.
    pub fn run(&self) -> Result<Vec<NamedBuffer>, Error> {
        // SAFETY: the simulator keeps the kernel within the buffers, which nothing else can reach yet.
        unsafe { self.run_on(Device::Simulator, None) }
    }

    /// Comparisons with hardware run the same launch on a GPU, and a binding can interrupt the simulator.
    ///
    /// # Safety
    ///
    /// On a GPU, the kernel stays within its buffers.
    #[doc(hidden)]
    pub unsafe fn run_on(
        &self,
        device: Device,
        interrupted: Option<&dyn Fn() -> bool>,
    ) -> Result<Vec<NamedBuffer>, Error> {
        let allocate = |Initial { name, dtype, shape, bytes }: &Initial| {
            let buffer = Buffer::from_bytes(device, *dtype, bytes)?;
            Ok(NamedBuffer { name: name.clone(), dtype: *dtype, shape: shape.clone(), buffer })
        };
        let buffers = self.buffers.iter().map(allocate).collect::<Result<Vec<_>, Error>>()?;
        let launch = Launch { device, grid: self.grid.map(u64::from), stream: Stream::default(), interrupted };
        // SAFETY: the caller's promise.
        unsafe {
            match device {
                Device::Gpu(ordinal) => self.start(gpu::load(&self.kernel, ordinal)?, &buffers, &launch)?,
                Device::Simulator => self.start(&simulator::load(&self.kernel)?, &buffers, &launch)?,
            }
        }
        device.synchronize()?;
        Ok(buffers)
    }

    unsafe fn start(&self, runner: &impl Runner, buffers: &[NamedBuffer], launch: &Launch<'_>) -> Result<(), Error> {
        let mut call = Call::default();
        for (param, NamedBuffer { name, buffer, .. }) in buffers.iter().enumerate() {
            call.tensors.push(Passed { name, param, tensor: Tensor::from(buffer) });
        }
        let address = |index: usize| buffers[index].buffer.address();
        let encode = |param: &Param| match *param {
            Param::Bytes(ref bytes) => Ok(bytes.clone()),
            Param::Address(index) => Ok(address(index).to_le_bytes().to_vec()),
            Param::Map(index, map) => match runner.encode(&TensorMap { address: address(index), ..map }) {
                Ok(bytes) => Ok(bytes.to_vec()),
                Err(Error::Internal(problem)) => Err(Error::Invalid(format!("`{}`: {problem}", buffers[index].name))),
                Err(error) => Err(error),
            },
        };
        let params = self.params.iter().map(encode).collect::<Result<Vec<_>, Error>>()?;
        let job = Job { kernel: &self.kernel, call: &call, launch, blocks: self.grid, block: self.block };
        // SAFETY: the caller's promise, and each parameter has the size that the PTX declares.
        unsafe { runner.run(&job, &params.iter().map(Vec::as_slice).collect::<Vec<_>>()) }
    }
}

/// Gives the PTX the form of our own kernels, so that faults and profiles quote its sources if they are still there.
fn wrap(ptx: &str, module: &Module, entry: &Entry, description: &Description, block: [u32; 3]) -> CompiledKernel {
    let mut sources = Sources::default();
    for file in module.files.iter().filter(|file| Path::new(&file.path).is_file()) {
        if let Ok(text) = fs::read_to_string(&file.path) {
            sources.add(&Arc::new(SourceFile::new(&file.path, text, 1)));
        }
    }
    let code = compiler::Kernel {
        entry: entry.name.clone(),
        ptx: ptx.into(),
        threads: block.into_iter().fold(1, u32::saturating_mul),
        shared_bytes: description.shared,
        cluster: description.cluster.map_or(1, u32::from),
        ..compiler::Kernel::default()
    };
    let capability = module.target.trim_matches(char::is_alphabetic).trim_start_matches('_').parse().unwrap_or(0);
    let target = Target::for_capability(capability / 10, capability % 10).unwrap_or_default();
    CompiledKernel::foreign(code, sources, target)
}
