"""Choosing among configurations: which are tried, what the trials leave behind, and what is remembered."""

import io
import sys

import numpy as np
import pytest
import torch

import warploom as wl
import warploom.language as tl
from warploom.tools.tensor_descriptor import TensorDescriptor


@wl.jit
def advance(state, chosen, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK >= 32)
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(state + i, 3 * tl.load(state + i, mask=i < n) + 1, mask=i < n)
    tl.store(chosen, BLOCK)


def blocks(*sizes):
    return [wl.Config({"BLOCK": size}, num_warps=1) for size in sizes]


def grid(args):
    return (wl.cdiv(args["n"], args["BLOCK"]),)


class Stopwatch:
    """A `do_bench` by which the configuration with blocks of 64 wins."""

    def __init__(self, chosen):
        self.chosen, self.tried = chosen, []

    def __call__(self, launch, quantiles):
        launch()
        launch()
        self.tried.append(self.chosen.item())
        return [abs(self.tried[-1] - 64)] * len(quantiles)


@pytest.fixture
def chosen(device):
    return torch.zeros(1, dtype=torch.int32, device=device)


def test_the_fastest_wins_and_trials_leave_no_trace_even_unasked(device, chosen):
    watch = Stopwatch(chosen)
    tuned = wl.autotune(blocks(16, 32, 64, 128), key=["n", "absent"], do_bench=watch)(advance)
    state = torch.arange(100, device=device)
    version = state._version
    for _ in range(2):
        tuned[grid](state, chosen, 100)
    assert torch.equal(state.cpu(), 9 * torch.arange(100) + 4) and state._version == version
    assert (watch.tried, chosen.item(), tuned.best_config.kwargs) == ([32, 64, 128], 64, {"BLOCK": 64})
    tuned[grid](state, chosen, n=99)
    tuned[grid](state.int(), chosen, 99)
    assert len(tuned.cache) == 3


def test_the_default_timing_updates_in_place_once(device, chosen):
    tuned = wl.autotune(blocks(16, 128, 64), key=["n"])(advance)
    state = torch.ones(70, device=device)
    tuned[grid](state, chosen, 70)
    assert (state == 4).all()
    assert chosen.item() in ({128} if device == "cpu" else {64, 128})


def test_numpy_arrays_are_restored():
    state, chosen = np.ones(50), np.zeros(1, np.int32)
    wl.autotune(blocks(32, 64), key=[], do_bench=Stopwatch(chosen))(advance)[grid](state, chosen, 50)
    assert (state == 4).all()


def test_arrays_that_are_not_pytorchs_are_restored_and_zeroed(device, chosen):
    state = wl.array([5.0] * 40, device=device)
    wl.autotune(blocks(32, 64), key=[], do_bench=Stopwatch(chosen))(advance)[grid](state, chosen, 40)
    assert state.tolist() == [16] * 40
    tuned = wl.autotune(blocks(32, 64), key=[], reset_to_zero=["state"], do_bench=Stopwatch(chosen))(advance)
    tuned[grid](state, chosen, 40)
    assert state.tolist() == [1] * 40


def test_a_tensor_that_is_a_default_is_restored(device):
    count = torch.zeros(1, device=device)

    @wl.autotune(blocks(32, 64), key=[], do_bench=lambda launch, quantiles: launch() or 1)
    @wl.jit
    def kernel(BLOCK: tl.constexpr, counter=count):
        tl.atomic_add(counter, 1)

    kernel[(1,)]()
    assert count.item() == 1


def test_an_interrupted_tuning_restores_too(device, chosen):
    def interrupt(launch, quantiles):
        launch()
        raise KeyboardInterrupt

    state = torch.ones(40, device=device)
    with pytest.raises(KeyboardInterrupt):
        wl.autotune(blocks(32, 256), key=[], do_bench=interrupt)(advance)[grid](state, chosen, 40)
    assert (state == 1).all()


def test_reset_to_zero_and_pruning(device, chosen):
    watch = Stopwatch(chosen)
    pruning = {
        "early_config_prune": lambda configs, args, **_: [c for c in configs if c.kwargs["BLOCK"] <= args["n"]],
        "perf_model": lambda BLOCK, **_: -BLOCK,
        "top_k": 2,
    }
    tuned = wl.autotune(blocks(32, 64, 128, 256), ["n"], pruning, reset_to_zero=["state"], do_bench=watch)(advance)
    state = torch.ones(130, device=device)
    tuned[grid](state, chosen, 130)
    assert (state == 1).all() and watch.tried == [128, 64]


def test_when_nothing_fits_or_a_keyword_is_set_twice(device, chosen):
    state = torch.ones(8, device=device)
    with pytest.raises(wl.compiler.errors.CompileTimeAssertionFailure):
        wl.autotune(blocks(8, 16), key=[])(advance)[grid](state, chosen, 8)
    with pytest.raises(ValueError, match="sets BLOCK"):
        wl.autotune(blocks(32, 64), key=[])(advance)[grid](state, chosen, 8, BLOCK=32)


def test_a_configurations_hook_may_set_a_descriptors_block(device, chosen):
    def set_block(args):
        args["tiles"].block_shape = [args["BLOCK"], 32]

    @wl.autotune([wl.Config({"BLOCK": n}, pre_hook=set_block) for n in [32, 64]], [], do_bench=Stopwatch(chosen))
    @wl.jit
    def double(tiles, chosen, n, BLOCK: tl.constexpr):
        tl.static_assert(tiles.block_shape[0] == BLOCK)
        row = tl.program_id(0) * BLOCK
        tiles.store([row, 0], 2 * tiles.load([row, 0]))
        tl.store(chosen, BLOCK)

    x = torch.ones(128, 32, device=device)
    double[grid](TensorDescriptor.from_tensor(x, [1, 1]), chosen, 128)
    assert (x == 2).all() and chosen.item() == 64


@pytest.mark.parametrize("tuner_outside", [True, False])
def test_heuristics_see_earlier_results_and_stack_with_a_tuner(device, tuner_outside):
    @wl.jit
    def report(out, n, A: tl.constexpr, B: tl.constexpr, BLOCK: tl.constexpr):
        tl.store(out, A * 1000 + B * 100 + BLOCK)

    tuner = wl.autotune(blocks(32), key=["n"])
    derived = wl.heuristics({"A": lambda args: args["n"] + 1, "B": lambda args: args["A"] + 1})
    kernel = tuner(derived(report)) if tuner_outside else derived(tuner(report))
    out = torch.zeros(1, dtype=torch.int32, device=device)
    kernel[(1,)](out, 2)
    assert out.item() == 3432 and kernel.fn.fn is report


def test_warmup_compiles_all_that_fit_and_launches_none(device, chosen):
    kernels = wl.autotune(blocks(16, 32, 64), key=[])(advance).warmup(torch.float32, chosen, 8, grid=grid)
    assert len({kernel.asm["ptx"] for kernel in kernels}) == 2 and chosen.item() == 0


def test_results_are_kept_on_disk_and_the_cache_may_be_damaged_or_unusable(device, chosen, tmp_path, monkeypatch):
    def trials():
        watch = Stopwatch(chosen)
        tuned = wl.autotune(blocks(32, 64), key=["n"], do_bench=watch, cache_results=True)(advance)
        tuned[grid](torch.ones(8, device=device), chosen, 8)
        assert chosen.item() == 64
        return len(watch.tried)

    monkeypatch.setenv("WARPLOOM_CACHE_DIR", str(tmp_path))
    assert [trials(), trials()] == [2, 0]
    (entry,) = tmp_path.glob("tuning/1/*")
    entry.write_bytes(entry.read_bytes()[:-1] + b"\xff")
    assert [trials(), trials()] == [2, 0]
    monkeypatch.setenv("WARPLOOM_CACHE_DIR", str(entry))
    assert [trials(), trials()] == [2, 2]


def test_results_in_the_first_format_open_under_any_build(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLOOM_CACHE_DIR", str(tmp_path))
    stored = "23364560ce27a2ab9c86ff53f08511f50202000000000000f83f000000000000f07f02000000000000d03f0000000000000040"
    (tmp_path / "tuning/1").mkdir(parents=True)
    (tmp_path / "tuning/1/f2193849bf5b7fcf6cbd85213c50e082").write_bytes(bytes.fromhex(stored))
    assert wl._native.load_timings("a key") == [[1.5, float("inf")], [0.25, 2.0]]


def test_a_stored_choice_that_no_longer_fits_is_tuned_again(device, chosen, monkeypatch):
    monkeypatch.setattr(wl._native, "load_timings", lambda key: [[0.0], [1.0], [2.0]])
    tuned = wl.autotune(blocks(16, 32, 64), key=["n"], do_bench=Stopwatch(chosen), cache_results=True)(advance)
    tuned[grid](torch.ones(8, device=device), chosen, 8)
    assert chosen.item() == 64


def test_the_cache_key_covers_helpers_and_constants():
    def make(factor):
        FACTOR = tl.constexpr(factor)

        @wl.jit
        def helper(x):
            return x * FACTOR

        @wl.jit
        def kernel(out):
            tl.store(out, helper(1))

        return kernel

    assert make(2).cache_key == make(2).cache_key != make(3).cache_key


def test_progress_shows_only_on_a_terminal(device, chosen, monkeypatch):
    for size, is_terminal in [(256, False), (512, True)]:
        stream = io.StringIO()
        stream.isatty = lambda is_terminal=is_terminal: is_terminal
        monkeypatch.setattr(sys, "stderr", stream)
        tuned = wl.autotune(blocks(64, size), key=[], do_bench=Stopwatch(chosen))(advance)
        tuned[grid](torch.ones(8, device=device), chosen, 8)
        assert ("timing advance: 1/2" in stream.getvalue()) == is_terminal


@pytest.mark.gpu
def test_tuning_waits_until_a_graph_is_captured(chosen):
    tuned = wl.autotune(blocks(32, 1024), key=["n"])(advance)
    state, graph = torch.ones(90, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tuned[grid](state, chosen, 90)
    graph.replay()
    assert (state == 4).all() and not tuned.cache


@pytest.mark.parametrize("bench", [wl.testing.do_bench, wl.testing.do_bench_cudagraph])
def test_do_bench_summarizes(device, bench):
    x = torch.ones(64, device=device)
    median, low, high = bench(x.exp, rep=1, quantiles=[0.5, 0.2, 0.8])
    assert 0 < low <= median <= high
    assert len(bench(x.exp, rep=1, return_mode="all")) >= 3
    with pytest.raises(ValueError, match="return_mode"):
        bench(x.exp, return_mode="typical")
