import warploom as wl
import warploom.language as tl


@wl.jit
def mismatched(x):
    tl.store(x + tl.arange(0, 4), tl.arange(0, 8))


@wl.jit
def misspelled(x):
    tl.stor(x, 1)


@wl.jit
def too_large(x):
    tiles, places = wl.pipe(stages=8), x + tl.arange(0, 32768)
    with wl.role("load", warps=4):
        tiles.push(tl.load(places))
    with wl.role("store", warps=4):
        tl.store(places, tiles.pop())
