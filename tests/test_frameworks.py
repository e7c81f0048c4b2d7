"""Each framework's tensors go into kernels of both levels in place, and in order with the framework's stream."""

import gc
import os
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import warploom as wl
import warploom.language as tl

# JAX would otherwise take most of the card for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
EXAMPLES = Path(__file__).parents[1] / "examples" / "frameworks"


@wl.kernel
def double_threads(x: wl.array(dtype=float), out: wl.array(dtype=float)):
    out[wl.threadIdx.x] = 2.0 * x[wl.threadIdx.x]


@wl.jit
def double_tiles(x, out):
    i = tl.arange(0, 64)
    tl.store(out + i, 2 * tl.load(x + i))


@wl.jit
def double_roles(x, out):
    tiles, i = wl.pipe(stages=1), tl.arange(0, 64)
    with wl.role("load", warps=1):
        tiles.push(tl.load(x + i))
    with wl.role("store", warps=1):
        tl.store(out + i, 2 * tiles.pop())


@wl.jit
def address_of(x, out):
    tl.store(out, x.to(tl.int64))


LEVELS = [double_threads[1, 64], double_tiles[(1,)], double_roles[(1,)]]
NUMBERS = np.arange(64, dtype=np.float32)


class OnlyDLPack:
    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **keywords):
        return self.tensor.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


class OnlyInterface:
    def __init__(self, tensor):
        self.tensor, self.__cuda_array_interface__ = tensor, tensor.__cuda_array_interface__


@pytest.fixture(params=["torch", "numpy", "jax", "tensorflow", "cupy", "warploom", "dlpack", "interface"])
def framework(request, device, needs):
    """A tensor of NUMBERS, its device, and whether it may be written."""
    name = request.param
    if name in ("cupy", "interface") and device == "cpu":
        pytest.skip("needs --device cuda")
    if name == "jax":
        jax = needs("jax")
        return jax.device_put(NUMBERS, jax.devices(device)[0]), device, False
    if name == "tensorflow":
        with needs("tensorflow").device("CPU"):
            return needs("tensorflow").constant(NUMBERS), "cpu", False
    if name == "numpy":
        return NUMBERS.copy(), "cpu", True
    if name == "cupy":
        return needs("cupy").asarray(NUMBERS), device, True
    if name == "warploom":
        return wl.array(NUMBERS, device=device), device, True
    wrap = {"torch": lambda tensor: tensor, "dlpack": OnlyDLPack, "interface": OnlyInterface}[name]
    return wrap(torch.tensor(NUMBERS, device=device)), device, True


def test_a_tensor_is_read_at_every_level(framework):
    x, device, _ = framework
    for launch in LEVELS:
        out = wl.zeros(64, device=device)
        launch(x, out)
        assert out.tolist() == (2 * NUMBERS).tolist()


def test_a_tensor_is_written_unless_it_is_read_only(framework):
    x, device, writable = framework
    for step, launch in enumerate(LEVELS):
        source, out = wl.array(NUMBERS + step, device=device), wl.zeros(64, device=device)
        if writable:
            launch(source, x)
        else:
            with pytest.raises(ValueError, match="argument `out`: it is read-only"):
                launch(source, x)
        launch(x, out)
        assert out.tolist() == (4 * (NUMBERS + step) if writable else 2 * NUMBERS).tolist()


def test_nothing_is_copied(framework):
    x, device, _ = framework
    out = wl.zeros(1, wl.int64, device=device)
    address_of[(1,)](x, out)
    own = x.tensor if isinstance(x, OnlyInterface) else torch.from_dlpack(x)
    assert out.tolist() == [own.data_ptr()]


def test_a_wrong_dtype_or_rank_is_refused_by_name(framework):
    @wl.kernel
    def wants_integers(counts: wl.array(dtype=int)):
        pass

    @wl.kernel
    def wants_rows(rows: wl.array2d(dtype=float)):
        pass

    with pytest.raises(ValueError, match="`counts`: expected an array of int32, and its dtype is float32"):
        wants_integers[1, 1](framework[0])
    with pytest.raises(ValueError, match=r"`rows`: .* of rank 2, and its shape is \[64\]"):
        wants_rows[1, 1](framework[0])


@pytest.mark.simulator
def test_numpy_views_and_their_flags():
    out = np.zeros(128, np.float32)
    for wrap in (lambda array: array, OnlyDLPack):
        LEVELS[0](wrap(NUMBERS[::-1]), wrap(out[::2]))
        assert out[::2].tolist() == (2 * NUMBERS[::-1]).tolist() and not out[1::2].any()
        with pytest.raises(ValueError, match="argument `out`: it is read-only"):
            LEVELS[0](out, wrap(np.broadcast_to(out, (128,))))
        out[:] = 0


def test_an_array_is_exported_in_place_and_outlives_its_name(device):
    array = wl.array([[[1, 2], [3, 4]], [[5, 6], [7, 8]]], dtype=wl.vec2, device=device)
    assert (array.shape, len(array), array.device.split(":")[0]) == ((2, 2), 2, device)
    tensor = torch.from_dlpack(array)
    tensor += 1
    assert array.numpy().tolist() == array.tolist() == tensor.tolist() == [[[2, 3], [4, 5]], [[6, 7], [8, 9]]]
    array.__dlpack__(), array.__dlpack__(max_version=(1, 0))
    del array
    gc.collect()
    assert tensor.sum().item() == 44
    for name in "bool int8 uint8 int64 float16 bfloat16 float64".split():
        assert torch.from_dlpack(wl.empty((3, 0), getattr(wl, name), device)).dtype == getattr(torch, name)


def test_bad_arrays_are_refused():
    for make, message in [
        (lambda: wl.array([[1], [2, 3]]), "one length"),
        (lambda: wl.array([1, 2], dtype=wl.vec3), r"ends in \(3,\)"),
        (lambda: wl.array([1.5], dtype=int), "not all int32"),
        (lambda: wl.zeros((1,) * 5), "1 to 4 axes"),
        (lambda: wl.zeros(-1), "from 0 to"),
        (lambda: wl.zeros(1, str), "an array holds"),
        (lambda: wl.zeros(1, device="tpu"), "a device is"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            make()


@pytest.mark.gpu
@pytest.mark.parametrize("level", range(len(LEVELS)))
def test_launches_keep_their_place_in_a_stream_of_cupys(needs, level):
    cupy = needs("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        slow, x, out = cupy.ones((4096, 4096), "float32"), cupy.zeros(64, "float32"), cupy.zeros(64, "float32")
        for round in range(1, 4):
            x[:] = (slow @ slow)[0, :64] * round
            LEVELS[level](x, out)
            assert out.get(stream).tolist() == [2 * 4096 * round] * 64


@pytest.mark.gpu
def test_a_launch_waits_for_what_jax_is_still_computing(needs):
    slow, out = needs("jax").numpy.ones((4096, 4096)), wl.zeros(64)
    for round in range(1, 4):
        LEVELS[0]((slow @ slow)[0, :64] * round, out)
        assert out.tolist() == [2 * 4096 * round] * 64


def test_a_kernel_inside_autograd(device):
    softplus = runpy.run_path(str(EXAMPLES / "torch_autograd.py"))["Softplus"].apply
    x = torch.randn(9, dtype=torch.float64, device=device, requires_grad=True)
    torch.testing.assert_close(softplus(x), torch.nn.functional.softplus(x))
    softplus(x).sum().backward()
    torch.testing.assert_close(x.grad, x.detach().sigmoid())
    assert torch.autograd.gradcheck(softplus, x)


def test_a_kernel_inside_jax_jit(needs):
    x = needs("jax").numpy.arange(300.0)
    function = runpy.run_path(str(EXAMPLES / "jax_jit.py"))["steps_between_squares"]
    assert [function(x + n).tolist() for n in (0, 1)] == [list(range(2 + 2 * n, 600 + 2 * n, 2)) for n in (0, 1)]


def test_a_kernel_inside_tf_function(needs):
    x = needs("tensorflow").range(300.0)
    function = runpy.run_path(str(EXAMPLES / "tf_function.py"))["steps_between_squares"]
    assert function(x).numpy().tolist() == list(range(2, 600, 2))
