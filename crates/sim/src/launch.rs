//! What a caller says about one run of a kernel.

/// The simulated GPU has few multiprocessors, so that persistent grids stay cheap.
pub const MULTIPROCESSORS: u32 = 4;

/// The most shared memory that one block can have, static and dynamic together, as on an H100.
pub const MAX_SHARED_BYTES: u32 = 227 * 1024;

/// One run of a kernel.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    /// In blocks, whether or not they form clusters.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Blocks per cluster. `[1, 1, 1]` defers to the kernel's `.reqnctapercluster`, if it has one.
    pub cluster: [u32; 3],
    pub dynamic_shared_bytes: u32,
    /// The little-endian bytes of each parameter.
    pub params: &'a [&'a [u8]],
    /// All the host memory that the kernel may touch. Regions may overlap.
    pub regions: &'a [Region<'a>],
    /// Also look for races and for reads of shared memory that nothing wrote.
    pub check: bool,
    /// Holds a barrier to the rule of `__syncthreads`: all its threads arrive, by one and the same instruction. The
    /// hardware asks less, and counts a thread that has exited as having arrived.
    pub whole_barriers: bool,
    /// Has the checker hold multicasts to the rule of `wl.multicast`: every block of a cluster reaches each one, with
    /// the same box, and their predicates say which issues it. The hardware asks nothing of the kind.
    pub same_multicasts: bool,
    /// How many instructions the resident warps may run, each counted once for a warp, before some block finishes.
    pub max_steps: u64,
    /// Asked every few milliseconds, on the calling thread. True ends the run with `FaultKind::Cancelled`.
    pub cancel: Option<&'a dyn Fn() -> bool>,
}

impl Default for Launch<'_> {
    fn default() -> Self {
        let one = [1; 3];
        Launch {
            grid: one,
            block: one,
            cluster: one,
            dynamic_shared_bytes: 0,
            params: &[],
            regions: &[],
            check: false,
            whole_barriers: false,
            same_multicasts: false,
            max_steps: crate::MAX_STEPS,
            cancel: None,
        }
    }
}

/// A range of host memory that serves as global memory: a global address is the host address.
#[derive(Clone, Copy, Debug)]
pub struct Region<'a> {
    pub address: u64,
    pub len: u64,
    pub writable: bool,
    /// What a fault calls it, such as the name of the argument.
    pub name: &'a str,
}
