"""NVIDIA's assembler and disassembler, which need no GPU, as witnesses for the PTX that we emit."""

import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

TARGET = os.environ.get("WARPLOOM_TARGET", "sm_90a")
HOPPER, BLACKWELL = TARGET == "sm_90a", TARGET == "sm_100a"
TMA = HOPPER or BLACKWELL
SHARED_BYTES = 1024 * {"sm_80": 163, "sm_86": 99, "sm_89": 99, "sm_120": 99}.get(TARGET, 227)
ENVIRONMENT = dict(os.environ)
PIP_FOLDERS = ["nvidia/cu13/bin", "nvidia/cuda_nvcc/bin"]
LAST_RESORTS = ["/usr/local/cuda/bin", "triton/backends/nvidia/bin"]


class Assembly(NamedTuple):
    log: str  # What `ptxas -v` said.
    cubin: bytes

    @property
    def registers(self):
        return int(re.search(r"Used (\d+) registers", self.log)[1])

    @property
    def spilled_bytes(self):
        return sum(map(int, re.findall(r"(\d+) bytes spill (?:stores|loads)", self.log)))


@functools.cache
def tool(name):
    """The pinned pip package's copy if there is one, else any other."""

    def within(folders):
        return next(filter(Path.is_file, (Path(root, folder, name) for folder in folders for root in sys.path)), None)

    found = within(PIP_FOLDERS) or shutil.which(name) or within(LAST_RESORTS)
    if found is None:
        raise FileNotFoundError(f"{name} is missing: pip install -r xtask/requirements.txt")
    return str(found)


def assemble(kernel):
    """Runs ptxas on a compiled kernel, or on PTX."""
    return _assemble(kernel if isinstance(kernel, str) else kernel.asm["ptx"])


def sass(kernel):
    """The machine code of a compiled kernel, or of PTX."""
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        cubin.write_bytes(assemble(kernel).cubin)
        return _run(tool("nvdisasm"), "--print-code", cubin)


@functools.lru_cache(maxsize=64)
def _assemble(ptx):
    target = re.search(r"^\s*\.target\s+(\w+)", ptx, re.MULTILINE)[1]
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx, encoding="utf-8")
        try:
            log = _run(tool("ptxas"), "--verbose", f"--gpu-name={target}", source, "--output-file", cubin)
        except AssertionError as error:
            numbers = sorted({int(number) for number in re.findall(r"line (\d+)", str(error))})[:5]
            quoted = "".join(f"\n{number}: {''.join(ptx.splitlines()[number - 1 : number])}" for number in numbers)
            raise AssertionError(f"{str(error)[:2000]}{quoted}") from None
        return Assembly(log, cubin.read_bytes())


def _run(*command):
    # Without an environment of its own, a spawn from the background races with tests that change this process's.
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace", env=ENVIRONMENT
    )
    assert result.returncode == 0, result.stdout
    return result.stdout
