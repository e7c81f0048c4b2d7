"""Compiles kernels that are large in one way each, at one size and at ten times it: `python -m benchmarks.growth`.

Each compilation, from source to PTX, has a process of its own. Time is CPU time, and memory is the growth of the peak.
"""

from __future__ import annotations

import argparse
import linecache
import multiprocessing
import os
import resource
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import warploom as wl
import warploom.language as tl

TILES = "@wl.jit\ndef kernel(x, y, n):\n    i = tl.arange(0, 128)\n    v = tl.load(x + i)\n{}    tl.store(y + i, v)\n"
THREADS = (
    "@wl.kernel\ndef kernel(x: wl.array(dtype=float), y: wl.array(dtype=float), n: int):\n"
    "    i = wl.threadIdx.x\n    v = x[i]\n{}    y[i] = v\n"
)
# Python itself allows one function only twenty levels.
LEVEL = """@wl.jit
def level(p, n, DEPTH: tl.constexpr):
    if DEPTH > 0:
        j = 0
        for _ in range(n):
            j += 1
            tl.store(p, tl.load(p + j))
            level(p, n, DEPTH - 1)
"""
SQUARE = "s = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)\nacc = tl.zeros((64, 64), tl.float32)\n"
DOT = "acc = tl.dot(tl.load(x + s + {0}), tl.load(x + s + 64 * {0}), acc)\n"


def repeat(lines: str, count: int) -> str:
    return "".join(lines.format(k) for k in range(count))


def kernel(body: str, frame: str = TILES) -> str:
    return frame.format(textwrap.indent(body, "    "))


def repeated(lines: str, frame: str = TILES) -> Callable[[int], str]:
    return lambda count: kernel(repeat(lines, count), frame)


def helpers(count: int) -> str:
    calls = kernel(repeat("v = helper{}(v)\n", count))
    return repeat("@wl.jit\ndef helper{0}(v):\n    return v * v + {0}\n", count) + calls


def nest(depth: int) -> str:
    return LEVEL + kernel(f"level(y + i, n, {depth})\n")


def roles(count: int) -> str:
    pushes, pops = repeat("    p.push(tl.load(x + i + {}))\n", count), "    w += p.pop()\n" * count
    return kernel(
        f'p = wl.pipe(stages=2)\nwith wl.role("load", warps=1):\n{pushes}'
        f'with wl.role("sum", warps=4):\n    w = tl.zeros((128,), tl.float32)\n{pops}    tl.store(y + 128 + i, w)\n'
    )


# The smaller size of each, which is already large for a real kernel, and its source.
CASES: dict[str, tuple[int, Callable[[int], str]]] = {
    "statements": (1000, repeated("v = v * v + {}\n")),
    "unrolled trips": (500, lambda n: kernel(f"for k in tl.static_range({n}):\n    v += tl.load(x + k * n + i)\n")),
    "loads and stores": (300, repeated("tl.store(y + i + {0}, tl.load(x + i + {0}, mask=i < n))\n")),
    "steps of an index": (300, repeated("i = i * 3 + n + {}\n")),
    "steps of a pointer": (300, lambda n: kernel("p = x + i\n" + "p += n\nv += tl.load(p)\n" * n)),
    "helpers": (300, helpers),
    "globals": (1000, lambda n: repeat("C{0} = {0}\n", n) + kernel(repeat("v = v * v + C{}\n", n))),
    "branches": (200, repeated("w{0} = v * v\nif n > {0}:\n    v = w{0} + tl.load(x + i)\n")),
    "loops": (100, repeated("for k{0} in range(n):\n    v += tl.load(x + i + k{0})\n")),
    "nested loops": (6, nest),
    "reductions": (100, repeated("v += tl.sum(v * {})\n")),
    "dots": (30, lambda n: kernel(SQUARE + repeat(DOT, n) + "tl.store(y + 128 + s, acc)\n")),
    "pushes and pops": (100, roles),
    "elements of a tile": (
        12288,
        lambda n: kernel(f"j = tl.arange(0, {n})\ntl.store(y + j, tl.exp(tl.load(x + j)))\n"),
    ),
    "thread-level branches": (200, repeated("if v > {0}:\n    v += x[i + {0}]\n", THREADS)),
}


def compile_source(source: str, path: str) -> Iterator[Any]:
    """Stops once Python has read the source, and then gives the compiled kernel."""
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    scope: dict[str, Any] = {"wl": wl, "tl": tl}
    code = compile(source, path, "exec")
    x = wl.zeros(128, device="cpu")
    yield None
    exec(code, scope)
    yield scope["kernel"].warmup(x, x, 5, grid=(1,))


def measure(case: str, size: int) -> tuple[float, float]:
    """Milliseconds and megabytes."""
    with tempfile.TemporaryDirectory() as os.environ["WARPLOOM_CACHE_DIR"]:
        list(compile_source(CASES[case][1](64 if "tile" in case else 2), "<warm-up>"))
        steps = compile_source(CASES[case][1](size), "<measured>")
        next(steps)
        # Python's own compiler has had its peak by now, and this forgets it.
        with open("/proc/self/clear_refs", "w") as peak:
            peak.write("5")
        kilobytes, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
        next(steps)
        seconds = time.process_time() - start
        return seconds * 1e3, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - kilobytes) / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="words from the names of the cases; by default all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies both sizes")
    options = parser.parse_args()
    print("| A kernel of | ms | Ten times as many | MB | Ten times as many |\n|---|---|---|---|---|")
    for case, (size, _) in CASES.items():
        if options.cases and not any(word in case for word in options.cases):
            continue
        size, figures = int(size * options.scale), []
        for factor in (1, 10):
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
                figures.append(process.submit(measure, case, size * factor).result())
        cells = [f"{small:.1f} | {large:.1f} ({large / max(small, 0.1):.1f}x)" for small, large in zip(*figures)]
        print(f"| {size:,} {case} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
