"""Finds the text of a function, and what its annotations mean.

`inspect` does that by tokenizing in Python, which takes longer than compiling a small kernel. A function nearly always
ends where its indentation does, so we try that first.
"""

from __future__ import annotations

import contextlib
import linecache
import sys
from types import FrameType, FunctionType
from typing import Any


def source_of(fn: FunctionType) -> tuple[str, int]:
    """The function from its `def` on, indented as in the file, and the number of that line."""
    code = fn.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, fn.__globals__) or _typed_lines(fn)
    # The code object starts at the first decorator.
    start = code.co_firstlineno - 1
    while start < len(lines) and not lines[start].lstrip().startswith(("def ", "def\t")):
        start += 1
    if start >= len(lines) or code.co_name == "<lambda>":
        raise ValueError(
            f"cannot find the source of `{fn.__name__}` in {code.co_filename}: "
            "a kernel is a `def` in a file or in a notebook's cell"
        )
    if lines[start].isascii() and code.co_name not in lines[start]:
        raise ValueError(f"{code.co_filename} has changed since `{fn.__name__}` was read from it: import it again")
    end = _end_of_indentation(lines, start)
    text = "".join(lines[start:end])
    if end < max(line or 0 for _, _, line in code.co_lines()) or _looks_unfinished(text):
        import inspect

        text = "".join(inspect.getblock(lines[start:]))
    return text, start + 1


def annotations_of(fn: FunctionType) -> dict[str, Any]:
    """Those that are strings are evaluated if they can be: now, while an enclosing function or class has its names."""
    annotations = dict(fn.__annotations__)
    texts = {name: text for name, text in annotations.items() if isinstance(text, str) and "constexpr" not in text}
    frame: FrameType | None = sys._getframe() if texts and "." in fn.__qualname__ else None
    while frame is not None and not any(constant is fn.__code__ for constant in frame.f_code.co_consts):
        frame = frame.f_back
    for name, text in texts.items():
        with contextlib.suppress(Exception):
            annotations[name] = eval(text, fn.__globals__, frame.f_locals if frame else None)
    return annotations


def _typed_lines(fn: FunctionType) -> list[str]:
    """From Python 3.13 on, what was typed at the prompt or given with `-c` is kept where only `inspect` looks."""
    import inspect

    try:
        return inspect.findsource(fn)[0]
    except OSError:
        return []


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
