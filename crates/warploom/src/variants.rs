//! The compiled variants of one kernel, found by what they were compiled for.

use std::hash::BuildHasher;
use std::sync::{Arc, PoisonError, RwLock};

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use warploom_compiler::Target;
use warploom_cuda::Stream;
use warploom_front::Argument;

use crate::Options;

/// Holds a `T` for each variant. Keys are compared outside the lock, because comparing a constant may run the host's
/// code, which may wait for a thread that waits for the lock.
pub struct Variants<T> {
    by_hash: RwLock<FxHashMap<u64, Bucket<T>>>,
}

type Bucket<T> = SmallVec<[Arc<Variant<T>>; 2]>;

struct Variant<T> {
    arguments: Vec<Argument>,
    settings: (Options, Target),
    value: T,
}

impl<T> Default for Variants<T> {
    fn default() -> Self {
        Self { by_hash: RwLock::default() }
    }
}

impl<T> Variants<T> {
    /// Shows the variant to `take`, after making it if it is new. Threads that miss at once each make it.
    #[inline]
    pub fn get_or_make<R, E>(
        &self,
        arguments: &[Argument],
        options: &Options,
        target: Target,
        make: impl FnOnce() -> Result<T, E>,
        take: impl FnOnce(&T) -> R,
    ) -> Result<R, E> {
        let settings = (Options { stream: Stream::default(), ..*options }, target);
        let hash = FxBuildHasher.hash_one((arguments, &settings));
        let bucket = self.by_hash.read().unwrap_or_else(PoisonError::into_inner).get(&hash).cloned();
        if let Some(known) = bucket.iter().flatten().find(|v| v.settings == settings && v.arguments == arguments) {
            return Ok(take(&known.value));
        }
        let made = Arc::new(Variant { arguments: arguments.to_vec(), settings, value: make()? });
        self.by_hash.write().unwrap_or_else(PoisonError::into_inner).entry(hash).or_default().push(made.clone());
        Ok(take(&made.value))
    }
}
