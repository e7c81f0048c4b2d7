"""The example GEMM: its values, and the machine code that ptxas makes of it."""

import re
import runpy
from pathlib import Path

import pytest
import torch

import toolkit
import warploom as wl
from warploom.tools.tensor_descriptor import TensorDescriptor

pytestmark = pytest.mark.tma
EXAMPLE = str(Path(__file__).parents[1] / "examples" / "matmul.py")
matmul = runpy.run_path(EXAMPLE)["matmul"]


def launch(device, M, N, K, matmul=matmul):
    generator = torch.Generator().manual_seed(M)
    a, b = (torch.randint(-2, 3, (rows, K), generator=generator).bfloat16() for rows in (M, N))
    c = torch.full((M, N), float("nan"), dtype=torch.bfloat16, device=device)
    blocks = [(a.to(device), [128, 64]), (b.to(device), [256, 64]), (c, [128, 256])]
    descriptors = [TensorDescriptor.from_tensor(tensor, block) for tensor, block in blocks]
    compiled = matmul[(wl.cdiv(M, 128) * wl.cdiv(N, 256),)](*descriptors, M, N, K, 128, 256, 64)
    return compiled, c.cpu(), (a.float() @ b.float().T).bfloat16()


@pytest.fixture(scope="module")
def compiled(device):
    return launch(device, 128, 256, 64)[0]


@pytest.mark.parametrize("sizes", [(1, 8, 8), (640, 512, 320), (2200, 520, 136)], ids=str)
def test_values_are_exact(device, sizes):
    _, got, want = launch(device, *sizes)
    assert torch.equal(got, want)


@pytest.mark.gpu
def test_values_are_exact_over_several_waves(device):
    _, got, want = launch(device, 5000, 4104, 1032)
    assert torch.equal(got, want)


def test_one_lane_issues_by_the_elected_predicate(compiled):
    ptx = compiled.asm["ptx"]
    (elected,) = re.findall(r"elect\.sync _\|(%p\d+)", ptx)
    narrowed = {elected} | set(re.findall(rf"and\.pred (%p\d+), {elected},", ptx))
    issued = re.findall(r"^\s*(?:@(\S+) )?(cp\.async\.bulk\.tensor|mbarrier\.(?:arrive|expect_tx|init))", ptx, re.M)
    issued += re.findall(r"^\s*(?:@(\S+) )?(tcgen05\.(?:mma|commit)|clusterlaunchcontrol\.try_cancel)", ptx, re.M)
    assert {opcode for _, opcode in issued} >= {"cp.async.bulk.tensor", "mbarrier.arrive"}
    assert all(guard in narrowed for guard, _ in issued)
    assert not narrowed & set(re.findall(r"@!?(%p\d+) bra", ptx))


@pytest.mark.parametrize("form", ["predicate-unshuffled", "branch", "branch-unshuffled"])
def test_the_forms_for_comparison_differ_only_as_they_say(device, monkeypatch, compiled, form):
    monkeypatch.setenv("WARPLOOM_ISSUE", form)
    other, got, want = launch(device, 640, 256, 320, runpy.run_path(EXAMPLE)["matmul"])
    assert torch.equal(got, want)
    ptx = other.asm["ptx"]
    guards = re.findall(r"^\s*(@\S+ )?(?:cp\.async\.bulk\.tensor|tcgen05\.(?:mma|commit)|\S+try_cancel)", ptx, re.M)
    assert {bool(guard) for guard in guards} == {"predicate" in form}
    assert compiled.asm["ptx"].count("shfl.sync") - ptx.count("shfl.sync") == ("unshuffled" in form)


def test_an_unknown_form_is_refused(device, monkeypatch):
    monkeypatch.setenv("WARPLOOM_ISSUE", "jump")
    with pytest.raises(ValueError, match='WARPLOOM_ISSUE: unknown form "jump"; the forms are predicate, '):
        launch(device, 128, 256, 64, runpy.run_path(EXAMPLE)["matmul"])


@pytest.mark.hopper
def test_registers_are_traded_within_the_pool(compiled):
    counts = dict(re.findall(r"setmaxnreg\.(inc|dec)\S* (\d+)", compiled.asm["ptx"]))
    assert 2 * int(counts["inc"]) + int(counts["dec"]) <= 3 * toolkit.assemble(compiled).registers


def test_machine_code_is_clean(compiled):
    assembly, sass = toolkit.assemble(compiled), toolkit.sass(compiled)
    assert ("HGMMA.64x256x16" if toolkit.HOPPER else "UTCHMMA") in sass and "UTMALDG" in sass and "UTMASTG" in sass
    assert assembly.spilled_bytes == 0
    assert not re.search("C75(08|10|14|15|17)|serialized|injected|ignored", assembly.log)
    assert "BSSY" not in sass, "no branch may diverge, in a loop or outside one"
