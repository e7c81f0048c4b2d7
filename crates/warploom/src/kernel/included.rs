//! What the function that `include_kernel!` writes does when it is called.

use std::sync::OnceLock;

use warploom_front::{Annotation, Argument, Declared, ThreadArgument};
use warploom_ir::Elem;

use super::{Kernel, Threads};
use crate::call::Call;
use crate::{Arg, Error, Options, Stream};

/// A kernel whose source is in the program. It is parsed at its first launch.
pub struct Included {
    path: &'static str,
    source: &'static str,
    name: &'static str,
    /// The types and the constants that the macro was given.
    given: &'static [(&'static str, &'static str)],
    parsed: OnceLock<Result<Parsed, Error>>,
}

/// With each parameter's type, where it is known.
type Parsed = (Kernel, Vec<Option<Declared>>);

impl Included {
    pub const fn new(
        path: &'static str,
        source: &'static str,
        name: &'static str,
        given: &'static [(&'static str, &'static str)],
    ) -> Self {
        Self { path, source, name, given, parsed: OnceLock::new() }
    }

    /// `args` are for the parameters that are not declared as constants.
    ///
    /// # Safety
    ///
    /// As for [`Kernel::launch`].
    pub unsafe fn launch(
        &self,
        threads: Threads<'_>,
        args: &[Arg<'_>],
        options: Options,
        stream: Stream,
    ) -> Result<(), Error> {
        let (kernel, declared) = self.parsed.get_or_init(|| self.parse()).as_ref().map_err(Clone::clone)?;
        let (mut call, mut args) = (Call::default(), args.iter());
        for (index, declared) in declared.iter().enumerate() {
            if let Some(Declared::Constant(constant)) = declared {
                call.constant(constant.clone());
                continue;
            }
            kernel.bind_one(&mut call, index, args.next())?;
            if let Some(declared) = declared.as_ref().filter(|declared| !admits(declared, &call.arguments()[index])) {
                let problem = format_args!("the kernel was included for `{declared}`, and this is not one");
                return Err(Error::argument(&kernel.rules[index].name, problem));
            }
        }
        // SAFETY: the caller's promise.
        unsafe { kernel.start(&mut call, None, threads, &Options { stream, ..options }) }.map(drop)
    }

    fn parse(&self) -> Result<Parsed, Error> {
        let mut kernel = Kernel::from_source(self.path, self.source, self.name)?;
        let declared = kernel.definition.declare(self.given)?;
        for (rule, declared) in kernel.rules.iter_mut().zip(&declared) {
            if let Some(Declared::Value { elem: Elem::Num(dtype), .. }) = declared {
                rule.annotation = Annotation::Scalar(*dtype);
            }
        }
        kernel.for_threads = kernel.for_threads.map(|_| declared.clone());
        Ok((kernel, declared))
    }
}

/// Whether the argument has the type that the build checked. A launch finds out alignment for itself.
fn admits(declared: &Declared, argument: &Argument) -> bool {
    match (declared, argument) {
        (Declared::Value { elem, .. }, Argument::Value { elem: given, .. }) => elem == given,
        (Declared::Descriptor { dtype, block, .. }, Argument::Descriptor { dtype: given, block: shape, .. }) => {
            (dtype, block) == (given, shape)
        }
        (Declared::Array { .. }, Argument::Thread(ThreadArgument::Array { .. })) => true,
        (Declared::Vector(_), Argument::Thread(ThreadArgument::Vector(_))) => true,
        _ => false,
    }
}
