//! Results on disk, in `WARPLOOM_CACHE_DIR`, which any number of processes may share.
//!
//! An entry appears whole or not at all. One that is damaged, or that another build of Warploom wrote, is a miss, and
//! a folder that cannot be written costs only the time to compute things again. So nothing here returns an error.

use std::fmt::Debug;
use std::hash::{BuildHasher, DefaultHasher, Hasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;
use std::{env, fs};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The size and the date of the file that holds this code. Builds from source share a version number.
static BUILD: OnceLock<Option<(u64, SystemTime)>> = OnceLock::new();

/// The place of one value. The file holds a checksum of the key and the value, then the value.
pub struct Entry {
    path: PathBuf,
    key: u128,
}

impl Entry {
    /// `kind` names a subfolder. The key is whatever `Debug` prints, so it covers a field as soon as there is one.
    ///
    /// There is no entry if there is no folder, or no way to tell this build from others.
    pub fn new(kind: &str, key: &dyn Debug) -> Option<Self> {
        let build = BUILD.get_or_init(|| identify(&env::current_exe().ok()?)).as_ref()?;
        let key = digest(format!("{:?}", (env!("CARGO_PKG_VERSION"), build, key)).as_bytes());
        Some(Self { path: folder()?.join(kind).join(format!("{key:032x}")), key })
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

fn folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    variable("WARPLOOM_CACHE_DIR").or_else(|| Some(caches()?.join("warploom")))
}

/// The standard hasher may change between releases of Rust, but no entry outlives its build.
fn digest(bytes: &[u8]) -> u128 {
    let half = |salt: u8| {
        let mut hasher = DefaultHasher::new();
        hasher.write_u8(salt);
        hasher.write(bytes);
        u128::from(hasher.finish())
    };
    half(0) << 64 | half(1)
}
