//! What a kernel is compiled for, and how.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::str::FromStr;

/// A GPU architecture.
///
/// `sm_90a` and `sm_100a` have paths of their own. Every other target takes the portable one, `mma.sync` and
/// `cp.async`, and uses newer arithmetic where the card has it.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Target {
    name: &'static str,
    capability: u32,
    /// Whether it uses instructions that only cards of this very capability have.
    specific: bool,
    shared_kib: u32,
    isa: (u32, u32),
}

impl Target {
    const HOPPER: Target = Target { specific: true, ..Target::new("sm_90a", 90, 227, (8, 4)) };
    const BLACKWELL: Target = Target { specific: true, ..Target::new("sm_100a", 100, 227, (8, 8)) };

    pub const ALL: &[Target] = &[
        Target::new("sm_80", 80, 163, (8, 4)),
        Target::new("sm_86", 86, 99, (8, 4)),
        Target::new("sm_89", 89, 99, (8, 4)),
        Target::HOPPER,
        Target::new("sm_100", 100, 227, (8, 6)),
        Target::BLACKWELL,
        Target::new("sm_120", 120, 99, (8, 7)),
    ];

    const fn new(name: &'static str, capability: u32, shared_kib: u32, isa: (u32, u32)) -> Self {
        Self { name, capability, specific: false, shared_kib, isa }
    }

    /// The newest target that a card of this compute capability runs. That is never `sm_100a`, whose own instructions
    /// have met only the assembler and the simulator.
    pub fn for_capability(major: u32, minor: u32) -> Option<Self> {
        Self::ALL.iter().rev().copied().find(|&target| target.runs_on(major, minor) && target != Self::BLACKWELL)
    }

    /// Portable PTX also runs on any later card; the rest runs on one generation alone.
    pub fn runs_on(self, major: u32, minor: u32) -> bool {
        let card = major * 10 + minor;
        if self.specific { card == self.capability } else { card >= self.capability }
    }

    /// The compute capability, as ten times the major version plus the minor one.
    pub fn capability(self) -> u32 {
        self.capability
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    /// The most shared memory that one block may have.
    pub fn shared_bytes(self) -> u32 {
        self.shared_kib * 1024
    }

    /// The oldest version of PTX that has all that is emitted for the target.
    pub(crate) fn isa(self) -> (u32, u32) {
        self.isa
    }

    /// Whether `wgmma` is used.
    pub(crate) fn is_hopper(self) -> bool {
        self == Self::HOPPER
    }

    /// Whether `tcgen05.mma` is used.
    pub fn has_tensor_memory(self) -> bool {
        self == Self::BLACKWELL
    }

    /// Whether TMA and `setmaxnreg` are used.
    pub(crate) fn has_tma(self) -> bool {
        self.specific
    }

    /// Whether it has what came with Hopper and stayed: clusters, `elect.sync`, `stmatrix`, `mbarrier.try_wait`,
    /// dependent launches and full bf16 arithmetic.
    pub(crate) fn since_hopper(self) -> bool {
        self.capability >= 90
    }

    pub(crate) fn has_fp8(self) -> bool {
        self.capability >= 89
    }
}

// Every launch compares and hashes its target, and needs no more than this to tell them apart.
impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        (self.capability, self.specific) == (other.capability, other.specific)
    }
}

impl Hash for Target {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.capability.hash(state);
    }
}

impl Default for Target {
    fn default() -> Self {
        Self::HOPPER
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

/// How one lane issues a copy or a product. Every form but the default exists only to be compared with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Issuing {
    /// Behind a branch on the elected lane's predicate, rather than under that predicate.
    pub(crate) branch: bool,
    /// With roles chosen on `tid / 32`, which ptxas does not know to be uniform.
    pub(crate) unshuffled: bool,
}

impl FromStr for Issuing {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let form = name.strip_suffix("-unshuffled").unwrap_or(name);
        match form {
            "predicate" | "branch" => Ok(Self { branch: form == "branch", unshuffled: form != name }),
            _ => Err(format!(
                "unknown form {name:?}; the forms are predicate, predicate-unshuffled, branch, branch-unshuffled"
            )),
        }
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
    pub issuing: Issuing,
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
            issuing: Issuing::default(),
            dump: None,
        }
    }
}
