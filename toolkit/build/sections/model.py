"""Building the model from config. Its parameters have shapes, but no values yet."""

import inspect
from contextlib import suppress
from typing import Any

from toolkit.backend import Array
from toolkit.build.sections.initializers import set_initializer
from toolkit.build.sections.sequential import build_layers
from toolkit.config.components import Component, require_known, require_mapping, target_of
from toolkit.data.preparation import Preparation
from toolkit.data.tasks import Task
from toolkit.errors import UserError, under
from toolkit.nn import Module, Sequential
from toolkit.settings import Config

_SIZES = ("input_shape", "in_features", "num_tokens", "out_features")
_OF_COLUMNS = {"number_features", "category_levels"}


def build_model(
    values: Any, task: Task, example: Array, outputs: int, preparation: Preparation | None
) -> tuple[Module, Config]:
    """The model, and the settings that it was made with.

    Sizes come from the `example` batch and its `preparation`. `outputs` is `out_features`.
    """
    sizes = task.sizes(example.shape[1:]) | {"out_features": outputs}
    with under("model"):
        values, own = dict(require_mapping(values)), preparation.sizes() if preparation else {}
        initializer = None if _has_own_init(values) else values.pop("init", None)
        if values.get("_target_") == "toolkit.nn.Sequential":
            require_known(values, ["_target_", "layers"])
            with under("layers"):
                layers = build_layers(values.get("layers"), example, outputs, own.get("num_tokens"))
            model, config = Sequential(*layers), values
        else:
            sizes |= {name: size for name, size in own.items() if name not in values}
            component = Component.read(values, [*_SIZES, *_OF_COLUMNS - values.keys()])
            _require_sizes(component, sizes, task)
            model, config = component(**sizes), component.config
        if not isinstance(model, Module):
            raise UserError(
                f"must give a toolkit.nn.Module, got {type(model).__name__}.", "_target_"
            )
        if not any(True for _ in model.named_parameters()):
            raise UserError("has no parameters. Keep layers in its attributes, lists or dicts.")
        if initializer is not None:
            with under("init"):
                config = config | {"init": set_initializer(model, initializer)}
    return model, config


def _has_own_init(values: Config) -> bool:
    """Whether the model takes a setting `init` itself. False if its `_target_` is invalid."""
    with suppress(UserError):
        parameters = inspect.signature(target_of(values)).parameters.values()
        return any(each.name == "init" or each.kind is each.VAR_KEYWORD for each in parameters)
    return False


def embeds_categories(values: Any) -> bool:
    """Whether a model takes a table's categories as codes. False if its config is invalid."""
    with suppress(UserError):
        target = target_of(require_mapping(values))
        return "category_levels" in inspect.signature(target).parameters
    return False


def _require_sizes(component: Component, sizes: Config, task: Task) -> None:
    is_built_in = component.path.startswith("toolkit.") and "in_features" in sizes
    if (
        "num_tokens" in sizes
        and is_built_in
        and "num_tokens" not in inspect.signature(component.target).parameters
    ):
        raise UserError(
            f"{component.path} takes numbers, and these inputs are token ids. Use "
            "model=bag_of_tokens, model=sequential or a model that takes num_tokens."
        )
    for name, parameter in inspect.signature(component.target).parameters.items():
        if name in _SIZES and name not in sizes and parameter.default is parameter.empty:
            raise UserError(
                f"{component.path} needs {name}, which data for the task {task.name} does not "
                f"have. Use model={task.model} or model=sequential."
            )
