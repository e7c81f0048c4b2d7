"""The exceptions of Warploom. An argument that cannot be used is a plain `TypeError` or `ValueError`."""

from __future__ import annotations


class WarploomError(Exception):
    """The base of them all."""


TritonError = WarploomError


class CompilationError(WarploomError):
    """A mistake in a kernel. The message shows the line, with a caret and advice."""

    def __init__(self, message: str, path: str | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.path = path
        self.line = line


class CompileTimeAssertionFailure(CompilationError):
    """A `static_assert` failed. A tuner passes over the configuration."""


class OutOfResources(WarploomError):
    """The kernel needs more of something than the device has. A tuner passes over the configuration."""

    def __init__(self, required: int, limit: int, name: str, message: str | None = None) -> None:
        super().__init__(required, limit, name, message)
        self.required = required
        self.limit = limit
        self.name = name
        self.message = message or f"out of {name}: {required} is needed, and the limit is {limit}"

    def __str__(self) -> str:
        return self.message


class KernelFault(WarploomError):
    """What the simulator caught a kernel doing, and at which line of its source.

    `kind` is such as "out-of-bounds", "misaligned", "deadlock", "race", "uninitialized", "barrier" or "assertion".
    """

    def __init__(self, message: str, kind: str, path: str | None = None, line: int | None = None) -> None:
        super().__init__(message, kind)
        self.kind = kind
        self.path = path
        self.line = line

    def __str__(self) -> str:
        return str(self.args[0])


class DeviceError(WarploomError, RuntimeError):
    """The driver is missing or has failed, or Warploom has no target for the card."""


class InternalError(WarploomError):
    """A bug in Warploom."""
