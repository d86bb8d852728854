"""Noting the calls that do a pass's work, so that they can be made again with no Python between."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

_CURRENT: ContextVar["Recording | None"] = ContextVar("recording", default=None)
current_recording = _CURRENT.get


@dataclass
class Recording:
    """It is `whole` unless some work was done that is not among its `calls`."""

    calls: list[Callable[[], Any]] = field(default_factory=list)
    whole: bool = True

    def play(self) -> None:
        for call in self.calls:
            call()


@contextmanager
def recording() -> Iterator[Recording]:
    token = _CURRENT.set(made := Recording())
    try:
        yield made
    finally:
        _CURRENT.reset(token)


def launch(function: Callable[..., Any], *arguments: Any) -> None:
    """Make a call that leaves its results in the arrays that it is given."""
    function(*arguments)
    if (current := _CURRENT.get()) is not None:
        current.calls.append(partial(function, *arguments))


def spoil() -> None:
    """Say that work has been done which a recording would miss."""
    if (current := _CURRENT.get()) is not None:
        current.whole = False
