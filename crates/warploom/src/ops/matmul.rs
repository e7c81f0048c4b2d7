//! The matrix product.

use super::arrays::{WIDE, require};
use super::queue::{BLACKWELL, MATMUL, Queue, Routine, args, optional};
use super::tiling::gemm::{self, Problem, SCALE_BLOCK};
use super::tiling::{blackwell, cdiv};
use crate::{Arg, Array, DType, Error, Options, Stream};

static GEMM: Routine = Routine::new(&MATMUL, "gemm");
static SKINNY: Routine = Routine::new(&MATMUL, "skinny");
static BLACKWELL_GEMM: Routine = Routine::new(&BLACKWELL, "gemm");
static COMBINE: Routine = Routine::new(&MATMUL, "combine");
/// In the order of [`Activation`].
static ACTIVATIONS: [Routine; 4] = [
    Routine::new(&MATMUL, "relu"),
    Routine::new(&MATMUL, "gelu"),
    Routine::new(&MATMUL, "gelu_tanh"),
    Routine::new(&MATMUL, "silu"),
];

const FLOATS: [DType; 5] = [DType::F16, DType::BF16, DType::F32, DType::F8E4M3, DType::F8E5M2];
const FP8: [DType; 2] = [DType::F8E4M3, DType::F8E5M2];
/// Positions are 32-bit, and the last cluster of tiles reaches past the end.
const MAX_EXTENT: i64 = (1 << 31) - (1 << 12);

/// `activation(a @ b + bias)`, summed in fp32 and rounded once.
///
/// `a` is `[M, K]` and `b` is `[K, N]`, and either may have an axis of batches in front. Both are fp16, bf16, fp32
/// (multiplied as tf32) or fp8. A weight that is stored as `[N, K]` goes in [transposed](Array::transposed).
pub fn matmul<'a>(a: Array<'a>, b: Array<'a>) -> Matmul<'a> {
    Matmul { a, b, bias: None, activation: None, scales: None, fast_accum: false }
}

/// What [`matmul`] describes.
#[derive(Clone, Debug)]
#[must_use = "nothing runs until it is launched"]
pub struct Matmul<'a> {
    a: Array<'a>,
    b: Array<'a>,
    bias: Option<Array<'a>>,
    activation: Option<Activation>,
    scales: Option<[Array<'a>; 2]>,
    fast_accum: bool,
}

/// A function of each element of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    Relu,
    Gelu,
    /// GELU's approximation by `tanh`.
    GeluTanh,
    Silu,
}

/// A product whose operands have three axes, and lie as descriptors need: `a` and `b` are transposed if `problem`
/// says so.
struct Product<'a> {
    a: Array<'a>,
    b: Array<'a>,
    out: Array<'a>,
    block_scales: Arg<'a>,
    finish: Arg<'a>,
    promote: bool,
    problem: Problem,
}

impl<'a> Matmul<'a> {
    /// An array in fp16, bf16 or fp32 that broadcasts to the result.
    pub fn bias(self, bias: Array<'a>) -> Self {
        Self { bias: Some(bias), ..self }
    }

    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// What fp8 operands are multiplied by, in fp32. They broadcast to `[M, 1]` and `[1, N]`, or for blocks to
    /// `[M, K / 128]` and `[K / 128, N / 128]`, rounded up.
    pub fn scales(self, scale_a: Array<'a>, scale_b: Array<'a>) -> Self {
        Self { scales: Some([scale_a, scale_b]), ..self }
    }

    /// Whether the whole sum of fp8 products is left to Hopper's tensor cores, which keep fewer bits than fp32.
    pub fn fast_accum(self, fast_accum: bool) -> Self {
        Self { fast_accum, ..self }
    }

    /// `out` is `[M, N]`, after the batches if an operand has them. It may have any of the operands' dtypes.
    ///
    /// # Safety
    ///
    /// As [the module](super#safety) says.
    pub unsafe fn launch(&self, out: Array<'_>, stream: impl Into<Stream>) -> Result<(), Error> {
        let by_blocks = self.check(&out)?;
        // SAFETY: the arrays are checked, and the caller promises the rest.
        let mut queue = unsafe { Queue::new(&out, stream.into())? };
        if out.is_empty() {
            return Ok(());
        }
        let (a, b, out) = (self.a.lifted(3), self.b.lifted(3), out.lifted(3));
        let ([batches, m, n], k) = (out.extents(), a.shape[2]);
        let scales: Vec<_> = self.scales.iter().flatten().filter(|_| k > 0).map(Array::view).collect();
        let (block_scales, scales) = if by_blocks { (Arg::Tuple(scales), Vec::new()) } else { (Arg::None, scales) };
        let activation = self.activation.map(|activation| ACTIVATIONS[activation as usize].arg()).transpose()?;
        let bias = optional(self.bias.as_ref().map(Array::view));
        let finish = [Arg::Tuple(scales), bias, optional(activation), Arg::None, Arg::Tuple(Vec::new())].into();
        if k == 0 {
            let nothing = queue.empty(DType::F32, &[1, 1, n])?;
            return combine(&queue, &nothing, &out, 0, finish);
        }

        let ((a, a_transposed), (b, b_by_k)) = (readable(&mut queue, a)?, readable(&mut queue, b.transposed(1, 2))?);
        let promote = a.bytes() == 1 && queue.card.hopper && !self.fast_accum;
        let problem = Problem {
            batches,
            m,
            n,
            k,
            operand_bytes: a.bytes(),
            result_bytes: out.bytes(),
            a_transposed,
            b_transposed: !b_by_k,
            two_accumulators: promote || by_blocks,
            block_scales: by_blocks,
            heavy_finish: !matches!(self.activation, None | Some(Activation::Relu)),
            fetched_bytes: 0,
        };
        let product = Product { a, b, out, block_scales, finish, promote, problem };
        if queue.card.blackwell { product.run_on_blackwell(&mut queue) } else { product.run(&mut queue) }
    }

    /// Returns whether the scales are for blocks.
    fn check(&self, out: &Array<'_>) -> Result<bool, Error> {
        let Self { a, b, bias, .. } = self;
        let own = [a.dtype()];
        a.expect("a", &FLOATS)?;
        b.expect("b", if a.bytes() == 1 { &FP8 } else { &own })?;
        out.expect("out", &FLOATS)?;
        for (name, Array { shape, .. }) in [("a", a), ("b", b)] {
            let fits = matches!(shape.len(), 2 | 3) && shape.iter().all(|&extent| extent <= MAX_EXTENT);
            require(fits, || format!("`{name}` has shape {shape:?}, and needs 2 or 3 axes of at most {MAX_EXTENT}"))?;
        }
        let ([a_batches, m, k], [b_batches, depth, n]) = (a.lifted(3).extents(), b.lifted(3).extents());
        require(k == depth && (a_batches == b_batches || a_batches == 1 || b_batches == 1), || {
            format!("cannot multiply `a` of shape {:?} by `b` of shape {:?}", a.shape, b.shape)
        })?;
        let batches = if a_batches == 1 { b_batches } else { a_batches };
        let shape = &[batches, m, n][3 - a.shape.len().max(b.shape.len())..];
        if let Some(bias) = bias {
            bias.expect("bias", &WIDE)?;
            let complaint = || format!("`bias` has shape {:?}, which does not broadcast to {shape:?}", bias.shape);
            require(bias.broadcasts_to(shape), complaint)?;
        }
        let mut inputs = vec![("a", a), ("b", b)];
        inputs.extend(bias.iter().map(|bias| ("bias", bias)));
        inputs.extend(["scale_a", "scale_b"].into_iter().zip(self.scales.iter().flatten()));
        let by_blocks = self.scales.as_ref().map_or(Ok(false), |scales| check_scales(scales, a, [batches, m, n, k]))?;
        out.expect_result(shape, &inputs).map(|()| by_blocks)
    }
}

fn check_scales([x, y]: &[Array<'_>; 2], a: &Array<'_>, [batches, m, n, k]: [i64; 4]) -> Result<bool, Error> {
    require(a.bytes() == 1, || format!("scales are for fp8 operands, and `a` is {}", a.dtype()))?;
    x.expect("scale_a", &[DType::F32])?;
    y.expect("scale_b", &[DType::F32])?;
    // A vector would be taken for a row, where Python's `matmul` takes it for a column.
    require(x.shape.len() != 1 || x.shape == [1], || format!("`scale_a` needs two axes, and has {:?}", x.shape))?;
    let (steps, blocks) = (cdiv(k, SCALE_BLOCK), cdiv(n, SCALE_BLOCK));
    let fits = |depth, width| x.broadcasts_to(&[batches, m, depth]) && y.broadcasts_to(&[batches, depth, width]);
    require(fits(1, n) || fits(steps, blocks), || {
        format!(
            "the scales have shapes {:?} and {:?}, and must broadcast to [{m}, 1] and [1, {n}], or for blocks to \
             [{m}, {steps}] and [{steps}, {blocks}]",
            x.shape, y.shape
        )
    })?;
    Ok(!fits(1, n))
}

impl<'a> Product<'a> {
    fn run(self, queue: &mut Queue) -> Result<(), Error> {
        let Problem { batches, m, n, k, a_transposed, b_transposed, .. } = self.problem;
        let c = gemm::choose(&self.problem, &queue.card);
        let programs = c.splits * batches * cdiv(m, c.cm * c.bm) * cdiv(n, c.cn * c.bn) * c.cm * c.cn;
        let [a, b] = self.operands(c.bm, c.bn, c.bk);
        let options = Options { programmatic: queue.card.hopper, ..Options::default() };
        if c.skinny {
            #[rustfmt::skip]
            let args = args![
                a, b, [self.out.strided()], m, n, k, self.finish, c.bm, c.bn, c.bk, c.stages, c.splits, b_transposed,
                self.promote,
            ];
            let options = Options { num_warps: c.warps as u32, cluster: c.splits as u32, ..options };
            return queue.launch(&SKINNY, programs, &args, options);
        }
        self.in_splits(queue, c.splits, |queue, target, finish| {
            let holds = target.is_aligned() && cdiv(k, c.bk) / c.splits >= 2 * c.late;
            #[rustfmt::skip]
            let args = args![
                a, b, [store(target, c.bm, c.bn / c.strips)], m, n, k, c.splits, self.block_scales.clone(), finish,
                Arg::Tuple(Vec::new()), c.bm, c.bn, c.bk, c.stages, c.warps, c.teams, c.cm, c.cn, c.group,
                a_transposed, b_transposed, self.promote, c.strips, if holds { c.late } else { 0 }, c.swap,
            ];
            queue.launch(&GEMM, programs, &args, Options { cluster: (c.cm * c.cn) as u32, ..options })
        })
    }

    fn run_on_blackwell(self, queue: &mut Queue) -> Result<(), Error> {
        let Problem { batches, m, n, k, a_transposed, b_transposed, .. } = self.problem;
        let t = blackwell::choose(&self.problem, &queue.card);
        let programs = t.splits * batches * cdiv(m, t.pair * t.bm) * t.pair * cdiv(n, t.bn);
        let [a, b] = self.operands(t.bm, t.bn, t.bk);
        self.in_splits(queue, t.splits, |queue, target, finish| {
            #[rustfmt::skip]
            let args = args![
                a, b, [store(target, t.bm, blackwell::PIECE)], m, n, k, t.splits, self.block_scales.clone(), finish,
                t.bm, t.bn, t.bk, t.stages, t.warps, t.pair, t.group, a_transposed, b_transposed,
            ];
            let options = Options { cluster: t.pair as u32, programmatic: true, ..Options::default() };
            queue.launch(&BLACKWELL_GEMM, programs, &args, options)
        })
    }

    fn operands(&self, bm: i64, bn: i64, bk: i64) -> [Arg<'a>; 2] {
        [
            if self.problem.a_transposed { self.a.described(bk, bm) } else { self.a.described(bm, bk) },
            if self.problem.b_transposed { self.b.described(bn, bk) } else { self.b.described(bk, bn) },
        ]
    }

    /// Has `multiply` write the result and finish it, or else write partial products, which are then combined.
    fn in_splits(
        &self,
        queue: &mut Queue,
        splits: i64,
        multiply: impl FnOnce(&Queue, &Array<'_>, Arg<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if splits == 1 {
            return multiply(queue, &self.out, self.finish.clone());
        }
        let [batches, m, n] = self.out.extents();
        let partials = queue.padded(DType::F32, [splits * batches, m, n])?;
        multiply(queue, &partials, Arg::None)?;
        combine(queue, &partials, &self.out, splits, self.finish.clone())
    }
}

fn store<'a>(target: &Array<'a>, rows: i64, columns: i64) -> Arg<'a> {
    if target.is_aligned() { target.described(rows, columns) } else { target.strided() }
}

fn combine(queue: &Queue, partials: &Array<'_>, out: &Array<'_>, splits: i64, finish: Arg<'_>) -> Result<(), Error> {
    let ([batches, m, n], width) = (out.extents(), 512);
    let args = args![partials.strided(), [out.strided()], m, n, splits, finish, width, 4];
    let options = Options { programmatic: queue.card.hopper, ..Options::default() };
    queue.launch(&COMBINE, batches * m * cdiv(n, width), &args, options)
}

/// An operand of `[batches, rows, K]` in a form that a descriptor can describe, and whether that is its transpose.
fn readable<'a>(queue: &mut Queue, x: Array<'a>) -> Result<(Array<'a>, bool), Error> {
    let x = if x.strides[0] == 0 { x.at(0).lifted(3) } else { x };
    // The tensor cores transpose only elements of 16 bits.
    let transposed = !x.is_aligned() && x.bytes() == 2 && x.strides[1] == 1 && x.shape[1] > 1;
    let x = if transposed { x.transposed(1, 2) } else { x };
    if x.is_aligned() {
        return Ok((x, transposed));
    }
    let packed = queue.padded(x.dtype(), x.extents())?;
    queue.copy(&x, &packed).map(|()| (packed, transposed))
}
