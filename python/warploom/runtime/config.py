"""One candidate for the tuner."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Config:
    """Values for a kernel's constexprs, in `kwargs`, and launch options to go with them.

    `pre_hook` is called before each launch with this configuration, with all the arguments by name. `num_ctas` and
    `ir_override` steer only Triton.
    """

    def __init__(
        self,
        kwargs: dict[str, Any],
        num_warps: int = 4,
        num_stages: int = 3,
        num_ctas: int = 1,
        maxnreg: int | None = None,
        pre_hook: Callable[[dict[str, Any]], object] | None = None,
        ir_override: str | None = None,
        *,
        cluster: int | None = None,
    ) -> None:
        self.kwargs = kwargs
        self.num_warps = num_warps
        self.num_stages = num_stages
        self.num_ctas = num_ctas
        self.maxnreg = maxnreg
        self.pre_hook = pre_hook
        self.ir_override = ir_override
        self.cluster = cluster

    def all_kwargs(self) -> dict[str, Any]:
        """The keywords that this configuration adds to a launch."""
        keywords = dict(self.kwargs)
        for name in ("num_warps", "num_ctas", "num_stages", "maxnreg", "cluster"):
            if (value := getattr(self, name)) is not None:
                keywords[name] = value
        return keywords

    def __repr__(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in self.all_kwargs().items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and (self.all_kwargs(), self.pre_hook) == (other.all_kwargs(), other.pre_hook)

    def __hash__(self) -> int:
        # A constexpr may be a list, which has no hash.
        return hash(frozenset((k, v) for k, v in self.all_kwargs().items() if isinstance(v, int | str)))
