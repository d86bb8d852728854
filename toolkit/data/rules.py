"""The version of the rules that infer how data is read, such as the type of a column.

Version 1 is that of release 0.1. A run or a sweep stores its version, and its data is always read
by that one. So a trial that has not started, or a user's loader that calls ours, gets the same
examples as it would have got then.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict
from typing import Any

LATEST = 2

_VERSION = ContextVar("rules", default=LATEST)
# Version 1 had none of these fields, and a run's data digest covers the JSON that holds them.
_SINCE_2 = (
    *("label_type", "usual", "curve", "curves", "features", "deep", "named", "target_unit"),
    *("transform", "coded"),
)


@contextmanager
def use_rules(version: int) -> Iterator[None]:
    """A block in which data is read by this version of the rules."""
    token = _VERSION.set(version)
    try:
        yield
    finally:
        _VERSION.reset(token)


def is_first_version() -> bool:
    return _VERSION.get() == 1


def stored_fields(fitted: Any) -> dict[str, Any]:
    """The fields of a task or a preparation, without the newer ones that it does not use."""

    def used(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: x for name, x in pairs if x is not None or name not in _SINCE_2}

    return asdict(fitted, dict_factory=used)
