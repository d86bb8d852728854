"""Kernels that work row by row: attention's softmax, norms over the last axis, and rope."""

from typing import Any

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.kernels.scalar import accumulate, exp, kernel
from toolkit.backend.kernels.team import ELEMENTS_PER_THREAD, job, portion, share


@job
def _softmax(scores: Array, scale: Any, repeats: int, y: Array, part: int, parts: int) -> None:
    count, rows, keys = scores.shape
    real = scores.dtype.type
    first, last = portion(count, part, parts)
    for n in range(first, last):
        for i in range(rows):
            seen = i // repeats + keys - rows // repeats + 1 if repeats else keys
            peak = scores[n, i, 0]
            for j in range(seen):
                peak = scores[n, i, j] if scores[n, i, j] > peak else peak
            # Whole rows vectorise better than the ragged parts that are seen.
            total = real(0)
            for j in range(keys):
                weight = exp((scores[n, i, j] - peak) * scale)
                y[n, i, j] = weight if j < seen else real(0)
                total = accumulate(total, y[n, i, j])
            inverse = real(1) / total
            for j in range(keys):
                y[n, i, j] *= inverse


@kernel
def softmax(board: Array, scores: Array, scale: Any, repeats: int, y: Array) -> None:
    """Causal unless `repeats`, the rows for each query, is 0."""
    share(board, 4 * y.size // ELEMENTS_PER_THREAD, _softmax((scores, scale, repeats, y)))


@job
def _softmax_gradient(dy: Array, y: Array, scale: Any, dx: Array, part: int, parts: int) -> None:
    count, rows, keys = y.shape
    first, last = portion(count, part, parts)
    for n in range(first, last):
        for i in range(rows):
            expected = y.dtype.type(0)
            for j in range(keys):
                expected = accumulate(expected, dy[n, i, j] * y[n, i, j])
            for j in range(keys):
                dx[n, i, j] = scale * y[n, i, j] * (dy[n, i, j] - expected)


@kernel
def softmax_gradient(board: Array, dy: Array, y: Array, scale: Any, dx: Array) -> None:
    share(board, y.size // ELEMENTS_PER_THREAD, _softmax_gradient((dy, y, scale, dx)))


@kernel
def normalize(
    x: Array, weight: Array, bias: Array, eps: Any, centre: bool, y: Array, moments: Array
) -> None:
    """`moments` gets each row's mean and the factor that scales it."""
    rows, width = x.shape
    real = x.dtype.type
    for i in range(rows):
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


@kernel
def normalize_gradient(
    dy: Array, x: Array, weight: Array, moments: Array, centre: bool, dx: Array, daffine: Array
) -> None:
    """Adds the gradients of the weight and of the bias to the two rows of `daffine`."""
    rows, width = x.shape
    real = x.dtype.type
    for i in range(rows):
        mean, scale = moments[i, 0], moments[i, 1]
        level = along = real(0)
        for j in range(width):
            level = accumulate(level, dy[i, j] * weight[j])
            along = accumulate(along, dy[i, j] * weight[j] * (x[i, j] - mean) * scale)
        level, along = level / real(width) if centre else real(0), along / real(width)
        for j in range(width):
            unit = (x[i, j] - mean) * scale
            dx[i, j] = scale * (dy[i, j] * weight[j] - level - unit * along)
            daffine[0, j] += dy[i, j] * unit
            daffine[1, j] += dy[i, j]


@kernel
def turn(x: Array, cos: Array, sin: Array, y: Array) -> None:
    half = cos.shape[1]
    for n, t, head in np.ndindex(x.shape[:3]):
        for j in range(half):
            other = np.uint64(half + j)
            low, high = x[n, t, head, j], x[n, t, head, other]
            y[n, t, head, j] = low * cos[t, j] - high * sin[t, j]
            y[n, t, head, other] = high * cos[t, j] + low * sin[t, j]
