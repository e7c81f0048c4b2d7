"""What compiling a kernel gives, or raises."""

from warploom._native import CompiledKernel
from warploom.compiler.errors import CompilationError

__all__ = ["CompilationError", "CompiledKernel"]
