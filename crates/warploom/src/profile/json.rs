//! A profile as JSON.

use warploom_sim::Counters;

use super::{KernelProfile, LineProfile, Profile};

/// It rises when a key goes or changes its meaning, and not when one is added.
const VERSION: u32 = 1;

impl Profile {
    /// An object with the format's `version` and the `kernels`, whose keys are the names of the fields.
    pub fn to_json(&self) -> String {
        format!("{{\"version\": {VERSION}, \"kernels\": [{}]}}\n", joined(self.kernels.iter().map(kernel)))
    }
}

fn kernel(KernelProfile { name, grid, counters, lines }: &KernelProfile) -> String {
    let (name, counters, lines) = (string(name), members(counters), joined(lines.iter().map(line)));
    format!("\n {{\"name\": {name}, \"grid\": {grid:?}, {counters}, \"lines\": [{lines}]}}")
}

fn line(LineProfile { path, line, text, counters }: &LineProfile) -> String {
    format!("\n  {{\"path\": {}, \"line\": {line}, \"text\": {}, {}}}", string(path), string(text), members(counters))
}

fn members(counters: &Counters) -> String {
    let member = |(name, count): (&str, u64)| format!("\"{name}\": {count}");
    let (plain, mix) = (named_counters(counters).into_iter().map(member), counters.instruction_mix().map(member));
    format!("{}, \"instruction_mix\": {{{}}}", joined(plain), joined(mix))
}

/// The counters that are single numbers, by name.
fn named_counters(counters: &Counters) -> [(&'static str, u64); 10] {
    [
        ("instructions", counters.instructions()),
        ("shared_requests", counters.shared_requests),
        ("shared_wavefronts", counters.shared_wavefronts),
        ("bank_conflicts", counters.bank_conflicts),
        ("global_requests", counters.global_requests),
        ("global_sectors", counters.global_sectors),
        ("bytes_read", counters.bytes_read),
        ("bytes_written", counters.bytes_written),
        ("divergent_branches", counters.divergent_branches),
        ("flops", counters.flops),
    ]
}

fn joined(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn string(text: &str) -> String {
    let escape = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        ..' ' => format!("\\u{:04x}", u32::from(character)),
        _ => character.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
