//! What a kernel is compiled for, and how.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

/// A GPU architecture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// Hopper.
    #[default]
    Sm90a,
}

impl Target {
    pub const ALL: &[Target] = &[Target::Sm90a];

    /// The target for a card of this compute capability.
    pub fn for_capability(major: u32, minor: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|target| target.capability() == major * 10 + minor)
    }

    /// The compute capability, as ten times the major version plus the minor one.
    pub fn capability(self) -> u32 {
        match self {
            Self::Sm90a => 90,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sm90a => "sm_90a",
        }
    }

    /// The most shared memory that one block may have.
    pub fn shared_bytes(self) -> u32 {
        match self {
            Self::Sm90a => 227 * 1024,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.iter().copied().find(|target| target.name() == name).ok_or_else(|| {
            let names: Vec<&str> = Self::ALL.iter().map(|target| target.name()).collect();
            format!("unknown target {name:?}; the targets are {}", names.join(", "))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    pub target: Target,
    /// The warps of a block. A kernel with roles has as many as its roles need instead.
    pub num_warps: u32,
    /// How many trips ahead a plain loop may load.
    pub num_stages: u32,
    /// The blocks in a cluster.
    pub cluster: u32,
    /// Whether a product and a sum may become one rounding.
    pub fuse_multiply_add: bool,
    /// A limit on each thread's registers, for kernels whose roles do not trade them.
    pub max_registers: Option<u32>,
    /// A folder for the IR after each pass.
    pub dump: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            target: Target::default(),
            num_warps: 4,
            num_stages: 3,
            cluster: 1,
            fuse_multiply_add: true,
            max_registers: None,
            dump: None,
        }
    }
}
