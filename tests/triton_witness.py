"""Has Triton compile a kernel, which needs no GPU, and runs the PTX on the simulator."""

import struct
from dataclasses import dataclass

import pytest

from warploom._native import _simulate_ptx

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
nvidia = pytest.importorskip("triton.backends.nvidia.driver")
gluon_runtime = pytest.importorskip("triton.experimental.gluon._runtime")

TYPE_NAMES = {
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
    torch.float32: "fp32",
    torch.float64: "fp64",
    torch.float8_e4m3fn: "fp8e4nv",
    torch.float8_e5m2: "fp8e5",
    torch.uint8: "u8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
}


@pytest.fixture(scope="module", autouse=True)
def triton_cache(pytestconfig):
    """Triton's compiles are most of this file's time, so they are kept, but out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        if hasattr(pytestconfig, "cache"):
            patch.setenv("TRITON_CACHE_DIR", str(pytestconfig.cache.mkdir("triton")))
        yield


@dataclass
class Descriptor:
    tensor: torch.Tensor
    box: list[int]


class Witness:
    """One kernel compiled by Triton for these arguments, with no GPU."""

    def __init__(self, kernel, *args, arch=90, warps=4, stages=3, ctas=1, **constants):
        signature, aligned = dict.fromkeys(kernel.arg_names, "constexpr"), {}
        for index, (name, arg) in enumerate(zip(kernel.arg_names, args)):
            if isinstance(arg, Descriptor):
                signature[name] = f"tensordesc<{TYPE_NAMES[arg.tensor.dtype]}{arg.box}>"
            else:
                signature[name] = "i32" if isinstance(arg, int) else "*" + TYPE_NAMES[arg.dtype]
                if not isinstance(arg, int) or arg % 16 == 0:
                    aligned[(index,)] = [["tt.divisibility", 16]]
        source = gluon_runtime.GluonASTSource if kernel.is_gluon() else triton.compiler.ASTSource
        compiled = triton.compile(
            source(kernel, signature, constants, aligned),
            target=triton.backends.compiler.GPUTarget("cuda", arch, 32),
            options={"num_warps": warps, "num_stages": stages, "num_ctas": ctas},
        )
        self.args, self.ptx, self.metadata = args, compiled.asm["ptx"], compiled.metadata

    def run(self, *grid, ptx=None):
        params, regions, maps = [], [], iter(self.metadata.tensordesc_meta or [])
        for arg in self.args:
            if isinstance(arg, int):
                params.append(struct.pack("<i", arg))
                continue
            tensor = arg.tensor if isinstance(arg, Descriptor) else arg
            regions.append((tensor.data_ptr(), tensor.nbytes))
            if isinstance(arg, Descriptor):
                params.append(tensor_map(tensor, next(maps)))
                params += [struct.pack("<i", size) for size in tensor.shape]
                params += [struct.pack("<q", stride) for stride in tensor.stride()]
            else:
                params.append(struct.pack("<Q", tensor.data_ptr()))
        scratch_pointers = [bytes(8)] * 2
        grid, block = (grid[0] * self.metadata.num_ctas, *grid[1:], 1, 1)[:3], (32 * self.metadata.num_warps, 1, 1)
        _simulate_ptx(ptx or self.ptx, grid, block, self.metadata.shared, params + scratch_pointers, regions)


def tensor_map(tensor, meta):
    return {
        "element": nvidia.TMA_DTYPE_DEVICE_TO_HOST[meta["elem_type"]],
        "address": tensor.data_ptr(),
        "dims": tensor.shape[::-1],
        "strides": [stride * tensor.element_size() for stride in tensor.stride()[-2::-1]],
        "box_dims": meta["block_size"][::-1],
        "swizzle": meta["swizzle"],
    }


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def small_integers(*shape, dtype, seed):
    """Values whose products and sums are exact in every type, so that results can be compared for equality."""
    return torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)
