//! Counters, on patterns whose costs can be worked out on paper.

use warploom_sim::Counters;

use crate::asynchronous::{EXPECT, LOAD, TILES};
use crate::threads::DAWDLE;
use crate::{Run, WARP, wait};

/// The total of the body's own instructions.
pub fn count(run: Run, body: &str) -> Counters {
    // SAFETY: `launch` passes a launch whose region is valid.
    let profile = run.launch(&format!("\n.loc 1 1 0\n{body}"), |program, launch| unsafe { program.profile(launch) });
    let mut total = Counters::default();
    profile.unwrap().0.iter().filter(|(at, _)| at.source.is_some()).for_each(|(_, counters)| total += counters);
    total
}

#[test]
fn wavefronts_follow_the_banks() {
    let (word, pair, quad) =
        ("ld.shared.b32 %r1, [%r0]", "ld.shared.b64 %rd0, [%r0]", "ld.shared.v2.b64 {%rd0, %rd1}, [%r0]");
    let matrices = "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r1, %r2, %r3, %r4}, [%r0]";
    // Each lane's address is `(tid >> shift) * stride`.
    let cases = [
        (word, 0, 4, [1, 0]),
        (word, 0, 0, [1, 0]),
        (word, 0, 8, [2, 1]),
        (word, 0, 128, [32, 31]),
        (word, 0, 132, [1, 0]),
        (word, 3, 128, [4, 3]),
        ("ld.shared.u8 %r1, [%r0]", 0, 1, [1, 0]),
        (pair, 0, 8, [2, 0]),
        (pair, 1, 8, [1, 0]),
        (pair, 0, 16, [4, 2]),
        (quad, 0, 16, [4, 0]),
        (quad, 0, 0, [2, 0]),
        (quad, 0, 128, [32, 28]),
        ("st.shared.b64 [%r0], 0", 1, 8, [2, 0]),
        (matrices, 0, 144, [4, 0]),
        (matrices, 0, 64, [16, 12]),
        ("red.shared.add.u32 [%r0], 1", 2, 4, [4, 3]),
    ];
    for (access, shift, stride, expected) in cases {
        let body = format!("shr.u32 %r0, %tid, {shift}; mad.lo.u32 %r0, %r0, {stride}, %smem; {access};");
        let counted = count(WARP, &body);
        assert_eq!([counted.shared_wavefronts, counted.bank_conflicts], expected, "{body}");
        assert_eq!([counted.shared_requests, counted.global_requests], [1, 0]);
    }
}

#[test]
fn sectors_follow_the_addresses_of_active_lanes() {
    for (stride, offset, lanes, sectors) in [(4, 0, 32, 4), (4, 4, 32, 5), (0, 0, 32, 1), (64, 0, 32, 32), (4, 0, 9, 2)]
    {
        let body = format!(
            "setp.lt.u32 %p0, %tid, {lanes}; mad.wide.u32 %rd0, %tid, {stride}, %data;
            @%p0 ld.b32 %r0, [%rd0+{offset}];"
        );
        let Counters { global_requests, global_sectors, bytes_read, bytes_written, .. } = count(WARP, &body);
        assert_eq!([global_requests, global_sectors, bytes_read, bytes_written], [1, sectors, 4 * lanes, 0], "{body}");
    }
    let skipped = count(WARP, "setp.gt.u32 %p0, %tid, 99; @%p0 st.global.b32 [%mine], 0;");
    assert_eq!([skipped.global_requests, skipped.instructions()], [0, 2]);
}

#[test]
fn a_bulk_copy_counts_the_bytes_inside_the_tensor_and_no_request() {
    let counted =
        count(TILES, &format!("{EXPECT} @%p0 {LOAD} [%smem], [%map, {{0, 14}}], [%smem+4096]; {}", wait(4096, 0)));
    assert_eq!([counted.bytes_read, counted.global_requests, counted.shared_requests], [256, 0, 0]);
}

#[test]
fn only_a_branch_that_splits_a_warp_diverges() {
    let body = "setp.lt.u32 %p0, %tid, 40; @%p0 bra END; fma.rn.f16x2 %r0, %r0, %r0, %r0;
        END: bar.sync 0; add.f32 %r0, %r0, %r0;";
    let counted = count(Run { threads: 96, ..WARP }, body);
    assert_eq!([counted.divergent_branches, counted.flops], [1, 4 * 56 + 96]);
    let mix: Vec<_> = counted.instruction_mix().filter(|&(_, count)| count > 0).collect();
    assert_eq!(mix, [("integer", 3), ("float", 5), ("sync", 3), ("control", 3)]);
}

#[test]
fn the_counts_of_all_host_threads_add_up() {
    assert_eq!(count(Run { blocks: 64, ..WARP }, DAWDLE).instructions(), 64 * (1 + 3 * 5000));
}
