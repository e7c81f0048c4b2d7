//! Blackwell's products, the copies of their scales, and their commits. The team's leader issues them all.
//!
//! Where two blocks make each product together, only the first block's leader does, and its commits reach both.

use std::ops::Range;

use warploom_ir::tensor::{Listener, Scales};
use warploom_ir::{CompareOp, DType, Type, Value};
use warploom_layout::{MatrixDescriptor, Operand};
use warploom_ptx::{
    self as ptx, Address, BlockScales, CopyShape, MmaKind, Reg, RegClass, ScaleVector, Space, Special, Tcgen05,
    Tcgen05A, Tcgen05Mma, Ty,
};

use super::Emitter;
use super::val::Val;
use crate::unit::{Tickets, Unit};

/// The bits that tell a descriptor from one of `wgmma`, which it otherwise equals.
const VERSION: u64 = 1 << 46;
/// Scales are copied in groups of eight rows of 16 bytes, without a swizzle.
const SCALES: u64 = (128 >> 4) << 32;

/// What a team needs to use tensor memory.
#[derive(Clone)]
pub struct Products {
    pub role: Option<Value>,
    /// The address of the block's first column.
    pub columns: Val,
    tickets: Tickets,
    phases: Vec<Reg>,
}

impl Default for Products {
    fn default() -> Self {
        Self { role: None, columns: Val::ZERO, tickets: Tickets::default(), phases: Vec::new() }
    }
}

/// The barriers that teams await their products on, and the arrivals that each takes.
pub fn ticket_barriers(unit: &Unit) -> impl Iterator<Item = (Range<u32>, u32)> {
    unit.tensor.tickets.iter().map(|&(role, Tickets { offset, count })| {
        let (warps, copies) = role.map_or((unit.warps, 1), |role| (unit.roles[&role].warps, unit.roles[&role].copies));
        (offset..offset + 8 * count * copies, if warps == 1 { 1 } else { warps + 1 })
    })
}

impl Emitter<'_> {
    /// At the start of a role, or with `None` after the prologue.
    pub(super) fn open_products(&mut self, role: Option<Value>) {
        if let Some(&(_, tickets)) = self.unit.tensor.tickets.iter().find(|(own, _)| *own == role) {
            let phases = (0..tickets.count).map(|_| self.code.variable(RegClass::B32, 0)).collect();
            self.team.products = Products { role, columns: self.first_column(), tickets, phases };
        }
    }

    /// Whether this block issues products, which all do unless they are paired.
    pub(super) fn leads_pair(&mut self) -> Val {
        if !self.unit.tensor.paired {
            return Val::TRUE;
        }
        let rank = self.code.mov(RegClass::B32, Special::ClusterCtarank).into();
        self.code.compare(CompareOp::Eq, DType::U32, rank, Val::ZERO)
    }

    fn issue(&mut self, instr: impl Into<Tcgen05>) {
        let leads = self.leads_pair();
        let guard = self.code.both(self.team.leader, leads);
        self.code.guarded(guard, instr.into());
    }

    fn column(&mut self, view: Value, offset: u32) -> Address {
        self.code.address(self.scalar(view).offset(DType::U32, offset), DType::U32)
    }

    /// The descriptor of the start of a view, in a register that is not hoisted out of loops.
    fn describe(&mut self, view: Value, bits: u64) -> Reg {
        // The field holds bits 4 to 17 of the address, which leaves out a cluster's rank.
        let start = self.scalar(view);
        let base = self.code.mask(DType::U32, Val { add: 0, ..start }, 0x3fff0);
        let low =
            self.code.shift_right(DType::U32, base, 4).offset(DType::U32, (start.add >> 4) + i64::from(bits as u32));
        let halves =
            [self.code.operand(low, DType::U32), self.code.mov(RegClass::B32, ((bits | VERSION) >> 32) as u32).into()];
        let whole = self.code.join(RegClass::B64, halves);
        self.code.variable(RegClass::B64, whole)
    }

    fn moved_on(&mut self, descriptor: Reg, bytes: u32) -> ptx::Operand {
        self.code.binary(ptx::BinaryOp::Add, Ty::U64, descriptor, bytes >> 4).into()
    }

    /// The descriptor of an operand's share that starts at this position.
    fn share(&mut self, (start, descriptor): &(Reg, MatrixDescriptor), [row, column]: [u32; 2]) -> ptx::Operand {
        let plain = &descriptor.plain;
        self.moved_on(*start, plain.offsets().apply(row * plain.space().shape()[1] + column) * plain.elem_bytes())
    }

    pub(super) fn mma(&mut self, [a, b]: [Value; 2], to: Value, accumulate: Value, scales: Option<Scales>) {
        let (f, plan) = (self.f, &self.unit.tensor);
        let [rows, width] = plan.extents(f, to);
        let [left, right] = [(a, Operand::A, rows), (b, Operand::B, width)].map(|(view, operand, extent)| {
            matches!(f.ty(view), Type::Shared(_)).then(|| {
                let descriptor = MatrixDescriptor::new(&self.unit.views[&view], operand, extent);
                let descriptor = descriptor.expect("the operand was laid out for the tensor cores");
                (self.describe(view, descriptor.bits()), descriptor)
            })
        });
        let right = right.expect("B is in shared memory");
        let formats = scales.map_or([f.dtype(a), f.dtype(b)], |scales| scales.formats);
        let (kind, types) = kind_and_types(formats, scales.map(|own| (f.dtype(own.a), own.per_step)));
        let transposed = [left.as_ref().is_some_and(|left| left.1.transposed), right.1.transposed].map(u32::from);
        let blocks = 1 + u32::from(plan.paired);
        let form =
            types | transposed[0] << 15 | transposed[1] << 16 | (blocks * width / 8) << 17 | (blocks * rows / 16) << 24;

        let (depth, first) = (32 / self.unit.elem_bytes(a), self.code.bits(self.scalar(accumulate), DType::Bool));
        let corners = (0..f.shape(a)[0]).step_by(rows as usize);
        let corners = corners.flat_map(|m| (0..f.shape(b)[1]).step_by(width as usize).map(move |n| (m, n)));
        self.code.push(Tcgen05::FenceAfterThreadSync);
        for (m, n) in corners {
            for k in (0..f.shape(a)[1]).step_by(depth as usize) {
                let a = match &left {
                    Some(left) => Tcgen05A::Descriptor(self.share(left, [m, k])),
                    None => Tcgen05A::Tmem(self.column(a, plan.views[&a].column([m, k]))),
                };
                // A cell has four scales of a row, and the instruction says with which it starts.
                let scale = scales.map_or(0, |scales| k / depth * scales.per_step);
                let scales = scales.map(|Scales { a, b, per_step, .. }| {
                    let [a, b] =
                        [(a, m), (b, n)].map(|(view, row)| self.column(view, plan.views[&view].column([row, scale])));
                    let vector = [ScaleVector::X1, ScaleVector::X2, ScaleVector::X4][per_step.ilog2() as usize];
                    BlockScales { vector, a, b }
                });
                let idesc = self.code.mov(RegClass::B32, form | (scale % 4) << 4 | (scale % 4) << 29).into();
                let (b, d) = (self.share(&right, [k, n]), self.column(to, plan.views[&to].column([m, n])));
                let accumulate = if k == 0 { first } else { 1.into() };
                self.issue(Tcgen05Mma { group: self.cta_group(), kind, d, a, b, idesc, scales, accumulate });
            }
        }
    }

    pub(super) fn copy_scales(&mut self, to: Value, from: Value) {
        let copies = self.unit.tensor.views[&to].copies(&self.unit.views[&from]).expect("the scales were laid out so");
        let start = self.describe(from, SCALES);
        self.code.push(Tcgen05::FenceAfterThreadSync);
        for (bytes, column) in copies {
            let (descriptor, tmem) = (self.moved_on(start, bytes), self.column(to, column));
            self.issue(Tcgen05::Cp { group: self.cta_group(), shape: CopyShape::L32x128bAllWarps, tmem, descriptor });
        }
    }

    fn own_barrier(&mut self, ticket: usize) -> Val {
        let tickets = self.team.products.tickets;
        self.indexed(tickets.offset + 8 * ticket as u32, self.team.copy, 8 * tickets.count)
    }

    pub(super) fn commit(&mut self, listener: Listener) {
        let (barrier, everywhere) = match listener {
            Listener::Ticket(ticket) => (self.own_barrier(ticket), self.unit.tensor.paired),
            Listener::Full { slot, .. } => (self.team.claimed[&slot], self.unit.tensor.paired),
            Listener::Empty { pipe, slot } => {
                let plan = &self.unit.pipes[pipe.0];
                (self.indexed(plan.empty().start, self.scalar(slot), 8), plan.multicast)
            }
        };
        // Every warp arrives too. One that did not could fall two phases behind, and then wait for ever.
        if matches!(listener, Listener::Ticket(_)) && self.team.warps > 1 {
            self.arrive(self.team.elected, barrier);
        }
        let multicast = everywhere.then(|| self.code.mov(RegClass::B16, (1 << self.unit.options.cluster) - 1).into());
        let mbar = self.code.address(barrier, DType::U32);
        self.issue(Tcgen05::Commit { group: self.cta_group(), space: Space::SharedCluster, mbar, multicast });
    }

    pub(super) fn await_products(&mut self, ticket: usize) {
        let barrier = self.own_barrier(ticket);
        self.wait_and_flip(barrier, self.team.products.phases[ticket]);
        self.code.push(Tcgen05::FenceAfterThreadSync);
    }
}

/// The kind of a product, and the bits of its instruction descriptor that give types. `scales` has the type of the
/// scales and how many there are in a step.
fn kind_and_types([a, b]: [DType; 2], scales: Option<(DType, u32)>) -> (MmaKind, u32) {
    let code = |dtype: DType| match dtype {
        DType::F32 => 2,
        DType::BF16 | DType::F8E5M2 | DType::I8 => 1,
        DType::U8 => u32::from(scales.is_some()),
        _ => 0,
    };
    let kind = match (a, scales) {
        (DType::U8, Some((_, 4))) => MmaKind::Mxf4nvf4,
        (DType::U8, Some(_)) => MmaKind::Mxf4,
        (_, Some(_)) => MmaKind::Mxf8f6f4,
        (DType::F32, _) => MmaKind::Tf32,
        (DType::F16 | DType::BF16, _) => MmaKind::F16,
        (DType::I8 | DType::U8, _) => MmaKind::I8,
        _ => MmaKind::F8f6f4,
    };
    let others = match scales {
        Some((dtype, _)) => u32::from(dtype == DType::U8) << 23,
        None => (1 + u32::from(a.is_int())) << 4,
    };
    (kind, code(a) << 7 | code(b) << 10 | others)
}
