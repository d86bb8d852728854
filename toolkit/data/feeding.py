"""Moving examples to a backend: all at once if they fit there, and else by prefetching."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

import numpy as np

from toolkit.backend import Array, Backend
from toolkit.backend.cuda import runtime
from toolkit.data.dataset import Deferred, Split
from toolkit.data.statistics import blocks

# The rest is for the model and its steps.
_SHARE_OF_FREE_MEMORY = 1 / 3
_STEPS_AHEAD = 2

WORKERS_ON_GPU = ContextVar("workers_on_gpu", default=1)
"""How many of a sweep's workers use this process's GPU, itself included."""


def resident(split: Split, backend: Backend) -> Split | None:
    """Copy a whole split to the backend, or give None if it is too large to stay there."""
    arrays = split.inputs, split.targets
    if backend.gpu is None:
        is_deferred = isinstance(split.inputs, Deferred)
        return None if is_deferred else Split(*map(backend.to_device, arrays))
    size = sum(math.prod(x.shape) * backend.dtype_for(x).itemsize for x in arrays)
    # Workers that start together all find the same memory free.
    if size > _SHARE_OF_FREE_MEMORY * runtime.free_bytes() / WORKERS_ON_GPU.get():
        return None
    copies = [backend.xp.empty(x.shape, backend.dtype_for(x)) for x in arrays]
    for array, copy in zip(arrays, copies, strict=True):
        for block in blocks(array):
            copy[block] = backend.to_device(array[block])
    return Split(*copies)


class Prefetcher:
    """Copies the next batches to the GPU ahead of their steps.

    A thread gathers them in pinned memory, and copies them on its own stream.
    """

    def __init__(self, split: Split, rows: Callable[[int], Array], backend: Backend) -> None:
        self._arrays, self._rows, self._backend = (split.inputs, split.targets), rows, backend
        self._stream = backend.xp.cuda.Stream(non_blocking=True)
        self._thread = ThreadPoolExecutor(1, "prefetch", initializer=backend.gpu.use)
        self._ahead: dict[int, Future[list[Array]]] = {}

    def at(self, step: int) -> list[Array]:
        """Wait for the inputs and targets of a step, and start to copy those of the next steps."""
        wanted = range(step, step + _STEPS_AHEAD + 1)
        self._ahead = {each: self._ahead.get(each) or self._submit(each) for each in wanted}
        return self._ahead.pop(step).result()

    def _submit(self, step: int) -> Future[list[Array]]:
        """Allocate the device buffers of a step's batch, and queue its copy.

        The buffers are made on the stream that uses them, which CuPy's pool counts on. Their memory
        may have served kernels that are still queued, so the copy waits for those.
        """
        backend, rows = self._backend, self._rows(step)
        buffers = [
            backend.xp.empty((len(rows), *x.shape[1:]), backend.dtype_for(x)) for x in self._arrays
        ]
        is_free = backend.xp.cuda.get_current_stream().record()
        return self._thread.submit(self._copy, rows, buffers, is_free)

    def _copy(self, rows: Array, buffers: list[Array], is_free: Any) -> list[Array]:
        """Fill the buffers with the rows, on the prefetch thread, after the event `is_free`."""
        self._stream.wait_event(is_free)
        staged = []
        for array, buffer in zip(self._arrays, buffers, strict=True):
            memory = self._backend.xp.cuda.alloc_pinned_memory(buffer.nbytes)
            staged.append(np.frombuffer(memory, buffer.dtype, buffer.size).reshape(buffer.shape))
            staged[-1][...] = array[rows]
            buffer.set(staged[-1], self._stream)
        self._stream.synchronize()
        return buffers
