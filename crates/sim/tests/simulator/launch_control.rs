//! Blocks that cancel others and do their work.

use warploom_sim::FaultKind;

use crate::{Run, WARP};

const ASK: &str =
    "@%p0 clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [%smem], [%smem+16];";
const WAIT: &str = "WAIT: mbarrier.try_wait.parity.shared.b64 %p1, [%smem+16], %r1; @!%p1 bra WAIT;";
const FENCE: &str = "fence.proxy.async.shared::cta;";
const GRID: Run = Run { blocks: 100, ..WARP };

/// Each program adds 1,000 and the id of the block that runs it to its word.
fn kernel() -> String {
    format!(
        ".reg .b128 response; setp.eq.u32 %p0, %tid, 0; @%p0 mbarrier.init.shared.b64 [%smem+16], 1; bar.sync 0;
        mov.u32 %r0, %cta; mov.u32 %r1, 0; add.u32 %r2, %cta, 1000;
        AGAIN: @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%smem+16], 16; {ASK}
        mad.wide.u32 %rd0, %r0, 4, %data; @%p0 red.global.add.u32 [%rd0], %r2;
        {WAIT} xor.b32 %r1, %r1, 1; ld.shared.b128 response, [%smem]; {FENCE} bar.sync 1;
        clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p2, response;
        @%p2 clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %r0, response; @%p2 bra AGAIN;"
    )
}

#[test]
fn a_cancelled_block_never_starts() {
    for check in [false, true] {
        let words = Run { check, ..GRID }.words(&kernel());
        assert!(words[..100].iter().all(|word| (1000..1100).contains(word)), "{words:?}");
        // Some requests fail early, so blocks beyond the first four start too.
        let started = (0..100).filter(|&id| words[id] == 1000 + id as u32).count();
        assert!((5..50).contains(&started), "{started} blocks started");
        assert_eq!(Run { check, ..GRID }.words(&kernel()), words);
    }
}

#[test]
fn a_response_is_asynchronous() {
    GRID.race(&kernel(), WAIT, "", "a try_cancel's write");
    GRID.race(&kernel(), FENCE, "", "no proxy fence");
    GRID.race(&kernel(), "bar.sync 1;", "", "races with a");
    assert!(GRID.fault(&kernel().replace(WAIT, "")).message.contains("no response"));
}

#[test]
fn what_the_isa_leaves_undefined_is_a_fault() {
    for (needed, instead, kind, words) in [
        ("@%p2 bra AGAIN", "bra AGAIN", FaultKind::IllegalInstruction, "has seen one fail"),
        ("@%p2 cluster", "cluster", FaultKind::IllegalInstruction, "names no block"),
        ("b128 [%smem],", "b128 [%smem+8],", FaultKind::Misaligned, "16 bytes"),
        (WAIT, "ret;", FaultKind::Barrier, "exited without waiting"),
    ] {
        let fault = GRID.fault(&kernel().replacen(needed, instead, 1));
        assert!(fault.kind == kind && fault.message.contains(words), "{instead}: {fault}");
    }
}
