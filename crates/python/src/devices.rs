//! What PyTorch, if the program has imported it, says about the current device and stream.

use std::cell::Cell;
use std::ffi::c_void;

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use warploom::{Device, Stream, binding};

use crate::failure::Outcome;

/// Where a launch with no tensors runs.
pub fn default(py: Python<'_>) -> PyResult<Device> {
    let Some(torch) = imported_torch(py)? else { return Ok(Device::Simulator) };
    let cuda = torch.getattr(intern!(py, "cuda"))?;
    if !cuda.call_method0(intern!(py, "is_available"))?.is_truthy()? {
        return Ok(Device::Simulator);
    }
    Ok(Device::Gpu(cuda.call_method0(intern!(py, "current_device"))?.extract()?))
}

/// This thread's current stream on the device.
#[inline]
pub fn stream(py: Python<'_>, device: Device) -> PyResult<Stream> {
    static RAW_STREAM: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let Device::Gpu(ordinal) = device else { return Ok(Stream::default()) };
    if let Some(handle) = CHOSEN_STREAM.get() {
        // SAFETY: whoever entered `wl.on_stream` vouches for it.
        return Ok(unsafe { Stream::from_raw(handle as *mut c_void) });
    }
    let raw_stream = match RAW_STREAM.get(py) {
        Some(function) => function,
        None => {
            let Some(torch) = imported_torch(py)? else { return Ok(Stream::default()) };
            let function = torch.getattr("_C")?.getattr("_cuda_getCurrentRawStream")?;
            RAW_STREAM.get_or_init(py, || function.unbind())
        }
    };
    let handle: usize = raw_stream.bind(py).call1((ordinal,))?.extract()?;
    // SAFETY: PyTorch works in the primary context, and never destroys a stream that is current.
    Ok(unsafe { Stream::from_raw(handle as *mut c_void) })
}

thread_local! {
    static CHOSEN_STREAM: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Overrides the stream of this thread's launches, or with `None` stops doing so. Returns the previous choice.
#[pyfunction]
pub fn choose_stream(handle: Option<usize>) -> Option<usize> {
    CHOSEN_STREAM.replace(handle)
}

pub fn stream_is_chosen() -> bool {
    CHOSEN_STREAM.get().is_some()
}

/// Waits for every launch on a device: by default the one that `wl.zeros` would choose.
#[pyfunction]
#[pyo3(signature = (device=None))]
pub fn synchronize(py: Python<'_>, device: Option<&str>) -> Outcome<()> {
    let device = device.map_or_else(|| Ok(Device::best()), named)?;
    Ok(py.detach(|| device.synchronize())?)
}

pub fn named(name: &str) -> PyResult<Device> {
    match name {
        "cpu" => Ok(Device::Simulator),
        "cuda" => Ok(Device::Gpu(0)),
        _ => name.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok()).map(Device::Gpu).ok_or_else(|| {
            PyValueError::new_err(format!("a device is \"cpu\", \"cuda\" or such as \"cuda:1\", not {name:?}"))
        }),
    }
}

fn imported_torch(py: Python<'_>) -> PyResult<Option<Bound<'_, PyAny>>> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let torch = MODULES.import(py, "sys", "modules")?.get_item(intern!(py, "torch"))?;
    Ok(torch.filter(|torch| !torch.is_none()))
}

/// In Python a device is a GPU's ordinal, or `None` for the simulator.
pub fn ordinal(device: Device) -> Option<usize> {
    if let Device::Gpu(ordinal) = device { Some(ordinal) } else { None }
}

/// The GPU that a launch with no tensors runs on, or `None` for the simulator.
#[pyfunction]
pub fn default_device(py: Python<'_>) -> PyResult<Option<usize>> {
    default(py).map(ordinal)
}

/// The properties of a GPU, or with `None` of the simulator, under the names that Triton gives them.
#[pyfunction]
pub fn device_facts(py: Python<'_>, ordinal: Option<usize>) -> Outcome<Bound<'_, PyDict>> {
    let device = ordinal.map_or(Device::Simulator, Device::Gpu);
    let (facts, dict) = (binding::facts(device)?, PyDict::new(py));
    dict.set_item("name", facts.name)?;
    dict.set_item("target", binding::target(device).ok().map(|target| target.name()))?;
    for (key, value) in [
        ("capability", facts.capability.0 * 10 + facts.capability.1),
        ("max_shared_mem", facts.shared_bytes),
        ("max_num_regs", facts.registers_per_block),
        ("multiprocessor_count", facts.multiprocessors),
        ("warpSize", 32),
        ("sm_clock_rate", facts.clock_khz),
        ("mem_clock_rate", facts.memory_clock_khz),
        ("mem_bus_width", facts.memory_bus_bits),
    ] {
        dict.set_item(key, value)?;
    }
    Ok(dict)
}
