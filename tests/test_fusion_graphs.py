"""Seeded random graphs agree with eager PyTorch, in values, strides and gradients. `FUSION_SWEEP=1` runs 1,000."""

import os
import random

import pytest
import torch
import torch.nn.functional as F
from fusion_checks import assert_same, compiled, widened, with_gradients

EXTENTS = [1, 2, 3, 4, 6, 8, 16, 33, 70]


def unary(r, x):
    functions = [torch.tanh, torch.sigmoid, F.gelu, F.silu, torch.sin, torch.neg, lambda x: x * 0.5 + 1, torch.clone]
    function = r.choice(functions)
    return lambda x, y: function(x)


def binary(r, x):
    return r.choice([torch.add, torch.sub, lambda x, y: x * y.tanh(), lambda x, y: x / (y * y + 1)])


def masked(r, x):
    step = r.choice([2, 3])
    return lambda x, y: torch.where(torch.arange(x.shape[-1], device=x.device) % step == 0, x, y)


def moved(r, x):
    a, b, step = r.randrange(x.ndim), r.randrange(x.ndim), r.choice([1, 2])
    return r.choice(
        [
            lambda x, y: x.transpose(a, b),
            lambda x, y: x.transpose(a, b).contiguous(),
            lambda x, y: x.flatten(min(a, b), max(a, b)),
            lambda x, y: x.unflatten(a, (2, -1)),
            lambda x, y: x.reshape(y.shape),
            lambda x, y: x.transpose(0, a)[1::step].transpose(0, a),
            lambda x, y: x.select(a, -1),
            lambda x, y: x.unsqueeze(a),
            lambda x, y: x.expand(3, *x.shape),
            lambda x, y: x.flip(a),
            lambda x, y: F.pad(x, (step, 3), value=0.5),
            lambda x, y: torch.cat([x, y], a),
            lambda x, y: torch.cat(x.chunk(2, a)[::-1], a),
            lambda x, y: x.index_select(a, torch.arange(5, device=x.device) * 7 % x.shape[a]),
        ]
    )


def reduced(r, x):
    a, keep = r.randrange(x.ndim), r.random() < 0.6
    axes = list({a, r.randrange(x.ndim)})
    return r.choice(
        [
            lambda x, y: x.mean(axes, keep),
            lambda x, y: x.sum(a, keep) / 8,
            lambda x, y: x - x.mean(axes, True),
            lambda x, y: x.detach().amax(axes, keep),
            lambda x, y: x.softmax(a),
            lambda x, y: x.log_softmax(a),
            lambda x, y: F.layer_norm(x, x.shape[a:], eps=0.5),
        ]
    )


def multiplied(r, x):
    return r.choice([lambda x, y: x @ y.mT / 8, lambda x, y: x.mT @ y / 8])


def mutated(r, x):
    def double_a_part(x, y):
        x = x.clone()
        x[..., : x.shape[-1] // 2].mul_(2)
        return x + y

    return double_a_part


def unlowered(r, x):
    a = r.randrange(x.ndim)
    return lambda x, y: x.cumsum(a) / 8


KINDS = [*[unary] * 2, *[binary] * 3, masked, *[moved] * 3, *[reduced] * 2, multiplied, mutated, unlowered]


def generate(r, device):
    dtype, shape = r.choice([torch.float32, torch.float32, torch.float16]), r.choices(EXTENTS, k=r.randint(1, 3))
    if r.random() < 0.15 or torch.Size(shape).numel() > 20_000:
        shape = r.sample([r.choice([600, 1031, 9000]), r.choice([2, 5])], 2)
    shapes = [shape, [r.choice([1, n, n]) for n in shape], shape[::-1]]
    inputs = [torch.randn(shape, dtype=dtype, device=device) for shape in shapes]
    inputs[2] = inputs[2].permute(*reversed(range(len(shape))))
    values, steps = list(inputs), []
    while len(steps) < 12:
        i, j = max(r.randrange(len(values)) for _ in range(3)), r.randrange(len(values))
        function = r.choice(KINDS)(r, values[i])
        try:
            shape = function(values[i].to("meta"), values[j].to("meta")).shape
            if shape and 0 < shape.numel() <= 60_000 and len(shape) <= 5:
                values.append(function(values[i], values[j]))
                steps.append((function, i, j))
        except (RuntimeError, IndexError):
            pass
    returned = [-1, -2, *r.sample(range(3, len(values) - 2), 2)]

    def graph(*inputs):
        values = list(inputs)
        for function, i, j in steps:
            values.append(function(values[i], values[j]))
        return [values[at] for at in returned]

    return graph, inputs


@pytest.mark.parametrize("seed", range(1000 if os.environ.get("FUSION_SWEEP") else 6))
def test_a_random_graph(seed, device):
    r = random.Random(seed)
    torch.manual_seed(seed)
    graph, inputs = generate(r, device)
    inputs = [x.requires_grad_(seed % 2 == 0) for x in inputs]
    got = with_gradients(compiled(graph, dynamic=seed % 5 == 3, fullgraph=True), *inputs)
    want = with_gradients(graph, *inputs)
    assert_same(got, want, with_gradients(graph, *widened(inputs)), terms=sum(y.numel() for y in want[0]))
    for x, y in zip(got[0], want[0]):
        assert x.is_contiguous() == y.is_contiguous()
