"""A mixture of experts as a plain PyTorch loop, and inputs for it."""

import torch
import torch.nn.functional as F


def loop_over_experts(x, w_in, w_out, weight, expert):
    out = torch.zeros_like(x, dtype=torch.float32)
    for e in range(len(w_in)):
        token, choice = torch.where(expert == e)
        gate, up = (x[token].float() @ w_in[e].float().T).chunk(2, 1)
        out = out.index_add(0, token, (F.silu(gate) * up) @ w_out[e].float().T * weight[token, choice, None])
    return out


def layer(device, tokens=40, hidden=136, inner=72, experts=3, k=2, dtype=torch.bfloat16, seed=0):
    """The arguments of `moe`. A token may choose one expert twice."""
    torch.manual_seed(seed)
    x = torch.randn(tokens, hidden)
    w_in, w_out = (
        torch.randn(experts, 2 * inner, hidden) / hidden**0.5,
        torch.randn(experts, hidden, inner) / inner**0.5,
    )
    routing = torch.rand(tokens, k), torch.randint(experts, (tokens, k))
    return [tensor.to(device, dtype) for tensor in (x, w_in, w_out)] + [tensor.to(device) for tensor in routing]


def quantized(x, rows=128):
    """fp8 with a scale for each block of `rows` x 128, and the values that those stand for."""
    *leading, height, width = x.shape
    padded = F.pad(x.float(), (0, -width % 128, 0, -height % rows))
    largest = padded.view(*leading, -1, rows, padded.shape[-1] // 128, 128).abs().amax((-3, -1))
    scale = largest.clamp_min(1e-30) * (1 / 448)
    each = scale.repeat_interleave(rows, -2).repeat_interleave(128, -1)[..., :height, :width]
    narrow = (x.float() * (1 / each)).to(torch.float8_e4m3fn)
    return narrow, scale, narrow.float() * each


def assert_rows_close(got, want, tolerance=1e-2):
    """Each row against its own norm, so that one wrong row shows and a row of zeros must be exact.

    The default covers three roundings to bf16, of 2**-9 at most each.
    """
    assert got.shape == want.shape
    errors, norms = (got.float() - want.float()).norm(dim=-1), want.float().norm(dim=-1)
    assert (errors <= tolerance * norms).all(), (
        f"a row is off by {(errors / norms).nan_to_num(0).max():.3g} of its norm"
    )
