//! The ways in which loading or running a kernel can fail.

use std::fmt;

/// PTX that cannot be parsed, or that uses something the simulator lacks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("PTX line {line}: {message}")]
pub struct LoadError {
    pub line: u32,
    pub message: String,
}

impl From<warploom_ptx::ParseError> for LoadError {
    fn from(error: warploom_ptx::ParseError) -> LoadError {
        LoadError { line: error.line, message: error.message }
    }
}

/// Why a run stopped early.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
    /// Where it happened; for a deadlock, the likeliest cause among `blocked`. `None` if no thread is to blame.
    pub site: Option<Box<Site>>,
    /// For a race, the other access, which this run happened to make first.
    pub earlier: Option<Box<Site>>,
    /// For a deadlock, every warp of one stuck block that has not exited.
    pub blocked: Vec<BlockedWarp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FaultKind {
    OutOfBounds,
    Misaligned,
    Deadlock,
    /// Two conflicting accesses that nothing orders. Only a checked launch reports this and the next.
    Race,
    /// A read of shared or tensor memory that nothing wrote.
    Uninitialized,
    /// A barrier, an mbarrier or a collective instruction was misused.
    Barrier,
    /// An instruction got operands for which the ISA defines no result.
    IllegalInstruction,
    Trap,
    /// The kernel took more steps or more memory than the simulator allows.
    Limit,
    /// The launch does not fit the kernel or the hardware's limits.
    InvalidLaunch,
    Cancelled,
}

impl FaultKind {
    pub fn name(self) -> &'static str {
        match self {
            FaultKind::OutOfBounds => "out-of-bounds",
            FaultKind::Misaligned => "misaligned",
            FaultKind::Deadlock => "deadlock",
            FaultKind::Race => "race",
            FaultKind::Uninitialized => "uninitialized",
            FaultKind::Barrier => "barrier",
            FaultKind::IllegalInstruction => "illegal-instruction",
            FaultKind::Trap => "trap",
            FaultKind::Limit => "limit",
            FaultKind::InvalidLaunch => "invalid-launch",
            FaultKind::Cancelled => "cancelled",
        }
    }
}

/// A thread and the instruction that it was executing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub block: [u32; 3],
    pub thread: [u32; 3],
    pub location: Location,
}

/// An instruction's place in the PTX and, if a `.loc` covers it, in the user's source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub ptx_line: u32,
    pub source: Option<SourceLocation>,
}

/// The numbers of a `.loc` directive, unchanged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLocation {
    pub file: String,
    pub line: u32,
    pub column: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlockedWarp {
    /// Its index in the block.
    pub warp: u32,
    pub location: Location,
    pub wait: Wait,
}

/// What a blocked warp waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The phase of this parity. `offset` counts from the start of dynamic shared memory, so it is negative for an
    /// mbarrier in a static variable.
    Mbarrier {
        offset: i32,
        parity: u32,
    },
    NamedBarrier {
        id: u32,
    },
    ClusterBarrier,
    /// A `setmaxnreg` to this count, which the block's pool cannot cover.
    Registers {
        count: u32,
    },
    /// The other warps of its warpgroup.
    Warpgroup,
    /// A `tcgen05.alloc` of more columns than are free.
    TensorMemory {
        columns: u32,
    },
    /// The warp of the other block of its pair that allocates or frees with it.
    Peer,
    /// Other lanes of the same warp.
    Lanes,
    /// It loops, reading memory that nothing will change.
    Memory,
}

impl Fault {
    pub(crate) fn new(kind: FaultKind, message: impl Into<String>) -> Fault {
        Fault { kind, message: message.into(), site: None, earlier: None, blocked: Vec::new() }
    }

    pub(crate) fn cancelled() -> Fault {
        Fault::new(FaultKind::Cancelled, "the launch was cancelled")
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind.name(), self.message)?;
        if let (Some(site), []) = (&self.site, &self.blocked[..]) {
            write!(f, "\n  in thread {:?} of block {:?}, at {}", site.thread, site.block, site.location)?;
        }
        if let Some(site) = &self.earlier {
            write!(f, "\n  and thread {:?} of block {:?}, at {}", site.thread, site.block, site.location)?;
        }
        for BlockedWarp { warp, location, wait } in &self.blocked {
            write!(f, "\n  warp {warp} waits for {wait}, at {location}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Fault {}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Some(source) => write!(f, "{}:{} (PTX line {})", source.file, source.line, self.ptx_line),
            None => write!(f, "PTX line {}", self.ptx_line),
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Wait::Mbarrier { offset, parity } => write!(f, "parity {parity} of the mbarrier at offset {offset}"),
            Wait::NamedBarrier { id } => write!(f, "barrier {id}"),
            Wait::ClusterBarrier => f.write_str("the cluster's barrier"),
            Wait::Registers { count } => write!(f, "{count} registers a thread, more than the block's pool has left"),
            Wait::Warpgroup => f.write_str("the rest of its warpgroup"),
            Wait::TensorMemory { columns } => write!(f, "{columns} free columns of tensor memory"),
            Wait::Peer => f.write_str("the other block of its pair"),
            Wait::Lanes => f.write_str("others of its own lanes"),
            Wait::Memory => f.write_str("memory to change"),
        }
    }
}
