"""Past each limit of docs/limits.md comes an error that names it, and large kernels below them still work.

The front end's own tests show the messages of those limits that a few lines can reach.
"""

import os
import signal
import threading

import pytest
import torch
from snippets import body, define

import warploom as wl
import warploom.language as tl


def snippet(code, **names):
    return wl.jit(define("def kernel(p, n):\n" + body(code), **names))


@wl.jit
def nest(p, n, DEPTH: tl.constexpr):
    if DEPTH > 0:
        step = 0
        for _ in range(n):
            step += 1
            tl.store(p + tl.arange(0, 64), tl.load(p + 63 - tl.arange(0, 64)) + step)
            nest(p, n, DEPTH - 1)


PAST = {
    "limit of 4194304 bytes": "p # " + "x" * 2**22,
    "nested deeper than the limit of 400": "n" + " + n" * 400,
    "calls are nested deeper than the limit of 100": "nest(p, n, 100)",
    "limit of 65536 trips": "for _ in tl.static_range(65537): pass",
    "limit of 1048576 elements": "tl.arange(0, 2**20 + 1)",
    "limit of 24 axes": "tl.zeros((1,) * 25, tl.int8)",
    "limit of 1024 items": "(0,) * 1025",
    "limit of 127 bits": "1 << 127",
    "limit of 1048576 bytes": "S: tl.constexpr = 'ab'\n" + "S: tl.constexpr = S + S\n" * 20,
    "limit of 1048576 instructions": "for k in tl.static_range(999): tl.store(p + tl.arange(0, 2**20) * n, k)",
}


@pytest.mark.parametrize("message", PAST)
def test_a_limit_of_the_compiler(message):
    with pytest.raises(wl.CompilationError, match=message):
        snippet(PAST[message], nest=nest).warmup(torch.int32, 5, grid=(1,))


@pytest.mark.simulator
def test_the_limit_on_simulated_steps(monkeypatch):
    kernel, x = snippet("for i in range(n):\n    tl.store(p, i)"), torch.zeros(1, dtype=torch.int32)
    monkeypatch.setenv("WARPLOOM_MAX_STEPS", "10_000")
    with pytest.raises(wl.KernelFault, match=r"limit of 10000 simulated steps.*WARPLOOM_MAX_STEPS") as caught:
        kernel[(1,)](x, 10**5, num_warps=1)
    assert caught.value.kind == "limit" and caught.value.line in (2, 3)
    monkeypatch.setenv("WARPLOOM_MAX_STEPS", "many")
    with pytest.raises(ValueError, match="must be a whole number"):
        kernel[(1,)](x, 10**5, num_warps=1)
    monkeypatch.delenv("WARPLOOM_MAX_STEPS")
    kernel[(1,)](x, 10**5, num_warps=1)
    assert x.item() == 10**5 - 1


def test_an_array_that_the_host_cannot_hold():
    with pytest.raises(MemoryError, match=f"the host is out of memory: {2**60} bytes"):
        wl.zeros((2**29, 2**29), device="cpu")


def test_sixty_nested_loops(device):
    snippet("nest(p, tl.minimum(n, 1), 60)", nest=nest)[(1,)](x := torch.arange(64, device=device), 5)
    assert x.tolist() == list(range(60, 124))


def test_unrolled_dots_share_their_memory(device, lean_kernels):
    code = """
    rows, columns = tl.arange(0, 128), tl.arange(0, 64)
    acc = tl.zeros((128, 128), tl.float32)
    for k in tl.static_range(12):
        tile = p + rows[:, None] * 768 + 64 * k + columns
        acc = tl.dot(tl.load(tile), tl.load(tile + 128 * 768).T, acc)
    tl.store(n + rows[:, None] * 128 + rows, acc)
    """
    x = torch.randint(-3, 4, (2, 128, 768), generator=torch.Generator().manual_seed(0)).float()
    snippet(code)[(1,)](x.half().to(device), out := torch.empty(128, 128, device=device), num_warps=8)
    assert torch.equal(out.cpu(), x[0] @ x[1].T)


def test_a_long_kernel_compiles_on_a_small_stack():
    kernel = snippet("i = tl.arange(0, 32)\n" + "i = i * 3 + n\nn = n * n + 1\np += n\n" * 1000 + "tl.store(p + i, n)")
    compiled, before = [], threading.stack_size(512 * 1024)
    try:
        thread = threading.Thread(target=lambda: compiled.append(kernel.warmup(torch.int32, 5, grid=(1,))))
        thread.start()
    finally:
        threading.stack_size(before)
    thread.join()
    assert "st.global" in compiled[0].asm["ptx"]


@pytest.fixture
def ctrl_c():
    # A process that was started in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda *_: os.kill(os.getpid(), signal.SIGINT)
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_in_a_function_that_runs_at_compile_time(ctrl_c):
    with pytest.raises(KeyboardInterrupt):
        snippet("press()", press=lambda: [ctrl_c(), len([])]).warmup(torch.int32, 5, grid=(1,))


def test_ctrl_c_stops_a_tuning_run_and_loses_nothing(device, ctrl_c):
    kernel = wl.jit(define("def kernel(p, STEP: tl.constexpr):\n    tl.store(p, tl.load(p) + STEP)"))
    configs, x, trials = [wl.Config({"STEP": step}) for step in (1, 2, 3)], torch.zeros(1, device=device), []

    def bench(launch, quantiles):
        trials.append(launch())
        if len(trials) == 2:
            ctrl_c()
        return len(trials)

    tuned = wl.autotune(configs, key=[], do_bench=bench)(kernel)
    with pytest.raises(KeyboardInterrupt):
        tuned[(1,)](x)
    assert (len(trials), x.item()) == (2, 0)
    tuned[(1,)](x)
    assert (len(trials), x.item()) == (5, 1)
