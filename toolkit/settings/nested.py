"""Nested mappings of settings: their dotted keys, and the differences between two."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from toolkit.errors import shortened

Config: TypeAlias = dict[str, Any]
"""A config, or one section of it, as plain data."""
_Nested: TypeAlias = Mapping[Any, Any]


def dotted(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Each setting under its dotted key. A list counts as one value."""
    found: dict[str, Any] = {}
    for name, value in settings.items():
        key = f"{prefix}{name}"
        found |= dotted(value, f"{key}.") if isinstance(value, dict) else {key: value}
    return found


def spelled(value: Any) -> str:
    """A value as it is written on the command line."""
    if isinstance(value, list):
        return f"[{','.join(map(spelled, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)


def with_tuples(stored: Any) -> Any:
    """Convert the lists in parsed JSON to tuples, for the fields of a frozen dataclass."""
    if isinstance(stored, Mapping):
        return {name: with_tuples(each) for name, each in stored.items()}
    return tuple(map(with_tuples, stored)) if isinstance(stored, list) else stored


class Difference(NamedTuple):
    """One setting that has changed. It prints as `optimizer.lr was 0.1 and is 0.2`."""

    key: str
    old: Any
    new: Any

    def __str__(self) -> str:
        return f"{self.key} was {_brief(self.old)} and is {_brief(self.new)}"


def differences(old: _Nested, new: _Nested, prefix: str = "") -> list[Difference]:
    """The settings that differ between two nested mappings. A list counts as one value."""
    found = []
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            found += differences(before, after, f"{prefix}{key}.")
        elif before != after:
            found.append(Difference(f"{prefix}{key}", before, after))
    return found


def _brief(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return shortened(text, 80)
