"""Ten kernels give what NVIDIA Warp gives for them, with only the import changed."""

import importlib.util
import re
from pathlib import Path

import numpy as np
import pytest

SOURCE = Path(__file__).with_name("warp_kernels.py").read_text()
KERNELS = re.findall(r"@wp.kernel\ndef (\w+)", SOURCE)


def load(path, source):
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="module")
def both(tmp_path_factory, needs):
    folder, warp = tmp_path_factory.mktemp("warp"), needs("warp")
    warp.config.kernel_cache_dir, warp.config.enable_backward = str(folder), False
    changed = SOURCE.replace("import warp as wp\n", "import warploom as wp\n")
    assert changed != SOURCE and len(KERNELS) == 10
    return load(folder / "ours.py", changed), load(folder / "theirs.py", SOURCE)


@pytest.mark.parametrize("name", KERNELS)
def test_the_results_agree(both, name, device):
    for ours, theirs in zip(both[0].run(name, device), both[1].run(name, "cpu"), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        # Warp's CPU code rounds every product, and a GPU fuses it into the sum. Integers must be equal.
        tolerance = 64 * np.finfo(ours.dtype).eps if ours.dtype.kind == "f" else 0
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
