"""`wl.programs()`: every program runs once, whether blocks stride or, on `sm_100a`, cancel those not yet started."""

import pytest
import torch

import toolkit
import warploom as wl
import warploom.language as tl


def steals(compiled):
    return "clusterlaunchcontrol.try_cancel" in compiled.asm["ptx"]


@wl.jit
def visit(visits, runners):
    for pid in wl.programs():
        place = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + pid
        tl.atomic_add(visits + place, 1)
        tl.store(runners + place, tl.program_id(0))


@pytest.mark.parametrize(("grid", "cluster"), [((1,), 1), ((301,), 1), ((7, 3, 5), 1), ((44, 2), 2), ((44,), 4)])
def test_each_program_runs_once(device, grid, cluster):
    if cluster > 1 and not toolkit.TMA:
        pytest.skip("needs clusters")
    visits, runners = torch.zeros(2, *grid[::-1], dtype=torch.int32, device=device)
    assert steals(visit[grid](visits, runners, cluster=cluster)) == toolkit.BLACKWELL
    assert (visits == 1).all()
    ids = torch.arange(grid[0], device=device)
    assert (runners % cluster == ids % cluster).all()
    if device == "cpu" and grid[0] > 7:
        assert (runners != ids).sum() > runners.numel() // 2


@pytest.mark.parametrize("cluster", [1, 2] if toolkit.TMA else [1])
def test_roles_and_copies_that_loop_see_the_same_programs(device, cluster):
    @wl.jit
    def relay(out):
        ids = wl.pipe(stages=4)
        with wl.role("first", warps=2):
            for pid in wl.programs():
                ids.push(pid)
        with wl.role("second", warps=2, copies=2) as me:
            trips = 0
            for pid in wl.programs():
                tl.atomic_add(out + 2 * pid + me, 1 + ids.pop() - pid)
                trips += 1
            tl.atomic_add(out + 2 * tl.num_programs(0), trips)

    out = torch.zeros(2 * 90 + 1, dtype=torch.int32, device=device)
    assert steals(relay[(90,)](out, cluster=cluster)) == toolkit.BLACKWELL
    assert out.tolist() == [1] * 180 + [180]


@wl.jit
def twice(out):
    for _ in range(2):
        for pid in wl.programs():
            tl.atomic_add(out + pid, 1)


@wl.jit
def row_outside(out):
    row = out + tl.program_id(1) * tl.num_programs(0)
    for pid in wl.programs():
        tl.atomic_add(row + pid, 2)


@wl.jit
def in_order(out):
    for pid in wl.programs():
        if pid > 0:
            wl.wait(out + pid - 1, 2)
        wl.signal(out + pid, 2)


@pytest.mark.parametrize(("kernel", "grid"), [(twice, (24,)), (row_outside, (12, 2)), (in_order, (24,))])
def test_kernels_that_could_tell_the_difference_stride(device, kernel, grid):
    out = torch.zeros(24, dtype=torch.int32, device=device)
    assert not steals(kernel[grid](out))
    assert (out == 2).all()
