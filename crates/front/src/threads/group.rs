//! A thread among others: its indices, barriers and fences, and the exchanges within a warp.

use warploom_ir::thread::{Shuffle, Thread, Vote};
use warploom_ir::{DType, Op, Scope, Special, Tile, Value};

use super::component;
use crate::builtins::{Native, native};
use crate::error::Fallible;
use crate::eval::{Arg, Builder, Val};
use crate::syntax::Operator;

pub static ROOT: &[Native] = &[
    native("threadIdx", "", not_callable),
    native("blockIdx", "", not_callable),
    native("blockDim", "", not_callable),
    native("gridDim", "", not_callable),
    native("tid", "", |b, _| {
        b.tid.clone().ok_or_else(|| {
            b.error("`wl.tid()` needs a launch by `wl.launch`")
                .advise("under `kernel[grid, block]`, write `wl.blockIdx.x * wl.blockDim.x + wl.threadIdx.x`")
        })
    }),
    native("lane_id", "", |b, _| value(b, Thread::Lane, DType::I32)),
    native("syncthreads", "", |b, _| effect(b, Thread::SyncThreads)),
    native("syncwarp", "mask?", |b, args| {
        let mask = lanes(b, &args[0])?;
        effect(b, Thread::SyncWarp { mask })
    }),
    native("threadfence", "", |b, _| effect(b, Thread::Fence(Scope::Gpu))),
    native("threadfence_block", "", |b, _| effect(b, Thread::Fence(Scope::Block))),
    native("threadfence_system", "", |b, _| effect(b, Thread::Fence(Scope::System))),
    native("shfl", "x lane mask?", |b, args| shuffle(b, args, Shuffle::Index)),
    native("shfl_up", "x delta mask?", |b, args| shuffle(b, args, Shuffle::Up)),
    native("shfl_down", "x delta mask?", |b, args| shuffle(b, args, Shuffle::Down)),
    native("shfl_xor", "x bits mask?", |b, args| shuffle(b, args, Shuffle::Xor)),
    native("ballot", "condition mask?", |b, args| vote(b, args, Vote::Ballot)),
    native("vote_any", "condition mask?", |b, args| vote(b, args, Vote::Any)),
    native("vote_all", "condition mask?", |b, args| vote(b, args, Vote::All)),
    native("activemask", "", |b, _| value(b, Thread::ActiveMask, DType::U32)),
    native("cluster_size", "", |b, _| Ok(Val::of(b.options.cluster))),
    native("cluster_rank", "", |b, _| {
        let block = b.emit(Op::Special(Special::ProgramId(0)), DType::I32);
        b.binary(Operator::Mod, &block.into(), &Val::of(b.options.cluster))
    }),
    native("cluster_sync", "", |b, _| {
        if let Some(role) = b.context.role {
            let mistake = b.error("`wl.cluster_sync` waits for whole blocks").note(role, "this role is part of one");
            return Err(mistake.advise("call it before or after the roles"));
        }
        effect(b, if b.options.cluster == 1 { Thread::SyncThreads } else { Thread::SyncCluster })
    }),
];

/// `threadIdx.x` and its kin, if that is what this attribute of a builtin is.
pub fn coordinate(b: &mut Builder, of: &str, name: &str) -> Fallible<Option<Val>> {
    let Some(axis) = component(name).filter(|&axis| axis < 3).map(|axis| axis as u8) else { return Ok(None) };
    let op = match of {
        "threadIdx" => Thread::Index(axis).into(),
        "blockDim" => Thread::Extent(axis).into(),
        "blockIdx" => Op::Special(Special::ProgramId(axis)),
        "gridDim" => Op::Special(Special::NumPrograms(axis)),
        _ => return Ok(None),
    };
    b.require_threads(&format!("`wl.{of}`"))?;
    Ok(Some(b.emit(op, DType::I32).into()))
}

fn not_callable(b: &mut Builder, _: &[Arg]) -> Fallible<Val> {
    Err(b.error("this is not a function").advise("read its `.x`, `.y` or `.z`"))
}

fn effect(b: &mut Builder, op: Thread) -> Fallible<Val> {
    b.require_threads("this")?;
    Ok(b.effect(op.into()))
}

fn value(b: &mut Builder, op: Thread, ty: impl Into<warploom_ir::Type>) -> Fallible<Val> {
    b.require_threads("this")?;
    Ok(b.emit(op.into(), ty).into())
}

/// The lanes that take part: by default, all.
fn lanes(b: &mut Builder, mask: &Arg) -> Fallible<Value> {
    match mask.val.is_none() {
        true => Ok(b.splat(u32::MAX.into(), Tile::scalar(DType::U32))),
        false => b.scalar_int(mask, DType::U32),
    }
}

fn shuffle(b: &mut Builder, args: &[Arg], mode: Shuffle) -> Fallible<Val> {
    let (lane, mask) = (b.scalar_int(&args[1], DType::I32)?, lanes(b, &args[2])?);
    b.each_part(std::slice::from_ref(&args[0].val), |b, part| {
        let x = b.tensor(&Arg { val: part[0].clone(), span: args[0].span })?;
        value(b, Thread::Shuffle { mode, x, lane, mask }, b.tile(x).clone())
    })
}

fn vote(b: &mut Builder, args: &[Arg], mode: Vote) -> Fallible<Val> {
    let (cond, mask) = (b.number_as(&args[0].val, DType::Bool)?, lanes(b, &args[1])?);
    value(b, Thread::Vote { mode, cond, mask }, if mode == Vote::Ballot { DType::U32 } else { DType::Bool })
}
