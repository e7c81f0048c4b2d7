//! Memory and streams that a program owns through `cudarc`.

use std::fmt;
use std::marker::PhantomData;

use cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut, SyncOnDrop};

use crate::{Arg, DType, Device, Error, Holds, Plain, Tensor};

/// A slice or a view of cudarc's, lent to launches in one stream.
///
/// It takes part in cudarc's ordering of streams: the stream first waits for other streams' use of the memory, and
/// once the loan is dropped, their later use and the freeing of the memory wait for the launches.
///
/// ```no_run
/// use warploom::cudarc::driver::CudaContext;
/// use warploom::{Kernel, Loan, Options, Stream};
///
/// let stream = CudaContext::new(0)?.new_stream()?;
/// let (x, mut y) = (stream.clone_htod(&[1f32; 1024])?, stream.alloc_zeros::<f32>(1024)?);
/// let copy = Kernel::from_file("copy.py", "copy")?;
/// let mut options = Options::default();
/// options.stream = Stream::from(&stream);
///
/// let (source, target) = (Loan::read(&x, &stream)?, Loan::write(&mut y, &stream)?);
/// // SAFETY: the kernel copies 1024 elements, and the loans order it against other uses.
/// unsafe { copy.launch([1, 1, 1], &[(&source).into(), (&target).into()], &options)? };
/// drop((source, target));
/// assert_eq!(stream.clone_dtoh(&y)?, [1.0; 1024]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Loan<'a, T> {
    bytes: Tensor<'a>,
    _order: SyncOnDrop<'a>,
    element: PhantomData<T>,
}

impl<'a, T> Loan<'a, T> {
    /// Lends memory that kernels may only read.
    pub fn read(memory: &'a impl DevicePtr<T>, stream: &'a CudaStream) -> Result<Self, Error> {
        let device = device_of(memory.stream(), stream)?;
        let loan = Self::new(device, memory.num_bytes(), memory.device_ptr(stream));
        Ok(Self { bytes: loan.bytes.read_only(), ..loan })
    }

    /// Lends memory that kernels may read and write.
    pub fn write(memory: &'a mut impl DevicePtrMut<T>, stream: &'a CudaStream) -> Result<Self, Error> {
        let device = device_of(memory.stream(), stream)?;
        Ok(Self::new(device, memory.num_bytes(), memory.device_ptr_mut(stream)))
    }

    /// The memory as a dtype that is not one of Rust's own, such as bfloat16. `T` must have its size.
    pub fn tensor(&self, dtype: DType) -> Result<Tensor<'_>, Error> {
        crate::buffer::same_size::<T>(dtype).map(|()| self.bytes.retyped(dtype))
    }

    fn new(device: Device, bytes: usize, (address, order): (u64, SyncOnDrop<'a>)) -> Self {
        // SAFETY: the slice owns these bytes, and cudarc frees them after the work that `order` records.
        let bytes = unsafe { Tensor::from_raw(device, DType::U8, address, address..address + bytes as u64) };
        Self { bytes, _order: order, element: PhantomData }
    }
}

fn device_of(owner: &CudaStream, stream: &CudaStream) -> Result<Device, Error> {
    let [memory, queue] = [owner, stream].map(|stream| stream.context().ordinal());
    if memory != queue {
        return Err(Error::Invalid(format!("the memory is on GPU {memory}, and the stream on GPU {queue}")));
    }
    if !owner.context().is_primary() || !stream.context().is_primary() {
        return Err(Error::Invalid("kernels run in a GPU's primary context, which `CudaContext::new` gives".into()));
    }
    Ok(Device::Gpu(memory))
}

impl<'a, T: Plain> From<&'a Loan<'_, T>> for Tensor<'a> {
    fn from(loan: &'a Loan<'_, T>) -> Self {
        loan.bytes.retyped(T::DTYPE)
    }
}

impl<'a, T: Plain> From<&'a Loan<'_, T>> for Arg<'a> {
    fn from(loan: &'a Loan<'_, T>) -> Self {
        Self::Tensor(loan.into())
    }
}

impl<'a, T: Plain> Holds<'a, T> for &'a Loan<'_, T> {}

impl<T> fmt::Debug for Loan<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Loan").field(&self.bytes).finish()
    }
}
