"""The course in examples/threads, against PyTorch, with the simulator's checker on."""

import runpy
from pathlib import Path

import pytest
import torch

import toolkit
import warploom as wl

FOLDER = Path(__file__).parents[1] / "examples" / "threads"


def example(name):
    return runpy.run_path(str(FOLDER / f"{name}.py"))


@pytest.fixture(autouse=True)
def checked():
    torch.manual_seed(0)
    with wl.check():
        yield


def test_one_compilation_of_the_sum_serves_every_block(device):
    total, x = example("grid_stride_sum")["total"], torch.randint(-9, 10, (10_007,), device=device).float()
    variants = set()
    for grid, block in [(1, 32), (3, 256), (40, 1024)]:
        out = torch.zeros(1, device=device)
        variants.add(total[grid, block](x, out))
        assert out.item() == x.sum().item()
    assert len(variants) == 1


@pytest.mark.parametrize("padding", [0, 1])
def test_the_transpose(device, padding):
    a, out = torch.randn(70, 45, device=device), torch.zeros(45, 70, device=device)
    example("transpose")["launch"](a, out, padding)
    assert torch.equal(out, a.T)


def test_the_tiled_matmul(device):
    a, b = (torch.randint(-9, 10, shape, device=device).float() for shape in [(40, 70), (35, 70)])
    c = torch.zeros(40, 35, device=device)
    kernel = example("tiled_matmul")["launch"](a, b.T, c)
    assert torch.equal(c, a @ b.T)
    assert "LDS.128" in toolkit.sass(kernel)


@pytest.mark.parametrize("cluster", [1, pytest.param(4, marks=pytest.mark.tma)])
def test_the_histogram(device, cluster):
    values = torch.randint(-20, 530, (5000,), dtype=torch.int32, device=device)
    counts = torch.zeros(512, dtype=torch.int32, device=device)
    example("cluster_histogram")["histogram"][8, 96](values, counts, BINS=512, cluster=cluster)
    assert counts.tolist() == values.clamp(0, 511).bincount(minlength=512).tolist()


def test_the_nbody_step(device):
    nbody, dt = example("nbody"), 0.01
    bodies, velocities = torch.rand(300, 4, device=device), torch.randn(300, 3, device=device)
    offsets = (bodies[None, :, :3] - bodies[:, None, :3]).double()
    pulls = bodies[:, 3] * (offsets.square().sum(-1) + nbody["SOFTENING"]) ** -1.5
    want = (velocities + dt * (offsets * pulls[..., None]).sum(1)).float()
    moved = torch.zeros_like(bodies)
    nbody["launch"](bodies, velocities, moved, dt)
    torch.testing.assert_close(velocities, want)
    torch.testing.assert_close(moved, torch.cat([bodies[:, :3] + dt * want, bodies[:, 3:]], 1))


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("grid_stride_sum", "12497500"),
        ("transpose", "[[1.0, 4.0], [2.0, 5.0], [3.0, 6.0]]"),
        ("tiled_matmul", "[[4.0, 5.0], [10.0, 11.0]]"),
        pytest.param("cluster_histogram", "[250, 500, 0, 0, 250, 0, 0, 0]", marks=pytest.mark.tma),
        ("nbody", "-0.751 and 0.751"),
    ],
)
def test_each_runs_as_a_script(name, printed, capsys):
    runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
    assert printed in capsys.readouterr().out
