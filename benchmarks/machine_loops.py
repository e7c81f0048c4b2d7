"""Finds a GEMM's main loops, and its divergent regions, in disassembled machine code."""

from __future__ import annotations

import re
from typing import NamedTuple

LOAD, PRODUCT, WAIT = r"\bUTMALDG\b", r"\b(HGMMA|UTC\w*MMA)\b", r"\bSYNCS\.PHASECHK\b"


class Loop(NamedTuple):
    instructions: list[str]

    def count(self, pattern: str) -> int:
        return sum(re.search(pattern, line) is not None for line in self.instructions)


def pairs(code: str | Loop) -> int:
    """Each `BSSY` opens a region where lanes may part, which a `BSYNC` closes."""
    return len(re.findall(r"\bBSSY\b", code if isinstance(code, str) else "\n".join(code.instructions)))


def main_loop(sass: str, work: str) -> Loop:
    """The innermost loop that waits on an mbarrier and does `work`. Of an unrolled loop and its remainder, the former.

    Retries of a failed wait lie after the kernel's end and jump back, so they are neither counted nor taken for loops.
    """
    instructions: list[str] = []
    labels, spans = {}, []
    for line in sass.splitlines():
        if label := re.match(r"\s*(\.L\w+):", line):
            labels[label[1]] = len(instructions)
        elif instruction := re.match(r"\s*/\*[0-9a-f]+\*/\s*(.*?)\s*;", line):
            instructions.append(instruction[1])
            if (jump := re.search(r"\bBRA\b.*\((\.L\w+)\)", line)) and jump[1] in labels:
                spans.append((labels[jump[1]], len(instructions)))
    end = max(index for index, line in enumerate(instructions) if re.search(r"\bEXIT\b", line))
    loops = {(first, last): Loop(instructions[first:last]) for first, last in spans if last <= end + 2}
    loops = {span: loop for span, loop in loops.items() if loop.count(work) and loop.count(WAIT)}
    innermost = [
        loop
        for (first, last), loop in loops.items()
        if not any(other != (first, last) and first <= other[0] and other[1] <= last for other in loops)
    ]
    return max(innermost, key=lambda loop: loop.count(work))
