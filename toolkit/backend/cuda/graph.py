"""CUDA graphs: device work that is captured once, and then replayed with one launch.

What changes between replays is data. Code that is being captured asks for a place on the device,
and gives the function that makes its value from the step's number.
"""

import gc
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.cuda.runtime import import_cupy
from toolkit.backend.cuda.steps import Feed

_CAPTURED: ContextVar["CudaGraph | None"] = ContextVar("graph", default=None)
being_captured = _CAPTURED.get


def _private_pool() -> Any:
    """Make a memory pool whose blocks stay allocated for as long as it lives.

    When memory runs out, a pool frees its idle blocks, which a captured kernel would still write.
    """
    cuda, blocks = import_cupy().cuda, []

    def allocate(size: int) -> Any:
        blocks.append(cuda.MemoryPointer(cuda.Memory(size), 0))
        return blocks[-1]

    return cuda.MemoryPool(allocate)


class CudaGraph:
    """The device work of one `capturing` block."""

    def __init__(self) -> None:
        cuda = import_cupy().cuda
        # Memory that the block frees is still written by each replay, so nobody else may get it.
        self._pool, self._places = _private_pool(), _private_pool()
        for pool in (self._pool, self._places):
            weakref.finalize(self, pool.free_all_blocks).atexit = False
        self._usual_stream, self._held = cuda.get_current_stream(), list[Any]()
        self._addresses: list[int] = []
        self._sources: list[Callable[[int], Sequence[int]]] = []

    @contextmanager
    def capturing(self) -> Iterator[None]:
        """Capture the device work of a block, which is not done now. It must not wait or upload."""
        cuda, token = import_cupy().cuda, _CAPTURED.set(self)
        collects = gc.isenabled()
        gc.disable()  # A collection could destroy an older graph in the middle of the capture.
        try:
            with cuda.Stream(non_blocking=True) as stream, cuda.using_allocator(self._pool.malloc):
                stream.begin_capture()
                try:
                    yield
                except BaseException:
                    with suppress(RuntimeError):  # CUDA has given the capture up already.
                        stream.end_capture()
                    raise
                self._graph = stream.end_capture()
        finally:
            _CAPTURED.reset(token)
            if collects:
                gc.enable()
        self._feed = Feed(self._addresses)

    def hold(self, array: Array) -> None:
        """Keep an array alive that the graph reads, and that a cache might otherwise drop."""
        self._held.append(array)

    def feed(self, addresses: Sequence[int], words_at: Callable[[int], Sequence[int]]) -> None:
        """Have `words_at(step)` written to some addresses before each replay."""
        self._addresses += addresses
        self._sources.append(words_at)

    def constant(self, values: Any, dtype: Any) -> Array:
        """Upload values once, outside the graph, for every replay to read."""
        xp = import_cupy()
        # They are there before the graph starts, so they cannot share an earlier array's memory.
        with self._usual_stream, xp.cuda.using_allocator(self._places.malloc):
            self.hold(uploaded := xp.asarray(values, dtype))
        return uploaded

    def of_step(self, function: Callable[[int], int], dtype: Any) -> Array:
        """Give a 64-bit whole number on the device, which is `function(step)` in each replay."""
        place = self.constant(0, dtype)
        self.feed([place.data.ptr], lambda step: [function(step)])
        return place

    def replay(self, step: int, copies: Sequence[tuple[Array, Array]]) -> None:
        """Queue the work for a step. `copies` has a batch's two arrays, each with its place."""
        words = [word for source in self._sources for word in source(step)]
        self._feed.write(np.array(words, np.uint64), copies)
        self._graph.launch()
