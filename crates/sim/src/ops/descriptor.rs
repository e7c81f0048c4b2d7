//! The matrices in shared memory that `wgmma` and `tcgen05` read through descriptors.

use std::ops::Range;

use super::tensor_core::Line;
use crate::memory::SharedMemory;
use crate::warp::{Step, fault};
use crate::{FaultKind, Swizzle};

/// A matrix made of core matrices of 8 lines by 16 bytes. `W` is the swizzle's width in bytes.
///
/// | Layout | Next line of a core matrix | `leading` | `stride` |
/// |---|---|---|---|
/// | K-major | 16 | next 16 bytes of K | next 8 of M or N |
/// | K-major, swizzled | `W` | unused | next 8 of M or N |
/// | MN-major | 16 | next 8 of K | next 16 bytes of M or N |
/// | MN-major, swizzled | `W` | next `W` bytes of M or N | next 8 of K |
#[derive(Clone, Copy)]
pub(super) struct Descriptor {
    start: u32,
    leading: u32,
    stride: u32,
    swizzle: Swizzle,
    major: Major,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Major {
    K,
    /// With elements of this many bytes. Those of 4 have a swizzle of their own, which moves 32 bytes at a time and
    /// repeats after 4 of K, so that is what `stride` steps over.
    Mn(u32),
}

impl Descriptor {
    pub fn of_wgmma(bits: u64, major: Major) -> Step<Descriptor> {
        let swizzle = [Swizzle::None, Swizzle::Bytes128, Swizzle::Bytes64, Swizzle::Bytes32][(bits >> 62) as usize];
        Descriptor::new(bits, swizzle, major)
    }

    pub fn of_tcgen05(bits: u64, major: Major) -> Step<Descriptor> {
        if bits >> 46 & 7 != 1 || bits >> 52 & 0x1FF != 0 {
            let message = format!("the matrix descriptor {bits:#018x} does not have the fixed bits of tcgen05");
            return fault(FaultKind::IllegalInstruction, message);
        }
        let swizzle = match (bits >> 61, major == Major::Mn(4)) {
            (1, true) | (2, false) => Swizzle::Bytes128,
            (0, false) => Swizzle::None,
            (4, false) => Swizzle::Bytes64,
            (6, false) => Swizzle::Bytes32,
            (mode, _) => {
                let message = format!("swizzling mode {mode} does not exist for this type and order of elements");
                return fault(FaultKind::IllegalInstruction, message);
            }
        };
        Descriptor::new(bits, swizzle, major)
    }

    fn new(bits: u64, swizzle: Swizzle, major: Major) -> Step<Descriptor> {
        // It shifts a swizzle's pattern, so without one it means nothing.
        if bits >> 49 & 7 != 0 && swizzle != Swizzle::None {
            return fault(FaultKind::IllegalInstruction, "the simulator does not model a descriptor's base offset");
        }
        let field = |at: u32| (bits >> at & 0x3FFF) as u32 * 16;
        let (start, width) = (field(0), swizzle.row_bytes());
        let pattern = width * if major == Major::Mn(4) { 4 } else { 8 };
        if swizzle != Swizzle::None && start % pattern >= width {
            let message = format!("a swizzled matrix at {start:#x} does not start in the first row of {pattern} bytes");
            return fault(FaultKind::Misaligned, message);
        }
        Ok(Descriptor { start, leading: field(16), stride: field(32), swizzle, major })
    }

    /// Visits each 16 bytes of these lines of M or N. `f` gets their address, their first line counting from the start
    /// of the range, and their first byte along K.
    #[inline(always)]
    pub fn for_each_chunk(self, lines: Range<u32>, mut f: impl FnMut(u32, usize, usize) -> Step) -> Step {
        let Descriptor { start, leading, stride, swizzle, major } = self;
        let (width, is_swizzled, from) = (swizzle.row_bytes(), swizzle != Swizzle::None, lines.start);
        let Major::Mn(element) = major else {
            let next_k = if is_swizzled { 16 } else { leading };
            for line in lines {
                let address = start + line / 8 * stride + line % 8 * width;
                f(swizzle.apply(address), (line - from) as usize, 0)?;
                f(swizzle.apply(address + next_k), (line - from) as usize, 16)?;
            }
            return Ok(());
        };
        let (next_mn, next_k) = if is_swizzled { (leading, stride) } else { (stride, leading) };
        for line in lines.step_by(16 / element as usize) {
            let along_mn = start + line * element % width + line * element / width * next_mn;
            for k in 0..32 / element {
                let address = match element {
                    4 => swizzle_by_32(along_mn + k % 4 * width + k / 4 * next_k),
                    _ => swizzle.apply(along_mn + k % 8 * width + k / 8 * next_k),
                };
                f(address, (line - from) as usize, (k * element) as usize)?;
            }
        }
        Ok(())
    }

    /// Reads the lines that start at index `from` of M or N. Each 16 bytes pass through `expand` first.
    #[inline(always)]
    pub fn gather(
        self,
        shared: &mut SharedMemory,
        from: u32,
        lines: &mut [Line],
        expand: impl Fn([u8; 16]) -> [u8; 16],
    ) -> Step {
        #[inline(always)]
        fn spread<const N: usize>(chunk: [u8; 16], lines: &mut [Line], at: usize) {
            for (line, element) in lines.iter_mut().zip(chunk.as_chunks::<N>().0) {
                line[at..][..N].copy_from_slice(element);
            }
        }
        self.for_each_chunk(from..from + lines.len() as u32, |address, line, at| {
            let (chunk, lines) = (expand(shared.range(address, 16)?.as_chunks().0[0]), &mut lines[line..]);
            match self.major {
                Major::K => spread::<16>(chunk, lines, at),
                Major::Mn(1) => spread::<1>(chunk, lines, at),
                Major::Mn(2) => spread::<2>(chunk, lines, at),
                Major::Mn(_) => spread::<4>(chunk, lines, at),
            }
            Ok(())
        })
    }
}

/// Bits 7 and 8 flip bits 5 and 6.
fn swizzle_by_32(address: u32) -> u32 {
    address ^ (address >> 2 & 0x60)
}
