"""Tables through which kernels find the pixels of a window, so that none has to be copied."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from toolkit.backend import Array, Shape
from toolkit.ops.windows import Pair, Windows

NO_POOLING = (np.zeros((0, 1), np.int64), 1, 1, False)
# Small images are taken several at a time, until a product has this many rows.
_FEWEST_ROWS = 192


class Transposed(NamedTuple):
    """The tables for the input's gradient, which is a convolution of the padded output's.

    Under a stride, pixels fall into phases, each reached by some places of the window alone. A row
    of `phases` is (pixels of an example, depth, channels, three starts in `offsets`, the first row
    of its filters). `places` lists the window's places, phase after phase.
    """

    margins: tuple[int, ...]
    phases: Array
    offsets: Array
    places: Array
    covers: bool


class Patches(NamedTuple):
    """The tables of one convolution, whose kernels take `group` examples at a time.

    `tables` is (the padding's layout, each window's corner, each tap, each row of a result).
    `scratch` is the length of each of a thread's scratch arrays.
    """

    group: int
    tables: tuple[Any, ...]
    transposed: Transposed
    scratch: int


@functools.lru_cache(maxsize=256)
def patches_of(shape: Shape, windows: Windows, outputs: int, itemsize: int) -> Patches:
    """Make a convolution's tables for examples of one `shape`. Offsets are in bytes."""
    (height, width, channels), count = shape, math.prod(windows.grid)
    group = -(-_FEWEST_ROWS // count)
    starts = [np.arange(n) * stride for n, stride in zip(windows.grid, windows.stride, strict=True)]
    taps = [np.arange(n) * gap for n, gap in zip(windows.size, windows.dilation, strict=True)]
    extent = [max(starts[k][-1] + taps[k][-1] + 1, windows.before[k] + shape[k]) for k in range(2)]
    layout = _layout((height, width), channels, windows.before, extent)
    corners = _offsets(group, starts[0], starts[1], extent, channels)
    within = (
        _offsets(1, taps[0], taps[1], extent, channels)[:, None] + np.arange(channels)
    ).ravel()
    lines = np.arange(max(len(corners), len(within))) * outputs
    transposed = _transposed(shape, windows, outputs, group, itemsize)
    scratch = group * max(layout[4], transposed.margins[4], count * outputs)
    tables = layout, *(each * itemsize for each in (corners, within, lines))
    return Patches(group, tables, transposed, -(-scratch // 16) * 16)


def _transposed(
    shape: Shape, windows: Windows, outputs: int, group: int, itemsize: int
) -> Transposed:
    """Make the tables for the input's gradient."""
    margin = tuple(
        (n - 1) * gap // stride
        for n, gap, stride in zip(windows.size, windows.dilation, windows.stride, strict=True)
    )
    lasts = [(shape[k] - 1 + windows.before[k]) // windows.stride[k] for k in range(2)]
    extent = [margin[k] + max(windows.grid[k], lasts[k] + 1) for k in range(2)]
    phases, parts, places = [], [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    for rows, columns in itertools.product(
        _phases(windows, 0, shape[0]), _phases(windows, 1, shape[1])
    ):
        pixels, nearest, taps, behind = zip(rows, columns, strict=True)
        shifts = _offsets(1, margin[0] - behind[0], margin[1] - behind[1], extent, outputs)
        own = [
            _offsets(group, *nearest, extent, outputs),
            (shifts[:, None] + np.arange(outputs)).ravel(),
            _offsets(group, *pixels, shape[:2], shape[2]),
        ]
        starts = sum(map(len, parts)) + np.cumsum([0, len(own[0]), len(own[1])])
        filters = sum(map(len, places)) * outputs
        phases.append([len(own[0]) // group, len(own[1]), shape[2], *starts, filters])
        parts += own
        places.append(_offsets(1, *taps, windows.size, 1))
    return Transposed(
        _layout(windows.grid, outputs, margin, extent),
        np.array(phases, np.int64).reshape(-1, 7),
        np.concatenate(parts) * itemsize,
        np.concatenate(places),
        sum(phase[0] for phase in phases) == shape[0] * shape[1],
    )


def _phases(windows: Windows, axis: int, length: int) -> list[tuple[Array, ...]]:
    """List the phases along one axis.

    Each has some pixels, the last window that starts at or before each, the taps that reach them,
    and how many windows before that one each of these taps belongs to.
    """
    stride, found = windows.stride[axis], []
    nearest, phase = np.divmod(np.arange(length) + windows.before[axis], stride)
    behind, reached = np.divmod(np.arange(windows.size[axis]) * windows.dilation[axis], stride)
    for each in sorted(set(phase) & set(reached)):
        pixels, taps = np.flatnonzero(phase == each), np.flatnonzero(reached == each)
        found.append((pixels, nearest[pixels], taps, behind[taps]))
    return found


def _offsets(examples: int, rows: Array, columns: Array, extent: Any, channels: int) -> Array:
    """List the offset of every example, row and column, in images whose size is `extent`."""
    lines = np.arange(examples)[:, None] * extent[0] + rows
    return (lines[..., None] * extent[1] + columns).ravel() * channels


def _layout(size: Pair, channels: int, before: Any, extent: Any) -> tuple[int, ...]:
    """Describe where an image lies within its padding, as `kernels.convolution.pad` takes it."""
    line = extent[1] * channels
    layout = (
        size[0],
        size[1] * channels,
        before[0] * line + before[1] * channels,
        line,
        extent[0] * line,
    )
    return tuple(map(int, layout))


@functools.lru_cache(maxsize=256)
def pooling_of(shape: Shape, windows: Windows) -> tuple[Any, ...]:
    """Make the `pooling` tuple of `kernels.windows`, for examples of one `shape`.

    A place in the padding stands for the nearest pixel, which is in the same window.
    """
    rows, columns = (
        (
            np.arange(windows.grid[k])[:, None] * windows.stride[k]
            + np.arange(windows.size[k])
            - windows.before[k]
        ).clip(0, shape[k] - 1)
        for k in range(2)
    )
    pixels = (rows[:, None, :, None] * shape[1] + columns[:, None]).reshape(
        math.prod(windows.grid), -1
    )
    tiled = np.array_equal(np.sort(pixels, axis=None), np.arange(shape[0] * shape[1]))
    return np.ascontiguousarray(pixels * shape[2]), math.prod(shape), shape[2], tiled
