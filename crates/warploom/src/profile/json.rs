//! A profile as JSON, and back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use warploom_sim::Counters;

use super::data::{Details, Program, Remark};
use super::{KernelProfile, LineProfile, Profile, advice};

/// It rises when a key goes or changes its meaning, and not when one is added.
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct File<P> {
    version: u64,
    kernels: Vec<Kernel>,
    #[serde(default = "Vec::new")]
    programs: Vec<P>,
}

#[derive(Serialize, Deserialize)]
struct Kernel {
    name: String,
    grid: [u64; 3],
    #[serde(flatten)]
    counters: Counts,
    lines: Vec<Line>,
    /// In seconds.
    time: Option<f64>,
    #[serde(flatten)]
    details: Details,
    #[serde(default)]
    advice: Vec<Remark>,
    /// An index into the file's programs.
    program: Option<usize>,
}

#[derive(Serialize, Deserialize)]
struct Line {
    path: String,
    line: u32,
    text: String,
    #[serde(flatten)]
    counters: Counts,
}

macro_rules! counts {
    ($($name:ident),*) => {
        #[derive(Serialize, Deserialize)]
        struct Counts {
            instructions: u64,
            $($name: u64,)*
            instruction_mix: BTreeMap<String, u64>,
        }

        impl From<&Counters> for Counts {
            fn from(counters: &Counters) -> Self {
                let instruction_mix = counters.instruction_mix().map(|(family, count)| (family.into(), count)).collect();
                Self { instructions: counters.instructions(), $($name: counters.$name,)* instruction_mix }
            }
        }

        impl TryFrom<Counts> for Counters {
            type Error = String;

            fn try_from(counts: Counts) -> Result<Self, String> {
                let is_absurd = [$(&counts.$name),*].into_iter().chain(counts.instruction_mix.values()).any(|&n| n >> 58 > 0);
                if is_absurd || counts.bank_conflicts > counts.shared_wavefronts {
                    return Err("its counters are impossible".into());
                }
                let mut counters = Self::with_mix(|family| counts.instruction_mix.get(family).copied().unwrap_or(0));
                $(counters.$name = counts.$name;)*
                Ok(counters)
            }
        }
    };
}

counts! {
    shared_requests, shared_wavefronts, bank_conflicts, global_requests, global_sectors, bytes_read, bytes_written,
    divergent_branches, flops
}

impl Profile {
    /// An object with the format's `version`, the `kernels` that were launched, and their `programs`.
    pub fn to_json(&self) -> String {
        let mut programs = Vec::<&Program>::new();
        let mut kernels = Vec::new();
        for kernel in &self.kernels {
            let index = kernel.program.as_deref().map(|program| {
                programs.iter().position(|known| std::ptr::eq(*known, program)).unwrap_or_else(|| {
                    programs.push(program);
                    programs.len() - 1
                })
            });
            kernels.push(stored(kernel, index));
        }
        serde_json::to_string(&File { version: VERSION, kernels, programs }).expect("the keys are strings") + "\n"
    }
}

impl KernelProfile {
    /// The JSON of one of the keys that a binding shows as an attribute.
    #[doc(hidden)]
    pub fn detail(&self, key: &str) -> Option<String> {
        let details = &self.details;
        let text = match key {
            "card" => serde_json::to_string(&details.card),
            "resources" => serde_json::to_string(&details.resources),
            "remarks" => serde_json::to_string(&details.remarks),
            "roofline" => serde_json::to_string(&details.roofline),
            "timeline" => serde_json::to_string(&details.timeline),
            "advice" => serde_json::to_string(&advice::of(self)),
            _ => return None,
        };
        text.ok()
    }
}

fn stored(kernel: &KernelProfile, program: Option<usize>) -> Kernel {
    let line = |LineProfile { path, line, text, counters }: &LineProfile| Line {
        path: path.clone(),
        line: *line,
        text: text.clone(),
        counters: counters.into(),
    };
    Kernel {
        name: kernel.name.clone(),
        grid: kernel.grid,
        counters: (&kernel.counters).into(),
        lines: kernel.lines.iter().map(line).collect(),
        time: kernel.time.map(|time| time.as_secs_f64()),
        details: kernel.details.clone(),
        advice: advice::of(kernel),
        program,
    }
}

pub fn parse(text: &[u8]) -> Result<Profile, String> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    let Versioned { version } = serde_json::from_slice(text).map_err(|error| error.to_string())?;
    if version != VERSION {
        return Err(format!("it has version {version}, and this release reads version {VERSION}"));
    }
    let file: File<Program> = serde_json::from_slice(text).map_err(|error| error.to_string())?;
    let programs: Vec<Arc<Program>> = file.programs.into_iter().map(Arc::new).collect();
    let restore = |Kernel { name, grid, counters, lines, time, details, program, .. }| {
        let line =
            |Line { path, line, text, counters }| Ok(LineProfile { path, line, text, counters: counters.try_into()? });
        if let Some(timeline) = &details.timeline
            && timeline.tracks.iter().flat_map(|track| &track.waits).any(|wait| wait.2 >= timeline.sites.len())
        {
            return Err(format!("a wait of `{name}` is at no site"));
        }
        let program =
            program.map(|index| programs.get(index).cloned().ok_or(format!("`{name}` has no program {index}")));
        Ok(KernelProfile {
            counters: counters.try_into()?,
            lines: lines.into_iter().map(line).collect::<Result<_, String>>()?,
            time: time.map(Duration::try_from_secs_f64).transpose().map_err(|error| error.to_string())?,
            program: program.transpose()?,
            name,
            grid,
            details,
        })
    };
    Ok(Profile { kernels: file.kernels.into_iter().map(restore).collect::<Result<_, _>>()? })
}
