"""Nested dicts, lists and tuples, seen as leaves with dotted names such as `layers.0.weight`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from toolkit.errors import UserError

Tree: TypeAlias = Any


def flatten(tree: Tree, separator: str = ".") -> dict[str, Any]:
    """List a tree's leaves by name, in order. A lone leaf has the empty name."""
    leaves: dict[str, Any] = {}
    for path, leaf in _walk(tree, ()):
        name = separator.join(path)
        if name in leaves:
            raise UserError(f"two leaves are both named '{name}'. Rename one of their keys.")
        leaves[name] = leaf
    return leaves


def unflatten(like: Tree, leaves: Mapping[str, Any], separator: str = ".") -> Tree:
    """Build a tree with the structure of `like` that holds the named leaves."""
    return _rebuild(like, (), lambda path: leaves[separator.join(path)])


def _children(tree: Tree) -> Iterator[tuple[Any, Tree]]:
    return iter(tree.items()) if isinstance(tree, Mapping) else enumerate(tree)


def _walk(tree: Tree, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield each leaf with its path."""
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
