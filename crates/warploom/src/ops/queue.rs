//! The library's kernel files, and the launches and the temporary memory of one operator.

use std::sync::{LazyLock, OnceLock};

use warploom_cuda::{Gpu, Scratch};
use warploom_front::{Constant, Module};

use super::tiling::{Card, cdiv};
use crate::{Arg, Array, Buffer, DType, Device, Error, Kernel, Options, Stream, Tensor};

/// What a cache line holds.
const LINE_BYTES: i64 = 128;

pub type File = LazyLock<Result<Module, Error>>;

macro_rules! parse {
    ($name:literal) => {{
        let text = include_str!(concat!("../../../../python/warploom/ops/", $name, ".py"));
        Module::parse(concat!("warploom/ops/", $name, ".py"), text)?
    }};
}

pub static MATMUL: File = File::new(|| Ok(parse!("_matmul_kernels")));
pub static BLACKWELL: File =
    File::new(|| Ok(parse!("_matmul_blackwell").importing("warploom.ops._matmul_kernels", MATMUL.clone()?)));
pub static ATTENTION: File = File::new(|| Ok(parse!("_attention_kernels")));
pub static ROWS: File = File::new(|| Ok(parse!("_row_kernels")));

static PACK: Routine = Routine::new(&MATMUL, "pack");

/// A `@jit` function of one of the files.
pub struct Routine {
    file: &'static File,
    name: &'static str,
    kernel: OnceLock<Kernel>,
}

impl Routine {
    pub const fn new(file: &'static File, name: &'static str) -> Self {
        Self { file, name, kernel: OnceLock::new() }
    }

    fn kernel(&self) -> Result<&Kernel, Error> {
        if let Some(kernel) = self.kernel.get() {
            return Ok(kernel);
        }
        let found = self.file.as_ref().map_err(Clone::clone)?.function(self.name);
        let definition = found.ok_or_else(|| Error::Internal(format!("the library has no `{}`", self.name)))?;
        Ok(self.kernel.get_or_init(|| Kernel::new(definition)))
    }

    /// The function as another's argument.
    pub fn arg(&self) -> Result<Arg<'static>, Error> {
        Ok(Arg::Constant(Constant::Function(self.kernel()?.definition.clone())))
    }
}

macro_rules! args {
    ($($arg:expr),* $(,)?) => { [$($crate::Arg::from($arg)),*] };
}
pub(super) use args;

pub fn optional<'a>(arg: Option<impl Into<Arg<'a>>>) -> Arg<'a> {
    arg.map_or(Arg::None, Into::into)
}

/// Its temporary arrays last until it is dropped, and on a GPU until the stream has run what it was given by then.
pub struct Queue {
    pub card: Card,
    device: Device,
    stream: Stream,
    scratch: Vec<Scratch>,
    buffers: Vec<Buffer>,
}

impl Queue {
    /// # Safety
    ///
    /// Its launches are of checked arrays and of its own, and keep the promises that the module lists.
    pub unsafe fn new(out: &Array<'_>, stream: Stream) -> Result<Self, Error> {
        let device = out.base.device;
        Ok(Self { card: Card::of(device)?, device, stream, scratch: Vec::new(), buffers: Vec::new() })
    }

    pub fn launch(&self, routine: &Routine, programs: i64, args: &[Arg<'_>], options: Options) -> Result<(), Error> {
        let too_many = |_| Error::Invalid(format!("the arrays are too large: they need {programs} programs"));
        let grid = [programs.try_into().map_err(too_many)?, 1, 1];
        // SAFETY: the promise of `new`.
        unsafe { routine.kernel()?.launch(grid, args, &Options { stream: self.stream, ..options }) }.map(drop)
    }

    /// A dense array of anything.
    pub fn empty(&mut self, dtype: DType, shape: &[i64]) -> Result<Array<'static>, Error> {
        let shape: Vec<usize> = shape.iter().map(|&extent| extent as usize).collect();
        let bytes = shape.iter().fold(dtype.bytes() as usize, |bytes, &extent| bytes.saturating_mul(extent));
        let address = match self.device {
            Device::Gpu(ordinal) => {
                self.scratch.push_mut(Scratch::new(Gpu::get(ordinal)?, bytes, self.stream)?).address()
            }
            Device::Simulator => self.buffers.push_mut(Buffer::zeros(self.device, DType::U8, bytes)?).address(),
        };
        // SAFETY: the memory outlasts this queue's launches, which are the only ones to get it.
        Ok(Array::new(
            unsafe { Tensor::from_raw(self.device, dtype, address, address..address + bytes as u64) },
            &shape,
        ))
    }

    /// As [`Queue::empty`], with each row at the start of a cache line.
    pub fn padded(&mut self, dtype: DType, [batches, height, width]: [i64; 3]) -> Result<Array<'static>, Error> {
        let line = LINE_BYTES / i64::from(dtype.bytes());
        let whole = self.empty(dtype, &[batches, height, cdiv(width, line) * line])?;
        Ok(Array { shape: vec![batches, height, width], ..whole })
    }

    /// A dense copy.
    pub fn converted(&mut self, x: &Array<'_>, dtype: DType) -> Result<Array<'static>, Error> {
        let copy = self.empty(dtype, &x.shape)?;
        self.copy(x, &copy).map(|()| copy)
    }

    /// Between arrays of one shape, whatever their strides and their dtypes.
    pub fn copy(&self, source: &Array<'_>, target: &Array<'_>) -> Result<(), Error> {
        const SIDE: i64 = 64;
        let rank = source.shape.len();
        if rank > 3 {
            let merged = |axis| source.merged(axis, axis + 1).zip(target.merged(axis, axis + 1));
            return match (0..rank - 1).find_map(merged) {
                Some((source, target)) => self.copy(&source, &target),
                None => (0..source.shape[0]).try_for_each(|index| self.copy(&source.at(index), &target.at(index))),
            };
        }
        let [batches, height, width] = source.lifted(3).extents();
        let programs = batches * cdiv(height, SIDE) * cdiv(width, SIDE);
        self.launch(&PACK, programs, &args![source.view(), target.view(), height, width, SIDE], Options::default())
    }

    /// Has `write` fill `out`: directly if it `fits`, and else through a dense array.
    pub fn fill(
        &mut self,
        out: &Array<'_>,
        fits: bool,
        write: impl FnOnce(&mut Self, &Array<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if fits {
            return write(self, out);
        }
        let dense = self.empty(out.dtype(), &out.shape)?;
        write(self, &dense)?;
        self.copy(&dense, out)
    }
}
