"""NumPy's arrays, which are host memory and so always run on the simulator, and life without PyTorch."""

import ml_dtypes
import numpy as np
import pytest

import warploom as wl
import warploom.language as tl
from warploom.tools.tensor_descriptor import TensorDescriptor

SCRIPT = """
    import sys
    sys.modules["torch"] = sys.modules["triton"] = None
    import warploom as wl
    import warploom.language as tl
    assert "numpy" not in sys.modules
    import numpy as np

    @wl.jit
    def fill(out, N: tl.constexpr):
        tl.store(out + tl.arange(0, N), tl.arange(0, N))

    out = np.zeros(4, np.int32)
    fill[(1,)](out, 2)
    fill[(1,)](out, 4)
    print(out)
"""


@wl.jit
def gather(x, out, step, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + i, tl.load(x + i * step))


@pytest.mark.parametrize(
    "dtype", [np.bool_, np.uint8, np.int16, np.int64, np.float16, np.float64, ml_dtypes.bfloat16], ids=str
)
def test_dtypes(dtype):
    x, out = np.arange(16).astype(dtype), np.zeros(16, np.float32)
    gather[(1,)](x, out, 1, 16)
    np.testing.assert_array_equal(out, x.astype(np.float32))


def test_a_reversed_view_and_numpy_scalars():
    x, out = np.arange(32.0)[::-2], np.zeros(16)
    gather[(1,)](x, out, np.int64(-2), 16)
    np.testing.assert_array_equal(out, x)


def test_a_descriptor():
    @wl.jit
    def double(tiles):
        tiles.store([0, 0], 2 * tiles.load([0, 0]))

    storage = np.ones(16 * 32 + 4, np.float32)
    x = storage[-storage.ctypes.data % 16 // 4 :][: 16 * 32].reshape(16, 32)
    double[(1,)](TensorDescriptor.from_tensor(x[:, :16], [16, 32]))
    assert (x[:, :16] == 2).all() and (x[:, 16:] == 1).all()


def test_a_read_only_array_may_be_read_but_not_written():
    frozen, out = np.frombuffer(bytes(range(16)), np.uint8), np.zeros(16, np.uint8)
    gather[(1,)](frozen, out, 1, 16)
    np.testing.assert_array_equal(out, frozen)
    with pytest.raises(ValueError, match="argument `out`: it is read-only"):
        gather[(1,)](out, frozen, 1, 16)


def test_a_misaligned_or_byte_swapped_array_is_refused():
    out = np.zeros(16, np.float32)
    with pytest.raises(ValueError, match="argument `x`: its address is not a multiple of 4"):
        gather[(1,)](np.zeros(65, np.uint8)[1:].view(np.float32), out, 1, 16)
    with pytest.raises(TypeError, match="argument `x`.*>f4"):
        gather[(1,)](np.zeros(16, ">f4"), out, 1, 16)


def test_kernels_run_without_pytorch_and_the_simulator_says_so_once(run_python):
    result = run_python(SCRIPT)
    assert result.stdout == "[0 1 2 3]\n"
    assert result.stderr.count("runs on the simulator") == 1


def test_the_dump_folder_gets_each_variant(run_python, tmp_path):
    run_python(SCRIPT, WARPLOOM_DUMP="dump", WARPLOOM_TARGET="sm_90a")
    assert len(list(tmp_path.glob("dump/fill-*/fill.ptx"))) == 2


def test_an_unknown_target_lists_the_known_ones(run_python):
    last_line = run_python(SCRIPT, check=False, WARPLOOM_TARGET="sm_13").stderr.splitlines()[-1]
    assert "WARPLOOM_TARGET" in last_line and "sm_90a" in last_line
