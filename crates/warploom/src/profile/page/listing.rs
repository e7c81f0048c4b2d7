//! The source with its costs, beside the PTX.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use rustc_hash::FxHashMap;
use warploom_ptx::Statement;

use super::Text;
use crate::profile::KernelProfile;
use crate::profile::data::{Program, Remark};
use crate::profile::words::{self, HEADINGS, abbreviated, percent, ratio};

/// How many lines that made no code are shown around one that did.
const CONTEXT: u32 = 3;

type Place = (String, u32);

#[derive(Default)]
struct Row<'a> {
    text: &'a str,
    /// What each column says, and its part of the column's whole.
    cells: BTreeMap<usize, (String, f64)>,
}

pub fn draw(f: &mut Formatter<'_>, kernel: &KernelProfile, advice: &[Remark]) -> fmt::Result {
    let origins = kernel.program.as_deref().map(origins).unwrap_or_default();
    let mut rows = BTreeMap::<Place, Row<'_>>::new();
    for place in origins.values() {
        rows.entry(place.clone()).or_default();
    }
    let headings = if kernel.time.is_some() { add_waits(kernel, &mut rows) } else { add_counts(kernel, &mut rows) };
    for source in kernel.program.iter().flat_map(|program| &program.sources) {
        let near = |line: u32| {
            (source.path.clone(), line.saturating_sub(CONTEXT))..=(source.path.clone(), line.saturating_add(CONTEXT))
        };
        let lines = source.text.lines().zip(source.first_line..u32::MAX);
        let shown: Vec<_> = lines.filter(|&(_, line)| rows.range(near(line)).next().is_some()).collect();
        shown.into_iter().for_each(|(text, line)| rows.entry((source.path.clone(), line)).or_default().text = text);
    }
    let columns: Vec<usize> =
        (0..headings.len()).filter(|column| rows.values().any(|row| row.cells.contains_key(column))).collect();

    f.write_str(r#"<div class="listing"><div class="panel source"><table><thead><tr><th>line"#)?;
    columns.iter().try_for_each(|&column| write!(f, "<th>{}", Text(&headings[column])))?;
    f.write_str("<th>source</thead>")?;
    let mut file = "";
    for ((path, line), row) in &rows {
        if std::mem::replace(&mut file, path) != path {
            write!(f, r#"<tr class="file"><td colspan="{}">{}"#, columns.len() + 2, Text(path))?;
        }
        let class =
            if advice.iter().any(|at| *line > 0 && at.line == *line && at.path == *path) { "advised" } else { "" };
        write!(f, r#"<tr class="{class}" data-line="{}:{line}"><td>{}"#, Text(path), abbreviated((*line).into()))?;
        for column in &columns {
            match row.cells.get(column) {
                Some((text, share)) => write!(f, r#"<td style="--share:{share:.2}">{text}"#)?,
                None => f.write_str("<td>")?,
            }
        }
        write!(f, "<td><code>{}</code>", Text(if *line == 0 { "(no line)" } else { row.text }))?;
    }
    f.write_str(r#"</table></div><div class="panel ptx">"#)?;
    match &kernel.program {
        Some(program) => ptx(f, kernel, program, &origins)?,
        None => f.write_str(r#"<p class="absent">This profile was saved without its PTX.</p>"#)?,
    }
    f.write_str("</div></div>")
}

fn add_counts<'a>(kernel: &'a KernelProfile, rows: &mut BTreeMap<Place, Row<'a>>) -> Vec<String> {
    let totals = words::columns(&kernel.counters);
    for line in &kernel.lines {
        let counts = words::columns(&line.counters).into_iter().enumerate().filter(|&(_, count)| count > 0);
        let cells =
            counts.map(|(column, count)| (column, (abbreviated(count), ratio(count, totals[column])))).collect();
        rows.insert((line.path.clone(), line.line), Row { text: &line.text, cells });
    }
    HEADINGS.map(String::from).into()
}

/// A column for each role, with the part of its time that it waits at each line.
fn add_waits<'a>(kernel: &'a KernelProfile, rows: &mut BTreeMap<Place, Row<'a>>) -> Vec<String> {
    let roles = kernel.details.timeline.as_ref().map(|timeline| timeline.shares()).unwrap_or_default();
    for (column, shares) in roles.iter().enumerate() {
        for (site, share) in shares.waiting.iter().filter(|(_, share)| *share >= 0.005) {
            let cell = rows.entry((site.path.clone(), site.line)).or_default().cells.entry(column).or_default();
            *cell = (percent(cell.1 + share), cell.1 + share);
        }
    }
    roles.iter().map(|shares| format!("{} waits", shares.role)).collect()
}

/// The line of the source that each instruction's line of the PTX comes from.
fn origins(program: &Program) -> FxHashMap<u32, Place> {
    let mut origins = FxHashMap::default();
    let Ok((module, lines)) = warploom_ptx::parse_entry(&program.ptx, Some(&program.entry)) else { return origins };
    let mut place = None;
    for (statement, &line) in module.entries.iter().zip(&lines).flat_map(|(entry, lines)| entry.body.iter().zip(lines))
    {
        match statement {
            Statement::Loc(loc) if loc.line > 0 => {
                place =
                    module.files.iter().find(|file| file.number == loc.file).map(|file| (file.path.clone(), loc.line));
            }
            Statement::Instr { .. } => origins.extend(place.clone().map(|place| (line, place))),
            _ => {}
        }
    }
    origins
}

/// Runs of lines with one origin form a group, which the script can light up.
fn ptx(
    f: &mut Formatter<'_>,
    kernel: &KernelProfile,
    program: &Program,
    origins: &FxHashMap<u32, Place>,
) -> fmt::Result {
    let executed: FxHashMap<u32, u64> = kernel.details.executed.iter().copied().collect();
    let lines = program.ptx.lines().map(str::trim).zip(1..);
    let lines: Vec<(&str, u32)> = lines
        .filter(|(text, _)| !text.is_empty() && !text.starts_with(".loc\t") && !text.starts_with(".loc "))
        .collect();
    write!(f, "<h2>PTX{}</h2>", if executed.is_empty() { "" } else { ", and how often a warp ran each line" })?;
    for run in lines.chunk_by(|a, b| origins.get(&a.1) == origins.get(&b.1)) {
        match origins.get(&run[0].1) {
            Some((path, line)) => write!(f, r#"<pre data-line="{}:{line}"><u>{line}</u>"#, Text(path))?,
            None => f.write_str("<pre>")?,
        }
        for (text, number) in run {
            if !executed.is_empty() {
                write!(f, "<i>{:>6} </i>", abbreviated(executed.get(number).copied().unwrap_or(0)))?;
            }
            writeln!(f, "{}", Text(text.replace('\t', " ")))?;
        }
        f.write_str("</pre>")?;
    }
    Ok(())
}
