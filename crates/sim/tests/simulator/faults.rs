//! What goes wrong, and how it is reported.

use warploom_sim::{FaultKind, Launch, Program, Region, SourceLocation, Swizzle, TensorMap, Wait};

use crate::asynchronous::{EXPECT, LOAD, MAP, STORE, TILES};
use crate::threads::GRID_BARRIER;
use crate::{Run, WARP, module, wait};

#[track_caller]
fn check(run: Run, body: &str, kind: FaultKind, message: &str) {
    let fault = run.fault(body);
    assert!(fault.kind == kind && fault.message.contains(message), "{fault}");
}

#[test]
fn a_stray_access_names_its_thread_line_and_buffer() {
    let fault = Run { threads: 64, ..WARP }.fault(".loc 1 12 4\nst.global.b32 [%mine+3904], 0;");
    let expected = "out-of-bounds: a write of 4 bytes at byte offset 4096 of `data`, which has 4096 bytes\n  \
                    in thread [48, 0, 0] of block [0, 0, 0], at kernel.py:12 (PTX line 10)";
    assert_eq!(fault.to_string(), expected);
    let source = SourceLocation { file: "kernel.py".into(), line: 12, column: 4 };
    assert_eq!(fault.site.unwrap().location.source, Some(source));
}

#[test]
fn bad_addresses() {
    use FaultKind::{Misaligned, OutOfBounds};
    check(WARP, "ld.global.b32 %r0, [%data+-4];", OutOfBounds, "offset -4 of `data`");
    check(WARP, "ld.b32 %r0, [0];", OutOfBounds, "address 0x0");
    check(WARP, "ld.global.v2.b32 {%r0, %r1}, [%mine];", Misaligned, "aligned to 8 bytes");
    check(WARP, "st.shared.b32 [%smem+8192], 0;", OutOfBounds, "offset 8192 of shared memory");
    check(WARP, "st.b32 [%map], 0;", OutOfBounds, "a write to a parameter");
    check(WARP, "mapa.shared::cluster.u32 %r0, %smem, 1; st.shared::cluster.b32 [%r0], 0;", OutOfBounds, "not exist");
    let late = "mapa.shared::cluster.u32 %r0, %smem, 0; st.shared::cluster.b32 [%r0], 0;";
    check(Run { blocks: 2, cluster: 2, ..WARP }, late, OutOfBounds, "has exited");
    check(WARP, "trap;", FaultKind::Trap, "trap");
}

#[test]
fn a_deadlock_lists_what_each_warp_waits_for() {
    let fault = Run { threads: 96, ..WARP }.fault(&format!(
        "mbarrier.init.shared.b64 [%smem+16], 1; setp.ge.u32 %p0, %tid, 64; @%p0 ret; setp.ge.u32 %p0, %tid, 32;
        .loc 1 5 0\n@%p0 bar.sync 3, 64;\n.loc 1 9 0\n{}",
        wait(16, 0)
    ));
    let waits: Vec<_> =
        fault.blocked.iter().map(|w| (w.warp, w.location.source.as_ref().unwrap().line, w.wait)).collect();
    assert_eq!(fault.kind, FaultKind::Deadlock);
    assert_eq!(waits, [(0, 9, Wait::Mbarrier { offset: 16, parity: 0 }), (1, 5, Wait::NamedBarrier { id: 3 })]);
}

#[test]
fn waiting_for_a_block_that_cannot_start_is_a_deadlock() {
    check(Run { threads: 512, blocks: 17, ..WARP }, GRID_BARRIER, FaultKind::Deadlock, "the rest of the grid");
}

#[test]
fn a_register_split_must_fit_the_pool() {
    let split = |count: u32| {
        Run { threads: 384, ..WARP }.attempt(&format!(
            "setp.lt.u32 %p0, %tid, 128; @%p0 setmaxnreg.dec.sync.aligned.u32 40;
            @!%p0 setmaxnreg.inc.sync.aligned.u32 {count}; bar.sync 0;"
        ))
    };
    assert!(split(232).is_ok());
    let fault = split(240).unwrap_err();
    assert_eq!((fault.kind, fault.blocked[11].wait), (FaultKind::Deadlock, Wait::Registers { count: 240 }));
    let one_warp = "setp.lt.u32 %p0, %tid, 32; @%p0 setmaxnreg.dec.sync.aligned.u32 40;";
    assert_eq!(Run { threads: 128, ..WARP }.fault(one_warp).blocked[0].wait, Wait::Warpgroup);
}

#[test]
fn misused_barriers() {
    let barrier = |body: &str, message| check(Run { threads: 96, ..WARP }, body, FaultKind::Barrier, message);
    let (init, arrive) = ("mbarrier.init.shared.b64 [%smem], 1;", "mbarrier.arrive.shared.b64 _, [%smem]");
    barrier("setp.lt.u32 %p0, %tid, 16; @%p0 bra other; bar.sync 0; ret; other: bar.sync 1;", "only some lanes");
    barrier("setp.lt.u32 %p0, %tid, 16; @%p0 bar.sync 0;", "skip an instruction");
    barrier("setp.lt.u32 %p0, %tid, 32; selp.b32 %r0, 64, 32, %p0; bar.sync 1, %r0;", "32 threads while 64");
    barrier("bar.sync 16;", "no barrier 16");
    barrier("bar.sync 1, 40;", "multiple of 32");
    barrier("shfl.sync.idx.b32 %r0, %tid, 0, 31, 1;", "own member mask");
    barrier("barrier.cluster.arrive; barrier.cluster.arrive;", "second arrival");
    barrier(&format!("{arrive};"), "not been initialized");
    barrier(&format!("{init} st.shared.b32 [%smem], 0; {arrive};"), "overwritten");
    barrier(&format!("{init} {arrive}, 2;"), "2 more arrivals");
}

#[test]
fn the_rules_of_tma() {
    use FaultKind::{Barrier, Deadlock, IllegalInstruction, Misaligned, OutOfBounds};
    let load = |dst: u32, x: u32| format!("{EXPECT} @%p0 {LOAD} [%smem+{dst}], [%map, {{{x}, 8}}], [%smem+4096];");
    let with = |map| Run { map, ..TILES };
    check(TILES, &load(64, 0), Misaligned, "128 bytes");
    check(TILES, &load(0, 1), Misaligned, "4 bytes into a row");
    check(TILES, &load(7680, 0), OutOfBounds, "shared memory");
    check(TILES, &load(0, 0), Barrier, "exited without waiting");
    check(with(None), &load(0, 0), IllegalInstruction, "not a tensor map");
    check(with(Some(TensorMap { strides: [512; 4], ..MAP })), &load(0, 0), OutOfBounds, "offset 4096 of `data`");
    let short = with(Some(TensorMap { box_dims: [32, 4, 0, 0, 0], ..MAP }));
    check(short, &format!("{} {}", load(0, 0), wait(4096, 0)), Deadlock, "no warp");
    check(TILES, &format!("{STORE} [%map, {{0, 0}}], [%smem];"), Barrier, "may still read");
    check(TILES, &format!("{STORE} [%map, {{0, -1}}], [%smem];"), IllegalInstruction, "negative");
}

#[test]
fn tensor_maps_follow_the_drivers_rules() {
    for (map, rule) in [
        (TensorMap { rank: 6, ..MAP }, "rank"),
        (TensorMap { address: 8, ..MAP }, "address"),
        (TensorMap { dims: [0; 5], ..MAP }, "dimensions"),
        (TensorMap { strides: [24; 4], ..MAP }, "strides"),
        (TensorMap { box_dims: [257; 5], ..MAP }, "256"),
        (TensorMap { box_dims: [2; 5], ..MAP }, "16 bytes"),
        (TensorMap { swizzle: Swizzle::Bytes64, ..MAP }, "swizzle"),
        (TensorMap { fill_nan: true, ..MAP }, "NaN"),
    ] {
        assert!(map.encode().unwrap_err().0.contains(rule), "{rule}");
    }
}

#[test]
fn launches_are_checked_and_can_be_cancelled() {
    let constant = 0u32;
    let address = &raw const constant as u64;
    let launch = Launch {
        params: &[&address.to_le_bytes(), &[0; 128]],
        regions: &[Region { address, len: 4, writable: false, name: "constant" }],
        ..Launch::default()
    };
    // SAFETY: the only region is `constant`, which is read-only and outlives every run.
    let fault = |body: &str, launch| unsafe { Program::load(&module(body)).unwrap().run(&launch) }.unwrap_err();
    assert!(fault("st.global.b32 [%data], 1;", launch).message.ends_with("`constant`, which is read-only"));
    let forever = "L: add.u64 %rd0, %rd0, 1; bra L;";
    assert_eq!(fault(forever, Launch { cancel: Some(&|| true), ..launch }).kind, FaultKind::Cancelled);
    for invalid in [
        Launch { grid: [0, 1, 1], ..launch },
        Launch { block: [64, 32, 1], ..launch },
        Launch { cluster: [2, 1, 1], ..launch },
        Launch { dynamic_shared_bytes: u32::MAX, ..launch },
        Launch { params: &[], ..launch },
    ] {
        assert_eq!(fault("", invalid).kind, FaultKind::InvalidLaunch);
    }
}

#[test]
fn an_instruction_that_cannot_run_is_named() {
    let error = Program::load(&module("add.s64 %r0, %r1, 1;")).unwrap_err().to_string();
    let expected =
        "PTX line 9: cannot simulate `add.s64 %r0, %r1, 1;`: a .b32 register stands where a .s64 value belongs";
    assert_eq!(error, expected);
}

/// Runs each instruction that the printer can spell with every type in turn, on garbage and on plausible operands.
#[test]
fn no_combination_of_suffixes_and_operands_panics() {
    let types = "pred b8 s8 u16 s16 b32 s32 u64 s64 b64 f16 f16x2 bf16x2 tf32 f32 f64 e4m3 e5m2x2";
    let sample = include_str!("../../../ptx/tests/every_instruction.ptx");
    let instructions = sample.lines().skip_while(|line| !line.contains("mov.u32")).filter(|line| line.ends_with(';'));
    let (mut loaded, mut faulted) = (0, 0);
    for line in instructions {
        let (opcode, operands) = line.trim().split_once(' ').unwrap_or((line, ""));
        let stem = opcode.rsplit_once('.').map_or(opcode, |(stem, _)| stem);
        let operands = operands.replace("%rs", "%h");
        let setups = ["", "mov.b32 %r1, %smem; mov.b32 %r3, -1; mov.b32 %r4, 0x80000000; mov.b64 %rd0, %data;"];
        let opcodes = types.split(' ').map(|ty| format!("{stem}.{ty}")).chain([opcode.to_owned()]);
        for (opcode, setup) in opcodes.flat_map(|opcode| setups.map(|setup| (opcode.clone(), setup))) {
            for operands in [operands.clone(), operands.replace("%rd", "%r").replace("%r", "%rd")] {
                let body = format!("{setup} {opcode} {operands}");
                if Program::load(&module(&body)).is_ok() {
                    loaded += 1;
                    faulted += u32::from(TILES.attempt(&body).is_err());
                }
            }
        }
    }
    assert!(loaded > 500 && faulted > 100, "{loaded} loaded, {faulted} faulted");
}
