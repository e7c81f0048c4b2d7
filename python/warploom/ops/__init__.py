"""Kernels that are ready to use, written in the language. They take PyTorch tensors, and importing them needs it."""

from warploom.ops._attention import attention
from warploom.ops._matmul import matmul
from warploom.ops._moe import moe
from warploom.ops._moe_parts import combine, dispatch, grouped_matmul, route
from warploom.ops._rows import layer_norm, rms_norm, softmax, sum
from warploom.ops._sharded import ShardedExperts
from warploom.ops._transformers import register_with_transformers

__all__ = [
    "ShardedExperts",
    "attention",
    "combine",
    "dispatch",
    "grouped_matmul",
    "layer_norm",
    "matmul",
    "moe",
    "register_with_transformers",
    "rms_norm",
    "route",
    "softmax",
    "sum",
]
