"""The `warploom` command, as a user at a shell meets it."""

import json
import re
import shlex
import shutil
import signal
import time

import ml_dtypes
import numpy as np
import pytest
from shell import ROOT, answer, command, start

import toolkit

KERNELS = """\
import warploom as wl
import warploom.language as tl

@wl.jit
def scale(x, y, n, factor=2, BLOCK: tl.constexpr = 64):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, factor * tl.load(x + i, mask=i < n).to(y.dtype.element_ty), mask=i < n)

@wl.jit
def last(out):
    tl.store(out, tl.program_id(0))

@wl.jit
def mistaken(x):
    tl.store(x + tl.arange(0, 4), tl.arange(0, 8))

@wl.jit
def corner(source, target):
    target.store([0, 0], source.load([1, 0]))

@wl.kernel
def shift(points: wl.array(dtype=wl.vec2), by: wl.vec2):
    points[wl.tid()] += by

@wl.jit
def endless(x):
    while tl.atomic_add(x, 1) >= 0:
        pass
"""
SCALE = ["kernels.py", "-k", "scale", "--grid", 1, "x=x.npy", "y=fp32[2,3,4]", "n=24"]
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kernels.py").write_text(KERNELS)
    np.save("x.npy", X)


def test_help_lists_the_commands_and_the_exit_codes():
    text = command("--help")
    assert all(f"  {word} " in text for word in ["compile", "run", "check", "profile", "doctor", "cache", "70"])
    assert "Examples:" in command("run", "--help")
    assert "compile" in command("compiel", code=2)
    assert answer("run", code=2)["error"]["kind"] == "invalid"


def test_the_manuals_commands_run(tmp_path):
    (script,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/command.md").read_text(), re.DOTALL)
    shutil.copy(ROOT / "crates/warploom/examples/softmax.py", tmp_path)
    for program, *words in map(shlex.split, script.splitlines()):
        command(*words) if program == "warploom" else exec(words[1])
    np.testing.assert_allclose(np.load("y.npy").sum(1), 1, rtol=1e-5)
    assert "softmax_launch(" in (tmp_path / "softmax.h").read_text()


def test_starting_imports_nothing_slow(run_python):
    loaded = run_python("import sys, warploom; print(*sys.modules)", through=["-S"]).stdout.split()
    assert "warploom" in loaded and not {"argparse", "inspect", "json", "numpy", "pathlib", "torch"} & set(loaded)


def test_compile_gives_each_form(tmp_path):
    words = ["compile", "kernels.py", "-k", "scale", "x=*fp16:16", "y=*fp32:16", "n=i32:16", "BLOCK=1024"]
    assert "Store {" in command(*words, "--emit", "ir")
    assert "STG.E.128" in command(*words, "--emit", "sass", "--target", "sm_80")
    result = answer(*words, "--target", "sm_80", "--num-warps", 2, "-o", "scale.ptx")
    assert (result["version"], result["ok"], result["threads"], result["files"]) == (1, True, 64, ["scale.ptx"])
    assert result["signature"]["x"] == "*fp16:16" and ".target sm_80" in (tmp_path / "scale.ptx").read_text()


def test_a_mistake_names_its_line_and_spares_the_old_output(tmp_path):
    (tmp_path / "old.ptx").write_text("old")
    error = answer("compile", "kernels.py", "-k", "mistaken", "x=*i32", "-o", "old.ptx", code=1)["error"]
    assert (error["kind"], error["path"], error["line"]) == ("compilation", "kernels.py", 15)
    assert "it is the input" in command("compile", "kernels.py", "-k", "last", "out=*i32", "-o", "kernels.py", code=2)
    assert (tmp_path / "old.ptx").read_text() == "old" and (tmp_path / "kernels.py").read_text() == KERNELS


def test_c_replaces_only_its_own_files(tmp_path):
    words = ["compile", "kernels.py", "-k", "last", "out=*i32", "--emit", "c"]
    (tmp_path / "last.c").write_text("int main() {}")
    assert "Warploom did not write it" in command(*words, code=2) and not (tmp_path / "last.h").exists()
    (tmp_path / "build").mkdir()
    for _ in range(2):
        assert answer(*words, "-o", "build")["files"] == ["build/last.h", "build/last.c"]


def test_compiled_ptx_runs_as_its_description_says(tmp_path, device):
    command("compile", "kernels.py", "-k", "scale", "x=*fp32", "y=*fp32", "n=i32", "-o", "scale.ptx")
    buffers = {name: {"dtype": "float32", "shape": [4], "data": "arange"} for name in "xy"}
    launch = {"version": 1, "grid": [1], "block": [128], "buffers": buffers, "args": ["x", "y", 3, 10]}
    (tmp_path / "launch.json").write_text(json.dumps(launch))
    command("run", "scale.ptx", "--launch", "launch.json", "--save", "y=y.npy", "--device", device)
    assert np.load("y.npy").tolist() == [0, 10, 20, 3]


def test_a_kernels_name_stays_text_in_file_names(tmp_path):
    source = "\ufeffimport warploom as wl\r\n@wl.jit\r\ndef größe(x):\r\n\twl.language.store(x, 1)\r\n"
    (tmp_path / "mein kern.py").write_bytes(source.encode())
    assert answer("compile", "mein kern.py", "x=*i32", "--emit", "c")["files"] == ["größe.h", "größe.c"]
    assert "CUresult gr__e_load(" in (tmp_path / "größe.h").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("array", "version", "words"),
    [
        (X, (1, 0), []),
        (np.asfortranarray(X), (2, 0), []),
        (np.asfortranarray(X.astype(">f8")), (3, 0), []),
        (X.astype(">i2"), (1, 0), []),
        (X.astype(ml_dtypes.bfloat16), (1, 0), ["--view", "x=bf16"]),
    ],
)
def test_run_reads_every_form_of_an_array(device, array, version, words):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    (y,) = answer("run", *SCALE, *words, "--save", "y=y.npy", "--device", device)["arrays"]
    assert (y["name"], y["shape"], y["max"], y["sum"]) == ("y", [2, 3, 4], 46, 552)
    np.testing.assert_array_equal(np.load("y.npy"), 2 * X, strict=True)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file[:-4], "92 bytes of data"),
        (lambda file: file[:40], "ends within its header"),
        (lambda file: b"1,2,3\n", "not an .npy file"),
        (lambda file: b"PK" + file, "it is an archive"),
        (lambda file: file.replace(b"<f4", b"<c8"), "no kernel takes its dtype"),
        (lambda file: file.replace(b"<f4", b"|V4"), "--view NAME=bf16"),
        (lambda file: file.replace(b"(2, ", b"(-2,"), "header is damaged"),
    ],
)
def test_a_bad_array_is_refused(tmp_path, damage, message):
    (tmp_path / "x.npy").write_bytes(damage((tmp_path / "x.npy").read_bytes()))
    assert message in command("run", *SCALE, code=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (SCALE[:-1], "argument `n`: it is missing"),
        ([*SCALE, "m=1"], "has no parameter `m`"),
        ([*SCALE, "--save", "y=nowhere/y.npy"], "its folder does not exist"),
        ([*SCALE, "--save", "x=y.npy", "--save", "y=y.npy"], "y.npy is to be written twice"),
        (["kernels.py", "--grid", 1], "has several kernels"),
    ],
)
def test_a_bad_launch_is_refused(words, message):
    assert message in command("run", *words, code=2)


def test_descriptors_and_threads(device):
    np.save("a.npy", a := np.arange(128, dtype=np.float32).reshape(8, 16))
    blocks = ["--descriptor", "source=8,16", "--descriptor", "target=8,16", "--save", "target=b.npy"]
    command(
        "run",
        "kernels.py",
        "-k",
        "corner",
        "--grid",
        1,
        "source=a.npy",
        "target=fp32[8,16]",
        *blocks,
        "--device",
        device,
    )
    np.testing.assert_array_equal(np.load("b.npy"), np.pad(a[1:], [(0, 1), (0, 0)]))
    text = command("run", "kernels.py", "-k", "shift", "--dim", 3, "points=fp32[3,2]", "by=1,2.5", "--device", device)
    assert "points: fp32[3, 2] = [1.0, 2.5, 1.0, 2.5, 1.0, 2.5]" in text


def test_check_finds_what_run_does_not():
    words = ["kernels.py", "-k", "last", "out=i32[1]", "--grid"]
    command("run", *words, 2, "--device", "cpu")
    assert "found no race" in command("check", *words, 1)
    error = answer("check", *words, 2, code=3)["error"]
    assert (error["kind"], error["line"]) == ("race", 11)
    assert answer("check", *SCALE[:-1], "n=25", code=3)["error"]["kind"] == "out-of-bounds"


def test_profile_counts_and_saves(tmp_path):
    (kernel,) = answer("profile", *SCALE, "-o", "report.json")["profile"]["kernels"]
    assert kernel == json.loads((tmp_path / "report.json").read_text())["kernels"][0]
    assert kernel["name"] == "scale" and "tl.store(y + i" in command("profile", "report.json", "-o", "report.html")
    assert "<html" in (tmp_path / "report.html").read_text()
    assert "must end in" in command("profile", *SCALE, "-o", "report.txt", code=2)


@pytest.mark.gpu
def test_a_gpu_is_timed_and_a_wait_that_never_ends_is_named(tmp_path):
    assert "scale" in command("profile", *SCALE, "--device", "cuda", "-o", "report.html")
    (tmp_path / "stuck.py").write_text("import warploom as wl\n@wl.jit\ndef stuck(flag):\n    wl.wait(flag, 1)\n")
    error = answer("run", "stuck.py", "flag=i32[1]", "--grid", 1, "--timeout", 0.2, code=3)["error"]
    assert (error["kind"], error["line"]) == ("deadlock", 4)


@pytest.mark.tma
def test_the_example_gemm_runs_on_files(device):
    a, b = np.random.default_rng(0).integers(-4, 4, (2, 128, 64)).astype(np.float16)
    np.save("a.npy", a), np.save("b.npy", np.asfortranarray(b))
    sizes = ["M=128", "N=128", "K=64", "BM=128", "BN=128", "BK=64", "--grid", 1, "--device", device]
    blocks = [f"--descriptor={text}" for text in ["a=128,64", "b=128,64", "c=128,128"]]
    command(
        "run",
        ROOT / "examples/matmul.py",
        "a=a.npy",
        "b=b.npy",
        "c=fp16[128,128]",
        *sizes,
        *blocks,
        "--save",
        "c=c.npy",
    )
    np.testing.assert_array_equal(np.load("c.npy"), a @ b.T)


def test_ctrl_c_stops_a_run():
    process = start("run", "kernels.py", "-k", "endless", "x=i64[1]", "--grid", 1, "--device", "cpu")
    time.sleep(1)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode == -signal.SIGINT


def test_doctor_tries_each_device(device):
    devices = answer("doctor")["devices"]
    assert devices[-1] == {"name": "simulator", "target": toolkit.TARGET, "error": None}
    assert device == "cpu" or len(devices) > 1


def test_clearing_the_cache_removes_only_its_own_entries(tmp_path):
    cache = {"WARPLOOM_CACHE_DIR": str(tmp_path)}
    # Only a kernel that takes a while to compile is kept.
    long = (
        "@wl.jit\ndef long(x):\n    for i in tl.static_range(2000):\n        tl.store(x + i, tl.load(x + 2 * i) + 1)\n"
    )
    (tmp_path / "long.py").write_text(KERNELS + long)
    command("compile", tmp_path / "long.py", "-k", "long", "x=*fp32", **cache)
    (entry,) = (path for path in (tmp_path / "kernels").rglob("*") if path.is_file())
    (note := entry.with_name("notes.txt")).write_text("mine")
    assert answer("cache", **cache)["kinds"]["kernels"] == {"entries": 1, "bytes": entry.stat().st_size}
    assert answer("cache", "clear", **cache)["removed"] == 1
    assert note.exists() and not entry.exists()
