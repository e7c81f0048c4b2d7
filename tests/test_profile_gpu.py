"""What only a GPU tells: the time, the roofline and the timeline of a launch, and where it hangs."""

import json
import runpy
from pathlib import Path

import pytest
import torch

import toolkit
import warploom as wl
import warploom.language as tl
from warploom.tools.tensor_descriptor import TensorDescriptor

matmul = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "matmul.py"))["matmul"]


def gemm_arguments(device, size):
    a, b, c = torch.randn(3, size, size, dtype=torch.bfloat16, device=device)
    tiles = map(TensorDescriptor.from_tensor, (a, b, c), [[128, 64], [256, 64], [128, 256]])
    return *tiles, size, size, size, 128, 256, 64


@wl.jit
def double(x):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(x + i, 2 * tl.load(x + i))


@pytest.mark.hopper
@pytest.mark.parametrize("trace, bound", [(True, False), (False, True)])
def test_probes_cost_no_spill_and_no_serialized_product(device, trace, bound):
    @wl.jit
    def two_products(a, b, c, steps):
        tiles = wl.pipe(stages=2)
        with wl.role("load", warps=1):
            for k in range(steps):
                tiles.push(a.load([0, 64 * k]), b.load([0, 64 * k]))
        # It needs more registers than a thread starts with.
        with wl.role("math", warps=8):
            wide, narrow = tl.zeros((128, 256), tl.float32), tl.zeros((128, 128), tl.float32)
            for _ in range(steps):
                x, y = tiles.pop()
                wide, narrow = tl.dot(x, y.T, wide), tl.dot(x, x.T, narrow)
            c.store([0, 0], (wide + tl.sum(narrow, 1)[:, None]).to(c.dtype))

    kernel = two_products.warmup(*gemm_arguments(device, 256)[:3], 4, grid=(1,))
    assembly = toolkit.assemble(wl._native._probed_ptx(kernel, trace, bound))
    assert not assembly.spilled_bytes and "(C75" not in assembly.log, assembly.log
    assert "%clock" not in kernel.asm["ptx"] and "%globaltimer" not in kernel.asm["ptx"]


@pytest.mark.parametrize("timeout", [0, -1.0, float("nan"), float("inf")])
def test_a_timeout_must_be_a_time(timeout):
    with pytest.raises(ValueError, match="a timeout is a number of seconds"), wl.check(timeout=timeout):
        pass


@pytest.mark.hopper
def test_a_timeout_leaves_a_sound_kernel_alone(device):
    arguments = gemm_arguments(device, 256)
    with wl.check(timeout=5):
        matmul[(2,)](*arguments)
    a, b, c = (tiles.base for tiles in arguments[:3])
    torch.testing.assert_close(c, (a.float() @ b.float().T).bfloat16())


def test_a_profile_leaves_out_the_autotuners_trials(device):
    def bench(trial, quantiles):
        trial()
        return [1.0] * len(quantiles)

    tuned = wl.autotune([wl.Config({}, num_warps=warps) for warps in (1, 2)], key=[], do_bench=bench)(double)
    with wl.profile() as p:
        tuned[(1,)](torch.ones(1024, device=device))
    assert len(p.kernels) == 1


@pytest.mark.gpu
@pytest.mark.hopper
def test_the_gemm_has_a_time_a_roofline_and_a_track_for_each_role(tmp_path):
    arguments = gemm_arguments("cuda", 2048)
    with wl.profile() as p:
        matmul[(128,)](*arguments)
    a, b, c = (tiles.base for tiles in arguments[:3])
    torch.testing.assert_close(c, a @ b.T)
    (kernel,) = p.kernels
    assert kernel.roofline.flops == 2 * 2048**3 and kernel.roofline.unit == "tensor16"
    assert kernel.time > kernel.roofline.flops / kernel.roofline.peak_flops
    tracks, sites = kernel.timeline.tracks, kernel.timeline.sites
    assert {track.role for track in tracks} == {"load", "math"}
    waits = {(track.role, sites[site].what) for track in tracks for *_, site in track.waits}
    assert waits >= {("load", "to push to pipe `operands`"), ("math", "to pop from pipe `operands`")}
    p.save(tmp_path / "gemm.trace")
    events = json.loads((tmp_path / "gemm.trace").read_text(encoding="utf-8"))["traceEvents"]
    assert {"works", "waits to push to pipe `operands`"} <= {event["name"] for event in events}


@pytest.mark.gpu
def test_many_launches_with_and_without_probes():
    x = torch.ones(2**22, device="cuda")
    with wl.profile(probes=False) as timed:
        double[(4096,)](x)
        with wl.profile() as probed:
            for _ in range(40):
                double[(4096,)](x)
    assert (x == 2.0**41).all() and len(timed.kernels) == 41
    assert timed.kernels[0].time > 0 and timed.kernels[0].timeline is None
    assert {round(kernel.roofline.bytes) for kernel in probed.kernels} == {2 * x.nbytes}


@pytest.mark.gpu
def test_a_graph_captures_a_launch_that_the_profile_leaves_out():
    x, graph = torch.ones(1024, device="cuda"), torch.cuda.CUDAGraph()
    with wl.profile() as p, torch.cuda.graph(graph):
        double[(1,)](x)
    graph.replay()
    assert (x == 2).all() and not p.kernels


@pytest.mark.gpu
def test_a_hang_ends_with_the_role_the_pipe_and_the_line(run_python):
    script = """\
        import warploom as wl
        import warploom.language as tl

        @wl.jit
        def starved(out, pops):
            items = wl.pipe(stages=2)
            with wl.role("producer", warps=1):
                items.push(1)
            with wl.role("consumer", warps=1):
                for i in range(pops):
                    tl.store(out + i, items.pop())

        try:
            with wl.check(timeout=0.1):
                starved[(3,)](wl.zeros(2, dtype=wl.int32, device="cuda"), 2)
        except wl.KernelFault as fault:
            print(fault.kind, fault.line, fault)
        """
    printed = run_python(script).stdout
    assert printed.startswith("deadlock 11 ")
    assert 'role "consumer" waits to pop from pipe `items`, which is empty' in printed
