"""The backward pass of a convolution that max pooling follows.

Only the winner of each window has a gradient, and after a ReLU not even all of those. So this adds
up the few rows that count, where a product would spend most of its work on zeros. Its arguments
are those of `kernels.convolution`, and it takes one example at a time.
"""

from typing import Any

import numba
import numpy as np
from numba.core import cgutils

from toolkit.backend.arrays import Array
from toolkit.backend.cpu.intrinsics.calls import I64, address, call, clear, portion, primitive
from toolkit.backend.cpu.intrinsics.vectors import VECTOR_BYTES, Vectors
from toolkit.backend.cpu.kernels.convolution import pad

_WIDTHS = (12, 6, 2, 1)
"""The numbers of vectors that are summed in registers at once."""


def _adder(itemsize: int) -> Any:
    """Make the function that adds Σ values[e]·(the row at source + offsets[e]) to a row."""

    @primitive(numba.void, 6)
    def add(
        builder: Any, to: Any, source: Any, offsets: Any, values: Any, count: Any, length: Any
    ) -> None:
        v, done = Vectors(builder, itemsize), I64(0)
        for width in _WIDTHS:
            size = I64(width * VECTOR_BYTES)
            times = builder.udiv(builder.sub(length, done), size)
            with cgutils.for_range(builder, times) as piece:
                start = v.offset(done, size, piece.index)
                places = [v.offset(start, VECTOR_BYTES, j) for j in range(width)]
                targets = [builder.add(to, place) for place in places]
                sums = [cgutils.alloca_once_value(builder, v.load_all(each)) for each in targets]
                with cgutils.for_range(builder, count) as entry:
                    row = v.look_up(builder.add(source, start), offsets, entry.index)
                    value = builder.load(
                        v.pointer(v.offset(values, itemsize, entry.index), v.scalar)
                    )
                    rights = [v.load_all(v.offset(row, VECTOR_BYTES, j)) for j in range(width)]
                    v.add_products([v.splat(value)], rights, [sums])
                for total, target in zip(sums, targets, strict=True):
                    builder.store(builder.load(total), v.pointer(target), align=1)
            done = v.offset(done, size, times)

    return add


def backward(size: int) -> Any:
    """Make the job, for elements of `size` bytes."""
    add = _adder(size)

    def add_winners(
        entries: Any,
        plan: Any,
        inputs: Any,
        results: Any,
        lists: Any,
        scratch: Array,
        part: int,
        parts: int,
    ) -> None:
        """`results` is (each thread's gradient of the filters, and of the bias, dx, the filters).

        The filters and their gradients are [outputs, depth]. `lists`
        is (the length of a patch's contiguous runs, the corner of each place of each pool,
        and for each part some lists of offsets, of values, and their lengths).
        """
        (examples, _, _, depth, outputs), (layout, _, taps, _), _ = plan
        (x, dy, bias, saved, winners), (dfilters, dbias, dx, filters) = inputs, results
        run, corners, offsets, values, counts = (
            lists[0],
            lists[1],
            lists[2][part],
            lists[3][part],
            lists[4][part],
        )
        padded, dpeaks, dpadded = scratch[part, 0], scratch[part, 2], scratch[part, 3]
        each, image, (windows, places) = len(dy) // examples, layout[0] * layout[1], corners.shape
        first, last = portion(examples, part, parts)
        clear(padded[: layout[4]])
        clear(dfilters[part])
        for n in range(first, last):
            won, passed = winners[n * each :], dpeaks[:each]
            call(
                entries[2],
                (dy[n * each :][:each], saved[n * each :], bias, passed, dbias[part], n > first),
            )
            if entries[3]:
                call(entries[3], (passed, passed))
            if dfilters.size:
                pad(x[n * image :], np.int64(1), layout, padded, np.int64(0))
                for o in range(outputs):
                    count = np.uint64(0)
                    for p in range(np.uint64(windows)):
                        at = np.uint64(p * outputs + o)
                        offsets[count], values[count] = corners[p, np.uint32(won[at])], passed[at]
                        count += np.uint64(passed[at] != 0)
                    for k in range(0, depth, run):
                        to, source = (
                            address(dfilters[part]) + (o * depth + k) * size,
                            address(padded) + taps[k],
                        )
                        add(
                            (
                                to,
                                source,
                                address(offsets),
                                address(values),
                                np.int64(count),
                                run * size,
                            )
                        )
            if len(dx):
                clear(dpadded[: layout[4]])
                # One list for each place of each window, of the outputs that it has won.
                for p in range(windows):
                    own, row, picks = (
                        counts[p * places :],
                        passed[p * outputs :],
                        won[p * outputs :],
                    )
                    for place in range(places):
                        own[place] = (p * places + place) * outputs
                    for o in range(np.uint64(outputs)):
                        winner = np.uint32(picks[o])
                        at = np.uint64(own[winner])
                        offsets[at], values[at] = o * depth * size, row[o]
                        own[winner] = at + np.uint64(row[o] != 0)
                for k in range(0, depth, run):
                    for p in range(windows):
                        for place in range(places):
                            at = (p * places + place) * outputs
                            to, count = (
                                address(dpadded) + corners[p, place] + taps[k],
                                counts[p * places + place] - at,
                            )
                            listed = address(offsets) + 8 * at, address(values) + size * at
                            add(
                                (
                                    to,
                                    address(filters) + k * size,
                                    *listed,
                                    np.int64(count),
                                    run * size,
                                )
                            )
                pad(dx[n * image :], np.int64(1), layout, dpadded, np.int64(1))

    return add_winners
