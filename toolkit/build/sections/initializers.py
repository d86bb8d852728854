"""`model.init`: one initialiser for all dense, convolutional and recurrent layers."""

from typing import Any

import numpy as np

from toolkit.backend import Array, Shape, random
from toolkit.config.components import Component, check_settings
from toolkit.errors import UserError, suggest
from toolkit.nn import Module, init
from toolkit.settings import Config

_NAMES = [name for name in init.__all__ if name not in ("zeros", "ones")]


def set_initializer(model: Module, spec: Any) -> Config:
    """Give the layers an initialiser by name, or by `name` and settings, and biases of 0.

    Embeddings and norms keep theirs. It returns the settings with their defaults.
    """
    values = dict(spec) if isinstance(spec, dict) else {"name": spec}
    if (name := values.pop("name", None)) not in _NAMES:
        raise UserError(f"there is no initialiser '{name}'. {suggest(name, _NAMES)}")
    settings = check_settings(make := getattr(init, name), values)
    draw, parameters = Component(name, make, settings)(), dict(model.named_parameters())

    def for_each_member(key: int, shape: Shape) -> Array:
        return np.stack([draw(random.key(key, "member", k), shape[1:]) for k in range(shape[0])])

    for path, weight in parameters.items():
        layer, dot, own = path.rpartition(".")
        if own.startswith("weight") and weight.ndim > 1 and weight.role in (None, "output"):
            is_stack = weight.role == "output" and weight.ndim == 3
            weight.initializer = for_each_member if is_stack else draw
            if (bias := parameters.get(layer + dot + own.replace("weight", "bias"))) is not None:
                bias.initializer = init.zeros
    return {"name": name, **settings}
