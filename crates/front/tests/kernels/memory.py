"""Pointers, block pointers, descriptors and atomics."""

import warploom as wl
import warploom.language as tl


@wl.jit
def loads_and_stores(p="*fp16", flags="*u1", n="i32"):
    i = tl.arange(0, 8)
    tl.load(p + i[None, :], mask=i[:, None] < n, other=0, cache_modifier=".cg")  #: fp16[8, 8]
    tl.load(flags + i)  #: int1[8]
    tl.store(flags + i, i)
    tl.store(i + p - n.to(tl.uint32), 1.5, mask=n > 0, eviction_policy="evict_last")
    tl.multiple_of(p + n, 16)  #: pointer<fp16>


@wl.jit
def atomics(f="*fp32", i="*i64"):
    tl.atomic_add(f + tl.arange(0, 4), 1, sem="relaxed")  #: fp32[4]
    tl.atomic_max(f, -1.0, scope="cta")  #: fp32
    tl.atomic_cas(i, 0, 1)  #: int64


@wl.jit
def block_pointers(p="*bf16", n="i32"):
    block = tl.make_block_ptr(p, (n, 64), (64, 1), (0, 0), (16, 32), (1, 0))
    for _ in range(n):
        x = tl.load(block, boundary_check=(0, 1), padding_option="nan")  #: bf16[16, 32]
        tl.store(block, (x * 0.5).to(block.dtype.element_ty), boundary_check=(0,))
        block = block.advance((16, 0))


@wl.jit
def descriptors(p="*fp32", d="desc fp16 16 32", n="i32"):
    made = tl.make_tensor_descriptor(p, [n, n], [n, 1], d.block_shape)  #: descriptor<fp32[16, 32]>
    x = d.load([n.to(tl.int64), 0])  #: fp16[16, 32]
    made.store([0, 0], x)
    made.atomic_add([0, d.shape[1]], x)
    rows = tl.make_tensor_descriptor(p, [n, n], [n, 1], [1, 32])
    rows.gather(tl.arange(0, 8), 0)  #: fp32[8, 32]
    rows.scatter(x, tl.arange(0, 16), n)


@wl.jit
def inline_ptx(p="*u8"):
    x = tl.load(p + tl.arange(0, 64))
    tl.inline_asm_elementwise("not.b32 $0, $1;", "=r,r", [x], tl.int8, is_pure=True, pack=4)  #: int8[64]


@wl.jit
def other_without_a_mask(p="*fp32"):
    tl.load(p, other=0.0)  #! without a mask


@wl.jit
def store_is_larger_than_its_pointers(p="*fp32"):
    tl.store(p, tl.arange(0, 8))  #! does not fit pointers


@wl.jit
def mask_of_integers(p="*fp32", n="i32"):
    tl.load(p, mask=n)  #! a mask of bools


@wl.jit
def load_of_numbers():
    tl.load(tl.arange(0, 8))  #! expected pointers


@wl.jit
def absent_tensor(bias=None):
    tl.load(bias + tl.arange(0, 8))  #! does not apply to None


@wl.jit
def unknown_ordering(p="*i32"):
    tl.atomic_add(p, 1, sem="sequential")  #! expected one of


@wl.jit
def narrow_atomic(p="*fp16"):
    tl.atomic_max(p, 1.0)  #! not on fp16


@wl.jit
def strided_descriptor(p="*fp32", n="i32"):
    tl.make_tensor_descriptor(p, [n], [2], [16])  #! last stride


@wl.jit
def too_few_offsets(d="desc fp16 16 32"):
    d.load([0])  #! 2 integers


@wl.jit
def too_few_constraints(n="i32"):
    tl.inline_asm_elementwise("add.s32 $0, $1, $2;", "=r,r", [n, n], tl.int32, True, 1)  #! 2 input registers
