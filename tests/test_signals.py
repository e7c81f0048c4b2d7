"""`wl.signal` and `wl.wait` between blocks and between launches, and rows that are gathered into a slot."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import warploom as wl
import warploom.language as tl
from warploom.tools.tensor_descriptor import TensorDescriptor


@wl.jit
def gather_rows(x, index, out, K, ROWS: tl.constexpr):
    operands = wl.pipe(stages=3)
    with wl.role("gather", warps=4):
        rows, lane = tl.load(index + tl.arange(0, ROWS)[:, None]), tl.arange(0, 64)
        for k in range(0, K, 64):
            tile = tl.load(x + rows * K + k + lane[None, :], mask=rows >= 0)
            operands.push(tile, tl.load(x + tl.arange(0, 128)[:, None] * K + k + lane[None, :]))
    with wl.role("math", warps=8):
        acc = tl.zeros((128, ROWS), tl.float32)
        for _ in range(0, K, 64):
            tile, fixed = operands.pop()
            acc = tl.dot(fixed, tile.T, acc)
        tl.store(out + tl.arange(0, 128)[:, None] * ROWS + tl.arange(0, ROWS)[None, :], acc)


@pytest.mark.parametrize("rows", [16, pytest.param(256, marks=pytest.mark.hopper)])
def test_gathered_rows_go_straight_into_the_slot(device, lean_kernels, rows):
    """With 256 rows, the product fits only if the gathering role gives up its registers."""
    torch.manual_seed(0)
    x, index = torch.randint(-3, 4, (128, 256), device=device).half(), torch.randint(-1, 128, (rows,), device=device)
    out = torch.empty(128, rows, device=device)
    ptx = gather_rows[(1,)](x, index.int(), out, 256, rows).asm["ptx"]
    assert torch.equal(out, x.float() @ (x[index] * (index[:, None] >= 0)).float().T)
    assert "cp.async.cg" in ptx and "ld.global.v4" not in ptx


@wl.jit
def fan_in(parts, flags, tickets, out, N: tl.constexpr):
    ticket, lane = tl.atomic_add(tickets, 1), tl.arange(0, 128)
    if ticket < N:
        tl.store(parts + ticket * 128 + lane, ticket + lane)
        wl.signal(flags + ticket * 2 + tl.arange(0, 2), add=tl.arange(0, 2) + ticket)
    else:
        ready = wl.pipe(stages=1)
        with wl.role("watch", warps=2):
            each = tl.arange(0, 16)
            wl.wait(flags + each * 2 + 1, each + 1, mask=each < N)
            ready.push(N)
        with wl.role("add", warps=4):
            total = tl.zeros((128,), tl.int32)
            for i in range(ready.pop()):
                total += tl.load(parts + i * 128 + 127 - lane)
            tl.store(out + lane, total)


def test_a_tile_of_flags_hands_over_to_the_roles_that_pop(device):
    parts, flags, tickets, out = (torch.zeros(size, dtype=torch.int32, device=device) for size in (896, 14, 1, 128))
    fan_in[(8,)](parts, flags, tickets, out, 7)
    assert torch.equal(out.cpu(), 21 + 7 * torch.arange(127, -1, -1))
    assert flags.view(7, 2).tolist() == [[ticket, ticket + 1] for ticket in range(7)]


@wl.jit
def mailbox(box, described, full, empty, tickets, out, TRIPS: tl.constexpr, RELEASE: tl.constexpr):
    at = tl.arange(0, 16)[:, None] * 32 + tl.arange(0, 32)[None, :]
    if tl.atomic_add(tickets, 1) == 0:
        for trip in range(TRIPS):
            wl.wait(empty, trip)
            tl.store(box + at, at + trip)
            wl.signal(full)
    else:
        letters = wl.pipe(stages=4)
        with wl.role("fetch", warps=1):
            for trip in range(TRIPS):
                wl.wait(full, trip + 1)
                letters.push(tl.load(box + at) if described is None else described.load([0, 0]))
                if RELEASE == "signal":
                    wl.signal(empty)
                else:
                    tl.atomic_add(empty, 1, sem=RELEASE)
        with wl.role("file", warps=4):
            for trip in range(TRIPS):
                tl.store(out + trip * 512 + at, letters.pop())


def deliver(device, by_descriptor, release):
    box, out = (torch.zeros(shape, dtype=torch.int32, device=device) for shape in ((16, 32), (6, 512)))
    flags = torch.zeros(3, 4, dtype=torch.int32, device=device)
    mailbox[(2,)](box, TensorDescriptor.from_tensor(box, [16, 32]) if by_descriptor else None, *flags, out, 6, release)
    return out.cpu()


@pytest.mark.parametrize(("by_descriptor", "release"), [(False, "signal"), (True, "signal"), (False, "release")])
def test_a_signal_follows_the_loads_that_were_pushed(device, by_descriptor, release):
    assert torch.equal(deliver(device, by_descriptor, release), torch.arange(6)[:, None] + torch.arange(512))


@pytest.mark.simulator
def test_a_race_names_no_role_in_a_branch_without_roles():
    with pytest.raises(wl.KernelFault, match='in role "fetch"') as caught:
        deliver("cpu", False, "relaxed")
    assert str(caught.value).count("in role") == 1


@wl.jit
def rally(ball, mine, theirs, serves):
    lane = tl.arange(0, 256)
    for stroke in range(5):
        wl.wait(mine, stroke + 1 - serves, scope="sys")
        tl.store(ball + lane, tl.load(ball + lane) * 2 + serves)
        wl.signal(theirs, scope="sys")


@pytest.mark.simulator
def test_two_launches_take_turns_at_system_scope():
    ball, flags = torch.zeros(256, dtype=torch.int32), torch.zeros(2, 4, dtype=torch.int32)
    sides = [(ball, flags[0], flags[1], 1), (ball, flags[1], flags[0], 0)]
    kernels = [rally.warmup(*side, grid=(1,)) for side in sides]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda side: rally[(1,)](*side), sides))
    assert ball.tolist() == [0b1010101010] * 256
    assert set(re.findall(r"\.(acquire|release)\.(\w+)\.global", kernels[0].asm["ptx"])) == {
        ("acquire", "sys"),
        ("release", "sys"),
    }
