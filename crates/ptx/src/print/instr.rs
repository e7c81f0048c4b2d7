//! How each instruction is spelled.

use super::{Both, Printer, TensorAddress};
use crate::{
    Access, Address, Arith, AtomicOp, Barrier, BarrierOp, Control, Convert, CtaGroup, Instr, Keyword, Matrix, Mbarrier,
    MbarrierOp, Memory, Mods, Operand, Space, Tma, Ty, VoteMode, Warp, Wgmma, WgmmaA,
};

pub(super) const COMPLETE_TX: &str = ".mbarrier::complete_tx::bytes";
const CACHE_HINT: &str = ".L2::cache_hint";

impl Printer<'_> {
    pub(super) fn instr(&mut self, instr: &Instr) {
        match instr {
            Instr::Arith(instr) => self.arith(instr),
            Instr::Convert(instr) => self.convert(instr),
            Instr::Memory(instr) => self.memory(instr),
            Instr::Barrier(instr) => self.barrier(instr),
            Instr::Mbarrier(instr) => self.mbarrier(instr),
            Instr::Warp(instr) => self.warp(instr),
            Instr::Tma(instr) => self.tma(instr),
            Instr::Matrix(instr) => self.matrix(instr),
            Instr::Tcgen05(instr) => self.tcgen05(instr),
            Instr::LaunchControl(instr) => self.launch_control(instr),
            Instr::Control(instr) => self.control(instr),
        };
    }

    pub(super) fn mods(&mut self, mods: &Mods) -> &mut Self {
        self.maybe(mods.round).flag(mods.ftz, ".ftz").flag(mods.sat, ".sat").flag(mods.nan, ".NaN");
        self.flag(mods.satfinite, ".satfinite").flag(mods.relu, ".relu")
    }

    fn arith(&mut self, instr: &Arith) -> &mut Self {
        match instr {
            Arith::Unary { op, ty, mods, d, a } => self.op(op.name()).mods(mods).suffix(*ty).arg(d).arg(a),
            Arith::Binary { op, ty, mods, d, a, b } => self.op(op.name()).mods(mods).suffix(*ty).arg(d).arg(a).arg(b),
            Arith::Ternary { op, ty, mods, d, a, b, c } => {
                self.op(op.name()).mods(mods).suffix(*ty).arg(d).arg(a).arg(b).arg(c)
            }
            Arith::Bfi { ty, d, insert, base, pos, len } => {
                self.op("bfi").suffix(*ty).arg(d).arg(insert).arg(base).arg(pos).arg(len)
            }
            Arith::Lop3 { d, a, b, c, table } => {
                self.op("lop3.b32").arg(d).arg(a).arg(b).arg(c).arg(&u32::from(*table))
            }
            Arith::Setp { cmp, ty, ftz, d, a, b, combine } => {
                self.op("setp").suffix(*cmp).maybe(combine.map(|(op, _)| op)).flag(*ftz, ".ftz").suffix(*ty);
                self.arg(d).arg(a).arg(b).maybe_arg(&combine.map(|(_, p)| p))
            }
            Arith::Selp { ty, d, a, b, p } => self.op("selp").suffix(*ty).arg(d).arg(a).arg(b).arg(p),
        }
    }

    fn convert(&mut self, instr: &Convert) -> &mut Self {
        match instr {
            Convert::Mov { ty, d, a } => self.op("mov").suffix(*ty).arg(d).arg(a),
            Convert::Pack { ty, d, parts } => self.op("mov").suffix(*ty).arg(d).arg(&parts[..]),
            Convert::Unpack { ty, parts, a } => self.op("mov").suffix(*ty).arg(&parts[..]).arg(a),
            Convert::Cvt { to, from, mods, d, a } => self.op("cvt").mods(mods).suffix(*to).suffix(*from).arg(d).arg(a),
            Convert::CvtPair { to, mods, d, high, low } => {
                self.op("cvt").mods(mods).suffix(*to).op(".f32").arg(d).arg(high).arg(low)
            }
            Convert::Cvta { space, to_space, d, a } => {
                self.op("cvta").flag(*to_space, ".to").suffix(*space).op(".u64").arg(d).arg(a)
            }
            Convert::Mapa { space, ty, d, a, rank } => {
                self.op("mapa").suffix(*space).suffix(*ty).arg(d).arg(a).arg(rank)
            }
        }
    }

    fn access(&mut self, access: &Access) -> &mut Self {
        self.maybe(access.sem).maybe(access.scope).suffix(access.space).maybe(access.cache).flag(access.nc, ".nc");
        self.maybe(access.eviction).flag(access.policy.is_some(), CACHE_HINT).maybe(access.prefetch)
    }

    fn vector(&mut self, len: usize, ty: Ty) -> &mut Self {
        if len > 1 {
            self.number(".v", len);
        }
        self.suffix(ty)
    }

    fn memory(&mut self, instr: &Memory) -> &mut Self {
        match instr {
            Memory::Load { access, ty, d, addr } => {
                self.op("ld").access(access).vector(d.len(), *ty).values(d).arg(addr).maybe_arg(&access.policy)
            }
            Memory::Store { access, ty, addr, values } => {
                self.op("st").access(access).vector(values.len(), *ty);
                self.arg(addr).values(values).maybe_arg(&access.policy)
            }
            Memory::Atomic { op, access, ty, d, addr, compare, values } => {
                let noftz = matches!(ty.half().unwrap_or(*ty), Ty::F16 | Ty::Bf16) && *op != AtomicOp::Cas;
                self.op(if d.is_empty() { "red" } else { "atom" }).access(access).suffix(*op).flag(noftz, ".noftz");
                self.vector(values.len(), *ty);
                if !d.is_empty() {
                    self.values(d);
                }
                self.arg(addr).maybe_arg(compare).values(values).maybe_arg(&access.policy)
            }
            Memory::StoreAsync { ty, addr, values, mbar } => {
                self.op("st.async.weak.shared::cluster").op(COMPLETE_TX).vector(values.len(), *ty);
                self.arg(addr).values(values).arg(mbar)
            }
            Memory::CpAsync { cache, dst, src, bytes, src_bytes, policy } => {
                self.op("cp.async").suffix(*cache).op(".shared.global").flag(policy.is_some(), CACHE_HINT);
                self.arg(dst).arg(src).arg(bytes).maybe_arg(src_bytes).maybe_arg(policy)
            }
            Memory::CpAsyncCommit => self.op("cp.async.commit_group"),
            Memory::CpAsyncWait { pending } => self.op("cp.async.wait_group").arg(pending),
            Memory::CpAsyncWaitAll => self.op("cp.async.wait_all"),
            Memory::CpAsyncArrive { noinc, mbar } => {
                self.op("cp.async.mbarrier.arrive").flag(*noinc, ".noinc").op(".shared.b64").arg(mbar)
            }
            Memory::Prefetch { addr } => self.op("prefetch.global.L2").arg(addr),
            Memory::CreatePolicy { priority, d } => {
                self.op("createpolicy.fractional").suffix(*priority).op(".b64").arg(d)
            }
        }
    }

    fn barrier(&mut self, instr: &Barrier) -> &mut Self {
        match instr {
            Barrier::Sync { id, threads } => self.op("bar.sync").arg(id).maybe_arg(threads),
            Barrier::Arrive { id, threads } => self.op("bar.arrive").arg(id).arg(threads),
            Barrier::Reduce { op, d, id, threads, p } => {
                self.op("bar.red").suffix(*op).suffix(if *op == BarrierOp::Popc { Ty::U32 } else { Ty::Pred });
                self.arg(d).arg(id).maybe_arg(threads).arg(p)
            }
            Barrier::WarpSync { mask } => self.op("bar.warp.sync").arg(mask),
            Barrier::ClusterArrive { relaxed, aligned } => {
                self.op("barrier.cluster.arrive").flag(*relaxed, ".relaxed").flag(*aligned, ".aligned")
            }
            Barrier::ClusterWait { aligned } => self.op("barrier.cluster.wait").flag(*aligned, ".aligned"),
            Barrier::Fence { sem, scope } => self.op("fence").suffix(*sem).suffix(*scope),
            Barrier::FenceProxyAsync { space: Space::Shared } => self.op("fence.proxy.async.shared::cta"),
            Barrier::FenceProxyAsync { space } => self.op("fence.proxy.async").suffix(*space),
            Barrier::FenceMbarrierInit => self.op("fence.mbarrier_init.release.cluster"),
        }
    }

    fn mbarrier(&mut self, Mbarrier { op, space, order, addr }: &Mbarrier) -> &mut Self {
        self.op(match op {
            MbarrierOp::Init { .. } => "mbarrier.init",
            MbarrierOp::Inval => "mbarrier.inval",
            MbarrierOp::Arrive { .. } => "mbarrier.arrive",
            MbarrierOp::ArriveExpectTx { .. } => "mbarrier.arrive.expect_tx",
            MbarrierOp::ExpectTx { .. } => "mbarrier.expect_tx",
            MbarrierOp::TryWaitParity { .. } => "mbarrier.try_wait.parity",
            MbarrierOp::TestWaitParity { .. } => "mbarrier.test_wait.parity",
            MbarrierOp::TryWait { .. } => "mbarrier.try_wait",
            MbarrierOp::TestWait { .. } => "mbarrier.test_wait",
        });
        if let Some((sem, scope)) = *order {
            self.suffix(sem).suffix(scope);
        }
        self.suffix(*space).op(".b64");
        match op {
            MbarrierOp::Init { count: value } | MbarrierOp::ExpectTx { bytes: value } => self.arg(addr).arg(value),
            MbarrierOp::Inval => self.arg(addr),
            MbarrierOp::Arrive { state, count } => self.arg(state).arg(addr).maybe_arg(count),
            MbarrierOp::ArriveExpectTx { state, bytes } => self.arg(state).arg(addr).arg(bytes),
            MbarrierOp::TryWaitParity { d, parity: phase, suspend_ns }
            | MbarrierOp::TryWait { d, state: phase, suspend_ns } => {
                self.arg(d).arg(addr).arg(phase).maybe_arg(suspend_ns)
            }
            MbarrierOp::TestWaitParity { d, parity: phase } | MbarrierOp::TestWait { d, state: phase } => {
                self.arg(d).arg(addr).arg(phase)
            }
        }
    }

    fn warp(&mut self, instr: &Warp) -> &mut Self {
        match instr {
            Warp::Shfl { mode, d, in_range, a, lane, clamp, mask } => {
                self.op("shfl.sync").suffix(*mode).op(".b32");
                match in_range {
                    Some(in_range) => self.arg(&Both(*d, *in_range)),
                    None => self.arg(d),
                };
                self.arg(a).arg(lane).arg(clamp).arg(mask)
            }
            Warp::Vote { mode, d, p, mask } => {
                let ty = if *mode == VoteMode::Ballot { Ty::B32 } else { Ty::Pred };
                self.op("vote.sync").suffix(*mode).suffix(ty).arg(d).arg(p).arg(mask)
            }
            Warp::Redux { op, ty, d, a, mask } => self.op("redux.sync").suffix(*op).suffix(*ty).arg(d).arg(a).arg(mask),
            Warp::Elect { leader, d, mask } => self.op("elect.sync").arg(&Both(*leader, *d)).arg(mask),
            Warp::Activemask { d } => self.op("activemask.b32").arg(d),
        }
    }

    fn tma(&mut self, instr: &Tma) -> &mut Self {
        match instr {
            Tma::Load { group, dst, map, coords, mbar, multicast, policy } => {
                self.number("cp.async.bulk.tensor.", coords.len()).op("d.shared::cluster.global").op(COMPLETE_TX);
                self.flag(multicast.is_some(), ".multicast::cluster")
                    .maybe((*group == CtaGroup::Two).then_some(*group));
                self.flag(policy.is_some(), CACHE_HINT);
                self.arg(dst).arg(&TensorAddress(map, coords)).arg(mbar).maybe_arg(multicast).maybe_arg(policy)
            }
            Tma::Store { reduce, map, coords, src, policy } => {
                self.op("cp").flag(reduce.is_some(), ".reduce").number(".async.bulk.tensor.", coords.len());
                self.op("d.global.shared::cta").maybe(*reduce).op(".bulk_group").flag(policy.is_some(), CACHE_HINT);
                self.arg(&TensorAddress(map, coords)).arg(src).maybe_arg(policy)
            }
            Tma::LoadBytes { from, dst, src, bytes, mbar } => {
                self.op("cp.async.bulk.shared::cluster");
                self.op(if *from == Space::Global { ".global" } else { ".shared::cta" }).op(COMPLETE_TX);
                self.arg(dst).arg(src).arg(bytes).arg(mbar)
            }
            Tma::StoreBytes { dst, src, bytes } => {
                self.op("cp.async.bulk.global.shared::cta.bulk_group").arg(dst).arg(src).arg(bytes)
            }
            Tma::Commit => self.op("cp.async.bulk.commit_group"),
            Tma::Wait { pending, read } => self.op("cp.async.bulk.wait_group").flag(*read, ".read").arg(pending),
            Tma::PrefetchMap { map } => self.op("prefetch.tensormap").arg(&Address::from(*map)),
        }
    }

    fn matrix(&mut self, instr: &Matrix) -> &mut Self {
        match instr {
            Matrix::Ldmatrix { trans, d, addr } => {
                self.number("ldmatrix.sync.aligned.m8n8.x", d.len()).flag(*trans, ".trans").op(".shared.b16");
                self.arg(&d[..]).arg(addr)
            }
            Matrix::Stmatrix { trans, addr, values } => {
                self.number("stmatrix.sync.aligned.m8n8.x", values.len()).flag(*trans, ".trans").op(".shared.b16");
                self.arg(addr).arg(&values[..])
            }
            Matrix::Mma(mma) => {
                self.number("mma.sync.aligned.m16n8k", mma.k as usize).op(".row.col").flag(mma.satfinite, ".satfinite");
                self.suffix(mma.acc_ty).suffix(mma.a_ty).suffix(mma.b_ty).suffix(mma.acc_ty);
                self.arg(&mma.d[..]).arg(&mma.a[..]).arg(&mma.b[..]).arg(&mma.c[..])
            }
            Matrix::Wgmma(wgmma) => self.wgmma(wgmma),
            Matrix::WgmmaFence => self.op("wgmma.fence.sync.aligned"),
            Matrix::WgmmaCommit => self.op("wgmma.commit_group.sync.aligned"),
            Matrix::WgmmaWait { pending } => self.op("wgmma.wait_group.sync.aligned").arg(pending),
        }
    }

    fn wgmma(&mut self, wgmma: &Wgmma) -> &mut Self {
        self.number("wgmma.mma_async.sync.aligned.m64n", wgmma.n as usize).number("k", wgmma.k() as usize);
        self.flag(wgmma.satfinite, ".satfinite").suffix(wgmma.acc_ty).suffix(wgmma.a_ty).suffix(wgmma.b_ty);
        self.arg(&wgmma.acc[..]);
        match &wgmma.a {
            WgmmaA::Descriptor(descriptor) => self.arg(descriptor),
            WgmmaA::Registers(regs) => self.arg(&regs[..]),
        };
        self.arg(&wgmma.b).arg(&wgmma.scale_d);
        if wgmma.a_ty.is_float() {
            let scale = |negate| Operand::Int(if negate { -1 } else { 1 });
            self.arg(&scale(wgmma.negate_a)).arg(&scale(wgmma.negate_b));
        }
        if wgmma.a_ty.bits() == 16 {
            if matches!(wgmma.a, WgmmaA::Descriptor(_)) {
                self.arg(&u32::from(wgmma.trans_a));
            }
            self.arg(&u32::from(wgmma.trans_b));
        }
        self
    }

    fn control(&mut self, instr: &Control) -> &mut Self {
        match instr {
            Control::Bra { target, uniform } => self.op("bra").flag(*uniform, ".uni").arg(target),
            Control::Ret => self.op("ret"),
            Control::Exit => self.op("exit"),
            Control::Trap => self.op("trap"),
            Control::Nanosleep { ns } => self.op("nanosleep.u32").arg(ns),
            Control::Setmaxnreg { increase, count } => {
                self.op(if *increase { "setmaxnreg.inc" } else { "setmaxnreg.dec" }).op(".sync.aligned.u32").arg(count)
            }
            Control::Vprintf { d, format, args } => self.op(&format!("call ({d}), vprintf, ({format}, {args})")),
            Control::Pmevent { mask } => self.op("pmevent.mask").arg(mask),
            Control::GriddepWait => self.op("griddepcontrol.wait"),
            Control::GriddepLaunchDependents => self.op("griddepcontrol.launch_dependents"),
        }
    }
}
