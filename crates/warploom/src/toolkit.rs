//! NVIDIA's assembler and disassembler. Nothing needs them to run a kernel; they only show what the driver makes of it.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::{env, fs, process};

use crate::{CompiledKernel, Error};

/// Where pip's packages keep the programs, below `site-packages`.
const PIP_FOLDERS: [&str; 3] = ["nvidia/cu13/bin", "nvidia/cuda_nvcc/bin", "triton/backends/nvidia/bin"];

static PACKAGE_ROOTS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Says where the running Python finds its packages, which need not be in an environment that is active.
pub fn set_package_roots(roots: Vec<PathBuf>) {
    *PACKAGE_ROOTS.lock().unwrap_or_else(PoisonError::into_inner) = roots;
}

/// Looks on `PATH`, in the CUDA toolkit, and then among Python's packages.
pub fn find(program: &str) -> Option<PathBuf> {
    let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let path = env::var_os("PATH").unwrap_or_default();
    let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(folder).chain(["/usr/local/cuda".into()]);
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(folder);
    let pythons = environments.filter_map(|root| fs::read_dir(root.join("lib")).ok()).flatten().flatten();
    let mut roots = PACKAGE_ROOTS.lock().unwrap_or_else(PoisonError::into_inner).clone();
    roots.extend(pythons.map(|python| python.path().join("site-packages")));
    let pip = PIP_FOLDERS.iter().flat_map(|folder| roots.iter().map(move |root| root.join(folder)));
    let folders = env::split_paths(&path).chain(toolkits.map(|root| root.join("bin"))).chain(pip);
    folders.filter(|folder| folder.is_absolute()).map(|folder| folder.join(program)).find(|file| file.is_file())
}

/// A kernel's machine code, in a folder that lasts as long as this does.
pub struct Assembly {
    /// What `ptxas --verbose` said.
    pub log: String,
    folder: PathBuf,
}

pub fn assemble(kernel: &CompiledKernel) -> Result<Assembly, Error> {
    assemble_entry(kernel.ptx(), kernel.entry(), kernel.target())
}

pub(crate) fn assemble_entry(ptx: &str, entry: &str, target: &str) -> Result<Assembly, Error> {
    let folder = env::temp_dir().join(format!("warploom-{:x}", RandomState::new().hash_one(process::id())));
    let unwritable = |error| Error::Device(format!("cannot write to {}: {error}", env::temp_dir().display()));
    fs::create_dir(&folder).map_err(unwritable)?;
    let mut assembly = Assembly { log: String::new(), folder };
    fs::write(assembly.folder.join("kernel.ptx"), ptx).map_err(unwritable)?;
    let arguments = ["--verbose", "--gpu-name", target, "--entry", entry, "kernel.ptx", "-o", "kernel.cubin"];
    assembly.log = run("ptxas", &arguments, &assembly.folder)?;
    Ok(assembly)
}

impl Assembly {
    pub fn sass(&self) -> Result<String, Error> {
        run("nvdisasm", &["--print-code", "kernel.cubin"], &self.folder)
    }
}

impl Drop for Assembly {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

fn run(program: &str, arguments: &[&str], folder: &Path) -> Result<String, Error> {
    let advice = "install the CUDA toolkit, or `pip install nvidia-cuda-nvcc nvidia-cuda-nvdisasm`";
    let path = find(program).ok_or_else(|| Error::Device(format!("`{program}` was not found: {advice}")))?;
    let output = Command::new(&path).args(arguments).current_dir(folder).output();
    let output = output.map_err(|error| Error::Device(format!("cannot run {}: {error}", path.display())))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(Error::Device(format!("{} failed:\n{text}", path.display()))) }
}
