//! Asynchronous work: right after its wait, and wrong without it.

use warploom_sim::{FaultKind, Swizzle, TensorElement, TensorMap};

use crate::{Run, WARP, wait};

/// The first half of the buffer as 16 rows of 32 words, moved 8 rows at a time.
pub const MAP: TensorMap = TensorMap {
    element: TensorElement::U32,
    rank: 2,
    address: 0,
    dims: [32, 16, 0, 0, 0],
    strides: [128, 0, 0, 0],
    box_dims: [32, 8, 0, 0, 0],
    element_strides: [1; 5],
    swizzle: Swizzle::None,
    fill_nan: false,
};
pub const TILES: Run = Run { fill: |index| index, map: Some(MAP), ..WARP };

/// Elects `%p0` and has it expect one box on the mbarrier at offset 4096.
pub const EXPECT: &str = "elect.sync _|%p0, -1; @%p0 mbarrier.init.shared.b64 [%smem+4096], 1;
    @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%smem+4096], 1024;";
pub const LOAD: &str = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes";
pub const STORE: &str = "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group";

/// Copies the 32 words of shared memory from this offset to word 512 of the buffer.
fn report(offset: u32) -> String {
    format!("mad.lo.u32 %r9, %tid, 4, %smem; ld.shared.b32 %r9, [%r9+{offset}]; st.global.b32 [%mine+2048], %r9;")
}

#[test]
fn a_tma_load_fills_what_lies_outside_and_lands_at_its_wait() {
    let load = format!("{EXPECT} @%p0 {LOAD} [%smem], [%map, {{-4, 15}}], [%smem+4096];");
    let expected: Vec<_> = [0; 4].into_iter().chain(480..508).collect();
    assert_eq!(TILES.words(&format!("{load} {} {}", wait(4096, 0), report(0)))[512..544], expected);
    assert_eq!(TILES.words(&format!("{load} {} {}", wait(4096, 0), report(128)))[512..544], [0; 32]);
    assert_ne!(TILES.words(&format!("{load} {} {}", report(0), wait(4096, 0)))[512..544], expected);
}

#[test]
fn a_swizzle_exchanges_chunks_by_the_row() {
    let run = Run { map: Some(TensorMap { swizzle: Swizzle::Bytes128, ..MAP }), ..TILES };
    let body = format!("{EXPECT} @%p0 {LOAD} [%smem], [%map, {{0, 0}}], [%smem+4096]; {}", wait(4096, 0));
    let expected: Vec<_> = (0..32).map(|word| 5 * 32 + (word ^ (5 * 4))).collect();
    assert_eq!(run.words(&format!("{body} {}", report(5 * 128)))[512..544], expected);
}

#[test]
fn a_multicast_reaches_every_block_named() {
    let words = Run { blocks: 2, cluster: 2, ..TILES }.words(&format!(
        "{EXPECT} barrier.cluster.arrive; barrier.cluster.wait; setp.eq.and.u32 %p1, %cta, 0, %p0;
        @%p1 {LOAD}.multicast::cluster [%smem], [%map, {{0, 2}}], [%smem+4096], 3;
        {} mad.wide.u32 %mine, %cta, 128, %mine; {}",
        wait(4096, 0),
        report(0),
    ));
    assert_eq!(words[512..576], (64..96).chain(64..96).collect::<Vec<_>>());
}

#[test]
fn a_tma_store_reads_at_one_wait_and_writes_at_the_other() {
    let run = |first: &str, second: &str| {
        let words = Run { threads: 1, ..TILES }.words(&format!(
            "st.shared.b32 [%smem], 70; {STORE} [%map, {{0, 15}}], [%smem]; cp.async.bulk.commit_group; {first}
            st.shared.b32 [%smem], 71; {second} ld.global.b32 %r0, [%data+1920]; st.global.b32 [%data], %r0;"
        ));
        assert_eq!(words[512], 512, "the store was not clipped");
        [words[480], words[0]]
    };
    let (read, written) = ("cp.async.bulk.wait_group.read 0;", "cp.async.bulk.wait_group 0;");
    assert_eq!(run(read, written), [70, 70]);
    assert_eq!(run(read, ""), [70, 480]);
    assert_eq!(run("", written), [71, 71]);
}

#[test]
fn cp_async_finishes_group_by_group_or_at_its_mbarrier() {
    let copies = "mad.lo.u32 %r0, %tid, 4, %smem; cp.async.ca.shared.global [%r0], [%mine], 4; cp.async.commit_group;
        cp.async.ca.shared.global [%r0+128], [%mine+1024], 4, 1; cp.async.commit_group;";
    let seen = |wait: &str, offset| TILES.words(&format!("{copies} {wait} {}", report(offset)))[512..544].to_vec();
    let counting: Vec<_> = (0..32).collect();
    assert_eq!(seen("cp.async.wait_group 1;", 0), counting);
    assert_ne!(seen("cp.async.wait_group 1;", 128), counting);
    assert_eq!(seen("cp.async.wait_all;", 128), counting);
    let init = "mbarrier.init.shared.b64 [%smem+4096], 32; cp.async.mbarrier.arrive.noinc.shared.b64 [%smem+4096];";
    assert_eq!(seen(&format!("{init} {}", wait(4096, 0)), 128), counting);
}

#[test]
fn st_async_and_remote_arrivals_complete_in_the_other_block() {
    let words = Run { threads: 1, blocks: 2, cluster: 2, ..WARP }.words(&format!(
        "mbarrier.init.shared.b64 [%smem], 1; barrier.cluster.arrive; barrier.cluster.wait;
        xor.b32 %r0, %cta, 1; mapa.shared::cluster.u32 %r1, %smem, %r0; add.u32 %r2, %cta, 10;
        st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%r1+8], %r2, [%r1];
        mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%r1], 4; {}
        ld.shared.b32 %r3, [%smem+8]; mad.wide.u32 %rd0, %cta, 4, %data; st.global.b32 [%rd0], %r3;",
        wait(0, 0)
    ));
    assert_eq!(words[..2], [11, 10]);
}

/// A holds ones. B is unswizzled at offset 0, and holds twos at K from 8 and zeros below, unless the leading and stride
/// offsets are confused. Every result is 16.
fn wgmma(transposed: u32, then: &str) -> Result<Vec<u32>, warploom_sim::Fault> {
    Run { threads: 128, ..WARP }.attempt(&format!(
        "mad.lo.u32 %r0, %tid, 4, %smem; setp.ge.u32 %p0, %tid, 96; selp.b32 %r1, 0x40004000, 0, %p0;
        st.shared.b32 [%r0], %r1; fence.proxy.async; bar.sync 0;
        shr.u32 %r1, %smem, 4; or.b32 %r1, %r1, 0x180000; mov.b64 %rd0, {{%r1, 8}}; mov.b32 %r2, 0x3C003C00;
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%r4, %r5, %r6, %r7}},
            {{%r2, %r2, %r2, %r2}}, %rd0, 0, 1, 1, {transposed};
        wgmma.commit_group.sync.aligned; {then} st.global.b32 [%mine], %r7;"
    ))
}

#[test]
fn wgmma_reads_and_writes_at_its_wait() {
    let (wait, right) = ("wgmma.wait_group.sync.aligned 0;", [16f32.to_bits(); 128]);
    assert_eq!(wgmma(0, wait).unwrap()[..128], right);
    assert_eq!(wgmma(1, wait).unwrap()[..128], right);
    assert_ne!(wgmma(0, "wgmma.wait_group.sync.aligned 1;").unwrap()[..128], right);
    assert_ne!(wgmma(0, &format!("st.shared.b32 [%r0], 0; {wait}")).unwrap()[..128], right);
}

#[test]
fn a_whole_warpgroup_must_execute_wgmma() {
    let again =
        "@%p0 wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r4, %r5, %r6, %r7}, %rd0, %rd0, 0, 1, 1, 0, 0;";
    assert_eq!(wgmma(0, again).unwrap_err().kind, FaultKind::Barrier);
}
