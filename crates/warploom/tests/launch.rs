//! The Rust API, as a program with no Python uses it. Kernels run on a GPU if there is one.

use std::sync::Arc;
use std::thread;

use warploom::{Arg, Buffer, DType, Descriptor, Device, Error, Kernel, Options, Tensor};

const SOURCE: &str = "\
import warploom as wl
import warploom.language as tl

@wl.jit
def scale(x, out, n, factor=2.0, BLOCK: tl.constexpr = 64):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + i, mask=i < n)
    tl.store(out + i, factor * values, mask=i < n)

@wl.jit
def copy(source, target):
    target.store([0, 0], source.load([0, 0]))

@wl.jit
def broken(out):
    tl.store(out, nothing)
";

fn kernel(name: &str) -> Kernel {
    Kernel::from_source("kernels.py", SOURCE, name).unwrap()
}

fn ramp(device: Device, len: usize) -> Buffer {
    Buffer::new(device, DType::F32, &(0..len).map(|i| i as f32).collect::<Vec<_>>()).unwrap()
}

fn launch(kernel: &Kernel, programs: u32, args: &[Arg<'_>]) -> Result<(), Error> {
    // SAFETY: each test owns its buffers, and runs only on the simulator the launches that stray.
    unsafe { kernel.launch([programs, 1, 1], args, &Options::default()) }.map(drop)
}

#[test]
fn threads_launch_one_kernel_with_its_defaults() {
    let scale = &kernel("scale");
    thread::scope(|scope| {
        for len in [1, 100, 104, 128] {
            scope.spawn(move || {
                let (x, out) = (ramp(Device::best(), len), ramp(Device::best(), len));
                launch(scale, 2, &[(&x).into(), (&out).into(), len.into()]).unwrap();
                assert_eq!(out.read::<f32>().unwrap(), (0..len).map(|i| 2.0 * i as f32).collect::<Vec<_>>());
            });
        }
    });
}

#[test]
fn a_variant_is_compiled_once() {
    let (scale, x) = (kernel("scale"), ramp(Device::best(), 8));
    let variant = |n: i32| scale.compile(&[(&x).into(), (&x).into(), n.into()], &Options::default()).unwrap();
    assert!(Arc::ptr_eq(&variant(16), &variant(48)));
    assert!(!Arc::ptr_eq(&variant(16), &variant(24)));
    assert_eq!([0, 1, 2].map(|index| variant(16).writes(index)), [false, true, false]);
}

#[test]
fn a_descriptor_pads_with_zeros() {
    let (x, out) = (ramp(Device::best(), 3 * 4), ramp(Device::best(), 8 * 8));
    let args = [Descriptor::new(&x, &[3, 4], &[8, 8]).into(), Descriptor::new(&out, &[8, 8], &[8, 8]).into()];
    launch(&kernel("copy"), 1, &args).unwrap();
    let want = (0..64).map(|i| if i / 8 < 3 && i % 8 < 4 { (i / 8 * 4 + i % 8) as f32 } else { 0.0 });
    assert_eq!(out.read::<f32>().unwrap(), want.collect::<Vec<_>>());
}

#[test]
fn a_fault_has_its_kind_and_line() {
    let (x, out) = (ramp(Device::Simulator, 10), ramp(Device::Simulator, 64));
    let result = launch(&kernel("scale"), 1, &[(&x).into(), (&out).into(), 11.into()]);
    let Err(Error::Fault(fault)) = result else { panic!("{result:?}") };
    assert_eq!((fault.kind, fault.path.as_deref(), fault.line), ("out-of-bounds", Some("kernels.py"), Some(7)));
    assert!(fault.to_string().contains("values = tl.load(x + i, mask=i < n)"), "{fault}");
}

#[test]
fn a_mistake_has_its_line() {
    let result = launch(&kernel("broken"), 1, &[(&ramp(Device::best(), 1)).into()]);
    let Err(Error::Compilation(error)) = result else { panic!("{result:?}") };
    assert_eq!(error.line, Some(16));
}

#[test]
fn what_cannot_be_used_is_named() {
    let (scale, x) = (kernel("scale"), ramp(Device::best(), 8));
    let message = |args: &[Arg<'_>]| launch(&scale, 1, args).unwrap_err().to_string();
    assert_eq!(message(&[(&x).into(), (&x).into()]), "argument `n`: it is missing, and has no default");
    let frozen = Tensor::from(&x).read_only();
    assert_eq!(
        message(&[frozen.into(), frozen.into(), 8.into()]),
        "argument `out`: it is read-only, and `scale` writes it"
    );
    let missing = Kernel::from_source("kernels.py", SOURCE, "scael").unwrap_err().to_string();
    assert_eq!(missing, "kernels.py has no kernel `scael`; it has [scale, copy, broken]");
    assert!(x.read::<u16>().is_err());
}
