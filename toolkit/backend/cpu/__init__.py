"""The CPU backend: the building blocks of Numba kernels, and the thread pool that runs them.

The kernels of the ops are in the subpackage `kernels`.

Each module loads when it is first used, as `cpu.<module>`, since importing Numba is slow.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not find_spec(f"{__name__}.{name}"):
        raise AttributeError(name)
    return import_module(f"{__name__}.{name}")
