"""Compiled kernels on disk. An entry that is read keeps its inode, and one that is made again gets a new one."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from snippets import define

import warploom as wl
import warploom.language as tl

# Sorting makes the kernel slow enough to compile that it is worth keeping.
KERNEL = """
def kernel(x, out):
    i = tl.arange(0, 2048)
    tl.store(out + i, tl.sort(helper(tl.load(x + i))) + OFFSET)
"""
SCRIPT = f"""
import sys, numpy, warploom as wl, warploom.language as tl
OFFSET = 1
@wl.jit
def helper(x):
    return 2 * x
@wl.jit{KERNEL}
x = numpy.arange(2048, dtype=numpy.int32)[::-1].copy()
if sys.argv[1] == "cuda":
    import torch
    x = torch.tensor(x, device="cuda")
kernel[(1,)](x, x)
assert x.tolist() == list(range(1, 4096, 2))
"""


@wl.jit
def double(x):
    return 2 * x


@wl.jit
def triple(x):
    return 3 * x


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLOOM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return {path: path.stat().st_ino for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def launch(device):
    """Runs the same source each time, through a function that has compiled nothing yet."""
    function = define(KERNEL)

    def run(helper=double, offset=1, **options):
        function.__globals__.update(helper=helper, OFFSET=tl.constexpr(offset))
        x = torch.randperm(2048, device=device).int()
        wl.jit(function)[(1,)](x, x, **options)
        assert x.tolist() == [(2 if helper is double else 3) * i + offset for i in range(2048)]

    return run


def test_the_key_covers_helpers_globals_and_options(cache, launch):
    changes = [{}, {"helper": triple}, {"offset": 5}, {"num_warps": 8}, {"enable_fp_fusion": False}]
    for change in changes:
        launch(**change)
    made = entries(cache)
    assert len(made) == len(changes)
    for change in changes:
        launch(**change)
    assert entries(cache) == made


@pytest.mark.parametrize(
    "damage",
    [lambda old: b"", lambda old: old[:-100], lambda old: old.replace(b"%tid.x", b"%tid.y")],
    ids=["empty", "cut short", "still valid PTX"],
)
def test_a_damaged_entry_is_made_again(cache, launch, damage):
    launch()
    (entry,) = entries(cache)
    whole = entry.read_bytes()
    assert damage(whole) != whole
    entry.write_bytes(damage(whole))
    launch()
    assert entry.read_bytes() == whole


def test_an_entry_under_the_wrong_name_is_not_believed(cache, launch):
    launch(offset=1)
    launch(offset=2)
    first, second = entries(cache)
    first.write_bytes(second.read_bytes())
    launch(offset=1)
    launch(offset=2)
    assert first.read_bytes() != second.read_bytes()


def test_a_folder_that_cannot_be_written_is_no_error(cache, launch):
    # Permissions would not stop root.
    cache.write_text("in the way")
    launch()
    assert cache.read_text() == "in the way"


@pytest.mark.simulator
def test_processes_share_entries_unless_the_target_or_the_build_differs(cache, run_python, tmp_path):
    def run(**environment):
        run_python("", through=["shared.py", "cpu"], **environment)

    (tmp_path / "shared.py").write_text(SCRIPT)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: run(), range(4)))
    made = entries(cache)
    run()
    assert len(made) == 1 and entries(cache) == made

    run(WARPLOOM_TARGET="sm_80")
    assert len(entries(cache)) == 2
    # A copy of the library has another date, as a new build would.
    shutil.copytree(os.path.dirname(wl.__file__), tmp_path / "warploom", copy_function=shutil.copy)
    run(WARPLOOM_TARGET="sm_80")
    assert len(entries(cache)) == 3


@pytest.mark.gpu
def test_the_driver_keeps_the_assembled_code(cache, run_python, tmp_path):
    def assembled():
        run_python(SCRIPT, arguments=["cuda"], CUDA_CACHE_PATH=str(tmp_path / "driver"))
        return {path: path.stat().st_mtime_ns for path in entries(tmp_path / "driver") if path.name != "index"}

    first = assembled()
    assert first and assembled() == first
