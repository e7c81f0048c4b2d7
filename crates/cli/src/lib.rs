//! The `warploom` command. It converts arguments and files, calls the `warploom` crate, and prints.
//!
//! It is a library so that the Python extension can offer the same command without a second copy of the compiler.

mod cache;
mod compile;
mod doctor;
mod files;
mod npy;
mod report;
mod run;
mod syntax;
mod values;

use std::ffi::OsString;

use clap::Parser;
use warploom::Error;

use self::report::Report;
use self::syntax::{Command, Line};

/// Runs a command line, whose first word is the program, and returns the exit code.
pub fn main(words: Vec<OsString>) -> u8 {
    let line = match Line::try_parse_from(&words) {
        Ok(line) => line,
        Err(error) if error.use_stderr() && words.iter().any(|word| word == "--json") => {
            return report::print(Err(Error::Invalid(error.to_string())), true);
        }
        Err(error) => {
            let _ = error.print();
            return error.exit_code() as u8;
        }
    };
    warploom::binding::skip_announcement();
    report::print(warploom::binding::contain("the command", || execute(&line.command)), line.json)
}

fn execute(command: &Command) -> Result<Report, Error> {
    match command {
        Command::Compile(request) => compile::compile(request),
        Command::Run { launch, device, timeout: None } => run::run(launch, device.resolve()?),
        Command::Run { launch, device, timeout: Some(limit) } => {
            warploom::bound_waits(*limit, || run::run(launch, device.resolve()?))
        }
        Command::Check { launch } => run::check(launch),
        Command::Profile { launch, device, output } => run::profile(launch, device.resolve()?, output.as_deref()),
        Command::Doctor => Ok(doctor::examine()),
        Command::Cache { action } => cache::cache(action.as_ref()),
    }
}
