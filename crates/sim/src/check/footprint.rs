//! Lets host threads check independent clusters, each with a history of its own.
//!
//! A thread finds the races among the clusters that it ran. If no thread touched a byte that another wrote, there are
//! no others. Otherwise their writes are undone, so that the launch can be checked again with one history.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use super::shadow::PAGE_BYTES;

const SHARDS: usize = 64;

/// One bit for each byte of a page.
#[derive(Clone, Copy, Default)]
pub(super) struct Bytes([u64; PAGE_BYTES as usize / 64]);

impl Bytes {
    pub fn insert(&mut self, Range { mut start, end }: Range<usize>) {
        while start < end {
            let count = (64 - start % 64).min(end - start);
            self.0[start / 64] |= u64::MAX >> (64 - count) << (start % 64);
            start += count;
        }
    }

    fn contains(&self, byte: usize) -> bool {
        self.0[byte / 64] >> (byte % 64) & 1 != 0
    }

    fn meets(&self, other: &Bytes) -> bool {
        self.0.iter().zip(other.0).any(|(mine, theirs)| mine & theirs != 0)
    }

    fn join(&mut self, other: &Bytes) {
        self.0.iter_mut().zip(other.0).for_each(|(mine, theirs)| *mine |= theirs);
    }
}

#[derive(Default)]
pub(super) struct Touched {
    pub read: Bytes,
    pub written: Bytes,
}

/// What one thread did to each page of global memory, in the order of their numbers.
#[derive(Default)]
pub(crate) struct Footprint(pub(super) Vec<(u64, Touched)>);

impl Footprint {
    /// Whether any of them touches a byte that another writes.
    pub fn conflict(all: &[Footprint]) -> bool {
        let mut pages: Vec<_> =
            all.iter().flat_map(|footprint| &footprint.0).map(|(number, one)| (*number, one)).collect();
        // Each footprint is in order already, so this only merges them.
        pages.sort_by_key(|&(number, _)| number);
        pages.chunk_by(|a, b| a.0 == b.0).filter(|sharers| sharers.len() > 1).any(|sharers| {
            let mut earlier = Touched::default();
            sharers.iter().any(|(_, Touched { read, written })| {
                let clashes =
                    written.meets(&earlier.written) || written.meets(&earlier.read) || read.meets(&earlier.written);
                earlier.read.join(read);
                earlier.written.join(written);
                clashes
            })
        })
    }
}

type Pages = FxHashMap<u64, Box<[u8; PAGE_BYTES as usize]>>;

/// What each page held before any thread wrote to it.
pub(crate) struct Originals {
    writable: Vec<Range<u64>>,
    shards: [Mutex<Pages>; SHARDS],
}

impl Originals {
    /// # Safety
    ///
    /// The ranges must stay valid for reads and writes as long as this is used.
    pub unsafe fn new(writable: Vec<Range<u64>>) -> Originals {
        Originals { writable, shards: std::array::from_fn(|_| Mutex::default()) }
    }

    /// Each thread calls this before it first writes to the page.
    pub(super) fn keep(&self, number: u64) {
        self.shard(number).entry(number).or_insert_with(|| {
            let (mut page, first) = (Box::new([0; PAGE_BYTES as usize]), number * PAGE_BYTES);
            for range in &self.writable {
                let (start, end) = (range.start.max(first), range.end.min(first + PAGE_BYTES));
                if start < end {
                    let part = &mut page[(start - first) as usize..(end - first) as usize];
                    // SAFETY: the promise made to `new`.
                    unsafe { part.as_mut_ptr().copy_from(host(start), part.len()) };
                }
            }
            page
        });
    }

    /// Puts back only the bytes that were written, since others may be changing their neighbours.
    pub fn restore(&self, all: &[Footprint]) {
        let mut written = FxHashMap::<u64, Bytes>::default();
        for (number, touched) in all.iter().flat_map(|footprint| &footprint.0) {
            written.entry(*number).or_default().join(&touched.written);
        }
        for (number, bytes) in written {
            let Some(page) = self.shard(number).remove(&number) else { continue };
            for (offset, &byte) in page.iter().enumerate().filter(|&(offset, _)| bytes.contains(offset)) {
                // SAFETY: a write is recorded only once it is known to lie within a writable range.
                unsafe { host(number * PAGE_BYTES + offset as u64).write(byte) };
            }
        }
    }

    fn shard(&self, number: u64) -> MutexGuard<'_, Pages> {
        self.shards[number as usize % SHARDS].lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn host(address: u64) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(address as usize)
}
