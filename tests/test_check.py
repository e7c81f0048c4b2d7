"""`wl.check()`: races that a kernel's author plants, and those that deleting one line of our own PTX plants."""

import re
import runpy
import threading
from pathlib import Path

import pytest
import torch

import warploom as wl
import warploom.language as tl
from warploom.tools.tensor_descriptor import TensorDescriptor

pytestmark = [pytest.mark.simulator, pytest.mark.unchecked]


def fault_of(kernel, grid, *args, **kwargs):
    with wl.check(), pytest.raises(wl.KernelFault) as caught:
        kernel[grid](*args, **kwargs)
    return caught.value


def line_of(kernel, text):
    return kernel.src_line + kernel.src[: kernel.src.index(text)].count("\n")


@wl.jit
def overwrite(out, step):
    tl.store(out + tl.arange(0, 64), tl.program_id(0) * step)


def test_programs_race_only_if_they_store_different_values():
    out = torch.zeros(64, dtype=torch.int32)
    with wl.check():
        overwrite[(3,)](out, 0)
    fault = fault_of(overwrite, (3,), out, 2)
    assert (fault.kind, fault.path, fault.line) == ("race", __file__, line_of(overwrite, "tl.store"))
    assert "of `out` races with a write" in str(fault)
    assert len(set(re.findall(r"block \((\d)", str(fault)))) == 2


def test_checking_nests_ends_with_its_block_and_stays_on_its_thread():
    out, finished = torch.zeros(64, dtype=torch.int32), []
    with wl.check():
        with wl.check():
            thread = threading.Thread(target=lambda: finished.append(overwrite[(3,)](out, 2)))
            thread.start()
            thread.join()
        with pytest.raises(wl.KernelFault):
            overwrite[(3,)](out, 2)
    fault_of(overwrite, (3,), out, 2)
    finished.append(overwrite[(3,)](out, 2))
    assert len(finished) == 2


def test_a_shift_in_place_races_with_the_next_program():
    @wl.jit
    def shift(x, out):
        i = tl.program_id(0) * 128 + tl.arange(0, 128)
        values = tl.load(x + i + 1)
        tl.store(out + i, values)

    x = torch.arange(257.0)
    with wl.check():
        shift[(2,)](x, torch.zeros(256))
    fault = fault_of(shift, (2,), x, x)
    assert fault.kind == "race" and "values = tl.load(" in str(fault) and "tl.store(out + i" in str(fault)


def test_a_report_names_both_roles():
    @wl.jit
    def relay(scratch, out, ORDERED: tl.constexpr):
        i, done = tl.arange(0, 256), wl.pipe(stages=1)
        with wl.role("writer", warps=2):
            if not ORDERED:
                done.push(1)
            tl.store(scratch + i, i)
            if ORDERED:
                done.push(1)
        with wl.role("reader", warps=1):
            one = done.pop()
            tl.store(out + i, one + tl.load(scratch + i))

    scratch, out = torch.zeros(2, 256, dtype=torch.int32)
    with wl.check():
        relay[(1,)](scratch, out, True)
    assert out.tolist() == list(range(1, 257))
    report = str(fault_of(relay, (1,), scratch, out, False))
    for role, text in [("writer", "tl.store(scratch"), ("reader", "tl.load(scratch")]:
        assert re.search(rf'thread \d+ of block \(0, 0, 0\), in role "{role}", at \S+:{line_of(relay, text)}\n', report)


@wl.jit
def locked_sum(x, total, lock, ACQUIRE: tl.constexpr, RELEASE: tl.constexpr):
    i = tl.arange(0, 256)
    while tl.atomic_cas(lock, 0, 1, sem=ACQUIRE) == 1:
        pass
    tl.store(total + i, tl.load(total + i) + tl.load(x + tl.program_id(0) * 256 + i))
    tl.atomic_xchg(lock, 0, sem=RELEASE)


@pytest.mark.parametrize("weakened", [("relaxed", "release"), ("acquire", "relaxed")], ids="-".join)
def test_a_lock_must_acquire_and_release(weakened):
    x, total, lock = torch.ones(9, 256), torch.zeros(256), torch.zeros(1, dtype=torch.int32)
    with wl.check():
        locked_sum[(9,)](x, total, lock, "acquire", "release")
    assert total.eq(9).all()
    fault = fault_of(locked_sum, (9,), x, total, lock, *weakened)
    assert fault.kind == "race" and "`total`" in str(fault)


def test_a_program_may_wait_for_a_lower_ticket_but_not_for_a_lower_id():
    @wl.jit
    def chain(counts, tickets, done, TICKET: tl.constexpr):
        me = tl.atomic_add(tickets, 1) if TICKET else tl.program_id(0)
        wl.wait(done, me)
        tl.store(counts + me + 1, tl.load(counts + me) + 1)
        wl.signal(done)

    def buffers():
        return [torch.zeros(size, dtype=torch.int32) for size in (13, 1, 1)]

    checked, lucky = buffers(), buffers()
    with wl.check():
        chain[(12,)](*checked, True)
    chain[(12,)](*lucky, False)
    assert checked[0].tolist() == lucky[0].tolist() == list(range(13))
    fault = fault_of(chain, (12,), *buffers(), False)
    assert (fault.kind, fault.line) == ("deadlock", line_of(chain, "wl.wait"))
    assert "may not be resident" in str(fault)


@wl.jit
def increment(x, last, COLLIDE: tl.constexpr):
    pid = tl.program_id(0)
    i = pid * 1000 + tl.arange(0, 1024)
    tl.store(x + i, tl.load(x + i, mask=i < (pid + 1) * 1000) + 1, mask=i < (pid + 1) * 1000)
    if COLLIDE != "never" and (pid == 1 or pid == 2):
        tl.store(last, pid if COLLIDE == "differing" else 7)


def test_a_launch_that_is_checked_on_several_cores_runs_once_and_misses_no_race():
    """Programs 1 and 2 are the first and nearly the last to run, so either host thread may get each."""
    for collide in ["never", "alike"] * 4:
        x, last = torch.zeros(400_000, dtype=torch.int8), torch.zeros(1, dtype=torch.int32)
        with wl.check():
            increment[(400,)](x, last, collide)
        assert x.eq(1).all() and last.item() == (7 if collide == "alike" else 0)
    reports = {str(fault_of(increment, (400,), x, last, "differing")) for _ in range(8)}
    assert len(reports) == 1 and "of `last` races with a write" in reports.pop()


@pytest.mark.tma
def test_the_blocks_of_a_cluster_must_multicast_the_same_tile():
    @wl.jit
    def copy(source, out, step):
        pid, tiles = tl.program_id(0), wl.pipe(stages=2)
        with wl.role("load", warps=1):
            for k in range(3):
                tiles.push(wl.multicast(source.load([32 * k + pid * step * (k // 2), 0])))
        with wl.role("store", warps=4):
            for k in range(3):
                out.store([96 * pid + 32 * k, 0], tiles.pop())

    x, y = torch.randn(2, 192, 64)
    tensors = [TensorDescriptor.from_tensor(tensor, [32, 64]) for tensor in (x, y)]
    with wl.check():
        copy[(2,)](*tensors, 0, cluster=2)
    assert torch.equal(y, x[:96].repeat(2, 1))
    fault = fault_of(copy, (2,), *tensors, 32, cluster=2)
    assert (fault.kind, fault.line) == ("race", line_of(copy, "tiles.push"))
    assert "multicast different tiles" in str(fault) and "[64, 0]" in str(fault) and "[96, 0]" in str(fault)


@pytest.mark.parametrize("copy", [-1, 2])
def test_a_push_to_a_copy_that_does_not_exist_names_the_pipe(copy):
    @wl.jit
    def deal(out, copy):
        cards = wl.pipe(stages=2)
        with wl.role("dealer", warps=1):
            cards.push(1, to=copy)
        with wl.role("player", warps=1, copies=2):
            for card in cards:
                tl.store(out, card)

    fault = fault_of(deal, (1,), torch.zeros(1, dtype=torch.int32), copy)
    assert (fault.kind, fault.line) == ("trap", line_of(deal, "cards.push"))
    assert "`to=` names no copy: those that pop from pipe `cards` are numbered from 0 to 1" in str(fault)


SYNCHRONIZES = re.compile(r"\b(bar|barrier|fence)\.|\.(try_wait|test_wait|(wait|commit)_group|fence|arrive)\b")


def mutants(lines):
    """The PTX without each barrier, wait, commit, arrival and fence in turn, by the index of that line."""
    for index, line in enumerate(lines):
        if SYNCHRONIZES.search(line):
            # A wait that is deleted outright would leave its loop spinning, which is too easy to notice.
            wait = re.search(r"(?:try|test)_wait\S* (%p\d+)", line)
            yield (
                index,
                "\n".join([*lines[:index], f"setp.eq.u32 {wait[1]}, 0, 0;" if wait else "", *lines[index + 1 :]]),
            )


def is_caught(kernel, launches):
    try:
        with wl.check():
            for grid, args in launches:
                kernel[grid](*args)
    except wl.KernelFault as fault:
        assert fault.kind in ("race", "uninitialized", "barrier", "deadlock"), str(fault)
        return True
    return False


def survivors(compiled, launches):
    """The lines of PTX, and the indices of those whose loss no launch catches."""
    assert not is_caught(compiled, launches)
    lines = compiled.asm["ptx"].splitlines()
    return lines, [index for index, ptx in mutants(lines) if not is_caught(compiled._simulating(ptx), launches)]


def is_spare(lines, index):
    """Whether the GEMM's accesses are ordered without this line, though the compiler cannot know that."""
    line, before = lines[index], [line for line in lines[:index] if not line.lstrip().startswith(".")]
    synchronized = [line for line in before if SYNCHRONIZES.search(line)]
    # TMA reaches an mbarrier through the generic proxy, so only a store would need the fence after the prologue.
    fences_prologue = "fence.proxy" in line and not synchronized
    # A loop over a pipe tests for an item and then waits for the same item, which the test has acquired.
    asks_twice = "try_wait" in line and "test_wait" in synchronized[-1]
    # Its first test is for a pipe that ends with no item, and every block of the GEMM gets a tile.
    never_empty = "test_wait" in line and not any("test_wait" in other for other in synchronized)
    # The lane that writes pushed scalars is the one that arrives.
    orders_one_lane = "bar.warp.sync" in line and re.match(r"\s*@%p\d+ st\.shared", before[-1])
    return fences_prologue or asks_twice or never_empty or orders_one_lane


@pytest.mark.hopper
def test_the_gemm_needs_each_barrier_wait_and_fence():
    matmul = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "matmul.py"))["matmul"]

    def launch(tiles, steps):
        M, N, K = 128 * tiles, 256, 64 * steps
        shapes = [((M, K), [128, 64]), ((N, K), [256, 64]), ((M, N), [128, 256])]
        tensors = [TensorDescriptor.from_tensor(torch.randn(shape).bfloat16(), block) for shape, block in shapes]
        return (tiles,), (*tensors, M, N, K, 128, 256, 64)

    # Many steps reuse the operands' slots. With few, the loader runs whole tiles ahead and reuses the corners' too.
    launches = [launch(1, 6), launch(20, 1)]
    lines, missed = survivors(matmul.warmup(*launches[0][1], grid=(1,)), launches)
    assert len(list(mutants(lines))) - len(missed) >= 20
    assert [(index, lines[index]) for index in missed if not is_spare(lines, index)] == []


def test_a_loop_over_a_pipe_needs_each_test_for_an_item():
    @wl.jit(do_not_specialize=["count"])
    def relay(out, count):
        items = wl.pipe(stages=2)
        with wl.role("producer", warps=1):
            for i in range(count):
                items.push(i)
        with wl.role("consumer", warps=1):
            for i in items:
                tl.store(out + tl.program_id(0), i)

    launches = [((2,), (torch.zeros(2, dtype=torch.int32), count)) for count in (0, 5)]
    lines, missed = survivors(relay.warmup(*launches[0][1], grid=(1,)), launches)
    in_loop = [index for index, line in enumerate(lines) if "test_wait" in line and "setp.ne" in lines[index - 2]]
    assert in_loop and not set(in_loop) & set(missed)


def test_a_reduction_needs_each_barrier():
    @wl.jit
    def row_sums(x, out, rows):
        for row in range(rows):
            values = tl.load(x + row * 1024 + tl.arange(0, 1024))
            tl.store(out + row, tl.sum(values - tl.max(values)))

    args = (torch.randn(3, 1024), torch.zeros(3), 3)
    lines, missed = survivors(row_sums.warmup(*args, grid=(1,)), [((1,), args)])
    assert len(list(mutants(lines))) >= 2 and not missed
