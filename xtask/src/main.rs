//! The project's development commands, run as `cargo xtask COMMAND`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitCode};
use std::{env, fs};

const USAGE: &str = "\
usage: cargo xtask COMMAND

  test [PYTEST ARGUMENTS]  install the tools, then run every linter and every test
                           (`--device cuda` runs the kernels on a GPU)
  develop [--release]      build the Python extension into python/warploom, for use with PYTHONPATH=python
                           (`--release` builds what a wheel holds, for benchmarks)";

type Outcome<T = ()> = Result<T, String>;

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let outcome = match arguments.split_first() {
        Some((command, rest)) if command == "test" => test(rest),
        Some((command, [])) if command == "develop" => develop("develop"),
        Some((command, [flag])) if command == "develop" && flag == "--release" => develop("release"),
        _ => Err(USAGE.into()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("{message}");
            ExitCode::FAILURE
        }
    }
}

/// The quick checks come first, so that a slip costs seconds.
fn test(pytest_arguments: &[String]) -> Outcome {
    run(&mut cargo(&["fmt", "--all", "--check"]))?;
    let python = install_tools()?;
    let module = |arguments: &[&str]| {
        let mut command = command(&python, &["-m"]);
        command.args(arguments).env("PYTHONPATH", root().join("python"));
        command
    };
    run(&mut module(&["ruff", "check"]))?;
    run(&mut module(&["ruff", "format", "--check"]))?;
    run(&mut module(&["mypy"]))?;
    run(&mut cargo(&["clippy", "--workspace", "--all-targets", "--", "-D", "warnings"]))?;
    // Tests that need ptxas or Triton find them in the environment.
    let environment = python.ancestors().nth(2).unwrap_or(root());
    run(cargo(&["test", "--workspace", "--exclude", "warploom-python"]).env("VIRTUAL_ENV", environment))?;
    run(&mut cargo(&["run", "--example", "matmul"]))?;
    develop("develop")?;
    run(module(&["pytest"]).args(pytest_arguments))
}

/// Builds the extension and puts it in the source tree.
fn develop(profile: &str) -> Outcome {
    run(&mut cargo(&["build", "--package", "warploom-python", "--profile", profile]))?;
    let target = root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()));
    let library = format!("{}warploom_python{}", env::consts::DLL_PREFIX, env::consts::DLL_SUFFIX);
    let built = target.join(profile).join(library);
    let package = root().join("python/warploom");
    let placed = package.join(if cfg!(windows) { "_native.pyd" } else { "_native.abi3.so" });
    // Overwriting a library would crash the processes that have it mapped; a rename leaves them the old one.
    let staged = package.join(format!(".staged-{}.so", process::id()));
    fs::copy(&built, &staged)
        .and_then(|_| fs::rename(&staged, &placed))
        .map_err(|error| format!("cannot copy {} to {}: {error}", built.display(), placed.display()))
}

/// Fills the active virtual environment, or else `.venv`, and returns its interpreter.
fn install_tools() -> Outcome<PathBuf> {
    let environment = env::var_os("VIRTUAL_ENV").map_or_else(|| root().join(".venv"), PathBuf::from);
    let python = environment.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" });
    if !python.exists() {
        run(command(if cfg!(windows) { "python" } else { "python3" }, &["-m", "venv"]).arg(&environment))?;
    }
    let install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", "xtask/requirements.txt"];
    run(&mut command(&python, &install))?;
    Ok(python)
}

fn cargo(arguments: &[&str]) -> Command {
    let mut command = command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()), arguments);
    // The interpreter that loads the extension supplies Python's symbols, so nothing links to libpython.
    command.env("PYO3_BUILD_EXTENSION_MODULE", "1");
    command
}

fn command(program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(root());
    command
}

fn run(command: &mut Command) -> Outcome {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
    eprintln!("$ {line}");
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("`{line}` failed with {status}")),
        Err(error) => Err(format!("cannot run `{line}`: {error}")),
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}
