//! `include_kernel!` and thread-level kernels. They run on a GPU if there is one.

#![cfg(feature = "macros")]

use std::sync::Arc;

use warploom::{
    Array, Buffer, DType, Descriptor, Device, Error, Kernel, Options, Plain, Stream, Threads, include_kernel,
};

include_kernel!("kernels/included.py", scale(x = "*fp32", out = "*fp32", n = "i32", BLOCK = 32), num_warps = 1);
include_kernel!("kernels/included.py", scale as scale_anything);
include_kernel!("kernels/included.py", copy);
include_kernel!("kernels/included.py", größe);
include_kernel!("kernels/included.py", outer);
include_kernel!("kernels/included.py", number);

fn kernel(name: &str) -> Kernel {
    Kernel::from_source("included.py", include_str!("kernels/included.py"), name).unwrap()
}

fn buffer<T: Plain>(data: &[T]) -> Buffer {
    Buffer::new(Device::best(), T::DTYPE, data).unwrap()
}

#[test]
fn the_function_takes_what_is_not_constant() {
    let (x, out) = (buffer(&[1f32; 40]), buffer(&[0f32; 40]));
    // SAFETY: the kernel is masked, and the test owns its buffers.
    unsafe { scale([1, 1, 1], &x, &out, 40, 3.0, Stream::default()) }.unwrap();
    assert_eq!(out.read::<f32>().unwrap(), [&[3.0; 32][..], &[0.0; 8]].concat());
}

#[test]
fn a_parameter_with_no_type_takes_any() {
    let (x, out) = (buffer(&[4i16; 3]), buffer(&[0f64; 3]));
    // SAFETY: as above.
    unsafe { scale_anything([1, 1, 1], &x, &out, 3, 0.5, Stream::default()) }.unwrap();
    assert_eq!(out.read::<f64>().unwrap(), [2.0; 3]);
}

#[test]
fn memory_of_another_type_is_refused() {
    let (x, wrong) = (buffer(&[1f32; 64]), buffer(&[0i32; 64]));
    // SAFETY: neither launch starts.
    let (pointer, descriptor) = unsafe {
        let blocks = [[8, 8], [4, 8]].map(|block| Descriptor::new(&x, &[8, 8], &block));
        let pointer = scale([1, 1, 1], &x, &wrong, 4, 1.0, Stream::default());
        (pointer, copy([1, 1, 1], blocks[0].clone(), blocks[1].clone(), Stream::default()))
    };
    let expected = "argument `out`: the kernel was included for `*fp32`, and this is not one";
    assert_eq!(pointer.unwrap_err().to_string(), expected);
    assert!(
        descriptor.unwrap_err().to_string().contains("`target`: the kernel was included for `tensordesc<fp32[8, 8]>`")
    );
}

#[test]
fn names_that_rust_reserves_are_still_parameters() {
    let out = buffer(&[0i64]);
    // SAFETY: the kernel writes one element.
    unsafe { größe([1, 1, 1], &out, 1 << 40, 200, true, -1, Stream::default()) }.unwrap();
    assert_eq!(out.read::<i64>().unwrap(), [(1 << 40) + 200]);
}

#[test]
fn threads_get_arrays_and_vectors() {
    let (x, table) = (buffer(&[1f64, 2.0, 3.0]), buffer(&[0f64; 6]));
    let by_columns = Array::new(&table, &[3, 2]).transposed(0, 1);
    // SAFETY: the domain is the table's shape, and `x` is as long as its longer axis.
    unsafe { outer(Threads::Each { dim: &[2, 3], block: 32 }, &x, by_columns, [10.0, 0.5], Stream::default()) }
        .unwrap();
    assert_eq!(table.read::<f64>().unwrap(), [10.5, 20.5, 20.5, 40.5, 30.5, 60.5]);

    let out = buffer(&[9i32; 6]);
    // SAFETY: there is an element for each thread.
    unsafe { number(Threads::Blocks { grid: [3, 1, 1], block: [2, 1, 1] }, &out, Stream::default()) }.unwrap();
    assert_eq!(out.read::<i32>().unwrap(), [0, 0, 1, 1, 2, 2]);
}

#[test]
fn a_launch_of_threads_is_checked() {
    let out = Buffer::zeros(Device::Simulator, DType::I32, 4).unwrap();
    let blocks = Threads::Blocks { grid: [1, 1, 1], block: [8, 1, 1] };
    // SAFETY: the simulator keeps the kernel within `out`.
    let launch = |name, threads, arg| unsafe { kernel(name).launch_threads(threads, &[arg], &Options::default()) };
    let message = |name, threads, arg| launch(name, threads, arg).unwrap_err().to_string();
    assert!(message("number", blocks, Array::new(&out, &[5]).into()).contains("reaches outside its 4 elements"));
    assert!(message("number", blocks, 3.into()).contains("expected an array"));
    assert!(message("number", Threads::Programs([1; 3]), (&out).into()).contains("its launch must give a block"));
    // The decorator's `debug` makes the stray index an assertion.
    assert!(matches!(launch("number", blocks, (&out).into()), Err(Error::Fault(fault)) if fault.kind == "assertion"));
}

#[test]
fn the_decorator_says_what_not_to_specialize() {
    let (scale, x) = (kernel("scale"), buffer(&[0f32]));
    let variant = |n: i32| scale.compile(&[(&x).into(), (&x).into(), n.into()], &Options::default()).unwrap();
    assert!(Arc::ptr_eq(&variant(1), &variant(16)));
}

#[test]
fn too_much_memory_is_an_error() {
    let message = Buffer::zeros(Device::best(), DType::F32, 1 << 50).unwrap_err().to_string();
    assert!(message.contains("is out of memory: 4503599627370496 bytes were asked for"), "{message}");
}
