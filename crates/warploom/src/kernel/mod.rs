//! A kernel as a Rust program sees it: one function of a source file, and its variants.

mod bind;
mod included;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs};

use warploom_front::{Constant, Declared, Definition, Module, SOURCE_BYTES};

pub use self::included::Included;
use crate::call::{Call, Rule};
use crate::compile::Draft;
use crate::error::contain;
use crate::launch::{Launch, launch};
use crate::variants::Variants;
use crate::{Arg, CompiledKernel, Device, Error, Options, device};

/// A `@jit` function or a `@wl.kernel`. Threads may share it.
pub struct Kernel {
    pub(crate) definition: Definition,
    rules: Vec<Rule>,
    /// For a `@wl.kernel`, what each parameter's annotation asks for.
    for_threads: Option<Vec<Option<Declared>>>,
    /// Whether its decorator asks for assertions.
    pub(crate) debug: bool,
    variants: Variants<Arc<CompiledKernel>>,
}

/// The threads that run a `@wl.kernel`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Threads<'a> {
    /// A grid of blocks of one shape, as in CUDA.
    Blocks { grid: [u32; 3], block: [u32; 3] },
    /// One thread for each index of one to four axes, which `wl.tid()` gives, in blocks of `block` threads.
    Each { dim: &'a [u32], block: u32 },
    /// A grid of blocks that the kernel sizes itself: it has roles, or is written in tiles.
    Programs([u32; 3]),
}

impl Kernel {
    /// The function called `name` in a file. The file is parsed, not run.
    pub fn from_file(path: impl AsRef<Path>, name: &str) -> Result<Self, Error> {
        open(path.as_ref(), Some(name))
    }

    /// As [`Kernel::from_file`], with the file's text. The path appears in errors.
    pub fn from_source(path: &str, source: &str, name: &str) -> Result<Self, Error> {
        Self::parse(path, source, Some(name))
    }

    fn parse(path: &str, source: &str, name: Option<&str>) -> Result<Self, Error> {
        contain("the parser", || {
            Ok(Self::new(Module::parse(path, source)?.choose(path, name).map_err(Error::Invalid)?))
        })
    }

    pub(crate) fn new(definition: Definition) -> Self {
        let annotations = || (0..definition.parameters().len()).map(|index| definition.annotated(index)).collect();
        Self {
            rules: bind::rules(&definition),
            for_threads: definition.is_thread_level().then(annotations),
            debug: matches!(definition.setting("debug"), Ok(Some(Constant::Bool(true)))),
            variants: Variants::default(),
            definition,
        }
    }

    #[doc(hidden)]
    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    /// The variant that a launch with these arguments would run.
    pub fn compile(&self, args: &[Arg<'_>], options: &Options) -> Result<Arc<CompiledKernel>, Error> {
        let mut call = Call::default();
        self.bind(&mut call, args)?;
        self.variant(&call, call.device().unwrap_or_else(Device::best), options)
    }

    /// Runs a grid of programs on the device that holds the tensors. There is one argument for each parameter,
    /// constexprs included; trailing ones with defaults may be left out.
    ///
    /// A GPU only queues the launch. The simulator has finished when this returns.
    ///
    /// # Safety
    ///
    /// A kernel is code that Rust cannot check, and on a GPU it runs after the borrows of its arguments have ended.
    /// So the caller promises four things.
    ///
    /// 1. **Bounds.** On a GPU, the kernel touches no memory outside its tensors, and writes to no read-only one
    ///    through an address that it has loaded or computed. The simulator checks both, and the hardware neither.
    /// 2. **Lifetime.** Each tensor's memory stays allocated until the kernel has ended. Dropping a
    ///    [`Buffer`](crate::Buffer) waits for that, and so does cudarc for what a [`Loan`](crate::Loan) has lent.
    /// 3. **Exclusion.** Until then nothing else, on the host or in another stream, writes memory that the kernel
    ///    touches or reads memory that it writes. Later work in the same stream is ordered after it.
    /// 4. **The stream** in `options` exists, and belongs to the GPU that holds the tensors.
    ///
    /// Nothing else is the caller's to promise. The number, types and alignment of the arguments, the grid, the
    /// options and the card's resources are checked, and give an [`Error`].
    pub unsafe fn launch(
        &self,
        grid: [u32; 3],
        args: &[Arg<'_>],
        options: &Options,
    ) -> Result<Arc<CompiledKernel>, Error> {
        // SAFETY: the caller's promise.
        unsafe { self.launch_threads(Threads::Programs(grid), args, options) }
    }

    /// Runs a `@wl.kernel`. An [`Array`](crate::Array) brings its shape, and a bare tensor has one axis.
    ///
    /// ```
    /// use warploom::{Buffer, DType, Device, Kernel, Options, Threads};
    ///
    /// let source = "
    /// import warploom as wl
    ///
    /// @wl.kernel
    /// def shift(points: wl.array(dtype=wl.vec2), by: wl.vec2):
    ///     points[wl.tid()] += by
    /// ";
    /// let shift = Kernel::from_source("shift.py", source, "shift")?;
    /// let points = Buffer::new(Device::best(), DType::F32, &[0f32, 1.0, 2.0, 3.0])?;
    /// let threads = Threads::Each { dim: &[2], block: 32 };
    /// // SAFETY: each of the two threads touches one of the two points.
    /// unsafe { shift.launch_threads(threads, &[(&points).into(), [10.0, 20.0].into()], &Options::default())? };
    /// assert_eq!(points.read::<f32>()?, [10.0, 21.0, 12.0, 23.0]);
    /// # Ok::<(), warploom::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// As for [`Kernel::launch`].
    pub unsafe fn launch_threads(
        &self,
        threads: Threads<'_>,
        args: &[Arg<'_>],
        options: &Options,
    ) -> Result<Arc<CompiledKernel>, Error> {
        let mut call = Call::default();
        self.bind(&mut call, args)?;
        // SAFETY: the caller's promise.
        unsafe { self.start(&mut call, None, threads, options) }
    }

    unsafe fn start(
        &self,
        call: &mut Call<'_>,
        device: Option<Device>,
        threads: Threads<'_>,
        options: &Options,
    ) -> Result<Arc<CompiledKernel>, Error> {
        let grid = match threads {
            Threads::Programs(grid) => grid.map(u64::from),
            _ if self.for_threads.is_none() => {
                let name = self.definition.name();
                return Err(Error::Invalid(format!("`{name}` is written in tiles, so its launch gives only a grid")));
            }
            Threads::Blocks { grid, block } => {
                call.block = Some(block.map(u64::from));
                grid.map(u64::from)
            }
            Threads::Each { dim, block } => {
                call.block = Some([block.into(), 1, 1]);
                let count = call.domain(&dim.iter().copied().map(u64::from).collect::<Vec<_>>())?;
                [count.div_ceil(block.max(1).into()).next_multiple_of(options.cluster.max(1).into()), 1, 1]
            }
        };
        let device = call.device().or(device).unwrap_or_else(Device::best);
        let compiled = self.variant(call, device, options)?;
        // SAFETY: the variant is this call's, and our caller vouches for the rest.
        unsafe { launch(&compiled, call, &Launch { device, grid, stream: options.stream, interrupted: None })? };
        Ok(compiled)
    }

    fn variant(&self, call: &Call<'_>, device: Device, options: &Options) -> Result<Arc<CompiledKernel>, Error> {
        let (target, options) = (device::target(device)?, &Options { debug: options.debug || self.debug, ..*options });
        let compile = || Draft::new(&self.definition, call.arguments(), options, target)?.compile().map(Arc::new);
        self.variants.get_or_make(call.arguments(), options, target, compile, Arc::clone)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.definition.name()).finish()
    }
}

/// As [`Kernel::launch_threads`], on `device` even if no argument has memory.
///
/// # Safety
///
/// As for [`Kernel::launch`].
pub unsafe fn launch_on(
    kernel: &Kernel,
    device: Device,
    threads: Threads<'_>,
    args: &[Arg<'_>],
    options: &Options,
) -> Result<Arc<CompiledKernel>, Error> {
    let mut call = Call::default();
    kernel.bind(&mut call, args)?;
    // SAFETY: the caller's promise.
    unsafe { kernel.start(&mut call, Some(device), threads, options) }
}

/// As [`Kernel::from_file`]. With no name, it is the file's one kernel that is not a helper of another.
pub fn open(path: &Path, name: Option<&str>) -> Result<Kernel, Error> {
    let shown = path.display().to_string();
    let refuse = |problem: &dyn fmt::Display| Error::Invalid(format!("cannot read {shown}: {problem}"));
    let mut bytes = Vec::new();
    let read = fs::File::open(path).and_then(|file| file.take(SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| refuse(&error))? > SOURCE_BYTES {
        return Err(refuse(&format_args!("it is longer than the limit of {SOURCE_BYTES} bytes")));
    }
    let source = str::from_utf8(&bytes).map_err(|error| {
        let line = 1 + bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        refuse(&format_args!("line {line} is not UTF-8; save the file in that encoding"))
    })?;
    Kernel::parse(&shown, source, name)
}
