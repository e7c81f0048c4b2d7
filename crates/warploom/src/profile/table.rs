//! A profile as text for a terminal: a row for each source line, and a note on each that wastes memory traffic.

use std::fmt;
use std::path::Path;

use warploom_sim::Counters;

use super::{KernelProfile, LineProfile, Profile};

const HEADINGS: [&str; 9] =
    ["line", "instr", "flops", "bytes", "global req", "sectors", "shared req", "wavefronts", "divergent"];
const SOURCE_WIDTH: usize = 60;
const SECTOR_BYTES: u64 = 32;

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
        let mut rows = vec![(HEADINGS.map(String::from), String::new())];
        rows.extend(self.lines.iter().map(|line| (cells(place(line), &line.counters), shortened(&line.text))));
        rows.push((cells("total".into(), &self.counters), String::new()));
        let width = |column: usize| rows.iter().map(|(cells, _)| cells[column].chars().count()).max().unwrap_or(0);
        let widths: [usize; HEADINGS.len()] = std::array::from_fn(width);

        let [x, y, z] = self.grid;
        write!(f, "`{}` over a grid of ({x}, {y}, {z})", self.name)?;
        for (cells, text) in &rows {
            let numbers: String =
                cells.iter().zip(widths).skip(1).map(|(cell, width)| format!("  {cell:>width$}")).collect();
            write!(f, "\n{}", format!("{:<width$}{numbers}  {text}", cells[0], width = widths[0]).trim_end())?;
        }
        let shares = self.counters.instruction_mix().filter(|&(_, count)| count > 0);
        let share = |(family, count)| format!("{family} {:.0}%", 100.0 * ratio(count, self.counters.instructions()));
        write!(f, "\ninstructions: {}", shares.map(share).collect::<Vec<_>>().join(", "))?;
        for line in &self.lines {
            notes(&line.counters).try_for_each(|note| write!(f, "\n{}: {note}", place(line)))?;
        }
        Ok(())
    }
}

fn cells(label: String, c: &Counters) -> [String; HEADINGS.len()] {
    let (bytes, divergent) = (c.bytes_read + c.bytes_written, c.divergent_branches);
    let [requests, sectors, shared, wavefronts] =
        [c.global_requests, c.global_sectors, c.shared_requests, c.shared_wavefronts];
    let counts = [0, c.instructions(), c.flops, bytes, requests, sectors, shared, wavefronts, divergent];
    let mut cells = counts.map(abbreviated);
    cells[0] = label;
    cells
}

fn notes(counters: &Counters) -> impl Iterator<Item = String> {
    let ways = ratio(counters.shared_wavefronts, counters.shared_wavefronts - counters.bank_conflicts);
    let conflicts = (ways >= 1.5).then(|| format!("{ways:.0}-way bank conflicts in shared memory"));
    // A scalar cannot use less than one sector.
    let used = ratio(counters.bytes_read + counters.bytes_written, SECTOR_BYTES * counters.global_sectors);
    let scattered = (counters.global_sectors >= 2 * counters.global_requests.max(1) && used <= 0.5).then(|| {
        format!(
            "only {:.0}% of the sectors' bytes are used; give neighbouring elements adjacent addresses",
            100.0 * used
        )
    });
    conflicts.into_iter().chain(scattered)
}

fn ratio(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

fn place(line: &LineProfile) -> String {
    Path::new(&line.path).file_name().map_or("(no line)".into(), |name| format!("{}:{}", name.display(), line.line))
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(SOURCE_WIDTH) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

/// Zero is left blank, so that what costs something stands out.
fn abbreviated(count: u64) -> String {
    match count {
        0 => String::new(),
        1..100_000 => count.to_string(),
        100_000..100_000_000 => format!("{}k", (count + 500) / 1000),
        _ => format!("{}M", (count + 500_000) / 1_000_000),
    }
}
