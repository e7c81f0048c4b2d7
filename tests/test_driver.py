"""What the runtime says and frees when the driver is in trouble. With no GPU, a stub stands in for it."""

import pytest
from shell import answer, stub_driver

PRELUDE = """
import ctypes, gc, os
import warploom as wl
import warploom.language as tl

def fill(x, VALUE: tl.constexpr, OFFSET: tl.constexpr = 0):
    tl.store(x + OFFSET + tl.arange(0, 32), VALUE)

def message(action):
    try:
        action()
    except wl.DeviceError as error:
        return str(error)

def stub(name):
    return ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so"), f"stub_{name}")
"""


@pytest.fixture(scope="module")
def stubbed(tmp_path_factory):
    return {"LD_LIBRARY_PATH": str(stub_driver(tmp_path_factory.mktemp("driver")).parent), "WARPLOOM_TARGET": ""}


@pytest.fixture
def on_gpu(run_python, device, stubbed):
    return lambda script: run_python(PRELUDE + script, **({} if device == "cuda" else stubbed)).stdout


def test_an_old_driver(run_python, stubbed):
    script = """
print(message(lambda: wl.zeros(32, device="cuda")))
wl.jit(fill)[(1,)](x := wl.zeros(32), 2)
print(x.tolist())
"""
    result = run_python(PRELUDE + script, **stubbed, STUB_VERSION="12020")
    reason = "the NVIDIA driver is too old: it supports CUDA 12.2, and 12.4 or later is needed"
    assert result.stdout.startswith(reason) and result.stdout.endswith(f"{[2.0] * 32}\n")
    assert f"no GPU can be used: {reason}" in result.stderr
    assert answer("doctor", code=4, **stubbed, STUB_VERSION="11080")["driver"]["cuda"] == "11.8"


def test_running_out_of_memory_loses_nothing(on_gpu):
    output = on_gpu("""
x = wl.array([5.0], device="cuda")
print(message(lambda: wl.zeros((2**20, 2**20), device="cuda")), x.tolist())
""")
    assert output.startswith(f"GPU 0 is out of memory: {2**42} bytes were asked for, and") and "[5.0]" in output


def test_a_fault_on_the_gpu(on_gpu, device):
    output = on_gpu(f"""
wl.jit(fill)[(1,)](x := wl.zeros(32, device="cuda"), 1, 2**44)
{"" if device == "cuda" else "stub('fault').value = 700"}
print(message(x.tolist))
""")
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in output and "An earlier kernel faulted" in output


@pytest.mark.gpu
@pytest.mark.parametrize(
    "statement", ["tl.device_assert(tl.load(x) == 1)", "tl.store((x.to(tl.int64) + 1).to(x.dtype), 1.0)"]
)
def test_other_faults_on_the_gpu(on_gpu, statement):
    output = on_gpu(f"""
def faulty(x):
    {statement}
wl.jit(faulty)[(1,)](x := wl.zeros(32, device="cuda"), debug=True)
print(message(x.tolist), message(lambda: wl.jit(fill)[(1,)](x, 1)))
""")
    assert output.count("An earlier kernel faulted") == 2, output


def test_a_tuner_without_pytorch_takes_its_first_configuration(on_gpu):
    output = on_gpu("""
import sys
sys.modules["torch"] = None
tuned = wl.autotune([wl.Config({"VALUE": 1}), wl.Config({"VALUE": 2})], key=[])(wl.jit(fill))
tuned[(1,)](wl.zeros(32, device="cuda"))
print(tuned.best_config.kwargs)
""")
    assert output == "{'VALUE': 1}\n"


def test_a_forked_process(on_gpu):
    output = on_gpu("""
kernel, x = wl.jit(fill), wl.zeros(32, device="cuda")
kernel[(1,)](x, 1)
if os.fork() == 0:
    for action in [lambda: kernel[(1,)](x, 1), lambda: kernel[(1,)](x, 2), lambda: wl.zeros(1, device="cuda")]:
        print(message(action))
    kernel[(1,)](host := wl.zeros(32, device="cpu"), 3)
    print(host.tolist()[0], flush=True)
    os._exit(0)
print(os.wait()[1], message(x.tolist))
""")
    assert output.count("does not survive a fork") == 3 and output.endswith("3.0\n0 None\n")


def test_code_is_unloaded_after_its_launches_unless_a_graph_has_it(run_python, stubbed):
    script = """
x, most = wl.zeros(32, device="cuda"), 0
for value in range(150):
    wl.jit(fill)[(1,)](x, value)
    gc.collect(0)
    most = max(most, stub("loaded").value)
stub("capturing").value = 1
with wl.on_stream(1234):
    wl.jit(fill)[(1,)](x, 0)
gc.collect()
x.tolist()
del x
print(most < 100, stub("loaded").value, stub("allocations").value)
"""
    assert run_python(PRELUDE + script, **stubbed).stdout == "True 1 0\n"


@pytest.mark.gpu
def test_a_graph_outlives_its_kernel_while_others_are_unloaded(on_gpu):
    output = on_gpu("""
import torch
x, y, graph = torch.zeros(32, device="cuda"), torch.zeros(32, device="cuda"), torch.cuda.CUDAGraph()
for value in range(150):
    wl.jit(fill)[(1,)](y, value)
    if value == 70:
        with torch.cuda.graph(graph):
            wl.jit(fill)[(1,)](x, -1)
            gc.collect()
    gc.collect(0)
gc.collect()
wl.zeros(1, device="cuda").tolist()
graph.replay()
print(x[0].item(), y[0].item())
""")
    assert output == "-1.0 149.0\n"
