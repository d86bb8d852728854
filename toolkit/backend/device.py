"""The backend of a run: array library, precision, threads, and whether kernels are fused."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.threads import limit_blas
from toolkit.errors import UserError
from toolkit.settings import Count, checked


class Backend:
    """Ops and optimizers use its fused kernels and its threads inside `with backend.active()`."""

    @checked
    def __init__(
        self,
        name: Literal["numpy", "cupy"] = "numpy",
        dtype: Literal["float32", "float64"] = "float32",
        threads: Count = 1,
        fused: bool = True,
    ) -> None:
        self.name = name
        self.dtype = np.dtype(dtype)
        self.threads = threads
        self.fused = fused
        self.xp: Any = np if name == "numpy" else _import_cupy()

    def to_device(self, array: Array) -> Array:
        """A host array on this backend, with floats in its precision."""
        dtype = self.dtype if array.dtype.kind == "f" else array.dtype
        return self.xp.asarray(np.ascontiguousarray(array, dtype))

    @contextmanager
    def active(self) -> Iterator[None]:
        _keep_freed_memory()
        token = _ACTIVE.set(self)
        try:
            # Overflow is reported once, as divergence, and not by a warning from each op.
            with limit_blas(self.threads), np.errstate(all="ignore"):
                yield
        finally:
            _ACTIVE.reset(token)


_ACTIVE: ContextVar[Backend | None] = ContextVar("backend", default=None)
active_backend = _ACTIVE.get


def _import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise UserError(
            "CuPy cannot be imported. Install the build for your CUDA "
            "version (pip install cupy-cuda12x or cupy-cuda13x), or use backend=numpy."
        ) from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise UserError(
            f"CuPy finds no usable GPU ({error}). Check the NVIDIA driver with nvidia-smi, "
            "or use backend=numpy."
        ) from error
    return cupy


def _keep_freed_memory() -> None:
    """Have glibc reuse freed blocks, or each step's temporaries are page-faulted in afresh."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_threshold = -1, -3
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 1 << 30)
