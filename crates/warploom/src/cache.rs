//! Results on disk, in `WARPLOOM_CACHE_DIR`, which any number of processes may share.
//!
//! An entry appears whole or not at all. One that is damaged is a miss, and a folder that cannot be written costs only
//! the time to compute things again. So nothing here returns an error.
//!
//! Compiled code belongs to the build that made it, and the oldest is evicted. Measurements last: every later release
//! finds and reads them, so their digest and their encoding never change.

use std::fmt::Debug;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;
use std::{env, fs};

use serde::Serialize;
use serde::de::DeserializeOwned;
use siphasher::sip128::SipHasher13;

/// Our subfolders. The folder may be one that holds other things too.
const KINDS: [&str; 2] = ["kernels", "tuning/1"];
/// The bytes that one kind of a build's entries may take.
const CAPACITY: u64 = 1 << 30;
/// One save in so many looks for entries to evict.
const SWEEP_EVERY: u128 = 256;

/// The size and the date of the file that holds this code. Builds from source share a version number.
static BUILD: OnceLock<Option<(u64, SystemTime)>> = OnceLock::new();

/// The place of one value. The file holds a checksum of the key and the value, then the value.
pub struct Entry {
    path: PathBuf,
    key: u128,
    lasts: bool,
}

impl Entry {
    /// `kind` names a subfolder. The key is whatever `Debug` prints, so it covers a field as soon as there is one.
    ///
    /// There is no entry if there is no folder, or no way to tell this build from others.
    pub fn new(kind: &str, key: &dyn Debug) -> Option<Self> {
        let build = BUILD.get_or_init(|| identify(&env::current_exe().ok()?)).as_ref()?;
        let entry = Self::lasting(kind, &format!("{:?}", (env!("CARGO_PKG_VERSION"), build, key)))?;
        Some(Self { lasts: false, ..entry })
    }

    /// An entry that all builds share, and that is never evicted. `kind` must include the version of its format.
    pub fn lasting(kind: &str, key: &str) -> Option<Self> {
        let key = digest(key.as_bytes());
        Some(Self { path: folder()?.join(kind).join(format!("{key:032x}")), key, lasts: true })
    }

    pub fn load<T: DeserializeOwned>(&self) -> Option<T> {
        let bytes = fs::read(&self.path).ok()?;
        let (checksum, value) = bytes.split_first_chunk()?;
        (*checksum == self.checksum(value)).then(|| postcard::from_bytes(value).ok())?
    }

    pub fn save<T: Serialize>(&self, value: &T) {
        let (Ok(value), Some(folder)) = (postcard::to_extend(value, Vec::new()), self.path.parent()) else { return };
        // Processes on several machines may share the folder, and a forked one shares its parent's random state.
        let staged = self.path.with_extension(format!("{:x}", RandomState::new().hash_one(std::process::id())));
        let written = fs::create_dir_all(folder)
            .and_then(|()| fs::write(&staged, [&self.checksum(&value)[..], &value].concat()))
            .and_then(|()| fs::rename(&staged, &self.path));
        if written.is_err() {
            let _ = fs::remove_file(&staged);
        } else if !self.lasts && self.key.is_multiple_of(SWEEP_EVERY) {
            evict(folder, CAPACITY);
        }
    }

    fn checksum(&self, value: &[u8]) -> [u8; 16] {
        (digest(value) ^ self.key).to_le_bytes()
    }
}

/// Says that this code is in a shared library, not in the program's own file. A binding calls it as it is loaded.
pub fn set_library(path: &Path) {
    BUILD.get_or_init(|| identify(path));
}

fn identify(path: &Path) -> Option<(u64, SystemTime)> {
    let file = fs::metadata(path).ok()?;
    Some((file.len(), file.modified().ok()?))
}

pub fn folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    variable("WARPLOOM_CACHE_DIR").or_else(|| Some(caches()?.join("warploom")))
}

/// The entries of one kind.
pub struct Shelf {
    pub kind: &'static str,
    /// The date, the size and the path of each.
    pub files: Vec<(SystemTime, u64, PathBuf)>,
}

/// Every kind that has entries.
pub fn shelves() -> Vec<Shelf> {
    let shelf = |kind| Some(Shelf { kind, files: entries(&folder()?.join(kind)) });
    KINDS.into_iter().filter_map(shelf).filter(|shelf| !shelf.files.is_empty()).collect()
}

/// Any other file in the folder is not ours to count or to remove.
fn entries(folder: &Path) -> Vec<(SystemTime, u64, PathBuf)> {
    let describe = |file: fs::DirEntry| {
        let (path, facts) = (file.path(), file.metadata().ok()?);
        let name = path.file_stem()?.to_str()?;
        let ours = facts.is_file() && name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        ours.then_some((facts.modified().ok()?, facts.len(), path))
    };
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(describe).collect()
}

/// Removes the oldest entries until the rest fit.
fn evict(folder: &Path, capacity: u64) {
    let mut files = entries(folder);
    files.sort_unstable_by(|a, b| b.cmp(a));
    let mut total = 0;
    for (_, bytes, path) in files {
        total += bytes;
        if total > capacity {
            let _ = fs::remove_file(path);
        }
    }
}

fn digest(bytes: &[u8]) -> u128 {
    SipHasher13::new().hash(bytes).as_u128()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn eviction_keeps_the_newest_entries_and_every_other_file() {
        let folder = env::temp_dir().join(format!("warploom-eviction-{}", std::process::id()));
        fs::create_dir_all(&folder).unwrap();
        let names = ["notes".to_owned(), format!("{:032x}", 3), format!("{:032x}", 1), format!("{:032x}", 2)];
        for (age, name) in (0..).zip(&names) {
            fs::write(folder.join(name), [0; 100]).unwrap();
            let file = fs::File::options().write(true).open(folder.join(name)).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(age)).unwrap();
        }
        evict(&folder, 250);
        assert_eq!(names.map(|name| folder.join(name).exists()), [true, false, true, true]);
        fs::remove_dir_all(folder).unwrap();
    }
}
