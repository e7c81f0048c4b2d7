//! A profile as one HTML page that needs nothing else.
//!
//! Everything that comes from a kernel or a saved profile passes through [`Text`] or [`script_data`], so it stays text.
//! The script only draws the timelines, and links the lines of the source to those of the PTX.

mod listing;
mod roofline;

use std::fmt::{self, Display, Formatter, Write};
use std::sync::Arc;

use super::data::{Cause, Remark, Resources, Timeline};
use super::words::{self, metric, percent, place};
use super::{KernelProfile, Profile, advice};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

/// Each cause of a wait, by its class in the style sheet, and what the legend calls it.
const CAUSES: [(Cause, &str, &str); 7] = [
    (Cause::Dot, "dot", "for the tensor cores"),
    (Cause::Pop, "pop", "to pop"),
    (Cause::Push, "push", "to push"),
    (Cause::Turn, "turn", "for its turn"),
    (Cause::Memory, "memory", "for a transfer"),
    (Cause::Barrier, "barrier", "at a barrier"),
    (Cause::Flag, "flag", "for a flag"),
];

pub fn render(profile: &Profile) -> String {
    fmt::from_fn(|f| page(f, profile)).to_string()
}

/// Text for an element, or for an attribute in double quotes.
struct Text<T>(T);

impl<T: AsRef<str>> Display for Text<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.as_ref().chars().try_for_each(|character| match character {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            _ => f.write_char(character),
        })
    }
}

/// JSON in which nothing can end the element that holds it.
fn script_data(timeline: &Timeline) -> String {
    serde_json::to_string(timeline).expect("the keys are strings").replace('<', "\\u003c")
}

fn page(f: &mut Formatter<'_>, profile: &Profile) -> fmt::Result {
    let groups = groups(&profile.kernels);
    write!(f, r#"<!doctype html><html lang="en"><head><meta charset="utf-8">"#)?;
    write!(f, r#"<meta http-equiv="Content-Security-Policy" content="{POLICY}">"#)?;
    write!(
        f,
        r#"<meta name="viewport" content="width=device-width, initial-scale=1"><title>Warploom profile</title>"#
    )?;
    write!(f, "<style>{}</style></head><body><header><b>Warploom</b> profile", include_str!("page.css"))?;
    if groups.len() > 1 {
        f.write_str("<nav>")?;
        for (index, group) in groups.iter().enumerate() {
            write!(f, r##"<a href="#launch-{index}">{}</a>"##, Text(&group[0].name))?;
        }
        f.write_str("</nav>")?;
    }
    f.write_str("</header><main>")?;
    if groups.is_empty() {
        f.write_str(r#"<p class="absent">No kernel ran.</p>"#)?;
    }
    groups.iter().enumerate().try_for_each(|(index, group)| section(f, index, group))?;
    writeln!(f, "</main><script>{}</script></body></html>", include_str!("page.js"))
}

/// Launches that differ in nothing but their time share a section. Each group is in the order of those times.
fn groups(kernels: &[KernelProfile]) -> Vec<Vec<&KernelProfile>> {
    fn key(kernel: &KernelProfile) -> impl PartialEq {
        let (program, threads) =
            (kernel.program.as_ref().map(Arc::as_ptr), kernel.details.resources.as_ref().map(|r| r.threads));
        (&kernel.name, kernel.grid, kernel.counters, program, threads, kernel.details.timeline.is_some())
    }
    let mut groups = Vec::<Vec<&KernelProfile>>::new();
    for kernel in kernels {
        match groups.iter_mut().find(|group| key(group[0]) == key(kernel)) {
            Some(group) => group.push(kernel),
            None => groups.push(vec![kernel]),
        }
    }
    groups.iter_mut().for_each(|group| group.sort_by_key(|kernel| kernel.time));
    groups
}

fn section(f: &mut Formatter<'_>, index: usize, group: &[&KernelProfile]) -> fmt::Result {
    let kernel = group[group.len() / 2];
    let ([x, y, z], details) = (kernel.grid, &kernel.details);
    write!(f, r#"<section id="launch-{index}"><h1>{} <small>grid ({x}, {y}, {z})"#, Text(&kernel.name))?;
    details.resources.iter().try_for_each(|resources| write!(f, " · {} threads", resources.threads))?;
    match (kernel.time, &details.card) {
        (Some(_), Some(card)) => write!(f, " · on {}", Text(&card.name))?,
        (None, Some(card)) => write!(f, " · simulated, for the limits of {}", Text(&card.name))?,
        (_, None) => {}
    }
    if group.len() > 1 {
        write!(f, " · {} {} launches", if kernel.time.is_some() { "the median of" } else { "one of" }, group.len())?;
    }
    f.write_str("</small></h1>")?;
    figures(f, kernel)?;

    let advice = advice::of(kernel);
    f.write_str(r#"<div class="columns"><div class="panel"><h2>Advice</h2>"#)?;
    remarks(f, "advice", &advice, "Nothing stands out.")?;
    if let Some(resources) = &details.resources {
        f.write_str("<h2>The compiler</h2>")?;
        remarks(f, "remarks", &details.remarks, "No loop remains, and no tile changes its layout.")?;
        resources.notices.iter().try_for_each(|notice| write!(f, r#"<p class="notice">{}</p>"#, Text(notice)))?;
        buffers(f, resources)?;
    }
    f.write_str(r#"</div><div class="panel"><h2>Roofline</h2>"#)?;
    let unprobed = details.unprobed.as_deref().unwrap_or("it takes a launch with probes");
    match &details.roofline {
        Some(roofline) => roofline::draw(f, kernel, roofline)?,
        None => write!(f, r#"<p class="absent">There is none: {}.</p>"#, Text(unprobed))?,
    }
    f.write_str(r#"</div></div><div class="panel"><h2>Timeline</h2>"#)?;
    match (&details.timeline, kernel.time) {
        (Some(recorded), _) => timeline(f, recorded)?,
        (None, Some(_)) => write!(f, r#"<p class="absent">There is none: {}.</p>"#, Text(unprobed))?,
        (None, None) => f.write_str(
            r#"<p class="absent">There is none: the simulator does not model time. Launch on a GPU for one.</p>"#,
        )?,
    }
    f.write_str("</div>")?;
    listing::draw(f, kernel, &advice)?;
    f.write_str("</section>")
}

fn figures(f: &mut Formatter<'_>, kernel: &KernelProfile) -> fmt::Result {
    let (counters, mut figures) = (&kernel.counters, Vec::new());
    match kernel.time.map(|time| time.as_secs_f64()) {
        Some(time) => {
            figures.push(("Time", metric(time, "s"), "by CUDA events".into()));
            if let Some(roofline) = &kernel.details.roofline {
                let of_peak = |floor: f64| format!("{} of the peak", percent(floor / time));
                figures.push(("Arithmetic", metric(roofline.flops / time, "FLOP/s"), of_peak(roofline.floors().0)));
                figures.push(("Memory", metric(roofline.bytes / time, "B/s"), of_peak(roofline.floors().1)));
            }
        }
        None => {
            let count = |count: u64| metric(count as f64, "");
            figures.push(("Instructions", count(counters.instructions()), words::mix(counters)));
            figures.push((
                "Sectors",
                count(counters.global_sectors),
                format!("in {} requests", count(counters.global_requests)),
            ));
            figures.push((
                "Bank conflicts",
                count(counters.bank_conflicts),
                format!("of {} wavefronts", count(counters.shared_wavefronts)),
            ));
        }
    }
    if let Some(resources) = &kernel.details.resources {
        let registers = resources.registers.map_or("unknown".into(), |count| count.to_string());
        figures.push(("Registers", registers, words::spills(resources)));
        figures.push(("Shared memory", words::bytes(resources.shared_bytes), "in each block".into()));
        figures.push(("Occupancy", percent(resources.occupancy), words::occupancy(resources)));
        figures.push(("Waves", format!("{:.2}", resources.waves), "programs over resident blocks".into()));
    }
    f.write_str(r#"<div class="figures">"#)?;
    for (name, value, note) in figures {
        write!(f, "<div><span>{name}</span><b>{}</b><small>{}</small></div>", Text(value), Text(note))?;
    }
    f.write_str("</div>")
}

/// A link to a line of the listing.
fn line_link(f: &mut Formatter<'_>, path: &str, line: u32) -> fmt::Result {
    if line == 0 {
        Ok(())
    } else {
        write!(f, r#"<a data-line="{}:{line}">{}</a> "#, Text(path), Text(place(path, line)))
    }
}

fn remarks(f: &mut Formatter<'_>, class: &str, remarks: &[Remark], otherwise: &str) -> fmt::Result {
    if remarks.is_empty() {
        return write!(f, r#"<p class="absent">{otherwise}</p>"#);
    }
    write!(f, r#"<ul class="{class}">"#)?;
    for Remark { path, line, text } in remarks {
        f.write_str("<li>")?;
        line_link(f, path, *line)?;
        write!(f, "{}</li>", Text(text))?;
    }
    f.write_str("</ul>")
}

fn buffers(f: &mut Formatter<'_>, resources: &Resources) -> fmt::Result {
    if resources.buffers.is_empty() {
        return Ok(());
    }
    f.write_str(r#"<h2>Shared memory</h2><table class="buffers">"#)?;
    for buffer in &resources.buffers {
        let (bytes, share) =
            (words::bytes(buffer.bytes), words::ratio(buffer.bytes.into(), resources.shared_bytes.into()));
        write!(
            f,
            r#"<tr><td>{bytes}<td><i style="width:{}"></i><td>{}<td>"#,
            percent(share.min(1.0)),
            Text(&buffer.name)
        )?;
        line_link(f, &buffer.path, buffer.line)?;
    }
    f.write_str("</table>")
}

fn timeline(f: &mut Formatter<'_>, timeline: &Timeline) -> fmt::Result {
    let class = |cause: Cause| CAUSES.iter().find(|known| known.0 == cause).map_or("", |known| known.1);
    f.write_str(r#"<p class="legend"><span class="work">works</span>"#)?;
    for (_, class, name) in CAUSES.iter().filter(|known| timeline.sites.iter().any(|site| site.cause == known.0)) {
        write!(f, r#"<span class="{class}">waits {name}</span>"#)?;
    }
    f.write_str(r#"<em>Hold Ctrl and scroll to zoom, drag to move, double-click to see all</em></p>"#)?;
    f.write_str(r#"<div class="timeline"><canvas role="img" aria-label="Each role working and waiting"></canvas><output></output>"#)?;
    write!(f, r#"<script type="application/json">{}</script></div><table class="shares">"#, script_data(timeline))?;
    for shares in timeline.shares() {
        write!(f, r#"<tr><th>{}<td><div><i class="work" style="flex:{:.3}"></i>"#, Text(shares.role), shares.working)?;
        for (site, share) in &shares.waiting {
            write!(f, r#"<i class="{}" style="flex:{share:.3}"></i>"#, class(site.cause))?;
        }
        write!(f, "</div><td>works {}", percent(shares.working))?;
        for (site, share) in shares.waiting.iter().filter(|(_, share)| *share >= 0.03) {
            write!(f, " · waits {} {} ", percent(*share), Text(&site.what))?;
            line_link(f, &site.path, site.line)?;
        }
    }
    f.write_str("</table>")
}
