//! Calls that are kept, to be launched again on tensors of the same layouts at other addresses.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use super::{Call, Passed};
use crate::Tensor;

impl Call<'_> {
    /// The address of each tensor, those of descriptors too.
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.tensors.iter().map(|passed| passed.tensor.address)
    }

    /// What a launch needs of the call, which is not its specialization.
    ///
    /// # Safety
    ///
    /// The result borrows nothing, so it may be launched only while its tensors' memory lasts.
    pub unsafe fn detached(&self) -> Call<'static> {
        let tensors = self.tensors.iter().map(|&Passed { name, param, tensor }| {
            let Tensor { device, dtype, address, start, bytes, writable, .. } = tensor;
            // SAFETY: the caller's promise.
            let tensor = unsafe { Tensor::from_raw(device, dtype, address, start..start + bytes) };
            Passed { name: lasting(name), param, tensor: if writable { tensor } else { tensor.read_only() } }
        });
        Call { block: self.block, values: self.values.clone(), tensors: tensors.collect(), ..Call::default() }
    }

    /// The same call with each tensor moved by a distance, which wraps around.
    ///
    /// # Safety
    ///
    /// There is memory where the tensors now lie, and each is aligned as it was.
    #[inline]
    pub unsafe fn moved(&self, distances: impl Iterator<Item = u64>) -> Self {
        let mut call = Self { block: self.block, ..Self::default() };
        call.values.extend_from_slice(&self.values);
        for (&Passed { name, param, mut tensor }, distance) in self.tensors.iter().zip(distances) {
            tensor.address = tensor.address.wrapping_add(distance);
            tensor.start = tensor.start.wrapping_add(distance);
            call.values[param] = tensor.address;
            call.tensors.push(Passed { name, param, tensor });
        }
        call
    }
}

/// Each name of a parameter is leaked once.
fn lasting(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    names.get(name).copied().unwrap_or_else(|| {
        let name = String::from(name).leak();
        names.insert(name);
        name
    })
}
