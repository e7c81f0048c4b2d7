//! What a profile holds besides the simulator's counters. The names of the fields are the keys of the JSON.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::card::{Card, Unit};
use super::resources::Inspection;

/// Each is missing from some profiles: from all that the first release saved.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// The card that it ran on or, from the simulator, that stands for its target.
    pub card: Option<Card>,
    pub resources: Option<Resources>,
    /// What became of each loop, and each change of layout.
    pub remarks: Vec<Remark>,
    pub roofline: Option<Roofline>,
    pub timeline: Option<Timeline>,
    /// Why a launch on a GPU that was to have probes had none.
    pub unprobed: Option<String>,
    /// Lines of the PTX, and how many times a simulated warp executed each.
    pub executed: Vec<(u32, u64)>,
}

/// The text of a compiled kernel, which its launches share.
#[derive(Debug, Serialize, Deserialize)]
pub struct Program {
    pub entry: String,
    pub ptx: String,
    pub sources: Vec<Source>,
    /// Whether its author chose the addresses in shared memory.
    pub thread_level: bool,
    #[serde(skip)]
    pub inspection: OnceLock<Inspection>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub path: String,
    pub first_line: u32,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resources {
    /// Of a block, as are the bytes and the buffers of shared memory.
    pub threads: u32,
    pub shared_bytes: u32,
    /// Buffers whose lives do not overlap share memory.
    pub buffers: Vec<SharedBuffer>,
    /// What a thread starts with. Only the driver or ptxas knows.
    pub registers: Option<u32>,
    /// The bytes of a thread's spill stores and loads. Only ptxas knows.
    pub spilled_bytes: Option<u32>,
    /// What ptxas warned of, or why it could not be asked.
    pub notices: Vec<String>,
    /// The blocks that a multiprocessor holds at once, and the part of its warps that they fill.
    pub blocks_per_multiprocessor: u32,
    pub occupancy: f64,
    /// What there is too little of for one more block.
    pub limiters: Vec<String>,
    /// The programs over the blocks that the card holds at once.
    pub waves: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedBuffer {
    pub name: String,
    pub bytes: u32,
    pub path: String,
    pub line: u32,
}

/// Line 0 stands for the whole kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remark {
    pub path: String,
    pub line: u32,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Roofline {
    pub flops: f64,
    /// The bytes that the kernel asks for, but no more than its tensors hold: caches serve the rest.
    pub bytes: f64,
    pub unit: Unit,
    /// Both by the second.
    pub peak_flops: f64,
    pub peak_bytes: f64,
}

impl Roofline {
    /// The seconds that the arithmetic alone would take, and the memory alone.
    pub fn floors(&self) -> (f64, f64) {
        (self.flops / self.peak_flops, self.bytes / self.peak_bytes)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timeline {
    pub sites: Vec<Site>,
    pub tracks: Vec<Track>,
}

/// A place where a kernel may wait.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub cause: Cause,
    /// It continues "the role waits ...".
    pub what: String,
    pub path: String,
    pub line: u32,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Pop,
    Push,
    Turn,
    Dot,
    Memory,
    Barrier,
    Flag,
}

/// The first warp of one role in one block. Times are nanoseconds from the start of the first block.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Track {
    /// Its position in the grid, with axis 0 running fastest.
    pub block: u64,
    pub role: String,
    pub start: u64,
    pub end: u64,
    /// When the track ran out of room. It knows of no wait after that.
    pub full_at: Option<u64>,
    /// The start, the end and the site of each, in order. Between them it works.
    pub waits: Vec<(u64, u64, usize)>,
}

/// How one role spends its time, over all the traced blocks.
pub struct Shares<'a> {
    pub role: &'a str,
    pub working: f64,
    /// The largest first.
    pub waiting: Vec<(&'a Site, f64)>,
}

impl Timeline {
    pub fn shares(&self) -> Vec<Shares<'_>> {
        let mut roles = Vec::<&str>::new();
        for track in &self.tracks {
            roles.extend(Some(track.role.as_str()).filter(|role| !roles.contains(role)));
        }
        let shares = |role| {
            let (mut total, mut waited) = (0.0, vec![0.0; self.sites.len()]);
            for track in self.tracks.iter().filter(|track| track.role == role) {
                total += track.full_at.unwrap_or(track.end).saturating_sub(track.start) as f64;
                track.waits.iter().for_each(|&(start, end, site)| waited[site] += end.saturating_sub(start) as f64);
            }
            let shares = waited.into_iter().map(|time| time / total.max(1.0));
            let mut waiting: Vec<_> = self.sites.iter().zip(shares).filter(|(_, share)| *share > 0.0).collect();
            waiting.sort_by(|a, b| b.1.total_cmp(&a.1));
            Shares { role, working: (1.0 - waiting.iter().map(|(_, share)| share).sum::<f64>()).max(0.0), waiting }
        };
        roles.into_iter().map(shares).collect()
    }
}
