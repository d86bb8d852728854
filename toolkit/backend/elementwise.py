"""Copies, arithmetic and sums on arrays of any kind, in a way that a recording can repeat.

Copies and arithmetic are exact, so outside a recording NumPy does the small ones, to the same bits.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from toolkit.backend.arrays import Array, Shape, aligned_empty, namespace
from toolkit.backend.cpu.jobs import Address, kernels
from toolkit.backend.cpu.thread_pool import parts_for
from toolkit.backend.cuda import sums
from toolkit.backend.device import active_backend
from toolkit.backend.recording import computed, current_recording, in_python

OPERATIONS = (np.positive, np.add, np.subtract, np.multiply, np.divide)
"""What the CPU's elementwise job can do, by its number there."""

_AXES = 4
_WORTH_SHARING = 1 << 16
_LONG_RUN = 512


def _is_native(x: Any) -> bool:
    """Say whether the active backend's jobs can take an array."""
    backend = active_backend()
    is_float = type(x) is np.ndarray and x.dtype.char in "fd" and x.dtype.isnative
    return bool(is_float and backend and backend.owns_products and x.size)


def arithmetic(operation: Any, a: Any, b: Any, out: Array | None = None) -> Array:
    """Compute `operation(a, b)`, for one of OPERATIONS. Either operand may be a number."""
    if out is None:
        is_fused = (backend := active_backend()) and backend.owns_products
        arrays = [each for each in (a, b) if type(each) is np.ndarray]
        if not (
            is_fused
            and arrays
            and len(arrays) + isinstance(a, _NUMBERS) + isinstance(b, _NUMBERS) == 2
        ):
            return _OPERATORS[operation](a, b)
        same = len(arrays) == 1 or a.shape == b.shape
        shape = arrays[0].shape if same else np.broadcast(a, b).shape
        kind = np.result_type(a, b)
        out = aligned_empty(shape, float if operation is np.divide and kind.kind in "biu" else kind)
    if operation in (np.add, np.multiply) and not isinstance(a, np.ndarray):
        a, b = b, a  # The job is quickest with a number second.
    if not _launch(operation, out, a, b):
        in_python(partial(operation, a, b, out=out))
    return out


_NUMBERS = (np.generic, int, float)
_OPERATORS = {
    np.add: lambda a, b: a + b,
    np.subtract: lambda a, b: a - b,
    np.multiply: lambda a, b: a * b,
    np.divide: lambda a, b: a / b,
}
plus, minus, times, over = (partial(arithmetic, each) for each in _OPERATORS)


def negated(x: Any) -> Any:
    """Compute −x."""
    return times(x, -1) if _is_native(x) else computed(lambda: [-x])[0]


def copy_into(out: Array, x: Any) -> Array:
    """Do `out[...] = x`, and give `out`."""
    if not _launch(np.positive, out, x, x):
        in_python(partial(out.__setitem__, ..., x))
    return out


def contiguous(x: Array, dtype: Any = None) -> Array:
    """Give an array in C's order and perhaps another type. It is copied only if need be."""
    if isinstance(x, np.ndarray) and x.flags.c_contiguous and (dtype is None or x.dtype == dtype):
        return x
    return copy_into(aligned_empty(x.shape, dtype or x.dtype), x)


def reshaped(x: Array, shape: Any) -> Array:
    """Compute `x.reshape(shape)`."""
    y = x.reshape(shape)
    is_copy = current_recording() is not None and not np.may_share_memory(x, y)
    return contiguous(x).reshape(shape) if is_copy else y


def zeros(shape: Shape, dtype: Any, xp: Any = np) -> Array:
    """Allocate zeros, which a recording makes anew in each step."""
    return xp.zeros(shape, dtype) if xp is not np else copy_into(aligned_empty(shape, dtype), 0)


def repeated(vectors: Array, size: int) -> Array:
    """Tile the last axis of `vectors`, so that a loop over `size` elements has long runs."""
    *outer, length = vectors.shape
    if (count := repeats(length, size)) == 1:
        return contiguous(vectors)
    tiled = copy_into(aligned_empty((*outer, count, length), vectors.dtype), vectors[..., None, :])
    return tiled.reshape(*outer, -1)


def repeats(length: int, size: int) -> int:
    """Decide how many times `repeated` tiles a vector."""
    return max(1, _LONG_RUN // length) if size > _LONG_RUN**2 // 16 else 1


def _launch(operation: Any, out: Array, *operands: Any) -> bool:
    """Run the elementwise job, if it can and if that is worth it. Says whether it did."""
    if (out.size < _WORTH_SHARING and current_recording() is None) or not _is_native(out):
        return False
    arrays = [x if isinstance(x, np.ndarray) else np.array(x, out.dtype) for x in operands]
    if any(x.dtype != out.dtype for x in arrays):
        return False
    strides = [np.broadcast_to(x, out.shape).strides for x in (out, *arrays)]
    axes: list[list[int]] = []
    for size, *steps in zip(out.shape, *strides, strict=True):
        if axes and axes[-1][1:] == [size * step for step in steps]:
            axes[-1] = [axes[-1][0] * size, *steps]
        elif size > 1:
            axes.append([size, *steps])
    if len(axes) > _AXES:
        return False
    shape, *strides = zip(*[[1, 0, 0, 0]] * (_AXES - len(axes)), *axes, strict=True)
    described = [(Address(x), *each) for x, each in zip((out, *arrays), strides, strict=True)]
    job = kernels.arrays.elementwise.of(out.dtype.type)
    job(parts_for(out.size), OPERATIONS.index(operation), shape, *described)
    return True


def total(
    x: Array, axis: Any = None, keepdims: bool = False, mean: bool = False, out: Array = None
) -> Array:
    """Compute `x.sum(axis)`, or `x.mean(axis)`. The result may be written to `out`."""
    backend = active_backend()
    is_on_gpu = namespace(x) is not np and backend and backend.fused and x.dtype.char in "fd"
    if _is_native(x) or (is_on_gpu and x.size):
        axes = tuple(sorted(range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)))
        count = math.prod(x.shape[k] for k in axes)
        if is_on_gpu and (y := sums.sum_over(x, axes, 1 / count if mean else 1.0)) is not None:
            return y if keepdims else y.squeeze(axes)
        if not is_on_gpu and (rows := _as_three_axes(x.shape, axes)):
            kept = [(k, size) for k, size in enumerate(x.shape) if keepdims or k not in axes]
            shape = tuple(1 if k in axes else size for k, size in kept)
            y = out if is_place_for(out, shape, x.dtype) else aligned_empty(shape, x.dtype)
            given = contiguous(x).reshape(rows), x.dtype.type(count if mean else 1)
            kernels.arrays.add_up(parts_for(x.size), *given, y.reshape(rows[0], rows[2]))
            return y
    return computed(lambda: [(x.mean if mean else x.sum)(axis=axis, keepdims=keepdims)])[0]


def _as_three_axes(shape: Shape, axes: tuple[int, ...]) -> Shape | None:
    """Give the shape [before, summed, after], if the axes to sum are neighbours and suit the job.

    A long sum along the last axis is left to NumPy, whose pairwise order is more exact.
    """
    long = [k for k in axes if shape[k] > 1] or [len(shape)]
    before, between, after = shape[: long[0]], shape[long[0] : long[-1] + 1], shape[long[-1] + 1 :]
    sizes = tuple(map(math.prod, (before, between, after)))
    is_adjacent = sizes[1] == math.prod(shape[k] for k in axes)
    return sizes if is_adjacent and (sizes[2] > 1 or sizes[1] <= _LONG_RUN) else None


def is_place_for(out: Array | None, shape: Shape, dtype: Any) -> bool:
    """Say whether a job can write a result straight into `out`."""
    return out is not None and (out.shape, out.dtype) == (shape, dtype) and out.flags.carray


def take_rows(table: Array, rows: Array) -> Array:
    """Compute `table[rows]` for int64 rows. A replay stops at one that is negative or too large."""
    if (recording := current_recording()) is None or not (table.size and rows.size):
        return computed(lambda: [table.take(rows, axis=0)])[0]
    y, status = aligned_empty(rows.shape + table.shape[1:], table.dtype), aligned_empty((1,), float)
    source = Address(contiguous(table)), len(table), table[0].nbytes
    kernels.arrays.take_rows(
        parts_for(y.size), source, contiguous(rows).ravel(), Address(y), status
    )
    recording.stop_unless_finite(status)
    if np.isnan(status[0]):  # NumPy counts a negative row from the end, and refuses one beyond it.
        recording.is_complete = False
        return table.take(rows, axis=0)
    return y
