"""Where Triton keeps the errors of a launch."""

from warploom.errors import OutOfResources

__all__ = ["OutOfResources"]
