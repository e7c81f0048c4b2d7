//! Says in plain words what slows a launch, and what to try. Each rule stays silent unless its cost is large.

use warploom_sim::Counters;

use super::KernelProfile;
use super::data::{Cause, Remark, Resources, Timeline};
use super::words::{percent, ratio};

const SECTOR_BYTES: u64 = 32;
/// A role that waits at one place for less of its time than this is not worth a remark.
const LONG_WAIT: f64 = 0.25;

pub fn of(kernel: &KernelProfile) -> Vec<Remark> {
    let mut advice = Vec::new();
    let mut add = |path: &str, line: u32, text: String| advice.push(Remark { path: path.into(), line, text });
    for line in &kernel.lines {
        let rules = [conflicts(kernel, &line.counters), scattered(&line.counters), divergent(kernel, &line.counters)];
        rules.into_iter().flatten().for_each(|text| add(&line.path, line.line, text));
    }
    if let Some(timeline) = &kernel.details.timeline {
        waits(timeline, &mut add);
    }
    if let Some(resources) = &kernel.details.resources {
        [spills(resources), few_warps(kernel, resources), waves(kernel, resources)]
            .into_iter()
            .flatten()
            .for_each(|text| add("", 0, text));
    }
    advice
}

fn conflicts(kernel: &KernelProfile, counters: &Counters) -> Option<String> {
    let ways = ratio(counters.shared_wavefronts, counters.shared_wavefronts - counters.bank_conflicts);
    let remedy = match &kernel.program {
        Some(program) if program.thread_level => "pad the array's rows by one element, or use an odd stride",
        _ => "have neighbouring elements read neighbouring positions",
    };
    (ways >= 1.5).then(|| format!("{ways:.0}-way bank conflicts in shared memory; {remedy}"))
}

fn scattered(counters: &Counters) -> Option<String> {
    let used = ratio(counters.bytes_read + counters.bytes_written, SECTOR_BYTES * counters.global_sectors);
    // A scalar cannot use less than one sector.
    (counters.global_sectors >= 2 * counters.global_requests.max(1) && used <= 0.5).then(|| {
        format!("only {} of the sectors' bytes are used; give neighbouring elements adjacent addresses", percent(used))
    })
}

fn divergent(kernel: &KernelProfile, counters: &Counters) -> Option<String> {
    let count = counters.divergent_branches;
    (ratio(count, kernel.counters.instructions()) >= 0.02).then(|| {
        format!("the lanes of a warp part here {count} times, and run by turns; send neighbouring threads the same way")
    })
}

/// A producer that waits for room is ahead, and a role that waits for its dots keeps the tensor cores busy.
fn waits(timeline: &Timeline, add: &mut impl FnMut(&str, u32, String)) {
    for shares in timeline.shares() {
        for (site, share) in shares.waiting.into_iter().filter(|(_, share)| *share >= LONG_WAIT) {
            let remedy = match site.cause {
                Cause::Pop => "its producer sets the pace, so give the pipe more stages or the producer less to do",
                Cause::Memory => "start the transfer earlier, or leave it to a role of its own",
                Cause::Barrier => "the warps that it waits for have more to do",
                Cause::Flag => "order the work so that what it needs is done earlier",
                Cause::Push | Cause::Turn | Cause::Dot => continue,
            };
            let text = format!("\"{}\" waits {} for {} of its time; {remedy}", shares.role, site.what, percent(share));
            add(&site.path, site.line, text);
        }
    }
}

fn spills(resources: &Resources) -> Option<String> {
    let bytes = resources.spilled_bytes.filter(|&bytes| bytes > 0)?;
    Some(format!("registers spill, in {bytes} bytes of stores and loads a thread; use smaller tiles or more warps"))
}

/// Kernels that load ahead hide their waits without more warps.
fn few_warps(kernel: &KernelProfile, resources: &Resources) -> Option<String> {
    let loads_ahead = kernel.program.as_ref().is_some_and(|program| program.ptx.contains("cp.async"));
    let remedy = match resources.limiters.first()?.as_str() {
        "registers" => "use smaller tiles, or set maxnreg",
        "shared memory" => "use less of it, or more warps in a block",
        _ => "use more warps in a block",
    };
    (resources.occupancy <= 0.25 && !loads_ahead).then(|| {
        let (share, limiters) = (percent(resources.occupancy), resources.limiters.join(" and "));
        format!("occupancy is {share}, limited by {limiters}, which hides little of memory's latency; {remedy}")
    })
}

/// The grid of a simulated launch is rarely the real one.
fn waves(kernel: &KernelProfile, resources: &Resources) -> Option<String> {
    let multiprocessors = kernel.time.and(kernel.details.card.as_ref())?.multiprocessors;
    let (programs, waves) = (kernel.grid.into_iter().fold(1, u64::saturating_mul), resources.waves);
    if ratio(programs, multiprocessors.into()) < 0.75 {
        return Some(format!(
            "only {programs} of the {multiprocessors} multiprocessors get a program; use smaller tiles"
        ));
    }
    (waves > 1.0 && waves / waves.ceil() < 0.75).then(|| {
        format!(
            "the last of {:.0} waves is only {} full; choose tiles that fill it",
            waves.ceil(),
            percent(waves.fract())
        )
    })
}
