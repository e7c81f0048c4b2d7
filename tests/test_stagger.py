"""The warpgroups of a plain loop take turns around long arithmetic, and compute what they would have without."""

import re

import pytest
import torch

import warploom as wl
import warploom.language as tl
from warploom.tools.tensor_descriptor import TensorDescriptor


@wl.jit
def weighted(q, k, v, out, trips, BM: tl.constexpr):
    x, acc = q.load([tl.program_id(0) * BM, 0]), tl.zeros((BM, 64), tl.float32)
    for _ in range(2):
        for n in range(0, trips * 128, 128):
            s = tl.dot(x, k.load([n, 0]).T)
            acc = tl.dot(tl.clamp(s - tl.max(s, 1)[:, None] + 3, 0, 2).to(tl.float16), v.load([n, 0]), acc)
    out.store([tl.program_id(0) * BM, 0], acc)


@pytest.mark.hopper
@pytest.mark.parametrize(("warps", "stages", "trips"), [(8, 2, 3), (12, 3, 2), (8, 2, 0)])
def test_warpgroups_take_turns_around_long_arithmetic(device, warps, stages, trips):
    rows, generator = 16 * warps, torch.Generator().manual_seed(0)
    q, k, v = (torch.randint(-2, 3, (height, 64), generator=generator).half() for height in (rows, 384, 384))
    out = torch.empty(rows, 64, device=device)
    blocks = zip((q, k, v, out), (rows, 128, 128, rows))
    descriptors = [TensorDescriptor.from_tensor(x.to(device), [height, 64]) for x, height in blocks]
    compiled = weighted[(1,)](*descriptors, trips, rows, num_warps=warps, num_stages=stages)
    scores = (q.float() @ k.float().T).view(rows, 3, 128)
    weights = (scores - scores.amax(2, True) + 3).clamp(0, 2)[:, :trips].flatten(1)
    assert torch.equal(out.cpu(), 2 * weights @ v[: 128 * trips].float())
    # Each warpgroup's turn is an mbarrier on which four warps arrive.
    assert re.findall(r"mbarrier\.init.*, (\d+);", compiled.asm["ptx"]).count("4") == warps // 4
