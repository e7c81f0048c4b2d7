"""What only a real GPU has: streams, graphs, contexts, the driver's assembler and a great deal of memory."""

import pytest
import torch

import toolkit
import warploom as wl
import warploom.language as tl
from warploom.tools.tensor_descriptor import TensorDescriptor

pytestmark = pytest.mark.gpu


@wl.jit
def increment(x, out, n, BLOCK: tl.constexpr = 1024):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) + 1, mask=i < n)


def test_a_launch_is_ordered_in_the_current_stream():
    x, out = torch.zeros(1024, device="cuda"), torch.zeros(1024, device="cuda")
    increment[(1,)](x, out, 1024)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # A launch in any other stream would overtake the fill.
        torch.cuda._sleep(100_000_000)
        x.fill_(5)
        increment[(1,)](x, out, 1024)
    torch.cuda.synchronize()
    assert (out == 6).all()


def test_a_graph_captures_even_a_kernels_first_launch():
    @wl.jit
    def double(tiles):
        tiles.store([0, 0], 2 * tiles.load([0, 0]))

    x = torch.zeros(32, 32, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        wl.jit(increment.fn)[(1,)](x, x, 1024)
        double[(1,)](TensorDescriptor.from_tensor(x, [32, 32]))
    assert not x.any()
    for _ in range(3):
        graph.replay()
    assert (x == 14).all()


@pytest.mark.parametrize("option", ["launch_pdl", "launch_cooperative_grid"])
def test_launch_attributes(option):
    x, out = torch.randn(4096, device="cuda"), torch.zeros(4096, device="cuda")
    torch.cuda.synchronize()
    increment[(4,)](x, out, 4096, **{option: True})
    assert torch.equal(out, x + 1)


def test_mixed_devices_name_both_arguments():
    with pytest.raises(ValueError, match="argument `out`: it is in host memory, but `x` is on GPU 0"):
        increment[(1,)](torch.zeros(8, device="cuda"), torch.zeros(8), 8)


def test_the_tensors_choose_the_gpu():
    last = torch.cuda.device_count() - 1
    x = torch.zeros(8, device=f"cuda:{last}")
    increment[(1,)](x, x, 8)
    assert (x == 1).all() and torch.cuda.current_device() == 0


def test_the_register_count_is_near_that_of_ptxas():
    x = torch.zeros(8, device="cuda")
    kernel = increment.warmup(x, x, 8, grid=(1,))
    assert kernel.n_regs == pytest.approx(toolkit.assemble(kernel).registers, abs=8)


def test_a_tensor_of_more_than_2_to_the_31_elements():
    n = 2**31 + 4099
    x = torch.zeros(n + 1, dtype=torch.int8, device="cuda")
    increment[(wl.cdiv(n, 1024),)](x, x, n)
    assert (x[:n].min().item(), x[:n].max().item(), x[n].item()) == (1, 1, 0)
