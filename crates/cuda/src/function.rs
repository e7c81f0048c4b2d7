//! Loads PTX through the driver's JIT, and launches it.

use std::ffi::{CString, c_void};
use std::{mem, ptr};

use cudarc::driver::sys::{
    self, CUfunction, CUfunction_attribute as Attribute, CUlaunchAttribute, CUlaunchAttributeID as Id, CUlaunchConfig,
};

use crate::code::{Code, RelaxedCapture};
use crate::error::{Error, call};
use crate::{Gpu, Stream};

/// Larger clusters need the function's consent.
const PORTABLE_CLUSTER: u32 = 8;

/// An entry point on one card, ready for blocks of one size.
#[derive(Debug)]
pub struct Function {
    gpu: &'static Gpu,
    code: Code,
    handle: CUfunction,
    threads: u32,
    shared_bytes: u32,
    cluster: u32,
}

// SAFETY: the driver's handles may be used from any thread, and what changes after loading is atomic.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

/// What may differ between launches of a function.
#[derive(Clone, Copy, Debug, Default)]
pub struct Launch {
    /// In blocks. The first extent is a multiple of the cluster's size.
    pub grid: [u32; 3],
    /// In threads, for a function that takes other blocks than those that it was loaded for.
    pub block: Option<[u32; 3]>,
    pub stream: Stream,
    /// Lets the kernel start before the one ahead of it in the stream has ended.
    pub programmatic: bool,
    /// Has all the blocks resident at once, or fails.
    pub cooperative: bool,
}

impl Function {
    /// Assembles `ptx` for blocks of `threads` threads and `shared_bytes` of dynamic shared memory, in clusters of
    /// `cluster` along the first axis.
    pub fn load(
        gpu: &'static Gpu,
        ptx: &str,
        entry: &str,
        threads: u32,
        shared_bytes: u32,
        cluster: u32,
    ) -> Result<Self, Error> {
        let text = |text: &str| {
            CString::new(text).map_err(|error| Error::Jit { reason: error.to_string(), log: String::new() })
        };
        let (ptx, entry) = (text(ptx)?, text(entry)?);
        let _current = gpu.enter()?;
        let _relaxed = RelaxedCapture::new()?;
        let (code, handle) = Code::load(gpu, &ptx, &entry)?;
        // SAFETY: the function is loaded in the current context.
        unsafe {
            let limit = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            call!(cuFuncSetAttribute(handle, limit, shared_bytes as i32))?;
            if cluster > PORTABLE_CLUSTER {
                call!(cuFuncSetAttribute(handle, Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1))?;
            }
        }
        Ok(Self { gpu, code, handle, threads, shared_bytes, cluster })
    }

    /// The registers that each thread starts with.
    pub fn registers(&self) -> Result<u32, Error> {
        self.attribute(Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)
    }

    /// Each thread's local memory, which is where spilled registers go.
    pub fn local_bytes(&self) -> Result<u32, Error> {
        self.attribute(Attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)
    }

    /// The largest block that the function's registers allow.
    pub fn max_threads(&self) -> Result<u32, Error> {
        self.attribute(Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
    }

    /// How many blocks the whole card can hold at once, in whole clusters.
    pub fn resident_blocks(&self) -> Result<u32, Error> {
        let _current = self.gpu.enter()?;
        let mut count = 0;
        if self.cluster > 1 {
            let launch = Launch { grid: [self.cluster, 1, 1], ..Launch::default() };
            // SAFETY: the configuration is valid for the call, which writes one integer.
            self.configure(&launch, |config| unsafe {
                call!(cuOccupancyMaxActiveClusters(&mut count, self.handle, config))
            })?;
            return Ok(count as u32 * self.cluster);
        }
        Ok(self.blocks_per_multiprocessor(self.threads)? * self.gpu.properties().multiprocessors)
    }

    /// How many blocks of this size one multiprocessor can hold at once.
    pub fn blocks_per_multiprocessor(&self, threads: u32) -> Result<u32, Error> {
        let _current = self.gpu.enter()?;
        let (mut count, threads, shared) = (0, threads as i32, self.shared_bytes as usize);
        // SAFETY: the query writes one integer.
        unsafe { call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut count, self.handle, threads, shared))? };
        Ok(count as u32)
    }

    /// Queues the kernel. The parameters are copied before this returns.
    ///
    /// # Safety
    ///
    /// `params` points at one value of the right size for each parameter of the entry point, and whatever the kernel
    /// does with those values is sound.
    #[inline]
    pub unsafe fn launch(&self, launch: &Launch, params: &[*const c_void]) -> Result<(), Error> {
        let _current = self.gpu.enter()?;
        self.code.will_run(launch.stream)?;
        let params = if params.is_empty() { ptr::null_mut() } else { params.as_ptr() as *mut *mut c_void };
        // SAFETY: the caller vouches for the parameters, which the driver only reads.
        self.configure(launch, |config| unsafe {
            call!(cuLaunchKernelEx(config, self.handle, params, ptr::null_mut()))
        })
    }

    /// Lends the driver's description of a launch, which points at attributes on this stack frame.
    #[inline]
    fn configure<T>(&self, launch: &Launch, consume: impl FnOnce(&CUlaunchConfig) -> T) -> T {
        // SAFETY: all zeros is the attribute `IGNORE`, with plain data for a value.
        let mut attributes: [CUlaunchAttribute; 3] = unsafe { mem::zeroed() };
        let mut count = 0;
        if self.cluster > 1 {
            attributes[count].id = Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
            attributes[count].value.clusterDim =
                sys::CUlaunchAttributeValue_union__bindgen_ty_1 { x: self.cluster, y: 1, z: 1 };
            count += 1;
        }
        if launch.programmatic {
            attributes[count].id = Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
            attributes[count].value.programmaticStreamSerializationAllowed = 1;
            count += 1;
        }
        if launch.cooperative {
            attributes[count].id = Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
            attributes[count].value.cooperative = 1;
            count += 1;
        }
        let block = launch.block.unwrap_or([self.threads, 1, 1]);
        consume(&CUlaunchConfig {
            gridDimX: launch.grid[0],
            gridDimY: launch.grid[1],
            gridDimZ: launch.grid[2],
            blockDimX: block[0],
            blockDimY: block[1],
            blockDimZ: block[2],
            sharedMemBytes: self.shared_bytes,
            hStream: launch.stream.raw(),
            attrs: if count == 0 { ptr::null_mut() } else { attributes.as_mut_ptr() },
            numAttrs: count as u32,
        })
    }

    fn attribute(&self, attribute: Attribute) -> Result<u32, Error> {
        let _current = self.gpu.enter()?;
        let mut value = 0;
        // SAFETY: the query writes one integer.
        unsafe { call!(cuFuncGetAttribute(&mut value, attribute, self.handle))? };
        Ok(value as u32)
    }
}
