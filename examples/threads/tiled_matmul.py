"""Lesson 3: a matrix product that reuses what it loads.

Each thread computes one element. For every step along the inner axis the block loads a tile of each matrix together,
one number a thread, and each number is then used by a whole row or column of threads. The first barrier keeps readers
from a tile that is not full yet; the second keeps writers from one that is still being read.

This teaches shared memory. For speed, see `examples/matmul.py`, which uses the tensor cores.
"""

import warploom as wl

TILE = 32


@wl.kernel
def matmul(a: wl.array2d(dtype=float), b: wl.array2d(dtype=float), c: wl.array2d(dtype=float)):
    a_tile, b_tile = wl.shared((TILE, TILE), float), wl.shared((TILE, TILE), float)
    x, y = wl.threadIdx.x, wl.threadIdx.y
    row, column = wl.blockIdx.y * TILE + y, wl.blockIdx.x * TILE + x
    rows, inner = a.shape
    columns = b.shape[1]
    acc = 0.0
    for start in range(0, inner, TILE):
        a_tile[y, x] = a[row, start + x] if row < rows and start + x < inner else 0.0
        b_tile[y, x] = b[start + y, column] if start + y < inner and column < columns else 0.0
        wl.syncthreads()
        for k in range(TILE):
            acc += a_tile[y, k] * b_tile[k, x]
        wl.syncthreads()
    if row < rows and column < columns:
        c[row, column] = acc


def launch(a, b, c):
    rows, columns = c.shape
    return matmul[(wl.cdiv(columns, TILE), wl.cdiv(rows, TILE)), (TILE, TILE)](a, b, c)


if __name__ == "__main__":
    c = wl.empty((2, 2))
    launch(wl.array([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]), wl.array([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]]), c)
    print(f"The product is {c.tolist()}")
