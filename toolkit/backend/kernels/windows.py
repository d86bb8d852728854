"""Max pooling. Threads share the examples.

Arrays are flat, and `shape` is that of the images.
`windows` is (size, stride, dilation, padding before, count), each for the height and the width.
"""

from typing import Any

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.kernels.lanes import filled, if_above, if_equal, load_some, store_some, width
from toolkit.backend.kernels.scalar import inlined, kernel
from toolkit.backend.kernels.team import ELEMENTS_PER_THREAD, job, portion, share


@inlined()
def _inside(windows: Any, shape: Any, axis: int, place: int) -> tuple[int, int, int]:
    """Along one axis: where a window starts, and the first and the end of its pixels."""
    start = place * windows[1][axis] - windows[3][axis]
    return start, max(start, 0), min(start + windows[0][axis], shape[1 + axis])


@job
def _pool(
    images: Array, shape: Any, windows: Any, peaks: Array, winners: Array, part: int, parts: int
) -> None:
    """A winner is the place in its window, as a float."""
    count, channels = windows[4], shape[3]
    first, last = portion(shape[0], part, parts)
    lowest, to = filled(images, -np.inf), first * count[0] * count[1] * channels
    for n in range(first, last):
        for row in range(count[0]):
            top, y0, y1 = _inside(windows, shape, 0, row)
            for column in range(count[1]):
                left, x0, x1 = _inside(windows, shape, 1, column)
                for c in range(0, channels, width(images)):
                    peak, winner = lowest, filled(images, -1)
                    for y in range(y0, y1):
                        for x in range(x0, x1):
                            at = ((n * shape[1] + y) * shape[2] + x) * channels + c
                            value = load_some(images, at, 0, channels - c, lowest)
                            place = filled(images, (y - top) * windows[0][1] + x - left)
                            winner = if_above(value, peak, place, winner)
                            peak = if_above(value, peak, value, peak)
                    store_some(peaks, to + c, 0, channels - c, peak)
                    store_some(winners, to + c, 0, channels - c, winner)
                to += channels


@job
def _unpool(
    slopes: Array, winners: Array, shape: Any, windows: Any, images: Array, part: int, parts: int
) -> None:
    size, count, channels = windows[0], windows[4], shape[3]
    first, last = portion(shape[0], part, parts)
    zero, source, each = (
        filled(images, 0),
        first * count[0] * count[1] * channels,
        images.size // shape[0],
    )
    # Then each pixel is in just one window, and need not be cleared or read.
    tiled = size == windows[1] and size[0] * count[0] == shape[1] and size[1] * count[1] == shape[2]
    tiled = tiled and windows[3] == (0, 0)
    for n in range(first, last):
        for k in range(0, 0 if tiled else each, width(images)):
            store_some(images, n * each + k, 0, each - k, zero)
        for row in range(count[0]):
            top, y0, y1 = _inside(windows, shape, 0, row)
            for column in range(count[1]):
                left, x0, x1 = _inside(windows, shape, 1, column)
                for c in range(0, channels, width(images)):
                    slope = load_some(slopes, source + c, 0, channels - c, zero)
                    winner = load_some(winners, source + c, 0, channels - c, zero)
                    for y in range(y0, y1):
                        for x in range(x0, x1):
                            at = ((n * shape[1] + y) * shape[2] + x) * channels + c
                            place = filled(images, (y - top) * size[1] + x - left)
                            own = if_equal(winner, place, slope, zero)
                            if not tiled:
                                own = own + load_some(images, at, 0, channels - c, zero)
                            store_some(images, at, 0, channels - c, own)
                source += channels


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
