"""What both transports of `ShardedExperts` do about a rank that falls out of step with the others."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator


class Lockstep:
    """Refuses to go on after an exchange that was cut short, since the others would take the next one for its rest."""

    def __init__(self) -> None:
        self._cut_short = False

    @contextlib.contextmanager
    def exchange(self) -> Iterator[None]:
        if self._cut_short:
            raise RuntimeError("an earlier call of a `ShardedExperts` failed, so this rank is out of step: restart all")
        try:
            yield
        except Disagreement:
            raise
        except BaseException:
            self._cut_short = True
            raise


class Disagreement(ValueError):
    """Every rank raises this at the same point, so they stay in step."""


def lost_contact(rank: int, timeout: float) -> str:
    return (
        f"rank {rank} could not exchange with the others: one may have died, or not have made the same call within the "
        f"timeout of {timeout:g} s."
    )
