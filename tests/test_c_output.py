"""`warploom compile --emit c`. With no GPU, a stub driver hands each launch to the simulator."""

import ctypes
import re
from ctypes import POINTER, byref, c_float, c_int32, c_int64, c_uint32, c_uint64, c_void_p

import pytest
import torch
from shell import ROOT, command, shared_library, stub_driver

import toolkit
from warploom import _native

INVALID_VALUE = 1
STRICT = ["-Wall", "-Wextra", "-Werror", "-trigraphs"]
HEAD = "import warploom as wl\nimport warploom.language as tl\n"


class Tensor(ctypes.Structure):
    _fields_ = [("base", c_uint64), ("shape", c_int32 * 5), ("strides", c_int64 * 5)]


def described(x, rank=None):
    return Tensor(x.data_ptr(), tuple(x.shape[:rank]), x.stride()[:rank])


def pointer(x):
    return c_uint64(x.data_ptr())


def simulate(ptx, config, params, tensors):
    def param(address, kind, size):
        if not size:
            return ctypes.string_at(address, int(kind) // 8)
        low, high, element, rank, swizzle, *rest = (c_uint32 * 32).from_address(address)
        axes = {"dims": rest[:rank], "box_dims": rest[5 : 5 + rank], "strides": rest[10 : 9 + rank]}
        return {"address": high << 32 | low, "element": element, "swizzle": swizzle, **axes}

    declared = re.findall(r"\.param (?:\.align \d+ )?\.\w(\d+) \w+(\[128\])?", ptx.split(".entry")[1])
    values = [param(params[index], *kinds) for index, kinds in enumerate(declared)]
    regions = [(x.untyped_storage().data_ptr(), x.untyped_storage().nbytes()) for x in tensors]
    _native._simulate_ptx(ptx, config[:3], config[3:6], config[6], values, regions)


@pytest.fixture(scope="module")
def stub(device, tmp_path_factory):
    if device == "cuda":
        return None
    # Under the real driver's name, it would be found by everything else in this process.
    path = stub_driver(tmp_path_factory.mktemp("driver"))
    return path.rename(path.with_name("libstub.so"))


@pytest.fixture
def build(device, stub, tmp_path):
    """Compiles a kernel to C and loads it. The result launches it, given the tensors that it may touch."""

    def build(source, *words, name="kernel", compiler=("cc", "-std=c99")):
        if isinstance(source, str):
            source, text = tmp_path / 'a "b" \\ é\n#error.py', source
            source.write_text(HEAD + text, encoding="utf-8")
        command("compile", source, *words, "--emit", "c", "--target", toolkit.TARGET, "--output", tmp_path / name)
        files = ["-include", tmp_path / f"{name}.h", tmp_path / f"{name}.c", "-x", "none", stub or "-l:libcuda.so.1"]
        library = ctypes.CDLL(
            shared_library(tmp_path / f"{name}.so", *compiler[1:], *STRICT, *files, compiler=compiler[0])
        )
        prefix = re.search(r"(\w+)_load\(", (tmp_path / f"{name}.h").read_text(encoding="utf-8"))[1]
        torch.zeros(1, device=device)  # This makes a context current.
        kernel = (c_void_p * 3)()
        assert library[f"{prefix}_load"](byref(kernel)) == 0

        def launch(tensors, *arguments):
            faults = []

            @ctypes.CFUNCTYPE(c_int32, ctypes.c_char_p, POINTER(c_uint32), POINTER(c_void_p))
            def hook(ptx, config, params):
                try:
                    simulate(ptx.decode(), config, params, tensors)
                except Exception as fault:
                    faults.append(fault)
                return 0

            if stub:
                c_void_p.in_dll(library, "stub_launch").value = ctypes.cast(hook, c_void_p).value
            status = library[f"{prefix}_launch"](byref(kernel), None, *arguments)
            assert not faults
            return status

        return launch

    return build


def test_scalars_pointers_and_promises(build, device):
    source = """
@wl.jit
def affine(x, int, größe, stream: tl.float64, flag: bool, BLOCK: tl.constexpr, NOTE: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + i, tl.load(x + i, mask=i < int) * größe + tl.where(flag, stream, 0), mask=i < int)
"""
    types = ["x=*fp32:16", "int=i32:16", "größe=i8", "BLOCK=64", "NOTE='*/\n#error ??/'"]
    launch, x = build(source, *types, name="2 é.v1"), torch.arange(128.0, device=device)
    assert launch([x], 2, 1, 1, pointer(x), 112, -2, ctypes.c_double(0.5), 2) == 0
    assert x.tolist() == [-2 * i + 0.5 if i < 112 else i for i in range(128)]
    for address, n in [(x[1:], 112), (x, 100)]:
        assert launch([x], 2, 1, 1, pointer(address), n, 1, ctypes.c_double(0), 0) == INVALID_VALUE
    assert launch([], 0, 1, 1, pointer(x), 112, 1, ctypes.c_double(0), 0) == 0


def operands(device, m, n, k):
    # Sums of whole numbers are exact in any order.
    a, b = (torch.randint(-4, 5, (rows, k), device=device).bfloat16() for rows in (m, n))
    return a, b, torch.full((m, n), torch.nan, device=device, dtype=torch.bfloat16)


@pytest.mark.parametrize(
    ("path", "cluster"), [("matmul.py", 1), pytest.param("ladder/clusters.py", 2, marks=pytest.mark.gpu)]
)
def test_a_persistent_gemm_with_descriptors(build, device, path, cluster):
    m, n, k = (4000, 2040, 520) if device == "cuda" else (200, 136, 72)
    blocks = {"a": "128,64", "b": "128,64", "c": "128,128"}
    types = [f"{name}=tensordesc<bf16[{block}]>" for name, block in blocks.items()]
    sizes = ["M=i32", "N=i32", "K=i32", "BM=128", "BN=128", "BK=64", "--cluster", cluster]
    launch, (a, b, c) = build(ROOT / "examples" / path, *types, *sizes), operands(device, m, n, k)
    grid = -(-m // 128) * -(-n // 128), 1, 1
    assert launch([a, b, c], *grid, *map(described, (a, b, c)), m, n, k) == 0
    assert torch.equal(c, (a.float() @ b.float().T).bfloat16())
    assert launch([a, b, c], *grid, *map(described, (a[:, :0], b[:, :0], c)), m, n, 0) == 0
    assert not c.any()
    assert launch([], *grid, *map(described, (a[:, 1:9], b, c)), m, n, k) == INVALID_VALUE


def test_a_descriptor_that_the_launch_must_compute(build, device):
    source = """
@wl.jit
def corner(x, out, rows, width, parts):
    tiles = tl.make_tensor_descriptor(x + width * 2, [min(rows - 2, 7), width // parts], [width, 1], [8, 16])
    tl.store(out + tl.arange(0, 8)[:, None] * 16 + tl.arange(0, 16), tiles.load([0, 0]))
"""
    launch = build(source, "x=*fp32:16", "out=*fp32", "rows=i32", "width=i32:16", "parts=i32")
    x, out = torch.randn(6, 48, device=device), torch.ones(8, 16, device=device)
    assert launch([x, out], 1, 1, 1, pointer(x), pointer(out), 6, 48, 4) == 0
    assert torch.equal(out, torch.nn.functional.pad(x[2:, :12], (0, 4, 0, 4)))


def test_thread_kernels_as_cpp(build, device):
    source = """
@wl.kernel
def shift(points: wl.array2d(dtype=wl.vec2), by: wl.vec2):
    i, j = wl.tid()
    points[i, j] += by * float(i)
"""
    launch, points = build(source, compiler=("c++", "-x", "c++")), torch.zeros(9, 5, 2, device=device)
    assert launch([points], 5, 9, 32, described(points.transpose(0, 1), 2), (c_float * 2)(1, 10)) == 0
    assert points.tolist() == [[[i, 10 * i] for i in range(5)]] * 9

    launch = build(ROOT / "examples/threads/transpose.py", "PADDING=1", name="transpose")
    a, out = torch.randn(40, 33, device=device), torch.zeros(33, 40, device=device)
    assert launch([a, out], 2, 2, 1, 32, 8, 1, described(a), described(out)) == 0
    assert torch.equal(out, a.T)
