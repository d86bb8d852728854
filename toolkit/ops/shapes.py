"""Ops that move values without changing them."""

import itertools
from collections.abc import Iterable, Sequence
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from toolkit.autodiff import OPS, Differentiated, Operand, Tensor, fused, op, value_of
from toolkit.autodiff.check import constant
from toolkit.backend import Array, Shape, namespace
from toolkit.backend.arrays import aligned_empty, on_device_of
from toolkit.backend.cpu.jobs import kernels
from toolkit.backend.cuda.graph import being_captured
from toolkit.backend.cuda.ranges import IndexRange
from toolkit.backend.cuda.registry import has_cuda_kernel
from toolkit.backend.elementwise import contiguous, copy_into, reshaped, take_rows, zeros
from toolkit.backend.recording import current_recording, launching
from toolkit.ops.arithmetic import sum_to


def _reshaped(x: Array, y: Array) -> Differentiated:
    return y, lambda dy: (reshaped(dy, x.shape),)


@op
@launching
def reshape(x: Operand, shape: int | Sequence[int]) -> Differentiated:
    """Return the same values in a new shape.

    Args:
        x: The input, of any shape.
        shape: The new shape, in which one size may be −1.
    """
    return _reshaped(x, reshaped(x, shape))


@op
@launching
def squeeze(x: Operand, axis: int | tuple[int, ...] | None = None) -> Differentiated:
    """Remove axes of size 1.

    Args:
        x: The input, of any shape.
        axis: The axis or axes to remove, or None for all of size 1.
    """
    return _reshaped(x, x.squeeze(axis))


@op
@launching
def expand_dims(x: Operand, axis: int | tuple[int, ...]) -> Differentiated:
    """Insert axes of size 1.

    Args:
        x: The input, of any shape.
        axis: The position, or the positions, of the new axes in the result.
    """
    return _reshaped(x, namespace(x).expand_dims(x, axis))


def stop_gradient(x: Operand) -> Array:
    """Return the values of x, of any shape, as a constant through which no gradient flows.

    The gradient check treats them as a constant too.
    """
    return constant(value_of(x).real)


def constant_like(values: Any, x: Operand) -> Operand:
    """Convert values to a constant with the device and the dtype of another operand.

    Args:
        values: Numbers or a NumPy array, of any shape. A tensor stays as it is.
        x: The tensor or array to match.
    """
    if isinstance(values, Tensor):
        return values
    data = x.data if isinstance(x, Tensor) else x
    dtype = data.dtype if np.iscomplexobj(values) else data.real.dtype
    if (graph := being_captured()) and namespace(values) is np is not namespace(data):
        return graph.constant(values, dtype)
    converted = on_device_of(data, values, dtype)
    if recording := current_recording():
        recording.check(values)
        if isinstance(values, np.ndarray):
            return contiguous(values, dtype) if converted is not values else values
        recording.know(converted)
    return converted


def flatten(x: Operand) -> Operand:
    """Flatten each example: x [N, ...] becomes [N, features]."""
    return x if x.ndim == 2 else reshape(x, (len(x), -1))


@op
@launching
def transpose(x: Operand, axes: Sequence[int] | None = None) -> Differentiated:
    """Permute the axes.

    Args:
        x: The input, of any shape.
        axes: A permutation of the axes, as in NumPy, or None to reverse them.
    """
    order = range(x.ndim)[::-1] if axes is None else axes
    y = x.transpose(tuple(order))
    inverse = sorted(range(x.ndim), key=lambda position: order[position] % x.ndim)
    return y, lambda dy: (dy.transpose(inverse),)


@op
@launching
def swapaxes(x: Operand, axis1: int, axis2: int) -> Differentiated:
    """Exchange two axes.

    Args:
        x: The input, of any shape.
        axis1: The first axis.
        axis2: The second axis.
    """
    return x.swapaxes(axis1, axis2), lambda dy: (dy.swapaxes(axis1, axis2),)


@op
@launching
def broadcast_to(x: Operand, shape: Sequence[int]) -> Differentiated:
    """Broadcast x to a shape, by NumPy's rules.

    Args:
        x: Values whose shape broadcasts to `shape`.
        shape: The shape of the result.
    """
    return namespace(x).broadcast_to(x, shape), lambda dy: (sum_to(dy, x),)


@op
@has_cuda_kernel
def index(x: Operand, key: Any) -> Differentiated:
    """Compute `x[key]`. The gradients of a repeated index are summed.

    Args:
        x: The input, of any shape.
        key: Any NumPy index.
    """
    xp = namespace(x)
    parts = key if isinstance(key, tuple) else (key,)
    if xp is not np:
        _check_indices(x.shape, parts)

    def backward(dy: Array) -> tuple[Array]:
        dx = xp.zeros(x.shape, dy.dtype)
        if _is_basic(key):
            dx[key] = dy
        else:
            xp.add.at(dx, key, dy)
        return (dx,)

    return x[key], backward


def indices_along(axis: int, length: int) -> IndexRange:
    """Give the indices that an axis has, with NumPy's error for any other."""
    message = f"index {{}} is out of bounds for axis {axis} with size {length}"
    return IndexRange(-length, length, IndexError, message)


def _check_indices(shape: Shape, parts: Sequence[Any]) -> None:
    """Check the arrays and lists in an index, which CuPy would wrap around their axes."""
    parts = [np.asarray(x) if isinstance(x, list) else x for x in parts if x is not None]
    kinds = [x.dtype.kind if hasattr(x, "dtype") else "" for x in parts]
    spans = [x.ndim if kind == "b" else 1 for x, kind in zip(parts, kinds, strict=True)]
    axis = 0
    for part, kind, span in zip(parts, kinds, spans, strict=True):
        if kind in ("i", "u") and axis < len(shape):
            indices_along(axis, shape[axis]).check(namespace(part).asarray(part))
        axis += len(shape) - sum(spans) + 1 if part is ... else span


def _is_basic(key: Any) -> bool:
    """Say whether an index only takes a view."""
    parts = key if isinstance(key, tuple) else (key,)
    return all(type(part) in (int, slice, EllipsisType, NoneType) for part in parts)


@fused(index, launches=True)
def _index_fused(x: Array, key: Any) -> Differentiated | None:
    """Take a view, or rows of a table as an embedding does."""
    if (
        x.ndim == 2
        and isinstance(key, np.ndarray)
        and key.dtype.kind in "iu"
        and key.dtype.isnative
    ):
        return rows_of(x, key)
    if not (_is_basic(key) and isinstance(y := x[key], np.ndarray)):
        return None

    def backward(dy: Array) -> tuple[Array]:
        copy_into((dx := zeros(x.shape, dy.dtype))[key], dy)
        return (dx,)

    return y, backward


def rows_of(table: Array, places: Array) -> Differentiated:
    """Take rows of a matrix with the CPU's jobs."""

    def backward(dy: Array) -> tuple[Array]:
        dtable, rows = zeros(table.shape, table.dtype), contiguous(dy, table.dtype)
        kernels.arrays.add_rows(
            1, rows.reshape(-1, table.shape[1]), contiguous(places).ravel(), dtable
        )
        return (dtable,)

    return take_rows(table, places), backward


@op
def join(*parts: Operand, axis: int) -> Differentiated:
    """Concatenate operands: the op behind `concatenate` and `stack`."""
    xp = namespace(parts[0])
    y = xp.concatenate(parts, axis)
    cuts = list(itertools.accumulate(part.shape[axis] for part in parts[:-1]))
    return y, lambda dy: xp.split(dy, cuts, axis)


@fused(join, launches=True)
def _join_fused(*parts: Array, axis: int) -> Differentiated | None:
    first = parts[0]
    if not all(
        type(x) is np.ndarray and (x.dtype, x.ndim) == (first.dtype, first.ndim) for x in parts
    ):
        return None
    if axis not in range(-first.ndim, first.ndim):
        return None
    before, after = first.shape[: (axis := axis % first.ndim)], first.shape[axis + 1 :]
    if any(x.shape != (*before, x.shape[axis], *after) for x in parts):
        return None  # The plain code words the error.
    *cuts, length = itertools.accumulate(part.shape[axis] for part in parts)
    y = aligned_empty((*before, length, *after), first.dtype)
    for place, part in zip(np.split(y, cuts, axis), parts, strict=True):
        copy_into(place, part)
    return y, lambda dy: np.split(dy, cuts, axis)


def concatenate(parts: Sequence[Operand], axis: int = 0) -> Operand:
    """Concatenate operands along an existing axis.

    Args:
        parts: Operands whose shapes differ in `axis` alone.
        axis: The axis to join along.
    """
    return join(*parts, axis=axis)


def stack(parts: Sequence[Operand], axis: int = 0) -> Operand:
    """Stack operands along a new axis.

    Args:
        parts: Operands of one shape.
        axis: The position of the new axis in the result.
    """
    return join(*(expand_dims(part, axis) for part in parts), axis=axis)


def split(x: Operand, sections: int | Sequence[int], axis: int = 0) -> list[Operand]:
    """Split an operand into a list of parts, as `np.split` does.

    Args:
        x: The input, of any shape.
        sections: The number of equal parts, or the indices to split at.
        axis: The axis to split along.
    """
    size = x.shape[axis]
    if not isinstance(sections, Iterable):
        if sections < 1 or size % sections:
            raise ValueError(f"an axis of {size} cannot be split into {sections} equal parts.")
        sections = [size // sections * part for part in range(1, sections)]
    leading = (slice(None),) * (axis % x.ndim)
    bounds = itertools.pairwise([0, *sections, size])
    return [index(x, (*leading, slice(start, stop))) for start, stop in bounds]


# So that NumPy's functions of these names work on tensors too.
OPS.update(concatenate=concatenate, stack=stack, split=split, ravel=lambda x: reshape(x, -1))
