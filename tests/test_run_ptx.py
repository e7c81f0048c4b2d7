"""`wl.run_ptx`: PTX from nvcc and from Triton, as a file with a launch description."""

import json
import subprocess

import numpy as np
import pytest

import toolkit
import warploom as wl

CUDA = """
struct Scale { float factor; int shift; };

extern "C" __global__ void reverse(const float *x, float *out, float factor, int n, bool wait) {
    __shared__ float tile[128];
    int i = blockIdx.x * 128 + threadIdx.x;
    tile[threadIdx.x] = i < n ? x[i] : 0;
    if (wait) __syncthreads();
    out[i] = factor * tile[127 - threadIdx.x];
}

extern "C" __global__ void functions(const double *x, double *out, long long *whole, Scale scale) {
    int i = threadIdx.x;
    out[i] = scale.factor * (exp(x[i]) + sqrt(fabs(x[i])) + sinf(x[i]));
    whole[i] = (whole[i] << scale.shift) / (i + 1);
}

extern "C" __global__ void sample(cudaTextureObject_t image, float *out) { *out = tex1D<float>(image, 0.5f); }
"""


def nvcc(folder, source):
    (folder / "kernels.cu").write_text(source)
    # nvcc has ptxas check its output. The pinned one is older than its front end, so it only prints its version.
    command = [toolkit.tool("nvcc"), "--ptx", "--generate-line-info", "-arch=sm_90", "-Xptxas=--version", "kernels.cu"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "kernels.ptx"


@pytest.fixture(scope="module")
def ptx(tmp_path_factory):
    return nvcc(tmp_path_factory.mktemp("nvcc"), CUDA)


def reversal(wait=True, **changes):
    buffers = {
        "x": {"dtype": "float32", "shape": [250], "data": "arange"},
        "out": {"dtype": "float32", "shape": [2, 128]},
    }
    launch = {"version": 1, "kernel": "reverse", "grid": [2], "block": [128], "buffers": buffers}
    return launch | {"args": ["x", "out", 2, 250, wait]} | changes


def test_a_kernel_from_nvcc_runs_as_its_file_says(ptx, tmp_path, device):
    x, launch = np.random.default_rng(0).standard_normal(250, "float32"), reversal()
    x.tofile(tmp_path / "x.bin")
    launch["buffers"]["x"]["data"] = {"file": "x.bin"}
    (tmp_path / "launch.json").write_text(json.dumps(launch))
    out = wl.run_ptx(ptx, tmp_path / "launch.json", device)["out"].numpy()
    assert np.array_equal(out, 2 * np.pad(x, (0, 6)).reshape(2, 128)[:, ::-1])


def test_library_functions_and_a_structure(ptx, device):
    floats = {"dtype": "float64", "shape": [4], "data": "random"}
    buffers = {"x": floats, "out": floats, "whole": {"dtype": "int64", "shape": [4], "data": [-7, 9, 2**40, -5]}}
    scale = [*np.float32(3).tobytes(), 2, 0, 0, 0]
    launch = reversal(kernel="functions", grid=[1], block=[4], buffers=buffers, args=[*buffers, scale])
    results = {name: array.numpy() for name, array in wl.run_ptx(ptx, launch, device).items()}
    x = results["x"]
    assert len(set(x)) == 4 and abs(x).max() < 1
    np.testing.assert_allclose(results["out"], 3 * (np.exp(x) + np.sqrt(abs(x)) + np.sin(x)), atol=1e-6)
    assert results["whole"].tolist() == [-28, 18, 2**42 // 3, -5]


@pytest.mark.simulator
def test_faults_and_costs_are_charged_to_the_cuda_source(ptx):
    with pytest.raises(wl.KernelFault, match=r"(?s)race in `reverse`.*kernels.cu:\d+\n    .*tile\[127 - threadIdx"):
        wl.run_ptx(ptx, reversal(wait=False))
    with pytest.raises(wl.KernelFault, match="out-of-bounds.*`x`"):
        wl.run_ptx(ptx, reversal(args=["x", "out", 2.0, 256, True]))
    with wl.profile() as p:
        wl.run_ptx(ptx, reversal())
    (store,) = [line for line in p.kernels[0].lines if line.text.startswith("out[i] = factor")]
    assert (store.global_sectors, store.shared_wavefronts, store.flops) == (32, 8, 256)


@pytest.mark.simulator
def test_a_missing_instruction_is_named(ptx):
    with pytest.raises(ValueError, match=r"PTX line \d+: .*`tex\.1d"):
        wl.run_ptx(ptx, reversal(kernel="sample", args=[0, "out"]))


def buffer(**fields):
    return {"buffers": {"x": {"dtype": "int8", "shape": [2]} | fields}}


@pytest.mark.simulator
@pytest.mark.parametrize(
    "changes, complaint",
    [
        ({"version": 2}, "has version 2, and this release reads version 1"),
        ({"blocks": [1]}, "unknown field `blocks`"),
        ({"kernel": "other"}, r"names the kernel `other`, and the PTX has \[reverse, "),
        ({"grid": [0]}, "one to three sizes"),
        ({"block": None}, 'needs a "block"'),
        ({"block": [2048]}, "too large"),
        ({"args": []}, 'has 0 "args", and `reverse` takes 5'),
        ({"args": ["y", "out", 1, 1, 1]}, "no buffer is named `y`"),
        ({"args": ["x", "out", "x", 1, 1]}, "that is 8 bytes, and the parameter has 4"),
        ({"args": ["x", "out", 1, 2**32, 1]}, "4294967296 does not fit"),
        (buffer(dtype="real"), "must be one of int8"),
        (buffer(data=200), "200 does not fit int8"),
        (buffer(data=[1]), "its data has 1 numbers"),
        (buffer(data={"file": "missing.bin"}), "cannot read .*missing.bin"),
        (buffer(data={"file": __file__}), "the shape needs 2"),
        (buffer(shape=[2**31] * 3), "no room"),
    ],
)
def test_a_wrong_description_says_what_is_wrong(ptx, changes, complaint):
    with pytest.raises(ValueError, match=complaint):
        wl.run_ptx(ptx, reversal(**changes))


@pytest.mark.simulator
def test_a_kernel_from_triton_takes_a_tensor_map(tmp_path, needs):
    triton, tl = needs("triton"), needs("triton.language")

    @triton.jit
    def row_sums(tiles, out):
        tl.store(out + tl.program_id(0) * 16 + tl.arange(0, 16), tl.sum(tiles.load([tl.program_id(0) * 16, 0]), 1))

    source = triton.compiler.ASTSource(row_sums, {"tiles": "tensordesc<i32[16, 32]>", "out": "*i32"})
    with triton.knobs.cache.scope():
        triton.knobs.cache.dir = str(tmp_path)
        compiled = triton.compile(source, target=triton.backends.compiler.GPUTarget("cuda", 90, 32))
    (tmp_path / "sums.ptx").write_text(compiled.asm["ptx"])
    buffers = {"x": {"dtype": "int32", "shape": [48, 32], "data": "random"}, "out": {"dtype": "int32", "shape": [48]}}
    # Triton passes the shape and the strides after a map, and ends with two pointers to scratch memory.
    args = [{"tensor_map": "x", "box": [16, 32], "swizzle": 128}, 48, 32, 32, 1, "out", None, None]
    launch = {"version": 1, "grid": [3], "shared": compiled.metadata.shared, "buffers": buffers, "args": args}
    results = wl.run_ptx(tmp_path / "sums.ptx", launch)
    assert results["x"].numpy().any() and np.array_equal(results["out"].numpy(), results["x"].numpy().sum(1))
