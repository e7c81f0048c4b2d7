"""Wherever Triton's compiler gives an expression a type, ours gives the same one. Nothing here is run."""

import itertools

import pytest
import torch
from snippets import body, define

import warploom as wl

triton = pytest.importorskip("triton")

NAMES = "int1 int8 uint8 int16 uint16 int32 uint32 int64 uint64 float8e4nv float8e5 float16 bfloat16 float32 float64"
TILES = {f"a_{name}": name for name in NAMES.split()}
NUMBERS = ["True", "3", "-3", "3000000000", "(1 << 40)", "0.5", "1e-40"]
PAIRS = [*itertools.product(TILES, [*TILES, *NUMBERS]), *itertools.product(NUMBERS, TILES)]

BINARY = [
    *(f"{{}} {operator} {{}}" for operator in "+ * / // % & << >> <".split()),
    "tl.where(a_int1, {}, {})",
    "tl.maximum({}, {})",
    "min({}, {})",
]
UNARY = """
    -{0} | ~{0} | tl.abs({0}) | tl.exp({0}) | ({0} * 1.0).exp() | tl.sqrt({0}) | tl.sigmoid({0})
    | tl.fma({0}, {0}, 1.0) | tl.umulhi({0}, {0}) | tl.div_rn({0}, 3.0) | tl.cdiv({0}, 4) | tl.sum({0}) | tl.max({0}, 0)
    | tl.min({0}, 1, keep_dims=True) | tl.max({0}, 1, return_indices=True)[0] | tl.argmin({0}, 1) | tl.xor_sum({0}, 0)
    | tl.cumsum({0}) | tl.cumprod({0}, 1) | tl.softmax({0}) | tl.sort({0}) | tl.topk({0}, 4) | tl.flip({0}, 1)
    | tl.dot({0}, {0}) | tl.dot({0}, {0}, out_dtype=tl.float16) | tl.zeros_like({0}) | tl.join({0}, {0})
    | tl.interleave({0}, {0}) | {0}[:, None] | tl.ravel({0}) | tl.rand(1, {0}) | tl.randint({0}, {0})
    | tl.clamp({0}, 0.0, 1.0)
"""
SCALARS = """
    tl.cdiv(7, 2) | tl.maximum(1, 2.0) | tl.where(a_int1, 1, 2) | tl.where(a_int1, 1, 2.5) | tl.full((), 1, tl.int8)
    | tl.to_tensor(2147483648) | tl.to_tensor(-2147483649) | tl.to_tensor(1 << 63) | tl.to_tensor(1e39)
    | a_float16 * identity(2.0) | a_int8 + min(1, 2) | a_int8 + tl.cdiv(4, 2) | a_int8 + triton.cdiv(4, 2)
    | tl.program_id(0) | tl.num_programs(2) | tl.swizzle2d(1, 2, 4, 4, 2)[0] | tl.histogram(tl.arange(0, 8), 4)
"""


@triton.jit
def _triton_identity(x):
    return x


@wl.jit
def _identity(x):
    return x


def _types(expressions, compile_kernel):
    """The type of each expression, or `None` if it is refused. A refusal ends a kernel, so the rest go in the next."""
    found = []

    def note(dtype, shape):
        # Triton refuses a compile-time function that mentions `append`.
        found[len(found) :] = [(f"{dtype}", [int(n) for n in shape])]

    record = triton.constexpr_function(note)
    while len(found) < len(expressions):
        batch = expressions[len(found) : len(found) + 24]
        used = [tile for tile in TILES if any(tile in expression for expression in batch)]
        lines = [f"{tile} = tl.full((32, 32), 0, tl.{TILES[tile]})" for tile in used]
        lines += [f"r = {expression}\nrecord(r.dtype, r.shape)" for expression in batch]
        goal = len(found) + len(batch)
        # The failed assertion spares both compilers everything after their front ends.
        with pytest.raises((triton.CompilationError, wl.CompilationError)):
            compile_kernel("def kernel(p):\n" + body("\n".join([*lines, "tl.static_assert(False)"])), record)
        if len(found) < goal:
            found.append(None)
    return found


def _with_triton(source, record):
    kernel = triton.jit(define(source, tl=triton.language, triton=triton, record=record, identity=_triton_identity))
    target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    triton.compile(triton.compiler.ASTSource(kernel, {"p": "*fp32"}), target=target)


def _with_warploom(source, record):
    wl.jit(define(source, triton=wl, record=record, identity=_identity)).warmup(torch.float32, grid=(1,))


def assert_same_types(expressions):
    ours = dict(zip(expressions, _types(expressions, _with_warploom)))
    # Each refusal costs Triton a compilation, so it is asked about only some of ours.
    refused = [expression for expression in expressions if ours[expression] is None]
    asked = [expression for expression in expressions if ours[expression]] + refused[:: 1 + len(refused) // 24]
    theirs = dict(zip(asked, _types(asked, _with_triton)))
    accepted = {expression: found for expression, found in theirs.items() if found is not None}
    assert accepted
    assert {expression: ours[expression] for expression in accepted} == accepted


@pytest.mark.parametrize("form", BINARY)
def test_two_operands(form):
    assert_same_types([form.format(*pair) for pair in PAIRS])


@pytest.mark.parametrize("form", [form.strip() for form in UNARY.split("|")])
def test_one_operand(form):
    assert_same_types([form.format(tile) for tile in TILES])


def test_constants_and_scalars():
    assert_same_types([expression.strip() for expression in SCALARS.split("|")])
