//! The list of passes, and the loop that runs, verifies and dumps them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use warploom_ir::{Function, verify};

use crate::error::{Error, Result};
use crate::unit::{Ambition, Unit};
use crate::{Kernel, Options, emit, passes};

macro_rules! pipeline {
    ($($pass:ident),* $(,)?) => {
        &[$((stringify!($pass), passes::$pass::run)),*]
    };
}

type Pass = fn(&mut Unit) -> Result;

const PIPELINE: &[(&str, Pass)] = pipeline![
    simplify,
    remove_dead_code,
    lower_descriptors,
    rebase_carried_indices,
    fuse_products,
    widen_dots,
    lift_addresses,
    unroll_threads,
    simplify,
    remove_dead_code,
    pipeline_loops,
    split_epilogues,
    plan_roles,
    plan_threads,
    place_accumulators,
    pair_blocks,
    lower_pipes,
    remove_dead_code,
    assign_layouts,
    lower_tiles,
    remove_dead_code,
    copy_asynchronously,
    batch_loads,
    warm_cache,
    await_dots,
    separate_products,
    allocate_shared,
    await_tensor_cores,
    place_arrays,
    place_barriers,
    stagger_warpgroups,
    budget_registers,
];

/// Compiles a function. It never panics.
pub fn compile(function: Function, options: &Options) -> std::result::Result<Kernel, Error> {
    let mut kernel = fit(&function, options, Ambition::FULL)?;
    if !kernel.apart.is_empty() {
        kernel.overlapping = Some(Box::new(fit(&function, options, Ambition { apart: false, ..Ambition::FULL })?));
    }
    Ok(kernel)
}

/// The compiler gives up staging memory, its own roles, and then stages, before it gives up the kernel.
fn fit(function: &Function, options: &Options, mut ambition: Ambition) -> Result<Kernel> {
    loop {
        let mut unit = Unit { ambition, ..Unit::new(function.clone(), options.clone()) };
        ambition = match (attempt(&mut unit), unit.achieved) {
            (Err(Error::OutOfResources { resource: "shared memory", required, limit, .. }), _)
                if unit.staged <= ambition.staging && unit.staged >= required - limit + 4096 =>
            {
                Ambition { staging: unit.staged - (required - limit), ..ambition }
            }
            (Err(Error::OutOfResources { .. }), Some(Ambition { roles, stages, apart, .. })) => {
                Ambition { roles: false, stages: stages - u32::from(!roles), apart, ..Ambition::FULL }
            }
            // The user's own pipes keep their stages, so all that is left is to convert layouts in more rounds.
            (Err(Error::OutOfResources { resource: "shared memory", .. }), None)
                if (8192..=ambition.staging).contains(&unit.converted) =>
            {
                Ambition { staging: unit.converted / 2, ..ambition }
            }
            (outcome, _) => return outcome,
        };
    }
}

fn attempt(unit: &mut Unit) -> Result<Kernel> {
    let mut stage = "the front end";
    // Passes recurse through nested blocks and along chains of values, and the caller's stack may be small.
    let stack = (4 << 20) + 2048 * unit.f.value_count().min(1 << 18);
    let run = || stacker::maybe_grow(stack, stack, || run(unit, &mut stage));
    let outcome = catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(Error::Internal(text.unwrap_or("a panic").to_owned()))
    });
    outcome.map_err(|error| match error {
        Error::Internal(why) => Error::Internal(format!("in {stage}: {why}\n{}", unit.f)),
        other => other,
    })
}

fn run(unit: &mut Unit, stage: &mut &'static str) -> Result<Kernel> {
    let invalid = |error: warploom_ir::VerifyError| Error::Internal(error.to_string());
    verify(&unit.f).map_err(invalid)?;
    dump(unit, "00-front.ir", || unit.f.to_string())?;
    for (index, (name, pass)) in PIPELINE.iter().enumerate() {
        *stage = name;
        pass(unit)?;
        dump(unit, &format!("{:02}-{name}.ir", index + 1), || unit.f.to_string())?;
        verify(&unit.f).map_err(invalid)?;
    }
    *stage = "the emitter";
    let kernel = emit::emit(verify(&unit.f).map_err(invalid)?, unit)?;
    dump(unit, "ptx", || kernel.ptx.clone())?;
    Ok(kernel)
}

fn dump(unit: &Unit, suffix: &str, text: impl FnOnce() -> String) -> Result {
    let Some(folder) = &unit.options.dump else { return Ok(()) };
    let write = |folder: &Path| {
        std::fs::create_dir_all(folder)?;
        std::fs::write(folder.join(format!("{}.{suffix}", emit::entry_name(&unit.f.name))), text())
    };
    write(folder).map_err(|error| {
        let message = format!("cannot write the dump to {}: {error}", folder.display());
        Error::mistake(unit.f.span, message, "set WARPLOOM_DUMP to a folder that can be written, or unset it")
    })
}
