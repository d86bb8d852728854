"""Config-driven experiments on NumPy and CuPy.

Names load on first use, so that the command line starts quickly and the numeric core can be
imported where Hydra and MLflow are not installed.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from toolkit.system.moved_modules import MovedModuleFinder
from toolkit.system.version import __version__ as __version__

if TYPE_CHECKING:
    from toolkit import data, estimators, losses, nn, ops, optim, schedules
    from toolkit.api.load import load
    from toolkit.api.refit import refit
    from toolkit.api.results import RunResult, StudyResult
    from toolkit.api.run import run
    from toolkit.api.studies import compare, grid, load_study, tune
    from toolkit.errors import UserError
    from toolkit.inference.model import TrainedModel
    from toolkit.ops import value_and_grad
    from toolkit.storage.records import Result
    from toolkit.train.callbacks import Validation

sys.meta_path.append(MovedModuleFinder())

__all__ = [
    "Result",
    "RunResult",
    "StudyResult",
    "TrainedModel",
    "UserError",
    "Validation",
    "compare",
    "data",
    "estimators",
    "grid",
    "load",
    "load_study",
    "losses",
    "nn",
    "ops",
    "optim",
    "refit",
    "run",
    "schedules",
    "tune",
    "value_and_grad",
]

_MODULES = {
    "Result": "toolkit.storage.records",
    "TrainedModel": "toolkit.inference.model",
    "load": "toolkit.api.load",
    "UserError": "toolkit.errors",
    "Validation": "toolkit.train.callbacks",
    "refit": "toolkit.api.refit",
    "run": "toolkit.api.run",
    **dict.fromkeys(["RunResult", "StudyResult"], "toolkit.api.results"),
    **dict.fromkeys(["compare", "grid", "load_study", "tune"], "toolkit.api.studies"),
    # Taken from ops, whose import gives tensors their operators.
    "value_and_grad": "toolkit.ops",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(_MODULES[name]), name)
    if name in __all__:
        return import_module(f"toolkit.{name}")
    raise AttributeError(f"module 'toolkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
