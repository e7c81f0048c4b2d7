//! From a definition and its specialized arguments to a compiled variant.

use std::hash::BuildHasher;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{env, fmt, fs};

use rustc_hash::FxBuildHasher;
use warploom_compiler::{self as compiler, Issuing, Target};
use warploom_front::{Argument, Definition};
use warploom_ir::{Function, Sources};

use crate::cache::Entry;
use crate::error::contain;
use crate::gpu::{self, Loaded};
use crate::{Device, Error, Options, OutOfResources, Usage};

/// A kernel that compiles sooner than this is not worth a file.
const WORTH_KEEPING: Duration = Duration::from_millis(2);

/// A variant whose IR is built. Only building asks the host about names, so the rest can run without its lock.
pub struct Draft {
    function: Function,
    params: Vec<Range<usize>>,
    options: Options,
    target: Target,
    issuing: Issuing,
    dump: Option<PathBuf>,
}

/// One variant of a kernel. It is loaded onto a device when first needed there.
pub struct CompiledKernel {
    pub(crate) name: String,
    pub(crate) code: compiler::Kernel,
    /// What runs instead when arguments that `code` takes to be apart overlap.
    pub(crate) overlapping: Option<Box<CompiledKernel>>,
    pub(crate) sources: Sources,
    pub(crate) options: Options,
    pub(crate) target: Target,
    /// The IR function's parameters that each argument became.
    params: Vec<Range<usize>>,
    pub(crate) simulated: OnceLock<warploom_sim::Program>,
    /// By the GPU's ordinal.
    pub(crate) loaded: OnceLock<Box<[OnceLock<Loaded>]>>,
}

impl Draft {
    pub fn new(
        definition: &Definition,
        arguments: &[Argument],
        options: &Options,
        target: Target,
    ) -> Result<Self, Error> {
        options.validate()?;
        let known = warploom_front::Options {
            num_warps: options.num_warps,
            cluster: options.cluster,
            capability: target.capability(),
            debug: options.debug,
            default_precision: env::var("TRITON_F32_DEFAULT").ok(),
        };
        let function = contain("the front end", || Ok(warploom_front::build(definition, arguments, &known)?))?;
        let issuing = match env::var("WARPLOOM_ISSUE").ok().filter(|form| !form.is_empty()) {
            Some(form) => form.parse().map_err(|problem| Error::Invalid(format!("WARPLOOM_ISSUE: {problem}")))?,
            None => Issuing::default(),
        };
        // Each variant has its own folder, so that one does not overwrite another.
        let dump = env::var_os("WARPLOOM_DUMP").filter(|folder| !folder.is_empty()).map(|folder| {
            let variant = FxBuildHasher.hash_one((&definition.source().text, arguments, options, target, issuing));
            PathBuf::from(folder).join(format!("{:.60}-{:08x}", function.name, variant as u32))
        });
        let params = arguments.iter().scan(0, |end, argument| {
            let start = *end;
            *end += param_count(argument);
            Some(start..*end)
        });
        Ok(Self { function, params: params.collect(), options: *options, target, issuing, dump })
    }

    pub(crate) fn ir(&self) -> String {
        self.function.to_string()
    }

    pub fn compile(self) -> Result<CompiledKernel, Error> {
        let Self { function, params, options, target, issuing, dump } = self;
        let (name, sources) = (function.name.clone(), function.sources.clone());
        let unwritable = |error| Error::Invalid(format!("cannot write to WARPLOOM_DUMP: {error}"));
        if let Some(folder) = &dump {
            fs::create_dir_all(folder).map_err(unwritable)?;
        }
        let settings = compiler::Options {
            target,
            num_warps: options.num_warps,
            num_stages: options.num_stages.max(1),
            cluster: options.cluster,
            fuse_multiply_add: options.fuse_multiply_add,
            max_registers: options.max_registers.map(|count| count.min(255)),
            issuing,
            dump,
        };
        let mut code = contain("the compiler", || {
            compile_cached(function, &settings).map_err(|error| match error {
                compiler::Error::Kernel(diagnostic) => Error::mistake(&diagnostic, &sources, false),
                compiler::Error::OutOfResources { diagnostic, resource, required, limit } => {
                    let report = diagnostic.render(&sources);
                    Error::OutOfResources(Box::new(OutOfResources { resource, required, limit, report }))
                }
                compiler::Error::Internal(message) => Error::Internal(message),
            })
        })?;
        if let Some(folder) = &settings.dump {
            fs::write(folder.join(format!("{name:.60}.ptx")), &code.ptx).map_err(unwritable)?;
        }
        let wrap = |code, overlapping| CompiledKernel {
            name: name.clone(),
            code,
            overlapping,
            sources: sources.clone(),
            options,
            target,
            params: params.clone(),
            simulated: OnceLock::new(),
            loaded: OnceLock::new(),
        };
        let overlapping = code.overlapping.take().map(|code| Box::new(wrap(*code, None)));
        Ok(wrap(code, overlapping))
    }
}

impl CompiledKernel {
    /// Wraps PTX that another compiler made.
    pub(crate) fn foreign(code: compiler::Kernel, sources: Sources, target: Target) -> Self {
        let (name, options) = (code.entry.clone(), Options { cluster: code.cluster, ..Options::default() });
        let (params, simulated, loaded) = Default::default();
        Self { name, code, overlapping: None, sources, options, target, params, simulated, loaded }
    }

    /// The name of the entry point in the PTX.
    pub fn entry(&self) -> &str {
        &self.code.entry
    }

    pub fn ptx(&self) -> &str {
        &self.code.ptx
    }

    /// For each plain loop of loads and dots, its line and a sentence on whether it loads ahead, and why.
    pub fn loops(&self) -> &[(u32, String)] {
        &self.code.loops
    }

    /// The architecture, such as `sm_90a`.
    pub fn target(&self) -> &'static str {
        self.target.name()
    }

    /// The size of a block.
    pub fn threads(&self) -> u32 {
        self.code.threads
    }

    /// The shared memory of a block.
    pub fn shared_bytes(&self) -> u32 {
        self.code.shared_bytes
    }

    /// Loads the kernel now rather than at its first launch. On a GPU, that assembles it and tells what it uses.
    pub fn load(&self, device: Device) -> Result<Option<Usage>, Error> {
        match device {
            Device::Simulator => crate::simulator::load(self).map(|_| None),
            Device::Gpu(ordinal) => gpu::load(self, ordinal).map(|loaded| Some(loaded.usage)),
        }
    }

    /// Whether the kernel may write through its `index`-th argument, or through any part of it.
    pub fn writes(&self, index: usize) -> bool {
        self.params.get(index).is_some_and(|params| params.clone().any(|param| self.writes_param(param)))
    }

    /// A copy that runs other PTX. Tests use it to plant faults that the compiler does not make.
    #[doc(hidden)]
    pub fn simulating(&self, ptx: &str) -> Result<Self, Error> {
        let program = warploom_sim::Program::load(ptx).map_err(|error| Error::Invalid(error.to_string()))?;
        let code = compiler::Kernel { ptx: ptx.into(), ..self.code.clone() };
        let (name, sources) = (self.name.clone(), self.sources.clone());
        let (params, simulated, loaded) = (self.params.clone(), program.into(), OnceLock::new());
        Ok(Self { name, code, overlapping: None, sources, params, simulated, loaded, ..*self })
    }

    pub(crate) fn writes_param(&self, param: usize) -> bool {
        self.code.writes.get(param) != Some(&false)
    }
}

impl fmt::Debug for CompiledKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompiledKernel").field("name", &self.name).field("target", &self.target).finish_non_exhaustive()
    }
}

/// The front end has inlined every helper and folded every global, so the IR with its sources and the options are all
/// that the result depends on. The driver keeps the assembled code in a cache of its own, where the PTX is the key.
fn compile_cached(function: Function, settings: &compiler::Options) -> Result<compiler::Kernel, compiler::Error> {
    let entry = settings.dump.is_none().then(|| Entry::new("kernels", &(&function, settings))).flatten();
    if let Some(code) = entry.as_ref().and_then(Entry::load) {
        return Ok(code);
    }
    let start = Instant::now();
    let code = compiler::compile(function, settings)?;
    if let Some(entry) = entry.filter(|_| start.elapsed() >= WORTH_KEEPING) {
        entry.save(&code);
    }
    Ok(code)
}

fn param_count(argument: &Argument) -> usize {
    match argument {
        Argument::Constant(_) => 0,
        Argument::Value { .. } => 1,
        Argument::Thread(argument) => argument.params(),
        Argument::Descriptor { block, .. } => 1 + 2 * block.len(),
        Argument::Tuple(items) => items.iter().map(param_count).sum(),
        Argument::Named(_, tuple) => param_count(tuple),
    }
}
