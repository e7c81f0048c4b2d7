"""Programs that say `import triton`, run on Warploom beside the real Triton or without it."""

from typing import NamedTuple

import pytest
import torch

import toolkit
import warploom as wl
import warploom.language as tl
from warploom.tools import ragged_tma

KERNELS = """
import triton
import triton.language as tl
from triton import next_power_of_2
from triton.runtime import driver
from triton.tools.tensor_descriptor import TensorDescriptor

@triton.autotune([triton.Config({"STEP": 2}), triton.Config({"STEP": 3})], key=[])
@triton.jit
def ramp(out, N: tl.constexpr, STEP: tl.constexpr):
    i = tl.arange(0, triton.next_power_of_2(N))
    tl.store(out + i, STEP * i, mask=i < N)

def run():
    import numpy, triton.testing
    out = numpy.zeros(3, numpy.int32)
    ramp[(1,)](out, 3)
    print(out, triton.__version__, triton.testing.__name__)
"""
OUTPUT = "[0 2 4] 3.6.0 warploom.testing\n"


@pytest.fixture
def library(tmp_path):
    (tmp_path / "library").mkdir()
    (tmp_path / "library" / "kernels.py").write_text(KERNELS)


def test_only_the_named_package_is_redirected(run_python, library):
    script = """
        import warploom
        warploom.replace_triton("library")
        import triton
        from library import kernels
        kernels.run()
        assert triton.jit.__module__ == "triton.runtime.jit" and kernels.triton.jit is warploom.jit
    """
    assert run_python(script).stdout == OUTPUT


def test_replacing_too_late_is_an_error(run_python, library):
    script = """
        import library.kernels, warploom
        warploom.replace_triton("library")
    """
    assert "`library.kernels` has already imported Triton" in run_python(script, check=False).stderr


def test_a_script_and_its_neighbours_need_no_triton(run_python, library):
    script = """
        import sys
        sys.modules["triton"] = None
        import triton, library.kernels
        library.kernels.run()
        print(__name__, sys.argv[1:], triton.cdiv(5, 2))
    """
    result = run_python(script, through=["-m", "warploom"], arguments=["-p", "x", "--", "-h"])
    assert result.stdout == OUTPUT + "__main__ ['-p', 'x', '--', '-h'] 3\n"


def test_a_module_runs_too(run_python, library, tmp_path):
    (tmp_path / "library" / "__main__.py").write_text("from . import kernels\nkernels.run()\n")
    assert run_python("", through=["-m", "warploom", "-m", "library"]).stdout == OUTPUT


def test_types_by_their_names_in_a_signature():
    @wl.jit
    def kernel(x):
        tl.static_assert(tl.str_to_ty("*fp16") == x.dtype and tl.str_to_ty("u16") == tl.uint16)

    kernel.warmup(torch.float16, grid=(1,))
    assert [*map(tl.str_to_ty, ["i1", "u16", "bf16", "*ki64"])] == [
        tl.int1,
        tl.uint16,
        tl.bfloat16,
        tl.pointer_type(tl.int64),
    ]


def test_driver_queries():
    active = wl.runtime.driver.active
    device = active.get_active_torch_device()
    assert active.get_current_target() == (device.type, int(toolkit.TARGET[3:].removesuffix("a")), 32)
    properties = active.utils.get_device_properties(active.get_current_device())
    assert properties["max_shared_mem"] == toolkit.SHARED_BYTES
    if device.type == "cuda":
        assert properties["multiprocessor_count"] == torch.cuda.get_device_properties(device).multi_processor_count
    assert [backend.driver.is_active() for backend in wl.backends.backends.values()] == [True]


def test_a_library_that_asks_importlib_finds_triton_although_it_is_not_installed(run_python):
    script = """
        import importlib, sys
        sys.modules["triton"] = None
        print(importlib.import_module("triton").__version__, importlib.import_module("triton.language").__name__)
    """
    assert run_python(script, through=["-m", "warploom"]).stdout == "3.6.0 warploom.language\n"


def test_gluon_and_aggregates_can_be_imported_and_say_so_when_used():
    import warploom.experimental.gluon.language.nvidia.hopper as hopper
    from warploom.experimental import gluon
    from warploom.experimental.gluon import language as gl

    @gluon.jit(do_not_specialize=["x"])
    def explicit(x, layout: gl.constexpr): ...

    @tl.core._aggregate
    class Pair: ...

    @wl.jit
    def pairs():
        Pair(1, 2)

    with pytest.raises(NotImplementedError, match="does not support the Gluon function `explicit`"):
        explicit[(1,)](0, None)
    with pytest.raises(NotImplementedError, match="does not support Gluon's `mbarrier`"):
        hopper.mbarrier.init()
    with pytest.raises(wl.CompilationError, match="does not support aggregates, such as `Pair`"):
        pairs[(1,)]()


def test_an_annotation_counts_under_any_name(device):
    Size, Wide = tl.constexpr, tl.int64

    @wl.jit
    def fill(out, value: Wide, N: Size):
        tl.store(out + tl.arange(0, N), value << 40)

    out = torch.zeros(4, dtype=torch.int64, device=device)
    fill[(1,)](out, 3, 4)
    assert out.tolist() == [3 << 40] * 4


def test_a_generator_edits_the_source_without_its_indentation(device):
    @wl.jit
    def template(out):
        tl.store(out, 1)

    out = torch.zeros(2, device=device)
    template[(1,)](out)
    assert template.src == "def template(out):\n    tl.store(out, 1)\n"
    template._unsafe_update_src(template.src + "    tl.store(out + 1, 2)\n")
    template[(1,)](out)
    assert out.tolist() == [1, 2]


class Span(NamedTuple):
    start: object
    length: int
    step: int = 1


def test_named_tuples_hold_run_time_values(device):
    @wl.jit
    def gather(source, out):
        cursor = Span(out, length=source.length)
        for i in range(source[1]):
            start, _, step = cursor
            tl.store(start, tl.load(source.start + i * source.step))
            cursor = Span(start + step, cursor.length - 1)
        tl.store(cursor.start, cursor.length + len(source))

    x, out = torch.arange(10, 20, device=device), torch.zeros(4, dtype=torch.int64, device=device)
    gather[(1,)](Span(x, 3, step=4), out)
    assert out.tolist() == [10, 14, 18, 3]
    with pytest.raises(wl.CompilationError, match="has no attribute `length`"):
        gather[(1,)]((x, 3, 4), out)


@pytest.mark.parametrize("shape, block, axis", [((40, 16), (8, 16), 0), ((2, 40, 16), (2, 8, 16), 1)])
def test_ragged_descriptors_stop_at_the_end_of_a_batch(device, shape, block, axis):
    @wl.jit
    def move(source, stored, added, blocks, offset, size, AXIS: tl.constexpr):
        coords = (0, 8, 0) if AXIS == 1 else (8, 0)
        tile = ragged_tma.load_ragged(source, offset, size, coords, AXIS)
        tl.store(blocks + tl.arange(0, tile.numel), tile.ravel())
        ragged_tma.store_ragged(stored, offset, size, coords, tile, AXIS)
        ragged_tma.atomic_add_ragged(added, offset, size, coords, tile + 1, AXIS)

    x = torch.randn(shape, device=device)
    stored, added, blocks = torch.ones_like(x), torch.zeros_like(x), x.new_ones(block)
    move[(1,)](*(ragged_tma.create_ragged_descriptor(t, block, axis) for t in (x, stored, added)), blocks, 7, 13, axis)
    inside = torch.zeros_like(x, dtype=torch.bool)
    inside.narrow(axis, 15, 5).fill_(True)
    assert torch.equal(blocks, torch.where(inside, x, 0).narrow(axis, 15, 8))
    assert torch.equal(stored, torch.where(inside, x, 1)) and torch.equal(added, torch.where(inside, x + 1, 0))


def test_perf_report_fills_prints_and_saves_its_table(tmp_path, capsys):
    table = wl.testing.Benchmark(["m", "n"], [2, (3, 4)], "power", [1, 2], ["plain", "squared"], "areas", {"unit": 0.5})

    @wl.testing.perf_report(table)
    def area(m, n, power, unit):
        return unit * (m * n) ** power, None, None

    area.run(print_data=True, save_path=str(tmp_path), save_precision=1)
    assert (tmp_path / "areas.csv").read_text().split() == ["m,n,plain,squared", "2,2,2.0,8.0", "3,4,6.0,72.0"]
    assert capsys.readouterr().out.splitlines()[-1].split() == ["3", "4", "6.0", "72.0"]
