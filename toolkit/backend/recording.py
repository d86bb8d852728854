"""Recordings: the jobs of a step as a program, which native code repeats for many steps.

Code that is being recorded runs as usual. It allocates with `aligned_empty`, does its work through
jobs, and hands whatever must stay in Python to `computed`. What changes from step to step, such as
a dropout key, it asks for with `of_step`.

A program is a list of instructions in 64-bit words. Each starts with its length. Then comes a
job's call, or one of these kinds with its operands:

- IN_PYTHON: the number of a function, for which the native loop returns.
- IF_FINITE: the address of a float64. If that is not finite, the replay stops.
- FEED: where to copy this step's row of a table, the table's address, and the bytes of a row.
"""

import struct
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from toolkit.backend.arrays import ALLOCATOR, Array, address_of, aligned_zeros

F = TypeVar("F", bound=Callable[..., Any])

IN_PYTHON, IF_FINITE, FEED = range(3)
DONE, PAUSED, STOPPED, OUT_OF_TIME = range(4)
"""Why the native loop has returned."""

MOST_STEPS = 256
"""The most steps that one replay makes."""

MOST_BYTES = 256 << 20
"""The memory that an arena may hold. A step that needs more has no time in Python to save."""

_MOST_FED_BYTES = 1 << 22
_CURRENT: ContextVar["Recording | None"] = ContextVar("recording", default=None)
current_recording = _CURRENT.get


class OutdatedError(Exception):
    """A replay's Python call has failed, or has given other shapes than were recorded."""


class Arena:
    """The memory of some recordings that never run at once.

    An array that dies while a step is recorded leaves its block to a later one, so a replay
    touches no more memory than an eager step does.
    """

    def __init__(self) -> None:
        self.blocks: list[Array] = []
        self.nbytes = 0
        """The size of the blocks, and of the arrays that the recordings' Python calls refill."""
        self._free: list[Array] = []
        self._leased: set[int] = set()

    def restart(self) -> None:
        """Offer every block to the next recording. No step leaves anything in them for another."""
        self._free = self.blocks[::-1]

    def lease(self, size: int) -> Array | None:
        """Give `size` bytes from the smallest free block that suits, or None without room."""
        free = self._free
        fitting = [k for k, block in enumerate(free) if size <= len(block) <= 4 * size]
        if fitting:
            block = free.pop(min(reversed(fitting), key=lambda k: len(free[k])))
        elif not self.reserve(size):
            return None
        else:
            self.blocks.append(block := aligned_zeros(size, np.uint8))
        # Through a memoryview, so that views refer to the lease, and not straight to the block.
        lease = np.frombuffer(memoryview(block), np.uint8, size)
        self._leased.add(id(lease))
        weakref.finalize(lease, _give_back, self._leased, id(lease), free, block).atexit = False
        return lease

    def reserve(self, size: int) -> bool:
        """Count some more bytes, if there is room for them."""
        has_room = self.nbytes + size <= MOST_BYTES
        self.nbytes += size * has_room
        return has_room

    def has_leased(self, owner: Array) -> bool:
        return id(owner) in self._leased


def _give_back(leased: set[int], key: int, free: list[Array], block: Array) -> None:
    leased.discard(key)
    free.append(block)


class Recording:
    """The instructions of one step, which is number `step` while it is recorded.

    It `is_complete` unless the step has done work that a replay would miss. `constants` are arrays
    that ops may read although no instruction writes them, such as the parameters.
    """

    def __init__(self, arena: Arena, step: int = 0, constants: Iterable[Array] = ()) -> None:
        self.arena, self.step, self.is_complete = arena, step, True
        self.code, self.functions = bytearray(), list[Callable[[], Any]]()
        self.preparations: list[Callable[[range], range]] = []
        """Functions to call before a replay. They take its steps, and give those it may make."""
        self.numbers: list[Any] = []
        """The plain numbers that ops were given. A replay takes them to be constants."""
        self._held: list[Array] = []
        self._known = {id(owner): owner for owner in map(_owner, constants)}

    @contextmanager
    def active(self) -> Iterator[None]:
        """Record a block."""
        if not self.code:
            self.arena.restart()
        with _recorded_by(self):
            yield

    def allocate(self, size: int) -> Array | None:
        """Give bytes of the arena. Once the recording is of no use, it gives None."""
        lease = self.arena.lease(size) if self.is_complete else None
        self.is_complete = lease is not None
        return lease

    def add_job(self, call: bytes, arrays: Iterable[Array]) -> None:
        """Add a job's call. Its arrays are kept, but those of the arena must be free to die."""
        self.code += struct.pack("q", 1 + len(call) // 8) + call
        if self.is_complete:
            self._held += [x for x in arrays if not self.arena.has_leased(_owner(x))]

    def add_function(self, function: Callable[[], Any]) -> None:
        """Have a replay call a Python function at this point."""
        self.code += struct.pack("qqq", 3, IN_PYTHON, len(self.functions))
        self.functions.append(function)

    def stop_unless_finite(self, number: Array) -> None:
        """Have a replay stop at this point, if the first value of a float64 array is not finite."""
        self.add_job(struct.pack("qq", IF_FINITE, address_of(number)), [number])

    def of_step(self, function: Callable[[int], Any], dtype: Any) -> Array:
        """Give an array that holds `function(step)` in each replay, as `CudaGraph.of_step` does."""
        now = np.array(function(self.step), dtype)
        rows = max(1, min(MOST_STEPS, _MOST_FED_BYTES // now.nbytes))
        table = np.empty((rows, *now.shape), dtype)

        def fill(steps: range) -> range:
            steps = steps[:rows]
            table[: len(steps)] = [*map(function, steps)]
            return steps

        self.preparations.append(fill)
        self.add_job(struct.pack("4q", FEED, address_of(now), address_of(table), now.nbytes), [now])
        return self.know(now)

    def know(self, array: Array) -> Array:
        """Mark an array as safe for ops to read: it is up to date in each replay."""
        self._known[id(_owner(array))] = _owner(array)
        return array

    def check(self, operand: Any) -> None:
        """Mark the recording incomplete if NumPy made an operand, which would go stale."""
        if isinstance(operand, np.ndarray | np.generic):
            owner = _owner(operand)
            self.is_complete &= id(owner) in self._known or self.arena.has_leased(owner)
        elif isinstance(operand, int | float):
            self.numbers.append(operand)
        elif isinstance(operand, tuple | list):
            for each in operand:
                self.check(each)


def _owner(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


@contextmanager
def _recorded_by(recording: Recording | None) -> Iterator[None]:
    tokens = _CURRENT.set(recording), ALLOCATOR.set(recording.allocate if recording else None)
    try:
        yield
    finally:
        _CURRENT.reset(tokens[0])
        ALLOCATOR.reset(tokens[1])


def sealed(array: Array) -> Array:
    """Give a read-only view, since a replay would miss what NumPy wrote to the array."""
    if isinstance(array, np.ndarray):
        (array := array.view()).flags.writeable = False
    return array


def launching(function: F) -> F:
    """Mark a function of arrays that does all its work through jobs, `in_python` or `computed`."""
    vars(function)["launches"] = True
    return function


def in_python(function: Callable[[], Any]) -> None:
    """Call a function that leaves its results in arrays, now and in each replay."""
    if (recording := _CURRENT.get()) is None:
        function()
        return
    with _recorded_by(None):
        function()
    if recording.is_complete:
        recording.add_function(function)


def computed(function: Callable[[], Sequence[Array | None]]) -> Sequence[Array | None]:
    """Give the arrays that a function returns. Each replay calls it again, and refills them."""
    if (recording := _CURRENT.get()) is None:
        return function()
    with _recorded_by(None):
        first = function()
    size = sum(np.asarray(x).nbytes for x in first if x is not None)
    recording.is_complete = recording.is_complete and recording.arena.reserve(size)
    if not recording.is_complete:
        return first
    kept = [None if x is None else recording.know(_with_layout_of(np.asarray(x))) for x in first]

    def refill(results: Sequence[Any]) -> None:
        for array, result in zip(kept, results, strict=True):
            if array is not None:
                if np.shape(result) != array.shape:
                    raise OutdatedError
                array[...] = result

    def again() -> None:
        try:
            refill(function())
        except Exception as error:
            raise OutdatedError from error

    refill(first)
    recording.add_function(again)
    return kept


def _with_layout_of(x: Array) -> Array:
    """Allocate an array with the strides of another, on which the bits of NumPy's sums depend."""
    if x.flags.c_contiguous:
        return np.empty_like(x)
    spans = [(size - 1) * stride for size, stride in zip(x.shape, x.strides, strict=True)]
    memory = np.empty(sum(map(abs, spans)) + x.itemsize, np.uint8)
    return np.ndarray(x.shape, x.dtype, memory, -sum(min(each, 0) for each in spans), x.strides)
