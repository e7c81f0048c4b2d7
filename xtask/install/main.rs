//! What a crate that depends on Warploom does.

use warploom::{Array, Buffer, DType, Device, Error, Stream, ops};

warploom::include_kernel!("kernel.py", squares(x = "*fp32"));

fn main() -> Result<(), Error> {
    let x = Buffer::zeros(Device::best(), DType::F32, 4)?;
    // SAFETY: the kernel writes four elements.
    unsafe { squares([1, 1, 1], &x, Stream::default())? };
    assert_eq!(x.read::<f32>()?, [0.0, 1.0, 4.0, 9.0]);
    let y = Buffer::zeros(Device::best(), DType::F32, 4)?;
    // SAFETY: nothing else uses the buffers.
    unsafe { ops::softmax(Array::new(&x, &[4, 1])).launch(Array::new(&y, &[4, 1]), Stream::default())? };
    assert_eq!(y.read::<f32>()?, [1.0; 4]);
    Ok(())
}
