"""The types of arithmetic, reductions and products."""

import warploom as wl
import warploom.language as tl


@wl.jit
def a_constant_adopts_the_other_type(h="fp16", b="i8", i="i32", flag="u1"):
    h * 2.0  #: fp16
    b + 1  #: int8
    i * 0.5  #: fp32
    flag + 1  #: int32
    tl.where(flag, h, 0)  #: fp16
    tl.where(flag, 1, 0.5)  #: fp32


@wl.jit
def assignment_fixes_a_type(h="fp16"):
    two = 2.0
    h * two  #: fp32
    TWO: tl.constexpr = 2.0
    h * TWO  #: fp16
    big = 3000000000  #: uint32
    bigger = 1 << 40  #: int64
    tiny = 1e-40  #: fp64


@wl.jit
def mixed_operands(h="fp16", g="bf16", i="i32", u="u32", b="i8", ub="u8", e="fp8e4nv", f="fp8e5", flag="u1"):
    h + g  #: fp16
    h + i  #: fp16
    g + i  #: fp32
    e + f  #: fp16
    e + e  #: fp8e4nv
    i + u  #: uint32
    b + ub  #: uint8
    ub + i  #: int32
    flag + flag  #: int1
    i >> u  #: uint32


@wl.jit
def division(h="fp16", i="i64"):
    i / i  #: fp32
    i // 2  #: int64
    h / h  #: fp32
    h % 2  #: fp32
    tl.fdiv(h, h)  #: fp16
    tl.static_assert(-7 // 2 == -4 and -7 % 2 == 1 and 7 % -2 == -1 and 2**-1 == 0.5 and -7.5 // 2 == -4)


@wl.jit
def extremes_type_their_constants(h="fp16", g="bf16", f="fp32"):
    tl.maximum(h, 0.0)  #: fp32
    tl.maximum(h, 0)  #: fp16
    tl.minimum(g, g)  #: fp32
    tl.maximum(f, 1e-40)  #: fp64
    tl.clamp(h, 0.0, 1.0)  #: fp32
    min(h, h, 0)  #: fp16
    tl.static_assert(min(3, 2) == 2 and max((1, 4.5)) == 4.5)


@wl.jit
def reductions():
    tl.sum(tl.zeros((4, 8), tl.float16), 1)  #: fp16[4]
    tl.sum(tl.zeros((4, 8), tl.int8))  #: int32
    tl.sum(tl.zeros((4, 8), tl.int1), -2, keep_dims=True)  #: uint32[1, 8]
    tl.max(tl.zeros((4, 8), tl.float16), keep_dims=True)  #: fp32[1, 1]
    tl.zeros((4, 8), tl.uint8).min(0)  #: int32[8]
    tl.argmax(tl.zeros((4, 8), tl.float16), 1)  #: int32[4]
    tl.cumsum(tl.zeros((4, 8), tl.bfloat16))  #: fp32[4, 8]
    tl.cumsum(tl.zeros((4, 8), tl.float16), 1, reverse=True)  #: fp16[4, 8]


@wl.jit
def products():
    h, b = tl.zeros((2, 64, 32), tl.float16), tl.zeros((32, 32), tl.int8)
    tl.dot(h, h.trans(0, 2, 1))  #: fp32[2, 64, 64]
    tl.dot(h, h.T, out_dtype=tl.float16)  #: fp16[2, 64, 64]
    tl.dot(b, b)  #: int32[32, 32]
    tl.dot(b.to(tl.float8e5), b.to(tl.float8e4nv), max_num_imprecise_acc=32)  #: fp32[32, 32]
    for method in ("ieee", "tf32x3", "bf16x3", "bf16x6"):
        tl.dot(b.to(tl.float32), b.to(tl.float32), input_precision=method)  #: fp32[32, 32]
    scale = tl.zeros((32, 2), tl.uint8)
    tl.dot_scaled(b, scale, "e2m1", tl.zeros((64, 32), tl.uint8), scale, "e4m3")  #: fp32[32, 32]


@wl.jit
def shapes():
    x = tl.arange(0, 176)  #: int32[176]
    y = x[None, :] + tl.arange(0, 3)[:, None]  #: int32[3, 176]
    y + x  #: int32[3, 176]
    y[None]  #: int32[1, 3, 176]
    y.T  #: int32[176, 3]
    y.reshape(6, 88)  #: int32[6, 88]
    tl.expand_dims(x, (0, -1))  #: int32[1, 176, 1]
    tl.split(tl.join(y, 1))  #: int32[3, 176]
    tl.interleave(y, y)  #: int32[3, 352]
    tl.cat(x, x, can_reorder=True)  #: int32[352]
    tl.flip(y, 0)  #: int32[3, 176]
    wl.part(y, 1, 2, axis=1)  #: int32[3, 88]
    tl.topk(tl.zeros((2, 32), tl.float16), 4)  #: fp32[2, 4]
    tl.histogram(x, 8)  #: int32[8]


@wl.jit
def types_answer_questions(p="*bf16", one=1):
    tl.static_assert(p.dtype.element_ty == tl.bfloat16 and p.dtype.is_ptr() and not p.type.is_block())
    tl.static_assert(tl.int8.is_int_signed() and tl.float16.primitive_bitwidth == 16 and tl.int1.is_bool())
    tl.static_assert(tl.float8e4b8 != p.dtype.element_ty and f"{tl.float32}" == "fp32")
    tl.static_assert(isinstance(p, tl.tensor) and isinstance(one, int) and hasattr(p, "shape"))
    one.to(tl.int64)  #: int64
    p.to(tl.int64).to(tl.pointer_type(tl.int8))  #: pointer<int8>


@wl.jit
def a_constant_must_fit(i="i32"):
    i & 0xFFFFFFFF  #! does not fit in int32


@wl.jit
def negative_with_unsigned(u="u32"):
    u + -1  #! does not fit in uint32


@wl.jit
def mixed_signedness(i="i32", u="u32"):
    i // u  #! only one of them is signed


@wl.jit
def float_floor_division(f="fp32"):
    f // 2  #! `//` does not apply


@wl.jit
def power(f="fp32"):
    f**2  #! `**` does not apply


@wl.jit
def bitcast_widths(f="fp32"):
    f.to(tl.int16, bitcast=True)  #! cannot bitcast


@wl.jit
def logic_needs_bools(i="i32"):
    i > 0 and i  #! needs bools


@wl.jit
def exp_of_integers():
    tl.exp(tl.arange(0, 4))  #! expected floats


@wl.jit
def shapes_do_not_broadcast():
    tl.arange(0, 4) + tl.arange(0, 8)  #! do not broadcast


@wl.jit
def a_plain_local_is_not_constant():
    n = 16
    tl.arange(0, n)  #! compile-time integer


@wl.jit
def elements_cannot_be_indexed():
    tl.arange(0, 4)[0]  #! only by `None` and `:`


@wl.jit
def dot_needs_a_transpose():
    x = tl.zeros((64, 32), tl.float16)
    tl.dot(x, x)  #! 32 columns


@wl.jit
def dot_accumulator():
    x = tl.zeros((32, 32), tl.float16)
    tl.dot(x, x, x)  #! an accumulator of fp32[32, 32]


@wl.jit
def foreign_type(f="fp32"):
    f.to(tl.float8e4b8)  #! no value can have the type
