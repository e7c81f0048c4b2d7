//! The probes are PTX like any other, so the simulator can run them. Its clocks advance with its rounds.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use warploom_sim::{Fault, FaultKind, Launch, Program, Region};

use super::trace::Layout;
use super::{Legend, Probes, hang, insert};
use crate::profile::Cause;
use crate::{Buffer, DType, Device, Error, Kernel, Options};

const SOURCE: &str = "
import warploom as wl
import warploom.language as tl

@wl.jit
def relay(x, PUSHES: tl.constexpr, POPS: tl.constexpr):
    i, rows = tl.program_id(0) * 128 + tl.arange(0, 128), wl.pipe(stages=1)
    with wl.role('load', warps=1):
        for _ in range(PUSHES):
            rows.push(tl.load(x + i, mask=i % 128 < 96, other=0.0))
    with wl.role('sum', warps=2):
        total = tl.zeros((128,), tl.float32)
        for _ in range(POPS):
            total += rows.pop()
        tl.store(x + i, total)

@wl.jit
def await_flag(x):
    wl.wait(x.to(tl.pointer_type(tl.int32)), 1)

@wl.jit
def branches(x):
    if tl.program_id(0) == 0:
        with wl.role('first', warps=1):
            await_flag(x)
            wl.wait(x.to(tl.pointer_type(tl.int32)), 2)
    else:
        with wl.role('second', warps=1):
            await_flag(x)
            wl.wait(x.to(tl.pointer_type(tl.int32)), 3)

@wl.jit
def locked(x):
    while tl.atomic_cas(x.to(tl.pointer_type(tl.int32)), 0, 1) != 0:
        pass
    tl.store(x + 1, 2.0)

@wl.jit
def tickets(x):
    counter = x.to(tl.pointer_type(tl.int32))
    ticket = tl.atomic_add(counter, 1)
    while ticket < 100:
        tl.store(x + 1 + ticket, 2.0)
        ticket = tl.atomic_add(counter, 1)

@wl.jit
def slow(x):
    totals = wl.pipe(stages=1)
    with wl.role('count', warps=1):
        total = tl.load(x)
        while total < 5000:
            total += 1
        totals.push(total)
    with wl.role('store', warps=1):
        tl.store(x + 1, totals.pop())
";

struct Probed {
    program: Program,
    legend: Arc<Legend>,
    launch: Launch<'static>,
    x: Buffer,
}

impl Probed {
    fn new(name: &str, constants: &[i32], blocks: u32, probes: Probes) -> Self {
        let x = Buffer::new(Device::Simulator, DType::F32, &vec![1f32; 128 * blocks as usize]).unwrap();
        let args: Vec<_> = [(&x).into()].into_iter().chain(constants.iter().map(|&constant| constant.into())).collect();
        let kernel =
            Kernel::from_source("probed.py", SOURCE, name).unwrap().compile(&args, &Options::default()).unwrap();
        let (ptx, legend) = insert(&kernel, probes, None).unwrap();
        let (grid, block) = ([blocks, 1, 1], [kernel.threads(), 1, 1]);
        let launch = Launch { grid, block, dynamic_shared_bytes: kernel.shared_bytes(), ..Launch::default() };
        Self { program: Program::load(&ptx).unwrap(), legend: legend.into(), launch, x }
    }

    /// Gives the probes so many bytes, and returns them.
    fn run<const N: usize>(&self, bytes: usize, params: impl Fn(u64) -> [u64; N]) -> (Result<(), Fault>, Vec<u8>) {
        let memory = Buffer::new(Device::Simulator, DType::U8, &vec![0u8; bytes]).unwrap();
        let params: Vec<_> =
            [self.x.address()].into_iter().chain(params(memory.address())).map(u64::to_le_bytes).collect();
        let regions = [(&self.x, 512 * self.launch.grid[0] as usize), (&memory, bytes)].map(|(buffer, len)| Region {
            address: buffer.address(),
            len: len as u64,
            writable: true,
            name: "memory",
        });
        let params: Vec<&[u8]> = params.iter().map(|bytes| &bytes[..]).collect();
        // SAFETY: the regions are the two buffers.
        let outcome = unsafe { self.program.run(&Launch { params: &params, regions: &regions, ..self.launch }) };
        (outcome, memory.read().unwrap())
    }
}

fn trace(name: &str, constants: &[i32], blocks: u32) -> (Probed, super::trace::Reading) {
    let probed = Probed::new(name, constants, blocks, Probes { trace: true, bound: false });
    let layout = Layout::new(&probed.legend, probed.launch.grid, probed.launch.block[0]);
    let start = Cell::new(0);
    let (outcome, memory) = probed.run(layout.bytes, |address| {
        start.set(address);
        layout.params(address)
    });
    outcome.unwrap();
    let reading = layout
        .decode(&probed.legend, start.get(), |offset, bytes| Ok(memory[offset..offset + bytes].to_vec()))
        .unwrap();
    (probed, reading)
}

#[test]
fn a_trace_has_each_role_of_a_few_blocks_and_the_work_of_all() {
    for blocks in [3, 300] {
        let (probed, reading) = trace("relay", &[40, 40], blocks);
        assert!(probed.x.read::<f32>().unwrap().chunks(128).all(|row| row[95] == 40.0 && row[96] == 0.0));
        assert_eq!(reading.flops.round(), f64::from(blocks * 40 * 128));
        assert_eq!(reading.bytes.round(), f64::from(blocks * 4 * (40 * 96 + 128)));
        let (tracks, sites) = (&reading.timeline.tracks, &reading.timeline.sites);
        assert_eq!(tracks.len() as u32, 2 * blocks.min(8));
        assert_eq!(tracks.last().unwrap().block, if blocks == 3 { 2 } else { 263 });
        for track in tracks {
            let times = track.waits.iter().flat_map(|&(start, end, _)| [start, end]);
            assert!([track.start].into_iter().chain(times).chain([track.end]).is_sorted() && track.full_at.is_none());
            let pushes =
                track.waits.iter().any(|&(.., site)| (sites[site].cause, sites[site].line) == (Cause::Push, 10));
            assert_eq!(pushes, track.role == "load");
        }
    }
}

#[test]
fn a_slow_producer_works_while_its_consumer_waits() {
    let timeline = trace("slow", &[], 1).1.timeline;
    let shares = timeline.shares();
    let of = |role: &str| shares.iter().find(|shares| shares.role == role).unwrap();
    assert!(of("count").working > 0.9 && of("store").working < 0.1);
    assert_eq!(of("store").waiting[0].0.what, "to pop from pipe `totals`");
}

#[test]
fn a_full_track_says_so_and_overwrites_nothing() {
    let (_, reading) = trace("relay", &[17_000, 17_000], 1);
    assert_eq!(reading.timeline.tracks.len(), 2);
    assert!(reading.timeline.tracks.iter().all(|track| track.full_at.is_some_and(|full| full < track.end)));
}

#[test]
fn roles_that_share_a_warp_and_a_function_keep_their_names() {
    let tracks = trace("branches", &[], 2).1.timeline.tracks;
    assert_eq!(tracks.iter().map(|track| &track.role).collect::<Vec<_>>(), ["first", "second"]);
}

fn bounded(name: &str, constants: &[i32]) -> Option<String> {
    let (probed, limit) =
        (Probed::new(name, constants, 1, Probes { trace: false, bound: true }), Duration::from_millis(1));
    let (outcome, records) = probed.run(hang::RECORD_BYTES, |address| hang::params(address, 1, limit));
    let report = hang::explain(&records, &[probed.legend], limit);
    assert_eq!(outcome.err().map(|fault| fault.kind), report.as_ref().map(|_| FaultKind::Misaligned));
    report.map(|error| match error {
        Error::Fault(fault) if fault.kind == "deadlock" && fault.line.is_some() => fault.to_string(),
        other => panic!("{other:?}"),
    })
}

#[test]
fn a_wait_that_lasts_too_long_names_its_role_pipe_and_line() {
    assert_eq!(bounded("relay", &[5000, 5000]), None);
    let expected = "deadlock in `relay`: a wait in block (0, 0, 0) lasted for 1ms\n\
        role \"sum\" waits to pop from pipe `rows`, which is empty, at probed.py:14\n    total += rows.pop()";
    assert_eq!(bounded("relay", &[40, 41]).unwrap(), expected);
    assert!(bounded("relay", &[44, 41]).unwrap().contains("\"load\" waits to push to pipe `rows`, which is full"));
    assert!(bounded("locked", &[]).unwrap().contains("the program waits for memory to change, at probed.py:34"));
}

#[test]
fn a_loop_that_serves_tickets_is_not_a_wait() {
    let probed = Probed::new("tickets", &[], 1, Probes { trace: true, bound: true });
    assert!(probed.legend.sites.iter().all(|site| site.cause == Cause::Barrier), "{:?}", probed.legend.sites);
}
