"""Gathering and pooling over sliding windows. Threads share the examples.

Arrays are flat, and `shape` is that of the images.
`windows` is (size, stride, dilation, padding before, count), each for the height and the width.
"""

from typing import Any

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.kernels.scalar import inlined, kernel
from toolkit.backend.kernels.team import ELEMENTS_PER_THREAD, job, portion, share


@inlined()
def _pixel(windows: Any, shape: Any, n: int, row: int, column: int, i: int, j: int) -> Any:
    """Where, in the flat images, place (i, j) of a window starts; -1 in the padding."""
    _, stride, dilation, before, _ = windows
    y = row * stride[0] + i * dilation[0] - before[0]
    x = column * stride[1] + j * dilation[1] - before[1]
    inside = (y >= 0) & (y < shape[1]) & (x >= 0) & (x < shape[2])
    return ((n * shape[1] + y) * shape[2] + x) * shape[3] if inside else -1


@inlined()
def _at(start: int, offset: int) -> Any:
    """An unsigned index, which spares the check for a negative one and lets the loop vectorise."""
    return np.uint64(start + offset)


@job
def _gather(images: Array, shape: Any, windows: Any, patches: Array, part: int, parts: int) -> None:
    size, count, channels = windows[0], windows[4], shape[3]
    first, last = portion(shape[0], part, parts)
    to = first * (patches.size // shape[0])
    for n in range(first, last):
        for row, column, i, j in np.ndindex(count[0], count[1], size[0], size[1]):
            start = _pixel(windows, shape, n, row, column, i, j)
            if start < 0:
                for c in range(channels):
                    patches[_at(to, c)] = 0
            else:
                for c in range(channels):
                    patches[_at(to, c)] = images[_at(start, c)]
            to += channels


@job
def _scatter(
    patches: Array, shape: Any, windows: Any, images: Array, part: int, parts: int
) -> None:
    size, count, channels = windows[0], windows[4], shape[3]
    first, last = portion(shape[0], part, parts)
    source, each = first * (patches.size // shape[0]), images.size // shape[0]
    for n in range(first, last):
        images[n * each : (n + 1) * each] = 0
        for row, column, i, j in np.ndindex(count[0], count[1], size[0], size[1]):
            start = _pixel(windows, shape, n, row, column, i, j)
            for c in range(channels if start >= 0 else 0):
                images[_at(start, c)] += patches[_at(source, c)]
            source += channels


@job
def _pool(
    images: Array, shape: Any, windows: Any, peaks: Array, winners: Array, part: int, parts: int
) -> None:
    size, count, channels = windows[0], windows[4], shape[3]
    first, last = portion(shape[0], part, parts)
    to = first * (peaks.size // shape[0])
    for n, row, column in np.ndindex(last - first, count[0], count[1]):
        for c in range(channels):
            peaks[_at(to, c)], winners[_at(to, c)] = -np.inf, -1
        for i, j in np.ndindex(size[0], size[1]):
            start = _pixel(windows, shape, first + n, row, column, i, j)
            for c in range(channels if start >= 0 else 0):
                value, peak = images[_at(start, c)], peaks[_at(to, c)]
                wins = (value > peak) | (value != value)
                peaks[_at(to, c)] = value if wins else peak
                winners[_at(to, c)] = i * size[1] + j if wins else winners[_at(to, c)]
        to += channels


@job
def _unpool(
    slopes: Array, winners: Array, shape: Any, windows: Any, images: Array, part: int, parts: int
) -> None:
    size, count, channels = windows[0], windows[4], shape[3]
    first, last = portion(shape[0], part, parts)
    source, each = first * (slopes.size // shape[0]), images.size // shape[0]
    zero = slopes.dtype.type(0)
    for n in range(first, last):
        images[n * each : (n + 1) * each] = 0
        for row, column in np.ndindex(count[0], count[1]):
            for i, j in np.ndindex(size[0], size[1]):
                start, place = (
                    _pixel(windows, shape, n, row, column, i, j),
                    np.int32(i * size[1] + j),
                )
                for c in range(channels if start >= 0 else 0):
                    slope = slopes[_at(source, c)]
                    images[_at(start, c)] += slope if winners[_at(source, c)] == place else zero
            source += channels


@kernel
def gather(board: Array, images: Array, shape: Any, windows: Any, patches: Array) -> None:
    share(board, patches.size // ELEMENTS_PER_THREAD, _gather((images, shape, windows, patches)))


@kernel
def scatter(board: Array, patches: Array, shape: Any, windows: Any, images: Array) -> None:
    share(board, patches.size // ELEMENTS_PER_THREAD, _scatter((patches, shape, windows, images)))


@kernel
def pool(
    board: Array, images: Array, shape: Any, windows: Any, peaks: Array, winners: Array
) -> None:
    share(
        board, images.size // ELEMENTS_PER_THREAD, _pool((images, shape, windows, peaks, winners))
    )


@kernel
def unpool(
    board: Array, slopes: Array, winners: Array, shape: Any, windows: Any, images: Array
) -> None:
    share(
        board,
        images.size // ELEMENTS_PER_THREAD,
        _unpool((slopes, winners, shape, windows, images)),
    )
