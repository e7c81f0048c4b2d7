//! What is remembered of one access, and the sets of those that the cells of a page hold.

use super::Distance;
use crate::lanes::Mask;

/// How many accesses by other clusters a cell keeps. Without a limit, an input that every block reads would cost
/// memory and time for each. One is enough to find a race, unless the blocks synchronize.
const FOREIGN_RECORDS: usize = 2;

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

/// A set of records for each cell of a page.
#[derive(Default)]
pub(super) struct Cells {
    pub len: usize,
    /// Empty until it is needed. A record with no lanes is none; if it has a time, that numbers a crowd from 1.
    pub first: Vec<Record>,
    pub crowds: Vec<Vec<Record>>,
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
    pub fn crowd(&mut self, cell: usize) -> &mut Vec<Record> {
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
