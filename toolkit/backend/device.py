"""The backend of a run: array library, precision, threads, and whether kernels are fused."""

import copy
import ctypes
import functools
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numpy as np

from toolkit.backend.arrays import Array, namespace
from toolkit.backend.cpu import thread_pool
from toolkit.backend.cpu.processor import processor
from toolkit.backend.cuda import runtime
from toolkit.backend.ranks import world
from toolkit.backend.settings import BackendSettings
from toolkit.backend.threads import MAILBOX, new_mailbox
from toolkit.settings import spread


class Backend:
    """The array library, precision and threads of a run. It takes the `BackendSettings` by name.

    Ops and optimizers use its fused kernels and its threads inside `with backend.active()`.
    """

    @spread(BackendSettings)
    def __init__(self, settings: BackendSettings) -> None:
        self.name, self.dtype = settings.name, np.dtype(settings.dtype)
        self.mailbox = new_mailbox(settings.threads or 1)
        self.fused, self.tf32 = settings.fused, settings.tf32
        self.matmul, self.graph = settings.matmul, settings.graph
        on_cpu = settings.name == "numpy"
        self.xp: Any = np if on_cpu else runtime.import_cupy()
        self.gpu: Any = None if on_cpu else runtime.open_gpu(settings.device, world().local)
        self.out_of_range: Array = None if on_cpu else self.xp.zeros((), np.uint64)
        """Where the GPU's kernels note an index or a label that is out of range."""
        self.owns_products = False
        """While active: whether products run on our thread pool, with the BLAS on one thread."""

    @property
    def threads(self) -> int:
        return len(self.mailbox)

    def variant(self, dtype: Any = None) -> "Backend":
        """Copy the backend for a self-check: one thread, exact products, perhaps another dtype."""
        variant = copy.copy(self)
        variant.dtype, variant.mailbox = np.dtype(dtype or self.dtype), new_mailbox(1)
        variant.tf32, variant.matmul = False, "float32"
        return variant

    def to_device(self, array: Array) -> Array:
        """Move an array to this backend, with floats in its precision."""
        if namespace(array) is np:
            array = np.ascontiguousarray(array, self.dtype_for(array))
        return self.xp.asarray(array, self.dtype_for(array))

    def dtype_for(self, array: Array) -> Any:
        """Give the dtype that an array has on this backend."""
        return self.dtype if array.dtype.kind == "f" else array.dtype

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this the backend of a block: its device, its threads and its fused kernels."""
        _keep_freed_memory()
        with ExitStack() as stack:
            stack.enter_context(runtime.explaining_memory())
            if self.gpu:
                stack.enter_context(self.gpu)
                stack.enter_context(runtime.multiplying("tf32" if self.tf32 else self.matmul))
            elif self.fused:
                self.owns_products = processor().vector_bytes > 0
            # Where the BLAS has the threads, a spinning pool would only be in their way.
            if self.owns_products:
                stack.enter_context(thread_pool.subnormals_flushed())
                stack.enter_context(thread_pool.running(self.mailbox))
            with suppress(ImportError):  # The GPU tests do without it.
                threads = 1 if self.owns_products else self.threads
                stack.enter_context(_blas_libraries(len(sys.modules)).limit(limits=threads))
            # Overflow is reported once, as divergence, and not by a warning from each op.
            stack.enter_context(np.errstate(all="ignore"))
            stack.callback(_ACTIVE.reset, _ACTIVE.set(self))
            stack.callback(MAILBOX.reset, MAILBOX.set(self.mailbox))
            yield


_ACTIVE: ContextVar[Backend | None] = ContextVar("backend", default=None)
active_backend = _ACTIVE.get


@functools.lru_cache(maxsize=1)
def _blas_libraries(modules: int) -> Any:
    """Find the BLAS libraries. That is slow, so it is cached until the count of modules changes."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _keep_freed_memory() -> None:
    """Have glibc reuse freed blocks, or each step's temporaries are page-faulted in afresh."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_threshold = -1, -3
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 1 << 30)
