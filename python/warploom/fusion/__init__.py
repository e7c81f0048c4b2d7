"""The `torch.compile` backend. Importing it needs PyTorch, and registers the name "warploom" if no installation has.

This package translates PyTorch's graph and runs the plan. The planner is the `warploom-fuse` crate.
"""

import torch._dynamo

from warploom.fusion._backend import backend
from warploom.fusion._explain import Explanation, explain

__all__ = ["Explanation", "backend", "explain"]

# With an entry point the name is listed already, and PyTorch registers it after importing this module.
if "warploom" not in torch._dynamo.list_backends(exclude_tags=()):
    torch._dynamo.register_backend(backend, name="warploom")
