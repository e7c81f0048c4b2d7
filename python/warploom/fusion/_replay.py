"""Spares a program the Python that launches a GEMM or attention, from the second time that it meets the same sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from warploom import _native

aten = torch.ops.aten
ALLOCATORS = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided)
# A step forgets its recordings when it has met this many sets of sizes.
CAPACITY = 256
Sizes = tuple[int, ...]


class Step:
    """Launches that depend only on the program's sizes, and touch only the given buffers and temporaries."""

    def __init__(self, empty: Callable[..., Tensor]) -> None:
        self.empty = empty
        self.recordings: dict[Sizes, tuple[_native.Recording, list[int]]] = {}
        # Whether the launches for sizes that have been met can be recorded, as far as is known.
        self.met: dict[Sizes, bool] = {}

    def __call__(self, sizes: Sizes, work: Callable[[], object], *buffers: Tensor) -> None:
        if known := self.recordings.get(sizes):
            recording, temporaries = known
            held = (*buffers, *[self.empty((count,), (1,), torch.uint8) for count in temporaries])
            if recording.replay([x.data_ptr() for x in held]):
                return
        if self.met.get(sizes):
            return self._record(sizes, work, buffers)
        if len(self.met) >= CAPACITY:
            self.met, self.recordings = {}, {}
        self.met.setdefault(sizes, True)
        work()

    def _record(self, sizes: Sizes, work: Callable[[], object], buffers: Sequence[Tensor]) -> None:
        def watched() -> list[tuple[int, int]]:
            with watch:
                work()
            return [(x.data_ptr(), span(x) * x.itemsize) for x in (*buffers, *watch.allocated)]

        watch = Watch()
        recording = _native.record(watched)
        if recording is None or watch.computed:
            self.met[sizes] = False
        else:
            self.recordings[sizes] = recording, [span(x) * x.itemsize for x in watch.allocated]


class Watch(TorchDispatchMode):  # type: ignore[misc]
    """Keeps what PyTorch allocates, and notices if it computes anything, which a recording would leave out."""

    def __init__(self) -> None:
        super().__init__()
        self.allocated: list[Tensor] = []
        self.computed = False

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **kwargs or {})
        if op.overloadpacket in ALLOCATORS:
            self.allocated.append(result)
        # In inference mode, operators such as `reshape` arrive whole, and may have copied.
        elif not (op.is_view and isinstance(result, Tensor) and torch._C._is_alias_of(result, args[0])):
            self.computed = True
        return result


def span(x: Tensor) -> int:
    """The elements from its first to past its last."""
    return 1 + sum((extent - 1) * stride for extent, stride in zip(x.shape, x.stride())) if x.numel() else 0
