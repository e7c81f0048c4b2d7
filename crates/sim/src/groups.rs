//! The queue behind `commit_group` and `wait_group`, for `cp.async`, bulk stores and `wgmma`.

use crate::lanes::{Mask, each};

/// The unfinished work of one warp, oldest first. Each lane numbers its own groups.
pub(crate) struct Groups<T> {
    committed: [u64; 32],
    pending: Vec<Item<T>>,
}

struct Item<T> {
    lane: usize,
    group: u64,
    work: T,
}

impl<T> Default for Groups<T> {
    fn default() -> Self {
        Groups { committed: [0; 32], pending: Vec::new() }
    }
}

impl<T> Groups<T> {
    pub fn push(&mut self, lane: usize, work: T) {
        self.pending.push(Item { lane, group: self.committed[lane], work });
    }

    pub fn commit(&mut self, lanes: Mask) {
        each(lanes).for_each(|lane| self.committed[lane] += 1);
    }

    /// Whether these lanes have committed work outside their latest `keep` groups.
    pub fn any_due(&self, lanes: Mask, keep: u32) -> bool {
        self.pending.iter().any(due(self.committed, lanes, keep))
    }

    pub fn take_due(&mut self, lanes: Mask, keep: u32) -> impl Iterator<Item = T> {
        let due = due(self.committed, lanes, keep);
        self.pending.extract_if(.., move |item| due(item)).map(|item| item.work)
    }

    /// Moves the work that is due on to its next stage, in a queue that is committed in step with this one.
    pub fn advance_due<U>(&mut self, lanes: Mask, keep: u32, next: &mut Groups<U>, mut advance: impl FnMut(T) -> U) {
        let due = due(self.committed, lanes, keep);
        let items = self.pending.extract_if(.., |item| due(item));
        next.pending.extend(items.map(|Item { lane, group, work }| Item { lane, group, work: advance(work) }));
    }

    /// Takes work whether or not it is committed.
    pub fn take_if(&mut self, wanted: impl Fn(usize, &T) -> bool) -> impl Iterator<Item = T> {
        self.pending.extract_if(.., move |item| wanted(item.lane, &item.work)).map(|item| item.work)
    }

    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    pub fn oldest(&self) -> Option<&T> {
        self.pending.first().map(|item| &item.work)
    }
}

fn due<T>(committed: [u64; 32], lanes: Mask, keep: u32) -> impl Fn(&Item<T>) -> bool {
    move |item| lanes >> item.lane & 1 != 0 && item.group + u64::from(keep) < committed[item.lane]
}
