//! Builds Blackwell's instructions from their suffixes and operands.

use super::fields::{Arg, Fields, Result};
use super::instr::{COMPLETE_TX, counted};
use crate::{
    BlockScales, CancelQuery, CopyShape, CtaGroup, Instr, Keyword, LaunchControl, MmaKind, Operand, ScaleVector, Space,
    Tcgen05, Tcgen05A, Tcgen05Mma, TmemShape,
};

pub(super) fn tcgen05(f: &mut Fields<'_>) -> Result<Instr> {
    f.ignore(&["sync", "aligned", "b32", "b64"]);
    let operation = f.find(|suffix| Some(suffix.to_owned())).unwrap_or_default();
    let instr = match &*operation {
        "alloc" => Tcgen05::Alloc { group: group(f)?, dst: shared(f)?.address()?, columns: f.operand()? },
        "dealloc" => Tcgen05::Dealloc { group: group(f)?, tmem: f.operand()?, columns: f.operand()? },
        "relinquish_alloc_permit" => Tcgen05::RelinquishAllocPermit { group: group(f)? },
        "mma" => mma(f)?.into(),
        "cp" => Tcgen05::Cp { group: group(f)?, shape: copy_shape(f)?, tmem: f.address()?, descriptor: f.operand()? },
        "commit" => {
            f.require("mbarrier::arrive::one")?;
            let is_multicast = f.flag("multicast::cluster");
            let (group, space, mbar) = (group(f)?, f.space(), f.address()?);
            Tcgen05::Commit { group, space, mbar, multicast: f.operand_if(is_multicast)? }
        }
        "ld" => {
            let (d, tmem, shape) = (f.regs()?, f.address()?, tmem_shape(f)?);
            Tcgen05::Ld { shape, pack: f.flag("pack::16b"), d: repeated(f, shape, d)?, tmem }
        }
        "st" => {
            let (tmem, shape, values) = (f.address()?, tmem_shape(f)?, f.operands()?);
            Tcgen05::St { shape, unpack: f.flag("unpack::16b"), tmem, values: repeated(f, shape, values)? }
        }
        "wait::ld" => Tcgen05::WaitLd,
        "wait::st" => Tcgen05::WaitSt,
        "fence::before_thread_sync" => Tcgen05::FenceBeforeThreadSync,
        "fence::after_thread_sync" => Tcgen05::FenceAfterThreadSync,
        _ => return Err("unknown operation".into()),
    };
    Ok(instr.into())
}

fn group(f: &mut Fields<'_>) -> Result<CtaGroup> {
    f.keyword("`.cta_group`")
}

fn shared<'f, 'a>(f: &'f mut Fields<'a>) -> Result<&'f mut Fields<'a>> {
    if f.space() == Space::Shared { Ok(f) } else { Err("expected `.shared::cta`".into()) }
}

fn mma(f: &mut Fields<'_>) -> Result<Tcgen05Mma> {
    // Keeping A for the next instruction is a permission that the hardware may ignore.
    f.ignore(&["collector::a::fill", "collector::a::use", "collector::a::lastuse", "collector::a::discard"]);
    let (group, kind, d) = (group(f)?, f.keyword("`.kind`")?, f.address()?);
    let a = match f.peek(0) {
        Some(Arg::Address(_)) => Tcgen05A::Tmem(f.address()?),
        _ => Tcgen05A::Descriptor(f.operand()?),
    };
    let (b, idesc) = (f.operand()?, f.operand()?);
    let scales = if matches!(kind, MmaKind::Mxf8f6f4 | MmaKind::Mxf4 | MmaKind::Mxf4nvf4) {
        f.require("block_scale")?;
        f.ignore(&["block32"]);
        let vector = f.maybe().unwrap_or(if kind == MmaKind::Mxf8f6f4 { ScaleVector::X1 } else { ScaleVector::X2 });
        Some(BlockScales { vector, a: f.address()?, b: f.address()? })
    } else {
        None
    };
    if matches!(f.peek(0), Some(Arg::Vector(_))) && f.operands()?.iter().any(|&mask| mask != Operand::Int(0)) {
        return Err("disabling lanes of the result is not supported".into());
    }
    Ok(Tcgen05Mma { group, kind, d, a, b, idesc, scales, accumulate: f.operand()? })
}

fn copy_shape(f: &mut Fields<'_>) -> Result<CopyShape> {
    let warps = f.find(|suffix| suffix.starts_with("warpx").then(|| format!(".{suffix}"))).unwrap_or_default();
    f.find(|suffix| CopyShape::from_name(&format!("{suffix}{warps}"))).ok_or_else(|| "expected a shape".into())
}

/// One shape has an operand, which follows the address.
fn tmem_shape(f: &mut Fields<'_>) -> Result<TmemShape> {
    match f.find(|suffix| TmemShape::ALL.into_iter().find(|shape| shape.name() == suffix)).ok_or("expected a shape")? {
        TmemShape::L16x32bx2 { .. } => Ok(TmemShape::L16x32bx2 { split: f.constant()? }),
        shape => Ok(shape),
    }
}

fn repeated<T>(f: &mut Fields<'_>, shape: TmemShape, values: Vec<T>) -> Result<Vec<T>> {
    let repeats = f.count("x", "").filter(|&count| count.is_power_of_two() && count <= 128 / shape.registers());
    counted(Some(repeats.ok_or("expected a number of repeats that fits 128 registers")? * shape.registers()), values)
}

pub(super) fn launch_control(f: &mut Fields<'_>) -> Result<Instr> {
    f.require("b128")?;
    if f.flag("try_cancel") {
        f.ignore(&["async", COMPLETE_TX]);
        let multicast = f.flag("multicast::cluster::all");
        return Ok(LaunchControl::TryCancel { dst: shared(f)?.address()?, mbar: f.address()?, multicast }.into());
    }
    f.require("query_cancel")?;
    f.ignore(&["pred", "b32"]);
    let (query, d) = (f.keyword::<CancelQuery>("a query with one result")?, f.reg()?);
    let [low, high] = f.operands()?[..] else { return Err("expected a 128-bit register".into()) };
    Ok(LaunchControl::QueryCancel { query, d, response: [low, high] }.into())
}
