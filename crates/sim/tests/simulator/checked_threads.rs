//! The checker on ordinary accesses. Each kernel is sound, and faults once one thing that it needs is taken away.

use warploom_sim::FaultKind;

use crate::{Run, WARP, wait};

const CHECKED: Run = Run { check: true, ..WARP };
const TWO_WARPS: Run = Run { threads: 64, ..CHECKED };
const TWO_BLOCKS: Run = Run { blocks: 2, ..CHECKED };
const CLUSTER: Run = Run { cluster: 2, ..TWO_BLOCKS };

/// Points `%r0` at the thread's word of shared memory, and `%r1` at that of the thread whose id differs by `flip`.
fn words(flip: u32) -> String {
    format!("mad.lo.u32 %r0, %tid, 4, %smem; xor.b32 %r1, %r0, {};", 4 * flip)
}

#[test]
fn a_barrier_orders_a_write_and_a_read_and_a_report_names_both() {
    let body = format!(
        "{}\n.loc 1 7 0\nst.shared.b32 [%r0], %tid; bar.sync 0;\n.loc 1 9 0\nld.shared.b32 %r2, [%r1];",
        words(32)
    );
    let fault = TWO_WARPS.race(&body, "bar.sync 0;", "", "a write of byte 128 of shared memory races with a read");
    let accesses = [fault.site, fault.earlier].map(|site| site.map(|s| (s.thread[0], s.location.source.unwrap().line)));
    assert_eq!(accesses, [Some((32, 7)), Some((0, 9))]);
}

#[test]
fn a_barrier_orders_a_read_and_the_next_write() {
    let body = format!(
        "{} st.shared.b32 [%r0], 1; bar.sync 0; ld.shared.b32 %r2, [%r1]; bar.sync 1; st.shared.b32 [%r0], 2;",
        words(32)
    );
    TWO_WARPS.race(&body, "bar.sync 1;", "", "nothing orders them");
}

#[test]
fn a_named_barrier_orders_only_the_warps_that_wait_at_it() {
    let body = format!(
        "{} setp.lt.u32 %p0, %tid, 32; @%p0 st.shared.b32 [%r0], 1; @%p0 bar.arrive 1, 64;
        @!%p0 bar.sync 1, 64; @!%p0 ld.shared.b32 %r2, [%r1];",
        words(32)
    );
    TWO_WARPS.race(&body, "@!%p0 bar.sync", "@!%p0 bar.arrive", "a read");
    assert_eq!(
        TWO_WARPS.mutate(&body, "@!%p0 bar.sync 1, 64; @!%p0 ld", "@!%p0 exit; ld").kind,
        FaultKind::Uninitialized
    );
}

#[test]
fn arrivals_must_be_matched() {
    let body = "setp.lt.u32 %p0, %tid, 32; @%p0 bar.arrive 1, 64; @!%p0 bar.sync 1, 64;";
    for (needed, instead) in [("@!%p0 bar.sync 1, 64;", ""), ("@!%p0 bar.sync", "@%p0 bar.arrive")] {
        assert_eq!(TWO_WARPS.mutate(body, needed, instead).kind, FaultKind::Barrier);
    }
}

#[test]
fn the_lanes_of_a_warp_are_ordered_only_by_a_warp_barrier() {
    let body = format!("{} st.shared.b32 [%r0], %tid; bar.warp.sync -1; ld.shared.b32 %r2, [%r1];", words(16));
    let fault = WARP.race(&body, "bar.warp.sync -1;", "shfl.sync.idx.b32 %r3, %tid, 0, 31, -1;", "races with a write");
    assert_eq!([fault.site, fault.earlier].map(|site| site.unwrap().thread[0]), [0, 16]);

    let halves = "and.b32 %r3, %tid, 16; shl.b32 %r3, 0xFFFF, %r3; bar.warp.sync %r3;";
    let body = format!("{} st.shared.b32 [%r0], %tid; {halves} ld.shared.b32 %r2, [%r1];", words(8));
    WARP.race(&body, &words(8), &words(16), "races with a write");
}

#[test]
fn a_lane_that_has_exited_is_not_ordered_by_a_later_barrier() {
    let body = format!(
        "{} st.shared.b32 [%r0], %tid; setp.ge.u32 %p0, %tid, 48; bar.sync 0; @%p0 exit; bar.sync 0;
        ld.shared.b32 %r2, [%r1];",
        words(32)
    );
    TWO_WARPS.race(&body, "bar.sync 0;", "", "races with a write");
}

#[test]
fn stores_of_one_value_do_not_race_and_each_storer_may_read_it() {
    let run = Run { blocks: 3, ..TWO_WARPS };
    run.race("st.global.b32 [%data], 5; ld.global.b32 %r0, [%data];", "5", "%cta", "`data` races with a");
    WARP.race("st.shared.b32 [%smem], 5; ld.shared.b32 %r0, [%smem];", "5", "%tid", "races with a write");
    let then_another =
        "st.shared.b32 [%smem], 5; bar.sync 0; setp.eq.u32 %p0, %tid, 63; @%p0 st.shared.b32 [%smem], 6;";
    TWO_WARPS.race(then_another, "bar.sync 0;", "", "races with a write");
}

#[test]
fn accesses_conflict_by_the_byte() {
    let body = "add.u32 %r0, %tid, %smem; st.shared.b8 [%r0], %tid; ld.shared.u8 %r1, [%r0];";
    TWO_WARPS.race(body, "ld.shared.u8 %r1, [%r0]", "ld.shared.b32 %r1, [%smem]", "races with a write");
    let wide = "mad.lo.u32 %r0, %tid, 16, %smem; st.shared.v4.b32 [%r0], {1, 2, 3, 4}; ld.shared.u8 %r1, [%r0+15];";
    WARP.race(wide, "+15", "+16", "byte 16 of shared memory");
}

#[test]
fn a_run_of_lanes_in_global_memory_is_told_apart_by_lane() {
    // The lanes' words straddle a kilobyte's boundary wherever the buffer lies.
    let run = Run { threads: 512, ..WARP };
    let fault =
        run.race("st.global.b32 [%mine+4], 1; ld.global.b32 %r0, [%mine+4];", "%r0, [%mine+4", "%r0, [%mine+8", "");
    assert_eq!([fault.site, fault.earlier].map(|site| site.unwrap().thread[0]), [0, 1]);
    run.race("ld.global.b32 %r0, [%mine+4]; st.global.b16 [%mine+6], 1;", "+6", "+2", "races with a read");
    run.race("st.global.b16 [%mine], 1; st.global.b16 [%mine+2], 2;", "+2", "+4", "races with a write");
}

#[test]
fn a_block_does_not_inherit_the_shared_memory_of_the_one_before() {
    let body = "setp.ge.u32 %p0, %cta, 0; @%p0 st.shared.b32 [%smem], 1; ld.shared.b32 %r0, [%smem];";
    assert_eq!(Run { blocks: 9, ..WARP }.mutate(body, "%cta, 0", "%cta, 1").kind, FaultKind::Uninitialized);
}

#[test]
fn matrix_moves_belong_to_the_whole_warp() {
    let body = "mad.lo.u32 %r0, %tid, 16, %smem; stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r0], {%tid};
        bar.warp.sync -1; ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r1}, [%r0];
        bar.sync 0; st.shared.b32 [%r0], 1;";
    WARP.race(body, "bar.warp.sync -1;", "", "races with a write");
    WARP.race(body, "bar.sync 0;", "", "races with a read");
}

#[test]
fn shared_memory_must_be_written_before_it_is_read() {
    let body = format!("{} st.shared.b32 [%r0], 0; red.shared.add.u32 [%r0], 1; ld.shared.b32 %r2, [%r0];", words(0));
    for (needed, instead) in
        [("st.shared.b32 [%r0], 0;", ""), ("st.shared.b32", "st.shared.b16"), ("%r2, [%r0]", "%r2, [%r0+128]")]
    {
        assert_eq!(WARP.mutate(&body, needed, instead).kind, FaultKind::Uninitialized);
    }
    let as_an_index = "ld.shared.b32 %r0, [%smem]; ld.shared.b32 %r0, [%r0];";
    assert_eq!(CHECKED.fault(as_an_index).kind, FaultKind::Uninitialized);
}

#[test]
fn an_arrival_releases_only_what_its_lane_knows() {
    let body = format!(
        "{} elect.sync _|%p1, -1; setp.lt.u32 %p0, %tid, 32; and.pred %p1, %p1, %p0;
        @%p1 mbarrier.init.shared.b64 [%smem+4096], 1; bar.sync 0; @!%p0 bra READ;
        st.shared.b32 [%r0], %tid; bar.warp.sync -1; @%p1 mbarrier.arrive.shared.b64 _, [%smem+4096]; exit;
        READ: {} ld.shared.b32 %r2, [%r1];",
        words(32),
        wait(4096, 0),
    );
    let fault = TWO_WARPS.race(&body, "bar.warp.sync -1;", "", "races with a write");
    assert_eq!(fault.site.unwrap().thread[0], 33, "the arriving lane's own store is ordered");
    TWO_WARPS.race(&body, &wait(4096, 0), "", "races with a");
    TWO_WARPS.race(&body, "bar.sync 0;", "", "races with its initialization");

    let relaxed = body.replace("@%p1 mbarrier.arrive", "fence.acq_rel.cta; @%p1 mbarrier.arrive.relaxed.cta");
    TWO_WARPS.race(&relaxed, "fence.acq_rel.cta;", "", "races with a write");
    let relaxed = body.replace("parity", "parity.relaxed.cta").replace("ld.shared", "fence.acq_rel.cta; ld.shared");
    TWO_WARPS.race(&relaxed, "fence.acq_rel.cta;", "", "races with a write");
}

#[test]
fn distributed_shared_memory_needs_the_scope_of_the_cluster() {
    let peer = format!("{} xor.b32 %r2, %cta, 1; mapa.shared::cluster.u32 %r1, %r0, %r2;", words(0));
    let body = format!(
        "{peer} st.shared::cluster.b32 [%r1], %tid; barrier.cluster.arrive; barrier.cluster.wait;
        ld.shared.b32 %r3, [%r0];"
    );
    CLUSTER.race(&body, "arrive;", "arrive.relaxed;", "races with a write");

    let body = format!(
        "{peer} elect.sync _|%p0, -1; @%p0 mbarrier.init.shared.b64 [%smem+4096], 1;
        fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;
        st.shared::cluster.b32 [%r1], %tid; bar.warp.sync -1;
        @%p0 mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r1+4096]; {} ld.shared.b32 %r3, [%r0];",
        wait(4096, 0).replace("parity", "parity.acquire.cluster"),
    );
    CLUSTER.race(&body, "arrive.release.cluster", "arrive", "races with a write");
    CLUSTER.race(&body, ".acquire.cluster", "", "races with a write");
    CLUSTER.race(&body, "fence.mbarrier_init.release.cluster;", "", "races with its initialization");
}

/// Block 0 writes a word for each thread and raises a flag. Block 1 polls the flag, and then reads the words.
fn message(raise: &str, poll: &str, then: &str) -> String {
    format!(
        "setp.eq.u32 %p0, %tid, 0; setp.eq.u32 %p1, %cta, 1; @%p1 bra READ;
        st.global.b32 [%mine+256], 7; bar.sync 0; @!%p0 exit; {raise}; exit;
        READ: @!%p0 bra ALL; POLL: {poll}; setp.eq.u32 %p2, %r0, 0; @%p2 bra POLL; {then}
        ALL: bar.sync 1; ld.global.b32 %r1, [%mine+256];"
    )
}

#[test]
fn a_release_and_an_acquire_order_blocks() {
    let body = message("st.release.gpu.global.b32 [%data], 1", "ld.acquire.gpu.global.b32 %r0, [%data]", "");
    for (needed, instead) in [("release", "relaxed"), ("acquire", "relaxed"), ("bar.sync 0;", ""), ("bar.sync 1;", "")]
    {
        TWO_BLOCKS.race(&body, needed, instead, "of `data` races with a");
    }
    TWO_BLOCKS.race(&body, "release.gpu", "release.cta", "their scopes do not include each other");
    CLUSTER.race(&body.replace(".gpu", ".cluster"), "acquire.cluster", "acquire.cta", "their scopes");
}

#[test]
fn fences_around_strong_accesses_order_blocks() {
    let (raise, poll) = ("membar.gl; red.global.add.u32 [%data], 1", "ld.volatile.global.b32 %r0, [%data]");
    let body = message(raise, poll, "fence.acq_rel.gpu;");
    for (needed, instead) in [("membar.gl", "membar.cta"), ("acq_rel.gpu", "acq_rel.cta"), ("fence.acq_rel.gpu;", "")] {
        TWO_BLOCKS.race(&body, needed, instead, "races with a write");
    }
    TWO_BLOCKS.race(&body, ".volatile", "", "an atomic update of byte 0 of `data` races with a read");
}

#[test]
fn a_strong_write_that_was_observed_may_be_overwritten() {
    let reset = "st.global.b32 [%data], 0; exit;";
    let body = message("st.relaxed.gpu.global.b32 [%data], 1", "ld.relaxed.gpu.global.b32 %r0, [%data]", reset);
    Run { threads: 1, ..TWO_BLOCKS }.race(&body, "@%p2 bra POLL;", "", "races with a write");
}

#[test]
fn the_last_block_to_count_itself_may_read_what_all_wrote() {
    let body = "mad.wide.u32 %rd0, %cta, 4, %data; st.global.b32 [%rd0+4], %cta;
        atom.acq_rel.gpu.global.add.u32 %r0, [%data], 1; setp.ne.u32 %p0, %r0, 499; @%p0 exit;
        st.global.b32 [%data], 0; mov.b64 %rd0, %data;
        L: ld.global.b32 %r1, [%rd0+4]; add.u64 %rd0, %rd0, 4; setp.ne.u32 %p0, %r1, 499; @%p0 bra L;";
    for weaker in ["acquire", "release"] {
        Run { threads: 1, blocks: 500, ..WARP }.race(body, "acq_rel", weaker, "a read of byte");
    }
}

#[test]
fn a_lock_orders_the_lanes_that_take_it() {
    let body = "L: atom.acquire.gpu.global.cas.b32 %r0, [%data], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra L;
        ld.global.b32 %r1, [%data+4]; add.u32 %r1, %r1, 1; st.global.b32 [%data+4], %r1;
        atom.release.gpu.global.exch.b32 %r0, [%data], 0;";
    let run = Run { blocks: 3, ..TWO_WARPS };
    assert_eq!(run.words(body)[1], 192);
    run.race(body, "release", "relaxed", "byte 4 of `data`");
}

#[test]
fn a_write_races_with_a_read_by_any_of_many_blocks() {
    let body = "ld.global.b32 %r0, [%mine]; setp.eq.u32 %p0, %cta, 0; @%p0 st.global.b32 [%mine+512], 1;";
    Run { blocks: 40, ..TWO_WARPS }.race(body, "+512", "", "races with a read");
}

#[test]
fn a_block_may_wait_only_for_one_that_has_started() {
    let ticket = "atom.global.add.u32 %r0, [%data], 1;";
    let body = format!(
        "{ticket} L: ld.acquire.gpu.global.b32 %r1, [%data+4]; setp.ne.u32 %p0, %r0, %r1; @%p0 bra L;
        red.release.gpu.global.add.u32 [%data+4], 1;"
    );
    let (run, by_id) = (Run { threads: 1, blocks: 8, ..WARP }, "mov.b32 %r0, %cta;");
    let fault = run.mutate(&body, ticket, by_id);
    assert!(fault.kind == FaultKind::Deadlock && fault.message.contains("may not be resident"), "{fault}");
    assert_eq!(Run { blocks: 4, check: true, ..run }.words(&body.replace(ticket, by_id))[1], 4);
}
