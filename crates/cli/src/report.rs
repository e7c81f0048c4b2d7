//! What a command prints, for people or for programs, and its exit code.

use std::io::{self, ErrorKind, Write};

use serde_json::{Value, json};
use warploom::Error;

/// It rises when a key of the JSON goes or changes its meaning, and not when one is added.
const VERSION: u32 = 1;

pub const DEVICE_FAILED: u8 = 4;
const INVALID: u8 = 2;

pub struct Report {
    pub text: String,
    /// An object.
    pub json: Value,
    pub code: u8,
}

impl Report {
    pub fn new(text: String, json: Value) -> Self {
        Self { text, json, code: 0 }
    }
}

pub fn print(outcome: Result<Report, Error>, as_json: bool) -> u8 {
    let failed = outcome.is_err();
    let Report { text, mut json, code } = outcome.unwrap_or_else(|error| failure(&error));
    (json["version"], json["ok"]) = (VERSION.into(), (code == 0).into());
    let written = match (as_json, failed) {
        (true, _) => writeln!(io::stdout(), "{json}"),
        (false, true) => writeln!(io::stderr(), "{}", text.trim_end()),
        (false, false) => write!(io::stdout(), "{text}"),
    };
    match written.and_then(|()| io::stdout().flush()) {
        // A reader such as `head` may have had enough.
        Err(error) if error.kind() != ErrorKind::BrokenPipe && code == 0 => {
            let _ = writeln!(io::stderr(), "error: cannot print the result: {error}");
            INVALID
        }
        _ => code,
    }
}

fn failure(error: &Error) -> Report {
    let (code, kind, path, line) = match error {
        Error::Compilation(error) => (1, "compilation", error.path.as_deref(), error.line),
        Error::OutOfResources(_) => (1, "out-of-resources", None, None),
        Error::Invalid(_) => (INVALID, "invalid", None, None),
        Error::Fault(fault) => (3, fault.kind, fault.path.as_deref(), fault.line),
        Error::Device(_) => (DEVICE_FAILED, "device", None, None),
        _ => (70, "internal", None, None),
    };
    let text = error.to_string();
    let message = text.strip_prefix("error: ").unwrap_or(&text);
    let json = json!({"error": {"kind": kind, "message": message, "path": path, "line": line}});
    Report { text: format!("error: {message}"), json, code }
}
