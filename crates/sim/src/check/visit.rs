//! The rules for one instruction's accesses.
//!
//! Two accesses conflict if they overlap and one writes. A conflict is a race unless one of these holds:
//!
//! - The later one knows of the earlier. If only the later uses the asynchronous proxy, it must know by way of a proxy
//!   fence.
//! - They are morally strong: both strong, through one proxy, and each within the other's scope.
//! - The earlier is a strong write, and the later knows of a strong read that observed it.
//! - Both are stores of the same value. Whoever knows of one such store may read.

use warploom_ptx::Space;

use super::clock::{Fact, Order};
use super::graph::Graph;
use super::knowledge::{Knowledge, Question};
use super::records::{Manner, Record};
use super::shadow::{PAGE_BYTES, Page, Run, Shadow};
use super::{Agent, Checker, LaunchHistory, Terms};
use crate::lanes::{Mask, each, first};
use crate::memory::{Intent, is_global, is_in};
use crate::warp::{Misstep, Step};

/// The accesses of one instruction. Addresses are generic, and those of local and parameter memory are ignored.
pub(crate) struct Visit<'a> {
    judge: Judge<'a>,
    global: &'a mut Shadow,
    shared: &'a mut Shadow,
    unwritten: &'a mut Option<Box<Misstep>>,
}

/// Holds an access against earlier ones.
pub(super) struct Judge<'a> {
    pub agents: &'a [Agent],
    pub terms: &'a Terms,
    knowledge: &'a Knowledge,
    graph: &'a mut Graph,
    pub agent: Agent,
    pub record: Record,
    pub address: u64,
    /// An earlier access that every lane is known to follow. The next cell is likely to hold it too.
    passed: Record,
}

impl Checker<'_> {
    /// For weak accesses by these lanes.
    pub fn visit(&mut self, lanes: Mask) -> Visit<'_> {
        self.visit_by_threads(lanes, Manner::new(self.pc, None, 0))
    }

    /// For `ldmatrix` and `stmatrix`.
    pub fn visit_together(&mut self) -> Visit<'_> {
        self.visit_by_threads(Mask::MAX, Manner::new(self.pc, None, Manner::COLLECTIVE))
    }

    pub(super) fn visit_by_threads(&mut self, lanes: Mask, manner: Manner) -> Visit<'_> {
        let warp = self.warp();
        warp.knowledge.busy |= lanes;
        let (agent, time) = (warp.agent, warp.knowledge.time);
        self.visit_as(agent, time, manner)
    }

    pub(super) fn visit_as(&mut self, agent: u32, time: u32, manner: Manner) -> Visit<'_> {
        let LaunchHistory { agents, global, graph, terms } = &mut *self.launch;
        let judge = Judge {
            agents,
            terms,
            knowledge: &self.cluster.warps[self.position].knowledge,
            graph,
            agent: agents[agent as usize],
            record: Record { agent, time, lanes: 0, manner },
            address: 0,
            passed: Record::default(),
        };
        Visit { judge, global, shared: &mut self.cluster.shared, unwritten: &mut self.cluster.unwritten }
    }
}

impl Visit<'_> {
    /// Each lane reads `len` bytes at its own address.
    pub fn read_each(&mut self, addresses: &[u64; 32], len: u64, lanes: Mask) -> Step {
        for (address, step, lanes) in runs(addresses, len, lanes) {
            if step == 0 {
                self.read(address, len, lanes)?;
            } else if !self.try_log(address, len, step, lanes, Intent::Read) {
                each(lanes).try_for_each(|lane| self.read_cells(addresses[lane], len, 1 << lane))?;
            }
        }
        Ok(())
    }

    /// Records the stores that can conflict with nothing, and returns their lanes. The caller makes those, and then
    /// passes the others to [`Visit::store`].
    pub fn plain_stores(&mut self, addresses: &[u64; 32], len: u64, lanes: Mask) -> Mask {
        let mut plain = 0;
        for (address, step, lanes) in runs(addresses, len, lanes) {
            if (step != 0 || lanes.is_power_of_two()) && self.try_log(address, len, step, lanes, Intent::Write) {
                self.global.keep_original(address, len);
                plain |= lanes;
            }
        }
        plain
    }

    #[inline]
    pub fn read(&mut self, address: u64, len: u64, lanes: Mask) -> Step {
        if self.try_log(address, len, 0, lanes, Intent::Read) { Ok(()) } else { self.read_cells(address, len, lanes) }
    }

    #[inline]
    fn try_log(&mut self, address: u64, len: u64, step: u64, lanes: Mask, intent: Intent) -> bool {
        let (offset, record) = (address % PAGE_BYTES, Record { lanes, ..self.judge.record });
        let run = Run { offset: offset as u16, len: len as u16, step: step as u16 };
        let fits = len > 0 && offset + step * u64::from(lanes.count_ones() - 1) + len <= PAGE_BYTES;
        is_global(address) && fits && !record.manner.is_strong() && self.global.try_log(address, run, record, intent)
    }

    #[inline(always)]
    fn read_cells(&mut self, address: u64, len: u64, lanes: Mask) -> Step {
        self.cells(address, len, lanes, |judge, page, cell, unwritten| {
            match page.writes.get(cell) {
                [] => judge.note_unwritten(unwritten),
                [write] if judge.has_passed(write) => {}
                writes => judge.read_after(writes, page.reads.get(cell))?,
            }
            page.reads.add(cell, judge.record, |record| judge.is_foreign(record));
            Ok(())
        })
    }

    /// A write whose bytes are not known yet.
    pub fn write(&mut self, address: u64, len: u64, lanes: Mask) -> Step {
        self.cells(address, len, lanes, |judge, page, cell, _| judge.write(page, cell, || false))
    }

    /// Checks a store, and then makes it, so that the next store can be compared with it.
    ///
    /// # Safety
    ///
    /// `memory` must be valid for reads and writes of as many bytes as `data` has.
    #[inline]
    pub unsafe fn store(&mut self, address: u64, lanes: Mask, memory: *mut u8, data: &[u8]) -> Step {
        if is_global(address) {
            self.global.keep_original(address, data.len() as u64);
        }
        if !self.try_log(address, data.len() as u64, 0, lanes, Intent::Write) {
            self.cells(address, data.len() as u64, lanes, |judge, page, cell, _| {
                let (start, len) = ((judge.address - address) as usize, 1 << page.shift);
                // SAFETY: the caller's promise, and the cell lies within the access.
                judge.write(page, cell, || (start..start + len).all(|at| unsafe { memory.add(at).read() } == data[at]))
            })?;
        }
        // SAFETY: the caller's promise.
        unsafe { memory.copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        Ok(())
    }

    /// An atomic or a reduction. One that `returns` the old value observes the strong writes before it, and so stands
    /// for them from now on.
    pub(super) fn update(&mut self, address: u64, len: u64, lanes: Mask, returns: bool) -> Step {
        self.cells(address, len, lanes, |judge, page, cell, unwritten| {
            if page.writes.get(cell).is_empty() {
                judge.note_unwritten(unwritten);
            }
            page.writes.retain(cell, |write| !(returns && judge.is_morally_strong(write)));
            judge.write(page, cell, || false)
        })
    }

    /// Checks that the lanes know of an mbarrier's initialization.
    pub(super) fn use_mbarrier(&mut self, address: u64, lanes: Mask) -> Step {
        self.cells(address, 8, lanes, |judge, page, cell, _| {
            let inits = page.writes.get(cell);
            let mut unaware = lanes;
            for (init, order) in inits.iter().flat_map(|init| [(init, Order::Ordinary), (init, Order::Finished)]) {
                unaware = judge.unaware(unaware, init, order, true);
            }
            inits.first().filter(|_| unaware != 0).map_or(Ok(()), |init| judge.early_mbarrier(init, unaware))
        })
    }

    #[inline(always)]
    fn cells(
        &mut self,
        address: u64,
        len: u64,
        lanes: Mask,
        mut f: impl FnMut(&mut Judge<'_>, &mut Page, usize, &mut Option<Box<Misstep>>) -> Step,
    ) -> Step {
        if !is_global(address) && !is_in(Space::Shared, address) {
            return Ok(());
        }
        let (judge, end) = (&mut self.judge, address + len);
        let shadow = if is_in(Space::Shared, address) { &mut *self.shared } else { &mut *self.global };
        if is_in(Space::Shared, address) != is_in(Space::Shared, judge.address) {
            judge.passed = Record::default();
        }
        (judge.address, judge.record.lanes) = (address, lanes);
        while judge.address < end {
            let stop = end.min((judge.address / PAGE_BYTES + 1) * PAGE_BYTES);
            let page = shadow.page(judge.address, judge.address | stop);
            while judge.address < stop {
                let cell = ((judge.address % PAGE_BYTES) >> page.shift) as usize;
                f(judge, page, cell, self.unwritten)?;
                judge.address += 1 << page.shift;
            }
        }
        Ok(())
    }
}

/// Divides the lanes into runs within a page, in which each lane's address is that of the one before, or `len` bytes
/// on. Gives the first address of each run, its step and its lanes.
#[inline]
fn runs(addresses: &[u64; 32], len: u64, mut rest: Mask) -> impl Iterator<Item = (u64, u64, Mask)> {
    std::iter::from_fn(move || {
        let (before, address) = (rest, addresses[first(rest)]);
        rest &= rest.checked_sub(1)?;
        let step = if rest != 0 && addresses[first(rest)] == address + len { len } else { 0 };
        let mut next = address + step;
        while rest != 0 && addresses[first(rest)] == next && (step == 0 || !next.is_multiple_of(PAGE_BYTES)) {
            (rest, next) = (rest & (rest - 1), next + step);
        }
        Some((address, step, before & !rest))
    })
}

impl Judge<'_> {
    fn read_after(&mut self, writes: &[Record], reads: &[Record]) -> Step {
        if writes.iter().any(|write| write.manner.is_strong()) {
            let conflict = writes.iter().find_map(|write| self.conflict_with_write(write, reads));
            return conflict.map_or(Ok(()), |(write, lanes)| self.race(Intent::Read, lanes, Intent::Write, &write));
        }
        // Several weak stores are here together only if they stored the same value.
        let mut unaware = self.record.lanes;
        for write in writes {
            unaware &= self.unordered(write, !write.manner.has(Manner::COLLECTIVE));
            if unaware == 0 {
                return Ok(());
            }
        }
        self.race(Intent::Read, unaware, Intent::Write, &writes[0])
    }

    #[inline(always)]
    fn write(&mut self, page: &mut Page, cell: usize, is_unchanged: impl Fn() -> bool) -> Step {
        let (writes, reads) = (page.writes.get(cell), page.reads.get(cell));
        for write in writes {
            let Some((write, lanes)) = self.conflict_with_write(write, reads) else { continue };
            if writes.iter().any(|write| write.manner.has(Manner::UPDATES)) || !is_unchanged() {
                return self.race(Intent::Write, lanes, Intent::Write, &write);
            }
            page.writes.add(cell, self.record, |record| self.is_foreign(record));
            return Ok(());
        }
        for read in reads {
            if let Some((read, lanes)) = self.conflict(read) {
                return self.race(Intent::Write, lanes, Intent::Read, &read);
            }
        }
        if self.record.manner.is_strong() {
            // Other strong accesses need not know of this one, so it cannot stand for those before it.
            page.writes.add(cell, self.record, |record| self.is_foreign(record));
            page.reads.retain(cell, |read| {
                read.manner = read.manner.with(Manner::STALE);
                true
            });
        } else {
            page.writes.set(cell, self.record);
            page.reads.retain(cell, |_| false);
        }
        Ok(())
    }

    /// The earlier access and the lanes that race with it, if any do.
    #[inline]
    fn conflict(&mut self, earlier: &Record) -> Option<(Record, Mask)> {
        let lanes = if self.is_morally_strong(earlier) { 0 } else { self.unordered(earlier, false) };
        (lanes != 0).then_some((*earlier, lanes))
    }

    #[inline]
    fn conflict_with_write(&mut self, write: &Record, reads: &[Record]) -> Option<(Record, Mask)> {
        let (_, lanes) = self.conflict(write)?;
        self.unobserved(write, lanes, reads)
    }

    fn unobserved(&mut self, write: &Record, mut lanes: Mask, reads: &[Record]) -> Option<(Record, Mask)> {
        for read in reads.iter().filter(|read| write.manner.is_strong() && !read.manner.has(Manner::STALE)) {
            if self.are_morally_strong(write, read) {
                lanes &= self.unordered(read, true);
            }
        }
        (lanes != 0).then_some((*write, lanes))
    }

    #[inline]
    fn is_morally_strong(&self, earlier: &Record) -> bool {
        self.record.manner.is_strong() && self.are_morally_strong(earlier, &self.record)
    }

    fn are_morally_strong(&self, a: &Record, b: &Record) -> bool {
        let (one, other) = (self.agents[a.agent as usize], self.agents[b.agent as usize]);
        let distance = one.distance(other);
        a.manner.reaches(distance) && b.manner.reaches(distance) && one.uses_async_proxy() == other.uses_async_proxy()
    }

    /// The lanes of this access that do not follow an earlier one.
    #[inline]
    fn unordered(&mut self, earlier: &Record, any: bool) -> Mask {
        if self.has_passed(earlier) { 0 } else { self.ask(earlier, any) }
    }

    #[inline]
    fn has_passed(&self, earlier: &Record) -> bool {
        (earlier.agent, earlier.time) == (self.passed.agent, self.passed.time)
    }

    fn ask(&mut self, earlier: &Record, any: bool) -> Mask {
        let agent = self.agents[earlier.agent as usize];
        let order = match (agent.uses_async_proxy(), self.agent.uses_async_proxy()) {
            (true, _) => Order::Finished,
            (false, false) => Order::Ordinary,
            (false, true) if is_in(Space::Shared, self.address) => Order::FencedShared,
            (false, true) => Order::FencedGlobal,
        };
        if agent.cluster == self.agent.cluster && self.knowledge.all_know(order, agent.index, earlier.time) {
            self.passed = *earlier;
            return 0;
        }
        self.unaware(self.record.lanes, earlier, order, any)
    }

    pub fn unaware(&mut self, lanes: Mask, earlier: &Record, order: Order, any: bool) -> Mask {
        let Agent { cluster, index, .. } = self.agents[earlier.agent as usize];
        let fact = Fact { agent: index, time: earlier.time, lanes: earlier.lanes };
        let question = Question { order, cluster, fact, is_local: cluster == self.agent.cluster, any };
        self.knowledge.unaware(lanes, question, self.graph)
    }

    #[inline]
    fn is_foreign(&self, record: &Record) -> bool {
        self.agents[record.agent as usize].cluster != self.agent.cluster
    }

    /// The host may have written global memory, but nothing writes shared memory before its block.
    #[inline]
    fn note_unwritten(&self, unwritten: &mut Option<Box<Misstep>>) {
        if is_in(Space::Shared, self.address) && unwritten.is_none() {
            *unwritten = Some(self.unwritten());
        }
    }
}
