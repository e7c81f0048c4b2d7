//! Matrix products: `wgmma`, `mma.sync`, and plain multiply-adds.
//!
//! All three walk the same way. One instruction covers some places of the result and of K; every combination of the
//! other register places, and of K's, is one more instruction.

use rustc_hash::FxHashMap;
use warploom_ir::{DType, Op, Precision, Type, Value};
use warploom_layout::{DigitSet, LANE_DIGITS, MatrixDescriptor, Operand, Product, RegisterLayout, Term, members};
use warploom_ptx::{self as ptx, Matrix, Mma, Reg, RegClass, Ty, Wgmma, WgmmaA};

use super::Emitter;
use super::val::Val;
use crate::analysis::product_of;

/// The registers that ptxas wants for a `wgmma` beside its sums, those of a left operand included.
const BESIDE_SUMS: u32 = 30;

/// Where each instruction finds its share of an operand: the sum of an offset for its part of the result and one for
/// its part of K. The unit is a register, or a byte of shared memory.
struct Walk {
    by_result: Vec<u32>,
    by_k: Vec<u32>,
}

/// The result's registers that one instruction covers, and the places that tell instructions apart.
struct Cover<'l> {
    layout: &'l RegisterLayout,
    outer: DigitSet,
    firsts: Vec<u32>,
    within: Vec<u32>,
}

impl<'l> Cover<'l> {
    fn new(layout: &'l RegisterLayout, product: Product, integer: bool, widest: u32) -> Self {
        let space = layout.space();
        let (m, n) = (space.shape().len() - 2, space.shape().len() - 1);
        let mut inner = Vec::new();
        if product != Product::Thread {
            let columns = product.columns(layout, integer) & space.lowest(n, widest);
            let more = members(columns & layout.register_places() & !space.bit(n, 0));
            inner.extend([space.bit(n, 0), space.bit(m, 3)].into_iter().chain(more.map(|place| 1 << place)));
        }
        let outer = layout.register_places() & !inner.iter().sum::<DigitSet>();
        Self { layout, outer, firsts: layout.span(members(outer).map(|place| 1 << place)), within: layout.span(inner) }
    }

    fn registers(&self, instruction: usize) -> impl Iterator<Item = usize> + '_ {
        self.within.iter().map(move |register| (self.firsts[instruction] + register) as usize)
    }
}

fn input_type(dtype: DType) -> Ty {
    match dtype {
        DType::F16 => Ty::F16,
        DType::BF16 => Ty::Bf16,
        DType::F8E4M3 => Ty::E4m3,
        DType::F8E5M2 => Ty::E5m2,
        DType::I8 => Ty::S8,
        DType::U8 => Ty::U8,
        _ => Ty::Tf32,
    }
}

impl Emitter<'_> {
    /// `step` is the K that one instruction covers, and `stride` what a step of one of the operand's places adds.
    fn walk(&self, cover: &Cover, operand: Operand, value: Value, step: u32, stride: impl Fn(DigitSet) -> u32) -> Walk {
        let (space, result) = (self.unit.space(value), cover.layout.space());
        let k = operand.axes(space.shape().len()).1;
        let k_places = space.axis(k) & !space.lowest(k, step);
        let same = members(cover.outer).map(|place| stride(Product::place_in(operand, &space, result, 1 << place)));
        Walk {
            by_result: result.digits().select(cover.outer).sums(same),
            by_k: space.digits().select(k_places).sums(members(k_places).map(|place| stride(1 << place))),
        }
    }

    /// For each step of K, for each part of the result, an operand's fragment in words.
    fn fragments(&mut self, cover: &Cover, operand: Operand, value: Value) -> Vec<Vec<Vec<Reg>>> {
        let (layout, dtype, vals) = (self.layout(value), self.f.dtype(value), self.registers(value));
        let walk = self.walk(cover, operand, value, 32 / dtype.bytes(), |place| layout.register_stride(place));
        let within = layout.span(Product::fragment(operand, layout.space(), dtype.bytes()));
        let mut fragment = |first: u32| {
            self.code.pack(&within.iter().map(|register| vals[(first + register) as usize]).collect::<Vec<_>>(), dtype)
        };
        walk.by_k.iter().map(|k| walk.by_result.iter().map(|first| fragment(first + k)).collect()).collect()
    }

    /// The places of one instruction's share, if the value is an operand of `mma.sync`.
    pub(super) fn fragment_places(&self, value: Value) -> Vec<DigitSet> {
        let operands = self.warp_operands.get_or_init(|| {
            let mut operands = FxHashMap::default();
            self.f.body.walk(&mut |inst| {
                if let Op::Dot { a, b, precision, .. } = inst.op
                    && product_of(self.unit, a, inst.results[0], precision, 1) == Product::Warp
                {
                    operands.extend([(b, Operand::B), (a, Operand::A)]);
                }
            });
            operands
        });
        let places = |&operand| Product::fragment(operand, &self.unit.space(value), self.unit.elem_bytes(value));
        operands.get(&value).map(places).unwrap_or_default()
    }

    /// As [`Emitter::fragments`], for an operand in shared memory: its descriptors, and whether it is transposed.
    fn descriptors(&mut self, cover: &Cover, operand: Operand, view: Value, extent: u32) -> (Vec<Vec<Reg>>, bool) {
        let descriptor = MatrixDescriptor::new(&self.unit.views[&view], operand, extent)
            .expect("the operand was laid out for wgmma");
        let (plain, threads) = (&descriptor.plain, cover.layout.threads());
        let walk = self.walk(cover, operand, view, 32 / plain.elem_bytes(), |place| plain.stride(place));
        // The hardware deals with the four warps of a group; the groups' own shares are ours to find.
        let term = |(digit, &place): (usize, &DigitSet)| {
            let own = Product::place_in(operand, plain.space(), cover.layout.space(), place);
            Term { xor: 0, add: if digit < LANE_DIGITS + 2 { 0 } else { plain.stride(own) } }
        };
        let terms: Vec<Term> = threads.images().iter().enumerate().map(term).collect();
        let first_thread = self.code.multiply(DType::U32, self.team.warp, Val::constant(32));
        let group = self.code.linear(first_thread, threads.from(), &terms);
        let start = self.code.add(DType::U32, self.scalar(view), group);
        // The field holds bits 4 to 17 of the address, which leaves out a cluster's rank.
        let base = self.code.mask(DType::U32, Val { add: 0, ..start }, 0x3fff0);
        let base = self
            .code
            .shift_right(DType::U32, base, 4)
            .offset(DType::U32, (start.add >> 4) + i64::from(descriptor.bits() as u32));
        let low = self.code.operand(base, DType::U32);
        let high = self.code.mov(RegClass::B32, (descriptor.bits() >> 32) as u32).into();
        let whole = self.code.join(RegClass::B64, [low, high]);
        // ptxas hoists 32-bit sums out of a loop that holds the tile, and spills them; it leaves 64-bit ones in place.
        // The copy keeps us from hoisting them ourselves.
        let whole = self.code.variable(RegClass::B64, whole);
        let mut describe = |offset: u32| self.code.binary(ptx::BinaryOp::Add, Ty::U64, whole, offset >> 4);
        let all = walk.by_k.iter().map(|k| walk.by_result.iter().map(|first| describe(first + k)).collect()).collect();
        (all, descriptor.transposed)
    }

    pub(super) fn wgmma(&mut self, result: Value, a: Value, b: Value, acc: Option<Value>) {
        let (layout, dtype) = (self.layout(result), self.f.dtype(result));
        // ptxas refuses an instruction that would not fit the registers that threads start with, whatever they get later.
        let start =
            (2048 / self.unit.warps.next_multiple_of(4) / 8 * 8).min(self.unit.options.max_registers.unwrap_or(255));
        let widest = (2 * start.saturating_sub(BESIDE_SUMS)).max(64);
        let cover = Cover::new(layout, Product::Warpgroup, dtype.is_int(), widest);
        let n = 2 * cover.within.len() as u32;
        let (left, trans_a): (Vec<Vec<WgmmaA>>, _) = if matches!(self.f.ty(a), Type::Shared(_)) {
            let (all, transposed) = self.descriptors(&cover, Operand::A, a, 64);
            (
                all.iter().map(|step| step.iter().map(|&reg| WgmmaA::Descriptor(reg.into())).collect()).collect(),
                transposed,
            )
        } else {
            // Nothing may even read these registers while the product runs, so it gets its own.
            let all = self.fragments(&cover, Operand::A, a);
            let mut own = |words: &Vec<Reg>| {
                WgmmaA::Registers([0, 1, 2, 3].map(|word| self.code.variable(RegClass::B32, words[word])))
            };
            (all.iter().map(|step| step.iter().map(&mut own).collect()).collect(), false)
        };
        let (right, trans_b) = self.descriptors(&cover, Operand::B, b, n);
        let sums = self.accumulator(acc, layout.registers(), dtype);

        let (a_ty, b_ty) = (input_type(self.f.dtype(a)), input_type(self.f.dtype(b)));
        self.code.push(Matrix::WgmmaFence);
        for (step, (left, right)) in left.into_iter().zip(right).enumerate() {
            for (instruction, (a, b)) in left.into_iter().zip(right).enumerate() {
                self.code.push(Matrix::from(Wgmma {
                    n,
                    acc_ty: if dtype.is_int() { Ty::S32 } else { Ty::F32 },
                    a_ty,
                    b_ty,
                    satfinite: false,
                    acc: cover.registers(instruction).map(|register| sums[register]).collect(),
                    a,
                    b: b.into(),
                    scale_d: i32::from(acc.is_some() || step > 0).into(),
                    negate_a: false,
                    negate_b: false,
                    trans_a,
                    trans_b,
                }));
            }
        }
        self.code.push(Matrix::WgmmaCommit);
        self.owned.insert(result, self.code.depth());
        self.define(result, sums.into_iter().map(Val::from).collect::<Vec<_>>());
    }

    /// The registers to accumulate in: `acc`'s own if nothing else needs them, which `await_dots` relies on.
    fn accumulator(&mut self, acc: Option<Value>, count: usize, dtype: DType) -> Vec<Reg> {
        let Some(acc) = acc else { return (0..count).map(|_| self.code.fresh(RegClass::B32)).collect() };
        let in_place = self.uses[acc.index()] == 1 && self.owned.get(&acc) == Some(&self.code.depth());
        let vals = self.registers(acc);
        if let Some(home) = self.homes.remove(&acc) {
            for (&register, &val) in home.iter().zip(&*vals) {
                let first = self.code.bits(val, dtype);
                self.code.assign(register, first);
            }
            return home;
        }
        let one = |&val: &Val| match self.code.bits(val, dtype) {
            ptx::Operand::Reg(reg) if in_place => reg,
            first => self.code.variable(RegClass::B32, first),
        };
        vals.iter().map(one).collect()
    }

    pub(super) fn dot_in_registers(&mut self, result: Value, [a, b]: [Value; 2], acc: Value, precision: Precision) {
        let (layout, dtype) = (self.layout(result), self.f.dtype(result));
        let product = product_of(self.unit, a, result, precision, self.team.warps);
        let (cover, mut sums) = (Cover::new(layout, product, dtype.is_int(), 8), self.registers(acc).to_vec());
        if product == Product::Thread {
            let [(left, a), (right, b)] = [(Operand::A, a), (Operand::B, b)].map(|(operand, value)| {
                let (layout, from) = (self.layout(value), self.f.dtype(value));
                let wide: Vec<Val> =
                    self.registers(value).iter().map(|&val| self.code.cast(val, from, dtype)).collect();
                (self.walk(&cover, operand, value, 1, |place| layout.register_stride(place)), wide)
            });
            for (a_k, b_k) in left.by_k.iter().zip(&right.by_k) {
                for (register, sum) in sums.iter_mut().enumerate() {
                    let (a, b) =
                        (a[(left.by_result[register] + a_k) as usize], b[(right.by_result[register] + b_k) as usize]);
                    *sum = self.code.multiply_add(dtype, [a, b, *sum]);
                }
            }
            return self.define(result, sums);
        }
        let (left, right) = (self.fragments(&cover, Operand::A, a), self.fragments(&cover, Operand::B, b));
        let (a_ty, b_ty) = (input_type(self.f.dtype(a)), input_type(self.f.dtype(b)));
        let operands = |words: Vec<Reg>| words.into_iter().map(Into::into).collect();
        for (left, right) in left.into_iter().zip(right) {
            for (instruction, (a, b)) in left.into_iter().zip(right).enumerate() {
                let c = operands(
                    cover.registers(instruction).map(|register| self.code.register(sums[register], dtype)).collect(),
                );
                let d: Vec<Reg> = (0..4).map(|_| self.code.fresh(RegClass::B32)).collect();
                cover.registers(instruction).zip(&d).for_each(|(register, &reg)| sums[register] = reg.into());
                let (k, acc_ty) = (32 / a_ty.bytes(), if dtype.is_int() { Ty::S32 } else { Ty::F32 });
                let mma = Mma { k, acc_ty, a_ty, b_ty, satfinite: false, d, a: operands(a), b: operands(b), c };
                self.code.push(Matrix::from(mma));
            }
        }
        self.define(result, sums);
    }
}
