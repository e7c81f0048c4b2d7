//! The division of a block's warps among roles, their barriers and their turns.

use rustc_hash::FxHashMap;
use warploom_ir::{BinaryOp, Block, CompareOp, DType, Inst, PipeId, Value};
use warploom_ptx::{
    self as ptx, Arith, Barrier, Control, Mbarrier, MbarrierOp, Memory, Reg, RegClass, ShflMode, Space, Ty, Warp,
};

use super::Emitter;
use super::code::Code;
use super::pipes::{Cursor, Position};
use super::tcgen05::{Products, ticket_barriers};
use super::val::Val;
use crate::error::Result;
use crate::unit::{RolePlan, Unit};

/// The threads that run the current code: the whole block, or one copy of a role.
#[derive(Clone)]
pub struct Team {
    pub plan: RolePlan,
    pub warps: u32,
    pub copy: Val,
    /// Indices within the team. ptxas knows `warp` to be uniform.
    pub thread: Val,
    pub warp: Val,
    /// Holds in one lane of each warp.
    pub elected: Val,
    /// Holds in that lane of the first warp.
    pub leader: Val,
    /// The team's place in the pipes that it pushes to, and in those that it pops from.
    pub pushing: FxHashMap<PipeId, Cursor>,
    pub popping: FxHashMap<PipeId, Position>,
    /// The full barrier of each claimed slot.
    pub claimed: FxHashMap<Value, Val>,
    /// The phase of each of the team's own loads, and of its turn.
    pub tickets: Vec<Reg>,
    turn: Option<Reg>,
    /// Its place among those that take turns.
    seat: Val,
    pub products: Products,
}

impl Team {
    pub fn whole_block(code: &mut Code, unit: &Unit) -> Self {
        let thread = code.mov(RegClass::B32, ptx::Special::TidX);
        let thread = code.restrict(thread, below(32 * unit.warps)).into();
        let (own, warp, elected) =
            (code.shift_right(DType::U32, thread, 5), code.fresh(RegClass::B32), code.fresh(RegClass::Pred));
        let own = code.register(own, DType::U32);
        if unit.options.issuing.unshuffled {
            code.assign(warp, own);
        } else {
            code.push(Warp::shfl(ShflMode::Idx, warp, own, 0));
        }
        if code.target.since_hopper() {
            code.push(Warp::Elect { leader: None, d: elected, mask: (-1).into() });
        } else {
            let lane = code.mov(RegClass::B32, ptx::Special::Laneid);
            code.push(Arith::setp(ptx::Compare::Eq, Ty::U32, elected, lane, 0));
        }
        let warp = if unit.warps == 1 { Val::ZERO } else { code.restrict(warp, below(unit.warps)).into() };
        let plan = RolePlan { warps: unit.warps, copies: 1, tickets: unit.tickets, ..RolePlan::default() };
        Self::new(code, plan, Val::ZERO, [thread, warp, elected.into()])
    }

    fn new(code: &mut Code, plan: RolePlan, copy: Val, [thread, warp, elected]: [Val; 3]) -> Self {
        let first = code.compare(CompareOp::Eq, DType::U32, warp, Val::ZERO);
        let leader = code.both(elected, first);
        let tickets = (0..plan.tickets.count).map(|_| code.variable(RegClass::B32, 0)).collect();
        let seat = if plan.staggered { code.shift_right(DType::U32, warp, 2) } else { copy };
        // The first taker's first wait names the phase before any, and so passes.
        let turn = plan.turns.map(|_| {
            let starts = code.compare(CompareOp::Eq, DType::U32, seat, Val::ZERO);
            let phase = code.cast(starts, DType::Bool, DType::U32);
            let phase = code.bits(phase, DType::U32);
            code.variable(RegClass::B32, phase)
        });
        let (pushing, popping, claimed, products) = Default::default();
        Self {
            warps: plan.warps,
            plan,
            copy,
            thread,
            warp,
            elected,
            leader,
            pushing,
            popping,
            claimed,
            tickets,
            turn,
            seat,
            products,
        }
    }
}

/// The bits that a number below `limit` can have.
fn below(limit: u32) -> u64 {
    u64::from(limit.next_power_of_two() - 1)
}

impl<'a> Emitter<'a> {
    /// Sets up the mbarriers, and makes that visible to TMA and to every thread that will use them.
    pub(super) fn prologue(&mut self) {
        let unit = self.unit;
        let mut barriers: Vec<(std::ops::Range<u32>, u32)> = ticket_barriers(unit).collect();
        barriers.extend(self.responses.iter().flat_map(|responses| responses.barriers()));
        let mut words: Vec<(u32, i32)> = Vec::new();
        for plan in &unit.pipes {
            let Some(producer) = plan.producer else { continue };
            let readers = plan.consumers.iter().map(|role| &unit.roles[role]);
            let readers: u32 = readers.map(|role| role.warps * if plan.directed { 1 } else { role.copies }).sum();
            let blocks = if plan.multicast && !plan.paired { unit.options.cluster } else { 1 };
            barriers.push((plan.empty(), (readers + plan.commits) * blocks));
            let writers = if plan.published { unit.roles[&producer].warps } else { 1 };
            barriers.push((plan.full(), writers + u32::from(plan.committed)));
            words.extend(plan.ends().step_by(4).filter(|_| plan.closes).map(|word| (word, -1)));
        }
        for role in unit.roles.values().chain([&self.team.plan]) {
            barriers.push((role.tickets.offset..role.tickets.offset + 8 * role.tickets.count * role.copies, 1));
            let (takers, warps) = role.takers();
            barriers.extend(role.turns.map(|turns| (turns..turns + 8 * takers, warps)));
            words.extend(role.turns.map(|turns| (turns + 8 * takers, 0)));
        }
        for mailbox in &unit.mailboxes {
            barriers.push((mailbox.barriers(), 1 + if mailbox.repeats { unit.options.cluster } else { 0 }));
        }
        self.exchanges = unit.mailboxes.iter().map(|_| self.code.variable(RegClass::B32, 0)).collect();
        barriers.retain(|(offsets, _)| !offsets.is_empty());
        barriers.sort_by_key(|(offsets, _)| offsets.start);
        words.sort_unstable();

        for map in 0..self.maps.len() {
            let map = self.tensor_map(map);
            self.code.guarded(self.team.leader, ptx::Tma::PrefetchMap { map });
        }
        for (offsets, count) in &barriers {
            for offset in offsets.clone().step_by(8) {
                let barrier = self.shared.offset(DType::U32, offset);
                self.mbarrier(self.team.leader, barrier, MbarrierOp::Init { count: (*count).into() });
            }
        }
        for (offset, word) in words {
            self.write_word(self.shared.offset(DType::U32, offset), Val::constant(word.into()), Space::Shared.into());
        }
        self.allocate_columns();
        if !barriers.is_empty() {
            if !self.maps.is_empty() {
                self.code.push(Barrier::FenceProxyAsync { space: Space::Shared });
            }
            // Other blocks need only the mbarriers, whose own fence is far cheaper than a release of everything.
            if self.joins_late() {
                self.code.push(Barrier::FenceMbarrierInit);
                self.code.push(Barrier::ClusterArrive { relaxed: true, aligned: true });
            } else if self.spans_cluster() || !unit.mailboxes.is_empty() {
                self.code.push(Barrier::FenceMbarrierInit);
                self.cluster_barrier(true);
            }
            self.barrier();
        }
        self.open_products(None);
    }

    /// No block may end while another can still arrive on its barriers.
    pub(super) fn epilogue(&mut self) {
        self.free_columns();
        if self.spans_cluster() && !self.unit.tensor.paired {
            self.cluster_barrier(true);
        }
    }

    pub(super) fn spans_cluster(&self) -> bool {
        self.responses.is_some() && self.unit.options.cluster > 1 || self.unit.pipes.iter().any(|plan| plan.multicast)
    }

    pub(super) fn cluster_barrier(&mut self, relaxed: bool) {
        self.code.push(Barrier::ClusterArrive { relaxed, aligned: true });
        self.code.push(Barrier::ClusterWait { aligned: true });
    }

    /// Waits for the rest of the team.
    pub(super) fn barrier(&mut self) {
        let plan = &self.team.plan;
        if plan.warps == 1 {
            return self.code.push(Barrier::WarpSync { mask: (-1).into() });
        }
        let threads = (plan.barrier > 0).then(|| (32 * plan.warps).into());
        let id = self.code.operand(self.team.copy.offset(DType::U32, plan.barrier), DType::U32);
        self.code.push(Barrier::Sync { id, threads });
    }

    pub(super) fn roles(&mut self, inst: &'a Inst, last: bool) -> Result {
        let unit = self.unit;
        let plan = |block: &Block| &unit.roles[&block.args[0]];
        let mut blocks: Vec<&'a Block> = inst.blocks.iter().collect();
        blocks.sort_by_key(|block| plan(block).first_warp);
        let (end, mut traded) = (self.code.label(), false);
        for block in blocks {
            self.locate(inst.span);
            let (plan, next) = (plan(block), self.code.label());
            // Small roles share warpgroups, all of whose warps must run one and the same `setmaxnreg`.
            let whole = plan.warps.is_multiple_of(4);
            if !whole && !std::mem::replace(&mut traded, true) {
                self.trade_registers(plan);
            }
            let limit = plan.first_warp + plan.warps * plan.copies;
            if limit < unit.warps {
                let mine = self.code.compare(CompareOp::Lt, DType::U32, self.team.warp, Val::constant(limit.into()));
                self.branch_unless(mine, next);
            }
            self.scoped(false, |this| {
                if whole {
                    this.trade_registers(plan);
                }
                this.role(block, plan)
            })?;
            self.code.branch(None, end);
            self.code.place(next);
        }
        self.code.place(end);
        if !last {
            self.barrier();
        }
        Ok(())
    }

    fn trade_registers(&mut self, plan: &RolePlan) {
        if let (Some(count), Some(start)) = (plan.registers, self.unit.registers) {
            self.code.push(Control::Setmaxnreg { increase: count > start, count });
        }
    }

    fn role(&mut self, block: &'a Block, plan: &RolePlan) -> Result {
        let Team { thread, warp, elected, .. } = self.team;
        // Each index is moved to a register of its own, since its bounds hold only in this role.
        let mut within = |index: Val, unit: u32, op: BinaryOp, limit: u32| {
            let from_first = index.offset(DType::U32, -i64::from(plan.first_warp * unit));
            let size = Val::constant((plan.warps * unit).into());
            let part = if plan.copies == 1 { from_first } else { self.code.integer(op, DType::U32, from_first, size) };
            let part = self.code.bits(part, DType::U32);
            let own = self.code.variable(RegClass::B32, part);
            if limit == 1 { Val::ZERO } else { self.code.restrict(own, below(limit)).into() }
        };
        let copy = within(warp, 1, BinaryOp::Div, plan.copies);
        let indices =
            [within(thread, 32, BinaryOp::Rem, 32 * plan.warps), within(warp, 1, BinaryOp::Rem, plan.warps), elected];
        let team = Team::new(&mut self.code, plan.clone(), copy, indices);
        let outer = std::mem::replace(&mut self.team, team);
        self.define(block.args[0], [copy]);
        self.open_pipes(block.args[0]);
        self.open_products(Some(block.args[0]));
        self.block(block, false)?;
        self.team = outer;
        Ok(())
    }

    fn turn_of(&mut self, copy: Val) -> Val {
        self.indexed(self.team.plan.turns.expect("the role takes turns"), copy, 8)
    }

    pub(super) fn take_turn(&mut self) {
        let (barrier, phase) = (self.turn_of(self.team.seat), self.team.turn.expect("the role takes turns"));
        self.wait_and_flip(barrier, phase);
    }

    pub(super) fn pass_turn(&mut self) {
        let next = self.team.seat.offset(DType::U32, 1);
        let next = self.code.integer(BinaryOp::Rem, DType::U32, next, Val::constant(self.team.plan.takers().0.into()));
        let barrier = self.turn_of(next);
        self.arrive(self.team.elected, barrier);
    }

    /// The copy that holds the turn may read and change the count of those that have ended.
    pub(super) fn leave_turns(&mut self) {
        let copies = Val::constant(self.team.plan.copies.into());
        let (counter, again) = (self.turn_of(copies), self.code.label());
        let own = self.code.variable(RegClass::B32, 1);
        self.code.place(again);
        self.take_turn();
        let (before, ended) = (self.read_word(counter, Space::Shared.into()), self.code.fresh(RegClass::B32));
        self.code.push(Arith::binary(ptx::BinaryOp::Add, Ty::U32, ended, before, own));
        self.code.assign(own, 0);
        self.barrier();
        self.write_word(counter, ended.into(), Space::Shared.into());
        self.pass_turn();
        let all = self.code.compare(CompareOp::Eq, DType::U32, ended.into(), copies);
        self.branch_unless(all, again);
    }

    pub(super) fn mbarrier(&mut self, guard: Val, barrier: Val, op: MbarrierOp) {
        let addr = self.code.address(barrier, DType::U32);
        self.code.guarded(guard, Mbarrier::shared(addr, op));
    }

    /// The leader writes a word of shared memory.
    pub(super) fn write_word(&mut self, address: Val, word: Val, access: ptx::Access) {
        let (addr, values) =
            (self.code.address(address, DType::U32), vec![self.code.register(word, DType::U32).into()]);
        self.code.guarded(self.team.leader, Memory::Store { access, ty: Ty::B32, addr, values });
    }

    pub(super) fn read_word(&mut self, address: Val, access: ptx::Access) -> Reg {
        let (addr, word) = (self.code.address(address, DType::U32), self.code.fresh(RegClass::B32));
        self.code.push(Memory::Load { access, ty: Ty::B32, d: vec![word], addr });
        let uniform = self.made_uniform(word.into(), DType::U32);
        self.code.register(uniform, DType::U32)
    }
}
