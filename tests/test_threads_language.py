"""Thread-level code: control flow against Python itself, then memory, warps, clusters, roles and printing."""

import ctypes

import numpy as np
import pytest
import torch

import toolkit
import warploom as wl
import warploom.language as tl


@pytest.fixture(autouse=True)
def checked():
    with wl.check():
        yield


def ints(device, *shape):
    return torch.zeros(shape, dtype=torch.int32, device=device)


def continues_and_breaks(n):
    total = 0
    for i in range(n):
        if i % 3 == 0:
            continue
        if total > 200:
            break
        total += i
    return total


def leaves_an_inner_loop(n):
    total = 0
    for i in range(n % 9):
        j = 0
        while True:
            j += 1
            if j > i:
                break
            if (i + j) % 2 == 0:
                continue
            total += j
        total *= 2
    return total


def returns_from_two_loops(n):
    for a in range(1, n):
        for b in range(a, n):
            if a * b == n + 10:
                return 100 * a + b
        if a == 5:
            break
    return -1


def leaves_an_unrolled_loop(n):
    last = 0
    for k in range(8):
        if n >> k == 1:
            return 100 + last
        elif n % 5 == k:
            continue
        else:
            step = k + 1
        if last > 12:
            break
        last += step
    return last


def keeps_its_index(n):
    i = -1
    for i in range(n, 0, -(n % 4) - 1):
        if i % 7 == 0:
            break
    return i


def searches_for_ever(n):
    while True:
        n += 3
        if n % 11 == 0 or (n > 60 and not n % 2):
            return n


@pytest.mark.parametrize(
    "function",
    [
        continues_and_breaks,
        leaves_an_inner_loop,
        returns_from_two_loops,
        leaves_an_unrolled_loop,
        keeps_its_index,
        searches_for_ever,
    ],
)
def test_each_thread_goes_the_way_that_python_does(function, device):
    helper = wl.func(function)

    @wl.kernel
    def apply(out):
        out[wl.tid()] = helper(wl.tid())

    out = ints(device, 100)
    wl.launch(apply, dim=100, outputs=[out], block_dim=64)
    assert out.tolist() == [function(n) for n in range(100)]


def test_a_guard_keeps_a_thread_from_the_access_after_it(device):
    @wl.kernel
    def run_lengths(x, out):
        i = wl.tid()
        while i < len(x) and x[i] > 0:
            i += 1
        if i == len(x) or x[i] == 0:
            out[wl.tid()] = i - wl.tid()

    out = ints(device, 6)
    wl.launch(run_lengths, 6, [torch.tensor([1, 1, 0, 1, -1, 1], device=device), out])
    assert out.tolist() == [2, 1, 0, 0, 0, 1]


def test_every_index_of_a_grid_and_a_block(device):
    @wl.kernel
    def count(out: wl.array4d[int]):
        x = wl.blockIdx.x * wl.blockDim.x + wl.threadIdx.x
        y = wl.blockIdx.y * wl.blockDim.y + wl.threadIdx.y
        z = wl.blockIdx.z * wl.blockDim.z + wl.threadIdx.z
        out[0, z, y, x] += x + 100 * y + 10000 * z
        out[-1, z, y, x] = wl.gridDim.x + 10 * wl.gridDim.y + 100 * wl.gridDim.z + 1000 * out.size

    out = ints(device, 2, 8, 9, 10)
    count[(2, 3, 4), (5, 3, 2)](out)
    z, y, x = np.indices((8, 9, 10))
    assert out[0].tolist() == (x + 100 * y + 10000 * z).tolist()
    assert (out[1] == 432 + 1000 * out.numel()).all()


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.uint8, torch.int64, torch.bfloat16, torch.float64])
def test_arrays_follow_their_strides(device, dtype):
    @wl.kernel
    def copy(a, out):
        i, j = wl.tid()
        out[i][j] = a[i, j]

    a = torch.randint(-3, 4, (12, 20), device=device).to(dtype)
    for view in [a.T, a[1::3, 2::2], a[:1].expand(5, 20)]:
        out = torch.zeros(view.shape, dtype=dtype, device=device)
        wl.launch(copy, view.shape, [view], [out])
        assert torch.equal(out, view)


@pytest.mark.gpu
def test_offsets_beyond_32_bits(device):
    @wl.kernel
    def mark(a):
        a[wl.tid(), -1] = wl.tid() + 1

    a = torch.zeros(5, 2**30, dtype=torch.uint8, device=device)
    wl.launch(mark, 5, [a])
    assert a[:, -1].tolist() == [1, 2, 3, 4, 5]


def test_vectors_move_whole_only_where_they_are_aligned(device):
    @wl.kernel
    def swap(a: wl.array[wl.vec4], factor: wl.mat22):
        i = wl.tid()
        v = a[i]
        a[i] = wl.vec4(factor * wl.vec2(v.z, v.w), v[i % 2], v[-3])
        a[i].w += 1.0

    for offset in (0, 1):
        a = torch.arange(13.0, device=device)[offset : offset + 12].view(3, 4)
        want = [[2 * w, z, (x, y)[i % 2], y + 1] for i, (x, y, z, w) in enumerate(a.tolist())]
        ptx = wl.launch(swap, 3, [a, [[0, 2], [1, 0]]]).asm["ptx"]
        assert a.tolist() == want
        assert ("ld.global.v4" in ptx) == (offset == 0)


def test_local_arrays(device):
    @wl.kernel
    def sort_rows(a):
        row = wl.local(9, a.dtype)
        for k in range(9):
            value, j = a[wl.tid(), k], k
            while j > 0 and row[j - 1] > value:
                row[j] = row[j - 1]
                j -= 1
            row[j] = value
        for k in range(9):
            a[wl.tid(), k] = row[k]

    @wl.kernel
    def reverse_rows(a):
        row = wl.local(9, a.dtype)
        for k in range(9):
            row[8 - k] = a[wl.tid(), k]
        for k in range(9):
            a[wl.tid(), k] = row[k]

    a = torch.randn(50, 9, device=device)
    want = a.sort(descending=True).values
    wl.launch(sort_rows, 50, [a])
    in_registers = wl.launch(reverse_rows, 50, [a])
    assert torch.equal(a, want)
    assert "STL" not in toolkit.sass(in_registers)


def test_shuffles_and_votes(device):
    @wl.kernel
    def exchange(out):
        t = wl.threadIdx.x
        wide = wl.int64(t) << 33
        out[t, 0] = wl.shfl(wide, 5) >> 33
        out[t, 1] = wl.shfl_up(wl.float16(t), 2)
        out[t, 2] = wl.shfl_down(wl.vec2i(0, t), 3).y
        out[t, 3] = wl.shfl_xor(wl.int8(t), 1)
        out[t, 4] = wl.ballot(t % 3 == 0)
        out[t, 5] = wl.vote_any(t == 40) + 2 * int(wl.vote_all(t < 40))
        if wl.lane_id() < 4:
            wl.syncwarp(0xF)
            out[t, 6] = wl.shfl(t, 3, mask=0xF) + 100 * ((wl.activemask() >> wl.lane_id()) & 1)

    def want(t):
        lane, first = t % 32, t - t % 32
        votes = sum(1 << i for i in range(32) if (first + i) % 3 == 0)
        moved = [first + 5, t - 2 * (lane >= 2), t + 3 * (lane < 29), t ^ 1]
        return [*moved, votes, 1 if first else 2, (first + 103) * (lane < 4)]

    out = ints(device, 64, 7).long()
    exchange[1, 64](out)
    assert out.tolist() == [want(t) for t in range(64)]


def test_warp_reductions_pass_over_the_tail(device):
    @wl.kernel
    def reduce(x, out):
        i = wl.tid()
        out[i, 0], out[i, 1], out[i, 2] = wl.warp_sum(x[i]), wl.warp_min(x[i]), wl.warp_max(x[i])

    x, out = torch.randint(1, 99, (75,), device=device).float(), torch.zeros(75, 3, device=device)
    wl.launch(reduce, 75, [x, out])
    assert out.tolist() == [[sum(w), min(w), max(w)] for w in (part.tolist() for part in x.split(32)) for _ in w]


def test_atomics_and_a_lock(device):
    @wl.kernel
    def contend(words, tickets, floats):
        i = wl.tid()
        tickets[wl.atomic_add(words, 0, 1)] = i
        wl.atomic_or(words, 1, 1 << i % 31)
        words[2] ^= i
        wl.atomic_max(words, 3, i)
        wl.atomic_min(floats, 0, 20.5 - float(i))
        wl.atomic_max(floats, 1, -1.5 - float(i))
        done = False
        while not done:
            if wl.atomic_cas(words, 4, 0, 1) == 0:
                wl.threadfence()
                words[5] = words[5] + i
                wl.threadfence()
                wl.atomic_exch(words, 4, 0)
                done = True

    words, tickets, floats = ints(device, 6), ints(device, 70), torch.tensor([5.0, -99.0], device=device)
    wl.launch(contend, 70, [words, tickets, floats], block_dim=32)
    assert words.tolist() == [70, 2**31 - 1, np.bitwise_xor.reduce(range(70)), 69, 0, sum(range(70))]
    assert sorted(tickets.tolist()) == list(range(70))
    assert floats.tolist() == [-48.5, -1.5]


@pytest.mark.tma
def test_blocks_of_a_cluster_read_and_write_each_others_memory(device):
    @wl.kernel
    def rotate(out):
        box, t, rank = wl.shared(32, int), wl.threadIdx.x, wl.cluster_rank()
        wl.cluster_sync()
        wl.cluster_map(box, (rank + 1) % wl.cluster_size())[t] = 100 * wl.blockIdx.x + t
        wl.cluster_sync()
        out[wl.blockIdx.x, t] = wl.cluster_map(box, rank ^ 2)[31 - t]
        wl.cluster_sync()

    out = ints(device, 8, 32)
    rotate[8, 32](out, cluster=4)
    assert out.tolist() == [[100 * (b // 4 * 4 + (b + 1) % 4) + 31 - t for t in range(32)] for b in range(8)]


def test_a_warp_schedules_work_for_the_copies_of_a_role(device):
    @wl.kernel
    def row_sums(a, counter, out):
        jobs = wl.pipe(stages=2)
        with wl.role("schedule", warps=1):
            sent = 0
            while True:
                row = 0
                if wl.threadIdx.x == 0:
                    row = wl.atomic_add(counter, 0, 1)
                if wl.shfl(row, 0) >= len(a):
                    break
                jobs.push(row, to=sent % 2)
                sent += 1
        with wl.role("sum", warps=2, copies=2):
            halves = wl.shared(2, int)
            for row in jobs:
                if row == 3:
                    continue
                own = 0
                for j in range(wl.threadIdx.x, a.shape[1], wl.blockDim.x):
                    own += a[row, j]
                own = wl.warp_sum(own)
                if wl.lane_id() == 0:
                    halves[wl.threadIdx.x // 32] = own
                wl.syncthreads()
                if wl.threadIdx.x == 0:
                    out[row] = halves[0] + halves[1]
                wl.syncthreads()

    a, out = torch.randint(0, 99, (11, 150), dtype=torch.int32, device=device), ints(device, 11)
    row_sums[2, None](a, ints(device, 1), out)
    assert out.tolist() == [total * (row != 3) for row, total in enumerate(a.sum(1).tolist())]
    with pytest.raises(ValueError, match="make a block of 160 threads"):
        row_sums[2, 128](a, ints(device, 1), out)


def test_a_warp_polls_a_flag(device):
    @wl.kernel
    def relay(flag, data, out):
        ready = wl.pipe(stages=1)
        with wl.role("poll", warps=1):
            while wl.atomic_load(flag, 0) == 0:
                pass
            ready.push(31)
        with wl.role("read", warps=1):
            out[wl.threadIdx.x] = data[ready.pop() - wl.threadIdx.x]
        with wl.role("write", warps=1):
            data[wl.threadIdx.x] = wl.threadIdx.x
            wl.syncthreads()
            if wl.threadIdx.x == 0:
                wl.atomic_store(flag, 0, 1)

    out = ints(device, 32)
    relay[1, None](ints(device, 1), ints(device, 32), out)
    assert out.tolist() == list(reversed(range(32)))


@wl.func
def count_up_to(ends, count, limit):
    found = 0
    for e in range(wl.threadIdx.x, count, wl.blockDim.x):
        if ends[e] <= limit:
            found += 1
    return found


@pytest.mark.parametrize("warps", [1, 3])
def test_a_role_of_a_tile_kernel_runs_thread_code(device, warps):
    @wl.jit
    def ranks(ends, count, out, WARPS: tl.constexpr):
        found = wl.pipe(stages=2)
        with wl.role("store", warps=4):
            for limit, rank in found:
                tl.store(out + limit, rank)
        with wl.role("search", warps=WARPS):
            for limit in range(10):
                found.push(limit, tl.sum(count_up_to(ends, count, limit)))

    ends, out = torch.randint(0, 10, (200,), device=device), ints(device, 10)
    ranks[(1,)](ends, 200, out, warps)
    assert out.tolist() == [(ends <= limit).sum().item() for limit in range(10)]


def test_thread_code_takes_and_gives_tiles_and_is_ordered_with_tile_code(device):
    @wl.func
    def mirror(x, scratch):
        box, t = wl.shared(128, x.dtype), wl.threadIdx.x
        box[t] = x + scratch[(t + 64) % 128]
        wl.syncthreads()
        scratch[t] = -t
        return box[127 - t], t

    @wl.jit
    def kernel(x, scratch, out):
        i = tl.arange(0, 128)
        tl.store(scratch + i, 1000 * i)
        mirrored, t = mirror(tl.load(x + i), scratch)
        tl.store(out + t, mirrored + tl.load(scratch + 127 - i))

    i, out = torch.arange(128, dtype=torch.int32, device=device), ints(device, 128)
    kernel[(1,)](7 * i, ints(device, 128), out)
    assert torch.equal(out, (7 * i + 1000 * i.roll(64) - i).flip(0))


def printed(capfd):
    if torch.cuda.is_available():
        torch.cuda.synchronize()
        ctypes.CDLL(None).fflush(None)
    return sorted(capfd.readouterr().out.splitlines())


def test_threads_print(device, capfd):
    @wl.kernel
    def talk(x):
        i = wl.tid()
        print("100%", i, x[i], wl.vec2i(i, -1), wl.uint64(1) << 40)
        wl.printf("%s|%+05d|%-6.2f|%x|%.1e|%g%%\n", "text", -i, x[i], 255, x[i], 1e-5 * wl.float64(x[i]))

    wl.launch(talk, 2, [torch.tensor([0.5, -1234567.0], device=device)])
    assert printed(capfd) == [
        "100% 0 0.5 0 -1 1099511627776",
        "100% 1 -1.23457e+06 1 -1 1099511627776",
        "text|+0000|0.50  |ff|5.0e-01|5e-06%",
        "text|-0001|-1234567.00|ff|-1.2e+06|-12.3457%",
    ]


def test_tiles_print_each_element_once(device, capfd):
    @wl.jit
    def talk(x):
        tile = tl.load(x + tl.arange(0, 4)).reshape(2, 2)
        tl.device_print("x", tile)
        print("both: ", tl.sum(tile), tl.sum(tile).to(tl.int16), hex=True)
        tl.device_print("done")

    talk[(1,)](torch.arange(4.0, device=device))
    assert printed(capfd) == [
        "pid (0, 0, 0) done",
        "pid (0, 0, 0) idx () both: (operand 0) 0x40c00000",
        "pid (0, 0, 0) idx () both: (operand 1) 0x0006",
        *(f"pid (0, 0, 0) idx ({n // 2}, {n % 2}) x: {n}.000000" for n in range(4)),
    ]


@wl.kernel
def sum_of_a_range(x, starts, ends, steps, out):
    i = wl.tid()
    total, last, seen = 0, -1, wl.local(4, int)
    for k in range(4):
        seen[k] = 0
    for last in range(starts[i], ends[i], steps[i]):
        seen[x[last & 63] & 3] += 1
        if seen[0] != 2:
            total = (3 * total + x[x[last & 63]]) % 1009
    out[i, 0], out[i, 1] = total, last


def test_an_unrolled_loop_takes_exactly_its_trips(device):
    x = torch.randperm(64, dtype=torch.int32, device=device)
    ranges = [(start, start + length, step) for start in (-7, 3) for length in range(-9, 30) for step in (-2, 1, 3)]
    ranges += [(-(2**31), 2**30, 2**27), (-(2**31), 2**30, 2**29), (2**31 - 10, 2**31 - 1, 1), (9, -(2**31), 1)]

    values = x.tolist()

    def want(bounds):
        total, last, seen = 0, -1, 0
        for last in range(*bounds):
            seen += values[last & 63] & 3 == 0
            total = total if seen == 2 else (3 * total + values[values[last & 63]]) % 1009
        return [total, last]

    out = ints(device, len(ranges), 2)
    wl.launch(sum_of_a_range, len(ranges), [x, *torch.tensor(ranges, dtype=torch.int32, device=device).T, out])
    assert out.tolist() == [want(bounds) for bounds in ranges]


def test_a_loop_that_can_break_ends_before_its_index_wraps(device):
    @wl.kernel
    def trips(out, start: int, end: int, step: int):
        for _ in range(start, end, step):
            out[0] += 1
            if out[0] == 100:
                break

    for bounds in [(2**31 - 9, 2**31 - 1, 5), (9 - 2**31, -(2**31), -7)]:
        out = ints(device, 1)
        trips[1, 1](out, *bounds)
        assert out.item() == len(range(*bounds))


def test_thread_code_beside_a_pipelined_loop(device):
    @wl.func
    def neighbour(x):
        box = wl.shared(128, x.dtype)
        box[wl.threadIdx.x] = x
        wl.syncthreads()
        return box[(wl.threadIdx.x + 33) % wl.blockDim.x]

    @wl.jit
    def kernel(a, b, out, K):
        rows, inner = tl.arange(0, 128), tl.arange(0, 64)
        before, acc = neighbour(rows), tl.zeros((128, 128), tl.float32)
        for k in range(0, K, 64):
            x = tl.load(a + rows[:, None] * K + k + inner)
            acc = tl.dot(x, tl.load(b + (k + inner[:, None]) * 128 + rows), acc)
        tl.store(out + rows, neighbour(tl.sum(acc, 1)) + before)

    a, b = (torch.randint(-2, 3, shape, device=device).half() for shape in [(128, 256), (256, 128)])
    out = torch.zeros(128, device=device)
    kernel[(1,)](a, b, out, 256)
    assert torch.equal(out, ((a.float() @ b.float()).sum(1) + torch.arange(128, device=device)).roll(-33))


def test_the_tile_languages_random_numbers_work_in_a_thread(device):
    @wl.kernel
    def threads(out):
        out[wl.tid()] = tl.rand(7, wl.tid())

    @wl.jit
    def tiles(out):
        tl.store(out + tl.arange(0, 64), tl.rand(7, tl.arange(0, 64)))

    out = torch.zeros(2, 64, device=device)
    wl.launch(threads, 64, [out[0]])
    tiles[(1,)](out[1])
    assert torch.equal(out[0], out[1]) and out.all()
