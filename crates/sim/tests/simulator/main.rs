//! The simulator on small kernels written by hand. `tests/test_triton_witness.py` runs large ones from Triton.

mod arithmetic;
mod asynchronous;
mod checked_async;
mod checked_threads;
mod counters;
mod faults;
mod launch_control;
mod limits;
mod tensor_memory;
mod threads;

use warploom_sim::{Fault, FaultKind, Launch, Program, Region, TensorMap};

/// Wraps a body in a kernel whose prologue sets `%tid`, `%cta`, `%data` (the buffer), `%mine` (the thread's word of
/// it), `%smem` and `%map`.
fn module(body: &str) -> String {
    format!(
        ".version 8.7\n.target sm_90a\n.file 1 \"kernel.py\"\n.extern .shared .align 1024 .b8 smem[];
        .entry test(.param .u64 data, .param .align 64 .b8 map[128]) {{
        .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<16>, %tid, %cta, %smem; .reg .b64 %rd<8>, %data, %mine, %map;
        ld.param.u64 %data, [data]; mov.u32 %tid, %tid.x; mov.u32 %cta, %ctaid.x; mov.u32 %smem, smem;
        mad.wide.u32 %mine, %tid, 4, %data; cvta.param.u64 %map, map;
        {body}
        }}"
    )
}

/// The usual loop around a wait for the mbarrier at this offset.
fn wait(offset: u32, parity: u32) -> String {
    format!("{{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%smem+{offset}], {parity}; @!p bra L; }}")
}

const WORDS: usize = 1024;

#[repr(align(128))]
struct Buffer([u32; WORDS]);

#[derive(Clone, Copy)]
struct Run {
    threads: u32,
    blocks: u32,
    cluster: u32,
    /// The first contents of each word of the buffer.
    fill: fn(u32) -> u32,
    /// Its address is replaced by the buffer's.
    map: Option<TensorMap>,
    check: bool,
}

const WARP: Run = Run { threads: 32, blocks: 1, cluster: 1, fill: |_| 0, map: None, check: false };

impl Run {
    fn attempt(self, body: &str) -> Result<Vec<u32>, Fault> {
        // SAFETY: `launch` passes a launch whose region is valid.
        self.launch(body, |program, launch| unsafe { program.run(launch) }).map(|((), words)| words)
    }

    /// Returns what `run` does, and the buffer's last contents. The buffer is not borrowed during `run`.
    fn launch<T>(
        self,
        body: &str,
        run: impl Fn(&Program, &Launch<'_>) -> Result<T, Fault>,
    ) -> Result<(T, Vec<u32>), Fault> {
        let program = Program::load(&module(body)).unwrap();
        let mut buffer = Buffer(std::array::from_fn(|index| (self.fill)(index as u32)));
        let address = buffer.0.as_mut_ptr() as u64;
        let map = self.map.map_or([0; 128], |map| TensorMap { address, ..map }.encode().unwrap());
        let launch = Launch {
            grid: [self.blocks, 1, 1],
            block: [self.threads, 1, 1],
            cluster: [self.cluster, 1, 1],
            dynamic_shared_bytes: 8192,
            params: &[&address.to_le_bytes(), &map],
            regions: &[Region { address, len: 4 * WORDS as u64, writable: true, name: "data" }],
            check: self.check,
            ..Launch::default()
        };
        Ok((run(&program, &launch)?, buffer.0.to_vec()))
    }

    #[track_caller]
    fn words(self, body: &str) -> Vec<u32> {
        self.attempt(body).unwrap_or_else(|fault| panic!("{fault}"))
    }

    #[track_caller]
    fn fault(self, body: &str) -> Fault {
        self.attempt(body).map(drop).expect_err("the kernel should fault")
    }

    /// Checks that the body is sound, and that it is not once `needed` is replaced by `instead`. Returns that fault.
    #[track_caller]
    fn mutate(self, body: &str, needed: &str, instead: &str) -> Fault {
        assert!(body.contains(needed), "the body has no `{needed}`");
        let checked = Run { check: true, ..self };
        checked.words(body);
        checked.fault(&body.replacen(needed, instead, 1))
    }

    /// As `mutate`, for a race whose message has these words.
    #[track_caller]
    fn race(self, body: &str, needed: &str, instead: &str, words: &str) -> Fault {
        let fault = self.mutate(body, needed, instead);
        assert!(fault.kind == FaultKind::Race && fault.message.contains(words), "{fault}");
        fault
    }
}
