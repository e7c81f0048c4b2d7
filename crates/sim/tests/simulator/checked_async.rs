//! The checker on asynchronous work. Each kernel is sound, and faults once one thing that it needs is taken away.

use warploom_sim::FaultKind;

use crate::asynchronous::{LOAD, STORE, TILES};
use crate::{Run, wait};

const WARPGROUP: Run = Run { threads: 128, ..TILES };
const FENCE: &str = "fence.proxy.async.shared::cta;";
const NO_FENCE: &str = "no proxy fence";
const NO_WAIT: &str = "no wait for that";

/// `%p0` holds in thread 0, which sets up an mbarrier at offset 4096. `%r0` points at the thread's word.
const START: &str = "setp.eq.u32 %p0, %tid, 0; mad.lo.u32 %r0, %tid, 4, %smem;
    @%p0 mbarrier.init.shared.b64 [%smem+4096], 1; bar.sync 0;";

fn load(row: u32) -> String {
    format!(
        "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%smem+4096], 1024;
        @%p0 {LOAD} [%smem], [%map, {{0, {row}}}], [%smem+4096];"
    )
}

#[test]
fn a_tma_load_is_read_after_its_wait_and_overwrites_after_a_fence() {
    let read = "ld.shared.b32 %r1, [%r0];";
    let body =
        format!("{START} {} {} {read} {FENCE} bar.sync 1; {} {}", load(0), wait(4096, 0), load(8), wait(4096, 1));
    WARPGROUP.race(&body, &wait(4096, 0), "", "a TMA load's write");
    WARPGROUP.race(&body, FENCE, "", NO_FENCE);
    WARPGROUP.race(&body, FENCE, "fence.proxy.async.global;", NO_FENCE);
    WARPGROUP.race(&body, "bar.sync 1;", "", "races with a");
    // The fence may stand anywhere between the two, but it covers only what its thread knows of.
    let late = body.replace(&format!("{FENCE} bar.sync 1;"), &format!("bar.sync 1; @%p0 {FENCE}"));
    WARPGROUP.race(&late, &format!("bar.sync 1; @%p0 {FENCE}"), &format!("@%p0 {FENCE} bar.sync 1;"), NO_FENCE);
}

#[test]
fn a_phase_tells_only_of_the_loads_that_it_counted() {
    let second = format!("@%p0 {LOAD} [%smem+1024], [%map, {{0, 8}}], [%smem+4096];");
    let body = format!("{START} {} {second} {} ld.shared.b32 %r1, [%r0+1024];", load(0), wait(4096, 0));
    TILES.race(&body.replacen("1024;", "2048;", 1), "2048;", "1024;", NO_WAIT);
}

#[test]
fn a_tma_store_reads_after_a_fence_and_until_its_wait() {
    let (read, written) = ("@%p0 cp.async.bulk.wait_group.read 0;", "@%p0 cp.async.bulk.wait_group 0;");
    let body = format!(
        "{START} st.shared.b32 [%r0], 1; st.shared.b32 [%r0+512], 1; {FENCE} bar.sync 1;
        @%p0 {STORE} [%map, {{0, 0}}], [%smem]; @%p0 cp.async.bulk.commit_group;
        {read} bar.sync 2; st.shared.b32 [%r0], 2; {written} bar.sync 3; ld.global.b32 %r1, [%mine];"
    );
    WARPGROUP.race(&body, FENCE, "", NO_FENCE);
    WARPGROUP.race(&body, "bar.sync 1;", "", "races with a");
    for needed in [read, "bar.sync 2;", "@%p0 cp.async.bulk.commit_group;"] {
        WARPGROUP.race(&body, needed, "", "a TMA store's read");
    }
    for (needed, instead) in [(written, read), ("bar.sync 3;", "")] {
        WARPGROUP.race(&body, needed, instead, "a TMA store's write");
    }
    assert_eq!(WARPGROUP.mutate(&body, "st.shared.b32 [%r0+512], 1;", "").kind, FaultKind::Uninitialized);
}

#[test]
fn blocks_may_reduce_into_one_tile_or_store_the_same_bytes() {
    let reduce = "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group";
    let body = format!(
        "{START} st.shared.b32 [%r0], %cta; st.shared.b32 [%r0+512], 1; {FENCE} bar.sync 1;
        @%p0 {reduce} [%map, {{0, 0}}], [%smem]; cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"
    );
    let run = Run { blocks: 3, ..WARPGROUP };
    run.race(&body, reduce, STORE, "races with a TMA store's write");
    run.race(&body.replace(reduce, STORE).replace("%cta;", "77;"), "77;", "%cta;", "races with a TMA store's write");
}

#[test]
fn tma_reads_what_another_block_stored_after_a_fence_on_either_side() {
    let global = "fence.proxy.async.global;";
    for (before, after) in [(global, ""), ("", global)] {
        let body = format!(
            "{START} setp.eq.u32 %p1, %cta, 1; @%p1 bra READ;
            st.global.b32 [%mine], 9; {before} bar.sync 1; @%p0 st.release.gpu.global.b32 [%data+4000], 0; exit;
            READ: ld.acquire.gpu.global.b32 %r1, [%data+4000]; setp.ne.u32 %p1, %r1, 0; @%p1 bra READ;
            {after} {} {}",
            load(0),
            wait(4096, 0)
        );
        Run { blocks: 2, ..TILES }.race(&body, global, FENCE, NO_FENCE);
    }
}

#[test]
fn cp_async_is_known_to_the_lane_that_waits_for_its_group() {
    let copies = "cp.async.ca.shared.global [%r0], [%mine], 4; cp.async.commit_group;
        cp.async.ca.shared.global [%r0+128], [%mine], 4; cp.async.commit_group;";
    let body = format!(
        "{START} {copies} cp.async.wait_group 1; ld.shared.b32 %r1, [%r0]; bar.warp.sync -1; ld.shared.b32 %r1, [%smem];
        cp.async.wait_all; st.global.b32 [%mine], 1;"
    );
    for (needed, instead) in [("wait_group 1", "wait_group 2"), ("bar.warp.sync -1;", ""), ("cp.async.wait_all;", "")] {
        TILES.race(&body, needed, instead, "races with a cp.async's");
    }
    let body = format!(
        "{START} {copies} cp.async.mbarrier.arrive.shared.b64 [%smem+4096]; bar.warp.sync -1;
        @%p0 mbarrier.arrive.shared.b64 _, [%smem+4096]; {} ld.shared.b32 %r1, [%smem+252];",
        wait(4096, 0)
    );
    TILES.race(&body, "cp.async.mbarrier", "@%p0 cp.async.mbarrier", NO_WAIT);
}

#[test]
fn st_async_is_known_at_its_mbarrier() {
    let body = format!(
        "{START} barrier.cluster.arrive; barrier.cluster.wait;
        xor.b32 %r1, %cta, 1; mapa.shared::cluster.u32 %r1, %smem, %r1;
        st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%r1], %cta, [%r1+4096];
        mbarrier.arrive.expect_tx.shared.b64 _, [%smem+4096], 4; {} ld.shared.b32 %r3, [%smem];
        barrier.cluster.arrive; barrier.cluster.wait;",
        wait(4096, 0)
    );
    Run { threads: 1, blocks: 2, cluster: 2, ..TILES }.race(&body, &wait(4096, 0), "", "st.async's write");
}

const WGMMA_FENCE: &str = "wgmma.fence.sync.aligned;";
const WGMMA_WAIT: &str = "wgmma.wait_group.sync.aligned 0;";

/// Multiplies `%r2` by the first 256 bytes of shared memory into `%r4` to `%r7`, twice.
fn product() -> String {
    let wgmma = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r4, %r5, %r6, %r7}, {%r2, %r2, %r2, %r2}, %rd0";
    format!(
        "bfe.u32 %r1, %smem, 4, 14; or.b32 %r1, %r1, 0x80000; mov.b64 %rd0, {{%r1, 8}}; mov.b32 %r2, 0;
        {WGMMA_FENCE} {wgmma}, 0, 1, 1, 0; {wgmma}, 1, 1, 1, 0; wgmma.commit_group.sync.aligned;"
    )
}

#[test]
fn wgmma_reads_after_a_fence_and_until_its_wait() {
    let body = format!(
        "{START} st.shared.b32 [%r0], 0; {FENCE} bar.sync 1; {} {WGMMA_WAIT} bar.sync 2; st.shared.b32 [%r0], 1;",
        product()
    );
    WARPGROUP.race(&body, FENCE, "", NO_FENCE);
    for needed in ["bar.sync 1;", WGMMA_WAIT, "bar.sync 2;"] {
        WARPGROUP.race(&body, needed, "", "wgmma's read");
    }
}

#[test]
fn the_registers_of_a_wgmma_are_its_own_from_its_fence_to_its_wait() {
    let start = format!("{START} st.shared.b32 [%r0], 0; {FENCE} bar.sync 1; {}", product());
    WARPGROUP.race(&format!("{start} {WGMMA_WAIT} mov.b32 %r8, %r5;"), WGMMA_WAIT, "", "an accumulator is used");
    WARPGROUP.race(&format!("{start} {WGMMA_WAIT} mov.b32 %r2, 1;"), WGMMA_WAIT, "", "a register of A is used");
    let twice =
        format!("{start} {WGMMA_WAIT} {} {WGMMA_WAIT}", product().replace(WGMMA_FENCE, "wgmma.fence.sync.aligned ;"));
    WARPGROUP.race(&twice, WGMMA_FENCE, "", "no wgmma.fence");
    WARPGROUP.race(&twice, "wgmma.fence.sync.aligned ;", "", "no wgmma.fence between");
}

#[test]
fn a_multicast_slot_is_free_once_each_warp_of_each_block_has_waited_and_arrived() {
    let multicast = |parity| {
        format!(
            "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%smem+4096], 1024;
            @%p2 {LOAD}.multicast::cluster [%smem], [%map, {{0, 0}}], [%smem+4096], 3; {}",
            wait(4096, parity)
        )
    };
    let free = format!("@!%p2 bra FREE; {} FREE:", wait(4104, 0));
    let body = format!(
        "{START} @%p0 mbarrier.init.shared.b64 [%smem+4104], 8; barrier.cluster.arrive; barrier.cluster.wait;
        elect.sync _|%p1, -1; setp.eq.and.u32 %p2, %cta, 0, %p0; mapa.shared::cluster.u32 %r9, %smem, 0;
        {} {} {WGMMA_WAIT} @%p1 mbarrier.arrive.shared::cluster.b64 _, [%r9+4104]; {free} {}",
        multicast(0),
        product(),
        multicast(1),
    );
    let run = Run { blocks: 2, cluster: 2, ..WARPGROUP };
    for needed in [WGMMA_WAIT, &free] {
        run.race(&body, needed, "", "races with a wgmma's read");
    }
}
