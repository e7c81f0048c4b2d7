//! Writes results so that a failure or an interruption leaves what was there before.

use std::path::Path;
use std::{fs, io, process};

use warploom::Error;

/// Fails now, rather than after a long run, if the folder is missing or the file is the kernel's own.
pub fn check_output(path: &Path, source: &Path) -> Result<(), Error> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let problem = match path.canonicalize() {
        Ok(known) if source.canonicalize().is_ok_and(|source| source == known) => "it is the input",
        _ if path.is_dir() => "it is a folder",
        _ if !folder.is_dir() => "its folder does not exist",
        _ => return Ok(()),
    };
    Err(Error::Invalid(format!("cannot write {}: {problem}", path.display())))
}

pub fn write(path: &Path, contents: &[u8]) -> Result<(), Error> {
    replace(path, contents).map_err(|error| Error::Invalid(format!("cannot write {}: {error}", path.display())))
}

fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    // A link is followed, and a device or a pipe is written to.
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    let old = fs::metadata(&path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return fs::write(path, contents);
    }
    let staged = path.with_file_name(format!(".warploom-{}", process::id()));
    let written = fs::write(&staged, contents)
        .and_then(|()| old.map_or(Ok(()), |old| fs::set_permissions(&staged, old.permissions())))
        .and_then(|()| fs::rename(&staged, &path));
    written.inspect_err(|_| drop(fs::remove_file(&staged)))
}
