"""Config-driven experiments on NumPy and CuPy.

Names load on first use, so that the command line starts quickly and the numeric core can be
imported where Hydra and MLflow are not installed.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolkit import data, losses, nn, ops, optim, schedules
    from toolkit.errors import UserError
    from toolkit.ops import value_and_grad
    from toolkit.runner.api import run
    from toolkit.runner.trained import TrainedModel, load
    from toolkit.tracking.folder import Result

__version__ = "0.1.0"

__all__ = [
    "Result",
    "TrainedModel",
    "UserError",
    "data",
    "load",
    "losses",
    "nn",
    "ops",
    "optim",
    "run",
    "schedules",
    "value_and_grad",
]

_HOMES = {
    "Result": "toolkit.tracking.folder",
    "TrainedModel": "toolkit.runner.trained",
    "load": "toolkit.runner.trained",
    "UserError": "toolkit.errors",
    "run": "toolkit.runner.api",
    # Taken from ops, whose import gives tensors their operators.
    "value_and_grad": "toolkit.ops",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in __all__:
        return import_module(f"toolkit.{name}")
    raise AttributeError(f"module 'toolkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
