"""Which code a config may name, and where it is imported from. A stored config may be anyone's."""

import functools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolkit.errors import UserError
from toolkit.system.files import BUILT_IN

_TARGET = re.compile(r"_target_: ([\w.]+)")
# Whether all the open scopes are trusted, and what they have added to `sys.path`.
_SCOPE: ContextVar[tuple[bool, list[str]] | None] = ContextVar("code", default=None)


@dataclass(frozen=True)
class CodeAccess:
    """Permission to import the user's own code, and the further `folders` in which to find it.

    That code runs with the variables of `environment`, which need the same trust.
    """

    trusted: bool = True
    folders: tuple[str, ...] = ()
    environment: tuple[tuple[str, str], ...] = ()

    @classmethod
    def stored_in(cls, code: Path, trusted: bool) -> "CodeAccess":
        """The access for a stored config. The copy in `code` comes after the working directory."""
        return cls(trusted, (str(Path.cwd()), str(code.resolve())) if trusted else ())

    @contextmanager
    def scope(self, config: Any = None) -> Iterator[None]:
        """A block in which components are built and used. `config` is checked on entry.

        A block inside an untrusted one is untrusted too.
        `sys.path` is restored when the outermost block ends, so that the user's code can import
        its neighbours for as long as it runs.
        """
        outer = _SCOPE.get()
        added = outer[1] if outer else []
        token = _SCOPE.set((self.trusted and (outer is None or outer[0]), added))
        try:
            _extend_path(self.folders, added)
            for target in targets_in(config):
                allow_import(target)
            with _variables_set(dict(self.environment)):
                yield
        finally:
            _SCOPE.reset(token)
            if outer is None:
                sys.path[:] = [each for each in sys.path if each not in added]


def allow_import(target: str) -> None:
    """Refuse a target that is not trusted, or else let it be found in the working directory."""
    # Libraries try optional imports, which must not find files in an untrusted folder.
    if target in built_in_targets() or (scope := _SCOPE.get()) is None:
        return
    if not scope[0]:
        raise untrusted_error(f"names code that is not built in: {target}")
    _extend_path([str(Path.cwd())], scope[1])


def require_trust(key: str) -> None:
    """Refuse a setting that can run code, unless the open scopes are trusted."""
    if (scope := _SCOPE.get()) is not None and not scope[0]:
        raise untrusted_error(f"sets {key}")


def untrusted_error(fact: str) -> UserError:
    return UserError(
        f"this run {fact}. If you trust the run, add --trust-code (in Python, trust_code=True)."
    )


def targets_in(node: Any) -> Iterator[str]:
    """Every `_target_` at any depth of a config."""
    if isinstance(node, dict) and "_target_" in node:
        yield str(node["_target_"])
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from targets_in(child)


def names_own_code(config_yaml: str) -> bool:
    """Whether a config, as text, seems to need --trust-code. `allow_import` is what decides."""
    is_built_in = built_in_targets().issuperset(_TARGET.findall(config_yaml))
    return not is_built_in or sets_variables(config_yaml)


def sets_variables(config_yaml: str) -> bool:
    """Whether a config, as text, seems to have `hydra.job.env_set`."""
    return "\n    env_set:\n" in config_yaml


@functools.cache
def built_in_targets() -> frozenset[str]:
    """The targets that need no trust: those of the shipped presets, and the layers.

    A test of the prefix would also admit `toolkit.system.files.os.system`.
    """
    from toolkit import nn

    presets = (file.read_text("utf-8") for file in (BUILT_IN / "conf").rglob("*.yaml"))
    named = (target for text in presets for target in _TARGET.findall(text))
    layers = (name for name in nn.__all__ if isinstance(getattr(nn, name), type))
    return frozenset([*named, *(f"toolkit.nn.{name}" for name in layers)])


@contextmanager
def _variables_set(variables: dict[str, str]) -> Iterator[None]:
    if variables:
        require_trust("hydra.job.env_set")
    before = {name: os.environ[name] for name in variables if name in os.environ}
    try:
        os.environ.update(variables)
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


def _extend_path(folders: Iterable[str], added: list[str]) -> None:
    new = [each for each in folders if each not in sys.path]
    sys.path += new
    added += new
