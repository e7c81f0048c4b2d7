"""`@autotune` and `@heuristics`, which choose some of a launch's keywords.

Libraries subclass and patch these classes, so their constructors, attributes and methods have Triton's names.
"""

from __future__ import annotations

import functools
import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FunctionType
from typing import Any

from warploom import _native, testing
from warploom.runtime import _tuning
from warploom.runtime.config import Config
from warploom.runtime.jit import KernelInterface, MockTensor

__all__ = ["Autotuner", "Config", "Heuristics", "autotune", "heuristics"]

QUANTILES = (0.5, 0.2, 0.8)


class Autotuner(KernelInterface[Any]):
    """A kernel that is launched with the fastest of several configurations. See `autotune`."""

    def __init__(
        self,
        fn: Any,
        arg_names: Sequence[str],
        configs: Iterable[Config] | None,
        key: Sequence[str],
        reset_to_zero: Iterable[str] | None = None,
        restore_value: Iterable[str] | None = None,
        pre_hook: Callable[..., object] | None = None,
        post_hook: Callable[..., object] | None = None,
        prune_configs_by: Mapping[str, Any] | None = None,
        warmup: float | None = None,
        rep: float | None = None,
        use_cuda_graph: bool = False,
        do_bench: Callable[..., Any] | None = None,
        cache_results: bool = False,
    ) -> None:
        self.fn = self.base_fn = fn
        while not isinstance(self.base_fn, FunctionType):
            self.base_fn = self.base_fn.fn
        self.arg_names = arg_names
        self.configs = list(configs or ()) or [Config({})]
        self.keys = key
        self.cache: dict[tuple[Any, ...], Config] = {}
        self.cache_results = cache_results
        self.reset_to_zero = list(reset_to_zero or ())
        self.restore_value = list(restore_value or ())
        self.pre_hook = pre_hook or self._zero
        self.post_hook = post_hook or (lambda arguments, exception: None)
        self.user_defined_pre_hook, self.user_defined_post_hook = bool(pre_hook), bool(post_hook)
        pruning = prune_configs_by or {}
        self.early_config_prune = pruning.get("early_config_prune")
        self.perf_model = pruning.get("perf_model")
        self.configs_top_k = pruning.get("top_k", 1.0)
        self.num_warmups, self.num_reps, self.use_cuda_graph = warmup, rep, use_cuda_graph
        self._do_bench = do_bench
        # What follows describes the tuning under way, of which the lock allows one at a time.
        self._lock = threading.RLock()
        self.nargs: dict[str, Any] = {}
        self._snapshot = _tuning.Snapshot([])

    @functools.cached_property
    def do_bench(self) -> Callable[..., Any]:
        return self._do_bench or testing.do_bench

    def run(self, *args: Any, **kwargs: Any) -> Any:
        if len(self.configs) == 1:
            config = self.configs[0]
        else:
            named = dict(zip(self.arg_names, args), **kwargs)
            key = (
                *[named[name] for name in self.keys if name in named],
                *[str(named[name].dtype) for name in self.arg_names if hasattr(named.get(name), "dtype")],
            )
            config = self.cache.get(key) or self._choose(key, args, kwargs)
        self.best_config = config
        keywords = config.all_kwargs()
        if config.pre_hook is not None:
            config.pre_hook(dict(zip(self.arg_names, args), **kwargs) | keywords)
        return self.fn.run(*args, **kwargs, **keywords)

    def warmup(self, *args: Any, grid: Any = None, **kwargs: Any) -> list[Any]:
        """Compiles the configurations that pruning leaves, in parallel, and returns those that fit the device."""
        args = tuple(map(MockTensor.wrap_dtype, args))
        with self._lock:
            self.nargs = dict(zip(self.arg_names, args))
            try:
                candidates = _tuning.Candidates(self, self.prune_configs(kwargs), args, kwargs | {"grid": grid})
                return list(candidates.compile_all().values())
            finally:
                self.nargs = {}

    def prune_configs(self, kwargs: dict[str, Any]) -> list[Config]:
        configs = self.configs
        if self.early_config_prune is not None:
            configs = list(self.early_config_prune(configs, self.nargs, **kwargs))
            if not configs:
                raise ValueError(f"`early_config_prune` left `{self.base_fn.__name__}` no configuration")
        if (model := self.perf_model) is not None:
            top_k = self.configs_top_k
            count = max(1, int(len(self.configs) * top_k if isinstance(top_k, float) else top_k))
            if count < len(configs):
                configs = sorted(configs, key=lambda each: model(**self.nargs, **kwargs, **each.all_kwargs()))[:count]
        return configs

    def _choose(self, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Config:
        with self._lock:
            if key in self.cache:
                return self.cache[key]
            self.nargs = dict(zip(self.arg_names, args))
            try:
                return self._tune(key, args, kwargs)
            finally:
                self.nargs = {}

    def _tune(self, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Config:
        configs = self.prune_configs(kwargs)
        candidates = _tuning.Candidates(self, configs, args, kwargs)
        best, kernel = candidates.first_that_fits()
        gpu = kernel._device
        # The simulator's speed says nothing about a GPU's.
        if len(configs) > 1 and (gpu is not None or self._do_bench is not None) and _tuning.can_time(gpu):
            record = _tuning.Record(self, key, configs, gpu)
            timings = record.load()
            # What another release chose may not fit under this one.
            if timings is not None and not candidates.fits(min(timings, key=timings.__getitem__)):
                timings = None
            if timings is None and (kwargs.get("warmup") or _tuning.is_capturing(gpu)):
                return best
            if timings is None:
                with _tuning.on_device(gpu):
                    timings = _native.unprofiled(lambda: self._time_all(candidates, args, kwargs))
                record.save(timings)
            self.configs_timings = timings
            best = min(timings, key=timings.__getitem__)
        if not kwargs.get("warmup"):
            self.cache[key] = best
            self.pre_hook(self.nargs | kwargs | best.all_kwargs(), reset_only=True)
        return best

    def _time_all(
        self, candidates: _tuning.Candidates, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> dict[Config, list[float]]:
        start = time.perf_counter()
        kernels = candidates.compile_all()
        named = _tuning.innermost(self).defaults | self.nargs | kwargs
        written = {name for kernel in kernels.values() for name in kernel._written}
        self._snapshot = _tuning.Snapshot(named.get(name) for name in written.union(self.restore_value))
        try:
            fitting = _tuning.progress(f"timing {self.base_fn.__name__}", kernels, len(kernels))
            timings = {config: self._bench(*args, config=config, **kwargs) for config in fitting}
        finally:
            self._snapshot.restore()
            self._snapshot = _tuning.Snapshot([])
        self.bench_time = time.perf_counter() - start
        return {config: timings.get(config, [math.inf] * len(QUANTILES)) for config in candidates.configs}

    def _bench(self, *args: Any, config: Config, **meta: Any) -> list[float]:
        """The median and two more quantiles of a configuration's milliseconds. Every trial sees the same inputs."""
        keywords = meta | config.all_kwargs()
        named = self.nargs | keywords

        def prepare() -> None:
            self._snapshot.restore()
            if config.pre_hook is not None:
                config.pre_hook(named)
            self.pre_hook(named)

        def launch() -> None:
            try:
                self.fn.run(*args, **keywords)
            except Exception as error:
                self.post_hook(named, exception=error)
                raise
            self.post_hook(named, exception=None)

        def trial() -> None:
            prepare()
            launch()

        if self.do_bench is testing.do_bench:
            times = testing._sample(launch, prepare, self.num_warmups or 5, self.num_reps or 25)
            return [testing._quantile(times, fraction) for fraction in QUANTILES]
        result = self.do_bench(trial, quantiles=QUANTILES)
        return [float(value) for value in result] if isinstance(result, Iterable) else [float(result)] * len(QUANTILES)

    def _zero(self, arguments: dict[str, Any], reset_only: bool = False) -> None:
        for name in self.reset_to_zero:
            if (tensor := arguments.get(name)) is not None:
                tensor = _tuning.writable(tensor)
                tensor.zero_() if hasattr(tensor, "zero_") else tensor.fill(0)


def autotune(
    configs: Iterable[Config],
    key: Sequence[str],
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Iterable[str] | None = None,
    restore_value: Iterable[str] | None = None,
    pre_hook: Callable[..., object] | None = None,
    post_hook: Callable[..., object] | None = None,
    warmup: float | None = None,
    rep: float | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
) -> Callable[[Any], Autotuner]:
    """Launches a kernel with the fastest of `configs`, found anew for each value of the arguments named in `key` and
    each set of dtypes.

    Whatever the kernel writes is put back after the trials, so `restore_value` is needed only for what it reaches in
    other ways. `reset_to_zero` names tensors to clear before each trial and before the launch that follows them.
    Results from a GPU are always kept on disk. The simulator takes the first configuration that fits, unless
    `do_bench` is given.
    """

    def decorate(fn: Any) -> Autotuner:
        hooks = (reset_to_zero, restore_value, pre_hook, post_hook, prune_configs_by)
        return Autotuner(fn, fn.arg_names, configs, key, *hooks, warmup, rep, use_cuda_graph, do_bench, cache_results)

    return decorate


class Heuristics(KernelInterface[Any]):
    """A kernel some of whose keywords are computed from its other arguments. See `heuristics`."""

    def __init__(self, fn: Any, arg_names: Sequence[str], values: Mapping[str, Callable[..., Any]]) -> None:
        self.fn = fn
        self.arg_names = arg_names
        self.values = values

    def run(self, *args: Any, **kwargs: Any) -> Any:
        named = dict(zip(self.arg_names, args), **kwargs)
        for name, compute in self.values.items():
            named[name] = kwargs[name] = compute(named)
        return self.fn.run(*args, **kwargs)


def heuristics(values: Mapping[str, Callable[[dict[str, Any]], Any]]) -> Callable[[Any], Heuristics]:
    """Computes keywords of each launch, in order, each from the arguments by name and the results before it."""
    return lambda fn: Heuristics(fn, fn.arg_names, values)
