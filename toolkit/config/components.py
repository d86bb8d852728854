"""A `_target_` with its settings, checked against the target's own signature."""

import importlib
import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from toolkit.config.trust import allow_import
from toolkit.errors import UnknownKeyError, UserError, nearest, suggest, under
from toolkit.settings import Config, annotations, conform

T = TypeVar("T")
Target = Callable[..., Any]


@dataclass(frozen=True)
class Component:
    """A function or class that a config names by `path`, with its checked `settings`."""

    path: str
    target: Target
    settings: Config

    @classmethod
    def read(cls, values: Any, supplied: Collection[str] = ()) -> "Component":
        """The component of a config node. `supplied` names the arguments that config cannot set."""
        values = require_mapping(values)
        if "_target_" not in values:
            raise UserError(
                "is missing. Name a function or a class, as module.name, or start the file from "
                "another option with `defaults: [NAME]`.",
                "_target_",
            )
        target = target_of(values)
        settings = {key: value for key, value in values.items() if key != "_target_"}
        return cls(values["_target_"], target, check_settings(target, settings, supplied))

    @property
    def config(self) -> Config:
        return {"_target_": self.path, **self.settings}

    def __call__(self, **offered: Any) -> Any:
        """Call the target with its settings, and those of `offered` that its signature names."""
        names = inspect.signature(self.target).parameters
        arguments = {name: value for name, value in offered.items() if name in names}
        for name, value in self.settings.items():
            with under(name):
                nested = isinstance(value, dict) and "_target_" in value
                arguments.setdefault(name, Component.read(value)() if nested else value)
        return self.target(**arguments)


def require_mapping(values: Any) -> Config:
    if not isinstance(values, dict):
        cramped = isinstance(values, str) and ":" in values
        hint = " Put a space after each colon." if cramped else ""
        shown = "null" if values is None else repr(values)
        raise UserError(f"expected a mapping of settings, got {shown}.{hint}")
    return values


def check_settings(target: Target, values: Any, supplied: Collection[str] = ()) -> Config:
    """The values in their annotated types, with the defaults that they leave out."""
    values, types = require_mapping(values), annotations(target)
    parameters = inspect.signature(target).parameters.values()
    named = {
        each.name: each
        for each in parameters
        if each.name not in supplied
        and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    }
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    require_known(values, named if not takes_any else set(values) - set(supplied))
    settings = {}
    for name in [*named, *(name for name in values if name not in named)]:
        default = named[name].default if name in named else inspect.Parameter.empty
        if values.get(name, "???" if default is inspect.Parameter.empty else None) == "???":
            raise UserError("is required. Set it on the command line or in an experiment.", name)
        if name in values:
            settings[name] = conform(values[name], types.get(name), name)
        elif _is_plain(default):
            settings[name] = list(default) if isinstance(default, tuple) else default
    return settings


def read_section(kind: Callable[..., T], config: Mapping[str, Any], key: str) -> T:
    """One section of a config, checked against its dataclass."""
    with under(key):
        return kind(**check_settings(kind, config.get(key, {})))


def require_known(values: Iterable[str], known: Collection[str]) -> None:
    """Refuse the first key that is not `known`, and suggest the nearest."""
    for key in values:
        if key not in known:
            hint = suggest(key, known) if known else "This choice has no settings."
            if key == "threshold" and "costs" in known:
                raise UnknownKeyError(key, "A decision threshold follows from trainer.costs.")
            raise UnknownKeyError(str(key), hint, nearest(key, known))


def target_of(values: Config) -> Target:
    """Import the function or class that a config node names as its `_target_`."""
    with under("_target_"):
        return locate(conform(values.get("_target_"), str, ""))


def locate(path: str) -> Target:
    """Import what a dotted name stands for. The user's own modules need a `CodeAccess.scope`."""
    allow_import(path)
    first, *rest = parts = path.split(".")
    if not rest or not all(part.isidentifier() for part in parts):
        raise UserError(f"expected module.name, such as my_file.MyClass, got '{path}'.")
    found = _import(first)
    if found is None:
        match = nearest(first, [file.stem for file in Path.cwd().glob("*.py")])
        hint = f"Did you mean '{match}'?" if match else f"Put {first}.py in the working directory."
        raise UserError(f"there is no module '{first}'. {hint}")
    for depth, name in enumerate(rest, 1):
        inner = getattr(found, name, None)
        if inner is None and hasattr(found, "__path__"):
            inner = _import(".".join(parts[: depth + 1]))
        if inner is None:
            members = vars(found) if inspect.ismodule(found) else {}
            public = [x for x in dir(found) if x[0] != "_" and not inspect.ismodule(members.get(x))]
            raise UserError(f"{'.'.join(parts[:depth])} has no '{name}'. {suggest(name, public)}")
        found = inner
    if not callable(found):
        raise UserError(f"{path} is neither a function nor a class.")
    try:
        inspect.signature(found)
    except ValueError as error:
        raise UserError(f"{path} has no signature. Wrap it in a function of your own.") from error
    target: Target = found
    return target


def _import(module: str) -> Any:
    """The module, or None if there is no such one. A fault inside it keeps its traceback."""
    if module not in sys.modules:
        importlib.invalidate_caches()
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name == module:
            return None
        raise


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(isinstance(each, bool | int | float | str) for each in value)
    return value is None or type(value) in (bool, int, float, str)
