"""Warploom: a GPU kernel compiler."""

from warploom._native import __version__ as __version__
