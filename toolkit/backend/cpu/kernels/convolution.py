"""Convolution with its bias, activation and pooling, a few examples at a time, in the cache.

No patch is ever copied: the product reads padded images through tables of offsets, which
`toolkit.ops.cpu.patches` makes. Arrays are flat. `entries` has the addresses of that product, of
its method, of the activation, and of the rounding to bfloat16 or 0. `sizes` is (examples, examples
at a time, windows of one, depth, outputs). `scratch` is [parts, 4, length].
"""

from typing import Any

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.cpu.intrinsics.calls import address, call, clear, copy_bytes, portion
from toolkit.backend.cpu.intrinsics.scalar import inlined, subroutine
from toolkit.backend.cpu.kernels.product import in_panels, matrix, multiply
from toolkit.backend.cpu.kernels.windows import pool_some, unpool_some
from toolkit.backend.products import ADD, PACKED


@subroutine
def pad(images: Array, examples: Any, layout: Any, padded: Array, back: Any) -> None:
    """Copy some images into the middle of `padded`, or `back` from there. Its margins stay.

    `layout` is (lines, their length, where the first goes, a line's stride, an example's).
    """
    (lines, length, corner, line_stride, example_stride), size = layout, images.itemsize
    for n in range(examples):
        for line in range(lines):
            inner = address(images) + (n * lines + line) * length * size
            outer = address(padded) + (corner + n * example_stride + line * line_stride) * size
            copy_bytes((inner, outer, length * size) if back else (outer, inner, length * size))


@inlined()
def _through(array: Array, rows: Array, columns: Array) -> Any:
    """Give the matrix whose element (i, j) is rows[i] + columns[j] bytes into an array."""
    return address(array), address(rows), address(columns)


def forward(
    entries: Any, plan: Any, inputs: Any, results: Any, scratch: Array, part: int, parts: int
) -> None:
    """Do one thread's share of the forward pass. `plan` is (sizes, tables, pooling).

    `inputs` is (x, the filters as [depth, outputs] in panels, the bias). `results` is (y, what the
    backward pass needs), which is the pooling's winners, the raw products, or nothing. Without an
    activation's entry, the products are y.
    """
    (examples, group, windows, depth, outputs), (layout, corners, taps, lines), pooling = plan
    (x, filters, bias), (y, kept) = inputs, results
    padded, spare, peaks = scratch[part, 0], scratch[part, 1], scratch[part, 2]
    each, pools = len(y) // examples, len(pooling[0]) > 0
    first, last = portion(examples, part, parts)
    clear(padded[: group * layout[4]])
    for n in range(first, last, group):
        count = min(group, last - n)
        raw = (
            kept[n * each :] if len(kept) and not pools else spare if entries[2] else y[n * each :]
        )
        pad(x[n * layout[0] * layout[1] :], count, layout, padded, np.int64(0))
        patches, shape = _through(padded, corners, taps), (count * windows, outputs, depth)
        multiply(entries, patches, in_panels(filters), _through(raw, lines, lines), shape, PACKED)
        if pools:
            pool_some(raw, count, pooling, peaks, kept[n * each :])
            raw = peaks
        if entries[2]:
            call(entries[2], (raw[: count * each], bias, y[n * each :]))


def backward(
    entries: Any,
    plan: Any,
    inputs: Any,
    sums: Any,
    transposed: Any,
    scratch: Array,
    part: int,
    parts: int,
) -> None:
    """Do one thread's share of the backward pass.

    `inputs` is (x, dy, the bias, what the activation needs, the winners). `sums` has each thread's
    gradient of the filters and of the bias. `transposed` starts with dx, and goes on as
    `patches.Transposed` says. The filters' gradient and dx are skipped if their arrays are empty.
    """
    (examples, group, windows, depth, outputs), (layout, corners, taps, lines), pooling = plan
    (x, dy, bias, saved, winners), (dx, weights, margins, phases, offsets) = inputs, transposed
    padded, dpeaks, framed, inward = (
        scratch[part, 0],
        scratch[part, 2],
        scratch[part, 3],
        np.int64(0),
    )
    each, pools, size = len(dy) // examples, len(pooling[0]) > 0, layout[0] * layout[1]
    first, last = portion(examples, part, parts)
    clear(padded[: group * layout[4]])
    clear(framed[: group * margins[4] if len(dx) else 0])
    for n in range(first, last, group):
        count, start = min(group, last - n), n * each
        incoming = dy[start : start + count * each]
        dz = scratch[part, 1] if entries[2] else incoming
        if entries[2]:
            passed = (dpeaks if pools else dz)[: count * each]
            call(entries[2], (incoming, saved[start:], bias, passed, sums[1][part], n > first))
            if entries[3]:
                call(entries[3], (passed, passed))
        if pools:
            unpool_some(dpeaks, winners[start:], count, pooling, dz)
        if sums[0].size:
            pad(x[n * size :], count, layout, padded, inward)
            patches, shape = _through(padded, taps, corners), (depth, outputs, count * windows)
            total = _through(sums[0][part], lines, lines)
            multiply(entries, patches, matrix(dz, outputs, 1), total, shape, ADD * (n > first))
        if len(dx):
            pad(dz, count, margins, framed, inward)
            for k in range(len(phases)):
                pixels, reach, channels, sources, shifts, targets, row = phases[k]
                around = _through(framed, offsets[sources:], offsets[shifts:])
                filters = address(weights[0, row]), *in_panels(weights)[1:]
                to = _through(dx[n * size :], offsets[targets:], offsets)
                multiply(entries, around, filters, to, (count * pixels, channels, reach), PACKED)
