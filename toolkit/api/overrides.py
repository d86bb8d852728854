"""Overrides from Python, as the lines of a command."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from toolkit.config.compose import GROUPS, Composer
from toolkit.config.overrides import is_literal
from toolkit.config.schema import TrainerSettings
from toolkit.config.stored_config import COMPONENTS
from toolkit.errors import UserError
from toolkit.settings import annotations, dotted

Overrides: TypeAlias = Mapping[str, Any] | Sequence[str] | str
"""Values by their dotted keys, or `key=value` lines, or one command line of those."""

_RESERVED = ("null", "true", "false", "nan", "inf")


def lines_of(overrides: Overrides, sweeping: Composer | None = None) -> list[str]:
    """Convert overrides to `key=value` strings. When `sweeping`, a list gives values to try."""
    if isinstance(overrides, str):
        try:
            return shlex.split(overrides)
        except ValueError as error:
            raise UserError(
                f"cannot read these overrides: {error}. Give them as a dict."
            ) from error
    if not isinstance(overrides, Mapping):
        if isinstance(overrides, Sequence) and all(isinstance(x, str) for x in overrides):
            return list(overrides)
        raise UserError(
            "expected the overrides first, as a dict or as key=value lines, got "
            f"{type(overrides).__name__}. Give data as data=…"
        )
    lines = []
    for key, value in _dotted(overrides):
        values = _alternatives(key, value, sweeping) if sweeping else [value]
        if not sweeping and key in COMPONENTS and _is_several(value):
            raise UserError(
                "expected one option. To try several, use toolkit.grid or compare.", key
            )
        lines.append(f"{key}={','.join(_written(key, each) for each in values)}")
    return lines


def _is_several(value: Any) -> bool:
    """Say whether a value is a list, an array, a Series, a set or the like."""
    has_items = getattr(value, "ndim", 1) in (1, 2)
    is_one = isinstance(value, str | bytes | Mapping | type) or not has_items
    return isinstance(value, Collection) and not is_one and not hasattr(value, "columns")


def _dotted(overrides: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Flatten sections such as {"trainer": {"epochs": 3}}. A deeper mapping is one value."""
    for key, value in overrides.items():
        if not isinstance(key, str):
            raise UserError(f"expected keys such as 'optimizer.lr', got {key!r}.")
        if isinstance(value, Mapping) and ("." not in key or key == "study.space"):
            yield from _dotted({f"{key}.{name}": each for name, each in value.items()})
        else:
            yield key, value


def _alternatives(key: str, value: Any, composer: Composer) -> list[Any]:
    """The values that a sweep tries. A tuple is one value, as is a list for a list setting."""
    if isinstance(value, tuple) and key in GROUPS and key != "experiment":
        raise UserError(f"a tuple is one value. For several to try, give a list: {[*value]}.", key)
    if not _is_several(value) or isinstance(value, tuple):
        return [value]
    is_flat = not any(map(_is_several, value))
    if is_flat and _takes_list(key, composer):
        return [value]
    if not len(value):
        raise UserError("expected at least one value to try.", key)
    return sorted(value) if isinstance(value, set | frozenset) else list(value)


def _takes_list(key: str, composer: Composer) -> bool:
    """Whether a setting can be a list, by its type or by its value in any preset."""
    section, _, name = key.partition(".")
    if section in ("study", "hydra") or key == "data.target":
        return not name.startswith("space.")
    if section == "trainer":
        return "list[" in str(annotations(TrainerSettings).get(name))
    if not name or section not in COMPONENTS:
        return False
    presets = [composer.presets(section, option) for option in composer.options(section)]
    sections = [composer.draft([]).config[section], *presets]
    return any(isinstance(dotted(each).get(name), list) for each in sections)


def _written(key: str, value: Any) -> str:
    """A value as override text. Strings pass unchanged, except names and paths."""
    if isinstance(value, str) and not is_literal(key):
        return value
    return _value(key, value)


def _value(key: str, value: Any) -> str:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{_value(key, k)}:{_value(key, x)}" for k, x in value.items()) + "}"
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.number)):
        return str(np.dtype(value).name)
    if _is_several(value):
        return f"[{','.join(_value(key, each) for each in value)}]"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, int | float):
        return repr(value)
    if isinstance(value, str | os.PathLike):
        return _text(os.fspath(value), is_literal(key))
    if re.fullmatch(r"[\w.]+", name := getattr(value, "__qualname__", "")):
        return f"{value.__module__}.{name}"
    raise UserError(
        "expected a number, text, a list, a dict, or a class or a function that is defined at the "
        f"top of a module, got a {type(value).__name__}. A range is text: 'interval(0.1, 0.9)'.",
        key,
    )


def _text(text: str, is_name: bool) -> str:
    """Text in quotes, unless it is a word that could mean nothing else."""
    if re.fullmatch(r"[A-Za-z_/][\w./-]*", text, re.ASCII) and text.lower() not in _RESERVED:
        return text
    quote = '"' if "'" in text and '"' not in text else "'"
    # In Hydra's grammar a backslash escapes only before a quote. Names are read without it.
    text = text if is_name else re.sub(rf"(\\+)(?={quote}|$)", r"\1\1", text)
    return quote + text.replace(quote, "\\" + quote) + quote
