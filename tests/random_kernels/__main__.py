"""Checks a range of seeds, for the target in `WARPLOOM_TARGET` or else the device's own."""

import argparse
import os
import sys
import tempfile

import torch

import toolkit
import warploom as wl

from . import check
from .shrink import shrink


def main():
    parser = argparse.ArgumentParser("python -m random_kernels", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--assemble", action="store_true", help="also pass each kernel through ptxas")
    parser.add_argument(
        "--shrink", action="store_true", help="print each kernel that fails, cut to the lines that matter"
    )
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.assemble:
        wl._native.compile_hooks.append(toolkit.assemble)

    failures = 0
    for seed in range(options.first, options.first + options.count):
        try:
            check(seed, options.device)
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {type(error).__name__}: {str(error)[:600]}\n", flush=True)
            if options.shrink:
                print(shrink(seed, options.device, type(error)), end="\n\n", flush=True)
    print(f"{options.count - failures} of {options.count} kernels agree with NumPy")
    return 1 if failures else 0


with tempfile.TemporaryDirectory() as cache:
    os.environ["WARPLOOM_CACHE_DIR"] = cache
    sys.exit(main())
