"""Kernels inside PyTorch's compiler and its operators."""

import pytest
import torch

import warploom as wl
import warploom.language as tl

# With a GPU the graphs go through Inductor, and so through the real Triton, in this same process.
BACKENDS = {"cpu": "aot_eager", "cuda": "inductor"}


@wl.jit
def cube(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i, mask=i < n)
    tl.store(out + i, v * v * v, mask=i < n)


@pytest.mark.parametrize("tuned", [False, True])
def test_a_launch_inside_a_compiled_function(device, tuned):
    configs = [wl.Config({"BLOCK": 128}), wl.Config({"BLOCK": 256})]
    kernel, keywords = (wl.autotune(configs, key=["n"])(cube), {}) if tuned else (cube, {"BLOCK": 128})

    @torch.compile(backend=BACKENDS[device])
    def function(x):
        x = x + 1
        out = torch.empty_like(x)
        kernel[lambda args: (wl.cdiv(x.numel(), args["BLOCK"]),)](x, out, x.numel(), **keywords)
        return 2 * out

    for n in [300, 300, 77]:
        x = torch.randn(n, device=device)
        torch.testing.assert_close(function(x), 2 * (x + 1) ** 3)


def test_a_custom_operator_keeps_the_graph_whole(device):
    @torch.library.custom_op("warploom_tests::cube", mutates_args=())
    def operator(x: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(x)
        cube[(wl.cdiv(x.numel(), 128),)](x, out, x.numel(), 128)
        return out

    operator.register_fake(lambda x: torch.empty_like(x))
    x = torch.randn(200, device=device)
    function = torch.compile(lambda x: operator(x + 1) * 2, backend=BACKENDS[device], fullgraph=True)
    torch.testing.assert_close(function(x), 2 * (x + 1) ** 3)


def test_a_triton_operator_in_replaced_code(device, run_python):
    script = f"""
        import torch
        from torch.library import triton_op, wrap_triton
        import triton
        import triton.language as tl

        @triton.jit
        def negate(x, out, n):
            i = tl.arange(0, 128)
            tl.store(out + i, -tl.load(x + i, mask=i < n), mask=i < n)

        @triton_op("library::negate", mutates_args=())
        def operator(x: torch.Tensor) -> torch.Tensor:
            out = torch.empty_like(x)
            wrap_triton(negate)[(1,)](x, out, x.numel())
            return out

        function = torch.compile(lambda x: operator(x + 1) * 2, backend="{BACKENDS[device]}", fullgraph=True)
        for n in [2, 3]:
            print(function(torch.arange(n, device="{device}")).tolist())
    """
    assert run_python(script, through=["-m", "warploom"]).stdout == "[-2, -4]\n[-2, -4, -6]\n"
