"""The thread-level examples, against the same algorithms in CUDA C++ under `nvcc -O3`.

Both sides get the same grid and block. Where the algorithm leaves those open, each side gets its best of a few.
"""

from __future__ import annotations

import ctypes
import functools
import runpy
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from benchmarks.method import DEVICE, GPU, Cases, Operands, Result, Run, race

HERE = Path(__file__).parent
# As in threads.cu.
BINS, CLUSTER = 32768, 4
DT = 0.01


def cases() -> Cases:
    return {
        "Grid-stride sum": total,
        "Transpose, no padding": functools.partial(transpose, 0),
        "Transpose, padded": functools.partial(transpose, 1),
        "Tiled matmul": matmul,
        "Cluster histogram": histogram,
        "N-body step": nbody,
    }


@functools.cache
def example(name: str) -> dict[str, Any]:
    return runpy.run_path(str(HERE.parent / "examples" / "threads" / f"{name}.py"))


@functools.cache
def library() -> ctypes.CDLL:
    major, minor = torch.cuda.get_device_capability()
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "threads.so")
        flags = ["-O3", f"-arch=sm_{major}{minor}", "-shared", "-Xcompiler", "-fPIC"]
        subprocess.run(["nvcc", *flags, HERE / "threads.cu", "-o", built], check=True)
        return ctypes.CDLL(str(built))


def cuda(name: str, *arguments: torch.Tensor | int | float) -> None:
    def plain(value: torch.Tensor | int | float) -> Any:
        if isinstance(value, torch.Tensor):
            return ctypes.c_void_p(value.data_ptr())
        return ctypes.c_float(value) if isinstance(value, float) else value

    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    library()[f"launch_{name}"](stream, *map(plain, arguments))


def compare(
    unit: str,
    work: float,
    sides: tuple[Run, Run],
    make: Callable[[], Operands],
    reference: Callable[..., torch.Tensor],
    grids: Mapping[str, tuple[int, ...]] | None = None,
) -> Result:
    """Each side takes the operands, and before them the blocks and threads of one of `grids`."""
    runs = sides if GPU else (sides[0], sides[0])
    choices = [{name: functools.partial(run, *grid) for name, grid in (grids or {"": ()}).items()} for run in runs]
    (our_grid, ours), (their_grid, theirs) = race(choices, make, reference, calls=4)
    notes = f"{our_grid} against {their_grid}" if grids else ""
    return Result(unit, work / ours / 1e9, "nvcc" if GPU else "Warploom", work / theirs / 1e9, notes)


def uniform(*shape: int) -> torch.Tensor:
    return torch.rand(shape, device=DEVICE)


def grids(*shapes: tuple[int, int]) -> dict[str, tuple[int, ...]]:
    """From blocks for each multiprocessor, and their threads."""
    count = torch.cuda.get_device_properties().multi_processor_count // CLUSTER * CLUSTER if GPU else CLUSTER
    return {f"{count * each} x {threads}": (count * each, threads) for each, threads in shapes[: None if GPU else 1]}


def total() -> Result:
    n = 2**26 if GPU else 2**10

    def ours(blocks: int, threads: int, x: torch.Tensor, out: torch.Tensor) -> None:
        example("grid_stride_sum")["total"][blocks, threads](x, out.zero_())

    def theirs(blocks: int, threads: int, x: torch.Tensor, out: torch.Tensor) -> None:
        cuda("total", x, out.zero_(), n, blocks, threads)

    choices = grids((4, 256), (8, 256), (2, 1024), (16, 256))
    return compare("GB/s", 4 * n, (ours, theirs), lambda: [uniform(n), uniform(1)], lambda x: x.sum()[None], choices)


def transpose(padding: int) -> Result:
    n = 8192 if GPU else 40
    sides = (
        functools.partial(example("transpose")["launch"], padding=padding),
        lambda a, out: cuda("transpose", a, out, n, n, padding),
    )
    return compare("GB/s", 8 * n * n, sides, lambda: [uniform(n, n), uniform(n, n)], torch.t)


def matmul() -> Result:
    n = 2048 if GPU else 16
    sides = (example("tiled_matmul")["launch"], lambda a, b, c: cuda("matmul", a, b, c, n))
    return compare("GFLOP/s", 2 * n**3, sides, lambda: [uniform(n, n) - 0.5 for _ in range(3)], torch.matmul)


def histogram() -> Result:
    n = 2**26 if GPU else 2**10

    # The method wants a result of floats, so both sides also convert their counts.
    def ours(blocks: int, threads: int, values: torch.Tensor, counts: torch.Tensor, out: torch.Tensor) -> None:
        example("cluster_histogram")["histogram"][blocks, threads](values, counts.zero_(), BINS, cluster=CLUSTER)
        out.copy_(counts)

    def theirs(blocks: int, threads: int, values: torch.Tensor, counts: torch.Tensor, out: torch.Tensor) -> None:
        cuda("histogram", values, counts.zero_(), n, blocks, threads)
        out.copy_(counts)

    def make() -> Operands:
        return [(uniform(n) * BINS).int(), uniform(BINS).int(), uniform(BINS)]

    def reference(values: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
        return values.int().bincount(minlength=BINS).float()

    return compare("Gvalues/s", n, (ours, theirs), make, reference, grids((1, 1024), (2, 1024), (4, 512)))


def nbody() -> Result:
    n = 132 * 256 if GPU else 16

    def ours(bodies: torch.Tensor, velocities: torch.Tensor, moved: torch.Tensor) -> None:
        example("nbody")["launch"](bodies, velocities.zero_(), moved, DT)

    def theirs(bodies: torch.Tensor, velocities: torch.Tensor, moved: torch.Tensor) -> None:
        cuda("step", bodies, velocities.zero_(), moved, n, DT)

    def reference(bodies: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
        def moved(some: torch.Tensor) -> torch.Tensor:
            offsets = bodies[None, :, :3] - some[:, None, :3]
            pulls = bodies[:, 3] * (offsets.square().sum(-1) + example("nbody")["SOFTENING"]) ** -1.5
            return torch.cat([some[:, :3] + (offsets * pulls[..., None]).sum(1) * DT * DT, some[:, 3:]], 1)

        return torch.cat([moved(some) for some in bodies.split(1024)])

    def make() -> Operands:
        return [uniform(n, 4), uniform(n, 3), uniform(n, 4)]

    return compare("Gpairs/s", n * n, (ours, theirs), make, reference)
