"""Merging configs and applying overrides, so that no setting of a replaced choice survives."""

import copy
from collections.abc import Mapping
from typing import Any

from omegaconf import OmegaConf

from toolkit.config.hydra_errors import as_user_errors
from toolkit.config.overrides import PARAMS, Override, is_hydras
from toolkit.errors import UserError
from toolkit.settings import Config, dotted, spelled

_LENGTHS = ("epochs", "steps")


def merged(base: Mapping[str, Any], top: Mapping[str, Any]) -> Config:
    """`base` updated by `top`. Mappings merge, and all other values replace.

    A new `_target_` discards the settings of the old one.
    """
    if "_target_" in top and base.get("_target_", top["_target_"]) != top["_target_"]:
        base = {}
    result = dict(base)
    for key, value in top.items():
        below = result[key] if isinstance(result.get(key), dict) else {}
        result[key] = merged(below, value) if isinstance(value, dict) else value
    return result


def overlay(config: Mapping[str, Any], layer: Mapping[str, Any]) -> Config:
    """`merged`, for whole configs. A layer that sets epochs or steps cancels the other below it."""
    # A heading with nothing under it, such as `trainer:`, sets nothing.
    layer = {k: x for k, x in layer.items() if x is not None or not isinstance(config.get(k), dict)}
    result = merged(config, layer)
    if isinstance(trainer := layer.get("trainer"), dict):
        _keep_lengths(result, {name for name in _LENGTHS if trainer.get(name) is not None})
    return result


def overridden(config: Mapping[str, Any], overrides: list[Override]) -> Config:
    """A copy of the config with the overrides applied."""
    result = copy.deepcopy(dict(config))
    # Targets go first, so that the settings for a new one are not discarded with the old.
    for override in sorted(overrides, key=lambda each: not each.key.endswith("._target_")):
        _apply(result, override)
    given = {each.key for each in overrides if each.value is not None}
    _keep_lengths(result, {name for name in _LENGTHS if f"trainer.{name}" in given})
    return result


def with_flat_params(hydra: Config) -> Config:
    """The section `hydra`, with `hydra.sweeper.params` as the text of each dotted key."""
    sweeper = hydra.get("sweeper")
    if not isinstance(sweeper, dict) or (params := sweeper.get("params")) is None:
        return hydra
    if not isinstance(params, dict):
        raise UserError(f"expected a mapping such as {{seed: '0,1'}}, got {params!r}.", PARAMS)
    for key, value in (params := dotted(params)).items():
        if is_hydras(key):
            raise UserError("Hydra's own keys cannot be swept. Set it outright.", f"{PARAMS}.{key}")
        if isinstance(value, list):
            whole = spelled(value)
            raise UserError(
                f"is a list. Write '{whole[1:-1]}' to sweep over its items, or '{whole}' for one "
                "value, each with its quotes.",
                f"{PARAMS}.{key}",
            )
    return hydra | {"sweeper": sweeper | {"params": {k: spelled(x) for k, x in params.items()}}}


def _keep_lengths(config: Config, given: set[str]) -> None:
    """Clear whichever of `trainer.epochs` and `trainer.steps` is not among those `given`."""
    if given and isinstance(config["trainer"], dict):
        config["trainer"] |= {name: None for name in _LENGTHS if name not in given}


def _apply(config: Config, override: Override) -> None:
    *parents, last = override.path
    node: Any = config
    for depth, name in enumerate(parents):
        key = _key_in(node, name, override)
        child = node[key] if isinstance(node, list) else node.get(key)
        if child is None or isinstance(child, str):
            # A component that is given by name can be given settings too.
            child = node[key] = {} if child is None else {"name": child}
        elif not isinstance(child, dict | list):
            owner = ".".join(parents[: depth + 1])
            raise UserError(
                f"{owner} is one value, with no settings under it. Write {owner}=…", override.key
            )
        node = child
    key = _key_in(node, last, override)
    if override.deletes:
        if isinstance(node, dict) and key not in node:
            raise UserError("there is no such key to delete.", override.key)
        if override.expected is not None and "${" in repr(node[key]):
            with as_user_errors():
                node[key] = OmegaConf.select(OmegaConf.create(config), override.key)
        override.require_expected(node[key])
        del node[key]
    elif isinstance(node, list):
        node[key] = copy.deepcopy(override.value)
    else:
        updated = merged(node, {key: copy.deepcopy(override.value)})
        node.clear()
        node.update(updated)


def _key_in(node: Any, name: str, override: Override) -> Any:
    if not isinstance(node, list):
        return name
    if not name.isdigit() or int(name) >= len(node):
        raise UserError(
            f"expected a place from 0 to {len(node) - 1} in the list, got '{name}'.", override.key
        )
    return int(name)
