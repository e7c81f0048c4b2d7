//! Puts the checker's findings into words.

use warploom_ptx::Space;

use super::clock::Order;
use super::records::{Manner, Record};
use super::visit::Judge;
use super::{Agent, Stream};
use crate::FaultKind;
use crate::lanes::{Mask, first};
use crate::memory::{Intent, RANK_SHIFT, is_in};
use crate::warp::{Misstep, Origin, Step, Stop};

impl Judge<'_> {
    /// `lanes` are those of this access that race.
    #[cold]
    pub fn race(&mut self, intent: Intent, lanes: Mask, earlier_intent: Intent, earlier: &Record) -> Step {
        let other = self.agents[earlier.agent as usize];
        let crosses_proxies = self.agent.uses_async_proxy() && !other.uses_async_proxy();
        let reason = if crosses_proxies && self.unaware(lanes, earlier, Order::Ordinary, false) == 0 {
            "there is no proxy fence between them"
        } else if other.stream.is_some() {
            "no wait for that comes before this"
        } else if self.record.manner.is_strong() && earlier.manner.is_strong() && !crosses_proxies {
            "their scopes do not include each other"
        } else {
            "nothing orders them"
        };
        let (this, that) = (name(self.agent, self.record.manner, intent), name(other, earlier.manner, earlier_intent));
        self.blame(format!("{this} of {} races with {that}: {reason}", self.place()), lanes, earlier)
    }

    #[cold]
    pub fn early_mbarrier(&mut self, init: &Record, lanes: Mask) -> Step {
        let message = format!("a use of the mbarrier at {} races with its initialization", self.place());
        self.blame(message, lanes, init)
    }

    #[cold]
    pub fn unwritten(&self) -> Box<Misstep> {
        let access = name(self.agent, self.record.manner, Intent::Read);
        let message = format!("{access} of {}, which nothing has written", self.place());
        let origin = Some(origin(self.agent, first(self.record.lanes), self.record.manner.pc()));
        Box::new(Misstep { origin, ..Misstep::new(FaultKind::Uninitialized, message) })
    }

    fn blame(&mut self, message: String, lanes: Mask, earlier: &Record) -> Step {
        let (lane, other) = (first(lanes), self.agents[earlier.agent as usize]);
        // A thread does not race with itself, so of several lanes another is named, and one that is not known of.
        let mut suspects = earlier.lanes;
        if earlier.agent == self.record.agent && suspects != 1 << lane {
            suspects &= !(1 << lane);
        }
        let mut is_unknown = |&suspect: &usize| {
            self.unaware(1 << lane, &Record { lanes: 1 << suspect, ..*earlier }, Order::Ordinary, false) != 0
        };
        let suspect = crate::lanes::each(suspects).find(&mut is_unknown).unwrap_or(first(suspects));
        let earlier = Some((other.cluster, origin(other, suspect, earlier.manner.pc())));
        Err(Stop::Fault(Box::new(Misstep { lane: Some(lane), earlier, ..Misstep::new(FaultKind::Race, message) })))
    }

    fn place(&self) -> String {
        if is_in(Space::Shared, self.address) {
            let (rank, offset) = (self.address as u32 >> RANK_SHIFT, self.address as u32 % (1 << RANK_SHIFT));
            let byte = match offset.checked_sub(self.terms.dynamic_shared) {
                Some(offset) => format!("byte {offset} of shared memory"),
                None => format!("byte {} of static shared memory", offset - crate::memory::SHARED_START),
            };
            return if rank == self.agent.rank.into() { byte } else { format!("{byte} in the block of rank {rank}") };
        }
        match self.terms.regions.iter().find(|(range, _)| range.contains(&self.address)) {
            Some((range, name)) => format!("byte {} of `{name}`", self.address - range.start),
            None => "one of the module's variables".into(),
        }
    }
}

pub(super) fn origin(agent: Agent, lane: usize, pc: u32) -> Origin {
    Origin { rank: agent.rank.into(), warp: agent.warp.into(), lane, pc }
}

fn name(agent: Agent, manner: Manner, intent: Intent) -> String {
    let verb = match intent {
        _ if manner.has(Manner::UPDATES) => "update",
        Intent::Read => "read",
        Intent::Write => "write",
    };
    match agent.stream {
        None if manner.has(Manner::UPDATES) => "an atomic update".into(),
        None => format!("a {verb}"),
        Some(Stream::Copies) => format!("a cp.async's {verb}"),
        Some(Stream::Wgmma) => format!("a wgmma's {verb}"),
        Some(Stream::StoreReads | Stream::StoreWrites) => format!("a TMA store's {verb}"),
        Some(Stream::Loads) => format!("a TMA load's {verb}"),
        Some(Stream::TensorCore | Stream::TensorIssues | Stream::TensorLoads | Stream::TensorStores) => {
            format!("a tcgen05 instruction's {verb}")
        }
        Some(Stream::Responses) => format!("a try_cancel's {verb}"),
        Some(Stream::Sends) => format!("an st.async's {verb}"),
    }
}
