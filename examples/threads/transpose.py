"""Lesson 2: a transpose through shared memory, and why its tile is padded.

A block reads a tile by rows and writes it by rows, so both trips to global memory are coalesced, and turns it round in
shared memory. There a warp reads a column. With 32 floats to a row, a whole column lies in one of the 32 banks and is
served a word at a time. One more float in each row spreads it over them all.
"""

import warploom as wl
import warploom.language as tl

TILE, ROWS = 32, 8


@wl.kernel
def transpose(a: wl.array2d(dtype=float), out: wl.array2d(dtype=float), PADDING: tl.constexpr):
    tile = wl.shared((TILE, TILE + PADDING), float)
    x, y = wl.threadIdx.x, wl.threadIdx.y
    top, left = wl.blockIdx.y * TILE, wl.blockIdx.x * TILE
    rows, columns = a.shape
    for j in range(0, TILE, ROWS):
        if top + y + j < rows and left + x < columns:
            tile[y + j, x] = a[top + y + j, left + x]
    wl.syncthreads()
    for j in range(0, TILE, ROWS):
        if left + y + j < columns and top + x < rows:
            out[left + y + j, top + x] = tile[x, y + j]


def launch(a, out, padding=1):
    rows, columns = a.shape
    return transpose[(wl.cdiv(columns, TILE), wl.cdiv(rows, TILE)), (TILE, ROWS)](a, out, padding)


if __name__ == "__main__":
    a = wl.array([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])
    for padding in (0, 1):
        out = wl.empty((3, 2))
        launch(a, out, padding)
        print(f"With a padding of {padding}: {out.tolist()}")
