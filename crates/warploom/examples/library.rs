//! Calls the library's matmul, attention and softmax on memory and a stream that `cudarc` owns, and times them. It
//! needs a GPU.

use std::time::Instant;

use warploom::cudarc::driver::{CudaContext, CudaStream};
use warploom::ops::{self, Activation};
use warploom::{Array, DType, Device, Error, Loan};

type Outcome = Result<(), Box<dyn std::error::Error>>;

const ELEMENTS: usize = 1 << 26;

fn main() -> Outcome {
    let Device::Gpu(ordinal) = Device::best() else {
        return Err("this example needs a GPU; `--example matmul` also runs on the simulator".into());
    };
    let stream = CudaContext::new(ordinal)?.new_stream()?;
    // Rust has no bf16, so it travels as its bits: here, numbers of either sign from 1/8 to 2.
    let bits = |i: usize| (i.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u16 & 0x81ff | 0x3e00;
    let (x, mut y) =
        (stream.clone_htod(&(0..ELEMENTS).map(bits).collect::<Vec<_>>())?, stream.alloc_zeros::<u16>(ELEMENTS)?);
    let (x, y) = (Loan::read(&x, &stream)?, Loan::write(&mut y, &stream)?);
    let (x, y) = (x.tensor(DType::BF16)?, y.tensor(DType::BF16)?);
    let (input, output) = (|shape: &[usize]| Array::new(x, shape), |shape: &[usize]| Array::new(y, shape));
    println!("{}", Device::Gpu(ordinal).name()?);

    for m in [4096, 8] {
        let weight = input(&[4096, 4096]).transposed(0, 1);
        let layer = ops::matmul(input(&[m, 4096]), weight).bias(input(&[4096])).activation(Activation::Gelu);
        // SAFETY: the loans keep the memory, and order the stream against its other uses.
        let launch = || unsafe { layer.launch(output(&[m, 4096]), &stream) };
        time(&format!("matmul, {m} x 4096 x 4096 with bias and GELU"), &stream, launch)?;
    }
    for length in [4096, 1] {
        let (queries, cache) = ([4, 32, length, 128], input(&[4, 8, 4096, 128]));
        let attention = ops::attention(input(&queries), cache.clone(), cache).causal(true);
        // SAFETY: as above.
        let launch = || unsafe { attention.launch(output(&queries), &stream) };
        time(&format!("causal attention, {queries:?} on 4096 keys"), &stream, launch)?;
    }
    // SAFETY: as above.
    let launch = || unsafe { ops::softmax(input(&[16384, 4096])).launch(output(&[16384, 4096]), &stream) };
    time("softmax, 16384 x 4096", &stream, launch)
}

fn time(name: &str, stream: &CudaStream, launch: impl Fn() -> Result<(), Error>) -> Outcome {
    const ROUNDS: u32 = 50;
    // The first launch compiles.
    launch()?;
    stream.synchronize()?;
    let start = Instant::now();
    (0..ROUNDS).try_for_each(|_| launch())?;
    let host = start.elapsed() / ROUNDS;
    stream.synchronize()?;
    println!("{name}: {:.1?} a call, and {host:.1?} of the host's time", start.elapsed() / ROUNDS);
    Ok(())
}
