//! Launches a kernel that was checked during the build, on memory and a stream that `cudarc` owns. It needs a GPU.

use warploom::cudarc::driver::CudaContext;
use warploom::{Device, Loan};

warploom::include_kernel!("softmax.py");

const ROWS: usize = 4096;
const WIDTH: usize = 1000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Device::Gpu(ordinal) = Device::best() else {
        return Err("this example needs a GPU; `--example matmul` also runs on the simulator".into());
    };
    let context = CudaContext::new(ordinal)?;
    let (copies, work) = (context.new_stream()?, context.new_stream()?);
    let scores: Vec<f32> = (0..ROWS * WIDTH).map(|i| (i % 97) as f32 / 10.0).collect();
    let (x, mut y) = (copies.clone_htod(&scores)?, copies.alloc_zeros::<f32>(scores.len())?);

    // The loans make `work` wait for the upload, and the download wait for the kernel.
    let (source, target) = (Loan::read(&x, &work)?, Loan::write(&mut y, &work)?);
    // SAFETY: each program touches one row of each, and the loans order it against their other uses.
    unsafe { softmax([ROWS as u32, 1, 1], &source, &target, WIDTH as i32, &work)? };
    drop((source, target));

    for (scores, got) in scores.chunks(WIDTH).zip(copies.clone_dtoh(&y)?.chunks(WIDTH)) {
        let total: f64 = scores.iter().map(|&score| f64::from(score).exp()).sum();
        let close = |(&score, &got): (&f32, &f32)| (f64::from(got) * total / f64::from(score).exp() - 1.0).abs() < 1e-5;
        assert!(scores.iter().zip(got).all(close));
    }
    println!("softmax of {ROWS} x {WIDTH} on {} agrees with a float64 reference", Device::Gpu(ordinal).name()?);
    Ok(())
}
