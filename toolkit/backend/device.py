"""The backend of a run: array library, precision, threads, and whether kernels are fused."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, Literal

import numpy as np

from toolkit.backend import kernels
from toolkit.backend.arrays import Array
from toolkit.backend.threads import new_board, team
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
        self.board = new_board(threads)
        self.fused = fused
        self.xp: Any = np if name == "numpy" else _import_cupy()
        self.owns_products = False
        """While active: whether matrix products run on the team, with the BLAS on one thread."""

    @property
    def threads(self) -> int:
        return len(self.board)

    def to_device(self, array: Array) -> Array:
        """A host array on this backend, with floats in its precision."""
        dtype = self.dtype if array.dtype.kind == "f" else array.dtype
        return self.xp.asarray(np.ascontiguousarray(array, dtype))

    @contextmanager
    def active(self) -> Iterator[None]:
        from threadpoolctl import threadpool_limits

        _keep_freed_memory()
        with ExitStack() as stack:
            if self.fused and self.xp is np:
                self.owns_products = kernels.tiles.VECTOR_BYTES > 0
            # Where the BLAS has the threads, a spinning team would only be in their way.
            if self.owns_products:
                stack.enter_context(kernels.subnormals.flushed())
                stack.enter_context(team(self.board))
            stack.enter_context(
                threadpool_limits(1 if self.owns_products else self.threads, "blas")
            )
            # Overflow is reported once, as divergence, and not by a warning from each op.
            stack.enter_context(np.errstate(all="ignore"))
            stack.callback(_ACTIVE.reset, _ACTIVE.set(self))
            yield


_ACTIVE: ContextVar[Backend | None] = ContextVar("backend", default=None)
active_backend = _ACTIVE.get
_ALONE = new_board(1)


def current_board() -> Array:
    """The board on which a fused kernel shares its work."""
    backend = _ACTIVE.get()
    return backend.board if backend else _ALONE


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


def gpus() -> list[str]:
    """The visible ones, each as CUDA_VISIBLE_DEVICES would name it."""
    count = _import_cupy().cuda.runtime.getDeviceCount()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else list(map(str, range(count)))
