"""The callbacks from config."""

import inspect
from functools import partial
from typing import Any

from toolkit.config.components import Component, require_mapping, target_of
from toolkit.errors import UserError, under
from toolkit.settings import Config
from toolkit.train.callbacks import Callbacks


def build_callbacks(values: Config | None) -> tuple[Callbacks, Config | None]:
    """The callbacks, and the settings that they were made with. A null one is left out."""
    named, config = {}, {}
    for name, own in (values or {}).items():
        if name == "_target_":
            problem = "needs a name of your choice, as in trainer.callbacks.NAME._target_."
            raise UserError(problem, "trainer.callbacks._target_")
        if own is not None:
            with under(f"trainer.callbacks.{name}"):
                named[name], config[name] = _callback(require_mapping(own))
    return Callbacks(named), config or None


def _callback(values: Config) -> tuple[Any, Config]:
    """Make one callback. A class is constructed with its settings, and a function bound to them."""
    if "_target_" not in values:
        raise UserError("is missing. Name a function or a class, as module.name.", "_target_")
    if inspect.isclass(target := target_of(values)):
        callback = (component := Component.read(values))()
        is_paired = hasattr(callback, "state_dict") == hasattr(callback, "load_state_dict")
        if not (callable(callback) and is_paired):
            raise UserError(
                "needs a method __call__(self, validation), and both or neither of state_dict and "
                "load_state_dict.",
                "_target_",
            )
        return callback, component.config
    if not (first := tuple(inspect.signature(target).parameters)[:1]):
        raise UserError("a callback must take the validation, then its settings.", "_target_")
    component = Component.read(values, first)
    return partial(target, **component.settings), component.config
