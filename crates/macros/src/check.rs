//! Finds the kernel, and compiles it as far as its parameters' types are known.

use std::path::{Path, PathBuf};
use std::{env, fs};

use warploom_compiler as compiler;
use warploom_front::{Argument, Constant, Declared, Definition, Module, ThreadArgument};

use crate::request::Request;

pub struct Checked {
    /// As errors show it, and in full.
    pub shown: String,
    pub file: String,
    pub definition: Definition,
    pub declared: Vec<Option<Declared>>,
}

/// An error is a rendered report.
pub fn check(request: &Request) -> Result<Checked, String> {
    let path = find(&request.path.value())?;
    let shown = path.display().to_string();
    let unreadable = |error| format!("cannot read {shown}: {error}");
    let (source, file) = (fs::read_to_string(&path).map_err(unreadable)?, path.canonicalize().map_err(unreadable)?);
    let render = |error: warploom_front::Error| error.to_string();
    let definition = Module::parse(&shown, &source).map_err(render)?.choose(&shown, request.kernel.as_deref())?;
    let given: Vec<(&str, &str)> = request.given.iter().map(|(name, text)| (&**name, &**text)).collect();
    let declared = definition.declare(&given).map_err(render)?;
    match declared.iter().all(|declared| declared.as_ref().and_then(Declared::argument).is_some()) {
        true => compile(&definition, definition.arguments(&declared).map_err(render)?, request)?,
        false => definition.check_spelling().map_err(render)?,
    }
    Ok(Checked { shown, file: file.display().to_string(), definition, declared })
}

/// Beside the Rust file, as for `include_str!`, or else beside the package's manifest.
fn find(path: &str) -> Result<PathBuf, String> {
    let caller = proc_macro::is_available().then(|| proc_macro::Span::call_site().local_file()).flatten();
    let beside = caller.and_then(|file| file.parent().map(Path::to_owned));
    let folders = beside.into_iter().chain(env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from));
    let candidates: Vec<PathBuf> = folders.map(|folder| folder.join(path)).collect();
    candidates.iter().find(|candidate| candidate.is_file()).cloned().ok_or_else(|| {
        let tried: Vec<String> = candidates.iter().map(|candidate| candidate.display().to_string()).collect();
        format!("there is no file {}", tried.join(" or "))
    })
}

fn compile(definition: &Definition, mut arguments: Vec<Argument>, request: &Request) -> Result<(), String> {
    let domain = definition.domain_rank().filter(|_| definition.is_thread_level());
    arguments.extend(domain.map(|rank| Argument::Thread(ThreadArgument::Domain(rank))));
    let compiler::Options { num_warps, cluster, target, .. } = request.options;
    let debug = request.debug || matches!(definition.setting("debug"), Ok(Some(Constant::Bool(true))));
    let known =
        warploom_front::Options { num_warps, cluster, capability: target.capability(), debug, ..Default::default() };
    let function = warploom_front::build(definition, &arguments, &known).map_err(|error| error.to_string())?;
    let sources = function.sources.clone();
    compiler::compile(function, &request.options).map(drop).map_err(|error| match error {
        compiler::Error::Kernel(diagnostic) | compiler::Error::OutOfResources { diagnostic, .. } => {
            diagnostic.render(&sources)
        }
        compiler::Error::Internal(message) => format!("internal error, which is a bug in Warploom: {message}"),
    })
}
