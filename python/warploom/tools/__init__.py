"""Helpers for preparing a launch."""

from warploom.tools import tensor_descriptor

__all__ = ["tensor_descriptor"]
