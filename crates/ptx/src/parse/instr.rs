//! Builds each instruction from its suffixes and operands.

use super::blackwell;
use super::fields::{Arg, Builder, Fields, Result, register};
use crate::{
    Access, Arith, AtomicOp, Barrier, Control, Convert, Instr, Matrix, Mbarrier, MbarrierOp, Memory, Mma, Scope, Sem,
    Space, Tma, Ty, Warp, Wgmma, WgmmaA,
};

pub(super) const COMPLETE_TX: &str = "mbarrier::complete_tx::bytes";
const CACHE_HINT: &str = "L2::cache_hint";

/// Chooses a builder before the operands are read, so that an unknown instruction is reported as that, whatever its
/// operands look like.
pub(super) fn builder(f: &mut Fields<'_>) -> Option<Builder> {
    let name = f.name;
    Some(match name {
        "neg" | "abs" | "not" | "popc" | "clz" | "brev" | "bfind" => unary,
        "ex2" | "lg2" | "sin" | "cos" | "tanh" | "rcp" | "sqrt" | "rsqrt" => unary,
        "add" | "sub" | "mul" | "div" | "rem" | "min" | "max" | "copysign" => binary,
        "and" | "or" | "xor" | "shl" | "shr" => binary,
        "fma" | "mad" | "bfe" | "prmt" | "shf" => ternary,
        "bfi" => bfi,
        "lop3" => lop3,
        "setp" => setp,
        "selp" => selp,
        "mov" => mov,
        "cvt" => cvt,
        "cvta" => cvta,
        "mapa" => mapa,
        "ld" => load,
        "st" if f.flag("async") => store_async,
        "st" => store,
        "atom" | "red" => atomic,
        "createpolicy" => create_policy,
        "cp" if !f.flag("async") => return None,
        "cp" if f.flag("bulk") => bulk,
        "cp" => cp_async,
        "prefetch" if f.flag("tensormap") => prefetch_map,
        "prefetch" if f.flag("global") && f.flag("L2") => prefetch,
        "bar" | "barrier" => barrier,
        "fence" | "membar" => fence,
        "mbarrier" => mbarrier,
        "shfl" | "vote" | "redux" | "elect" | "activemask" => warp,
        "ldmatrix" | "stmatrix" => move_matrix,
        "mma" => mma,
        "wgmma" => wgmma,
        "tcgen05" => blackwell::tcgen05,
        "clusterlaunchcontrol" => blackwell::launch_control,
        "ret" | "exit" | "trap" | "nanosleep" | "pmevent" | "setmaxnreg" | "griddepcontrol" => control,
        _ => return None,
    })
}

fn unary(f: &mut Fields<'_>) -> Result<Instr> {
    let op = f.operation().ok_or("unknown operation")?;
    Ok(Arith::Unary { op, ty: f.ty()?, mods: f.mods(), d: f.reg()?, a: f.operand()? }.into())
}

fn binary(f: &mut Fields<'_>) -> Result<Instr> {
    let op = f.operation().ok_or("unknown operation")?;
    Ok(Arith::Binary { op, ty: f.ty()?, mods: f.mods(), d: f.reg()?, a: f.operand()?, b: f.operand()? }.into())
}

fn ternary(f: &mut Fields<'_>) -> Result<Instr> {
    let (op, ty, mods) = (f.operation().ok_or("unknown operation")?, f.ty()?, f.mods());
    Ok(Arith::Ternary { op, ty, mods, d: f.reg()?, a: f.operand()?, b: f.operand()?, c: f.operand()? }.into())
}

fn bfi(f: &mut Fields<'_>) -> Result<Instr> {
    let (ty, d) = (f.ty()?, f.reg()?);
    Ok(Arith::Bfi { ty, d, insert: f.operand()?, base: f.operand()?, pos: f.operand()?, len: f.operand()? }.into())
}

fn lop3(f: &mut Fields<'_>) -> Result<Instr> {
    f.require("b32")?;
    Ok(Arith::Lop3 { d: f.reg()?, a: f.operand()?, b: f.operand()?, c: f.operand()?, table: f.constant()? }.into())
}

fn setp(f: &mut Fields<'_>) -> Result<Instr> {
    let (cmp, ty, ftz) = (f.keyword("a comparison")?, f.ty()?, f.flag("ftz"));
    let (d, a, b) = (f.reg()?, f.operand()?, f.operand()?);
    let combine = f.maybe().map(|op| f.pred().map(|p| (op, p))).transpose()?;
    Ok(Arith::Setp { cmp, ty, ftz, d, a, b, combine }.into())
}

fn selp(f: &mut Fields<'_>) -> Result<Instr> {
    Ok(Arith::Selp { ty: f.ty()?, d: f.reg()?, a: f.operand()?, b: f.operand()?, p: f.operand()? }.into())
}

fn mov(f: &mut Fields<'_>) -> Result<Instr> {
    let ty = f.ty()?;
    let is_vector = |arg: Option<&Arg>| matches!(arg, Some(Arg::Vector(items)) if items.len() > 1);
    let instr = if is_vector(f.peek(0)) {
        let parts = f.items()?.into_iter().map(|part| part.map(register).transpose()).collect::<Result<_>>()?;
        Convert::Unpack { ty, parts, a: f.operand()? }
    } else if is_vector(f.peek(1)) {
        Convert::Pack { ty, d: f.reg()?, parts: f.operands()? }
    } else {
        Convert::Mov { ty, d: f.reg()?, a: f.operand()? }
    };
    Ok(instr.into())
}

fn cvt(f: &mut Fields<'_>) -> Result<Instr> {
    let (to, from, mods, d, a) = (f.ty()?, f.ty()?, f.mods(), f.reg()?, f.operand()?);
    let instr = match f.operand_if(from == Ty::F32 && to.half().is_some())? {
        Some(low) => Convert::CvtPair { to, mods, d, high: a, low },
        None => Convert::Cvt { to, from, mods, d, a },
    };
    Ok(instr.into())
}

fn cvta(f: &mut Fields<'_>) -> Result<Instr> {
    f.require("u64")?;
    let space = f.keyword("a state space")?;
    Ok(Convert::Cvta { space, to_space: f.flag("to"), d: f.reg()?, a: f.operand()? }.into())
}

fn mapa(f: &mut Fields<'_>) -> Result<Instr> {
    Ok(Convert::Mapa { space: f.space(), ty: f.ty()?, d: f.reg()?, a: f.operand()?, rank: f.operand()? }.into())
}

/// The policy is an instruction's last operand, so this comes after the others are taken.
fn access(f: &mut Fields<'_>) -> Result<Access> {
    let hinted = f.flag(CACHE_HINT);
    Ok(Access {
        space: f.space(),
        sem: f.maybe(),
        scope: f.maybe(),
        nc: f.flag("nc"),
        cache: f.maybe(),
        eviction: f.maybe(),
        prefetch: f.maybe(),
        policy: f.operand_if(hinted)?,
    })
}

/// Checks the number of values against the suffix that states it.
pub(super) fn counted<T>(stated: Option<usize>, values: Vec<T>) -> Result<Vec<T>> {
    let stated = stated.unwrap_or(1);
    if values.len() == stated { Ok(values) } else { Err(format!("expected {stated} values, found {}", values.len())) }
}

fn load(f: &mut Fields<'_>) -> Result<Instr> {
    // A 128-bit register stands for its halves.
    let (len, ty) = if f.flag("b128") { (Some(2), Ty::B64) } else { (f.count("v", ""), f.ty()?) };
    let d = counted(len, f.regs()?)?;
    Ok(Memory::Load { ty, d, addr: f.address()?, access: access(f)? }.into())
}

fn store(f: &mut Fields<'_>) -> Result<Instr> {
    let (addr, values) = (f.address()?, counted(f.count("v", ""), f.operands()?)?);
    Ok(Memory::Store { ty: f.ty()?, addr, values, access: access(f)? }.into())
}

fn store_async(f: &mut Fields<'_>) -> Result<Instr> {
    f.ignore(&["weak", "cluster", COMPLETE_TX]);
    f.require("shared::cluster")?;
    let (addr, values) = (f.address()?, counted(f.count("v", ""), f.operands()?)?);
    Ok(Memory::StoreAsync { ty: f.ty()?, addr, values, mbar: f.address()? }.into())
}

fn atomic(f: &mut Fields<'_>) -> Result<Instr> {
    f.ignore(&["noftz"]);
    let (op, ty, len) = (f.keyword("an operation")?, f.ty()?, f.count("v", ""));
    let d = if f.name == "atom" { counted(len, f.regs()?)? } else { Vec::new() };
    let (addr, compare, values) = (f.address()?, f.operand_if(op == AtomicOp::Cas)?, counted(len, f.operands()?)?);
    Ok(Memory::Atomic { op, ty, d, addr, compare, values, access: access(f)? }.into())
}

fn create_policy(f: &mut Fields<'_>) -> Result<Instr> {
    f.require("fractional")?;
    f.require("b64")?;
    let instr = Memory::CreatePolicy { priority: f.keyword("an eviction priority")?, d: f.reg()? };
    // The fraction of accesses that the policy covers cannot change a result.
    f.last_operand()?;
    Ok(instr.into())
}

fn cp_async(f: &mut Fields<'_>) -> Result<Instr> {
    let instr = if f.flag("commit_group") {
        Memory::CpAsyncCommit
    } else if f.flag("wait_group") {
        Memory::CpAsyncWait { pending: f.constant()? }
    } else if f.flag("wait_all") {
        Memory::CpAsyncWaitAll
    } else if f.space() != Space::Shared {
        return Err("expected `.shared`".into());
    } else if f.flag("mbarrier") {
        f.ignore(&["arrive", "b64"]);
        Memory::CpAsyncArrive { noinc: f.flag("noinc"), mbar: f.address()? }
    } else {
        f.ignore(&["global", "L2::64B", "L2::128B", "L2::256B"]);
        let (cache, hinted) = (f.keyword("`.ca` or `.cg`")?, f.flag(CACHE_HINT));
        let (dst, src, bytes) = (f.address()?, f.address()?, f.constant()?);
        let src_bytes = f.operand_if(f.remaining() > usize::from(hinted))?;
        Memory::CpAsync { cache, dst, src, bytes, src_bytes, policy: f.operand_if(hinted)? }
    };
    Ok(instr.into())
}

fn bulk(f: &mut Fields<'_>) -> Result<Instr> {
    if f.flag("commit_group") {
        return Ok(Tma::Commit.into());
    }
    if f.flag("wait_group") {
        return Ok(Tma::Wait { read: f.flag("read"), pending: f.constant()? }.into());
    }
    f.ignore(&["tile", "bulk_group", COMPLETE_TX]);
    let instr = match (f.flag("tensor"), f.space(), f.space()) {
        (true, Space::Shared | Space::SharedCluster, Space::Global) => {
            let (is_multicast, hinted) = (f.flag("multicast::cluster"), f.flag(CACHE_HINT));
            let (dst, (map, coords), mbar) = (f.address()?, f.tensor()?, f.address()?);
            let (group, multicast) = (f.maybe().unwrap_or_default(), f.operand_if(is_multicast)?);
            Tma::Load { group, dst, map, coords, mbar, multicast, policy: f.operand_if(hinted)? }
        }
        (true, Space::Global, Space::Shared) => {
            let reduce = f.flag("reduce").then(|| f.keyword("an operation")).transpose()?;
            let (hinted, (map, coords)) = (f.flag(CACHE_HINT), f.tensor()?);
            Tma::Store { reduce, map, coords, src: f.address()?, policy: f.operand_if(hinted)? }
        }
        (false, Space::Shared | Space::SharedCluster, from @ (Space::Global | Space::Shared)) => {
            Tma::LoadBytes { from, dst: f.address()?, src: f.address()?, bytes: f.operand()?, mbar: f.address()? }
        }
        (false, Space::Global, Space::Shared) => {
            Tma::StoreBytes { dst: f.address()?, src: f.address()?, bytes: f.operand()? }
        }
        _ => return Err("expected a copy to or from shared memory".into()),
    };
    Ok(instr.into())
}

fn prefetch(f: &mut Fields<'_>) -> Result<Instr> {
    Ok(Memory::Prefetch { addr: f.address()? }.into())
}

fn prefetch_map(f: &mut Fields<'_>) -> Result<Instr> {
    // The address is only a hint, so its space and its offset do not matter.
    f.space();
    Ok(Tma::PrefetchMap { map: f.address()?.base }.into())
}

fn barrier(f: &mut Fields<'_>) -> Result<Instr> {
    let aligned = f.flag("aligned");
    f.ignore(&["cta"]);
    let instr = if f.flag("cluster") {
        f.ignore(&["release", "acquire"]);
        if f.flag("arrive") {
            Barrier::ClusterArrive { relaxed: f.flag("relaxed"), aligned }
        } else {
            f.require("wait")?;
            Barrier::ClusterWait { aligned }
        }
    } else if f.flag("arrive") {
        Barrier::Arrive { id: f.operand()?, threads: f.operand()? }
    } else if f.flag("red") {
        f.ty()?;
        let (op, d, id) = (f.keyword("an operation")?, f.reg()?, f.operand()?);
        Barrier::Reduce { op, d, id, threads: f.operand_if(f.remaining() > 1)?, p: f.pred()? }
    } else if f.flag("warp") {
        f.require("sync")?;
        Barrier::WarpSync { mask: f.operand()? }
    } else {
        f.require("sync")?;
        Barrier::Sync { id: f.operand()?, threads: f.last_operand()? }
    };
    Ok(instr.into())
}

fn fence(f: &mut Fields<'_>) -> Result<Instr> {
    let instr = if f.flag("proxy") {
        f.require("async")?;
        Barrier::FenceProxyAsync { space: f.space() }
    } else if f.flag("mbarrier_init") {
        f.ignore(&["release", "cluster"]);
        Barrier::FenceMbarrierInit
    } else {
        let default = if f.name == "membar" { Sem::Sc } else { Sem::AcqRel };
        Barrier::Fence { sem: f.maybe().unwrap_or(default), scope: f.keyword("a scope")? }
    };
    Ok(instr.into())
}

fn mbarrier(f: &mut Fields<'_>) -> Result<Instr> {
    f.require("b64")?;
    let (arrives, is_try) = (f.flag("arrive"), f.flag("try_wait"));
    let waits = is_try || f.flag("test_wait");
    let result = if arrives || waits { f.reg_or_sink()? } else { None };
    let addr = f.address()?;
    let op = if waits {
        let (d, phase) = (result.ok_or("unexpected `_`")?, f.operand()?);
        match (is_try, f.flag("parity")) {
            (true, true) => MbarrierOp::TryWaitParity { d, parity: phase, suspend_ns: f.last_operand()? },
            (true, false) => MbarrierOp::TryWait { d, state: phase, suspend_ns: f.last_operand()? },
            (false, true) => MbarrierOp::TestWaitParity { d, parity: phase },
            (false, false) => MbarrierOp::TestWait { d, state: phase },
        }
    } else if f.flag("expect_tx") {
        let bytes = f.operand()?;
        if arrives { MbarrierOp::ArriveExpectTx { state: result, bytes } } else { MbarrierOp::ExpectTx { bytes } }
    } else if arrives {
        MbarrierOp::Arrive { state: result, count: f.last_operand()? }
    } else if f.flag("init") {
        MbarrierOp::Init { count: f.operand()? }
    } else {
        f.require("inval")?;
        MbarrierOp::Inval
    };
    let order = match (f.maybe(), f.maybe()) {
        (None, None) => None,
        (sem, scope) => {
            let default = if waits { Sem::Acquire } else { Sem::Release };
            Some((sem.unwrap_or(default), scope.unwrap_or(Scope::Cta)))
        }
    };
    Ok(Mbarrier { op, space: f.space(), order, addr }.into())
}

fn warp(f: &mut Fields<'_>) -> Result<Instr> {
    if f.name == "activemask" {
        f.require("b32")?;
        return Ok(Warp::Activemask { d: f.reg()? }.into());
    }
    f.require("sync")?;
    let instr = match f.name {
        "shfl" => {
            f.require("b32")?;
            let (mode, (d, in_range)) = (f.keyword("a mode")?, f.both()?);
            let (d, a) = (d.ok_or("unexpected `_`")?, f.operand()?);
            Warp::Shfl { mode, d, in_range, a, lane: f.operand()?, clamp: f.operand()?, mask: f.operand()? }
        }
        "vote" => {
            f.ty()?;
            Warp::Vote { mode: f.keyword("a mode")?, d: f.reg()?, p: f.pred()?, mask: f.operand()? }
        }
        "redux" => {
            let (op, ty) = (f.keyword("an operation")?, f.ty()?);
            Warp::Redux { op, ty, d: f.reg()?, a: f.operand()?, mask: f.operand()? }
        }
        _ => {
            let (leader, d) = f.both()?;
            Warp::Elect { leader, d: d.ok_or("expected two results")?, mask: f.operand()? }
        }
    };
    Ok(instr.into())
}

fn move_matrix(f: &mut Fields<'_>) -> Result<Instr> {
    f.ignore(&["sync", "aligned"]);
    f.require("m8n8")?;
    f.require("b16")?;
    if f.space() != Space::Shared {
        return Err("expected `.shared`".into());
    }
    let (trans, count) = (f.flag("trans"), f.count("x", ""));
    let instr = match f.name {
        "ldmatrix" => Matrix::Ldmatrix { trans, d: counted(count, f.regs()?)?, addr: f.address()? },
        _ => Matrix::Stmatrix { trans, addr: f.address()?, values: counted(count, f.operands()?)? },
    };
    Ok(instr.into())
}

/// Takes a suffix such as `.m64n128k16`.
fn shape(f: &mut Fields<'_>) -> Option<[u32; 3]> {
    f.find(|suffix| {
        let (m, rest) = suffix.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        Some([m.parse().ok()?, n.parse().ok()?, k.parse().ok()?])
    })
}

fn mma(f: &mut Fields<'_>) -> Result<Instr> {
    f.ignore(&["sync", "aligned"]);
    f.require("row")?;
    f.require("col")?;
    let Some([16, 8, k]) = shape(f) else { return Err("expected a shape of 16 by 8".into()) };
    let (acc_ty, a_ty, b_ty, satfinite) = (f.ty()?, f.ty()?, f.ty()?, f.flag("satfinite"));
    if f.ty()? != acc_ty {
        return Err("C and D differ in type".into());
    }
    let (d, a, b, c) = (f.regs()?, f.operands()?, f.operands()?, f.operands()?);
    Ok(Matrix::from(Mma { k, acc_ty, a_ty, b_ty, satfinite, d, a, b, c }).into())
}

fn wgmma(f: &mut Fields<'_>) -> Result<Instr> {
    f.ignore(&["sync", "aligned"]);
    let instr = if f.flag("fence") {
        Matrix::WgmmaFence
    } else if f.flag("commit_group") {
        Matrix::WgmmaCommit
    } else if f.flag("wait_group") {
        Matrix::WgmmaWait { pending: f.constant()? }
    } else {
        f.require("mma_async")?;
        wgmma_async(f)?.into()
    };
    Ok(instr.into())
}

fn wgmma_async(f: &mut Fields<'_>) -> Result<Wgmma> {
    let (acc_ty, a_ty, b_ty, satfinite) = (f.ty()?, f.ty()?, f.ty()?, f.flag("satfinite"));
    let n = match shape(f) {
        Some([64, n, k]) if k == 32 / a_ty.bytes() => n,
        _ => return Err("expected a shape with 64 rows and 32 bytes along K".into()),
    };
    let acc = f.regs()?;
    let a = match f.operands()?[..] {
        [descriptor] => WgmmaA::Descriptor(descriptor),
        [a0, a1, a2, a3] => WgmmaA::Registers([register(a0)?, register(a1)?, register(a2)?, register(a3)?]),
        _ => return Err("A is neither a descriptor nor four registers".into()),
    };
    let (b, scale_d) = (f.operand()?, f.operand()?);
    let negate_a = a_ty.is_float() && f.constant::<i8>()? < 0;
    let negate_b = a_ty.is_float() && f.constant::<i8>()? < 0;
    let trans_a = a_ty.bits() == 16 && matches!(a, WgmmaA::Descriptor(_)) && f.constant::<u8>()? != 0;
    let trans_b = a_ty.bits() == 16 && f.constant::<u8>()? != 0;
    Ok(Wgmma { n, acc_ty, a_ty, b_ty, satfinite, acc, a, b, scale_d, negate_a, negate_b, trans_a, trans_b })
}

fn control(f: &mut Fields<'_>) -> Result<Instr> {
    f.ignore(&["uni", "sync", "aligned", "u32"]);
    let name = f.name;
    let instr = match name {
        "ret" => Control::Ret,
        "exit" => Control::Exit,
        "trap" => Control::Trap,
        "pmevent" if f.flag("mask") => Control::Pmevent { mask: f.constant()? },
        "nanosleep" => Control::Nanosleep { ns: f.operand()? },
        "setmaxnreg" if f.flag("inc") => Control::Setmaxnreg { increase: true, count: f.constant()? },
        "setmaxnreg" if f.flag("dec") => Control::Setmaxnreg { increase: false, count: f.constant()? },
        "griddepcontrol" if f.flag("wait") => Control::GriddepWait,
        "griddepcontrol" if f.flag("launch_dependents") => Control::GriddepLaunchDependents,
        _ => return Err("expected an action".into()),
    };
    Ok(instr.into())
}
