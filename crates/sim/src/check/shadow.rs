//! The latest reads and writes of each piece of memory.
//!
//! A page starts with one cell for every 16 bytes, and is divided further only when a narrower access reaches it. Its
//! reads and its writes are allocated apart, since most of global memory sees only one of the two.
//!
//! Most pages of global memory never need cells at all: they are only read, or each byte is written once. As long as
//! no two accesses to a page can conflict, they are merely logged, with one entry for a whole run of lanes.

use rustc_hash::FxHashMap;

use super::Distance;
use super::flags::Flag;
use crate::lanes::{Mask, each};
use crate::memory::Intent;

pub(super) const PAGE_BYTES: u64 = 1024;
const COARSEST: u32 = 4;

/// How many accesses by other clusters a cell keeps. Without a limit, an input that every block reads would cost
/// memory and time for each. One is enough to find a race, unless the blocks synchronize.
const FOREIGN_RECORDS: usize = 2;

/// A log longer than this takes more memory than cells would.
const MAX_LOG: usize = 128;

/// One access, by some lanes of an agent.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Record {
    /// An index into the launch's agents.
    pub agent: u32,
    pub time: u32,
    pub lanes: Mask,
    pub manner: Manner,
}

/// The instruction that made an access, and how it did. It is packed because there are as many records as words.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Manner(u32);

impl Manner {
    /// An atomic or a reduction.
    pub const UPDATES: u32 = 1 << 0;
    /// The lanes made one access together, and not one each.
    pub const COLLECTIVE: u32 = 1 << 1;
    /// A read that a strong write has followed.
    pub const STALE: u32 = 1 << 2;
    const SCOPE_SHIFT: u32 = 3;
    const PC_SHIFT: u32 = 5;

    /// `scope` is `None` for a weak access.
    #[inline]
    pub fn new(pc: u32, scope: Option<Distance>, flags: u32) -> Manner {
        Manner(pc << Manner::PC_SHIFT | scope.map_or(0, |scope| scope as u32 + 1) << Manner::SCOPE_SHIFT | flags)
    }

    pub fn pc(self) -> u32 {
        self.0 >> Manner::PC_SHIFT
    }

    #[inline]
    pub fn has(self, flag: u32) -> bool {
        self.0 & flag != 0
    }

    pub fn with(self, flag: u32) -> Manner {
        Manner(self.0 | flag)
    }

    #[inline]
    pub fn is_strong(self) -> bool {
        self.reach() != 0
    }

    #[inline]
    pub fn reaches(self, distance: Distance) -> bool {
        self.reach() > distance as u32
    }

    #[inline]
    fn reach(self) -> u32 {
        self.0 >> Manner::SCOPE_SHIFT & 3
    }
}

/// Indexed by generic address.
#[derive(Default)]
pub(super) struct Shadow {
    pages: Vec<Page>,
    numbers: FxHashMap<u64, usize>,
    latest: Option<(u64, usize)>,
    /// The locations that carry a release.
    pub flags: FxHashMap<u64, Flag>,
}

pub(super) struct Page {
    /// A cell covers `1 << shift` bytes.
    pub shift: u32,
    pub reads: Cells,
    pub writes: Cells,
    /// `None` once the cells are in use.
    log: Option<Log>,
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
            self.pages.push(Page { shift: COARSEST, reads: cells(), writes: cells(), log: Some(Log::default()) });
            self.pages.len() - 1
        });
        self.latest = Some((number, index));
        index
    }
}

impl Page {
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

/// A set of records for each cell of a page.
#[derive(Default)]
pub(super) struct Cells {
    len: usize,
    /// Empty until it is needed. A record with no lanes is none; if it has a time, that numbers a crowd from 1.
    first: Vec<Record>,
    crowds: Vec<Vec<Record>>,
}

impl Cells {
    #[inline]
    pub fn get(&self, cell: usize) -> &[Record] {
        match self.first.get(cell) {
            Some(record) if record.lanes != 0 => std::slice::from_ref(record),
            Some(record) if record.time != 0 => &self.crowds[record.time as usize - 1],
            _ => &[],
        }
    }

    #[inline]
    pub fn set(&mut self, cell: usize, record: Record) {
        match *self.slot(cell) {
            Record { lanes: 0, time: crowd @ 1.., .. } => {
                let crowd = &mut self.crowds[crowd as usize - 1];
                crowd.clear();
                crowd.push(record);
            }
            _ => self.first[cell] = record,
        }
    }

    /// Keeps the records for which `keep` holds. It may also change them.
    #[inline]
    pub fn retain(&mut self, cell: usize, mut keep: impl FnMut(&mut Record) -> bool) {
        match self.first.get_mut(cell) {
            Some(record) if record.lanes != 0 => *record = if keep(record) { *record } else { Record::default() },
            Some(record) if record.time != 0 => self.crowds[record.time as usize - 1].retain_mut(keep),
            _ => {}
        }
    }

    /// Adds a record, which stands for the earlier ones of the same lanes: whoever knows of it knows of those.
    #[inline]
    pub fn add(&mut self, cell: usize, new: Record, is_foreign: impl Fn(&Record) -> bool) {
        let only = self.slot(cell);
        if (only.lanes, only.time) == (0, 0) {
            *only = new;
        } else if only.lanes == 0 || !only.absorb(new) {
            self.add_to_crowd(cell, new, is_foreign);
        }
    }

    fn add_to_crowd(&mut self, cell: usize, new: Record, is_foreign: impl Fn(&Record) -> bool) {
        let crowd = self.crowd(cell);
        let mut has_spent = false;
        for old in crowd.iter_mut().rev().filter(|old| old.is_like(new)) {
            if old.absorb(new) {
                return;
            }
            old.lanes &= !new.lanes;
            has_spent |= old.lanes == 0;
        }
        if has_spent || crowd.len() == crowd.capacity() {
            let mut foreign = 0;
            crowd.retain(|old| {
                old.lanes != 0 && {
                    foreign += usize::from(is_foreign(old));
                    foreign <= FOREIGN_RECORDS || !is_foreign(old)
                }
            });
        }
        crowd.push(new);
    }

    #[inline]
    fn slot(&mut self, cell: usize) -> &mut Record {
        if self.first.is_empty() {
            self.first = vec![Record::default(); self.len];
        }
        &mut self.first[cell]
    }

    /// A cell that has needed a crowd keeps it, since it is likely to need it again.
    fn crowd(&mut self, cell: usize) -> &mut Vec<Record> {
        let only = *self.slot(cell);
        if only.lanes != 0 || only.time == 0 {
            let mut crowd = Vec::with_capacity(4);
            crowd.extend(Some(only).filter(|only| only.lanes != 0));
            self.crowds.push(crowd);
            self.first[cell] = Record { time: self.crowds.len() as u32, ..Record::default() };
        }
        &mut self.crowds[self.first[cell].time as usize - 1]
    }
}

impl Record {
    #[inline]
    fn is_like(&self, other: Record) -> bool {
        self.agent == other.agent && self.manner.reach() == other.manner.reach()
    }

    /// Becomes a record that stands for both, if there is one.
    #[inline]
    fn absorb(&mut self, new: Record) -> bool {
        if (self.agent, self.time, self.manner) == (new.agent, new.time, new.manner) {
            self.lanes |= new.lanes;
        } else if self.is_like(new) && self.lanes & !new.lanes == 0 {
            *self = new;
        } else {
            return false;
        }
        true
    }
}
