//! Runs a kernel on the simulator, whose global memory is the launch's own tensors and nothing else.

use std::env;
use std::io::{self, Write};
use std::sync::Once;

use warploom_cuda::{TensorElement, TensorMap};
use warploom_sim::{self as sim, Program, Region, Swizzle};

use crate::error::contain;
use crate::launch::{Job, Runner};
use crate::{CompiledKernel, Device, Error, check, fault, profile};

pub(crate) struct Simulated<'a> {
    program: &'a Program,
    cluster: u32,
}

pub(crate) fn load(kernel: &CompiledKernel) -> Result<Simulated<'_>, Error> {
    let program = match kernel.simulated.get() {
        Some(program) => program,
        None => {
            let program = contain("the simulator", || {
                Program::load(&kernel.code.ptx).map_err(|error| fault::unreadable(kernel, &error))
            })?;
            kernel.simulated.get_or_init(|| program)
        }
    };
    Ok(Simulated { program, cluster: kernel.code.cluster })
}

impl Runner for Simulated<'_> {
    fn resident_blocks(&self) -> u32 {
        (sim::MULTIPROCESSORS / self.cluster).max(1) * self.cluster
    }

    fn encode(&self, map: &TensorMap) -> Result<[u8; 128], Error> {
        let element = match map.element {
            TensorElement::U8 => sim::TensorElement::U8,
            TensorElement::U16 => sim::TensorElement::U16,
            TensorElement::U32 => sim::TensorElement::U32,
            TensorElement::I32 => sim::TensorElement::S32,
            TensorElement::U64 => sim::TensorElement::U64,
            TensorElement::I64 => sim::TensorElement::S64,
            TensorElement::F16 => sim::TensorElement::F16,
            TensorElement::BF16 => sim::TensorElement::Bf16,
            TensorElement::F32 => sim::TensorElement::F32,
            TensorElement::F64 => sim::TensorElement::F64,
        };
        let swizzle = match map.swizzle_bytes {
            32 => Swizzle::Bytes32,
            64 => Swizzle::Bytes64,
            128 => Swizzle::Bytes128,
            _ => Swizzle::None,
        };
        let TensorMap { rank, address, extents: dims, strides, box_extents: box_dims, fill_nan, .. } = *map;
        let map = sim::TensorMap {
            element,
            rank,
            address,
            dims,
            strides,
            box_dims,
            element_strides: [1; 5],
            swizzle,
            fill_nan,
        };
        // What the user gives has been checked, so only the compiler's box can be wrong.
        map.encode().map_err(|error| Error::Internal(format!("{error}, in {map:?}")))
    }

    unsafe fn run(&self, job: &Job<'_, '_>, params: &[&[u8]]) -> Result<(), Error> {
        announce(&job.kernel.name);
        let on_host = job.call.tensors.iter().filter(|passed| passed.tensor.device == Device::Simulator);
        let regions: Vec<Region<'_>> = on_host
            .map(|passed| Region {
                address: passed.tensor.start,
                len: passed.tensor.bytes,
                writable: passed.tensor.writable,
                name: passed.name,
            })
            .collect();
        #[allow(clippy::needless_update, reason = "the simulator has settings that a launch leaves alone")]
        let launch = sim::Launch {
            grid: job.blocks,
            block: job.block,
            whole_barriers: job.kernel.code.thread_code.present,
            // PTX from another compiler comes with no pipes.
            same_multicasts: !job.kernel.code.barriers.is_empty(),
            cluster: [self.cluster, 1, 1],
            dynamic_shared_bytes: job.kernel.code.shared_bytes,
            params,
            regions: &regions,
            check: check::is_checking(),
            max_steps: max_steps()?,
            cancel: job.launch.interrupted,
            ..sim::Launch::default()
        };
        contain("the simulator", || {
            let outcome = if profile::is_profiling() {
                // SAFETY: whoever made each tensor vouched for its bytes, and the caller for what else uses them.
                let counted = unsafe { self.program.profile(&launch) };
                counted.map(|instructions| profile::record_simulated(job, &instructions))
            } else {
                // SAFETY: as above.
                unsafe { self.program.run(&launch) }
            };
            outcome.map_err(|fault| fault::explain(job.kernel, &fault))
        })
    }
}

fn max_steps() -> Result<u64, Error> {
    let Some(text) = env::var("WARPLOOM_MAX_STEPS").ok().filter(|text| !text.is_empty()) else {
        return Ok(sim::MAX_STEPS);
    };
    let refusal = |_| Error::Invalid(format!("WARPLOOM_MAX_STEPS is {text:?}, and must be a whole number"));
    text.trim().replace('_', "").parse().map_err(refusal)
}

static ANNOUNCED: Once = Once::new();

/// For a host that says itself where its kernels run.
pub fn skip_announcement() {
    ANNOUNCED.call_once(|| {});
}

/// Someone who forgot to move their tensors would otherwise see only that everything is slow.
fn announce(kernel: &str) {
    ANNOUNCED.call_once(|| {
        let notice = format!(
            "warploom: `{kernel}` runs on the simulator, like every kernel whose tensors are in host memory. \
             That is far slower than a GPU.\n"
        );
        // A closed stream is no reason to fail a launch.
        let _ = io::stderr().write_all(notice.as_bytes());
    });
}
