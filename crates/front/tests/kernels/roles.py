"""Roles, pipes and clusters."""

import warploom as wl
import warploom.language as tl


@wl.jit
def _fill(pipe, source, rows):
    for row in range(0, rows, 16):
        pipe.push(row, wl.multicast(source.load([row, 0])))


@wl.jit
def the_popping_role_may_come_first(source="desc fp16 16 32", target="desc fp32 16 32", rows="i32"):
    loaded, doubled = wl.pipe(stages=3), wl.pipe(stages=2)
    with wl.role("store", warps=1):
        for row, tile in doubled:
            tile + 0  #: fp32[16, 32]
            target.store([row, 0], tile)
    with wl.role("double", warps=4):
        for row, tile in loaded:
            doubled.push(row, tile.to(tl.float32) * 2)
    with wl.role("load", warps=1):
        _fill(loaded, source, rows)


@wl.jit
def pipes_may_form_a_ring(flags="*i32"):
    asked, answered = wl.pipe(stages=1), wl.pipe(stages=1)
    with wl.role("answer", warps=1, copies=2) as me:
        with wl.turn():
            question = asked.pop()  #: int32
        wl.signal(flags + me)
    with wl.role("relay", warps=1):
        answered.push(asked.pop() * 0.5)
    with wl.role("ask", warps=1):
        for pid in wl.programs():
            asked.push(pid)
            answered.pop()  #: fp32
        wl.wait(flags + tl.arange(0, 2), 1)


@wl.jit
def a_pipe_may_be_declared():
    p = wl.pipe(stages=2, of=(tl.int64, tl.block_type(tl.float16, (8, 8))))
    with wl.role("take", warps=1):
        p.pop()[0] + 1  #: int64
    with wl.role("give", warps=1):
        p.push(1, tl.zeros((8, 8), tl.float16), to=0)


@wl.jit
def clusters_gather(n="i32"):
    wl.all_gather(n)  #: int32[2]
    wl.all_gather(n, tl.arange(0, 4))  #: int32[2, 4]


@wl.jit
def names_stay_in_their_role():
    with wl.role("first", warps=1):
        x = 1
    with wl.role("second", warps=1):
        x + 1  #! `x` has no value


@wl.jit
def nothing_is_pushed():
    work = wl.pipe(stages=2)
    with wl.role("take", warps=1):
        work.pop()  #! no push says what `work` holds


@wl.jit
def pushes_disagree():
    work = wl.pipe(stages=2)
    with wl.role("give", warps=1):
        work.push(1)
        work.push(tl.arange(0, 4))  #! holds (int32)


@wl.jit
def push_outside_a_role():
    wl.pipe(stages=2).push(1)  #! only inside a role


@wl.jit
def role_in_a_loop(n="i32"):
    for _ in range(n):
        with wl.role("again", warps=1):  #! inside a loop
            pass


@wl.jit
def role_in_a_role():
    with wl.role("outer", warps=2):
        with wl.role("inner", warps=1):  #! inside a role
            pass


@wl.jit
def return_from_a_role():
    with wl.role("early", warps=1):
        return  #! cannot return from inside a role


@wl.jit
def multicast_of_a_computation(d="desc fp16 16 32"):
    wl.multicast(d.load([0, 0]) * 2)  #! only a descriptor's load


@wl.jit
def uneven_parts():
    wl.part(tl.arange(0, 8), 0, 3)  #! 3 equal parts
