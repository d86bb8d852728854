"""Kernels that work row by row: norms over the last axis, and rope."""

from typing import Any

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.cpu.intrinsics.calls import clear, portion
from toolkit.backend.cpu.intrinsics.lanes import filled, load_some, store_some
from toolkit.backend.cpu.intrinsics.lanes import width as lanes_of
from toolkit.backend.cpu.intrinsics.scalar import accumulate


def normalize(
    x: Array,
    weight: Array,
    bias: Array,
    eps: Any,
    centre: int,
    y: Array,
    moments: Array,
    part: int,
    parts: int,
) -> None:
    """Normalise each row of x into y. `moments` gets its mean and the factor that scales it."""
    width, real = x.shape[1], x.dtype.type
    first, last = portion(len(x), part, parts)
    for i in range(np.uint64(first), np.uint64(last)):
        mean = squares = real(0)
        for j in range(width if centre else 0):
            mean = accumulate(mean, x[i, j])
        mean /= real(width)
        for j in range(width):
            squares = accumulate(squares, (x[i, j] - mean) * (x[i, j] - mean))
        scale = real(1) / np.sqrt(squares / real(width) + eps)
        moments[i, 0], moments[i, 1] = mean, scale
        for j in range(width):
            y[i, j] = (x[i, j] - mean) * scale * weight[j] + bias[j]


def normalize_gradient(
    dy: Array,
    x: Array,
    weight: Array,
    moments: Array,
    centre: int,
    dx: Array,
    sums: Array,
    part: int,
    parts: int,
) -> None:
    """Compute dx, and each thread's `sums` for the gradients of the weight and of the bias.

    `sums` is [threads, 2 or more, width]. With a width of 0, those two are skipped.
    """
    width, real, dweight, dbias = x.shape[1], x.dtype.type, sums[part, 0], sums[part, 1]
    clear(sums[part])
    first, last = portion(len(x), part, parts)
    for i in range(np.uint64(first), np.uint64(last)):
        mean, scale = moments[i, 0], moments[i, 1]
        level = along = real(0)
        for j in range(width):
            level = accumulate(level, dy[i, j] * weight[j])
            along = accumulate(along, dy[i, j] * weight[j] * (x[i, j] - mean) * scale)
        level, along = level / real(width) if centre else real(0), along / real(width)
        for j in range(width):
            unit = (x[i, j] - mean) * scale
            dx[i, j] = scale * (dy[i, j] * weight[j] - level - unit * along)
        for j in range(len(dweight)):
            dweight[j] += dy[i, j] * ((x[i, j] - mean) * scale)
        for j in range(len(dbias)):
            dbias[j] += dy[i, j]


def rotate(x: Array, table: Array, sign: Any, heads: int, y: Array, part: int, parts: int) -> None:
    """Apply rope to the first `heads` of x, [N, T, heads, d], and copy the rest.

    `table` is [cos and sin, T, d/2]. A `sign` of −1 rotates back. y may be x.
    """
    (_, length, count, size), half = x.shape, table.shape[2]
    zero, direction = filled(x, 0), filled(x, sign)
    first, last = portion(len(x) * length, part, parts)
    for row in range(first, last):
        for j in range(0, half, lanes_of(x)):
            cos = load_some(table, row % length * half + j, 0, half - j, zero)
            sin = (
                load_some(table, (length + row % length) * half + j, 0, half - j, zero) * direction
            )
            for head in range(count):
                at = (row * count + head) * size + j
                low = load_some(x, at, 0, half - j, zero)
                high = load_some(x, at + half, 0, half - j, zero)
                if head < heads:
                    low, high = low * cos - high * sin, high * cos + low * sin
                store_some(y, at, 0, half - j, low)
                store_some(y, at + half, 0, half - j, high)
