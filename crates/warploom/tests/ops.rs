//! The library from Rust, against float64. It runs on a GPU if there is one, and then on larger arrays too.

use warploom::ops::{self, Activation};
use warploom::{Array, Buffer, DType, Device, Error, Stream};

/// An array on the device, whose axes lie in memory in some order, and its values on the host.
struct Data {
    buffer: Buffer,
    dtype: DType,
    shape: Vec<usize>,
    strides: Vec<usize>,
    values: Vec<f64>,
}

impl Data {
    fn new(dtype: DType, shape: &[usize]) -> Self {
        Self::ordered(dtype, shape, &(0..shape.len()).collect::<Vec<_>>())
    }

    /// Quarters from -1.5 to 1.5, which every dtype holds exactly. The last axis of `order` is the contiguous one.
    fn ordered(dtype: DType, shape: &[usize], order: &[usize]) -> Self {
        let (mut strides, mut len) = (vec![0; shape.len()], 1);
        for &axis in order.iter().rev() {
            (strides[axis], len) = (len, len * shape[axis]);
        }
        thread_local!(static STATE: std::cell::Cell<u64> = const { std::cell::Cell::new(1) });
        let next = |_| {
            STATE.set(STATE.get().wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407));
            ((STATE.get() >> 33) % 13) as f64 / 4.0 - 1.5
        };
        let values: Vec<f64> = (0..len).map(next).collect();
        let bits = values.iter().map(|&value| (value as f32).to_bits());
        let e4m3 = |bits: u32| (bits >> 24 & 0x80 | (bits >> 20 & 0x7ff).saturating_sub(120 << 3)) as u8;
        let buffer = match dtype {
            DType::F32 => Buffer::new(Device::best(), dtype, &bits.collect::<Vec<_>>()),
            DType::BF16 => Buffer::new(Device::best(), dtype, &bits.map(|b| (b >> 16) as u16).collect::<Vec<_>>()),
            _ => Buffer::new(Device::best(), dtype, &bits.map(e4m3).collect::<Vec<_>>()),
        };
        Self { buffer: buffer.unwrap(), dtype, shape: shape.into(), strides, values }
    }

    fn array(&self) -> Array<'_> {
        let mut array = Array::new(&self.buffer, &self.shape);
        array.strides = self.strides.iter().map(|&stride| stride as i64).collect();
        array
    }

    /// It broadcasts.
    fn place(&self, index: &[usize]) -> usize {
        let axes = index.iter().rev().zip(self.shape.iter().zip(&self.strides).rev());
        axes.map(|(position, (extent, stride))| position % extent * stride).sum()
    }

    fn at(&self, index: &[usize]) -> f64 {
        self.values[self.place(index)]
    }

    /// Compares the rows that lie along the last axis: all of a few, or some of many. `slack` is for errors other than
    /// the last rounding.
    fn assert_rows(&self, slack: f64, reference: impl Fn(&[usize]) -> Vec<f64>) {
        let (bits, rounding): (Vec<u32>, _) = match self.dtype {
            DType::F32 => (self.buffer.read().unwrap(), 1e-5),
            _ => (self.buffer.read::<u16>().unwrap().iter().map(|&b| u32::from(b) << 16).collect(), 1.0 / 256.0),
        };
        let leading = &self.shape[..self.shape.len() - 1];
        let rows: usize = leading.iter().product();
        for row in (0..rows).step_by((rows / 12) | 1).chain([rows - 1]) {
            let position = |axis: usize| row / leading[axis + 1..].iter().product::<usize>() % leading[axis];
            let index: Vec<usize> = (0..leading.len()).map(position).collect();
            for (column, want) in reference(&index).into_iter().enumerate() {
                let got = f64::from(f32::from_bits(bits[self.place(&[&index[..], &[column]].concat())]));
                let shape = &self.shape;
                assert!(
                    (got - want).abs() <= slack + want.abs() * rounding,
                    "{shape:?} at {index:?}, {column}: {got} for {want}"
                );
            }
        }
    }
}

/// The first size on the simulator, and both on a GPU.
fn sizes<T>(small: T, large: T) -> impl Iterator<Item = T> {
    [small, large].into_iter().take(if Device::best() == Device::Simulator { 1 } else { 2 })
}

/// Launches an operator into `out`, under the race checker.
macro_rules! launch {
    ($operator:expr, $out:expr) => {
        // SAFETY: each test owns its buffers, and reads them after a wait.
        warploom::check(|| unsafe { $operator.launch($out, Stream::default()) })
    };
}

fn product(a: &Data, b: &Data, index: &[usize], scale: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    let (&[.., depth, width], batch) = (&b.shape[..], if index.len() > 1 { index[0] } else { 0 }) else { panic!() };
    let row: Vec<f64> = (0..depth).map(|k| a.at(&[index, &[k]].concat())).collect();
    (0..width).map(|n| row.iter().enumerate().map(|(k, x)| x * b.at(&[batch, k, n]) * scale(k, n)).sum()).collect()
}

#[test]
fn a_linear_layer() {
    for [m, n, k] in sizes([150, 136, 72], [3000, 2056, 328]) {
        let (x, weight) = (Data::new(DType::BF16, &[m, k]), Data::ordered(DType::BF16, &[k, n], &[1, 0]));
        let (bias, out) = (Data::new(DType::F32, &[n]), Data::new(DType::BF16, &[m, n]));
        let layer = ops::matmul(x.array(), weight.array()).bias(bias.array()).activation(Activation::Silu);
        launch!(layer, out.array()).unwrap();
        out.assert_rows(1e-5, |row| {
            let sums = product(&x, &weight, row, |_, _| 1.0).into_iter().zip(&bias.values).map(|(sum, b)| sum + b);
            sums.map(|x| x / (1.0 + (-x).exp())).collect()
        });
    }
}

#[test]
fn products_of_any_shape_and_order() {
    let cases: [(&[usize], &[usize], &[usize]); 5] = [
        (&[2, 72, 37], &[37, 41], &[0, 2, 1]),
        (&[3, 2048], &[2048, 64], &[0, 1]),
        (&[40, 2048], &[2048, 24], &[1, 0]),
        (&[2, 64, 24], &[2, 24, 8], &[1, 0, 2]),
        (&[5, 0], &[0, 3], &[0, 1]),
    ];
    for (a, b, order) in cases {
        let shape = [&a[..a.len() - 1], &b[b.len() - 1..]].concat();
        let (a, b) = (Data::ordered(DType::BF16, a, order), Data::new(DType::BF16, b));
        let out = Data::ordered(DType::F32, &shape, order);
        launch!(ops::matmul(a.array(), b.array()), out.array()).unwrap();
        out.assert_rows(0.0, |row| product(&a, &b, row, |_, _| 1.0));
    }
}

#[test]
fn fp8_scaled_by_rows_and_by_blocks() {
    for [m, n, k] in sizes([40, 144, 256], [3000, 512, 384]) {
        let (a, b) = (Data::new(DType::F8E4M3, &[m, k]), Data::ordered(DType::F8E4M3, &[k, n], &[1, 0]));
        for (depth, width, side) in [(1, n, 1), (k / 128, n.div_ceil(128), 128)] {
            let [x, y, out] = [[m, depth], [depth, width], [m, n]].map(|shape| Data::new(DType::F32, &shape));
            launch!(ops::matmul(a.array(), b.array()).scales(x.array(), y.array()), out.array()).unwrap();
            let scale = |m, k, n| x.at(&[m, k / 128]) * y.at(&[k / 128, n / side]);
            out.assert_rows(0.0, |row| product(&a, &b, row, |k, n| scale(row[0], k, n)));
        }
    }
}

fn softmax(scores: impl Iterator<Item = f64>) -> Vec<f64> {
    let powers: Vec<f64> = scores.map(f64::exp).collect();
    let total: f64 = powers.iter().sum();
    powers.iter().map(|power| power / total).collect()
}

/// `sees` gives a query's keys.
fn assert_attends([q, k, v, out]: [&Data; 4], scale: f64, slack: f64, sees: impl Fn(usize) -> std::ops::Range<usize>) {
    out.assert_rows(slack, |index| {
        let (&[b, h, query], dim) = (index, q.shape[3]) else { panic!() };
        let head = h / (q.shape[1] / k.shape[1]);
        let score = |key| (0..dim).map(|d| q.at(&[b, h, query, d]) * k.at(&[b, head, key, d])).sum::<f64>() * scale;
        let weights = softmax(sees(query).map(score));
        (0..dim).map(|d| sees(query).zip(&weights).map(|(key, p)| p * v.at(&[b, head, key, d])).sum()).collect()
    });
}

/// Rounding the probabilities to bf16 moves an average of values up to 1.5 by at most this.
const BF16_WEIGHTS: f64 = 1.5 / 256.0;

#[test]
fn causal_attention_with_shared_keys_and_interleaved_heads() {
    for [heads, queries, keys, dim] in sizes([2, 150, 170, 64], [32, 1500, 2000, 128]) {
        let [q, k, v, out] = [[heads, queries], [heads / 2, keys], [heads / 2, keys], [heads, queries]]
            .map(|[heads, length]| Data::ordered(DType::BF16, &[2, heads, length, dim], &[0, 2, 1, 3]));
        launch!(ops::attention(q.array(), k.array(), v.array()).causal(true), out.array()).unwrap();
        assert_attends([&q, &k, &v, &out], (dim as f64).powf(-0.5), BF16_WEIGHTS, |at| 0..at + keys - queries + 1);
    }
}

#[test]
fn decoding_in_a_window() {
    for [keys, window] in sizes([1700, 1600], [30000, 20000]) {
        let [q, out] = [(); 2].map(|()| Data::ordered(DType::BF16, &[1, 4, 2, 40], &[0, 2, 1, 3]));
        let (k, v) =
            (Data::new(DType::BF16, &[1, 1, keys, 40]), Data::ordered(DType::BF16, &[1, 1, keys, 40], &[0, 1, 3, 2]));
        let decode = ops::attention(q.array(), k.array(), v.array()).causal(true).window(window).scale(0.5);
        launch!(decode, out.array()).unwrap();
        assert_attends([&q, &k, &v, &out], 0.5, BF16_WEIGHTS, |at| keys + at - 1 - window..keys + at - 1);
    }
}

#[test]
fn attention_in_fp8_packed_and_fast() {
    let [q, k, v] = [(); 3].map(|()| Data::new(DType::F8E4M3, &[1, 1, 100, 64]));
    let (attention, out) = (ops::attention(q.array(), k.array(), v.array()), Data::new(DType::BF16, &q.shape));
    let table = Buffer::new(Device::best(), DType::I32, &[0, 30, 100]).unwrap();
    launch!(attention.clone().offsets(Array::new(&table, &[3]), Array::new(&table, &[3])), out.array()).unwrap();
    assert_attends([&q, &k, &v, &out], 0.125, BF16_WEIGHTS, |at| if at < 30 { 0..30 } else { 30..100 });
    launch!(attention.fast_fp8(true), out.array()).unwrap();
    assert_attends([&q, &k, &v, &out], 0.125, 16.0 * BF16_WEIGHTS, |_| 0..100);
    let none = Data::new(DType::F8E4M3, &[1, 1, 0, 64]);
    launch!(ops::attention(q.array(), none.array(), none.array()), out.array()).unwrap();
    out.assert_rows(0.0, |_| vec![0.0; 64]);
}

#[test]
fn softmax_of_any_width_and_order() {
    let cases: [(&[usize], &[usize]); 5] = [
        (&[9, 1001], &[0, 1]),
        (&[2, 3, 2, 17], &[2, 0, 3, 1]),
        (&[2, 20_000], &[0, 1]),
        (&[140_001], &[0]),
        (&[3, 1], &[0, 1]),
    ];
    for (shape, order) in cases {
        let (x, out) = (Data::ordered(DType::BF16, shape, order), Data::ordered(DType::F32, shape, order));
        launch!(ops::softmax(x.array()), out.array()).unwrap();
        let reference = |row: &[usize]| softmax((0..shape[row.len()]).map(|column| x.at(&[row, &[column]].concat())));
        out.assert_rows(0.0, reference);
    }
}

#[test]
#[ignore = "needs a GPU to itself: run it with --ignored"]
fn a_graph_captures_an_operator_with_temporary_memory() -> Result<(), Box<dyn std::error::Error>> {
    use warploom::cudarc::driver::CudaContext;
    use warploom::cudarc::driver::sys::{CUgraphInstantiate_flags as Flags, CUstreamCaptureMode as Mode};

    let [x, out] = [(); 2].map(|()| Data::new(DType::F32, &[300_000]));
    let stream = CudaContext::new(0)?.new_stream()?;
    stream.begin_capture(Mode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    // SAFETY: the buffers outlive the graph, and are read after a wait.
    unsafe { ops::softmax(x.array()).launch(out.array(), &stream)? };
    let graph = stream.end_capture(Flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)?.ok_or("it is empty")?;
    out.assert_rows(0.0, |_| out.values.clone());
    graph.launch()?;
    out.assert_rows(0.0, |_| softmax(x.values.iter().copied()));
    Ok(())
}

#[test]
fn a_mistake_is_refused_and_nothing_is_written() {
    let [a, out] = [(); 2].map(|()| Data::new(DType::F32, &[8, 8]));
    let (square, part) = (ops::matmul(a.array(), a.array()), |shape: &[usize]| Array::new(&a.buffer, shape));
    let mut repeating = out.array();
    repeating.strides[0] = 4;
    let refusals: [(Result<(), Error>, &str); 9] = [
        (launch!(ops::matmul(a.array(), part(&[4, 8])), out.array()), "cannot multiply `a` of shape [8, 8]"),
        (launch!(ops::matmul(a.array(), part(&[8, 9])), out.array()), "reaches outside its 64 elements"),
        (launch!(square.clone().bias(part(&[3])), out.array()), "does not broadcast to [8, 8]"),
        (launch!(square.clone().scales(part(&[1]), part(&[1])), out.array()), "scales are for fp8"),
        (launch!(square, a.array()), "`out` overlaps `a`"),
        (launch!(ops::softmax(out.array()), out.array()), "`out` overlaps `x`"),
        (launch!(square, repeating), "put several elements in one place"),
        (launch!(ops::softmax(part(&[64])), out.array()), "`out` has shape [8, 8], and the result [64]"),
        (launch!(ops::attention(a.array(), a.array(), a.array()), out.array()), "`q` is fp32, and must be one of"),
    ];
    for (outcome, expected) in refusals {
        assert!(matches!(&outcome, Err(Error::Invalid(message)) if message.contains(expected)), "{outcome:?}");
    }
    out.assert_rows(0.0, |row| out.values[row[0] * 8..][..8].into());
}
