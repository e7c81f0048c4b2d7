"""Programs that say `import triton`, run on Warploom beside the real Triton or without it."""

import pytest
import torch

import warploom as wl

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


def test_driver_queries():
    active = wl.runtime.driver.active
    device = active.get_active_torch_device()
    assert active.get_current_target() == (device.type, 90, 32)
    properties = active.utils.get_device_properties(active.get_current_device())
    assert properties["max_shared_mem"] == 227 * 1024
    if device.type == "cuda":
        assert properties["multiprocessor_count"] == torch.cuda.get_device_properties(device).multi_processor_count
    assert [backend.driver.is_active() for backend in wl.backends.backends.values()] == [True]
