"""A ladder of kernels for C = A @ B.T, each one idea beyond the last. docs/gemm-tutorial.md explains them."""

from __future__ import annotations

from typing import Any, NamedTuple

import warploom as wl
from warploom.tools.tensor_descriptor import TensorDescriptor

from . import clusters, descriptors, patches, persistent, pointers, roles, turns

BK = 64


class Rung(NamedTuple):
    kernel: Any
    bm: int
    bn: int
    warps: int = 8
    cluster: int = 1

    def launch(self, a: Any, b: Any, c: Any) -> Any:
        """The tensors are contiguous, and their rows are multiples of 16 bytes."""
        (m, n), k, bm, bn = c.shape, a.shape[1], self.bm, self.bn
        if self.kernel is not pointers.matmul:
            a, b, c = map(TensorDescriptor.from_tensor, (a, b, c), ([bm, BK], [bn, BK], [bm, bn]))
        launch = self.kernel[(self.cluster * wl.cdiv(m, self.cluster * bm) * wl.cdiv(n, bn),)]
        # One stage keeps the compiler from pipelining the plain loops, which would climb the ladder for us.
        return launch(a, b, c, m, n, k, bm, bn, BK, num_warps=self.warps, num_stages=1, cluster=self.cluster)


RUNGS = {
    "pointers": Rung(pointers.matmul, 64, 64, warps=4),
    "descriptors": Rung(descriptors.matmul, 64, 64, warps=4),
    "large tiles": Rung(descriptors.matmul, 128, 256),
    "roles": Rung(roles.matmul, 128, 256),
    "persistent": Rung(persistent.matmul, 128, 256),
    "patches": Rung(patches.matmul, 128, 256),
    "turns": Rung(turns.matmul, 128, 128),
    "clusters": Rung(clusters.matmul, 128, 128, cluster=2),
}
