use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    warploom_cli::main(env::args_os().collect()).into()
}
