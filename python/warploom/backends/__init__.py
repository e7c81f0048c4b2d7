"""The one backend, where libraries look for Triton's."""

from types import SimpleNamespace

from warploom.backends import compiler
from warploom.backends.driver import Driver

__all__ = ["backends", "compiler"]

backends = {"nvidia": SimpleNamespace(driver=Driver)}
