//! Where kernels run, and which target they are compiled for there.

use std::io::{self, Write};
use std::sync::{Once, OnceLock};
use std::time::{Duration, Instant};
use std::{env, fmt};

use warploom_compiler::Target;
use warploom_cuda::{Event, Gpu, Properties, Stream};

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// The simulated GPU, whose memory is the host's.
    Simulator,
    /// A CUDA device, by its ordinal.
    Gpu(usize),
}

impl Device {
    /// The first GPU that Warploom can compile for, or else the simulator. If a driver is installed and cannot be used,
    /// the reason goes to standard error, once.
    pub fn best() -> Self {
        static WARNED: Once = Once::new();
        let gpus = Gpu::all().inspect_err(|error| {
            if *error != warploom_cuda::Error::NoDriver {
                WARNED.call_once(|| drop(writeln!(io::stderr(), "warploom: no GPU can be used: {error}")));
            }
        });
        let mut gpus = gpus.unwrap_or_default().iter().map(|gpu| Self::Gpu(gpu.ordinal()));
        gpus.find(|&device| target(device).is_ok()).unwrap_or(Self::Simulator)
    }

    /// The card's model, or "simulator".
    pub fn name(self) -> Result<String, Error> {
        Ok(facts(self)?.name)
    }

    /// Waits for every launch on this device, and reports a fault in any of them.
    pub fn synchronize(self) -> Result<(), Error> {
        match self {
            Self::Simulator => Ok(()),
            Self::Gpu(ordinal) => Ok(Gpu::get(ordinal)?.synchronize()?),
        }
    }

    /// How long the device takes over what `work` launches in the default stream.
    pub fn time(self, work: impl FnOnce() -> Result<(), Error>) -> Result<Duration, Error> {
        let Self::Gpu(ordinal) = self else {
            let start = Instant::now();
            return work().map(|()| start.elapsed());
        };
        let gpu = Gpu::get(ordinal)?;
        let start = Event::record(gpu, Stream::default())?;
        work()?;
        Ok(Event::record(gpu, Stream::default())?.since(&start)?)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Simulator => f.write_str("the simulator"),
            Self::Gpu(ordinal) => write!(f, "GPU {ordinal}"),
        }
    }
}

/// What kernels for this device are compiled for. `WARPLOOM_TARGET`, which is read once, overrides it.
#[inline]
pub fn target(device: Device) -> Result<Target, Error> {
    static CHOSEN: OnceLock<Option<Result<Target, String>>> = OnceLock::new();
    let read = || env::var("WARPLOOM_TARGET").ok().filter(|name| !name.is_empty()).map(|name| name.parse());
    match (CHOSEN.get_or_init(read), device) {
        (Some(Ok(target)), _) => Ok(*target),
        (Some(Err(problem)), _) => Err(Error::Invalid(format!("WARPLOOM_TARGET: {problem}"))),
        (None, Device::Simulator) => Ok(Target::default()),
        (None, Device::Gpu(ordinal)) => {
            let Properties { name, capability: (major, minor), .. } = Gpu::get(ordinal)?.properties();
            Target::for_capability(*major, *minor).ok_or_else(|| {
                let targets: Vec<&str> = Target::ALL.iter().map(|target| target.name()).collect();
                Error::Device(format!(
                    "{device} ({name}) has compute capability {major}.{minor}, and Warploom compiles only for {}. \
                     Kernels on host tensors still run, on the simulator",
                    targets.join(", ")
                ))
            })
        }
    }
}

/// Makes what `then` is given next wait for what `first` has been given.
pub fn order_streams(device: Device, first: Stream, then: Stream) -> Result<(), Error> {
    let Device::Gpu(ordinal) = device else { return Ok(()) };
    Ok(Event::record(Gpu::get(ordinal)?, first)?.hold_up(then)?)
}

/// Waits for what the stream has been given.
pub fn finish_stream(device: Device, stream: Stream) -> Result<(), Error> {
    let Device::Gpu(ordinal) = device else { return Ok(()) };
    Ok(Event::record(Gpu::get(ordinal)?, stream)?.wait()?)
}

/// The latest CUDA that the driver supports, as (major, minor).
pub fn driver_version() -> Result<(u32, u32), Error> {
    Ok(warploom_cuda::driver_version().map(|version| (version / 1000, version % 1000 / 10))?)
}

/// Every card that the driver sees, whether or not there is a target for it.
pub fn gpus() -> Result<Vec<Device>, Error> {
    Ok((0..Gpu::all()?.len()).map(Device::Gpu).collect())
}

pub type DeviceFacts = Properties;

/// What libraries ask about a device before they choose their tiles.
pub fn facts(device: Device) -> Result<DeviceFacts, Error> {
    if let Device::Gpu(ordinal) = device {
        // An older target than the card's own may have less shared memory.
        let card = Gpu::get(ordinal)?.properties().clone();
        let allowed = target(device).map_or(u32::MAX, Target::shared_bytes);
        return Ok(DeviceFacts { shared_bytes: card.shared_bytes.min(allowed), ..card });
    }
    let target = target(device)?;
    Ok(DeviceFacts {
        name: "simulator".into(),
        capability: (target.capability() / 10, target.capability() % 10),
        multiprocessors: warploom_sim::MULTIPROCESSORS,
        shared_bytes: target.shared_bytes(),
        registers_per_block: 64 * 1024,
        clock_khz: 0,
        memory_clock_khz: 0,
        memory_bus_bits: 0,
    })
}
