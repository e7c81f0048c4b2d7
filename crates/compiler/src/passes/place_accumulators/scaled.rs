//! Block-scaled products, which multiply the codes that their operands were decoded from.

use warploom_ir::tensor::{Scales, Tensor};
use warploom_ir::{Block, DType, Op, Tile, Value};
use warploom_layout::TensorLayout;

use super::lower::Lowering;
use crate::passes::build::Build;
use crate::tensor_memory::Ring;

/// The rows of scales that one copy moves, and how many of each row.
const COPY: [u32; 2] = [128, 4];

/// Leaves every other dot its decoded operands.
pub fn forget_codes(body: &mut Block) {
    body.walk_mut(&mut |inst| {
        if let Op::Decoded { x, .. } = inst.op {
            inst.op = Op::Bitcast { x };
        }
    });
}

impl Lowering<'_> {
    /// The codes of a dot's operands, and their scales on the way to tensor memory, if an instruction takes them.
    pub fn scaled(&mut self, operands: [Value; 2], result: Value) -> Option<([Value; 2], Scales)> {
        let coded = |operand: Value| match *self.definitions.get(operand)? {
            Op::Decoded { codes, scales, .. } => Some((codes, scales)),
            _ => None,
        };
        let ((a, left), (b, right), f) = (coded(operands[0])?, coded(operands[1])?, &self.unit.f);
        let (bytes, count, dtype) = (f.shape(a)[1], f.shape(left)[1], f.dtype(left));
        let per_step = Some(count * 32 / bytes).filter(|per_step| per_step * bytes == count * 32)?;
        let exists = match (f.dtype(a), f.dtype(b)) {
            (DType::U8, DType::U8) => per_step == 4 || (per_step == 2 && dtype == DType::U8),
            (a, b) => a.is_fp8() && b.is_fp8() && per_step == 1 && dtype == DType::U8,
        };
        let alike =
            f.dtype(right) == dtype && f.shape(right) == [f.shape(b)[1], count] && f.shape(left)[0] == f.shape(a)[0];
        let copied = |scales: Value| {
            f.shape(scales).iter().zip(COPY).all(|(&own, unit)| own.is_multiple_of(unit) || unit.is_multiple_of(own))
        };
        let whole_steps = bytes.is_multiple_of(32) && TensorLayout::accumulator(f.shape(result))?.rows() == 128;
        (exists && alike && whole_steps && copied(left) && copied(right)).then_some(())?;

        let formats = [a, b].map(|codes| f.dtype(codes));
        let [to_a, to_b] = [left, right].map(|scales| self.copy(scales, a));
        Some(([a, b].map(|codes| self.bytes(codes)), Scales { a: to_a, b: to_b, per_step, formats }))
    }

    /// Codes often arrive as integers. Without the change of type, they can be read where they lie.
    fn bytes(&mut self, codes: Value) -> Value {
        match self.definitions.get(codes).cloned() {
            Some(Op::Bitcast { x }) => self.bytes(x),
            Some(Op::Permute { x, order }) if let Some(Op::Bitcast { .. }) = self.definitions.get(x) => {
                let x = self.bytes(x);
                let tile = Tile::new(self.unit.f.elem(x), self.unit.f.shape(codes));
                self.value(Op::Permute { x, order }, tile)
            }
            _ => self.read(codes),
        }
    }

    /// Scales are overwritten only once their product has finished. So if it reads a slot, they get a buffer that goes
    /// with the slot, and the next product's need not wait.
    fn copy(&mut self, scales: Value, codes: Value) -> Value {
        let scales = self.read(scales);
        let from = self.padded(scales);
        let layout = TensorLayout::scales(self.unit.f.shape(from));
        let mut item = codes;
        while let Some(&Op::Reshape { x } | &Op::Permute { x, .. } | &Op::Bitcast { x }) = self.definitions.get(item) {
            item = x;
        }
        let has_one_reader = |plan: &crate::unit::PipePlan| matches!(plan.consumers[..], [role] if self.unit.roles[&role].copies == 1 || plan.directed);
        let op = match self.scope.popped.get(&item) {
            Some(&pipe) if self.choice.operands && self.may_hold(item) && has_one_reader(&self.unit.pipes[pipe.0]) => {
                self.unit.tensor.rings.push(Ring { pipe, pushed: false, start: 0, stride: layout.columns() });
                Tensor::Slot { ring: self.unit.tensor.rings.len() - 1, slot: item }
            }
            _ => Tensor::Alloc,
        };
        let to = self.view(op, from, layout);
        self.effect(Tensor::Copy { to, from });
        to
    }

    /// Whether a popped value's slot can be kept until here without stopping its pipe.
    fn may_hold(&self, item: Value) -> bool {
        let mut since = self.scope.insts.iter().rev().take_while(|inst| !inst.results.contains(&item));
        !self.overtaken.contains(&item)
            && !since.any(|inst| inst.any(&|inst| matches!(inst.op, Op::Pop { .. } | Op::Loop { .. })))
    }

    /// Repeats a tile of scales until it fills a copy. Products ignore the repeats.
    fn padded(&mut self, scales: Value) -> Value {
        let mut build = Build { f: &mut self.unit.f, out: &mut self.scope.insts, span: self.span };
        let &[rows, count] = build.f.shape(scales) else { unreachable!("scales have two axes") };
        let (down, across) = (COPY[0].div_ceil(rows), COPY[1].div_ceil(count));
        if down * across == 1 {
            return scales;
        }
        let apart = build.reshape(scales, &[1, rows, 1, count]);
        let repeated = build.broadcast(apart, &[down, rows, across, count]);
        build.reshape(repeated, &[down * rows, across * count])
    }
}
