//! A kernel as a Rust program sees it: one function of a source file, and its variants.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs};

use warploom_front::{Constant, Definition, Module};

use crate::call::{Call, Rule};
use crate::compile::Draft;
use crate::error::contain;
use crate::launch::{Launch, launch};
use crate::variants::Variants;
use crate::{Arg, CompiledKernel, Descriptor, Device, Error, Options, device};

/// A `@jit` function. Threads may share it.
pub struct Kernel {
    definition: Definition,
    rules: Vec<Rule>,
    variants: Variants<Arc<CompiledKernel>>,
}

impl Kernel {
    /// The function called `name` in a file. The file is parsed, not run.
    pub fn from_file(path: impl AsRef<Path>, name: &str) -> Result<Self, Error> {
        let shown = path.as_ref().display().to_string();
        let source =
            fs::read_to_string(path).map_err(|error| Error::Invalid(format!("cannot read {shown}: {error}")))?;
        Self::from_source(&shown, &source, name)
    }

    /// As [`Kernel::from_file`], with the file's text. The path appears in errors.
    pub fn from_source(path: &str, source: &str, name: &str) -> Result<Self, Error> {
        let module = contain("the parser", || Ok(Module::parse(path, source)?))?;
        let definition = module.function(name).ok_or_else(|| {
            let names: Vec<String> = module.functions().map(|function| function.name().to_owned()).collect();
            Error::Invalid(format!("{path} has no kernel `{name}`; it has [{}]", names.join(", ")))
        })?;
        let rules = definition.parameters().iter().map(Rule::new).collect();
        Ok(Self { definition, rules, variants: Variants::default() })
    }

    /// The variant that a launch with these arguments would run.
    pub fn compile(&self, args: &[Arg<'_>], options: &Options) -> Result<Arc<CompiledKernel>, Error> {
        let mut call = Call::default();
        self.bind(&mut call, args)?;
        self.variant(&call, call.device().unwrap_or_else(Device::best), options)
    }

    /// Runs a grid of programs on the device that holds the tensors. There is one argument for each parameter,
    /// constexprs included; trailing ones with defaults may be left out.
    ///
    /// A GPU only queues the launch. The simulator has finished when this returns.
    ///
    /// # Safety
    ///
    /// Nothing else may write the memory that the kernel touches, or read what it writes, until it has ended. On a
    /// GPU the kernel must also stay inside its tensors, which the simulator checks and the hardware does not.
    pub unsafe fn launch(
        &self,
        grid: [u32; 3],
        args: &[Arg<'_>],
        options: &Options,
    ) -> Result<Arc<CompiledKernel>, Error> {
        let mut call = Call::default();
        self.bind(&mut call, args)?;
        let device = call.device().unwrap_or_else(Device::best);
        let compiled = self.variant(&call, device, options)?;
        let request = Launch { device, grid: grid.map(u64::from), stream: options.stream, interrupted: None };
        // SAFETY: the variant is this call's, and our caller vouches for the rest.
        unsafe { launch(&compiled, &call, &request)? };
        Ok(compiled)
    }

    fn variant(&self, call: &Call<'_>, device: Device, options: &Options) -> Result<Arc<CompiledKernel>, Error> {
        let target = device::target(device)?;
        let compile = || Draft::new(&self.definition, call.arguments(), options, target)?.compile().map(Arc::new);
        self.variants.get_or_make(call.arguments(), options, target, compile, Arc::clone)
    }

    fn bind<'a>(&'a self, call: &mut Call<'a>, args: &[Arg<'a>]) -> Result<(), Error> {
        if args.len() > self.rules.len() {
            let (name, expected) = (self.definition.name(), self.rules.len());
            return Err(Error::Invalid(format!("`{name}` takes {expected} arguments, and got {}", args.len())));
        }
        for (index, rule) in self.rules.iter().enumerate() {
            match args.get(index) {
                Some(arg) => push(call, rule, arg)?,
                None => match contain("the front end", || Ok(self.definition.default(index)?))? {
                    Some(Constant::Bool(value)) => call.bool(rule, value)?,
                    Some(Constant::Int(value)) => call.int(rule, value)?,
                    Some(Constant::Float(value)) => call.float(rule, value)?,
                    Some(constant) => call.constant(constant),
                    None => return Err(Error::argument(&rule.name, "it is missing, and has no default")),
                },
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.definition.name()).finish()
    }
}

fn push<'a>(call: &mut Call<'a>, rule: &'a Rule, arg: &Arg<'a>) -> Result<(), Error> {
    match arg {
        Arg::None => call.constant(Constant::None),
        Arg::Str(text) => call.constant((*text).into()),
        Arg::DType(dtype) => call.constant((*dtype).into()),
        Arg::Bool(value) => call.bool(rule, *value)?,
        Arg::Int(value) => call.int(rule, *value)?,
        Arg::Float(value) => call.float(rule, *value)?,
        Arg::Tensor(tensor) => call.tensor(rule, *tensor)?,
        Arg::Descriptor(Descriptor { base, shape, strides, block, padding }) => {
            call.descriptor(rule, *base, shape, strides, block, *padding)?;
        }
        Arg::Tuple(items) => {
            items.iter().try_for_each(|item| push(call, rule, item))?;
            call.tuple(items.len());
        }
    }
    Ok(())
}
