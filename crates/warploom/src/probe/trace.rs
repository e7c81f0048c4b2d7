//! The probes of a profile, the memory that they write, and what that says.
//!
//! In a few blocks, one thread of each role has a *track*, and appends to it the clock before and after each wait. Its
//! cursor is the next event's address. Tracks are aligned to their size, so that is a multiple of [`TRACK_BYTES`] just
//! when there is no track or it is full, and a single test decides whether to write: every warp pays for each
//! instruction of a probe. In some more blocks, each thread leaves its counts of work when it ends.

use warploom_ptx::{Control, Entry, Instr, RegClass, Statement};

use super::waits::{quick_test, target_of};
use super::{Insertions, Legend, Wait, add_params, linear_index, work};
use crate::profile::{Timeline, Track};
use crate::{CompiledKernel, Error};

const TRACK_BYTES: usize = 256 * 1024;
/// The clock before and after, the site, and padding.
const EVENT_BYTES: usize = 16;
/// The time and the clock at the start, the same at the end, the cursor at the end, and padding.
const HEADER_BYTES: usize = 48;
const TRACED_BLOCKS: u64 = 8;
/// Work is counted in every block of a small grid. Of a larger one a prime number are sampled, which no pattern repeats.
const SMALL_GRID: u64 = 264;
const COUNTED_BLOCKS: u64 = 127;
/// A wait that passes at once still takes this long between two readings of the clock.
const SHORTEST_WAIT_CYCLES: u64 = 64;

const PARAMS: [&str; 5] = ["probe_headers", "probe_counts", "probe_events", "probe_traced", "probe_counted"];

pub(super) fn insert(kernel: &CompiledKernel, entry: &mut Entry, legend: &Legend, waits: &[Wait], to: &mut Insertions) {
    add_params(entry, &PARAMS);
    let (cursor, [before, flops, bytes]) =
        (entry.new_reg(RegClass::B64), [(); 3].map(|()| entry.new_reg(RegClass::B32)));
    let tracks = legend.recorders.len();
    let choose = |(track, warp)| format!("setp.eq.u32 %is, %thread, {}; @%is mov.u32 %track, {track};\n", 32 * warp);
    let stamp = |offset: usize| {
        format!(
            ".reg .b64 %header, %time, %cycles;
            ld.param.b64 %header, [probe_headers]; mad.wide.u32 %header, %track, {HEADER_BYTES}, %header;
            mov.u64 %time, %globaltimer; mov.u64 %cycles, %clock64;
            st.global.v2.b64 [%header+{offset}], {{%time, %cycles}};"
        )
    };
    let find_track = format!(
        "{sample}
        .reg .b32 %track; mov.u32 %track, {tracks};
        {choices}setp.eq.u32 %is, %track, {tracks}; @%is bra skip;
        mad.lo.u32 %track, %sample, {tracks}, %track;",
        sample = skip_unless_sampled("probe_traced"),
        choices = legend.recorders.iter().enumerate().map(choose).collect::<String>(),
    );
    let start = format!(
        "mov.b64 {cursor}, 0; mov.b32 {flops}, 0; mov.b32 {bytes}, 0;
        {find_track}
        .reg .b64 %event; ld.param.b64 %event, [probe_events]; mad.wide.u32 %event, %track, {TRACK_BYTES}, %event;
        add.u64 {cursor}, %event, {EVENT_BYTES};
        {stamp}
        skip:",
        stamp = stamp(0),
    );
    to.before(0, start);

    for Wait { statements, site } in waits {
        // A wait that passes at once goes round its probe, unless every visit is needed to tell which role this is.
        let passed = entry.new_label();
        if let Some((instr, d)) = quick_test(&entry.body[statements.clone()]).filter(|_| !legend.has_branches()) {
            let skip = Control::Bra { target: passed, uniform: is_uniform(&entry.body[statements.end - 1]) }.into();
            let test =
                [Statement::Instr { guard: None, instr }, Statement::Instr { guard: Some(d.into()), instr: skip }];
            to.0[statements.start].extend(test);
        }
        to.before(statements.start, format!("mov.u32 {before}, %clock;"));
        gather_exits(entry, statements.clone(), to);
        let record = format!(
            ".reg .b32 %after, %used, %site, %unset; .reg .pred %room;
            mov.u32 %after, %clock; mov.u32 %site, {site};
            cvt.u32.u64 %used, {cursor}; and.b32 %used, %used, {mask}; setp.ne.u32 %room, %used, 0;
            @%room st.global.v4.b32 [{cursor}], {{{before}, %after, %site, %unset}};
            @%room add.u64 {cursor}, {cursor}, {EVENT_BYTES};",
            mask = TRACK_BYTES - 1,
        );
        to.before(statements.end, record);
        to.0[statements.end].push(Statement::Label(passed));
    }
    work::insert(kernel, entry, [flops, bytes], to);

    let (end, length) = (entry.new_label(), entry.body.len());
    for statement in &mut entry.body {
        if let Statement::Instr { instr: Instr::Control(exit @ (Control::Ret | Control::Exit)), .. } = statement {
            *exit = Control::Bra { target: end, uniform: false };
        }
    }
    to.0[length].push(Statement::Label(end));
    let close_track = format!(
        "{find_track}
        {stamp}
        st.global.b64 [%header+32], {cursor};
        skip:",
        stamp = stamp(16),
    );
    let leave_counts = format!(
        "{sample}
        .reg .b32 %size; .reg .b64 %counts;
        mov.u32 %size, %ntid.x; mul.lo.u32 %sample, %sample, %size; mov.u32 %size, %ntid.y; mul.lo.u32 %sample, %sample, %size;
        mov.u32 %size, %ntid.z; mad.lo.u32 %sample, %sample, %size, %thread;
        ld.param.b64 %counts, [probe_counts]; mad.wide.u32 %counts, %sample, 8, %counts;
        st.global.v2.b32 [%counts], {{{flops}, {bytes}}};
        skip:",
        sample = skip_unless_sampled("probe_counted"),
    );
    to.before(length, close_track);
    to.before(length, leave_counts);
}

fn is_uniform(branch: &Statement) -> bool {
    matches!(branch, Statement::Instr { instr: Instr::Control(Control::Bra { uniform: true, .. }), .. })
}

/// Sends the branches that leave a loop for what follows it through whatever is inserted there next.
fn gather_exits(entry: &mut Entry, statements: std::ops::Range<usize>, to: &mut Insertions) {
    let (exit, (inside, after)) = (entry.new_label(), entry.body[statements.start..].split_at_mut(statements.len()));
    let follows = |label| {
        after
            .iter()
            .take_while(|next| !matches!(next, Statement::Instr { .. }))
            .any(|next| *next == Statement::Label(label))
    };
    for statement in inside.iter_mut().filter(|statement| target_of(statement).is_some_and(follows)) {
        if let Statement::Instr { instr: Instr::Control(Control::Bra { target, .. }), .. } = statement {
            *target = exit;
        }
    }
    to.0[statements.end].push(Statement::Label(exit));
}

/// PTX that branches to `skip`, or else sets `%sample` and `%thread`. `step` is a parameter with a [`Sample::step`].
fn skip_unless_sampled(step: &str) -> String {
    format!(
        "{block}
        .reg .pred %is; .reg .b32 %sample; .reg .b64 %step, %position, %fraction;
        ld.param.b64 %step, [{step}]; cvt.u64.u32 %position, %block; mul.lo.u64 %position, %position, %step;
        and.b64 %fraction, %position, 4294967295; setp.ge.u64 %is, %fraction, %step; @%is bra skip;
        shr.u64 %position, %position, 32; cvt.u32.u64 %sample, %position;
        {thread}",
        block = linear_index("%block", "ctaid"),
        thread = linear_index("%thread", "tid"),
    )
}

/// Evenly spaced blocks: those at which `index * step` reaches a new multiple of 2^32.
#[derive(Clone, Copy)]
struct Sample {
    step: u64,
    count: usize,
}

impl Sample {
    fn new(wanted: u64, blocks: u64) -> Self {
        let blocks = blocks.min(1 << 32);
        let step = (wanted.min(blocks) << 32) / blocks;
        Self { step, count: (((blocks - 1) * step) >> 32) as usize + 1 }
    }

    fn block(self, sample: usize) -> u64 {
        ((sample as u64) << 32).div_ceil(self.step)
    }
}

/// The memory for one launch: the tracks' headers, then the counts, and then the tracks' events.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    blocks: u64,
    traced: Sample,
    counted: Sample,
    counts: usize,
    /// What comes before the events must start as zeros.
    pub events: usize,
    pub bytes: usize,
}

pub(super) struct Reading {
    pub timeline: Timeline,
    pub flops: f64,
    pub bytes: f64,
}

impl Layout {
    pub fn new(legend: &Legend, grid: [u32; 3], threads: u32) -> Self {
        let blocks = grid.into_iter().map(u64::from).product();
        let traced = Sample::new(TRACED_BLOCKS, blocks);
        let counted =
            Sample::new(if legend.persistent || blocks <= SMALL_GRID { blocks } else { COUNTED_BLOCKS }, blocks);
        let tracks = traced.count * legend.recorders.len();
        let counts = tracks * HEADER_BYTES;
        let events = (counts + 8 * counted.count * threads as usize).next_multiple_of(EVENT_BYTES);
        let bytes = events + if legend.sites.is_empty() { 0 } else { (tracks + 1) * TRACK_BYTES };
        Self { blocks, traced, counted, counts, events, bytes }
    }

    pub fn params(&self, address: u64) -> [u64; PARAMS.len()] {
        [address, address + self.counts as u64, self.first_track(address), self.traced.step, self.counted.step]
    }

    fn first_track(&self, address: u64) -> u64 {
        (address + self.events as u64).next_multiple_of(TRACK_BYTES as u64)
    }

    /// `read` gives as many bytes as its second argument says, from the offset in its first.
    pub fn decode(
        &self,
        legend: &Legend,
        address: u64,
        read: impl Fn(usize, usize) -> Result<Vec<u8>, Error>,
    ) -> Result<Reading, Error> {
        let front = read(0, self.events)?;
        let (headers, counts) = front.split_at(self.counts);
        let [flops, bytes] = [0, 1].map(|which| {
            let counts = counts.as_chunks().0.iter().skip(which).step_by(2).map(|&count| f32::from_le_bytes(count));
            counts.map(f64::from).sum::<f64>() * self.blocks as f64 / self.counted.count as f64
        });
        let header = |bytes: &[u8]| std::array::from_fn(|word| u64::from_le_bytes(bytes.as_chunks().0[word]));
        let headers: Vec<(usize, [u64; 5])> =
            headers.chunks(HEADER_BYTES).map(header).enumerate().filter(|(_, header)| header[4] != 0).collect();
        // The timer is coarse and the clock's rate varies, so the first places the blocks and the second their waits.
        let total =
            |from: usize| headers.iter().map(|(_, words)| words[from + 2].saturating_sub(words[from])).sum::<u64>();
        let nanoseconds_per_cycle = total(0).max(1) as f64 / total(1).max(1) as f64;
        let origin = headers.iter().map(|(_, header)| header[0]).min().unwrap_or(0);

        let mut tracks = Vec::new();
        for &(index, [_, first, _, last, cursor]) in &headers {
            let (sample, warp) = (index / legend.recorders.len(), legend.recorders[index % legend.recorders.len()]);
            let in_block = headers.iter().filter(|(other, _)| other / legend.recorders.len() == sample);
            let [time, cycles, ..] =
                in_block.map(|(_, header)| *header).min_by_key(|header| header[1]).unwrap_or_default();
            let time_of = |at: u64| time - origin + (at.saturating_sub(cycles) as f64 * nanoseconds_per_cycle) as u64;

            let used = ((cursor as usize - 1) % TRACK_BYTES + 1).max(EVENT_BYTES);
            let offset = (self.first_track(address) - address) as usize + index * TRACK_BYTES;
            let events = if used > EVENT_BYTES { read(offset + EVENT_BYTES, used - EVENT_BYTES)? } else { Vec::new() };
            let (mut now, mut waits, mut seen) = (first, Vec::new(), vec![false; legend.sites.len()]);
            for event in events.as_chunks().0.chunks(4) {
                let [before, after, site] = [0, 1, 2].map(|word| u32::from_le_bytes(event[word]));
                let start = now + u64::from(before.wrapping_sub(now as u32));
                now = start + u64::from(after.wrapping_sub(before));
                let Some(seen) = seen.get_mut(site as usize) else { continue };
                *seen = true;
                if now - start >= SHORTEST_WAIT_CYCLES {
                    waits.push((time_of(start), time_of(now), site as usize));
                }
            }
            let Some(role) = role_name(legend, warp, &seen) else { continue };
            let (block, full_at) = (self.traced.block(sample), (used == TRACK_BYTES).then(|| time_of(now)));
            tracks.push(Track { block, role, start: time_of(first), end: time_of(last), full_at, waits });
        }
        Ok(Reading { timeline: Timeline { sites: legend.sites.clone(), tracks }, flops, bytes })
    }
}

/// `None` for a warp that leads a role in some other branch, and here only follows.
fn role_name(legend: &Legend, warp: u32, seen: &[bool]) -> Option<String> {
    let visited = legend.sites.iter().zip(seen).filter(|(_, seen)| **seen);
    let candidates: Vec<_> = visited.map(|(site, _)| legend.roles_at(warp, site)).collect();
    let fewest = candidates.iter().map(Vec::len).filter(|&count| count > 0).min();
    let mut roles: Vec<_> = candidates.into_iter().filter(|roles| Some(roles.len()) == fewest).flatten().collect();
    if roles.is_empty() && legend.has_branches() {
        return (warp == 0).then(|| "program".into());
    }
    if roles.is_empty() {
        roles.extend(legend.roles.iter().find(|role| role.warps.start == warp));
    }
    let mut names = Vec::new();
    for role in roles.iter().filter(|role| role.warps.start == warp) {
        let name = role.copy.map_or_else(|| role.name.clone(), |copy| format!("{} {copy}", role.name));
        names.extend(Some(name).filter(|name| !names.contains(name)));
    }
    if roles.is_empty() { Some("program".into()) } else { Some(names.join(", ")).filter(|name| !name.is_empty()) }
}
