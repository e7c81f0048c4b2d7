//! `warploom compile`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, json};
use warploom::Error;
use warploom::binding::{self, Ahead, CFiles};

use crate::files;
use crate::report::Report;
use crate::syntax::{Compile, Emit};

pub fn compile(request: &Compile) -> Result<Report, Error> {
    let kernel = binding::open(&request.file, request.settings.kernel.as_deref())?;
    let given: Vec<(&str, &str)> = request.types.iter().map(|(name, text)| (&**name, &**text)).collect();
    let ahead = Ahead::new(&kernel, &given, request.target.as_deref(), &request.settings.options())?;
    let (compiled, name) = (&ahead.compiled, kernel.definition().name());
    let signature: Map<_, _> = ahead.signature.iter().map(|(name, ty)| (name.clone(), ty.to_string().into())).collect();
    let mut json = json!({
        "kernel": name,
        "entry": compiled.entry(),
        "target": compiled.target(),
        "threads": compiled.threads(),
        "shared_bytes": compiled.shared_bytes(),
        "signature": signature,
    });
    let code = match request.emit {
        Emit::Ir => Some(ahead.ir.clone()),
        Emit::Ptx => Some(compiled.ptx().into()),
        Emit::Sass => Some(binding::assemble(compiled)?.sass()?),
        Emit::C => None,
    };
    let outputs = match (code, &request.output) {
        (Some(code), None) => {
            json["code"] = code.as_str().into();
            return Ok(Report::new(code, json));
        }
        (Some(code), Some(path)) => vec![(path.clone(), code)],
        (None, None) => c_files(&ahead, Path::new(name), request.disjoint)?,
        (None, Some(folder)) if folder.as_os_str().as_encoded_bytes().ends_with(b"/") || folder.is_dir() => {
            c_files(&ahead, &folder.join(name), request.disjoint)?
        }
        (None, Some(stem)) => c_files(&ahead, stem, request.disjoint)?,
    };
    outputs.iter().try_for_each(|(path, _)| files::check_output(path, &request.file))?;
    outputs.iter().try_for_each(|(path, text)| files::write(path, text.as_bytes()))?;
    let paths: Vec<String> = outputs.iter().map(|(path, _)| path.display().to_string()).collect();
    let text = format!("compiled `{name}` for {} into {}\n", compiled.target(), paths.join(" and "));
    json["files"] = paths.into();
    Ok(Report::new(text, json))
}

fn c_files(ahead: &Ahead, path: &Path, disjoint: bool) -> Result<Vec<(PathBuf, String)>, Error> {
    let has_suffix = path.extension().is_some_and(|suffix| suffix == "c" || suffix == "h");
    let stem = if has_suffix { path.with_extension("") } else { path.into() };
    let name = stem.file_name().ok_or_else(|| Error::Invalid(format!("{} names no file", path.display())))?;
    let CFiles { header, source } = ahead.to_c(&name.to_string_lossy(), disjoint)?;
    let outputs = vec![(stem.with_added_extension("h"), header), (stem.with_added_extension("c"), source)];
    // The user named at most one of the two, and a program's own source often has its kernel's name.
    let is_foreign =
        |path| fs::read(path).is_ok_and(|old| !old.is_empty() && !old.starts_with(CFiles::TITLE.as_bytes()));
    match outputs.iter().find(|(path, _)| is_foreign(path)) {
        Some((path, _)) => Err(Error::Invalid(format!(
            "{} exists, and Warploom did not write it: remove it, or give another name with -o",
            path.display()
        ))),
        None => Ok(outputs),
    }
}
