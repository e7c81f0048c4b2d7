//! Asks NVIDIA's assembler, if the machine has one, what it makes of a kernel.

use crate::toolkit;

#[derive(Clone, Debug)]
pub struct Assembly {
    pub registers: u32,
    pub spilled_bytes: u32,
    pub static_shared_bytes: u32,
    pub barriers: u32,
    pub warnings: Vec<String>,
}

/// The error is a sentence for the report.
pub fn assemble(ptx: &str, entry: &str, target: &str) -> Result<Assembly, String> {
    let assembly = toolkit::assemble_entry(ptx, entry, target).map_err(|error| error.to_string().replace('\n', " "))?;
    read(&assembly.log).ok_or_else(|| "ptxas did not say how many registers it used".into())
}

fn read(log: &str) -> Option<Assembly> {
    let before = |unit: &str| log.split_once(unit)?.0.rsplit(' ').next()?.parse::<u32>().ok();
    let (warnings, facts): (Vec<&str>, Vec<&str>) =
        log.lines().partition(|line| line.contains("(C7") || line.contains("warning"));
    let registers = facts.iter().find_map(|line| line.split_once("Used ")?.1.split(' ').next()?.parse().ok())?;
    Some(Assembly {
        registers,
        spilled_bytes: before(" bytes spill stores").unwrap_or(0) + before(" bytes spill loads").unwrap_or(0),
        static_shared_bytes: before(" bytes smem").unwrap_or(0),
        barriers: before(" barriers").unwrap_or(0),
        warnings: warnings
            .iter()
            .map(|line| format!("ptxas: {}", line.split_once(": ").map_or(*line, |(_, text)| text)))
            .collect(),
    })
}
