//! Records the launches that some Python code makes, to make them again on other buffers without that code.
//!
//! Choosing and describing a GEMM takes Python many times as long as launching it. Every tensor of a recorded launch
//! lies in one of the caller's buffers, and moves with it.

use std::cell::RefCell;

use pyo3::prelude::*;
use warploom::Device;
use warploom::binding::Call;

use super::rehearsal;
use crate::compiled::CompiledKernel;
use crate::failure::Outcome;

/// The alignment that may have chosen a variant.
const ALIGNMENT: u64 = 16;

thread_local! {
    static LAUNCHES: RefCell<Option<Vec<Recorded>>> = const { RefCell::new(None) };
}

struct Recorded {
    kernel: Py<CompiledKernel>,
    call: Call<'static>,
    device: Device,
    grid: [u64; 3],
    /// The buffer of each of the call's tensors.
    homes: Vec<usize>,
}

#[pyclass(frozen, module = "warploom._native")]
pub struct Recording {
    launches: Vec<Recorded>,
    addresses: Vec<u64>,
    /// Buffers that overlap. A tensor may have come from either, so they must move together.
    ties: Vec<(usize, usize)>,
}

/// Calls `work`, which launches tile kernels and returns the address and the bytes of each buffer that they may use.
/// There is no recording if they use other memory, or did not really launch.
#[pyfunction]
pub fn record(work: &Bound<'_, PyAny>) -> PyResult<Option<Recording>> {
    let outer = LAUNCHES.replace(Some(Vec::new()));
    let outcome = work.call0();
    let mut launches = LAUNCHES.replace(outer).unwrap_or_default();
    let buffers: Vec<(u64, u64)> = outcome?.extract()?;
    let holds = |&(start, bytes): &(u64, u64), address: u64| (start..start + bytes).contains(&address);
    for launch in &mut launches {
        let homes = launch.call.addresses().map(|address| buffers.iter().position(|buffer| holds(buffer, address)));
        let Some(homes) = homes.collect() else { return Ok(None) };
        launch.homes = homes;
    }
    let pairs = (0..buffers.len()).flat_map(|a| (0..buffers.len()).map(move |b| (a, b)));
    let ties = pairs.filter(|&(a, b)| a != b && holds(&buffers[a], buffers[b].0)).collect();
    let addresses = buffers.iter().map(|buffer| buffer.0).collect();
    Ok((!rehearsal::is_on()).then_some(Recording { launches, addresses, ties }))
}

#[inline]
pub(super) fn note(py: Python<'_>, kernel: &Py<CompiledKernel>, call: &Call<'_>, device: Device, grid: [u64; 3]) {
    LAUNCHES.with_borrow_mut(|launches| {
        if let Some(launches) = launches {
            // SAFETY: it is launched only after it has moved.
            let call = unsafe { call.detached() };
            launches.push(Recorded { kernel: kernel.clone_ref(py), call, device, grid, homes: Vec::new() });
        }
    });
}

#[pymethods]
impl Recording {
    /// Launches on buffers as large as the recorded ones, if they are aligned and overlap as those did.
    fn replay(&self, py: Python<'_>, addresses: Vec<u64>) -> Outcome<bool> {
        let distance = |buffer: usize| addresses[buffer].wrapping_sub(self.addresses[buffer]);
        let alike = addresses.len() == self.addresses.len()
            && (0..addresses.len()).all(|buffer| distance(buffer).is_multiple_of(ALIGNMENT))
            && self.ties.iter().all(|&(a, b)| distance(a) == distance(b));
        if !alike || rehearsal::is_on() {
            return Ok(false);
        }
        for Recorded { kernel, call, device, grid, homes } in &self.launches {
            // SAFETY: the caller vouches for its buffers, and the kernel was compiled for this call's arguments.
            unsafe {
                let call = call.moved(homes.iter().map(|&home| distance(home)));
                super::launch(py, &kernel.get().inner, &call, *device, *grid)?;
            }
        }
        Ok(true)
    }
}
