"""Runs the `warploom` command, and builds C."""

import json
import os
import subprocess
import sys
from pathlib import Path

import warploom

# WARPLOOM_COMMAND names another build to test, such as the one from `cargo install`.
SCRIPT = "import sys; from warploom._command import main; sys.exit(main())"
COMMAND = [os.environ["WARPLOOM_COMMAND"]] if "WARPLOOM_COMMAND" in os.environ else [sys.executable, "-c", SCRIPT]
ROOT = Path(__file__).parents[1]


def start(*words, cwd=None, **environment):
    environment = os.environ | {"PYTHONPATH": str(Path(warploom.__file__).parents[1])} | environment
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*COMMAND, *map(str, words)], cwd=cwd, env=environment, **pipes)


def command(*words, code=0, **settings):
    """What it printed: the result, or if it is to fail, the error."""
    process = start(*words, **settings)
    output, errors = process.communicate(timeout=300)
    assert process.returncode == code, output + errors
    return output or errors


def answer(*words, **settings):
    return json.loads(command(*words, "--json", **settings))


def shared_library(path, *arguments, compiler="cc"):
    folders = [Path(root, folder) for folder in ("nvidia/cu13", "triton/backends/nvidia") for root in sys.path]
    headers = next(
        root / "include" for root in [*folders, Path("/usr/local/cuda")] if (root / "include/cuda.h").exists()
    )
    line = [compiler, "-shared", "-fPIC", "-isystem", headers, "-o", path, *arguments]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return path


def stub_driver(folder):
    """Builds a libcuda that needs no GPU."""
    return shared_library(folder / "libcuda.so", ROOT / "tests/stub_driver.c")
