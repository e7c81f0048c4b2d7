//! The verifier. A function is valid when:
//!
//! - every value is defined once, and used only where its definition is in scope;
//! - every operation has the operand, result and block types that its description in [`Op`] gives;
//! - roles are not nested and sit in no loop, and pipes and turns are used only in roles.
//!
//! A failure is a fault of whatever built the function, never of the user's kernel.

use std::fmt;
use std::ops::Deref;

use crate::{BinaryOp, Block, DType, Elem, Function, Inst, LoopKind, Machine, Op, PipeId, Tile, Type, UnaryOp, Value};

/// Proof that a function is valid.
#[derive(Clone, Copy)]
pub struct Verified<'a>(&'a Function);

impl Deref for Verified<'_> {
    type Target = Function;

    fn deref(&self) -> &Function {
        self.0
    }
}

/// The instruction that is not valid, and why.
#[derive(Clone, Debug)]
pub struct VerifyError(String);

impl fmt::Display for VerifyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for VerifyError {}

pub fn verify(function: &Function) -> Result<Verified<'_>, VerifyError> {
    let mut verifier = Verifier { f: function, states: vec![State::Undefined; function.value_count()] };
    let params: Vec<Value> = function.params.iter().map(|param| param.value).collect();
    verifier.define(&params).map_err(|why| VerifyError(format!("the parameters: {why}")))?;
    verifier.block(&function.body, Context::default())?;
    Ok(Verified(function))
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Undefined,
    InScope,
    OutOfScope,
}

#[derive(Clone, Copy, Default)]
struct Context {
    in_role: bool,
    in_loop: bool,
}

struct Verifier<'a> {
    f: &'a Function,
    states: Vec<State>,
}

type Check = Result<(), &'static str>;

fn require(holds: bool, why: &'static str) -> Check {
    if holds { Ok(()) } else { Err(why) }
}

impl Verifier<'_> {
    fn block(&mut self, block: &Block, context: Context) -> Result<(), VerifyError> {
        self.define(&block.args).map_err(|why| VerifyError(format!("block arguments {:?}: {why}", block.args)))?;
        for inst in &block.insts {
            let blame = |why| VerifyError(format!("{:?} = {:?}: {why}", inst.results, inst.op));
            self.in_scope(&inst.op.operands()).map_err(blame)?;
            let inner = Context {
                in_role: context.in_role || matches!(inst.op, Op::Roles(_)),
                in_loop: context.in_loop || matches!(inst.op, Op::Loop { .. }),
            };
            for nested in &inst.blocks {
                self.block(nested, inner)?;
            }
            self.define(&inst.results).and_then(|()| self.inst(inst, context)).map_err(blame)?;
        }
        self.in_scope(&block.yields).map_err(|why| VerifyError(format!("yield {:?}: {why}", block.yields)))?;
        for value in block.args.iter().chain(block.insts.iter().flat_map(|inst| &inst.results)) {
            self.states[value.index()] = State::OutOfScope;
        }
        Ok(())
    }

    fn define(&mut self, values: &[Value]) -> Check {
        values.iter().try_for_each(|value| {
            let before = std::mem::replace(&mut self.states[value.index()], State::InScope);
            require(before == State::Undefined, "a value is defined twice")
        })
    }

    fn in_scope(&self, values: &[Value]) -> Check {
        require(values.iter().all(|value| self.states[value.index()] == State::InScope), "a value is not in scope")
    }

    fn same_types(&self, a: &[Value], b: &[Value]) -> bool {
        a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| self.f.ty(a) == self.f.ty(b))
    }

    fn scalars(&self, values: &[Value], dtype: DType) -> bool {
        values.iter().all(|&value| *self.f.ty(value) == dtype.into())
    }

    fn fits(&self, pipe: PipeId, values: &[Value]) -> bool {
        self.f.pipes.get(pipe.0).is_some_and(|pipe| pipe.fields.iter().eq(values.iter().map(|&v| self.f.tile(v))))
    }

    fn inst(&self, inst: &Inst, context: Context) -> Check {
        let f = self.f;
        let results = &inst.results[..];
        match &inst.op {
            Op::Store { ptr, value, mask, .. }
            | Op::Signal { ptr, add: value, mask, .. }
            | Op::Wait { ptr, at_least: value, mask, .. } => self.access(*ptr, &[*value], *mask),
            Op::DescStore { desc, offsets, value, .. } => self.block_access(*desc, offsets, *value),
            Op::Assert { cond, .. } => require(f.elem(*cond) == DType::Bool.into(), "the condition is not a bool"),
            Op::Barrier | Op::WaitForPrerequisites | Op::LaunchDependents => Ok(()),
            Op::TakeTurn | Op::PassTurn => require(context.in_role, "outside a role"),
            Op::InlineAsm { args, .. } => {
                let first = results.first().ok_or("no result")?;
                require(args.iter().chain(results).all(|&v| f.shape(v) == f.shape(*first)), "shapes differ")
            }
            Op::Reduce { inputs, axis } | Op::Scan { inputs, axis, .. } => self.combination(inst, inputs, *axis),
            Op::If { cond } => {
                require(self.scalars(&[*cond], DType::Bool), "the condition is not a scalar bool")?;
                require(inst.blocks.len() == 2, "it needs two blocks")?;
                require(inst.blocks.iter().all(|block| self.same_types(&block.yields, results)), "yields differ")
            }
            Op::Loop { kind, inits } => self.repetition(inst, kind, inits, context),
            Op::Roles(roles) => {
                require(!context.in_role && !context.in_loop, "roles are in a role or a loop")?;
                require(roles.len() == inst.blocks.len(), "each role needs a block")?;
                let indexed = |block: &Block| block.args.len() == 1 && self.scalars(&block.args, DType::I32);
                require(inst.blocks.iter().all(indexed), "a role takes its copy's index")
            }
            Op::Push { pipe, values, to } => {
                require(context.in_role && self.fits(*pipe, values), "outside a role, or not the pipe's fields")?;
                require(self.scalars(to.as_slice(), DType::I32), "the copy is not an int32")
            }
            Op::Pop { pipe } => {
                require(context.in_role && self.fits(*pipe, results), "outside a role, or not the pipe's fields")
            }
            Op::Thread(thread) => require(thread.is_valid(f, inst), "the types do not fit the operation"),
            Op::Machine(machine) => self.machine(machine, results),
            op => match results {
                [result] => self.expression(op, *result),
                _ => Err("it needs one result"),
            },
        }
    }

    /// Checks an operation that has one result and no block.
    fn expression(&self, op: &Op, result: Value) -> Check {
        let f = self.f;
        let out = f.tile(result);
        let dtype = out.elem.repr();
        let number = out.elem.pointee().is_none();
        let like_result = |values: &[Value]| values.iter().all(|&value| f.ty(value) == f.ty(result));
        if op.is_elementwise() {
            require(op.operands().iter().all(|&value| f.shape(value) == &out.shape[..]), "shapes differ")?;
        }
        let holds = match op {
            Op::Const(bits) => dtype.truncate(*bits) == *bits,
            Op::Arange { .. } => out.elem == DType::I32.into() && out.shape.len() == 1,
            Op::Special(_) => out.is_scalar() && dtype.is_signed(),
            Op::Unary { op, x } => like_result(&[*x]) && number && unary_takes(*op, dtype),
            Op::Binary { op, a, b } => like_result(&[*a, *b]) && number && binary_takes(*op, dtype),
            Op::Compare { a, b, .. } => f.ty(*a) == f.ty(*b) && dtype == DType::Bool && !f.dtype(*a).is_fp8(),
            Op::Select { cond, a, b } => f.dtype(*cond) == DType::Bool && like_result(&[*a, *b]),
            Op::Fma { a, b, c } => like_result(&[*a, *b, *c]) && dtype.is_float() && !dtype.is_fp8(),
            Op::Cast { x, .. } => number && f.elem(*x).pointee().is_none(),
            Op::Bitcast { x } => f.dtype(*x).bits() == dtype.bits(),
            Op::AddPtr { ptr, offset } => like_result(&[*ptr]) && !number && f.dtype(*offset).is_int(),
            Op::Hint { x, amounts, .. } => like_result(&[*x]) && amounts.len() == out.shape.len().max(1),
            Op::Broadcast { x } => {
                let from = f.shape(*x);
                let stretches = from.len() == out.shape.len()
                    && from.iter().zip(&out.shape).all(|(from, to)| from == to || *from == 1);
                f.elem(*x) == out.elem && (from.is_empty() || stretches)
            }
            Op::Reshape { x } => f.elem(*x) == out.elem && f.tile(*x).numel() == out.numel(),
            Op::Permute { x, order } => {
                let from = f.shape(*x);
                let permutes = order.len() == from.len() && (0..from.len()).all(|axis| order.contains(&axis));
                permutes && *out == Tile { elem: f.elem(*x), shape: order.iter().map(|&axis| from[axis]).collect() }
            }
            Op::Join { a, b } => {
                f.ty(*a) == f.ty(*b) && f.elem(*a) == out.elem && out.shape.split_last() == Some((&2, f.shape(*a)))
            }
            Op::Part { x, axis, index } => {
                let whole = f.shape(*x);
                f.elem(*x) == out.elem
                    && differ_only_along(whole, &out.shape, *axis)
                    && whole[*axis].is_multiple_of(out.shape[*axis])
                    && *index < whole[*axis] / out.shape[*axis]
            }
            Op::Gather { x, indices, axis } => {
                f.elem(*x) == out.elem
                    && f.dtype(*indices).is_int()
                    && f.shape(*indices) == &out.shape[..]
                    && differ_only_along(f.shape(*x), &out.shape, *axis)
            }
            Op::Dot { a, b, acc, .. } => like_result(&[*acc]) && multiplies(f.tile(*a), f.tile(*b), out),
            Op::Decoded { x, codes, scales } => {
                like_result(&[*x]) && [x, codes, scales].iter().all(|&&tile| f.shape(tile).len() == 2)
            }
            Op::Load { ptr, mask, other, .. } => {
                return self.access(*ptr, &[&[result], other.as_slice()].concat(), *mask);
            }
            Op::Atomic { ptr, value, compare, mask, .. } => {
                return self.access(*ptr, &[&[result, *value], compare.as_slice()].concat(), *mask);
            }
            Op::MakeDesc { base, shape, strides, .. } => {
                matches!(f.ty(result), Type::Desc(_))
                    && *f.tile(*base) == Tile::scalar(Elem::Ptr(dtype))
                    && shape.len() == out.shape.len()
                    && strides.len() == shape.len()
                    && self.scalars(shape, DType::I32)
                    && self.scalars(strides, DType::I64)
            }
            Op::DescLoad { desc, offsets, .. } => return self.block_access(*desc, offsets, result),
            Op::AllGather { x } => f.elem(*x) == out.elem && out.shape.get(1..) == Some(f.shape(*x)),
            _ => false,
        };
        require(holds, "the types do not fit the operation")
    }

    fn access(&self, ptr: Value, data: &[Value], mask: Option<Value>) -> Check {
        let f = self.f;
        let pointee = f.elem(ptr).pointee().filter(|&dtype| dtype != DType::Bool).ok_or("not a pointer to numbers")?;
        let is = |value: Value, dtype: DType| *f.tile(value) == Tile::new(dtype, f.shape(ptr));
        require(data.iter().all(|&value| is(value, pointee)), "the data does not match the pointers")?;
        require(mask.is_none_or(|mask| is(mask, DType::Bool)), "the mask does not match the pointers")
    }

    fn block_access(&self, desc: Value, offsets: &[Value], data: Value) -> Check {
        let Type::Desc(block) = self.f.ty(desc) else { return Err("not a descriptor") };
        require(block == self.f.tile(data), "the data is not the descriptor's block")?;
        require(offsets.len() == block.shape.len() && self.scalars(offsets, DType::I32), "bad offsets")
    }

    fn combination(&self, inst: &Inst, inputs: &[Value], axis: usize) -> Check {
        let f = self.f;
        let ([block], [first, ..]) = (&inst.blocks[..], inputs) else { return Err("it needs a block and an input") };
        let mut shape = f.shape(*first).to_vec();
        require(axis < shape.len() && inputs.iter().all(|&input| f.shape(input) == shape), "bad axis or shapes")?;
        if matches!(inst.op, Op::Reduce { .. }) {
            shape.remove(axis);
        }
        let like_inputs = |values: &[Value], shape: &[u32]| {
            values.len() == inputs.len()
                && values.iter().zip(inputs).all(|(&value, &input)| *f.tile(value) == Tile::new(f.elem(input), shape))
        };
        require(like_inputs(&inst.results, &shape), "the results do not match the inputs")?;
        let (left, right) = block.args.split_at(block.args.len() / 2);
        require([left, right, &block.yields].iter().all(|values| like_inputs(values, &[])), "bad combining block")
    }

    fn repetition(&self, inst: &Inst, kind: &LoopKind, inits: &[Value], context: Context) -> Check {
        let [body] = &inst.blocks[..] else { return Err("it needs one block") };
        let (items, carried) = body.args.split_at(body.args.len().checked_sub(inits.len()).ok_or("too few arguments")?);
        let agree = [carried, &body.yields, &inst.results].iter().all(|values| self.same_types(values, inits));
        require(agree, "the carried types differ")?;
        let holds = match kind {
            LoopKind::Range { start, end, step, .. } => {
                let dtype = self.f.dtype(*start);
                dtype.is_int() && items.len() == 1 && self.scalars(&[*start, *end, *step, items[0]], dtype)
            }
            LoopKind::While => items.is_empty() && !inits.is_empty() && self.scalars(&inits[..1], DType::Bool),
            LoopKind::Pipe(pipe) => context.in_role && self.fits(*pipe, items),
            LoopKind::Programs => items.len() == 1 && self.scalars(items, DType::I32),
        };
        require(holds, "the items do not fit the kind of loop")
    }

    fn machine(&self, machine: &Machine, results: &[Value]) -> Check {
        let f = self.f;
        let shared = |value: Value| matches!(f.ty(value), Type::Shared(_));
        let holds = match (machine, results) {
            (Machine::Convert { x }, [result]) => f.ty(*x) == f.ty(*result),
            (Machine::Alloc | Machine::Field { .. }, [result]) => shared(*result),
            (Machine::View { of, .. }, [result]) => {
                matches!(
                    (f.ty(*of), f.ty(*result)),
                    (Type::Shared(_), Type::Shared(_)) | (Type::Tensor(_), Type::Tensor(_))
                )
            }
            (Machine::Tensor(tensor), _) => tensor.is_valid(f, results),
            (Machine::SharedLoad { from: view }, [value]) | (Machine::SharedStore { to: view, value }, []) => {
                shared(*view) && !shared(*value) && f.tile(*view) == f.tile(*value)
            }
            (Machine::TmaLoad { to: view, offsets, .. } | Machine::TmaStore { from: view, offsets, .. }, []) => {
                shared(*view) && offsets.len() == f.shape(*view).len() && self.scalars(offsets, DType::I32)
            }
            (Machine::Wgmma { a, b, .. }, [result]) => {
                shared(*b) && multiplies(f.tile(*a), f.tile(*b), f.tile(*result))
            }
            (Machine::Claim { .. } | Machine::Receive { .. }, [_]) => self.scalars(results, DType::I32),
            (Machine::Poll { .. }, [_]) => self.scalars(results, DType::Bool),
            _ => true,
        };
        require(holds, "the types do not fit the operation")
    }
}

fn differ_only_along(a: &[u32], b: &[u32], axis: usize) -> bool {
    a.len() == b.len() && axis < a.len() && (0..a.len()).all(|other| other == axis || a[other] == b[other])
}

fn multiplies(a: &Tile, b: &Tile, out: &Tile) -> bool {
    let ([batch @ .., m, k], [b_batch @ .., b_k, n]) = (&a.shape[..], &b.shape[..]) else { return false };
    let types = a.elem == b.elem || (a.elem.repr().is_fp8() && b.elem.repr().is_fp8());
    types && batch == b_batch && k == b_k && out.shape[..] == [batch, &[*m, *n]].concat()
}

fn unary_takes(op: UnaryOp, dtype: DType) -> bool {
    use UnaryOp::*;
    match op {
        Not => dtype.is_int(),
        Neg | Abs => true,
        Floor | Ceil | Trunc | Rint | Sqrt => matches!(dtype, DType::F32 | DType::F64),
        SqrtApprox | RsqrtApprox | RcpApprox | Exp2 | Exp2Flush | Log2Approx | SinApprox | CosApprox | TanhApprox => {
            dtype == DType::F32
        }
        Popcount | LeadingZeros | ReverseBits => dtype.is_int() && dtype.bits() >= 32,
    }
}

fn binary_takes(op: BinaryOp, dtype: DType) -> bool {
    use BinaryOp::*;
    let wide_float = matches!(dtype, DType::F32 | DType::F64);
    match op {
        Add | Sub | Mul | Min | Max => !dtype.is_fp8(),
        AddExact | MulExact | MinNan | MaxNan => dtype.is_float() && !dtype.is_fp8(),
        Div => dtype.is_int() || wide_float,
        DivExact => wide_float,
        MulHigh => dtype.is_int() && dtype.bits() >= 32,
        Rem | And | Or | Xor | Shl | Shr => dtype.is_int(),
    }
}
