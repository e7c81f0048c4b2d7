"""Times a function, on the current GPU if PyTorch has one and otherwise by the host's clock. Times are milliseconds."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from warploom import _native

__all__ = ["Benchmark", "Mark", "do_bench", "do_bench_cudagraph", "perf_report"]

if TYPE_CHECKING:
    from warploom._report import Benchmark, Mark, perf_report
else:

    def __getattr__(name: str) -> object:
        # Their dataclass would add a third to the time of `import warploom`.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from warploom import _report

        return getattr(_report, name)


# More than any card's L2 cache.
FLUSH_BYTES = 256 << 20


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Runs `fn` for `warmup` milliseconds, then times it for `rep`, each call with a cold L2 cache.

    Returns the `quantiles` if any are given, and otherwise the "mean", "median", "min", "max" or "all". The tensors in
    `grad_to_none` lose their gradients before each call.
    """
    summarize = _summary(quantiles, return_mode)
    return summarize(_sample(fn, _clear_gradients(grad_to_none), warmup, rep))


def do_bench_cudagraph(
    fn: Callable[[], object],
    rep: float = 20,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """As `do_bench`, but replays a graph of `rep` milliseconds of calls: no launch costs, and a warm cache."""
    if _native.default_device() is None:
        return do_bench(fn, 0, rep, grad_to_none, quantiles, return_mode)
    import torch

    summarize, prepare = _summary(quantiles, return_mode), _clear_gradients(grad_to_none)
    calls = min(1000, max(1, int(rep / max(min(_sample(fn, prepare, 0, 0)), 1e-3))))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            prepare()
            fn()
    graph.replay()
    return summarize([total / calls for total in _on_gpu(graph.replay, lambda: None, 10)])


def _sample(fn: Callable[[], object], prepare: Callable[[], object], warmup: float, rep: float) -> list[float]:
    """The times of calls to `fn`. `prepare` runs before each and is not timed, but counts towards the durations."""
    measure, before = _on_host, prepare
    if _native.default_device() is not None:
        measure, before = _on_gpu, _then_flush(prepare)
    # The first call may compile.
    measure(fn, before, 1)
    start = time.perf_counter()
    times = measure(fn, before, 3)
    per_call = max((time.perf_counter() - start) * 1e3 / 3, 1e-3)
    measure(fn, before, int(warmup / per_call))
    return measure(fn, before, int(rep / per_call)) if rep > 3 * per_call else times


def _then_flush(prepare: Callable[[], object]) -> Callable[[], object]:
    torch = sys.modules["torch"]
    ballast = torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")
    return lambda: (prepare(), ballast.zero_())


def _on_gpu(fn: Callable[[], object], prepare: Callable[[], object], count: int) -> list[float]:
    cuda = sys.modules["torch"].cuda
    events = [(cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)) for _ in range(count)]
    for start, end in events:
        prepare()
        start.record()
        fn()
        end.record()
    cuda.synchronize()
    return [start.elapsed_time(end) for start, end in events]


def _on_host(fn: Callable[[], object], prepare: Callable[[], object], count: int) -> list[float]:
    times = []
    for _ in range(count):
        prepare()
        start = time.perf_counter()
        fn()
        times.append((time.perf_counter() - start) * 1e3)
    return times


def _clear_gradients(tensors: Iterable[Any] | None) -> Callable[[], None]:
    held = [] if tensors is None else list(tensors)

    def clear() -> None:
        for tensor in held:
            tensor.grad = None

    return clear


def _summary(quantiles: Sequence[float] | None, mode: str) -> Callable[[list[float]], Any]:
    modes: dict[str, Callable[[list[float]], Any]] = {
        "mean": lambda times: sum(times) / len(times),
        "median": lambda times: _quantile(times, 0.5),
        "min": min,
        "max": max,
        "all": list,
    }
    if mode not in modes:
        raise ValueError(f"return_mode is one of {', '.join(modes)}, not {mode!r}")
    if quantiles is None:
        return modes[mode]
    if not all(0 <= fraction <= 1 for fraction in quantiles):
        raise ValueError(f"quantiles are from 0 to 1, not {quantiles}")
    if len(quantiles) == 1:
        return lambda times: _quantile(times, quantiles[0])
    return lambda times: [_quantile(times, fraction) for fraction in quantiles]


def _quantile(times: list[float], fraction: float) -> float:
    ordered = sorted(times)
    index, part = divmod(fraction * (len(ordered) - 1), 1)
    below, above = ordered[int(index)], ordered[min(int(index) + 1, len(ordered) - 1)]
    return below + part * (above - below)
