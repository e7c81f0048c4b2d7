//! Compiles a kernel from the types of its parameters, with no arguments and no device.

mod c;

use warploom_front::{Argument, Declared, ThreadArgument};

pub use self::c::CFiles;
use crate::compile::Draft;
use crate::error::contain;
use crate::{CompiledKernel, Device, Error, Kernel, Options, device};

/// A kernel that was compiled for a signature.
pub struct Ahead {
    pub compiled: CompiledKernel,
    /// What the front end built.
    pub ir: String,
    /// Each parameter's name and type.
    pub signature: Vec<(String, Declared)>,
    /// The axes of `wl.tid()`, if the kernel calls it.
    domain: Option<u8>,
}

impl Ahead {
    /// `given` has types and constants by name, for parameters whose annotations and defaults do not say. With no
    /// target, it is that of the best device.
    pub fn new(
        kernel: &Kernel,
        given: &[(&str, &str)],
        target: Option<&str>,
        options: &Options,
    ) -> Result<Self, Error> {
        let definition = &kernel.definition;
        let target =
            target.map_or_else(|| device::target(Device::best()), |name| name.parse().map_err(Error::Invalid))?;
        let declared = contain("the front end", || Ok(definition.declare(given)?))?;
        let mut arguments = definition.arguments(&declared)?;
        let domain = definition.domain_rank().filter(|_| definition.is_thread_level());
        arguments.extend(domain.map(|rank| Argument::Thread(ThreadArgument::Domain(rank))));
        let draft =
            Draft::new(definition, &arguments, &Options { debug: options.debug || kernel.debug, ..*options }, target)?;
        let names = definition.parameters().iter().map(|parameter| parameter.name.clone());
        let signature = names.zip(declared.into_iter().flatten()).collect();
        Ok(Self { ir: draft.ir(), compiled: draft.compile()?, signature, domain })
    }
}
