//! Kernels that would take for ever, or all the host's memory.

use warploom_sim::{Fault, FaultKind, Launch};

use crate::{Run, WARP};

fn with_steps(run: Run, max_steps: u64, body: &str) -> Result<(), Fault> {
    // SAFETY: `launch` passes a launch whose region is valid.
    run.launch(body, |program, launch| unsafe { program.run(&Launch { max_steps, ..*launch }) }).map(drop)
}

fn counting_to(end: u32) -> String {
    format!("mov.u32 %r0, 0;\n.loc 1 9 1\nL: add.u32 %r0, %r0, 1; setp.ne.u32 %p0, %r0, {end}; @%p0 bra L;")
}

#[test]
fn a_loop_that_outlasts_the_steps_is_named() {
    let fault = with_steps(WARP, 10_000, &counting_to(0)).unwrap_err();
    assert_eq!(fault.kind, FaultKind::Limit);
    assert!(fault.message.contains("limit of 10000 simulated steps"), "{fault}");
    assert_eq!(fault.site.unwrap().location.source.unwrap().line, 9);
}

#[test]
fn steps_are_counted_afresh_when_a_block_finishes() {
    for check in [false, true] {
        assert_eq!(with_steps(Run { blocks: 40, check, ..WARP }, 20_000, &counting_to(1000)), Ok(()));
    }
}

#[test]
fn a_cluster_with_too_much_state_is_refused() {
    let registers: String = (0..20_000).map(|i| format!("mov.u32 %many{i}, 0;")).collect();
    let fault =
        Run { threads: 1024, blocks: 16, cluster: 16, ..WARP }.fault(&format!(".reg .b32 %many<20000>; {registers}"));
    assert!(fault.message.contains("of simulated memory, and the limit is 1024 MiB"), "{fault}");
}
