//! Softmax over rows.

use super::arrays::{WIDE, require};
use super::queue::{Queue, ROWS, Routine, args};
use super::tiling::cdiv;
use super::tiling::rows::{Tiling, choose, forward_budget};
use crate::{Arg, Array, DType, Error, Options, Stream};

static SOFTMAX: Routine = Routine::new(&ROWS, "softmax");
static MERGE_PARTS: Routine = Routine::new(&ROWS, "merge_parts");
static MERGE_POWERS: Routine = Routine::new(&ROWS, "merge_powers");

/// Columns are counted in 32 bits, with room for the last tile's overhang.
const MAX_WIDTH: i64 = 1 << 30;

/// Softmax over the last axis of an array in fp16, bf16 or fp32, computed in fp32.
pub fn softmax(x: Array<'_>) -> Softmax<'_> {
    Softmax { x }
}

/// What [`softmax`] describes.
#[derive(Clone, Debug)]
#[must_use = "nothing runs until it is launched"]
pub struct Softmax<'a> {
    x: Array<'a>,
}

impl Softmax<'_> {
    /// `out` has the shape of the input, and any of its three dtypes.
    ///
    /// # Safety
    ///
    /// As [the module](super#safety) says.
    pub unsafe fn launch(&self, out: Array<'_>, stream: impl Into<Stream>) -> Result<(), Error> {
        let x = &self.x;
        x.expect("x", &WIDE)?;
        out.expect("out", &WIDE)?;
        let fits = x.shape.last().is_some_and(|&width| width <= MAX_WIDTH);
        require(fits, || format!("`x` has shape {:?}, and needs a last axis of at most 2^30 elements", x.shape))?;
        out.expect_result(&x.shape, &[("x", x)])?;
        // SAFETY: the arrays are checked, and the caller promises the rest.
        let mut queue = unsafe { Queue::new(&out, stream.into())? };
        if out.is_empty() { Ok(()) } else { queue.fill(&out, out.is_dense(), |queue, out| run(queue, x, out)) }
    }
}

fn run(queue: &mut Queue, x: &Array<'_>, out: &Array<'_>) -> Result<(), Error> {
    let x = x.lifted(2);
    let Some(x) = x.merged(0, x.shape.len() - 2).filter(|x| x.strides[1] == 1 || x.shape[1] == 1) else {
        let dense = queue.converted(&x, x.dtype())?;
        return run(queue, &dense, out);
    };
    let [height, width] = x.extents();
    let Tiling { rows, block, parts, warps, clustered, band } = choose(width, &forward_budget(x.bytes()), &queue.card);
    let options = Options { num_warps: warps, cluster: if clustered { parts as u32 } else { 1 }, ..Options::default() };
    let pass = |queue: &Queue, scratch: Arg<'_>, sharing: &str| {
        let args =
            args![x.base, x.strides[0] - width, out.base, scratch, height, width, parts, rows, block, band, sharing];
        queue.launch(&SOFTMAX, cdiv(height, rows) * parts, &args, options)
    };
    if clustered || parts == 1 {
        return pass(queue, Arg::None, if clustered { "cluster" } else { "alone" });
    }
    let scratch = queue.empty(DType::F32, &[height, parts, 2])?.base;
    pass(queue, scratch.into(), "publish")?;
    let args = args![scratch, width, parts, block, band, MERGE_POWERS.arg()?];
    queue.launch(&MERGE_PARTS, height, &args, Options { num_warps: 1, ..Options::default() })?;
    pass(queue, scratch.into(), "collect")
}
