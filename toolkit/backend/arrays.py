"""NumPy and CuPy arrays handled alike, and named views into one flat array."""

import ctypes
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy or a CuPy array."""

Shape: TypeAlias = tuple[int, ...]

IGNORED = -100
"""In an array of labels, a position that is context or padding. No loss or metric counts it."""

_CACHE_LINE = 64
_WORTH_ALIGNING = 1 << 16
_MAY_WAIT = ContextVar("may_wait", default=True)
_WORD_AT, _DATA_FIELD = ctypes.c_int64.from_address, object.__basicsize__

ALLOCATOR: ContextVar[Callable[[int], Array | None] | None] = ContextVar("allocator", default=None)
"""While a step is recorded: the function from which `aligned_empty` gets its bytes."""


def namespace(array: Array) -> Any:
    """Give the library that owns `array`: `numpy` or `cupy`."""
    if type(array) is np.ndarray:
        return np
    cupy = sys.modules.get("cupy")
    return cupy if cupy is not None and isinstance(array, cupy.ndarray) else np


def to_host(array: Array) -> Array:
    """Give `array` as a NumPy array. This waits for the device."""
    return np.asarray(array) if namespace(array) is np else array.get()


def on_device_of(other: Array, values: Any, dtype: Any = None) -> Array:
    """Convert `values` to an array of the library that owns `other`."""
    xp = namespace(other)
    return xp.asarray(to_host(values) if xp is np else values, dtype)


@contextmanager
def waiting(allowed: bool) -> Iterator[None]:
    """Allow or forbid waiting for the device inside a block.

    Where it is forbidden, values on a device are neither checked nor turned into Python's numbers.
    """
    token = _MAY_WAIT.set(allowed)
    try:
        yield
    finally:
        _MAY_WAIT.reset(token)


def may_read(array: Array) -> bool:
    """Say whether Python may look at an array's values now: see `waiting`."""
    return _MAY_WAIT.get() or namespace(array) is np


def as_number(scalar: Array) -> Any:
    """Convert to a Python number, or to a float64 on the device if that must not be waited for."""
    if isinstance(scalar, int | float):
        return scalar
    return scalar.item() if may_read(scalar) else scalar.astype(np.float64)


def address_of(array: Array) -> int:
    """Give the address of a NumPy array's first element.

    This is the C API's PyArray_DATA, and several times as fast as `array.ctypes.data`.
    """
    return _WORD_AT(id(array) + _DATA_FIELD).value


def aligned_zeros(size: int, dtype: Any, xp: Any = np) -> Array:
    """Allocate zeros that start on a cache line, so that vector loads do not straddle two."""
    if xp is not np:
        return xp.zeros(size, dtype)
    length = size * np.dtype(dtype).itemsize
    raw = np.zeros(length + _CACHE_LINE, np.uint8)
    start = -address_of(raw) % _CACHE_LINE
    return raw[start : start + length].view(dtype)


def aligned_empty(shape: Shape, dtype: Any) -> Array:
    """Allocate a kernel's result on a cache line.

    A small one is not aligned, since that is not worth the microsecond that it takes.
    """
    length = math.prod(shape) * (dtype := np.dtype(dtype)).itemsize
    if (allocate := ALLOCATOR.get()) and (lease := allocate(max(length, 1))) is not None:
        return np.ndarray(shape, dtype, lease)
    if length < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    raw = np.empty(length + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -address_of(raw) % _CACHE_LINE)


class FlatBuffer:
    """One array, `flat`, and `views` of its consecutive parts by name."""

    def __init__(self, shapes: Mapping[str, Shape], dtype: Any, xp: Any = np) -> None:
        self.flat = aligned_zeros(sum(map(math.prod, shapes.values())), dtype, xp)
        self.offsets: dict[str, int] = {}
        self.views: dict[str, Array] = {}
        offset = 0
        for name, shape in shapes.items():
            self.offsets[name] = offset
            self.views[name] = self.flat[offset : offset + math.prod(shape)].reshape(shape)
            offset += math.prod(shape)

    def zeros_like(self) -> "FlatBuffer":
        """Make a buffer of zeros with the same names, shapes, dtype and device."""
        shapes = {name: view.shape for name, view in self.views.items()}
        return FlatBuffer(shapes, self.flat.dtype, namespace(self.flat))

    def assign(self, arrays: Mapping[str, Array]) -> None:
        """Copy an array, from the host or the device, into every view."""
        xp = namespace(self.flat)
        for name, view in self.views.items():
            view[...] = xp.asarray(arrays[name])
