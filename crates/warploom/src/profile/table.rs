//! A profile as text for a terminal.

use std::fmt;

use super::data::{Remark, Resources, Timeline};
use super::words::{self, HEADINGS, abbreviated, metric, percent, place};
use super::{KernelProfile, Profile, advice};

const SOURCE_WIDTH: usize = 60;

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.kernels.is_empty() {
            return f.write_str("no kernel ran on the simulator");
        }
        f.write_str(&self.kernels.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n\n"))
    }
}

impl fmt::Display for KernelProfile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([x, y, z], details) = (self.grid, &self.details);
        let card = details.card.as_ref().map_or("a GPU", |card| &card.name);
        write!(f, "`{}` over a grid of ({x}, {y}, {z})", self.name)?;
        match self.time {
            Some(time) => write!(f, " took {} on {card}", metric(time.as_secs_f64(), "s"))?,
            None => counters(f, self)?,
        }
        details.timeline.iter().try_for_each(|timeline| waits(f, timeline))?;
        details.unprobed.iter().try_for_each(|why| write!(f, "\nno timeline or roofline: {why}"))?;
        details.resources.iter().try_for_each(|used| resources(f, used, card))?;
        details
            .roofline
            .iter()
            .try_for_each(|roofline| write!(f, "\nroofline: {}", words::roofline(self, roofline)))?;
        for Remark { path, line, text } in details.remarks.iter().chain(&advice::of(self)) {
            write!(f, "\n{}: {text}", if *line == 0 { "kernel".into() } else { place(path, *line) })?;
        }
        Ok(())
    }
}

fn counters(f: &mut fmt::Formatter<'_>, kernel: &KernelProfile) -> fmt::Result {
    let cells = |counters| words::columns(counters).map(abbreviated);
    let mut rows = vec![("line".to_owned(), HEADINGS.map(String::from), String::new())];
    rows.extend(
        kernel.lines.iter().map(|line| (place(&line.path, line.line), cells(&line.counters), shortened(&line.text))),
    );
    rows.push(("total".into(), cells(&kernel.counters), String::new()));
    let first = rows.iter().map(|(label, ..)| label.chars().count()).max().unwrap_or(0);
    let width = |column: usize| rows.iter().map(|(_, cells, _)| cells[column].len()).max().unwrap_or(0);
    let widths: [usize; HEADINGS.len()] = std::array::from_fn(width);
    for (label, cells, text) in &rows {
        let numbers: String = cells.iter().zip(widths).map(|(cell, width)| format!("  {cell:>width$}")).collect();
        write!(f, "\n{}", format!("{label:<first$}{numbers}  {text}").trim_end())?;
    }
    write!(f, "\ninstructions: {}", words::mix(&kernel.counters))
}

fn waits(f: &mut fmt::Formatter<'_>, timeline: &Timeline) -> fmt::Result {
    let all = timeline.shares();
    let width = all.iter().map(|shares| shares.role.chars().count()).max().unwrap_or(0);
    for shares in all {
        write!(f, "\n{:<width$}  {:>4}  works", shares.role, percent(shares.working))?;
        for (site, share) in shares.waiting.into_iter().filter(|(_, share)| *share >= 0.005) {
            let (place, text) = (place(&site.path, site.line), shortened(&site.text));
            write!(f, "\n{:width$}  {:>4}  waits {}, at {place}: {text}", "", percent(share), site.what)?;
        }
    }
    match timeline.tracks.iter().filter_map(|track| track.full_at).min() {
        Some(full) => write!(f, "\nthe timeline ran out of room after {}", metric(1e-9 * full as f64, "s")),
        None => Ok(()),
    }
}

fn resources(f: &mut fmt::Formatter<'_>, resources: &Resources, card: &str) -> fmt::Result {
    let registers = resources.registers.map_or("unknown".into(), |count| format!("{count} a thread"));
    write!(f, "\nregisters: {registers}, {}", words::spills(resources))?;
    resources.notices.iter().try_for_each(|notice| write!(f, "\n  {notice}"))?;
    write!(f, "\nshared memory: {}", words::bytes(resources.shared_bytes))?;
    for buffer in &resources.buffers {
        let at = if buffer.line == 0 { String::new() } else { format!(", at {}", place(&buffer.path, buffer.line)) };
        write!(f, "\n{:>11}  {}{at}", words::bytes(buffer.bytes), buffer.name)?;
    }
    let (share, blocks) = (percent(resources.occupancy), words::occupancy(resources));
    write!(f, "\noccupancy: {share}, with {blocks}; {:.2} waves on {card}", resources.waves)
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(SOURCE_WIDTH) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}
