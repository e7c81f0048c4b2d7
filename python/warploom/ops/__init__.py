"""Kernels that are ready to use, written in the language. They take PyTorch tensors, and importing them needs it."""

__all__: list[str] = []
