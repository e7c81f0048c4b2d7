//! How the terminal and the page both put numbers and facts.

use std::path::Path;

use warploom_sim::Counters;

use super::KernelProfile;
use super::data::{Resources, Roofline};

pub const HEADINGS: [&str; 8] =
    ["instr", "flops", "bytes", "global req", "sectors", "shared req", "wavefronts", "divergent"];

/// The counts that go under [`HEADINGS`].
pub fn columns(c: &Counters) -> [u64; HEADINGS.len()] {
    let (bytes, requests, sectors) = (c.bytes_read + c.bytes_written, c.global_requests, c.global_sectors);
    [c.instructions(), c.flops, bytes, requests, sectors, c.shared_requests, c.shared_wavefronts, c.divergent_branches]
}

pub fn ratio(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// Zero is left blank, so that what costs something stands out.
pub fn abbreviated(count: u64) -> String {
    match count {
        0 => String::new(),
        1..100_000 => count.to_string(),
        100_000..100_000_000 => format!("{}k", (count + 500) / 1000),
        _ => format!("{}M", count.saturating_add(500_000) / 1_000_000),
    }
}

/// Three digits and a prefix, as in "12.5 µs".
pub fn metric(value: f64, unit: &str) -> String {
    let power = if value > 0.0 { ((value * 1.0005).log10() / 3.0).floor().clamp(-3.0, 5.0) } else { 0.0 };
    let (scaled, prefix) =
        (value / 1e3f64.powf(power), ["n", "µ", "m", "", "k", "M", "G", "T", "P"][(power + 3.0) as usize]);
    let decimals = usize::from(scaled < 99.95) + usize::from(scaled < 9.995);
    let digits = format!("{scaled:.decimals$}");
    format!(
        "{} {prefix}{unit}",
        if decimals > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits }
    )
}

pub fn bytes(count: u32) -> String {
    match count {
        ..1024 => format!("{count} B"),
        _ if count.is_multiple_of(1024) => format!("{} KiB", count / 1024),
        _ => format!("{:.1} KiB", f64::from(count) / 1024.0),
    }
}

pub fn place(path: &str, line: u32) -> String {
    Path::new(path).file_name().map_or("(no line)".into(), |name| format!("{}:{line}", name.display()))
}

pub fn mix(counters: &Counters) -> String {
    let shares = counters.instruction_mix().filter(|&(_, count)| count > 0);
    let share = |(family, count)| format!("{family} {}", percent(ratio(count, counters.instructions())));
    shares.map(share).collect::<Vec<_>>().join(", ")
}

pub fn spills(resources: &Resources) -> String {
    match resources.spilled_bytes {
        None => "spills unknown".into(),
        Some(0) => "no spills".into(),
        Some(bytes) => format!("{bytes} bytes of spills"),
    }
}

pub fn occupancy(resources: &Resources) -> String {
    let (blocks, limiters) = (resources.blocks_per_multiprocessor, resources.limiters.join(" and "));
    let caveat = if resources.registers.is_none() { ", unless registers allow fewer" } else { "" };
    format!("{blocks} block{} a multiprocessor, limited by {limiters}{caveat}", if blocks == 1 { "" } else { "s" })
}

pub fn roofline(kernel: &KernelProfile, roofline: &Roofline) -> String {
    let (Roofline { flops, bytes, .. }, (arithmetic, memory)) = (roofline.clone(), roofline.floors());
    let (roof, peak) = match arithmetic > memory {
        true => (roofline.unit.name(), metric(roofline.peak_flops, "FLOP/s")),
        false => ("memory", metric(roofline.peak_bytes, "B/s")),
    };
    let bound = format!("{:.1} FLOP a byte, so its roof is that of {roof}, {peak}", flops / bytes.max(1.0));
    match kernel.time.map(|time| time.as_secs_f64().max(1e-9)) {
        Some(time) => {
            let (speed, traffic) = (metric(flops / time, "FLOP/s"), metric(bytes / time, "B/s"));
            format!(
                "{bound}; it reaches {} of that, with {speed} and {traffic}",
                percent(arithmetic.max(memory) / time)
            )
        }
        None => format!("{bound}; it would take at least {}", metric(arithmetic.max(memory), "s")),
    }
}
