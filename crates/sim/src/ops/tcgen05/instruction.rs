//! The instruction descriptor of `tcgen05.mma`, which gives its shape and its types.

use warploom_ptx::{CtaGroup, Keyword, MmaKind, ScaleVector, Ty};

use crate::FaultKind;
use crate::format::Format;
use crate::ops::descriptor::Major;
use crate::warp::{Step, fault};

#[derive(Clone, Copy)]
pub(super) struct Instruction {
    /// Of the whole product, over both blocks of a pair.
    pub m: u32,
    pub n: u32,
    pub acc_ty: Ty,
    pub a: Input,
    pub b: Input,
    pub negate: bool,
    pub saturate: bool,
    pub scaling: Option<Scaling>,
}

#[derive(Clone, Copy)]
pub(super) struct Input {
    pub element: Element,
    pub major: Major,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Element {
    Whole(Ty),
    /// A float of 4 or 6 bits that takes the room of a byte. Shared memory packs each 16 and then pads them. Tensor
    /// memory gives each its own byte, with the sign in bit 5.
    Padded(Format, u32),
    /// Two e2m1 values in each byte, the first in the low bits.
    Nibbles,
}

#[derive(Clone, Copy)]
pub(super) struct Scaling {
    /// The scale factors of a row, each for an equal share of K.
    pub count: u32,
    /// The first of their bytes in a word of tensor memory, for A and for B.
    pub first_byte: [u32; 2],
    pub is_ue8m0: bool,
}

impl Instruction {
    pub fn read(bits: u32, group: CtaGroup, kind: MmaKind, vector: Option<ScaleVector>) -> Step<Instruction> {
        Instruction::decode(bits, group, kind, vector).or_else(|problem| {
            let message = format!("the instruction descriptor {bits:#010x} of .{} {problem}", kind.name());
            fault(FaultKind::IllegalInstruction, message)
        })
    }

    fn decode(bits: u32, group: CtaGroup, kind: MmaKind, vector: Option<ScaleVector>) -> Result<Instruction, String> {
        use MmaKind::*;
        let field = |at: u32, width: u32| bits >> at & ((1 << width) - 1);
        // Sparsity and the fields of `.ws` count as reserved, and so does K = 96, which only sm_103a has.
        let reserved = match kind {
            F16 | Tf32 | F8f6f4 => 0xE080_004F,
            I8 => 0xE080_6047,
            Mxf8f6f4 => 0x8700_004F,
            Mxf4 | Mxf4nvf4 => 0x8701_904F,
        };
        if bits & reserved != 0 {
            return Err(format!("sets the bits {:#x}, which must be 0", bits & reserved));
        }
        let (a, b) = (input(kind, field(7, 3), field(15, 1) != 0)?, input(kind, field(10, 3), field(16, 1) != 0)?);
        let is_half = |input: Input| input.element == Element::Whole(Ty::F16);
        let acc_ty = match (kind, field(4, 2)) {
            (F16, _) if a.element != b.element => return Err("mixes f16 and bf16".into()),
            (Mxf8f6f4 | Mxf4 | Mxf4nvf4, _) | (F16 | Tf32 | F8f6f4, 1) => Ty::F32,
            (F16, 0) if is_half(a) => Ty::F16,
            (F8f6f4, 0) => Ty::F16,
            (I8, 2) => Ty::S32,
            _ => return Err("gives a type of D that these inputs do not have".into()),
        };

        let (m, n, blocks) = (field(24, 5) << 4, field(17, 6) << 3, 1 + u32::from(group == CtaGroup::Two));
        let is_coarse = b.major == Major::Mn(1) || kind == I8 && (blocks == 2 || n > 32);
        let step = blocks * if is_coarse { 16 } else { 8 };
        if ![64 * blocks, 128 * blocks].contains(&m) || !(1..=256).contains(&n) || !n.is_multiple_of(step) {
            return Err(format!("gives the shape {m}x{n}, which .{} does not have", group.name()));
        }

        let scaling = vector.map(|vector| Scaling {
            count: 1 << vector as u32,
            first_byte: [field(29, 2), field(4, 2)],
            is_ue8m0: field(23, 1) != 0,
        });
        if let Some(Scaling { count, first_byte, is_ue8m0 }) = scaling {
            if !matches!((kind, count, is_ue8m0), (Mxf8f6f4, 1, true) | (Mxf4 | Mxf4nvf4, 2, true) | (Mxf4nvf4, 4, _)) {
                return Err(format!("cannot have {count} scale factors of that type for a row"));
            }
            if first_byte.iter().any(|byte| !byte.is_multiple_of(count)) {
                return Err(format!("starts its {count} scale factors at bytes {first_byte:?} of a word"));
            }
        }
        let (negate, saturate) = (field(13, 1) != field(14, 1), field(3, 1) != 0);
        Ok(Instruction { m, n, acc_ty, a, b, negate, saturate, scaling })
    }

    pub fn k(&self) -> u32 {
        match self.a.element {
            Element::Whole(ty) => 32 / ty.bytes(),
            Element::Padded(..) => 32,
            Element::Nibbles => 64,
        }
    }
}

fn input(kind: MmaKind, code: u32, is_transposed: bool) -> Result<Input, String> {
    use MmaKind::*;
    let element = match (kind, code) {
        (F16, 0) => Element::Whole(Ty::F16),
        (F16, 1) => Element::Whole(Ty::Bf16),
        (Tf32, 2) => Element::Whole(Ty::Tf32),
        (I8, 0) => Element::Whole(Ty::U8),
        (I8, 1) => Element::Whole(Ty::S8),
        (F8f6f4 | Mxf8f6f4, 0) => Element::Whole(Ty::E4m3),
        (F8f6f4 | Mxf8f6f4, 1) => Element::Whole(Ty::E5m2),
        (F8f6f4 | Mxf8f6f4, 3) => Element::Padded(Format::E2M3, 6),
        (F8f6f4 | Mxf8f6f4, 4) => Element::Padded(Format::E3M2, 6),
        (F8f6f4 | Mxf8f6f4, 5) => Element::Padded(Format::E2M1, 4),
        (Mxf4 | Mxf4nvf4, 1) => Element::Nibbles,
        _ => return Err(format!("gives the input type {code}, which it does not have")),
    };
    let bytes = if let Element::Whole(ty) = element { ty.bytes() } else { 1 };
    Ok(Input { element, major: if is_transposed { Major::Mn(bytes) } else { Major::K } })
}

impl Element {
    /// Those of each 16 bytes of shared memory that are no padding.
    pub fn used_bytes(self) -> u64 {
        if let Element::Padded(_, bits) = self { 2 * u64::from(bits) } else { 16 }
    }

    /// 16 bytes of shared memory, as tensor memory would hold them.
    #[inline(always)]
    pub fn expand(self, chunk: [u8; 16]) -> [u8; 16] {
        let Element::Padded(_, bits) = self else { return chunk };
        let packed = u128::from_le_bytes(chunk);
        std::array::from_fn(|index| ((packed >> (index as u32 * bits)) as u8) << (6 - bits) & 0x3F)
    }
}
