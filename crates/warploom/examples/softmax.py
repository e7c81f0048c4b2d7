import warploom as wl
import warploom.language as tl


@wl.jit
def softmax(x: tl.pointer_type(tl.float32), y: tl.pointer_type(tl.float32), width: tl.int32, BLOCK: tl.constexpr = 1024):
    """One program for each row, of at most BLOCK elements."""
    columns = tl.arange(0, BLOCK)
    places, inside = tl.program_id(0).to(tl.int64) * width + columns, columns < width
    row = tl.load(x + places, mask=inside, other=float("-inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(y + places, powers / tl.sum(powers, 0), mask=inside)
