"""Python inside kernels: branches, loops, helpers, and what is taken from the code around them."""

import collections
import enum
import gc
import math
import weakref

import numpy
import pytest
import torch
from snippets import body, check, define, row

import warploom as wl
import warploom.language as tl

INPUTS = [-5, 0, 1, 2, 7, 12, 27]


def agrees_with_python(device, function):
    """Runs a function of one integer as a helper, one program for each input, and as ordinary Python."""
    out = torch.zeros(len(INPUTS), dtype=torch.int32, device=device)
    each[(len(INPUTS),)](wl.jit(function), row(*INPUTS).to(device), out)
    return out.tolist() == [function(n) for n in INPUTS]


@wl.jit
def each(FUNCTION: tl.constexpr, inputs, out):
    tl.store(out + tl.program_id(0), FUNCTION(tl.load(inputs + tl.program_id(0))))


def chain_of_branches(n):
    if n < 0:
        kind, size = 1, -n
    elif 0 <= n < 2 or n == 12:
        kind, size = 2, n
    else:
        kind, size = 3, 0
    return kind * 100 + (size if n else 50)


def returns_at_several_depths(n):
    total = 1
    if n > 0:
        if n > 10:
            if n > 20:
                return 1000
            total += 10
        elif n == 2:
            return -total
        total *= 3
    if not n == 0:
        total += n
    else:
        return 77
    return total


def nested_loops(n):
    total, last = 0, -1
    for i in range(n):
        for j in range(i, n, 3):
            total += i * j
            last = j
    for i in range(n, -3, -2):
        total = total * 2 + i
    return total + last


def collatz_steps(n):
    steps = 0
    while n > 1:
        n = 3 * n + 1 if n & 1 else n >> 1
        steps += 1
    return steps


def swapped_pairs(n):
    pair = (0, 1)
    for _ in range(1, n, max(n >> 2, 1)):
        pair = (pair[1], pair[0] + pair[1])
    return pair[0]


@pytest.mark.parametrize(
    "function", [chain_of_branches, returns_at_several_depths, nested_loops, collatz_steps, swapped_pairs]
)
def test_control_flow_agrees_with_python(device, function):
    assert agrees_with_python(device, function)


@wl.jit
def mark_until(out, limit):
    i = tl.program_id(0)
    if i >= limit:
        return
    tl.store(out + i, 1)
    if i % 2 == 0:
        tl.store(out + i, 2)
        if i == 2:
            return
    tl.atomic_add(out + 7, 1)


def test_a_kernel_returns_early(device):
    out = torch.zeros(8, dtype=torch.int32, device=device)
    mark_until[(7,)](out, 4)
    assert out.tolist() == [2, 1, 2, 1, 0, 0, 0, 3]


def test_a_ternary_evaluates_only_the_chosen_side(device):
    check(device, "tl.load(x_ptr + (1 << 30)) if x > 5 else x + 1", torch.tensor(4).int(), x=torch.tensor(3).int())


def test_tiles_flow_through_branches_and_loops(device):
    x = torch.arange(256).float()
    code = """
        for i in range(5):
            if i % 2 == 0:
                x = x * 2 + tl.max(x)
        x
    """
    check(device, code, x * 8 + 255 * 19, x=x)


@wl.jit
def count_down(out, n):
    wide = n.to(tl.int64)
    for _ in range(3):
        n -= 1
    tl.store(out, n + wide)


@pytest.mark.parametrize("n", [1, 16, 5])
def test_an_argument_of_one_behaves_like_any_other(device, n):
    out = torch.zeros(1, dtype=torch.int32, device=device)
    count_down[(1,)](out, n)
    assert out.item() == 2 * n - 3


class Mode(enum.Enum):
    PLAIN = "plain"
    DOUBLE = "double"


@wl.constexpr_function
def widest(dtype, *, bits):
    return tl.get_int_dtype(max(dtype.primitive_bitwidth, bits), signed=True)


def test_python_runs_at_compile_time(device):
    point = collections.namedtuple("Point", "x y")(3, 4)
    names = {"math": math, "widest": widest, "Mode": Mode, "point": point, "LIMIT": tl.constexpr(8) * 2}
    code = """
        N: tl.constexpr = int(math.log2(LIMIT)) + wl.next_power_of_2(point.x)
        a, b = point
        scale: tl.constexpr = 2 if Mode("double") == Mode.DOUBLE and Mode.PLAIN.value in ("plain", "bare") else 1
        (tl.arange(0, N) * scale + a * b).to(widest(tl.int8, bits=64))
    """
    check(device, code, torch.arange(8) * 2 + 12, **names)


def test_numpy_scalars_are_numbers(device):
    check(device, "tl.arange(0, N) * HALF", row(0, 0.5), N=numpy.int64(2), HALF=numpy.float32(0.5))


def test_a_kernel_can_ask_about_its_launch_and_target(device):
    code = """
        tl.static_assert(tl.target_info.is_cuda() and tl.target_info.cuda_capability_geq(8, 0))
        tl.static_assert(not tl.target_info.cuda_capability_geq(99))
        tl.extra.cuda.gdc_wait()
        before = tl.extra.cuda.globaltimer()
        tl.extra.cuda.gdc_launch_dependents()
        sane = tl.extra.cuda.globaltimer() >= before and tl.extra.cuda.smid() >= 0
        tl.join(tl.extra.cuda.num_warps(), tl.extra.cuda.num_threads()) * sane
    """
    check(device, code, row(2, 64), options={"num_warps": 2})


def test_closures_and_defaults_are_seen(device):
    def make(offset, step):
        @wl.jit
        def shift(x, by=step):
            return x + by + offset

        return shift

    check(device, "first(x) * second(x)", row(12 * 31, 13 * 32), x=row(0, 1), first=make(10, 2), second=make(30, 1))


def test_names_imported_from_triton_mean_the_same(device):
    language = pytest.importorskip("triton.language")
    names = {"lang": language, "total": language.sum, "half": language.float16, "TWO": language.constexpr(2)}
    check(device, "total(lang.arange(0, 4) * TWO).to(half)", torch.tensor(12.0).half(), **names)


def test_static_print_shows_constants_and_types(device, capfd):
    check(device, "tl.static_print('x is', x, 2.0, (1, tl.int8))\nx", row(1, 2), x=row(1, 2))
    assert "x is int32[2] 2.0 (1, int8)\n" in capfd.readouterr().out


def test_assertions_cost_nothing_unless_debugging(device):
    check(device, "assert x < 0\ntl.device_assert(x < 0)\nx", torch.tensor(1).int(), x=torch.tensor(1).int())


@pytest.mark.simulator
def test_assertions_are_checked_when_debugging(device):
    x, debug = row(1, -1), {"debug": True}
    check(device, "tl.device_assert(x > 0, 'masked', mask=x != -1)\nx", x, x=x, options=debug)
    with pytest.raises(wl.KernelFault, match="a negative input"):
        check(device, "assert x > 0, 'a negative input'\nx", x, x=x, options=debug)


def test_a_compiled_kernel_does_not_keep_its_module_alive():
    kernel = wl.jit(define("def kernel(p):\n" + body("tl.store(p, 1)")))
    kernel.fn.__globals__["kernel"] = kernel
    kernel.warmup(torch.int32, grid=(1,))
    watcher = weakref.ref(kernel)
    del kernel
    gc.collect()
    assert watcher() is None
