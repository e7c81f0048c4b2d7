//! Direct access to the GPU: inline PTX, special registers, and the bare operations that the prelude is built from.

use warploom_ir::{BinaryOp, DType, Inst, Op, Special, Tile, UnaryOp, Value};

use super::{Native, arithmetic, native, unpack};
use crate::error::{Fallible, Mistake};
use crate::eval::{Arg, Builder, Val};

pub static LANGUAGE: &[Native] =
    &[native("inline_asm_elementwise", "asm constraints args dtype is_pure pack", inline_asm)];

pub static CUDA: &[Native] = &[
    native("gdc_wait", "", |b, _| Ok(b.effect(Op::WaitForPrerequisites))),
    native("gdc_launch_dependents", "", |b, _| Ok(b.effect(Op::LaunchDependents))),
    native("globaltimer", "", |b, _| Ok(b.emit(Op::Special(Special::GlobalTimer), DType::I64).into())),
    native("smid", "", |b, _| Ok(b.emit(Op::Special(Special::Multiprocessor), DType::I32).into())),
    native("num_warps", "", |b, _| Ok(Val::of(b.options.num_warps))),
    native("num_threads", "", |b, _| Ok(Val::of(i64::from(b.options.num_warps) * 32))),
];

pub static TARGET_INFO: &[Native] = &[
    native("cuda_capability_geq", "major minor?", |b, args| {
        let (major, minor) = (b.int(&args[0])?, b.optional(&args[1], Builder::int)?.unwrap_or(0));
        let capability = i128::from(b.options.capability);
        Ok(Val::of((capability / 10, capability % 10) >= (major, minor)))
    }),
    native("is_cuda", "", |_, _| Ok(Val::of(true))),
    native("is_hip", "", |_, _| Ok(Val::of(false))),
    native("is_hip_cdna3", "", |_, _| Ok(Val::of(false))),
    native("is_hip_cdna4", "", |_, _| Ok(Val::of(false))),
];

/// The prelude's `hw`. Its callers see to it that the types are ones that the operations take.
pub static BARE: &[Native] = &[
    native("exp2", "x", |b, args| unary(b, args, UnaryOp::Exp2)),
    native("exp2_flush", "x", |b, args| unary(b, args, UnaryOp::Exp2Flush)),
    native("sqrt_approx", "x", |b, args| unary(b, args, UnaryOp::SqrtApprox)),
    native("rsqrt_approx", "x", |b, args| unary(b, args, UnaryOp::RsqrtApprox)),
    native("rcp_approx", "x", |b, args| unary(b, args, UnaryOp::RcpApprox)),
    native("log2_approx", "x", |b, args| unary(b, args, UnaryOp::Log2Approx)),
    native("sin_approx", "x", |b, args| unary(b, args, UnaryOp::SinApprox)),
    native("cos_approx", "x", |b, args| unary(b, args, UnaryOp::CosApprox)),
    native("tanh_approx", "x", |b, args| unary(b, args, UnaryOp::TanhApprox)),
    native("neg", "x", |b, args| unary(b, args, UnaryOp::Neg)),
    native("floor", "x", |b, args| unary(b, args, UnaryOp::Floor)),
    native("ceil", "x", |b, args| unary(b, args, UnaryOp::Ceil)),
    native("trunc", "x", |b, args| unary(b, args, UnaryOp::Trunc)),
    native("rint", "x", |b, args| unary(b, args, UnaryOp::Rint)),
    native("sqrt", "x", |b, args| unary(b, args, UnaryOp::Sqrt)),
    native("popcount", "x", |b, args| unary(b, args, UnaryOp::Popcount)),
    native("leading_zeros", "x", |b, args| unary(b, args, UnaryOp::LeadingZeros)),
    native("reverse_bits", "x", |b, args| unary(b, args, UnaryOp::ReverseBits)),
    native("add", "x y", |b, args| exact(b, args, BinaryOp::AddExact)),
    native("mul", "x y", |b, args| exact(b, args, BinaryOp::MulExact)),
    native("div", "x y", |b, args| exact(b, args, BinaryOp::DivExact)),
    native("mul_high", "x y", |b, args| {
        arithmetic::typed(b, args, BinaryOp::MulHigh, "integers of 32 or 64 bits", |dtype| {
            dtype.is_int() && dtype.bits() >= 32
        })
    }),
    native("decoded", "x codes scales", |b, args| {
        let (x, codes, scales) = (b.tensor(&args[0])?, b.tensor(&args[1])?, b.tensor(&args[2])?);
        Ok(b.emit_like(Op::Decoded { x, codes, scales }, x).into())
    }),
    // In these two, constants take the type of `x` and so keep all their digits.
    native("fma", "x y z", |b, args| {
        let x = b.tensor(&args[0])?;
        fused(b, x, &args[1].val, &args[2].val).map(Val::from)
    }),
    native("horner", "x highest *lower", |b, args| {
        let x = b.tensor(&args[0])?;
        args[2].val.items().iter().try_fold(args[1].val.clone(), |sum, next| fused(b, x, &sum, next).map(Val::from))
    }),
];

fn unary(b: &mut Builder, args: &[Arg], op: UnaryOp) -> Fallible<Val> {
    let x = b.tensor(&args[0])?;
    Ok(b.emit_like(Op::Unary { op, x }, x).into())
}

fn exact(b: &mut Builder, args: &[Arg], op: BinaryOp) -> Fallible<Val> {
    let [x, y] = b.promote(&args[0].val, &args[1].val, false)?;
    Ok(b.arithmetic(op, x, y).into())
}

fn fused(b: &mut Builder, x: Value, factor: &Val, addend: &Val) -> Fallible<Value> {
    let tile = b.tile(x).clone();
    let op = Op::Fma { a: x, b: b.adopt(factor, &tile)?, c: b.adopt(addend, &tile)? };
    Ok(b.emit(op, tile))
}

fn inline_asm(b: &mut Builder, args: &[Arg]) -> Fallible<Val> {
    let [asm, constraints, operands, dtypes, pure, pack] = unpack(args);
    let mut values: Vec<Value> = b.list(operands).iter().map(|item| b.tensor(item)).collect::<Fallible<_>>()?;
    let shape = b.broadcast_all(&mut values)?;
    let elems: Vec<_> = b.list(dtypes).iter().map(|dtype| b.elem(dtype)).collect::<Fallible<_>>()?;
    if elems.is_empty() {
        return Err(b.expected(dtypes, "at least one type"));
    }
    let (text, pack) = (b.text(constraints)?, b.count(pack)?);
    // Elements of fewer than 32 bits share registers.
    let registers = |dtype: DType| (u64::from(pack) * u64::from(dtype.bytes().min(4))).div_ceil(4);
    let outputs: u64 = elems.iter().map(|elem| registers(elem.repr())).sum();
    let inputs: u64 = values.iter().map(|&value| registers(b.function.dtype(value))).sum();
    let named = || text.split(',').map(str::trim).filter(|one| !one.is_empty() && !one.starts_with('~'));
    let written = named().filter(|one| one.starts_with('=')).count() as u64;
    if (written, named().count() as u64) != (outputs, outputs + inputs) {
        let message = format!("these types need constraints for {outputs} output and {inputs} input registers");
        return Err(
            Mistake::new(constraints.span, message).advise("outputs come first and start with `=`, as in \"=r,r\"")
        );
    }
    let op = Op::InlineAsm {
        text: b.text(asm)?.to_string(),
        constraints: text.to_string(),
        args: values,
        pack,
        pure: b.flag(pure)?,
    };
    let results: Vec<Value> = elems.into_iter().map(|elem| b.function.new_value(Tile::new(elem, &shape))).collect();
    b.insts.push(Inst::new(op, &results, b.span));
    Ok(if let Val::Tuple(_) = dtypes.val { results.into_iter().collect() } else { Val::one_or_many(&results) })
}
