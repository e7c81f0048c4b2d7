"""Where Triton keeps the errors of a compilation."""

from warploom.errors import CompilationError, CompileTimeAssertionFailure

__all__ = ["CompilationError", "CompileTimeAssertionFailure"]
