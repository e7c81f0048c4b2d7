"""`wl.profile()`: the simulator's counters, by launch and by line."""

import json

import pytest
import torch

import toolkit
import warploom as wl
import warploom.language as tl

pytestmark = pytest.mark.simulator

COUNTERS = [
    "instructions",
    "shared_requests",
    "shared_wavefronts",
    "bank_conflicts",
    "global_requests",
    "global_sectors",
    "bytes_read",
    "bytes_written",
    "divergent_branches",
    "flops",
]


@wl.jit
def gather(x, out, STRIDE: tl.constexpr):
    i = tl.program_id(0) * 512 + tl.arange(0, 512)
    values = tl.load(x + i * STRIDE)  # JSON must escape this: "é\	"
    tl.store(out + i, values * 3)


def launch(stride=1, programs=2):
    gather[(programs,)](torch.ones(512 * programs * stride), torch.zeros(512 * programs), stride)


def line_with(kernel, text):
    (line,) = [line for line in kernel.lines if text in line.text]
    return line


def test_a_strided_load_is_charged_to_its_line():
    with wl.profile() as p:
        launch(1)
        launch(8)
    dense, strided = p.kernels
    assert (dense.name, dense.grid) == ("gather", (2, 1, 1))
    assert [line_with(kernel, "tl.load").global_sectors for kernel in p.kernels] == [128, 1024]
    assert (strided.bytes_read, strided.bytes_written, strided.flops) == (4096, 4096, 1024)
    load = line_with(strided, "tl.load")
    assert (load.path, load.line, load.global_requests) == (__file__, gather.src_line + 2, 32)
    assert f"test_profile.py:{load.line}: only 12% of the sectors' bytes are used" in str(strided)
    assert "sectors' bytes" not in str(dense) and str(p) == f"{dense}\n\n{strided}"


@pytest.mark.parametrize("checked", [pytest.param(False, marks=pytest.mark.unchecked), True])
def test_a_product_counts_its_flops_and_the_lines_add_up(checked):
    @wl.jit
    def product(a, b, c):
        i = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
        tl.store(c + tl.program_id(0) * 4096 + i, tl.dot(tl.load(a + i), tl.load(b + i)))

    with wl.profile() as p:
        product[(100,)](*torch.ones(2, 64, 64).half(), torch.zeros(100, 64, 64))
    (kernel,) = p.kernels
    assert (kernel.flops, kernel.bytes_written, kernel.divergent_branches) == (100 * 2 * 64**3, 100 * 4 * 4096, 0)
    assert kernel.shared_wavefronts >= kernel.shared_requests > 0
    assert sum(kernel.instruction_mix.values()) == kernel.instructions and kernel.instruction_mix["tensor"] > 0
    for name in COUNTERS:
        assert sum(getattr(line, name) for line in kernel.lines) == getattr(kernel, name)


def test_a_gather_down_one_bank_is_named():
    @wl.jit
    def permute(x, index, out):
        i = tl.arange(0, 1024)
        picked = tl.gather(tl.load(x + i), tl.load(index + tl.arange(0, 128)), 0)
        tl.store(out + tl.arange(0, 128), picked)

    x, counting = torch.arange(1024.0), torch.arange(128, dtype=torch.int32)
    with wl.profile() as p:
        for index in (counting, counting % 32 * 32):
            permute[(1,)](x, index, torch.zeros(128))
    spread, stacked = (line_with(kernel, "tl.gather") for kernel in p.kernels)
    assert stacked.bank_conflicts - spread.bank_conflicts == 4 * 31
    assert f":{stacked.line}: " in str(p.kernels[1]) and "-way bank conflicts" in str(p.kernels[1])


def test_scopes_nest_and_record_only_launches_that_finish_within_them():
    with wl.profile() as outer:
        assert str(outer) == "no kernel ran on the simulator"
        launch(programs=1)
        with wl.profile() as inner:
            launch(programs=2)
            with pytest.raises(wl.KernelFault):
                gather[(2,)](torch.ones(4), torch.zeros(1024), 1)
        launch(programs=3)
    launch(programs=4)
    assert [kernel.grid[0] for kernel in outer.kernels] == [1, 2, 3]
    assert [kernel.grid[0] for kernel in inner.kernels] == [2]


def test_json_holds_the_same_numbers(tmp_path):
    with wl.profile() as p:
        launch(2)
    p.save(tmp_path / "profile.json")
    saved = json.loads((tmp_path / "profile.json").read_text(encoding="utf-8"))

    def fields(item, *names):
        return {name: getattr(item, name) for name in [*names, *COUNTERS, "instruction_mix"]}

    (kernel,) = p.kernels
    lines = [fields(line, "path", "line", "text") for line in kernel.lines]
    assert saved["version"] == 1
    assert saved["kernels"][0].items() >= (fields(kernel, "name") | {"grid": [2, 1, 1], "lines": lines}).items()
    assert str(wl.open_profile(tmp_path / "profile.json")) == str(p)
    with pytest.raises(ValueError, match=r"must end in \.json"):
        p.save(tmp_path / "profile.csv")
    with pytest.raises(OSError):
        p.save(tmp_path / "missing" / "profile.json")
    with pytest.raises(ValueError, match="no launch has a timeline"):
        p.save(tmp_path / "profile.trace")


def first_release():
    """What was saved before there were resources, times and programs."""
    families = "integer float convert move tensor memory warp sync control".split()
    counts = dict.fromkeys(COUNTERS, 0) | {"instructions": 9, "global_requests": 1, "global_sectors": 32}
    counts |= {"bytes_read": 128, "instruction_mix": dict.fromkeys(families, 1)}
    line = {"path": "old.py", "line": 3, "text": "tl.load(x + 8 * i)"} | counts
    return {"version": 1, "kernels": [{"name": "old", "grid": [1, 1, 1], "lines": [line]} | counts]}


def test_the_first_releases_profile_still_opens(tmp_path):
    (tmp_path / "old.json").write_text(json.dumps(first_release()))
    p = wl.open_profile(tmp_path / "old.json")
    (kernel,) = p.kernels
    assert (kernel.name, kernel.instructions, kernel.lines[0].global_sectors) == ("old", 9, 32)
    assert kernel.time is kernel.resources is kernel.timeline is None
    p.save(tmp_path / "old.html")
    assert "only 12% of the sectors" in (tmp_path / "old.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "change, why",
    [
        (lambda text: text[:100], "EOF"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "it has version 2"),
        (lambda text: text.replace('"bank_conflicts": 0', '"bank_conflicts": 5'), "impossible"),
        (lambda text: text.replace('"name"', '"program": 0, "name"'), "has no program 0"),
    ],
)
def test_a_damaged_profile_is_refused(tmp_path, change, why):
    (tmp_path / "bad.json").write_text(change(json.dumps(first_release())))
    with pytest.raises(ValueError, match=f"cannot open .*bad.json as a profile: .*{why}"):
        wl.open_profile(tmp_path / "bad.json")


@pytest.mark.hopper
def test_the_compiler_and_ptxas_say_what_a_launch_takes_and_why():
    @wl.jit
    def product(a, b, c, K):
        i = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
        acc = tl.zeros((64, 64), tl.float32)
        for k in range(K):
            acc = tl.dot(tl.load(a + 4096 * k + i), tl.load(b + 4096 * k + i), acc)
        for _ in range(K):
            acc += acc.T
        tl.store(c + i, acc)

    with wl.profile() as p:
        compiled = product[(1,)](*torch.ones(2, 3, 64, 64).half(), torch.zeros(64, 64), 3)
    (kernel,) = p.kernels
    resources, assembly = kernel.resources, toolkit.assemble(compiled)
    assert (resources.registers, resources.spilled_bytes) == (assembly.registers, 0)
    assert resources.shared_bytes >= resources.buffers[0].bytes >= 2 * 2 * 8192 and "pipe" in resources.buffers[0].name
    assert resources.blocks_per_multiprocessor == 228 * 1024 // (resources.shared_bytes + 1024)
    assert resources.limiters == ["shared memory"] and resources.waves == 1 / (
        132 * resources.blocks_per_multiprocessor
    )
    remarks = [(remark.line - product.src_line, remark.text) for remark in kernel.remarks]
    for line, words in [(3, "ahead"), (5, "left as written: it has no load"), (6, "changes its layout")]:
        assert any(at == line and words in text for at, text in remarks), remarks
    assert kernel.roofline.unit == "tensor16" and kernel.roofline.flops == kernel.flops


def test_the_roofline_counts_each_byte_of_a_tensor_once_each_way():
    @wl.jit
    def again(x, same, out):
        i = tl.arange(0, 1024)
        tl.store(out + tl.program_id(0) * 1024 + i, tl.load(x + i) + tl.load(same + i))

    x = torch.ones(1024)
    with wl.profile() as p:
        again[(8,)](x, x, torch.zeros(8, 1024))
    assert p.kernels[0].roofline.bytes == 4096 + 8 * 4096
