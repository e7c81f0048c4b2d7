import warploom as wl
import warploom.language as tl


@wl.jit
def squares(x: tl.tensor) -> None:
    i = tl.arange(0, 4)
    tl.store(x + i, i * i)
