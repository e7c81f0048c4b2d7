//! A function's variables, with a journal, so that a branch costs what it assigns and not what the function has.

use std::collections::BTreeMap;
use std::ops::Index;

use super::frame::Local;
use crate::syntax::Name;

#[derive(Clone)]
pub struct Locals {
    slots: Vec<Local>,
    /// What each assignment replaced, since the oldest open mark.
    journal: Vec<(Name, Local)>,
    marks: u32,
}

/// A moment to go back to.
pub struct Mark(usize);

impl Locals {
    pub fn new(count: usize) -> Self {
        Self { slots: vec![Local::Unset; count], journal: Vec::new(), marks: 0 }
    }

    pub fn set(&mut self, name: Name, local: Local) {
        let old = std::mem::replace(&mut self.slots[name], local);
        if self.marks > 0 {
            self.journal.push((name, old));
        }
    }

    pub fn names(&self) -> std::ops::Range<Name> {
        0..self.slots.len()
    }

    pub fn mark(&mut self) -> Mark {
        self.marks += 1;
        Mark(self.journal.len())
    }

    /// Undoes the assignments since the mark, and returns what they had left in each variable.
    pub fn rewind(&mut self, Mark(start): Mark) -> BTreeMap<Name, Local> {
        self.marks -= 1;
        let mut undone = BTreeMap::new();
        for (name, old) in self.journal.drain(start..).rev() {
            undone.entry(name).or_insert(std::mem::replace(&mut self.slots[name], old));
        }
        undone
    }
}

impl Index<Name> for Locals {
    type Output = Local;

    fn index(&self, name: Name) -> &Local {
        &self.slots[name]
    }
}
