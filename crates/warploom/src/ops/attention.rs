//! Attention's forward pass.

use std::f64::consts::LOG2_E;

use super::arrays::require;
use super::queue::{ATTENTION, Queue, Routine, args, optional};
use super::tiling::attention::{Plan, Problem, padded, plan};
use super::tiling::{cdiv, next_power_of_two};
use crate::{Arg, Array, Buffer, DType, Error, Options, Stream};

static FORWARD: Routine = Routine::new(&ATTENTION, "forward");
static PLAIN_FORWARD: Routine = Routine::new(&ATTENTION, "plain_forward");
static MERGE_SPLITS: Routine = Routine::new(&ATTENTION, "merge_splits");
static TRANSPOSE_VALUES: Routine = Routine::new(&ATTENTION, "transpose_values");

const MAX_DIM: i64 = 256;
/// The kernels add a few lengths together in 32 bits.
const MAX_LENGTH: i64 = 1 << 28;

/// `softmax(q @ k.T * scale) @ v`, over arrays of `[batch, heads, length, dim]` in fp16, bf16 or E4M3.
///
/// `k` and `v` may have fewer heads than `q`. The last query lines up with the last key, and one that sees no key
/// gives zeros. The head size is at most 256, and a multiple of 16 bytes.
pub fn attention<'a>(q: Array<'a>, k: Array<'a>, v: Array<'a>) -> Attention<'a> {
    Attention { q, k, v, causal: false, scale: None, window: None, offsets: None, fast_fp8: false }
}

/// What [`attention`] describes.
#[derive(Clone, Debug)]
#[must_use = "nothing runs until it is launched"]
pub struct Attention<'a> {
    q: Array<'a>,
    k: Array<'a>,
    v: Array<'a>,
    causal: bool,
    scale: Option<f64>,
    window: Option<usize>,
    offsets: Option<[Array<'a>; 2]>,
    fast_fp8: bool,
}

impl<'a> Attention<'a> {
    /// Whether a query sees no key after its own.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// A positive number, in place of one over the root of the head size.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// A query sees only the keys that are fewer than this many places from its own.
    pub fn window(self, window: usize) -> Self {
        Self { window: Some(window), ..self }
    }

    /// The length axis holds several sequences end to end. Both vectors of int32 or int64 rise from 0 to the length.
    pub fn offsets(self, q_offsets: Array<'a>, k_offsets: Array<'a>) -> Self {
        Self { offsets: Some([q_offsets, k_offsets]), ..self }
    }

    /// Whether fp8 inputs may have their probabilities rounded to fp8 too, for an error of about 2.5%.
    pub fn fast_fp8(self, fast_fp8: bool) -> Self {
        Self { fast_fp8, ..self }
    }

    /// `out` has the shape of `q`, and its dtype or, for fp8, bf16.
    ///
    /// # Safety
    ///
    /// As [the module](super#safety) says.
    pub unsafe fn launch(&self, out: Array<'_>, stream: impl Into<Stream>) -> Result<(), Error> {
        self.check(&out)?;
        // SAFETY: the arrays are checked, and the caller promises the rest.
        let mut queue = unsafe { Queue::new(&out, stream.into())? };
        if out.is_empty() {
            return Ok(());
        }
        if self.k.is_empty() {
            let zero = Buffer::zeros(out.base.device, out.dtype(), 1)?;
            return queue.copy(&Array { base: (&zero).into(), shape: out.shape.clone(), strides: vec![0; 4] }, &out);
        }
        let problem = self.problem();
        let plan = plan(&problem, &queue.card);
        let through_pointers = self.offsets.is_some() || plan.folded || plan.splits > 1;
        let fits = out.is_aligned() && (out.is_dense() || !through_pointers);
        queue.fill(&out, fits, |queue, out| self.run(queue, out, &problem, &plan))
    }

    fn check(&self, out: &Array<'_>) -> Result<(), Error> {
        let Self { q, k, v, .. } = self;
        q.expect("q", &[DType::F16, DType::BF16, DType::F8E4M3])?;
        k.expect("k", &[q.dtype()])?;
        v.expect("v", &[q.dtype()])?;
        out.expect("out", &[if q.bytes() == 1 { DType::BF16 } else { q.dtype() }])?;
        let shapes = |condition, complaint: &str| {
            require(condition, || {
                format!("{complaint} (q is {:?}, k is {:?} and v is {:?})", q.shape, k.shape, v.shape)
            })
        };
        shapes(q.shape.len() == 4 && k.shape.len() == 4, "`q`, `k` and `v` must be [batch, heads, length, dim]")?;
        shapes(k.shape == v.shape, "`k` and `v` must have one shape")?;
        let ([batch, heads, q_length, dim], [k_batch, k_heads, k_length, k_dim]) = (q.extents(), k.extents());
        shapes((batch, dim) == (k_batch, k_dim), "`q` and `k` must agree in batch and head size")?;
        shapes(
            heads.checked_rem(k_heads).unwrap_or(heads) == 0,
            "the heads of `q` must be a multiple of those of `k`",
        )?;
        let fits = dim * q.bytes() % 16 == 0 && (1..=MAX_DIM).contains(&dim);
        shapes(fits, "the head size must be a multiple of 16 bytes, and at most 256")?;
        shapes(q_length.max(k_length) <= MAX_LENGTH, "a length must be at most 2^28")?;
        let usable = self.scale.is_none_or(|scale| 1e-30 < scale && scale < 1e30);
        require(usable, || "`scale` must be between 1e-30 and 1e30".into())?;
        require(self.window != Some(0), || "`window` must be at least 1".into())?;
        let mut inputs = vec![("q", q), ("k", k), ("v", v)];
        if let Some([first, second]) = &self.offsets {
            first.expect("q_offsets", &[DType::I32, DType::I64])?;
            second.expect("k_offsets", &[DType::I32, DType::I64])?;
            let alike = first.shape == second.shape && matches!(first.shape[..], [2..MAX_LENGTH]);
            require(alike, || "`q_offsets` and `k_offsets` must be vectors of one length, of 2 or more".into())?;
            inputs.extend([("q_offsets", first), ("k_offsets", second)]);
        }
        out.expect_result(&q.shape, &inputs)
    }

    fn problem(&self) -> Problem {
        let ([batch, heads, q_length, dim], [_, k_heads, k_length, _]) = (self.q.extents(), self.k.extents());
        let longest = q_length.max(k_length);
        let before = self.window.filter(|&window| window < longest as usize).map(|window| window as i64 - 1);
        let after = if self.causal { 0 } else { before.unwrap_or(longest) };
        let sequences = self.offsets.as_ref().map(|[offsets, _]| offsets.shape[0] - 1);
        let (causal, fp8, fast_fp8) = (self.causal, self.q.bytes() == 1, self.fast_fp8);
        Problem { batch, heads, k_heads, q_length, k_length, dim, causal, before, after, sequences, fp8, fast_fp8 }
    }

    fn run(&self, queue: &mut Queue, out: &Array<'_>, p: &Problem, plan: &Plan) -> Result<(), Error> {
        let &Plan { folded, rough, heads, height, keys, stages, tiles, splits, programs, .. } = plan;
        let (batch, dim, block) = (p.batch, p.dim, padded(p.dim));
        let (mut q, mut partial) = (readable(queue, &self.q, self.q.dtype())?, out.clone());
        if folded {
            (q, partial) = (fold(queue, &q, heads)?, fold(queue, out, heads)?);
        }
        let k = readable(queue, &self.k, self.k.dtype())?.described(keys, block);
        // Decoding reads each value once, so there the kernel widens fp8 for itself.
        let v = readable(queue, &self.v, if folded || rough { self.v.dtype() } else { out.dtype() })?;
        let v = if rough { transposed(queue, &v, keys)? } else { v.described(keys, block) };
        let mut offsets = [Arg::None, Arg::None];
        for (arg, table) in offsets.iter_mut().zip(self.offsets.iter().flatten()) {
            *arg = if table.is_dense() { table.base } else { queue.converted(table, table.dtype())?.base }.into();
        }

        // Each split's logarithms, and then the merged ones.
        let rows = batch * heads * height;
        let lse = queue.empty(DType::F32, &[splits + i64::from(splits > 1), rows])?;
        if splits > 1 {
            partial = queue.empty(DType::F32, &[splits * batch, heads, height, dim])?;
        }
        let target = if p.sequences.is_some() { partial.base.into() } else { partial.described(plan.rows, block) };
        let ([q_offsets, k_offsets], scale) = (offsets, self.scale.unwrap_or((dim as f64).powf(-0.5)) * LOG2_E);
        #[rustfmt::skip]
        let mut args = Vec::from(args![
            q.described(plan.rows, block), k, v, target, lse.base, q_offsets, k_offsets, p.sequences.unwrap_or(1),
            batch, heads, heads / p.k_heads, height, p.q_length, p.k_length, dim, tiles, splits, optional(p.before),
            p.after, scale, folded,
        ]);
        if plan.plain_warps > 0 {
            let options = Options { num_warps: plan.plain_warps, num_stages: stages as u32, ..Options::default() };
            queue.launch(&PLAIN_FORWARD, programs * splits, &args, options)?;
        } else {
            args.extend(args![i64::from(plan.paired), plan.copies, stages, rough]);
            queue.launch(&FORWARD, programs * splits, &args, Options::default())?;
        }
        if splits > 1 {
            let (merged, most) = (lse.at(splits).base, next_power_of_two(splits));
            let args = args![partial.base, lse.base, out.base, merged, splits, rows, dim, most, block];
            queue.launch(&MERGE_SPLITS, rows, &args, Options::default())?;
        }
        Ok(())
    }
}

/// The array in `dtype` and in a form that a descriptor can describe.
fn readable<'a>(queue: &mut Queue, x: &Array<'a>, dtype: DType) -> Result<Array<'a>, Error> {
    if x.is_aligned() && x.dtype() == dtype { Ok(x.clone()) } else { queue.converted(x, dtype) }
}

/// With the queries of several heads as the rows of one. It copies unless one stride can describe those.
fn fold<'a>(queue: &mut Queue, x: &Array<'a>, heads: i64) -> Result<Array<'a>, Error> {
    let Some(line) = x.merged(1, 2) else {
        let dense = queue.converted(x, x.dtype())?;
        return fold(queue, &dense, heads);
    };
    let ([batch, rows, dim], row) = (line.extents(), line.strides[1]);
    let strides = vec![line.strides[0], rows / heads * row, row, 1];
    Ok(Array { base: x.base, shape: vec![batch, heads, rows / heads, dim], strides })
}

fn transposed(queue: &mut Queue, v: &Array<'_>, keys: i64) -> Result<Arg<'static>, Error> {
    const BLOCK: i64 = 128;
    let [batch, heads, length, dim] = v.extents();
    let (out, tiles) = (queue.empty(v.dtype(), &[batch, heads, dim, cdiv(length, 16) * 16])?, cdiv(length, BLOCK));
    let args = args![v.described(BLOCK, padded(dim)), out.described(padded(dim), BLOCK), heads, tiles];
    queue.launch(&TRANSPOSE_VALUES, batch * heads * tiles, &args, Options::default())?;
    Ok(out.described(padded(dim), keys))
}
