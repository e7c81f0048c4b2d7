"""What the simulator catches reaches the user in the kernel's own terms, with its line."""

import _thread
import pickle
import signal
import threading

import pytest
import torch

import warploom as wl
import warploom.language as tl

pytestmark = pytest.mark.simulator


def fault_of(kernel, *args, grid=(1,), **kwargs):
    with pytest.raises(wl.KernelFault) as caught:
        kernel[grid](*args, **kwargs)
    return caught.value


def line_of(kernel, text):
    return kernel.src_line + kernel.src[: kernel.src.index(text)].count("\n")


@wl.jit
def read(pointers):
    return tl.load(pointers)


@wl.jit
def shift(x, out, offset, N: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, N)
    values = read(x + i + offset)
    tl.store(out + i, values)


def test_a_store_past_the_end():
    storage = torch.zeros(256)
    fault = fault_of(shift, torch.ones(256), storage[:200], 0, 128, grid=(2,))
    assert (fault.kind, fault.path, fault.line) == ("out-of-bounds", __file__, line_of(shift, "tl.store"))
    assert "tl.store(out + i, values)" in str(fault) and "`out`" in str(fault) and "block (1, 0, 0)" in str(fault)
    assert not storage[200:].any()


def test_a_load_before_a_view_names_the_helpers_line():
    fault = fault_of(shift, torch.ones(256)[64:], torch.zeros(128), -1, 128)
    assert (fault.kind, fault.line) == ("out-of-bounds", line_of(read, "tl.load"))


def test_a_kernel_runs_again_after_a_fault_and_the_fault_pickles():
    x, out = torch.arange(131.0), torch.zeros(128)
    fault = fault_of(shift, x, out, 5, 128)
    shift[(1,)](x, out, 3, 128)
    assert torch.equal(out, x[3:])
    copy = pickle.loads(pickle.dumps(fault))
    assert (str(copy), copy.kind, copy.line) == (str(fault), fault.kind, fault.line)


def test_a_misaligned_load():
    @wl.jit
    def straddle(x, out, offset):
        words = (x + offset).to(tl.pointer_type(tl.int32))
        tl.store(out, tl.load(words))

    fault = fault_of(straddle, torch.zeros(64, dtype=torch.uint8), torch.zeros(1, dtype=torch.int32), 2)
    assert (fault.kind, fault.line) == ("misaligned", line_of(straddle, "tl.load"))


@wl.jit
def relay(x, out, pushes, pops):
    i = tl.arange(0, 128)
    rows = wl.pipe(stages=2)
    with wl.role("producer", warps=1):
        for _ in range(pushes):
            rows.push(tl.load(x + i))
    with wl.role("consumer", warps=4):
        for _ in range(pops):
            tl.store(out + i, rows.pop())


def test_a_pop_that_no_push_answers():
    fault = fault_of(relay, torch.ones(128), torch.zeros(128), 3, 5)
    assert (fault.kind, fault.line) == ("deadlock", line_of(relay, "rows.pop"))
    assert str(fault).count('role "consumer" waits to pop from pipe `rows`') == 1
    assert "tl.store(out + i, rows.pop())" in str(fault)


def test_a_push_into_a_pipe_that_stays_full():
    fault = fault_of(relay, torch.ones(128), torch.zeros(128), 7, 2)
    assert (fault.kind, fault.line) == ("deadlock", line_of(relay, "rows.push"))
    assert 'role "producer" waits to push to pipe `rows`' in str(fault)


def test_roles_that_wait_for_each_other_are_both_named():
    @wl.jit
    def standoff(out):
        questions, answers = wl.pipe(stages=1, of=tl.int32), wl.pipe(stages=1, of=tl.int32)
        with wl.role("asker", warps=1):
            questions.push(answers.pop())
        with wl.role("teller", warps=1):
            answers.push(questions.pop())

    report = str(fault_of(standoff, torch.zeros(1)))
    assert 'role "asker" waits to pop from pipe `answers`' in report
    assert 'role "teller" waits to pop from pipe `questions`' in report


def test_an_assertion_is_checked_only_when_debugging():
    @wl.jit
    def positive(x):
        tl.device_assert(tl.load(x) > 0, "x must be positive")

    positive[(1,)](torch.zeros(1))
    positive[(1,)](torch.ones(1), debug=True)
    fault = fault_of(positive, torch.zeros(1), debug=True)
    assert (fault.kind, fault.line) == ("assertion", line_of(positive, "device_assert"))
    assert "x must be positive" in str(fault)


def test_ctrl_c_stops_a_simulation_while_other_threads_run(request):
    # A process that was started in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    @wl.jit
    def count(out, n):
        for i in range(n):
            tl.store(out, i)

    def interrupt_once_started():
        while not out.item():
            pass
        _thread.interrupt_main()

    out = torch.zeros(1, dtype=torch.int64)
    threading.Thread(target=interrupt_once_started, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        count[(1,)](out, 2**60)
