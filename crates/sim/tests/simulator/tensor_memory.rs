//! `tcgen05`: values that Triton cannot witness, faults, and the checker's rules, each with one thing taken away.

use warploom_sim::FaultKind;

use crate::asynchronous::{LOAD, TILES};
use crate::{Run, WARP, wait};

const BLOCK: Run = Run { threads: 128, ..WARP };
const PAIR: Run = Run { blocks: 2, cluster: 2, ..BLOCK };

/// Signed A and unsigned B, 128 by 16.
const IDESC: u32 = 2 << 4 | 1 << 7 | 16 >> 3 << 17 | 128 >> 4 << 24;
const PROXY: &str = "fence.proxy.async.shared::cta;";
const BEFORE: &str = "tcgen05.fence::before_thread_sync;";
const AFTER: &str = "tcgen05.fence::after_thread_sync;";
const WAIT_LD: &str = "tcgen05.wait::ld.sync.aligned;";
const WAIT_ST: &str = "tcgen05.wait::st.sync.aligned;";
const COMMIT: &str = "@%p0 tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%smem+8008];";
const ALLOC: &str = "@%p1 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%smem+8000], 64;";
const FREE: &str = "@%p1 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r10, 64;";
const STORE: &str = "tcgen05.st.sync.aligned.32x32b.x8.b32 [%r11+32], {%r1, %r1, %r1, %r1, %r1, %r1, %r1, %r1};";
const CLUSTER: &str = "barrier.cluster.arrive; barrier.cluster.wait;";

/// `%p0` holds in thread 0 and `%p1` in its warp. `%r10` is 64 columns, and `%r11` the warp's lanes of them. `%rd1`
/// describes A, whose row `r` is 32 bytes of `r - 64`, as `%r1` is four. `%rd2` describes B, whose column `n` is `n`,
/// plus 100 in the second block.
fn kernel(body: &str) -> String {
    format!(
        "setp.eq.u32 %p0, %tid, 0; setp.lt.u32 %p1, %tid, 32; setp.lt.u32 %p2, %tid, 16;
        {ALLOC} @%p0 mbarrier.init.shared.b64 [%smem+8008], 1;
        shr.u32 %r0, %tid, 3; mad.lo.u32 %r0, %r0, 128, %smem; mad.lo.u32 %r0, %tid, 16, %r0;
        sub.u32 %r1, %tid, 64; prmt.b32 %r1, %r1, 0, 0; mad.lo.u32 %r2, %cta, 100, %tid; prmt.b32 %r2, %r2, 0, 0;
        st.shared.v4.b32 [%r0], {{%r1, %r1, %r1, %r1}}; st.shared.v4.b32 [%r0+128], {{%r1, %r1, %r1, %r1}};
        @%p2 st.shared.v4.b32 [%r0+4096], {{%r2, %r2, %r2, %r2}};
        @%p2 st.shared.v4.b32 [%r0+4224], {{%r2, %r2, %r2, %r2}};
        {PROXY} {CLUSTER}
        ld.shared.b32 %r10, [%smem+8000]; and.b32 %r11, %tid, 96; mad.lo.u32 %r11, %r11, 65536, %r10;
        bfe.u32 %r3, %smem, 4, 14; cvt.u64.u32 %rd1, %r3; or.b64 %rd1, %rd1, 0x401000080000; add.u64 %rd2, %rd1, 256;
        mad.wide.u32 %mine, %cta, 512, %mine;
        {body}
        {BEFORE} bar.sync 15; {FREE}"
    )
}

fn mma(d: u32, a: &str, idesc: u32, accumulates: u32) -> String {
    format!("@%p0 tcgen05.mma.cta_group::1.kind::i8 [%r10+{d}], {a}, %rd2, {idesc}, {accumulates};")
}

/// Waits for a commit, and writes one column of each lane to the buffer.
fn report(phase: u32, column: u32) -> String {
    let load = format!("tcgen05.ld.sync.aligned.32x32b.x1.b32 {{%r4}}, [%r11+{column}];");
    format!("{COMMIT} {} {AFTER} {load} {WAIT_LD} st.global.b32 [%mine], %r4;", wait(8008, phase))
}

fn products(factor: i32) -> Vec<u32> {
    (-64..64).map(|a: i32| (32 * a * factor) as u32).collect()
}

#[test]
fn a_product_is_there_after_its_commit_and_not_before() {
    let body = kernel(&format!("{} {} {}", mma(0, "%rd1", IDESC, 0), mma(0, "%rd1", IDESC, 1), report(0, 5)));
    assert_eq!(BLOCK.words(&body)[..128], products(2 * 5));
    let late = body.replace(&wait(8008, 0), "").replace(BEFORE, &wait(8008, 0));
    assert_eq!(BLOCK.words(&late)[..32], [0x7FFF_7FFF; 32]);
    assert_eq!(BLOCK.fault(&body.replace(COMMIT, "")).kind, FaultKind::Deadlock);
    assert!(BLOCK.fault(&body.replace(&wait(8008, 0), "")).message.contains("without waiting for this work"));

    BLOCK.race(&body, &wait(8008, 0), "bar.sync 14;", "no wait for its commit");
    BLOCK.race(&body, AFTER, "", "no tcgen05.fence::after_thread_sync");
    BLOCK.race(&body, PROXY, "", "no proxy fence");
    BLOCK.race(&body, WAIT_LD, "", "a tcgen05.dealloc");
    BLOCK.race(&body, BEFORE, "", "no tcgen05.fence::before_thread_sync");
    BLOCK.race(&body, "bar.sync 15;", "", "a tcgen05.dealloc");
    assert_eq!(BLOCK.mutate(&body, &mma(0, "%rd1", IDESC, 0), "").kind, FaultKind::Uninitialized);
    assert_eq!(BLOCK.mutate(&body, "[%r11+5]", "[%r11+16]").kind, FaultKind::Uninitialized);
}

#[test]
fn shared_operands_are_held_until_the_commit() {
    let (early, overwrite) = (mma(0, "%rd1", IDESC, 0), "st.shared.b32 [%r0], 0;");
    let body = kernel(&format!("{early} {} {overwrite}", report(0, 1)));
    BLOCK.race(&body, &early, &format!("{early} bar.sync 0; {overwrite}"), "a tcgen05 instruction's read");
}

#[test]
fn a_store_reaches_a_product_through_its_wait_and_two_fences() {
    let hand_over = format!("{WAIT_ST} {BEFORE} bar.sync 0; {AFTER}");
    let body = kernel(&format!("{STORE} {hand_over} {} {}", mma(0, "[%r10+32]", IDESC, 0), report(0, 3)));
    assert_eq!(BLOCK.words(&body)[..128], products(3));
    assert_ne!(BLOCK.words(&body.replace(WAIT_ST, ""))[..128], products(3));
    BLOCK.race(&body, WAIT_ST, "", "no tcgen05.wait");
    BLOCK.race(&body, BEFORE, "", "no tcgen05.fence::before_thread_sync");
    BLOCK.race(&body, "bar.sync 0;", "", "a tcgen05.st's write");
    BLOCK.race(&body, AFTER, "", "no tcgen05.fence::after_thread_sync");
    BLOCK.race(&body, &format!("bar.sync 0; {AFTER}"), &format!("{AFTER} bar.sync 0;"), "after_thread_sync");
}

#[test]
fn only_products_into_one_accumulator_form_a_pipeline() {
    let body = kernel(&format!("{} {} {}", mma(0, "%rd1", IDESC, 0), mma(16, "%rd1", IDESC, 0), report(0, 17)));
    BLOCK.race(&body, "[%r10+16]", "[%r10+8]", "a tcgen05.mma's write");
    BLOCK.race(&body, "[%r10+16], %rd1", "[%r10+16], [%r10]", "a tcgen05.mma's read");
}

#[test]
fn a_copy_is_pipelined_with_the_product_of_another_thread() {
    let copy = "setp.eq.u32 %p3, %tid, 64; @%p3 tcgen05.cp.cta_group::1.128x256b [%r10+32], %rd1;";
    let body =
        kernel(&format!("{copy} {BEFORE} bar.sync 0; {AFTER} {} {}", mma(0, "[%r10+32]", IDESC, 0), report(0, 3)));
    // Only its own thread's commit tells that the copy has finished, which freeing its columns needs.
    let own = format!("{} {}", COMMIT.replace("%p0", "%p3"), wait(8008, 1));
    let body = body.replace(&format!("{BEFORE} bar.sync 15;"), &format!("bar.sync 1; {own} {BEFORE} bar.sync 15;"));
    assert_eq!(BLOCK.words(&body)[..128], products(3));
    for needed in [BEFORE, "bar.sync 0;", AFTER] {
        BLOCK.race(&body, needed, "", "a tcgen05.cp's write");
    }
}

#[test]
fn copies_of_64_rows_go_to_pairs_of_warps() {
    for (shape, firsts) in [("02_13", [0, 32, 0, 32]), ("01_23", [0, 0, 32, 32])] {
        let copy = format!("@%p0 tcgen05.cp.cta_group::1.64x128b.warpx2::{shape} [%r10], %rd1;");
        let rows = firsts.into_iter().flat_map(|first| first..first + 32);
        let expected: Vec<u32> = rows.map(|row: u8| u32::from_le_bytes([row.wrapping_sub(64); 4])).collect();
        assert_eq!(BLOCK.words(&kernel(&format!("{copy} {}", report(0, 3))))[..128], expected);
    }
}

#[test]
fn a_commit_releases_no_ordinary_store() {
    let (store, load) = ("@%p0 st.shared.b32 [%smem+6000], 1;", "ld.shared.b32 %r5, [%smem+6000];");
    let body = kernel(&format!("{store} bar.sync 0; {} {} {load}", mma(0, "%rd1", IDESC, 0), report(0, 1)));
    BLOCK.race(&body, "bar.sync 0;", "", "nothing orders them");
}

/// Only the first block issues, for 256 rows by 32 columns.
fn paired() -> String {
    let idesc = IDESC & !(0x1F << 24 | 0x3F << 17) | 256 >> 4 << 24 | 32 >> 3 << 17;
    let body = format!("setp.eq.and.u32 %p0, %cta, 0, %p0; {} {}", mma(0, "%rd1", idesc, 0), report(0, 19));
    let body = kernel(&format!("mov.b16 %h0, 3; {body}")).replace("cta_group::1", "cta_group::2");
    body.replace("shared::cluster.b64 [%smem+8008]", "shared::cluster.multicast::cluster.b64 [%smem+8008], %h0")
        .replace("bar.sync 15;", "barrier.cluster.arrive.relaxed; barrier.cluster.wait;")
}

#[test]
fn a_pair_shares_b_and_frees_together() {
    let (body, last) = (paired(), "barrier.cluster.arrive.relaxed; barrier.cluster.wait;");
    assert_eq!(PAIR.words(&body)[..256], products(103).repeat(2));
    PAIR.race(&body, last, "bar.sync 15;", "in the block of rank");
    PAIR.race(&body, CLUSTER, "bar.sync 0;", "in the block of rank 1");
    assert_eq!(PAIR.fault(&body.replace("%h0, 3", "%h0, 1")).kind, FaultKind::Deadlock);
    assert!(BLOCK.fault(&body).message.contains("rank 1, which does not exist"));
    // The ISA's own example of a hang: one block frees before the barrier that the other waits at.
    let free = FREE.replace("cta_group::1", "cta_group::2");
    let uneven = format!("setp.eq.and.u32 %p3, %cta, 1, %p1; {} {last}", free.replace("%p1", "%p3"));
    assert!(PAIR.fault(&body.replace(last, &uneven)).to_string().contains("deadlock"));
}

#[test]
fn a_load_may_complete_on_the_mbarrier_of_the_peer() {
    let load = format!("@%p0 {LOAD}.cta_group::2 [%smem], [%map, {{0, %r1}}], [%r0+4096];");
    let body = format!(
        "setp.eq.u32 %p0, %tid, 0; setp.eq.u32 %p1, %cta, 0; @%p0 mbarrier.init.shared.b64 [%smem+4096], 1; {CLUSTER}
        mapa.shared::cluster.u32 %r0, %smem, 0; mul.lo.u32 %r1, %cta, 8; {load} @!%p1 bra DONE;
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%smem+4096], 2048; {} DONE: {CLUSTER}
        ld.shared.b32 %r2, [%smem+4]; mad.wide.u32 %rd0, %cta, 4, %data; st.global.b32 [%rd0+2048], %r2;",
        wait(4096, 0)
    );
    let pair = Run { blocks: 2, cluster: 2, check: true, ..TILES };
    assert_eq!(pair.words(&body)[512..514], [1, 257]);
    pair.race(&body, &format!("DONE: {CLUSTER}"), "DONE:", "a TMA load's write");
    assert_eq!(pair.fault(&body.replace(".cta_group::2", "")).kind, FaultKind::IllegalInstruction);
}

#[test]
fn misuse_is_a_fault() {
    use FaultKind::*;
    let body = kernel(&format!("{} {}", mma(0, "%rd1", IDESC, 0), report(0, 5)));
    let (relinquish, idesc) = ("@%p1 tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;", IDESC.to_string());
    let whole = ALLOC.replace("64", "512");
    for (needed, instead, kind, words) in [
        (FREE, "", Barrier, "without freeing"),
        ("%r10, 64;", "%r10, 32;", IllegalInstruction, "are no allocation"),
        ("8000], 64", "8000], 96", IllegalInstruction, "no power of 2"),
        (ALLOC, &format!("{relinquish} {ALLOC}"), IllegalInstruction, "gave up its permit"),
        (ALLOC, &format!("{ALLOC} {whole}"), IllegalInstruction, "larger than the one before"),
        (ALLOC, &format!("{whole} {ALLOC}"), Deadlock, "64 free columns"),
        ("@%p1 tcgen05.alloc", "@%p0 tcgen05.alloc", Barrier, "skip an instruction"),
        ("[%r11+5]", "[%r10+5]", OutOfBounds, "warp 1 can reach 32..64"),
        ("[%r11+5]", "[%r11+64]", OutOfBounds, "columns 512..513"),
        ("[%r10+0]", "[%r10+56]", OutOfBounds, "columns 504..520"),
        ("[%r10+0]", "[%r10+1048576]", Misaligned, "starts at lane 16"),
        ("0x401000080000", "0x1000080000", IllegalInstruction, "fixed bits"),
        (&idesc, &(IDESC + (8 << 24)).to_string(), IllegalInstruction, "the shape 256x16"),
        (&idesc, &(IDESC | 1 << 13).to_string(), IllegalInstruction, "must be 0"),
    ] {
        assert!(body.contains(needed), "{needed}");
        let fault = BLOCK.fault(&body.replacen(needed, instead, 1));
        assert!(fault.kind == kind && fault.to_string().contains(words), "{instead}: {fault}");
    }
}

#[test]
fn products_count_their_operations() {
    let half = 1 << 4 | 16 >> 3 << 17 | 128 >> 4 << 24;
    let body = kernel(&format!("{} {}", mma(0, "%rd1", half, 0).replace("i8", "f16"), report(0, 5)));
    assert_eq!(crate::counters::count(BLOCK, &body).flops, 2 * 128 * 16 * 16);
}

#[test]
fn narrow_conversions() {
    let body = "{ .reg .b8 b; cvt.rn.satfinite.e2m1x2.f32 b, 0fC0200000, 0f42000000; cvt.u32.u8 %r0, b;
        cvt.rn.f16x2.e2m1x2 %r1, b; }
        cvt.rp.satfinite.ue8m0x2.f32 %h0, 0f40400000, 0f7F800000; cvt.u32.u16 %r2, %h0; cvt.rn.bf16x2.ue8m0x2 %r3, %h0;
        cvt.rz.ue8m0x2.bf16x2 %h0, 0x40407FFF; cvt.u32.u16 %r4, %h0;
        st.global.v4.b32 [%data], {%r0, %r1, %r2, %r3}; st.global.b32 [%data+16], %r4;";
    // -2.5 is a tie that goes to -2, and 32 saturates at 6. 3 rounds up to 4 and down to 2.
    assert_eq!(WARP.words(body)[..5], [0xC7, 0xC000_4600, 0x81FE, 0x4080_7F00, 0x80FF]);
}
