"""Kernels give the same result however their files were saved, and wherever they were defined."""

import importlib.util
import linecache
import os

import pytest
import torch
from shell import command

import warploom as wl
import warploom.language as tl

CLEAN = '''import warploom as wl
import warploom.language as tl

FACTOR = 3


@wl.jit
def helper(v):
    return v * FACTOR


@wl.jit(
    do_not_specialize=["n"],
)
def kernel(x, n, BLOCK: tl.constexpr = 8):
    """Scales.

    Twice."""
    i = tl.arange(0, BLOCK)
    if n > 0:
        v = tl.load(x + i) + \\
            1
        tl.store(x + i, helper(v), mask=i < n)
    tl.static_assert(BLOCK == 8)
'''
LAST_LINE = CLEAN.count("\n")
WANT = [3, 6, 9, 12, 15, 5, 6, 7]


def edited(changes):
    text = CLEAN
    for old, new in changes.items():
        text = text.replace(old, new)
    return text


SAVED = {
    "clean": CLEAN.encode(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "tabs": CLEAN.replace("    ", "\t").encode(),
    "two spaces": CLEAN.replace("    ", "  ").encode(),
    "no last newline": CLEAN.rstrip().encode(),
    "blank lines with spaces": CLEAN.replace("\n\n", "\n  \n").encode(),
    "form feeds": CLEAN.replace("\n\n\n", "\n\f\n\n").encode(),
    "text in the first column": edited({"    Twice": "def Twice(", "            1": "1"}).encode(),
    "brackets in comments": edited({"BLOCK)\n": "BLOCK)  # [0, n) \u2028 '''\n"}).encode(),
    "other alphabets": edited({"helper": "größe", "FACTOR": "系数", "BLOCK": "блок"}).encode(),
    # Python reads the micro sign as a Greek letter, and the ligature as two letters.
    "names that Python normalizes": edited({"helper": "\ufb01t", "FACTOR": "\u00b5", "BLOCK": "e\u0301"}).encode(),
    "Latin-1": ("# coding: latin-1\n" + edited({"helper": "größe", "tl\n\n": "tl\n"})).encode("latin-1"),
}


def load(path, contents):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(contents)
    spec = importlib.util.spec_from_file_location("saved", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def result(kernel, device):
    kernel[(1,)](x := torch.arange(8, device=device), 5)
    return x.tolist()


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it(device, tmp_path, way):
    kernel = load(tmp_path / "kernels.py", SAVED[way]).kernel
    assert result(kernel, device) == WANT
    with pytest.raises(wl.CompilationError) as caught:
        kernel.warmup(torch.int64, 5, 16, grid=(1,))
    assert caught.value.line == LAST_LINE and "\r" not in str(caught.value)


def test_the_same_files_without_python(tmp_path):
    def ptx(way, **settings):
        (path := tmp_path / "my kernels é.py").write_bytes(SAVED[way])
        lines = command("compile", path, "x=*i64", "n=i32", **settings).splitlines()
        return [line for line in lines if ".loc" not in line]

    clean = ptx("clean")
    assert [way for way in SAVED if way != "Latin-1" and ptx(way) != clean] == []
    assert "UTF-8" in ptx("Latin-1", code=2)[0]


@pytest.mark.parametrize("folder", ["My Kernels (copy)", "données 数据", 'a"b\\c\n.entry', os.fsdecode(b"caf\xe9")])
def test_an_odd_path_stays_text(device, tmp_path, folder):
    path = tmp_path / folder / "my kernels.py"
    kernel = load(path, SAVED["clean"]).kernel
    assert result(kernel, device) == WANT
    with pytest.raises(wl.KernelFault) as caught:
        kernel[(1,)](torch.arange(2), 5)
    assert caught.value.line == LAST_LINE - 3
    assert caught.value.path == str(path) or "caf" in folder


@pytest.mark.parametrize("name", ["größe", "核", "add", "WARP_SZ", "_", pytest.param("k" * 300, id="long")])
def test_a_kernels_name_stays_text_in_ptx_and_in_file_names(device, tmp_path, monkeypatch, name):
    monkeypatch.setenv("WARPLOOM_DUMP", str(tmp_path / "dump"))
    module = load(tmp_path / "kernels.py", CLEAN.replace("kernel", name).encode())
    assert result(getattr(module, name), device) == WANT
    [folder] = (tmp_path / "dump").iterdir()
    assert {path.read_text().isascii() for path in folder.glob("*.ptx")} == {True}


@pytest.mark.simulator
def test_strings_stay_text(capfd):
    @wl.jit
    def kernel(x, TEXT: tl.constexpr):
        items = wl.pipe(stages=1)
        with wl.role(TEXT, warps=1):
            items.push(tl.load(x))
        with wl.role("other", warps=1):
            tl.device_print(TEXT, items.pop())
            tl.device_assert(tl.load(x) == 0, TEXT)

    text = '%s%n "é" \\ */ };\ntrap;'
    kernel[(1,)](torch.zeros(1, dtype=torch.int32), text, debug=True)
    assert text in capfd.readouterr().out
    with pytest.raises(wl.KernelFault) as caught:
        kernel[(1,)](torch.ones(1, dtype=torch.int32), text, debug=True)
    assert text in str(caught.value)


def test_a_normalized_global_is_watched(device, tmp_path):
    module = load(tmp_path / "kernels.py", SAVED["names that Python normalizes"])
    assert result(module.kernel, device) == WANT
    vars(module)["\u03bc"] = 0
    assert result(module.kernel, device)[:5] == [0] * 5


def test_cells_of_a_notebook(device, monkeypatch):
    scope = {"__name__": "__main__"}

    def run_cell(text):
        # As IPython does: no such file exists, and the text is in Python's cache of lines.
        path = f"/tmp/ipykernel_1/{hash(text)}.py"
        monkeypatch.setitem(linecache.cache, path, (len(text), None, text.splitlines(keepends=True), path))
        exec(compile(text, path, "exec"), scope)

    for cell in CLEAN.split("\n\n\n"):
        run_cell(cell)
    assert result(scope["kernel"], device) == WANT
    run_cell("@wl.jit\ndef helper(v):\n    return -v")
    assert result(scope["kernel"], device)[:5] == [-1, -2, -3, -4, -5]


def test_kernels_in_a_function_see_its_variables(device):
    def make(factor):
        @wl.jit
        def helper(v):
            return v * factor

        if factor:

            @wl.jit
            def kernel(x, n):
                i = tl.arange(0, 8)
                tl.store(x + i, helper(tl.load(x + i) + 1), mask=i < n)

        return kernel

    triple, same = make(3), make(1)
    assert (result(triple, device), result(same, device)[:5]) == (WANT, [1, 2, 3, 4, 5])


class Scaling:
    SIZE = 8
    FACTOR = 3

    @staticmethod
    @wl.jit
    def helper(v):
        return v * Scaling.FACTOR

    @wl.jit
    def kernel(x, n, BLOCK: tl.constexpr = SIZE):
        i = tl.arange(0, BLOCK)
        tl.store(x + i, Scaling.helper(tl.load(x + i) + 1), mask=i < n)

    static = staticmethod(kernel)


def test_kernels_in_a_class(device):
    assert [result(kernel, device) for kernel in (Scaling.kernel, Scaling().kernel, Scaling().static)] == [WANT] * 3


def test_postponed_annotations_see_a_functions_variables(device, tmp_path):
    text = """from __future__ import annotations
import warploom as wl
import warploom.language as tl

def make(item, number):
    @wl.kernel
    def threads(x: wl.array(dtype=item), n: item):
        x[0] = n * n

    @wl.jit
    def tiles(x, n: number):
        tl.store(x + 1, n * n)

    return threads, tiles
"""
    threads, tiles = load(tmp_path / "kernels.py", text.encode()).make(wl.int64, tl.int64)
    threads[1, 1](x := torch.zeros(2, dtype=torch.int64, device=device), 2**20)
    tiles[(1,)](x, 2**20)
    assert x.tolist() == [2**40] * 2


def test_a_file_that_has_changed_is_not_misread(tmp_path):
    text = "import warploom as wl\ndef make():\n    @wl.jit\n    def first(): pass\n"
    module = load(tmp_path / "kernels.py", text.encode())
    (tmp_path / "kernels.py").write_text(text.replace("first", "another"))
    with pytest.raises(ValueError, match="has changed since `first` was read"):
        module.make()


def test_a_function_with_no_source_is_refused():
    exec("def kernel(): pass", scope := {})
    for function in (scope["kernel"], lambda: 0):
        with pytest.raises(ValueError, match="cannot find the source"):
            wl.jit(function)
