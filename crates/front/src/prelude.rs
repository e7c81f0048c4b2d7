//! The part of the language that is written in the language.
//!
//! A file is cut into functions at its double blank lines when a name is first sought in it, and a function is parsed
//! when it is first used, so a kernel pays only for what it calls. A function sees `tl`, `wl`, `libdevice`, `hw` (the bare
//! operations of the IR) and the prelude's private functions, whose names start with an underscore.

use std::sync::{Arc, OnceLock};

use warploom_ir::SourceFile;

use crate::{Constant, Definition, Namespace, Resolver};

pub struct File {
    text: &'static str,
    index: OnceLock<Vec<Entry>>,
}

struct Entry {
    name: &'static str,
    text: &'static str,
    definition: OnceLock<Option<Definition>>,
}

pub static MATH: File = File::new(include_str!("../prelude/math.py"));
pub static STANDARD: File = File::new(include_str!("../prelude/standard.py"));
pub static RANDOM: File = File::new(include_str!("../prelude/random.py"));
pub static MEMORY: File = File::new(include_str!("../prelude/memory.py"));
pub static THREADS: File = File::new(include_str!("../prelude/threads.py"));
pub static VECTORS: File = File::new(include_str!("../prelude/vectors.py"));
pub static DOT: File = File::new(include_str!("../prelude/dot.py"));
pub static ELEMENTARY: File = File::new(include_str!("../prelude/elementary.py"));
pub static LIBDEVICE: File = File::new(include_str!("../prelude/libdevice.py"));
pub static SPECIAL: File = File::new(include_str!("../prelude/special.py"));

/// The function with this name, from the first file that has one.
pub fn function(name: &str) -> Option<Definition> {
    [&MATH, &STANDARD, &ELEMENTARY, &MEMORY, &DOT, &RANDOM, &LIBDEVICE, &SPECIAL, &THREADS, &VECTORS]
        .into_iter()
        .find_map(|file| file.get(name))
}

impl File {
    const fn new(text: &'static str) -> Self {
        Self { text, index: OnceLock::new() }
    }

    pub fn get(&self, name: &str) -> Option<Definition> {
        let entry = self.entries().iter().find(|entry| entry.name == name)?;
        let parse = || Definition::parse(Arc::new(SourceFile::new("<prelude>", entry.text, 1)), Arc::new(Globals));
        entry.definition.get_or_init(|| Some(Definition { in_prelude: true, ..parse().ok()? })).clone()
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.entries().iter().map(|entry| entry.name)
    }

    fn entries(&self) -> &[Entry] {
        self.index.get_or_init(|| {
            let entry = |text: &'static str| {
                let name = text.lines().find_map(|line| line.strip_prefix("def "))?.split('(').next()?;
                Some(Entry { name, text, definition: OnceLock::new() })
            };
            self.text.split("\n\n\n").filter_map(entry).collect()
        })
    }
}

struct Globals;

impl Resolver for Globals {
    fn resolve(&self, name: &str) -> Result<Option<Constant>, String> {
        Ok(match name {
            "tl" => Some(Constant::Namespace(Namespace::LANGUAGE)),
            "wl" => Some(Constant::Namespace(Namespace::ROOT)),
            "libdevice" => Some(Constant::Namespace(Namespace::LIBDEVICE)),
            "hw" => Some(Constant::Namespace(Namespace::HARDWARE)),
            _ if name.starts_with('_') => function(name).map(Constant::Function),
            _ => None,
        })
    }

    fn names(&self) -> Vec<String> {
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_function_is_indexed_and_parses() {
        for file in [&MATH, &STANDARD, &ELEMENTARY, &MEMORY, &DOT, &RANDOM, &LIBDEVICE, &SPECIAL, &THREADS, &VECTORS] {
            assert_eq!(file.names().count(), file.text.matches("\ndef ").count());
            for name in file.names() {
                assert!(file.get(name).is_some(), "{name} does not parse");
            }
        }
    }
}
