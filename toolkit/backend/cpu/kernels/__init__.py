"""The Numba kernels of the fused ops, one family to a module.

Each module loads when it is first used, as `kernels.<module>`, since importing Numba is slow.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not find_spec(f"{__name__}.{name}"):
        raise AttributeError(name)
    return import_module(f"{__name__}.{name}")
