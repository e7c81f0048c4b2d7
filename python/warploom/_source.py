"""Finds the text of a function.

`inspect` does that by tokenizing in Python, which takes longer than compiling a small kernel. A function nearly always
ends where its indentation does, so we try that first.
"""

from __future__ import annotations

import linecache
from types import FunctionType


def source_of(fn: FunctionType) -> tuple[str, int]:
    """The function from its `def` on, indented as in the file, and the number of that line."""
    code = fn.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, fn.__globals__)
    # The code object starts at the first decorator.
    start = code.co_firstlineno - 1
    while start < len(lines) and not lines[start].lstrip().startswith(("def ", "def\t")):
        start += 1
    if start >= len(lines) or code.co_name == "<lambda>":
        raise ValueError(
            f"cannot find the source of `{fn.__name__}` in {code.co_filename}: "
            "a kernel is a `def` in a file or in a notebook's cell"
        )
    end = _end_of_indentation(lines, start)
    text = "".join(lines[start:end])
    if end < max(line or 0 for _, _, line in code.co_lines()) or _looks_unfinished(text):
        import inspect

        text = "".join(inspect.getblock(lines[start:]))
    return text, start + 1


def _end_of_indentation(lines: list[str], start: int) -> int:
    indent = len(lines[start]) - len(lines[start].lstrip())
    end = start + 1
    for index in range(end, len(lines)):
        text = lines[index].lstrip()
        if text and text[0] != "#":
            if len(lines[index]) - len(text) <= indent and text[0] not in ")]":
                break
            end = index + 1
    return end


def _looks_unfinished(text: str) -> bool:
    """Whether the next line, although it is not indented, may continue a string or an expression."""
    return (
        text.count('"""') % 2 == 1
        or text.count("'''") % 2 == 1
        or text.count("(") != text.count(")")
        or text.count("[") != text.count("]")
        or text.rstrip().endswith("\\")
    )
