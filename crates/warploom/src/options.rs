//! How a kernel is compiled and launched.

use warploom_cuda::Stream;

use crate::Error;

/// Start from [`Options::default`]. Each field but `stream` selects its own compiled variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Options {
    /// The warps of a block. A kernel with roles has as many as its roles need instead.
    pub num_warps: u32,
    /// How many trips ahead a plain loop may load.
    pub num_stages: u32,
    /// How many consecutive programs form a cluster.
    pub cluster: u32,
    /// Whether a product and a sum may become one rounding.
    pub fuse_multiply_add: bool,
    /// A limit on each thread's registers.
    pub max_registers: Option<u32>,
    /// Whether the kernel's assertions are checked.
    pub debug: bool,
    /// Programmatic dependent launch: the kernel may start before the one ahead of it in the stream has ended.
    pub programmatic: bool,
    /// A cooperative launch: all the blocks are resident at once, or the launch fails.
    pub cooperative: bool,
    /// Where a GPU queues the launch. The simulator runs it at once.
    pub stream: Stream,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            num_warps: 4,
            num_stages: 3,
            cluster: 1,
            fuse_multiply_add: true,
            max_registers: None,
            debug: false,
            programmatic: false,
            cooperative: false,
            stream: Stream::default(),
        }
    }
}

impl Options {
    pub(crate) fn validate(&self) -> Result<(), Error> {
        let refuse = |rule: &str, value: u32| Err(Error::Invalid(format!("{rule}, not {value}")));
        if !(1..=32).contains(&self.num_warps) {
            return refuse("num_warps must be from 1 to 32", self.num_warps);
        }
        if !(1..=16).contains(&self.cluster) {
            return refuse("cluster must be from 1 to 16", self.cluster);
        }
        match self.max_registers {
            Some(count) if !(16..=256).contains(&count) => refuse("a limit on registers must be from 16 to 256", count),
            _ => Ok(()),
        }
    }
}
