//! The timelines in the trace event format, which Perfetto opens: a process for each block, a thread for each role.

use serde::Serialize;

use super::Profile;
use super::words::place;

/// Times are in microseconds.
#[derive(Serialize)]
#[serde(tag = "ph")]
enum Event<'a> {
    #[serde(rename = "M")]
    Name { name: &'a str, pid: usize, tid: usize, args: Args },
    #[serde(rename = "X")]
    Span { name: String, cat: &'a str, pid: usize, tid: usize, ts: f64, dur: f64, args: Args },
}

type Args = std::collections::BTreeMap<&'static str, String>;

/// The launches follow one another with no gaps, since each has its own clock.
pub fn render(profile: &Profile) -> Option<String> {
    let (mut events, mut origin, mut pid, mut tid) = (Vec::new(), 0.0, 0, 0);
    for (launch, kernel) in profile.kernels.iter().enumerate() {
        let Some(timeline) = &kernel.details.timeline else { continue };
        for block in timeline.tracks.chunk_by(|a, b| a.block == b.block) {
            pid += 1;
            let title = format!("launch {launch}: {}, block {}", kernel.name, block[0].block);
            events.push(Event::Name { name: "process_name", pid, tid: 0, args: [("name", title)].into() });
            for track in block {
                tid += 1;
                events.push(Event::Name { name: "thread_name", pid, tid, args: [("name", track.role.clone())].into() });
                let mut span = |name: String, cat, start: u64, end: u64, args| {
                    let (ts, dur) = ((origin + start as f64) / 1e3, end.saturating_sub(start) as f64 / 1e3);
                    events.extend((end > start).then_some(Event::Span { name, cat, pid, tid, ts, dur, args }));
                };
                let (mut now, known) = (track.start, track.full_at.unwrap_or(track.end));
                for &(start, end, site) in &track.waits {
                    let site = &timeline.sites[site];
                    let args = [("line", place(&site.path, site.line)), ("source", site.text.clone())].into();
                    span("works".into(), "work", now, start, Args::new());
                    span(format!("waits {}", site.what), "wait", start, end, args);
                    now = end;
                }
                span("works".into(), "work", now, known, Args::new());
                span("not recorded".into(), "unknown", known, track.end, Args::new());
            }
        }
        origin += timeline.tracks.iter().map(|track| track.end).max().unwrap_or(0) as f64;
    }
    let events = serde_json::to_string(&events).ok().filter(|_| pid > 0)?;
    Some(format!("{{\"displayTimeUnit\": \"ns\", \"traceEvents\": {events}}}\n"))
}
