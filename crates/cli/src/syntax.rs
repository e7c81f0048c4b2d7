//! The command line, and its help.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use warploom::{Device, Error, Options, binding};

const EXIT_CODES: &str = "\
Exit codes:
   0  Success
   1  The kernel does not compile, or does not fit the device
   2  The command line, an argument or a file cannot be used
   3  The kernel faulted on the simulator, raced, or timed out
   4  The GPU, the driver or one of NVIDIA's tools failed or is missing
  70  A bug in Warploom";

const TYPES: &str = "\
Types and constants, for parameters whose annotations and defaults do not say:
  x='*fp32'  x='*fp32:16'          A pointer; one whose address is a multiple of 16
  n=i32  n=i32:16  scale=fp32      A number; an integer that is a multiple of 16
  a='tensordesc<bf16[128,64]>'     A tensor descriptor, and its block
  p='array<vec3,1>'                An array of a @wl.kernel: its item and its rank
  BLOCK=1024  ACT=gelu  bias=None  Constants
Promise :16 wherever it holds: wide loads and stores need it.

Examples:
  warploom compile scale.py x='*fp32:16' n=i32 BLOCK=1024
  warploom compile scale.py x='*fp32:16' n=i32 BLOCK=1024 --emit c --target sm_90a -o scale";

const VALUES: &str = "\
Values:
  x=input.npy                      An array from a file, which only --save can change
  y='fp32[64,1000]'                An array of zeros
  n=1000  eps=1e-5  shift=1,2,3    Numbers; a tuple or a vector
  ACT=gelu  OUT=fp16  bias=None    Other constants

Examples:
  warploom run softmax.py --grid 64 x=x.npy y='fp32[64,1000]' width=1000 --save y=y.npy
  warploom check nbody.py --dim 4096 positions=p.npy forces='fp32[4096,3]'
  warploom profile kernel.ptx --launch launch.json -o report.html";

/// Compiles GPU kernels written in Python syntax, and runs them on a GPU or on a simulator.
///
/// A kernel's file is parsed and never run, so no Python is needed.
#[derive(Parser)]
#[command(name = "warploom", bin_name = "warploom", version, after_help = EXIT_CODES)]
pub struct Line {
    #[command(subcommand)]
    pub command: Command,
    /// Print the result or the error as one line of JSON
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Compile a kernel to IR, PTX, SASS, or C that needs only the driver
    #[command(after_help = TYPES)]
    Compile(Compile),
    /// Run a kernel on .npy files
    #[command(after_help = VALUES)]
    Run {
        #[command(flatten)]
        launch: Launch,
        /// auto (a GPU if there is one), cpu (the simulator), cuda or cuda:N
        #[arg(long, default_value = "auto")]
        device: Place,
        /// On a GPU, end a kernel whose warps wait this long, and say where they wait
        #[arg(long, value_name = "SECONDS", value_parser = seconds)]
        timeout: Option<Duration>,
    },
    /// Run a kernel on the simulator, and look for races, deadlocks and stray accesses
    #[command(after_help = VALUES)]
    Check {
        #[command(flatten)]
        launch: Launch,
    },
    /// Run a kernel, and show what each line costs; or show a report that was saved as .json
    #[command(after_help = VALUES)]
    Profile {
        #[command(flatten)]
        launch: Launch,
        /// cpu (the simulator, which counts), or auto, cuda or cuda:N (a GPU, which times)
        #[arg(long, default_value = "cpu")]
        device: Place,
        /// Also save the report, as .html, .json or .trace
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Show the driver, the GPUs, the tools and the settings, and try a kernel on each device
    Doctor,
    /// Show what the cache on disk holds, or clear it
    Cache {
        #[command(subcommand)]
        action: Option<CacheAction>,
    },
}

#[derive(Subcommand)]
pub enum CacheAction {
    /// Remove the compiled kernels
    Clear {
        /// Also remove tuning results, which take long to measure again
        #[arg(long)]
        all: bool,
    },
}

#[derive(Args)]
pub struct Compile {
    /// The kernel's Python file
    pub file: PathBuf,
    /// A parameter's type, or its constant value
    #[arg(value_name = "NAME=TYPE", value_parser = named)]
    pub types: Vec<(String, String)>,
    /// What to make
    #[arg(long, value_enum, default_value = "ptx")]
    pub emit: Emit,
    /// Write here instead of printing. For C: FILE.h and FILE.c, whose functions start with FILE's name; or a folder
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// The architecture, such as sm_80 or sm_90a [default: the GPU's, or else sm_90a]
    #[arg(long)]
    pub target: Option<String>,
    /// For C: promise that different arguments never overlap in memory, so that loads may run ahead of stores
    #[arg(long)]
    pub disjoint: bool,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Emit {
    /// What the front end built
    Ir,
    /// What the driver is given
    Ptx,
    /// Machine code; needs ptxas and nvdisasm
    Sass,
    /// A header and a source file that load and launch the kernel
    C,
}

#[derive(Args)]
pub struct Launch {
    /// The kernel's Python file, or with --launch a PTX file
    pub file: PathBuf,
    /// A parameter's value
    #[arg(value_name = "NAME=VALUE", value_parser = named)]
    pub values: Vec<(String, String)>,
    /// The programs, or for a @wl.kernel the blocks
    #[arg(long, value_name = "X[,Y[,Z]]")]
    pub grid: Option<Sizes>,
    /// For a @wl.kernel: the threads of a block [default with --dim: 256]
    #[arg(long, value_name = "X[,Y[,Z]]")]
    pub block: Option<Sizes>,
    /// For a @wl.kernel that calls wl.tid(): one thread for each index, instead of a grid
    #[arg(long, value_name = "N[,M...]", conflicts_with = "grid")]
    pub dim: Option<Sizes>,
    /// Save an array after the run
    #[arg(long, value_name = "NAME=FILE.npy", value_parser = named)]
    pub save: Vec<(String, String)>,
    /// Pass an array as a tensor descriptor with this block, such as a=128,64
    #[arg(long, value_name = "NAME=BLOCK", value_parser = named)]
    pub descriptor: Vec<(String, String)>,
    /// Read a file's bits as a dtype that NumPy lacks, such as x=bf16
    #[arg(long, value_name = "NAME=DTYPE", value_parser = named)]
    pub view: Vec<(String, String)>,
    /// For a PTX file: the description of its grid, buffers and arguments
    #[arg(long, value_name = "FILE.json", conflicts_with_all = ["values", "grid", "block", "dim", "descriptor", "view", "Settings"])]
    pub launch: Option<PathBuf>,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Args)]
pub struct Settings {
    /// The kernel's name, if the file has several
    #[arg(short, long, value_name = "NAME")]
    pub kernel: Option<String>,
    /// The warps of a block, for a kernel without roles
    #[arg(long, value_name = "N", default_value_t = Options::default().num_warps)]
    num_warps: u32,
    /// The slots through which a plain loop loads ahead
    #[arg(long, value_name = "N", default_value_t = Options::default().num_stages)]
    num_stages: u32,
    /// How many consecutive programs form a cluster
    #[arg(long, value_name = "N", default_value_t = Options::default().cluster)]
    cluster: u32,
    /// A limit on each thread's registers
    #[arg(long, value_name = "N")]
    max_registers: Option<u32>,
    /// Round every product before it is added
    #[arg(long)]
    no_fusion: bool,
    /// Check the kernel's assertions
    #[arg(long)]
    debug: bool,
    /// Let the kernel start before the one ahead of it in the stream has ended
    #[arg(long)]
    programmatic: bool,
    /// Have all the blocks resident at once, or fail
    #[arg(long)]
    cooperative: bool,
}

impl Settings {
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        (options.num_warps, options.num_stages, options.cluster) = (self.num_warps, self.num_stages, self.cluster);
        (options.max_registers, options.fuse_multiply_add) = (self.max_registers, !self.no_fusion);
        (options.debug, options.programmatic, options.cooperative) = (self.debug, self.programmatic, self.cooperative);
        options
    }
}

/// One size or more, between commas.
#[derive(Clone)]
pub struct Sizes(pub Vec<u32>);

impl FromStr for Sizes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let sizes = text.split(',').map(|size| size.trim().parse()).collect::<Result<_, _>>();
        sizes.map(Self).map_err(|_| format!("`{text}` is not whole numbers between commas, such as 128,64"))
    }
}

#[derive(Clone, Copy)]
pub struct Place(Option<Device>);

impl FromStr for Place {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbered = || text.strip_prefix("cuda:")?.parse().ok().map(|ordinal| Self(Some(Device::Gpu(ordinal))));
        match text {
            "auto" => Ok(Self(None)),
            "cpu" => Ok(Self(Some(Device::Simulator))),
            "cuda" => Ok(Self(Some(Device::Gpu(0)))),
            _ => numbered().ok_or("the devices are auto, cpu, cuda and cuda:N"),
        }
    }
}

impl Place {
    pub fn resolve(self) -> Result<Device, Error> {
        let device = self.0.unwrap_or_else(Device::best);
        binding::target(device).map(|_| device)
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let limit = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    limit.filter(|limit| !limit.is_zero()).ok_or("write a positive number of seconds")
}

fn named(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write the parameter's name first, as in x=input.npy")?;
    Ok((name.into(), value.into()))
}
