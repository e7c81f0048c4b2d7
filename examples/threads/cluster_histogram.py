"""Lesson 4: a histogram whose bins are spread over the shared memory of a cluster.

The blocks of a cluster run at the same time and can reach each other's shared memory. Here each holds a part of the
bins, and every thread counts into whichever block owns its value. The first barrier makes sure that all the bins are
clear; the second, that no block reads its bins, or ends, while another still counts into them.
"""

import warploom as wl
import warploom.language as tl


@wl.kernel
def histogram(values: wl.array(dtype=int), counts: wl.array(dtype=int), BINS: tl.constexpr):
    OWN: tl.constexpr = BINS // wl.cluster_size()
    bins = wl.shared(OWN, int)
    for i in range(wl.threadIdx.x, OWN, wl.blockDim.x):
        bins[i] = 0
    wl.cluster_sync()
    for i in range(wl.blockIdx.x * wl.blockDim.x + wl.threadIdx.x, len(values), wl.blockDim.x * wl.gridDim.x):
        value = wl.clamp(values[i], 0, BINS - 1)
        wl.atomic_add(wl.cluster_map(bins, value // OWN), value % OWN, 1)
    wl.cluster_sync()
    for i in range(wl.threadIdx.x, OWN, wl.blockDim.x):
        if bins[i] > 0:
            wl.atomic_add(counts, wl.cluster_rank() * OWN + i, bins[i])


if __name__ == "__main__":
    values, counts = wl.array([n * n % 8 for n in range(1000)]), wl.zeros(8, int)
    histogram[4, 64](values, counts, BINS=8, cluster=2)
    print(f"The squares below a million, modulo 8: {counts.tolist()}")
