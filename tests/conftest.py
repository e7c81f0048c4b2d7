"""One suite for two devices: the simulator, or with `--device cuda` a GPU. On both, ptxas assembles every kernel."""

import contextlib
import hashlib
import importlib
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import toolkit
import warploom


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"], help="where the tests put their tensors")


def pytest_configure(config):
    config.addinivalue_line("markers", "simulator: needs the simulator, as a test of a fault does; skipped on a GPU")
    config.addinivalue_line("markers", "gpu: runs only with --device cuda")
    config.addinivalue_line("markers", "unchecked: runs outside wl.check(), as a test that races on purpose must")
    config.addinivalue_line("markers", "hopper: skipped when WARPLOOM_TARGET names another target")
    config.addinivalue_line("markers", "tma: skipped when WARPLOOM_TARGET names a portable target")


def pytest_runtest_setup(item):
    on_gpu = item.config.getoption("device") == "cuda"
    if on_gpu and item.get_closest_marker("simulator"):
        pytest.skip("needs the simulator")
    if not on_gpu and item.get_closest_marker("gpu"):
        pytest.skip("needs --device cuda")
    if not toolkit.HOPPER and item.get_closest_marker("hopper"):
        pytest.skip("needs sm_90a")
    if not toolkit.TMA and item.get_closest_marker("tma"):
        pytest.skip("needs sm_90a or sm_100a")


@pytest.fixture(scope="session")
def device(pytestconfig):
    """The PyTorch device for tensors, which decides where kernels run."""
    return pytestconfig.getoption("device")


@pytest.fixture(autouse=True)
def no_kernel_races(request):
    """Right values on one schedule say little about barriers and fences, so every simulated launch is checked."""
    with contextlib.nullcontext() if request.node.get_closest_marker("unchecked") else warploom.check():
        yield


@pytest.fixture(scope="session")
def needs(device):
    """Imports a large package. A machine with a GPU may lack it; any other has installed the requirements."""
    return pytest.importorskip if device == "cuda" else importlib.import_module


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache, and the user's cache out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WARPLOOM_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def ptxas_accepts_every_kernel():
    """Assembles in the background, and fails the session at its end, naming the tests."""
    checks = {}

    def check(ptx):
        toolkit.assemble(ptx)

    def submit(kernel):
        ptx = kernel.asm["ptx"]
        digest = hashlib.sha256(ptx.encode()).digest()
        if digest not in checks:
            checks[digest] = (f"{kernel.name}, in {os.environ.get('PYTEST_CURRENT_TEST')}", pool.submit(check, ptx))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        warploom._native.compile_hooks.append(submit)
        yield
        warploom._native.compile_hooks.remove(submit)
    refused = [f"{origin}:\n{outcome.exception()}" for origin, outcome in checks.values() if outcome.exception()]
    if refused:
        pytest.fail(f"ptxas refused {len(refused)} of {len(checks)} kernels\n\n" + "\n\n".join(refused[:10]), False)


@pytest.fixture
def lean_kernels():
    """Fails a test that compiles a kernel for Hopper or Blackwell which spills, or whose wgmma ptxas serializes."""
    kernels = []
    warploom._native.compile_hooks.append(kernels.append)
    yield kernels
    warploom._native.compile_hooks.remove(kernels.append)
    for kernel in kernels if toolkit.TMA else []:
        assembly = toolkit.assemble(kernel)
        assert not assembly.spilled_bytes and "(C75" not in assembly.log, f"{kernel.name}: {assembly.log}"


@pytest.fixture
def run_python(tmp_path):
    """Runs a script in a new interpreter, in the test's folder, and returns the finished process."""

    def run(source, *, through=(), arguments=(), check=True, **environment):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source), encoding="utf-8")
        path = os.pathsep.join([str(Path(warploom.__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
        result = subprocess.run(
            [sys.executable, *through, script, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": path.rstrip(os.pathsep)} | environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == 0 or not check, result.stderr
        return result

    return run
