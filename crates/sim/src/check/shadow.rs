//! The latest reads and writes of each piece of memory.
//!
//! A page starts with one cell for every 16 bytes, and is divided further only when a narrower access reaches it. Its
//! reads and its writes are allocated apart, since most of global memory sees only one of the two.
//!
//! Most pages of global memory never need cells at all: they are only read, or each byte is written once. As long as
//! no two accesses to a page can conflict, they are merely logged, with one entry for a whole run of lanes.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::flags::Flag;
use super::footprint::{Footprint, Originals, Touched};
use super::records::{Cells, Record};
use crate::lanes::{Mask, each};
use crate::memory::Intent;

pub(super) const PAGE_BYTES: u64 = 1024;
const COARSEST: u32 = 4;

/// A log longer than this takes more memory than cells would.
const MAX_LOG: usize = 128;

/// Indexed by generic address.
#[derive(Default)]
pub(super) struct Shadow {
    pages: Vec<Page>,
    numbers: FxHashMap<u64, usize>,
    latest: Option<(u64, usize)>,
    /// The locations that carry a release.
    pub flags: FxHashMap<u64, Flag>,
    /// Only if the writes may have to be undone.
    pub originals: Option<Arc<Originals>>,
}

pub(super) struct Page {
    /// A cell covers `1 << shift` bytes.
    pub shift: u32,
    pub reads: Cells,
    pub writes: Cells,
    /// `None` once the cells are in use.
    log: Option<Log>,
    /// Whether the originals have it.
    is_kept: bool,
}

#[derive(Default)]
struct Log {
    runs: Vec<(Run, Record, Intent)>,
    /// One bit for every 8 bytes.
    read: u128,
    written: u128,
}

/// Accesses of `len` bytes within one page: the first lane's at `offset`, and each next one's `step` further on.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub offset: u16,
    pub len: u16,
    pub step: u16,
}

impl Shadow {
    /// The page that holds an address, with cells no wider than the lowest bit that is set in `edges`.
    #[inline]
    pub fn page(&mut self, address: u64, edges: u64) -> &mut Page {
        let page = self.find(address / PAGE_BYTES);
        if page.log.is_some() {
            page.replay();
        }
        if edges.trailing_zeros() < page.shift {
            page.refine(edges.trailing_zeros());
        }
        page
    }

    /// Logs weak accesses to the page that holds an address, unless they could conflict with any before them.
    #[inline]
    pub fn try_log(&mut self, address: u64, run: Run, record: Record, intent: Intent) -> bool {
        let Some(log) = &mut self.find(address / PAGE_BYTES).log else { return false };
        let last = run.offset + run.step * (record.lanes.count_ones() as u16 - 1) + run.len - 1;
        let touched = u128::MAX << (run.offset / 8) & u128::MAX >> (127 - last / 8);
        let (read, written) = if intent == Intent::Read { (touched, 0) } else { (0, touched) };
        if touched & log.written != 0 || written & log.read != 0 || log.runs.len() == MAX_LOG {
            return false;
        }
        (log.read, log.written) = (log.read | read, log.written | written);
        log.runs.push((run, record, intent));
        true
    }

    /// To be called before a write.
    #[inline]
    pub fn keep_original(&mut self, address: u64, len: u64) {
        for number in address / PAGE_BYTES..(address + len).div_ceil(PAGE_BYTES) {
            if self.originals.is_some() && !std::mem::replace(&mut self.find(number).is_kept, true) {
                self.originals.iter().for_each(|originals| originals.keep(number));
            }
        }
    }

    pub fn footprint(&self) -> Footprint {
        let mut numbers: Vec<_> = self.numbers.iter().map(|(&number, &index)| (number, index)).collect();
        numbers.sort_unstable();
        Footprint(numbers.into_iter().map(|(number, index)| (number, self.pages[index].touched())).collect())
    }

    /// Forgets every access, but keeps the memory and the width of the cells for a block that will do the same.
    pub fn reset(&mut self) {
        self.flags.clear();
        for cells in self.pages.iter_mut().flat_map(|page| [&mut page.reads, &mut page.writes]) {
            cells.first.iter_mut().filter(|only| only.lanes != 0).for_each(|only| *only = Record::default());
            cells.crowds.iter_mut().for_each(Vec::clear);
        }
    }

    #[inline]
    fn find(&mut self, number: u64) -> &mut Page {
        let index = match self.latest {
            Some((latest, index)) if latest == number => index,
            _ => self.look_up(number),
        };
        &mut self.pages[index]
    }

    fn look_up(&mut self, number: u64) -> usize {
        let index = *self.numbers.entry(number).or_insert_with(|| {
            let cells = || Cells { len: PAGE_BYTES as usize >> COARSEST, ..Cells::default() };
            let log = Some(Log::default());
            self.pages.push(Page { shift: COARSEST, reads: cells(), writes: cells(), log, is_kept: false });
            self.pages.len() - 1
        });
        self.latest = Some((number, index));
        index
    }
}

impl Page {
    /// A read that a write has followed may be missing.
    fn touched(&self) -> Touched {
        let mut touched = Touched::default();
        for &(Run { offset, len, step }, record, intent) in self.log.iter().flat_map(|log| &log.runs) {
            let bytes = if intent == Intent::Read { &mut touched.read } else { &mut touched.written };
            bytes.insert(offset.into()..(offset + step * (record.lanes.count_ones() as u16 - 1) + len).into());
        }
        for (cells, bytes) in [(&self.reads, &mut touched.read), (&self.writes, &mut touched.written)] {
            for cell in (0..cells.first.len()).filter(|&cell| !cells.get(cell).is_empty()) {
                bytes.insert(cell << self.shift..(cell + 1) << self.shift);
            }
        }
        touched
    }

    /// Moves the log into the cells.
    #[cold]
    fn replay(&mut self) {
        let runs = self.log.take().unwrap_or_default().runs;
        self.refine(runs.iter().fold(1 << COARSEST, |edges, (run, ..)| edges | run.offset | run.len).trailing_zeros());
        for (Run { offset, len, step }, record, intent) in runs {
            let cells = if intent == Intent::Read { &mut self.reads } else { &mut self.writes };
            let mut add = |offset: u16, lanes: Mask| {
                for cell in offset >> self.shift..(offset + len) >> self.shift {
                    cells.add(cell.into(), Record { lanes, ..record }, |_| false);
                }
            };
            match step {
                0 => add(offset, record.lanes),
                _ => (0..).zip(each(record.lanes)).for_each(|(index, lane)| add(offset + index * step, 1 << lane)),
            }
        }
    }

    #[cold]
    fn refine(&mut self, shift: u32) {
        for cells in [&mut self.reads, &mut self.writes] {
            let finer = Cells { len: PAGE_BYTES as usize >> shift, ..Cells::default() };
            let coarse = std::mem::replace(cells, finer);
            for cell in (0..cells.len).filter(|_| !coarse.first.is_empty()) {
                match coarse.get(cell >> (self.shift - shift)) {
                    [] => {}
                    &[record] => cells.set(cell, record),
                    records => cells.crowd(cell).extend(records),
                }
            }
        }
        self.shift = shift;
    }
}
