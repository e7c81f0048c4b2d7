"""How one lane issues TMA copies and products: by predicate or behind a branch, with or without a shuffled warp index.

    python -m benchmarks.issuing

For the example GEMM and the library's in each form, and for Triton's, it counts BSSY/BSYNC pairs and the instructions
of one step along K in the machine code for each target, which needs no GPU. On Hopper it also times the example.
"""

from __future__ import annotations

import argparse
import functools
import os
import subprocess
import sys
from unittest import mock

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

import warploom
from benchmarks import gemm, sources
from benchmarks.machine_loops import LOAD, PRODUCT, main_loop, pairs
from benchmarks.method import GPU, Run, normal, race
from benchmarks.spills import compiling_only
from tests import toolkit

FORMS = {
    "predicate": "Predicate, shuffled index (ours)",
    "predicate-unshuffled": "Predicate, `tid / 32`",
    "branch": "Branch, shuffled index",
    "branch-unshuffled": "Branch, `tid / 32`",
}
PEERS = {False: "Triton", True: "Triton, `warp_specialize`"}
TILES = {"BM": 128, "BN": 256, "BK": 64}
SHAPES = [(4096, 4096, 4096), (8192, 8192, 8192), (8192, 8192, 512)]


@triton.jit
def peer(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SPECIALIZE: tl.constexpr):
    described: tl.constexpr = isinstance(a, tl.tensor_descriptor)
    if not described:
        a = tl.make_tensor_descriptor(a, [M, K], [K, 1], [BM, BK])
        b = tl.make_tensor_descriptor(b, [N, K], [K, 1], [BN, BK])
        c = tl.make_tensor_descriptor(c, [M, N], [N, 1], [BM, BN])
    rows, columns = tl.cdiv(M, BM), tl.cdiv(N, BN)
    for pid in tl.range(
        tl.program_id(0),
        rows * columns,
        tl.num_programs(0),
        warp_specialize=SPECIALIZE,
        flatten=SPECIALIZE and described,
    ):
        i, j = tl.swizzle2d(pid // columns, pid % columns, rows, columns, 16)
        acc = tl.zeros((BM, BN), tl.float32)
        for k in range(0, K, BK):
            acc = tl.dot(a.load([i * BM, k]), b.load([j * BN, k]).T, acc)
        c.store([i * BM, j * BN], acc.to(tl.bfloat16))


def peer_options(specialize: bool) -> dict[str, int]:
    return {"num_warps": 4 if specialize else 8, "num_stages": 3}


def ours(form: str, device: str) -> tuple[str, Run]:
    """The PTX of the example in this form, and a function that launches it."""
    matmul = sources.load("warploom", sources.EXAMPLE).matmul

    def run(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> None:
        grid = (c.numel() // (TILES["BM"] * TILES["BN"]),)
        matmul[grid](*gemm.arguments("warploom", TILES, a, b, c), **TILES)

    operands = torch.empty(3, 256, 256, dtype=torch.bfloat16, device=device)
    with mock.patch.dict(os.environ, WARPLOOM_ISSUE=form):
        return matmul.warmup(*gemm.arguments("warploom", TILES, *operands), **TILES, grid=(1,)).asm["ptx"], run


def peer_ptx(specialize: bool, capability: int) -> str:
    constants = TILES | {"SPECIALIZE": specialize}
    blocks = [[TILES[side] for side in sides] for sides in [("BM", "BK"), ("BN", "BK"), ("BM", "BN")]]
    # Triton specializes on Hopper only if the kernel makes its descriptors, and on Blackwell only a flat loop.
    pointers = specialize and capability == 90
    signature = {name: "*bf16" if pointers else f"tensordesc<bf16{block}>" for name, block in zip("abc", blocks)}
    signature |= dict.fromkeys("MNK", "i32") | dict.fromkeys(constants, "constexpr")
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(0 if pointers else 3, 6)}
    source = triton.compiler.ASTSource(peer, signature, constants, aligned)
    return str(triton.compile(source, GPUTarget("cuda", capability, 32), peer_options(specialize)).asm["ptx"])


def library_ptx(form: str) -> str:
    a, b = torch.empty(2, 4096, 4096, dtype=torch.bfloat16)
    with mock.patch.dict(os.environ, WARPLOOM_ISSUE=form), compiling_only() as kernels:
        warploom.ops.matmul(a, b.T)
    return str(kernels[0].asm["ptx"])


def counts(ptx: str) -> str:
    """One assembler takes both compilers' PTX."""
    sass = toolkit.sass(ptx)
    load, product = main_loop(sass, LOAD), main_loop(sass, PRODUCT)
    loops = [product] if load == product else [load, product]
    lengths = " + ".join(str(len(loop.instructions)) for loop in loops)
    return f"{pairs(sass)} | {sum(map(pairs, loops))} | {lengths}"


def print_counts(target: str) -> None:
    """In a process whose `WARPLOOM_TARGET` is `target`."""
    for form, title in FORMS.items():
        print(f"| `{target}` | {title} | {counts(ours(form, 'cpu')[0])} | {counts(library_ptx(form))} |", flush=True)
    for specialize, title in PEERS.items():
        print(f"| `{target}` | {title} | {counts(peer_ptx(specialize, int(target[3:-1])))} | | | |", flush=True)


def contenders() -> dict[str, Run]:
    triton.set_allocator(lambda size, align, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    blocks = torch.cuda.get_device_properties(0).multi_processor_count

    def run_peer(specialize: bool, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> None:
        arguments = [a, b, c, *c.shape, a.shape[1]] if specialize else gemm.arguments("triton", TILES, a, b, c)
        peer[(blocks,)](*arguments, **TILES, SPECIALIZE=specialize, **peer_options(specialize))

    runs = {title: ours(form, "cuda")[1] for form, title in FORMS.items()}
    runs |= {title: functools.partial(run_peer, specialize) for specialize, title in PEERS.items()}
    return runs | {"cuBLAS": lambda a, b, c: torch.mm(a, b.T, out=c)}


def seconds(runs: dict[str, Run], m: int, n: int, k: int) -> dict[str, float]:
    sides = [{title: run} for title, run in runs.items()]
    calls = max(2, 10 * 4096**3 // (m * n * k))
    return dict(race(sides, lambda: [normal(m, k), normal(n, k), normal(m, n)], lambda a, b: a @ b.T, calls))


def print_times(runs: dict[str, Run]) -> None:
    columns = [seconds(runs, *shape) for shape in SHAPES]
    print(f"\n{torch.cuda.get_device_name()}, microseconds.\n")
    print("| Form |", " | ".join(" x ".join(map(str, shape)) for shape in SHAPES), "|")
    print("|---" * (1 + len(SHAPES)) + "|")
    for title in runs:
        print(f"| {title} |", " | ".join(f"{column[title] * 1e6:.1f}" for column in columns), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows-of", help=argparse.SUPPRESS)
    if target := parser.parse_args().rows_of:
        return print_counts(target)
    print("| Target | Form | Example: pairs | In loops | A step | `ops.matmul`: pairs | In loops | A step |")
    print("|---" * 8 + "|", flush=True)
    for target in ["sm_90a", "sm_100a"]:
        command = [sys.executable, "-m", "benchmarks.issuing", "--rows-of", target]
        subprocess.run(command, env=os.environ | {"WARPLOOM_TARGET": target}, check=True)
    if GPU and torch.cuda.get_device_capability() == (9, 0):
        print_times(contenders())


if __name__ == "__main__":
    main()
