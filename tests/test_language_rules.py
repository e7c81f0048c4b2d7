"""The finer points of Triton's semantics: defaults, refusals, and the rarer types."""

import re

import pytest
import torch
from snippets import body, check, define, evaluate, floats, integers, row

import warploom as wl
import warploom.language as tl


def compiled(code, *arguments, **options):
    kernel = wl.jit(define(f"def kernel({', '.join('pqr'[: len(arguments) or 1])}):\n" + body(code)))
    return kernel.warmup(*arguments or [torch.float32], grid=(1,), **options)


SQUARE = "x = tl.load(p + tl.arange(0, 256).reshape(16, 16))\n"


@pytest.mark.parametrize(
    "code, complaint",
    [
        ("tl.arange(0, 1 << 21)", "limit"),
        ("tl.full((4,), 1.0, tl.float32) & tl.arange(0, 4)", r"invalid operands of types fp32\[4\] and int32\[4\]"),
        (SQUARE + "tl.dot(x, x, input_precision='ieee', allow_tf32=False)", "allow_tf32"),
        (SQUARE + "tl.dot(x, x.to(tl.float16))", "fp16"),
        (SQUARE + "tl.dot(x.to(tl.float16), x.to(tl.float16), out_dtype=tl.bfloat16)", "bf16"),
        (SQUARE + "tl.dot(x.reshape(32, 8), x.reshape(8, 32))", "16"),
        (SQUARE + "tl.dot(x.to(tl.int8), x.to(tl.int8))", "32"),
        (SQUARE + "tl.sort(x, 0)", "last"),
        ("tl.atomic_cas(p, 0.0, 1.0, mask=True)", "no parameter `mask`"),
        ("tl.make_tensor_descriptor(p, [4] * 6, [4] * 5 + [1], [4] * 6)", "1 to 5 axes"),
        ("i = 0\nfor _ in range(2):\n    i = i.to(tl.int64)", "before this loop"),
        ("i = 0\nfor _ in range(2):\n    i = tl.arange(0, 4)", "before this loop"),
        ("x = tl.load(p)\ny = x if x > 0 else tl.arange(0, 4)", "int32"),
        ("int(tl.load(p))", "compile-time"),
        ("tl.load(p).to(tl.float8e4b15) + 1", "only `.to`"),
    ],
)
def test_what_triton_refuses_for_a_reason_is_refused(code, complaint):
    with pytest.raises(wl.CompilationError, match=complaint):
        compiled(code)


def test_a_float_argument_is_an_fp32_scalar():
    compiled("tl.static_assert((tl.load(p) * q).dtype == tl.float32)", torch.float16, 2.0)


def test_a_loops_index_has_the_promoted_type_of_its_bounds():
    code = "for i in range(0, q, 2):\n    tl.static_assert(i.dtype == {})"
    compiled(code.format("tl.int32"), torch.float32, 5)
    compiled(code.format("tl.int64"), torch.float32, 1 << 40)


def test_a_range_with_constant_bounds_is_still_a_loop():
    with pytest.raises(wl.CompilationError, match="compile-time"):
        compiled("for i in range(1, 3):\n    tl.arange(0, i)")


def test_names_of_an_unrolled_loop_and_of_a_constant_branch_survive(device):
    code = """
        for i in tl.static_range(3):
            last = x + i
        if i == 2:
            chosen = last * 2
        else:
            chosen = tl.no_such_builtin()
        chosen
    """
    check(device, code, row(6, 8), x=row(1, 2))


def test_a_run_time_if_tests_any_scalar_for_zero(device):
    code = "y = 1\nif x:\n    y = 2\ny"
    for x, want in [(0.0, 1), (0.5, 2)]:
        check(device, code, torch.tensor(want).int(), x=torch.tensor(x))


def test_and_stops_early_only_on_constants(device):
    check(
        device,
        "(False and tl.no_such_builtin()) or (x > 1 and x < 3)",
        row(False, True, False, False),
        x=row(1, 2, 3, 4),
    )


def test_trans_swaps_the_last_two_axes(device):
    x = floats(2, 4, 8)
    check(device, "tl.trans(x)", x.mT, x=x)


@pytest.mark.parametrize("call, instruction", [("exp", "ex2.approx"), ("sqrt", "sqrt.approx"), ("sqrt_rn", "sqrt.rn")])
def test_which_functions_are_the_hardwares_approximations(call, instruction):
    assert instruction in compiled(f"tl.store(p, tl.{call}(tl.load(p)))").asm["ptx"]


def test_the_environment_sets_the_default_precision_of_a_dot(device, monkeypatch):
    a, b = floats(16, 16), floats(16, 16, seed=1)
    monkeypatch.setenv("TRITON_F32_DEFAULT", "ieee")
    for code in ["tl.dot(a, b)", "tl.dot(a, b, allow_tf32=True)"]:
        check(device, code, a @ b, tolerance=1e-5, a=a, b=b)


def test_a_dot_may_have_one_row(device):
    a, b = integers(-4, 4, 1, 16, dtype=torch.float16), integers(-4, 4, 16, 16, dtype=torch.float16)
    check(device, "tl.dot(a, b)", a.float() @ b.float(), a=a, b=b)


def test_an_atomic_acquires_and_releases_across_the_gpu_by_default():
    assert re.search(r"atom\S*\.acq_rel\.gpu", compiled("tl.store(p + 1, tl.atomic_add(p, 1))").asm["ptx"])


def test_a_program_loads_what_it_stored_with_no_barrier(device):
    x = floats(1024)
    check(
        device,
        "tl.store(x_ptr + tl.arange(0, 1024), x + 1)\ntl.load(x_ptr + 1023 - tl.arange(0, 1024))",
        x.flip(0) + 1,
        x=x,
    )


def test_slices_and_the_types_of_constants(device):
    code = """
        N: tl.constexpr = 4
        tl.static_assert(N.type == tl.constexpr_type(4) and N.type != tl.constexpr_type(5))
        tl.static_assert(isinstance((1, 2).type, tl.constexpr_type) and not isinstance(x.type, tl.constexpr_type))
        tl.static_assert(N.type == tl.int32 and N.type.is_int() and (1, 2, 3)[tl.slice(1, None, None)] == (2, 3))
        x[tl.slice(None, None, None), None].to(N.type)
    """
    check(device, code, row(1, 2)[:, None], x=row(1.0, 2.0))


def test_every_e4b15_converts_exactly(device):
    code = torch.arange(256)
    exponent, fraction = code >> 3 & 15, (code & 7) / 8
    want = (1 - (code >> 7) * 2) * torch.where(exponent > 0, (1 + fraction) * 2.0 ** (exponent - 15), fraction * 2**-14)
    check(device, "x.to(tl.float8e4b15, bitcast=True).to(tl.float32)", want, x=code.byte())
    back = evaluate(device, "x.to(tl.float8e4b15).to(tl.uint8, bitcast=True)", code.byte(), x=want)
    assert back[1:127].tolist() == list(range(1, 127)) and back[129:255].tolist() == list(range(129, 255))


def test_e4b15_rounds_ties_outward_and_saturates(device):
    x = row(1.0625, -1.0625, 1.06, 1e9, -float("inf"), 0.0, 2.0**-18, 2.0**-19)
    want = row(1.125, -1.125, 1.0, 1.75, -1.75, 0.0, 2.0**-17, 0.0)
    check(device, "x.to(tl.float8e4b15).to(tl.float32)", want, x=x)


@wl.jit
def checked_add(a, b):
    if a > 0:
        tl.device_assert(a + b > b)
    return a + b


def test_a_combining_function_may_assert(device):
    x = integers(0, 9, 256)
    for code, want in [("tl.reduce(x, 0, add)", x.sum()), ("tl.associative_scan(x, 0, add)", x.cumsum(0))]:
        check(device, code, want.int(), options={"debug": True}, x=x, add=checked_add)
