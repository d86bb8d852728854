"""Convolution in tiles that stay in the cache, with its bias and activation.

A thread takes whole examples, and goes through their lines of output a few at a time: it gathers
their patches, multiplies and activates. Patches are not kept, but gathered again on the way back.
Arrays are flat. `plan` is (the images' shape, the windows, the outputs, the lines in a tile), and
`entries` has the addresses of the product and of the activation.
"""

from typing import Any

from toolkit.backend.arrays import Array
from toolkit.backend.kernels.lanes import filled, load, load_some, store, store_some, width
from toolkit.backend.kernels.product import matrix, multiply
from toolkit.backend.kernels.scalar import helper, kernel
from toolkit.backend.kernels.team import call, job, portion, share


@helper
def _move(images: Array, plan: Any, first: int, last: int, patches: Array, back: bool) -> None:
    """Gather the patches of some lines, or with `back`, add them to the pixels that they cover."""
    (_, height, across, channels), (size, stride, dilation, before, count) = plan[:2]
    # Without dilation, a row of a window is one run of memory.
    runs, length = (1, size[1] * channels) if dilation[1] == 1 else (size[1], channels)
    zero, to = filled(images, 0), 0
    for line in range(first, last):
        n, top = line // count[0], line % count[0] * stride[0] - before[0]
        for column in range(count[1]):
            for i in range(size[0]):
                y = top + i * dilation[0]
                row = (n * height + y) * across * channels
                end = across * channels if 0 <= y < height else 0
                for run in range(runs):
                    x = (column * stride[1] - before[1] + run * dilation[1]) * channels
                    for k in range(0, length, width(images)):
                        low, high = -x - k, min(end - x, length) - k
                        pixels = load_some(images, row + x + k, low, high, zero)
                        if back:
                            store_some(
                                images, row + x + k, low, high, pixels + load(patches, to + k)
                            )
                        else:
                            store(
                                patches, to + k, pixels
                            )  # What spills over, the next run replaces.
                    to += length


@job
def _forward(
    entries: Any,
    plan: Any,
    x: Array,
    filters: Array,
    bias: Array,
    z: Array,
    y: Array,
    room: Array,
    part: int,
    parts: int,
) -> None:
    """`filters` are [depth, outputs]. `z` is empty, unless the way back needs the raw products."""
    shape, windows, outputs, lines = plan
    (down, across), depth = windows[4], filters.size // outputs
    patches, spare = room[part], room[part, -lines * across * outputs :]
    first, last = portion(shape[0], part, parts)
    for line in range(first * down, last * down, lines):
        end = min(line + lines, last * down)
        rows, start = (end - line) * across, line * across * outputs
        raw = z[start : start + rows * outputs] if z.size else spare[: rows * outputs]
        _move(x, plan, line, end, patches, False)
        multiply(
            entries[0],
            matrix(patches, depth, 1),
            matrix(filters, outputs, 1),
            matrix(raw, outputs, 1),
            (rows, outputs, depth),
            False,
        )
        call(entries[1], (raw, bias, y[start:]))


@job
def _backward(
    entries: Any,
    plan: Any,
    inputs: Any,
    dy: Array,
    dx: Array,
    sums: Any,
    room: Array,
    part: int,
    parts: int,
) -> None:
    """`weight` is [outputs, depth]. `sums` has each thread's for the filters and for the bias."""
    (shape, windows, outputs, lines), (x, weight, bias, saved) = plan, inputs
    (down, across), depth = windows[4], weight.size // outputs
    patches, dz = room[part], room[part, -lines * across * outputs :]
    first, last = portion(shape[0], part, parts)
    each, cleared = dx.size // shape[0], first
    for line in range(first * down, last * down, lines):
        end = min(line + lines, last * down)
        rows, start = (end - line) * across, line * across * outputs
        call(
            entries[1], (dy[start : start + rows * outputs], saved[start:], bias, dz, sums[1][part])
        )
        _move(x, plan, line, end, patches, False)
        slopes = matrix(dz, outputs, 1)
        multiply(
            entries[0],
            matrix(patches, 1, depth),
            slopes,
            matrix(sums[0][part], outputs, 1),
            (depth, outputs, rows),
            line > first * down,
        )
        if dx.size:
            reached = (end + down - 1) // down
            for k in range(cleared * each, reached * each, width(dx)):
                store_some(dx, k, 0, reached * each - k, filled(dx, 0))
            cleared = reached
            multiply(
                entries[0],
                slopes,
                matrix(weight, depth, 1),
                matrix(patches, depth, 1),
                (rows, depth, outputs),
                False,
            )
            _move(dx, plan, line, end, patches, True)


@kernel
def forward(
    board: Array,
    entries: Any,
    plan: Any,
    x: Array,
    filters: Array,
    bias: Array,
    z: Array,
    y: Array,
    room: Array,
) -> None:
    """`room` has a row for each thread."""
    share(board, len(room), _forward((entries, plan, x, filters, bias, z, y, room)))


@kernel
def backward(
    board: Array, entries: Any, plan: Any, inputs: Any, dy: Array, dx: Array, sums: Any, room: Array
) -> None:
    """`dx` is empty if it is not wanted."""
    share(board, len(room), _backward((entries, plan, inputs, dy, dx, sums, room)))
