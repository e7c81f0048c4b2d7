"""Functions beyond the portable language."""

from warploom.language.extra import cuda, libdevice

__all__ = ["cuda", "libdevice"]
