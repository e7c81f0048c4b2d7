"""Random programs in which sums pass through loops, branches and pipes, against the same text run by PyTorch.

On `sm_100a` they try the choice of homes in tensor memory, and every wait that goes with it.
"""

import contextlib
import random
from types import SimpleNamespace

import pytest
import torch
from snippets import define
from test_dot import grid

import toolkit
import warploom as wl

SUMS = ["u", "v", "w"]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rows, self.columns = self.random.choice([(64, 16), (128, 16), (128, 32), (192, 32), (256, 16), (128, 48)])
        # No roles, or the warps of the one that multiplies. One warp has no way to its sums but a push.
        self.warps = self.random.choice([None, None, 1, 4, 4, 8])

    def block(self, depth, count):
        return [line for _ in range(count) for line in self.statement(depth)]

    def nested(self, head, depth):
        return [head, *("    " + line for line in self.block(depth + 1, self.random.randint(1, 3)))]

    def statement(self, depth):
        pick, index = self.random.choice, " + ".join(["one", *(f"i{outer}" for outer in range(depth))])
        own, other = pick(SUMS), pick(SUMS)
        kinds = ["add"] * 4 + ["start", "zero"] + ["loop", "loop", "branch"] * (depth < 2)
        kinds += ["push", "push"] * bool(self.warps) + ["other", "copy", "scale", "read", "feed"] * (self.warps != 1)
        match pick(kinds):
            case "loop":
                return self.nested(f"for i{depth} in range(one * {pick([0, 1, 2, 3])}):", depth)
            case "branch":
                then = self.nested(f"if ({index}) % 2 == {pick([0, 1])}:", depth)
                return [f"i{depth} = 0", *then, *(self.nested("else:", depth) if pick([False, True]) else [])]
            case kind:
                part = f"wl.part({other}, {pick([0, 1])}, 2, axis=1)"
                texts = {
                    "add": f"{own} = tl.dot(x, y, {own})",
                    "other": f"{own} = tl.dot(x, y, {other})",
                    "start": f"{own} = tl.dot(x, y)",
                    "zero": f"{own} = zeros",
                    "copy": f"{own}, {other} = {other}, {own}",
                    "scale": f"{own} = 1 - {other}",
                    "read": f"half = half + {part}",
                    "feed": f"{own} = tl.dot(({other} > 0).to(tl.float16), y, {own})",
                    "push": f"sums.push({own})",
                }
                return [texts[kind]]

    def source(self):
        M, N = self.rows, self.columns
        body = [
            f"x, y = tl.load(a + grid({M}, {N})), tl.load(b + grid({N}, {N}))",
            f"zeros, half = tl.zeros(({M}, {N}), tl.float32), tl.zeros(({M}, {N // 2}), tl.float32)",
            "u, v, w = zeros, zeros, zeros",
            *self.block(0, 6),
        ]
        if self.warps != 1:
            body.append(f"tl.store(d + grid({M}, {N // 2}), half)")
        if self.warps is None:
            body.append(f"tl.store(c + grid({M}, {N}), u + 2 * v - w)")
        else:
            body = [
                f"sums = wl.pipe(stages={self.random.choice([1, 2, 3])})",
                f"with wl.role('multiply', warps={self.warps}):",
                *(f"    {line}" for line in [*body, f"sums.push({self.random.choice(SUMS)})"]),
                f"with wl.role('add', warps={self.random.choice([4, 8])}):",
                f"    total = tl.zeros(({M}, {N}), tl.float32)",
                "    for item in sums:",
                "        total = item - total",
                f"    tl.store(c + grid({M}, {N}), total)",
            ]
        return "def kernel(a, b, c, d, one):\n" + "".join(f"    {line}\n" for line in body)


class Address(SimpleNamespace):
    def __add__(self, shape):
        return self.tensor


class Pipe(list):
    push = list.append


def run_in_pytorch(source, *tensors):
    language = SimpleNamespace(
        float16=torch.float32,
        float32=torch.float32,
        zeros=lambda shape, dtype: torch.zeros(shape),
        load=torch.Tensor.float,
        store=torch.Tensor.copy_,
        dot=lambda x, y, acc=0: x @ y + acc,
    )
    roles = SimpleNamespace(
        pipe=lambda stages: Pipe(),
        role=lambda name, warps: contextlib.nullcontext(),
        part=lambda x, index, count, axis: x.chunk(count, axis)[index],
    )
    names = {"tl": language, "wl": roles, "grid": lambda *shape: shape}
    exec(source, names)
    names["kernel"](*(Address(tensor=tensor) for tensor in tensors), 1)


@pytest.mark.parametrize("seed", range(24 if toolkit.BLACKWELL else 4))
def test_a_random_program(device, seed):
    writer, generator = Writer(seed), torch.Generator().manual_seed(seed)
    source, (M, N) = writer.source(), (writer.rows, writer.columns)
    a, b = (torch.randint(-2, 3, shape, generator=generator).half() for shape in [(M, N), (N, N)])
    want = [torch.zeros(M, N), torch.zeros(M, N // 2)]
    got = [x.to(device, copy=True) for x in want]
    run_in_pytorch(source, a, b, *want)
    wl.jit(define(source, grid=grid), do_not_specialize=["one"])[(1,)](a.to(device), b.to(device), *got, 1)
    assert all(torch.equal(ours.cpu(), theirs) for ours, theirs in zip(got, want)), source
