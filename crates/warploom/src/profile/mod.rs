//! Gathers the simulator's counters by launch and by source line.

mod json;
mod table;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use warploom_sim::{Counters, Location};

use crate::{CompiledKernel, fault};

/// What some launches cost. It displays as a table for each.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Profile {
    /// One for each launch, in order.
    pub kernels: Vec<KernelProfile>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelProfile {
    pub name: String,
    /// The programs that were asked for.
    pub grid: [u64; 3],
    /// The sum over its lines.
    pub counters: Counters,
    /// Those that any warp reached, by path and line.
    pub lines: Vec<LineProfile>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LineProfile {
    pub path: String,
    /// Instructions that come from no line are gathered at line 0 of an empty path.
    pub line: u32,
    pub text: String,
    pub counters: Counters,
}

/// Runs `launches`, and counts what each kernel costs that it runs to the end on the simulator from this thread.
///
/// ```
/// use warploom::{Buffer, DType, Device, Kernel, Options};
///
/// let source = "
/// import warploom as wl
/// import warploom.language as tl
///
/// @wl.jit
/// def clear_column(matrix):
///     tl.store(matrix + 64 * tl.arange(0, 128), 0.0)
/// ";
/// let kernel = Kernel::from_source("clear.py", source, "clear_column")?;
/// let matrix = Buffer::new(Device::Simulator, DType::F32, &[1f32; 128 * 64])?;
/// // SAFETY: the simulator keeps the kernel within `matrix`.
/// let launch = || unsafe { kernel.launch([1, 1, 1], &[(&matrix).into()], &Options::default()) };
/// let (outcome, profile) = warploom::profile(launch);
/// outcome?;
/// assert_eq!(profile.kernels[0].counters.global_sectors, 128);
/// # Ok::<(), warploom::Error>(())
/// ```
pub fn profile<T>(launches: impl FnOnce() -> T) -> (T, Profile) {
    struct Scope(Recorder);
    impl Drop for Scope {
        fn drop(&mut self) {
            self.0.end();
        }
    }
    let scope = Scope(Recorder::default());
    scope.0.begin();
    (launches(), scope.0.profile())
}

thread_local! {
    static RECORDERS: RefCell<Vec<Recorder>> = const { RefCell::new(Vec::new()) };
}

/// A profile that grows while it is open on some thread.
#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Profile>>);

impl Recorder {
    pub fn begin(&self) {
        self.end();
        RECORDERS.with_borrow_mut(|open| open.push(self.clone()));
    }

    pub fn end(&self) {
        RECORDERS.with_borrow_mut(|open| open.retain(|other| !Arc::ptr_eq(&self.0, &other.0)));
    }

    pub fn profile(&self) -> Profile {
        self.lock().clone()
    }

    fn lock(&self) -> MutexGuard<'_, Profile> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn is_profiling() -> bool {
    RECORDERS.with_borrow(|open| !open.is_empty())
}

pub(crate) fn record(kernel: &CompiledKernel, grid: [u64; 3], instructions: &[(Location, Counters)]) {
    let (mut counters, mut by_line) = (Counters::default(), BTreeMap::<(&str, u32), Counters>::new());
    for (location, cost) in instructions {
        *by_line.entry(location.source.as_ref().map_or(("", 0), |at| (&at.file, at.line))).or_default() += cost;
        counters += cost;
    }
    let lines = by_line.into_iter().map(|((path, line), counters)| {
        let text = fault::text_of(kernel, path, line).unwrap_or_default().into();
        LineProfile { path: path.into(), line, text, counters }
    });
    let profile = KernelProfile { name: kernel.name.clone(), grid, counters, lines: lines.collect() };
    RECORDERS.with_borrow(|open| open.iter().for_each(|recorder| recorder.lock().kernels.push(profile.clone())));
}
