"""Parts of Triton that a library may import and mention, but not use."""

from __future__ import annotations

from typing import Any, NoReturn


class Unsupported:
    """Its attributes and items are as unsupported as itself. Calling it raises, and says what to do."""

    def __init__(self, what: str, advice: str) -> None:
        self._message = f"Warploom does not support {what}. {advice}"

    def __getattr__(self, name: str) -> Unsupported:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __getitem__(self, key: Any) -> Unsupported:
        return self

    def __iter__(self) -> NoReturn:
        self()

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(self._message)

    def __repr__(self) -> str:
        return f"<{self._message}>"
