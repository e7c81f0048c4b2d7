"""Mistakes in thread-level kernels and in their launches, and what is said about them."""

import inspect
import runpy
import textwrap

import numpy as np
import pytest
import torch

import warploom as wl

HEAD = """\
import warploom as wl
import warploom.language as tl

@wl.func
def helper(x):
    return x

@wl.{}
def kernel(a, n):
"""


@pytest.fixture
def define(tmp_path):
    def define(body, decorator="kernel"):
        path = tmp_path / "kernel.py"
        path.write_text(HEAD.format(decorator) + textwrap.indent(body, "    ") + "\n")
        return runpy.run_path(str(path))["kernel"]

    return define


def last_line(body):
    return len((HEAD + body).splitlines())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a[0, 1] = 0", "too many indices"),
        ("a[0.5] = 0", "expected an integer index"),
        ("a[0] = wl.vec3()", "expected float32, found vec3"),
        ("wl.shared((2, 2), int)[0] = 1", "not one item"),
        ("wl.shared(n, int)", "expected a compile-time integer"),
        ("wl.shared(4, int)[4] = 1", "index 4 is outside an axis of length 4"),
        ("wl.local(100000, int)", "at most 65536 bytes"),
        ("wl.vec3(1, 2)", "has 3 numbers, not 2"),
        ("wl.vec3() + wl.vec2()", "vec3 and vec2 do not match"),
        ("wl.vec3() * wl.vec3()", "wl.cw_mul"),
        ("wl.cross(wl.vec2(), wl.vec2())", "expected a vec3"),
        ("if wl.vec2(): pass", "vec2 is neither true nor false"),
        ("for i in range(2): wl.pipe(stages=1)", "cannot be made inside a loop"),
        ("wl.printf('%1.2.3f', 1.5)", "cannot print"),
        ("wl.vec2().z", "no attribute `z`"),
        ("n[0] = 1", "cannot be changed in place"),
        ("wl.atomic_add(a, 1.0)", "takes 2 more arguments"),
        ("wl.atomic_or(a, 0, 1)", "no such atomic"),
        ("wl.atomic_add(wl.local(1, int), 0, 1)", "a local array has no atomics"),
        ("wl.cluster_map(a, 0)", "expected a shared array"),
        ("wl.tid()", "needs a launch by `wl.launch`"),
        ("wl.threadIdx.w", "no attribute `w`"),
        ("syncthreads()", "did you mean `wl.syncthreads`?"),
        ("tl.arange(0, 4)", "this is for tile-level code"),
        ("wl.printf('%d', 1.5)", "cannot print"),
        ("wl.printf('%d %d', n)", "more conversions than values"),
        ("print(f'{n}')", "an f-string is made at compile time"),
        ("x = 0\nfor i in range(n): x += a[i]", "as in `wl.float32(0)`"),
    ],
)
def test_a_mistake_is_reported_at_its_line(define, device, body, message):
    with pytest.raises(wl.CompilationError) as caught:
        define(body)[1, 32](torch.zeros(8, device=device), 4)
    assert message in str(caught.value)
    assert caught.value.line == last_line(body)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("wl.syncthreads()", "only in thread-level code"),
        ("wl.threadIdx.x", "only in thread-level code"),
        ("wl.length(n)", "only in thread-level code"),
        ("helper(tl.arange(0, 16))", "a tile of shape [128]"),
    ],
)
def test_tile_code_cannot_act_for_one_thread(define, device, body, message):
    with pytest.raises(wl.CompilationError) as caught:
        define(body, "jit")[(1,)](torch.zeros(8, device=device), 4)
    assert message in str(caught.value)


def test_shared_memory_runs_out(define, device):
    with pytest.raises(wl.OutOfResources, match="shared memory"):
        define("a[0] = wl.shared((300, 300), float)[n, n]")[1, 32](torch.zeros(8, device=device), 4)


@pytest.mark.parametrize(
    ("body", "whole"),
    [
        ("if wl.threadIdx.x < 48:\n    wl.syncthreads()", 48),
        ("if wl.threadIdx.x // 32 == 1:\n    return\nwl.syncthreads()", 32),
        ("for i in range(wl.threadIdx.x, 100, 64):\n    wl.syncthreads()", 36),
    ],
)
def test_a_barrier_that_the_indices_split_is_refused_before_it_runs(define, device, body, whole):
    kernel, a = define(body), torch.zeros(8, device=device)
    kernel[1, whole](a, 4)
    with pytest.raises(wl.CompilationError, match=f"threads 0 and {whole} part here") as caught:
        kernel[1, 64](a, 4)
    assert caught.value.line == last_line(body)


def test_a_barrier_that_splits_a_role_does_not_compile(define, device):
    kernel = define("with wl.role('a', warps=2):\n    if wl.lane_id() == 7:\n        wl.syncthreads()")
    with pytest.raises(wl.CompilationError, match="threads 0 and 7 part here"):
        kernel.warmup(torch.zeros(8, device=device), 4)


@pytest.mark.simulator
@pytest.mark.parametrize("n", [5, 32])
@pytest.mark.parametrize(
    "body",
    [
        "if wl.threadIdx.x < n:\n    wl.syncthreads()",
        "if wl.threadIdx.x < n:\n    wl.syncthreads()\nwl.syncthreads()",
        "if wl.threadIdx.x < n:\n    a[0] += 1\n    wl.syncthreads()\nelse:\n    wl.syncthreads()",
    ],
)
def test_the_simulator_finds_a_barrier_that_the_data_splits(define, body, n):
    kernel, a = define(body), np.zeros(8, np.float32)
    kernel[1, 64](a, 64)
    with pytest.raises(wl.KernelFault, match="only") as caught:
        kernel[1, 64](a, n)
    assert caught.value.kind == "barrier"
    assert "syncthreads" in (HEAD + body).splitlines()[caught.value.line - 1]


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("a[wl.threadIdx.x] = 1", "out-of-bounds"),
        ("s = wl.shared(64, int)\ns[wl.threadIdx.x] = s[63 - wl.threadIdx.x]", "race"),
        ("a[0] += wl.shared(64, int)[n]", "uninitialized"),
    ],
)
def test_the_simulator_blames_a_threads_line(define, body, kind):
    with wl.check(), pytest.raises(wl.KernelFault) as caught:
        define(body)[1, 64](np.zeros(8, np.float32), 4)
    assert caught.value.kind == kind and caught.value.line == last_line(body)


@pytest.mark.simulator
def test_debug_checks_each_axis(define):
    kernel, a = define("a[0, n] = 1"), np.zeros((4, 4), np.float32)
    kernel[1, 1](a, 3, debug=True)
    with pytest.raises(wl.KernelFault, match="an index is outside its array"):
        kernel[1, 1](a, 4, debug=True)


@wl.kernel
def typed(points: "wl.array2d(dtype=wl.vec3)", scale: float, shift: wl.vec3):
    points[wl.threadIdx.x, 0] = points[0, 1] * scale + shift


@pytest.mark.parametrize(
    ("position", "make", "message"),
    [
        (0, lambda d: torch.zeros(2, 2, 3, device=d).double(), "`points`: expected an array of vec3.*float64"),
        (0, lambda d: torch.zeros(2, 3, device=d), "`points`: expected an array of vec3 of rank 2"),
        (0, lambda d: torch.zeros(2, 2, 4, device=d), r"`points`: the shape .* ends in \[3\]"),
        (0, lambda d: torch.zeros(2, 2, 6, device=d)[..., ::2], "`points`: the numbers of each vec3 must be adjacent"),
        (0, lambda d: 3, "`points`: expected an array"),
        (1, lambda d: torch.zeros(1, device=d), "`scale`: expected a number"),
        (2, lambda d: (1, 2), "`shift`: a vec3 has 3 numbers, not 2"),
        (2, lambda d: "abc", "`shift`: expected a vec3"),
    ],
)
def test_an_argument_is_refused_by_its_name(device, position, make, message):
    arguments = [torch.zeros(2, 2, 3, device=device), 2.0, (1, 2, 3)]
    typed[1, 2](*arguments)
    arguments[position] = make(device)
    with pytest.raises((TypeError, ValueError), match=message):
        typed[1, 2](*arguments)


def test_the_shape_of_a_launch_is_checked(device):
    arguments = [torch.zeros(2, 2, 3, device=device), 2.0, (1, 2, 3)]
    for shape, message in [(4, r"\[grid, block\]"), ((1, 2048), "1 to 1024"), ((1, None), "no roles"), ((-1, 2), "-1")]:
        with pytest.raises((TypeError, ValueError), match=message):
            typed[shape](*arguments)
    with pytest.raises(ValueError, match="fewer than 2.31 threads"):
        wl.launch(typed, (2**16, 2**16), arguments)
    with pytest.raises(ValueError, match="`device` names"):
        wl.launch(typed, 1, arguments, device="cuda" if device == "cpu" else "cpu")
    wl.launch(typed, 0, arguments)
    assert not arguments[0].any()


def test_every_declared_name_is_known_to_the_compiler(define, device):
    names = [name for module in (wl._threads, wl._vectors) for name in vars(module) if name[0] != "_"]
    assert all(hasattr(wl, name) for name in names) and inspect.isfunction(wl.shfl)
    define("\n".join(f"wl.{name}" for name in names))[1, 1](torch.zeros(1, device=device), 4)
