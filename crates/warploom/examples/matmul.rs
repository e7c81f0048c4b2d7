//! Compiles the warp-specialized GEMM in `examples/matmul.py`, runs it, checks it and times it.
//!
//! It uses the GPU if there is one, and otherwise the simulator, with smaller matrices.

use std::process::ExitCode;
use std::time::Instant;

use warploom::{Arg, Buffer, DType, Descriptor, Device, Kernel, Options};

const SOURCE: &str = include_str!("../../../examples/matmul.py");
const BM: u32 = 128;
const BN: u32 = 256;
const BK: u32 = 64;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    run().map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("{error}");
        ExitCode::FAILURE
    })
}

fn run() -> Outcome<()> {
    let device = Device::best();
    let simulated = device == Device::Simulator;
    // The small case still has more tiles than the simulator has multiprocessors, and more steps than stages.
    let [m, n, k] = if simulated { [384, 512, 384] } else { [4096; 3] };
    let (a, b) = (random_matrix(m * k, 1), random_matrix(n * k, 2));
    let upload = |data: &[u16]| Buffer::new(device, DType::BF16, data);
    let (a_buffer, b_buffer, c_buffer) = (upload(&a)?, upload(&b)?, upload(&vec![to_bf16(f32::NAN); m * n])?);
    let args: [Arg<'_>; 9] = [
        Descriptor::new(&a_buffer, &[m, k], &[BM, BK]).into(),
        Descriptor::new(&b_buffer, &[n, k], &[BN, BK]).into(),
        Descriptor::new(&c_buffer, &[m, n], &[BM, BN]).into(),
        m.into(),
        n.into(),
        k.into(),
        BM.into(),
        BN.into(),
        BK.into(),
    ];
    let grid = [(m as u32).div_ceil(BM) * (n as u32).div_ceil(BN), 1, 1];
    let options = Options::default();

    let start = Instant::now();
    let matmul = Kernel::from_source("examples/matmul.py", SOURCE, "matmul")?;
    let compiled = matmul.compile(&args, &options)?;
    println!(
        "compiled matmul for {} in {:.1?}: {} lines of PTX, {} threads, {} KiB of shared memory",
        compiled.target(),
        start.elapsed(),
        compiled.ptx().lines().count(),
        compiled.threads(),
        compiled.shared_bytes() / 1024
    );

    // SAFETY: descriptors keep the kernel inside the buffers, and nothing else uses them meanwhile.
    let launch = |count| (0..count).try_for_each(|_| unsafe { matmul.launch(grid, &args, &options) }.map(drop));
    let mut seconds = device.time(|| launch(1))?.as_secs_f64();
    let checked = check(&a, &b, &c_buffer.read()?, n, k)?;
    println!("C = A @ B.T in bf16, {m} x {n} x {k}: {checked} elements agree with a float64 reference");

    let operations = 2.0 * (m * n * k) as f64;
    if simulated {
        println!("ran on the simulator in {:.0} ms: {:.2} GFLOP/s", seconds * 1e3, operations / seconds / 1e9);
    } else {
        // The first launch included the driver's assembler, and found the card idle.
        launch(100)?;
        seconds = device.time(|| launch(100))?.as_secs_f64() / 100.0;
        println!("ran on {} in {:.3} ms: {:.0} TFLOP/s", device.name()?, seconds * 1e3, operations / seconds / 1e12);
    }
    Ok(())
}

/// Checks that every element was written, and recomputes all of a small result or a sample of a large one. Returns
/// how many it recomputed.
fn check(a: &[u16], b: &[u16], c: &[u16], n: usize, k: usize) -> Outcome<usize> {
    if let Some(index) = c.iter().position(|&bits| from_bf16(bits).is_nan()) {
        return Err(format!("C[{}, {}] was not written", index / n, index % n).into());
    }
    // An odd step visits every position within a tile.
    let step = ((c.len() * k) >> 28) | 1;
    for index in (0..c.len()).step_by(step) {
        let (row, column) = (index / n, index % n);
        let pairs = a[row * k..][..k].iter().zip(&b[column * k..][..k]);
        let want: f64 = pairs.map(|(&x, &y)| from_bf16(x) * from_bf16(y)).sum();
        let got = from_bf16(c[index]);
        // One part in 256 is the rounding to bf16; the rest allows for sums in float32.
        if (got - want).abs() > want.abs() / 256.0 + 1e-6 * k as f64 {
            return Err(format!("C[{row}, {column}] is {got}, and should be {want}").into());
        }
    }
    Ok(c.len().div_ceil(step))
}

/// Numbers from -1 to 1, as the bits of bf16.
fn random_matrix(len: usize, mut state: u64) -> Vec<u16> {
    let mut next = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 40) as f32 / (1 << 23) as f32 - 1.0
    };
    (0..len).map(|_| to_bf16(next())).collect()
}

fn to_bf16(value: f32) -> u16 {
    (value.to_bits() >> 16) as u16
}

fn from_bf16(bits: u16) -> f64 {
    f32::from_bits(u32::from(bits) << 16).into()
}
