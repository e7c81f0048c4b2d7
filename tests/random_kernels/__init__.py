"""Seeded random kernels, checked against NumPy. With `tests` on the path, `python -m random_kernels` runs any seeds."""

import contextlib

import numpy as np
import torch
from snippets import define

import warploom as wl

from . import reference
from .dtypes import from_torch, to_torch
from .statements import generate


def check(seed, device):
    """Raises unless the seed's kernel leaves every buffer exactly as NumPy does. On the simulator it must not race."""
    draft = generate(seed)
    reference.run(draft.source(), draft.programs, draft.arguments)
    compare(draft, device)


def compare(draft, device):
    """Launches a kernel that the reference has run."""
    memories = {name: x for name, x in draft.arguments.items() if isinstance(x, reference.Memory)}
    tensors = {name: _placed(memory, draft.misalignments[name], device) for name, memory in memories.items()}
    with wl.check() if device == "cpu" else contextlib.nullcontext():
        define(draft.source())[(draft.programs,)](**draft.arguments | tensors, **draft.options)
    for name, memory in memories.items():
        got, want = from_torch(tensors[name].cpu()), memory.after()
        wrong = np.flatnonzero((got != want) & ((got == got) | (want == want)))
        assert not len(wrong), f"{len(wrong)} wrong in {name}: at {wrong[:6]}, {got[wrong[:6]]} for {want[wrong[:6]]}"


def _placed(memory, misalignment, device):
    tensor = torch.empty(misalignment + memory.length, dtype=memory.dtype.torch, device=device)[misalignment:]
    return tensor.copy_(to_torch(memory.before(), memory.dtype))
