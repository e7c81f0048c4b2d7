"""PTX whose lanes access shared memory in random patterns, which try the model of the banks harder than kernels do."""

from __future__ import annotations

import random
import tempfile
from pathlib import Path

import warploom as wl

BYTES, IDLE = 8192, -1
VECTORS = {1: "u8 %r2", 2: "u16 %r2", 4: "b32 %r2", 8: "v2.b32 %r2, %r3", 16: "v4.b32 %r2, %r3, %r4, %r5"}


def patterns(size: int, count: int, whole_warp: bool = False) -> list[list[int]]:
    """The address of each lane, or IDLE: strided, scattered or shared among neighbours, with or without gaps."""
    generator, result = random.Random(size), []
    for _ in range(count):
        span, stride = generator.choice([4, 16, 32, 64, 512]), generator.choice([1, 1, 2, 3, 4, 8, 16, 17, 32])
        items = generator.choice(
            [[lane * stride for lane in range(32)], [generator.randrange(span) for _ in range(32)]]
        )
        ignored = generator.choice([0, 0, 0, 1, 2, 3, 4, 7, 8, 16, 24, 28, 31, generator.randrange(32)])
        masks = [2**32 - 1] * 4 + [0xFFFF, 0xFF, 0xFF00FF, 0x55555555, generator.getrandbits(32) | 1]
        active = masks[0] if whole_warp else generator.choice(masks)
        result.append([items[lane & ~ignored] * size % BYTES if active >> lane & 1 else IDLE for lane in range(32)])
    return result


def instruction(operation: str, size: int) -> str:
    if operation in ("ldmatrix", "stmatrix"):
        operands = ["{%r2, %r3, %r4, %r5}", "[%r1]"][:: 1 if operation == "ldmatrix" else -1]
        return f"{operation}.sync.aligned.m8n8.x4.shared.b16 {', '.join(operands)};"
    if operation == "atom":
        return "@%p atom.shared.add.u32 %r2, [%r1], %r3;"
    ty, _, registers = VECTORS[size].partition(" ")
    operands = [f"{{{registers}}}" if size > 4 else registers, "[%r1]"][:: 1 if operation == "ld" else -1]
    return f"@%p {operation}.volatile.shared.{ty} {', '.join(operands)};"


def launch(operation: str, size: int, device: str, count: int = 200) -> None:
    """One warp makes one access in each pattern."""
    table = patterns(size, count, whole_warp=operation.endswith("matrix"))
    steps = [
        f"ld.global.b32 %r1, [%table+{128 * index}]; setp.ne.b32 %p, %r1, {IDLE}; add.u32 %r1, %r1, %base;\n"
        f"{instruction(operation, size)}\nlop3.b32 %r6, %r6, %r2, %r3, 150; lop3.b32 %r6, %r6, %r4, %r5, 150;"
        for index in range(count)
    ]
    ptx = f"""
        .version 8.4
        .target sm_90a
        .address_size 64
        .visible .entry banks(.param .u64 table) {{
        .shared .align 128 .b8 memory[{BYTES}];
        .reg .pred %p; .reg .b32 %r<7>, %base; .reg .b64 %table;
        mov.u32 %r0, %tid.x; mov.u32 %base, memory; ld.param.u64 %table, [table]; mad.wide.u32 %table, %r0, 4, %table;
        {" ".join(f"mov.u32 %r{index}, %r0;" for index in range(2, 7))}
        {chr(10).join(steps)}
        st.global.b32 [%table], %r6;
        }}"""
    buffers = {"table": {"dtype": "int32", "shape": [count, 32], "data": sum(table, [])}}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "banks.ptx").write_text(ptx)
        description = {"version": 1, "grid": [1], "block": [32], "buffers": buffers, "args": ["table"]}
        wl.run_ptx(Path(folder, "banks.ptx"), description, device)
