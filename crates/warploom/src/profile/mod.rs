//! What launches cost: by the simulator's counters, by the compiler and ptxas, and by a GPU's clocks.
//!
//! `record` gathers it into plain data. `table`, `json`, `page` and `perfetto` only show that, so a profile that was
//! saved on one machine can be shown on any other.

mod advice;
mod card;
mod data;
mod json;
mod page;
mod perfetto;
mod ptxas;
mod record;
mod resources;
mod table;
mod words;

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use warploom_sim::Counters;

pub(crate) use self::card::Unit;
pub(crate) use self::data::{Cause, Site, Timeline, Track};
use self::data::{Details, Program};
pub(crate) use self::record::{Measured, is_profiling, record_on_gpu, record_simulated, wants_probes};
pub use self::record::{Recorder, unprofiled};

/// What some launches cost. It displays as a report on each.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Profile {
    /// One for each launch, in order.
    pub kernels: Vec<KernelProfile>,
}

/// One launch. [`Profile::to_json`] also has its resources, roofline, timeline and advice.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelProfile {
    pub name: String,
    /// The programs that were asked for.
    pub grid: [u64; 3],
    /// The sum over its lines. Only the simulator counts.
    pub counters: Counters,
    /// Those that any warp reached on the simulator, by path and line.
    pub lines: Vec<LineProfile>,
    /// How long a GPU took over it.
    pub time: Option<Duration>,
    details: Details,
    program: Option<std::sync::Arc<Program>>,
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

/// Runs `launches`, and records what each kernel costs that it runs to the end from this thread. On a GPU, it waits
/// for them.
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
    scope.0.begin(true);
    (launches(), scope.0.profile())
}

impl Profile {
    /// Writes what the file's name asks for: `.json`, a page in `.html`, or the timelines for Perfetto in `.trace`.
    /// Any other name is [`io::ErrorKind::InvalidInput`], and so is a trace of launches that have no timeline.
    pub fn save(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = path.as_ref();
        let text = match path.extension().and_then(|extension| extension.to_str()) {
            Some("json") => Ok(self.to_json()),
            Some("html") => Ok(page::render(self)),
            Some("trace") => perfetto::render(self).ok_or("no launch has a timeline, which takes a GPU and probes"),
            _ => Err("the name must end in .json, .html or .trace"),
        };
        let refuse = |why| format!("cannot save a profile as {}: {why}", path.display());
        fs::write(path, text.map_err(|why| io::Error::new(io::ErrorKind::InvalidInput, refuse(why)))?)
    }

    /// Reads a profile that this release or an earlier one saved as JSON. Anything else is
    /// [`io::ErrorKind::InvalidData`].
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let refuse = |why| format!("cannot open {} as a profile: {why}", path.as_ref().display());
        json::parse(&fs::read(&path)?).map_err(|why| io::Error::new(io::ErrorKind::InvalidData, refuse(why)))
    }
}
