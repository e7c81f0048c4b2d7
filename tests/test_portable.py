"""The tests of code generation again, for the other targets. Hopper runs the PTX of those before it too."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ALL = ["dot", "roles", "descriptors", "pipelining", "elements", "indices", "random_kernels"]
# sm_86 is sm_80 with less shared memory; sm_89 adds fp8, and sm_120 the instructions of Hopper's that stayed.
SUITES = {
    "sm_80": ALL,
    "sm_86": ["pipelining"],
    "sm_89": ["dot", "elements"],
    "sm_100a": ["blackwell", "sums", "dot"],
    "sm_120": ["roles", "dot", "random_kernels"],
}


@pytest.mark.hopper
@pytest.mark.parametrize("target", SUITES)
def test_the_suite_passes(device, target):
    if device == "cuda" and target in ("sm_100a", "sm_120"):
        pytest.skip("newer than Hopper")
    files = [Path(__file__).with_name(f"test_{name}.py") for name in SUITES[target]]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--device", device, *files]
    result = subprocess.run(command, env=os.environ | {"WARPLOOM_TARGET": target}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-5000:]
