"""Lesson 1: a sum, with a grid that is much smaller than its input.

Each thread adds up its own share, striding by the size of the grid so that a warp always reads adjacent numbers. The
warp then combines its 32 sums in registers, and only one atomic for each warp reaches memory.
"""

import warploom as wl


@wl.kernel
def total(x: wl.array(dtype=float), out: wl.array(dtype=float)):
    acc = 0.0
    for i in range(wl.blockIdx.x * wl.blockDim.x + wl.threadIdx.x, len(x), wl.blockDim.x * wl.gridDim.x):
        acc += x[i]
    for distance in (16, 8, 4, 2, 1):
        acc += wl.shfl_down(acc, distance)  # `wl.warp_sum(acc)` is the short way to write this loop.
    if wl.lane_id() == 0:
        wl.atomic_add(out, 0, acc)


if __name__ == "__main__":
    x, out = wl.array(range(5000), dtype=float), wl.zeros(1)
    total[8, 128](x, out)
    print(f"The numbers below 5000 add up to {out.tolist()[0]:.0f}.")
