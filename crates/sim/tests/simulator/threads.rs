//! Divergence, collectives, barriers and scheduling.

use warploom_sim::{Launch, Program, Region};

use crate::{Run, WARP, module};

#[test]
fn lanes_leave_a_loop_one_by_one_and_meet_again() {
    let words = WARP.words(
        "mov.b32 %r0, 0; mov.b32 %r1, 0;
        loop: setp.ge.u32 %p0, %r1, %tid; @%p0 bra done; add.u32 %r1, %r1, 1; add.u32 %r0, %r0, %r1; bra loop;
        done: activemask.b32 %r2; st.global.b32 [%mine], %r0; st.global.b32 [%mine+128], %r2;",
    );
    assert_eq!(words[..32], (0..32).map(|n| n * (n + 1) / 2).collect::<Vec<_>>());
    assert_eq!(words[32..64], [u32::MAX; 32]);
}

#[test]
fn a_shuffle_waits_for_lanes_in_a_block_placed_after_it() {
    let words = WARP.words(
        "mov.b32 %r0, %tid; setp.eq.u32 %p0, %tid, 5; @%p0 bra cold;
        join: shfl.sync.idx.b32 %r1, %r0, 5, 31, -1; st.global.b32 [%mine], %r1; ret;
        cold: mov.b32 %r0, 99; bra join;",
    );
    assert_eq!(words[..32], [99; 32]);
}

#[test]
fn warp_sync_joins_the_two_arms_of_a_branch() {
    let words = WARP.words(
        "setp.eq.u32 %p0, %tid, 0; @%p0 bra writer;
        bar.warp.sync -1; ld.shared.b32 %r0, [%smem]; st.global.b32 [%mine], %r0; ret;
        writer: st.shared.b32 [%smem], 3; bar.warp.sync -1;",
    );
    assert_eq!(words[1..32], [3; 31]);
}

#[test]
fn collectives() {
    let lane = |code: &str, lane: usize| WARP.words(&format!("{code}; st.global.b32 [%mine], %r0;"))[lane];
    assert_eq!(lane("shfl.sync.up.b32 %r0, %tid, 2, 0, -1", 1), 1);
    assert_eq!(lane("shfl.sync.up.b32 %r0, %tid, 2, 0, -1", 7), 5);
    assert_eq!(lane("shfl.sync.down.b32 %r0, %tid, 4, 0x181F, -1", 13), 13);
    assert_eq!(lane("shfl.sync.idx.b32 %r0, %tid, 1, 0x181F, -1", 13), 9);
    assert_eq!(lane("setp.lt.u32 %p0, %tid, 3; vote.sync.ballot.b32 %r0, !%p0, -1", 0), !7);
    assert_eq!(lane("redux.sync.add.u32 %r0, %tid, -1", 9), 496);
    assert_eq!(lane("and.b32 %r1, %tid, 16; shl.b32 %r1, 0xFFFF, %r1; redux.sync.max.u32 %r0, %tid, %r1", 2), 15);
    assert_eq!(lane("elect.sync _|%p0, -1; vote.sync.ballot.b32 %r0, %p0, -1", 0), 1);
}

#[test]
fn barriers_count_partial_warps_and_forget_exited_ones() {
    let words = Run { threads: 100, ..WARP }.words(
        "setp.lt.u32 %p0, %tid, 32; @%p0 ret;
        setp.ge.u32 %p1, %tid, 90; bar.red.popc.u32 %r0, 0, %p1; st.global.b32 [%mine], %r0;",
    );
    assert_eq!(words[32..100], [10; 68]);
}

#[test]
fn every_thread_of_every_block_gets_through_a_spin_lock() {
    let words = Run { threads: 64, blocks: 6, ..WARP }.words(
        "spin: atom.acquire.gpu.global.cas.b32 %r0, [%data], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra spin;
        ld.global.b32 %r1, [%data+4]; add.u32 %r1, %r1, 1; st.global.b32 [%data+4], %r1;
        st.release.gpu.global.b32 [%data], 0;",
    );
    assert_eq!(words[..2], [0, 384]);
}

pub const GRID_BARRIER: &str = "setp.eq.u32 %p0, %tid, 0; @%p0 red.global.add.u32 [%data], 1; mov.u32 %r1, %nctaid.x;
    spin: ld.acquire.gpu.global.b32 %r0, [%data]; setp.ne.u32 %p1, %r0, %r1; @%p1 bra spin;";

#[test]
fn as_many_blocks_are_resident_as_the_hardware_would_hold() {
    assert_eq!(Run { threads: 512, blocks: 16, ..WARP }.words(GRID_BARRIER)[0], 16);
}

#[test]
fn a_long_loop_that_touches_no_memory_is_no_deadlock() {
    let body = "mov.b32 %r0, 0; L: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 100000; @%p0 bra L;";
    assert_eq!(WARP.words(&format!("{body} st.global.b32 [%data], %r0;"))[0], 100_000);
}

#[test]
fn blocks_of_a_cluster_read_each_other() {
    let words = Run { threads: 1, blocks: 12, cluster: 2, ..WARP }.words(
        "st.shared.b32 [%smem], %cta; barrier.cluster.arrive; barrier.cluster.wait;
        mov.u32 %r0, %cluster_ctarank; xor.b32 %r0, %r0, 1; mapa.shared::cluster.u32 %r1, %smem, %r0;
        ld.shared::cluster.b32 %r2, [%r1]; mad.wide.u32 %rd0, %cta, 4, %data; st.global.b32 [%rd0], %r2;
        barrier.cluster.arrive; barrier.cluster.wait;",
    );
    assert_eq!(words[..12], (0..12).map(|block| block ^ 1).collect::<Vec<_>>());
}

#[test]
fn a_launch_can_wait_for_one_on_another_thread() {
    let mut flag = 0u32;
    let address = &raw mut flag as u64;
    let run = |body: &str| {
        let launch = Launch {
            params: &[&address.to_le_bytes(), &[0; 128]],
            regions: &[Region { address, len: 4, writable: true, name: "flag" }],
            ..Launch::default()
        };
        // SAFETY: the region is `flag`, which outlives both runs and is not borrowed during them.
        unsafe { Program::load(&module(body)).unwrap().run(&launch) }
    };
    std::thread::scope(|scope| {
        let waiter =
            scope.spawn(|| run("L: atom.global.cas.b32 %r0, [%data], 1, 2; setp.ne.u32 %p0, %r0, 1; @%p0 bra L;"));
        std::thread::sleep(std::time::Duration::from_millis(20));
        assert_eq!(run("red.global.add.u32 [%data], 1;"), Ok(()));
        assert_eq!(waiter.join().unwrap(), Ok(()));
    });
    assert_eq!(flag, 2);
}

/// Takes long enough, over 64 blocks, for other host threads to join in.
pub const DAWDLE: &str = "mov.b32 %r9, 0; SLOW: add.u32 %r9, %r9, 1; setp.lt.u32 %p7, %r9, 5000; @%p7 bra SLOW;";

#[test]
fn independent_blocks_all_run_and_the_first_to_fault_is_reported() {
    let run = Run { threads: 1, blocks: 64, ..WARP };
    let store = "mad.wide.u32 %rd0, %cta, 4, %data; add.u32 %r0, %r9, %cta; st.global.b32 [%rd0], %r0;";
    assert_eq!(run.words(&format!("{DAWDLE} {store}"))[..64], (5000..5064).collect::<Vec<_>>());
    // The blocks after the culprit fault sooner than it does.
    let body = format!("setp.gt.u32 %p0, %cta, 40; @%p0 trap; {DAWDLE} setp.eq.u32 %p0, %cta, 40; @%p0 trap;");
    assert_eq!(run.fault(&body).site.unwrap().block, [40, 0, 0]);
}

#[test]
fn cancelling_stops_the_blocks_on_every_thread() {
    // Whichever thread has the last block never finishes by itself.
    let body = format!("{DAWDLE} setp.eq.u32 %p0, %cta, 63; L: add.u64 %rd0, %rd0, 1; @%p0 bra L;");
    let asked = std::cell::Cell::new(0);
    let cancel = || asked.replace(asked.get() + 1) == 20;
    let outcome = Run { blocks: 64, ..WARP }.launch(&body, |program, launch| {
        // SAFETY: `launch` passes a launch whose region is valid.
        unsafe { program.run(&Launch { cancel: Some(&cancel), ..*launch }) }
    });
    assert_eq!(outcome.unwrap_err().kind, warploom_sim::FaultKind::Cancelled);
}
