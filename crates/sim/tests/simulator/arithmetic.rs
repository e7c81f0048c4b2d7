//! Single instructions at the edges of their definitions.

use crate::{Run, WARP};

/// Each case leaves its result in `%r0`.
#[track_caller]
fn check(cases: &[(&str, u32)]) {
    for &(code, expected) in cases {
        let result = Run { threads: 1, ..WARP }.words(&format!("{code}; st.global.b32 [%data], %r0;"))[0];
        assert_eq!(result, expected, "`{code}` gave {result:#x}, not {expected:#x}");
    }
}

#[test]
fn integers() {
    check(&[
        ("add.sat.s32 %r0, 0x7FFFFFFF, 5", 0x7FFF_FFFF),
        ("mul.hi.s32 %r0, -2, 3", u32::MAX),
        ("mul.hi.u32 %r0, -2, 3", 2),
        ("mul.hi.u64 %rd0, -1, -1; cvt.u32.u64 %r0, %rd0", 0xFFFF_FFFE),
        ("mul.wide.s16 %r0, -3, 5", -15i32 as u32),
        ("mad.wide.s32 %rd0, -1, 1, 0; mov.b64 {_, %r0}, %rd0", u32::MAX),
        ("div.s32 %r0, -7, 2", -3i32 as u32),
        ("rem.s32 %r0, -7, 2", u32::MAX),
        ("div.s32 %r0, 0x80000000, -1", 0x8000_0000),
        ("div.u32 %r0, 7, 0", u32::MAX),
        ("min.s32 %r0, -1, 1", u32::MAX),
        ("min.u32 %r0, -1, 1", 1),
        ("abs.s32 %r0, -9", 9),
        ("add.u16 %h0, 0xFFFF, 2; shr.u16 %h0, %h0, 0; cvt.u32.u16 %r0, %h0", 1),
        ("setp.lt.s16 %p0, 0x8000, 0; selp.b32 %r0, 1, 0, %p0", 1),
        ("mov.pred %p0, 1; setp.eq.xor.u32 %p0, 4, 4, !%p0; selp.b32 %r0, 1, 0, %p0", 1),
    ]);
}

#[test]
fn bits() {
    check(&[
        ("shl.b32 %r0, 1, 32", 0),
        ("shr.s32 %r0, -8, 100", u32::MAX),
        ("shf.l.wrap.b32 %r0, 0x80000000, 1, 33", 3),
        ("shf.r.clamp.b32 %r0, 5, 9, 40", 9),
        ("bfe.s32 %r0, 0xF0, 4, 4", u32::MAX),
        ("bfe.u32 %r0, 0xF0000000, 28, 20", 15),
        ("bfi.b32 %r0, 0xAB, 0x11111111, 8, 4", 0x1111_1B11),
        ("prmt.b32 %r0, 0x33221180, 0x77665544, 0x8741", 0xFF77_4411),
        ("lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x6A", 0x6A),
        ("clz.b64 %r0, 1", 63),
        ("popc.b32 %r0, -1", 32),
        ("brev.b32 %r0, 6", 0x6000_0000),
        ("bfind.s32 %r0, -4", 1),
        ("mov.b16 %h0, 0x1234; mov.b32 %r0, {%h0, 0xABCD}", 0xABCD_1234),
    ]);
}

#[test]
fn floats() {
    check(&[
        ("add.rp.f32 %r0, 0f3F800000, 0f00000001", 0x3F80_0001),
        ("sub.rz.f32 %r0, 0f3F800000, 0f00000001", 0x3F7F_FFFF),
        ("sub.rm.f32 %r0, 1.0, 1.0", 0x8000_0000),
        ("div.rz.f32 %r0, 1.0, 3.0", 0x3EAA_AAAA),
        ("div.rp.f64 %rd0, 1.0, 3.0; cvt.u32.u64 %r0, %rd0", 0x5555_5556),
        ("mul.rz.f64 %rd0, 0d0000000000000001, 0d0000000000000001; cvt.u32.u64 %r0, %rd0", 0),
        ("mul.rp.f64 %rd0, 0d0000000000000001, 0d0000000000000001; cvt.u32.u64 %r0, %rd0", 1),
        ("neg.f32 %r0, 0fFFC00001", 0x7FFF_FFFF),
        ("fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002", 0x2880_0000),
        ("mul.ftz.f32 %r0, 0f00800000, -0.5", 0x8000_0000),
        ("add.sat.f32 %r0, 0.75, 0.5", 0x3F80_0000),
        ("max.f32 %r0, 0f7FC00000, 2.0", 0x4000_0000),
        ("max.NaN.f32 %r0, 0f7FC00000, 2.0", 0x7FFF_FFFF),
        ("min.f32 %r0, 0f00000000, 0f80000000", 0x8000_0000),
        ("copysign.f32 %r0, -1.0, 2.0", 0xC000_0000),
        ("fma.rn.f16x2 %r0, 0x40003C00, 0x42004200, 0x3C003C00", 0x4700_4400),
        ("neg.bf16x2 %r0, 0x3F80BF80", 0xBF80_3F80),
        ("setp.ne.f32 %p0, 0f7FC00000, 1.0; selp.b32 %r0, 1, 0, %p0", 0),
        ("setp.geu.f32 %p0, 0f7FC00000, 1.0; selp.b32 %r0, 1, 0, %p0", 1),
    ]);
}

#[test]
fn conversions() {
    check(&[
        ("cvt.rni.s32.f32 %r0, 2.5", 2),
        ("cvt.rmi.s32.f32 %r0, -0.5", u32::MAX),
        ("cvt.rzi.u32.f32 %r0, 1e20", u32::MAX),
        ("cvt.rzi.s32.f32 %r0, 0f7FC00000", 0),
        ("cvt.rpi.f32.f32 %r0, 1.25", 0x4000_0000),
        ("cvt.s32.s8 %r0, 0x180", -128i32 as u32),
        ("cvt.sat.u8.s32 %r0, 300", 255),
        // Rounding to f64 first would lose the bit that breaks the tie.
        ("cvt.rn.f32.u64 %r0, 0x8000008000000001", 0x5F00_0001),
        ("cvt.rz.f32.s32 %r0, -16777219", 0xCB80_0001),
        ("cvt.rna.tf32.f32 %r0, 0f3F801000", 0x3F80_2000),
        ("cvt.rn.bf16x2.f32 %r0, 1.0, -2.0", 0x3F80_C000),
        ("cvt.rn.relu.f16x2.f32 %r0, 1e9, -2.0", 0x7C00_0000),
        ("cvt.rn.satfinite.e4m3x2.f32 %h0, 1e9, -1.0; cvt.rn.f16x2.e4m3x2 %r0, %h0", 0x5F00_BC00),
    ]);
}

#[test]
fn memory_of_every_space() {
    check(&[
        ("st.shared.b32 [%smem], 0x8000; ld.shared.s8 %r0, [smem+1]", -128i32 as u32),
        ("cvta.shared.u64 %rd0, smem; st.b32 [%rd0+4], 7; ld.shared.b32 %r0, [%smem+4]", 7),
        (".local .align 4 .b8 l[8]; st.local.b32 [l+4], 9; cvta.local.u64 %rd0, l; ld.b32 %r0, [%rd0+4]", 9),
        ("st.global.b32 [%data], 5; atom.global.inc.u32 %r1, [%data], 5; ld.global.b32 %r0, [%data]", 0),
        ("red.global.min.s32 [%data], -3; atom.global.cas.b32 %r0, [%data], 1, 2", -3i32 as u32),
        ("red.global.add.noftz.f16x2 [%data], 0x40003C00; ld.global.b32 %r0, [%data]", 0x4000_3C00),
    ]);
}

#[test]
fn what_was_never_written_is_nan() {
    for code in ["mov.b32 %r0, %r9", "ld.shared.b32 %r0, [%smem]"] {
        assert!(f32::from_bits(WARP.words(&format!("{code}; st.global.b32 [%data], %r0;"))[0]).is_nan());
    }
}
