"""How long a user waits for kernels that no cache has seen: for one result, and for a tuner's configurations.

Every sample gets empty cache folders and a kernel with a new name. The name is part of the PTX, so the driver's cache
misses too. Each compiler has compiled once before, so no clock covers an import or the creation of a context.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from benchmarks import rows, sources
from benchmarks.method import GPU, Cases, Result, check, host_seconds, normal, take_turns
from warploom import cdiv

PEER = "triton" if GPU else "warploom"
ROUNDS = 3 if GPU else 1
SIZE = 1024 if GPU else 128
TILES = {"BM": 128, "BN": 128, "BK": 64}
# BM, BN, BK, warps and stages.
CONFIGURATIONS = list(itertools.product([64, 128], [64, 128], [32, 64], [4, 8], [3, 4]))[: None if GPU else 2]


def first_result_cases() -> Cases:
    titles = rows.TITLES | {"pointer_matmul": "GEMM"}
    return {f"First result: {title}": functools.partial(measure_first_result, name) for name, title in titles.items()}


def tuning_cases() -> Cases:
    return {f"Compiling {len(CONFIGURATIONS)} GEMM configurations": measure_tuning}


def measure_first_result(name: str) -> Result:
    with tempfile.TemporaryDirectory() as kept:
        timers = {
            "ours": functools.partial(first_result, "warploom", name),
            "theirs": functools.partial(first_result, PEER, name),
            # Triton also builds a launcher in C for each signature, which a user pays for less often.
            "theirs with a launcher": functools.partial(first_result, PEER, name, kept),
        }
        first_result("warploom", name)
        first_result(PEER, name, kept)
        ours, theirs, with_launcher = (seconds * 1e3 for seconds in take_turns(timers, ROUNDS).values())
    return Result("ms", ours, PEER.capitalize(), theirs, f"{with_launcher:.0f} ms if the peer has its launcher cached")


def first_result(compiler: str, name: str, cache: str | None = None) -> float:
    jit = importlib.import_module(compiler).jit
    with unseen(compiler, name, cache) as function:
        if name == "pointer_matmul":
            return time_gemm(lambda: jit(function), **TILES, num_warps=8)
        operands, scalars = rows.operands(name, 16, 4096), rows.scalars(name, 16, 4096)
        want = rows.REFERENCES[name](*(tensor.float() for tensor in operands[:-1]))
        return time_checked(lambda *tensors: jit(function)[(16,)](*tensors, *scalars, num_warps=8), operands, want)


def measure_tuning() -> Result:
    for compiler in ["warploom", PEER]:
        first_result(compiler, "axpy")
    theirs = tune(PEER)
    ours = take_turns({"ours": functools.partial(tune, "warploom")}, ROUNDS)["ours"]
    return Result("s", ours, PEER.capitalize(), theirs, f"{os.cpu_count()} cores")


def tune(compiler: str) -> float:
    """The first launch of a tuned kernel, whose timer only runs each configuration once."""
    api = importlib.import_module(compiler)
    configs = [
        api.Config({"BM": bm, "BN": bn, "BK": bk}, num_warps=warps, num_stages=stages)
        for bm, bn, bk, warps, stages in CONFIGURATIONS
    ]

    def run_once(launch: Callable[[], object], **_: Any) -> list[float]:
        launch()
        return [1.0] * 3

    with unseen(compiler, "pointer_matmul") as function:
        return time_gemm(lambda: api.autotune(configs, key=["M"], do_bench=run_once)(api.jit(function)))


def time_gemm(make_kernel: Callable[[], Any], **options: int) -> float:
    def grid(arguments: dict[str, Any]) -> tuple[int, int]:
        return cdiv(SIZE, arguments["BM"]), cdiv(SIZE, arguments["BN"])

    a, b, c = (normal(SIZE, SIZE) for _ in range(3))
    want = a.float() @ b.float()
    return time_checked(lambda *tensors: make_kernel()[grid](*tensors, SIZE, SIZE, SIZE, **options), [a, b, c], want)


def time_checked(launch: Callable[..., object], operands: Any, want: torch.Tensor) -> float:
    wait = torch.cuda.synchronize if GPU else lambda: None
    times = []

    def timed(*tensors: torch.Tensor) -> None:
        wait()
        times.append(host_seconds(lambda: (launch(*tensors), wait())))

    check(timed, operands, want)
    return times[0]


@contextlib.contextmanager
def unseen(compiler: str, name: str, cache: str | None = None) -> Iterator[Any]:
    """The Python function of a kernel under a new name, with the caches in `cache` or else in an empty folder."""
    new_name = f"{name}_{uuid.uuid4().hex}"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.py")
        path.write_text(sources.KERNELS.read_text().replace(f"def {name}(", f"def {new_name}("))
        with mock.patch.dict(os.environ, TRITON_CACHE_DIR=cache or folder, WARPLOOM_CACHE_DIR=cache or folder):
            yield getattr(sources.load(compiler, path), new_name).fn
