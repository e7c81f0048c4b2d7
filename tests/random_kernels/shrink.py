"""Cuts a failing kernel down, a statement at a time."""

import re

import warploom as wl

from . import compare, generate, reference


def shrink(seed, device, failure):
    """The source, arguments and options of a shorter kernel that raises the same type of exception."""

    def fails(lines):
        draft = generate(seed)
        draft.lines = lines
        try:
            reference.run(draft.source(), draft.programs, draft.arguments)
        except Exception:
            return False
        try:
            compare(draft, device)
        except Exception as error:
            # A name that only the reference can do without, as in a loop of no trips, is another failure.
            return type(error) is failure and not (isinstance(error, wl.CompilationError) and "defined" in str(error))
        return False

    draft = generate(seed)
    for line in reversed(range(len(draft.lines))):
        end = line + 1
        while end < len(draft.lines) and _indent(draft.lines[end]) > _indent(draft.lines[line]):
            end += 1
        if fails(shorter := draft.lines[:line] + draft.lines[end:]):
            draft.lines = shorter
    used = set(re.findall(r"\w+", "\n".join(draft.lines)))
    arguments = (
        f"{name}={value if isinstance(value, int) else f'{value.dtype.name}[{draft.misalignments[name]}:]'}"
        for name, value in draft.arguments.items()
        if name in used
    )
    return "\n".join([*draft.lines, f"# {draft.programs} programs, {draft.options}", f"# {', '.join(arguments)}"])


def _indent(line):
    return len(line) - len(line.lstrip())
