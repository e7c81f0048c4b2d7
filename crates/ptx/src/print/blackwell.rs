//! How Blackwell's instructions are spelled.
//!
//! Some take registers of 8 or 128 bits, which have no [`RegClass`](crate::RegClass). Those are printed in a scope that
//! declares one, beside the move that fills or empties it.

use super::instr::COMPLETE_TX;
use super::{Print, Printer};
use crate::{CancelQuery, Convert, Instr, LaunchControl, Pred, Tcgen05, Tcgen05A, Tcgen05Mma, TmemShape, Ty};

/// The register that such a scope declares.
struct Scratch;

impl Print for Scratch {
    fn print(&self, p: &mut Printer<'_>) {
        p.op("%scratch");
    }
}

impl Printer<'_> {
    pub(super) fn tcgen05(&mut self, instr: &Tcgen05) -> &mut Self {
        self.op("tcgen05");
        match instr {
            Tcgen05::Alloc { group, dst, columns } => {
                self.op(".alloc").suffix(*group).op(".sync.aligned.shared::cta.b32").arg(dst).arg(columns)
            }
            Tcgen05::Dealloc { group, tmem, columns } => {
                self.op(".dealloc").suffix(*group).op(".sync.aligned.b32").arg(tmem).arg(columns)
            }
            Tcgen05::RelinquishAllocPermit { group } => {
                self.op(".relinquish_alloc_permit").suffix(*group).op(".sync.aligned")
            }
            Tcgen05::Mma(mma) => self.tcgen05_mma(mma),
            Tcgen05::Cp { group, shape, tmem, descriptor } => {
                self.op(".cp").suffix(*group).suffix(*shape).arg(tmem).arg(descriptor)
            }
            Tcgen05::Commit { group, space, mbar, multicast } => {
                self.op(".commit").suffix(*group).op(".mbarrier::arrive::one").suffix(*space);
                self.flag(multicast.is_some(), ".multicast::cluster").op(".b64").arg(mbar).maybe_arg(multicast)
            }
            Tcgen05::Ld { shape, pack, d, tmem } => {
                self.op(".ld").tmem_shape(*shape, d.len()).flag(*pack, ".pack::16b").op(".b32");
                self.arg(&d[..]).arg(tmem).maybe_arg(&shape.split())
            }
            Tcgen05::St { shape, unpack, tmem, values } => {
                self.op(".st").tmem_shape(*shape, values.len()).flag(*unpack, ".unpack::16b").op(".b32");
                self.arg(tmem).maybe_arg(&shape.split()).arg(&values[..])
            }
            Tcgen05::WaitLd => self.op(".wait::ld.sync.aligned"),
            Tcgen05::WaitSt => self.op(".wait::st.sync.aligned"),
            Tcgen05::FenceBeforeThreadSync => self.op(".fence::before_thread_sync"),
            Tcgen05::FenceAfterThreadSync => self.op(".fence::after_thread_sync"),
        }
    }

    fn tmem_shape(&mut self, shape: TmemShape, registers: usize) -> &mut Self {
        self.op(".sync.aligned.").op(shape.name()).number(".x", registers / shape.registers())
    }

    fn tcgen05_mma(&mut self, mma: &Tcgen05Mma) -> &mut Self {
        self.op(".mma").suffix(mma.group).suffix(mma.kind).flag(mma.scales.is_some(), ".block_scale");
        self.maybe(mma.scales.map(|scales| scales.vector)).arg(&mma.d);
        match &mma.a {
            Tcgen05A::Descriptor(descriptor) => self.arg(descriptor),
            Tcgen05A::Tmem(address) => self.arg(address),
        };
        self.arg(&mma.b).arg(&mma.idesc);
        if let Some(scales) = &mma.scales {
            self.arg(&scales.a).arg(&scales.b);
        }
        self.arg(&mma.accumulate)
    }

    pub(super) fn launch_control(&mut self, instr: &LaunchControl) -> &mut Self {
        match instr {
            LaunchControl::TryCancel { dst, mbar, multicast } => {
                self.op("clusterlaunchcontrol.try_cancel.async.shared::cta").op(COMPLETE_TX);
                self.flag(*multicast, ".multicast::cluster::all").op(".b128").arg(dst).arg(mbar)
            }
            LaunchControl::QueryCancel { query, d, .. } => {
                let ty = if *query == CancelQuery::IsCanceled { Ty::Pred } else { Ty::B32 };
                self.op("clusterlaunchcontrol.query_cancel").suffix(*query).suffix(ty).op(".b128").arg(d).arg(&Scratch)
            }
        }
    }

    /// Prints an instruction that needs a scope, or nothing. Returns whether it did.
    pub(super) fn scoped(&mut self, guard: Option<Pred>, instr: &Instr) -> bool {
        match instr {
            Instr::LaunchControl(query @ LaunchControl::QueryCancel { response, .. }) => {
                self.op("{ .reg .b128 %scratch; ").guard(None).op("mov.b128").arg(&Scratch).arg(&response[..]);
                self.op("; ").guard(guard).launch_control(query)
            }
            Instr::Convert(Convert::Cvt { to, from: Ty::E2m1x2, mods, d, a }) => {
                self.op("{ .reg .b8 %scratch; ").guard(None).op("cvt.u8.u16").arg(&Scratch).arg(a).op("; ");
                self.guard(guard).op("cvt").mods(mods).suffix(*to).op(".e2m1x2").arg(d).arg(&Scratch)
            }
            Instr::Convert(Convert::CvtPair { to: Ty::E2m1x2, mods, d, high, low }) => {
                self.op("{ .reg .b8 %scratch; ").guard(None).op("cvt").mods(mods).op(".e2m1x2.f32");
                self.arg(&Scratch).arg(high).arg(low).op("; ").guard(guard).op("cvt.u16.u8").arg(d).arg(&Scratch)
            }
            _ => return false,
        }
        .op("; }\n");
        true
    }
}
