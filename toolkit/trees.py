"""Nested dicts, lists and tuples, seen as leaves with dotted names such as `layers.0.weight`."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from toolkit.errors import UserError, shortened

Tree: TypeAlias = Any


def flatten(tree: Tree, separator: str = ".") -> dict[str, Any]:
    """The leaves by name, in order. A lone leaf has the empty name."""
    leaves: dict[str, Any] = {}
    for path, leaf in _walk(tree, ()):
        name = separator.join(path)
        if name in leaves:
            raise UserError(f"two leaves are both named '{name}'. Rename one of their keys.")
        leaves[name] = leaf
    return leaves


def unflatten(like: Tree, leaves: Mapping[str, Any], separator: str = ".") -> Tree:
    """A tree with the structure of `like` that holds the named leaves."""
    return _rebuild(like, (), lambda path: leaves[separator.join(path)])


def _children(tree: Tree) -> Iterator[tuple[Any, Tree]]:
    return iter(tree.items()) if isinstance(tree, Mapping) else enumerate(tree)


def _walk(tree: Tree, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(tree, Mapping | list | tuple):
        for key, child in _children(tree):
            yield from _walk(child, (*path, str(key)))
    else:
        yield path, tree


def _rebuild(tree: Tree, path: tuple[str, ...], leaf_at: Callable[[tuple[str, ...]], Any]) -> Tree:
    if not isinstance(tree, Mapping | list | tuple):
        return leaf_at(path)
    built = {key: _rebuild(child, (*path, str(key)), leaf_at) for key, child in _children(tree)}
    if isinstance(tree, Mapping):
        return built
    return getattr(type(tree), "_make", type(tree))(built.values())


def dotted(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Each setting under its dotted key. Unlike in `flatten`, a list is one value."""
    found: dict[str, Any] = {}
    for name, value in settings.items():
        key = f"{prefix}{name}"
        found |= dotted(value, f"{key}.") if isinstance(value, dict) else {key: value}
    return found


def with_tuples(stored: Any) -> Any:
    """JSON's lists as the tuples that a frozen dataclass has."""
    if isinstance(stored, Mapping):
        return {name: with_tuples(each) for name, each in stored.items()}
    return tuple(map(with_tuples, stored)) if isinstance(stored, list) else stored


def differences(old: Mapping[Any, Any], new: Mapping[Any, Any], prefix: str = "") -> list[str]:
    """Such as `optimizer.lr was 0.1 and is 0.2`. Lists count as one value."""
    found = []
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            found += differences(before, after, f"{prefix}{key}.")
        elif before != after:
            found.append(f"{prefix}{key} was {_brief(before)} and is {_brief(after)}")
    return found


def _brief(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return shortened(text, 80)
